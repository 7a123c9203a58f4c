import { createExecutionContext } from "cloudflare:test";
import { env } from "cloudflare:workers";
import { expect, it, vi } from "vitest";
import { RequestHost } from "../../src/runtime/host.ts";
import { UsageRecorder } from "../../src/usage/client/recorder.ts";
import { UsageCollector } from "../../src/usage/object/collector.ts";
import { interceptObjectCalls } from "../support/intercept.ts";
import { createIsolate } from "../support/isolate.ts";
import { createUsageRow, getUsageTotals } from "../support/usage.ts";

it("keeps one organization's usage while another fills the backlog during an outage", async () => {
  vi.spyOn(console, "warn").mockImplementation(() => {});
  vi.spyOn(console, "error").mockImplementation(() => {});
  let isDown = true;
  const services = interceptObjectCalls(env.NOTIFIER, (invoke) =>
    isDown ? Promise.reject(new Error("Unavailable.")) : invoke(),
  );
  const recorder = new UsageRecorder(services);
  const recordRequest = (org, key) =>
    recorder.getRow({ waitUntil() {} }, org, key, "endpoint", "").admitted++;
  for (let index = 0; index < 40_000; index++) {
    recordRequest("noisy", `key${index}`);
    if (index % 1000 === 0) recordRequest("quiet", "quiet-key");
  }
  await recorder.flushUsage();
  isDown = false;
  await recorder.flushUsage();
  expect((await getUsageTotals(createIsolate(), { org: "quiet" })).admitted).toBe(40);
  expect((await getUsageTotals(createIsolate(), { org: "noisy" })).admitted).toBeLessThan(32_000);
});

it("queues a sender's retries once, and splits large batches between RPCs", async () => {
  const senderLists = [];
  const services = interceptObjectCalls(env.NOTIFIER, (invoke, _, [, , [batches]]) => {
    senderLists.push(batches.map(({ sender }) => sender));
    return invoke();
  });
  const collector = new UsageCollector(services, env.DB, new RequestHost(createExecutionContext()));
  const units = Object.fromEntries(Array.from({ length: 64 }, (_, index) => [`unit${index}`, 1]));
  const large = {
    sender: "large",
    position: 1,
    rows: Array(2000).fill(createUsageRow("large", "key", { units })),
  };
  const small = { sender: "small", position: 1, rows: [createUsageRow("small", "key")] };
  await Promise.all([large, large, large, small].map((batch) => collector.addBatch(batch)));
  expect(senderLists).toEqual([["large"], ["small"]]);
});
