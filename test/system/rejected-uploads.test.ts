/**
 * Many clients write the whole request before reading, and lose the response if the server closes
 * the socket first.
 */
import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { json } from "node:stream/consumers";
import { promisify } from "node:util";
import { expect, it, onTestFinished } from "vitest";
import { bundleTestWorker } from "../support/bundle.ts";
import { ADMIN_TOKEN, startDeployment } from "../support/deployment.ts";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import { createMetered, parseLimits } from "../support/requests.ts";

const BODY = Buffer.alloc(30_000_000, " ");

const FRAMINGS = {
  stated: { header: `Content-Length: ${BODY.length}`, before: "", after: "" },
  chunked: {
    header: "Transfer-Encoding: chunked",
    before: `${BODY.length.toString(16)}\r\n`,
    after: "\r\n0\r\n\r\n",
  },
};

async function uploadAndReadStatus(url, requestLine, secret, { header, before, after }) {
  const { hostname, port, host } = new URL(url);
  const socket = connect(port, hostname).on("error", () => {});
  onTestFinished(() => socket.destroy());
  const requestHead = `${requestLine} HTTP/1.1\r\nHost: ${host}\r\nAuthorization: Bearer ${secret}\r\n${header}\r\n\r\n`;
  const bytes = Buffer.concat([Buffer.from(requestHead + before), BODY, Buffer.from(after)]);
  await promisify(socket.write).call(socket, bytes);
  const [rawResponse] = await once(socket, "data");
  return Number(String(rawResponse).split(" ")[1]);
}

describeEachEntryPoint({}, (weir) => {
  it.each(Object.keys(FRAMINGS))("drains a rejected upload with %s length", async (name) => {
    weir.handle = (_incoming, response) => response.end();
    const sendUpload = (requestLine, secret) =>
      uploadAndReadStatus(weir.url, requestLine, secret, FRAMINGS[name]);
    const exhausted = await weir.createCustomer({ limits: parseLimits("1/600s") });
    await weir.sendRequest(exhausted);
    const metered = await createMetered(weir.admin, { endpoint: { meter: "openai" }, limits: [] });
    expect([
      await sendUpload("POST /v1/things", "unknown"),
      await sendUpload("POST /v1/things", exhausted.secret),
      await sendUpload(`POST ${metered.path}`, metered.secret),
      await sendUpload("PUT /_weir/v1/plans/large", ADMIN_TOKEN),
    ]).toEqual([401, 429, 413, 413]);
  });

  it("delivers the complete rejection to a client whose upload has stalled", async () => {
    const headers = { "Content-Length": BODY.length };
    const clientRequest = request(`${weir.url}/v1/things`, {
      method: "POST",
      headers,
      agent: false,
    });
    clientRequest.on("error", () => {}).write("x");
    const [response] = await once(clientRequest, "response");
    expect(await json(response)).toMatchObject({ status: 401 });
    clientRequest.destroy();
  });
});

it("drains an upload that the standalone limiter rejects", async () => {
  const { script } = await bundleTestWorker("test/support/workers/limited-app.ts");
  const app = await startDeployment({ script, isStandaloneLimiter: true });
  onTestFinished(app.stopServer);
  const sendUpload = (path) => uploadAndReadStatus(app.url, `POST ${path}`, "", FRAMINGS.stated);
  await fetch(app.url);
  expect([await sendUpload("/"), await sendUpload("/logged")]).toEqual([429, 429]);
  expect(await (await fetch(`${app.url}/logged-bytes`)).json()).toBe(BODY.length);
});
