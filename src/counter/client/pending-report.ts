import type {
  DecideRequest,
  LeaseReturn,
  Limit,
  Refund,
  ReservationUpdate,
} from "../../limits/messages.ts";
import { type Entry, SlidingLog } from "../../limits/sliding-log.ts";
import { getWindowDurationMs, type Window } from "../../limits/window.ts";

/** Usage of one budget that an isolate admitted locally and the object has not yet acknowledged. */
export class PendingReport {
  readonly returns: LeaseReturn[] = [];
  readonly updates: ReservationUpdate[] = [];
  readonly cancelled: Entry[] = [];
  readonly refunds: Refund[] = [];
  readonly #outageLog = new SlidingLog();

  /** Records a request that was admitted during an outage. */
  recordOutageUsage(cost: number, limits: Limit[], now: number): void {
    const windows = limits.map((limit) => limit.window);
    const longestWindow = windows.reduce((a: Window, b) =>
      getWindowDurationMs(b) > getWindowDurationMs(a) ? b : a,
    );
    this.#outageLog.addEntry([now, cost]);
    this.#outageLog.trimEntries(longestWindow, now);
  }

  /** Adds the report's fields to the outgoing `message`. */
  writeToMessage(message: DecideRequest, now: number): void {
    if (this.returns.length > 0) message.returns = this.returns;
    if (this.updates.length > 0) message.updates = this.updates;
    if (this.cancelled.length > 0) message.cancelled = this.cancelled;
    if (this.refunds.length > 0) message.refunds = this.refunds;
    const entries = this.#outageLog.getEntries();
    if (entries.length === 0) return;
    message.outageUses = entries.map(([timestamp, cost]) => [Math.min(0, timestamp - now), cost]);
  }
}
