// Runs new scripts that fill the young generation, so that their sources are moved at the very time
// that they are first read. None of them ever dies.
const vm = require("node:vm");
const { gate, scene } = require("./common.js");

const kept = [];
globalThis.survivors = new Array(100000).fill(null);

function makeAndRun() {
  const n = kept.length;
  const source = `(function made${n}() {
    for (let i = 0; i < 200000; i++) survivors[i % 100000] = [i, i];
  })`;
  kept.push(vm.runInThisContext(source, { filename: `made${n}.js` }));
  kept[n]();
}

gate(1);
scene("Young", 4000, makeAndRun);
gate(2);
