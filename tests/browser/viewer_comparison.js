// Comparisons with no collector. The new release is in another folder, its closure has moved, and it calls `audit`.

import assert from "node:assert/strict";
import { assertFitsNarrowWindow, frameAt, framePoint, rowsOf, settled, withPage } from "./driver.js";
import { assertAccessible, openAt } from "./viewer_driver.js";

const [folder, served] = process.argv.slice(2);
const [url, image, heaps, waits, mixed] = ["cpu.html", "cpu.svg", "heap.html", "wall.html", "mixed.html"].map((name) => folder + name);
const rowOf = async (page, name) => (await rowsOf(page, ".functions")).find((row) => row[0] === name);

/** Of the frame that is drawn there: "grew", "shrank" or "grey". */
async function colourAt(page, depth, across) {
  const { position } = await framePoint(page, depth, across);
  const [red, , blue] = await page.locator(".flame canvas").evaluate((canvas, { x, y }) => {
    const probe = new OffscreenCanvas(1, 1).getContext("2d");
    probe.drawImage(canvas, -Math.round(x), -Math.round(y - 8));
    return [...probe.getImageData(0, 0, 1, 1).data];
  }, position);
  return Math.abs(red - blue) < 20 ? "grey" : red > blue ? "grew" : "shrank";
}

async function assertOnlyAuditIsNew(page) {
  const rows = await rowsOf(page, ".functions");
  assert.deepEqual(rows.filter((row) => row.includes("new") || row.includes("gone")).map(([name]) => name).sort(), ["audit", "copy", "encode", "hash"]);
  assert.equal(rows.filter(([name]) => name === "(anonymous)").length, 1);
}

await withPage(url, async (page) => {
  await openAt(page, url);
  assert.match(await page.title(), /base\.pb\.gz.*new\.pb\.gz/);
  assert.equal(await page.locator(".finding .badge").textContent(), "real");
  assert.deepEqual((await rowsOf(page, ".causes"))[0].slice(0, 2), ["audit", "real"]);
  await assertOnlyAuditIsNew(page);
  // `price` costs what it did, though its share is less.
  assert.deepEqual([await colourAt(page, 4, 0.3), await colourAt(page, 4, 0.72)], ["grey", "grew"]);
  assert.equal((await rowOf(page, "price")).at(-1), "0");
  await page.getByLabel("Compare by").selectOption("share");
  assert.deepEqual([await colourAt(page, 4, 0.3), (await rowOf(page, "price")).at(-1)], ["shrank", "−17.3 pp"]);
  await assertAccessible(page);
  await page.locator(".causes tbody button").first().click();
  assert.deepEqual([await page.locator(".about h3").textContent(), await frameAt(page, 4)], ["audit", "audit"]);
  await assertFitsNarrowWindow(page);

  // The baseline is folded text, which has no files, languages or processes.
  await openAt(page, mixed);
  await assertOnlyAuditIsNew(page);
  assert.equal(await colourAt(page, 2, 0.9), "grey");

  await openAt(page, heaps);
  assert.deepEqual(await rowOf(page, "leak"), ["leak", "64.0 MB", "128 MB", "+64.0 MB"]);
  assert.deepEqual(await rowOf(page, "small"), ["small", "–", "4.10 kB", "+4.10 kB"]);
  assert.equal(await colourAt(page, 3, 0.5), "grew");

  await openAt(page, waits);
  assert.deepEqual([await colourAt(page, 2, 0.25), await colourAt(page, 2, 0.75)].sort(), ["grew", "shrank"]);

  await page.goto(image);
  const fill = (name) => page.locator("g", { has: page.locator(":scope > title", { hasText: new RegExp(`^${name} `) }) }).locator("rect").getAttribute("fill");
  // `audit` has no time of its own.
  assert.deepEqual([await fill("audit"), await fill("price")], ["rgb(250,80,80)", "rgb(250,250,250)"]);
  assert.match(await page.locator("#subtitle").textContent(), /audit/);
});

await withPage(served, async (page) => {
  await page.goto(served);
  await page.locator(".compared .functions").waitFor();
  await settled(page);
  await assertOnlyAuditIsNew(page);
  assert.match(await page.locator(".summary").innerText(), /4\.00 s → 5\.20 s/);
});
