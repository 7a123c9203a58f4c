/** Tracks one request's reserved and actual usage. */

import type { HoldSettlement, MeteredTerms } from "../../account/messages.ts";
import type { ReservationRef, UnitReservation } from "../../counter/client/unit-reservation.ts";
import type { ChunkReader } from "../../http/bodies.ts";
import { type Failure, WeirError } from "../../http/failure.ts";
import { isSuccessStatus, type ResponseData } from "../../http/response-data.ts";
import { relayWebSocket } from "../../http/websocket.ts";
import { computeHoldAmount } from "../../policy/prices.ts";
import type { Rate } from "../../policy/schemas.ts";
import type { Usage } from "../../policy/units.ts";
import { logWarning } from "../../runtime/log.ts";
import { formatRouteLabel } from "../../usage/route-label.ts";
import type { AccountSession } from "../billing/account-session.ts";
import { parseChargeHeader } from "../billing/charge.ts";
import type { ResponseFilter, StreamOutcome } from "../proxy/response-body.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";
import { ModelMeter } from "./model-meter.ts";
import { addOutputCapAdvice } from "./output-cap-advice.ts";
import type { MeasuredUsage, RequestMeter } from "./request-meter.ts";
import { getRequestedOptions, priceMeasuredUsage } from "./request-pricing.ts";
import { extendReservation } from "./reservation-extension.ts";
import { StreamGuard } from "./stream-guard.ts";
import { type TokenCounts, toUsage } from "./usage-record.ts";

/**
 * How long the origin request continues after a disconnect. Settlement must also fit in the 30 s
 * `waitUntil` limit.
 */
const DISCONNECT_GRACE_MS = 24_000;

export interface MeteringOptions {
  /** Undefined for a request that only takes a concurrency slot. */
  meter: RequestMeter | undefined;
  /** Undefined if the request is free. */
  rate: Rate | undefined;
  reservation: UnitReservation | undefined;
  /** Set if the request exceeds its limits and may proceed only as an idempotent replay. */
  rejection?: Failure | undefined;
}

interface StartOptions {
  hasIdempotencyKey: boolean;
  isFlatPriced: boolean;
  /** Undefined if the request has reserved nothing in its Account object. */
  session?: AccountSession | undefined;
}

export class Metering {
  readonly meter: RequestMeter | undefined;
  /** The filter to apply to the response body. */
  filter: ResponseFilter | undefined;
  readonly #identified: IdentifiedRequest;
  readonly #options: MeteringOptions;
  readonly #startedAt = Date.now();
  readonly #abortController = new AbortController();
  /** Aborts when the client has disconnected and the origin request must be cancelled. */
  readonly cancelSignal = this.#abortController.signal;
  #state: "admitted" | "running" | "ended" = "admitted";
  #response: ResponseData | undefined;
  #socketClosed: Promise<void> | undefined;
  #session: AccountSession | undefined;
  /** The origin request continues after a disconnect, even if its usage can be estimated. */
  #alwaysContinues = false;
  /** Weir ended the stream, because its reservation could not be extended. */
  #isStreamTruncated = false;
  #graceTimer: ReturnType<typeof setTimeout> | null = null;

  constructor(identified: IdentifiedRequest, options: MeteringOptions) {
    this.#identified = identified;
    this.#options = options;
    this.meter = options.meter;
  }

