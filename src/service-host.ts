import { DurableObject } from "cloudflare:workers";
import { ARCHIVE_STORAGE, LedgerArchive } from "./account/archive/ledger-archive.ts";
import type { TableRows } from "./api/backup-parts.ts";
import { CAPACITY_STORAGE, CapacityService } from "./capacity/object/service.ts";
import { ConfigReplica } from "./config/config-replica.ts";
import { INDEX_STORAGE, ObjectIndex } from "./object-index/object-index.ts";
import { REQUEST_LOG_STORAGE } from "./request-log/object/block-store.ts";
import { RequestLogShard } from "./request-log/object/shard.ts";
import { Alarm } from "./runtime/alarm.ts";
import { RequestHost } from "./runtime/host.ts";
import type { Service, ServiceNamespace } from "./runtime/services.ts";
import { type ExportCursor, type ExportPage, exportStorage } from "./runtime/storage-export.ts";
import { importStorage } from "./runtime/storage-import.ts";
import { NO_STORAGE, type ObjectStorageDeclaration } from "./runtime/store-declaration.ts";
import { applyJurisdiction } from "./settings/jurisdiction.ts";
import { readSettings, type Variables } from "./settings/settings.ts";
import { UsageCollector } from "./usage/object/collector.ts";
import { UsageSegment } from "./usage/object/segment.ts";
import { USAGE_STORAGE } from "./usage/object/storage-declaration.ts";
import { UsageStore } from "./usage/object/usage-store.ts";
import { LimitWebhooks, WEBHOOK_STORAGE } from "./webhooks/object/limit-webhooks.ts";

export type ServiceEnv = Variables & { DB: D1Database; NOTIFIER: ServiceNamespace };

interface ServiceDefinition {
  /**
   * With `erase: "object"`, the service has one object for each organization, whose `instance` is
   * the organization's id. Those objects are backed up, restored and erased with no further code.
   * A service that schedules its alarm declares the key `service`, which the host writes.
   */
  storage: ObjectStorageDeclaration;
  create(state: DurableObjectState, env: ServiceEnv, alarm: Alarm): Service;
}

/** The service registry. A new service needs an entry here, but no backup or erasure code. */
export const SERVICES = {
  [UsageStore.serviceName]: {
    storage: USAGE_STORAGE,
    create: ({ storage }, env, alarm) =>
      new UsageStore(storage, alarm, env.DB, readSettings(env).usageRetentionDays, env.NOTIFIER),
  },
  [UsageSegment.serviceName]: {
    storage: USAGE_STORAGE,
    create: ({ storage }) => new UsageSegment(storage),
  },
  [UsageCollector.serviceName]: {
    storage: NO_STORAGE,
    create: (state, env) => new UsageCollector(env.NOTIFIER, env.DB, new RequestHost(state)),
  },
  [ConfigReplica.serviceName]: {
    storage: NO_STORAGE,
    create: (state, env) => new ConfigReplica(env.DB, new RequestHost(state)),
  },
  [LedgerArchive.serviceName]: {
    storage: ARCHIVE_STORAGE,
    create: ({ storage }) => new LedgerArchive(storage),
  },
  [ObjectIndex.serviceName]: {
    storage: INDEX_STORAGE,
    create: ({ storage }, _, alarm) => new ObjectIndex(storage, alarm),
  },
  [RequestLogShard.serviceName]: {
    storage: REQUEST_LOG_STORAGE,
    create: ({ storage }, env, alarm) =>
      new RequestLogShard(storage, alarm, readSettings(env).requestLogRetentionDays),
  },
  [LimitWebhooks.serviceName]: {
    storage: WEBHOOK_STORAGE,
    create: ({ storage }, env, alarm) =>
      new LimitWebhooks(storage, alarm, readSettings(env).webhook),
  },
  [CapacityService.serviceName]: {
    storage: CAPACITY_STORAGE,
    create: (state) => new CapacityService(state),
  },
} satisfies Record<string, ServiceDefinition>;

export type ServiceName = keyof typeof SERVICES;

export const SERVICE_NAMES = Object.keys(SERVICES) as ServiceName[];

/** Stored format: an alarm with no recorded owner belongs to this service. */
const DEFAULT_ALARM_OWNER = LimitWebhooks.serviceName;

/**
 * The Durable Object class that hosts every service, one for each object. It is exported as
 * `Notifier`, the name in released configurations.
 */
export class ServiceHost extends DurableObject<ServiceEnv> {
  readonly #alarm = new Alarm(this.ctx, () => this.#recordAlarmOwner());
  #serviceName: ServiceName | undefined;
  #service: Service | undefined;

  constructor(ctx: DurableObjectState, env: ServiceEnv) {
    super(ctx, applyJurisdiction(env));
  }

  /** The service is created lazily, so that an invalid setting fails one RPC and not the object. */
  openService(name: ServiceName): Service {
    this.#serviceName = name;
    this.#service ??= SERVICES[name].create(this.ctx, this.env, this.#alarm);
    return this.#service;
  }

  exportPage(name: ServiceName, cursor: ExportCursor | undefined): ExportPage {
    return exportStorage(this.ctx.storage, SERVICES[name].storage, cursor);
  }

  importParts(name: ServiceName, parts: TableRows[]): void {
    importStorage(this.ctx.storage, SERVICES[name].storage, parts);
    this.#service = undefined;
    // Triggers the alarm handler, which schedules the tasks of the imported rows.
    if (this.openService(name).runScheduledTasks) this.#alarm.scheduleAlarm(Date.now());
  }

  erase(): Promise<void> {
    this.#service = undefined;
    return this.#alarm.deleteAll();
  }

  override alarm(): Promise<void> {
    return this.#alarm.runAlarmHandler(async () =>
      this.openService(this.#getAlarmOwner()).runScheduledTasks?.(),
    );
  }

  #getAlarmOwner(): ServiceName {
    return this.ctx.storage.kv.get<ServiceName>("service") ?? DEFAULT_ALARM_OWNER;
  }

  #recordAlarmOwner(): void {
    if (this.#serviceName && this.#serviceName !== this.#getAlarmOwner())
      this.ctx.storage.kv.put("service", this.#serviceName);
  }
}
