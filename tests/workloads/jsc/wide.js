// So many locals need wide operands, and each bytecode of the loop then has a prefix.
const names = Array.from({ length: 200 }, (_, index) => `v${index}`);
const wide = new Function(`return function wide() {
  let ${names.map((name) => `${name} = 1`)};
  for (let i = 0; i < 200000; i++) { v199 = v198 ^ v197; v198 = v199 | v196; v197 = v198 & v195; }
  return ${names.join("+")};
}`)();

function repeat() {
  for (const end = cpu() + 400; cpu() < end; ) wide();
}

wide();
gate();
repeat();
say("gate 2");
gate();
