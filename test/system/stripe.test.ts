import * as fc from "fast-check";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { parse } from "yaml";
import { computeInvoiceCents } from "../../examples/stripe/src/money.ts";
import { addEntry, createFirstStatement, toStatementView } from "../../src/account/statement.ts";
import { WeirClient } from "../../src/client/index.ts";
import { DECLINED_CARD, PROCESSING_CARD } from "../support/mock-stripe.ts";
import { createKey, createUniqueId, runSequentially } from "../support/requests.ts";
import { loadGuide, startStripeExample } from "../support/stripe-example.ts";

let example, standIn, admin, guide;

beforeAll(async () => {
  [example, guide] = await Promise.all([startStripeExample(), loadGuide()]);
  ({ standIn } = example);
  ({ admin } = example.weir);
  await admin.call("applyPolicy", { body: parse(guide.policy) });
  await admin.call("putPlan", { id: "large", body: { limits: [] } });
});
afterAll(() => example?.stopServer());

/** Delivers Stripe's pending events newest first, each twice concurrently. */
async function deliverEvents(events = standIn.events.splice(0)) {
  for (const event of events.toReversed())
    expect(await Promise.all([event, event].map((copy) => example.sendStripeEvent(copy)))).toEqual([
      204, 204,
    ]);
  return events;
}

async function createSubscriber(subscriptionFields) {
  const account = { id: createUniqueId("org"), email: "billing@example.com" };
  const price = standIn.createPrice({ weir_plan: "team" });
  const url = await guide.createCheckoutUrl(example.stripe, account, price.id);
  const subscription = standIn.completeCheckout(url, subscriptionFields);
  const { id, stripeCustomerId: customerId } = account;
  return {
    id,
    account,
    subscription,
    creationEvents: await deliverEvents(),
    customer: standIn.objects.get(customerId),
    getOrg: () => admin.call("getOrg", { id }),
    getBalance: async () => (await admin.call("getBalance", { id })).balance,
    listInvoices: () => standIn.listObjects("invoice", customerId),
    listPayments: () => standIn.listObjects("payment_intent", customerId),
    updateSubscription: (fields) =>
      standIn.updateObject("customer.subscription.updated", subscription, fields),
    sendStatement: (statement) =>
      example.sendWeirEvent(`msg_${statement.id}`, "statement.closed", { org: id, statement }),
    sendRecharge: (name, amount) =>
      example.sendWeirEvent(`msg_${id}_${name}`, "balance.low", { org: id, amount }),
  };
}

/** Returns the statement that the gateway's own code computes from `entries`. */
function closeStatement(id, openingBalance, entries) {
  const previousEntry = { lastId: 0, balance: openingBalance };
  const statement = { ...createFirstStatement("month", Date.UTC(2030, id), previousEntry), id };
  for (const entry of entries)
    addEntry(statement, { id: 1, at: 0, ...entry, balance: statement.balance + entry.amount });
  return toStatementView(statement, "closed");
}
const createCharge = (cost, fields) => ({
  kind: "charge",
  endpoint: "search",
  amount: -cost,
  ...fields,
});

const waitForWebhook = (type, org) =>
  vi.waitUntil(
    () => example.webhooks.find(({ event }) => event.type === type && event.data.org === org),
    { timeout: 60_000 },
  );

describe("the guide", () => {
  /** The billing period must end after the requests, so a slow run retries with a longer one. */
  async function createUsage(periodSeconds = 2) {
    const anchor = Math.ceil(Date.now() / 1000) + periodSeconds;
    const subscriber = await createSubscriber({ billing_cycle_anchor: anchor });
    const key = await createKey(admin, subscriber.id);
    await runSequentially(5, () => example.weir.sendRequest(key, "/v1/search"));
    const isInPeriod = Date.now() < anchor * 1000;
    return isInPeriod || periodSeconds > 16 ? subscriber : createUsage(periodSeconds * 2);
  }

  it("goes from Checkout to a paid invoice, with at most 30 lines of the user's code", async () => {
    expect(guide.code.split("\n").length).toBeLessThanOrEqual(30);
    const subscriber = await createUsage();
    const webhook = await waitForWebhook("statement.closed", subscriber.id);
    expect(await example.postWebhook("/weir", webhook)).toBe(204);
    const [invoice] = subscriber.listInvoices();
    expect(invoice).toMatchObject({
      total: 75,
      currency: "usd",
      lines: { data: [{ description: "search: 5 requests" }] },
    });
    standIn.collectInvoice(invoice);
    await deliverEvents();
    expect(invoice.status).toBe("paid");
    expect(await subscriber.getBalance()).toBe(-7500);
  });

  it("links to the portal once the organization exists", async () => {
    const weir = new WeirClient({
      url: example.weir.url,
      token: await example.createToken("signup"),
    });
    expect(await guide.createPortalUrl(weir, { id: "unknown" })).toBeUndefined();
    const { account } = await createSubscriber();
    expect(await guide.createPortalUrl(weir, account)).toContain("/_weir/portal");
  });
});

