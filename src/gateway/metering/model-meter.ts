/** The meter of a request to a model: its reservation, and its reconciled usage. */

import { isSuccessStatus, type ResponseData } from "../../http/response-data.ts";
import { BOUNDS } from "../../policy/bounds.ts";
import { TOKEN_UNITS, type Usage } from "../../policy/units.ts";
import type { StreamError } from "./adapters/adapter.ts";
import type { ModelRequest } from "./model-request.ts";
import {
  createPassThroughFilter,
  createUsageStrippingFilter,
  decodeResponse,
} from "./model-response.ts";
import { reconcileUsage } from "./reconcile.ts";
import type { MeasuredUsage, RequestMeter } from "./request-meter.ts";
import { UsageReader } from "./usage-reader.ts";
import { type TokenCounts, toUsage, ZERO_COUNTS } from "./usage-record.ts";

const DEFAULT_OUTPUT_TOKENS = 4096;

/** An extension adds `EXTENSION_FRACTION` of the output so far, and at least `MIN_EXTENSION_TOKENS`. */
const EXTENSION_FRACTION = 0.25;
const MIN_EXTENSION_TOKENS = 256;

/**
 * The maximum ratio of estimated to actual output. An estimate up to this multiple of the output
 * cap is treated as within the cap.
 */
const ESTIMATE_TOLERANCE = 2;

/**
 * Lists every token unit with 0, because a limit checks only the units present in a reservation.
 */
const ZERO_RESERVATION: Usage = Object.fromEntries(TOKEN_UNITS.map((unit) => [unit, 0]));

/** The reservation for a model request whose prompt is not available to Weir. */
export function getDefaultReservation(reserve: Usage | null | undefined): Usage {
  const { input_tokens: input = 0, output_tokens: output = DEFAULT_OUTPUT_TOKENS } = reserve ?? {};
  return { ...ZERO_RESERVATION, ...toUsage({ ...ZERO_COUNTS, input, output }) };
}

export class ModelMeter implements RequestMeter {
  readonly isReportDeferred = false;
  readonly request: ModelRequest;
  #reservedCounts: TokenCounts;
  #reader: UsageReader | undefined;
  #streamError: StreamError | undefined;
  #isExtended = false;
  #isUnreadable = false;

  /** `defaultOutputTokens` is reserved for each choice of a request with no cap on output. */
  constructor(request: ModelRequest, defaultOutputTokens = DEFAULT_OUTPUT_TOKENS) {
    this.request = request;
    this.#reservedCounts = this.#getCountsForCap(request.outputCap?.value ?? defaultOutputTokens);
  }

  getModel(): string | undefined {
    return this.request.model;
  }

