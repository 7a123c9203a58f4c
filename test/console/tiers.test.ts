import { expect, it, onTestFinished } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createMetered } from "../support/requests.ts";

it.skipIf(!CHROMIUM)("edits a tier, and keeps the other tiers and the credit limit", async () => {
  const [weir, browser] = await Promise.all([startDeployment({}), launchBrowser()]);
  onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
  const price = { tiers: [{ up_to: 1000, call: 0 }, { call: 2000 }] };
  const { planId: id, endpointId } = await createMetered(weir.admin, { price, credit_limit: 5e6 });
  const { page, clickButton, dialog } = await openConsole(browser, weir, `plans/${id}`);
  await clickButton("Edit");
  await dialog.getByLabel("Up to request").first().fill("500");
  for (const button of ["Review", "Save"]) await clickButton(button, dialog);
  await page.getByText("Saved the plan").waitFor();
  expect(await weir.admin.call("getPlan", { id })).toMatchObject({
    credit_limit: 5e6,
    prices: { [endpointId]: { tiers: [{ up_to: 500, call: 0 }, { call: 2000 }] } },
  });
});
