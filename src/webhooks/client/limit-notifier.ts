import { LRUCache } from "lru-cache";
import type { CounterSnapshot, Limit } from "../../limits/messages.ts";
import { getRowSubject } from "../../policy/subjects.ts";
import { getRowEndpointId, getRowKeyId } from "../../policy/terms.ts";
import type { Background } from "../../runtime/background.ts";
import { logError } from "../../runtime/log.ts";
import { CIRCUIT_OPEN_MS } from "../../runtime/object-connection.ts";
import { createServiceClient, type Remote, type ServiceNamespace } from "../../runtime/services.ts";
import { getAlertKey, type LimitReached, LimitWebhooks } from "../object/limit-webhooks.ts";

/**
 * An isolate's client for the webhook objects. It deduplicates notifications, so that a flood of
 * rejections does not reach them.
 */
export class LimitNotifier {
  readonly #namespace: ServiceNamespace;
  readonly #suppressedUntil = new LRUCache<string, number>({ max: 5000 });

  constructor(namespace: ServiceNamespace) {
    this.#namespace = namespace;
  }

  notifyLimitReached(notification: LimitReached, background: Background): void {
    this.#sendThrottledNotification(notification.org, notification.limit, background, (notifier) =>
      notifier.notifyLimitReached(notification),
    );
  }

  /** Sends an alert for each threshold of the quota that has been reached. */
  notifyQuotaThresholds(
    org: string,
    limit: Limit,
    quota: NonNullable<CounterSnapshot["quota"]>,
    background: Background,
  ) {
    const size = limit.softLimit ?? limit.limit;
    const subject = getRowSubject(limit.row);
    for (const share of limit.alertAt ?? []) {
      if (quota.used / size < share) continue;
      const alert = {
        org,
        key: getRowKeyId(limit.row) || null,
        endpoint: getRowEndpointId(limit.row) || null,
        limit: limit.name,
        unit: limit.unit ?? null,
        share,
        used: quota.used,
        quota: size,
        ...(subject && { subject }),
        resets_at: new Date(quota.endsAt).toISOString(),
      };
      this.#sendThrottledNotification(org, getAlertKey(alert), background, (notifier) =>
        notifier.notifyQuotaThreshold(alert),
      );
    }
  }

  /** `sendRpc` returns the time until the same notification may be sent again. */
  #sendThrottledNotification(
    org: string,
    name: string,
    background: Background,
    sendRpc: (notifier: Remote<LimitWebhooks>) => Promise<number>,
  ): void {
    const id = `${org} ${name}`;
    const now = Date.now();
    if (now < (this.#suppressedUntil.get(id) ?? 0)) return;
    this.#suppressedUntil.set(id, now + CIRCUIT_OPEN_MS);
    const sendNotification = async () => {
      const suppressForMs = await sendRpc(createServiceClient(this.#namespace, LimitWebhooks, org));
      this.#suppressedUntil.set(id, now + suppressForMs);
    };
    background.waitUntil(
      sendNotification().catch((error) => logError("notifier_unavailable", error, { org })),
    );
  }
}
