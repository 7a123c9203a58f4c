// Uses Puppeteer, which supports stock Firefox. Playwright requires its own patched build.
import { launch } from "puppeteer-core";
import { expect, it, onTestFinished } from "vitest";
import { FIREFOX } from "../support/browser.ts";
import { ADMIN_TOKEN, startDeployment } from "../support/deployment.ts";

it.skipIf(!FIREFOX)(
  "signs in and creates a key in Firefox, where Escape does not dismiss the secret",
  async () => {
    const [weir, browser] = await Promise.all([
      startDeployment(),
      launch({ browser: "firefox", executablePath: FIREFOX }),
    ]);
    onTestFinished(() => Promise.all([browser.close(), weir.stopServer()]));
    const { orgId } = await weir.createCustomer("free");
    const page = await browser.newPage();
    const submitText = (text) => page.keyboard.type(text).then(() => page.keyboard.press("Enter"));
    await page.goto(`${weir.url}/_weir/console#/orgs/${orgId}`);
    await submitText(ADMIN_TOKEN);
    await page.locator("button::-p-text(Create key)").click();
    await page.waitForSelector("dialog input:focus");
    await submitText("From Firefox");
    const secret = await page
      .locator(".secret code")
      .map((code) => code.textContent)
      .wait();
    for (const _ of [1, 2]) await page.keyboard.press("Escape");
    await page.locator("dialog[open] input[type=checkbox]").click();
    await page.locator("button::-p-text(Done)").click();
    await page.waitForSelector("td ::-p-text(From Firefox)");
    expect((await weir.sendRequest({ secret })).status).toBe(200);
  },
);
