import type { Batch, DecideResponse } from "../../limits/messages.ts";
import { LEASE_ID_HEADER } from "../../limits/messages.ts";
import { callObject } from "../../runtime/object-connection.ts";
import type { RecallChannel } from "./host.ts";

const NORMAL_CLOSURE = 1000;

/** Opens a WebSocket to `counter`. It belongs to the calling request, and closes with it. */
export async function openRecallChannel(
  counter: Pick<Fetcher, "fetch">,
  leaseId: string,
): Promise<RecallChannel> {
  const headers = { Upgrade: "websocket", [LEASE_ID_HEADER]: leaseId };
  const { webSocket, status } = await callObject(() =>
    counter.fetch("https://counter/", { headers }),
  );
  if (!webSocket)
    throw new Error(
      `The Counter responded to a WebSocket upgrade with status ${status}, expected 101.`,
    );
  webSocket.accept();
  const closed = new Promise<void>((resolve) => {
    webSocket.addEventListener("close", () => resolve());
    webSocket.addEventListener("error", () => resolve());
  });
  return {
    closed,
    decideBatch: (batch: Batch) =>
      new Promise<DecideResponse[]>((resolve, reject) => {
        webSocket.addEventListener("message", ({ data }) => resolve(JSON.parse(data)));
        closed.then(() =>
          reject(
            new Error("The recall channel closed before the response to decideBatch arrived."),
          ),
        );
        webSocket.send(JSON.stringify(batch));
      }),
    closeChannel() {
      if (webSocket.readyState === WebSocket.OPEN) webSocket.close(NORMAL_CLOSURE);
    },
  };
}
