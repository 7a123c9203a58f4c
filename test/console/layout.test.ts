import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { CHROMIUM } from "../support/browser.ts";
import { openConsole, startDeploymentAndBrowser } from "../support/console.ts";
import { openPortal } from "../support/portal-page.ts";
import { runSequentially } from "../support/requests.ts";

const LONG_ID = "documents_batch_conversion_with_optical_recognition_v2";
const LONG_NAME = "W".repeat(100);
/** WCAG 2 level AA, for text of normal size. */
const MIN_CONTRAST_RATIO = 4.5;

/** Runs in the page. Lists the containers that are narrower than their content. */
const listOverflows = () =>
  [...document.querySelectorAll("html, .card, .table, td, .gauges li, .chart, .filters > *")]
    .filter(({ scrollWidth, clientWidth }) => scrollWidth > clientWidth + 1)
    .map(({ tagName, textContent }) => `${tagName} ${textContent.slice(0, 40)}`);

/** Runs in the page. Lists the texts whose contrast ratio is below `minRatio`. */
function listLowContrastTexts(minRatio) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminanceCache = new Map();
  /** `colors` are composited from first to last. */
  function computeLuminance(colors) {
    for (const color of colors) {
      canvas.fillStyle = color;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((channel) => channel / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }
  function getLuminance(colors) {
    const cacheKey = colors.join();
    if (!luminanceCache.has(cacheKey)) luminanceCache.set(cacheKey, computeLuminance(colors));
    return luminanceCache.get(cacheKey);
  }
  const listBackgrounds = (element) =>
    element
      ? [...listBackgrounds(element.parentElement), getComputedStyle(element).backgroundColor]
      : [];
  return [...document.body.querySelectorAll("*")]
    .filter((element) => element.checkVisibility())
    .filter(({ childNodes }) => [...childNodes].some((node) => node.nodeValue?.trim()))
    .filter((element) => {
      const luminances = [[getComputedStyle(element).color], listBackgrounds(element)].map(
        (colors) => getLuminance(colors) + 0.05,
      );
      return Math.max(...luminances) / Math.min(...luminances) < minRatio;
    })
    .map(({ textContent }) => textContent);
}

describe.skipIf(!CHROMIUM)("page layout with long names and large numbers", () => {
  let weir;
  let browser;
  let customer;
  let requestId;

  beforeAll(async () => {
    [weir, browser] = await startDeploymentAndBrowser({ PORTAL_COLOR: "#ffd400" });
    const path = `/${LONG_ID}/${LONG_ID}`;
    await weir.admin.call("putEndpoint", { id: LONG_ID, body: { path } });
    await weir.admin.call("putOrigin", { id: "default", body: { max_concurrent: 10_000 } });
    await weir.admin.call("createToken", { body: { name: LONG_NAME, role: "viewer" } });
    customer = await weir.createCustomer(
      {
        limits: [
          { name: LONG_ID, limit: 2, window_seconds: 3600, endpoint: LONG_ID },
          { name: "monthly", limit: 999_999_999_999, period: "month", per: "org" },
        ],
        prices: { [LONG_ID]: 12_345_678_901 },
      },
      { org: { name: LONG_NAME }, key: { name: LONG_NAME, daily_cap: 98_765_432e6 } },
    );
    const body = { amount: 987_654_321_123_456, reference: LONG_ID };
    await weir.admin.call("addCredit", { id: customer.orgId, body });
    const responses = await runSequentially(3, (index) =>
      weir.sendRequest(customer, path, { method: index === 0 ? "POST" : "GET" }),
    );
    requestId = responses[2].headers.get("X-Request-Id");
  });
  afterAll(() => Promise.all([browser.close(), weir.stopServer()]));

  /** `textsByRoute` maps each route to a text that its page shows when it has loaded. */
  async function expectLegiblePages(page, textsByRoute) {
    for (const [route, text] of Object.entries(textsByRoute)) {
      await page.evaluate((hash) => location.assign(hash), `#/${route}`);
      await page.getByRole("main").getByText(text).first().waitFor();
      await page.waitForFunction(() => !document.querySelector("[aria-busy]"));
      for (const width of [390, 900, 1280]) {
        await page.setViewportSize({ width, height: 700 });
        await expect
          .poll(() => page.evaluate(listOverflows), {
            message: `${route} at ${width} px`,
            timeout: 10_000,
          })
          .toEqual([]);
      }
      for (const colorScheme of ["dark", "light"]) {
        await page.emulateMedia({ colorScheme });
        const texts = await page.evaluate(listLowContrastTexts, MIN_CONTRAST_RATIO);
        expect(texts, `${route} in ${colorScheme}`).toEqual([]);
      }
    }
  }

  it("has no overflow or low contrast on any console page", async () => {
    const { page } = await openConsole(browser, weir);
    await expectLegiblePages(page, {
      overview: "Most throttled",
      orgs: "New organization",
      [`orgs/${customer.orgId}`]: "Open holds",
      requests: "Newest first",
      [`requests/${requestId}`]: /^What happened$/,
      "incidents?by=org&top=requests": "Worst first",
      "usage?by=org,endpoint": "Total:",
      plans: "New plan",
      [`plans/${customer.planId}`]: "Organizations on it",
      endpoints: "New endpoint",
      origins: "utilization",
      tokens: "New token",
      audit: "Audit log",
    });
  });

  it("has no overflow or low contrast on any portal page", async () => {
    const { url } = await weir.admin.call("createPortalSession", { id: customer.orgId, body: {} });
    const { page } = await openPortal(browser, url);
    await page.getByRole("navigation", { name: "Sections" }).waitFor();
    await expectLegiblePages(page, {
      overview: "Rejected requests",
      keys: "Create key",
      usage: "Breakdown",
      requests: "Newest first",
      [`requests/${requestId}`]: /^What happened$/,
      billing: "Statements",
    });
  });
});
