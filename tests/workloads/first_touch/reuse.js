// As reuse.c, with arrays of doubles, which lie in V8's own heap.
const MIB = 1 << 20;
const pattern = process.argv[2];
const size = Number(process.argv[3]);
/** @type {number[][]} */
const held = [];
const model = Array.from({ length: size / 8 }, () => 0.5);

/** @param {number} bytes */
function scratch(bytes) {
  const taken = [];
  for (let n = 0; n < bytes / size; n++) taken.push(model.slice());
  return taken.length;
}

/** @param {number} bytes */
function leak(bytes) {
  for (let n = 0; n < bytes / size; n++) held.push(model.slice());
}

if (pattern === "after") scratch(64 * MIB);
for (let round = 0; round < 64; round++) {
  if (pattern === "beside") scratch(10 * MIB);
  leak(MIB);
}
console.log("done");
process.stdin.once("data", () => process.exit(held.length > 0 ? 0 : 1));
