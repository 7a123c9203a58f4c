import { createConfigError } from "../http/failure.ts";

/** Omits the setting's value, since clients see the message. */
export const createSettingError = (name: string, expected: string) =>
  createConfigError(`The setting ${name} must be ${expected}.`);

export function parseHttpUrl(text: string): URL | undefined {
  const url = URL.parse(text);
  return url && /^https?:$/.test(url.protocol) && !url.username && !url.password ? url : undefined;
}

/** Parses each type of setting. An invalid value throws an error that names the setting. */
export class SettingsReader<Name extends string> {
  readonly #variables: Partial<Record<Name, unknown>>;

  constructor(variables: Partial<Record<Name, unknown>>) {
    this.#variables = variables;
  }

  readString(name: Name): string | undefined {
    return String(this.#variables[name] ?? "").trim() || undefined;
  }

  readSecret(name: Name): string | undefined {
    const text = this.readString(name);
    if (text && !/^[ -~]+$/.test(text))
      throw createSettingError(name, "printable ASCII on one line");
    return text;
  }

  readEnum<const T extends string>(name: Name, choices: T[]): T | undefined {
    const text = this.readString(name)?.toLowerCase();
    const choice = choices.find((candidate) => candidate === text);
    if (text && !choice) throw createSettingError(name, choices.join(" or "));
    return choice;
  }

  readBoolean(name: Name, defaultValue: boolean): boolean {
    const choice = this.readEnum(name, ["true", "false"]);
    return choice ? choice === "true" : defaultValue;
  }

  readDurationMs(name: Name, defaultValue: number, max: number): number {
    const seconds = Number(this.readString(name) ?? defaultValue);
    if (seconds > 0 && seconds <= max) return Math.ceil(seconds * 1000);
    throw createSettingError(name, `a number of seconds above 0 and at most ${max}`);
  }

  readInteger(name: Name, defaultValue: number, max: number, min = 1): number {
    const count = Number(this.readString(name) ?? defaultValue);
    if (Number.isInteger(count) && count >= min && count <= max) return count;
    throw createSettingError(name, `an integer from ${min} to ${max}`);
  }

  readBaseUrl(name: Name): string | undefined {
    const text = this.readString(name);
    if (!text) return undefined;
    const url = parseHttpUrl(text);
    if (url && !url.search && !url.hash) return url.origin + url.pathname.replace(/\/+$/, "");
    throw createSettingError(name, "an http or https URL with no credentials or query");
  }

  readOrigin(name: Name): string | undefined {
    const url = this.readBaseUrl(name);
    if (!url || url === new URL(url).origin) return url;
    throw createSettingError(name, "a URL with no path, such as https://account.example.com");
  }

  readList<T>(name: Name, parseEntry: (entry: string) => T | undefined, expected: string): T[] {
    const entries = (this.readString(name) ?? "").split(",").map((entry) => entry.trim());
    return entries.filter(Boolean).map((entry) => {
      const value = parseEntry(entry);
      if (value === undefined) throw createSettingError(name, `${expected}, separated by commas`);
      return value;
    });
  }
}
