import type { LimitRequest } from "../../api/portal.ts";
import { DAY_MS } from "../../limits/window.ts";
import type { Alarm } from "../../runtime/alarm.ts";
import { migrateSchema, NEVER, selectTime } from "../../runtime/object-storage.ts";
import { Service } from "../../runtime/services.ts";
import { type ObjectStorageDeclaration, SNAPSHOT } from "../../runtime/store-declaration.ts";
import type { Settings } from "../../settings/settings.ts";
import { OUTBOX_TABLE, Outbox, type WebhookType } from "./outbox.ts";

/** The minimum interval between `limit.reached` webhooks for one organization and limit. */
const NOTIFICATION_INTERVAL_MS = 3_600_000;

const MIGRATIONS = [
  `${OUTBOX_TABLE}
  CREATE TABLE notices (name TEXT PRIMARY KEY, quiet_until INTEGER NOT NULL) WITHOUT ROWID;`,
];

export const WEBHOOK_STORAGE: ObjectStorageDeclaration = {
  formats: MIGRATIONS,
  tables: { outbox: SNAPSHOT, notices: SNAPSHOT },
  keys: {},
  erase: "object",
};

export interface LimitReached {
  org: string;
  key: string;
  endpoint: string;
  limit: string;
}

export interface QuotaThreshold {
  org: string;
  /** Null for a quota per organization. */
  key: string | null;
  /** For a quota per end user or address: `user_` or `ip_`, followed by the hash of its id. */
  subject?: string;
  /** Null for a quota on all traffic. */
  endpoint: string | null;
  limit: string;
  unit: string | null;
  share: number;
  used: number;
  quota: number;
  resets_at: string;
}

/** Returns an alert's deduplication key. */
export const getAlertKey = ({ key, subject, endpoint, limit, share, resets_at }: QuotaThreshold) =>
  JSON.stringify([subject ?? key, endpoint, limit, share, resets_at]);

/** Sends one organization's limit webhooks, from a dedicated Durable Object. */
export class LimitWebhooks extends Service {
  static readonly serviceName = "webhooks";

  readonly #storage: DurableObjectStorage;
  readonly #alarm: Alarm;
  readonly #outbox: Outbox;

  constructor(storage: DurableObjectStorage, alarm: Alarm, target: Settings["webhook"]) {
    super();
    this.#storage = storage;
    this.#alarm = alarm;
    this.#outbox = new Outbox(storage.sql, target);
  }

  /** Returns the time until the same notification may be sent again. */
  notifyLimitReached(notification: LimitReached): number {
    return this.#enqueueUniqueWebhook(
      "limit.reached",
      notification,
      notification.limit,
      Date.now() + NOTIFICATION_INTERVAL_MS,
    );
  }

  /** The alert is recorded past the end of its period, in case an isolate reports it late. */
  notifyQuotaThreshold(alert: QuotaThreshold): number {
    const until = Date.parse(alert.resets_at) + NOTIFICATION_INTERVAL_MS;
    return this.#enqueueUniqueWebhook("quota.threshold", alert, getAlertKey(alert), until);
  }

  /** A repeat of the same `request` within a day sends nothing. */
  notifyIncreaseRequested(request: Omit<LimitRequest, "org_name" | "status">): number {
    const name = `request ${request.id}`;
    return this.#enqueueUniqueWebhook(
      "limit.increase_requested",
      request,
      name,
      Date.now() + DAY_MS,
    );
  }

  #enqueueUniqueWebhook(type: WebhookType, data: object, name: string, until: number): number {
    const storage = this.#storage;
    const now = Date.now();
    migrateSchema(storage, MIGRATIONS);
    const query = "SELECT quiet_until AS at FROM notices WHERE name = ?";
    const suppressedUntil = Number(storage.sql.exec(query, name).toArray()[0]?.at ?? 0);
    if (now < suppressedUntil) return suppressedUntil - now;
    storage.transactionSync(() => {
      storage.sql.exec("REPLACE INTO notices VALUES (?, ?)", name, until);
      this.#outbox.enqueueMessage(type, data, now);
    });
    this.#alarm.scheduleAlarm(now);
    return until - now;
  }

  override async runScheduledTasks(): Promise<void> {
    const storage = this.#storage;
    migrateSchema(storage, MIGRATIONS);
    await this.#outbox.sendDueMessages(Date.now());
    storage.sql.exec("DELETE FROM notices WHERE quiet_until <= ?", Date.now());
    const suppressedUntil = selectTime(storage.sql, "SELECT max(quiet_until) AS at FROM notices");
    const dueAt = Math.min(this.#outbox.getDueTime(), suppressedUntil);
    if (dueAt === NEVER) await storage.deleteAll();
    else this.#alarm.scheduleAlarm(dueAt);
  }
}
