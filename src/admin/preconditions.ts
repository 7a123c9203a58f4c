/** If-Match and If-None-Match handling, which prevents lost updates. */
import { computeEtag } from "../api/version.ts";
import { getLastAuditId } from "../database/audit-store.ts";
import { WeirError } from "../http/failure.ts";
import type { AdminContext } from "./context.ts";

export const hasPreconditions = (headers: Headers) =>
  headers.has("If-Match") || headers.has("If-None-Match");

/** Cloudflare marks an ETag as weak when it compresses the response. */
const matchesEtag = (header: string, etag: string | undefined) =>
  etag !== undefined &&
  header.split(",").some((tag) => ["*", etag].includes(tag.trim().replace(/^W\//, "")));

/**
 * Throws if a precondition fails now. If one fails between this check and the write, `admin.commitChanges`
 * throws.
 */
export async function checkPreconditions(
  admin: AdminContext,
  readResource: () => Promise<object>,
): Promise<void> {
  const { headers } = admin.context.request;
  admin.lastSeenAuditId = await getLastAuditId(admin.db);
  const etag = await readResource().then(computeEtag, (error: unknown) => {
    if (error instanceof WeirError && error.failure.code === "not_found") return undefined;
    throw error;
  });
  const [ifMatch, ifNoneMatch] = [headers.get("If-Match"), headers.get("If-None-Match")];
  if (ifMatch !== null && !matchesEtag(ifMatch, etag))
    throw new WeirError({ code: "precondition_failed" });
  if (ifNoneMatch !== null && matchesEtag(ifNoneMatch, etag))
    throw new WeirError({
      code: "precondition_failed",
      detail: "The resource already exists, so nothing was saved.",
    });
}
