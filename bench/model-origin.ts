import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { listenOnLoopback } from "../src/cli/local/listen.ts";

export const EVENT_COUNT = 300;
export const USAGE = {
  prompt_tokens: 8,
  completion_tokens: EVENT_COUNT,
  total_tokens: EVENT_COUNT + 8,
};

const commonFields = {
  id: "chatcmpl-9c7b1f0e2d",
  object: "chat.completion.chunk",
  created: 1,
  model: "m",
};
const formatEvent = (fields: object) =>
  `data: ${JSON.stringify({ ...commonFields, ...fields })}\n\n`;
const WORD_EVENT = formatEvent({
  choices: [{ index: 0, delta: { content: " word" }, finish_reason: null }],
  usage: null,
});
const FINAL_EVENTS = [formatEvent({ choices: [], usage: USAGE }), "data: [DONE]\n\n"];

const encodeHttpChunk = (text: string) => `${text.length.toString(16)}\r\n${text}\r\n`;
const ENCODED_WORD_EVENTS = Buffer.from(encodeHttpChunk(WORD_EVENT).repeat(EVENT_COUNT - 1));

/**
 * Starts an origin that streams a chat completion, one event per HTTP chunk, and awaits `pause`
 * after the first event.
 */
export async function startMockModel() {
  const model = { url: "", open: 0, pause: (): Promise<unknown> | undefined => undefined };
  const server = createServer((request, response) => {
    request.resume().on("end", async () => {
      model.open++;
      response.writeHead(200, { "Content-Type": "text/event-stream" }).write(WORD_EVENT);
      await (model.pause() ?? setTimeout(0));
      // The chunks are pre-encoded to minimize the origin's CPU usage.
      response.socket?.write(ENCODED_WORD_EVENTS);
      response.write(FINAL_EVENTS[0]);
      response.end(FINAL_EVENTS[1]);
      model.open--;
    });
  });
  model.url = await listenOnLoopback(server);
  return Object.assign(model, { stopServer: () => server.close().closeAllConnections() });
}