  getReservation(): Usage {
    if (this.request.operation) return {};
    return { ...ZERO_RESERVATION, ...toUsage(this.#reservedCounts) };
  }

  /** Returns the usage that the request would reserve with an output cap of `outputCap`. */
  getReservationForCap(outputCap: number): Usage {
    return toUsage(this.#getCountsForCap(outputCap));
  }

  get isAwaitingReport(): boolean {
    const { hasHiddenUsage, isBackground, operation } = this.request;
    if (operation === "lookup" || this.#reader?.hasFinalReport) return false;
    return Boolean(hasHiddenUsage || isBackground || this.#reader?.hasHiddenUsage);
  }

  /** The response so far ends with a complete event. */
  get isAtBoundary(): boolean {
    return this.#reader?.isAtBoundary ?? true;
  }

  get hasReport(): boolean {
    return this.#reader?.record !== undefined;
  }

  hasFailed(isSuccessful: boolean): boolean {
    const errorKind = this.#reader?.errorKind;
    if (errorKind === "timeout" && this.request.hasServerTimeout) return false;
    if (!isSuccessful) return true;
    // A client can trigger `invalid_request` after receiving output, which must still be billed.
    if (errorKind === "invalid_request") return this.measureUsage(false).usage.output_tokens === 0;
    return errorKind !== undefined;
  }

  /** Creates the reader that the response body must be passed to. */
  createReader(responseHeaders: Record<string, string | undefined>): UsageReader {
    this.#reader = new UsageReader(this.request.adapter, responseHeaders);
    return this.#reader;
  }

  observeResponse(encodedResponse: ResponseData) {
    const isSuccessful = isSuccessStatus(encodedResponse.status);
    const stripsUsageEvent = Boolean(this.request.needsIncludeUsage) && isSuccessful;
    const response = decodeResponse(encodedResponse, stripsUsageEvent);
    this.#isUnreadable = !response;
    if (!response) return { response: encodedResponse };
    const reader = this.createReader(response.headers);
    const filter = (stripsUsageEvent ? createUsageStrippingFilter : createPassThroughFilter)(
      reader,
    );
    const flushBuffer = () =>
      this.#streamError ? reader.encodeError(this.#streamError) : filter.flushBuffer();
    return { response, filter: { ...filter, flushBuffer } };
  }

  /** Makes the filter end the response with `error`. */
  setStreamError(error: StreamError): void {
    this.#streamError = error;
  }

  measureUsage(isComplete: boolean): MeasuredUsage {
    const { operation, isBackground } = this.request;
    const reader = this.#reader;
    const hasEvidence = this.hasReport || Boolean(reader?.estimateUnreportedOutputTokens());
    if (operation === "lookup" || (operation === "count" && !hasEvidence))
      return { usage: {}, isEstimated: false };
    const record = this.#reconcileReport(isComplete && !reader?.errorKind && !this.#streamError);
    const continuesInBackground = isBackground && !reader?.hasFinalReport && record.isEstimated;
    const hasTimedOutSilently = reader?.errorKind === "timeout" && record.counts.output === 0;
    if (this.#isUnreadable || continuesInBackground || hasTimedOutSilently) {
      // Weir will not receive the output, so the reservation is the best estimate.
      record.counts.output = Math.max(record.counts.output, this.#reservedCounts.output);
    }
    return { usage: toUsage(record.counts), isEstimated: record.isEstimated, record };
  }

  /**
   * Returns the increased reservation for an unfinished stream whose usage exceeds the current one.
   */
  planExtension(): TokenCounts | undefined {
    const reader = this.#reader;
    if (!reader || reader.hasFinalReport || this.request.operation === "lookup") return undefined;
    const reserved = this.#reservedCounts;
    const reported = reader.record?.counts ?? ZERO_COUNTS;
    const tolerance = this.request.outputCap && !this.#isExtended ? ESTIMATE_TOLERANCE : 1;
    const output = reported.output + reader.estimateUnreportedOutputTokens() / tolerance;
    const excessInput = Math.max(0, reported.input - reserved.input);
    if (output + excessInput <= reserved.output || !reader.isStream) return undefined;
    const { counts } = this.#reconcileReport(false);
    const headroom = Math.max(MIN_EXTENSION_TOKENS, Math.ceil(counts.output * EXTENSION_FRACTION));
    return { ...counts, output: counts.output + headroom };
  }

  /** Records that `counts`, from `planExtension`, are now reserved. */
  applyExtension(counts: TokenCounts): void {
    this.#reservedCounts = counts;
    this.#isExtended = true;
  }

  #reconcileReport(isComplete: boolean) {
    const reader = this.#reader;
    const { inputCounts } = this.request;
    const record = reconcileUsage({
      record: reader?.record,
      estimatedInputTokens: inputCounts.input,
      unreportedOutputTokens: reader?.estimateUnreportedOutputTokens() ?? 0,
      isIncomplete: Boolean(reader?.hasOversizedReport || (!isComplete && !reader?.hasFinalReport)),
    });
    if (!reader?.record) record.counts.audioInput = inputCounts.audioInput;
    return record;
  }

  #getCountsForCap(outputCap: number): TokenCounts {
    const { inputCounts, choiceCount = 1, hasAudioOutput } = this.request;
    const output = Math.min(BOUNDS.limit, outputCap * choiceCount);
    return { ...inputCounts, output, audioOutput: hasAudioOutput ? output : 0 };
  }
}
