import { LEASE_ID_HEADER } from "../../limits/messages.ts";
import { logError } from "../../runtime/log.ts";
import type { RecallChannels } from "./lease-recall.ts";

const NORMAL_CLOSURE = 1000;
const INTERNAL_ERROR = 1011;

const isSocketOpen = (socket: WebSocket) => socket.readyState === WebSocket.OPEN;

/** Recall channels as hibernatable WebSockets, which do not keep the object billed. */
export class SocketChannels implements RecallChannels {
  readonly #state: DurableObjectState;

  constructor(state: DurableObjectState) {
    this.#state = state;
  }

  get hasAny(): boolean {
    return this.#state.getWebSockets().length > 0;
  }

  acceptChannel(request: Request): Response {
    const { 0: clientSocket, 1: serverSocket } = new WebSocketPair();
    this.#state.acceptWebSocket(serverSocket, [String(request.headers.get(LEASE_ID_HEADER))]);
    return new Response(null, { status: 101, webSocket: clientSocket });
  }

  /** Sends the result of `operation`. On failure, closes `socket` to cause a retry by RPC. */
  async sendResponse(socket: WebSocket, operation: () => unknown): Promise<void> {
    try {
      const response = JSON.stringify(await operation());
      if (isSocketOpen(socket)) socket.send(response);
    } catch (error) {
      logError("counter_unavailable", error, {});
      if (isSocketOpen(socket)) socket.close(INTERNAL_ERROR);
    }
  }

  isOpen(leaseId: string): boolean {
    return this.#state.getWebSockets(leaseId).some(isSocketOpen);
  }

  /** Without `leaseId`, closes every channel. */
  closeChannel(leaseId?: string): void {
    for (const socket of this.#state.getWebSockets(leaseId))
      if (isSocketOpen(socket)) socket.close(NORMAL_CLOSURE);
  }
}
