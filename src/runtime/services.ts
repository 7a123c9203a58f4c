/**
 * Services are deployment-wide Durable Objects, such as the usage store. They are hosted by the
 * class bound as NOTIFIER, so that adding one needs no change to users' configuration.
 */
import { RpcTarget } from "cloudflare:workers";
import { type Failure, WeirError } from "../http/failure.ts";
import { callObject } from "./object-connection.ts";
import { getObjectStub } from "./objects.ts";

/** The base class of every service. Each of its public methods is an RPC method. */
export abstract class Service extends RpcTarget {
  /** The alarm handler, for a service that schedules its alarm. */
  runScheduledTasks?(): Promise<void>;
}

export interface ServiceClass<Instance extends Service = Service> {
  /** The service's key in `SERVICES`. The name is stored, so it must never change. */
  readonly serviceName: string;
  /** The timeout of each RPC. The default is `OBJECT_TIMEOUT_MS`. */
  readonly timeoutMs?: number;
  readonly prototype: Instance;
}

interface HostMethods extends Rpc.DurableObjectBranded {
  openService(name: string): unknown;
}

/** The NOTIFIER binding, as a service's client uses it. */
export type ServiceNamespace = { getByName(name: string): object };

export type Remote<Instance> = {
  [Method in keyof Instance]: Instance[Method] extends (...args: infer Args) => infer Result
    ? (...args: Args) => Promise<Awaited<Result>>
    : never;
};

type RemoteMethod = (...args: unknown[]) => Promise<unknown>;

/**
 * No organization's id starts with a parenthesis, so service object names cannot collide with one. An
 * organization's webhook object has the plain id as its name, as in the first release.
 */
export const getServiceObjectName = (name: string, instance: string | number) =>
  name === "webhooks" ? String(instance) : `(${name})${instance}`;

/** A thrown error loses its class over RPC, but keeps its own properties. */
function toWeirError(error: unknown): WeirError {
  const { failure, cause }: { failure?: Failure; cause?: unknown } = Object(error);
  return failure && !cause
    ? new WeirError(failure)
    : new WeirError({ code: "service_unavailable" }, { cause: error });
}

/**
 * Returns a client with one function for each public method of `serviceClass`. `instance` selects
 * one of a sharded service's objects. Each RPC has a timeout, and is not retried.
 */
export function createServiceClient<Instance extends Service>(
  namespace: ServiceNamespace,
  { serviceName, timeoutMs, prototype }: ServiceClass<Instance>,
  instance: string | number = "",
  location?: DurableObjectLocationHint | null,
): Remote<Instance> {
  const objectName = getServiceObjectName(serviceName, instance);
  async function sendRpc(method: string, args: unknown[]): Promise<unknown> {
    const host = getObjectStub(
      namespace as DurableObjectNamespace<HostMethods>,
      objectName,
      location,
    );
    // `method` is pipelined on `openService`, so both RPCs take one round trip.
    const service = host.openService(serviceName) as unknown as Disposable &
      Record<string, RemoteMethod>;
    // If `openService` fails, `method` rejects with the same error.
    const openedService = Promise.resolve(service).catch(() => undefined);
    try {
      return await service[method]?.(...args);
    } finally {
      // An open stub would keep the object in memory, and billed.
      void openedService.then((stub) => stub?.[Symbol.dispose]());
      service[Symbol.dispose]();
    }
  }
  const createMethod =
    (method: string): RemoteMethod =>
    (...args) =>
      callObject(() => sendRpc(method, args), { timeoutMs }).catch((error: unknown) => {
        throw toWeirError(error);
      });
  const methods = Object.getOwnPropertyNames(prototype).filter((name) => name !== "constructor");
  return Object.fromEntries(methods.map((name) => [name, createMethod(name)])) as Remote<Instance>;
}
