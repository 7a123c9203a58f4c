import * as fc from "fast-check";
import { expect, it } from "vitest";
import { Router } from "../../src/policy/router.ts";
import { findStrictestMatchIndex } from "../../src/policy/strictness.ts";

/** Each route pattern, with a path that an origin would match to it. */
const ROUTES = [
  ["/api/*", "/api/other/thing"],
  ["/api/export", "/api/export"],
  ["/api/{id}.pdf", "/api/7.pdf"],
  ["/api/:model:generate", "/api/m:generate"],
  ["/api/{id}", "/api/7"],
  ["/api/{id}/v{version}", "/api/7/v2"],
];

const termsArbitrary = fc.record({
  scope: fc.constantFrom(undefined, undefined, "a", "b"),
  cost: fc.constantFrom(0, 1, 1, 5),
  price: fc.constantFrom(0, 0, 3),
  public_plan: fc.constantFrom(undefined, undefined, undefined, "plan"),
});

const createPathVariantsArbitrary = (path) =>
  fc
    .tuple(
      ...[...path.slice(1)].map((character) => {
        const escaped = `%${character.charCodeAt(0).toString(16)}`;
        return fc.constantFrom(
          character,
          character,
          character,
          character === "/" ? "//" : character.toUpperCase(),
          escaped,
        );
      }),
      fc.constantFrom(
        "",
        "/",
        ";a=b",
        ...(path.includes(".") ? [] : [".json", "%2EJSON", ".", ".json/"]),
      ),
    )
    .map((parts) => `/${parts.join("")}`);

it("no encoding of a path gets less strict terms than its endpoint", () => {
  const request = fc
    .nat(ROUTES.length - 1)
    .chain((routeIndex) =>
      fc.tuple(fc.constant(routeIndex), createPathVariantsArbitrary(ROUTES[routeIndex][1])),
    );
  let matchedCount = 0;
  const checkStrictness = (allTerms, [routeIndex, path]) => {
    const endpoints = ROUTES.map(([pattern], index) => ({
      id: `e${index}`,
      path: pattern,
      ...allTerms[index],
    }));
    const prices = Object.fromEntries(endpoints.map(({ id, price }) => [id, price]));
    const matches = new Router(endpoints).matchRequest("GET", path);
    const plan = {
      limits: [{ name: "all", limit: 10, window_seconds: 1 }],
      prices,
    };
    const strictestIndex = findStrictestMatchIndex(matches, plan, () => ({ plan, overrides: [] }));
    if (strictestIndex < 0) return;
    matchedCount++;
    const [actual = { cost: 1, price: 0 }, expected] = [
      matches[strictestIndex],
      endpoints[routeIndex],
    ];
    expect(matches).toContain(expected);
    expect([actual.cost >= expected.cost, actual.price >= expected.price]).toEqual([true, true]);
    if (expected.scope) expect(actual.scope).toBe(expected.scope);
    if (!expected.public_plan) expect(actual.public_plan).toBeUndefined();
  };
  fc.assert(fc.property(fc.tuple(...ROUTES.map(() => termsArbitrary)), request, checkStrictness), {
    seed: 5,
    numRuns: 3000,
  });
  expect(matchedCount).toBeGreaterThan(1000);
});
