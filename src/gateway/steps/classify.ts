/** Lets the application choose the request's endpoint, cost and end user. */
import type { MaybeAsync } from "../../runtime/maybe-async.ts";
import { type IdentifiedRequest, identifyRequestByHeaders } from "./identify.ts";

/** Runs after authentication, so that a body is buffered only for a caller that may be served. */
export function classifyRequest(identified: IdentifiedRequest): MaybeAsync<IdentifiedRequest> {
  const { context, failure } = identified;
  if (!context.supplyClassification || failure) return identified;
  return context.supplyClassification().then((classification) => {
    context.classification = classification;
    // The upload may have been slow, so always revalidate the key and the policy.
    return identifyRequestByHeaders(context);
  });
}