describe("subscriptions", () => {
  it("sets the latest plan and anchor, whatever the order of events", async () => {
    const subscriber = await createSubscriber();
    expect(await subscriber.getOrg()).toMatchObject({ plan: "team", status: "active" });
    subscriber.updateSubscription({ status: "past_due" });
    subscriber.updateSubscription({
      status: "active",
      billing_cycle_anchor: Date.UTC(2030, 0, 31, 9) / 1000,
      items: { data: [{ price: standIn.createPrice({ weir_plan: "large" }) }] },
    });
    await deliverEvents();
    await deliverEvents(subscriber.creationEvents);
    expect(await subscriber.getOrg()).toMatchObject({
      plan: "large",
      status: "active",
      billing_anchor: "2030-01-31T09:00:00.000Z",
    });
  });

  it("ends its own suspension, but not an operator's", async () => {
    const subscriber = await createSubscriber();
    async function syncStatus(status) {
      subscriber.updateSubscription({ status });
      await deliverEvents();
      return (await subscriber.getOrg()).status;
    }
    expect([await syncStatus("past_due"), await syncStatus("active")]).toEqual([
      "suspended",
      "active",
    ]);
    await admin.call("patchOrg", { id: subscriber.id, body: { status: "suspended" } });
    expect([await syncStatus("past_due"), await syncStatus("active")]).toEqual([
      "suspended",
      "suspended",
    ]);
  });

  it("resumes on a new subscription, and does not recreate a deleted organization", async () => {
    const subscriber = await createSubscriber();
    subscriber.updateSubscription({ status: "canceled" });
    const cancellationEvents = await deliverEvents();
    expect((await subscriber.getOrg()).status).toBe("suspended");
    const price = standIn.createPrice({ weir_plan: "large" });
    const subscription = standIn.completeCheckout(
      await guide.createCheckoutUrl(example.stripe, subscriber.account, price.id),
    );
    await deliverEvents();
    await deliverEvents(cancellationEvents);
    expect(await subscriber.getOrg()).toMatchObject({ plan: "large", status: "active" });

    standIn.updateObject("customer.subscription.deleted", subscription, { status: "canceled" });
    await admin.call("deleteOrg", { id: subscriber.id });
    await deliverEvents();
    await deliverEvents(subscriber.creationEvents);
    expect(await admin.find("getOrg", subscriber.id)).toBeUndefined();
  });

  it("rejects a wrong or expired signature", async () => {
    const subscriber = await createSubscriber();
    subscriber.updateSubscription({ status: "canceled" });
    const [event] = standIn.events.splice(0);
    const recharge = { org: subscriber.id, amount: 5e6 };
    const statuses = await Promise.all([
      example.sendStripeEvent(event, { secret: "whsec_other" }),
      example.sendStripeEvent(event, { timestamp: 1 }),
      example.postWebhook("/stripe", { body: JSON.stringify(event) }),
      example.sendWeirEvent("msg_1", "balance.low", recharge, `whsec_${"C".repeat(32)}`),
    ]);
    expect(statuses).toEqual([400, 400, 400, 400]);
    expect([(await subscriber.getOrg()).status, subscriber.listPayments()]).toEqual(["active", []]);
  });
});

