// The leak and the OOM kill of `tests/e2e/memory_queries.rs`.

import assert from "node:assert/strict";
import { assertAccessible, assertFitsNarrowWindow, drag, follow, open, press, rowsOf, settled, stateOf, withPage } from "./driver.js";

const [url] = process.argv.slice(2);

await withPage(url, async (page) => {
  await open(page, url, { page: "services" });
  await press(page, "Memory");
  await settled(page);
  assert.deepEqual((await rowsOf(page, ".services")).map(([name]) => name), ["shop", "mail"]);
  assert.deepEqual((await rowsOf(page, ".gained"))[0], ["remember", "shop · a.c:7", "+116 MB", "120 MB"]);
  assert.deepEqual(await rowsOf(page, ".steady"), [["remember", "shop · a.c:7 ‹ handle ‹ main", "+116 MB", "120 MB"]]);
  assert.deepEqual((await rowsOf(page, ".kills"))[0].slice(2), ["520 MB", "530 MB"]);
  assert.match(await page.locator(".gained").innerText(), /first touched each page, not who holds it now/);
  await assertAccessible(page);

  await page.locator(".kill span").click();
  await settled(page);
  assert.equal(await page.locator(".summary h2").textContent(), "520 MB of resident memory");
  assert.deepEqual((await rowsOf(page, ".functions"))[1], ["remember", "120 MB", "120 MB"]);
  await assertAccessible(page);
  await assertFitsNarrowWindow(page);

  // The cache had filled by then, and the leak went on.
  await drag(page, ".when", 0.35, 0.85);
  assert.ok(!stateOf(page).has("killed"));
  const grown = (await rowsOf(page, ".gained")).map(([name]) => name);
  assert.ok(grown[0] === "remember" && !grown.includes("warm_cache"), String(grown));
  await follow(page, "remember", ".gained");
  assert.match(stateOf(page).get("function"), /remember/);
});
