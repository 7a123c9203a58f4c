import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { ADMIN_TOKEN, startDeployment } from "../support/deployment.ts";
import {
  countByStatus,
  createPrepaidCustomer,
  parseLimits,
  runSequentially,
} from "../support/requests.ts";

describe.skipIf(!CHROMIUM)("the console, in Chromium", () => {
  let weir;
  let browser;
  const originRequests = [];

  beforeAll(async () => {
    const handleOriginRequest = (request, response) => {
      originRequests.push(JSON.stringify([request.url, request.headers]));
      const type = request.url.endsWith(".js") ? "text/javascript" : "text/html";
      response
        .writeHead(200, { "Content-Type": type, "Cross-Origin-Opener-Policy": "same-origin" })
        .end("/* The origin */");
    };
    [weir, browser] = await Promise.all([
      startDeployment({ origin: handleOriginRequest }),
      launchBrowser(),
    ]);
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  const openOrgPage = (orgId, token) => openConsole(browser, weir, orgId && `orgs/${orgId}`, token);

  it("finds a throttled customer and grants a lift, which the gateway then applies", async () => {
    const customer = await weir.createCustomer(
      { limits: parseLimits("3/3600s") },
      { org: { name: "Throttled Ltd" } },
    );
    expect(countByStatus(await runSequentially(5, () => weir.sendRequest(customer)))).toEqual({
      200: 3,
      429: 2,
    });
    const { page, clickButton, dialog } = await openOrgPage();
    await page
      .getByRole("region", { name: "Most throttled" })
      .getByRole("link", { name: "Throttled Ltd" })
      .click();
    await page.getByText("3 of 3").waitFor();
    await clickButton("Grant a lift");
    await clickButton("Grant", dialog);
    await page.getByText("overridden").waitFor();
    expect(countByStatus(await runSequentially(5, () => weir.sendRequest(customer)))).toEqual({
      200: 5,
    });
  });

  it("creates a key, shows its secret once, and requires confirmation to revoke it", async () => {
    const { orgId } = await weir.createCustomer("free");
    const { page, clickButton, dialog } = await openOrgPage(orgId);
    await clickButton("Create key");
    await page.keyboard.type("Made in the console");
    await page.keyboard.press("Enter");
    const secret = await dialog.getByText(/^weir_\w{48}$/).textContent();
    await dialog.getByLabel("I have stored").check();
    await clickButton("Done", dialog);
    // A role locator stops matching a dialog when it is hidden, shortly before it is detached.
    await page.locator("dialog").waitFor({ state: "detached" });
    expect(await page.content()).not.toContain(secret);
    const row = page.getByRole("row", { name: /Made in the console/ });
    await clickButton("Revoke", row);
    expect((await weir.sendRequest({ secret })).status).toBe(200);
    await clickButton("Revoke", dialog);
    await row.getByText("revoked", { exact: true }).waitFor();
    expect(await page.evaluate(() => document.activeElement.tagName)).toBe("MAIN");
    expect((await weir.sendRequest({ secret })).status).toBe(401);
  });

  it("finds a customer by a pasted key, and escapes HTML in its name", async () => {
    const name = `<img src=x onerror="document.title='owned'"><b>Bold</b> & Co`;
    const { secret } = await weir.createCustomer("free", { org: { name } });
    const { page } = await openOrgPage();
    await page.getByRole("link", { name: "Organizations" }).click();
    await page.getByRole("searchbox").fill(secret);
    await expect.poll(() => page.locator("tbody tr").count()).toBe(1);
    await page.getByRole("link", { name }).click();
    await page.getByRole("heading", { name }).waitFor();
    expect(await page.locator("main img, main b").count()).toBe(0);
  });

  it("adds a credit in currency units", async () => {
    const payer = await createPrepaidCustomer(weir.admin, { balance: 1_000_000 });
    const { page, clickButton, dialog } = await openOrgPage(payer.orgId);
    await clickButton("Add credit");
    await dialog.getByLabel("Amount").fill("1,200.50");
    await dialog.getByLabel("Reference").fill("Invoice 7");
    await clickButton("Add credit", dialog);
    await dialog.getByText("The balance is 1,201.50 USD").waitFor();
    await clickButton("Done", dialog);
    await page.getByRole("row", { name: /Invoice 7.*1,201\.50 USD/ }).waitFor();
    expect((await payer.getTotals()).balance).toBe(1_201_500_000);
  });

  it("shows a validation error beside its field, and saves the corrected plan", async () => {
    const { page, clickButton, dialog } = await openOrgPage();
    await page.getByRole("link", { name: "Plans" }).click();
    await clickButton("Edit", page.getByRole("row", { name: /^free/ }));
    const field = dialog.getByLabel("Limit", { exact: true }).nth(1);
    await field.fill("0");
    await clickButton("Review", dialog);
    await dialog.getByText("Limit must be an integer from 1 to").waitFor();
    expect(await field.getAttribute("aria-invalid")).toBe("true");
    await field.fill("25");
    await clickButton("Review", dialog);
    await clickButton("Save", dialog);
    await page.getByRole("main").getByText("burst: 25 per 10 s").waitFor();
  });

  it("does not overwrite a concurrent edit made after the page was loaded", async () => {
    const { orgId: id } = await weir.createCustomer("free", {
      org: { overrides: [{ name: "burst", limit: 50 }] },
    });
    const { page, clickButton, dialog } = await openOrgPage(id);
    await clickButton("Remove");
    const { org } = await weir.admin.call("liftOrg", { id, body: { rps: 100 } });
    await clickButton("Remove", dialog);
    await page.getByText("Removed the override").waitFor();
    await page
      .getByText(/^at least/)
      .first()
      .waitFor();

    await clickButton("Change plan");
    await weir.admin.call("patchOrg", { id, body: { status: "suspended" } });
    await dialog.getByLabel("Plan").selectOption("pro");
    await clickButton("Save", dialog);
    await dialog.getByText("+ status: suspended").waitFor();
    await clickButton("Merge with my edit", dialog);
    await dialog
      .getByRole("option", { name: "pro", exact: true, selected: true })
      .waitFor({ state: "attached" });
    await clickButton("Save", dialog);
    await page.getByText(/^Saved org/).waitFor();
    expect(await weir.admin.call("getOrg", { id })).toEqual({
      ...org,
      overrides: org.overrides.filter(({ raise_only }) => raise_only),
      plan: "pro",
      status: "suspended",
    });
  });

  it("saves an endpoint and rejects duplicate prices for it", async () => {
    const { page, clickButton, dialog } = await openOrgPage();
    await page.getByRole("link", { name: "Endpoints" }).click();
    await clickButton("Edit", page.getByRole("row", { name: /^search/ }));
    await dialog.getByLabel("Scope").fill("finding");
    await clickButton("Review", dialog);
    await clickButton("Save", dialog);
    await page.getByRole("cell", { name: "finding" }).waitFor();

    await page.getByRole("link", { name: "Plans" }).click();
    await clickButton("New plan");
    await page.keyboard.type("twice");
    for (const row of [0, 1]) {
      await dialog.getByRole("button", { name: /Add.*price/ }).click();
      await page.keyboard.type("search");
      await dialog.getByLabel("Price in USD").nth(row).fill("1");
    }
    await clickButton("Review", dialog);
    await expect.poll(() => dialog.textContent()).toContain("Endpoint already has a price.");
  });

  it("shows only the actions that the token's role allows", async () => {
    const { orgId } = await weir.createCustomer("free");
    const listButtonsForRole = async (role) => {
      const { page } = await openOrgPage(
        orgId,
        (await weir.admin.call("createToken", { body: { name: role, role } })).secret,
      );
      await page.getByRole("heading", { name: "Ledger" }).waitFor();
      return page.getByRole("button", { name: /lift|credit|key/i }).allTextContents();
    };
    expect([await listButtonsForRole("viewer"), await listButtonsForRole("support")]).toEqual([
      [],
      ["Grant a lift", "Create key"],
    ]);
  });

  it("isolates the admin session from the origin's pages", async () => {
    await weir.admin.call("putEndpoint", {
      id: "site",
      body: { path: "/site/*", public_plan: "pro" },
    });
    const { page } = await openOrgPage();
    expect(
      await page.evaluate(() => [document.cookie, localStorage.length, sessionStorage.length]),
    ).toEqual(["", 0, 0]);

    const context = await browser.newContext();
    const originPage = await context.newPage();
    await originPage.goto(`${weir.url}/site/index.html`);
    const pagePromise = context.waitForEvent("page");
    const handle = await originPage.evaluateHandle(() => [window.open("/_weir/console")]);
    await (await pagePromise).getByLabel("Admin token").waitFor();
    expect(await handle.evaluate(([popup]) => popup.closed)).toBe(true);
    await expect(
      originPage.evaluate(() => navigator.serviceWorker.register("/site/worker.js")),
    ).rejects.toThrow("404");
    expect(originRequests.join()).not.toMatch(new RegExp(`${ADMIN_TOKEN}|worker\\.js`));
  });
});