describe("invoices", () => {
  it("creates one for each statement, despite lost responses, repeats and pruned keys", async () => {
    const subscriber = await createSubscriber();
    const first = closeStatement(1, 1e6, [
      createCharge(3e6, { allowance: 7e6 }),
      createCharge(1_006_000, { endpoint: "export" }),
    ]);
    for (const pathSuffix of ["/invoices", "/add_lines", "/finalize"]) {
      standIn.failNextResponse(pathSuffix);
      expect(await subscriber.sendStatement(first)).toBe(500);
      standIn.pruneIdempotencyKeys();
    }
    const second = closeStatement(2, first.closing_balance, [createCharge(2_006_000)]);
    const third = closeStatement(3, second.closing_balance, []);
    const fourth = closeStatement(4, third.closing_balance, [createCharge(1e6)]);
    const statuses = await Promise.all(
      [fourth, third, second, second, second].map(subscriber.sendStatement),
    );
    expect(statuses).toEqual([204, 204, 204, 204, 204]);
    standIn.pruneIdempotencyKeys();
    expect(await subscriber.sendStatement(first)).toBe(204);

    const invoices = subscriber.listInvoices().toSorted((left, right) => right.total - left.total);
    expect(invoices.map(({ status, total }) => [status, total])).toEqual([
      ["open", 300],
      ["open", 201],
      ["open", 100],
    ]);
    expect(invoices[0].lines.data.map(({ description, amount }) => [description, amount])).toEqual([
      ["search: 1 request, less the allowance", 300],
      ["export: 1 request", 100],
      ["Credits, adjustments and rounding", -100],
    ]);
  });

  it.for(["paid", "void"])(
    "suspends on a failed payment, and credits once when %s",
    async (status) => {
      const subscriber = await createSubscriber({ default_payment_method: DECLINED_CARD });
      await subscriber.sendStatement(closeStatement(1, 0, [createCharge(2e6)]));
      const [invoice] = subscriber.listInvoices();
      standIn.collectInvoice(invoice);
      const failureEvents = await deliverEvents();
      expect([(await subscriber.getOrg()).status, await subscriber.getBalance()]).toEqual([
        "suspended",
        0,
      ]);
      const type = status === "paid" ? "invoice.paid" : "invoice.voided";
      standIn.updateObject(type, invoice, { status, amount_paid: 240 });
      await deliverEvents();
      await deliverEvents(failureEvents);
      expect([(await subscriber.getOrg()).status, await subscriber.getBalance()]).toEqual([
        "active",
        2e6,
      ]);
    },
  );

  it("invoices all usage to within a cent, whenever invoices are paid", () => {
    const periods = fc.array(fc.record({ usage: fc.nat(50_000), isPaymentPosted: fc.boolean() }), {
      maxLength: 24,
    });
    const property = fc.property(periods, (history) => {
      let [balance, totalUsage, invoicedCents, paidCents] = [0, 0, 0, 0];
      for (const { usage, isPaymentPosted } of history) {
        const paymentCents = isPaymentPosted ? invoicedCents - paidCents : 0;
        const payment = { kind: "credit", amount: paymentCents * 10_000 };
        const statement = closeStatement(1, balance, [payment, createCharge(usage)]);
        balance = statement.closing_balance;
        totalUsage += usage;
        paidCents += paymentCents;
        invoicedCents += computeInvoiceCents(statement);
        expect(invoicedCents).toBe(Math.floor(totalUsage / 10_000));
      }
    });
    fc.assert(property, { seed: 1 });
  });
});

describe("recharges", () => {
  it("charges once for balance.low, despite a lost response, repeats and pruned keys", async () => {
    const subscriber = await createSubscriber();
    const body = { credit_limit: 0, auto_recharge: { threshold: 1e6, amount: 5_001_000 } };
    await admin.call("patchOrg", { id: subscriber.id, body });
    await example.weir.sendRequest(await createKey(admin, subscriber.id), "/v1/search");
    const webhook = await waitForWebhook("balance.low", subscriber.id);
    standIn.failNextResponse("/payment_intents");
    expect(await example.postWebhook("/weir", webhook)).toBe(500);
    standIn.pruneIdempotencyKeys();
    expect(await example.postWebhook("/weir", webhook)).toBe(204);
    await deliverEvents();
    expect(subscriber.listPayments()).toMatchObject([{ amount: 501, status: "succeeded" }]);
    expect(await subscriber.getBalance()).toBe(5_010_000);

    await Promise.all([1, 2, 3].map(() => subscriber.sendRecharge("concurrent", 1e6)));
    expect([subscriber.listPayments().length, await subscriber.getBalance()]).toEqual([
      2, 6_010_000,
    ]);
  });

  it("does not retry a declined card, and charges its replacement", async () => {
    const subscriber = await createSubscriber({ default_payment_method: DECLINED_CARD });
    for (const name of ["first", "second"])
      expect(await subscriber.sendRecharge(name, 5e6)).toBe(204);
    expect([subscriber.listPayments().length, await subscriber.getBalance()]).toEqual([1, 0]);
    subscriber.customer.invoice_settings.default_payment_method = "pm_card_visa";
    expect(await subscriber.sendRecharge("under-minimum", 100_000)).toBe(204);
    await subscriber.sendRecharge("third", 5e6);
    expect([subscriber.listPayments().length, await subscriber.getBalance()]).toEqual([2, 5e6]);
  });

  it("starts no payment while one is processing, and credits that when it succeeds", async () => {
    const subscriber = await createSubscriber({ default_payment_method: PROCESSING_CARD });
    for (const name of ["first", "second"]) await subscriber.sendRecharge(name, 5e6);
    expect([subscriber.listPayments().length, await subscriber.getBalance()]).toEqual([1, 0]);
    standIn.completePayment(subscriber.listPayments()[0]);
    await deliverEvents();
    expect(await subscriber.getBalance()).toBe(5e6);
  });
});
