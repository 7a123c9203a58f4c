interface CatalogueEntry {
  status: number;
  title: string;
  /** The default for a failure with no `detail`. */
  detail: string;
  /** How the client can resolve the error. Shown on the error code's page. */
  advice: string;
}

export const ERROR_CATALOGUE = {
  unauthorized: {
    status: 401,
    title: "Unauthorized",
    detail: "The API key is not valid.",
    advice: "Send a valid key. The message names the headers and parameters that are read.",
  },
  insufficient_balance: {
    status: 402,
    title: "Insufficient balance",
    detail: "The balance, less open holds, cannot cover this request.",
    advice: "Add at least `amount_needed`, in millionths of the currency, then retry.",
  },
  key_daily_cap_reached: {
    status: 402,
    title: "Daily cap reached",
    detail: "This request would exceed the key's spending cap for this UTC day.",
    advice: "Retry after midnight UTC, or have the cap raised by at least `amount_needed`.",
  },
  insufficient_scope: {
    status: 403,
    title: "Insufficient scope",
    detail: "The key's scopes do not cover this endpoint.",
    advice: "Use a key that holds the endpoint's scope.",
  },
  not_found: {
    status: 404,
    title: "Not found",
    detail: "There is no such endpoint.",
    advice: "Check the method and the path, including its spelling and letter case.",
  },
  idempotency_in_progress: {
    status: 409,
    title: "Request in progress",
    detail: "The first request with this Idempotency-Key is still running.",
    advice: "Retry shortly with the same key to get the first request's response.",
  },
  idempotency_key_reused: {
    status: 422,
    title: "Idempotency-Key reused",
    detail: "This Idempotency-Key was used with a different method, path, query or body.",
    advice: "Use a new key for each distinct request.",
  },
  validation_error: {
    status: 422,
    title: "Validation error",
    detail: "A field is missing or invalid.",
    advice: "Correct the field that `param` names.",
  },
  rate_limited: {
    status: 429,
    title: "Rate limit exceeded",
    detail: "Too many requests for this API key in the current window.",
    advice: "Wait for `Retry-After` seconds. `limit` names the limit. Rejections are not counted.",
  },
  unexpected_error: {
    status: 500,
    title: "Unexpected error",
    detail: "An internal error occurred.",
    advice: "Retry with the same Idempotency-Key. If it persists, report the `request_id`.",
  },
  org_provisioning: {
    status: 503,
    title: "Organization not ready",
    detail: "The organization is still being set up.",
    advice: "Wait for `Retry-After` seconds, then retry.",
  },
  org_suspended: {
    status: 403,
    title: "Organization suspended",
    detail: "The organization is suspended.",
    advice: "Contact the API's operator.",
  },
  address_not_allowed: {
    status: 403,
    title: "Address not allowed",
    detail: "The API key may not be used from this address.",
    advice: "Send the request from one of the key's allowed addresses, or have this one added.",
  },
  idempotency_not_replayable: {
    status: 422,
    title: "Response not stored",
    detail: "The first request with this key ran, or may have, and its response is not stored.",
    advice: "Check whether it took effect. To run it again, use a new Idempotency-Key.",
  },
  cost_exceeds_limit: {
    status: 403,
    title: "Cost exceeds limit",
    detail: "This request costs more than the limit allows in a whole window.",
    advice: "Waiting will not help. The limit that `limit` names has to be raised.",
  },
  too_many_open_requests: {
    status: 429,
    title: "Too many open requests",
    detail:
      "Too many metered requests and jobs are open concurrently, although no limit is exceeded.",
    advice: "Wait for some of them to finish, then retry.",
  },
  too_many_end_users: {
    status: 429,
    title: "Too many end users",
    detail: "The organization has too many active end users and addresses to count another.",
    advice: "Send a stable id for each end user. Idle ones expire after their limits' windows.",
  },
  endpoint_not_in_plan: {
    status: 403,
    title: "Endpoint not in plan",
    detail: "The plan does not include this endpoint.",
    advice: "Upgrade to a plan that includes it.",
  },
  payload_too_large: {
    status: 413,
    title: "Payload too large",
    detail: "The request body is too large.",
    advice: "Send a smaller body. The message states the maximum size.",
  },
  precondition_failed: {
    status: 412,
    title: "Precondition failed",
    detail: "The resource was modified after it was read, so the edit was not saved.",
    advice:
      "For the admin API: read it again, merge your edit, and send the new ETag in `If-Match`.",
  },
  upload_timeout: {
    status: 408,
    title: "Upload timeout",
    detail: "The request's body stopped arriving.",
    advice: "Send the request again, with the same Idempotency-Key. Nothing was charged.",
  },
  origin_unavailable: {
    status: 502,
    title: "Origin unavailable",
    detail: "The API could not be reached.",
    advice:
      "Retry with the same Idempotency-Key, which will not run it twice. Nothing was charged.",
  },
  origin_overloaded: {
    status: 503,
    title: "Origin overloaded",
    detail: "The API is at its capacity, and the request could not start within the queue timeout.",
    advice:
      "Retry after `Retry-After` seconds. The request did not run, and was not counted or charged.",
  },
  origin_timeout: {
    status: 504,
    title: "Origin timeout",
    detail: "The API did not respond within the timeout.",
    advice:
      "The request may still have taken effect, so check before repeating it. Nothing was charged.",
  },
  service_unavailable: {
    status: 503,
    title: "Service unavailable",
    detail: "The gateway's storage cannot be reached.",
    advice: "Wait for `Retry-After` seconds, then retry.",
  },
} as const satisfies Record<string, CatalogueEntry>;

export type ErrorCode = keyof typeof ERROR_CATALOGUE;

export const ERROR_CODES = Object.keys(ERROR_CATALOGUE) as ErrorCode[];

/** Returns the last segment of the `type` URL for `code`. */
export function getErrorSlug(code: ErrorCode): string {
  return code === "rate_limited" ? "rate-limit-exceeded" : code.replaceAll("_", "-");
}