  /** Terms for the request's hold. Undefined if it needs no hold, or a flat-price one. */
  getHoldTerms(): MeteredTerms | undefined {
    const { meter, rate, reservation } = this.#options;
    // An origin settles by hold id, so its requests have a hold even when they are free.
    if (!meter || (!rate && this.#identified.endpoint?.meter !== "origin")) return undefined;
    const [model, estimate] = [meter.getModel(), meter.getReservation()];
    const requested = rate?.variants && getRequestedOptions(meter);
    return { rate: rate ?? {}, model, estimate, requested, reservation: reservation?.getRef() };
  }

  /** Call immediately before the origin request. Throws if that request must not be sent. */
  startRequest({ hasIdempotencyKey, isFlatPriced, session }: StartOptions): void {
    const { signal } = this.#identified.context.request;
    const { rejection } = this.#options;
    if (rejection) throw new WeirError(rejection);
    if (signal.aborted && !hasIdempotencyKey) throw new WeirError({ code: "origin_unavailable" });
    this.#state = "running";
    this.#session = session;
    // A flat price is charged once the origin responds, even if the client has disconnected.
    this.#alwaysContinues = hasIdempotencyKey || isFlatPriced;
    if (signal.aborted) this.handleDisconnect();
    else signal.addEventListener("abort", () => this.handleDisconnect());
  }

  /**
   * Cancels the origin request, immediately or after `DISCONNECT_GRACE_MS`. Returns whether the
   * response must still be read for its usage report. It may be called repeatedly.
   */
  handleDisconnect(): boolean {
    if (this.#state === "ended") return false;
    const awaitsReport = this.meter?.isAwaitingReport ?? false;
    if (this.#graceTimer !== null) return awaitsReport;
    if (awaitsReport || this.#alwaysContinues) {
      this.#options.reservation?.releaseSlots();
      this.#graceTimer = setTimeout(() => this.#abortController.abort(), DISCONNECT_GRACE_MS);
    } else this.#abortController.abort();
    return awaitsReport;
  }

  /** Adds the largest affordable output cap to the Account object's rejection of the hold. */
  explainHoldRejection(failure: Failure): Failure {
    const { meter, rate } = this.#options;
    return meter instanceof ModelMeter && rate ? addOutputCapAdvice(failure, meter, rate) : failure;
  }

  /** Returns a reader of the response body that keeps a model's stream within its reservation. */
  guardReader(reader: ChunkReader): ChunkReader {
    const { meter } = this;
    // A response with a known length has already been generated.
    const isGenerating = !this.#response?.headers["content-length"];
    const { observeOnly } = this.#identified.context.settings;
    if (!(meter instanceof ModelMeter) || !isGenerating || observeOnly) return reader;
    return new StreamGuard(reader, {
      extendIfNeeded: () => {
        const counts = meter.planExtension();
        return counts && this.#extendReservation(meter, counts);
      },
      isAtBoundary: () => meter.isAtBoundary,
    });
  }

  /** Releases the reservation of a request that never reached the origin, such as a replay. */
  releaseIfNotStarted(): void {
    if (this.#state !== "admitted") return;
    this.#state = "ended";
    this.#options.reservation?.settleUsage({});
  }

  /** Leaves the reservation open for `forMs`, for another request to settle. */
  detachReservation(forMs: number): ReservationRef[] {
    this.#state = "ended";
    return this.#options.reservation?.detachFromRequest(forMs) ?? [];
  }

  /** Starts metering `originResponse`, and returns the response for the client. */
  observeResponse(originResponse: ResponseData): ResponseData {
    const { response, filter } = this.meter?.observeResponse(originResponse) ?? {
      response: originResponse,
    };
    this.#response = response;
    this.filter = filter;
    if (!response.webSocket || !this.#options.reservation) return response;
    const { clientSocket, closed } = relayWebSocket(response.webSocket);
    this.#socketClosed = closed;
    return { ...response, webSocket: clientSocket };
  }

  /** Settles the limits once. For a metered request, returns the hold's settlement. */
  settleRequest(streamOutcome: StreamOutcome | "unsent"): HoldSettlement | undefined {
    if (this.#state !== "running") return undefined;
    this.#state = "ended";
    clearTimeout(this.#graceTimer);
    if (streamOutcome === "disconnected" || this.#isStreamTruncated) this.#abortController.abort();
    const { meter } = this;
    if (!meter || streamOutcome === "unsent") {
      this.#settleUsage({});
      return undefined;
    }
    // A failure caused by Weir's own cancellation is not an origin failure.
    const hasOriginFailed = streamOutcome === "failed" && !this.cancelSignal.aborted;
    const response = this.#response;
    const isSuccessful = response !== undefined && isSuccessStatus(response.status);
    const namedCharge = hasOriginFailed ? undefined : this.#readNamedCharge(meter);
    const measured = meter.measureUsage(streamOutcome === "completed");
    if (hasOriginFailed || meter.hasFailed(isSuccessful || !response)) {
      this.#settleUsage(meter.hasReport || isSuccessful ? measured.usage : {});
      if (!namedCharge) return { charge: 0 };
      const usage = meter.hasReport ? measured.usage : {};
      return { charge: namedCharge, measurement: { usage, isEstimated: false } };
    }
    const isJob = namedCharge === undefined && (response?.status === 202 || meter.isReportDeferred);
    return isJob ? this.#convertToJob() : this.#chargeUsage(measured, namedCharge);
  }

  async #extendReservation(meter: ModelMeter, counts: TokenCounts): Promise<boolean> {
    const resources = { ...this.#options, session: this.#session };
    const error = await extendReservation(this.#identified, resources, toUsage(counts));
    if (error) meter.setStreamError(error);
    else meter.applyExtension(counts);
    this.#isStreamTruncated = error !== undefined;
    return !error;
  }

  /** Returns the response's `Weir-Charge`, which applies on any status, up to the amount held. */
  #readNamedCharge(meter: RequestMeter): number | undefined {
    const rate = this.#options.rate ?? {};
    const heldAmount = computeHoldAmount(rate, meter.getReservation(), getRequestedOptions(meter));
    return (
      this.#response && parseChargeHeader(this.#identified.context, this.#response, heldAmount)
    );
  }

  #convertToJob(): HoldSettlement {
    const openForMs = this.#identified.context.settings.holdExpiryMs;
    this.#runAfterSocketCloses(() => this.#options.reservation?.extendForJob(openForMs));
    return { openForMs };
  }

  #chargeUsage(measured: MeasuredUsage, namedCharge: number | undefined): HoldSettlement {
    const { usage, isEstimated } = measured;
    const { context, endpoint } = this.#identified;
    if (isEstimated)
      logWarning("usage_estimated", { request_id: context.requestId, endpoint: endpoint?.id });
    this.#settleUsage(usage);
    const { meter, rate } = this.#options;
    if (namedCharge !== undefined || !rate)
      return { charge: namedCharge ?? 0, measurement: { usage, isEstimated } };
    const { charge, pricing } = priceMeasuredUsage(this.#identified, meter, rate, measured);
    return { charge, measurement: { usage, isEstimated, pricing } };
  }

  #settleUsage(usage: Usage): void {
    const { context, keyOwner, endpoint } = this.#identified;
    const { orgId = "", keyId = "" } = keyOwner ?? {};
    context.isolate.usageRecorder.addUnits(
      context.background,
      orgId,
      keyId,
      formatRouteLabel(endpoint),
      usage,
      this.#startedAt,
    );
    this.#runAfterSocketCloses(() => this.#options.reservation?.settleUsage(usage));
  }

  #runAfterSocketCloses(release: () => void): void {
    if (this.#socketClosed)
      this.#identified.context.background.waitUntil(this.#socketClosed.then(release));
    else release();
  }
}
