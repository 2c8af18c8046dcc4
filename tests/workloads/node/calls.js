// Many short calls of every kind, so that samples fall into prologues, stubs and inlined code.
// Each function is called from one place: its name is its caller's with one more letter.
const { scene } = require("./common.js");

const list = [1, 2, 3, 4];
const shapes = [{ a: 1, v: 1 }, { b: 1, v: 2 }, { c: 1, v: 3 }, { d: 1, v: 4 }, { e: 1, v: 5 }];

class fab {
  constructor(x) { this.x = x; }
}
const faaa = (x) => shapes[x % 5].v;
function faa(x) { return faaa(x & 255) + 1; }
function fac(x) { return x * 3; }
function* fad(x) { yield x; yield x + 1; }
function fa(x) {
  let sum = faa(x, 1, 2) + new fab(x).x + list.map(fac).length;
  for (const value of fad(x)) sum += value;
  return sum & 255;
}
function f() {
  let x = 0;
  for (let i = 0; i < 5000; i++) x = fa(x + i);
  return x;
}

scene("Calls", 500, f);
