import type { AccountRef } from "../../database/account-config.ts";
import { WeirError } from "../../http/failure.ts";
import { BatchQueue, MAX_RPCS_IN_FLIGHT } from "../../runtime/batch-queue.ts";
import type { Host } from "../../runtime/host.ts";
import { ObjectConnection } from "../../runtime/object-connection.ts";
import { getObjectStub } from "../../runtime/objects.ts";
import type {
  AccountConfig,
  CommitRequest,
  Operation,
  OperationResult,
  ReserveRequest,
  ReserveResult,
} from "../messages.ts";
import type { Account } from "../object/account.ts";

const MAX_OPERATIONS_PER_BATCH = 256;
const MAX_BYTES_PER_BATCH = 2 * 1024 * 1024;
/** The limit until the first response, which reports whether the object is overloaded. */
const INITIAL_RPCS_IN_FLIGHT = 2;
/** How long the `lingerMs` of a response applies, so that a past overload delays no request. */
const LINGER_TTL_MS = 1000;

/** An RPC to an Account object. It may be retried, so it must be idempotent. */
export type AccountRpc<T> = (
  account: DurableObjectStub<Account>,
  config: AccountConfig,
) => PromiseLike<T>;

interface QueueItem {
  ref: AccountRef;
  operation: Operation;
  result?: OperationResult | undefined;
}

function getResponseByteCount(operation: Operation): number {
  const claim = "commit" in operation ? operation.commit.claim : undefined;
  if (claim?.as === "stored") return claim.response.body.byteLength;
  return claim?.as === "streaming" && claim.part ? claim.part.bytes.byteLength : 0;
}

const createUnavailableError = (cause?: unknown) =>
  new WeirError({ code: "service_unavailable" }, { cause });

/** One isolate's client for one Account object. Billing fails closed: a failure throws a 503. */
export class AccountClient {
  readonly #namespace: DurableObjectNamespace<Account>;
  readonly #connection = new ObjectConnection();
  /**
   * Identifies this client, so that the Account object can count the isolates that send it batches.
   */
  readonly #clientId = Math.random();
  #maxRpcsInFlight = INITIAL_RPCS_IN_FLIGHT;
  #lingerMs = 0;
  #lingerExpiresAt = 0;
  readonly #queue = new BatchQueue<QueueItem, Host>({
    sendBatch: (items, host) => this.#sendBatch(items, host),
    isObjectBusy: () => this.#connection.isBusy || this.#lingerMs > 0,
    getLingerMs: (host) =>
      this.#lingerMs > 0 && host.now() < this.#lingerExpiresAt ? this.#lingerMs : 0,
    getBatchFraction: ({ operation }) =>
      1 / MAX_OPERATIONS_PER_BATCH + getResponseByteCount(operation) / MAX_BYTES_PER_BATCH,
  });

  constructor(namespace: DurableObjectNamespace<Account>) {
    this.#namespace = namespace;
  }

  get isFailing(): boolean {
    return this.#connection.isFailing;
  }

  /** Throws a 503 immediately while the circuit breaker is open. */
  assertAvailable(host: Host): void {
    if (this.#connection.isCircuitOpen(host.now())) throw createUnavailableError();
  }

  /** If this throws, the reservation may still take effect, and must be cancelled. */
  async reserveRequest(
    ref: AccountRef,
    reserveRequest: ReserveRequest,
    host: Host,
  ): Promise<ReserveResult> {
    const result = await this.#enqueueOperation(
      { ref, operation: { reserve: reserveRequest } },
      host,
    );
    return result?.reserved as ReserveResult;
  }

  /** Whether a response is stored under `key`. Also false if the object is unreachable. */
  async hasStoredResponse(ref: AccountRef, key: string, host: Host): Promise<boolean> {
    if (this.#connection.isCircuitOpen(host.now())) return false;
    const result = await this.#enqueueOperation(
      { ref, operation: { findResponse: key } },
      host,
    ).catch(() => {});
    return result?.hasResponse ?? false;
  }

  /** A commit is attempted even while the circuit breaker is open. */
  async commitRequest(ref: AccountRef, commitRequest: CommitRequest, host: Host): Promise<void> {
    await this.#enqueueOperation({ ref, operation: { commit: commitRequest } }, host);
  }

  /** Sends an unbatched RPC, for operations that are rare or cannot be batched. */
  async sendRpc<T>(ref: AccountRef, host: Host, rpc: AccountRpc<T>): Promise<T> {
    this.assertAvailable(host);
    return this.#invokeRpc(ref, host, rpc);
  }

  async #enqueueOperation(item: QueueItem, host: Host): Promise<OperationResult | undefined> {
    await this.#queue.submitItem(host, item, this.#maxRpcsInFlight);
    if (item.result?.error) throw createUnavailableError(item.result.error);
    return item.result;
  }

  async #sendBatch(items: QueueItem[], host: Host): Promise<void> {
    // The last reserve operation has the most recent account configuration.
    const { ref } = (items.findLast((item) => "reserve" in item.operation) ??
      items[0]) as QueueItem;
    const operations = items.map((item) => item.operation);
    let attempt = 0;
    const results = await this.#invokeRpc(ref, host, async (account, config) => {
      const batchResults: unknown = await account.applyV2(
        config,
        operations,
        ++attempt,
        this.#clientId,
      );
      return batchResults as OperationResult[];
    });
    this.#maxRpcsInFlight = MAX_RPCS_IN_FLIGHT;
    this.#lingerMs = results[0]?.lingerMs ?? 0;
    if (this.#lingerMs > 0) this.#lingerExpiresAt = host.now() + LINGER_TTL_MS;
    items.forEach((item, index) => {
      item.result = results[index];
    });
  }

  async #invokeRpc<T>(
    { owner: config, location }: AccountRef,
    host: Host,
    rpc: AccountRpc<T>,
  ): Promise<T> {
    try {
      return await this.#connection.sendRpc(host, async () =>
        rpc(getObjectStub(this.#namespace, config.id, location), config),
      );
    } catch (cause) {
      throw createUnavailableError(cause);
    }
  }
}
