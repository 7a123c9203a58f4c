/** Parses a model request strictly, rejecting input that the origin could interpret differently. */
import { createValidationError, WeirError } from "../../http/failure.ts";
import { splitResolvedSegments } from "../../policy/paths.ts";
import type { TokenMeter } from "../../policy/units.ts";
import type { Adapter, RequestOptions, RequestSource } from "./adapters/adapter.ts";
import { selectAdapter } from "./adapters/select-adapter.ts";
import { type Container, isObject, JsonProjector, type Projection } from "./json-projector.ts";
import { toTokenCount } from "./token-estimator.ts";
import { type TokenCounts, ZERO_COUNTS } from "./usage-record.ts";

export interface ModelRequest extends RequestOptions {
  adapter: Adapter;
  /** The estimated input, with the subtypes that may cost more than plain input. */
  inputCounts: TokenCounts;
  hasStreamOptions?: boolean;
}

export const TOKENS_PER_FILE = 1500;
const MAX_PROPERTIES = 1000;

const URL_FIELDS = new Set(["url", "image_url", "file_url", "file_data"]);
const FILE_PARENTS = new Set(["source", "inlineData", "inline_data", "input_audio"]);
const REFERENCE_FIELDS = new Set(["file_id", "file_url", "fileUri", "file_uri", "uri"]);
const BASE64_PATTERN = /^[\w+/=-]+$/;

function isInlineFile(prefix: string, { property, parent }: Container): boolean {
  if (URL_FIELDS.has(property) && /^data:[^,]*;base64,[\w+/=-]+$/.test(prefix)) return true;
  const parentProperty = parent?.property ?? "";
  const isFileField =
    property === "file_data" ||
    property === "images" ||
    (property === "bytes" && parentProperty === "source") ||
    (property === "data" && (FILE_PARENTS.has(parentProperty) || parent?.isArray === true));
  return isFileField && BASE64_PATTERN.test(prefix);
}

/** Whether the string refers to content that the provider loads. */
const isReference = (prefix: string, { property }: Container) =>
  REFERENCE_FIELDS.has(property) ||
  (URL_FIELDS.has(property) && /^https?:/i.test(prefix)) ||
  (property === "type" && prefix === "item_reference") ||
  property === "encrypted_content";

/** Some servers ignore case in field names, and some accept both camelCase and snake_case. */
const normalizeFieldName = (field: string) => field.toLowerCase().toUpperCase().replaceAll("_", "");

const canonicalNamesByProjection = new WeakMap<Projection, Map<string, string>>();

/** Rejects a duplicate field, or another spelling of one in `projection`. Updates `seenNames`. */
export function validateFieldName(field: string, projection: Projection, seenNames: Set<string>) {
  const name = normalizeFieldName(field);
  if (seenNames.has(name)) throw createValidationError(field, "must appear only once");
  if (seenNames.add(name).size > MAX_PROPERTIES)
    throw createValidationError("body", `must have at most ${MAX_PROPERTIES} properties`);
  if (Object.hasOwn(projection, field)) return;
  let canonicalNames = canonicalNamesByProjection.get(projection);
  if (!canonicalNames) {
    canonicalNames = new Map(Object.keys(projection).map((key) => [normalizeFieldName(key), key]));
    canonicalNamesByProjection.set(projection, canonicalNames);
  }
  const canonicalName = canonicalNames.get(name);
  if (canonicalName) throw createValidationError(field, `must be spelled ${canonicalName}`);
}

/** Whether `container` holds request options, as opposed to prompt content. */
const containsOptions = ({ projection, parent }: Container) => projection && !parent?.isArray;

export const toRoute = (path: string) => splitResolvedSegments(path).join("/");

