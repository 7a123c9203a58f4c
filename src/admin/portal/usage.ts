/** The portal's usage report, which omits all data that would reveal a shadow limit. */
import { CompactEncrypt, compactDecrypt } from "jose";
import type { UsageLine } from "../../api/insight.ts";
import { createValidationError } from "../../http/failure.ts";
import { usageHandlers } from "../usage.ts";
import type { PortalHandlers } from "./context.ts";
import { restrictQueryToOrg } from "./reports.ts";

/** The store's cursor holds the operator's totals, and may hold a shadow limit's name. */
const encryptCursor = (cursor: string, key: Uint8Array) =>
  new CompactEncrypt(new TextEncoder().encode(cursor))
    .setProtectedHeader({ alg: "dir", enc: "A256GCM" })
    .encrypt(key);

async function decryptCursor(cursor: string, key: Uint8Array): Promise<string> {
  try {
    return new TextDecoder().decode((await compactDecrypt(cursor, key)).plaintext);
  } catch {
    throw createValidationError("cursor", "must be the last page's next_cursor in this session");
  }
}

export const getUsage: PortalHandlers["getUsage"] = async ({ query }, portal) => {
  const key = Uint8Array.fromHex(portal.session.cursor_key);
  const cursor = query.cursor && (await decryptCursor(query.cursor, key));
  const input = await restrictQueryToOrg(portal, { ...query, cursor });
  const report = await usageHandlers.getUsage(input, portal);
  const isShadowOnlyLine = ({ reason = query.reason, refused, denied }: UsageLine) =>
    Boolean(reason) && refused + denied === 0;
  return {
    ...report,
    data: report.data.filter((line) => !isShadowOnlyLine(line)),
    next_cursor: report.next_cursor && (await encryptCursor(report.next_cursor, key)),
  };
};
