/** Real clients that contend for a real origin, which logs when it serves each request. */
import { setTimeout } from "node:timers/promises";
import { runConcurrently } from "./requests.ts";

export function createLoggingOrigin(serviceMs) {
  const log = [];
  async function handleRequest({ headers }, response) {
    const arrivedAt = Number(headers["x-sent-at"]);
    const entry = { orgId: headers["weir-org-id"], arrivedAt, startedAt: performance.now() };
    log.push(entry);
    await setTimeout(serviceMs);
    entry.endedAt = performance.now();
    response.end("ok");
  }
  return { log, handleRequest };
}

/** Runs each customer's `connections` as closed loops, which rotate over `urls`. A customer with no `secret` is anonymous. */
export async function runContention(urls, customers, isDone) {
  const runClient = async ({ secret, address, path = "/v1/things", delayMs = 0 }, firstIndex) => {
    const identity = secret
      ? { Authorization: `Bearer ${secret}` }
      : { "CF-Connecting-IP": address };
    for (let index = firstIndex; !isDone(); index++) {
      const headers = { ...identity, "X-Sent-At": String(performance.now()) };
      await (await fetch(urls[index % urls.length] + path, { headers })).arrayBuffer();
      await setTimeout(delayMs);
    }
  };
  await Promise.all(
    customers.map((customer) =>
      runConcurrently(customer.connections, (index) => runClient(customer, index)),
    ),
  );
}
