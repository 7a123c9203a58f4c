import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { CHROMIUM } from "../support/browser.ts";
import { openConsole, startDeploymentAndBrowser } from "../support/console.ts";
import { ADMIN_TOKEN } from "../support/deployment.ts";
import {
  createEndpoint,
  createKey,
  createPrepaidCustomer,
  createUniqueId,
  parseLimits,
  runSequentially,
} from "../support/requests.ts";

describe.skipIf(!CHROMIUM)("console workflows", () => {
  let weir;
  let browser;

  beforeAll(async () => {
    [weir, browser] = await startDeploymentAndBrowser();
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  const openPage = (consoleRoute, token) => openConsole(browser, weir, consoleRoute, token);
  const getFocusedElementLabel = (page) =>
    page.evaluate(
      () =>
        document.activeElement.name ||
        document.activeElement.ariaLabel ||
        document.activeElement.textContent,
    );

  it("rejects every attempt to save a stale plan, and then merges the edits", async () => {
    const { planId: id } = await weir.createCustomer({ limits: parseLimits("10/10s", "20/60s") });
    const { page, clickButton, dialog } = await openPage(`plans/${id}`);
    await clickButton("Edit");
    await dialog.getByLabel("Limit", { exact: true }).first().fill("11");
    await clickButton("Review", dialog);
    await dialog.getByText("+ limit0: 11 per 10 s").waitFor();
    await weir.admin.call("putPlan", { id, body: { limits: parseLimits("10/10s", "30/60s") } });
    await clickButton("Save", dialog);
    await dialog.getByText("+ limit1: 30 per 60 s").waitFor();
    await clickButton("Review", dialog);
    const getLimitValues = async () =>
      (await weir.admin.call("getPlan", { id })).limits.map(({ limit }) => limit);
    expect(await getLimitValues()).toEqual([10, 30]);
    for (const button of ["Merge with my edit", "Review", "Save"])
      await clickButton(button, dialog);
    await page.getByText("Saved the plan").waitFor();
    expect(await getLimitValues()).toEqual([11, 30]);
  });

  it("shows an edit's effects and validation errors before saving", async () => {
    const { id: endpoint } = await createEndpoint(weir.admin);
    const { planId: id } = await weir.createCustomer({ limits: parseLimits("10/10s") });
    const { page, clickButton, dialog } = await openPage(`plans/${id}`);
    await clickButton("Edit");
    await clickButton("Add a price", dialog);
    await page.keyboard.type(endpoint);
    for (const [label, invalidValue, message, validValue] of [
      ["Price in USD", "-1", "Price in USD must not be negative.", "1,000.00"],
      ["Window", "0", "Window must be an integer from 1", "10"],
    ]) {
      await dialog.getByLabel(label).fill(invalidValue);
      await clickButton("Review", dialog);
      await dialog.getByText(message).waitFor();
      await dialog.getByLabel(label).fill(validValue);
    }
    await clickButton("Review", dialog);
    await dialog.getByText("now get 404").waitFor();
    expect(await dialog.textContent()).toContain(`+ price of ${endpoint}: 1,000.00 USD`);
    expect((await weir.admin.call("getPlan", { id })).prices).toBeUndefined();
  });

  it("reports a conflict when an unchanged form is saved from a stale page", async () => {
    const { orgId: id } = await weir.createCustomer("free");
    const { page, clickButton, dialog } = await openPage(`orgs/${id}`);
    await clickButton("Change plan");
    await dialog.getByLabel("Plan").waitFor();
    await weir.admin.call("patchOrg", { id, body: { status: "suspended" } });
    await clickButton("Save", dialog);
    await dialog.getByText("Someone else has changed this").waitFor();
    await clickButton("Cancel", dialog);
    await clickButton("Resume");
    await clickButton("Resume", dialog);
    await page.getByText(`${id} is active.`).waitFor();
  });

  it("removes the selected lift even if it expires while the dialog is open", async () => {
    const expires_at = new Date(Date.now() + 3_600_000).toISOString();
    const overrides = [
      { name: "burst", limit: 50, expires_at },
      { name: "sustained", limit: 99 },
    ];
    const { orgId: id } = await weir.createCustomer("free", { org: { overrides } });
    const { page, clickButton, dialog } = await openPage(`orgs/${id}`);
    const row = page.getByRole("row", { name: /^burst 50/, includeHidden: true });
    await clickButton("Remove", row);
    await page.clock.setFixedTime(Date.parse(expires_at) + 1);
    await page.evaluate(() => dispatchEvent(new Event("refresh")));
    await row.waitFor({ state: "detached" });
    await clickButton("Remove", dialog);
    await page.getByText("Removed the override of burst").waitFor();
    expect((await weir.admin.call("getOrg", { id })).overrides).toEqual([overrides[1]]);
  });

  it("preserves the secret of a slow rotation through Cancel, Escape, Back and Enter", async () => {
    const { orgId } = await weir.createCustomer("free");
    const { page, clickButton, dialog, urls } = await openPage(`orgs/${orgId}`);
    const responseGate = Promise.withResolvers();
    await page.route("**/rotate", (route) => responseGate.promise.then(() => route.continue()));
    await clickButton("Rotate");
    await clickButton("Rotate", dialog);
    const pressDismissKeys = () =>
      runSequentially(4, (index) => page.keyboard.press(["Enter", "Escape"][index >> 1]));
    await pressDismissKeys();
    await dialog.getByRole("button", { name: "Cancel" }).click({ force: true });
    await page.goBack();
    responseGate.resolve();
    const secret = await dialog.getByText(/^weir_\w{48}$/).textContent();
    await pressDismissKeys();
    await dialog.getByLabel("I have stored").check();
    await clickButton("Done", dialog);
    expect([
      (await weir.sendRequest({ secret })).status,
      urls.filter((url) => url.endsWith("/rotate")).length,
    ]).toEqual([200, 1]);
  });

  it("reports a lost write response or a failed list request, and preserves form input", async () => {
    const payer = await createPrepaidCustomer(weir.admin, { balance: 1_000_000 });
    const { page, clickButton, dialog, navigateTo } = await openPage(`orgs/${payer.orgId}`);
    await page.route("**/credits", (route) => route.fetch().then(() => route.abort()), {
      times: 1,
    });
    await clickButton("Add credit");
    await runSequentially(2, async (index) => {
      await page.keyboard.type(["5", "Invoice 9"][index]);
      await page.keyboard.press(["Tab", "Enter"][index]);
    });
    await dialog.getByText("may or may not have been applied").waitFor();
    await clickButton("Add credit", dialog);
    await dialog
      .getByText("already been credited, so nothing was added. The balance is 6.00 USD")
      .waitFor();
    await clickButton("Done", dialog);

    await page.route("**/audit?*", (route) => route.abort(), { times: 1 });
    await navigateTo(`audit?org=${payer.orgId}`);
    await clickButton("Try again");
    await page.getByLabel("Action").selectOption("addCredit");
    await expect.poll(() => page.locator("tbody tr").count()).toBe(3);
    expect(await page.locator("tbody tr").nth(1).textContent()).toMatch(
      /- balance: 1.00 USD\+ balance: 6.00 USD/,
    );
  });

  it("finds a key by a rotated, short or quoted secret, without putting the secret in a URL", async () => {
    const rotatedCustomer = await weir.createCustomer("free", { key: { name: "Rotated" } });
    await weir.admin.call("rotateKey", {
      id: rotatedCustomer.keyId,
      body: { grace_seconds: 3600 },
    });
    await createKey(weir.admin, rotatedCustomer.orgId, { name: "Short", secret: "s3cr3t" });
    const { page, urls, navigateTo } = await openPage("orgs");
    for (const [searchText, expectedText] of [
      [
        `Bearer ${rotatedCustomer.secret}`,
        /Rotated, which is active. The secret is an old one, and stops working on/,
      ],
      ['"s3cr3t"', /Short, which is active.$/],
    ]) {
      await page.getByRole("searchbox").fill(searchText);
      await page.getByText(expectedText).waitFor();
      await page.waitForURL(/q=key_/);
    }
    await navigateTo("usage");
    await page.getByLabel("Key", { exact: true }).fill(rotatedCustomer.secret);
    await page.waitForURL(new RegExp(`key=${rotatedCustomer.keyId}`));
    expect([...urls, page.url()].join()).not.toMatch(
      new RegExp(`s3cr3t|${rotatedCustomer.secret.slice(12)}`),
    );
  });

  it("ranks organizations by rejections across all limits, and names the throttled key", async () => {
    const { id: endpoint, path } = await createEndpoint(weir.admin);
    const plan = {
      limits: [
        { name: "each", limit: 1, window_seconds: 600, endpoint: "*" },
        { name: "own", limit: 1, window_seconds: 600, endpoint },
      ],
    };
    const first = await weir.createCustomer(plan, {
      org: { name: "First" },
      key: { name: "Scraper" },
    });
    const second = await weir.createCustomer(first.planId, { org: { name: "Second" } });
    for (const [customer, requestPath, requestCount] of [
      [first, "/other", 59],
      [first, path, 40],
      [second, path, 71],
    ])
      await runSequentially(requestCount, () => weir.sendRequest(customer, requestPath));
    await weir.admin.call("resetCounters", { id: first.orgId });
    const { page } = await openPage();
    const rows = page.getByRole("region", { name: "Most throttled" }).locator("tbody tr");
    await expect
      .poll(() => rows.allTextContents(), { timeout: 20_000 })
      .toEqual(["Firsteach Scraperown Scraper97", expect.stringMatching(/^Second.*70$/)]);
    await rows.getByRole("link", { name: "Scraper" }).first().click();
    await page.getByRole("row", { name: /^Scraper each .* 58$/ }).waitFor();
  });

  it("lets a viewer list and export the organizations that exceed a plan's shadow limit", async () => {
    const shadowLimit = { name: "trial", limit: 1, window_seconds: 600, mode: "shadow" };
    const { planId } = await weir.createCustomer({ limits: [shadowLimit] });
    await runSequentially(10, async () => {
      const customer = await weir.createCustomer(planId);
      await runSequentially(2, () => weir.sendRequest(customer));
    });
    const viewer = await weir.admin.call("createToken", {
      body: { name: "Viewer", role: "viewer" },
    });
    const { page, clickButton, dialog, navigateTo } = await openPage(undefined, viewer.secret);
    await page
      .getByRole("region", { name: "Would have been rejected" })
      .getByText("There are more")
      .waitFor();
    await navigateTo(`plans/${planId}`);
    await page.getByRole("link", { name: "Who exceeds it" }).click();
    await expect.poll(() => page.getByRole("cell", { name: planId }).count()).toBe(10);
    await clickButton("Export CSV");
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      clickButton("Download", dialog),
    ]);
    expect(await text(await download.createReadStream())).toMatch(
      /^org,admitted,refused,denied,would_refuse.*\n(org-\w+,0,0,0,1,.*\n){10}$/,
    );
  });

  it("shows the current rate, rejects a lift that has no effect, and raises a quota", async () => {
    const { orgId, keyId } = await weir.createCustomer({
      limits: parseLimits("100/10s", { name: "daily", limit: 1000, period: "day" }),
    });
    const { page, clickButton, dialog } = await openPage(`orgs/${orgId}`);
    await clickButton("Grant a lift");
    await dialog.getByText("The current rate is 10 a second").waitFor();
    await page.keyboard.type("5");
    await page.keyboard.press("Enter");
    await dialog.getByText("must be above the 10 requests per second already allowed").waitFor();
    expect(await dialog.getByLabel("Requests per second").inputValue()).toBe("5");
    await page.keyboard.press("Escape");
    await dialog.getByText("Press Escape again").waitFor();
    await page.keyboard.press("Escape");
    await clickButton("Change", page.getByRole("listitem").filter({ hasText: "daily" }));
    await dialog.getByLabel("New size").fill("5,000");
    await clickButton("Save", dialog);
    await page.getByText("0 of 5,000").waitFor();

    await clickButton("Change", page.getByRole("listitem").filter({ hasText: "daily" }));
    await dialog.getByLabel("New size").fill("9000");
    await dialog.getByLabel("For", { exact: true }).selectOption("1 hour");
    await weir.admin.call("patchOrg", { id: orgId, body: { name: "Renamed meanwhile" } });
    await clickButton("Save", dialog);
    await page.getByText("0 of 9,000").waitFor();
    expect((await weir.admin.call("getKey", { id: keyId })).overrides).toMatchObject([
      { limit: 5000 },
      { limit: 9000 },
    ]);
  });

  it("refreshes externally changed holds, settles one, and sets auto-recharge", async () => {
    const payer = await createPrepaidCustomer(weir.admin, { balance: 9e6, price: 2e6 });
    const startJob = async () =>
      (await weir.sendRequest(payer, payer.path, { method: "POST" })).headers.get("X-Request-Id");
    const first = await startJob();
    const { page, clickButton, dialog } = await openPage(`orgs/${payer.orgId}`);
    await page.getByText(first).waitFor();
    await payer.settleHold((await weir.admin.call("listHolds", { id: payer.orgId })).data[0].id, 0);
    await clickButton("Settle", page.getByRole("row", { name: await startJob() }));
    await page.keyboard.type("1.5");
    await clickButton("Settle", dialog);
    await page.getByText("1.50 USD was charged").waitFor();
    await clickButton("Billing settings");
    for (const [label, value] of [
      ["Recharge below", "5"],
      ["Recharge by", "20"],
      ["Billing anchor", "2030-01-15"],
    ])
      await dialog.getByLabel(label).fill(value);
    await clickButton("Save", dialog);
    await dialog.getByText(/will next renew on \w+ 15, \d{4}, 12:00.AM UTC/).waitFor();
    await clickButton("Save", dialog);
    await page.getByText(/Recharges by 20.00 USD below 5.00 USD.*Its billing anchor is/).waitFor();
    expect(await payer.getTotals()).toEqual({ balance: 7.5e6, held: 0 });
  });

  it("edits a key with scopes selected from the endpoints' scopes, and creates an admin token", async () => {
    await createEndpoint(weir.admin, { scope: "reports:read" });
    const { orgId, keyId } = await weir.createCustomer("free");
    const { page, clickButton, dialog, navigateTo } = await openPage(`orgs/${orgId}`);
    await clickButton("Edit");
    await dialog.getByLabel("Reaches").selectOption("Only chosen scopes");
    await dialog.getByLabel("reports:read").check();
    await dialog.getByLabel("Expires").fill("2090-01-31");
    await dialog.getByLabel("Allowed addresses").fill("203.0.113.0/24 nonsense");
    await clickButton("Save", dialog);
    await dialog.getByText("Allowed addresses must be an address").waitFor();
    await dialog.getByLabel("Allowed addresses").fill("203.0.113.0/24");
    await clickButton("Save", dialog);
    await page.getByText(/^Saved key/).waitFor();
    expect(await weir.admin.call("getKey", { id: keyId })).toMatchObject({
      scopes: ["reports:read"],
      expires_at: "2090-01-31T00:00:00.000Z",
      allowed_ips: ["203.0.113.0/24"],
    });
    await navigateTo("tokens");
    await clickButton("New token");
    await page.keyboard.type("Dashboard\n");
    const secret = await dialog.getByText(/^weiradm_/).textContent();
    expect(JSON.parse((await weir.sendRequest({ secret }, "/_weir/v1/whoami")).text)).toMatchObject(
      {
        name: "Dashboard",
        role: "viewer",
      },
    );
  });

  it("preserves pagination state through Back and a reload, and keeps focus on the last page", async () => {
    const label = createUniqueId("paged");
    await runSequentially(27, (index) =>
      weir.admin.call("putOrg", { id: `${label}-${index + 10}`, body: { plan: "free" } }),
    );
    const { page, clickButton } = await openPage("orgs");
    await expect.poll(() => getFocusedElementLabel(page)).toContain("Search");
    await page.keyboard.type(label);
    await page.waitForURL(new RegExp(`q=${label}`));
    await clickButton("Next");
    const lastOrgLink = page.getByRole("link", { name: `${label}-36` });
    await lastOrgLink.waitFor();
    expect(await getFocusedElementLabel(page)).toBe("Next");
    await lastOrgLink.click();
    await page.getByRole("heading", { name: "Ledger" }).waitFor();
    await page.goBack();
    await lastOrgLink.waitFor();
    await page.reload();
    expect(await getFocusedElementLabel(page)).toBe("token");
    await page.keyboard.type(`${ADMIN_TOKEN}\n`);
    await lastOrgLink.waitFor();
    expect([
      await page.getByRole("searchbox").inputValue(),
      await page.locator("tbody tr").count(),
    ]).toEqual([label, 2]);
  });
});
