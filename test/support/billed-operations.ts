/** Counts the operations that Cloudflare bills, while one client sends requests on the fake clock. */

import { listDurableObjectIds, runDurableObjectAlarm, runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { vi } from "vitest";
import { computeBill } from "./prices.ts";

/** Calls `observe(result, receiver, args)` after each call of `method` on any instance of a class. */
function observeMethod(instance, method, observe) {
  const prototype = Object.getPrototypeOf(instance);
  const original = prototype[method];
  vi.spyOn(prototype, method).mockImplementation(function (...args) {
    const result = original.apply(this, args);
    observe(result, this, args);
    return result;
  });
}

/** Replaces each `scheduler.wait` over 1000 ms with a timer on the fake clock. */
function installFakeTimers() {
  const timers = new Set();
  vi.spyOn(scheduler, "wait").mockImplementation((ms) => {
    const { promise, resolve } = Promise.withResolvers();
    if (ms > 1000) timers.add({ dueAt: Date.now() + ms, resolve });
    else setTimeout(resolve);
    return promise;
  });
  return function fireDueTimers() {
    const dueTimers = [...timers].filter(({ dueAt }) => dueAt <= Date.now());
    for (const timer of dueTimers) if (timers.delete(timer)) timer.resolve();
    return dueTimers.length;
  };
}

async function observeBilledOperations(counts, alarmTimes) {
  await runInDurableObject(env.ACCOUNT.getByName("prototypes"), (_, { storage }) => {
    observeMethod(storage.sql, "exec", (cursor) => (counts.rows += cursor.rowsWritten));
    observeMethod(storage.kv, "put", () => counts.rows++);
    observeMethod(storage.kv, "delete", (wasDeleted) => (counts.rows += Number(wasDeleted)));
    observeMethod(storage, "setAlarm", (_, receiver, [time]) => {
      counts.rows++;
      alarmTimes.set(receiver, time);
    });
  });
  // Weir creates a stub for each call and each socket. Twenty socket messages are billed as one call.
  observeMethod(env.ACCOUNT, "getByName", () => counts.objectCalls++);
  observeMethod(new WebSocketPair()[0], "send", () => (counts.objectCalls += 1 / 20));
  const countD1Rows = async (results) => {
    for (const { meta } of [await results].flat()) counts.d1Rows += meta.rows_written;
  };
  observeMethod(env.DB, "batch", countD1Rows);
  observeMethod(env.DB.prepare("SELECT 1"), "run", countD1Rows);
}

async function runDueAlarms(counts, alarmTimes) {
  if (![...alarmTimes.values()].some((time) => time <= Date.now())) return;
  for (const namespace of [env.ACCOUNT, env.COUNTER, env.NOTIFIER]) {
    for (const id of await listDurableObjectIds(namespace)) {
      const stub = namespace.get(id);
      const storage = await runInDurableObject(stub, (_, state) => state.storage);
      if (!(alarmTimes.get(storage) <= Date.now())) continue;
      alarmTimes.delete(storage);
      if (await runDurableObjectAlarm(stub)) counts.alarms++;
    }
  }
}

/**
 * Calls `sendRequest` every `intervalSeconds` for `durationSeconds`, after a warm-up, and runs the
 * timers and alarms that become due. Returns each count per request, and the dollars per million.
 */
export async function measureBilledOperations(sendRequest, { intervalSeconds, durationSeconds }) {
  const counts = { workerRequests: 0, objectCalls: 0, alarms: 0, rows: 0, d1Rows: 0 };
  const alarmTimes = new Map();
  const fireDueTimers = installFakeTimers();
  await observeBilledOperations(counts, alarmTimes);
  for (let second = -20 * intervalSeconds; second < durationSeconds; second++) {
    if (second === 0) for (const name of Object.keys(counts)) counts[name] = 0;
    vi.setSystemTime(Date.now() + 1000);
    // The RPCs that a timer starts run on the real clock.
    if (fireDueTimers() > 0) await new Promise((resolve) => setTimeout(resolve, 25));
    await runDueAlarms(counts, alarmTimes);
    if (second % intervalSeconds !== 0) continue;
    await sendRequest();
    counts.workerRequests++;
  }
  const perRequest = Object.entries(counts).map(([name, count]) => [
    name,
    count / counts.workerRequests,
  ]);
  const rates = Object.fromEntries(perRequest);
  // An alarm is billed as an object call, and a D1 row as an object's row.
  const billed = { calls: rates.objectCalls + rates.alarms, rows: rates.rows + rates.d1Rows };
  return { ...rates, dollars: computeBill(billed) };
}
