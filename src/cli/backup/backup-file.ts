/**
 * A backup is a gzipped text file. The first line identifies the format, and the last has a hash of
 * all previous lines. Every other line is a section name, a space, and one part of that section as
 * JSON.
 */
import { createHash, randomUUID } from "node:crypto";
import { createReadStream, createWriteStream } from "node:fs";
import { rename, rm } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import { CliError } from "../errors.ts";
import { upgradeFormat1Part } from "./format-1.ts";

const FORMAT_VERSION = 2;
const [HEADER, FOOTER] = ["weir-backup", "end"];
const NEWLINE = 0x0a;

export type BackupLine = [section: string, json: string];

export interface BackupHeader {
  format: number;
  id: string;
}

/**
 * The file appears only once it is complete, and `verify` has accepted it. It holds key hashes and
 * stored responses, so only its owner may read it.
 */
export async function writeBackupFile(
  path: string,
  lines: AsyncIterable<BackupLine>,
  verify?: (draftPath: string) => Promise<unknown>,
): Promise<void> {
  const hash = createHash("sha256");
  const formatAndHash = ([section, json]: BackupLine) => {
    hash.update(`${section} ${json}\n`);
    return `${section} ${json}\n`;
  };
  async function* generateText() {
    const header = { format: FORMAT_VERSION, id: randomUUID(), made_at: new Date() };
    yield formatAndHash([HEADER, JSON.stringify(header)]);
    for await (const line of lines) yield formatAndHash(line);
    yield `${FOOTER} ${hash.digest("hex")}\n`;
  }
  const draftPath = `${path}.partial`;
  try {
    const output = createWriteStream(draftPath, { mode: 0o600 });
    await pipeline(generateText, createGzip({ level: 1 }), output);
    await verify?.(draftPath);
    await rename(draftPath, path);
  } finally {
    await rm(draftPath, { force: true });
  }
}

/** Splits at LF only. `node:readline` also splits at U+2028 and U+2029, which JSON leaves unescaped. */
async function* readLines(path: string): AsyncGenerator<{ section: string; payload: Buffer }> {
  const input = createGunzip({ chunkSize: 256 * 1024 });
  // A failure destroys `input`, so the loop below throws it.
  pipeline(createReadStream(path), input).catch(() => {});
  let fragments: Buffer[] = [];
  for await (const chunk of input as AsyncIterable<Buffer>) {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      const line = Buffer.concat([...fragments, chunk.subarray(start, end)]);
      const separatorIndex = line.indexOf(" ");
      const section = line.toString("utf8", 0, separatorIndex);
      yield { section, payload: line.subarray(separatorIndex + 1) };
      fragments = [];
      start = end + 1;
    }
    fragments.push(chunk.subarray(start));
  }
}

/** Reads the whole file, and throws unless its checksum matches. */
export async function readVerifiedHeader(path: string): Promise<BackupHeader> {
  const hash = createHash("sha256");
  let header: BackupHeader | undefined;
  let isIntact = false;
  try {
    for await (const { section, payload } of readLines(path)) {
      header ??= JSON.parse(section === HEADER ? String(payload) : "");
      if (section === FOOTER) isIntact = String(payload) === hash.digest("hex");
      else hash.update(`${section} `).update(payload).update("\n");
    }
  } catch (error) {
    if (Object(error).code === "ENOENT") throw new CliError(`The file ${path} does not exist.`);
    isIntact = false;
  }
  if (header && header.format > FORMAT_VERSION)
    throw new CliError(`${path} was made by a newer version of Weir. Nothing was written.`);
  if (!header || !isIntact)
    throw new CliError(`${path} is corrupt, or is not a backup. Nothing was written.`);
  return header;
}

/** Yields the parts of `sections`, or of all sections, in the current format. */
export async function* readParts(
  path: string,
  { format }: BackupHeader,
  sections?: string[],
): AsyncGenerator<{ section: string; part: unknown }> {
  let lineNumber = 0;
  for await (const { section, payload } of readLines(path)) {
    lineNumber++;
    if (section === HEADER || section === FOOTER || sections?.includes(section) === false) continue;
    let parts: unknown[];
    try {
      const stored = JSON.parse(String(payload));
      parts = format === 1 ? upgradeFormat1Part(section, stored) : [stored];
    } catch {
      throw new CliError(`${path}, line ${lineNumber}: not a valid part. Nothing was written.`);
    }
    for (const part of parts) yield { section, part };
  }
}
