import {
  PORTAL_LINK_FRAGMENT,
  PORTAL_PAGE_PATH,
  PORTAL_PERMISSIONS,
  type PortalPermission,
} from "../../api/portal-routes.ts";
import { hasPermission } from "../../api/roles.ts";
import { consumeLink, deleteSession, insertSession } from "../../database/portal-session-store.ts";
import { DEFAULT_MAX_KEYS } from "../../policy/bounds.ts";
import { listRequiredScopes } from "../../policy/scopes.ts";
import { computeSha256, generateRandomHex } from "../../runtime/secrets.ts";
import type { Handlers } from "../context.ts";
import { requireOrg } from "../orgs.ts";
import { createInvalidCredentialError, generateCredential } from "./authenticate.ts";
import type { PortalHandlers } from "./context.ts";

const ALL_PERMISSIONS = Object.keys(PORTAL_PERMISSIONS) as PortalPermission[];

export const createPortalSession: Handlers["createPortalSession"] = async ({ id, body }, admin) => {
  const { actor, context, db } = admin;
  for (const name of body.permissions ?? []) admin.requirePermission(PORTAL_PERMISSIONS[name]);
  await requireOrg(db, id);
  const [token, link] = [generateCredential("token"), generateCredential("link")];
  const grant = {
    permissions: ALL_PERMISSIONS.filter(
      (name) =>
        body.permissions?.includes(name) ?? hasPermission(actor.role, PORTAL_PERMISSIONS[name]),
    ),
    scopes: body.scopes ?? null,
    expires_at: new Date(Date.now() + body.expires_in_seconds * 1000).toISOString(),
  };
  const session = {
    ...grant,
    id: `ps_${generateRandomHex(10)}`,
    org_id: id,
    return_url: body.return_url ?? null,
    cursor_key: generateRandomHex(32),
    admin_token_id: actor.token_id,
    token_sha256: await computeSha256(token),
    link_sha256: await computeSha256(link),
  };
  await admin.commitChanges(insertSession(db, session), {
    target: `portal-sessions/${session.id}`,
    org: id,
    details: { before: null, after: grant },
  });
  const origin = context.settings.uiOrigin ?? context.gatewayOrigin;
  const url = origin + PORTAL_PAGE_PATH + PORTAL_LINK_FRAGMENT + link;
  return { url, token, expires_at: grant.expires_at };
};

export const sessionHandlers = {
  async exchangeLink(_, { db, session }) {
    const token = generateCredential("token");
    if (!(await consumeLink(db, session.id, await computeSha256(token))))
      throw createInvalidCredentialError("link");
    return { token, expires_at: session.expires_at };
  },

  async getSession(_, portal) {
    const { session, context } = portal;
    const { org, plan, policy } = await portal.loadOrgPlan();
    const endpointScopes = [...policy.endpoints.values()].flatMap(listRequiredScopes);
    return {
      ...session,
      org,
      available_scopes: [...new Set(session.scopes ?? endpointScopes)].sort(),
      max_keys: plan.max_keys ?? DEFAULT_MAX_KEYS,
      currency: context.settings.currency,
      branding: context.settings.portalBranding,
    };
  },

  async endSession(_, portal) {
    const { id } = portal.session;
    await portal.commitChanges([deleteSession(portal.db, id)], {
      target: `portal-sessions/${id}`,
      org: portal.orgId,
      details: {},
    });
  },
} satisfies Partial<PortalHandlers>;
