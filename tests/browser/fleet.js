// The collector's pages, over a PHP shop in two releases and a service whose names are markup.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, get } from "node:http";
import { assertFitsNarrowWindow, assertNoMarkup, download, drag, eventually, functionNames, MARKUP_FUNCTION, MARKUP_LABEL, open as openAt, press, rowsOf, settled, stateOf, withPage } from "./driver.js";

const [part, collector, hotLine, ...times] = process.argv.slice(2);
const [start, deploy, end] = times.map(Number);

// Everything is reached under a sub-path, as behind a reverse proxy.
const PREFIX = "/tools/profiler";
const proxy = createServer((request, response) => {
  if (!request.url.startsWith(`${PREFIX}/`)) return response.writeHead(404).end();
  get(new URL(request.url.slice(PREFIX.length), collector), (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers)));
});
await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
const home = `http://127.0.0.1:${proxy.address().port}${PREFIX}/`;

const open = (page, state) => openAt(page, home, state);

async function findsTheHotLine(page) {
  const response = await page.goto(home);
  assert.match(response.headers()["content-security-policy"], /^default-src 'none'; script-src 'self';/);
  await settled(page);
  assert.deepEqual((await rowsOf(page, ".services")).map(([name]) => name), ["shop", MARKUP_LABEL]);
  assert.equal(await page.locator(".services .sparkline").count(), 2);
  await assertFitsNarrowWindow(page);

  // Three clicks: the top service, only its own code, and the top function.
  await page.locator(".services tbody a").first().click();
  await press(page, "Native");
  await page.locator(".functions tbody button").first().click();
  assert.equal(await page.locator(".about h3").textContent(), "apply_discounts");
  assert.equal((await rowsOf(page, ".lines"))[0][0], hotLine);
  assert.deepEqual((await rowsOf(page, ".callers")).map(([name]) => name), ["handle_request"]);
  await page.getByText("// The hot line.").waitFor();
  await assertFitsNarrowWindow(page);

  await page.reload();
  await eventually(async () => assert.equal((await rowsOf(page, ".lines"))[0][0], hotLine));
  await page.goBack();
  await page.locator(".functions").waitFor();
  await page.goBack();
  await page.getByRole("button", { name: "Native", pressed: true }).waitFor();
  await page.goBack();
  await page.locator(".services").waitFor();
}

async function assertRegression(page) {
  await eventually(async () => {
    const rows = await rowsOf(page, ".functions");
    const grown = rows.find((row) => row.at(-1).startsWith("+"));
    assert.deepEqual(grown.slice(0, 2), ["audit_prices", "new"]);
    assert.equal(rows.find(([name]) => name === "legacy_banner")[1], "gone");
  });
}

async function findsTheRegressionByLabel(page) {
  await open(page, { service: "shop" });
  await page.getByLabel("Break down by").selectOption("release");
  await press(page, "Compare 2 with the rest");
  await assertRegression(page);
  await assertFitsNarrowWindow(page);
  await press(page, "Swap sides");
  await eventually(async () => assert.equal((await rowsOf(page, ".functions")).find(([name]) => name === "audit_prices")[1], "gone"));
}

/** A range with the deployment in its middle, and all of both releases in it. */
const reach = Math.max(deploy - start, end - deploy);
const around = { from: deploy - reach, to: deploy + reach };

async function findsTheRegressionByTime(page) {
  // All causes, since a few seconds in which agents start and stop are too uneven for a sure verdict.
  await open(page, { page: "services", causes: 1, ...around });
  assert.equal((await rowsOf(page, ".grown")).some(([name]) => name === "audit_prices"), true);

  await open(page, { service: "shop", per: "share", ...around });
  await page.getByRole("link", { name: "Compare" }).click();
  await assertRegression(page);
  // The same half on both sides differs in nothing.
  await settled(page);
  await drag(page, ".baseline", 0.501, 0.999);
  await drag(page, ".comparison", 0.501, 0.999);
  await eventually(async () => assert.deepEqual(new Set((await rowsOf(page, ".functions")).map((row) => row.at(-1))), new Set(["0.0 pp"])));
}

