// For Node.js and jsc. With a WebAssembly file as its argument, Node.js runs that instead.
function inner(n) {
  let x = 1;
  for (let i = 0; i < n; i++) x = (Math.imul(x, 31) + i) | 0;
  return x;
}

function outer(n) {
  return inner(n) + 1;
}

if (typeof process === "undefined") {
  noInline(inner);
  noInline(outer);
  for (let round = 0; round < 4000; round++) outer(200000);
} else {
  const { gate } = require("../node/common.js");
  const file = process.argv[2];
  const guest = file && new WebAssembly.Instance(new WebAssembly.Module(require("fs").readFileSync(file)));
  gate(1);
  while (process.cpuUsage().user < 1e6) guest ? guest.exports.run() : outer(1000000);
  gate(2);
}
