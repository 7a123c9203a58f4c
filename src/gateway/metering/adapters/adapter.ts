/** The interface between metering and one provider format. */
import type { JsonObject, Projection } from "../json-projector.ts";
import type { UsageRecord } from "../usage-record.ts";

/** A request option, with the name of its field for error messages. */
export interface RequestedOption<Value> {
  field: string;
  value: Value;
}

export interface RequestSource {
  /** The properties of the body that `requestProjection` retains. */
  body: JsonObject;
  path: string;
  /** The decoded, lowercase path with no leading or trailing slash. */
  route: string;
  headers: Headers;
}

export interface RequestOptions {
  model: string | undefined;
  /** The cap on output tokens for each choice. Undefined if there is none. */
  outputCap?: RequestedOption<number> | undefined;
  choiceCount?: number;
  serviceTier?: RequestedOption<string> | undefined;
  speed?: RequestedOption<string> | undefined;
  /** `lookup` returns a stored response with its original report. `count` only counts tokens. */
  operation?: "lookup" | "count" | undefined;
  /** Generation continues after the response has ended. */
  isBackground?: boolean;
  /** Usage cannot be estimated from the text: the request uses stored context, tools or reasoning. */
  hasHiddenUsage?: boolean;
  hasAudioOutput?: boolean;
  /** The stream has no report unless `stream_options.include_usage` is added. */
  needsIncludeUsage?: boolean | undefined;
  /** The client set its own limit on the server's processing time. */
  hasServerTimeout?: boolean;
}

/** The reason that Weir terminates a stream. */
export interface StreamError {
  status: number;
  code: string;
  message: string;
}

export interface Adapter {
  /** Tested against `RequestSource.route`. Optional for a meter's default adapter. */
  routePattern?: RegExp;
  requestProjection: Projection;
  /** Throws a `WeirError` for an option that the origin could interpret differently. */
  parseRequest(source: RequestSource): RequestOptions;

  /** The response properties that the adapter reads. None may contain model output. */
  responseProjection: Projection;
  /** The properties, at any depth, whose strings are model output. */
  outputFields: ReadonlySet<string>;
  /**
   * Matches the JSON text of every event that the adapter must parse, including errors. Other
   * events are only scanned for output, which is cheaper than parsing them.
   */
  significantEventPattern?: RegExp;
  /** How a response is framed if it is neither JSON nor server-sent events. */
  framing?: "ndjson" | "text";
  /** Returns the usage report in a response body or event, in the provider's format. */
  findReport(document: JsonObject): JsonObject | undefined;
  findHeaderReport?(headers: Record<string, string | undefined>): JsonObject | undefined;
  toRecord(report: JsonObject): UsageRecord;
  /** Whether the report in `document` is the last one. The default is true. */
  isFinalReport?(document: JsonObject): boolean;
  /** Whether `document` repeats output that previous events delivered. */
  isDuplicateOutput?(document: JsonObject): boolean;
  /** Whether `document` shows that the model is using tokens that the stream does not contain. */
  revealsHiddenUsage?(document: JsonObject): boolean;
  /** Returns the event inside an envelope, for formats that have one. */
  unwrapEvent?(document: JsonObject): JsonObject;
  /** Serializes the event with which the provider reports an error in a stream. */
  formatStreamError(error: StreamError): string | Uint8Array;
}
