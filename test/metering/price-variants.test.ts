/** Price variants: validation, storage, the hold, and the charge for what the response reports. */
import * as fc from "fast-check";
import { expect, it } from "vitest";
import { resolveOptions } from "../../src/policy/price-variants.ts";
import { computeHoldAmount } from "../../src/policy/prices.ts";
import { priceUsage } from "../../src/policy/usage-charge.ts";
import { createIsolate } from "../support/isolate.ts";
import { createMetered, createPostInit, createUniqueId } from "../support/requests.ts";

/** Each output token costs `millionths`, and input is free. */
const createRate = (millionths) => ({ per_million: { output_tokens: millionths * 1e6 } });
const createVariant = (when, millionths) => ({ when, ...createRate(millionths) });
const PRICE = {
  ...createRate(10),
  variants: [
    createVariant({ speed: "fast" }, 60),
    createVariant({ service_tier: "priority" }, 20),
    createVariant({ service_tier: "flex" }, 5),
    createVariant({ input_tokens_above: 1000 }, 15),
  ],
};

async function setUpGateway(createResponse, { meter = "anthropic", ...terms } = {}) {
  const gateway = createIsolate(undefined, createResponse);
  const customer = await createMetered(gateway.admin, {
    endpoint: { path: `/${createUniqueId("ai")}/*`, meter },
    price: PRICE,
    ...terms,
  });
  async function sendRequest(options = {}, path = "/v1/messages") {
    const init = createPostInit({ model: "m", max_tokens: 100, ...options });
    const response = await gateway.sendRequest(customer, customer.path + path, init);
    const body = await response.text();
    await gateway.waitForBackgroundTasks();
    return { status: response.status, body, ...(await customer.getState()) };
  }
  return { gateway, customer, sendRequest };
}

const createUsageResponse = (usage) => () =>
  Response.json({ usage: { input_tokens: 10, output_tokens: 100, ...usage } });

it.each([
  [{}, {}, 1000],
  [{}, { service_tier: "priority" }, 2000],
  [{ service_tier: "priority" }, { service_tier: "standard" }, 1000],
  [{ service_tier: "PRIORITY" }, {}, 2000],
  [{ service_tier: "fast" }, { service_tier: "priority" }, 2000],
  [{ service_tier: "flex" }, { service_tier: "flex" }, 500],
  [{ service_tier: "flex" }, {}, 1000],
  [{ speed: "fast" }, { speed: "fast", service_tier: "priority" }, 6000],
  [{}, { input_tokens: 1000 }, 1000],
  [{}, { input_tokens: 1, cache_read_input_tokens: 1000 }, 1500],
])("charges a request with %j and a report with %j", async (options, usage, charged) => {
  const { sendRequest } = await setUpGateway(createUsageResponse(usage));
  expect(await sendRequest(options)).toMatchObject({ status: 200, charged, held: 0 });
});

it.each([
  ["anthropic", "/v1/messages", { speed: "fast" }, "speed"],
  ["openai", "/v1/chat/completions", { service_tier: "priority" }, "service_tier"],
  ["openai", "/v1/responses", { service_tier: "ultrafast" }, "service_tier"],
  ["bedrock", "/model/m/converse", { serviceTier: { type: "priority" } }, "serviceTier.type"],
])("rejects an unpriced premium option: %s %s %j", async (meter, path, options, field) => {
  const price = { ...PRICE, models: { m: createRate(10) } };
  const { sendRequest } = await setUpGateway(createUsageResponse(), { meter, price });
  const result = await sendRequest(options, path);
  expect(result).toMatchObject({ status: 422, charged: 0, held: 0 });
  expect(JSON.parse(result.body).detail).toContain(`${field} "`);
});

it("admits non-premium tiers with no variant, and any tier with no price", async () => {
  const priced = await setUpGateway(createUsageResponse(), { price: createRate(10) });
  for (const service_tier of ["auto", "default", "standard_only", "flex"])
    expect(await priced.sendRequest({ service_tier })).toMatchObject({ status: 200 });
  const unpriced = await setUpGateway(createUsageResponse(), { price: undefined });
  expect(await unpriced.sendRequest({ speed: "fast" })).toMatchObject({ status: 200 });
});

it.each([
  [{}, 2000],
  [{ service_tier: "standard_only" }, 1000],
  [{ service_tier: "flex" }, 1000],
  [{ speed: "fast" }, 6000],
  [{ service_tier: "default", system: "word ".repeat(1000) }, 1500],
  [{ service_tier: "default", container: "stored" }, 1500],
])("holds the most expensive variant that can apply, case %#", async (options, amount) => {
  const { sendRequest } = await setUpGateway(createUsageResponse(), { balance: 500 });
  const { status, body } = await sendRequest(options);
  expect([status, JSON.parse(body).amount_needed]).toEqual([402, amount - 500]);
  expect(body).toContain(`max_tokens of ${Math.floor(50_000 / amount)} or lower`);
});

