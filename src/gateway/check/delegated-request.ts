/** A request that another server received and submitted to the gateway for a decision. */
import { createValidationError } from "../../http/failure.ts";
import type { KeySource } from "../../http/key-sources.ts";
import { SLOTS } from "../../limits/messages.ts";
import type { RequestContext } from "../context.ts";
import { type Classification, GatewayRequest } from "../gateway-request.ts";
import type { Credential } from "../identity/credentials.ts";
import { resolveBudget } from "../steps/admit.ts";
import type { IdentifiedRequest } from "../steps/identify.ts";

/**
 * Path syntax that URL parsing normalizes. The proxy forwards the parsed path. Another server forwards the
 * path as received, so its origin may route it differently.
 */
const AMBIGUOUS_PATH = /[\\#\s]|\/(?:\.|%2e){2}(?:\/|$)/i;

/** The check request omits the source of `key`, so a 401 must not name a header. */
const DESCRIBED_KEY_SOURCE: KeySource = { label: "the request", parseKeys: () => [] };

export interface RequestDescription {
  method: string;
  /** The path and query as received. It starts with `/`. */
  target: string;
  /** `CF-Connecting-IP` has the caller's address. */
  headers: HeadersInit;
  /** Replaces any credential in `headers` and `target`. */
  key?: string | null | undefined;
  classification?: Classification;
}

function buildRequest({ gatewayOrigin }: RequestContext, description: RequestDescription): Request {
  const { method, target, headers } = description;
  try {
    return new Request(gatewayOrigin + target, { method: method.toUpperCase(), headers });
  } catch {
    throw createValidationError("method", `must be an HTTP method, got "${method}"`);
  }
}

export class DelegatedRequest extends GatewayRequest {
  override readonly arrivedAt: number;
  override readonly requestId: string;
  readonly #description: RequestDescription;

  /** `parent` is the server's own request to the gateway. */
  constructor(parent: RequestContext, description: RequestDescription) {
    const raw = buildRequest(parent, description);
    super({ req: { raw }, env: parent.bindings, executionCtx: parent.background });
    this.arrivedAt = parent.arrivedAt;
    this.requestId = parent.requestId;
    this.classification = description.classification;
    this.#description = description;
  }

  override get isDelegated(): boolean {
    return true;
  }

  override get hasAmbiguousPath(): boolean {
    return AMBIGUOUS_PATH.test(this.#description.target.split("?", 1)[0] ?? "");
  }

  override get credentials(): Credential[] {
    const { key } = this.#description;
    return key
      ? [{ source: DESCRIBED_KEY_SOURCE, tokens: [key], isAccepted: true }]
      : super.credentials;
  }
}

/** Whether enforcing the request's limits or price requires `POST /check/complete`. */
export function needsCompletion(identified: IdentifiedRequest): boolean {
  const { context, endpoint, failure } = identified;
  if (failure || context.settings.observeOnly) return false;
  if (endpoint?.meter) return true;
  const budget = resolveBudget(identified);
  return Boolean(
    budget?.needsReservation && budget.limits.some(({ unit, shadow }) => unit === SLOTS && !shadow),
  );
}
