// The main paths in stock Firefox, over WebDriver BiDi.

import assert from "node:assert/strict";
import { join } from "node:path";
import puppeteer from "puppeteer-core";
import { eventually } from "./driver.js";
import { folder, startFleet } from "./site.js";

/** No proxy and no names, so the browser's own services reach nothing. */
const OFFLINE = { "network.proxy.type": 0, "network.dns.disabled": true, "network.trr.mode": 5 };

/** `page.setViewport` also sets the screen's orientation, which Firefox 140 has no command for. */
const resize = (page, width, height) => page.mainFrame().browsingContext.setViewport({ viewport: { width, height } });

async function walk(page, url) {
  const settled = () => eventually(async () => assert.equal(await page.$('[aria-busy="true"], .loading'), null));
  const shows = (part, pattern) => eventually(async () => assert.match(await page.$eval(part, (node) => node.innerText), pattern)).then(settled);
  const click = (part) => eventually(() => page.click(part)).then(settled);

  // A service, a function, its callers, and back.
  await page.goto(url);
  await shows(".grown", /audit_prices/);
  await click('.services a[name="checkout"]');
  await shows(".functions", /render_invoice/);
  const isDrawn = (canvas) => canvas.getContext("2d").getImageData(0, 0, canvas.width, 40).data.some(Boolean);
  await eventually(async () => assert.ok(await page.$eval(".flame canvas", isDrawn)));
  await click(".functions tbody button");
  await shows(".callers", /serve/);
  await page.evaluate(() => history.back());
  await eventually(async () => assert.equal(await page.$(".about"), null));

  // A search, and a thread's time before the deployment.
  await page.keyboard.type("/AUDIT");
  await shows(".matched", /25\.0% matched/);
  await click('button[name="Threads"]');
  await shows(".lanes", /Thread 101/);
  const { x, y, width, height } = await (await page.$(".lane .brush")).boundingBox();
  await page.mouse.move(x + width * 0.1, y + height / 2);
  await page.mouse.down();
  await page.mouse.move(x + width * 0.4, y + height / 2, { steps: 2 });
  await page.mouse.up();
  await shows(".when .heading", /Selected .*, thread 101/);
  await shows(".matched", /^0% matched/);

  // A regression, and its comparison.
  await click('nav a[name="regressions"]');
  await shows(".regressions", /1\.4 → 1\.5/);
  await click(".regressions a");
  await shows(".causes", /audit_prices/);
  await resize(page, 500, 800);
  await eventually(async () => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth)));
}

const launched = puppeteer.launch({ browser: "firefox", executablePath: process.argv[2], userDataDir: join(folder, "firefox"), extraPrefsFirefox: OFFLINE });
const [browser, { url }] = await Promise.all([launched, startFleet()]);
const page = await browser.newPage();
const problems = [];
page.on("pageerror", (error) => problems.push(String(error)));
try {
  await resize(page, 1280, 900);
  await walk(page, url);
  assert.deepEqual(problems, []);
} catch (error) {
  console.error(`At ${page.url()}:\n${await page.evaluate(() => document.body.innerText)}\n${problems}`);
  throw error;
} finally {
  await browser.close();
}
process.exit();
