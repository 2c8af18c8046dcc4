// Spins below a function whose optimised code has been thrown away during the call.
// It needs --allow-natives-syntax. With the argument "Maglev", that compiler makes the code.
const { cpuMs, gate } = require("./common.js");

function spin() {
  for (const end = cpuMs() + 200; cpuMs() < end; ) for (let i = 0; i < 1e5; i++);
}

function discard(now) {
  if (!now) return;
  %DeoptimizeFunction(outer);
  spin();
}

function outer(now) {
  discard(now); // the call
  discard(false);
  return Math.sqrt(+now);
}

%NeverOptimizeFunction(discard);
%PrepareFunctionForOptimization(outer);
outer(false);
outer(false);
if (process.argv[2] === "Maglev") %OptimizeMaglevOnNextCall(outer);
else %OptimizeFunctionOnNextCall(outer);
outer(false);
gate(1);
outer(true);
// Names are read from the heap, so the process outlives its last sample.
setTimeout(() => {}, 300);
