/** Aborts a form whose `_method` arrives after the prefix that selected the request's endpoint. */
import { createValidationError } from "../../http/failure.ts";
import type { UploadObserver } from "../proxy/upload.ts";

/** Longer than any match of the patterns below. */
const OVERLAP_CHARACTERS = 128;

/** Matches any of `characters`, literally or percent-encoded. */
const toEncodedPattern = (characters: string) =>
  `(?:[${characters}]|${[...characters].map((character) => `%${character.charCodeAt(0).toString(16)}`).join("|")})`;

const ENCODED_NAME = ["_.", "mM", "eE", "tT", "hH", "oO", "dD"].map(toEncodedPattern).join("");

interface FormSyntax {
  /** Matches the part of a prefix in which no field's name or value is truncated. */
  completeFields: RegExp;
  /**
   * Matches text that form parsers ignore. It is removed first, so that it cannot split a `_method`
   * match.
   */
  padding: RegExp;
  methodField: RegExp;
}

const URLENCODED_SYNTAX: FormSyntax = {
  completeFields: /^.*(?=[&;])/s,
  padding: /[+ ]|%20/g,
  methodField: new RegExp(`[&;]${ENCODED_NAME}(?:[=[]|%5b)`, "i"),
};

const MULTIPART_SYNTAX: FormSyntax = {
  completeFields: /^.*\n\r?\n[^\n]*\n/s,
  padding: /[\s\\]/g,
  methodField: /[:;]name=["']?[_.]method[^\w.]/i,
};

export class LateMethodGuard implements UploadObserver {
  readonly #syntax: FormSyntax;
  readonly #decoder = new TextDecoder("latin1");
  #bytesToSkip: number;
  /** Starts with a separator, so that the form's first field can match. */
  #overlap = "&";

  /** `prefix` is the start of the form that has been searched, decoded as Latin-1. */
  constructor(prefix: string, isMultipart: boolean) {
    this.#syntax = isMultipart ? MULTIPART_SYNTAX : URLENCODED_SYNTAX;
    this.#bytesToSkip = this.#syntax.completeFields.exec(prefix)?.[0].length ?? 0;
  }

  addChunk(chunk: Uint8Array): void {
    const { padding, methodField } = this.#syntax;
    const unsearchedBytes = chunk.subarray(this.#bytesToSkip);
    this.#bytesToSkip = Math.max(0, this.#bytesToSkip - chunk.byteLength);
    const text = (this.#overlap + this.#decoder.decode(unsearchedBytes)).replace(padding, "");
    this.#overlap = text.slice(-OVERLAP_CHARACTERS);
    if (methodField.test(text))
      throw createValidationError("_method", "must be within the first 64 KiB of a form");
  }
}
