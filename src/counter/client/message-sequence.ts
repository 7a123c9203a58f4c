import type { Batch, Message } from "../../limits/messages.ts";
import { getReservationIdPrefix } from "../../limits/reservations.ts";
import type { CounterHost } from "./host.ts";
import type { MessageContent, MessageSource } from "./message-source.ts";

/** A message with no response from the object yet. */
export interface PendingMessage {
  id: number;
  attempt: number;
  source: MessageSource;
  content: MessageContent;
}

/** Numbers one client's messages and their attempts, so that the object can deduplicate them. */
export class MessageSequence {
  readonly #clientId: string;
  /** In ascending order. */
  readonly #pendingIds = new Set<number>();
  #lastId = 0;

  constructor(clientId: string) {
    this.#clientId = clientId;
  }

  generateLeaseId(): string {
    return `${this.#clientId}L${++this.#lastId}`;
  }

  getReservationIdPrefix(messageId: number): string {
    return getReservationIdPrefix(this.#clientId + messageId);
  }

  createMessage(source: MessageSource, content: MessageContent): PendingMessage {
    this.#pendingIds.add(++this.#lastId);
    return { id: this.#lastId, attempt: 0, source, content };
  }

  acknowledgeMessage(id: number): void {
    this.#pendingIds.delete(id);
  }

  /** Increments the `attempt` of each of `messages`, and returns the RPC's payload. */
  buildNextAttempt(
    host: CounterHost,
    messages: PendingMessage[],
    isAwaitingConfig: boolean,
  ): Batch {
    const now = host.now();
    const [oldestOpenId = this.#lastId] = this.#pendingIds;
    return {
      clientId: this.#clientId,
      oldestOpenId,
      isAwaitingConfig,
      orgCreatedAt: host.orgCreatedAt,
      messages: messages.map((message) => this.#encodeNextAttempt(message, now)),
    };
  }

  #encodeNextAttempt(pendingMessage: PendingMessage, now: number): Message {
    const { id, source, content } = pendingMessage;
    const { requests, lease, report } = content;
    const { limits, needsReservation } = source.budget;
    const costs = requests.map((request) => request.cost);
    const message: Message = { id, attempt: ++pendingMessage.attempt, limits, costs };
    if (needsReservation) {
      message.reserve = {
        id: this.getReservationIdPrefix(id),
        requests: requests.map((request) => request.reserved),
      };
    }
    if (requests.some(({ isTentative }) => isTentative)) message.isTentative = true;
    if (lease) message.lease = lease;
    report?.writeToMessage(message, now);
    return message;
  }
}
