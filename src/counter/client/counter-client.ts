import type { DecideResponse } from "../../limits/messages.ts";
import { BatchQueue, MAX_RPCS_IN_FLIGHT } from "../../runtime/batch-queue.ts";
import { CIRCUIT_OPEN_MS, ObjectConnection } from "../../runtime/object-connection.ts";
import { CountCache } from "./count-cache.ts";
import type { CounterHost, RecallChannel } from "./host.ts";
import { LeaseOwners } from "./lease-owners.ts";
import { LocalFallback } from "./local-fallback.ts";
import { MessageSequence, type PendingMessage } from "./message-sequence.ts";
import type { MessageSource, QueuedRequest } from "./message-source.ts";

const MAX_REQUESTS_PER_BATCH = 2000;

const MAX_EXTRA_RPCS = 28;

/**
 * Above either threshold the isolate is in a burst and might return a lease late. Other isolates'
 * requests would then be rejected because of unused permits.
 */
const BURST_REQUEST_THRESHOLD = 100;
const BURST_ROUND_TRIP_MS = 500;

/**
 * While requests are being batched, a settlement waits this long to be included in the next RPC.
 */
const FLUSH_DELAY_MS = 50;

/** `waitUntil` work is limited to 30 s, and a retry takes up to 5 s. */
const MAX_HOST_AGE_MS = 25_000;
const MAX_REPORT_ATTEMPTS = Math.floor(MAX_HOST_AGE_MS / CIRCUIT_OPEN_MS);

/** Queue item for an RPC that carries only reports. */
const REPORTS_ONLY = undefined;
type QueueItem = QueuedRequest | typeof REPORTS_ONLY;

