import { env } from "cloudflare:workers";
import { describe, expect, it } from "vitest";
import { createIsolate } from "../support/isolate.ts";

const ADMIN_CREDENTIALS = { secret: env.ADMIN_TOKEN };
const minuteLimit = { name: "minute", limit: 1, window_seconds: 60 };

const sendPutRequest = (path, body, settings) =>
  createIsolate(settings).sendRequest(ADMIN_CREDENTIALS, `/_weir/v1${path}`, {
    method: "PUT",
    body: typeof body === "string" ? body : JSON.stringify(body),
  });

it.each([
  ["/orgs/a", "{plan:", "body", "not valid JSON"],
  ["/orgs/a", [], "body", "must be an object"],
  ["/orgs/a", {}, "plan", "is required"],
  ["/orgs/a", { plna: "free" }, "plna", "not a known field"],
  ["/orgs/a", { plan: "gold" }, "plan", '"gold", which does not exist'],
  ["/orgs/a", { plan: "free", status: "paused" }, "status", "active or provisioning or suspended"],
  ["/orgs/a", { plan: "free", name: "n".repeat(201) }, "name", "at most 200 characters"],
  [
    "/orgs/a",
    { plan: "free", overrides: [{ name: "brust", limit: 1 }] },
    "overrides[0].name",
    "sustained, burst",
  ],
  [
    "/orgs/a",
    { plan: "free", overrides: [{ name: "burst", limit: 1, endpoint: "search" }] },
    "overrides[0].endpoint",
    "no budget of its own",
  ],
  [
    "/orgs/a",
    { plan: "free", overrides: [{ name: "burst", limit: 1, expires_at: "2030-01-01T00:00" }] },
    "overrides[0].expires_at",
    "with its zone",
  ],
  ["/orgs/a%0Ab", { plan: "free" }, "id", "letters, digits"],
  [`/orgs/${"a".repeat(129)}`, { plan: "free" }, "id", "at most 128"],
  ["/orgs/a?force=1", { plan: "free" }, "force", "not a known field"],
  ["/plans/a", { limits: [{ ...minuteLimit, limit: 0 }] }, "limits[0].limit", "from 1 to"],
  ["/plans/a", { limits: [{ ...minuteLimit, limit: 1.5 }] }, "limits[0].limit", "an integer"],
  [
    "/plans/a",
    { limits: [{ ...minuteLimit, window_seconds: 2_678_401 }] },
    "limits[0].window_seconds",
    "1 to 2678400",
  ],
  [
    "/plans/a",
    { limits: [{ ...minuteLimit, period: "day" }] },
    "limits[0].window_seconds",
    "must be omitted when period is set",
  ],
  ["/plans/a", { limits: [{ ...minuteLimit, burst: 1 }] }, "limits[0].burst", "not a known field"],
  ["/plans/a", { limits: [minuteLimit, minuteLimit] }, "limits[1].name", "repeats"],
  [
    "/plans/a",
    { limits: [{ ...minuteLimit, endpoint: "nope" }] },
    "limits[0].endpoint",
    "does not exist",
  ],
  [
    "/plans/a",
    { limits: Array.from({ length: 17 }, (_, index) => ({ ...minuteLimit, name: `l${index}` })) },
    "limits",
    "at most 16",
  ],
  ["/plans/a", { limits: Array(201).fill(minuteLimit) }, "limits", "at most 200"],
  ["/plans/a", { limits: [], prices: { nope: 1 } }, "prices.nope", "does not exist"],
  ["/endpoints/a", { path: "/V1/search/" }, "path", 'same requests as the endpoint "search"'],
  ["/endpoints/a", { path: "/a", method: "GET,POST" }, "method", "one method"],
  ["/endpoints/a", { path: "/a", public_plan: "nope" }, "public_plan", "does not exist"],
])("rejects an invalid PUT and names the parameter (%#)", async (path, body, param, reason) => {
  expect(await (await sendPutRequest(path, body)).json()).toMatchObject({
    status: 422,
    code: "validation_error",
    param,
    detail: expect.stringContaining(reason),
  });
});

it("formats errors according to ERROR_FORMAT", async () => {
  const { error } = await (
    await sendPutRequest("/orgs/a", {}, { ERROR_FORMAT: "envelope" })
  ).json();
  expect(error).toMatchObject({
    code: "validation_error",
    param: "plan",
    message: "plan is required.",
  });
});

it("rejects a body over the size limit", async () => {
  expect((await (await sendPutRequest("/orgs/a", " ".repeat(1_500_001))).json()).code).toBe(
    "payload_too_large",
  );
});

describe("authentication", () => {
  it.each(["", "wrong", `${env.ADMIN_TOKEN}x`])("rejects the token %j", async (secret) => {
    expect((await createIsolate().sendRequest({ secret }, "/_weir/v1/orgs")).status).toBe(401);
  });

  it("rejects a customer API key", async () => {
    const gateway = createIsolate();
    expect(
      (await gateway.sendRequest(await gateway.createCustomer("free"), "/_weir/v1/orgs")).status,
    ).toBe(401);
  });

  it.each([undefined, ""])("is disabled when ADMIN_TOKEN is %j", async (ADMIN_TOKEN) => {
    const response = await createIsolate({ ADMIN_TOKEN }).sendRequest(
      { secret: String(ADMIN_TOKEN) },
      "/_weir/v1/orgs",
    );
    expect(await response.json()).toMatchObject({
      status: 401,
      detail: expect.stringContaining("ADMIN_TOKEN"),
    });
  });
});
