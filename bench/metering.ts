import { setTimeout } from "node:timers/promises";
import { runConcurrently, runSequentially } from "../test/support/requests.ts";
import { compareContenders, computeRateRatio, type RunOptions } from "./comparison.ts";
import { connectInspector } from "./inspector.ts";
import { computeMedian } from "./measure.ts";
import { EVENT_COUNT, startMockModel, USAGE } from "./model-origin.ts";
import type { BenchmarkResult } from "./results.ts";
import {
  type BenchmarkSetup,
  type Contender,
  fundAccounts,
  startTestbed,
  type Testbed,
} from "./testbed.ts";
import { createAuthHeaders } from "./wrk.ts";

const PROMPT = {
  model: "m",
  stream: true,
  max_tokens: EVENT_COUNT,
  messages: [{ role: "user", content: "Tell me what a weir is." }],
};
const PROMPT_WITH_USAGE = { ...PROMPT, stream_options: { include_usage: true } };

type MockModel = Awaited<ReturnType<typeof startMockModel>>;

function createContender(
  kind: Contender["kind"],
  model: MockModel,
  limit = 1e12,
  price?: number,
): Contender {
  const limits = [{ name: "tpm", limit, window_seconds: 60, unit: "tokens" }];
  return {
    kind,
    data: { limits, keys: 1, meter: "openai", price },
    settings: { ORIGIN_URL: model.url },
  };
}

const sendPrompt = (url: string, body: object) =>
  fetch(`${url}/v1/e0/1`, {
    method: "POST",
    headers: createAuthHeaders(0),
    body: JSON.stringify(body),
  });

async function withModel<T>(callback: (model: MockModel) => Promise<T>): Promise<T> {
  const model = await startMockModel();
  return callback(model).finally(model.stopServer);
}

async function withTestbed<T>(
  testbedPromise: Promise<Testbed>,
  callback: (testbed: Testbed) => Promise<T>,
): Promise<T> {
  const testbed = await testbedPromise;
  return callback(testbed).finally(testbed[Symbol.asyncDispose]);
}

export const benchmarkStreams = (
  setup: BenchmarkSetup,
  runOptions: RunOptions,
): Promise<BenchmarkResult> =>
  withModel(async (model) => {
    const contenders = {
      bare: createContender("bare", model),
      limited: createContender("weir", model),
      priced: createContender("weir", model, 1e12, 3_000_000),
    };
    const load = { keys: 1, body: JSON.stringify(PROMPT) };
    const fundPricedContender = (testbed: Testbed) => fundAccounts(testbed, "priced");
    const scores = await compareContenders(
      setup,
      { contenders, load, prepareTestbed: fundPricedContender },
      runOptions,
    );
    const { bare, limited, priced } = scores;
    return {
      scores,
      checks: [
        {
          label: "of the bare proxy's events a second",
          value: computeRateRatio(limited, bare),
          min: 0.85,
        },
        { label: "of them, priced too", value: computeRateRatio(priced, bare), min: 0.85 },
        { label: "Counter calls a request", value: limited.calls, max: 0.2 },
      ],
    };
  });

export const benchmarkFirstEvent = (setup: BenchmarkSetup): Promise<BenchmarkResult> =>
  withModel((model) => {
    model.pause = () => setTimeout(15);
    const contenders = {
      bare: createContender("bare", model),
      limited: createContender("weir", model),
      priced: createContender("weir", model, 1e12, 3_000_000),
    };
    return withTestbed(startTestbed(setup, contenders), async (testbed) => {
      await fundAccounts(testbed, "priced");
      const urls = await Promise.all(
        Object.keys(contenders).map(async (name) => (await testbed.getUrls(name))[0]),
      );
      const rounds: number[][] = await runSequentially(300, () =>
        runSequentially(urls.length, async (index: number) => {
          const sentAt = performance.now();
          const arrivals = await Array.fromAsync((await sendPrompt(urls[index], PROMPT)).body, () =>
            performance.now(),
          );
          await setTimeout(5);
          return arrivals[0] - sentAt;
        }),
      );
      const computeAddedLatencyMs = (index: number) =>
        computeMedian(rounds.slice(100).map((ms) => ms[index] - ms[0]));
      return {
        checks: [
          { label: "ms added to the first event", value: computeAddedLatencyMs(1), max: 5 },
          { label: "ms added, priced too", value: computeAddedLatencyMs(2), max: 5 },
        ],
      };
    });
  });

