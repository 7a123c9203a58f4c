import { hasJwtFormat, type JwtVerifier, type VerifiedToken } from "../../auth/jwt-verifier.ts";
import { mapMaybeAsync } from "../../runtime/maybe-async.ts";
import type { GatewayRequest, IdentityProvider } from "../gateway-request.ts";
import {
  type Authentication,
  createAuthentication,
  createFailedAuthentication,
  createUnauthorizedFailure,
  type MaybeAsyncAuthentication,
} from "./authentication.ts";
import type { Credential } from "./credentials.ts";

const createUnauthorizedResult = (detail: string) =>
  createFailedAuthentication(createUnauthorizedFailure(detail));

const UNKNOWN_ORG = createUnauthorizedResult("The organization is not known.");

function authenticateApiKey(
  context: GatewayRequest,
  credential: Credential,
): MaybeAsyncAuthentication {
  const { headers, background, isolate } = context;
  return mapMaybeAsync(
    isolate.configCache.findCallerByKey(credential.tokens, headers, background),
    (caller) => {
      if (caller)
        return createAuthentication(context, caller, {
          kind: "key",
          credential,
          scopes: caller.scopes,
        });
      const { label } = credential.source;
      return createUnauthorizedResult(
        `The API key in ${label} is not known. Check that it was copied whole.`,
      );
    },
  );
}

function authenticateVerifiedToken(
  context: GatewayRequest,
  credential: Credential,
  token: VerifiedToken,
): MaybeAsyncAuthentication {
  if (Date.now() >= token.expiresAt) return createUnauthorizedResult("The token has expired.");
  const { headers, background, isolate } = context;
  return mapMaybeAsync(
    isolate.configCache.findCallerByIdentity(token.query, headers, background),
    (org) => {
      if (!org) return UNKNOWN_ORG;
      const { keyId, userId, scopes } = token;
      if (token.derived?.from !== org)
        token.derived = { from: org, caller: { ...org, keyId, userId, scopes } };
      return createAuthentication(context, token.derived.caller, {
        kind: "jwt",
        credential,
        scopes,
      });
    },
  );
}

function authenticateJwtOrKey(
  context: GatewayRequest,
  credential: Credential,
  jwtVerifier: JwtVerifier,
): MaybeAsyncAuthentication {
  const token = credential.tokens.at(-1) ?? "";
  const cachedToken = jwtVerifier.getCachedToken(token, context.background);
  if (cachedToken) return authenticateVerifiedToken(context, credential, cachedToken);
  // An imported API key may have the format of a JWT.
  if (!hasJwtFormat(token) || context.isolate.configCache.getCachedCaller(credential.tokens))
    return authenticateApiKey(context, credential);
  return jwtVerifier.verifyToken(token, context.background).then(async (verified) => {
    if (typeof verified !== "string")
      return authenticateVerifiedToken(context, credential, verified);
    const caller = await context.isolate.configCache.findCallerByRejectedJwt(
      credential.tokens,
      jwtVerifier.hasExpectedIssuer(token),
      context.headers,
      context.background,
    );
    if (!caller) return createUnauthorizedResult(`The token ${verified}.`);
    return createAuthentication(context, caller, {
      kind: "key",
      credential,
      scopes: caller.scopes,
    });
  });
}

async function authenticateWithProvider(
  context: GatewayRequest,
  supplyIdentity: IdentityProvider,
): Promise<Authentication> {
  const identity = await supplyIdentity();
  if (!identity) return createUnauthorizedResult("The request is not authenticated.");
  const { org, key, plan } = identity;
  const caller = await context.isolate.configCache.findCallerByIdentity(
    { org, key, plan },
    context.headers,
    context.background,
  );
  if (!caller) return UNKNOWN_ORG;
  return createAuthentication(context, caller, {
    kind: "app",
    credential: undefined,
    scopes: identity.scopes ?? caller.scopes,
  });
}

/** Authenticates the request with the first source in API_KEY_FROM that has a value. */
export function authenticateRequest(context: GatewayRequest): MaybeAsyncAuthentication {
  if (context.supplyIdentity) return authenticateWithProvider(context, context.supplyIdentity);
  const [credential] = context.credentials;
  if (!credential?.isAccepted) {
    const sourceLabels = context.settings.keySources.map(({ label }) => label).join(" or ");
    return createUnauthorizedResult(`No API key was sent. Send it as ${sourceLabels}.`);
  }
  const { jwtVerifier } = context.isolate;
  return jwtVerifier
    ? authenticateJwtOrKey(context, credential, jwtVerifier)
    : authenticateApiKey(context, credential);
}

const getKeyTokens = ({ supplyIdentity, credentials: [credential] }: GatewayRequest) =>
  !supplyIdentity && credential?.isAccepted ? credential.tokens : undefined;

export function hasCachedKey(context: GatewayRequest): boolean {
  const tokens = getKeyTokens(context);
  return tokens !== undefined && context.isolate.configCache.getCachedCaller(tokens) !== undefined;
}

export function needsKeyLookup(context: GatewayRequest): boolean {
  const tokens = getKeyTokens(context);
  return (
    tokens !== undefined &&
    !hasCachedKey(context) &&
    !(context.isolate.jwtVerifier && tokens.some(hasJwtFormat))
  );
}
