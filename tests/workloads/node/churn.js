// Makes functions, runs them and drops them, while full collections move whatever is left.
// All that belongs to one script carries its number: names, file and lines.
const vm = require("node:vm");
const { gate, scene } = require("./common.js");

let next = 1000;
const kept = [];

function churn() {
  const n = next++;
  const source = `(() => {
    function inner${n}(x) { for (let i = 0; i < 200; i++) x = [x, i].length + x | 0; return x; }
    return function outer${n}() { let x = 0; for (let i = 0; i < 1000; i++) x = inner${n}(x); };
  })()${"\n".repeat(n % 7)}`;
  kept[n % 8] = vm.runInThisContext(source, { filename: `made${n}.js`, lineOffset: n });
  kept[n % 8]();
  kept[(n + 5) % 8]?.();
  if (n % 4 === 0) gc();
}

gate(1);
scene("Prompt", 1200, churn);
gate(2);
scene("Late", 1200, churn);
gate(3);
scene("between", 50, churn);
