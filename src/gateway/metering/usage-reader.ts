/**
 * Extracts usage reports and output estimates from a streamed model response, in bounded memory.
 */
import { BOUNDS } from "../../policy/bounds.ts";
import type { Adapter, StreamError } from "./adapters/adapter.ts";
import { coerceObject } from "./adapters/report-fields.ts";
import { AwsEventStreamDecoder } from "./framing/aws-event-stream.ts";
import { DocumentParser, type FrameDecoder } from "./framing/document-parser.ts";
import { TextFrameDecoder } from "./framing/text-frames.ts";
import type { JsonObject } from "./json-projector.ts";
import { applyFinalReport, mergeReports } from "./reconcile.ts";
import { TokenEstimator, toTokenCount } from "./token-estimator.ts";
import type { UsageRecord } from "./usage-record.ts";

type ErrorKind = "timeout" | "invalid_request" | "server";

const encoder = new TextEncoder();

function classifyError({ error, type }: JsonObject): ErrorKind | undefined {
  if (!error && type !== "error" && type !== "response.failed") return undefined;
  const details = coerceObject(error);
  if (details.type === "timeout_error") return "timeout";
  const isInvalidRequest =
    details.type === "invalid_request_error" || details.code === 400 || details.status_code === 400;
  return isInvalidRequest ? "invalid_request" : "server";
}

export class UsageReader {
  /** The first error in the body. */
  errorKind: ErrorKind | undefined;
  /** A report exceeded `BOUNDS.reportedTokens` and was ignored, so `record` may be incomplete. */
  hasOversizedReport = false;
  hasFinalReport = false;
  hasHiddenUsage = false;
  /** The number of events with a report and an empty `choices`. */
  usageOnlyEventCount = 0;
  /** The reports so far, merged and normalized. */
  record: UsageRecord | undefined;
  readonly #adapter: Adapter;
  readonly #documents: DocumentParser;
  readonly #textFrames: TextFrameDecoder;
  readonly #frames: FrameDecoder;
  /** Set if the whole body is model output. */
  readonly #plainText: TokenEstimator | undefined;
  /** The response headers report the output of the whole body. */
  readonly #isOutputReported: boolean;
  #report: JsonObject | undefined;
  #unreportedWeight = 0;

  /** `headers` are those of the response, with lowercase names. */
  constructor(adapter: Adapter, headers: Record<string, string | undefined>) {
    const contentType = headers["content-type"] ?? "";
    this.#adapter = adapter;
    this.#documents = new DocumentParser(adapter, (document, outputWeight) =>
      this.#readDocument(document, outputWeight),
    );
    this.#textFrames = new TextFrameDecoder(this.#documents);
    this.#frames = this.#textFrames;
    if (contentType.includes("amazon.eventstream"))
      this.#frames = new AwsEventStreamDecoder(this.#documents);
    else if (adapter.framing === "text" && /^text\/(?!event-stream)|subrip/.test(contentType)) {
      const [estimator, decoder] = [new TokenEstimator(), new TextDecoder()];
      const addBytes = (bytes: Uint8Array) =>
        estimator.addText(decoder.decode(bytes, { stream: true }));
      this.#plainText = estimator;
      this.#frames = { addBytes, isAtBoundary: false };
    }
    const headerReport = adapter.findHeaderReport?.(headers);
    if (headerReport) this.#addReport(headerReport, true);
    this.#isOutputReported = Boolean(this.record?.counts.output);
  }

  /** An estimate of the output that no report covers. */
  estimateUnreportedOutputTokens(): number {
    if (this.#isOutputReported) return 0;
    const pendingWeight = this.#plainText?.weight ?? this.#documents.getPendingOutputWeight();
    return toTokenCount(this.#unreportedWeight + pendingWeight);
  }

  /** The body is a sequence of events, as opposed to one document. */
  get isStream(): boolean {
    if (this.#frames !== this.#textFrames) return !this.#plainText;
    return this.#textFrames.format !== "objects" || this.#adapter.framing === "ndjson";
  }

  get isAtBoundary(): boolean {
    return this.#frames.isAtBoundary;
  }

  addBytes(bytes: Uint8Array): void {
    this.#frames.addBytes(bytes);
  }

  /** `addBytes` for a text body that is already decoded. */
  addText(text: string): void {
    this.#textFrames.addText(text);
  }

  endInput(): void {
    this.#frames.endInput?.();
  }

  /** Returns the bytes that end this stream with `error`, when appended at an event boundary. */
  encodeError(error: StreamError): Uint8Array {
    const event = this.#adapter.formatStreamError(error);
    if (typeof event !== "string") return event;
    return encoder.encode(this.#textFrames.format === "array" ? `,${event}]` : event);
  }

  #readDocument(document: JsonObject, outputWeight: number): void {
    const adapter = this.#adapter;
    if (outputWeight > 0 && !adapter.isDuplicateOutput?.(document)) {
      this.#unreportedWeight += outputWeight;
      this.hasFinalReport = this.#isOutputReported;
    }
    this.errorKind ??= classifyError(document);
    this.hasHiddenUsage ||= adapter.revealsHiddenUsage?.(document) === true;
    const report = adapter.findReport(document);
    if (!report) return;
    if (Array.isArray(document.choices) && document.choices.length === 0)
      this.usageOnlyEventCount++;
    this.#addReport(report, adapter.isFinalReport?.(document) ?? true);
  }

  #addReport(report: JsonObject, isFinal: boolean): void {
    const record = this.#adapter.toRecord(report);
    const { counts, totalTokens = 0 } = record;
    const largestCount = Math.max(totalTokens, ...Object.values(counts));
    if (largestCount > BOUNDS.reportedTokens) {
      this.hasOversizedReport = true;
      return;
    }
    const previousReport = this.#report;
    this.#report = mergeReports(previousReport, report);
    // A report with no counts may still name the service tier.
    if (largestCount === 0) return;
    const merged = previousReport ? this.#adapter.toRecord(this.#report) : record;
    this.record = isFinal ? applyFinalReport(merged, record) : merged;
    this.hasFinalReport = isFinal;
    if (counts.output > 0 || (counts.input > 0 && totalTokens > counts.input))
      this.#unreportedWeight = 0;
  }
}
