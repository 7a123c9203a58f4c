import { once } from "node:events";
import { connect } from "node:net";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import Stripe from "stripe";
import { expect, it, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { ERROR_CODES } from "../../src/http/catalogue.ts";
import { createErrorResponse } from "../../src/http/error-response.ts";
import { startHttpServer } from "../support/deployment.ts";
import { describeEachEntryPoint } from "../support/entry-points.ts";

const CLIENTS = {
  Stripe(url, key) {
    const { hostname: host, port } = new URL(url);
    return new Stripe(key, { host, port, protocol: "http", maxNetworkRetries: 0 }).customers.list();
  },
  OpenAI: (baseURL, apiKey) => new OpenAI({ baseURL, apiKey, maxRetries: 0 }).models.list(),
  Anthropic: (baseURL, apiKey) => new Anthropic({ baseURL, apiKey, maxRetries: 0 }).models.list(),
};

it.each(["problem", "envelope"])(
  "each client throws on each %s error, with its message",
  async (format) => {
    let mockResponse;
    const server = await startHttpServer((_, response) =>
      response.writeHead(mockResponse.status, mockResponse.headers).end(mockResponse.body),
    );
    onTestFinished(server.stopServer);
    for (const code of ERROR_CODES) {
      const detail = `The message of ${code}.`;
      mockResponse = createErrorResponse(
        { code, detail },
        { format, docsUrl: server.url, requestId: "req_1" },
      );
      for (const callClient of Object.values(CLIENTS))
        await expect(callClient(server.url, "key")).rejects.toThrow(detail);
    }
  },
);

describeEachEntryPoint(
  { settings: { API_KEY_FROM: "header:x-api-key, bearer, protocol:key." } },
  (weir) => {
    it.each(Object.entries(CLIENTS))(
      "the %s client reports the gateway's rejection message",
      async (_, callClient) => {
        weir.handle = (_request, response) =>
          response.setHeader("Content-Type", "application/json").end('{"data":[]}');
        await expect(callClient(weir.url, "unknown")).rejects.toThrow("is not known");
        const { secret } = await weir.createCustomer({
          limits: [{ name: "one", limit: 1, window_seconds: 60 }],
        });
        expect((await callClient(weir.url, secret)).data).toEqual([]);
        await expect(callClient(weir.url, secret)).rejects.toThrow(
          "Too many requests for this API key",
        );
      },
    );

    it.each([[[]], [["chat"]]])(
      "reads a key from a WebSocket subprotocol listed with %j",
      async (otherProtocols) => {
        const { secret } = await weir.createCustomer("free");
        const webSocketServer = new WebSocketServer({ server: weir.origin.server });
        onTestFinished(() => webSocketServer.close());
        const socket = new WebSocket(weir.url.replace("http", "ws"), [
          `key.${secret}`,
          ...otherProtocols,
        ]);
        const [[, { headers }]] = await Promise.all([
          once(webSocketServer, "connection"),
          once(socket, "open"),
        ]);
        expect([headers["sec-websocket-protocol"], socket.protocol]).toEqual([
          otherProtocols[0],
          otherProtocols[0] ?? `key.${secret}`,
        ]);
        socket.terminate();
      },
    );

    it("preserves non-UTF-8 header bytes in requests and responses", async () => {
      weir.handle = ({ headers }, response) =>
        response.writeHead(200, { "X-Name": headers["x-name"], "Set-Cookie": "a=\xfc" }).end();
      const { secret } = await weir.createCustomer("free");
      const socket = connect(new URL(weir.url).port, "127.0.0.1");
      socket.write(
        `GET /x HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-API-Key: ${secret}\r\nX-Name: M\xfcller\r\n\r\n`,
        "latin1",
      );
      const [responseHead] = await once(socket.setEncoding("latin1"), "data");
      socket.destroy();
      expect(responseHead).toMatch(/x-name: M\xfcller\r/i);
      expect(responseHead).toMatch(/set-cookie: a=\xfc\r/i);
      expect(responseHead).toMatch(/ratelimit-limit: 60/i);
    });
  },
);
