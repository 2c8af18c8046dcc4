// A collector that asks for a token, which the browser gives as a password.

import assert from "node:assert/strict";
import { rowsOf, settled, withPage } from "./driver.js";

const [url, token] = process.argv.slice(2);

await withPage(url, async (page) => {
  await page.context().setHTTPCredentials({ username: "anyone", password: token });
  await page.goto(url);
  await page.locator(".functions").waitFor();
  await settled(page);
  assert.equal((await rowsOf(page, ".functions"))[0][0], "secret_plan");
});
