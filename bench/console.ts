/**
 * Measures each console and portal page's load time in a real browser, with 100,000 organizations,
 * 10,000 of which have usage. One has 5,000 keys and a million ledger entries.
 */
import type { Page } from "playwright-core";
import { CHROMIUM, launchBrowser, signIn } from "../test/support/browser.ts";
import { computeMedian } from "./measure.ts";
import type { BenchmarkResult, Check } from "./results.ts";
import {
  ADMIN_TOKEN,
  type BenchmarkSetup,
  createAdminClient,
  fundAccounts,
  seedUsage,
  startTestbed,
  type Testbed,
} from "./testbed.ts";

const PORTAL_PAGES = ["overview", "keys", "usage", "requests", "billing"];
const CONSOLE_PAGES = [
  "overview",
  "orgs",
  "orgs?q=Customer 99",
  "orgs/org0",
  "usage",
  "usage?by=org",
  "incidents",
  "requests",
  "plans",
  "plans/bench",
  "endpoints",
  "origins",
  "tokens",
  "audit",
];

async function startPopulatedTestbed(setup: BenchmarkSetup): Promise<Testbed> {
  const limits = [{ name: "burst", limit: 500, window_seconds: 10 }];
  const testbed = await startTestbed(setup, {
    weir: { kind: "weir", data: { limits, keys: 100_000, price: 1000 } },
  });
  const db = await testbed.runtime.getD1Database("DB", "weir-0");
  await db.prepare("UPDATE orgs SET name = 'Customer ' || substr(id, 4)").run();
  await db
    .prepare(
      `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5000)
      INSERT INTO keys (id, org_id, first_used_at) SELECT 'more' || n, 'org0', '2020-01-01' FROM numbers`,
    )
    .run();
  await seedUsage(testbed, "weir", 24, 10_000, 1);
  await fundAccounts(testbed, "weir");
  const seedResponse = await fetch(await testbed.getStatsUrl("weir"), { method: "PUT" });
  if (!seedResponse.ok)
    throw new Error(`Seeding the ledger of org0 failed with status ${seedResponse.status}.`);
  return testbed;
}

/** Returns the time from leaving `previousPath` until the page at `path` has rendered its data. */
const measurePageLoad = (page: Page, previousPath: string, path: string) =>
  page.evaluate(
    async ([previousHash, hash]) => {
      location.hash = previousHash;
      await new Promise((resolve) => setTimeout(resolve, 500));
      const startedAt = performance.now();
      location.hash = hash;
      const waitForFrame = () => new Promise(requestAnimationFrame);
      await new Promise((resolve) => addEventListener("hashchange", resolve, { once: true }));
      do await waitForFrame();
      while (document.querySelector("[aria-busy]"));
      if (document.querySelector("[role=alert]"))
        throw new Error(`The page ${hash} rendered an error alert.`);
      return performance.now() - startedAt;
    },
    [`#/${previousPath}`, `#/${path}`],
  );

/** Each page is opened from one of the two `startPaths` that is not the page itself. */
async function measurePages(page: Page, paths: string[], startPaths: string[]) {
  const loadTimesMs = paths.map(() => [] as number[]);
  for (let round = 0; round < 5; round++) {
    for (const [index, path] of paths.entries()) {
      const previousPath = startPaths[path === startPaths[0] ? 1 : 0];
      loadTimesMs[index].push(await measurePageLoad(page, previousPath, path));
    }
  }
  return paths.map((path, index) => ({
    label: `ms to load ${path}`,
    value: computeMedian(loadTimesMs[index]),
  }));
}

export async function benchmarkConsole(setup: BenchmarkSetup): Promise<BenchmarkResult> {
  if (!CHROMIUM)
    throw new Error("The console benchmark requires Chromium: apt-get install chromium");
  const [testbed, browser] = await Promise.all([startPopulatedTestbed(setup), launchBrowser()]);
  try {
    const page = await browser.newPage();
    await signIn(page, (await testbed.getUrls("weir"))[0], ADMIN_TOKEN);
    const consoleChecks = await measurePages(page, CONSOLE_PAGES, ["tokens", "endpoints"]);
    const admin = await createAdminClient(testbed, "weir");
    await page.goto((await admin.call("createPortalSession", { id: "org0", body: {} })).url);
    await page.getByRole("link", { name: "Keys", exact: true }).first().waitFor();
    const portalChecks = await measurePages(page, PORTAL_PAGES, ["requests", "usage"]);
    const checks: Check[] = [
      ...consoleChecks.map((check) => ({ ...check, max: 300 })),
      ...portalChecks.map(({ label, value }) => ({
        label: `${label} in the portal`,
        value,
        max: 200,
      })),
    ];
    return { checks };
  } finally {
    await Promise.all([browser.close(), testbed[Symbol.asyncDispose]()]);
  }
}