/** Parses a JSON body incrementally. `addBytes` and `endInput` throw a `WeirError` to reject the request. */
export class ModelRequestReader {
  readonly #adapter: Adapter;
  readonly #source: Omit<RequestSource, "body">;
  readonly #decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
  readonly #projector: JsonProjector;
  readonly #seenNames = new Map<Container, Set<string>>();
  #body: unknown;
  #isEmpty = true;
  #textWeight = 0;
  #tokenIdCount = 0;
  #fileCount = 0;
  #promptCount = 0;
  #hasReference = false;
  #hasAudioInput = false;
  #writesCache = false;
  #hasLongCacheTtl = false;

  constructor(meter: TokenMeter, path: string, headers: Headers) {
    const route = toRoute(path);
    this.#source = { path, route, headers };
    this.#adapter = selectAdapter(meter, route);
    this.#projector = new JsonProjector(this.#adapter.requestProjection, {
      handleDocument: (projectedValue, isItem) => {
        if (isItem) throw createValidationError("body", "must be a JSON object, got an array");
        this.#body = projectedValue;
      },
      handleProperty: (container, weight) => this.#processProperty(container, weight),
      handleString: (prefix, weight, container) => this.#processString(prefix, weight, container),
      handleNumber: ({ isArray }) => {
        // A prompt can be an array of token ids.
        if (isArray) this.#tokenIdCount++;
      },
    });
  }

  addBytes(bytes: Uint8Array): void {
    this.#isEmpty &&= bytes.byteLength === 0;
    this.#runParser(() => this.#projector.addText(this.#decoder.decode(bytes, { stream: true })));
  }

  endInput(): ModelRequest {
    if (!this.#isEmpty) {
      this.#runParser(() => {
        this.#projector.addText(this.#decoder.decode());
        this.#projector.endInput();
      });
    }
    const body = this.#isEmpty ? {} : this.#body;
    if (!isObject(body)) throw createValidationError("body", "must be a JSON object");
    const options = this.#adapter.parseRequest({ ...this.#source, body });
    const fileTokens = this.#fileCount * TOKENS_PER_FILE;
    const input = this.#tokenIdCount + fileTokens + toTokenCount(this.#textWeight);
    const audioInput = this.#hasAudioInput ? fileTokens : 0;
    const cacheWrite = this.#writesCache ? input - audioInput : 0;
    const cacheWrite1h = this.#hasLongCacheTtl ? cacheWrite : 0;
    return {
      ...options,
      adapter: this.#adapter,
      inputCounts: { ...ZERO_COUNTS, input, audioInput, cacheWrite, cacheWrite1h },
      // The legacy Completions API generates output for each prompt of an array.
      choiceCount: (options.choiceCount ?? 1) * Math.max(1, this.#promptCount),
      hasHiddenUsage: Boolean(
        options.hasHiddenUsage || options.hasAudioOutput || this.#hasReference || fileTokens,
      ),
      hasStreamOptions: "stream_options" in body,
    };
  }

  #runParser(parse: () => void): void {
    try {
      parse();
    } catch (error) {
      if (error instanceof WeirError) throw error;
      throw createValidationError(
        "body",
        "must be valid JSON in UTF-8, so that its tokens can be counted",
      );
    }
  }

  #processString(prefix: string, weight: number, container: Container): void {
    const { property, isArray } = container;
    if (isInlineFile(prefix, container)) this.#fileCount++;
    else if (property !== "model" || !containsOptions(container)) this.#textWeight += weight;
    if (isArray && property === "prompt") this.#promptCount++;
    this.#hasReference ||= isReference(prefix, container);
    this.#hasLongCacheTtl ||= property === "ttl" && /^\d+h$/.test(prefix);
    this.#hasAudioInput ||= prefix === "input_audio" || prefix.startsWith("audio/");
  }

  #processProperty(container: Container, weight: number): void {
    const { property, projection } = container;
    this.#writesCache ||= property === "cache_control" || property === "cachePoint";
    if (!projection || !containsOptions(container)) {
      this.#textWeight += weight;
      return;
    }
    const seenNames = this.#seenNames.get(container) ?? new Set();
    this.#seenNames.set(container, seenNames);
    validateFieldName(property, projection, seenNames);
  }
}
