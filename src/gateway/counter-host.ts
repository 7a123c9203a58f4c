import { WorkerHost } from "../counter/client/worker-host.ts";
import type { AccountRef } from "../database/account-config.ts";
import type { Background } from "../runtime/background.ts";
import type { RequestContext } from "./context.ts";

/** Creates the limiter's host for `org`, or for a client address if `org` is undefined. */
export function createCounterHost(
  context: RequestContext,
  org: AccountRef | undefined,
  background: Background = context.background,
): WorkerHost {
  const { env, requestId, isolate } = context;
  const { usageRecorder, limitNotifier: limitNotices } = isolate;
  return new WorkerHost(env.COUNTER, background, {
    requestId,
    orgCreatedAt: org?.owner.createdAt,
    location: org?.location,
    usageRecorder,
    handleQuotaUsage:
      org &&
      limitNotices &&
      ((limit, quota) =>
        limitNotices.notifyQuotaThresholds(org.owner.id, limit, quota, background)),
  });
}
