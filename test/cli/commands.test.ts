import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { createCliRunner, writeTempFile } from "../support/cli.ts";
import { startDeployment, startHttpServer } from "../support/deployment.ts";

let gateway;
let runCli;

beforeAll(async () => {
  gateway = await startDeployment();
  runCli = createCliRunner(gateway);
});
afterAll(() => gateway.stopServer());

const runCliJson = async (...args) => JSON.parse((await runCli(...args, "--json")).stdout);
const createFailureMatcher = (status, expectedMessage) => ({
  status,
  stdout: "",
  stderr: expect.stringContaining(expectedMessage),
});

it("manages an organization, its keys and its balance", async () => {
  const created = await runCli(
    "orgs",
    "create",
    "initech",
    "--plan",
    "free",
    "--recharge",
    "5:50.5",
  );
  expect(created.stderr).toContain("WEBHOOK_URL is not set");
  expect(await runCli("orgs", "create", "initech", "--plan", "pro")).toMatchObject(
    createFailureMatcher(1, "exists"),
  );
  expect(await runCliJson("orgs", "update", "initech", "--name", "Initech")).toMatchObject({
    plan: "free",
    auto_recharge: { threshold: 5e6, amount: 50.5e6 },
  });
  const key = await runCliJson(
    "keys",
    "create",
    "initech",
    "--scopes",
    "a,b",
    "--daily-cap",
    "0.0035",
  );
  expect(key).toMatchObject({ scopes: ["a", "b"], daily_cap: 3500 });
  expect(await runCliJson("keys", "update", key.id, "--daily-cap", "none")).toMatchObject({
    scopes: ["a", "b"],
    daily_cap: null,
  });
  await runCli("credit", "initech", "25", "--reference", "invoice 1");
  expect((await runCli("credit", "initech", "-0.5", "--reference", "refund")).stdout).toContain(
    "Balance 24.50",
  );
  expect((await runCli("keys", "revoke", key.id)).stdout).toContain("revoked");
});

it("escapes terminal control sequences and spreadsheet formulas in customer text", async () => {
  await gateway.admin.call("putOrg", {
    id: "tricky",
    body: { plan: "free", name: '=cmd("a,b")\u001b[2J' },
  });
  expect((await runCli("orgs", "list", "tricky")).stdout).not.toContain("\u001b");
  expect((await runCli("orgs", "list", "tricky", "--csv")).stdout).toContain(
    `tricky,"'=cmd(""a,b"")`,
  );
});

it("truncates a long audit change in a table, but not in CSV", async () => {
  const name = `${"n".repeat(197)}END`;
  await runCli("orgs", "create", "long-name", "--plan", "free", "--name", name);
  expect((await runCli("audit", "long-name")).stdout).toMatch(/name: n+…$/m);
  expect((await runCli("audit", "long-name", "--csv")).stdout).toContain(`name: ${name}`);
});

it("keeps the position of each CSV column of keys", async () => {
  expect((await runCli("keys", "list", "--csv")).stdout).toMatch(
    /^id,org,name,prefix,state,scopes,daily_cap,expires,allowed_ips,metadata,limits,overrides\b/,
  );
});

it("exits with 1 on failure and 2 on a usage error, and prints the cause", async () => {
  expect(await runCli("status", "nobody")).toMatchObject(
    createFailureMatcher(1, 'no organization "nobody"'),
  );
  expect(await runCli("lift", "x", "--rps", "fast")).toMatchObject(
    createFailureMatcher(2, "number greater than 0"),
  );
  expect(await runCli("keys", "list", "")).toMatchObject(
    createFailureMatcher(2, "argument is empty"),
  );
  expect(await runCli("orgs", "update", "x", "--recharge", "5")).toMatchObject(
    createFailureMatcher(2, "5:50"),
  );
  expect(await runCli("usage", "--key", "typo")).toMatchObject(
    createFailureMatcher(1, 'no key "typo"'),
  );
  expect((await runCli("usage", "--endpoint", "typo")).stderr).toContain('no endpoint "typo"');
  expect(await createCliRunner(gateway, { WEIR_TOKEN: "wrong" })("plans")).toMatchObject(
    createFailureMatcher(1, "admin token is invalid"),
  );
  expect(await createCliRunner(gateway, { WEIR_TOKEN: "" })("plans")).toMatchObject(
    createFailureMatcher(1, "Set WEIR_TOKEN"),
  );
  const otherApi = await startHttpServer((_request, response) => response.end("{}"));
  onTestFinished(otherApi.stopServer);
  for (const server of [gateway.origin, otherApi]) {
    expect(await createCliRunner(server)("orgs", "list")).toMatchObject(
      createFailureMatcher(1, "not from Weir"),
    );
  }
});

