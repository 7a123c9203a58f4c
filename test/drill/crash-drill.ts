/**
 * Repeatedly kills the real workerd under mixed load, then audits the responses that clients
 * received.
 */
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { AdminClient } from "../../src/api/client.ts";
import { listenOnLoopback } from "../../src/cli/local/listen.ts";
import {
  createLocalWorkerOptions,
  getWorkerUrl,
  startRuntime,
} from "../../src/cli/local/runtime.ts";
import { createRandom } from "../support/random.ts";
import {
  createConcurrencyLimit,
  createCustomer,
  createIdempotentInit,
  createMetered,
  createPrepaidCustomer,
  createTokenLimit,
  withApiKey,
} from "../support/requests.ts";
import { auditDrill, LIMIT, WINDOW_MS } from "./audit.ts";

const ISOLATES = ["weir0", "weir1"];
const SETTINGS = {
  ADMIN_TOKEN: "drill",
  LIMITER_OUTAGE: "closed",
  ORIGIN_TIMEOUT_SECONDS: "2",
  HOLD_EXPIRY_SECONDS: "3",
};
/** Exceeds the maximum lifetime of a hold under `SETTINGS`. */
const DRAIN_MS = 5000;
const RESERVATION_EXPIRY_MS = 45_000;

function createRecordingOrigin(observed, random) {
  return createServer(async (request, response) => {
    const {
      "idempotency-key": key,
      "x-request-id": requestId,
      "weir-hold-id": hold,
    } = request.headers;
    request.resume();
    if (request.headers["x-stream"]) {
      response.setHeader("Weir-Usage", "rows=2").write("first");
      return setTimeout(random.nextInteger(0, 300)).then(() => response.end());
    }
    if (key) observed.runs.push({ key, requestId, hold });
    await setTimeout(key ? random.nextInteger(0, 30) : 0);
    response.writeHead(key?.startsWith("runJob") ? 202 : 200).end(requestId);
  });
}

export async function runCrashDrill({ script, stateDir, kills }) {
  const random = createRandom(kills);
  const observed = {
    admitted: [],
    credits: [],
    responses: [],
    settled: [],
    streams: [],
    runs: [],
    interruptedCount: 0,
  };
  const origin = createRecordingOrigin(observed, random);
  const variables = { ...SETTINGS, ORIGIN_URL: await listenOnLoopback(origin) };
  let runtime;
  let urls;
  async function startWorkerd() {
    const workers = ISOLATES.map((name) =>
      createLocalWorkerOptions({
        name,
        script,
        variables,
        ...(name !== "weir0" && { objectsFrom: "weir0" }),
      }),
    );
    runtime = await startRuntime(stateDir, workers, { onLog() {} });
    urls = await Promise.all(ISOLATES.map((name) => getWorkerUrl(runtime, name)));
  }
  async function killWorkerd() {
    execFileSync("pkill", ["-KILL", "-P", String(process.pid), "workerd"]);
    urls = undefined;
    await runtime.dispose().catch(() => {});
  }
  async function sendRequest(path, init) {
    if (!urls) throw new Error("The gateway is unavailable: workerd is restarting.");
    return fetch(random.pickItem(urls) + path, init);
  }
  const admin = new AdminClient("http://gateway", SETTINGS.ADMIN_TOKEN, async (request) => {
    const { pathname, search } = new URL(request.url);
    return sendRequest(pathname + search, {
      method: request.method,
      headers: request.headers,
      body: request.body && (await request.text()),
    });
  });

  await startWorkerd();
  const limitedCustomer = await createCustomer(admin, {
    limits: [{ name: "limit", limit: LIMIT, window_seconds: WINDOW_MS / 1000 }],
  });
  const payer = await createPrepaidCustomer(admin, {
    balance: 1e9,
    org: {
      overrides: [{ name: "limit0", limit: 1e9 }],
      // A billing period ends while workerd is being killed.
      billing_anchor: new Date(Date.now() + 2000).toISOString(),
    },
  });
  const streamingCustomer = await createMetered(admin, {
    endpoint: { meter: "origin", reserve: { rows: 10 } },
    price: { per_million: { rows: 1_000_000 } },
    limits: [createTokenLimit(1e9, "rows"), createConcurrencyLimit(1000)],
    balance: 1e9,
  });
  const sendPricedRequest = async (key) => {
    const response = await sendRequest(payer.path, withApiKey(payer, createIdempotentInit(key)));
    return { key, status: response.status, body: await response.text() };
  };

  const steps = {
    async floodLimit() {
      const sentAt = performance.now();
      const response = await sendRequest("/v1/things", withApiKey(limitedCustomer));
      if (response.ok) observed.admitted.push({ sentAt, respondedAt: performance.now() });
      await response.arrayBuffer();
    },
    async readStream() {
      const response = await sendRequest(
        streamingCustomer.path,
        withApiKey(streamingCustomer, { headers: { "X-Stream": "1" } }),
      );
      if ((await response.text()) === "first")
        observed.streams.push(response.headers.get("X-Request-Id"));
    },
    async postCredit(reference) {
      await payer.addCredit(7, reference);
      observed.credits.push(reference);
    },
    async sendIdempotentRequest(key) {
      const result = await sendPricedRequest(key);
      if (result.status === 200) observed.responses.push(result);
    },
    async runJob(key) {
      const result = await sendPricedRequest(key);
      if (result.status !== 202) return;
      observed.responses.push(result);
      // Leave 20% of jobs unsettled, so that their holds expire.
      if (random.nextBoolean(0.2)) return;
      await payer.settleHold(observed.runs.findLast((execution) => execution.key === key).hold, 2);
      observed.settled.push(result.body);
    },
  };
  let isFinished = false;
  /**
   * Retries an interrupted step with the same idempotency key or reference, as a real client would.
   */
  async function runClient(kind, index) {
    let hasFailed = false;
    for (let sequenceNumber = 0; !isFinished; await setTimeout(10)) {
      const hasSucceeded = await steps[kind](`${kind} ${index} ${sequenceNumber}`).then(
        () => true,
        () => false,
      );
      if (hasSucceeded) sequenceNumber++;
      else if (!hasFailed) observed.interruptedCount++;
      hasFailed = !hasSucceeded;
    }
  }
  const clients = [
    "floodLimit",
    "floodLimit",
    "floodLimit",
    "postCredit",
    "sendIdempotentRequest",
    "sendIdempotentRequest",
    "sendIdempotentRequest",
    "runJob",
    "runJob",
    "readStream",
    "readStream",
  ].map(runClient);

  try {
    for (let killCount = 0; killCount < kills; killCount++) {
      await setTimeout(random.nextInteger(500, 1500));
      await killWorkerd();
      await startWorkerd();
    }
    isFinished = true;
    await Promise.all(clients);
    const lastKillAt = Date.now();
    await setTimeout(DRAIN_MS);
    const accountState = {
      ledger: await payer.listLedger(),
      totals: await payer.getTotals(),
      statements: await Array.fromAsync(admin.listAll("listStatements", { id: payer.orgId })),
      replayRequest: sendPricedRequest,
    };
    return await auditDrill(observed, accountState, async () => {
      await setTimeout(lastKillAt + RESERVATION_EXPIRY_MS - Date.now());
      return {
        ...(await streamingCustomer.getState()),
        ledger: await streamingCustomer.listLedger(),
      };
    });
  } finally {
    isFinished = true;
    await runtime.dispose();
    origin.closeAllConnections();
    origin.close();
  }
}
