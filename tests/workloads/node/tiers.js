// One call chain, run in the tier that the argument names. The test finds lines by their comments.
const { cpuMs, scene } = require("./common.js");

// Nothing here can overflow, which would make V8 recompile one loop in a slower form.
function split(n, x) {
  for (let i = 0; i < 3 * n; i++) x = Math.imul(x, 31) ^ i ^ (x >>> 7); // three
  for (let i = 0; i < 1 * n; i++) x = Math.imul(x, 31) ^ i ^ (x >>> 7); // one
  return x;
}

function middle(n, x) {
  return split(n, x) ^ 1; // middle
}

function outer(n, rounds) {
  let x = 1;
  for (let round = 0; round < rounds; round++) x = middle(n, x); // outer
  return x;
}

function work() {
  exports.result = outer(2000, 300); // work
}

exports.warm = (isWarm) => {
  while (!isWarm(outer)) {
    for (let i = 0; i < 100; i++) outer(10, 10);
    if (cpuMs() > 20000) throw new Error("the tier was never reached");
  }
};
exports.run = (title) => scene(title, 600, work);

if (require.main === module) {
  const tier = process.argv[2];
  exports.warm(new Function("f", `return %ActiveTierIs${tier}(f)`));
  exports.run(tier);
}
