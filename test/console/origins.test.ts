import { expect, it, onTestFinished } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";

it.skipIf(!CHROMIUM)(
  "sets a capacity and a weight, and shows each organization's share",
  async () => {
    const [weir, browser] = await Promise.all([startDeployment(), launchBrowser()]);
    onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
    const customer = await weir.createCustomer({ limits: [] });
    const { page, navigateTo, clickButton, dialog } = await openConsole(browser, weir, "origins");
    async function saveForm(label = "Save") {
      await clickButton("Review", dialog);
      await clickButton(label, dialog);
      await dialog.waitFor({ state: "hidden" });
    }
    await clickButton("New origin");
    await dialog.getByLabel("Id", { exact: true }).fill("default");
    await dialog.getByLabel("Concurrent requests").fill("3");
    await saveForm("Create");
    await page.getByText("At most 3 concurrent requests.").waitFor();

    await navigateTo(`plans/${customer.planId}`);
    await clickButton("Edit");
    await dialog.getByLabel("Weight").fill("4");
    await saveForm();
    await weir.sendRequest(customer);
    await navigateTo("origins");
    const row = page.getByRole("row", { name: customer.orgId });
    await row.waitFor();
    expect(await row.locator("[data-label=Weight]").textContent()).toBe("4");
    expect(await row.locator('[data-label="Mean queue time"]').textContent()).toMatch(/^\d+ ms$/);
  },
);
