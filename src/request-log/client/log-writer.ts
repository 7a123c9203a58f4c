import { getRequestShard } from "../../http/request-id.ts";
import type { Background } from "../../runtime/background.ts";
import { logError } from "../../runtime/log.ts";
import type { ServiceNamespace } from "../../runtime/services.ts";
import { extendRange, formatLine, type LogBatch, type LogEntry, type TimeRange } from "../entry.ts";
import { getLogShard } from "../object/shard.ts";

/** An entry must be readable within 15 s of its response. */
const FLUSH_INTERVAL_MS = 10_000;
/** The delays, `FLUSH_INTERVAL_MS` and three RPC timeouts must total under the 30 s `waitUntil` limit. */
const RETRY_DELAYS_MS = [1500, 6000];
const MAX_BATCH_ENTRIES = 1000;

/** A key's unsampled entries per `FLUSH_INTERVAL_MS`. Successes and errors are counted separately. */
export const UNSAMPLED_ENTRIES_PER_KEY = 200;
export const SAMPLING_INTERVAL = 100;

interface PendingBatch {
  entries: Set<LogEntry>;
  sampledRange: TimeRange | undefined;
}

/** Buffers an isolate's entries, and sends them in the background. */
export class RequestLogWriter {
  readonly #services: ServiceNamespace;
  /** An isolate's ids all name one shard, so there is normally one batch. */
  readonly #batchesByShard = new Map<number, PendingBatch>();
  readonly #successCounts = new Map<string, number>();
  readonly #errorCounts = new Map<string, number>();
  #flushDueAt = 0;

  constructor(services: ServiceNamespace) {
    this.#services = services;
  }

  /**
   * Counts a request of `subject`, and returns whether to log it. If not, the log records that a
   * request at `arrivedAt` was sampled out.
   */
  sampleRequest(
    {
      requestId,
      arrivedAt,
      background,
    }: { requestId: string; arrivedAt: number; background: Background },
    subject: string,
    isError: boolean,
  ): boolean {
    this.#scheduleFlush(background);
    const counts = isError ? this.#errorCounts : this.#successCounts;
    const count = (counts.get(subject) ?? 0) + 1;
    counts.set(subject, count);
    if (count <= UNSAMPLED_ENTRIES_PER_KEY || count % SAMPLING_INTERVAL === 0) return true;
    const batch = this.#getBatch(requestId);
    const range = batch.sampledRange;
    if (!range || arrivedAt < range[0] || arrivedAt > range[1])
      batch.sampledRange = extendRange(range, [arrivedAt, arrivedAt]);
    return false;
  }

  /** Buffers `entry`. The caller must add it again after each change. */
  addEntry(entry: LogEntry, background: Background): void {
    this.#scheduleFlush(background);
    const { entries } = this.#getBatch(entry.id);
    entries.add(entry);
    if (entries.size >= MAX_BATCH_ENTRIES) background.waitUntil(this.#sendBatches());
  }

  /** Sends the buffered entries now. A failed batch is retried in the background. */
  async flushEntries(background: Background): Promise<void> {
    const firstAttempt = Promise.withResolvers<void>();
    background.waitUntil(this.#sendBatches(firstAttempt.resolve).finally(firstAttempt.resolve));
    await firstAttempt.promise;
  }

  #getBatch(requestId: string): PendingBatch {
    const shard = getRequestShard(requestId);
    let batch = this.#batchesByShard.get(shard);
    if (!batch) {
      batch = { entries: new Set(), sampledRange: undefined };
      this.#batchesByShard.set(shard, batch);
    }
    return batch;
  }

  #scheduleFlush(background: Background): void {
    const now = Date.now();
    if (now < this.#flushDueAt) return;
    this.#flushDueAt = now + FLUSH_INTERVAL_MS;
    this.#successCounts.clear();
    this.#errorCounts.clear();
    background.waitUntil(
      scheduler.wait(FLUSH_INTERVAL_MS).then(() => {
        if (this.#flushDueAt === now + FLUSH_INTERVAL_MS) this.#flushDueAt = 0;
        return this.#sendBatches();
      }),
    );
  }

  async #sendBatches(onFailure?: () => void): Promise<void> {
    const batches = [...this.#batchesByShard];
    this.#batchesByShard.clear();
    await Promise.all(
      batches.map(([shard, { entries, sampledRange }]) => {
        const text = Array.from(entries, formatLine).join("\n");
        return this.#sendBatch(shard, { text, sampledRange }, onFailure);
      }),
    );
  }

  async #sendBatch(shard: number, batch: LogBatch, onFailure?: () => void): Promise<void> {
    for (const delayMs of [...RETRY_DELAYS_MS, undefined]) {
      try {
        return await getLogShard(this.#services, shard).addBatch(batch);
      } catch (error) {
        onFailure?.();
        if (delayMs) await scheduler.wait(delayMs);
        else logError("request_log_not_written", error, {});
      }
    }
  }
}
