import { expect, it, onTestFinished } from "vitest";
import { createCliRunner, writeTempFile } from "../support/cli.ts";
import { startDeployment } from "../support/deployment.ts";

const OPENAPI_DOCUMENT = `openapi: 3.1.0
servers: [{ url: "https://{region}.example.com/{version}", variables: { version: { default: v2 } } }]
security: [{ oauth: [read] }]
paths:
  /invoices/{invoice.id}.pdf:
    get: { operationId: invoices/download }
    parameters: []
  /login:
    post: { security: [] }
  /admin:
    delete: { operationId: purge, security: [{ oauth: [write, admin] }] }
  /files/{path+}: { $ref: "#/components/pathItems/a~1b" }
  /remote: { $ref: "http://127.0.0.1:9/paths.yaml" }
components:
  pathItems:
    a/b: { put: { operationId: purge, servers: [{ url: /upload }] } }
`;

const convertOpenApi = async (content, ...options) =>
  createCliRunner({ url: "" })("from-openapi", await writeTempFile(content), ...options);

it("generates endpoints that are never more permissive, and warns about what it could not convert", async () => {
  const { stdout, stderr } = await convertOpenApi(OPENAPI_DOCUMENT, "--json");
  expect(JSON.parse(stdout).endpoints).toEqual({
    "invoices-download": { path: "/v2/invoices/{invoice_id}.pdf", method: "GET", scope: "read" },
    "post-login": { path: "/v2/login", method: "POST" },
    purge: { path: "/v2/admin", method: "DELETE", scope: ["admin", "write"] },
    "purge-2": { path: "/upload/files/*", method: "PUT", scope: "read" },
  });
  expect(stderr).toMatch(
    /\/remote is skipped.*no key.*POST \/login.*needs all of them.*DELETE \/admin/s,
  );
});

it("converts Swagger 2 into input for `apply`, which suggests from-openapi for an unconverted document", async () => {
  const gateway = await startDeployment();
  onTestFinished(gateway.stopServer);
  const applyPolicy = async (content) =>
    createCliRunner(gateway)("apply", await writeTempFile(content));
  const swagger = JSON.stringify({
    swagger: "2.0",
    basePath: "/api/",
    paths: { "/a/{b}": { get: {} } },
  });
  expect((await applyPolicy((await convertOpenApi(swagger)).stdout)).stdout).toContain(
    "+ path: /api/a/{b}",
  );
  for (const content of [swagger, OPENAPI_DOCUMENT])
    expect((await applyPolicy(content)).stderr).toContain("weir from-openapi");
});

it("numbers repeated operation ids, and reads a schema that contains itself", async () => {
  const paths = ["get", "get-2", "get", "get"].map(
    (id, index) => `  /r${index}: { get: { operationId: ${id}, responses: *tree } }`,
  );
  const content = `openapi: 3.1.0\nx-tree: &tree { child: *tree }\npaths:\n${paths.join("\n")}`;
  const { endpoints } = JSON.parse((await convertOpenApi(content, "--json")).stdout);
  expect(Object.keys(endpoints)).toEqual(["get", "get-2", "get-3", "get-4"]);
});

it.each([
  ['{"openapi": "3.0.0",\n"paths": {\n"/a" {}}}', "line 3"],
  ["openapi: 3.0.0\npaths:\n  /a: [\n", "line 4"],
  ["openapi: 3.0.0\npaths:\n  /a: { get: { security: read } }", "paths./a.get.security"],
  ["endpoints: {}", "not OpenAPI 3 or Swagger 2"],
])("reports the location of the error in %j", async (content, expectedLocation) => {
  expect(await convertOpenApi(content)).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringContaining(expectedLocation),
  });
});

it("rejects a file over the size limit", async () => {
  expect((await convertOpenApi(" ".repeat(30_000_001))).stderr).toContain("larger than the limit");
});
