import { LRUCache } from "lru-cache";
import type { AccountRef } from "../../database/account-config.ts";
import type { Account } from "../object/account.ts";
import { AccountClient } from "./account-client.ts";

const MAX_CLIENTS = 4000;

/** One isolate's clients for the Account objects. */
export class AccountClientPool {
  readonly #namespace: DurableObjectNamespace<Account>;
  readonly #clients = new LRUCache<string, AccountClient>({ max: MAX_CLIENTS });

  constructor(namespace: DurableObjectNamespace<Account>) {
    this.#namespace = namespace;
  }

  /** Number of objects whose last RPC from this isolate failed. */
  countFailingObjects(): number {
    return [...this.#clients.values()].filter((client) => client.isFailing).length;
  }

  getClient({ owner }: AccountRef): AccountClient {
    let client = this.#clients.get(owner.id);
    if (!client) {
      client = new AccountClient(this.#namespace);
      this.#clients.set(owner.id, client);
    }
    return client;
  }
}
