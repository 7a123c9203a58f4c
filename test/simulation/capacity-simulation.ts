/** Runs the real capacity client and coordinator on virtual time, over a network with faults. */
import { CapacityClient } from "../../src/capacity/client/capacity-client.ts";
import { UNLIMITED } from "../../src/capacity/messages.ts";
import { CapacityCoordinator } from "../../src/capacity/object/coordinator.ts";
import { createRandom } from "../support/random.ts";
import { Timeline } from "./timeline.ts";

const START_TIME_MS = 1_000_000;

/**
 * Each of `orgs` has `connections` closed-loop clients or sends `perSecond` requests, over its
 * first `isolates` isolates. Returns the origin's own log, with times relative to the start.
 */
export async function simulateCapacity({
  seed = 1,
  isolateCount,
  maxConcurrent = UNLIMITED,
  maxPerSecond = UNLIMITED,
  queueTimeoutMs = 5000,
  serviceMs = [80, 120],
  latencyMs = [1, 5],
  durationMs = 20_000,
  outage = "closed",
  isRoundRobin = false,
  connectMs = 0,
  orgs,
  faults = {},
}) {
  const time = new Timeline(START_TIME_MS);
  const random = createRandom(seed);
  const getElapsedMs = () => time.now - START_TIME_MS;
  const [originLog, shedLog, callTimes] = [[], [], []];
  const hasFault = (name) =>
    getElapsedMs() < (faults.untilMs ?? durationMs) && random.nextBoolean(faults[name] ?? 0);
  const isWithinPeriod = (period) => getElapsedMs() >= period?.[0] && getElapsedMs() < period[1];
  const isUnreachable = (isolate) =>
    isWithinPeriod(faults.downMs) ||
    (isolate === isolates[0] && isWithinPeriod(faults.partitionMs));

  let [membership, coordinator, instanceCount] = [undefined, undefined, 0];
  function restartObject() {
    const instance = ++instanceCount;
    const store = {
      loadMembership: () => membership,
      saveMembership: (value) => (membership = value),
    };
    const clock = time.createHost({ isDead: () => instance !== instanceCount });
    coordinator = new CapacityCoordinator(clock, store, `epoch${instance}`);
  }
  restartObject();

  function exchangeReport(isolate, report) {
    const { promise, resolve, reject } = Promise.withResolvers();
    const transmitMessage = (deliverMessage) =>
      time.scheduleAction(
        hasFault("delay") ? random.nextInteger(100, 4000) : random.nextInteger(...latencyMs),
        () =>
          hasFault("loss") || isUnreachable(isolate)
            ? isolate.isDead || reject(new Error("Lost."))
            : deliverMessage(),
      );
    callTimes.push(getElapsedMs());
    transmitMessage(async () => {
      if (hasFault("restart")) restartObject();
      const grant = await coordinator.exchangeReport(structuredClone(report));
      transmitMessage(() => isolate.isDead || resolve(grant));
    });
    return promise;
  }

  let createdCount = 0;
  function createIsolate() {
    const isolate = {
      isDead: false,
      skewMs: random.nextInteger(-60_000, 60_000),
      running: new Set(),
      connectionCount: 0,
    };
    isolate.client = new CapacityClient({
      isolateId: `isolate${createdCount++}`,
      outage,
      exchangeReport: (report) => exchangeReport(isolate, report),
      handleRpcFailure() {},
    });
    return isolate;
  }
  const isolates = Array.from({ length: isolateCount }, createIsolate);
  const terms = { maxima: { slots: maxConcurrent, rate: maxPerSecond }, queueTimeoutMs };

  async function sendRequest(
    { id, weight = 1, isolates: usedCount = isolateCount, ...org },
    requestIndex,
  ) {
    const index = isRoundRobin ? requestIndex % usedCount : random.nextInteger(0, usedCount - 1);
    if (hasFault("crash")) {
      isolates[index].isDead = true;
      for (const entry of isolates[index].running) entry.endedAt = getElapsedMs();
      isolates[index] = createIsolate();
    }
    const isolate = isolates[index];
    const host = time.createHost({ skewMs: isolate.skewMs, isDead: () => isolate.isDead });
    const arrivedAt = getElapsedMs();
    const disconnect = hasFault("disconnect") ? new AbortController() : undefined;
    if (disconnect) host.setTimer(random.nextInteger(0, 500), () => disconnect.abort());
    const request = { orgId: id, weight, terms };
    const permit =
      isolate.client.tryAcquirePermit(request, host, () => false) ??
      (await isolate.client.acquirePermit(request, host, disconnect?.signal));
    if (typeof permit === "string") {
      shedLog.push({ orgId: id, reason: permit, arrivedAt, shedAt: getElapsedMs() });
      return host.sleep(10);
    }
    if (hasFault("reject")) return permit.releasePermit();
    permit.markSent();
    const entry = { orgId: id, arrivedAt };
    isolate.running.add(entry);
    if (connectMs > 0 && isolate.running.size > isolate.connectionCount) {
      isolate.connectionCount++;
      await host.sleep(connectMs);
    }
    entry.startedAt = getElapsedMs();
    originLog.push(entry);
    const responseMs = hasFault("stream")
      ? 15_000
      : random.nextInteger(...(org.serviceMs ?? serviceMs));
    await new Promise((resolve) => {
      host.setTimer(responseMs, resolve);
      if (responseMs > 1000) permit.getRevocationSignal()?.addEventListener("abort", resolve);
    });
    entry.endedAt = getElapsedMs();
    isolate.running.delete(entry);
    permit.releasePermit();
  }

  for (const org of orgs) {
    for (let index = 0; index < (org.connections ?? 0); index++)
      time.scheduleAction((org.startMs ?? 0) + random.nextInteger(0, 50), async () => {
        for (let requestIndex = index; getElapsedMs() < durationMs; requestIndex++) {
          await sendRequest(org, requestIndex);
          if (org.delayMs) await time.createHost().sleep(org.delayMs);
        }
      });
    for (let index = 0; index < ((org.perSecond ?? 0) * durationMs) / 1000; index++)
      time.scheduleAction(random.nextInteger(0, durationMs), () => sendRequest(org, index));
  }
  await time.runUntilIdle();
  return { originLog, shedLog, callTimes, finalLoad: coordinator.getLoad() };
}

/** Weights are unrelated to the numbers of connections and isolates. */
export const BACKLOGGED_ORGS = [
  { id: "many-connections", connections: 200 },
  { id: "one-isolate", weight: 4, connections: 60, isolates: 1 },
  { id: "few-connections", weight: 2, connections: 40 },
];

/** 200 isolates get 20,000 requests a second, which need 2,000 slots. Skips the first second. */
export async function simulateLargeFleet(maxConcurrent, durationMs = 3000) {
  const { callTimes, originLog } = await simulateCapacity({
    isolateCount: 200,
    maxConcurrent,
    durationMs,
    latencyMs: [8, 12],
    orgs: ["a", "b", "c", "d"].map((id) => ({ id, perSecond: 5000 })),
  });
  const callCount = callTimes.filter((time) => time >= 1000 && time < durationMs).length;
  return { callsPerSecond: (1000 * callCount) / (durationMs - 1000), originLog };
}
