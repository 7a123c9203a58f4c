/**
 * Runs the real Account client in many isolates, and the real load meter in a simulated object with processing time.
 */
import { AccountClient } from "../../src/account/client/account-client.ts";
import { LoadMeter } from "../../src/account/object/load-meter.ts";
import { createRandom } from "../support/random.ts";
import { Timeline } from "./timeline.ts";

/** Cloudflare documents about 1,000 RPCs per second for one object. */
const RPC_PROCESSING_MS = 1;
const ONE_WAY_LATENCY_MS = 10;
const ORIGIN_LATENCY_MS = 50;
const DURATION_SECONDS = 10;
const ACCOUNT_REF = { owner: { id: "org" }, location: null };

/**
 * Simulates priced requests from one organization. `operationMs` is the object's processing time
 * per reserve or commit.
 */
export async function simulateAccountLoad({ perSecond, isolates, operationMs }) {
  const [timeline, random] = [new Timeline(0), createRandom(1)];
  const host = timeline.createHost();
  let [idleAt, rpcCount, failed] = [0, 0, 0];
  const loadMeter = new LoadMeter();
  const account = {
    async applyV2(_owner, operations, _attempt, clientId) {
      rpcCount++;
      await host.sleep(ONE_WAY_LATENCY_MS);
      idleAt = Math.max(idleAt, timeline.now) + RPC_PROCESSING_MS + operations.length * operationMs;
      // The object processes an RPC when it is dequeued, at `idleAt`, and not when it arrives.
      const results = operations.map(() => ({ reserved: { step: "run" } }));
      loadMeter.recordBatch(clientId, results, Math.floor(idleAt));
      await host.sleep(idleAt - timeline.now + ONE_WAY_LATENCY_MS);
      return results;
    },
  };
  const clients = Array.from(
    { length: isolates },
    () => new AccountClient({ getByName: () => account }),
  );
  const latenciesMs = [];
  async function sendRequest() {
    const [client, startedAt] = [random.pickItem(clients), timeline.now];
    await client.reserveRequest(ACCOUNT_REF, {}, host);
    await host.sleep(ORIGIN_LATENCY_MS);
    await client.commitRequest(ACCOUNT_REF, {}, host);
    latenciesMs.push(timeline.now - startedAt - ORIGIN_LATENCY_MS);
  }
  for (let sentCount = 0; sentCount < perSecond * DURATION_SECONDS; sentCount++) {
    timeline.scheduleAction(random.nextInteger(0, DURATION_SECONDS * 1000), () =>
      sendRequest().catch(() => failed++),
    );
  }
  await timeline.runUntilIdle();
  latenciesMs.sort((a, b) => a - b);
  return {
    failed,
    rpcsPerRequest: rpcCount / latenciesMs.length,
    p99LatencyMs: latenciesMs[Math.floor(latenciesMs.length * 0.99)],
  };
}
