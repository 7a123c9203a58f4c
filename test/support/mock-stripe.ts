/**
 * A loopback server with the part of Stripe's API that examples/stripe uses. It follows the API
 * reference: form-encoded parameters, lists newest first, idempotency keys, and error objects.
 */
import { text } from "node:stream/consumers";
import { startHttpServer } from "./deployment.ts";

export const STRIPE_SECRET_KEY = "sk_test_stand_in";
export const DECLINED_CARD = "pm_card_chargeCustomerFail";
export const PROCESSING_CARD = "pm_processing";
/** Lower than any `limit`, so that the client must paginate. */
const PAGE_SIZE = 2;
const MIN_CHARGE_CENTS = 50;

const getUnixSeconds = () => Math.floor(Date.now() / 1000);
const createError = (status, type, fields) => [status, { error: { type, ...fields } }];
const createInvalidRequestError = (message, code) =>
  createError(400, "invalid_request_error", { message, code });

/** Parses `a[b][0]=c` into nested objects. */
function parseForm(form) {
  const params = {};
  for (const [name, value] of new URLSearchParams(form)) {
    const keys = name.match(/[^[\]]+/g);
    const parent = keys.slice(0, -1).reduce((object, key) => (object[key] ??= {}), params);
    parent[keys.at(-1)] = value;
  }
  return params;
}

