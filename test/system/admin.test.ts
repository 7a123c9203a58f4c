import { readFile } from "node:fs/promises";
import { Validator } from "@seriousme/openapi-schema-validator";
import { afterAll, beforeAll, expect, it } from "vitest";
import { unstable_splitSqlQuery } from "wrangler";
import { PORTAL_ROUTES } from "../../src/api/portal-routes.ts";
import { ROUTES } from "../../src/api/routes.ts";
import { PortalClient } from "../../src/client/portal-client.ts";
import { startDeployment } from "../support/deployment.ts";
import {
  countByStatus,
  createPrepaidCustomer,
  parseRateLimitHeaders,
  runConcurrently,
  runSequentially,
} from "../support/requests.ts";

let weir;

beforeAll(async () => {
  weir = await startDeployment({ isolates: 4 });
});
afterAll(() => weir.stopServer());

async function fetchPortalOpenApi() {
  const { orgId: id } = await weir.createCustomer("free");
  const { token } = await weir.admin.call("createPortalSession", { id, body: {} });
  return new PortalClient({ url: weir.url, token }).call("getOpenApi", {});
}

it.each([
  ["admin", ROUTES, () => weir.admin.call("getOpenApi", {})],
  ["portal", PORTAL_ROUTES, fetchPortalOpenApi],
])("serves a valid OpenAPI document with every %s operation", async (_, routes, fetchDocument) => {
  const document = await fetchDocument();
  expect(await new Validator().validate(document)).toEqual({ valid: true });
  const ids = Object.values(document.paths).flatMap((path) =>
    Object.values(path).map((operation) => operation.operationId),
  );
  expect(ids.sort()).toEqual(Object.keys(routes).sort());
});

it("applies the SQL migration in docs/plans.md", async () => {
  const [, sql] = (await readFile("docs/plans.md", "utf8")).match(/```sql\n(.*?)```/s);
  const db = await weir.runtime.getD1Database("DB", "weir0");
  await db.batch(unstable_splitSqlQuery(sql).map((query) => db.prepare(query)));
  const response = await weir.sendRequest(await weir.createCustomer("business"), "/v1/exports", {
    method: "POST",
  });
  expect(parseRateLimitHeaders(response)).toMatchObject({ limit: 1200, remaining: 1190 });
});

it("usage totals match the responses to a mixed load over four isolates, with leases enabled", async () => {
  const payer = await createPrepaidCustomer(weir.admin, { balance: 300 });
  const customers = [
    payer,
    ...(await runSequentially(3, (index) =>
      weir.createCustomer(["free", "starter", "agency"][index]),
    )),
  ];
  const responses = customers.map(() => []);
  await runConcurrently(32, (worker) =>
    runSequentially(50, async (requestIndex) =>
      responses[worker % 4].push(
        await weir.sendRequest(customers[worker % 4], payer.path, {}, requestIndex),
      ),
    ),
  );
  const expected = responses.map(countByStatus).map((statusCounts, index) => ({
    admitted: statusCounts[200],
    refused: statusCounts[429] ?? 0,
    denied: statusCounts[402] ?? 0,
    would_refuse: 0,
    spend: index === 0 ? 300 : 0,
  }));
  const getReportedTotals = () =>
    Promise.all(
      customers.map(
        async ({ orgId }) => (await weir.admin.call("getUsage", { query: { org: orgId } })).totals,
      ),
    );
  await expect.poll(getReportedTotals, { timeout: 60_000, interval: 500 }).toMatchObject(expected);
});
