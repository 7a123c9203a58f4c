import { expect, it, onTestFinished } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createPrepaidCustomer, runSequentially } from "../support/requests.ts";

it.skipIf(!CHROMIUM)("filters the request log, and explains a request found by id", async () => {
  const [weir, browser] = await Promise.all([startDeployment(), launchBrowser()]);
  onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
  const payer = await createPrepaidCustomer(weir.admin, { balance: 9e6, price: 1e6 });
  const { orgId, keyId, planId } = payer;
  const limits = [{ name: "daily", limit: 1, window_seconds: 86_400, per: "key" }];
  await weir.admin.call("patchPlan", { id: planId, body: { limits } });
  const [chargedId, rejectedId] = (
    await runSequentially(2, () => weir.sendRequest(payer, payer.path))
  ).map(({ headers }) => headers.get("X-Request-Id"));
  await weir.sendRequest(payer, `/v1/${"long".repeat(60)}`);
  const { page, navigateTo } = await openConsole(browser, weir, `requests?org=${orgId}`);
  const rows = page.locator("table:not([aria-busy]) tbody tr");
  const getHref = (name) => page.getByRole("link", { name, exact: true }).getAttribute("href");
  await expect.poll(() => rows.count()).toBe(3);

  await page.getByLabel("Status").fill("429");
  await page.waitForURL(/status=429/);
  await expect.poll(() => rows.count()).toBe(2);
  await rows.last().getByRole("link", { name: "UTC" }).click();
  await page.getByText('Rejected by the limit "daily".').waitFor();
  expect(page.url()).toContain(rejectedId);
  for (const name of [keyId, "daily"])
    expect(await getHref(name)).toBe(`#/orgs/${orgId}?key=${keyId}`);
  await page.goBack();
  expect(await page.getByLabel("Status").inputValue()).toBe("429");

  await navigateTo("plans");
  await page.getByRole("heading", { name: "Plans" }).waitFor();
  const searchInput = page.getByLabel("Find a request");
  async function submitSearch(text) {
    await searchInput.fill(text);
    await searchInput.press("Enter");
  }
  await submitSearch(payer.secret);
  await page.getByText("A request id is req_ and 32 hex digits").waitFor();
  expect(page.url()).toMatch(/#\/plans$/);
  await submitSearch(`req_${"0".repeat(32)}`);
  await page.getByText("There is no request with this id.").waitFor();
  await submitSearch(`X-Request-Id: ${chargedId}`);
  await page.getByRole("link", { name: /^Entry \d+$/ }).click();
  const ledgerRows = page.getByRole("region", { name: "Balance" }).locator("tbody tr");
  await expect
    .poll(() => ledgerRows.allTextContents())
    .toEqual([expect.stringContaining(chargedId)]);
});
