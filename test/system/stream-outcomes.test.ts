/** The request log and usage record how a stream ended, even if Weir does not read its body. */
import { once } from "node:events";
import { request } from "node:http";
import { buffer } from "node:stream/consumers";
import { expect, it } from "vitest";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import { withApiKey } from "../support/requests.ts";

/** Each function receives the origin's response and the client's response. */
const END_STREAM = {
  async completed(originResponse, response) {
    originResponse.end(" end");
    expect(String(await buffer(response))).toBe("start end");
  },
  async failed(originResponse, response) {
    originResponse.destroy();
    await expect(buffer(response)).rejects.toThrow("aborted");
  },
  async disconnected(originResponse, response) {
    response.on("error", () => {}).socket.resetAndDestroy();
    await once(originResponse, "close");
  },
  /** The gateway detects a FIN only when it next writes to the socket. */
  async closed(originResponse, response) {
    response.on("error", () => {}).socket.destroy();
    using _writer = setInterval(() => originResponse.write("more"), 5);
    await once(originResponse, "close");
  },
};

describeEachEntryPoint({}, (weir) => {
  async function checkOutcomes() {
    for (const [ending, endStream] of Object.entries(END_STREAM)) {
      const customer = await weir.createCustomer("free");
      const { promise: originResponse, resolve } = Promise.withResolvers();
      weir.handle = (_, response) => response.write("start", () => resolve(response));
      const clientRequest = request(`${weir.url}/v1/feed`, withApiKey(customer, { agent: false }));
      const [response] = await once(clientRequest.end(), "response");
      await once(response, "readable");
      await endStream(await originResponse, response);

      const id = response.headers["x-request-id"];
      const stream = ending === "closed" ? "disconnected" : ending;
      await expect
        .poll(() => weir.admin.call("getRequest", { id }), { message: ending })
        .toMatchObject({ status: 200, charge: null, stream });
      const { totals } = await weir.admin.call("getUsage", { query: { org: customer.orgId } });
      const broken = Number(ending === "failed");
      expect(totals, ending).toMatchObject({ admitted: 1, origin: { "2xx": 1 - broken, broken } });
    }
  }

  it("records each outcome of a free stream", checkOutcomes);

  it("records each outcome of a free stream under an origin capacity", async () => {
    await weir.admin.call("putOrigin", { id: "default", body: { max_concurrent: 10 } });
    await checkOutcomes();
  });
});