/** Sends one isolate's messages to one Counter object, for all budgets stored in that object. */
export class CounterClient {
  readonly connection = new ObjectConnection();
  readonly counts = new CountCache();
  readonly leaseOwners = new LeaseOwners();
  /** See `Batch.isAwaitingConfig`. */
  isAwaitingConfig = false;
  readonly #objectName: string;
  readonly #sequence: MessageSequence;
  /** Sources with a report or a lease request, which is included in the next RPC. */
  readonly #sourcesWithMessages = new Set<MessageSource>();
  #resetCount = 0;
  #isInBurst = false;
  readonly #queue = new BatchQueue<QueueItem, CounterHost>({
    sendBatch: (items, host, releaseItem) => this.#sendBatch(host, items, releaseItem),
    getBatchFraction: () => 1 / MAX_REQUESTS_PER_BATCH,
  });
  /** Failed messages. Resending them without their requests cancels the first attempt. */
  #cancellations: PendingMessage[] = [];
  #localFallback: LocalFallback | undefined;
  #lastSentAt = 0;
  #lastBatchedAt = Number.NEGATIVE_INFINITY;
  #scheduledFlushAt = 0;
  #isBuildingMessages = false;
  #retryingUntil = 0;

  /** `id` must not be a prefix of any other client's id, past or present. */
  constructor(objectName: string, id: string) {
    this.#objectName = objectName;
    this.#sequence = new MessageSequence(id);
  }

  getLocalFallback(): LocalFallback {
    this.#localFallback ??= new LocalFallback();
    return this.#localFallback;
  }

  /** Number of counter resets by this isolate. Each one invalidates its cached rejections. */
  getResetCount(): number {
    return this.#resetCount;
  }

  /** False while the isolate might be unable to return a lease in time. */
  get canHoldLease(): boolean {
    return !this.#isInBurst && !this.connection.isFailing;
  }

  recordReset(): void {
    this.#resetCount++;
  }

  /** Includes a message from `source` in the next RPC. */
  queueMessage(source: MessageSource): void {
    this.#sourcesWithMessages.add(source);
  }

  generateLeaseId(): string {
    return this.#sequence.generateLeaseId();
  }

  /**
   * Resolves once `request` has been processed. It should be sent within `maxDelayMs`. If
   * `isExhausted`, it waits for the in-flight RPC, whose response may decide it too.
   */
  submitRequest(
    host: CounterHost,
    request: QueuedRequest,
    maxDelayMs: number,
    isExhausted: boolean,
  ) {
    // A long round trip with a short window needs extra, evenly spaced RPCs.
    const isDue = host.now() - this.#lastSentAt >= maxDelayMs;
    const roundTripMs = this.connection.minRoundTripMs;
    const extraRpcCount = isDue
      ? Math.min(Math.floor(roundTripMs / maxDelayMs), MAX_EXTRA_RPCS)
      : 0;
    return this.#queue.submitItem(
      host,
      request,
      (isExhausted ? 1 : MAX_RPCS_IN_FLIGHT) + extraRpcCount,
    );
  }

  returnLeases(host: CounterHost): void {
    this.leaseOwners.returnLeases();
    this.flushReports(host);
  }

  /** Sends the message of `source` now. Only the request that opened `channel` can use it. */
  async sendOverChannel(host: CounterHost, source: MessageSource, channel: RecallChannel) {
    this.#sourcesWithMessages.delete(source);
    const content = source.buildMessageContent([], false, host.now());
    await this.#sendMessages(host, [this.#sequence.createMessage(source, content)], channel);
    this.flushReports(host);
  }

  /**
   * Sends pending reports in the background, without waiting for a request to include them in.
   * Returns the RPC's promise, if it started one.
   */
  flushReports(host: CounterHost): Promise<void> | undefined {
    if (!this.#hasReports || this.#isBuildingMessages) return undefined;
    if (!this.connection.isFailing) return this.#queue.submitItem(host, REPORTS_ONLY);
    if (host.now() >= this.#retryingUntil) host.waitUntil(this.#retryReports(host));
    return undefined;
  }

  /** Calls `flushReports`, after `FLUSH_DELAY_MS` if another RPC is likely to be sent first. */
  scheduleFlush(host: CounterHost): void {
    const now = host.now();
    if (now < this.#scheduledFlushAt) return;
    if (now - this.#lastBatchedAt > FLUSH_DELAY_MS) {
      this.flushReports(host);
      return;
    }
    this.#scheduledFlushAt = now + FLUSH_DELAY_MS;
    const runScheduledFlush = () => {
      this.#scheduledFlushAt = 0;
      this.flushReports(host);
    };
    host.waitUntil(host.sleep(FLUSH_DELAY_MS).then(runScheduledFlush));
  }

  get #hasReports(): boolean {
    return this.#sourcesWithMessages.size > 0 || this.#cancellations.length > 0;
  }

  async #retryReports(host: CounterHost): Promise<void> {
    // After `#retryingUntil`, a newer request may start retries of its own.
    this.#retryingUntil = Math.max(this.#retryingUntil, host.startedAt + MAX_HOST_AGE_MS / 2);
    for (let attempt = 0; attempt < MAX_REPORT_ATTEMPTS && this.#hasReports; attempt++) {
      if (host.now() - host.startedAt > MAX_HOST_AGE_MS) break;
      await host.sleep(CIRCUIT_OPEN_MS);
      await this.#queue.submitItem(host, REPORTS_ONLY);
    }
    this.#retryingUntil = 0;
  }

  async #sendBatch(
    host: CounterHost,
    items: QueueItem[],
    releaseItem: (index: number) => void,
  ): Promise<void> {
    // Probe a failing object with only the cancellations, so that they do not accumulate.
    const canProbe = !this.connection.isCircuitOpen(host.now());
    if (canProbe && this.connection.isFailing && this.#cancellations.length > 0) {
      await this.#sendMessages(host, this.#cancellations.splice(0));
    }
    const messages = this.#buildMessages(host, items, releaseItem);
    if (messages.length > 0) await this.#sendMessages(host, messages);
    if (this.#queue.isEmpty && host.now() >= this.#scheduledFlushAt) this.flushReports(host);
  }

  #buildMessages(
    host: CounterHost,
    items: QueueItem[],
    releaseItem: (index: number) => void,
  ): PendingMessage[] {
    const now = host.now();
    this.#isBuildingMessages = true;
    const undecidedRequests: QueuedRequest[] = [];
    for (const [index, request] of items.entries()) {
      if (request?.source.tryResolveQueuedRequest(host, request, now)) releaseItem(index);
      else if (request) undecidedRequests.push(request);
    }
    this.#isBuildingMessages = false;
    if (this.connection.isCircuitOpen(now)) return [];

    this.leaseOwners.returnExpiredLeases(now);
    if (undecidedRequests.length > 1) this.#lastBatchedAt = now;
    const requestsBySource = Map.groupBy(undecidedRequests, (request) => request.source);
    this.#isInBurst =
      undecidedRequests.length > BURST_REQUEST_THRESHOLD ||
      this.connection.roundTripMs > BURST_ROUND_TRIP_MS;
    const messages = this.#cancellations.splice(0);
    for (const source of new Set([...this.#sourcesWithMessages, ...requestsBySource.keys()])) {
      const content = source.buildMessageContent(
        requestsBySource.get(source) ?? [],
        this.#isInBurst,
        now,
      );
      messages.push(this.#sequence.createMessage(source, content));
    }
    this.#sourcesWithMessages.clear();
    return messages;
  }

  /** The first attempt uses `channel`, if there is one. */
  async #sendMessages(
    host: CounterHost,
    messages: PendingMessage[],
    channel?: RecallChannel,
  ): Promise<void> {
    const sentAt = host.now();
    this.#lastSentAt = sentAt;
    let responses: DecideResponse[];
    try {
      const sendAttempt = () => {
        const batch = this.#sequence.buildNextAttempt(host, messages, this.isAwaitingConfig);
        const isFirstAttempt = messages[0]?.attempt === 1;
        return channel && isFirstAttempt
          ? channel.decideBatch(batch)
          : host.decideBatch(this.#objectName, batch);
      };
      responses = await this.connection.sendRpc(host, sendAttempt);
    } catch (error) {
      host.handleRpcFailure(this.#objectName, error);
      for (const { content, ...message } of messages) {
        const reportOnly = { requests: [], lease: undefined, report: content.report };
        this.#cancellations.push({ ...message, content: reportOnly });
        message.source.applyFailure(host, content);
      }
      return;
    }
    this.#localFallback = undefined;
    messages.forEach(({ id, attempt, source, content }, index) => {
      this.#sequence.acknowledgeMessage(id);
      const response = responses[index] as DecideResponse;
      source.applyResponse(host, content, response, {
        sentAt,
        wasRetried: attempt > 1,
        reservationIdPrefix: this.#sequence.getReservationIdPrefix(id),
      });
    });
  }
}
