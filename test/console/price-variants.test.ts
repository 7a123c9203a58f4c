import { expect, it, onTestFinished } from "vitest";
import { CHROMIUM, launchBrowser } from "../support/browser.ts";
import { openConsole } from "../support/console.ts";
import { startDeployment } from "../support/deployment.ts";
import { createMetered, createPostInit } from "../support/requests.ts";

it.skipIf(!CHROMIUM)("edits price variants, and shows the charged one in the ledger", async () => {
  const usage = { prompt_tokens: 2000, completion_tokens: 1 };
  const handleOriginRequest = (_, response) =>
    response.end(JSON.stringify({ service_tier: "priority", usage }));
  const [weir, browser] = await Promise.all([
    startDeployment({ origin: handleOriginRequest }),
    launchBrowser(),
  ]);
  onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
  const priority = { when: { service_tier: "priority" }, per_million: { tokens: 2e6 } };
  const models = { large: { call: 0, variants: [{ when: { speed: "fast" }, call: 5 }] } };
  const price = { per_million: { tokens: 1e6 }, variants: [priority], models };
  const endpoint = { path: "/v1/chat/completions", meter: "openai" };
  const customer = await createMetered(weir.admin, { endpoint, price });
  const { planId: id, endpointId } = customer;
  await weir.sendRequest(customer, customer.path, createPostInit({ model: "m" }));

  const { page, navigateTo, clickButton, dialog } = await openConsole(browser, weir, `plans/${id}`);
  await page.getByText("when service_tier=priority: 2.00 USD for a million tokens").waitFor();
  await clickButton("Edit");
  await clickButton("Add a price", dialog);
  await page.keyboard.type(endpointId);
  await dialog.getByLabel("Price in USD").last().fill("3");
  const whenField = dialog.getByLabel("When", { exact: true }).last();
  await whenField.fill("tier=priority");
  await clickButton("Review", dialog);
  await dialog.getByText("When must be terms such as").waitFor();
  await whenField.fill("service_tier=priority, input_tokens_above=1000");
  for (const button of ["Review", "Save"]) await clickButton(button, dialog);
  await page.getByText("Saved the plan").waitFor();
  const added = { when: { service_tier: "priority", input_tokens_above: 1000 }, call: 3e6 };
  expect((await weir.admin.call("getPlan", { id })).prices).toEqual({
    [endpointId]: { ...price, variants: [added, priority] },
  });

  await navigateTo(`orgs/${customer.orgId}`);
  await page.getByText("2,001 tokens · service_tier=priority").waitFor();
});
