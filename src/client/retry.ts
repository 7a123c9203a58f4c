import { ApiError, ConnectionError } from "../api/client.ts";

const BASE_RETRY_DELAY_MS = 100;
/** A response with a longer `Retry-After` is not retried. */
const MAX_RETRY_DELAY_MS = 5000;
const RETRYABLE_STATUSES = [502, 503, 504];

export interface RetryOptions {
  timeoutMs: number;
  maxRetries: number;
}

type Attempt<Result> = (signal: AbortSignal) => Promise<Result>;

/** Exponential backoff with jitter. Returns undefined if `error` must not be retried. */
function getRetryDelayMs(error: unknown, retryIndex: number): number | undefined {
  const backoffMs = Math.min(
    MAX_RETRY_DELAY_MS,
    BASE_RETRY_DELAY_MS * 2 ** retryIndex * (1 + Math.random()),
  );
  if (error instanceof ConnectionError) return backoffMs;
  if (!(error instanceof ApiError)) return undefined;
  // A check's first attempt may still be running.
  if (!RETRYABLE_STATUSES.includes(error.status) && error.code !== "idempotency_in_progress")
    return undefined;
  const delayMs = Math.max(backoffMs, (error.retryAfterSeconds ?? 0) * 1000);
  return delayMs <= MAX_RETRY_DELAY_MS ? delayMs : undefined;
}

/** Races `sendAttempt` against the timeout, since a custom `fetch` may ignore the signal. */
async function runAttempt<Result>(name: string, timeoutMs: number, sendAttempt: Attempt<Result>) {
  const controller = new AbortController();
  const timeout = Promise.withResolvers<never>();
  const timer = setTimeout(() => {
    timeout.reject(new ConnectionError(`${name} timed out after ${timeoutMs} ms.`));
    controller.abort();
  }, timeoutMs);
  try {
    return await Promise.race([sendAttempt(controller.signal), timeout.promise]);
  } finally {
    clearTimeout(timer);
  }
}

export async function callWithRetries<Result>(
  name: string,
  { timeoutMs, maxRetries }: RetryOptions,
  sendAttempt: Attempt<Result>,
): Promise<Result> {
  for (let retryIndex = 0; ; retryIndex++) {
    try {
      return await runAttempt(name, timeoutMs, sendAttempt);
    } catch (error) {
      const delayMs = retryIndex < maxRetries ? getRetryDelayMs(error, retryIndex) : undefined;
      if (delayMs === undefined) throw error;
      await new Promise((resolve) => setTimeout(resolve, delayMs));
    }
  }
}
