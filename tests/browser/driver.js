// What the browser tests share: one Chromium, and a page that must stay free of errors.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const MARKUP_FUNCTION = "</script><img src=x onerror=alert(1)>";
export const MARKUP_LABEL = '<b id="planted">"a\\b" & c</b>';
export const ROW_HEIGHT = 21;
/** Turns a hang into a failure. No step should come near it. */
const PATIENCE = 60_000;

export async function withBrowser(steps) {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium",
    args: ["--no-proxy-server", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });
  await steps(browser).finally(() => browser.close());
}

export const withPage = (url, steps) => withBrowser((browser) => inPage(browser, url, steps));

/** Runs `steps(page, problems)`. A console error, a dialog or a request to another origin fails it. */
export async function inPage(browser, url, steps, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 900 }, ...options });
  try {
    page.setDefaultTimeout(PATIENCE);
    const problems = [];
    const home = new URL(".", url).href;
    page.on("console", (message) => ["error", "warning"].includes(message.type()) && problems.push(message.text()));
    page.on("pageerror", (error) => problems.push(error.stack));
    page.on("dialog", (dialog) => problems.push(`a dialog: ${dialog.message()}`));
    page.on("request", (request) => request.url().startsWith(home) || /^(blob|data):/.test(request.url()) || problems.push(`left ${home}: ${request.url()}`));
    await steps(page, problems).finally(() => problems.forEach((problem) => console.error(problem)));
    assert.deepEqual(problems, []);
  } catch (error) {
    console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}`);
    throw error;
  } finally {
    await page.close();
  }
}

/** Repeats assertions until they hold, since the page answers a click in its own time. */
export async function eventually(check) {
  for (const end = Date.now() + PATIENCE; ; ) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > end) throw error;
      await new Promise((resolve) => setTimeout(resolve, 50));
    }
  }
}

/** Waits until nothing is loading, and the page has been drawn. */
export async function settled(page) {
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
  await page.waitForFunction(() => document.querySelector("main") && !document.querySelector('[aria-busy="true"], .loading'));
  await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
}

export async function open(page, url, state = {}) {
  await page.goto(`${url}#${new URLSearchParams(state)}`);
  await settled(page);
}

/** Drags across a chart, between two shares of its width. */
export async function drag(page, chart, from, to) {
  const { x, y, width, height } = await page.locator(`${chart} .brush`).boundingBox();
  await page.mouse.move(x + width * from, y + height * 0.6);
  await page.mouse.down();
  await page.mouse.move(x + width * to, y + height * 0.4, { steps: 2 });
  await page.mouse.up();
  await settled(page);
}

export async function follow(page, name, within = "body") {
  await page.locator(within).getByRole("link", { name, exact: typeof name === "string" }).first().click();
  await settled(page);
}

export const functionNames = async (page) => (await rowsOf(page, ".functions")).map(([name]) => name);

export const stateOf = (page) => new URLSearchParams(new URL(page.url()).hash.slice(1));

export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** The rows of a table, each as its pieces of text. */
export function rowsOf(page, table) {
  return page.locator(`${table} tbody tr`).evaluateAll((rows) =>
    rows.map((row) => [...row.querySelectorAll("td, td *")].filter((node) => !node.childElementCount && node.textContent).map((node) => node.textContent)),
  );
}

/** A point of the flame graph: a depth, and a share of the width. */
export async function framePoint(page, depth, across) {
  const { width } = await page.locator(".flame canvas").boundingBox();
  return { position: { x: width * across, y: (depth + 0.5) * ROW_HEIGHT } };
}

/** The name of the frame that is drawn there. */
export async function frameAt(page, depth, across = 0.02) {
  await page.locator(".flame canvas").hover(await framePoint(page, depth, across));
  return page.locator(".tooltip strong").textContent();
}

export async function download(page, name) {
  const menu = page.locator(".menu");
  if ((await menu.getAttribute("open")) === null) await menu.locator("summary").click();
  const [file] = await Promise.all([page.waitForEvent("download"), menu.getByText(name, { exact: true }).click()]);
  assert.equal(file.suggestedFilename(), name);
  return readFile(await file.path());
}

export async function assertNoMarkup(page) {
  assert.equal(await page.locator("img, b, #planted").count(), 0);
}

/** By all of axe-core's rules, its best practices too. */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  // It would fetch the style sheets, for rules that are about media.
  const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
  assert.deepEqual(violations.flatMap(({ id, nodes }) => nodes.map(({ target, failureSummary }) => `${id} at ${target}: ${failureSummary}`)), []);
}

export async function assertFitsNarrowWindow(page) {
  const size = page.viewportSize();
  await page.setViewportSize({ width: 390, height: 800 });
  await eventually(async () => assert.ok((await page.evaluate(() => document.documentElement.scrollWidth)) <= 390));
  await page.setViewportSize(size);
  await settled(page);
}
