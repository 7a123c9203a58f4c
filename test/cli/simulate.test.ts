import { gzipSync } from "node:zlib";
import { expect, it, onTestFinished } from "vitest";
import { createCliRunner, writeTempFile } from "../support/cli.ts";
import { startDeployment } from "../support/deployment.ts";
import { generateTraffic, LOG_FORMATS } from "../support/logs.ts";
import { createKey, runSequentially } from "../support/requests.ts";

const LIMITS = [
  { name: "burst", limit: 12, window_seconds: 2 },
  { name: "each", limit: 60, window_seconds: 30, endpoint: "*" },
  { name: "month", limit: 700, period: "month" },
];
const ENDPOINTS = { search: { path: "/v1/search", cost: 2 }, user: { path: "/v1/users/{id}" } };
const runOfflineCli = createCliRunner({ url: "http://127.0.0.1:1" });

async function runSimulation(log, args = [], limits = LIMITS) {
  const policy = { endpoints: ENDPOINTS, plans: { tried: { limits }, open: { limits: [] } } };
  const result = await runOfflineCli(
    "simulate",
    await writeTempFile(log),
    "--plan",
    "tried",
    "--policy",
    await writeTempFile(JSON.stringify(policy)),
    ...args,
  );
  return args.includes("--json") && result.status === 0 ? JSON.parse(result.stdout) : result;
}

/**
 * Reference model: returns the rejection count per caller, computed from lists of admitted
 * requests.
 */
function computeExpectedRejections(requests, limits = LIMITS) {
  const [admitted, rejected] = [{}, {}];
  for (const { at, caller, path } of requests.toSorted((a, b) => a.at - b.at)) {
    const [, kind] = /^\/v1\/(\w+)/.exec(path);
    const cost = kind === "search" ? 2 : 1;
    admitted[caller] ??= [];
    const isWithinLimits = limits.every(({ limit, window_seconds, endpoint }) => {
      const counted = admitted[caller].filter(
        (entry) =>
          (!endpoint || entry.kind === kind) &&
          (window_seconds
            ? at - entry.at < window_seconds * 1000
            : new Date(at).getUTCMonth() === new Date(entry.at).getUTCMonth()),
      );
      return counted.reduce((sum, entry) => sum + entry.cost, cost) <= limit;
    });
    if (isWithinLimits) admitted[caller].push({ at, kind, cost });
    else rejected[caller] = (rejected[caller] ?? 0) + 1;
  }
  return rejected;
}

const getRejectionsByCaller = ({ by_caller }) =>
  Object.fromEntries(by_caller.map(({ caller, refused: rejected }) => [caller, rejected]));

it.each(Object.keys(LOG_FORMATS))(
  "matches the reference model on a gzipped %s log",
  async (format) => {
    const requests = generateTraffic(format.length, 12_000, 40);
    const logged = requests.map((request) => ({
      ...request,
      at: format === "combined" ? request.at - (request.at % 1000) : request.at,
    }));
    const report = await runSimulation(gzipSync(LOG_FORMATS[format](requests)), [
      "--json",
      "--compare",
      "open",
    ]);
    expect(getRejectionsByCaller(report)).toEqual(computeExpectedRejections(logged));
    expect(report).toMatchObject({
      requests: 12_000,
      by_limit: { length: 3 },
      comparison: { refused: 0, callers_refused_only_here: report.callers_refused },
    });
  },
);

it("suggests minimal limits that stay within the requested share of rejected callers", async () => {
  const requests = generateTraffic(7, 1500, 40);
  const { suggestion, callers } = await runSimulation(LOG_FORMATS.csv(requests), [
    "--json",
    "--suggest",
    "10%",
  ]);
  const countRejectedCallers = (limits) =>
    Object.keys(computeExpectedRejections(requests, limits)).length;
  expect(countRejectedCallers(suggestion.limits)).toBe(suggestion.callers_refused);
  expect(suggestion.callers_refused).toBeLessThanOrEqual(callers / 10);
  for (const [index, suggestedLimit] of suggestion.limits.entries())
    expect(
      countRejectedCallers(
        suggestion.limits.with(index, { ...suggestedLimit, limit: suggestedLimit.limit - 1 }),
      ),
    ).toBeGreaterThan(callers / 10);
});

it("matches the running gateway on recorded traffic", async () => {
  const weir = await startDeployment();
  onTestFinished(weir.stopServer);
  await weir.admin.call("putEndpoint", { id: "search", body: ENDPOINTS.search });
  const limits = [
    { name: "all", limit: 25, window_seconds: 3600 },
    { name: "each", limit: 15, window_seconds: 3600, endpoint: "*" },
  ];
  const first = await weir.createCustomer({ limits });
  const keys = [first, await createKey(weir.admin, first.orgId)];
  const requests = generateTraffic(3, 90, 4);
  const lines = await runSequentially(requests.length, async (index) => {
    const [{ path }, key] = [requests[index], keys[Number(index % 4 === 0)]];
    const response = await weir.sendRequest(key, path);
    return {
      time: Date.now(),
      path,
      auth: { key: key.keyId },
      limit: response.status === 429 && JSON.parse(response.text).limit,
    };
  });
  const log = await writeTempFile(lines.map((line) => JSON.stringify(line)).join("\n"));
  const { stdout } = await createCliRunner(weir)(
    "simulate",
    log,
    "--plan",
    first.planId,
    "--caller",
    "auth.key",
    "--json",
  );
  const observedRejections = {};
  for (const { auth, limit } of lines.filter((line) => line.limit)) {
    observedRejections[auth.key] ??= {};
    observedRejections[auth.key][limit] = (observedRejections[auth.key][limit] ?? 0) + 1;
  }
  expect(Object.keys(observedRejections)).toHaveLength(2);
  expect(
    Object.fromEntries(
      JSON.parse(stdout).by_caller.map(({ caller, by_limit }) => [caller, by_limit]),
    ),
  ).toEqual(observedRejections);
});

