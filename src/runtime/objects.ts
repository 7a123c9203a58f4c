/** The default RPC timeout, after which an object is treated as unavailable. */
export const OBJECT_TIMEOUT_MS = 3000;

/** Without `retry`, the runtime would keep retrying for 10 s, long after `OBJECT_TIMEOUT_MS`. */
const retry = { timeoutMs: OBJECT_TIMEOUT_MS };

/**
 * Returns a stub for one RPC. Stubs are not cached, since one can stay broken after an error.
 * `location` applies only to the RPC that creates the object.
 */
export function getObjectStub<T extends Rpc.DurableObjectBranded>(
  namespace: DurableObjectNamespace<T>,
  name: string,
  location: DurableObjectLocationHint | null | undefined,
): DurableObjectStub<T> {
  return namespace.getByName(name, location ? { locationHint: location, retry } : { retry });
}