const TOKEN_LIMIT = 10_000;

export const benchmarkOvershoot = (setup: BenchmarkSetup): Promise<BenchmarkResult> =>
  withModel((model) => {
    model.pause = () => setTimeout(2000);
    const contenders = {
      weir: { ...createContender("weir", model, TOKEN_LIMIT), isolates: 4 },
      after: createContender("count-after", model, TOKEN_LIMIT),
    };
    return withTestbed(startTestbed(setup, contenders), async (testbed) => {
      async function measureLimitUtilization(name: string) {
        const urls = await testbed.getUrls(name);
        const used: number[] = await runConcurrently(200, async (index: number) => {
          const response = await sendPrompt(urls[index % urls.length], PROMPT_WITH_USAGE);
          await response.arrayBuffer();
          return response.ok ? USAGE.total_tokens : 0;
        });
        return used.reduce((sum, tokenCount) => sum + tokenCount) / TOKEN_LIMIT;
      }
      return {
        checks: [
          {
            label: "of the limit used under Weir",
            value: await measureLimitUtilization("weir"),
            max: 1,
          },
          {
            label: "of it used when tokens are counted after the call",
            value: await measureLimitUtilization("after"),
          },
        ],
      };
    });
  });

export const benchmarkMeteredMemory = (setup: BenchmarkSetup): Promise<BenchmarkResult> =>
  withModel((model) => {
    const contenders = { weir: createContender("weir", model, 1e12, 3_000_000) };
    return withTestbed(startTestbed(setup, contenders, { inspectorPort: 0 }), async (testbed) => {
      await fundAccounts(testbed, "weir");
      const [[url], sendInspectorCommand] = await Promise.all([
        testbed.getUrls("weir"),
        connectInspector(testbed, "weir-0"),
      ]);
      /**
       * Returns the peak size in MB of the heap and its buffers after garbage collection, sampled
       * until all `requestCount` requests complete.
       */
      async function measurePeakMemoryMb(requestCount: number, body: object) {
        const { promise, resolve } = Promise.withResolvers<void>();
        model.pause = () => promise;
        let [isFinished, peak] = [false, 0];
        const pendingRequests = runConcurrently(requestCount, async () => {
          const response = await sendPrompt(url, body);
          if (!response.ok) throw new Error(await response.text());
          await response.arrayBuffer();
        }).finally(() => {
          isFinished = true;
        });
        while (!isFinished) {
          const isAllOpen = model.open === requestCount;
          await sendInspectorCommand("HeapProfiler.collectGarbage");
          const { usedSize, backingStorageSize } =
            await sendInspectorCommand("Runtime.getHeapUsage");
          peak = Math.max(peak, (usedSize + backingStorageSize) / 1e6);
          if (isAllOpen) resolve();
          await setTimeout(5);
        }
        await pendingRequests;
        return peak;
      }
      const largePrompt = { ...PROMPT, input: "A weir.\n".repeat(1_250_000) };
      return {
        checks: [
          {
            label: "MB with a 10 MB prompt",
            value: await measurePeakMemoryMb(1, largePrompt),
            max: 96,
          },
          {
            label: "MB with 1,000 open streams",
            value: await measurePeakMemoryMb(1000, PROMPT),
            max: 96,
          },
          {
            label: "MB with 20 such prompts at once",
            value: await measurePeakMemoryMb(20, largePrompt),
            max: 128,
          },
        ],
      };
    });
  });
