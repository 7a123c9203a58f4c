/** The stored form of a row of counters. A change to it needs a new format number and a reader. */
import { ClientAffinity, type StoredAffinity } from "../../limits/client-affinity.ts";
import { CounterState, type Lease } from "../../limits/counter-state.ts";
import { type ClientReceipts, Receipts } from "../../limits/receipts.ts";
import { isReservationId } from "../../limits/reservations.ts";
import { type Entry, SlidingLog } from "../../limits/sliding-log.ts";

/** Formats 1 and 2 lack the optional parts below. */
const FORMAT_VERSION = 3;

/** `detail` is a reservation's `usedSoFar`, and for a lease 1 if it is exclusive. */
type StoredLease = [id: string, amount: number, grantedAt: number, endsAt: number, detail?: number];

/** `log` is delta-encoded as flat pairs of (time since the previous entry, cost). */
export type StoredCounter = [
  name: string,
  expiresAt: number,
  log: number[],
  leases: StoredLease[],
  resetAt?: number,
  moveId?: number,
  version?: number,
  affinity?: StoredAffinity,
  handoff?: [moveId: number, from: string, to: string, forwardsUntil: number],
];

type StoredReceipt = [id: number, attempt: number, decidedAt: number, ...added: number[]];
type StoredClient = [clientId: string, oldestOpenId: number, ...receipts: StoredReceipt[]];

export interface StoredRow {
  format: number;
  savedAt: number;
  counters: StoredCounter[];
  clients?: StoredClient[];
  /** Only in `SUBJECT_COUNT_ROW`. */
  subjectCount?: number;
}

export interface Row {
  /** Keyed by limit name, least recently used first. */
  counters: Map<string, CounterState>;
  receipts: Receipts;
  subjectCount?: number | undefined;
  /** False until the row is first marked for writing. */
  isStored?: boolean;
}

function encodeLog(log: SlidingLog): number[] {
  const pairs: number[] = [];
  let previousTimestamp = 0;
  for (const [timestamp, cost] of log.getEntries()) {
    pairs.push(timestamp - previousTimestamp, cost);
    previousTimestamp = timestamp;
  }
  return pairs;
}

function decodeLog(pairs: number[]): SlidingLog {
  const entries: Entry[] = [];
  let timestamp = 0;
  for (let index = 0; index < pairs.length; index += 2) {
    timestamp += Number(pairs[index]);
    entries.push([timestamp, Number(pairs[index + 1])]);
  }
  return new SlidingLog(entries);
}

function encodeLease({
  id,
  amount,
  grantedAt,
  endsAt,
  usedSoFar,
  isExclusive,
}: Lease): StoredLease {
  return [id, amount, grantedAt, endsAt, usedSoFar ?? Number(Boolean(isExclusive))];
}

function decodeLease([id, amount, grantedAt, endsAt, detail]: StoredLease): Lease {
  const lease = { id, amount, grantedAt, endsAt };
  return isReservationId(id)
    ? { ...lease, usedSoFar: detail ?? amount }
    : { ...lease, isExclusive: detail === 1 };
}

export function encodeCounter(name: string, counter: CounterState): StoredCounter {
  const { expiresAt, log, leases, resetAt, moveId, version, affinity, handoff } = counter;
  const stored: StoredCounter = [
    name,
    expiresAt,
    encodeLog(log),
    leases.map(encodeLease),
    resetAt,
    moveId,
    version,
    affinity.toStored(),
  ];
  if (handoff) stored[8] = [handoff.moveId, handoff.from, handoff.to, handoff.forwardsUntil];
  return stored;
}

export function decodeCounter(stored: StoredCounter, format = FORMAT_VERSION): CounterState {
  const [, expiresAt, log, leases, resetAt = 0, moveId = 0, version = 0, affinity, handoff] =
    stored;
  const counter = new CounterState();
  counter.log = decodeLog(log);
  counter.leases = leases.map(decodeLease);
  counter.expiresAt = expiresAt;
  counter.resetAt = resetAt;
  // Format 2 ends with a copy of the previous object's counts. That object still has the
  // originals, and hands them off on first use, because the move is not marked as adopted.
  if (format < 3) return counter;
  counter.moveId = moveId;
  counter.version = version;
  counter.affinity = new ClientAffinity(affinity);
  if (handoff)
    counter.handoff = {
      moveId: handoff[0],
      from: handoff[1],
      to: handoff[2],
      forwardsUntil: handoff[3],
    };
  return counter;
}

const encodeClient = ({ clientId, oldestOpenId, receipts }: ClientReceipts): StoredClient => [
  clientId,
  oldestOpenId,
  ...receipts.map(
    (receipt): StoredReceipt => [receipt.id, receipt.attempt, receipt.decidedAt, ...receipt.added],
  ),
];

const decodeClient = ([clientId, oldestOpenId, ...stored]: StoredClient): ClientReceipts => ({
  clientId,
  oldestOpenId,
  receipts: stored.map(([id, attempt, decidedAt, ...added]) => ({ id, attempt, decidedAt, added })),
});

export function encodeRow({ counters, receipts, subjectCount }: Row, savedAt: number): StoredRow {
  return {
    format: FORMAT_VERSION,
    savedAt,
    counters: [...counters].map(([name, counter]) => encodeCounter(name, counter)),
    clients: receipts.listClients().map(encodeClient),
    ...(subjectCount && { subjectCount }),
  };
}

export const createEmptyRow = (): Row => ({ counters: new Map(), receipts: new Receipts() });

export function decodeRow({ format, counters, clients = [], subjectCount }: StoredRow): Row {
  if (format > FORMAT_VERSION) {
    throw new Error(
      `Counter format ${format} was written by a newer version of Weir: the maximum is ${FORMAT_VERSION}.`,
    );
  }
  return {
    counters: new Map(counters.map((stored) => [stored[0], decodeCounter(stored, format)])),
    receipts: new Receipts(clients.map(decodeClient)),
    subjectCount,
    isStored: true,
  };
}

/** A row with no counters may still hold the receipt that deduplicates a delayed message. */
export function getRowExpiry({ savedAt, counters }: StoredRow): number {
  return Math.max(savedAt, ...counters.map(([, expiresAt]) => expiresAt));
}
