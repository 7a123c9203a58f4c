/** Anonymous requests have no organization, so their idempotency records share 16 Account objects. */
import type { AccountRef } from "../../database/account-config.ts";

/** Selects one of 16 objects by the last digit of `hexText`. No organization id has a parenthesis. */
export function getAnonymousAccount(hexText: string): AccountRef {
  const owner = {
    id: `(anonymous)${hexText.at(-1)}`,
    recharge: null,
    openingBalance: null,
    months: "month" as const,
    anchorEditCount: undefined,
    allowance: 0,
    planCreditLimit: undefined,
    orgCreditLimit: undefined,
    createdAt: 0,
  };
  return { owner, location: null };
}