export async function startMockStripeServer() {
  const objects = new Map();
  const idempotentResults = new Map();
  const events = [];
  let failure;

  function createObject(prefix, object, fields) {
    const id = `${prefix}_${objects.size + 1}`;
    objects.set(id, { id, object, created: getUnixSeconds(), metadata: {}, ...fields });
    return objects.get(id);
  }
  function emitEvent(type, object) {
    const data = { object: structuredClone(object) };
    events.push({ id: `evt_${events.length + 1}`, object: "event", type, data });
    return object;
  }
  const listObjects = (kind, customerId) =>
    [...objects.values()]
      .filter(({ object, customer }) => object === kind && customer === customerId)
      .reverse();

  function createListPage(kind, { customer, status, created, starting_after }) {
    const matches = listObjects(kind, customer).filter(
      (item) =>
        item.created >= Number(created?.gte ?? 0) &&
        (status === "all" || item.status !== "canceled" || kind !== "subscription"),
    );
    const data = matches.slice(matches.findIndex(({ id }) => id === starting_after) + 1);
    return [
      200,
      { object: "list", data: data.slice(0, PAGE_SIZE), has_more: data.length > PAGE_SIZE },
    ];
  }

  function createPaymentIntent({ amount, payment_method, confirm, off_session, ...fields }) {
    if (!/^\d+$/.test(amount)) return createInvalidRequestError(`Invalid integer: ${amount}`);
    if (amount < MIN_CHARGE_CENTS)
      return createInvalidRequestError("Amount must be at least $0.50 usd", "amount_too_small");
    const payment = createObject("pi", "payment_intent", {
      ...fields,
      amount: Number(amount),
      amount_received: 0,
      status: "requires_confirmation",
    });
    if (confirm !== "true") return [200, payment];
    if (off_session !== "true") return [200, Object.assign(payment, { status: "requires_action" })];
    if (payment_method === PROCESSING_CARD)
      return [200, Object.assign(payment, { status: "processing" })];
    if (payment_method !== DECLINED_CARD) return [200, completePayment(payment)];
    const error = {
      code: "card_declined",
      message: "Your card was declined.",
      payment_method: { id: payment_method },
    };
    Object.assign(payment, { status: "requires_payment_method", last_payment_error: error });
    return createError(402, "card_error", error);
  }
  function completePayment(payment) {
    Object.assign(payment, { status: "succeeded", amount_received: payment.amount });
    return emitEvent("payment_intent.succeeded", payment);
  }

  function editDraft(id, applyEdit) {
    const invoice = objects.get(id);
    if (invoice.status !== "draft")
      return createInvalidRequestError(`Invoice ${id} is not a draft.`, "invoice_not_editable");
    applyEdit(invoice);
    return [200, invoice];
  }

  const routes = {
    "POST /v1/customers": (params) => [
      200,
      createObject("cus", "customer", {
        invoice_settings: { default_payment_method: null },
        ...params,
      }),
    ],
    "GET /v1/customers/:id": (_, id) => [200, objects.get(id)],
    "POST /v1/checkout/sessions": (params) => {
      const session = createObject("cs", "checkout.session", params);
      return [200, Object.assign(session, { url: `${server.url}/pay/${session.id}` })];
    },
    "GET /v1/subscriptions": (params) => createListPage("subscription", params),
    "GET /v1/invoices": (params) => createListPage("invoice", params),
    "GET /v1/payment_intents": (params) => createListPage("payment_intent", params),
    "POST /v1/payment_intents": createPaymentIntent,
    "POST /v1/invoices": (params) => {
      const fields = {
        status: "draft",
        attempt_count: 0,
        total: 0,
        lines: { object: "list", data: [] },
      };
      return [
        200,
        emitEvent("invoice.created", createObject("in", "invoice", { ...params, ...fields })),
      ];
    },
    "POST /v1/invoices/:id/add_lines": ({ lines }, id) =>
      editDraft(id, (invoice) => {
        for (const line of Object.values(lines)) {
          invoice.lines.data.push({ ...line, amount: Number(line.amount) });
          invoice.total += Number(line.amount);
        }
      }),
    "POST /v1/invoices/:id/finalize": ({ auto_advance }, id) =>
      editDraft(id, (invoice) =>
        emitEvent(
          "invoice.finalized",
          Object.assign(invoice, { status: "open", auto_advance: auto_advance === "true" }),
        ),
      ),
  };

  function executeRequest({ method, headers }, { pathname, search }, body) {
    if (headers.authorization !== `Bearer ${STRIPE_SECRET_KEY}`)
      return createError(401, "invalid_request_error", { message: "Invalid API Key provided." });
    const [id] = pathname.match(/[a-z]+_\d+/) ?? [];
    const handleRoute = routes[`${method} ${id ? pathname.replace(id, ":id") : pathname}`];
    if (!handleRoute || (id && !objects.has(id)))
      return createError(404, "invalid_request_error", { message: `Not found: ${pathname}` });
    const key = headers["idempotency-key"];
    const saved = idempotentResults.get(key);
    if (saved)
      return saved.request === pathname + body
        ? saved.result
        : createError(400, "idempotency_error", {
            message: `Key ${key} was used with other parameters.`,
          });
    const result = structuredClone(handleRoute(parseForm(body || search), id));
    if (key) idempotentResults.set(key, { request: pathname + body, result });
    return result;
  }

  const server = await startHttpServer(async (request, response) => {
    const url = new URL(request.url, server.url);
    let [status, body] = executeRequest(request, url, await text(request));
    if (request.method === "POST" && url.pathname.endsWith(failure)) {
      failure = undefined;
      [status, body] = createError(500, "api_error", { message: "The response was lost." });
    }
    response.writeHead(status, {
      "Content-Type": "application/json",
      "Stripe-Should-Retry": "false",
    });
    response.end(JSON.stringify(body));
  });

  return {
    ...server,
    objects,
    events,
    listObjects,
    completePayment,
    pruneIdempotencyKeys: () => idempotentResults.clear(),
    /** The next POST whose path ends with `pathSuffix` takes effect, and responds with 500. */
    failNextResponse(pathSuffix) {
      failure = pathSuffix;
    },
    /** Changes `object` as Stripe or its Dashboard would, and emits the event `type`. */
    updateObject: (type, object, fields) => emitEvent(type, Object.assign(object, fields)),
    createPrice: (metadata) => createObject("price", "price", { metadata }),
    /** Pays for the Checkout Session at `url`. As in Stripe, the card is saved on the subscription. */
    completeCheckout(url, fields) {
      const { customer, line_items, subscription_data } = objects.get(url.split("/").at(-1));
      const subscription = createObject("sub", "subscription", {
        customer,
        metadata: subscription_data?.metadata ?? {},
        items: { object: "list", data: [{ price: objects.get(line_items[0].price) }] },
        status: "active",
        billing_cycle_anchor: getUnixSeconds(),
        default_payment_method: "pm_card_visa",
        ...fields,
      });
      return emitEvent("customer.subscription.created", subscription);
    },
    /** Makes one automatic payment attempt. */
    collectInvoice(invoice) {
      if (invoice.status !== "open" || !invoice.auto_advance)
        throw new Error(`Invoice ${invoice.id} is not being collected.`);
      const card =
        invoice.default_payment_method ??
        objects.get(invoice.customer).invoice_settings.default_payment_method;
      invoice.attempt_count++;
      if (!card || card === DECLINED_CARD) return emitEvent("invoice.payment_failed", invoice);
      return emitEvent("invoice.paid", Object.assign(invoice, { status: "paid" }));
    },
  };
}
