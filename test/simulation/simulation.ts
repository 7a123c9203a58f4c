/** Many isolates and two objects, running the real code over a simulated network and clocks. */
import { createBudget } from "../../src/limits/budget.ts";
import { createRandom } from "../support/random.ts";
import { SimulatedIsolate } from "./isolate.ts";
import { SimulatedObject } from "./object.ts";
import { Timeline } from "./timeline.ts";

/** Twenty seconds before a UTC midnight. */
const START_TIME = Date.UTC(2030, 0, 1) - 20_000;

/**
 * An unreachable limit added to every budget. Its entries never expire, so its usage is the total
 * counted.
 */
const TOTAL_LIMIT = { name: "total", limit: 1e12, window: 3_600_000, row: "key/" };

const returnUnchanged = (value) => value;

class Simulation {
  requests = [];
  /** When the counts moved to the other object. */
  moves = [];
  /** When each reset of the limits had taken effect. */
  resets = [];
  /** When each backup began, and the total that it holds. */
  backups = [];
  #crashedIsolates = [];
  #createdIsolateCount = 0;

  constructor(scenario) {
    const { seed, limits, faults = {}, mutations = {} } = scenario;
    Object.assign(this, {
      scenario,
      faults,
      random: createRandom(seed),
      time: new Timeline(START_TIME),
    });
    this.mutations = {
      batch: returnUnchanged,
      response: returnUnchanged,
      row: returnUnchanged,
      handOffCounters: returnUnchanged,
      ...mutations,
    };
    this.limits = limits.map((limit) => ({
      ...limit,
      history: [{ since: START_TIME, size: limit.limit }],
    }));
    this.objects = [new SimulatedObject(this), new SimulatedObject(this)];
    this.isolates = Array.from({ length: scenario.isolates }, () => this.#createIsolate());
  }

  getRpcCount() {
    return this.objects[0].calls + this.objects[1].calls;
  }

  getWriteCount() {
    return this.objects[0].writes + this.objects[1].writes;
  }

  getLongestQueueMs() {
    return Math.max(...this.objects.map((object) => object.longestQueueMs));
  }

  /** The leased, unconfirmed and locally admitted cost of each crashed isolate. */
  listCrashedIsolates() {
    const leases = this.objects
      .flatMap(({ rows }) => rows.get(TOTAL_LIMIT.row)?.counters ?? [])
      .flatMap(([name, , , stored, , , , , handoff]) =>
        name === TOTAL_LIMIT.name && !handoff ? stored : [],
      );
    return this.#crashedIsolates.map((isolate) => {
      const { id, locallyAdmittedCost } = isolate;
      const isolateLeases = leases.filter(([leaseId]) => leaseId.startsWith(`${id}.`));
      const leased = isolateLeases.reduce((total, [, amount]) => total + amount, 0);
      return { leased, unconfirmed: isolate.getUnconfirmedCost(), locallyAdmittedCost };
    });
  }

  async runScenario() {
    const { seconds, edits = 0, moves = 0, burst = 0 } = this.scenario;
    const { resets = 0, revocations = 0, backups = 0, hibernations = 0 } = this.scenario;
    const { restarts = 0, deaths = 0, outages = 0, closedChannels = 0 } = this.faults;
    const scheduleRandomly = (count, action) => {
      for (let index = 0; index < count; index++)
        this.time.scheduleAction(this.random.nextInteger(0, seconds * 1000), action);
    };
    scheduleRandomly(restarts, () => this.#restartObject());
    scheduleRandomly(outages, () => this.#stallObject());
    scheduleRandomly(deaths, () => this.#killIsolate());
    scheduleRandomly(closedChannels, () => this.#closeChannels());
    scheduleRandomly(hibernations, () => this.#getCurrentObject().hibernateInstance());
    scheduleRandomly(resets, () => this.#resetLimits());
    scheduleRandomly(revocations, () => this.#revokeKey());
    scheduleRandomly(backups, () => this.#takeBackup());
    scheduleRandomly(edits, () => this.#editLimit());
    scheduleRandomly(moves, () => this.#moveCounters());
    scheduleRandomly(Math.sign(burst), () => {
      for (let sentCount = 0; sentCount < burst; sentCount++)
        this.random.pickItem(this.isolates).sendRequest();
    });
    this.#scheduleTraffic();
    await this.time.runUntilIdle();
    await this.#readFinalCount();
    return this;
  }

  /** Returns, for each endpoint, its costs and its budget under the current limits and object. */
  getEndpointBudgets() {
    const { endpoints = [{ costs: [1] }] } = this.scenario;
    const id = this.moves.length;
    return endpoints.map(({ costs, only }) => {
      const applicableLimits = this.limits
        .filter(({ name }) => only?.includes(name) ?? true)
        .map(({ name, window, history, owner = "key", row = "", isSoft }) => ({
          name,
          window,
          row: `${owner}/${row}`,
          limit: history.at(-1).size,
          ...(isSoft && { limit: Number.MAX_SAFE_INTEGER, softLimit: history.at(-1).size }),
        }));
      const move = id > 0 ? { move: { id, from: String((id + 1) % 2), to: String(id % 2) } } : {};
      const limits = [TOTAL_LIMIT, ...applicableLimits].map((limit) => ({
        ...limit,
        ...move,
        ...(this.scenario.refundFraction && { refundOn: ["5xx"] }),
      }));
      return {
        costs,
        budget: createBudget(String(id % 2), limits),
        names: applicableLimits.map(({ name }) => name),
      };
    });
  }

  /** Faults stop when traffic ends, so that pending reports can be delivered. */
  shouldInjectFault(fault) {
    const hasTrafficEnded = this.time.now > START_TIME + this.scenario.seconds * 1000;
    return !hasTrafficEnded && this.random.nextBoolean(this.faults[fault] ?? 0);
  }

  /** Delivers one message, which may be dropped or delayed. */
  transmitMessage(deliverMessage) {
    if (this.shouldInjectFault("loss")) return;
    const stallMs = this.shouldInjectFault("stalls") ? this.random.nextInteger(200, 6000) : 0;
    this.time.scheduleAction(
      this.random.nextInteger(...this.scenario.delayMs) + stallMs,
      deliverMessage,
    );
  }

  /** Calls `method` for the last endpoint's limits, as the admin API would. */
  #invokeAdminMethod(method, selectLimits) {
    const { objectName, limits } = this.getEndpointBudgets().at(-1).budget;
    return this.objects[objectName].invokeMethod(method, [selectLimits(limits)]);
  }

  async #readTotal() {
    const [{ used, leased }] = await this.#invokeAdminMethod("getCounts", ([total]) => [total]);
    return used + leased;
  }

  async #readFinalCount() {
    const total = this.#readTotal();
    const selectSoftLimits = (limits) => limits.filter(({ softLimit }) => softLimit);
    const softCounts = this.limits.some(({ isSoft }) => isSoft)
      ? this.#invokeAdminMethod("getCounts", selectSoftLimits)
      : [];
    await this.time.runUntilIdle();
    this.counted = await total;
    this.softCounts = (await softCounts).map(({ used, leased }) => used + leased);
  }

  /** A reset that fails may have taken effect anyway. */
  #resetLimits() {
    const reset = { startedAt: this.time.now, endedAt: Number.POSITIVE_INFINITY };
    this.resets.push(reset);
    const recordEnd = () => Object.assign(reset, { endedAt: this.time.now });
    this.#invokeAdminMethod("resetCounters", (limits) => limits.slice(1)).then(recordEnd, () => {});
  }

  #takeBackup() {
    const startedAt = this.time.now;
    this.#readTotal().then(
      (total) => this.backups.push({ startedAt, total }),
      () => {},
    );
  }

  /** Each isolate stops sending, with any lease still held, until the key is enabled again. */
  #revokeKey() {
    for (const isolate of this.isolates) {
      const delayMs = this.random.nextInteger(0, 3500);
      this.time.scheduleAction(delayMs, () => Object.assign(isolate, { isKeyRevoked: true }));
      this.time.scheduleAction(delayMs + 3000, () =>
        Object.assign(isolate, { isKeyRevoked: false }),
      );
    }
  }

  #closeChannels() {
    for (const leaseId of [...this.#getCurrentObject().channels.keys()])
      this.#getCurrentObject().closeChannel(leaseId);
  }

  /** `requestsPerIsolate` is how many consecutive requests reach one isolate. */
  #pickIsolate(requestIndex) {
    const { isEven, requestsPerIsolate = isEven ? 1 : undefined } = this.scenario;
    if (!requestsPerIsolate) return this.random.pickItem(this.isolates);
    return this.isolates[Math.floor(requestIndex / requestsPerIsolate) % this.isolates.length];
  }

  #scheduleTraffic() {
    const { seconds, rates, isEven } = this.scenario;
    const phaseMs = (seconds * 1000) / rates.length;
    let nextArrivalMs = 0;
    let requestIndex = 0;
    const sendDueRequests = () => {
      for (; START_TIME + nextArrivalMs <= this.time.now; requestIndex++) {
        this.#pickIsolate(requestIndex).sendRequest();
        const intervalMs = 1000 / rates[Math.floor(nextArrivalMs / phaseMs)];
        nextArrivalMs += isEven ? intervalMs : -Math.log(1 - this.random.nextFloat()) * intervalMs;
        if (nextArrivalMs >= seconds * 1000) return;
      }
      this.time.scheduleAction(START_TIME + nextArrivalMs - this.time.now, sendDueRequests);
    };
    this.time.scheduleAction(0, sendDueRequests);
  }

  #createIsolate() {
    return new SimulatedIsolate(this, `i${this.#createdIsolateCount++}`);
  }

  #killIsolate() {
    const index = this.random.nextInteger(0, this.isolates.length - 1);
    Object.assign(this.isolates[index], { isDead: true, diedAt: this.time.now });
    this.#crashedIsolates.push(this.isolates[index]);
    this.isolates[index] = this.#createIsolate();
  }

  #getCurrentObject() {
    return this.objects[this.moves.length % 2];
  }

  #restartObject() {
    // A calendar quota uses the object's clock, and a move copies timestamps between objects, so in
    // those cases the auditor needs accurate clocks.
    const canClockLag = !this.scenario.moves && this.limits.every(({ window }) => window !== "day");
    this.#getCurrentObject().restartInstance(canClockLag ? this.random.nextInteger(0, 500) : 0);
  }

  #stallObject() {
    this.#getCurrentObject().stalledUntil = this.time.now + this.random.nextInteger(2000, 7000);
  }

  #editLimit() {
    const { limit, history } = this.random.pickItem(this.limits);
    history.push({
      since: this.time.now,
      size: Math.ceil(limit * this.random.pickItem([0.2, 0.5, 1, 2])),
    });
    this.#propagateEdit();
  }

  #moveCounters() {
    this.moves.push(this.time.now);
    this.#propagateEdit();
  }

  #propagateEdit() {
    for (const isolate of this.isolates) {
      this.time.scheduleAction(this.random.nextInteger(0, 3500), () => {
        isolate.endpointBudgets = this.getEndpointBudgets();
      });
    }
  }
}

export const runSimulation = (scenario) => new Simulation(scenario).runScenario();
