// The same as leak.c. It takes --expose-gc.
const fs = require('node:fs');

const LEAK = 4 << 20;
/** @type {Buffer[]} */
const kept = [];

function leak() {
  for (let i = 0; i < LEAK / 65536; i++) kept.push(Buffer.alloc(65536, 1));
}

function scratch() {
  return Buffer.alloc(10 * LEAK, 1).length;
}

/** @param {number} number */
function gate(number) {
  fs.writeSync(1, `gate ${number}\n`);
  fs.readSync(0, Buffer.alloc(1));
}

gate(1);
for (let round = 0; round < 8; round++) {
  scratch();
  leak();
}
// The second collection waits until the buffers of the first have been freed.
globalThis.gc?.();
globalThis.gc?.();
gate(2);
