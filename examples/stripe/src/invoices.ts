/** Turns a closed statement into a Stripe invoice, and its payment into a credit. */
import type Stripe from "stripe";
import { type Clients, toUnixSeconds } from "./clients.ts";
import {
  computeInvoiceCents,
  creditOrg,
  fetchCurrency,
  type Statement,
  truncateToCents,
} from "./money.ts";
import { fetchPaymentMethods } from "./subscriptions.ts";

/** Stripe allows 250 lines on an invoice. Further endpoints share one line. */
const MAX_ENDPOINT_LINES = 200;

/** Returns lines that sum to `totalCents`: one for each endpoint, and one for the difference. */
function createInvoiceLines(statement: Statement, totalCents: number) {
  const lines = statement.lines
    .map(({ endpoint, requests, amount, allowance }) => ({
      description: `${endpoint}: ${requests} ${requests === 1 ? "request" : "requests"}${allowance > 0 ? ", less the allowance" : ""}`,
      amount: truncateToCents(amount - allowance),
    }))
    .toSorted((left, right) => right.amount - left.amount);
  const sumAmounts = (items: typeof lines) => items.reduce((sum, { amount }) => sum + amount, 0);
  const otherLines = lines.splice(MAX_ENDPOINT_LINES);
  if (otherLines.length > 0)
    lines.push({ description: "Other endpoints", amount: sumAmounts(otherLines) });
  const difference = totalCents - sumAmounts(lines);
  if (difference !== 0)
    lines.push({ description: "Credits, adjustments and rounding", amount: difference });
  const period = {
    start: toUnixSeconds(statement.period_start),
    end: toUnixSeconds(statement.period_end),
  };
  return lines.map((line) => ({ ...line, period }));
}

async function findInvoice(stripe: Stripe, customer: string, statementKey: string) {
  for await (const invoice of stripe.invoices.list({ customer, limit: 100 }))
    if (invoice.metadata?.weir_statement === statementKey) return invoice;
  return undefined;
}

/**
 * A repeated call resumes after the last completed step. The idempotency keys cover concurrent
 * calls. Stripe may prune a key after 24 hours, so the lookup covers later ones.
 */
export async function invoiceStatement(
  { stripe, weir }: Clients,
  customer: string,
  { org, statement }: { org: string; statement: Statement },
): Promise<void> {
  const cents = computeInvoiceCents(statement);
  if (cents <= 0) return;
  // Unlike the statement's `id`, this identifier stays unique if an organization is deleted and
  // recreated.
  const statementKey = statement.period_end;
  const createOptions = (step: string) => ({
    idempotencyKey: `weir/${customer}/${statementKey}/${step}`,
  });

  let invoice: Stripe.Invoice | undefined = await findInvoice(stripe, customer, statementKey);
  if (!invoice) {
    const { customerDefault, subscriptionDefault } = await fetchPaymentMethods(stripe, customer);
    invoice = await stripe.invoices.create(
      {
        customer,
        currency: await fetchCurrency(weir),
        // Otherwise Stripe could finalize the draft before it has its lines.
        auto_advance: false,
        // Left unset if possible, so that Stripe's retries use a card that is added later.
        default_payment_method: customerDefault ? undefined : subscriptionDefault,
        metadata: { weir_org: org, weir_statement: statementKey, weir_cents: cents },
      },
      createOptions("create"),
    );
  }
  if (invoice.status !== "draft") return;
  if (invoice.lines.data.length === 0) {
    const lines = createInvoiceLines(statement, cents);
    await stripe.invoices.addLines(invoice.id, { lines }, createOptions("lines"));
  }
  await stripe.invoices.finalizeInvoice(
    invoice.id,
    { auto_advance: true },
    createOptions("finalize"),
  );
}

/** Credits the invoiced usage. `amount_paid` would include tax and exclude discounts. */
export async function creditInvoice({ weir }: Clients, { metadata }: Stripe.Invoice) {
  const { weir_org, weir_statement, weir_cents } = metadata ?? {};
  if (weir_org && weir_statement)
    await creditOrg(
      weir,
      weir_org,
      Number(weir_cents),
      `Stripe invoice for the period to ${weir_statement}`,
    );
}
