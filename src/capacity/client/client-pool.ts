import { logError } from "../../runtime/log.ts";
import { createServiceClient, type ServiceNamespace } from "../../runtime/services.ts";
import { CapacityService } from "../object/service.ts";
import { CapacityClient } from "./capacity-client.ts";
import type { GrantExchangeOptions } from "./grant-exchange.ts";

/** One isolate's clients, one for each origin that has had a capacity and a request. */
export class CapacityClientPool {
  readonly #services: ServiceNamespace;
  readonly #outage: GrantExchangeOptions["outage"];
  readonly #clients = new Map<string, CapacityClient>();

  constructor(services: ServiceNamespace, outage: GrantExchangeOptions["outage"]) {
    this.#services = services;
    this.#outage = outage;
  }

  getClient(originName: string): CapacityClient {
    let client = this.#clients.get(originName);
    if (!client) {
      const { exchangeReport } = createServiceClient(this.#services, CapacityService, originName);
      client = new CapacityClient({
        isolateId: crypto.randomUUID(),
        outage: this.#outage,
        exchangeReport,
        handleRpcFailure: (error) =>
          logError("capacity_unavailable", error, { origin: originName }),
      });
      this.#clients.set(originName, client);
    }
    return client;
  }
}
