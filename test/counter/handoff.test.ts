/** Requests, streams and jobs that are in flight while a key's counters change object. */
import { runInDurableObject } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { describe, expect, it, vi } from "vitest";
import { MAX_RESERVATIONS } from "../../src/limits/reservations.ts";
import { advanceClock } from "../support/clock.ts";
import { createIsolate, getCounterStub, getCounterUsage } from "../support/isolate.ts";
import {
  countByStatus,
  createMetered,
  createPostInit,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

const ORG_LIMIT = { name: "org", limit: 10_000, window_seconds: 60, per: "org" };
const EDITS = [
  ["gains", [], [ORG_LIMIT]],
  ["loses", [ORG_LIMIT], []],
];

const encoder = new TextEncoder();
const encodeEvent = (data) => encoder.encode(`data: ${JSON.stringify(data)}\n\n`);

/** An origin whose streams stay open until `finishStreams` reports their usage. */
function createStreamingOrigin() {
  const controllers = [];
  const startStream = (controller) => {
    controllers.push(controller);
    controller.enqueue(encodeEvent({ choices: [{ delta: { content: "word".repeat(25) } }] }));
  };
  return {
    respond: () =>
      new Response(new ReadableStream({ start: startStream, type: "bytes" }), {
        headers: { "Content-Type": "text/event-stream" },
      }),
    finishStreams(outputTokens) {
      for (const [index, controller] of controllers.splice(0).entries()) {
        const usage = { prompt_tokens: 0, completion_tokens: outputTokens[index] };
        controller.enqueue(encodeEvent({ choices: [], usage }));
        controller.close();
      }
    },
  };
}

const STREAM = createPostInit({ model: "m", stream: true, messages: [], max_tokens: 32_000 });
const createQuota = (limit, unit) => ({ name: "quota", limit, period: "month", unit });
const setLimits = ({ admin }, { planId }, limits) =>
  admin.call("putPlan", { id: planId, body: { limits } });

describe.each(EDITS)("when a plan %s its per-organization limit", (_, before, after) => {
  it("admits exactly a quota of 400 under steady traffic on three isolates", async () => {
    const gateways = [createIsolate(), createIsolate(), createIsolate()];
    const customer = await gateways[0].createCustomer({ limits: [createQuota(400), ...before] });
    const responses = await runSequentially(480, async (index) => {
      advanceClock(0.05);
      if (index === 330) await setLimits(gateways[0], customer, [createQuota(400), ...after]);
      return gateways[index % 3].sendRequest(customer);
    });
    expect(countByStatus(responses)).toEqual({ 200: 400, 429: 80 });
  });

  it("moves the counts between objects that were woken by id, and so have no name", async () => {
    const gateways = [createIsolate(), createIsolate()];
    const customer = await gateways[0].createCustomer({ limits: [createQuota(10), ...before] });
    for (const name of [`key/${customer.keyId}`, `org/${customer.orgId}`]) {
      const id = env.COUNTER.idFromString(env.COUNTER.idFromName(name).toString());
      await env.COUNTER.get(id).listRowIds();
    }
    const responses = await runSequentially(14, async (index) => {
      if (index === 4) await setLimits(gateways[0], customer, [createQuota(10), ...after]);
      return gateways[index % 2].sendRequest(customer);
    });
    expect(countByStatus(responses)).toEqual({ 200: 10, 429: 4 });
  });

  it("counts the 302 tokens of three open streams, and admits 3 under a cap of 3", async () => {
    const origin = createStreamingOrigin();
    const gateway = createIsolate({}, origin.respond);
    const limits = [createQuota(1e6, "tokens"), { name: "slots", limit: 3, concurrent: true }];
    const customer = await createMetered(gateway.admin, {
      endpoint: { meter: "openai" },
      limits: [...limits, ...before],
    });
    const sendStream = () => gateway.sendRequest(customer, customer.path, STREAM);
    const bodies = (await runConcurrently(3, sendStream)).map((response) => response.text());
    await setLimits(gateway, customer, [...limits, ...after]);
    expect(countByStatus(await runConcurrently(3, sendStream))).toEqual({ 429: 3 });
    origin.finishStreams([100, 101, 101]);
    await Promise.all(bodies);
    await gateway.waitForBackgroundTasks();
    expect(await customer.getState()).toMatchObject({ quota: 302, slots: 0, reserved: 0 });
  });

  it("frees a job's reservation when the job is settled a day later", async () => {
    const gateway = createIsolate({}, () => new Response(null, { status: 202 }));
    const customer = await createMetered(gateway.admin, {
      endpoint: { meter: "origin", reserve: { rows: 50 } },
      limits: [createQuota(100, "rows"), ...before],
    });
    await gateway.sendRequest(customer, customer.path);
    await gateway.waitForBackgroundTasks();
    await setLimits(gateway, customer, [createQuota(100, "rows"), ...after]);
    expect(await customer.getState()).toMatchObject({ quota: 50, reserved: 50 });
    advanceClock(80_000);
    await customer.settleHold(gateway.originRequests[0].headers.get("Weir-Hold-Id"), {
      usage: { rows: 7 },
    });
    await gateway.waitForBackgroundTasks();
    expect(await customer.getState()).toMatchObject({ quota: 7, reserved: 0 });
  });
});

describe("a stream that reserved the whole monthly quota, and whose Worker died", () => {
  /** Mocks the renewal timer to fire only when the test runs it, which simulates a Worker crash. */
  async function startStream() {
    const renewals = [];
    const setTimer = globalThis.setTimeout;
    vi.spyOn(globalThis, "setTimeout").mockImplementation((action, ms) =>
      ms === 12_000 ? renewals.push(action) && 0 : setTimer(action, ms),
    );
    const gateway = createIsolate({}, createStreamingOrigin().respond);
    const customer = await createMetered(gateway.admin, {
      endpoint: { meter: "openai" },
      limits: [createQuota(20_000, "output_tokens")],
    });
    await (await gateway.sendRequest(customer, customer.path, STREAM)).body.getReader().read();
    expect(await getCounterUsage(gateway, customer)).toEqual([20_000]);
    return { gateway, customer, renewReservation: () => renewals.shift()() };
  }

  it("counts nothing after a reset", async () => {
    const { gateway, customer } = await startStream();
    await gateway.admin.call("resetCounters", { id: customer.orgId, body: {} });
    expect(await getCounterUsage(gateway, customer)).toEqual([0]);
    advanceClock(60);
    expect(await getCounterUsage(gateway, customer)).toEqual([0]);
  });

  it("counts the usage that its last renewal reported", async () => {
    const { gateway, customer, renewReservation } = await startStream();
    renewReservation();
    expect(await getCounterUsage(gateway, customer)).toEqual([20_000]);
    advanceClock(60);
    expect(await getCounterUsage(gateway, customer)).toEqual([25]);
  });
});

it("rejects a request past the bound on open jobs with its own error", async () => {
  const gateway = createIsolate({ LEASES: "false" }, () => new Response(null, { status: 202 }));
  const customer = await createMetered(gateway.admin, {
    endpoint: { meter: "origin", reserve: { rows: 1 } },
    limits: [createQuota(1e8, "rows")],
  });
  await gateway.sendRequest(customer, customer.path);
  await gateway.waitForBackgroundTasks();
  await runInDurableObject(getCounterStub(customer), (counter, { storage }) => {
    const [[rowId, row]] = storage.kv.list();
    const [[, ...job]] = row.counters[0][3];
    for (let index = 1; index < MAX_RESERVATIONS; index++)
      row.counters[0][3].push([`~job${index}`, ...job]);
    storage.kv.put(rowId, row);
    counter.importParts([]);
  });
  const response = await gateway.sendRequest(customer, customer.path);
  expect([response.status, (await response.json()).code]).toEqual([429, "too_many_open_requests"]);
  await customer.settleHold(gateway.originRequests[0].headers.get("Weir-Hold-Id"), {
    usage: { rows: 1 },
  });
  await gateway.waitForBackgroundTasks();
  expect((await gateway.sendRequest(customer, customer.path)).status).toBe(202);
});
