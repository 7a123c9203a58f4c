import { type Clock, SYSTEM_CLOCK } from "./host.ts";
import { OBJECT_TIMEOUT_MS } from "./objects.ts";
import { startTimeout, TimeoutError } from "./timeout.ts";

/** How long the circuit breaker stays open after a failed RPC. */
export const CIRCUIT_OPEN_MS = 2000;

/** Timeout for an RPC that gets no response while other RPCs do. */
const OVERLOAD_TIMEOUT_MS = 10_000;

/** Round trip time assumed until the object's first response. */
const DEFAULT_ROUND_TRIP_MS = 200;

/** Upper bound on network latency. A longer minimum round trip must have included queueing. */
const MAX_NETWORK_ROUND_TRIP_MS = 300;
const BUSY_THRESHOLD_MS = 100;

/** The object is responding, but its load exceeds its capacity. */
class OverloadError extends TimeoutError {
  readonly overloaded = true;
}

const isOverloadError = (error: unknown) => Object(error).overloaded === true;

export interface RpcOptions {
  /** The default is `OBJECT_TIMEOUT_MS`. */
  timeoutMs?: number | undefined;
  /** Set to false for a message that is not idempotent, or whose sender has its own retries. */
  shouldRetry?: boolean;
}

/** RPCs from one isolate to one object, with a timeout, one retry and a circuit breaker. */
export class ObjectConnection {
  /** Duration of the last successful RPC. */
  roundTripMs = DEFAULT_ROUND_TRIP_MS;
  /** The minimum round trip time observed, which estimates network latency without queueing. */
  minRoundTripMs = DEFAULT_ROUND_TRIP_MS;
  #responseCount = 0;
  #failure: { circuitOpenUntil: number; isOverload: boolean } | undefined;
  readonly #timeoutMs: number;
  readonly #shouldRetry: boolean;

  constructor({ timeoutMs = OBJECT_TIMEOUT_MS, shouldRetry = true }: RpcOptions = {}) {
    this.#timeoutMs = timeoutMs;
    this.#shouldRetry = shouldRetry;
  }

  /** Whether the last completed RPC failed. */
  get isFailing(): boolean {
    return this.#failure !== undefined;
  }

  get isOverloaded(): boolean {
    return this.#failure?.isOverload ?? false;
  }

  /** Whether the last RPC spent more than `BUSY_THRESHOLD_MS` in the object's queue. */
  get isBusy(): boolean {
    return (
      this.roundTripMs >
      Math.min(this.minRoundTripMs, MAX_NETWORK_ROUND_TRIP_MS) + BUSY_THRESHOLD_MS
    );
  }

  /** Whether new operations should fail at `now` without an RPC. */
  isCircuitOpen(now: number): boolean {
    return this.#failure !== undefined && now < this.#failure.circuitOpenUntil;
  }

  /** By default `send` is retried once after an error, so its message must be idempotent. */
  sendRpc<T>(clock: Clock, send: () => Promise<T>): Promise<T> {
    const sentAt = clock.now();
    // Half-open circuit: allow one RPC per `CIRCUIT_OPEN_MS`.
    if (this.#failure) this.#failure.circuitOpenUntil = sentAt + CIRCUIT_OPEN_MS;
    return new Promise((resolve, reject) => {
      let isSettled = false;
      const markSettled = () => {
        isSettled = true;
        cancelTimeout();
      };
      const handleFailure = (error: unknown) => {
        if (isSettled) return;
        markSettled();
        this.#failure = {
          circuitOpenUntil: clock.now() + CIRCUIT_OPEN_MS,
          isOverload: isOverloadError(error),
        };
        reject(error);
      };
      const handleSuccess = (response: T) => {
        if (isSettled) return;
        markSettled();
        this.#responseCount++;
        this.#failure = undefined;
        this.roundTripMs = clock.now() - sentAt;
        this.minRoundTripMs = Math.min(
          this.roundTripMs,
          this.#responseCount > 1 ? this.minRoundTripMs : Infinity,
        );
        resolve(response);
      };
      const cancelTimeout = this.#startTimeout(clock, handleFailure);
      send().then(handleSuccess, (error: unknown) => {
        if (isSettled || !this.#shouldRetry || isOverloadError(error)) handleFailure(error);
        else send().then(handleSuccess, handleFailure);
      });
    });
  }

  /**
   * The timeout restarts whenever another RPC gets a response, since the object is then only slow.
   */
  #startTimeout(clock: Clock, onTimeout: (error: Error) => void): () => void {
    const initialResponseCount = this.#responseCount;
    let lastResponseCount = initialResponseCount;
    const timeoutMs = this.#timeoutMs;
    const overloadTimeoutMs = Math.max(OVERLOAD_TIMEOUT_MS, timeoutMs);
    return startTimeout(
      clock,
      timeoutMs,
      () => onTimeout(new TimeoutError(`Durable Object RPC timed out after ${timeoutMs} ms.`)),
      (elapsedMs) => {
        if (elapsedMs >= overloadTimeoutMs && this.#responseCount > initialResponseCount) {
          const message = `Durable Object is overloaded: RPC timed out after ${overloadTimeoutMs} ms while others completed.`;
          onTimeout(new OverloadError(message));
        }
        const hasProgress = lastResponseCount !== this.#responseCount;
        lastResponseCount = this.#responseCount;
        return hasProgress;
      },
    );
  }
}

/**
 * Sends one RPC on a connection of its own, for a caller that needs no circuit breaker. `send` must
 * create a new stub each time. It is retried only if `options.shouldRetry` is set.
 */
export const callObject = <T>(send: () => PromiseLike<T>, options?: RpcOptions): Promise<T> =>
  new ObjectConnection({ shouldRetry: false, ...options }).sendRpc(SYSTEM_CLOCK, async () =>
    send(),
  );
