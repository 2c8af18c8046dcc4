// An empty collector, and then one that holds a single file whose samples have no times.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { eventually, open, press, rowsOf, settled, withPage } from "./driver.js";
import { perfScript } from "./site.js";

const [url, pilotlight, file] = process.argv.slice(2);

await withPage(url, async (page) => {
  await page.goto(url);
  await page.getByText("No profiles yet").waitFor();
  execFileSync(pilotlight, ["import", "--url", url, file]);

  // The page fills in by itself, and goes straight to the profile.
  await page.locator(".functions").waitFor();
  await settled(page);
  assert.deepEqual(await rowsOf(page, ".functions"), [["parse", "75.0%", "75.0%"], ["main", "25.0%", "100%"]]);
  assert.equal(await page.locator(".summary h2").textContent(), "40 samples");
  assert.doesNotMatch(await page.locator("main").innerText(), /cores/i);

  await page.getByRole("link", { name: "Services" }).click();
  await settled(page);
  assert.deepEqual(await rowsOf(page, ".services"), [["in", "100%"]]);

  await page.goto(`${url}?from=now-2h&search=pars`);
  await settled(page);
  assert.equal(await page.locator(".matched").textContent(), "75.0% matched");
  assert.equal(await page.getByLabel("Range").inputValue(), "custom");
  assert.equal(await page.locator(".when").isVisible(), false);

  // Samples of no known period are never mixed with time.
  execFileSync(pilotlight, ["import", "--url", url, "--label", "service_name=in", "-"], { input: perfScript([["main;tick", 1, 101, 0, 2]]) });
  await open(page, url, { page: "profile", from: "now-1h", to: "now" });
  assert.equal(await page.locator(".summary h2").textContent(), "2.00 s of CPU time");
  await press(page, "CPU (samples, sum)");
  await eventually(async () => assert.equal(await page.locator(".summary h2").textContent(), "40 samples"));
  await settled(page);
  assert.doesNotMatch(await page.locator("main").innerText(), /cores/i);
});
