import type { ResponseData } from "../http/response-data.ts";
import type { OriginHandler } from "./proxy/origin.ts";
import type { IdentifiedRequest } from "./steps/identify.ts";
import type { ReservedRequest } from "./steps/reserve.ts";

/** The handler for admitted requests: the proxy, an application or a check. */
export interface Transport {
  /** Throws if the request's origin is misconfigured. Runs before anything is counted. */
  validateOrigin?(identified: IdentifiedRequest): unknown;
  /** Whether `callOrigin` reaches the origin, and so must stay within its capacity. */
  usesCapacity?: true;
  /** Set if the origin request ends when the runtime cancels a disconnected client's request. */
  isCancellable?: true;
  callOrigin: OriginHandler;
  /** If set, the transport settles the request's reservations instead of the pipeline. */
  serveReserved?: ((reserved: ReservedRequest) => Promise<ResponseData>) | undefined;
}
