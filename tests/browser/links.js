// Links, Back, and what a change of one thing must leave alone.

import assert from "node:assert/strict";
import { drag, eventually, follow, functionNames, open, press, settled, stateOf } from "./driver.js";

const sides = (page) => page.locator(".pair summary").allTextContents();

async function pinsTheView(page, { url }) {
  await open(page, url, { page: "compare", service: "checkout", from: "now-15m" });
  const shown = await sides(page);
  await page.getByText("Copy link").click();
  const field = page.getByLabel("Link to this view");
  await eventually(async () => assert.match(await field.inputValue(), /from=\d+&to=\d+/));
  const link = await field.inputValue();
  await page.goto("about:blank");
  await page.goto(link);
  await settled(page);
  assert.deepEqual(await sides(page), shown);
}

async function opensSelectionsThatTheRangeHasLeft(page, { url, from, deploy, to }) {
  await open(page, url, { page: "compare", service: "checkout", from: "now-1s", base_start: from, base_end: deploy, start: deploy, end: to });
  await eventually(async () => assert.ok((await functionNames(page)).includes("audit_prices")));
  // One drag fixes both sides.
  await open(page, url, { page: "compare", service: "checkout" });
  await drag(page, ".baseline", 0.1, 0.3);
  assert.ok(["base_start", "base_end", "start", "end"].every((key) => stateOf(page).has(key)));
}

async function takesTypedTimes(page, { url, from }) {
  const local = (time) => new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19).replace(/:00$/, "");
  for (const [place, keys] of [["header", ["from", "to"]], [".baseline", ["base_start", "base_end"]]]) {
    await open(page, url, { page: "compare", service: "checkout" });
    await page.locator(`${place} [name=times]`).click();
    await page.locator(`${place} [name=From]`).fill(local(from + 11_000));
    await page.locator(`${place} [name=To]`).fill(local(from + 42_000));
    await page.locator(`${place} [name=To]`).press("Enter");
    assert.deepEqual(keys.map((key) => stateOf(page).get(key) - from), [11_000, 42_000]);
  }
}

async function keepsPageAndMeasureWithAnotherRange(page, { url, from }) {
  const shown = async () => [await page.locator("nav [aria-current]").textContent(), await page.locator("header [aria-pressed=true], [name=Measure] :checked").textContent()];
  // Three hours ago there was one service, which would be Profile.
  await open(page, url, { from: from - 4 * 3_600_000, to: from - 3_600_000 });
  await page.getByLabel("Range").selectOption("now-15m");
  await settled(page);
  assert.deepEqual(await shown(), ["Profile", "CPU"]);
  await open(page, url, { page: "services", event: "inuse_space", from: from - 4 * 3_600_000, to: from - 3_600_000 });
  assert.deepEqual(await shown(), ["Services", "inuse_space"]);
}

async function endsARangeNow(page, { url }) {
  const ends = [];
  page.on("request", (request) => request.url().includes("/profile?") && ends.push(Number(new URL(request.url()).searchParams.get("to"))));
  await open(page, url, { service: "steady", from: "now-1h" });
  await page.getByLabel("Range").selectOption("now-15m");
  await settled(page);
  const before = Date.now();
  await page.getByLabel("Range").selectOption("now-1h");
  await settled(page);
  assert.ok(ends.at(-1) >= before, `${ends} end before ${before}`);
}

async function goesOneStepBack(page, { url }) {
  await page.setViewportSize({ width: 1366, height: 400 });
  await open(page, url, { page: "services" });
  const last = page.locator(".hottest a").last();
  await last.scrollIntoViewIfNeeded();
  await settled(page);
  const position = await page.evaluate(() => scrollY);
  assert.ok(position > 0);
  await last.click();
  await page.getByLabel("Switch between light and dark").click();
  await page.goBack();
  await eventually(async () => assert.equal(await page.evaluate(() => scrollY), position));
  assert.equal(await page.locator("html").getAttribute("data-theme"), "dark");
}

async function keepsTheBaselineAndDropsTheFocus(page, { url }) {
  await open(page, url, { page: "compare", service: "checkout", base_where: 'service_version="1.4"', where: 'service_version="1.5"' });
  await follow(page, "Profile");
  await follow(page, "Compare");
  assert.deepEqual(await page.locator(".baseline .chip span").allTextContents(), ['service_version="1.4"']);

  await open(page, url, { service: "checkout" });
  await page.locator(".functions").getByRole("button", { name: "render_invoice" }).click();
  await press(page, "Focus");
  await page.getByLabel("Service", { exact: true }).selectOption("=steady");
  await eventually(async () => assert.equal((await functionNames(page))[0], "tick"));
}

export default [pinsTheView, opensSelectionsThatTheRangeHasLeft, takesTypedTimes, keepsPageAndMeasureWithAnotherRange, endsARangeNow, goesOneStepBack, keepsTheBaselineAndDropsTheFocus];
