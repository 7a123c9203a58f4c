import type { Batch, CounterSnapshot, DecideResponse, Limit } from "../../limits/messages.ts";
import type { Background } from "../../runtime/background.ts";
import { RequestHost } from "../../runtime/host.ts";
import { logError } from "../../runtime/log.ts";
import { getObjectStub } from "../../runtime/objects.ts";
import type { UsageRecorder } from "../../usage/client/recorder.ts";
import type { CounterNamespace } from "../object/counter.ts";
import type { CounterHost, RecallChannel } from "./host.ts";
import { openRecallChannel } from "./recall-channel.ts";

interface HostOptions {
  requestId?: string;
  orgCreatedAt?: number | undefined;
  location?: DurableObjectLocationHint | null | undefined;
  usageRecorder?: UsageRecorder;
  handleQuotaUsage?: CounterHost["handleQuotaUsage"] | undefined;
  /** An application's rate limit key may be a credential, so it is not logged. */
  isNameSecret?: boolean;
}

/** The `CounterHost` implementation for a Worker request. */
export class WorkerHost extends RequestHost implements CounterHost {
  readonly startedAt = Date.now();
  readonly orgCreatedAt: number | undefined;
  readonly #namespace: CounterNamespace;
  readonly #options: HostOptions;

  constructor(namespace: CounterNamespace, background: Background, options: HostOptions) {
    super(background);
    this.orgCreatedAt = options.orgCreatedAt;
    this.#namespace = namespace;
    this.#options = options;
  }

  async decideBatch(objectName: string, batch: Batch): Promise<DecideResponse[]> {
    const counter = getObjectStub(this.#namespace, objectName, this.#options.location);
    const responses: unknown = await counter.decideBatchV2(batch);
    return responses as DecideResponse[];
  }

  openChannel(objectName: string, leaseId: string): Promise<RecallChannel> {
    const counter = getObjectStub(this.#namespace, objectName, this.#options.location);
    return openRecallChannel(counter, leaseId);
  }

  handleRpcFailure(objectName: string, error: unknown): void {
    const { requestId, isNameSecret } = this.#options;
    logError("counter_unavailable", error, {
      request_id: requestId,
      subject: isNameSecret ? undefined : objectName,
    });
  }

  handleQuotaUsage(limit: Limit, quota: NonNullable<CounterSnapshot["quota"]>): void {
    this.#options.handleQuotaUsage?.(limit, quota);
  }

  handleShadowRejection(
    [orgId = "", keyId = "", endpoint = ""]: string[],
    limit: string,
    requestCount: number,
  ) {
    const row = this.#options.usageRecorder?.getRow(this, orgId, keyId, endpoint, limit);
    if (row) row.would_refuse += requestCount;
  }
}
