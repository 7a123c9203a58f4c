/** Parses the JSON documents of a response in bounded memory, and measures their output text. */
import type { Adapter } from "../adapters/adapter.ts";
import { isObject, type JsonObject, JsonProjector } from "../json-projector.ts";
import { getTextWeight } from "../token-estimator.ts";

/** An event up to this length is buffered and parsed natively. A longer one is parsed in slices. */
export const MAX_BUFFERED_LENGTH = 32 * 1024;

/** `outputWeight` is the `TokenEstimator` weight of the model output in `document`. */
export type DocumentListener = (document: JsonObject, outputWeight: number) => void;

/** Splits a response body into events, and passes them to a `DocumentParser`. */
export interface FrameDecoder {
  addBytes(bytes: Uint8Array): void;
  endInput?(): void;
  /** The input so far ends with a complete event, so another event may be appended. */
  readonly isAtBoundary: boolean;
}

const ERROR_PROJECTION = { type: true, code: true, status_code: true } as const;

function getOutputWeight(value: unknown, fields: ReadonlySet<string>, property: string): number {
  if (typeof value === "string") return fields.has(property) ? getTextWeight(value) : 0;
  if (typeof value !== "object" || value === null) return 0;
  let weight = 0;
  if (Array.isArray(value))
    for (const item of value) weight += getOutputWeight(item, fields, property);
  else for (const key in value) weight += getOutputWeight((value as JsonObject)[key], fields, key);
  return weight;
}

const OUTPUT_ONLY_EVENT: JsonObject = {};

const outputPatterns = new WeakMap<ReadonlySet<string>, RegExp>();

/** `getOutputWeight` for JSON text. Quotes in strings are escaped, so output cannot match a key. */
function scanOutputWeight(text: string, fields: ReadonlySet<string>): number {
  let pattern = outputPatterns.get(fields);
  if (!pattern) {
    const stringContent = /(?:[ !#-[\]-\uffff]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*/.source;
    pattern = new RegExp(`"(?:${[...fields].join("|")})"\\s*:\\s*"(${stringContent})"`, "g");
    outputPatterns.set(fields, pattern);
  }
  let weight = 0;
  for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
    const content = match[1] as string;
    weight += getTextWeight(content.includes("\\") ? JSON.parse(`"${content}"`) : content);
  }
  return weight;
}

export class DocumentParser {
  readonly #adapter: Adapter;
  readonly #onDocument: DocumentListener;
  /** Parses the current incremental input. Null once that input is known to be invalid. */
  #projector: JsonProjector | null | undefined;
  #projectedWeight = 0;

  constructor(adapter: Adapter, onDocument: DocumentListener) {
    this.#adapter = adapter;
    this.#onDocument = onDocument;
  }

  /** The weight of the output in a document that has not ended. */
  getPendingOutputWeight(): number {
    if (!this.#projector) return this.#projectedWeight;
    const { property, weight } = this.#projector.getPendingString();
    return this.#projectedWeight + (this.#adapter.outputFields.has(property) ? weight : 0);
  }

  /** `addSlice` has been called since the last `endEvent`. */
  get hasSlices(): boolean {
    return this.#projector !== undefined;
  }

  get isBetweenDocuments(): boolean {
    return this.#projector?.isBetweenDocuments ?? true;
  }

  /** Parses part of a long event, or of a body that consists of JSON documents. */
  addSlice(text: string): void {
    if (this.#projector === null) return;
    this.#projector ??= this.#createProjector();
    try {
      this.#projector.addText(text);
    } catch {
      this.#projector = null;
    }
  }

  /** Parses a whole event, or the remainder of one that began with `addSlice`. */
  endEvent(text: string): void {
    if (this.hasSlices) {
      this.addSlice(text);
      this.#projector = undefined;
      return;
    }
    const { significantEventPattern, outputFields } = this.#adapter;
    if (significantEventPattern && !significantEventPattern.test(text)) {
      this.#onDocument(OUTPUT_ONLY_EVENT, scanOutputWeight(text, outputFields));
      return;
    }
    let value: unknown;
    try {
      value = JSON.parse(text);
    } catch {
      // An event that is not JSON has no report.
      return;
    }
    if (!isObject(value)) return;
    const document = this.#adapter.unwrapEvent?.(value) ?? value;
    this.#onDocument(document, getOutputWeight(document, outputFields, ""));
  }

  #createProjector(): JsonProjector {
    const { responseProjection, outputFields } = this.#adapter;
    return new JsonProjector(
      { ...responseProjection, type: true, error: ERROR_PROJECTION },
      {
        handleString: (_, weight, { property }) => {
          if (outputFields.has(property)) this.#projectedWeight += weight;
        },
        handleDocument: (document) => {
          const outputWeight = this.#projectedWeight;
          this.#projectedWeight = 0;
          if (isObject(document)) this.#onDocument(document, outputWeight);
        },
      },
      true,
    );
  }
}
