/** Runs the real log writers and shards on a virtual clock, and prints the dollars a million requests. */
import { REQUEST_SHARD_COUNT } from "../../src/http/request-id.ts";
import { RequestLogWriter } from "../../src/request-log/client/log-writer.ts";
import { RequestLogShard } from "../../src/request-log/object/shard.ts";
import { Timeline } from "../../test/simulation/timeline.ts";
import { PRICES } from "../../test/support/prices.ts";
import { createLogEntry } from "../workers/log-entries.ts";
import {
  countRowsWritten,
  createFakeObjectStorage,
  createFakeServices,
  installVirtualClock,
} from "./fakes.ts";

const perSecond = Number(process.argv[2]);
const [ISOLATE_COUNT, SECONDS, TICK_MS, RETENTION_DAYS] = [5000, 60, 10, 7];

const timeline = new Timeline(Date.UTC(2030, 0, 1));
installVirtualClock(timeline);
const [objects, storages] = [new Map(), []];
function createShard() {
  storages.push(createFakeObjectStorage());
  return new RequestLogShard(storages.at(-1), { scheduleAlarm() {} }, RETENTION_DAYS);
}
const services = createFakeServices(objects, { "request-log": createShard }, () =>
  scheduler.wait(20),
);
const writers = Array.from({ length: ISOLATE_COUNT }, () => new RequestLogWriter(services));

let requestCount = 0;
for (let ms = 0; ms < SECONDS * 1000; ms += TICK_MS) {
  timeline.scheduleAction(ms, () => {
    for (; requestCount < (ms * perSecond) / 1000; requestCount++) {
      const index = Math.floor(Math.random() * ISOLATE_COUNT);
      writers[index].addEntry(createLogEntry(timeline.now, index % REQUEST_SHARD_COUNT), {
        waitUntil() {},
      });
    }
  });
}
await timeline.runUntilIdle();

let dollars = 0;
for (const { calls, service } of objects.values()) {
  await service.runScheduledTasks();
  // A shard is billed as if it never became idle.
  dollars += calls * PRICES.call + SECONDS * PRICES.objectSecond;
}
for (const { sqlite } of storages) {
  const query =
    "SELECT count(*) AS blockCount, total(length(lines) + length(filter)) AS byteCount FROM blocks";
  const { blockCount, byteCount } = sqlite.prepare(query).get();
  // Each block also has an index entry, and both are deleted when it expires.
  dollars += (countRowsWritten(sqlite) + 3 * blockCount) * PRICES.row;
  dollars += byteCount * (RETENTION_DAYS / 30) * PRICES.byteMonth;
}
console.log((dollars / requestCount) * 1e6);
