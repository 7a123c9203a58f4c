import type { AccountClient } from "../../account/client/account-client.ts";
import type {
  CommitRequest,
  HoldSettlement,
  RecordOutcome,
  ReserveRequest,
  ReserveResult,
  ResponsePart,
  StoredResponse,
} from "../../account/messages.ts";
import type { AccountRef } from "../../database/account-config.ts";
import type { Failure } from "../../http/failure.ts";
import { CIRCUIT_OPEN_MS } from "../../runtime/object-connection.ts";
import { SingleTimerHost } from "../../runtime/single-timer-host.ts";
import type { GatewayRequest } from "../gateway-request.ts";
import type { Fingerprint } from "../idempotency/fingerprint.ts";
import { isCharged, REFUND, RETRYABLE, UNREPLAYABLE } from "./outcomes.ts";

/** Commit retry backoff. The total, 16 s, must stay under the 30 s `waitUntil` limit. */
const RETRY_BACKOFF_MS = [
  CIRCUIT_OPEN_MS,
  CIRCUIT_OPEN_MS,
  2 * CIRCUIT_OPEN_MS,
  4 * CIRCUIT_OPEN_MS,
];

const RENEWAL_TTL_FRACTION = 0.8;

/** One request's RPCs to its organization's Account object. */
export class AccountSession {
  readonly #context: GatewayRequest;
  readonly #accountRef: AccountRef;
  readonly #client: AccountClient;
  readonly #host: SingleTimerHost;
  readonly #reserveRequest: ReserveRequest;
  readonly #fingerprint: Fingerprint | undefined;
  #holdId: string | undefined;
  #cancelRenewal: (() => void) | undefined;

  constructor(
    context: GatewayRequest,
    accountRef: AccountRef,
    reserveRequest: ReserveRequest,
    fingerprint: Fingerprint | undefined,
  ) {
    this.#context = context;
    this.#accountRef = accountRef;
    this.#client = context.isolate.accounts.getClient(accountRef);
    this.#host = new SingleTimerHost(context.background);
    this.#reserveRequest = reserveRequest;
    this.#fingerprint = fingerprint;
    this.#holdId = reserveRequest.price?.holdId;
  }

  /** The reservation is renewed until a commit ends it, regardless of the request's duration. */
  async reserveRequest(): Promise<ReserveResult> {
    this.#client.assertAvailable(this.#host);
    try {
      const result = await this.#client.reserveRequest(
        this.#accountRef,
        this.#reserveRequest,
        this.#host,
      );
      if (result.step === "run") {
        this.#holdId = result.holdId;
        this.#scheduleRenewal();
      }
      return result;
    } catch (error) {
      // The reserve RPC may still take effect although the origin gets no request, so cancel it.
      this.#retryCommit({ ...this.#buildCommitRequest(RETRYABLE, { charge: 0 }), isCancel: true });
      throw error;
    }
  }

  /** Increases the hold to a total of `amount`. Returns the rejection if the increase fails. */
  async extendHold(amount: number): Promise<Failure | undefined> {
    const holdId = this.#holdId;
    if (!holdId) return undefined;
    const extension = { requestId: this.#reserveRequest.requestId, holdId, amount };
    const rejection: unknown = await this.#client.sendRpc(
      this.#accountRef,
      this.#host,
      async (account, accountConfig): Promise<unknown> =>
        account.extendHold(accountConfig, extension),
    );
    return rejection as Failure | undefined;
  }

  /** Fetches a large stored body, which the result of `reserveRequest` omits. */
  async loadReplayBody(replay: StoredResponse, key: string): Promise<StoredResponse> {
    if (replay.body) return replay;
    const body = await this.#client.sendRpc(
      this.#accountRef,
      this.#host,
      async (account, accountConfig) => account.streamStoredBody(accountConfig, key),
    );
    return { ...replay, body };
  }

  /** The outcome that keeps the idempotency record pending, and renewed, until a later commit. */
  getStreamingOutcome(): RecordOutcome & { as: "streaming" } {
    return { as: "streaming", forMs: this.#reserveRequest.timeoutMs };
  }

  /** Resolves once `outcome` is stored. If it rejects, the commit is retried in the background. */
  async commitOutcome(
    outcome: RecordOutcome,
    hold?: HoldSettlement,
    { isDelivered = false } = {},
  ): Promise<void> {
    const isComparable =
      outcome.as !== "stored" || !this.#fingerprint || (await this.#fingerprint.waitForBodyHash());
    const record = isComparable ? outcome : UNREPLAYABLE;
    if (record.as !== "streaming" || !this.#reserveRequest.claim) this.#cancelRenewal?.();
    try {
      await this.#sendCommit(this.#buildCommitRequest(record, hold));
    } catch (error) {
      this.#cancelRenewal?.();
      // A client that gets no response is charged only if a retry can replay it, or a job is
      // running.
      const isChargeable = isDelivered || record.as === "stored" || (hold && "openForMs" in hold);
      const finalOutcome = record.as === "streaming" ? UNREPLAYABLE : record;
      this.#retryCommit(
        this.#buildCommitRequest(finalOutcome, isCharged(hold) && !isChargeable ? REFUND : hold),
      );
      throw error;
    }
  }

  /** Stops renewing the hold, and leaves it open for `forMs`, for another request to settle. */
  async detachHold(forMs: number): Promise<void> {
    this.#cancelRenewal?.();
    if (!this.#holdId) return;
    const { requestId } = this.#reserveRequest;
    await this.#sendCommit({ requestId, renew: { holdId: this.#holdId, forMs } });
  }

  /** Returns false if `part` may not have been stored. */
  storePart(part: ResponsePart): Promise<boolean> {
    return this.#sendCommit(
      this.#buildCommitRequest({ ...this.getStreamingOutcome(), part }, undefined),
    ).then(
      () => true,
      () => false,
    );
  }

  #scheduleRenewal(): void {
    const forMs = this.#reserveRequest.timeoutMs;
    this.#cancelRenewal = this.#host.setTimer(forMs * RENEWAL_TTL_FRACTION, () => {
      const message = this.#buildCommitRequest(this.getStreamingOutcome(), undefined);
      if (this.#holdId) message.renew = { holdId: this.#holdId, forMs };
      // A failed renewal is harmless: the object still accepts a late commit.
      this.#host.waitUntil(this.#sendCommit(message).catch(() => {}));
      this.#scheduleRenewal();
    });
  }

  #buildCommitRequest(
    finalOutcome: RecordOutcome,
    hold: HoldSettlement | undefined,
  ): CommitRequest {
    const { requestId, claim } = this.#reserveRequest;
    const commit: CommitRequest = { requestId };
    if (claim)
      commit.claim = {
        ...finalOutcome,
        key: claim.key,
        bodyHash: this.#fingerprint?.getBodyHash(),
      };
    if (hold && this.#holdId) commit.hold = { ...hold, id: this.#holdId };
    return commit;
  }

  #sendCommit(commit: CommitRequest): Promise<void> {
    return this.#client.commitRequest(this.#accountRef, commit, this.#host);
  }

  #retryCommit(commit: CommitRequest): void {
    const retryWithBackoff = async () => {
      for (const delayMs of RETRY_BACKOFF_MS) {
        await this.#host.sleep(delayMs);
        try {
          return await this.#sendCommit(commit);
        } catch (error) {
          this.#context.toFailure(error);
        }
      }
    };
    this.#host.waitUntil(retryWithBackoff());
  }
}
