// The HTML file of a recording of namesakes/orders.py, with the text of images.py.

import assert from "node:assert/strict";
import { gunzipSync } from "node:zlib";
import { assertFitsNarrowWindow, assertNoMarkup, download, frameAt, framePoint, press, rowsOf, settled, stateOf, withPage } from "./driver.js";
import { assertAccessible, assertInWindow, openAt } from "./viewer_driver.js";

const [url] = process.argv.slice(2);
const table = (page) => rowsOf(page, ".functions");
const kinds = async (page) => new Set(await page.locator(".functions .swatch").evaluateAll((marks) => marks.map((mark) => mark.title)));

async function leadsWithTheScript(page) {
  await openAt(page, url);
  assert.match(await page.title(), /^python3 <\/title>&amp; orders\.py · \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC$/);
  const [name, file, self] = (await table(page))[0];
  assert.deepEqual([name, file, parseFloat(self) > 60], ["process", "images.py", true]);
  await press(page, "Lines");
  assert.deepEqual((await table(page))[0].slice(0, 2), ["process", "images.py:6"]);
  await press(page, "Functions");
  await press(page, "Native rows");
  assert.equal(await page.locator(".functions .swatch").first().getAttribute("title"), "Native");

  await press(page, "Only my code");
  await press(page, "Total");
  assert.deepEqual(await kinds(page), new Set(["Python"]));
  const names = (await table(page)).map(([name]) => name);
  assert.deepEqual(new Set(names), new Set(["<module>", "process", "validate"]));
  assert.equal(names[0], "<module>");
}

async function keepsNamesakesApart(page) {
  await openAt(page, url, { only_mine: 1, collapse: 1 });
  const frames = [];
  for (const depth of [3, 4, 5]) frames.push(await frameAt(page, depth));
  assert.deepEqual(frames, ["process", "validate", "process"]);

  // A released key opens the larger one, which leads to the other.
  await openAt(page, url, { function: "cpython:process" });
  assert.match(await page.locator(".about .origin").textContent(), /orders\.py$/);
  await page.locator(".same-name button").click();
  assert.deepEqual((await rowsOf(page, ".callers")).map(([name]) => name), ["validate"]);
  await press(page, "Focus");
  assert.match(stateOf(page).get("focus"), /^cpython:process@.*images\.py$/);
  assert.equal(await page.locator(".chip span").textContent(), "Focus: process images.py");
}

async function showsSource(page) {
  await openAt(page, url);
  await page.locator(".functions tbody button").first().click();
  await settled(page);
  const [self, , line, text] = await page.locator(".listing .hottest td").allTextContents();
  assert.deepEqual([line, text], ["6", '    ordered = sorted(pixels)  # The hot line, whose time is all in C. <b id="planted">']);
  assert.equal(self, (await rowsOf(page, ".lines"))[0].at(-2));
  assert.equal(await page.locator(".listing .hottest .text").evaluate((cell) => cell.style.getPropertyValue("--share")), "100%");
  assert.equal(await page.locator(".listing tbody tr").count(), 7);
  assert.equal(await page.locator(".source .warning").textContent(), "The file is newer than the profile.");
  await assertInWindow(page, page.locator(".listing .hottest"));
  await assertNoMarkup(page);
  await assertAccessible(page);
  await assertFitsNarrowWindow(page);
  await press(page, "validate");
  await settled(page);
  assert.equal(await page.locator(".source").isVisible(), false);
}

async function showsATappedFramesLines(page) {
  await page.setViewportSize({ width: 390, height: 600 });
  await openAt(page, url, { focus: "cpython:validate" });
  await page.locator(".flame canvas").click(await framePoint(page, 2, 0.1));
  await settled(page);
  await assertInWindow(page, page.locator(".lines tbody tr").first());
}

async function namesAsManyFramesAsItsDownloads(page) {
  await openAt(page, url);
  const [, named] = /([\d.]+)% named/.exec(await page.locator(".trust summary").textContent());
  for (const file of [await download(page, "profile.svg"), gunzipSync(await download(page, "profile.pb.gz"))]) {
    assert.equal(Number(/([\d.]+)% of frames named/.exec(file)[1]), Number(named));
  }
}

await withPage(url, async (page) => {
  for (const step of [leadsWithTheScript, keepsNamesakesApart, showsSource, namesAsManyFramesAsItsDownloads, showsATappedFramesLines]) await step(page);
});
