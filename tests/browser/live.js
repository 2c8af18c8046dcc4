// The pages while things happen: agents start and stop, a thread sleeps, the collector hangs and restarts.
// Each step has a collector of its own and mostly waits, so they run side by side.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { assertAccessible, drag, eventually, follow, functionNames, inPage, open, press, rowsOf, settled, stateOf, withBrowser } from "./driver.js";
import { folder, perfScript, start, startCollector } from "./site.js";

const [workload, ...names] = process.argv.slice(2);

async function recoversByItself(page, collector, problems) {
  await collector.send(perfScript([["main;tick", 1, 101, 0, 5]]), { service_name: "steady" }, Date.now() - 10_000);
  await open(page, collector.url);
  const outage = page.locator(".outage", { hasText: "The collector has not answered since" });
  collector.child.kill("SIGSTOP");
  await outage.waitFor();

  await collector.stop("SIGKILL");
  await page.locator(".menu summary").click();
  await page.locator(".menu").getByText("profile.folded").click();
  await page.getByText("profile.folded was not downloaded. The collector cannot be reached.").waitFor();
  await follow(page, "Compare");
  await page.locator(".profile").getByText("The collector cannot be reached").waitFor();

  await startCollector(recoversByItself.name, { http: new URL(collector.url).host });
  await page.locator(".functions", { hasText: "tick" }).waitFor();
  await outage.waitFor({ state: "detached" });
  assert.equal(await page.getByText("Try again").count(), 0);
  for (const problem of problems.splice(0)) assert.match(problem, /net::ERR_/);
}

async function namesTheToken(page, collector) {
  for (const name of ["agents", "services"]) {
    await open(page, collector.url, { page: name });
    assert.match(await page.locator(".notice pre").first().textContent(), /^sudo pilotlight agent --collector http:\/\/127\.0\.0\.1:\d+ --token-file TOKEN_FILE$/);
  }
}

async function followsTheAgents(page, collector) {
  await open(page, collector.url);
  assert.match(await page.locator(".notice pre").first().textContent(), /^sudo pilotlight agent --collector http:\/\/127\.0\.0\.1:\d+$/);
  // Looking for data leaves the list of ranges in place, so it stays open.
  const range = await page.getByLabel("Range").elementHandle();
  await page.waitForResponse(/\/series\?/);
  await settled(page);
  assert.ok(await range.evaluate((node) => node.isConnected));

  const idle = await start(workload, ["idle", "1"], "idle");
  const pid = String(idle.child.pid);
  const quiet = await collector.agent("--pid", pid, "--label", "host=web1");
  const send = (service_name) => collector.send(perfScript([["main;tick", 1, 101, 0, 2]]), { service_name }, Date.now() - 3000);
  await send("first");
  await page.locator(".services", { hasText: "first" }).waitFor();
  await send("second");
  await page.locator(".services", { hasText: "second" }).waitFor();

  await follow(page, "Agents");
  assert.equal((await rowsOf(page, ".agents"))[0][7], "starting");
  const both = await collector.agent("--pid", pid, "--label", "host=web1", "--mode", "cpu,wall", "--interval", "500ms");
  await eventually(async () => assert.equal(new Set((await rowsOf(page, ".agents")).map((row) => row[1])).size, 2));
  await eventually(async () => assert.ok((await rowsOf(page, ".agents")).some((row) => /^[\d.]+ s ago\|\d+ Hz\|[1-9][\d,]*\|0%\|\S+ MB\|<?[\d.]+%\|[1-9][\d.]* MB$/.test(row.slice(3).join("|")))));
  await both.stop("SIGTERM");
  const { quality } = await (await page.request.get(`${collector.url}api/v1/top?mode=wall`)).json();
  await eventually(async () => {
    const stopped = (await rowsOf(page, ".agents"))[1];
    assert.match(stopped[3], /^Stopped /);
    assert.equal(stopped[5], quality.samples.toLocaleString("en-US"));
  });
  await assertAccessible(page);
  await page.setViewportSize({ width: 390, height: 800 });
  const fits = (cells) => cells.every((cell) => cell.getBoundingClientRect().right <= 390 && cell.scrollWidth <= cell.clientWidth);
  await eventually(async () => assert.ok(await page.locator(".agents td").evaluateAll(fits)));

  // The next agent on the host takes the place of the one that stopped.
  await collector.agent("--pid", pid, "--label", "host=web1");
  await eventually(async () => assert.deepEqual((await rowsOf(page, ".agents")).map((row) => row[3].startsWith("Stopped")), [false, false]));
  await quiet.stop("SIGTERM");
}

async function spreadsAWaitOverItsTime(page, collector) {
  const idle = await start(workload, ["idle", "1"], "idle");
  const agent = await collector.agent("--pid", String(idle.child.pid), "--mode", "wall", "--wall-budget", "25", "-F", "99", "--interval", "1h");
  const from = Math.ceil(Date.now() / 1000) * 1000 + 1000;
  const to = from + 4000;
  await new Promise((resolve) => setTimeout(resolve, to + 1000 - Date.now()));
  await agent.stop("SIGTERM");

  const threads = async () => /([\d.]+) threads/.exec(await page.locator(".summary").innerText())[1];
  await open(page, collector.url, { page: "profile", event: "wall-clock", from, to });
  for (const [left, right, length] of [[0.2, 0.3, 2000], [0.3, 0.9, 3000]]) {
    await drag(page, ".when", left, right);
    assert.deepEqual([stateOf(page).get("end") - stateOf(page).get("start"), await threads()], [length, "2.00"]);
  }

  await press(page, "Threads");
  await settled(page);
  assert.deepEqual(await page.locator(".when .row.note span:has(.swatch)").allTextContents(), ["sleeping"]);
  await drag(page, `.lane:has([name$='thread_id="${idle.child.pid}"'])`, 0.3, 0.6);
  assert.equal(await threads(), "1.00");
  assert.ok((await functionNames(page)).includes("main"));
  await page.locator(".lane:not(.chosen) .thread button").click();
  await settled(page);
  assert.deepEqual([await threads(), (await functionNames(page)).includes("main")], ["1.00", false]);
}

writeFileSync(join(folder, "tokens"), "secret\n");
const steps = [recoversByItself, namesTheToken, followsTheAgents, spreadsAWaitOverItsTime].filter(({ name }) => !names.length || names.includes(name));
await withBrowser((browser) =>
  Promise.all(steps.map(async (step) => {
    const collector = await startCollector(step.name, { options: step === namesTheToken ? ["--write-token-file", join(folder, "tokens")] : [] });
    await inPage(browser, collector.url, (page, problems) => step(page, collector, problems));
  })),
);
process.exit();
