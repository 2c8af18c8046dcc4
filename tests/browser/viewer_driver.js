// What the viewer's browser tests share.

import assert from "node:assert/strict";
import axe from "axe-core";
import { settled } from "./driver.js";

/** Loads the page anew, in a state. */
export async function openAt(page, url, state = {}) {
  await page.goto("about:blank");
  await page.goto(`${url}#${new URLSearchParams(state)}`);
  await settled(page);
}

/** In both themes. */
export async function assertAccessible(page) {
  await page.evaluate(axe.source);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    // Preloading would fetch style sheets, which the page's policy forbids.
    const { violations } = await page.evaluate(() => globalThis.axe.run({ preload: false }));
    assert.deepEqual(violations.map(({ id, nodes }) => `${colorScheme}, ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`), []);
  }
}

export async function assertInWindow(page, locator) {
  const [{ x, y, width, height }, window] = [await locator.boundingBox(), page.viewportSize()];
  assert.ok(x >= 0 && y >= 0 && x + width <= window.width + 1 && y + height <= window.height + 1, `${[x, y, width, height]}`);
}
