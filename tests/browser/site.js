// A collector of a test's own, and a small fleet's last minutes, imported as `perf script` text.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";

export const folder = mkdtempSync(join(tmpdir(), "pilotlight-"));
const children = [];
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

/** Starts a program, which ends with the test, and waits for a line of its output. */
export async function start(program, options, awaited) {
  const child = spawn(program, options);
  children.push(child);
  const lines = [];
  await new Promise((resolve, reject) => {
    for (const input of [child.stdout, child.stderr]) createInterface({ input }).on("line", (line) => lines.push(line) && line.includes(awaited) && resolve());
    child.on("exit", () => reject(new Error(`${program} ${options[0]} ended:\n${lines.join("\n")}`)));
  });
  const stop = (signal) => Promise.all([once(child, "exit"), child.kill(signal)]);
  return { child, stop, value: (prefix) => lines.find((line) => line.startsWith(prefix)).slice(prefix.length) };
}

export async function startCollector(name, { http = "127.0.0.1:0", options = [] } = {}) {
  const addresses = ["--grpc", "127.0.0.1:0", "--http", http];
  const server = await start(process.env.PILOTLIGHT, ["collector", ...addresses, "--data-dir", join(folder, name), ...options], "ui: ");
  const url = `${server.value("ui: ")}/`;

  async function send(text, labels, time) {
    const flags = Object.entries(labels).flatMap((pair) => ["--label", pair.join("=")]);
    const sent = promisify(execFile)(process.env.PILOTLIGHT, ["import", "--url", url, "--time", new Date(time).toISOString(), ...flags, "-"]);
    sent.child.stdin.end(text);
    await sent;
  }
  const agent = (...more) => start(process.env.PILOTLIGHT, ["agent", "--collector", server.value("grpc: "), ...more], "sampling ");
  return { ...server, url, send, agent };
}

/** Samples of 20 ms. Each load is a path, its cores, a thread's id, and the seconds in which it runs. */
export function perfScript(loads) {
  const samples = loads.flatMap(([path, cores, thread, from, to]) => {
    const frames = path.split(";").reverse().map((name) => `\t${(4096 + 16 * name.length).toString(16)} ${name} (/srv/app)\n`);
    return Array.from({ length: Math.round((to - from) * cores * 50) }, (_, i) => [from + i / cores / 50, thread, frames.join("")]);
  });
  return samples.sort((a, b) => a[0] - b[0]).map(([time, thread, frames]) => `app 100/${thread} ${(1000 + time).toFixed(6)}: 20000000 cpu-clock:\n${frames}`).join("\n");
}

export const HOSTS = ["checkout-eu-west-1-cluster-primary", "checkout-eu-west-1-cluster-secondary", "spare"];
const HEAP = "heap profile: 1: 67108864 [1: 67108864] @ heap/2\n1: 67108864 [1: 67108864] @ 0x1001\n#\t0x1000\tmain.hold+0x10\t/srv/cache.go:9\n";

/**
 * Four minutes that end just before now. In their middle, `checkout` is deployed and `catalog`
 * gains a function, while `batch` ends and `steady` goes on as it was.
 */
export async function startFleet() {
  const collector = await startCollector("fleet");
  const from = Math.floor(Date.now() / 10_000) * 10_000 - 250_000;
  const [deploy, to] = [from + 120_000, from + 240_000];
  const serve = "main;run;serve";
  const usual = [[`${serve};render_invoice`, 0.2, 101, 0, 120], [`${serve};load_cart`, 0.1, 102, 0, 120]];
  for (const host of HOSTS) {
    const labels = { service_name: "checkout", host };
    await collector.send(perfScript(usual), { ...labels, service_version: "1.4" }, from);
    const added = ["round_price", "look_up_tax"].map((leaf) => [`${serve};audit_prices;${leaf}`, 0.1, 101, 0, 120]);
    await collector.send(perfScript([...usual, ...added]), { ...labels, service_version: "1.5" }, deploy);
  }
  const others = {
    catalog: [[`${serve};list_items`, 0.3, 101, 0, 240], [`${serve};rebuild_index`, 0.3, 102, 120, 240]],
    steady: [["main;tick", 0.1, 101, 0, 240]],
    batch: [["main;crunch", 0.5, 101, 0, 120], ["main;burst", 1, 102, 20, 22]],
  };
  for (const [service_name, loads] of Object.entries(others)) await collector.send(perfScript(loads), { service_name, host: "spare" }, from);
  await collector.send(HEAP, { service_name: "cache" }, deploy);
  await collector.send(perfScript([["main;pack", 1, 101, 0, 5]]), { service_name: "archive" }, from - 3 * 3_600_000);
  return { ...collector, from, deploy, to };
}
