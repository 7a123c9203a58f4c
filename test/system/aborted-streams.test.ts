import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { startDeployment } from "../support/deployment.ts";
import { sendRawRequest } from "../support/raw-http.ts";
import { createPrepaidCustomer, runSequentially, withApiKey } from "../support/requests.ts";

let weir;
let originHandler;

beforeAll(async () => {
  weir = await startDeployment({
    origin: (incoming, response) => originHandler(incoming, response),
  });
});
afterAll(() => weir.stopServer());

const IDEMPOTENCY_HEADERS = { "Idempotency-Key": "key" };
const MEGABYTE = Buffer.alloc(1_000_000);

/** Makes the origin read one upload. `end` resolves with its length in bytes, or "aborted". */
function mockUploadOrigin() {
  const [started, end] = [Promise.withResolvers(), Promise.withResolvers()];
  originHandler = async (incoming, response) => {
    let length = 0;
    try {
      for await (const chunk of incoming) {
        length += chunk.length;
        if (length > 0.9 * MEGABYTE.length) started.resolve();
      }
      response.end(String(length));
      end.resolve(length);
    } catch {
      end.resolve("aborted");
    }
  };
  return { started: started.promise, end: end.promise };
}

const startUpload = (payer, path, headers) =>
  request(weir.url + path, { ...withApiKey(payer, { method: "POST", headers }), agent: false }).on(
    "error",
    () => {},
  );

describe.each([
  ["plain", () => "/v1/search", {}],
  ["priced", (payer) => payer.path, {}],
  ["priced and idempotent", (payer) => payer.path, IDEMPOTENCY_HEADERS],
])("a %s request", (_, getPath, headers) => {
  it.each(["destroy", "resetAndDestroy"])(
    "whose chunked upload ends in %s is aborted at the origin",
    async (disconnectMethod) => {
      const payer = await createPrepaidCustomer(weir.admin);
      const origin = mockUploadOrigin();
      const clientRequest = startUpload(payer, getPath(payer), headers);
      clientRequest.write(MEGABYTE);
      await origin.started;
      clientRequest.socket[disconnectMethod]();
      expect(await origin.end).toBe("aborted");
      await expect.poll(payer.getTotals).toEqual({ balance: 10, held: 0 });
    },
  );

  it("whose chunked response is aborted by the origin is aborted at the client", async () => {
    const payer = await createPrepaidCustomer(weir.admin);
    const originReached = Promise.withResolvers();
    originHandler = (_incoming, response) =>
      response.write("start", () => originReached.resolve(response));
    const [response] = await once(startUpload(payer, getPath(payer), headers).end(), "response");
    await once(response, "readable");
    (await originReached.promise).destroy();
    await expect(buffer(response)).rejects.toThrow("aborted");
  });
});

it("a chunked upload over the size limit returns 413 and is aborted at the origin", async () => {
  const payer = await createPrepaidCustomer(weir.admin);
  const origin = mockUploadOrigin();
  const clientRequest = startUpload(payer, payer.path, IDEMPOTENCY_HEADERS);
  for (let sentMegabytes = 0; sentMegabytes < 105; sentMegabytes++) clientRequest.write(MEGABYTE);
  const [response] = await once(clientRequest, "response");
  clientRequest.destroy();
  expect([response.statusCode, await origin.end, await payer.getTotals()]).toEqual([
    413,
    "aborted",
    { balance: 10, held: 0 },
  ]);
});

it.each([
  ["GET", "", 200],
  ["HEAD", "", 200],
  ["GET", "{}", 422],
])("a %s with the body %j returns %i", async (method, body, status) => {
  originHandler = (_incoming, response) => response.end();
  const init = withApiKey(await weir.createCustomer("free"), {
    method,
    body,
    headers: { "Content-Length": body.length },
  });
  expect((await sendRawRequest(weir.url, "/v1/search", init)).status).toBe(status);
});

describe("an origin that responds to a large idempotent upload before reading it", () => {
  const getUploadOutcome = async (payer, body) => {
    const init = withApiKey(payer, { method: "POST", headers: IDEMPOTENCY_HEADERS, body });
    const { status, text } = await sendRawRequest(weir.url, payer.path, init);
    return status === 201 ? text : JSON.parse(text).code;
  };
  const body = Buffer.alloc(20 * MEGABYTE.length);

  it.each([
    ["and then reads on", (incoming) => incoming.resume()],
    ["and never does", (incoming) => incoming.on("data", () => incoming.pause())],
  ])("%s is replayed only for the same body", async (_, consumeBody) => {
    originHandler = (incoming, response) => {
      consumeBody(incoming);
      response.writeHead(201).end("early");
    };
    const payer = await createPrepaidCustomer(weir.admin);
    const bodies = [body, Buffer.from(body).fill(1, body.length - 1), body];
    expect(await runSequentially(3, (index) => getUploadOutcome(payer, bodies[index]))).toEqual([
      "early",
      "idempotency_key_reused",
      "early",
    ]);
  });

  it("has its response delivered but not replayed if the upload never completes", async () => {
    originHandler = (_incoming, response) => response.writeHead(201).end("early");
    const payer = await createPrepaidCustomer(weir.admin);
    const clientRequest = startUpload(payer, payer.path, IDEMPOTENCY_HEADERS);
    clientRequest.write(MEGABYTE);
    const [response] = await once(clientRequest, "response");
    expect(String(await buffer(response))).toBe("early");
    clientRequest.destroy();
    expect([await getUploadOutcome(payer, body), await payer.getTotals()]).toEqual([
      "idempotency_not_replayable",
      { balance: 7, held: 0 },
    ]);
  });
});
