import type { OriginLoad } from "../../api/capacity.ts";
import type { Host } from "../../runtime/host.ts";
import { type Grant, MEMBER_TTL_MS, type Report } from "../messages.ts";
import { ActivityWindow } from "./activity-window.ts";
import { CapacityScheduler, type Membership } from "./scheduler.ts";

const SAVE_INTERVAL_MS = 2000;
const MAX_LISTED_ORGS = 100;

export interface MembershipStore {
  loadMembership(): Membership | undefined;
  saveMembership(membership: Membership): void;
}

type Clock = Pick<Host, "now" | "setTimer">;

/** The service that owns one origin's capacity. It adds storage and long polls to the scheduler. */
export class CapacityCoordinator {
  readonly #clock: Clock;
  readonly #store: MembershipStore;
  readonly #scheduler: CapacityScheduler;
  readonly #activity = new ActivityWindow();
  /** Completes each pending long poll, by isolate id. */
  readonly #longPolls = new Map<string, () => void>();
  #saved = { key: "", at: 0 };

  constructor(clock: Clock, store: MembershipStore, epoch: string) {
    this.#clock = clock;
    this.#store = store;
    this.#scheduler = new CapacityScheduler(epoch, store.loadMembership());
  }

  /** Resolves to undefined for a report that a later one has superseded. */
  async exchangeReport(report: Report): Promise<Grant | undefined> {
    const now = this.#clock.now();
    const scheduler = this.#scheduler;
    if (!scheduler.applyReport(report, now)) return undefined;
    this.#activity.recordFlows(report.flows, now);
    this.#saveMembership(now);
    this.#longPolls.get(report.isolateId)?.();
    for (const [isolateId, completePoll] of this.#longPolls)
      if (scheduler.canUnblock(isolateId)) completePoll();
    if (!report.isBlocked || scheduler.canUnblock(report.isolateId))
      return scheduler.issueGrant(report);
    return new Promise((resolve) => {
      const completePoll = () => {
        cancelTimer();
        this.#longPolls.delete(report.isolateId);
        resolve(scheduler.issueGrant(report));
      };
      const cancelTimer = this.#clock.setTimer(scheduler.getIntervalMs(), completePoll);
      this.#longPolls.set(report.isolateId, completePoll);
    });
  }

  getLoad(): OriginLoad {
    const now = this.#clock.now();
    const { flows, used } = this.#scheduler.getLoad(now);
    const { durationMs, totals } = this.#activity.getTotals(now);
    const sumActivity = (field: "slotMs" | "startedCount" | "shedCount") =>
      totals.values().reduce((sum, activity) => sum + activity[field], 0);
    const totalSlotMs = sumActivity("slotMs");
    const orgs = [...totals].map(([org, { weight, startedCount, shedCount, queueMs, slotMs }]) => ({
      org,
      weight,
      share: slotMs / (totalSlotMs || 1),
      started: startedCount,
      shed: shedCount,
      mean_queue_ms: Math.round(queueMs / (startedCount || 1)),
    }));
    return {
      running: used.slots,
      queued: flows.reduce((sum, { queuedCount }) => sum + queuedCount, 0),
      window_seconds: durationMs / 1000,
      mean_concurrent: totalSlotMs / durationMs,
      requests_per_second: (1000 * sumActivity("startedCount")) / durationMs,
      shed: sumActivity("shedCount"),
      orgs: orgs.sort((a, b) => b.share - a.share).slice(0, MAX_LISTED_ORGS),
    };
  }

  /** Only the ids are stored: after a restart, those isolates report what they hold. */
  #saveMembership(now: number): void {
    const isolateIds = this.#scheduler.getActiveIsolateIds();
    const key = isolateIds.join();
    if (key === this.#saved.key && now - this.#saved.at < SAVE_INTERVAL_MS) return;
    this.#store.saveMembership({ isolateIds, expiresAt: now + SAVE_INTERVAL_MS + MEMBER_TTL_MS });
    this.#saved = { key, at: now };
  }
}
