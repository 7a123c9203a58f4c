import type { Remote } from "../../runtime/services.ts";
import type { LogEntry } from "../entry.ts";
import type { RequestLogShard } from "../object/shard.ts";
import { type EntryQuery, selectNewest } from "../query.ts";

/** The first round queries each shard for this multiple of `query.limit / shards.length`. */
const FIRST_ROUND_FACTOR = 1.5;

/**
 * Returns the `query.limit` newest entries of all `shards`. A rare key costs one block read for each
 * entry, so each shard first returns a part of the page. A second round queries only the shards that
 * may have more entries on the page.
 */
export async function listNewestEntries(
  shards: Remote<RequestLogShard>[],
  query: EntryQuery,
): Promise<LogEntry[]> {
  const { limit } = query;
  const shardLimit = Math.ceil((FIRST_ROUND_FACTOR * limit) / shards.length);
  const firstLists = await Promise.all(
    shards.map((shard) => shard.listEntries({ ...query, limit: shardLimit })),
  );
  const candidates = selectNewest(firstLists.flat(), limit);
  const minId = candidates[limit - 1]?.id ?? query.minId;
  const secondLists = await Promise.all(
    shards.map((shard, index) => {
      const beforeId = firstLists[index]?.[shardLimit - 1]?.id;
      if (!beforeId || beforeId <= minId) return [];
      return shard.listEntries({ ...query, minId, beforeId, limit: limit - shardLimit });
    }),
  );
  return selectNewest(candidates.concat(...secondLists), limit);
}
