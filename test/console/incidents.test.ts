import { readFile } from "node:fs/promises";
import { expect, it, onTestFinished } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createEndpoint, runSequentially } from "../support/requests.ts";

it.skipIf(!CHROMIUM)("charts the worst endpoints, and exports the charts' totals", async () => {
  const handleOriginRequest = (request, response) =>
    response.writeHead(Number(request.url.slice(-3))).end();
  const [weir, browser] = await Promise.all([
    startDeployment({ origin: handleOriginRequest }),
    launchBrowser(),
  ]);
  onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
  const customer = await weir.createCustomer({
    limits: [{ name: "cap", limit: 9, window_seconds: 600 }],
  });
  const [degraded, failing] = await runSequentially(2, () => createEndpoint(weir.admin));
  await runSequentially(4, () => weir.sendRequest(customer, `${failing.path}?status=500`));
  await weir.sendRequest(customer, `${degraded.path}?status=524`);
  await runSequentially(6, () => weir.sendRequest(customer, `${degraded.path}?status=200`));
  const { page, navigateTo, clickButton, dialog } = await openConsole(browser, weir, "incidents");
  const listRankedNames = () => page.locator("tbody button").allTextContents();
  const getChart = (name) => page.getByRole("region", { name, exact: true });
  async function exportRows(label) {
    await clickButton(label);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      clickButton("Download", dialog),
    ]);
    await dialog.waitFor({ state: "hidden" });
    const text = await readFile(await download.path(), "utf8");
    const [headings, ...rows] = text
      .trim()
      .split("\n")
      .map((line) => line.split(","));
    return rows.map((row) => Object.fromEntries(row.map((cell, index) => [headings[index], cell])));
  }
  const sumColumns = (rows, ...names) =>
    rows.flatMap((row) => names.map((name) => Number(row[name]))).reduce((sum, cell) => sum + cell);

  for (const [name, total] of Object.entries({ Requests: 11, Rejections: 2, "Origin errors": 5 }))
    await getChart(name).getByText(`${total} overall`, { exact: true }).waitFor();
  expect(await listRankedNames()).toEqual([failing.id, degraded.id]);
  await getChart("Origin errors").getByText(failing.id).waitFor();
  const rows = await exportRows("Export by minute");
  expect(sumColumns(rows, "admitted", "refused", "denied")).toBe(11);
  expect(sumColumns(rows, "5xx", "failed", "broken")).toBe(5);

  await page.getByLabel("Order").selectOption("Most origin timeouts");
  await expect.poll(listRankedNames).toEqual([degraded.id]);
  await clickButton(degraded.id);
  await getChart("Requests").getByText("7 overall", { exact: true }).waitFor();
  expect(await exportRows("Export totals")).toMatchObject([
    { org: customer.orgId, timed_out: "1" },
  ]);
  await navigateTo("incidents?by=origin&range=24+hours");
  await expect.poll(listRankedNames).toEqual(["default"]);

  await navigateTo("usage?range=1+hour");
  await page.getByLabel("Group by").selectOption("Day and endpoint");
  expect(sumColumns(await exportRows("Export CSV"), "admitted", "refused")).toBe(11);
});
