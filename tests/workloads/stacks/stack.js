// Prints its own stack, and stays on that line for good. With an argument, it naps there too.
// It runs as a microtask, so that no script of Node.js's own is on the stack.
const { writeSync } = require("node:fs");

const naps = process.argv.length > 2;
const cell = new Int32Array(new SharedArrayBuffer(4));
Error.stackTraceLimit = 100;
Error.prepareStackTrace = (_, sites) => sites;

function show(step) {
  if (step === 0) {
    const sites = new Error().stack.slice(1).filter((site) => site.getFileName()).reverse();
    const frames = sites.map((site) => `${site.getFunctionName()} (${site.getFileName()}:${site.getLineNumber()})`);
    writeSync(1, `stack ${frames.join(";")}\n`);
  }
  return 1;
}

// Inlined, its first print would throw the optimised code of its callers away.
if (process.execArgv.includes("--allow-natives-syntax")) new Function("f", "%NeverOptimizeFunction(f)")(show);

function stay(step) {
  for (let i = 0, n = 0; i < 3; i += step) { n = ((n || show(step)) & 0x3fffff) + 1; if (naps && n % 0x10000 === 0) Atomics.wait(cell, 0, 0, 10); }
}

class Cart {
  price(step) {
    stay(step);
  }
}

function checkout(step) {
  new Cart().price(step);
}

function main() {
  for (let round = naps ? 1 : 50000; round >= 0; round--) {
    [Math.sign(round)].forEach(checkout);
  }
}

Promise.resolve().then(main);
