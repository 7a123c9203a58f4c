/** Request helpers for both in-process gateways and gateways reached over HTTP. */

export const createUniqueId = (prefix) => `${prefix}-${crypto.randomUUID().slice(0, 8)}`;

/** Parses each of `specs`: "3/10s" becomes a limit of 3 per 10 seconds, named `limit${index}`. */
export function parseLimits(...specs) {
  return specs.map((spec, index) => {
    if (typeof spec !== "string") return spec;
    const [limit, window_seconds] = spec.split(/\D+/).map(Number);
    return { name: `limit${index}`, limit, window_seconds };
  });
}

/**
 * Creates an organization with one API key. `plan` is a plan id, or the body of a plan to create.
 */
export async function createCustomer(admin, plan, { org = {}, key = {} } = {}) {
  const planId = typeof plan === "string" ? plan : createUniqueId("plan");
  if (planId !== plan) await admin.call("putPlan", { id: planId, body: plan });
  const orgId = createUniqueId("org");
  await admin.call("putOrg", { id: orgId, body: { plan: planId, ...org } });
  return { planId, orgId, ...(await createKey(admin, orgId, key)) };
}

export async function createKey(admin, orgId, body = {}) {
  const { id, secret } = await admin.call("createKey", { id: orgId, body });
  return { keyId: id, secret };
}

/** Creates an endpoint with a unique path. */
export async function createEndpoint(admin, body = {}) {
  const id = createUniqueId("endpoint");
  return admin.call("putEndpoint", { id, body: { path: `/${id}`, ...body } });
}

export const withApiKey = ({ secret }, init = {}) => ({
  ...init,
  headers: { Authorization: `Bearer ${secret}`, ...init.headers },
});

export async function runSequentially(count, task) {
  const results = [];
  for (let index = 0; index < count; index++) results.push(await task(index));
  return results;
}

export const runConcurrently = (count, task) =>
  Promise.all(Array.from({ length: count }, (_, index) => task(index)));

/** Returns the number of `responses` with each status code. */
export function countByStatus(responses) {
  const counts = {};
  for (const { status } of responses) counts[status] = (counts[status] ?? 0) + 1;
  return counts;
}

export function parseRateLimitHeaders({ headers }) {
  const [limit, remaining, reset] = ["Limit", "Remaining", "Reset"].map((name) =>
    headers.has(`RateLimit-${name}`) ? Number(headers.get(`RateLimit-${name}`)) : undefined,
  );
  return { limit, remaining, reset };
}

export const getRetryAfter = ({ headers }) => Number(headers.get("Retry-After"));

/**
 * Creates a customer with `balance`, on a plan that charges `price` for one endpoint at the
 * returned `path`.
 */
export async function createPrepaidCustomer(
  admin,
  { balance = 10, price = 3, endpoint, ...options } = {},
) {
  const { id: endpointId, path } = endpoint ?? (await createEndpoint(admin));
  const plan = { limits: parseLimits("10000/60s"), prices: { [endpointId]: price } };
  const customer = await createCustomer(admin, plan, options);
  const id = customer.orgId;
  const addCredit = (amount, reference = createUniqueId("credit")) =>
    admin.call("addCredit", { id, body: { amount, reference } });
  if (balance > 0) await addCredit(balance);
  return {
    ...customer,
    endpointId,
    path,
    addCredit,
    getTotals: () => admin.call("getBalance", { id }),
    settleHold: (hold, amount) => admin.call("settleHold", { id, hold, body: { amount } }),
    listLedger: () => Array.fromAsync(admin.listAll("listLedger", { id })),
  };
}

export const createIdempotentInit = (key, body = "{}") => ({
  method: "POST",
  headers: { "Idempotency-Key": key },
  body,
});

/**
 * Creates a customer with `balance`, on a new plan that charges `price` for a new metered endpoint.
 */
export async function createMetered(admin, { endpoint, price, balance = 1_000_000, org, ...plan }) {
  const { id: endpointId, path } = await createEndpoint(admin, endpoint);
  const prices = price === undefined ? {} : { [endpointId]: price };
  const customer = await createCustomer(admin, { limits: [], prices, ...plan }, { org });
  const id = customer.orgId;
  if (balance > 0)
    await admin.call("addCredit", { id, body: { amount: balance, reference: "first" } });
  return {
    ...customer,
    endpointId,
    path: path.replace("/*", ""),
    listLedger: () => Array.fromAsync(admin.listAll("listLedger", { id })),
    settleHold: (hold, body) => admin.call("settleHold", { id, hold, body }),
    /** Returns the customer's balance totals and each limit's usage, keyed by limit name. */
    async getState() {
      const [balances, { data }] = await Promise.all([
        admin.call("getBalance", { id }),
        admin.call("getCounters", { id }),
      ]);
      const used = Object.fromEntries(data.map(({ name, used }) => [name, used]));
      const reserved = data.reduce((sum, counter) => sum + counter.reserved, 0);
      return { ...balances, charged: balance - balances.balance, reserved, ...used };
    },
  };
}

export const createTokenLimit = (limit, unit = "tokens") => ({
  name: unit,
  limit,
  window_seconds: 600,
  unit,
  per: "org",
});

export const createConcurrencyLimit = (limit) => ({
  name: "slots",
  limit,
  concurrent: true,
  per: "org",
});

export const createPostInit = (body, headers = {}) => ({
  method: "POST",
  headers,
  body: JSON.stringify(body),
});

export const getStatuses = (responses) => responses.map(({ status }) => status);

export const withClientAddress = (address) => ({ headers: { "CF-Connecting-IP": address } });
