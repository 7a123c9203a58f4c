/** RPC messages between a Worker and an Account object. */

import type { Failure } from "../http/failure.ts";
import type { HeaderRecord } from "../http/response-data.ts";
import type { Limit } from "../limits/messages.ts";
import type { Period } from "../limits/window.ts";
import type { ProcessingOptions, RequestedOptions } from "../policy/price-variants.ts";
import type { Rate } from "../policy/schemas.ts";
import type { Tier } from "../policy/tiers.ts";
import type { Usage } from "../policy/units.ts";
import type { PricingDetails } from "../policy/usage-charge.ts";

/** The organization's settings from D1 that the object needs. Sent with every RPC. */
export interface AccountConfig {
  id: string;
  recharge: { threshold: number; amount: number } | null;
  openingBalance: number | null;
  /** The plan's allowance per billing month. */
  allowance?: number;
  planCreditLimit?: number | undefined;
  /** Overrides `planCreditLimit`. */
  orgCreditLimit?: number | undefined;
  months?: Period;
  /** The number of anchor edits that `months` includes. */
  anchorEditCount?: number | undefined;
  /**
   * The organization's creation time, which distinguishes it from an erased one with the same id.
   */
  createdAt?: number;
}

/** A request's Idempotency-Key, and the fields that a retry must match. */
export interface IdempotencyClaim {
  key: string;
  fingerprint: string;
  /** Fingerprint of a multipart body with its original boundary, as format 1 stored it. */
  rawFingerprint?: string | undefined;
  /** Hash of the end user. Omitted if responses can be replayed to the whole organization. */
  user?: string | undefined;
  allowsRerun: boolean;
}

/** The terms that are needed to settle a metered request's hold by usage after its Worker has ended. */
export interface MeteredTerms {
  rate: Rate;
  model?: string | undefined;
  estimate: Usage;
  /** Set only if `rate` has variants. */
  requested?: RequestedOptions | undefined;
  reservation?: { id: string; budget: { objectName: string; limits: Limit[] } } | undefined;
}

/** The usage that a metered request was charged for. */
export interface Measurement {
  usage: Usage;
  isEstimated: boolean;
  pricing?: PricingDetails | undefined;
}

export interface Price {
  holdId: string;
  amount: number;
  keyId: string;
  endpoint: string;
  dailyCap: number | null;
  terms?: MeteredTerms;
  /** If set, the object computes the amount to hold, and `amount` is the highest price. */
  tiers?: Tier[];
}

/** Atomically claims the Idempotency-Key and holds the price. */
export interface ReserveRequest {
  requestId: string;
  /** TTL of the claim and the hold, unless they are renewed. */
  timeoutMs: number;
  claim?: IdempotencyClaim;
  price?: Price;
}

export interface ResponseHead {
  status: number;
  headers: HeaderRecord;
  cookies?: string[] | undefined;
  isEncoded?: boolean | undefined;
}

export interface StoredResponse extends ResponseHead {
  /**
   * Null for a large body, which `streamStoredBody` streams so that replays cannot exhaust an
   * isolate's memory.
   */
  body: Uint8Array | ReadableStream<Uint8Array> | null;
  /** The end user was recorded without the cookies that the first request may have had. */
  hasLegacyEndUser?: boolean;
}

export type ReserveResult = {
  /** Hash of the first request's whole body, if that was too large for the fingerprint. */
  bodyHash?: string | null | undefined;
} & (
  | { step: "run"; holdId?: string | undefined }
  | { step: "replay"; response: StoredResponse }
  | { step: "reject"; failure: Failure }
);

/** A part of a response that is too large to buffer in the isolate until it ends. */
export interface ResponsePart {
  index: number;
  bytes: Uint8Array;
}

/** The outcome of an idempotency record. */
export type RecordOutcome =
  /** `body` is the remainder after the `parts` parts that were already sent. */
  | { as: "stored"; response: ResponseHead & { body: Uint8Array }; parts?: number }
  /** The request is still in flight, and a later message will report its outcome. */
  | { as: "streaming"; forMs: number; part?: ResponsePart }
  /** The request ran, or may have, and there is no response to store. */
  | { as: "lost" }
  /** The client is told to retry, so the key is released. */
  | { as: "freed" };

/** How a hold is settled: with a charge, where 0 releases it, or by staying open for a job. */
export type HoldSettlement =
  | {
      charge: number;
      measurement?: Measurement;
      /** Reverses a charge whose client did not receive the response. */
      refund?: boolean;
      /** The origin did not respond, and may still settle the hold. */
      mayHaveRun?: boolean;
    }
  | { openForMs: number };

/** Atomically stores the response and settles the hold. */
export interface CommitRequest {
  requestId: string;
  claim?: { key: string; bodyHash?: string | undefined } & RecordOutcome;
  hold?: { id: string } & HoldSettlement;
  /** Extends the hold of a request that is still in flight. */
  renew?: { holdId: string; forMs: number };
  /** The Worker abandoned its `ReserveRequest`, which may arrive before or after this commit. */
  isCancel?: boolean;
}

/** Raises a running request's hold to `amount` in total, so it is safe to repeat. */
export interface HoldExtension {
  requestId: string;
  holdId: string;
  amount: number;
}

export type Operation =
  { reserve: ReserveRequest } | { commit: CommitRequest } | { findResponse: string };

/** A commit has no result. `error` is a failure of this operation only. */
export type OperationResult = {
  reserved?: ReserveResult;
  hasResponse?: boolean;
  error?: string;
  /** On a batch's first result, under load: how long the client must collect each further batch. */
  lingerMs?: number;
};

/** If `amount` is omitted, the charge is computed from `usage`. */
export interface Settlement extends ProcessingOptions {
  amount?: number | undefined;
  usage?: Usage | undefined;
  /** True for an admin token, and false for the origin's secret. */
  isByOperator?: boolean;
}

export interface Credit {
  amount: number;
  reference: string;
  actor: string;
  expiresAt?: number | undefined;
}

/** Thrown errors lose their class over RPC, so failures are returned as values. */
export type Result<T> = { value: T } | { failure: Failure };

/** Ledger fields of an imported opening balance. */
export const OPENING_BALANCE_FIELDS = { reference: "opening-balance", actor: "import" };
