/** The fake clock, shared by the Worker and its Durable Objects, which run in the test's isolate. */
import { listDurableObjectIds, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { vi } from "vitest";

/** Far in the future, so that an alarm set under the fake clock never fires on the real one. */
const START_TIME_MS = Date.UTC(2100, 0, 1);

/** A longer wait is a batching delay, such as the usage flush interval, and can be skipped. */
const MAX_SHORT_WAIT_MS = 500;

const waitRealTime = scheduler.wait.bind(scheduler);
const pendingWaits = new Set<() => void>();

function startSkippableWait(delayMs: number, options?: SchedulerWaitOptions): Promise<void> {
  const wait = waitRealTime(delayMs, options);
  if (delayMs <= MAX_SHORT_WAIT_MS) return wait;
  const { promise, resolve } = Promise.withResolvers<void>();
  pendingWaits.add(resolve);
  return Promise.race([wait, promise]).finally(() => pendingWaits.delete(resolve));
}

export function resetClock(): void {
  scheduler.wait = startSkippableWait;
  vi.setSystemTime(START_TIME_MS);
}

export function advanceClock(seconds: number): void {
  if (!(Number.isFinite(seconds) && seconds >= 0))
    throw new RangeError(`seconds must be a number >= 0, got ${seconds}.`);
  vi.setSystemTime(Date.now() + Math.round(seconds * 1000));
}

/** Ends long waits early until `isDone` returns true. Returns false after `timeoutMs`. */
export async function skipWaitsUntil(isDone: () => boolean, timeoutMs: number): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  do {
    for (const endWait of pendingWaits) endWait();
    await waitRealTime(1);
  } while (!isDone() && performance.now() < deadline);
  return isDone();
}

export async function runDueAlarms(namespace: DurableObjectNamespace): Promise<void> {
  for (const id of await listDurableObjectIds(namespace)) {
    const stub = namespace.get(id);
    const dueAt = await runInDurableObject(stub, (_, { storage }) => storage.getAlarm());
    if (dueAt !== null && dueAt <= Date.now()) await runDurableObjectAlarm(stub);
  }
}
