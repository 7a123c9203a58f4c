/** Schemas for the request log. */

import * as z from "zod";
import { ERROR_CATALOGUE, type ErrorCode } from "../http/catalogue.ts";
import { REQUEST_ID_PATTERN } from "../http/request-id.ts";
import { time } from "../policy/schemas.ts";
import { ledgerEntry } from "./billing.ts";
import { pageQuery } from "./paging.ts";

const filterValue = z.string().min(1).max(1000).optional();

export const requestQuery = pageQuery.extend({
  cursor: z
    .string()
    .regex(REQUEST_ID_PATTERN, "must be the previous page's next_cursor")
    .optional(),
  org: filterValue,
  key: filterValue,
  endpoint: filterValue,
  status: z.coerce.number<number>().int().min(100).max(599).optional(),
  code: z.enum(Object.keys(ERROR_CATALOGUE) as ErrorCode[]).optional(),
  from: time.optional().describe("Inclusive."),
  to: time.optional().describe("Exclusive."),
});

const link = z.string().nullable();

export const requestEntry = z
  .object({
    id: z.string(),
    at: z.string().describe("When the request arrived."),
    org: z.string().nullable().describe("Null if no caller was identified."),
    key: z.string().nullable(),
    endpoint: z.string().nullable().describe("Null for a path that no endpoint lists."),
    method: z.string(),
    path: z.string().describe("The first 256 characters, without the query string."),
    status: z.int(),
    code: z.string().nullable().describe("Weir's error code. Null for the origin's response."),
    limit: z.string().nullable().describe("The limit that rejected the request."),
    latency_ms: z.int().describe("Until the response's headers were sent."),
    charge: z.int().nullable().describe("In millionths. Null if the request had no price."),
    usage: z.record(z.string(), z.int()).nullable(),
    replayed: z.boolean().describe("The response was replayed for an Idempotency-Key."),
    stream: z
      .enum(["completed", "failed", "disconnected"])
      .nullable()
      .describe("How a streamed response body ended."),
    explanation: z.string().describe("What happened, in words."),
    links: z
      .object({ org: link, key: link, endpoint: link, limit: link, ledger: link })
      .describe("Paths in this API. `limit` gives the live counters."),
  })
  .meta({ id: "Request" });

export const requestDetails = requestEntry.extend({
  ledger_entry: ledgerEntry.nullable().describe("Null if there is none, or it cannot be read."),
});

export type RequestQuery = z.infer<typeof requestQuery>;
export type RequestEntry = z.infer<typeof requestEntry>;