it("never charges more than the hold for usage within the reservation", () => {
  const pickOptional = (...values) => fc.constantFrom(undefined, ...values);
  const options = { service_tier: pickOptional("priority", "flex"), speed: pickOptional("fast") };
  const when = fc.record({ ...options, input_tokens_above: pickOptional(0, 50, 99, 500) });
  const variants = fc.array(fc.tuple(when, fc.nat(99)).map((args) => createVariant(...args)));
  const property = fc.property(
    variants,
    fc.record(options),
    fc.record(options),
    fc.nat(100),
    (rateVariants, requested, preferred, inputTokens) => {
      const rate = { ...createRate(10), variants: rateVariants };
      const reported = {
        service_tier: preferred.service_tier
          ? (requested.service_tier ?? preferred.service_tier)
          : "standard",
        speed: preferred.speed ? requested.speed : "standard",
      };
      const usage = { input_tokens: inputTokens, output_tokens: 1 };
      expect(
        priceUsage(rate, usage, resolveOptions(requested, reported)).charge,
      ).toBeLessThanOrEqual(computeHoldAmount(rate, { ...usage, input_tokens: 100 }, requested));
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

const ADVISOR_USAGE = {
  iterations: [
    { type: "message", input_tokens: 10, output_tokens: 100 },
    { type: "advisor_message", model: "large", input_tokens: 20, output_tokens: 7 },
    { type: "advisor_message", model: "large", input_tokens: 20, output_tokens: 3 },
  ],
};

it.each([
  ["its own price", { large: { call: 9, ...createRate(50) } }, 1501],
  [
    "its own variant",
    { large: { ...PRICE, variants: [createVariant({ input_tokens_above: 30 }, 70)] } },
    1701,
  ],
  ["the requested model's price if it has none", {}, 1101],
])("charges a second model's tokens at %s", async (_, models, charged) => {
  const price = { models: { m: { call: 1, ...createRate(10) }, ...models } };
  const { sendRequest } = await setUpGateway(createUsageResponse(ADVISOR_USAGE), { price });
  expect(await sendRequest()).toMatchObject({ charged });
});

it.each([
  [{ service_tier: "priority" }, {}, 200],
  [{ service_tier: "priority" }, { service_tier: "default" }, 100],
  [{}, { usage: { input_tokens: 1001, output_tokens: 10 } }, 150],
])("settles a job with %j by usage and %j", async (options, settlement, charged) => {
  const { gateway, customer, sendRequest } = await setUpGateway(
    () => new Response("{}", { status: 202 }),
  );
  await sendRequest(options);
  const { data } = await gateway.admin.call("listHolds", { id: customer.orgId });
  const body = { usage: { output_tokens: 10 }, ...settlement };
  expect(await customer.settleHold(data[0].id, body)).toMatchObject({ charged });
});

it("records the variant and the second model in the ledger", async () => {
  const usage = { ...ADVISOR_USAGE, service_tier: "priority" };
  const price = { ...PRICE, models: { large: createRate(50) } };
  const { customer, sendRequest } = await setUpGateway(createUsageResponse(usage), { price });
  await sendRequest();
  const [entry] = await customer.listLedger();
  expect(entry).toMatchObject({
    amount: -2500,
    usage: { input_tokens: 50, output_tokens: 110 },
    pricing: {
      variant: { service_tier: "priority" },
      secondary_models: [{ model: "large", usage: { input_tokens: 40, output_tokens: 10 } }],
    },
  });
});

it("shows stored variants in /_weir/me, including a base price of 0", async () => {
  const variants = [{ when: { speed: "fast" }, call: 0 }];
  const price = { call: 0, variants, models: { m: PRICE } };
  const { gateway, customer } = await setUpGateway(createUsageResponse(), { price });
  const response = await gateway.sendRequest(customer, "/_weir/me");
  expect((await response.json()).prices).toEqual({ [customer.endpointId]: price });
});

it.each([
  [{ variants: PRICE.variants }, "needs call or per_million beside it"],
  [{ call: 1, variants: [{ when: {}, call: 1 }] }, "must have service_tier"],
  [{ call: 1, variants: [{ when: { speed: "fast" } }] }, "must have call or per_million"],
  [{ call: 1, variants: [{ when: { service_tier: "auto" }, call: 1 }] }, "a response reports"],
  [{ call: 1, variants: [{ when: { speed: "fast" }, per_million: { rows: 1 } }] }, "is for rows"],
  [
    { call: 1, variants: [100, 200].map((size) => createVariant({ input_tokens_above: size }, 1)) },
    "never applies",
  ],
])("rejects the price %j", async (price, message) => {
  await expect(setUpGateway(createUsageResponse(), { price })).rejects.toThrow(message);
});
