// A loop in a function that is called once, so that only on-stack replacement can optimise it.
const { cpuMs } = require("./common.js");

function once() {
  let x = 1;
  process.title = "Replaced";
  for (const end = cpuMs() + 600; cpuMs() < end; ) {
    for (let i = 0; i < 900000; i++) x = (Math.imul(x, 31) + i) ^ (x >>> 7); // three
    for (let i = 0; i < 300000; i++) x = (Math.imul(x, 31) + i) ^ (x >>> 7); // one
  }
  process.title = "between";
  return x;
}

once(); // top
