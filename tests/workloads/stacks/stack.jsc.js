// @bun
// For jsc and Bun: prints its own stack, and stays on that line for good. With an argument, it naps there too.
const isBun = typeof Bun !== "undefined";
const naps = isBun ? process.argv.length > 2 : typeof arguments !== "undefined";
const cell = new Int32Array(new SharedArrayBuffer(4));

function show(step) {
  if (step === 0) {
    const form = isBun ? /at (?:(\w+) \()?(\/[^:]*):(\d+)/ : /(.*)@(\/[^:]*):(\d+)/;
    const sites = new Error().stack.split("\n").map((line) => form.exec(line)).filter(Boolean);
    const frames = sites.slice(1).reverse().map((site) => `${site[1] ?? "module code"} (${site[2]}:${site[3]})`);
    (isBun ? console.log : print)(`stack ${frames.join(";")}`);
  }
  return 1;
}
(isBun ? process.getBuiltinModule("bun:jsc").noInline : noInline)(show);

function stay(step) { for (let i = 0, n = 0; i < 3; i += step) { n = ((n || show(step)) + 1) % 0x3fffff || 1; if (naps && n % 0x100000 === 0) Atomics.wait(cell, 0, 0, 10); } }

class Cart {
  price(step) {
    stay(step);
  }
}

function checkout(step) {
  new Cart().price(step);
}

for (let round = naps ? 1 : 200000; round >= 0; round--) checkout(Math.sign(round));
