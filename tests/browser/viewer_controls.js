// The viewer's history, keyboard, tooltip and menu, on a profile with awkward names and many rows.

import assert from "node:assert/strict";
import { download, eventually, frameAt, framePoint, press, rowsOf, settled, stateOf, withPage } from "./driver.js";
import { assertAccessible, assertInWindow, openAt } from "./viewer_driver.js";

const [url, served] = process.argv.slice(2);
const names = async (page) => (await rowsOf(page, ".functions")).map(([name]) => name);
const search = (page) => page.getByLabel("Search functions");

async function back(page) {
  await page.goBack();
  await settled(page);
}

async function goesBackOneStep(page) {
  await openAt(page, url);
  assert.equal(await page.title(), "shop · 2024-05-06 07:08:09 UTC");
  await search(page).pressSequentially("work");
  await press(page, "Inverted");
  await search(page).fill("");
  await search(page).pressSequentially("rou");
  await press(page, "Switch between light and dark");
  await back(page);
  assert.deepEqual(Object.fromEntries(stateOf(page)), { search: "work", inverted: "1", theme: "dark" });
  assert.equal(await search(page).inputValue(), "work");
  await back(page);
  await back(page);
  assert.deepEqual([String(stateOf(page)), await search(page).inputValue()], ["theme=dark", ""]);
  assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
}

async function searchesOneWay(page) {
  for (const text of ["ROUTE ", " /^ro.te$/ "]) {
    await openAt(page, url, { search: text });
    assert.deepEqual(await names(page), ["route"]);
  }
  const share = await page.locator(".matched").textContent();
  await search(page).fill("builtins_call");
  assert.deepEqual([await names(page), await page.locator(".matched").textContent()], [["Builtins_Call"], share]);
  await search(page).fill("/(/");
  await page.getByText("No function matches.").waitFor();
}

async function keepsTheKeyboardsPlace(page) {
  await openAt(page, url, { rows: -1, hide: "native:work_0" });
  assert.equal((await names(page)).length, 100);
  const row = page.getByRole("button", { name: "work_60", exact: true });
  await row.press("Enter");
  await page.getByRole("button", { name: "← All functions" }).press("Enter");
  assert.equal(await page.locator(":focus").textContent(), "work_60");
  await assertInWindow(page, row);
  await page.getByRole("button", { name: "Remove Hidden: work_0" }).press("Enter");
  assert.equal(await page.locator(".toolbar :focus").count(), 1);
  await assertAccessible(page);
}

async function closesItsMenu(page) {
  await download(page, "profile.folded");
  assert.equal(await page.locator(".menu .panel").isVisible(), false);
  assert.equal(await page.locator(":focus").textContent(), "Download");
  await page.evaluate(() => (URL.createObjectURL = () => { throw new Error("No room."); }));
  await page.locator(".menu summary").click();
  await page.getByText("profile.svg").click();
  await page.getByRole("alert").getByText("profile.svg was not downloaded. No room.").waitFor();
}

async function drawsWholeCharacters(page) {
  await openAt(page, url);
  await page.evaluate(() => {
    globalThis.drawn = [];
    CanvasRenderingContext2D.prototype.fillText = (text) => globalThis.drawn.push(text);
  });
  await search(page).fill("👨‍👩‍👧");
  for (const width of [1900, 2000, 2100]) await page.setViewportSize({ width, height: 600 }).then(() => settled(page));
  const labels = (await page.evaluate(() => globalThis.drawn)).filter((text) => text.startsWith("👨"));
  assert.ok(labels.length > 0);
  for (const label of labels) assert.match(label, /^(?:👨‍👩‍👧)+…$/u);
}

async function keepsTheTooltipUseful(page) {
  await page.setViewportSize({ width: 390, height: 500 });
  await openAt(page, url);
  assert.match(await frameAt(page, 3), /^long_name_.*….*long_name_$/);
  await assertInWindow(page, page.locator(".tooltip .amounts"));
  await page.evaluate(() => scrollBy(0, 3));
  await page.locator(".tooltip").waitFor({ state: "hidden" });
}

async function scrollsBack(page) {
  await page.locator(".flame canvas").hover(await framePoint(page, 3, 0.02));
  await page.evaluate(() => scrollTo(0, 1e4));
  await settled(page);
  const place = await page.evaluate(() => scrollY);
  // The browser's own memory fails where a page fills in late, so it must not be what passes this.
  await page.evaluate(() => (history.scrollRestoration = "manual"));
  await page.evaluate(() => (location.hash = "inverted=1"));
  await settled(page);
  await page.evaluate(() => (document.querySelector(".viewer").hidden = true));
  await back(page);
  await page.evaluate(() => (document.querySelector(".viewer").hidden = false));
  await eventually(async () => assert.deepEqual([place > 0, await page.evaluate(() => scrollY)], [true, place]));
}

await withPage(url, async (page) => {
  for (const step of [goesBackOneStep, searchesOneWay, keepsTheKeyboardsPlace, closesItsMenu, drawsWholeCharacters, keepsTheTooltipUseful, scrollsBack]) await step(page);
});

// A viewer of the test's own, so that the test says when and how each request for source is answered.
await withPage(served, async (page) => {
  await page.route("**/blank", (route) => route.fulfill({ contentType: "text/html", body: '<link rel="icon" href="data:,">' }));
  await page.goto(new URL("/blank", served).href);
  await page.evaluate(async (query) => {
    const [{ Viewer }, { watchState }] = await Promise.all([import("/viewer.js"), import("/state.js")]);
    const graph = await (await fetch(`/api/v1/profile${query}&lines=true`)).json();
    globalThis.asked = {};
    const source = ({ name }) => new Promise((resolve, reject) => (globalThis.asked[name] = { resolve, reject }));
    const [viewer, subject] = [new Viewer(), { main: { graph, duration: 0 }, source }];
    document.body.append(viewer.element);
    watchState(() => viewer.show(subject));
  }, new URL(served).search);
  const select = (key) => page.evaluate((key) => new Promise((resolve) => ((onhashchange = () => setTimeout(resolve)), (location.hash = `function=${key}`))), key);

  await select("native:work_1");
  await select("v8js:route");
  await page.evaluate(() => {
    const files = [{ file: "/app/a.js", found_in: "/mirror/a.js", warning: "", lines: [{ line: 2, text: "work();" }, { line: 9, text: "}" }] }];
    globalThis.asked.route.resolve({ files, instructions: [{ offset: 255, text: "ret", line: 0, self: 1e9, total: 1e9 }] });
    globalThis.asked.work_1.resolve({ files: [], notes: ["Too late."] });
  });
  assert.deepEqual(await rowsOf(page, ".listing"), [["10.9%", "10.9%", "2", "work();"], ["9", "}"]]);
  assert.match(await page.locator(".source").innerText(), /\/app\/a\.js, read from \/mirror\/a\.js/);
  await press(page, "Instructions");
  assert.deepEqual(await rowsOf(page, ".listing"), [["5.5%", "5.5%", "ff", "ret"]]);

  await select("native:work_2");
  await page.evaluate(() => globalThis.asked.work_2.reject(new Error("No answer.")));
  assert.equal(await page.locator(".source").innerText(), "The source could not be loaded. No answer.");
});
