// Runs the TypeScript compiler, whose path is the first argument, and now and then holds it up in a
// function with a number of its own. Then it prints "probe NUMBER" and the stack that V8 gives there.
const fs = require("node:fs");
const { gate } = require("../node/common.js");

const [compiler] = process.argv.splice(2, 1);
const set = Map.prototype.set;
let [calls, probes] = [0, 0];

function probe() {
  const spin = "for (const end = performance.now() + 4; performance.now() < end; );";
  // The stack is asked for last, since that has V8 make the tables of positions.
  new Function(`(function probe${++probes}() { ${spin} })()`)();
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, sites) => sites, stackTraceLimit: Infinity });
  const sites = new Error().stack.filter((site) => site.getFileName()?.endsWith("_tsc.js"));
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  const frames = sites.map((site) => `${site.getFunctionName() || "(anonymous)"}:${site.getLineNumber()}`);
  fs.writeSync(1, `probe ${probes} ${frames.reverse().join(";")}\n`);
}

Map.prototype.set = function (key, value) {
  if (++calls % 1009 === 0) probe();
  return set.call(this, key, value);
};
// Names are read from the heap, so the process outlives its last sample.
process.exit = () => setTimeout(() => {}, 300);

gate(1);
require(compiler);
