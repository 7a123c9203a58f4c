/** Each format's framing, under arbitrary chunking and at every point of disconnect. */
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import {
  createPassThroughFilter,
  createUsageStrippingFilter,
} from "../../src/gateway/metering/model-response.ts";
import { concatChunks } from "../../src/http/bodies.ts";
import { createModelMeter, encodeBody } from "../support/model-meter.ts";
import { getExpectedUsage, RESPONSE_FORMATS, TEXT_CHUNKS } from "../support/model-responses.ts";

const LINE_ENDINGS = ["\n", "\r\n", "\r"];
const { chat, responses } = RESPONSE_FORMATS;

const joinEvents = (events) => concatChunks(events.map(encodeBody));

/** Passes `bytes` through a new meter, split at `offsets`. */
function readBody(format, { bytes, contentType }, offsets, createFilter = createPassThroughFilter) {
  const meter = createModelMeter(format.meter, format.path);
  const reader = meter.createReader({ "content-type": contentType });
  const filter = createFilter(reader);
  const edges = [0, ...offsets.map((offset) => offset % bytes.length), bytes.length];
  edges.sort((a, b) => a - b);
  const chunks = edges
    .slice(1)
    .map((end, index) => filter.filterChunk(bytes.slice(edges[index], end)));
  const output = concatChunks([...chunks, filter.flushBuffer()]);
  return { ...meter.measureUsage(true), output };
}

function listBodies({ createBody, events, list, streamType }, textChunks) {
  const streams = streamType
    ? [joinEvents(events(textChunks))]
    : LINE_ENDINGS.map((ending) => events(textChunks).join("").replaceAll("\n", ending));
  return [
    { bytes: encodeBody(JSON.stringify(createBody(textChunks.join("")), null, 1)) },
    ...streams.map((stream) => ({ bytes: encodeBody(stream), contentType: streamType })),
    ...(list ? [{ bytes: encodeBody(list(textChunks)) }] : []),
  ];
}

const anyOffsets = fc.array(fc.nat(), { maxLength: 40 });

/** Generates subsets of the provider request options that affect metering. */
const anyOptions = fc
  .subarray(
    Object.entries({
      background: true,
      stream: true,
      stream_options: { include_usage: false, continuous_usage_stats: true },
      max_tokens: -1,
      max_output_tokens: 1,
      max_completion_tokens: 1,
      n: 2,
      previous_response_id: "resp_1",
      reasoning: { effort: "high" },
      server_timeout_minutes: 15,
      generation_config: { max_output_tokens: 1 },
      inferenceConfig: { maxTokens: 1 },
      options: { num_predict: 1 },
    }),
  )
  .map(Object.fromEntries);

describe.each(Object.entries(RESPONSE_FORMATS))("%s", (_, format) => {
  const expectedUsage = getExpectedUsage(format.meter);
  const expectExactUsage = (body, offsets) => {
    const { usage, isEstimated, output } = readBody(format, body, offsets);
    const isUnchanged = Buffer.compare(output, body.bytes) === 0;
    expect([usage, isEstimated, isUnchanged]).toEqual([expectedUsage, false, true]);
  };

  it("reads the same usage when split at any byte, or at every byte", () => {
    for (const body of listBodies(format, TEXT_CHUNKS)) {
      expectExactUsage(body, [...body.bytes.keys()]);
      for (const offset of body.bytes.keys()) expectExactUsage(body, [offset]);
    }
  });

  it("reads the same usage for any chunking and any event length", async () => {
    await fc.assert(
      fc.property(anyOffsets, fc.constantFrom(1, 300, 700, 3000), (offsets, repeatCount) => {
        const textChunks = TEXT_CHUNKS.map((text) => text.repeat(repeatCount));
        for (const body of listBodies(format, textChunks)) expectExactUsage(body, offsets);
      }),
      { seed: 1, numRuns: 15 },
    );
  });

  it("charges delivered output or the report, for any options and point of disconnect", async () => {
    const events = format.events(TEXT_CHUNKS).map(encodeBody);
    const bytes = concatChunks(events);
    const getEndOffset = (index) => concatChunks(events.slice(0, index + 1)).length;
    const findEvent = (pattern) => events.map((event) => pattern.test(Buffer.from(event)));
    const outputOffset = getEndOffset(findEvent(/Grüße/).indexOf(true));
    const reportOffset = getEndOffset(findEvent(/":7[07]\b/).lastIndexOf(true));
    const anyOffset = fc.oneof(fc.nat(bytes.length), fc.constantFrom(outputOffset, reportOffset));
    await fc.assert(
      fc.property(anyOptions, anyOffset, (options, offset) => {
        const meter = createModelMeter(format.meter, format.path, { ...options, input: "Hello" });
        meter
          .createReader({ "content-type": format.streamType })
          .addBytes(bytes.subarray(0, offset));
        const { usage, isEstimated } = meter.measureUsage(false);
        expect(meter.hasFailed(true)).toBe(false);
        expect(usage.input_tokens).toBeGreaterThan(0);
        if (offset >= outputOffset) expect(usage.output_tokens).toBeGreaterThan(0);
        if (offset >= reportOffset || !isEstimated) expect(usage).toEqual(expectedUsage);
      }),
      { seed: 1, numRuns: 200 },
    );
  });

  it("reads no report from model output", () => {
    const events = format
      .events(TEXT_CHUNKS)
      .filter((event) => !/[^\\]":(7[07]|40)\b/.test(Buffer.from(event)));
    const body = { bytes: joinEvents(events), contentType: format.streamType };
    const { usage, isEstimated } = readBody(format, body, []);
    expect(isEstimated).toBe(true);
    expect(usage.output_tokens).toBeGreaterThan((TEXT_CHUNKS[0] + TEXT_CHUNKS[1]).length / 4);
  });
});

it("reads an event of 20 MB", () => {
  const bytes = encodeBody(responses.events(["word ".repeat(4_000_000)]).at(-1));
  expect(readBody(responses, { bytes }, []).usage).toEqual(getExpectedUsage("openai"));
});

it("strips only the usage event, for any chunking", async () => {
  const expectStripped = (offsets, lineEnding, repeatCount) => {
    const textChunks = TEXT_CHUNKS.map((text) => text.repeat(repeatCount));
    const [bytes, expectedBytes] = [true, false].map((includeUsage) =>
      encodeBody(chat.events(textChunks, includeUsage).join("").replaceAll("\n", lineEnding)),
    );
    const { usage, output } = readBody(chat, { bytes }, offsets, createUsageStrippingFilter);
    expect([usage, Buffer.compare(output, expectedBytes)]).toEqual([getExpectedUsage("openai"), 0]);
  };
  for (let offset = 0; offset < 700; offset++)
    expectStripped([offset], offset % 2 ? "\n" : "\r\n", 1);
  const anyLineEnding = fc.constantFrom("\n", "\r\n");
  await fc.assert(
    fc.property(anyOffsets, anyLineEnding, fc.constantFrom(1, 2000), expectStripped),
    {
      seed: 1,
    },
  );
});

it("estimates the text of a truncated JSON response", () => {
  const bytes = encodeBody(chat.createBody("x".repeat(4000))).slice(0, 2035);
  expect(readBody(chat, { bytes }, []).usage.output_tokens).toBe(500);
});
