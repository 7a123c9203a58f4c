import { once } from "node:events";
import { get } from "node:http";
import { expect, it, vi } from "vitest";
import { describeEachEntryPoint } from "../support/entry-points.ts";
import { getMaxShareError, getPeakConcurrency, getPeakRate } from "../support/origin-auditor.ts";
import { createLoggingOrigin, runContention } from "../support/origin-contention.ts";
import {
  createEndpoint,
  createKey,
  createPrepaidCustomer,
  runConcurrently,
  withApiKey,
} from "../support/requests.ts";

describeEachEntryPoint({ isolates: 3 }, (weir) => {
  const setCapacity = (body) =>
    Promise.all(
      // An edit invalidates only its own isolate's cache, so it is applied and read back through
      // every isolate.
      weir.admins.map((admin) =>
        admin.call("putOrigin", { id: "default", body }).then(() => admin.call("getPolicy", {})),
      ),
    );
  const waitForStatus = (expected) =>
    vi.waitFor(
      async () =>
        expect(await weir.admin.call("getOriginStatus", { id: "default" })).toMatchObject(expected),
      { timeout: 4000 },
    );

  it("shares max_concurrent by weight, whatever the number of connections", async () => {
    const customers = [
      { ...(await weir.createCustomer({ limits: [] })), connections: 48 },
      { ...(await weir.createCustomer({ limits: [], weight: 2 })), connections: 24, weight: 2 },
    ];
    await setCapacity({ max_concurrent: 9 });
    const { log, handleRequest } = createLoggingOrigin(100);
    weir.handle = handleRequest;
    await runContention(weir.urls, customers, () => log.length >= 270);
    expect(getPeakConcurrency(log)).toBe(9);
    const orgs = customers.map(({ orgId, weight }) => ({ id: orgId, weight }));
    expect(getMaxShareError(log, orgs, [log[60].startedAt, log[270].startedAt])).toBeLessThan(0.1);
  });

  it("gives one share to all anonymous traffic, and one to all keys of an organization", async () => {
    const customer = await weir.createCustomer({ limits: [] });
    const { path } = await createEndpoint(weir.admin, { public_plan: customer.planId });
    const keys = await runConcurrently(4, () => createKey(weir.admin, customer.orgId));
    await setCapacity({ max_concurrent: 6 });
    const { log, handleRequest } = createLoggingOrigin(50);
    weir.handle = handleRequest;
    const clients = [
      ...keys.map((key) => ({ ...key, connections: 6 })),
      ...[1, 2, 3].map((index) => ({ path, address: `192.0.2.${index}`, connections: 12 })),
    ];
    await runContention(weir.urls, clients, () => log.length >= 200);
    expect(getPeakConcurrency(log)).toBe(6);
    const orgs = [{ id: customer.orgId }, { id: undefined }];
    expect(getMaxShareError(log, orgs, [log[40].startedAt, log[200].startedAt])).toBeLessThan(0.1);
  });

  it("holds a slot until a stream is disconnected, and removes a disconnected caller from the queue", async () => {
    const customers = [
      await weir.createCustomer({ limits: [] }),
      await createPrepaidCustomer(weir.admin),
    ];
    await setCapacity({ max_concurrent: 1, queue_timeout_seconds: 30 });
    for (const customer of customers) {
      const originResponses = [];
      weir.handle = (_request, response) => originResponses.push(response) && response.write("a");
      const sendRequest = (index) =>
        get(weir.urls[index] + (customer.path ?? "/v1/things"), {
          ...withApiKey(customer),
          agent: false,
        }).on("error", () => {});
      const stream = sendRequest(0);
      const [streamResponse] = await once(stream, "response");
      streamResponse.on("error", () => {});
      const queued = sendRequest(1);
      await waitForStatus({ running: 1, queued: 1 });
      // The runtime reports a connection reset, but not a clean close.
      queued.socket.resetAndDestroy();
      await waitForStatus({ running: 1, queued: 0 });
      const originClosed = once(originResponses[0], "close");
      stream.socket.resetAndDestroy();
      await originClosed;
      await waitForStatus({ running: 0, queued: 0 });
      expect(originResponses).toHaveLength(1);
    }
  });

  it("releases the slot of a request whose client disconnects before the response", async () => {
    const customer = await weir.createCustomer({ limits: [] });
    await setCapacity({ max_concurrent: 50 });
    const url = `${weir.urls[0]}/v1/things`;
    weir.handle = (_request, response) => response.end("ok");
    expect(await (await fetch(url, withApiKey(customer))).text()).toBe("ok");
    const originResponse = Promise.withResolvers();
    weir.handle = (_request, response) => originResponse.resolve(response);
    const request = get(url, { ...withApiKey(customer), agent: false }).on("error", () => {});
    const response = await originResponse.promise;
    const originClosed = once(response, "close");
    await waitForStatus({ running: 1 });
    request.socket.resetAndDestroy();
    // The middleware's handler cannot be aborted, so it ends only when its own origin responds.
    if (weir.entryPoint === "middleware") response.end();
    await originClosed;
    await waitForStatus({ running: 0 });
  });

  it("keeps max_requests_per_second over all isolates", async () => {
    const customer = { ...(await weir.createCustomer({ limits: [] })), connections: 12 };
    await setCapacity({ max_requests_per_second: 15 });
    const { log, handleRequest } = createLoggingOrigin(1);
    weir.handle = handleRequest;
    await runContention(weir.urls, [customer], () => log.length >= 18);
    expect(getPeakRate(log)).toBeLessThanOrEqual(15);
  });
});
