/** Validates a policy file without a gateway. */
import { getPlanWarnings } from "../../display/policy-warnings.ts";
import { canonicalizeEndpoint } from "../../policy/canonical.ts";
import type { PolicyDocument } from "../../policy/policy.ts";
import { checkSchema } from "../../policy/schema-issues.ts";
import { type PolicyBody, policyBody } from "../../policy/schemas.ts";
import { findPolicyIssues, type ValidationIssue } from "../../policy/validation.ts";
import { readPolicyFile } from "./policy-file.ts";

export const toPolicyDocument = ({ endpoints = {}, plans = {} }: PolicyBody): PolicyDocument => ({
  endpoints: new Map(
    Object.entries(endpoints).map(([id, body]) => [id, canonicalizeEndpoint(body)]),
  ),
  plans: new Map(Object.entries(plans)),
});

/** Throws on any schema issue, and on the cross-reference issues that `isRelevant` selects. */
export async function readValidPolicy(
  path: string,
  isRelevant: (issue: ValidationIssue) => boolean = () => true,
): Promise<PolicyDocument> {
  const file = await readPolicyFile(path);
  const result = checkSchema(policyBody, file.policy);
  if ("issues" in result) throw file.createLocatedError(result.issues);
  const document = toPolicyDocument(result.value);
  const issues = [...findPolicyIssues(document, () => true)].filter(isRelevant);
  if (issues.length > 0) throw file.createLocatedError(issues);
  return document;
}

export async function validatePolicyFile(path: string) {
  const document = await readValidPolicy(path);
  const warnings = [...document.plans].flatMap(([plan, body]) =>
    [...getPlanWarnings(body, document)].map((message) => ({ plan, message })),
  );
  return { endpoints: document.endpoints.size, plans: document.plans.size, warnings };
}
