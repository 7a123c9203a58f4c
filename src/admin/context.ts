import type { Actor } from "../api/access.ts";
import type { OperationResult, ParsedInput } from "../api/operations.ts";
import type { PortalOperationName } from "../api/portal-routes.ts";
import { hasPermission, type Permission } from "../api/roles.ts";
import type { OperationName, Params } from "../api/routes.ts";
import {
  insertAuditEntries,
  isEditConflictError,
  prepareEditConflictGuard,
} from "../database/audit-store.ts";
import type { RequestContext } from "../gateway/context.ts";
import { WeirError } from "../http/failure.ts";
import type { StoredPolicy } from "../policy/policy.ts";
import type { DecisionOperation } from "./decisions.ts";

/** The audit log record of one change. It never contains a secret. */
export interface AuditedChange {
  target: string;
  org?: string;
  details: Record<string, unknown>;
}

/** Returns the audit details for setting the fields in `after` on `resource`. */
export function createEditDetails(resource: object, after: object): AuditedChange["details"] {
  return {
    before: Object.fromEntries(Object.entries(resource).filter(([field]) => field in after)),
    after,
  };
}

export const REVOCATION_DETAILS = createEditDetails({ revoked: false }, { revoked: true });

/** Context of one authenticated admin request. */
export class AdminContext {
  readonly context: RequestContext;
  readonly db: D1Database;
  readonly actor: Actor;
  /** Set for a conditional request: the commit fails if its target has a newer audit entry. */
  lastSeenAuditId: number | undefined;
  /** Set if the result repeats that of an earlier request with the same Idempotency-Key. */
  isReplayed = false;
  readonly #action: OperationName | PortalOperationName;

  constructor(context: RequestContext, actor: Actor, action: OperationName | PortalOperationName) {
    this.context = context;
    this.db = context.env.DB;
    this.actor = actor;
    this.#action = action;
  }

  /** Returns the isolate's cached policy, which must not be mutated. */
  loadPolicy(): Promise<StoredPolicy> {
    return this.context.isolate.configCache.readFreshPolicy();
  }

  requirePermission(permission: Permission): void {
    if (hasPermission(this.actor.role, permission)) return;
    const detail = `A token with the role "${this.actor.role}" lacks the permission "${permission}".`;
    throw new WeirError({ code: "insufficient_scope", detail });
  }

  /** Writes the audit entry for a change made in a Durable Object. */
  recordAudit(change: AuditedChange): Promise<void> {
    return this.commitChanges([], change);
  }

  /** Writes changes and their audit entries in one transaction. */
  async commitChanges(
    statements: D1PreparedStatement[],
    ...changes: AuditedChange[]
  ): Promise<void> {
    const entries = changes.map(({ org = null, ...change }) => ({
      ...change,
      org,
      actor: this.actor.name,
      token_id: this.actor.token_id,
      action: this.#action,
      request_id: this.context.requestId,
    }));
    const targets = changes.map(({ target }) => target);
    const preconditionStatements =
      this.lastSeenAuditId === undefined
        ? []
        : [prepareEditConflictGuard(this.db, this.lastSeenAuditId, targets)];
    try {
      await this.db.batch([
        ...preconditionStatements,
        ...statements,
        ...insertAuditEntries(this.db, entries),
      ]);
    } catch (error) {
      if (isEditConflictError(error)) throw new WeirError({ code: "precondition_failed" });
      // Handlers validate first, so a constraint fails only on a concurrent change.
      if (!/(UNIQUE|FOREIGN KEY) constraint/.test(String(error))) throw error;
      const detail =
        "The write conflicted with a concurrent change, and nothing was written. Read the resource again, then retry.";
      throw new WeirError({ code: "validation_error", detail });
    }
    if (statements.length > 0) this.context.isolate.configCache.invalidateCache();
  }
}

type Handler<Name extends OperationName> = (
  input: Params<Name> & { query: ParsedInput<Name, "query">; body: ParsedInput<Name, "body"> },
  admin: AdminContext,
) => Promise<OperationResult<Name>>;

export type Handlers = { [Name in Exclude<OperationName, DecisionOperation>]: Handler<Name> };
