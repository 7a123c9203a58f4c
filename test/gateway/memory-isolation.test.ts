import { describe, expect, it, onTestFinished, vi } from "vitest";
import { BufferQuota } from "../../src/gateway/proxy/buffer-quota.ts";
import { createAllocation, UploadMemoryPool } from "../../src/gateway/proxy/upload-memory.ts";
import { advanceClock } from "../support/clock.ts";
import { createIsolate } from "../support/isolate.ts";
import {
  countByStatus,
  createMetered,
  createPostInit,
  parseLimits,
  runConcurrently,
} from "../support/requests.ts";

const KIB = 1024;
const MIB = 1024 * KIB;

/** A JSON body that pauses after about `byteCount` bytes, until `resume` is called. */
function createPausedUpload(byteCount, headers = {}) {
  const { promise: resumed, resolve: resume } = Promise.withResolvers();
  const upload = { sentBytes: 0, resume };
  const encoder = new TextEncoder();
  const chunk = encoder.encode("a".repeat(16 * KIB));
  async function* generateBody() {
    yield encoder.encode('{"model":"m","input":"');
    for (; upload.sentBytes < byteCount; upload.sentBytes += chunk.byteLength) yield chunk.slice();
    await resumed;
    yield encoder.encode('"}');
  }
  upload.init = { method: "POST", headers, body: ReadableStream.from(generateBody()) };
  return upload;
}

const sumSentBytes = (uploads) => uploads.reduce((sum, { sentBytes }) => sum + sentBytes, 0);

/** Waits until the gateway has read `minBytes` of the uploads, and has stopped reading them. */
async function waitUntilBlocked(uploads, minBytes) {
  for (
    let previousBytes = -1;
    previousBytes < minBytes || previousBytes !== sumSentBytes(uploads);
  ) {
    previousBytes = sumSentBytes(uploads);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

const consumeBody = async (request) => new Response(String((await request.bytes()).byteLength));

it("serves other customers' prompts while a rate-limited customer pauses three of 8 MiB", async () => {
  vi.spyOn(console, "warn").mockImplementation(() => {});
  const gateway = createIsolate({}, consumeBody);
  const createUser = (limit) =>
    createMetered(gateway.admin, { endpoint: { meter: "openai" }, limits: parseLimits(limit) });
  const [limited, other] = [await createUser("1/600s"), await createUser("10/600s")];
  await gateway.sendRequest(limited);
  const uploads = Array.from({ length: 3 }, () => createPausedUpload(8 * MIB));
  const pending = uploads.map(({ init }) => gateway.sendRequest(limited, limited.path, init));
  await waitUntilBlocked(uploads, 16 * MIB);
  expect(sumSentBytes(uploads)).toBeLessThan(17 * MIB);
  for (const size of [100 * KIB, 15 * MIB]) {
    const prompt = createPostInit({ model: "m", input: "a".repeat(size) });
    const response = await gateway.sendRequest(other, other.path, prompt);
    expect([response.status, Number(await response.text())]).toEqual([200, prompt.body.length]);
  }
  for (const { resume } of uploads) resume();
  expect(countByStatus(await Promise.all(pending))).toEqual({ 429: 3 });
});

it("bounds one customer's read-ahead, and serves another meanwhile", async () => {
  const gateway = createIsolate({}, consumeBody);
  const [paused, other] = await runConcurrently(2, () =>
    gateway.createCustomerWithLimits("1000/60s"),
  );
  const createUpload = (index) => createPausedUpload(240 * KIB, { "Idempotency-Key": `k${index}` });
  const uploads = Array.from({ length: 40 }, (_, index) => createUpload(index));
  const pending = uploads.map(({ init }) => gateway.sendRequest(paused, "/a", init));
  await waitUntilBlocked(uploads, 3 * MIB);
  expect(sumSentBytes(uploads)).toBeLessThan(7 * MIB);
  const otherUpload = createUpload(0);
  otherUpload.resume();
  expect((await gateway.sendRequest(other, "/a", otherUpload.init)).status).toBe(200);
  for (const { resume } of uploads) resume();
  expect(countByStatus(await Promise.all(pending))).toEqual({ 200: 40 });
});

it("discards at most 32 of one customer's rejected uploads concurrently, and still discards another's", async () => {
  const gateway = createIsolate();
  const [flooding, other] = await runConcurrently(2, () =>
    gateway.createCustomerWithLimits("1/600s"),
  );
  await Promise.all([gateway.sendRequest(flooding), gateway.sendRequest(other)]);
  const sendRejectedUpload = async (customer) => {
    const upload = createPausedUpload(128 * KIB);
    onTestFinished(upload.resume);
    void (await gateway.sendRequest(customer, "/a", upload.init)).text();
    return upload;
  };
  const floodUploads = await runConcurrently(40, () => sendRejectedUpload(flooding));
  const uploads = [...floodUploads, await sendRejectedUpload(other)];
  await waitUntilBlocked(uploads, 33 * 128 * KIB);
  const discarded = uploads.filter(({ sentBytes }) => sentBytes === 128 * KIB);
  expect([discarded.length, discarded.at(-1)]).toEqual([33, uploads.at(-1)]);
});

describe("UploadMemoryPool", () => {
  const createPool = () =>
    new UploadMemoryPool({
      exemptCount: 1,
      orgWaitBytes: 10,
      orgRejectBytes: 20,
      totalBytes: 50,
      guaranteedBytes: 5,
    });

  it("gives an organization its guarantee when others have filled the pool", async () => {
    const pool = createPool();
    await pool.growAllocation(createAllocation("a"), 60);
    const allocation = createAllocation("b");
    await pool.growAllocation(allocation, 5);
    const growing = pool.growAllocation(allocation, 1);
    advanceClock(21);
    await expect(growing).rejects.toThrow("exceed the upload memory limit");
  });

  it("rejects an organization's excess without waiting, until a leaked allocation expires", async () => {
    const pool = createPool();
    await pool.growAllocation(createAllocation("a"), 1);
    await expect(pool.growAllocation(createAllocation("a"), 21)).rejects.toThrow(
      "exceed the upload memory limit",
    );
    advanceClock(120);
    await expect(pool.growAllocation(createAllocation("a"), 21)).resolves.toBeUndefined();
  });
});

it("does not shrink a customer's response buffer for another's paused responses", () => {
  const shares = [];
  const openResponse = (orgId) => shares[shares.push(new BufferQuota(orgId)) - 1].getMaxBytes();
  let pausedBytes = 0;
  for (let index = 0; index < 500; index++) {
    pausedBytes += openResponse("paused");
    advanceClock(1);
  }
  expect(pausedBytes).toBeLessThanOrEqual(8 * MIB + 500 * 16 * KIB);
  expect(openResponse("other")).toBe(512 * KIB);
  for (const share of shares.splice(0)) share.releaseMemory();
  expect(openResponse("paused")).toBe(512 * KIB);
  shares[0].releaseMemory();
});
