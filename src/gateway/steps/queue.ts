/** Admission for a request whose origin has a capacity: it needs a permit as well as its limits. */
import type {
  CapacityClient,
  CapacityRequest,
  CapacityTerms,
} from "../../capacity/client/capacity-client.ts";
import type { ShedReason } from "../../capacity/client/fair-queue.ts";
import { UNLIMITED } from "../../capacity/messages.ts";
import { type Failure, WeirError } from "../../http/failure.ts";
import type { OriginBody } from "../../policy/schemas.ts";
import { RequestHost } from "../../runtime/host.ts";
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { createCounterHost } from "../counter-host.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import type { Transport } from "../transport.ts";
import {
  admitRequest,
  cancelTentativeAdmission,
  resolveBudget,
  type TentativeAdmission,
} from "./admit.ts";
import type { AdmissionResult } from "./admitted.ts";
import { authorizeRequest } from "./authorize.ts";
import type { EstimatedRequest } from "./estimate.ts";
import type { IdentifiedRequest } from "./identify.ts";
import { toRejectionFailure } from "./rejection.ts";
import { assignRequestSubjects } from "./subjects.ts";

type Sender = Pick<IdentifiedRequest, "context" | "endpoint"> &
  Partial<Pick<IdentifiedRequest, "caller" | "plan">>;

interface CapacityClaim extends CapacityRequest {
  client: CapacityClient;
}

const termsByOrigin = new WeakMap<OriginBody, CapacityTerms>();

function getCapacityTerms(origin: OriginBody): CapacityTerms {
  let terms = termsByOrigin.get(origin);
  if (!terms) {
    const maxima = {
      slots: origin.max_concurrent ?? UNLIMITED,
      rate: origin.max_requests_per_second ?? UNLIMITED,
    };
    terms = { maxima, queueTimeoutMs: Number(origin.queue_timeout_seconds) * 1000 };
    termsByOrigin.set(origin, terms);
  }
  return terms;
}

/** Returns undefined if the request's origin has no capacity. Observe mode enforces none. */
export function findCapacityClaim({
  context: { isolate },
  endpoint,
  caller,
  plan,
}: Sender): CapacityClaim | undefined {
  const originName = endpoint?.origin ?? "default";
  const origin = isolate.configCache.getLatestPolicy()?.stored.origins.get(originName);
  if (!origin || isolate.settings.observeOnly) return undefined;
  return {
    client: isolate.capacityClients.getClient(originName),
    orgId: caller?.orgId ?? "",
    weight: (caller && plan?.weight) ?? 1,
    terms: getCapacityTerms(origin),
  };
}

/** Throws for a client that has disconnected, so that it is not recorded as shed. */
function toShedFailure(reason: ShedReason, { queueTimeoutMs }: CapacityTerms): Failure {
  if (reason === "disconnected") throw new WeirError({ code: "origin_unavailable" });
  if (reason === "unavailable") return { code: "service_unavailable" };
  // The jitter spreads the retries of requests that were shed together.
  const retryMs = Math.min(Math.max(queueTimeoutMs, 1000), 5000) * (1 + Math.random());
  return { code: "origin_overloaded", retryMs };
}

/** Sets `context.capacityPermit`, or resolves to the failure that the request is shed with. */
export async function waitForPermit(
  context: GatewayRequest,
  claim: CapacityClaim,
): Promise<Failure | undefined> {
  context.keepAliveAfterDisconnect();
  const { signal } = context.request;
  const host = new RequestHost(context.background);
  const result = await claim.client.acquirePermit(claim, host, signal);
  if (typeof result === "string") {
    context.releaseUpload();
    return toShedFailure(result, claim.terms);
  }
  context.capacityPermit = result;
  return undefined;
}

/**
 * Checks the limits before queueing, so that a request over them is rejected immediately. The count is
 * tentative, and is cancelled if the request is shed. A budget whose count cannot be cancelled is
 * checked against its cached rejection, and counted when the request leaves the queue.
 */
async function admitAfterQueueing(
  request: EstimatedRequest,
  claim: CapacityClaim,
  staleAdmission: TentativeAdmission | undefined,
): Promise<AdmissionResult> {
  const { context, caller, endpoint, cost } = request;
  context.keepAliveAfterDisconnect();
  if (staleAdmission) {
    cancelTentativeAdmission(staleAdmission, request);
    await staleAdmission.outcome;
  }
  const { limiter } = context.isolate;
  let budget = resolveBudget(request);
  if (budget?.isExcluded) return admitRequest(request);
  if (budget?.hasSubjects) budget = await assignRequestSubjects(request, budget);
  const host = createCounterHost(context, caller);
  const outcome = budget && !endpoint?.meter && limiter.takePermitsTentatively(budget, cost, host);
  const tentative = budget && outcome ? { budget, cost, outcome } : undefined;
  const earlyOutcome = outcome
    ? await outcome
    : budget && limiter.findCachedRejection(budget, cost, host.now());
  if (earlyOutcome && earlyOutcome.verdict !== "admitted") {
    const failure = toRejectionFailure(request, earlyOutcome);
    return { ...request, failure, statuses: earlyOutcome.statuses };
  }
  try {
    const failure = await waitForPermit(context, claim);
    if (failure) return { ...request, failure, statuses: [] };
  } finally {
    if (tentative && !context.capacityPermit) cancelTentativeAdmission(tentative, request);
  }
  return admitRequest(request, tentative);
}

/** `admitRequest`, preceded by a wait for capacity if the request would reach the origin. */
export function admitWithinCapacity(
  request: EstimatedRequest,
  tentative: TentativeAdmission | undefined,
  { usesCapacity, isCancellable }: Transport,
): MaybeAsync<AdmissionResult> {
  const claim = usesCapacity && findCapacityClaim(request);
  const { context, plan, failure, meterFailure } = request;
  if (!claim || !plan || failure || meterFailure || authorizeRequest(request, plan))
    return admitRequest(request, tentative);
  const { background } = context;
  const isCancelled = isCancellable && (() => background.isIdle && context.request.signal.aborted);
  const permit = claim.client.tryAcquirePermit(claim, new RequestHost(background), isCancelled);
  if (!permit) return admitAfterQueueing(request, claim, tentative);
  if (!isCancellable) context.keepAliveAfterDisconnect();
  context.capacityPermit = permit;
  return admitRequest(request, tentative);
}
