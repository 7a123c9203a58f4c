/** Parses JSON of any size incrementally, and retains only the properties that metering needs. */
import { none } from "stream-chain/defs.js";
import { jsonParser, type Token } from "stream-json/core/parser.js";
import { TokenEstimator } from "./token-estimator.ts";

/**
 * The properties to retain. `true` retains a primitive, or an empty object or array. A nested
 * projection applies to an object, or to each item of an array.
 */
export interface Projection {
  [property: string]: Projection | true;
}

/** Longer strings are truncated. */
export const MAX_STRING_LENGTH = 256;

/** Later items of an array are not retained. */
const MAX_ARRAY_LENGTH = 1024;

/** The parser allocates all the tokens of one slice at once. */
const MAX_SLICE_LENGTH = 32 * 1024;

export type JsonObject = Record<string, unknown>;

export const isObject = (value: unknown): value is JsonObject =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export const createProjection = (...properties: string[]): Projection =>
  Object.fromEntries(properties.map((property) => [property, true]));

/** An object or array whose end has not been parsed yet. */
export interface Container {
  parent: Container | undefined;
  isArray: boolean;
  /** The property being parsed. For an array, the property that holds the array. */
  property: string;
  /** Undefined if none of the container's contents are retained. */
  projection: Projection | undefined;
  retained: JsonObject | unknown[] | undefined;
}

interface ProjectorHooks {
  /** Receives the root value, or each item of a root array. */
  handleDocument(projectedValue: unknown, isItem: boolean): void;
  handleProperty?(container: Container, weight: number): void;
  /** `weight` is the `TokenEstimator` weight of the whole string. */
  handleString?(prefix: string, weight: number, container: Container): void;
  handleNumber?(container: Container): void;
}

/**
 * Returns a function from text to tokens, with strings in chunks. Undefined ends the input.
 * `allowsSequence` accepts several root values, as in NDJSON.
 */
export function createTokenizer(allowsSequence = false) {
  const parse = jsonParser({ packValues: false, jsonStreaming: allowsSequence });
  const tokenizeSlice = (slice: string | typeof none) => {
    const tokens = parse(slice as string);
    return tokens === none ? [] : tokens.values;
  };
  return function* (text: string | undefined): Generator<Token> {
    if (text === undefined) return yield* tokenizeSlice(none);
    for (let offset = 0; offset < text.length; offset += MAX_SLICE_LENGTH)
      yield* tokenizeSlice(text.slice(offset, offset + MAX_SLICE_LENGTH));
  };
}

/** `addText` and `endInput` throw on invalid JSON. */
export class JsonProjector {
  readonly #tokenize: ReturnType<typeof createTokenizer>;
  readonly #projection: Projection;
  readonly #hooks: ProjectorHooks;
  readonly #estimator = new TokenEstimator();
  #container: Container | undefined;
  #prefix = "";

  constructor(projection: Projection, hooks: ProjectorHooks, allowsSequence = false) {
    this.#tokenize = createTokenizer(allowsSequence);
    this.#projection = projection;
    this.#hooks = hooks;
  }

  addText(text: string): void {
    for (const token of this.#tokenize(text)) this.#processToken(token);
  }

  endInput(): void {
    for (const token of this.#tokenize(undefined)) this.#processToken(token);
  }

  /** The part of a string parsed so far, if the input stopped inside one. */
  getPendingString(): { property: string; weight: number } {
    return { property: this.#container?.property ?? "", weight: this.#estimator.weight };
  }

  get isBetweenDocuments(): boolean {
    return !this.#container || (this.#container.isArray && !this.#container.parent);
  }

  #processToken(token: Token): void {
    const container = this.#container;
    switch (token.name) {
      case "stringChunk":
        this.#estimator.addText(token.value);
        this.#appendToPrefix(token.value);
        return;
      case "numberChunk":
        this.#appendToPrefix(token.value);
        return;
      case "startObject":
      case "startArray":
        this.#openContainer(token.name === "startArray");
        return;
      case "endObject":
      case "endArray":
        this.#container = container?.parent;
        if (container?.parent || !container?.isArray) this.#retainValue(container?.retained);
        return;
      case "endKey":
        if (!container) break;
        container.property = this.#prefix;
        this.#hooks.handleProperty?.(container, this.#estimator.weight);
        break;
      case "endString":
        if (container) this.#hooks.handleString?.(this.#prefix, this.#estimator.weight, container);
        this.#retainValue(this.#prefix);
        break;
      case "endNumber":
        if (container) this.#hooks.handleNumber?.(container);
        this.#retainValue(
          this.#prefix.length < MAX_STRING_LENGTH ? Number(this.#prefix) : Number.NaN,
        );
        break;
      case "nullValue":
      case "trueValue":
      case "falseValue":
        this.#retainValue(token.value);
    }
    this.#prefix = "";
    this.#estimator.resetWeight();
  }

  #appendToPrefix(text: string): void {
    if (this.#prefix.length < MAX_STRING_LENGTH)
      this.#prefix += text.slice(0, MAX_STRING_LENGTH - this.#prefix.length);
  }

  /** The projection of the value being parsed. */
  #getCurrentProjection(): Projection | true | undefined {
    if (this.isBetweenDocuments) return this.#projection;
    const { projection, property, isArray, retained, parent } = this.#container as Container;
    if (!projection) return undefined;
    if (!isArray) return Object.hasOwn(projection, property) ? projection[property] : undefined;
    // Arrays in arrays are skipped: they would multiply `MAX_ARRAY_LENGTH`.
    return !parent?.isArray && (retained as unknown[]).length < MAX_ARRAY_LENGTH
      ? projection
      : undefined;
  }

  #openContainer(isArray: boolean): void {
    const [parent, projection] = [this.#container, this.#getCurrentProjection()];
    this.#container = {
      parent,
      isArray,
      property: isArray ? (parent?.property ?? "") : "",
      projection: projection === true ? undefined : projection,
      retained: projection && (isArray ? [] : {}),
    };
  }

  #retainValue(value: unknown): void {
    const container = this.#container;
    if (this.isBetweenDocuments) this.#hooks.handleDocument(value, container !== undefined);
    else if (container?.retained && this.#getCurrentProjection()) {
      if (Array.isArray(container.retained)) container.retained.push(value);
      else container.retained[container.property] = value;
    }
  }
}
