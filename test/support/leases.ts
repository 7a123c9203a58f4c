import { runInDurableObject } from "cloudflare:test";
import { getCounterStub } from "./isolate.ts";

/** Returns the ids of the leases and reservations that `counter` stores. */
export const listLeaseIds = (counter) =>
  runInDurableObject(counter, (_, { storage }) =>
    [...storage.kv.list()].flatMap(([, { counters }]) =>
      counters.flatMap(([, , , leases]) => leases.map(([id]) => id)),
    ),
  );

/** Resolves once `counter` has granted a lease, and the holder has received the grant. */
export async function waitForLease(counter) {
  const hasLease = async () => (await listLeaseIds(counter)).some((id) => !id.startsWith("~"));
  while (!(await hasLease())) await scheduler.wait(1);
  await scheduler.wait(10);
}

/** Sends the two requests that qualify `gateway` for an exclusive lease, and waits for it. */
export async function acquireLease(gateway, customer) {
  for (const _ of [1, 2]) await gateway.sendRequest(customer);
  await waitForLease(getCounterStub(customer));
}
