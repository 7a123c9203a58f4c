import { CounterLimiter } from "../../src/counter/client/counter-limiter.ts";

/** Cloudflare bills 20 incoming WebSocket messages as one request. */
const SOCKET_EVENT_COST = 1 / 20;
const CHANNEL_TIMEOUT_MS = 3000;

const sumNumbers = (numbers) => numbers.reduce((total, value) => total + value, 0);

const getAdmissionKey = (limits, cost) => limits.length * 1e6 + cost;

/** The real limiter, with a skewed clock and a network with injected faults. */
export class SimulatedIsolate {
  isDead = false;
  isKeyRevoked = false;
  /** Cost of each unacknowledged message, by id. */
  #unconfirmed = new Map();
  /** Cost admitted in the isolate's memory during outages. */
  locallyAdmittedCost = 0;
  /** Admissions in the responses received in the current millisecond, with their decision times. */
  #received = { at: 0, admissions: new Map() };

  constructor(world, id) {
    const { leases = true, outage = "closed" } = world.scenario;
    Object.assign(this, { world, id, endpointBudgets: world.getEndpointBudgets() });
    this.limiter = new CounterLimiter(id, { leases, outage });
    this.skewMs = world.random.nextInteger(-60_000, 60_000);
  }

  getUnconfirmedCost() {
    return sumNumbers([...this.#unconfirmed.values()]);
  }

  sendRequest() {
    if (this.world.scenario.metered) return this.sendMeteredRequest(this.world.scenario.metered);
    const { time, random, requests } = this.world;
    if (this.isKeyRevoked) return;
    const { budget, costs, names } = random.pickItem(this.endpointBudgets);
    const cost = random.pickItem(costs);
    const request = { arrivedAt: time.now, cost, limits: names };
    const outcome = this.limiter.takePermits(budget, cost, this.#createHost());
    request.waited = outcome instanceof Promise;
    const recordOutcome = ({ verdict, statuses, decidedAt: refundTime }) => {
      if (this.isDead) return;
      Object.assign(request, { verdict, respondedAt: time.now, decidedAt: time.now });
      request.remaining = statuses[0].remaining;
      requests.push(request);
      if (verdict !== "admitted") return;
      // Requests with the same cost and budget are interchangeable, so any of their decision times
      // is valid.
      const wasJustReceived = request.waited && this.#received.at === time.now;
      const decidedAt =
        wasJustReceived &&
        this.#received.admissions.get(getAdmissionKey(budget.limits, cost))?.pop();
      if (decidedAt) request.decidedAt = decidedAt;
      else if (this.limiter.countFailingObjects() > 0) this.locallyAdmittedCost += cost;
      if (refundTime === undefined || !random.nextBoolean(this.world.scenario.refundFraction))
        return;
      request.verdict = "refunded";
      const refund = [refundTime, cost, [...budget.limits.keys()]];
      time.scheduleAction(random.nextInteger(1, 500), () =>
        this.limiter.refundAdmission(budget, refund, this.#createHost()),
      );
    };
    if (request.waited) outcome.then(recordOutcome);
    else recordOutcome(outcome);
  }

  /**
   * Simulates a request that reserves units, runs for a random duration, and uses at most the
   * reserved amount.
   */
  async sendMeteredRequest({ budget, estimates, durationsMs }) {
    const { time, random, requests } = this.world;
    const reserved = random.pickItem(estimates);
    const createHost = () => this.#createHost();
    const { outcome, reservation } = await this.limiter.reserveUnits(budget, 1, {
      estimate: { tokens: reserved },
      createHost,
    });
    if (this.isDead) return;
    const request = { verdict: outcome.verdict, startedAt: time.now, reserved, isolate: this };
    requests.push(request);
    if (!reservation) return;
    await createHost().sleep(random.nextInteger(1, random.pickItem(durationsMs)));
    Object.assign(request, { endedAt: time.now, used: random.nextInteger(0, reserved) });
    reservation.settleUsage({ tokens: request.used });
  }

  #createHost() {
    const { time } = this.world;
    const rpcs = [];
    const host = time.createHost({ skewMs: this.skewMs, isDead: () => this.isDead });
    const sendRpc = (objectName, batch, billedRequests) => {
      rpcs.push({});
      return this.#sendRpc(rpcs.at(-1), this.world.objects[objectName], batch, billedRequests);
    };
    return {
      ...host,
      startedAt: host.now(),
      handleShadowRejection() {},
      handleQuotaUsage() {},
      handleRpcFailure() {
        for (const rpc of rpcs) rpc.isAbandoned = true;
      },
      decideBatch: (objectName, batch) => sendRpc(objectName, batch, 1),
      openChannel: (objectName, leaseId) =>
        this.#openChannel(host, this.world.objects[objectName], leaseId, (batch) =>
          sendRpc(objectName, batch, SOCKET_EVENT_COST),
        ),
    };
  }

  /**
   * A close event can be dropped or delayed like any message, and a silently failed channel never
   * emits one.
   */
  #openChannel(host, object, leaseId, decideBatch) {
    const { world } = this;
    const closed = Promise.withResolvers();
    const isSilent = world.shouldInjectFault("silentChannels");
    const notifyClose = () =>
      isSilent || world.transmitMessage(() => this.isDead || closed.resolve());
    const closeChannel = () =>
      world.transmitMessage(() =>
        object.enqueueRpc(() => object.channels.delete(leaseId), SOCKET_EVENT_COST),
      );
    return new Promise((resolve, reject) => {
      host.setTimer(CHANNEL_TIMEOUT_MS, () =>
        reject(new Error(`Opening the recall channel timed out after ${CHANNEL_TIMEOUT_MS} ms.`)),
      );
      const acceptChannel = () => {
        object.channels.set(leaseId, notifyClose);
        world.transmitMessage(
          () => this.isDead || resolve({ closed: closed.promise, decideBatch, closeChannel }),
        );
      };
      world.transmitMessage(() => object.enqueueRpc(acceptChannel));
    });
  }

  #sendRpc(rpc, object, sentBatch, billedRequests) {
    const { world } = this;
    const batch = world.mutations.batch(sentBatch);
    const getMessageKey = ({ id }) => sentBatch.clientId + id;
    for (const message of sentBatch.messages) {
      if (message.attempt === 1)
        this.#unconfirmed.set(getMessageKey(message), sumNumbers(message.costs));
    }
    return new Promise((resolve, reject) => {
      const receiveResponses = (responses) => {
        if (this.isDead) return;
        if (!rpc.isAbandoned) {
          for (const message of sentBatch.messages)
            this.#unconfirmed.delete(getMessageKey(message));
          this.#recordAdmissions(batch, responses);
        }
        resolve(responses.map(world.mutations.response));
      };
      const failRpc = (error) => world.transmitMessage(() => this.isDead || reject(error));
      // The connection may fail while the message is still in flight.
      const connectionFails = world.shouldInjectFault("errors");
      if (connectionFails) failRpc(new Error("The connection was reset."));
      const sendResponses = (responses) =>
        connectionFails || world.transmitMessage(() => receiveResponses(responses));
      world.transmitMessage(() =>
        object.invokeMethod("decideBatch", [batch], billedRequests).then(sendResponses, failRpc),
      );
    });
  }

  #recordAdmissions({ messages }, responses) {
    const { now } = this.world.time;
    if (this.#received.at !== now) this.#received = { at: now, admissions: new Map() };
    const { admissions } = this.#received;
    messages.forEach(({ limits, costs }, messageIndex) => {
      const rejectedIndexes = new Set(responses[messageIndex].rejected?.indexes);
      costs.forEach((cost, index) => {
        const admissionKey = getAdmissionKey(limits, cost);
        if (!admissions.has(admissionKey)) admissions.set(admissionKey, []);
        if (!rejectedIndexes.has(index))
          admissions.get(admissionKey).push(responses[messageIndex].trueTime);
      });
    });
  }
}
