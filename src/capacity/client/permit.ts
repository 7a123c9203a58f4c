import type { Host } from "../../runtime/host.ts";
import { REVOCATION_TIMEOUT_MS } from "../messages.ts";
import type { Ticket } from "./fair-queue.ts";

export const HEARTBEAT_INTERVAL_MS = 1000;

export interface PermitOwner {
  readonly canRevokePermits: boolean;
  handleHeartbeat(host: Host): void;
  markSent(permit: Permit, now: number): void;
  releasePermit(permit: Permit, host: Host): void;
}

/**
 * The right to send one request to the origin. The runtime can cancel a request without running
 * its `finally` blocks, so a permit whose heartbeat stops is reclaimed.
 */
export class Permit {
  readonly ticket: Ticket;
  heartbeatAt: number;
  /** Set by the owner. The next heartbeat aborts the revocation signal, in the request's own context. */
  isRevoked = false;
  readonly #owner: PermitOwner;
  readonly #host: Host;
  #isCancelled: (() => boolean) | undefined;
  #cancelHeartbeat: (() => void) | undefined;
  #resumeRequest: (() => void) | undefined;
  #controller: AbortController | undefined;

  /**
   * With `isCancelled`, the heartbeat is deferred until `requestHeartbeat`, so a short request sets
   * no timer.
   */
  constructor(owner: PermitOwner, ticket: Ticket, host: Host, isCancelled?: () => boolean) {
    this.ticket = ticket;
    this.heartbeatAt = ticket.arrivedAt;
    this.#owner = owner;
    this.#host = host;
    this.#isCancelled = isCancelled;
    if (!isCancelled) this.#scheduleHeartbeat();
    else
      void new Promise<void>((resolve) => {
        this.#resumeRequest = resolve;
      }).then(() => this.#cancelHeartbeat ?? this.#runHeartbeat());
  }

  /** Returns a signal that aborts when the permit is revoked, or undefined if it cannot be. */
  getRevocationSignal(): AbortSignal | undefined {
    if (this.#owner.canRevokePermits) this.#controller ??= new AbortController();
    return this.#controller?.signal;
  }

  /** Whether the runtime has cancelled the request, and its origin request with it. */
  get isCancelled(): boolean {
    return this.#isCancelled?.() ?? false;
  }

  /** Starts a deferred heartbeat in the request's own context. Callable from any request. */
  requestHeartbeat(): void {
    this.#resumeRequest?.();
    this.#resumeRequest = undefined;
  }

  /** Stops polling `isCancelled`: a stream or a WebSocket releases its permit on a disconnect. */
  markStreaming(): void {
    this.#isCancelled = undefined;
    if (!this.#cancelHeartbeat) this.#scheduleHeartbeat();
  }

  /** Call immediately before sending. It starts the request's rate window. */
  markSent(): void {
    this.#owner.markSent(this, this.#host.now());
  }

  /** Releases the permit of a request that did not reach the origin, such as a replay. */
  releaseIfUnsent(): void {
    if (this.ticket.state === "granted") this.releasePermit();
  }

  /** Repeated calls do nothing. */
  releasePermit(): void {
    this.#cancelHeartbeat?.();
    this.#owner.releasePermit(this, this.#host);
  }

  #scheduleHeartbeat(): void {
    this.#cancelHeartbeat = this.#host.setTimer(HEARTBEAT_INTERVAL_MS, () => this.#runHeartbeat());
  }

  #runHeartbeat(): void {
    if (this.ticket.state !== "ended") {
      this.heartbeatAt = this.#host.now();
      this.#scheduleHeartbeat();
      this.#owner.handleHeartbeat(this.#host);
    }
    if (this.isRevoked)
      this.#controller?.abort(
        new Error(`The capacity object has not responded for ${REVOCATION_TIMEOUT_MS} ms.`),
      );
  }
}