async function selectsTime(page) {
  for (const view of ["Timeline", "Heat map"]) {
    // Seconds to spare at each end, since the heat map's columns are whole seconds.
    const spare = 3000 + Math.round(reach / 4);
    const [from, to] = [around.from - spare, around.to + spare];
    await open(page, { service: "shop", from, to });
    await press(page, view);
    await settled(page);
    assert.ok((await functionNames(page)).includes("legacy_banner"));
    await drag(page, ".when", 0.01, 0.99);
    const state = stateOf(page);
    assert.ok(state.get("start") < start && state.get("end") > end, `${view}: ${state}`);
    await drag(page, ".when", 0.001, 0.05);
    await page.getByText("No samples here").waitFor();
    await press(page, "Clear");
    await page.locator(".functions").waitFor();
  }
  // The keyboard selects one cell of the heat map.
  await page.locator(".brush").press("ArrowLeft");
  await page.locator(".brush").press("Enter");
  assert.equal(stateOf(page).get("end") - stateOf(page).get("start"), 20);

  await open(page, { service: "shop", heat: 1, start: deploy, end });
  const names = await functionNames(page);
  assert.ok(names.includes("audit_prices") && !names.includes("legacy_banner"), String(names));
}

async function filtersAndDownloads(page) {
  await open(page, { service: "shop" });
  await page.getByLabel("Add a filter").selectOption("release");
  await page.getByLabel("Value").selectOption("1");
  await eventually(async () => {
    const names = await functionNames(page);
    assert.ok(names.includes("legacy_banner") && !names.includes("audit_prices"));
  });
  const folded = String(await download(page, "profile.folded"));
  assert.ok(folded.includes("handle_request;legacy_banner") && !folded.includes("audit_prices"));

  // A frame of the runtime is hidden, unless it is what was sought.
  await open(page, { page: "services", find: "execute_ex" });
  await page.locator(".services a").click();
  await eventually(async () => assert.ok(parseFloat(await page.locator(".matched").textContent()) > 50));
  assert.ok((await functionNames(page)).includes("execute_ex"));

  await open(page, { find: "audit_" });
  assert.deepEqual((await rowsOf(page, ".services")).map(([name]) => name), ["shop"]);
}

async function keepsMarkupAsText(page) {
  await open(page, {});
  await assertNoMarkup(page);
  await page.getByRole("link", { name: MARKUP_LABEL }).click();
  await page.locator(".breakdown").getByRole("button", { name: MARKUP_LABEL, exact: true }).click();
  await page.locator(".title .chip").waitFor();
  await settled(page);
  await press(page, MARKUP_FUNCTION);
  assert.equal(await page.locator(".about h3").textContent(), MARKUP_FUNCTION);
  await assertNoMarkup(page);
}

async function showsWallTime(page) {
  await open(page, { service: MARKUP_LABEL });
  await press(page, "Wall");
  await page.locator(".breakdown").getByRole("button", { name: "sleeping", exact: true }).click();
  await eventually(async () => {
    assert.match(await page.locator(".summary h2").textContent(), /s of wall time$/);
    const names = await functionNames(page);
    assert.ok(names.includes("doze") && !names.includes("descend"), String(names));
  });
  await page.locator(".waits tbody tr").first().filter({ hasText: "timer" }).getByRole("link", { name: "doze" }).click();
  await eventually(async () => assert.match(stateOf(page).get("function") ?? "", /doze/));
}

async function explainsEmptinessAndErrors(page, problems) {
  await open(page, { from: 1000, to: 2000 });
  await page.getByText("The samples are from another time.").waitFor();
  assert.deepEqual(problems, []);

  await open(page, { service: "shop", where: "release=1" });
  assert.match(await page.locator(".profile [role=alert]").textContent(), /expected a value in quotes/);
  await press(page, "Remove release=1");
  await page.locator(".functions").waitFor();
  await settled(page);
  // Chromium logs each refused request.
  for (const problem of problems.splice(0)) assert.match(problem, /status of 400/);
}

const PARTS = {
  find: [findsTheHotLine, findsTheRegressionByLabel, findsTheRegressionByTime],
  explore: [selectsTime, filtersAndDownloads, keepsMarkupAsText, showsWallTime, explainsEmptinessAndErrors],
};
await withPage(home, async (page, problems) => {
  for (const step of PARTS[part]) await step(page, problems);
});
