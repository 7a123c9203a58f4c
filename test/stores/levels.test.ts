import { expect, it } from "vitest";
import { createIsolate } from "../support/isolate.ts";
import { createIdempotentInit, getStatuses, runSequentially } from "../support/requests.ts";
import { createBackup, restoreCopy } from "../support/stores.ts";

const createLimit = (name, limit, fields) => ({ name, limit, period: "month", ...fields });

const POLICY = {
  endpoints: {
    excluded: { path: "/excluded" },
    scoped: { path: "/scoped", scope: ["read", "write"] },
    idempotent: { path: "/idempotent", require_idempotency_key: true },
  },
  plans: {
    levels: {
      limits: [
        createLimit("key", 1, { refund_on: ["5xx"] }),
        createLimit("ip", 30, { per: "ip" }),
        createLimit("soft", 1, { mode: "soft", alert_at: [2] }),
        createLimit("none", 0, { endpoint: "excluded" }),
      ],
    },
  },
};

it("restores the terms and counts of every level", async () => {
  const settings = { LEASES: "false" };
  const source = createIsolate(settings);
  await source.admin.call("applyPolicy", { body: POLICY });
  const key = { overrides: [{ name: "key", limit: 20 }], limits: [createLimit("own", 4)] };
  const customer = await source.createCustomer("levels", { key });
  const sendRequests = async (gateway, count) =>
    getStatuses(
      await runSequentially(count, () =>
        gateway.sendRequest(customer, "/idempotent", createIdempotentInit(crypto.randomUUID())),
      ),
    );
  expect(await sendRequests(source, 3)).toEqual([200, 200, 200]);
  await source.waitForBackgroundTasks();
  const readState = async ({ admin, sendRequest }) => ({
    policy: await admin.call("getPolicy", {}),
    limits: (await (await sendRequest(customer, "/_weir/me")).json()).limits,
  });
  const expectedState = await readState(source);
  expect(expectedState.limits).toEqual(
    expect.arrayContaining(
      Object.entries({ key: 20, ip: 30, soft: 1, own: 4 }).map(([name, limit]) =>
        expect.objectContaining({ name, limit, used: 3 }),
      ),
    ),
  );

  const copy = await restoreCopy(await createBackup(source.admin), settings);
  expect(await readState(copy)).toEqual(expectedState);
  expect(await sendRequests(copy, 2)).toEqual([200, 429]);
});
