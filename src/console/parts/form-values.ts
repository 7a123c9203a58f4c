import { parseMoney } from "../../api/money.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { parseUsage, type Usage } from "../../policy/units.ts";
import { numberFormat } from "../number-format.ts";

/** A validation error of `field`. `message` is shown after the field's label. */
export class FieldError extends Error {
  readonly field: string;

  constructor(field: string, message: string) {
    super(message);
    this.field = field;
  }
}

/** Parses form input into typed values. The gateway validates them. */
export class FormValues {
  readonly #data: FormData;

  constructor(data: FormData) {
    this.#data = data;
  }

  getText(name: string): string {
    return String(this.#data.get(name) ?? "").trim();
  }

  getAll(name: string): string[] {
    return this.#data.getAll(name).map(String);
  }

  getOptional(name: string): string | null {
    return this.getText(name) || null;
  }

  getRequiredValue(name: string): string {
    if (this.getText(name)) return this.getText(name);
    throw new FieldError(name, "is required");
  }

  getNumber(
    name: string,
    expected = `a number such as ${numberFormat.formatCount(25_000)}`,
  ): number {
    const decimal = numberFormat.parseDecimal(this.getText(name));
    if (decimal && !decimal.startsWith("-")) return Number(decimal);
    throw new FieldError(name, `must be ${expected}`);
  }

  getMoney(name: string, minimum: "negative" | 0 | 1 = 0): number {
    const millionths = parseMoney(numberFormat.parseDecimal(this.getText(name)) ?? "");
    if (millionths === undefined)
      throw new FieldError(name, `must be an amount such as ${numberFormat.formatDecimal("1250")}`);
    if (Math.abs(millionths) > BOUNDS.amount)
      throw new FieldError(
        name,
        `must be at most ${numberFormat.formatDecimal(String(BOUNDS.amount / 1_000_000))} in absolute value`,
      );
    if (minimum === "negative" || millionths >= minimum) return millionths;
    throw new FieldError(name, minimum === 0 ? "must not be negative" : "must be above 0");
  }

  getOptionalNumber(name: string): number | null {
    return this.getText(name) ? this.getNumber(name) : null;
  }

  getOptionalMoney(name: string): number | null {
    return this.getText(name) ? this.getMoney(name) : null;
  }

  /** Returns null if the field `name` is empty. */
  getJson<T>(name: string): T | null {
    try {
      return JSON.parse(this.getText(name) || "null");
    } catch {
      throw new FieldError(name, 'must be JSON, such as {"tier": "gold"}');
    }
  }

  getBoolean(name: string): boolean {
    return this.getText(name) === "true";
  }

  getUsage(name: string): Usage {
    const usage = parseUsage(this.getText(name));
    if (usage) return usage;
    throw new FieldError(name, "must be amounts by unit, such as rows=120, credits=3");
  }
}
