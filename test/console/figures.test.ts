import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createMetered, withApiKey } from "../support/requests.ts";

const MINUTE_MS = 60_000;

describe.skipIf(!CHROMIUM)("the console's figures", () => {
  let weir;
  let browser;
  let openResponse;

  function handleOriginRequest({ url }, response) {
    if (url.endsWith("?stream")) {
      openResponse = response;
      response.writeHead(200, { "Content-Type": "text/event-stream" }).write(": open\n\n");
    } else if (url.endsWith("?timeout")) response.writeHead(524).end();
    else response.writeHead(200, { "Weir-Usage": "rows=5" }).end();
  }

  beforeAll(async () => {
    [weir, browser] = await Promise.all([
      startDeployment({ origin: handleOriginRequest }),
      launchBrowser(),
    ]);
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  it("shows the report's errors and latency, the hovered bar, and exactly the last hour", async () => {
    const customer = await weir.createCustomer({ limits: [] });
    await weir.sendRequest(customer);
    await weir.sendRequest(customer, "/things?timeout");
    const stream = await fetch(`${weir.url}/things?stream`, withApiKey(customer));
    openResponse.destroy();
    await stream.text().catch(() => {});
    const getOriginTotals = async () =>
      (await weir.admin.call("getUsage", { query: { org: customer.orgId } })).totals.origin;
    await expect.poll(getOriginTotals, { timeout: 20_000 }).toMatchObject({ broken: 1 });

    const { page, urls, navigateTo, clickButton } = await openConsole(browser, weir, "tokens");
    const now = Date.now();
    await page.clock.setFixedTime(now);
    await navigateTo(`orgs/${customer.orgId}?range=1+hour`);
    const getStat = (label) =>
      page.locator(".stat", { hasText: label }).locator("dd").textContent();
    expect([await getStat("Origin errors"), await getStat("Origin p95")]).toEqual([
      "2",
      `${(await getOriginTotals()).p95_ms.toLocaleString("en-US")} ms`,
    ]);
    const chartUrl = new URL(urls.findLast((url) => url.includes("by=minute")));
    expect(Date.parse(chartUrl.searchParams.get("from"))).toBe(
      (Math.floor(now / MINUTE_MS) - 59) * MINUTE_MS,
    );

    await clickButton("30 days");
    const plotArea = page.locator(".u-over");
    const { width } = await plotArea.boundingBox();
    async function hoverBar(index) {
      // The right part of a bar is nearer to the next bar's timestamp than to its own.
      await plotArea.hover({ position: { x: (width * (index + 0.6)) / 30, y: 50 } });
      return page.locator(".u-value").allTextContents();
    }
    const createMidnightLegend = (admitted) => [expect.stringMatching(/12:00.AM/), "0", admitted];
    await expect.poll(() => hoverBar(29), { timeout: 20_000 }).toEqual(createMidnightLegend("3"));
    await expect.poll(() => hoverBar(28), { timeout: 20_000 }).toEqual(createMidnightLegend("0"));

    await navigateTo(`usage?org=${customer.orgId}&reason=origin_timeout`);
    expect(await page.locator('[data-label="Timed out"]').textContent()).toBe("1");
  });

  it("shows an uncollected amount, and a running hold that the allowance covers", async () => {
    const terms = {
      endpoint: { meter: "origin", reserve: { rows: 1 } },
      price: { per_million: { rows: 1e12 } },
    };
    const debtor = await createMetered(weir.admin, { ...terms, balance: 2e6 });
    await weir.sendRequest(debtor, debtor.path);
    const { page, navigateTo } = await openConsole(browser, weir, `orgs/${debtor.orgId}`);
    await page.getByText("3.00 USD uncollected").waitFor();

    const subscriber = await createMetered(weir.admin, { ...terms, allowance: 9e6 });
    const stream = await fetch(`${weir.url}${subscriber.path}?stream`, withApiKey(subscriber));
    await navigateTo(`orgs/${subscriber.orgId}`);
    const holdRow = page.getByRole("row", { name: /1.00 USD 1.00 USD running$/ });
    await holdRow.waitFor();
    expect(await holdRow.getByRole("button").count()).toBe(0);
    await page.getByText("On hold beyond the allowance0.00 USD").waitFor();
    openResponse.end();
    await stream.text();
  });
});
