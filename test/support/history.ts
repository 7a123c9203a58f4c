/** The JWT issuer, webhook receiver and origin of the backup and erasure tests. */
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { vi } from "vitest";

const ISSUER = "https://issuer.example";

/** Without leases, every count is in a Counter as soon as its response has been sent. */
export const SETTINGS = {
  JWT_JWKS_URL: `${ISSUER}/jwks`,
  JWT_ISSUER: ISSUER,
  JWT_AUDIENCE: "api",
  JWT_ORG_CLAIM: "org",
  LEASES: "false",
};

const { publicKey, privateKey } = await generateKeyPair("ES256");
const jwk = { ...(await exportJWK(publicKey)), kid: "key" };

export const signJwt = (org, sub) =>
  new SignJWT({ iss: ISSUER, aud: "api", sub, org, exp: Date.now() / 1000 + 1e8 })
    .setProtectedHeader({ kid: "key", alg: "ES256" })
    .sign(privateKey);

/** Serves the JWKS, and receives webhooks while `isDown` is not set. */
export function mockNetwork() {
  const receiver = { isDown: false, webhooks: [] };
  vi.spyOn(globalThis, "fetch").mockImplementation(async (url, init) => {
    if (String(url.url ?? url).startsWith(ISSUER)) return Response.json({ keys: [jwk] });
    if (receiver.isDown) return new Response(null, { status: 500 });
    receiver.webhooks.push({ id: init.headers["webhook-id"], ...JSON.parse(init.body) });
    return new Response();
  });
  return receiver;
}

/** The query chooses the response: `job` for a 202, `rows` for reported usage, `bytes` for its size. */
export function respondAsOrigin(request) {
  const { pathname, searchParams } = new URL(request.url);
  if (pathname.endsWith("/chat/completions"))
    return Response.json({ usage: { prompt_tokens: 2, completion_tokens: 1 } });
  const body = `${request.headers.get("Weir-Hold-Id")} `.padEnd(
    searchParams.get("bytes") ?? 0,
    "x",
  );
  const headers = searchParams.has("rows")
    ? { "Weir-Usage": `rows=${searchParams.get("rows")}` }
    : {};
  return new Response(body, { status: searchParams.has("job") ? 202 : 200, headers });
}
