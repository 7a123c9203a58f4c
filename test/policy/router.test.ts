import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { validatePathPattern } from "../../src/policy/patterns.ts";
import { Router } from "../../src/policy/router.ts";

const ENDPOINTS = [
  { id: "root", path: "/" },
  { id: "search", path: "/v1/search" },
  { id: "read-user", path: "/v1/users/:id", method: "GET" },
  { id: "any-user", path: "/v1/users/:id" },
  { id: "me", path: "/v1/users/me" },
  { id: "posts", path: "/v1/users/:id/posts" },
  { id: "files", path: "/v1/files/*" },
  { id: "report", path: "/v1/files/report" },
  { id: "camel", path: "/v1/getThing" },
  { id: "pdf", path: "/invoices/:id.pdf" },
  { id: "generate", path: "/models/:model:generate" },
  { id: "model", path: "/models/{model-id}", method: "GET" },
  { id: "batch", path: "/models:batch" },
  { id: "range", path: "/compare/v{from}...{to}" },
  { id: "compare", path: "/compare/{both}" },
  { id: "cafe", path: "/v1/café" },
];
const router = new Router(ENDPOINTS);

function matchEndpointId(method, path) {
  const matches = router.matchRequest(method, path);
  return matches.length === 1 ? matches[0]?.id : "ambiguous";
}

it.each([
  ["GET", "/", "root"],
  ["GET", "/v1/search", "search"],
  ["GET", "/v1/users/7", "read-user"],
  ["HEAD", "/v1/users/7", "read-user"],
  ["POST", "/v1/users/7", "any-user"],
  ["GET", "/v1/users/me", "me"],
  ["GET", "/v1/users/me/posts", "posts"],
  ["GET", "/v1/files", "files"],
  ["GET", "/v1/files/a/b", "files"],
  ["GET", "/v1/getThing", "camel"],
  ["GET", "/v1/getthing", "camel"],
  ["GET", "/v1/caf%C3%A9", "cafe"],
  ["GET", "/v1/other", undefined],
  ["GET", "/invoices/7.pdf", "pdf"],
  ["GET", "/invoices/7.2.PDF", "pdf"],
  ["GET", "/invoices/7", undefined],
  ["GET", "/invoices/.pdf", undefined],
  ["POST", "/models/x-1.5:generate", "generate"],
  ["GET", "/models/x-1.5%3Agenerate", "ambiguous"],
  ["POST", "/models/x:delete", undefined],
  ["GET", "/models/x-1.5", "model"],
  ["GET", "/models:batch", "batch"],
  ["GET", "/models:other", undefined],
  ["GET", "/compare/v1...2", "range"],
  ["GET", "/compare/v...2", "compare"],
  ["GET", "/v1/files/report.json", "ambiguous"],
  ["GET", "/V1//Search/", "search"],
  ["GET", "/v1/%73earch;jsessionid=1", "search"],
  ["GET", "/v1/%2573earch", "search"],
  ["GET", "/v1%2Fsearch", "ambiguous"],
  ["GET", "/v1/x/..%2Fsearch", "ambiguous"],
  ["GET", "/v1/x/..;/search", "ambiguous"],
  ["GET", "/v1/./search", "ambiguous"],
  ["GET", "/v1/files/a%2fb/../../search", "ambiguous"],
  ["GET", "/v1/files/../other", "ambiguous"],
  ["GET", "/v1/files/%2e%2e\\other", "ambiguous"],
  ["GET", "/v1/files/a..b", "files"],
  ["GET", "/v1/users/a%2Fb", "read-user"],
  ["GET", "/v1/USERS/a%2Fb", "read-user"],
  ["GET", "/v1/users/%zz", "read-user"],
  ["GET", "/v1/users/ME", "ambiguous"],
  ["GET", "/v1/files/report/", "ambiguous"],
  ["GET", "/v1/files/..%2Fsearch", "ambiguous"],
  ["GET", "/..%2Fprivate", "ambiguous"],
])("%s %s resolves to %s", (method, path, id) => {
  expect(matchEndpointId(method, path)).toBe(id);
});

describe("for arbitrary path encodings", () => {
  const createSegmentArbitrary = (segment) =>
    fc
      .tuple(
        fc.constantFrom("/", "//", "/./", "/x/../"),
        ...[...segment].map((character) =>
          fc.constantFrom(
            character,
            character,
            character.toUpperCase(),
            `%${character.charCodeAt(0).toString(16)}`,
          ),
        ),
        fc.constantFrom("", "", ";a=b", ";"),
      )
      .map((parts) => parts.join(""));

  it.each(["/v1/search", "/v1/users/me", "/v1/users/7/posts", "/v1/files/report"])(
    "%s resolves to its own endpoint or is ambiguous",
    async (path) => {
      const pathVariants = fc.tuple(
        ...path.slice(1).split("/").map(createSegmentArbitrary),
        fc.constantFrom("", "/", "//"),
      );
      const property = fc.property(pathVariants, (parts) => {
        expect([matchEndpointId("GET", path), "ambiguous"]).toContain(
          matchEndpointId("GET", parts.join("")),
        );
      });
      await fc.assert(property, { seed: 3, numRuns: 500 });
    },
  );

  it("resolves any string to a known endpoint or to none", async () => {
    const pathTokens = fc.constantFrom(
      "/",
      "%",
      "%2f",
      "%ff",
      "..",
      ";",
      "\\",
      "v1",
      "users",
      "*",
      ":",
      "é",
    );
    const validResults = [undefined, "ambiguous", ...ENDPOINTS.map(({ id }) => id)];
    const property = fc.property(fc.array(pathTokens), (parts) => {
      expect(validResults).toContain(matchEndpointId("GET", `/${parts.join("")}`));
    });
    await fc.assert(property, { seed: 4, numRuns: 1000 });
  });
});

it.each([
  ["v1/search", "start with /"],
  ["/v1/search?q=1", "path alone"],
  ["/v1/users/{id", "{name} or :name"],
  ["/v1/{+path}", "{name} or :name"],
  ["/v1/{a}{b}", "between two parameters"],
  ["/v1/:name.:ext", "inside a segment"],
  ["/v1/:id([0-9]+)", "condition"],
  ["/v1/*/posts", "last segment"],
  ["/v1/files*", "last segment"],
  ["/v1/../x", ".."],
  ["/_weir/x", "is reserved"],
])("the pattern %s is rejected", (pattern, reason) => {
  expect(validatePathPattern(pattern)).toContain(reason);
});
