/** Billing and idempotent replay over real sockets, with timeouts, disconnects and races. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { request } from "node:http";
import { buffer, text } from "node:stream/consumers";
import { setTimeout } from "node:timers/promises";
import { brotliCompressSync, gzipSync } from "node:zlib";
import OpenAI, { toFile } from "openai";
import { expect, it } from "vitest";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import { sendRawRequest } from "../support/raw-http.ts";
import {
  createIdempotentInit,
  createKey,
  createPrepaidCustomer,
  runConcurrently,
  runSequentially,
  withApiKey,
} from "../support/requests.ts";

/**
 * Isolate 0 has short timeouts, isolate 1 the defaults, and isolate 2 permissive forwarding and
 * replay settings.
 */
const SETTINGS = [
  { ORIGIN_TIMEOUT_SECONDS: "0.5", UPLOAD_TIMEOUT_SECONDS: "1.5" },
  {},
  { ORIGIN_DEDUPLICATES: "true", FORWARD_API_KEY: "true", REPLAY_TO: "organization" },
];
const [SHORT_TIMEOUT_ISOLATE, DEFAULT_ISOLATE, PERMISSIVE_ISOLATE] = [0, 1, 2];

const getErrorCode = (response) => JSON.parse(response.text).code;

describeEachEntryPoint({ isolates: 3, getIsolateSettings: (index) => SETTINGS[index] }, (weir) => {
  async function createFixture(handler, options) {
    const originHeaders = [];
    weir.handle = (incoming, response) => {
      originHeaders.push(incoming.headers);
      handler(incoming, response, originHeaders.length);
    };
    const payer = await createPrepaidCustomer(weir.admin, options);
    const sendRequest = (init = createIdempotentInit("key"), isolateIndex = DEFAULT_ISOLATE) =>
      weir.sendRequest(payer, payer.path, init, isolateIndex);
    const openRequest = (headers = {}, isolateIndex = DEFAULT_ISOLATE, path = payer.path) =>
      request(weir.urls[isolateIndex] + path, {
        ...withApiKey(payer, { method: "POST", headers }),
        agent: false,
      }).on("error", () => {});
    const getChargeTotals = async () => {
      const { balance, held } = await payer.getTotals();
      return { charged: (options?.balance ?? 10) - balance, held };
    };
    return {
      payer,
      originHeaders,
      sendRequest,
      openRequest,
      getChargeTotals,
    };
  }
  const respondWithExecutionCount = (_incoming, response, executionCount) =>
    response.end(`run ${executionCount}`);
  const respondWithBodyLength = (incoming, response) =>
    buffer(incoming).then(
      (body) => response.end(String(body.length)),
      () => {},
    );

  it.runIf(weir.entryPoint === "proxy")(
    "returns a free 502 for a short JSON body that is aborted",
    async () => {
      const { sendRequest, getChargeTotals, originHeaders } = await createFixture((_, response) => {
        response.writeHead(200, { "Content-Type": "application/json", "Content-Length": 500 });
        response.write("{", () => response.destroy());
      });
      const responses = await runSequentially(2, () => sendRequest());
      expect(responses.map(getErrorCode)).toEqual([
        "origin_unavailable",
        "idempotency_not_replayable",
      ]);
      expect([originHeaders.length, await getChargeTotals()]).toEqual([1, { charged: 0, held: 0 }]);
    },
  );

  it("charges once for a short JSON body, and replays it", async () => {
    const { sendRequest, getChargeTotals } = await createFixture((_, response, executionCount) => {
      response.writeHead(200, { "Content-Type": "application/json", "Content-Length": 3 });
      response.write("[", () => response.end(`${executionCount}]`));
    });
    const responses = await runSequentially(2, () => sendRequest());
    expect(responses.map((response) => response.text)).toEqual(["[1]", "[1]"]);
    expect(await getChargeTotals()).toEqual({ charged: 3, held: 0 });
  });

  it.each([
    ["small", { "Content-Length": 500 }, 100],
    ["large", { "Content-Length": 500_000 }, 100_000],
    ["chunked and keyed", { "Idempotency-Key": "key" }, 300_000],
  ])("does not apply the origin timeout to a %s upload in progress", async (_, headers, size) => {
    const { openRequest, getChargeTotals } = await createFixture(respondWithBodyLength);
    const clientRequest = openRequest(headers, SHORT_TIMEOUT_ISOLATE);
    const responsePromise = once(clientRequest, "response");
    await runSequentially(5, () => {
      clientRequest.write(Buffer.alloc(size));
      return setTimeout(650);
    });
    clientRequest.end();
    expect([await text((await responsePromise)[0]), await getChargeTotals()]).toEqual([
      String(5 * size),
      { charged: 3, held: 0 },
    ]);
  });

  it.each([100, 1_000_000])("returns 408 for a stalled upload of %i bytes", async (size) => {
    const { openRequest, getChargeTotals } = await createFixture(respondWithBodyLength);
    const clientRequest = openRequest({ "Content-Length": size }, SHORT_TIMEOUT_ISOLATE);
    clientRequest.write(Buffer.alloc(size / 2));
    const [response] = await once(clientRequest, "response");
    expect([
      response.statusCode,
      JSON.parse(await text(response)).code,
      await getChargeTotals(),
    ]).toEqual([408, "upload_timeout", { charged: 0, held: 0 }]);
  });

  it("streams in both directions until the client ends its request", async () => {
    const { openRequest } = await createFixture((incoming, response) => incoming.pipe(response));
    const clientRequest = openRequest({}, DEFAULT_ISOLATE, "/v1/search");
    clientRequest.write("one");
    const chunks = (await once(clientRequest, "response"))[0][Symbol.asyncIterator]();
    expect(String((await chunks.next()).value)).toBe("one");
    clientRequest.end("two");
    expect(String((await chunks.next()).value)).toBe("two");
  });

  it("charges a job that is settled after the origin timeout", async () => {
    const { payer, originHeaders, sendRequest, getChargeTotals } = await createFixture(() => {});
    expect((await sendRequest({}, SHORT_TIMEOUT_ISOLATE)).status).toBe(504);
    await payer.settleHold(originHeaders[0]["weir-hold-id"], 2);
    expect(await getChargeTotals()).toEqual({ charged: 2, held: 0 });
  });

  it.each([[{}], [{ "Idempotency-Key": "key" }]])(
    "refunds a 200 that the origin aborts, but not one whose client disconnects (%j)",
    async (headers) => {
      let originResponse;
      const { openRequest, getChargeTotals } = await createFixture((_incoming, response) => {
        originResponse = response;
        response.write("start");
      });
      const [abortedResponse] = await once(openRequest(headers).end(), "response");
      originResponse.destroy();
      await expect(buffer(abortedResponse)).rejects.toThrow();
      await expect.poll(getChargeTotals).toEqual({ charged: 0, held: 0 });

      const disconnectingRequest = openRequest(
        headers["Idempotency-Key"] ? { "Idempotency-Key": "other" } : {},
      ).end();
      (await once(disconnectingRequest, "response"))[0].on("error", () => {});
      disconnectingRequest.socket.resetAndDestroy();
      if (headers["Idempotency-Key"]) originResponse.end();
      await once(originResponse, "close");
      expect(await getChargeTotals()).toEqual({ charged: 3, held: 0 });
    },
  );

  it("charges once for a refunded request that is re-executed", async () => {
    const { originHeaders, sendRequest, getChargeTotals } = await createFixture(
      (_incoming, response, executionCount) =>
        executionCount === 1
          ? response.write("start", () => response.destroy())
          : response.end("whole"),
    );
    await expect(sendRequest(undefined, PERMISSIVE_ISOLATE)).rejects.toThrow();
    expect(
      await runSequentially(2, async () => (await sendRequest(undefined, PERMISSIVE_ISOLATE)).text),
    ).toEqual(["whole", "whole"]);
    expect([
      await getChargeTotals(),
      new Set(originHeaders.map((headers) => headers["weir-hold-id"])).size,
    ]).toEqual([{ charged: 3, held: 0 }, 1]);
  });

  it("hides the hold id from the client, and records the origin's release", async () => {
    const { payer, originHeaders, sendRequest } = await createFixture((_incoming, response) =>
      response.writeHead(202).end(),
    );
    const request_id = (await sendRequest()).headers.get("X-Request-Id");
    await expect(payer.settleHold(request_id.replace("req_", "hold_"), 0)).rejects.toMatchObject({
      code: "not_found",
    });
    await payer.settleHold(originHeaders[0]["weir-hold-id"], 0);
    expect((await payer.listLedger())[0]).toMatchObject({ kind: "release", amount: 0, request_id });
  });

  it.each([[{}], [{ secret: `imported-${randomBytes(8).toString("hex")}` }]])(
    "never forwards an unverified API key (%#)",
    async (body) => {
      const { payer, originHeaders, sendRequest } = await createFixture(respondWithExecutionCount);
      const revoked = await createKey(weir.admin, payer.orgId, body);
      await weir.admin.call("revokeKey", { id: revoked.keyId });
      for (const token of [revoked.secret, "the-origins-own"]) {
        await sendRequest(
          { headers: { "X-API-Key": payer.secret, Authorization: `Bearer ${token}` } },
          PERMISSIVE_ISOLATE,
        );
      }
      expect(originHeaders.map((headers) => [headers["x-api-key"], headers.authorization])).toEqual(
        [
          [payer.secret, undefined],
          [payer.secret, "Bearer the-origins-own"],
        ],
      );
    },
  );

  it("replays only to the same end user, unless REPLAY_TO=organization", async () => {
    const { payer, sendRequest } = await createFixture(respondWithExecutionCount);
    const sendAsUser = (user, isolateIndex) =>
      sendRequest(
        {
          ...createIdempotentInit("key"),
          headers: {
            "Idempotency-Key": "key",
            "X-API-Key": payer.secret,
            Authorization: `Bearer ${user}`,
          },
        },
        isolateIndex,
      );
    expect([
      (await sendAsUser("one")).text,
      getErrorCode(await sendAsUser("two")),
      getErrorCode(await sendRequest()),
      (await sendAsUser("one")).text,
      (await sendAsUser("two", PERMISSIVE_ISOLATE)).text,
    ]).toEqual([
      "run 1",
      "idempotency_not_replayable",
      "idempotency_not_replayable",
      "run 1",
      "run 1",
    ]);
  });

  it.each([401, 403, 307, 308])("re-executes a retry after origin status %i", async (status) => {
    const { payer, sendRequest } = await createFixture((_incoming, response, executionCount) =>
      executionCount === 1
        ? response.writeHead(status, { Location: `${payer.path}?moved` }).end()
        : response.end("done"),
    );
    const first = await sendRequest();
    expect((status < 400 ? first : await sendRequest()).text).toBe("done");
  });

  it.each([10, 262_000, 3_000_000])(
    "replays a form of %i bytes that is sent with a new boundary",
    async (size) => {
      const { payer, originHeaders, sendRequest } = await createFixture(
        (incoming, response, executionCount) =>
          buffer(incoming).then(() =>
            response
              .writeHead(200, { "Content-Type": "application/json" })
              .end(`{"id":"file-${executionCount}"}`),
          ),
      );
      const bytes = randomBytes(size);
      const sendForm = (content) => {
        const form = new FormData();
        form.append("file", new Blob([content]), "a.bin");
        return sendRequest(createIdempotentInit("form", form));
      };
      const changed = Buffer.from(bytes).fill(bytes.at(-1) ^ 1, size - 1);
      expect([
        (await sendForm(bytes)).text,
        (await sendForm(bytes)).text,
        getErrorCode(await sendForm(changed)),
      ]).toEqual(['{"id":"file-1"}', '{"id":"file-1"}', "idempotency_key_reused"]);

      const client = new OpenAI({ apiKey: payer.secret, baseURL: weir.urls[DEFAULT_ISOLATE] });
      const uploadFile = async () =>
        client.files.create(
          { file: await toFile(bytes, "a.bin"), purpose: "batch" },
          { path: payer.path, headers: { "Idempotency-Key": "client" } },
        );
      expect([
        await runSequentially(2, async () => (await uploadFile()).id),
        originHeaders.length,
      ]).toEqual([["file-2", "file-2"], 2]);
    },
  );

  it("never re-executes an idempotent request after the origin resets its socket", async () => {
    const { originHeaders, sendRequest } = await createFixture((incoming) =>
      buffer(incoming).then(() => incoming.socket.resetAndDestroy()),
    );
    const statuses = await runSequentially(3, async () => (await sendRequest()).status);
    // In middleware mode the app turns the handler's exception into a 500, which allows a retry.
    const expected = weir.entryPoint === "proxy" ? [[502, 422, 422], 1] : [[500, 500, 500], 3];
    expect([statuses, originHeaders.length]).toEqual(expected);
  });

  it("stores 90 responses of 500 KB that complete concurrently", async () => {
    const body = randomBytes(500_000);
    const pendingResponses = [];
    const { originHeaders, sendRequest } = await createFixture(
      (_incoming, response) => {
        response.write(body.subarray(0, -1));
        if (pendingResponses.push(response) === 90)
          for (const pendingResponse of pendingResponses) pendingResponse.end(body.subarray(-1));
      },
      { balance: 1000 },
    );
    const sendBatch = () =>
      runConcurrently(90, async (index) =>
        (await sendRequest(createIdempotentInit(`key ${index}`))).bytes.equals(body),
      );
    expect([await sendBatch(), await sendBatch(), originHeaders.length]).toEqual([
      Array(90).fill(true),
      Array(90).fill(true),
      90,
    ]);
  });

  it("stores a response of 200 KB while another customer has 400 open streams", async () => {
    const streamingFixture = await createFixture(
      (_incoming, response) => response.write(Buffer.alloc(100_000)),
      {
        balance: 2000,
      },
    );
    const streams = await runConcurrently(400, async (index) => {
      const clientRequest = streamingFixture
        .openRequest({ "Idempotency-Key": `key ${index}` })
        .end();
      (await once(clientRequest, "response"))[0].on("error", () => {}).resume();
      return clientRequest;
    });
    const body = randomBytes(200_000);
    const { originHeaders, sendRequest } = await createFixture((_incoming, response) =>
      response.end(body),
    );
    expect([
      await runSequentially(2, async () => (await sendRequest()).bytes.equals(body)),
      originHeaders.length,
    ]).toEqual([[true, true], 1]);
    for (const clientRequest of streams) clientRequest.destroy();
  });

  it.each([
    ["gzip", gzipSync, 100],
    ["br", brotliCompressSync, 100],
    ["gzip", gzipSync, 900_000],
  ])(
    "replays a %s response in an encoding that the retry accepts (%#)",
    async (encoding, compress, size) => {
      const uncompressed = randomBytes(size).toString("hex");
      const { payer, sendRequest } = await createFixture((_incoming, response) =>
        response.writeHead(200, { "Content-Encoding": encoding }).end(compress(uncompressed)),
      );
      const withAcceptEncoding = (acceptEncoding) => ({
        ...createIdempotentInit("key"),
        headers: { "Idempotency-Key": "key", "Accept-Encoding": acceptEncoding },
      });
      expect(
        await runSequentially(
          2,
          async () => (await sendRequest(withAcceptEncoding(encoding))).text === uncompressed,
        ),
      ).toEqual([true, true]);
      const { headers, text } = await sendRawRequest(
        weir.urls[DEFAULT_ISOLATE],
        payer.path,
        withApiKey(payer, withAcceptEncoding("identity")),
      );
      expect([
        headers["content-encoding"],
        headers["idempotent-replayed"],
        text === uncompressed,
      ]).toEqual([undefined, "true", true]);
    },
  );

  it("cancels the origin request when a single unpriced request's client resets the connection", async () => {
    const originReached = Promise.withResolvers();
    const { openRequest } = await createFixture((_incoming, response) =>
      originReached.resolve(response),
    );
    const clientRequest = openRequest({}, DEFAULT_ISOLATE, "/v1/search").end();
    let isOpen = true;
    (await originReached.promise).on("close", () => {
      isOpen = false;
    });
    clientRequest.socket.resetAndDestroy();
    await expect.poll(() => isOpen, { timeout: 5000 }).toBe(false);
  });

  it("cancels the origin requests when the clients of unpriced requests reset, and logs nothing", async () => {
    const openResponses = new Set();
    const { openRequest: startRequest } = await createFixture((_incoming, response) => {
      openResponses.add(response.on("close", () => openResponses.delete(response)));
    });
    weir.logs.length = 0;
    const clientRequests = await runConcurrently(100, () =>
      startRequest({}, DEFAULT_ISOLATE, "/v1/search").end(),
    );
    await expect.poll(() => openResponses.size, { timeout: 10_000 }).toBe(100);
    for (const clientRequest of clientRequests) clientRequest.socket.resetAndDestroy();
    await expect.poll(() => openResponses.size, { timeout: 5000 }).toBe(0);

    // The clients disconnect while their requests are still on the isolate's shared short timer.
    let disconnectingRequest;
    weir.handle = () => disconnectingRequest.socket.resetAndDestroy();
    await runSequentially(300, () => {
      disconnectingRequest = startRequest({}, DEFAULT_ISOLATE, "/v1/search").end();
      return new Promise((resolve) => disconnectingRequest.on("close", resolve));
    });
    weir.handle = (_incoming, response) => response.end();
    await once(startRequest({}, DEFAULT_ISOLATE, "/v1/search").end(), "response");
    if (weir.entryPoint === "proxy") expect(weir.logs).toEqual([]);
    else expect(weir.logs.filter((line) => /promise was resolved/.test(line))).toEqual([]);
  });
});
