// Keeps Node.js's loop over ticks hot, which Maglev peels, and prints that caller's frame.
const { cpuMs, gate } = require("./common.js");

let [count, end] = [0, 0];

function tick() {
  for (let i = 0, total = 0; i < 300; i++) globalThis.sink = total += Math.sqrt(i);
  if (++count % 50) process.nextTick(tick, 1);
  else if (cpuMs() < end) setImmediate(() => process.nextTick(tick, 1));
  // Names are read from the heap, so the process outlives its last sample.
  else setTimeout(() => {}, 300);
}

process.nextTick(() => {
  console.log(new Error().stack.match(/processTicksAndRejections \(.*?:\d+/)[0] + ")");
  gate(1);
  end = cpuMs() + 800;
  process.nextTick(tick, 1);
}, 1);
