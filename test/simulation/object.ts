import { CounterCoordinator } from "../../src/counter/object/coordinator.ts";
import { CounterStore } from "../../src/counter/object/counter-store.ts";

/** Approximately Cloudflare's documented throughput for one object. */
const RPCS_PER_SECOND = 1000;

/** A Counter object that processes RPCs sequentially from a queue. */
export class SimulatedObject {
  /** Billed requests. An incoming WebSocket event is a twentieth of one. */
  calls = 0;
  writes = 0;
  longestQueueMs = 0;
  /** No RPC is processed before this time, so those already sent commit late. */
  stalledUntil = 0;
  rows = new Map();
  /** For each open recall channel, by lease id, the callback that notifies its isolate. */
  channels = new Map();
  #idleAt = 0;
  #clockLagMs = 0;
  #runningCount = 0;
  #instance;

  constructor(world) {
    Object.assign(this, { world });
    this.#startInstance();
  }

  getTime() {
    return this.world.time.now - this.#clockLagMs;
  }

  /** Only storage survives a restart, and the new clock is `lagMs` behind the previous one. */
  restartInstance(lagMs) {
    this.#clockLagMs += lagMs;
    for (const leaseId of [...this.channels.keys()]) this.closeChannel(leaseId);
    this.#startInstance();
  }

  /** Discards the in-memory state of an idle object. Its channels stay open. */
  hibernateInstance() {
    if (this.#runningCount === 0) this.#startInstance();
  }

  closeChannel(leaseId) {
    this.channels.get(leaseId)?.();
    this.channels.delete(leaseId);
  }

  /** Runs `action` when the RPC reaches the head of the queue. */
  enqueueRpc(action, billedRequests = 1) {
    const { time } = this.world;
    this.calls += billedRequests;
    const startsAt = Math.max(this.#idleAt, this.stalledUntil, time.now);
    this.#idleAt = startsAt + 1000 / RPCS_PER_SECOND;
    this.longestQueueMs = Math.max(this.longestQueueMs, startsAt - time.now);
    if (startsAt > time.now) time.scheduleAction(startsAt - time.now, action);
    else action();
  }

  /** Calls `method` of the real coordinator. It fails if the object restarts meanwhile. */
  invokeMethod(method, args, billedRequests = 1) {
    return new Promise((resolve, reject) => {
      const runMethod = async () => {
        const { coordinator, pendingRejections } = this.#instance;
        pendingRejections.add(reject);
        this.#runningCount++;
        try {
          resolve(await coordinator[method](...args));
        } catch (error) {
          reject(error);
        }
        if (pendingRejections.delete(reject)) this.#runningCount--;
      };
      this.enqueueRpc(runMethod, billedRequests);
    });
  }

  #startInstance() {
    const { world, rows } = this;
    for (const reject of this.#instance?.pendingRejections ?? [])
      reject(new Error("The object was reset."));
    this.#instance?.pendingRejections.clear();
    this.#runningCount = 0;
    const isDead = () => this.store !== store;
    const store = new CounterStore({
      get: (id) => rows.get(id),
      delete: (id) => rows.delete(id),
      put: (id, row) => {
        this.writes++;
        rows.set(id, world.mutations.row(row));
      },
    });
    const decideBatch = store.decideBatch.bind(store);
    // The auditor needs the true time of each decision, also of a forwarded one.
    store.decideBatch = (batch, time) =>
      decideBatch(batch, time).map((response) => ({ ...response, trueTime: world.time.now }));
    const createPeerMethod =
      (peerName, method) =>
      (...args) =>
        new Promise((resolve, reject) => {
          const invokePeer = () =>
            world.objects[peerName].invokeMethod(method, args).then(
              (result) => world.transmitMessage(() => isDead() || resolve(result)),
              (error) => isDead() || reject(error),
            );
          world.transmitMessage(invokePeer);
        });
    const coordinator = new CounterCoordinator(store, {
      host: { ...world.time.createHost({ isDead }), now: () => this.getTime() },
      channels: {
        isOpen: (leaseId) => this.channels.has(leaseId),
        closeChannel: (leaseId) => world.mutations.skipsRecall || this.closeChannel(leaseId),
      },
      getPeer: (peerName) => ({
        ...Object.fromEntries(
          ["getCounts", "resetCounters"].map((method) => [
            method,
            createPeerMethod(peerName, method),
          ]),
        ),
        decideBatchV2: createPeerMethod(peerName, "decideBatch"),
        handOffCounters: (...args) =>
          createPeerMethod(
            peerName,
            "handOffCounters",
          )(...args).then(world.mutations.handOffCounters),
      }),
    });
    this.store = store;
    this.#instance = { coordinator, pendingRejections: new Set() };
  }
}
