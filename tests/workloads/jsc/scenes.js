// Burns CPU time under each kind of frame. A function whose name starts with `in` tells the scenes apart.
var sink = 0;

function add(n) {
  for (let i = 0; i < n; i++) sink = (sink + i) & 0xffff;
}
function burn() {
  for (const end = cpu() + 120; cpu() < end; ) add(20000);
}
keep(burn);

function inMethod() { burn(); }
function inGetter() { burn(); }
function inConstructor() { burn(); }
function inCallback() { burn(); }
function inGenerator() { burn(); }
function inAwait() { burn(); }
function inBound() { burn(); }
function inTail() { burn(); }

class Cart {
  constructor() {
    inConstructor();
  }
  größe() {
    inMethod();
  }
  get total() {
    inGetter();
    return 0;
  }
}

function* items() {
  yield 1;
  inGenerator();
}

async function later() {
  await null;
  inAwait();
}

function passes() {
  "use strict";
  return inTail();
}

function step(x, i) {
  for (let j = 0; j < 40; j++) {
    x = (x + i + j) % 1009; // The hot line.
  }
  return x;
}

function middle(x, i) {
  return step(x, i) + 1;
}

function outer() {
  for (let i = 0; i < 200; i++) sink = middle(sink, i);
}
keep(outer);

function matches() {
  const text = "ab".repeat(2000);
  for (const end = cpu() + 120; cpu() < end; ) sink += /(a|b)*?c/y.exec(text) ? 1 : 0;
}

function scenes() {
  const cart = new Cart();
  cart.größe();
  sink += cart.total;
  JSON.parse("1", function revive() { inCallback(); });
  for (const item of items()) sink += item;
  inBound.bind(null)();
  passes();
  matches();
  for (const end = cpu() + 500; cpu() < end; ) outer();
}

for (const end = cpu() + 200; cpu() < end; ) outer();
gate();
scenes();
later().then(() => (say("gate 2"), gate()));
