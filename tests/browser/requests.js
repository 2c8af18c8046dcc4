// The endpoints, the waits and the trace of `tests/e2e/request_queries.rs`.

import assert from "node:assert/strict";
import { assertAccessible, assertFitsNarrowWindow, follow, open, press, rowsOf, settled, withPage } from "./driver.js";

const [url, trace] = process.argv.slice(2);

await withPage(url, async (page) => {
  const total = () => page.locator(".summary h2").textContent();
  await open(page, url, { service: "shop" });
  assert.deepEqual(await rowsOf(page, ".by-cpu"), [["/search", "900 ms", "92.8%"], ["/orders/{id}", "70.0 ms", "7.2%"]]);
  assert.deepEqual((await rowsOf(page, ".by-wall"))[0], ["/orders/{id}", "100% socket 127.0.0.1:5432", "8.00 s", "88.9%"]);
  await assertAccessible(page);
  await assertFitsNarrowWindow(page);
  for (const [ranking, name, expected] of [["cpu", "/search", "900 ms of CPU time"], ["wall", "/search", "1.00 s of wall time"], ["tasks", "/cart", "32.0 s of tasks' wall time"]]) {
    await open(page, url, { service: "shop" });
    await follow(page, name, `.by-${ranking}`);
    assert.equal(await total(), expected);
  }
  assert.deepEqual(await rowsOf(page, ".wait-causes"), [["sync.Mutex.Lock", "32.0 s", "100%"]]);

  // Two lines wait for one peer, and the idle event loop is no cause.
  await open(page, url, { service: "shop", event: "wall-clock" });
  assert.deepEqual(await rowsOf(page, ".wait-causes"), [["socket 127.0.0.1:5432", "8.00 s", "44.4%"], ["lock", "1.00 s", "5.6%"]]);
  await assertAccessible(page);
  await follow(page, "lock", ".wait-causes");
  assert.equal(await total(), "1.00 s of wall time");
  await press(page, "CPU");
  await settled(page);
  assert.equal(await total(), "1.47 s of CPU time");

  async function seek(id) {
    await page.getByLabel("Trace or span id").fill(id);
    await page.keyboard.press("Enter");
    await settled(page);
  }
  await seek("no id");
  assert.match(await page.getByLabel("Trace or span id").evaluate((input) => input.validationMessage), /32 hexadecimal/);
  await seek(`00-${trace.toUpperCase()}-00f067aa0ba902b7-01`);
  assert.equal(await total(), "90.0 ms of CPU time");
  assert.deepEqual((await rowsOf(page, ".breakdown")).map(([name]) => name), ["shop", "tax"]);
  await seek("1".repeat(16));
  assert.match(await page.locator(".profile").innerText(), /No sample has this id/);
});
