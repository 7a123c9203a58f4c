import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { PortalClient } from "../../src/client/portal-client.ts";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { createCliRunner } from "../support/cli.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createEndpoint, parseLimits } from "../support/requests.ts";

describe.skipIf(!CHROMIUM)("limits at every level in the console", () => {
  let weir;
  let browser;

  beforeAll(async () => {
    [weir, browser] = await Promise.all([startDeployment(), launchBrowser()]);
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  it("sets a plan's, a key's and an endpoint's terms, and shows an end user's count", async () => {
    const customer = await weir.createCustomer({ limits: parseLimits("10/600s", "20/600s") });
    const { id: endpointId } = await createEndpoint(weir.admin);
    const { page, clickButton, dialog, navigateTo } = await openConsole(
      browser,
      weir,
      `plans/${customer.planId}`,
    );
    const getField = (label) => dialog.getByLabel(label, { exact: true }).first();
    const reviewAndSaveForm = async () => {
      await clickButton("Review", dialog);
      await clickButton("Save", dialog);
    };
    await clickButton("Edit");
    await getField("Per").selectOption("user");
    await getField("Mode").selectOption("soft");
    await getField("Refunds").fill("5xx");
    await reviewAndSaveForm();
    await page.getByRole("cell", { name: "end user" }).waitFor();
    expect((await weir.admin.call("getPlan", { id: customer.planId })).limits[0]).toMatchObject({
      per: "user",
      mode: "soft",
      refund_on: ["5xx"],
    });

    await navigateTo(`endpoints?q=${endpointId}`);
    await clickButton("Edit", page.getByRole("row").filter({ hasText: endpointId }));
    await getField("Scope").fill("read write");
    await getField("Require Idempotency-Key").selectOption("true");
    await reviewAndSaveForm();
    await page.getByRole("cell", { name: "read and write" }).waitFor();
    expect((await weir.admin.call("getEndpoint", { id: endpointId })).require_idempotency_key).toBe(
      true,
    );

    await weir.sendRequest(customer, undefined, { headers: { "X-End-User-Id": "ann" } });
    await navigateTo(`orgs/${customer.orgId}`);
    await clickButton("Look up an end user or address");
    await page.getByLabel("End user", { exact: true }).fill("ann");
    await clickButton("Look up");
    await page
      .getByRole("listitem")
      .filter({ hasText: "end user ann" })
      .getByText("1 of 10")
      .waitFor();

    await clickButton("Edit", page.getByRole("row").filter({ hasText: "Revoke" }));
    await clickButton("Add a limit", dialog);
    await dialog.locator('[name="limits[0].name"]').fill("own");
    await getField("Limit").fill("3");
    await getField("Window").fill("day");
    await clickButton("Add a key override", dialog);
    await getField("Plan's limit").fill("limit1");
    await getField("New size").fill("50");
    await clickButton("Save", dialog);
    await page.getByText("own: 3 per calendar day · limit1: 50").waitFor();
    const { stdout } = await createCliRunner(weir)(
      "keys",
      "update",
      customer.keyId,
      "--limits",
      "none",
      "--json",
    );
    expect(JSON.parse(stdout)).toMatchObject({
      limits: null,
      overrides: [{ name: "limit1", limit: 50 }],
    });
  });

  it("renames a key without making the customer's own limit an operator's bound", async () => {
    await createEndpoint(weir.admin, { meter: "origin", reserve: { pages: 1 } });
    const { orgId, keyId: id } = await weir.createCustomer("free", { key: { scopes: [] } });
    const { token } = await weir.admin.call("createPortalSession", { id: orgId, body: {} });
    const portal = new PortalClient({ url: weir.url, token });
    // The form serializes `concurrent` and `refund_on` differently.
    const limits = [{ name: "own", limit: 5, period: "day", concurrent: false, refund_on: [503] }];
    await portal.call("patchKey", { id, body: { limits } });
    const { page, clickButton, dialog } = await openConsole(browser, weir, `orgs/${orgId}`);
    await clickButton("Edit", page.getByRole("row", { name: "only endpoints without a scope" }));
    await dialog.locator("#units > option", { hasText: "pages" }).waitFor({ state: "attached" });
    await dialog.getByLabel("Name").first().fill("Renamed");
    await clickButton("Save", dialog);
    await page.getByText("Saved Renamed.").waitFor();
    expect((await portal.call("getKey", { id })).operator_bounds.limits).toBeNull();
  });

  it("sets a limit for each address, and excludes an endpoint with a limit of 0", async () => {
    const customer = await weir.createCustomer({ limits: parseLimits("10/600s", "20/600s") });
    const { id: endpointId, path } = await createEndpoint(weir.admin);
    const { page, clickButton, dialog } = await openConsole(
      browser,
      weir,
      `plans/${customer.planId}`,
    );
    await clickButton("Edit");
    await dialog.locator('[name="limits[0].per"]').selectOption("ip");
    await dialog.locator('[name="limits[1].limit"]').fill("0");
    await dialog.locator('[name="limits[1].endpoint"]').fill(endpointId);
    await clickButton("Review", dialog);
    await clickButton("Save", dialog);
    await page.getByRole("cell", { name: "address" }).waitFor();
    await page.getByRole("cell", { name: endpointId }).waitFor();
    expect((await weir.admin.call("getPlan", { id: customer.planId })).limits).toMatchObject([
      { per: "ip" },
      { limit: 0, endpoint: endpointId },
    ]);
    expect((await weir.sendRequest(customer, path)).status).toBe(403);
  });
});
