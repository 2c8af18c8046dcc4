// Waits for good, outside the event loop.
const { writeSync } = require("node:fs");

function block() {
  writeSync(1, "gate 1\n"); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

function main() {
  block();
}

main();
