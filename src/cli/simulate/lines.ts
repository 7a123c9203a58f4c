/** Streams the lines of a plain or gzipped log. */
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { Readable } from "node:stream";
import { stripVTControlCharacters } from "node:util";
import { createGunzip } from "node:zlib";
import { CliError } from "../errors.ts";
import { printProgress } from "../output.ts";

const MAX_LINE_LENGTH = 1_000_000;
const MIN_BYTES_FOR_PROGRESS = 5_000_000;

async function* readChunks(path: string): AsyncGenerator<Buffer> {
  if (path === "-") return yield* process.stdin;
  const stats = await stat(path).catch(() => undefined);
  if (!stats || stats.isDirectory()) throw new CliError(`The file ${path} does not exist.`);
  let bytesRead = 0;
  for await (const chunk of createReadStream(path)) {
    bytesRead += chunk.length;
    if (stats.size >= MIN_BYTES_FOR_PROGRESS && bytesRead % 1e6 < chunk.length)
      printProgress("Replayed megabyte", Math.floor(bytesRead / 1e6), Math.floor(stats.size / 1e6));
    yield chunk;
  }
}

async function* readDecompressedChunks(path: string): AsyncGenerator<Buffer> {
  const chunks = readChunks(path);
  const { value: firstChunk = Buffer.alloc(0) } = await chunks.next();
  async function* yieldAllChunks() {
    yield firstChunk;
    yield* chunks;
  }
  if (firstChunk[0] !== 0x1f || firstChunk[1] !== 0x8b) return yield* yieldAllChunks();
  try {
    yield* Readable.from(yieldAllChunks()).pipe(createGunzip({ chunkSize: 65_536 }));
  } catch (error) {
    throw new CliError(`${path} is a gzip file that is corrupt or truncated (${error}).`);
  }
}

/** Yields lines in batches, since awaiting each line would take longer than replaying it. */
export async function* readLineBatches(path: string): AsyncGenerator<string[]> {
  const decoder = new TextDecoder();
  let partialLine = "";
  for await (const chunk of readDecompressedChunks(path)) {
    const text = partialLine + decoder.decode(chunk, { stream: true });
    // A trailing \r may be the first half of a \r\n.
    const lines = text.split(text.includes("\r") ? /\r\n|\n|\r(?!$)/ : "\n");
    partialLine = lines.pop() ?? "";
    if (partialLine.length > MAX_LINE_LENGTH)
      throw new CliError(
        `${path} has a line of over ${MAX_LINE_LENGTH} characters. A log has one request a line.`,
      );
    // A log captured from a terminal may have color codes, which would become part of a field.
    yield text.includes("\x1b") ? lines.map(stripVTControlCharacters) : lines;
  }
  yield [stripVTControlCharacters(partialLine).trimEnd()];
}
