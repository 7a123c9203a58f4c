import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { CHROMIUM } from "../support/browser.ts";
import { openConsole, startDeploymentAndBrowser } from "../support/console.ts";
import {
  createEndpoint,
  createKey,
  createPrepaidCustomer,
  createUniqueId,
  parseLimits,
  runSequentially,
} from "../support/requests.ts";

describe.skipIf(!CHROMIUM)("console regressions", () => {
  let weir;
  let browser;

  beforeAll(async () => {
    [weir, browser] = await startDeploymentAndBrowser();
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  const openPage = (route, token, pageOptions) =>
    openConsole({ newPage: () => browser.newPage(pageOptions) }, weir, route, token);
  const getOverrides = async (id) => (await weir.admin.call("getOrg", { id })).overrides;

  it("regroups usage by hour, and confines a render error to its section", async () => {
    const customer = await weir.createCustomer("free");
    await weir.sendRequest(customer);
    const { page, navigateTo, clickButton } = await openPage(`usage?org=${customer.orgId}`);
    await page.locator("tbody tr").waitFor();
    await page.getByLabel("Group by").selectOption("Hour");
    await page.getByRole("cell", { name: /:00.[AP]M UTC/ }).waitFor();
    await page.route("**/tokens?*", (route) =>
      route
        .fetch()
        .then((response) =>
          route.fulfill({ response, json: { data: [{ created_at: "invalid" }] } }),
        ),
    );
    await navigateTo("tokens");
    await page.getByText("This section failed to render").waitFor();
    await page.unrouteAll();
    await clickButton("Try again");
    await page.getByText("No named tokens yet").waitFor();
  });

  it("lists only the plan's own rejected customers, and low token-priced balances", async () => {
    const [first, second] = await runSequentially(2, () =>
      weir.createCustomer({ limits: parseLimits("1/600s") }),
    );
    for (const customer of [first, second])
      await runSequentially(2, () => weir.sendRequest(customer));
    const { id: endpoint } = await createEndpoint(weir.admin, { meter: "openai" });
    const per_million = { input_tokens: 3e6, output_tokens: 15e6 };
    await weir.createCustomer(
      { limits: [], prices: { [endpoint]: { per_million } } },
      { org: { name: "Token payer" } },
    );
    const { page, navigateTo } = await openPage();
    await page.getByRole("region", { name: "Low balances" }).getByText("Token payer").waitFor();
    await navigateTo(`plans/${first.planId}`);
    await page.getByRole("link", { name: "Who is rejected" }).click();
    await expect.poll(() => page.locator("tbody a").allTextContents()).toEqual([first.orgId]);
    await navigateTo(`usage?by=org&reason=rate_limited&org=${second.orgId}`);
    await page.getByText("0 admitted, 1 rejected").waitFor();
  });

  it("parses German numbers, and shows times in UTC in any time zone", async () => {
    const { orgId } = await weir.createCustomer("free", {
      key: { expires_at: "2090-01-31T23:30:00Z" },
    });
    const { page, clickButton, dialog } = await openPage(`orgs/${orgId}`, undefined, {
      locale: "de-DE",
      timezoneId: "Europe/Berlin",
    });
    await page.getByText("31.01.2090, 23:30 UTC").waitFor();
    await clickButton("Add an override");
    await dialog.getByLabel("New size").fill("20,000");
    await clickButton("Save", dialog);
    await dialog.getByText("must be a number such as 25.000").waitFor();
    await dialog.getByLabel("New size").fill("20.000");
    await clickButton("Save", dialog);
    await page.getByText("is now 20.000").waitFor();
    expect(await getOverrides(orgId)).toMatchObject([{ limit: 20_000 }]);
  });

  it("rejects a stale override, and ends a dialog with its page after confirmation", async () => {
    const { orgId: id } = await weir.createCustomer("free", {
      org: { overrides: [{ name: "burst", limit: 50 }] },
    });
    const { page, clickButton, dialog } = await openPage(`orgs/${id}`);
    await clickButton("Edit override");
    await dialog.getByLabel("New size").fill("60");
    await weir.admin.call("patchOrg", { id, body: { overrides: [{ name: "burst", limit: 70 }] } });
    await clickButton("Save", dialog);
    await dialog.getByText("They are now: burst 70").waitFor();
    expect(await getOverrides(id)).toMatchObject([{ limit: 70 }]);
    expect(
      await page.evaluate(() => dispatchEvent(new Event("beforeunload", { cancelable: true }))),
    ).toBe(false);

    const leavePage = async (action) => {
      const dialogHandled = page.waitForEvent("dialog").then((prompt) => prompt[action]());
      await page.evaluate(() => {
        location.hash = "#/plans";
      });
      await dialogHandled;
    };
    await leavePage("dismiss");
    await page.waitForURL(new RegExp(id));
    expect(await dialog.getByLabel("New size").inputValue()).toBe("60");
    await leavePage("accept");
    await page.locator("dialog").waitFor({ state: "detached" });
    await page.getByRole("heading", { name: "Plans" }).waitFor();
  });

  it("changes one key's limit, keeps an override permanent, and removes it on an upgrade", async () => {
    const overrides = [{ name: "limit0", limit: 50 }];
    const { orgId: id, keyId } = await weir.createCustomer(
      { limits: parseLimits("10/60s") },
      { org: { overrides }, key: { name: "Chosen" } },
    );
    const { planId: largerPlan } = await weir.createCustomer({ limits: parseLimits("500/60s") });
    await createKey(weir.admin, id, { name: "Other" });
    const { page, clickButton, dialog } = await openPage(`orgs/${id}`);
    await clickButton("Change", page.getByRole("listitem").filter({ hasText: "Chosen" }));
    await dialog.getByLabel("New size").fill("900");
    await clickButton("Save", dialog);
    await page.getByText("0 of 900").waitFor();
    await clickButton("Edit override");
    await dialog.getByLabel("New size").fill("60");
    await clickButton("Save", dialog);
    await page.getByText("0 of 60").waitFor();
    expect(
      (await getOverrides(id)).map(({ limit, expires_at }) => [limit, expires_at ?? null]),
    ).toEqual([[60, null]]);
    await page.getByRole("row", { name: /^limit0 60/ }).waitFor();
    await clickButton("Change plan");
    await dialog.getByLabel("Plan").selectOption(largerPlan);
    await clickButton("Save", dialog);
    await dialog.getByText("60, is below the new plan's 500").waitFor();
    await clickButton("Save", dialog);
    await page.getByText("0 of 500").waitFor();
    expect((await weir.admin.call("getKey", { id: keyId })).overrides).toMatchObject([
      { limit: 900 },
    ]);
    await clickButton("Create key");
    await dialog.getByLabel("Expires").fill("2020-01-01");
    await clickButton("Create", dialog);
    await dialog.getByText("Expires must be in the future").waitFor();
  });

  it("settles a metered job by its usage", async () => {
    const { id: endpoint, path } = await createEndpoint(weir.admin, {
      meter: "origin",
      reserve: { rows: 100 },
    });
    const payer = await weir.createCustomer({
      limits: [],
      allowance: 500e6,
      prices: { [endpoint]: { per_million: { rows: 1e12 } } },
    });
    await weir.sendRequest(payer, path, { method: "POST" });
    const { page, clickButton, dialog } = await openPage(`orgs/${payer.orgId}`);
    await clickButton("Settle", page.getByRole("row", { name: /100.00 USD 100.00 USD/ }));
    await dialog.getByLabel("Usage").fill("rows=7");
    await clickButton("Settle", dialog);
    await page.getByText("7.00 USD was charged").waitFor();
    await page.getByRole("cell", { name: "7 rows" }).waitFor();
  });

  it("reviews rerouted requests, a missing origin, and what a plan edit stops enforcing", async () => {
    const prefix = `/${createUniqueId("files")}`;
    const { id: wide } = await createEndpoint(weir.admin, {
      path: `${prefix}/*`,
      scope: "files",
      meter: "openai",
    });
    const per_million = { input_tokens: 1e6, output_tokens: 2e6 };
    const { planId, orgId } = await weir.createCustomer(
      {
        limits: [{ name: "own", limit: 5, window_seconds: 60, endpoint: wide }],
        allowance: 5e6,
        prices: { [wide]: { per_million } },
      },
      { org: { overrides: [{ name: "own", limit: 9 }] } },
    );
    const { page, clickButton, dialog, navigateTo } = await openPage("endpoints");
    await clickButton("New endpoint");
    for (const [label, value] of Object.entries({
      Id: "narrow",
      Path: `${prefix}/{id}/raw`,
      Origin: "absent",
    }))
      await dialog.getByLabel(label, { exact: true }).fill(value);
    await clickButton("Review", dialog);
    const effects = dialog.getByRole("region", { name: "Effects" });
    expect(await effects.textContent()).toMatch(
      /no longer subject to the scope "files", the limit "own".*ORIGIN_ABSENT_URL/,
    );
    await clickButton("Cancel", dialog);
    await navigateTo(`plans/${planId}`);
    await page.getByRole("heading", { name: planId }).waitFor();
    await clickButton("Edit");
    await dialog.getByLabel("Name", { exact: true }).fill("renamed");
    await dialog.getByLabel("Allowance").fill("");
    await dialog.getByLabel("Model").nth(1).fill("large");
    await clickButton("Remove price 1", dialog);
    await clickButton("Review", dialog);
    const text = await effects.textContent();
    for (const expected of [
      '"own" is no longer enforced',
      `stop applying for ${orgId}`,
      "unlisted models now get 422",
      'input_tokens are now free for the model "large"',
      "allowance is removed",
    ])
      expect(text).toContain(expected);
  });

  it("follows a pasted URL, retries a failed filter, and keeps part of a secret out of it", async () => {
    const { orgId, keyId, secret } = await weir.createCustomer("free", {
      org: { name: "Pasted Ltd" },
    });
    const { page, navigateTo, clickButton, dialog, urls } = await openPage("orgs");
    await page.getByRole("searchbox").fill("no such name");
    await page.getByText("Nothing matches").waitFor();
    await navigateTo("orgs?q=Pasted");
    await page.getByRole("link", { name: "Pasted Ltd" }).waitFor();
    expect(await page.getByRole("searchbox").inputValue()).toBe("Pasted");
    await navigateTo("usage");
    await page.getByLabel("Key", { exact: true }).fill(secret.slice(0, 30));
    await page.waitForURL(new RegExp(`key=${keyId}`));
    await page.route("**/search*", (route) => route.abort());
    await page.getByLabel("Organization", { exact: true }).fill("pasted ltd");
    await page.getByText("Not applied. The gateway cannot be reached.").waitFor();
    await clickButton("Export CSV");
    await clickButton("Download", dialog);
    await dialog.getByText('The filter "Organization" is not applied').waitFor();
    await page.unrouteAll();
    await page.waitForURL(new RegExp(`org=${orgId}`));
    expect([...urls, page.url()].join()).not.toContain(secret.slice(12, 30));
  });

  it("finds a key by its rotated prefix, a ledger entry by request id, and plan edits", async () => {
    const payer = await createPrepaidCustomer(weir.admin, { balance: 9e6, price: 1e6 });
    const [response] = await runSequentially(2, () => weir.sendRequest(payer, payer.path));
    await weir.admin.call("rotateKey", { id: payer.keyId, body: { grace_seconds: 3600 } });
    await weir.admin.call("patchPlan", { id: payer.planId, body: { allowance: 1 } });
    const { page, navigateTo } = await openPage("orgs");
    await page.getByRole("searchbox").fill(payer.secret.slice(0, 12));
    await page.getByText(`The prefix matches the key ${payer.keyId}`).waitFor();
    await navigateTo(`orgs/${payer.orgId}`);
    await page.getByLabel("Request id").fill(response.headers.get("X-Request-Id"));
    await expect
      .poll(() => page.getByRole("region", { name: "Balance" }).locator("tbody tr").count())
      .toBe(1);
    await navigateTo(`audit?target=${payer.planId}`);
    await page.getByLabel("Action").selectOption("Any change to a plan");
    await expect.poll(() => page.locator("table:not([aria-busy]) tbody tr").count()).toBe(2);
  });

  it("rejects an ambiguous token name, and explains a changed role and a revocation", async () => {
    const { id, secret } = await weir.admin.call("createToken", {
      body: { name: "Desk", role: "admin" },
    });
    const { page, clickButton, dialog } = await openPage("tokens", secret);
    const refreshPage = () => page.evaluate(() => dispatchEvent(new Event("refresh")));
    await clickButton("New token");
    for (const [name, message] of [
      ["desk", "Name is already used"],
      ["ADMIN_TOKEN", "Name is reserved"],
    ]) {
      await dialog.getByLabel("Name").fill(name);
      await clickButton("Create", dialog);
      await dialog.getByText(message).waitFor();
    }
    await weir.admin.call("patchToken", { id, body: { role: "viewer" } });
    await refreshPage();
    await page.getByText("role changed from admin to viewer").waitFor();
    await weir.admin.call("revokeToken", { id });
    await refreshPage();
    await page.getByText("your token was revoked").waitFor();
    expect(await page.locator("dialog").count()).toBe(0);
  });

  it("edits one of 500 prices, with Save in view and the limit field unclipped", async () => {
    const { id: endpoint } = await createEndpoint(weir.admin, { meter: "openai" });
    const ids = Array.from({ length: 499 }, (_, index) => `priced-${index}`);
    const prices = Object.fromEntries([endpoint, ...ids].map((id) => [id, 1e6]));
    const endpoints = Object.fromEntries(ids.map((id) => [id, { path: `/${id}` }]));
    await weir.admin.call("applyPolicy", {
      body: { endpoints, plans: { large: { limits: parseLimits("999999999/60s"), prices } } },
    });
    const { page, clickButton, dialog } = await openPage("plans/large");
    await page.setViewportSize({ width: 1280, height: 700 });
    await clickButton("Edit");
    expect(
      await dialog
        .getByLabel("Limit", { exact: true })
        .evaluate((input) => input.scrollWidth - input.clientWidth),
    ).toBe(0);
    expect(await dialog.getByLabel("Price in USD").count()).toBe(20);
    await dialog.getByLabel("Find a price").fill("priced-498");
    await dialog.getByRole("textbox", { name: "Price in USD" }).fill("2.5");
    await dialog.getByLabel("Find a price").fill("");
    await clickButton("Review", dialog);
    const { y, height } = await dialog.getByRole("button", { name: "Save" }).boundingBox();
    expect(y + height).toBeLessThan(700);
    await clickButton("Save", dialog);
    await page.getByText("Saved the plan").waitFor();
    expect((await weir.admin.call("getPlan", { id: "large" })).prices).toEqual({
      ...prices,
      "priced-498": 2.5e6,
    });
  });
});
