// The viewer's controls, in the HTML file of a recording of markup.c.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { assertFitsNarrowWindow, assertNoMarkup, download, eventually, frameAt, framePoint, MARKUP_FUNCTION, press, rowsOf, settled, stateOf, withPage } from "./driver.js";

const [url, foldedFile] = process.argv.slice(2);
const folded = readFileSync(foldedFile, "utf8");
const stacks = folded.trim().split("\n").map((line) => ({ frames: line.replace(/ \d+$/, "").split(";"), samples: Number(line.match(/\d+$/)) }));
const samplesWith = (test) => stacks.reduce((sum, { frames, samples }) => sum + (frames.some(test) ? samples : 0), 0);
const total = samplesWith(() => true);

async function open(page, state) {
  await page.goto(`${url}#${new URLSearchParams(state)}`);
  await settled(page);
}

async function searches(page) {
  await open(page, {});
  await page.keyboard.press("/");
  await page.keyboard.type("DESCEND");
  const share = `${((samplesWith((name) => name === "descend") / total) * 100).toFixed(1)}%`;
  assert.equal(await page.locator(".matched").textContent(), `${share} matched`);
  // Six calls on each stack, and each stack counted once.
  assert.deepEqual((await rowsOf(page, ".functions")).map((row) => [row[0], row[2]]), [["descend", share]]);
  await page.keyboard.press("Enter");
  assert.ok(stateOf(page).get("zoom"));
}

async function zooms(page) {
  await open(page, { focus: "native:main" });
  assert.deepEqual([await frameAt(page, 2), await frameAt(page, 2, 0.75)], [MARKUP_FUNCTION, "descend"]);
  await assertNoMarkup(page);
  await page.locator(".flame canvas").click(await framePoint(page, 2, 0.75));
  assert.equal(await frameAt(page, 2), "descend");
  assert.deepEqual((await rowsOf(page, ".callers")).map(([name]) => name).sort(), ["descend", "main"]);
  await page.goBack();
  await eventually(async () => assert.equal(await frameAt(page, 2, 0.03), MARKUP_FUNCTION));

  for (const key of ["ArrowDown", "ArrowDown", "ArrowRight", "Enter"]) await page.locator(".flame").press(key);
  assert.equal(stateOf(page).get("function"), "native:descend");
  await page.keyboard.press("Escape");
  assert.equal(stateOf(page).get("zoom"), null);
}

async function reshapes(page) {
  await open(page, {});
  await press(page, "descend");
  await press(page, "Focus");
  assert.deepEqual([await frameAt(page, 1), await frameAt(page, 6), await frameAt(page, 7)], ["descend", "descend", "folded_in"]);
  assert.match(await page.locator(".tooltip").textContent(), /inlined · .*markup\.c:\d+/);
  await press(page, "Collapse recursion");
  assert.equal(await frameAt(page, 2), "folded_in");
  await press(page, "Inverted");
  assert.deepEqual([await frameAt(page, 1), await frameAt(page, 2)], ["folded_in", "descend"]);
  await press(page, "folded_in");
  await press(page, "Hide");
  assert.equal(await frameAt(page, 1), "descend");

  await open(page, { search: "vfs_read" });
  assert.ok((await rowsOf(page, ".functions")).some(([name]) => name === "vfs_read"));
  await press(page, "Kernel");
  assert.equal(await page.locator(".matched").textContent(), "0% matched");
}

async function reportsAndDownloads(page) {
  await open(page, {});
  await page.locator(".trust summary").click();
  const complete = total - samplesWith((name) => /^\[(incomplete|truncated)/.test(name));
  assert.equal(await page.locator(".trust h3").first().textContent(), `${complete.toLocaleString("en-US")} of ${total.toLocaleString("en-US")} stacks are complete`);
  await page.keyboard.press("Escape");
  await page.getByLabel("Unit").selectOption("amount");
  assert.match((await rowsOf(page, ".functions"))[0][1], /^[\d.]+ m?s$/);

  assert.equal(String(await download(page, "profile.folded")), folded);
  assert.ok(gunzipSync(await download(page, "profile.pb.gz")).includes("read_zeros"));
  assert.match(String(await download(page, "profile.svg")), /<svg.*read_zeros/s);
  assert.ok(JSON.parse(await download(page, "profile.speedscope.json")).shared.frames.some(({ name }) => name === MARKUP_FUNCTION));
}

async function followsTheTheme(page) {
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press(page, "Switch between light and dark");
  assert.deepEqual([await background(), stateOf(page).get("theme")], [light, "light"]);
}

await withPage(url, async (page) => {
  await searches(page);
  await zooms(page);
  await reshapes(page);
  await reportsAndDownloads(page);
  await followsTheTheme(page);
  await assertFitsNarrowWindow(page);
  assert.doesNotMatch(await page.locator("meta[http-equiv]").getAttribute("content"), /unsafe/);
});
