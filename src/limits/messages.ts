/**
 * What an isolate and a Counter object say to each other. Every time is a duration, so that no two
 * clocks are compared. Old and new code meet during a deploy: only add optional fields here.
 */
import type { Entry } from "./sliding-log.ts";
import type { Window } from "./window.ts";

/** An edit has changed which object holds a limit's counts. */
export interface Move {
  /** Differs for each such edit. */
  id: number;
  /** The name of the object that held them before. */
  from: string;
  /** True once the edit has reached every isolate, so that the old object counts no more. */
  isComplete: boolean;
}

export interface Limit {
  name: string;
  limit: number;
  window: Window;
  /** The stored row that holds this limit's counter. Row and name identify it; its size does not. */
  row: string;
  /** A shadow limit refuses nothing, and only tells what it would have refused. */
  shadow?: boolean;
  move?: Move;
  /** What it counts in place of requests. Such a limit is reserved first, and settled afterwards. */
  unit?: string;
  /** Shares of a calendar quota that someone wants to hear of. */
  alertAt?: number[];
}

/** The unit of a concurrency limit. A call reserves one, and has used none when it ends. */
export const SLOTS = "(slots)";

/** What one request reserves of each limit, in their order. Limits on requests have 0. */
export type Amounts = number[];

/** What a request takes of the limit at `index`. */
export const needOf = ({ unit }: Limit, index: number, cost: number, amounts?: Amounts) =>
  unit ? (amounts?.[index] ?? 0) : cost;

export type ReservationUpdate = { id: string } & (
  | { used: Amounts }
  /** The call is still running. */
  | { forMs: number }
  /** The call has ended, so its slots are free, but the job that it started is still running. */
  | { forJobMs: number }
);

export interface LeaseRequest {
  /** Chosen by the isolate, so that it can give back a lease whose grant it never heard of. */
  id: string;
  amount: number;
  /** A smaller lease would cost more calls than it saves. */
  minAmount: number;
  /** The isolate's last round trip, which bounds how late the lease's uses are logged. */
  tripMs: number;
  /** The isolate has been busy for a whole term, so it may be given a longer one. */
  isRenewal?: boolean;
}

export interface LeaseReturn {
  id: string;
  /** Timed from when the isolate asked for the lease. */
  uses: Entry[];
  /** Permits that the isolate goes on spending while its renewal is on the way. */
  kept?: { id: string; amount: number };
}

/** All that an isolate has to ask and report about one budget. */
export interface DecideRequest {
  limits: Limit[];
  /** The requests to decide, in order. Empty when the message only renews or reports. */
  costs: number[];
  /** `amounts` is in the order of `costs`. Each reservation is named `id` and its place there. */
  reserve?: { id: string; amounts: (Amounts | undefined)[] };
  updates?: ReservationUpdate[];
  lease?: LeaseRequest;
  returns?: LeaseReturn[];
  /** Admitted during an outage, timed from when this message was sent, so never positive. */
  unrecorded?: Entry[];
  /** The limits may be out of date, so nothing is forgotten for being outside their windows. */
  isTentative?: boolean;
  /** Tentative admissions to take back, each at the `decidedAt` that the object gave it. */
  cancelled?: Entry[];
}

/**
 * A later attempt replaces what an earlier one with the same id admitted, whichever arrives first.
 * A message is cancelled by another attempt with no costs.
 */
export interface Message extends DecideRequest {
  id: number;
  attempt: number;
}

/** One call to a Counter object. */
export interface Batch {
  /** Starts the id of each of this client's leases. */
  clientId: string;
  /** The client has had its answer to every message with a lower id. */
  oldestOpenId: number;
  messages: Message[];
}

/** One counter after the decision. It leaves out the asker's own open leases. */
export interface Reading {
  used: number;
  /** When the oldest counted costs leave the window. */
  leaving: Entry[];
  /** Until a full window has room, and otherwise 0. */
  roomMs: number;
  /** For a quota with alerts: what is surely used, and when its period ends by the object's clock. */
  quota?: { used: number; endsAt: number };
}

/** How much of a limit is free from what time on, as far ahead as the refused costs need. */
export interface Forecast {
  /** Counts open leases as used. */
  surely: Entry[];
  /** Counts open leases as unused. */
  atBest: Entry[];
}

export interface Grant {
  amount: number;
  termMs: number;
}

export interface DecideResponse {
  /** In the order of the limits asked about. */
  readings: Reading[];
  /** The places in `costs` that were not admitted, and a forecast for each limit. */
  refused?: { indexes: number[]; forecasts: Forecast[] };
  grant?: Grant;
  /** For a tentative message. It is by the object's clock, and only ever handed back. */
  decidedAt?: number;
  /** Requests that shadow limits would have refused, by the limit's name. */
  shadowed?: [limit: string, requests: number][];
}
