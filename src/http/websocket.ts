/** Close codes that are reported to listeners but must not be sent. */
const RESERVED_CLOSE_CODES = new Set([1005, 1006, 1015]);
const NORMAL_CLOSURE = 1000;
const INTERNAL_ERROR = 1011;

function closeSocket(socket: WebSocket, code: number, reason: string): void {
  try {
    socket.close(code, reason);
  } catch {
    // The socket is already closed.
  }
}

/**
 * Relays messages in both directions, which is the only way to detect that a WebSocket has closed.
 */
export function relayWebSocket(originSocket: WebSocket): {
  clientSocket: WebSocket;
  closed: Promise<void>;
  closeSockets(code: number, reason?: string): void;
} {
  const { 0: clientSocket, 1: serverSocket } = new WebSocketPair();
  const { promise: closed, resolve } = Promise.withResolvers<void>();
  const closeSockets = (code: number, reason = "") => {
    for (const socket of [serverSocket, originSocket]) closeSocket(socket, code, reason);
    resolve();
  };
  const relayMessages = (source: WebSocket, destination: WebSocket) => {
    source.binaryType = "arraybuffer";
    source.accept();
    source.addEventListener("message", ({ data }) => {
      if (destination.readyState === WebSocket.OPEN) destination.send(data);
    });
    source.addEventListener("close", ({ code, reason, wasClean }) =>
      closeSockets(
        RESERVED_CLOSE_CODES.has(code) ? (wasClean ? NORMAL_CLOSURE : INTERNAL_ERROR) : code,
        reason,
      ),
    );
    source.addEventListener("error", () => closeSockets(INTERNAL_ERROR));
  };
  relayMessages(originSocket, serverSocket);
  relayMessages(serverSocket, originSocket);
  return { clientSocket, closed, closeSockets };
}
