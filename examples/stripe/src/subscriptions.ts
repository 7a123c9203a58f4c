/** Copies a Stripe customer's subscription and payment state to its organization. */
import type Stripe from "stripe";
import { ApiError, type OperationResult } from "weir-gateway/client";
import { type Clients, getStripeId } from "./clients.ts";

type Org = OperationResult<"getOrg">;

const MAX_SYNC_ATTEMPTS = 5;

const getPlanId = ({ items }: Stripe.Subscription) =>
  items.data.map(({ price }) => price.metadata.weir_plan).find(Boolean);

const isInGoodStanding = ({ status }: Stripe.Subscription) =>
  status === "active" || status === "trialing";

/** Returns the newest subscription with a `weir_plan`, preferring one in good standing. */
async function findSubscription(stripe: Stripe, customer: string) {
  const subscriptions = (
    await Array.fromAsync(stripe.subscriptions.list({ customer, status: "all", limit: 100 }))
  ).filter(
    (subscription) => getPlanId(subscription) && !subscription.status.startsWith("incomplete"),
  );
  return subscriptions.find(isInGoodStanding) ?? subscriptions[0];
}

async function hasFailedUsageInvoice(stripe: Stripe, customer: string): Promise<boolean> {
  for await (const { metadata, status, attempt_count } of stripe.invoices.list({
    customer,
    limit: 100,
  })) {
    const hasFailed = status === "uncollectible" || (status === "open" && attempt_count > 0);
    if (hasFailed && metadata?.weir_statement) return true;
  }
  return false;
}

/** Returns the customer's default payment method, and its subscription's. Checkout sets only the second. */
export async function fetchPaymentMethods(stripe: Stripe, customerId: string) {
  const customer = await stripe.customers.retrieve(customerId);
  if (customer.deleted) return {};
  const subscription = await findSubscription(stripe, customerId);
  return {
    customerDefault: getStripeId(customer.invoice_settings.default_payment_method),
    subscriptionDefault: getStripeId(subscription?.default_payment_method),
  };
}

/**
 * `suspended_by` marks this Worker's suspensions, so that it never reverts an operator's
 * suspension.
 */
function computeStatus(org: Org | undefined, isPaidUp: boolean) {
  const { suspended_by, ...metadata } = org?.metadata ?? {};
  if (org?.status === "suspended" && suspended_by !== "stripe")
    return { status: org.status, metadata: org.metadata };
  return isPaidUp
    ? { status: "active" as const, metadata }
    : { status: "suspended" as const, metadata: { ...metadata, suspended_by: "stripe" } };
}

/** Returns true if the organization already matched Stripe, and false after a write. */
async function reconcileOrg({ stripe, weir }: Clients, customerId: string): Promise<boolean> {
  const subscription = await findSubscription(stripe, customerId);
  const plan = subscription && getPlanId(subscription);
  const id = subscription?.metadata.weir_org;
  if (!plan || !id) return true;
  const org = await weir.find("getOrg", id);
  // A late event must not recreate a deleted organization.
  if (!org && !isInGoodStanding(subscription)) return true;
  const linkedCustomerId = org?.metadata?.stripe_customer;
  if (linkedCustomerId && linkedCustomerId !== customerId)
    throw new Error(
      `Organization ${id} has stripe_customer ${linkedCustomerId}, not ${customerId}.`,
    );

  const isPaidUp =
    isInGoodStanding(subscription) && !(await hasFailedUsageInvoice(stripe, customerId));
  const { status, metadata } = computeStatus(org, isPaidUp);
  const body = {
    plan,
    status,
    billing_anchor: new Date(subscription.billing_cycle_anchor * 1000).toISOString(),
    metadata: { ...metadata, stripe_customer: customerId },
  };
  const isCurrent =
    linkedCustomerId &&
    org.plan === plan &&
    org.status === status &&
    org.billing_anchor === body.billing_anchor &&
    org.metadata?.suspended_by === metadata?.suspended_by;
  if (isCurrent) return true;
  if (org) await weir.call("patchOrg", { id, body, expected: org });
  else await weir.call("putOrg", { id, body, expected: null });
  return false;
}

/**
 * Events repeat and arrive out of order, so this reads Stripe's current state and ignores the
 * event's. It reads again after each write, which may have raced with a newer event's.
 */
export async function syncCustomer(clients: Clients, customerId: string): Promise<void> {
  for (let attempt = 0; attempt < MAX_SYNC_ATTEMPTS; attempt++) {
    try {
      if (await reconcileOrg(clients, customerId)) return;
    } catch (error) {
      if (!(error instanceof ApiError && error.code === "precondition_failed")) throw error;
    }
  }
  throw new Error(
    `Synchronization of customer ${customerId} did not converge after ${MAX_SYNC_ATTEMPTS} attempts.`,
  );
}
