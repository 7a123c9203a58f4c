import { createHoldId } from "../../src/account/hold.ts";
import type { AccountConfig, Operation } from "../../src/account/messages.ts";
import { generateRandomId, generateRequestId } from "../../src/http/request-id.ts";
import type { Batch } from "../../src/limits/messages.ts";
import { getServiceObjectName } from "../../src/runtime/services.ts";
import * as weir from "../../src/worker.ts";
import { SEED_FUNCTIONS } from "./seed-services.ts";
import { countSocketEvent, stats, withStats } from "./stats.ts";

export class Counter extends weir.Counter {
  #isSocketMessage = false;

  decideBatchV2(batch: Batch) {
    const requests = batch.messages.reduce((sum, { costs }) => sum + costs.length, 0);
    const billedCalls = this.#isSocketMessage ? 0 : 1;
    this.#isSocketMessage = false;
    return withStats(this.ctx, () => super.decideBatchV2(batch), requests, billedCalls);
  }

  fetch(request: Request) {
    return withStats(this.ctx, () => super.fetch(request), 0);
  }

  webSocketMessage(socket: WebSocket, message: string) {
    countSocketEvent();
    this.#isSocketMessage = true;
    return super.webSocketMessage(socket, message);
  }

  webSocketClose() {
    countSocketEvent();
  }
}

export class Account extends weir.Account {
  applyV2(
    accountConfig: AccountConfig,
    operations: Operation[],
    attempt: number,
    clientId?: number,
  ) {
    return withStats(
      this.ctx,
      () => super.applyV2(accountConfig, operations, attempt, clientId),
      operations.length,
    );
  }

  /**
   * Inserts one million old charges, marked as reported, then aborts the object so that it reloads
   * them.
   */
  async seedLedger() {
    const { storage } = this.ctx;
    storage.sql.exec(`
      WITH RECURSIVE turns (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM turns WHERE n < 1000000)
      INSERT INTO ledger (at, kind, amount, balance, request_id, key_id, endpoint)
      SELECT n, 'charge', -1, 1000000000000 - n, 'req_' || lower(hex(randomblob(16))), 'key0', 'e0' FROM turns`);
    storage.kv.put("reported", { from: 1_000_001, to: 1_000_001 });
    await storage.sync();
    this.ctx.abort("The ledger was seeded.");
  }
}

export class Notifier extends weir.Notifier {
  /** Runs `SEED_FUNCTIONS[name]` on the storage of `service`. */
  runSeedFunction(service: string, name: string, args: number[]) {
    this.openService(service);
    return SEED_FUNCTIONS[name](this.ctx.storage, ...args) ?? null;
  }
}

const BATCH_COUNT = 200;
const REQUESTS_PER_BATCH = 50;

/** Reserves and commits `BATCH_COUNT` batches of priced requests. Returns the operation count. */
async function runPricedRequests(account: DurableObjectStub<Account>): Promise<number> {
  const accountConfig = { id: "org0", recharge: null, openingBalance: null };
  for (let batch = 0; batch < BATCH_COUNT; batch++) {
    const requests = Array.from({ length: REQUESTS_PER_BATCH }, () => {
      const requestId = generateRequestId();
      return { requestId, id: createHoldId(requestId, generateRandomId()) };
    });
    const price = { amount: 3, keyId: "key0", endpoint: "e0", dailyCap: null };
    const reserves = requests.map(({ requestId, id }) => ({
      reserve: { requestId, timeoutMs: 25_000, price: { ...price, holdId: id } },
    }));
    const commits = requests.map(({ requestId, id }) => ({
      commit: { requestId, hold: { id, charge: 3 } },
    }));
    for (const operations of [reserves, commits])
      await account.applyV2(accountConfig, operations, 1);
  }
  return 2 * BATCH_COUNT * REQUESTS_PER_BATCH;
}

export default {
  async fetch(
    request: Request,
    env: { ACCOUNT: DurableObjectNamespace<Account>; NOTIFIER: DurableObjectNamespace<Notifier> },
  ) {
    if (new URL(request.url).pathname === "/seed-service") {
      const { service, instance, name, args } = await request.json();
      const stub = env.NOTIFIER.getByName(getServiceObjectName(service, instance));
      return Response.json(await stub.runSeedFunction(service, name, args));
    }
    if (request.method === "PATCH")
      return Response.json(await runPricedRequests(env.ACCOUNT.getByName("org0")));
    if (request.method !== "PUT") return stats.fetch(request);
    await env.ACCOUNT.getByName("org0")
      .seedLedger()
      .catch((error: Error) => {
        if (!error.message.includes("The ledger was seeded.")) throw error;
      });
    return new Response();
  },
};
