/** Cloudflare's prices on Workers Paid, in dollars. An object is billed for 0.128 GB. */
export const PRICES = {
  request: 0.3e-6,
  call: 0.15e-6,
  row: 1e-6,
  objectSecond: 12.5e-6 * 0.128,
  byteMonth: 0.2e-9,
};

/** Returns the dollars for a million requests, given the object calls and rows written by each. */
export const computeBill = ({ calls, rows }: { calls: number; rows: number }) =>
  1e6 * (PRICES.request + PRICES.call * calls + PRICES.row * rows);
