// The pages by keyboard, by touch and in a narrow window, and as axe-core sees them.

import assert from "node:assert/strict";
import { assertAccessible, assertFitsNarrowWindow, eventually, open, settled, stateOf } from "./driver.js";
import { HOSTS } from "./site.js";

const focused = (page) => page.evaluate(() => document.activeElement.getAttribute("name"));

async function keepsTheFocus(page, { url, from, to }) {
  await open(page, url, { service: "checkout", from, to });
  await page.getByLabel("Add a filter").selectOption("host");
  const value = page.getByLabel("Value");
  await value.press("ArrowDown");
  await value.press("ArrowDown");
  assert.equal(stateOf(page).has("where"), false);
  const chosen = await value.inputValue();
  await value.press("Enter");
  await settled(page);
  assert.deepEqual([stateOf(page).get("where"), await focused(page)], [chosen, "Add a filter"]);
  await page.locator(".title .chip button").press("Enter");
  await settled(page);
  assert.deepEqual([stateOf(page).has("where"), await focused(page)], [false, "Add a filter"]);

  await page.locator(".brush").press("Home");
  for (const step of [1, 2]) {
    await page.keyboard.press("ArrowRight");
    await page.keyboard.press("Enter");
    await settled(page);
    assert.equal(stateOf(page).get("start") - from, step * 2000);
  }
  await page.getByRole("button", { name: "Clear", exact: true }).press("Enter");
  await settled(page);
  assert.equal(await focused(page), "brush Time");
}

async function selectsByTouch(page, { url }) {
  await page.setViewportSize({ width: 390, height: 600 });
  await open(page, url, { service: "checkout", heat: 1 });
  const session = await page.context().newCDPSession(page);
  await session.send("Emulation.setTouchEmulationEnabled", { enabled: true });
  const { x, y, width, height } = await page.locator(".heat .brush").boundingBox();
  for (const [type, share] of [["touchStart", 0.8], ["touchMove", 0.6], ["touchMove", 0.3], ["touchEnd"]]) {
    await session.send("Input.dispatchTouchEvent", { type, touchPoints: share ? [{ x: x + width / 2, y: y + height * share }] : [] });
  }
  await eventually(() => assert.ok(Math.abs(stateOf(page).get("end") - stateOf(page).get("start") - 520) <= 40));
  assert.equal(await page.evaluate(() => scrollY), 0);
}

/** Whether a part is drawn whole: inside all that clips it, with no text cut off. */
const isWhole = (part) =>
  part.evaluate((node) => {
    const [own, around] = [node, node.closest(".breakdown, .card")].map((it) => it.getBoundingClientRect());
    return node.scrollWidth <= node.clientWidth && own.right <= around.right && own.bottom <= around.bottom;
  });

async function cutsNothingOff(page, { url }, problems) {
  for (const width of [1280, 390]) {
    await page.setViewportSize({ width, height: 800 });
    await open(page, url, { service: "checkout", by: "host" });
    assert.ok(await isWhole(page.locator(".breakdown").getByRole("button", { name: HOSTS[1], exact: true })));
    await page.locator(".brush").hover();
    assert.match(await page.locator(".tooltip").innerText(), /^0\.\d+ checkout-eu-west-1-cluster-secondary$/m);
    for (const name of ["profile", "compare"]) {
      await open(page, url, { page: name, service: "checkout", where: "host=unquoted" });
      const buttons = await page.locator(".card").getByRole("button", { name: "Try again" }).all();
      assert.ok(buttons.length > 0);
      for (const button of buttons) assert.ok(await isWhole(button));
    }
  }
  // Chromium logs each refused request.
  for (const problem of problems.splice(0)) assert.match(problem, /status of 400/);
}

async function isAccessible(page, { url }) {
  const views = [
    { page: "services" },
    { page: "regressions", theme: "dark" },
    { service: "checkout", lanes: 1, where: 'host="spare"' },
    { page: "compare", service: "checkout", theme: "dark" },
    { event: "wall-clock" },
  ];
  for (const state of views) {
    await open(page, url, state);
    await assertAccessible(page);
    await assertFitsNarrowWindow(page);
  }
}

export default [keepsTheFocus, selectsByTouch, cutsNothingOff, isAccessible];
