/**
 * Input and output schemas of each portal operation. Every response is parsed with its `result`,
 * which removes the fields that are for the operator only.
 */
import * as z from "zod";
import { ledgerQuery } from "./billing.ts";
import { rotateBody } from "./customers.ts";
import { USAGE_COUNTS } from "./enums.ts";
import { counterQuery, usageQuery } from "./insight.ts";
import type { Operation } from "./operations.ts";
import { createPageSchema, historyQuery, searchQuery } from "./paging.ts";
import * as portal from "./portal.ts";
import type { PortalOperationName } from "./portal-routes.ts";
import { requestQuery } from "./requests.ts";
import { statement } from "./statements.ts";

const keyWithSecret = portal.customerKey.extend({ secret: z.string() });

export const PORTAL_OPERATIONS = {
  getBranding: { result: portal.branding },
  exchangeLink: { result: portal.sessionToken },
  getSession: { result: portal.session },
  endSession: {},
  getOpenApi: { result: z.looseObject({ openapi: z.string() }) },

  getLimits: { query: counterQuery, result: portal.limits },
  getUsage: {
    query: usageQuery.omit({ org: true, origin: true }).extend({
      // The names of origins are for the operator only.
      by: usageQuery.shape.by.refine((by) => !by?.includes("origin"), "must not include origin"),
      top: z.enum(USAGE_COUNTS).exclude(["would_refuse"]).optional(),
    }),
    result: portal.usage,
  },
  listRequests: {
    query: requestQuery.omit({ org: true }),
    result: createPageSchema(portal.request),
  },
  getRequest: { result: portal.request },

  getBalance: { result: portal.customerBalance },
  listLedger: { query: ledgerQuery, result: createPageSchema(portal.customerLedgerEntry) },
  listStatements: { query: historyQuery, result: createPageSchema(statement) },
  setAutoRecharge: {
    body: portal.autoRechargeBody,
    result: z.object(portal.autoRechargeBody.shape),
  },

  listKeys: { query: searchQuery, result: createPageSchema(portal.customerKey) },
  getKey: { result: portal.customerKey },
  createKey: { body: portal.newKey, result: keyWithSecret, status: 201 },
  patchKey: { body: portal.keyEdit, result: portal.customerKey },
  rotateKey: { body: rotateBody, result: keyWithSecret },
  revokeKey: { result: portal.customerKey },

  listLimitRequests: { query: historyQuery, result: createPageSchema(portal.customerLimitRequest) },
  createLimitRequest: {
    body: portal.limitRequestBody,
    result: portal.customerLimitRequest,
    status: 201,
  },
} satisfies Record<PortalOperationName, Operation>;

export type PortalSchema<Name extends PortalOperationName, Key extends keyof Operation> =
  (typeof PORTAL_OPERATIONS)[Name] extends Record<Key, infer Schema extends z.ZodType>
    ? Schema
    : z.ZodUndefined;

export type PortalResult<Name extends PortalOperationName> = z.output<PortalSchema<Name, "result">>;
