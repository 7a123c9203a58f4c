import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { startUiListener } from "../../src/cli/local/ui-listener.ts";
import { CHROMIUM, launchBrowser, signIn } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { ADMIN_TOKEN, startDeployment } from "../support/deployment.ts";
import { exportStatements, openPortal } from "../support/portal-page.ts";
import { createEndpoint, runSequentially } from "../support/requests.ts";

const LOGO_URL = "https://logo.invalid/logo.svg";
const MARKUP = '<img src=x onerror="alert(1)">';
const PHONE = { viewport: { width: 360, height: 740 } };

describe.skipIf(!CHROMIUM)("the customer portal", () => {
  let weir;
  let browser;
  let uiUrl;
  let endpoint;

  beforeAll(async () => {
    uiUrl = await startUiListener(0, () => Number(new URL(weir.url).port));
    const settings = {
      UI_URL: uiUrl,
      PORTAL_NAME: "Acme <b>API</b>",
      PORTAL_LOGO_URL: LOGO_URL,
      PORTAL_COLOR: "#6d28d9",
    };
    [weir, browser] = await Promise.all([startDeployment({ settings }), launchBrowser()]);
    endpoint = await createEndpoint(weir.admin, { scope: "search" });
  });
  afterAll(() => Promise.all([browser?.close(), weir?.stopServer()]));

  const createCustomer = (options) =>
    weir.createCustomer(
      {
        limits: [
          { name: "monthly", limit: 1000, period: "month", per: "org" },
          { name: "hourly", limit: 3, window_seconds: 3600 },
          { name: "trial", limit: 1, window_seconds: 3600, mode: "shadow" },
        ],
        prices: { [endpoint.id]: 250_000 },
        allowance: 500_000,
        credit_limit: 2_000_000,
        max_keys: 3,
      },
      options,
    );
  const createLink = async ({ orgId }, body = {}) =>
    (await weir.admin.call("createPortalSession", { id: orgId, body })).url;
  const openLink = (url, options) => openPortal(browser, url, { logoUrl: LOGO_URL, ...options });
  const getStatus = async (customer) => (await weir.sendRequest(customer, endpoint.path)).status;
  const waitForHeading = (page, name) => page.getByRole("heading", { level: 1, name }).waitFor();

  it("shows what is left, why a request was rejected, usage and billing, on a phone", async () => {
    const customer = await createCustomer({ org: { name: MARKUP }, key: { name: MARKUP } });
    const responses = await runSequentially(4, () => weir.sendRequest(customer, endpoint.path));
    const requestId = responses[3].headers.get("X-Request-Id");
    const link = await createLink(customer);
    await expect
      .poll(() => weir.admin.call("getRequest", { id: requestId }), { timeout: 20_000 })
      .toMatchObject({ status: 429 });
    const { page, getCard, openSection, clickButton, submitDialog, dialog } = await openLink(
      link,
      PHONE,
    );
    async function expectTexts(container, ...texts) {
      for (const text of texts) await container.getByText(text).first().waitFor();
      expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(
        PHONE.viewport.width,
      );
      expect(await page.locator("main img, .brand b").count()).toBe(0);
    }

    await expectTexts(
      getCard("Limits"),
      "997 left",
      /Renews in .* 12:00.AM UTC/,
      "Used up. Try again in",
      MARKUP,
    );
    await expectTexts(getCard("Balance"), "1.75 USD", "The allowance renews on");
    await expectTexts(getCard("Rejected requests"), 'The limit "hourly" was used up');
    expect(await page.locator("main").textContent()).not.toContain("trial");
    expect(await page.title()).toBe(`${MARKUP} · Acme <b>API</b>`);
    expect(await page.locator(".brand img").evaluate((image) => image.naturalWidth)).toBe(28);
    expect(await page.locator(".bar").evaluate((bar) => getComputedStyle(bar).borderTopColor)).toBe(
      "rgb(109, 40, 217)",
    );

    await page.getByRole("link", { name: "1 rejected" }).click();
    await page.getByRole("row", { name: "429" }).getByRole("link").click();
    await expectTexts(page, requestId, 'Rejected by the limit "hourly".');

    await openSection("Usage");
    await expectTexts(getCard("Breakdown"), endpoint.id, /^3$/);
    await page.getByLabel("Group by").selectOption("key");
    await expectTexts(getCard("Breakdown"), MARKUP);

    await openSection("Keys");
    await expectTexts(page, MARKUP);

    await openSection("Billing");
    await expectTexts(getCard("Ledger"), `charge for ${endpoint.id}`, "-0.25 USD");
    await clickButton("Lines");
    await expectTexts(dialog, endpoint.id, "0.75 USD");
    await submitDialog("Close");
    expect(await exportStatements(page, "lines")).toContain(`,${endpoint.id},3,0,0.75,0.50`);
    const getRecharge = async () =>
      (await weir.admin.call("getOrg", { id: customer.orgId })).auto_recharge;
    await clickButton("Set auto-recharge");
    await submitDialog("Save", { "Recharge below": "5", "Recharge by": "20" });
    expect(await getRecharge()).toEqual({ threshold: 5_000_000, amount: 20_000_000 });
    await expectTexts(page, "Recharges by 20.00 USD below 5.00 USD.");
    await clickButton("Set auto-recharge");
    await submitDialog("Save", { "Recharge below": "", "Recharge by": "" });
    expect(await getRecharge()).toBeNull();
  });

  it("creates a key by keyboard, then edits, rotates and revokes it", async () => {
    const customer = await createCustomer({ key: { name: "Capped", daily_cap: 1_000_000 } });
    const { page, dialog, clickButton, fillDialog, submitDialog, readSecret } = await openLink(
      await createLink(customer),
    );
    async function focusByKeyboard(locator) {
      await locator.waitFor();
      for (let pressCount = 0; pressCount < 30; pressCount++) {
        if (await locator.evaluate((element) => element === document.activeElement)) return;
        await page.keyboard.press("Tab");
      }
      throw new Error(`${locator} has no focus after 30 presses of Tab.`);
    }
    for (const locator of [
      page.getByRole("link", { name: "Keys" }),
      page.getByRole("button", { name: "Create key" }),
    ]) {
      await focusByKeyboard(locator);
      await page.keyboard.press("Enter");
    }
    await dialog.waitFor();
    await page.keyboard.type("Production\n");
    const secret = await readSecret();
    expect(await getStatus({ secret })).toBe(200);

    await clickButton("Create key");
    await fillDialog({ Name: "Unscoped" });
    await dialog.getByLabel("Scopes", { exact: true }).selectOption("true");
    await dialog.getByLabel("search").waitFor();
    await clickButton("Create", dialog);
    expect(await getStatus({ secret: await readSecret() })).toBe(403);

    await clickButton("Create key");
    await clickButton("Create", dialog);
    expect(await dialog.getByRole("alert").textContent()).toMatch(/\b3\b/);
    await submitDialog("Cancel");

    await clickButton("Edit", page.getByRole("row", { name: "Capped" }));
    await fillDialog({ "Daily cap": "50" });
    await clickButton("Save", dialog);
    await dialog.locator("[role=alert], .field-error").waitFor();
    await submitDialog("Cancel");
    expect((await weir.admin.call("getKey", { id: customer.keyId })).daily_cap).toBe(1_000_000);

    const row = page.getByRole("row", { name: "Staging" });
    await clickButton("Edit", page.getByRole("row", { name: "Production" }));
    await fillDialog({
      Name: "Staging",
      "Daily cap": "2.5",
      "Allowed addresses": "203.0.113.0/24",
    });
    await clickButton("Add a limit");
    await submitDialog("Save", { Name: "burst", Limit: "5", Window: "10" });
    await row.getByText("2.50 USD a day · from 203.0.113.0/24 · burst: 5 per 10 s").waitFor();
    await clickButton("Edit", row);
    await submitDialog("Save", { "Allowed addresses": "" });
    await row.getByText("2.50 USD a day · burst: 5 per 10 s").waitFor();

    await clickButton("Rotate", row);
    await dialog.getByLabel("The old secret keeps working for").selectOption("0");
    await clickButton("Rotate", dialog);
    const rotatedSecret = await readSecret();
    await expect.poll(() => getStatus({ secret }), { timeout: 10_000 }).toBe(401);
    expect(await getStatus({ secret: rotatedSecret })).toBe(200);

    await clickButton("Revoke", row);
    await submitDialog("Revoke");
    await row.getByText("revoked").waitFor();
    await expect.poll(() => getStatus({ secret: rotatedSecret }), { timeout: 10_000 }).toBe(401);
  });

  it("sends a request for a higher limit to the console, which opens the portal", async () => {
    // The key's own limit has the same name as one of the plan's.
    const limits = [{ name: "hourly", limit: 2, window_seconds: 3600 }];
    const customer = await createCustomer({ key: { limits } });
    const { page, getCard, clickButton, submitDialog } = await openLink(await createLink(customer));
    const gauges = getCard("Limits").getByRole("listitem");
    await gauges.filter({ hasText: /^hourly2 left.*set on the key$/ }).waitFor();
    expect(await gauges.filter({ hasText: "Request more" }).allTextContents()).toEqual([
      expect.stringMatching(/^monthly/),
      expect.stringMatching(/^hourly3 left/),
    ]);
    await clickButton("Request more", gauges.filter({ hasText: "monthly" }));
    await submitDialog("Send", { "New limit": "5000", Reason: MARKUP });
    await getCard("Requests for higher limits").getByText("1,000 to 5,000").waitFor();

    const operator = await openConsole(browser, weir, "overview");
    await operator.clickButton("Resolve", operator.page.getByRole("row", { name: MARKUP }));
    await operator.clickButton("Save");
    await operator.dialog.waitFor({ state: "hidden" });
    await page.reload();
    await getCard("Requests for higher limits").getByText("approved").waitFor();

    await operator.navigateTo(`plans/${customer.planId}`);
    await operator.clickButton("Edit");
    await operator.dialog.getByLabel("Maximum keys").fill("7");
    await operator.clickButton("Review");
    await operator.clickButton("Save");
    await operator.dialog.waitFor({ state: "hidden" });
    expect((await weir.admin.call("getPlan", { id: customer.planId })).max_keys).toBe(7);

    await getStatus(customer);
    await operator.navigateTo(`orgs/${customer.orgId}`);
    await operator.page.locator('[data-label="Last used"]').waitFor();
    const keyGauge = operator.page.getByRole("listitem").filter({ hasText: "set on the key" });
    await keyGauge.waitFor();
    expect(await keyGauge.getByRole("button").allTextContents()).toEqual(["Reset"]);
    expect(await exportStatements(operator.page, "statements")).toMatch(
      /^id,status,.*\n1,open,[^,]+,[^,]+,0\.25,/,
    );
    const context = operator.page.context();
    await context.route(LOGO_URL, (route) => route.abort());
    await operator.clickButton("Open portal");
    const [portalTab] = await Promise.all([
      context.waitForEvent("page"),
      operator.clickButton("Open"),
    ]);
    await waitForHeading(portalTab, customer.orgId);
  });

  it("opens a link once, keeps its secrets out of URLs and logs, and signs out", async () => {
    const customer = await createCustomer();
    const link = await createLink(customer, {
      permissions: ["keys:read"],
      return_url: "https://app.invalid/account",
    });
    const { page, requests, clickButton } = await openLink(link);
    await waitForHeading(page, "Keys");
    await page.reload();
    await page.getByText("active").waitFor();
    expect(await page.locator(".bar nav a").allTextContents()).toEqual(["Keys"]);
    expect(await page.locator("main button").count()).toBe(0);

    const token = await page.evaluate(() => sessionStorage.getItem("weir-portal-token"));
    const devtools = await page.context().newCDPSession(page);
    const { entries } = await devtools.send("Page.getNavigationHistory");
    const recordedText = [
      ...entries.map(({ url }) => url),
      ...requests.map((request) => request.url()),
      ...weir.logs,
    ].join();
    for (const secret of [token, link.split("=")[1]]) expect(recordedText).not.toContain(secret);

    await clickButton("Sign out");
    await waitForHeading(page, "You have signed out");
    expect(await page.getByRole("link").getAttribute("href")).toBe("https://app.invalid/account");
    const headers = { Authorization: `Bearer ${token}` };
    expect((await fetch(`${uiUrl}/_weir/portal/v1/session`, { headers })).status).toBe(401);
    await page.goto(link);
    await waitForHeading(page, "This link has expired or was already used");

    await weir.admin.call("patchOrg", { id: customer.orgId, body: { status: "suspended" } });
    await page.goto(await createLink(customer));
    await page.getByText("Your account's status is suspended").waitFor();
    await page.getByText("monthly").waitFor();
    expect(await page.getByRole("button", { name: "Request more" }).count()).toBe(0);
  });

  it("keeps a sign-in across a reload only on UI_URL, which proxies nothing", async () => {
    const customer = await createCustomer();
    const headers = { Authorization: `Bearer ${customer.secret}` };
    const response = await fetch(uiUrl + endpoint.path, { headers });
    expect([response.status, (await response.json()).detail]).toEqual([
      404,
      expect.stringContaining("UI_URL"),
    ]);

    const { page, clickButton } = await openLink(
      (await createLink(customer)).replace(uiUrl, weir.url),
    );
    const countStoredItems = () =>
      page.evaluate(() => sessionStorage.length + localStorage.length + document.cookie.length);
    await waitForHeading(page, customer.orgId);
    expect(await countStoredItems()).toBe(0);
    await page.reload();
    await waitForHeading(page, "You are not signed in");

    await signIn(page, weir.url, ADMIN_TOKEN);
    expect(await countStoredItems()).toBe(0);
    await signIn(page, uiUrl, ADMIN_TOKEN);
    await page.reload();
    await clickButton("Sign out");
    await waitForHeading(page, "Sign in");
    expect(await countStoredItems()).toBe(0);
  });
});
