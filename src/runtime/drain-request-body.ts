/**
 * Closing a socket while the client is still uploading resets it, and the error response is lost.
 */

import { LRUCache } from "lru-cache";
import { getClientAddressGroup } from "../http/address.ts";
import type { ChunkReader } from "../http/bodies.ts";
import { createBodyPipe } from "../http/pipes.ts";
import type { ResponseData } from "../http/response-data.ts";
import { withTimeout } from "./timeout.ts";

/** The runtime automatically drains an unread body of up to `AUTO_DRAIN_BYTES`. */
const AUTO_DRAIN_BYTES = 64 * 1024;
const MAX_DRAIN_BYTES = 32 * 1024 * 1024;
const DRAIN_TIMEOUT_MS = 2000;
/**
 * The limit per organization or unauthenticated address, since discarding a body uses the isolate's
 * CPU time.
 */
const MAX_CONCURRENT_DISCARDS = 32;

/** The running discards by sender id. Entries expire, because the runtime can cancel a request without running `finally`. */
const runningDiscards = new LRUCache<string, Set<{ expiresAt: number }>>({ max: 4000 });

async function discardBody(
  body: ReadableStream,
  openReader: ChunkReader | undefined,
): Promise<void> {
  const reader = body.locked ? openReader : body.getReader();
  for (let byteCount = 0; reader && byteCount < MAX_DRAIN_BYTES; ) {
    const { value } = await reader.read();
    if (!value) return;
    byteCount += value.byteLength;
  }
}

/** Runs `discardBody`, unless `senderId` already has MAX_CONCURRENT_DISCARDS running. */
async function discardWithinLimit(senderId: string, discardBody: () => Promise<void>) {
  const now = Date.now();
  const discards = runningDiscards.get(senderId) ?? new Set();
  for (const running of discards) if (now >= running.expiresAt) discards.delete(running);
  if (discards.size >= MAX_CONCURRENT_DISCARDS) return;
  const entry = { expiresAt: now + DRAIN_TIMEOUT_MS };
  runningDiscards.set(senderId, discards.add(entry));
  try {
    await withTimeout(discardBody(), DRAIN_TIMEOUT_MS);
  } finally {
    discards.delete(entry);
  }
}

/**
 * Sends a rejection immediately, but ends it only when the rest of a large request has been discarded.
 * `openReader` is for a request whose body Weir has begun to read. `orgId` is its sender, if known.
 */
export function drainRequestBody(
  rejection: ResponseData,
  request: Request,
  openReader?: ChunkReader,
  orgId?: string,
): void {
  const { body } = request;
  if (!body || typeof rejection.body !== "string") return;
  if (Number(request.headers.get("Content-Length") ?? Infinity) <= AUTO_DRAIN_BYTES) return;
  const bytes = new TextEncoder().encode(rejection.body);
  const { readable, writable } = createBodyPipe(bytes.byteLength);
  const writer = writable.getWriter();
  const senderId = orgId ? `org/${orgId}` : `address/${getClientAddressGroup(request.headers)}`;
  // Until the response is being sent, the application's middleware may still read the request body.
  writer
    .write(bytes)
    .then(() => discardWithinLimit(senderId, () => discardBody(body, openReader)))
    .finally(() => writer.close())
    .catch(() => {});
  rejection.body = readable;
}
