// Only `leaf` reads properties of many shapes, which V8 does in a builtin that makes no frame.
const { gate, scene } = require("./common.js");

const objects = Array.from({ length: 64 }, (_, i) => ({ [`p${i}`]: 0, a: 1, b: 2, c: 3, d: 4 }));

function leaf(object) {
  return object.a + object.b + object.c + object.d; // loads
}

function outer() {
  let sum = 0;
  for (let i = 0; i < 100000; i++) sum += leaf(objects[i & 63]); // call
  return sum;
}

gate(1);
scene("Shapes", 800, outer);
