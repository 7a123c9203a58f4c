import { getAccountStub } from "./isolate.ts";
import { createUniqueId } from "./requests.ts";

/** `prices` has the price of each position. The last one applies to all later positions. */
const toTiers = (prices) =>
  prices.map((call, index) => (index < prices.length - 1 ? { up_to: index + 1, call } : { call }));

/** Calls a new Account object directly. Edits of the returned `config` apply to the next call. */
export function createAccountDriver(terms) {
  const orgId = createUniqueId("org");
  const config = { id: orgId, recharge: null, openingBalance: null, months: "month", ...terms };
  const getAccount = () => getAccountStub({ orgId });
  const applyOperation = async (operation) =>
    (await getAccount().applyV2(config, [operation], 1))[0];
  const commitHold = ({ requestId, holdId }, hold) =>
    applyOperation({ commit: { requestId, hold: { id: holdId, ...hold } } });
  let requestCount = 0;
  /** A single price is a flat price, with no tiers. */
  async function reserveRequest(prices, endpoint = "work") {
    const [requestId, holdId] = [`req_${++requestCount}`, `hold_${requestCount}_a`];
    const amount = Math.max(...prices);
    const tiers = prices.length > 1 ? toTiers(prices) : undefined;
    const price = { holdId, amount, keyId: "key", endpoint, dailyCap: null, tiers };
    const { reserved } = await applyOperation({ reserve: { requestId, timeoutMs: 1000, price } });
    return { requestId, holdId, endpoint, amount, step: reserved.step };
  }
  return {
    config,
    getAccount,
    commitHold,
    reserveRequest,
    async chargeRequest(prices) {
      const request = await reserveRequest(prices);
      await commitHold(request, { charge: request.amount });
      return request;
    },
    refundRequest: (request) => commitHold(request, { charge: 0, refund: true }),
    addCredit: (amount, expiresAt) =>
      getAccount().applyCredit(config, {
        amount,
        expiresAt,
        reference: createUniqueId("credit"),
        actor: "test",
      }),
    getBalance: () => getAccount().getBalance(config),
    listStatements: async () => (await getAccount().listStatements(config, { limit: 1000 })).data,
  };
}
