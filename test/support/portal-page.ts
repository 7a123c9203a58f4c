import { readFile } from "node:fs/promises";
import { expect, onTestFinished } from "vitest";

/**
 * Opens `url` in a new tab. The test fails on a page error, a Content Security Policy violation or
 * a Referer header. `logoUrl` is served by the test, so the browser contacts no other host.
 */
export async function openPortal(browser, url, { logoUrl, ...pageOptions } = {}) {
  const page = await browser.newPage({ locale: "en-US", ...pageOptions });
  page.setDefaultTimeout(20_000);
  const [problems, requests] = [[], []];
  const body =
    '<svg xmlns="http://www.w3.org/2000/svg" width="28" height="28"><circle cx="14" cy="14" r="14" fill="#6d28d9"/></svg>';
  if (logoUrl)
    await page.route(logoUrl, (route) => route.fulfill({ contentType: "image/svg+xml", body }));
  page.on("pageerror", (error) => problems.push(error));
  page.on(
    "console",
    (message) => /Content.Security.Policy/i.test(message.text()) && problems.push(message.text()),
  );
  page.on("request", (request) => requests.push(request));
  onTestFinished(async () => {
    await page.close();
    expect([
      ...problems,
      ...requests.flatMap((request) => request.headers().referer || []),
    ]).toEqual([]);
  });
  await page.goto(url);
  const dialog = page.getByRole("dialog");
  const clickButton = (name, container = page) =>
    container.getByRole("button", { name, exact: true }).click();
  const fillDialog = async (valuesByLabel) => {
    for (const [label, value] of Object.entries(valuesByLabel))
      await dialog.getByLabel(label, { exact: true }).last().fill(value);
  };
  return {
    page,
    requests,
    dialog,
    clickButton,
    fillDialog,
    getCard: (name) => page.getByRole("region", { name, exact: true }),
    openSection: (name) =>
      page.getByRole("navigation", { name: "Sections" }).getByRole("link", { name }).click(),
    async submitDialog(label, valuesByLabel = {}) {
      await fillDialog(valuesByLabel);
      await clickButton(label, dialog);
      await dialog.waitFor({ state: "hidden" });
    },
    async readSecret() {
      const secret = await dialog.locator(".secret code").textContent();
      await dialog.getByLabel("I have stored this secret").check();
      await clickButton("Done", dialog);
      return secret;
    },
  };
}

/** Exports the statements on `page` with one row for each of `rows`, and returns the file's text. */
export async function exportStatements(page, rows) {
  await page
    .getByRole("region", { name: "Statements" })
    .getByRole("button", { name: "Export CSV" })
    .click();
  await page.getByLabel("One row for each").selectOption(rows);
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Download" }).click(),
  ]);
  return readFile(await download.path(), "utf8");
}
