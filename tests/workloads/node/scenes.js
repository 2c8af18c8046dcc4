// Plays every scene in turn. This process has no flags, and is warm before the gate opens.
const { execFileSync } = require("node:child_process");
const { Worker } = require("node:worker_threads");
const { gate, scene } = require("./common.js");
const tiers = require("./tiers.js");
const through = require(process.argv[2]);

function compare(a, b) {
  let x = a;
  for (let i = 0; i < 100000; i++) x = Math.imul(x, 31) + i | 0;
  exports.result = x;
  return a - b;
}
function calledBack() {
  [3, 1, 2].sort(compare);
}
function callsAddon() {
  through(calledBack);
}

function child(...options) {
  const isFlag = (option) => option.startsWith("--");
  if (globalThis.Deno) {
    const flags = options.some(isFlag) ? [`--v8-flags=${options.filter(isFlag).join()}`] : [];
    options = ["run", "-A", "--no-lock", ...flags, ...options.filter((option) => !isFlag(option))];
  }
  execFileSync(process.execPath, options, { cwd: __dirname, stdio: "inherit" });
}

let rounds = 0;
tiers.warm(() => ++rounds > 200);
gate(1);
tiers.run("Plain");
scene("Mixed", 300, callsAddon);

const flags = {
  Ignition: ["--max-opt=0"],
  Sparkplug: ["--max-opt=1"],
  Turbofan: [],
};
if (globalThis.Deno || process.config.variables.v8_enable_maglev) flags.Maglev = ["--max-opt=2"];
for (const [tier, options] of Object.entries(flags)) {
  child("--allow-natives-syntax", "--no-use-osr", ...options, "tiers.js", tier);
  child(...options, "calls.js");
}
child("replaced.js");
new Worker(`${__dirname}/worker.mjs`);
