/** Each target generates one input from `random`, parses it, and throws if a property fails. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { readParts, readVerifiedHeader } from "../../src/cli/backup/backup-file.ts";
import { verifyBackup } from "../../src/cli/backup/verify.ts";
import { CliError } from "../../src/cli/errors.ts";
import { readLog } from "../../src/cli/simulate/read-log.ts";
import { createPassThroughFilter } from "../../src/gateway/metering/model-response.ts";
import { validatePathPattern } from "../../src/policy/patterns.ts";
import { Router } from "../../src/policy/router.ts";
import { createModelMeter, encodeBody } from "../support/model-meter.ts";
import { RESPONSE_FORMATS, TEXT_CHUNKS } from "../support/model-responses.ts";
import { mutateBytes } from "./mutate.ts";

const joinRandomTokens = (random, tokens, maxCount) =>
  Array.from({ length: random.nextInteger(1, maxCount) }, () => random.pickItem(tokens)).join("");

function ignoreCliError(error) {
  if (!(error instanceof CliError)) throw error;
}

/** Compares the router with a regular expression, on paths that need no normalization. */
function fuzzPathPatterns(random) {
  const path = `/${joinRandomTokens(random, ["a", "b", "-", "{x}", "{x}", "/a", "/{x}"], 6)}`;
  const pattern = path.replace("//", "/") + random.pickItem(["", "/*"]);
  const mutatedPattern = String(mutateBytes(random, pattern));
  if (!validatePathPattern(mutatedPattern) && mutatedPattern.length < 500) {
    const router = new Router([{ id: "endpoint", path: mutatedPattern }]);
    router.matchRequest("GET", `/${mutateBytes(random, pattern)}`);
  }
  if (validatePathPattern(pattern)) return;
  const router = new Router([{ id: "endpoint", path: pattern }]);
  const oracle = new RegExp(`^${pattern.replaceAll("{x}", "[^/]+").replace("/*", "(/.+)?")}$`);
  const matchingPath = pattern.replace(/\{x\}|\*/g, () => joinRandomTokens(random, "ab-", 3));
  const shortenedPath = matchingPath.replace(random.pickItem(["a", "b", "-"]), "");
  for (const target of [matchingPath, shortenedPath].filter((text) => !/\/(\/|$)/.test(text)))
    assert.equal(
      Boolean(router.matchRequest("GET", target)[0]),
      oracle.test(target),
      `${pattern} ${target}`,
    );
}

const LOG_SAMPLES = [
  ["", '192.0.2.1 - - [31/Jan/2030:12:00:00 +0000] "GET /a?q=1 HTTP/1.1" 200 5 "-" "curl"'],
  ["", 'h2 2030-01-31T12:00:00.000Z app/lb/1 192.0.2.1:2 - -1 0.1 -1 200 - 3 3 "GET /a HTTP/1.1"'],
  [
    "",
    '192.0.2.1:3 [31/Jan/2030:12:00:00.000] in api/a 1/0/1/6/9 200 27 - {a|b} "GET /a HTTP/1.1"',
  ],
  ["", '{"time":"2030-01-31T12:00:00Z","remote_addr":"192.0.2.1","request":{"uri":"/a"}}'],
  ["time,ip,request\n", '2030-01-31T12:00:00Z,192.0.2.1,"GET /a HTTP/1.1"'],
  ["#Fields: date time c-ip cs-method cs-uri-stem\n", "2030-01-31 12:00:00 192.0.2.1 GET /a"],
];

/** A corrupt line is parsed, skipped or reported, and the valid line before it is never lost. */
async function fuzzAccessLogs(random, path) {
  const [header, line] = random.pickItem(LOG_SAMPLES);
  const intactText = random.pickItem([`${header}${line}\n`, ""]);
  const corruptLine = mutateBytes(random, intactText ? line : header + line);
  writeFileSync(path, Buffer.concat([Buffer.from(intactText), corruptLine]));
  const times = [];
  const replayer = { prepareRequest: (at) => ({ at }), replayRequest: ({ at }) => times.push(at) };
  if (!(await readLog(path, {}, replayer).catch(ignoreCliError))) return;
  for (const [index, time] of times.entries())
    assert(
      !Number.isNaN(new Date(time).getTime()) && time >= (times[index - 1] ?? time),
      `${time}`,
    );
  if (intactText) assert(times.includes(Date.UTC(2030, 0, 31, 12)), "The intact line was skipped");
}

/** A corrupt stream passes through unchanged, and yields non-negative integer amounts. */
function fuzzUsageStreams(random) {
  const format = random.pickItem(Object.values(RESPONSE_FORMATS));
  const isStream = random.nextBoolean(0.7);
  const events = isStream ? format.events(TEXT_CHUNKS) : [format.createBody("text")];
  const bytes = mutateBytes(random, Buffer.concat(events.map(encodeBody)));
  const meter = createModelMeter(format.meter, format.path);
  const reader = meter.createReader({ "content-type": isStream ? format.streamType : undefined });
  const filter = createPassThroughFilter(reader);
  const offset = random.nextInteger(0, bytes.length);
  const output = [
    filter.filterChunk(bytes.subarray(0, offset)),
    filter.filterChunk(bytes.subarray(offset)),
  ];
  assert(Buffer.concat([...output, filter.flushBuffer()]).equals(bytes), "The body was changed");
  for (const [unit, amount] of Object.entries(meter.measureUsage(true).usage))
    assert(Number.isSafeInteger(amount) && amount >= 0, `${unit} is ${amount}`);
}

const BACKUP_SAMPLES = [1, 2].map((format) =>
  readFileSync(new URL(`../formats/backup-${format}.txt`, import.meta.url)),
);

const readAllParts = async (path) =>
  Array.fromAsync(readParts(path, await readVerifiedHeader(path)));

/** A corrupt file is either rejected or parsed to the same result as the original. */
async function fuzzBackupFiles(random, path) {
  const backup = random.pickItem(BACKUP_SAMPLES);
  writeFileSync(path, gzipSync(backup));
  const expectedParts = await readAllParts(path);
  const isTextMutated = random.nextBoolean(0.5);
  writeFileSync(
    path,
    isTextMutated ? gzipSync(mutateBytes(random, backup)) : mutateBytes(random, gzipSync(backup)),
  );
  const parts = await readAllParts(path).catch(ignoreCliError);
  if (parts) assert.deepEqual(parts, expectedParts);
}

/** A corrupt line under a valid checksum passes verification or gets a `CliError`. */
async function fuzzBackupParts(random, path) {
  const lines = String(random.pickItem(BACKUP_SAMPLES)).split("\n").slice(0, -2);
  const layout = { restore_stages: [lines.map((line) => line.split(" ")[0])], references: [] };
  const index = random.nextInteger(0, lines.length - 1);
  const text = `${lines.with(index, String(mutateBytes(random, lines[index]))).join("\n")}\n`;
  writeFileSync(path, gzipSync(`${text}end ${createHash("sha256").update(text).digest("hex")}\n`));
  await verifyBackup(path, layout).catch(ignoreCliError);
}

export const FUZZ_TARGETS = {
  "path patterns": fuzzPathPatterns,
  "access logs": fuzzAccessLogs,
  "usage streams": fuzzUsageStreams,
  "backup files": fuzzBackupFiles,
  "backup parts": fuzzBackupParts,
};
