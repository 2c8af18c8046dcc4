// The list of agents, with one whose host name is markup.

import assert from "node:assert/strict";
import { assertFitsNarrowWindow, assertNoMarkup, MARKUP_LABEL, rowsOf, settled, withPage } from "./driver.js";

const [url, version] = process.argv.slice(2);

await withPage(url, async (page) => {
  await page.goto(url);
  await page.getByRole("link", { name: "Agents" }).click();
  await page.locator(".agents").waitFor();
  const [row, ...others] = await rowsOf(page, ".agents");
  assert.deepEqual([row[0], row[1], others], [MARKUP_LABEL, version, []]);
  assert.match(row.slice(2).join("|"), /^Stopped [\d.]+ s ago\|–\|[1-9][\d,]*\|0%\|\S+ MB\|–\|–$/);
  await assertNoMarkup(page);
  await assertFitsNarrowWindow(page);

  await page.locator(".agents a").click();
  await page.locator(".functions").waitFor();
  await settled(page);
  assert.equal((await rowsOf(page, ".functions"))[0][0], "inner");
});
