import { env } from "cloudflare:workers";
import { expect, it } from "vitest";
import { createIsolate } from "../support/isolate.ts";
import { runConcurrently } from "../support/requests.ts";

const NAME_ERROR = { status: 422, mistakes: [{ path: ["name"] }] };

const createToken = (name) =>
  createIsolate().admin.call("createToken", { body: { name, role: "viewer" } });

const patchToken = (id, body) => createIsolate().admin.call("patchToken", { id, body });

it("creates one token from concurrent requests with the same name", async () => {
  const names = ["Deploy", "deploy", " DEPLOY "];
  const results = await runConcurrently(3, (index) =>
    createToken(names[index]).catch((error) => error),
  );
  expect(results.filter(({ secret }) => !secret)).toMatchObject([NAME_ERROR, NAME_ERROR]);
});

it("rejects a rename to the name of another token until that token is revoked", async () => {
  const [first, second] = [await createToken("First"), await createToken("Second")];
  await expect(patchToken(second.id, { name: "first" })).rejects.toMatchObject(NAME_ERROR);
  expect(await patchToken(first.id, { name: "FIRST" })).toMatchObject({ name: "FIRST" });
  await createIsolate().admin.call("revokeToken", { id: first.id });
  expect(await patchToken(second.id, { name: "first" })).toMatchObject({ name: "first" });
});

it("changes the role of a token that an earlier release stored with a duplicate name", async () => {
  const { id } = await createToken("Shared");
  await env.DB.exec(
    "INSERT INTO admin_tokens (id, name, role, sha256) VALUES ('tok_old', 'Shared', 'viewer', '')",
  );
  const body = { name: "Shared", role: "support" };
  expect(await patchToken(id, body)).toMatchObject(body);
});

it.each(["ADMIN_TOKEN", "ORIGIN_FILES_SECRET", "Portal"])(
  "rejects the reserved name %s",
  async (name) => {
    await expect(createToken(name)).rejects.toMatchObject(NAME_ERROR);
  },
);
