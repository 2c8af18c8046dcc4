// Two snapshots of a Go program that holds 65 MB and has waited on a channel.

import assert from "node:assert/strict";
import { assertFitsNarrowWindow, eventually, rowsOf, settled, withPage } from "./driver.js";

const [url, file] = process.argv.slice(2);

async function assertShowsHeap(page) {
  await page.locator(".functions").waitFor();
  await settled(page);
  assert.equal(await page.locator(".summary h2").textContent(), "65.0 MB of inuse_space");
  assert.deepEqual((await rowsOf(page, ".functions"))[0], ["main.", "hold", "65.0 MB", "65.0 MB"]);
  assert.match(await page.locator(".summary").innerText(), /averaged over snapshots/);
}

await withPage(url, async (page) => {
  await page.goto(url);
  await assertShowsHeap(page);
  assert.deepEqual(await page.locator(".y-axis span").allTextContents(), ["80.0 MB", "40.0 MB", "0 B"]);
  assert.deepEqual(await rowsOf(page, ".breakdown"), [["shop", "65.0 MB", "100%"]]);
  // The level is drawn at its height, from one snapshot to the other.
  const [bars, plot] = await Promise.all([".plot path", ".plot"].map((part) => page.locator(part).boundingBox()));
  assert.ok(Math.abs(bars.height / plot.height - 65 / 80) < 0.03 && bars.width > 0.9 * plot.width);
  await page.locator(".brush").hover();
  assert.equal(await page.locator(".tooltip strong").textContent(), "65.0 MB");
  assert.doesNotMatch(await page.locator("main").innerText(), /cores|per second/i);
  await assertFitsNarrowWindow(page);

  await page.getByRole("link", { name: "Services" }).click();
  await eventually(async () => assert.deepEqual((await rowsOf(page, ".services"))[0]?.slice(0, 3), ["shop", "65.0 MB", "100%"]));
  await page.getByRole("link", { name: "Compare", exact: true }).click();
  await page.getByText("65.0 MB → 65.0 MB").waitFor();

  await page.getByRole("link", { name: "Profile", exact: true }).click();
  await page.getByLabel("Measure").selectOption("delay");
  await eventually(async () => assert.match(await page.locator(".summary h2").textContent(), /^[\d.]+ m?s of waiting$/));
  await settled(page);
  assert.doesNotMatch(await page.locator("main").innerText(), /cores|CPU/);
});

await withPage(file, async (page) => {
  await page.goto(file);
  await assertShowsHeap(page);
});