describe("apply", () => {
  it.each(["policy.yaml", "policy.json"])(
    "reports no changes for the exported %s",
    async (name) => {
      const path = await writeTempFile("", name);
      await runCli("export", path);
      expect(await runCli("apply", path, "--prune")).toMatchObject({
        status: 0,
        stdout: "No changes.\n",
      });
      expect(await readFile(path, "utf8")).toContain("search-minute");
    },
  );

  it("resolves a path relative to the directory in which `npm run weir` was invoked", async () => {
    const INIT_CWD = dirname(await writeTempFile("plans: {}", "here.yaml"));
    const runCliThroughNpm = createCliRunner(gateway, { npm_lifecycle_event: "weir", INIT_CWD });
    expect((await runCliThroughNpm("apply", "here.yaml")).stdout).toBe("No changes.\n");
  });

  it("reports validation errors by line and applies nothing", async () => {
    const path = await writeTempFile(
      "endpoints:\n  fine: { path: /fine }\nplans:\n  broken:\n    limits:\n      - name: a\n        limit: 1,000\n        windw: 5\n",
    );
    const { status, stderr } = await runCli("apply", path);
    expect([status, stderr]).toEqual([
      1,
      expect.stringMatching(
        /line 7: plans.broken.limits\[0\].limit must be a number.*line 8: .*windw is not a known field/s,
      ),
    ]);
    await expect(gateway.admin.call("getEndpoint", { id: "fine" })).rejects.toThrow("no endpoint");
  });
});

describe("import", () => {
  const header = "org,plan,key,balance,status\n";

  it("reports every invalid row by line before writing any row", async () => {
    const rows = [
      "good,free,key-1,1,",
      "bad id,free,key-2,,",
      "other,free,key-1,,",
      "good,pro,,,",
      "third,free,,ten,paused",
    ];
    const { status, stderr } = await runCli(
      "import",
      await writeTempFile(header + rows.join("\n")),
      "--amounts",
      "currency",
    );
    expect([status, stderr.match(/line \d: \w+/g)]).toEqual([
      1,
      ["line 3: org", "line 4: key", "line 5: plan", "line 6: balance", "line 6: status"],
    ]);
    await expect(gateway.admin.call("getOrg", { id: "good" })).rejects.toThrow("no organization");
  });

  it("reports only the rows and fields that differ from existing data", async () => {
    const writeImportFile = (...rows) =>
      writeTempFile(["org,plan,status,key,scopes,expires_at", ...rows].join("\n"));
    const unchangedRow = "same,free,,key-same,b a,2100-01-01T01:00:00+01:00";
    await runCli("import", await writeImportFile(unchangedRow, "differs,free,,key-differs,,"));
    const { status, stderr } = await runCli(
      "import",
      await writeImportFile(unchangedRow, "differs,pro,suspended,key-differs,none,"),
    );
    expect([status, stderr]).toEqual([
      0,
      expect.stringContaining("differs on line 3 (plan, status, scopes)."),
    ]);
  });

  it("reports an opening balance added to an existing organization", async () => {
    await runCli("orgs", "create", "gains", "--plan", "free");
    expect(await runCli("credit", "gains", "5", "--reference", "opening-balance")).toMatchObject(
      createFailureMatcher(1, "reserved for imported"),
    );
    const args = [
      "import",
      await writeTempFile(`${header}gains,free,,100,`),
      "--amounts",
      "currency",
    ];
    expect((await runCli(...args, "--dry-run")).stdout).toContain("Opening balances: 1, of 100.00");
    await runCli(...args);
    expect((await runCliJson("audit", "gains"))[0].details).toEqual({ opening_balance: 100e6 });
  });

  it("is idempotent: a second run does not credit twice or revert later edits", async () => {
    const path = await writeTempFile(`${header}again,free,key-again,12.50,`);
    expect(await runCliJson("import", path, "--amounts", "currency")).toEqual({
      new_orgs: 1,
      new_keys: 1,
      known_keys: 0,
      opening_balances: 1,
      credited: 12_500_000,
    });
    await runCli("orgs", "update", "again", "--plan", "pro");
    await runCli("credit", "again", "1", "--reference", "top-up");
    expect(await runCliJson("import", path, "--amounts", "currency")).toEqual({
      new_orgs: 0,
      new_keys: 0,
      known_keys: 1,
      opening_balances: 0,
      credited: 0,
    });
    expect(await runCliJson("status", "again")).toMatchObject({
      org: { plan: "pro" },
      balance: 13_500_000,
    });
  });
});