const SINGLE_REQUEST_LIMITS = [{ name: "one", limit: 1, window_seconds: 60 }];

it.each([
  [
    "a title, semicolons and empty rows",
    "\ufeffExport\r\n\r\nDate;Time;Client IP\r\n31.01.2030;1:00:05 PM;a\r\n;;\r\n31.01.2030;13:00:09;a\r\n",
  ],
  ["a spreadsheet's day numbers", "time,ip\n47514.541724537,a\n47514.541770833,a"],
  [
    "stray quotes, ports and unusual times",
    'time,ip,agent\n20300131130005,192.0.2.1:80,Tab 10" x\n2030-01-31 13:00:09 +0000 UTC,192.0.2.1:81,Tab 7" y',
  ],
  [
    "a proxy's address, and a user with a space",
    'a, 10.0.0.1 - - [31/Jan/2030:13:00:05 +0000] "GET /" 200 1\na - b c [31/Jan/2030:13:00:09 +0000] "GET /" 200 1',
  ],
  ["a cell of two lines", 'time,ip,note\n1896094805,a,"one\ntwo"\n1896094809.5,a,\n'],
  [
    "two addresses of one /64",
    "ts,ip\n2030-01-31 13:00:05+00,2001:db8::1\n2030-01-31T08:00:09-05:00,2001:db8::2",
  ],
  [
    "a virtual host",
    'x.example:80 a - - [31/Jan/2030:13:00:05 +0000] "GET / HTTP/1.1" 200 1\na - b [31/Jan/2030:13:00:09 +0000] "GET /" 200 1',
  ],
])("parses a log with %s", async (_, log) => {
  expect(await runSimulation(log, ["--json"], SINGLE_REQUEST_LIMITS)).toMatchObject({
    requests: 2,
    refused: 1,
    from: "2030-01-31T13:00:05.000Z",
    skipped: { unreadable: { count: 0 } },
  });
});

it("detects JSON fields that are absent from the first lines", async () => {
  const logEntry = { time: 1896094805, ip: "a", path: "/v1/search" };
  const log = [
    { time: 1896094801, msg: "listening" },
    { time: 1896094802, ip: "b" },
    logEntry,
    logEntry,
  ];
  const report = await runSimulation(
    log.map((line) => JSON.stringify(line)).join("\n"),
    ["--json"],
    [{ ...SINGLE_REQUEST_LIMITS[0], limit: 2 }],
  );
  expect(report).toMatchObject({ requests: 3, refused: 1, skipped: { unreadable: { count: 1 } } });
});

it("counts unparsable lines and prints the first", async () => {
  const { status, stdout, stderr } = await runSimulation(
    `${LOG_FORMATS.combined(generateTraffic(1, 3, 1))}oops\x1b\nagain\n`,
    [],
    SINGLE_REQUEST_LIMITS,
  );
  expect([status, stdout, stderr]).toEqual([
    0,
    expect.stringContaining("2 of 3 requests"),
    expect.stringContaining("could not be read: 2. The first is line 4: oops\\u001b"),
  ]);
});

it.each(
  [
    ["time,ip\n01/02/2030 10:00,a", "ambiguous day and month order"],
    ["time,path,user\n1896094805,/,a", "Name one with --caller: time, path, user"],
    ["Dear reader", "is not an access log"],
    [Buffer.from("time,ip\n1896094805,a", "utf16le"), "is not UTF-8"],
    [gzipSync("time,ip\n1896094805,a").subarray(0, 20), "corrupt or truncated"],
    [
      `time,ip\n${Array.from({ length: 120_000 }, (_, index) => `${1896094805 - index},a`).join("\n")}`,
      "Sort it",
    ],
  ].map(([log, expectedMessage]) => [expectedMessage, log]),
)("reports the error: %s", async (expectedMessage, log) => {
  expect(await runSimulation(log)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(expectedMessage),
  });
});

it("replays limits per user and address, soft limits, exclusions and refunds", async () => {
  const log = [
    ["a", "192.0.2.1", "/", 500],
    ["a", "192.0.2.1", "/", 200],
    ["a", "192.0.2.2", "/", 200],
    ["b", "192.0.2.1", "/", 200],
    ["c", "192.0.2.1", "/", 200],
    ["c", "192.0.2.3", "/v1/search", 200],
    ["c", "192.0.2.3", "/", 200],
  ].map(([member, ip, path, status], index) =>
    JSON.stringify({ time: 1_900_000_000 + index, org: "acme", member, ip, path, status }),
  );
  const limits = [
    { name: "user", limit: 1, window_seconds: 60, per: "user", refund_on: ["5xx"] },
    { name: "ip", limit: 3, window_seconds: 60, per: "ip" },
    { name: "soft", limit: 1, window_seconds: 60, mode: "soft" },
    { name: "none", limit: 0, window_seconds: 60, endpoint: "search" },
  ];
  const args = ["--caller", "org", "--user", "member", "--json"];
  expect(await runSimulation(log.join("\n"), args, limits)).toMatchObject({
    requests: 7,
    refused: 3,
  });
});
