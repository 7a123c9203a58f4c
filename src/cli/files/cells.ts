/** Parsers for individual cells of a customer CSV file. */
import { parseMoney } from "../../api/money.ts";
import { parseScopes } from "../../display/format.ts";
import { validateApiKey } from "../../policy/key-format.ts";

/** An invalid cell. `message` is appended to the column name. */
export class CellError extends Error {}

export type AmountUnit = "currency" | "millionths";

const CURRENCY_SIGN = /^\p{Sc}\s*|\s*\p{Sc}$/u;
const GROUPED_NUMBER_PATTERN =
  /^[1-9]\d{0,2}(?<separator>[,. '\u00a0\u202f])\d{3}(?:\k<separator>\d{3})*$/;

/**
 * `delimiter` is the file's field delimiter. If it is not a comma, a dot may be a thousands
 * separator.
 */
export function parseAmountCell(
  text: string,
  unit: AmountUnit | undefined,
  delimiter: string,
): number {
  const numberText = text.replace(CURRENCY_SIGN, "");
  if (/^0+([.,]0+)?$/.test(numberText)) return 0;
  if (/^[\d.,]+E[+-]?\d+$/i.test(numberText)) {
    throw new CellError(
      `"${text}" is in scientific notation, which may have lost digits. Export it as a plain number`,
    );
  }
  if (!unit) throw new CellError("has no unit: add --amounts currency, or --amounts millionths");
  if (unit === "millionths") {
    if (/^\d+$/.test(text) || GROUPED_NUMBER_PATTERN.test(text))
      return Number(text.replace(/\D/g, ""));
    throw new CellError(`must be an integer, in millionths, not "${text}"`);
  }
  const separators = numberText.replace(/\d/g, "");
  const isGrouped =
    GROUPED_NUMBER_PATTERN.test(numberText) && !(separators === "." && delimiter === ",");
  if (isGrouped && /^[,.]$/.test(separators)) {
    throw new CellError(
      `"${text}" has an ambiguous thousands or decimal separator. Remove it, or add a decimal place`,
    );
  }
  const [, integerPart = numberText, decimalSeparator, fraction] = isGrouped
    ? []
    : (/^(.*)([.,])(\d+)$/.exec(numberText) ?? []);
  const hasValidGrouping =
    GROUPED_NUMBER_PATTERN.test(integerPart) &&
    !(decimalSeparator && integerPart.includes(decimalSeparator));
  const digits = hasValidGrouping ? integerPart.replace(/\D/g, "") : integerPart;
  const millionths = parseMoney(fraction ? `${digits}.${fraction}` : digits);
  if (millionths === undefined)
    throw new CellError(`must be an amount such as 25.00, not "${text}"`);
  return millionths;
}

/**
 * Throws if a spreadsheet converted a long number to scientific notation such as 1.23E+15, which
 * loses digits.
 */
export function rejectScientificNotation(text: string): string {
  if (!/^\d(?:[.,]\d+)?E\+\d+$/i.test(text)) return text;
  throw new CellError(
    "is in scientific notation, so it was rounded by a spreadsheet. Export the column as text",
  );
}

export function parseKeyCell(text: string): string {
  const keyError = validateApiKey(rejectScientificNotation(text));
  if (keyError) throw new CellError(keyError);
  if (!/[ ,;]/.test(text)) return text;
  throw new CellError(
    "contains a space, comma or semicolon, so it may be a note or several keys. Give each key a row, or if it is one key, give its key_sha256",
  );
}

/** Matches the null markers that exports write, which could mean either all scopes or none. */
const NULL_MARKER_PATTERN = /^(?:null|\\n|#?n\/?a|nan|nil|undefined|-+)$/i;

export function parseScopesCell(text: string): string[] | null {
  if (NULL_MARKER_PATTERN.test(text))
    throw new CellError(`must be scopes, all or none, not "${text}"`);
  return parseScopes(text);
}

const TRUE_PATTERN = /^(?:true|t|yes|y|1|on)$/i;
const FALSE_PATTERN = /^(?:false|f|no|n|0|off)$/i;

export function parseBooleanCell(text: string): boolean {
  if (TRUE_PATTERN.test(text) || FALSE_PATTERN.test(text)) return TRUE_PATTERN.test(text);
  throw new CellError(`must be true or false, not "${text}"`);
}

/** Accepts hexadecimal, including the Postgres and MySQL byte formats, or base64. */
export function parseHashCell(text: string): string {
  const [, hex] = /^(?:\\{1,2}x|0x)?([0-9a-f]{64})$/i.exec(text) ?? [];
  if (hex) return hex.toLowerCase();
  if (/^[\w+/-]{43}=?$/.test(text)) return Buffer.from(text, "base64").toString("hex");
  throw new CellError("must be a SHA-256, as 64 hexadecimal digits or in base64");
}

export function parseMetadataCell(text: string): Record<string, string> {
  try {
    return JSON.parse(text);
  } catch {
    throw new CellError('must be a JSON object of strings, such as {"tier": "gold"}');
  }
}
