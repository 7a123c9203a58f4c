import { Webhook } from "standardwebhooks";
import { SYSTEM_CLOCK } from "../../runtime/host.ts";
import { logError } from "../../runtime/log.ts";
import { queryFirstRow, queryRows, selectTime } from "../../runtime/object-storage.ts";
import { startTimeout } from "../../runtime/timeout.ts";
import type { Settings } from "../../settings/settings.ts";

/** Part of the first migration of each object that has an outbox. */
export const OUTBOX_TABLE = `
  CREATE TABLE outbox (
    id TEXT PRIMARY KEY, type TEXT NOT NULL, body TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0, due_at INTEGER NOT NULL
  ) WITHOUT ROWID;`;

export type WebhookType =
  | "balance.low"
  | "hold.expired"
  | "limit.increase_requested"
  | "limit.reached"
  | "quota.threshold"
  | "statement.closed";

const MINUTE_MS = 60_000;
const RETRY_DELAYS_MS = [
  2000,
  10_000,
  ...[1, 5, 30, 120, 360, 720, 1440, 1440].map((minutes) => minutes * MINUTE_MS),
];
const TIMEOUT_MS = 15_000;
const SEND_CONCURRENCY = 5;

interface Message {
  id: string;
  type: string;
  body: string;
  attempts: number;
}

const GONE_STATUS = 410;
const MAX_DELAY_MS = 1440 * MINUTE_MS;
/** The maximum fraction by which a retry delay is shortened, to spread the retries after an outage. */
const JITTER = 0.2;

/** Returns undefined if the webhook must not be retried. */
function getRetryDelayMs(attempts: number, response: Response | undefined, now: number) {
  const backoffMs = RETRY_DELAYS_MS[attempts];
  if (!backoffMs || response?.status === GONE_STATUS) return undefined;
  const retryAfter = response?.headers.get("Retry-After") ?? "";
  const retryAfterMs = /^\d+$/.test(retryAfter)
    ? Number(retryAfter) * 1000
    : Date.parse(retryAfter) - now || 0;
  return Math.min(
    MAX_DELAY_MS,
    Math.max(retryAfterMs, Math.ceil(backoffMs * (1 - JITTER * Math.random()))),
  );
}

/**
 * Transactional outbox: webhooks are stored with the change that caused them, and sent from the
 * object's alarm.
 */
export class Outbox {
  readonly #sql: SqlStorage;
  readonly #target: Settings["webhook"];

  constructor(sql: SqlStorage, target: Settings["webhook"]) {
    this.#sql = sql;
    this.#target = target;
  }

  get isEnabled(): boolean {
    return this.#target !== undefined;
  }

  getDueTime(): number {
    return selectTime(this.#sql, "SELECT min(due_at) AS at FROM outbox");
  }

  hasPendingMessage(type: WebhookType): boolean {
    return (
      queryFirstRow(this.#sql, "SELECT 1 FROM outbox WHERE type = ? LIMIT 1", type) !== undefined
    );
  }

  enqueueMessage(type: WebhookType, data: object, now: number): void {
    if (!this.isEnabled) return;
    const body = JSON.stringify({ type, timestamp: new Date(now).toISOString(), data });
    const id = `msg_${crypto.randomUUID().replaceAll("-", "")}`;
    this.#sql.exec(
      "INSERT INTO outbox (id, type, body, due_at) VALUES (?, ?, ?, ?)",
      id,
      type,
      body,
      now,
    );
  }

  discardMessages(type: WebhookType): void {
    this.#sql.exec("DELETE FROM outbox WHERE type = ?", type);
  }

  async sendDueMessages(now: number): Promise<void> {
    const query = "SELECT * FROM outbox WHERE due_at <= ? ORDER BY due_at LIMIT ?";
    const dueMessages = queryRows<Message>(this.#sql, query, now, SEND_CONCURRENCY);
    await Promise.all(dueMessages.map((message) => this.#attemptDelivery(message, now)));
  }

  async #attemptDelivery(message: Message, now: number): Promise<void> {
    const { id, type, attempts } = message;
    let response: Response | undefined;
    try {
      response = await this.#postMessage(message, now);
      if (!response.ok) throw new Error(`WEBHOOK_URL responded with status ${response.status}.`);
    } catch (error) {
      const delayMs = getRetryDelayMs(attempts, response, now);
      logError(delayMs ? "webhook_failed" : "webhook_abandoned", error, { webhook_id: id, type });
      if (delayMs) {
        const query = "UPDATE outbox SET attempts = attempts + 1, due_at = ? WHERE id = ?";
        this.#sql.exec(query, now + delayMs, id);
        return;
      }
    }
    this.#sql.exec("DELETE FROM outbox WHERE id = ?", id);
  }

  async #postMessage({ id, body }: Message, now: number): Promise<Response> {
    if (!this.#target) throw new Error("WEBHOOK_URL is no longer set.");
    const abortController = new AbortController();
    // AbortSignal.timeout cannot be cancelled, and its timer would keep the object active and
    // billed.
    const cancelTimeout = startTimeout(SYSTEM_CLOCK, TIMEOUT_MS, () => abortController.abort());
    const signPayload = (secret: string) => new Webhook(secret).sign(id, new Date(now), body);
    const response = await fetch(this.#target.url, {
      method: "POST",
      headers: {
        "Content-Type": "application/json",
        // Common firewalls reject a request with no User-Agent.
        "User-Agent": "Weir-Webhooks/1",
        "webhook-id": id,
        "webhook-timestamp": String(Math.floor(now / 1000)),
        "webhook-signature": this.#target.secrets.map(signPayload).join(" "),
      },
      body,
      redirect: "manual",
      signal: abortController.signal,
    }).finally(cancelTimeout);
    await response.body?.cancel();
    return response;
  }
}
