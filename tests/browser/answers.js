// The pages lead to the answer: causes with their services, regressions, searches, and a way out of each empty view.

import assert from "node:assert/strict";
import { drag, eventually, follow, functionNames, open, press, rowsOf, settled, stateOf } from "./driver.js";
import { HOSTS } from "./site.js";

async function namesEachCauseOnceWithItsService(page, { url, from, to }) {
  await open(page, url, { page: "services", from, to });
  // Neither their callers nor their leaves, and nothing of the service whose share alone has grown.
  assert.deepEqual(await rowsOf(page, ".grown"), [["audit_prices", "real", "checkout · app", "0", "0.60"], ["rebuild_index", "real", "catalog · app", "0", "0.30"]]);
  assert.equal((await rowsOf(page, ".services")).find(([name]) => name === "steady").at(-1), "0%");
  await page.getByRole("button", { name: /^Show \d+ more$/ }).click();
  await eventually(async () => assert.ok((await rowsOf(page, ".grown")).some(([name]) => name === "crunch")));

  await follow(page, "audit_prices", ".grown");
  assert.equal(await page.getByLabel("Service", { exact: true }).inputValue(), "=checkout");
  assert.equal((await rowsOf(page, ".causes"))[0][0], "audit_prices");
  assert.equal(await page.locator(".about h3").textContent(), "audit_prices");
}

async function saysWhoseTheHottestFunctionIs(page, { url, from, to }) {
  await open(page, url, { page: "services", from, to });
  assert.deepEqual((await rowsOf(page, ".hottest")).slice(0, 1).map((row) => row.slice(0, 2)), [["render_invoice", "checkout · app"]]);
  await follow(page, "list_items", ".hottest");
  assert.equal(await page.getByLabel("Service", { exact: true }).inputValue(), "=catalog");
  assert.equal(await page.locator(".about h3").textContent(), "list_items");
}

async function listsRegressions(page, { url }) {
  await open(page, url);
  await follow(page, "Regressions");
  const [first, second] = await rowsOf(page, ".regressions");
  assert.deepEqual([first[0], first[1], first[3], ...first.slice(-2)], ["checkout", "1.4 → 1.5", "audit_prices", "0.60", "real"]);
  assert.deepEqual([second[0], second[1], second[3], second.at(-1)], ["catalog", "Change point", "rebuild_index", "real"]);
  await follow(page, "checkout", ".regressions");
  const chips = (side) => page.locator(`${side} .chip span`).allTextContents();
  assert.ok((await chips(".baseline")).includes('service_version="1.4"') && (await chips(".comparison")).includes('service_version="1.5"'));
  assert.equal((await rowsOf(page, ".causes"))[0][0], "audit_prices");
}

async function searchesAsTheViewerDoes(page, { url }) {
  await open(page, url, { page: "services" });
  const box = page.getByLabel("Find a function in every service");
  const services = async () => (await rowsOf(page, ".services")).map(([name]) => name);
  await page.keyboard.press("/");
  for (const [text, found] of [["render_invoice ", ["checkout"]], ["TICK", ["steady"]], ["/^(Crunch|tick)$/", ["batch", "steady"]], ["(tick", []]]) {
    await page.keyboard.press("Control+a");
    await page.keyboard.insertText(text);
    await eventually(async () => assert.deepEqual(await services(), found));
  }
  await page.goBack();
  await eventually(async () => assert.deepEqual([await box.inputValue(), (await services()).length], ["", 4]));
  await page.goForward();
  await page.getByText("No service runs such a function").waitFor();
  await box.fill("");
  await eventually(async () => assert.equal((await services()).length, 4));

  for (const rows of ["-1", "x", "1e30"]) {
    await open(page, url, { page: "services", rows });
    assert.equal((await services()).length, 4);
  }
}

async function replacesALabelsValue(page, { url }) {
  await open(page, url, { service: "checkout" });
  for (const host of HOSTS.slice(0, 2)) {
    await page.getByLabel("Add a filter").selectOption("host");
    await page.getByLabel("Value").selectOption({ label: host });
    await settled(page);
    assert.deepEqual(stateOf(page).getAll("where"), [`host="${host}"`]);
    assert.ok((await functionNames(page)).includes("render_invoice"));
  }
}

async function leadsFromEmptyViewsToTheData(page, { url, from, deploy, to }) {
  const cases = [
    [{ page: "profile", from: from - 20_000, to: from - 10_000 }, "The samples are from another time.", /^Show \w.* – /, "render_invoice"],
    [{ service: "batch", start: deploy + 5000, end: to }, "Nothing was sampled in", "Show the whole range", "crunch"],
    [{ service: "steady", where: 'host="none"' }, "No sample in this range passes the filters.", "Remove the filters", "tick"],
    [{ service: "cache" }, "There are samples of another measure", "Show inuse_space", "hold"],
    [{ service: "archive" }, "The samples are from another time.", /^Show \w.* – /, "pack"],
  ];
  for (const [state, cause, way, found] of cases) {
    await open(page, url, state);
    assert.match(await page.locator("main").innerText(), new RegExp(`^(?!.*start an agent).*${cause}`, "s"));
    await follow(page, way);
    assert.match(await page.locator(".functions").innerText(), new RegExp(found));
  }
  for (const [name, found] of [["archive", "pack"], ["cache (inuse_space)", "hold"]]) {
    await open(page, url, { page: "services" });
    await follow(page, name, ".unlisted");
    await page.locator(".functions", { hasText: found }).waitFor();
  }
}

async function showsTheSelectionOnTheHeatMap(page, { url, from, to }) {
  await open(page, url, { service: "batch", from, to, start: from + 20_000, end: from + 22_000 });
  await press(page, "Heat map");
  await settled(page);
  const [patch, plot] = await Promise.all([".patch", ".heat .plot"].map((part) => page.locator(part).first().boundingBox()));
  assert.ok(Math.abs((patch.x - plot.x) / plot.width - 20 / 120) < 0.01);
  // A selection on it does not move it.
  const axis = await page.locator(".heat .x-axis").innerText();
  await drag(page, ".heat", 0.8, 0.9);
  assert.equal(await page.locator(".heat .x-axis").innerText(), axis);
}

async function givesEachThreadALane(page, { url, from, to }) {
  await open(page, url, { service: "checkout", from, to, lanes: 1, lane_rows: 4 });
  // The hosts have the same ids.
  assert.deepEqual(await page.locator(".thread button").allTextContents(), [101, 101, 101, 102].map((id) => `Thread ${id}`));
  assert.match(await page.locator(".when").innerText(), /A gap is not idleness/);
  await press(page, "Show 2 more threads");
  await page.locator(".thread button").nth(5).click();
  await eventually(async () => assert.equal(await page.locator(".summary h2").textContent(), "24.0 s of CPU time"));
  assert.ok((await functionNames(page)).includes("load_cart"));
}

export default [
  namesEachCauseOnceWithItsService,
  saysWhoseTheHottestFunctionIs,
  listsRegressions,
  searchesAsTheViewerDoes,
  replacesALabelsValue,
  leadsFromEmptyViewsToTheData,
  showsTheSelectionOnTheHeatMap,
  givesEachThreadALane,
];
