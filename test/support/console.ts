import { expect, onTestFinished } from "vitest";
import { launchBrowser, signIn } from "./browser.ts";
import { ADMIN_TOKEN, startDeployment } from "./deployment.ts";

/** The origin responds to a POST with 202, which opens a hold, and to other methods with 200. */
export function startDeploymentAndBrowser(settings = {}) {
  const handleOriginRequest = ({ method }, response) =>
    response.writeHead(method === "POST" ? 202 : 200).end();
  return Promise.all([startDeployment({ origin: handleOriginRequest, settings }), launchBrowser()]);
}

/**
 * Opens a signed-in page at `route`. The test fails on a page error, a Content Security Policy
 * violation or a request to another host.
 */
export async function openConsole(browser, weir, route, token = ADMIN_TOKEN) {
  const page = await browser.newPage();
  page.setDefaultTimeout(20_000);
  const [pageErrors, urls] = [[], []];
  page.on("pageerror", (error) => pageErrors.push(error));
  page.on(
    "console",
    (message) => /Content.Security.Policy/i.test(message.text()) && pageErrors.push(message.text()),
  );
  page.on("request", (request) => urls.push(request.url()));
  onTestFinished(async () => {
    await page.close();
    expect([...pageErrors, ...urls.filter((url) => !url.includes(`${weir.url}/_weir/`))]).toEqual(
      [],
    );
  });
  await signIn(page, weir.url, token);
  const navigateTo = (targetRoute) => page.goto(`${weir.url}/_weir/console#/${targetRoute}`);
  if (route) await navigateTo(route);
  const clickButton = (name, container = page) =>
    container.getByRole("button", { name, exact: true }).click();
  return { page, urls, navigateTo, clickButton, dialog: page.getByRole("dialog") };
}
