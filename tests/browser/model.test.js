// The viewer's arithmetic against a naive model, on seeded random profiles. It needs no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Box, layOut, zoomFromText, zoomToText } from "../../profiler-model/src/viewer/boxes.js";
import { CallTree } from "../../profiler-model/src/viewer/calls.js";
import { Comparison, waysToCompare } from "../../profiler-model/src/viewer/comparison.js";
import { boxLabel, distinction, Functions } from "../../profiler-model/src/viewer/functions.js";
import { shorten, signedPercent } from "../../profiler-model/src/viewer/units.js";
import { sumAround, sumFunctions, sumLines } from "../../profiler-model/src/viewer/totals.js";

const PLAIN = { runtime: true, kernel: true, native: true, hidden: [], focus: null, collapse: false };
const FRAMES = [..."abcde"].flatMap((name) => [1, 2].map((line) => ({ name, kind: name === "e" ? "kernel" : "php", runtime: name === "d", mine: name !== "c", source: ["f", line] })));

/** Stacks, each `{frames, value}`, as the JSON that the viewer takes. */
function graphOf(stacks, frames = FRAMES) {
  const root = { children: new Map() };
  for (const stack of stacks) {
    let node = root;
    for (const frame of stack.frames) {
      if (!node.children.has(frame)) node.children.set(frame, { total: 0, children: new Map() });
      (node = node.children.get(frame)).total += stack.value;
    }
  }
  const index = new Map(frames.map((frame, i) => [frame, i]));
  const list = (node, depth) => [...node.children].flatMap(([frame, child]) => [[depth, index.get(frame), child.total], ...list(child, depth + 1)]);
  return { frames, nodes: list(root, 0), total: sum(stacks), kind: "sum", quality: { samples: sum(stacks) } };
}

const treeOf = (graph, base, shaping) => new CallTree(new Functions(graph, base), shaping);
const rowsOf = (tree) => sumFunctions(tree.calls.slice(1));
const comparisonOf = (graph, base, per = "share") => new Comparison({ graph, duration: graph.duration }, { graph: base, duration: base.duration }, per);

const sum = (stacks, keep = () => true) => stacks.reduce((total, { frames, value }) => total + (keep(frames) ? value : 0), 0);

function shaped(stacks, { runtime, kernel, mine, hidden, focus, collapse }) {
  const key = (frame) => `${frame.kind}:${frame.name}`;
  return stacks.flatMap(({ frames: all, value }) => {
    let frames = all.filter((frame) => (runtime || !frame.runtime) && (kernel || frame.kind !== "kernel") && (!mine || frame.mine) && !hidden.includes(key(frame)));
    if (focus && !frames.some((frame) => key(frame) === focus)) return [];
    if (focus) frames = frames.slice(frames.findIndex((frame) => key(frame) === focus));
    const fold = (kept, frame) => {
      const earlier = kept.findIndex(({ name }) => name === frame.name);
      return earlier < 0 ? [...kept, frame] : kept.slice(0, earlier + 1);
    };
    return [{ frames: collapse ? frames.reduce(fold, []) : frames, value }];
  });
}

/** Calls `check` with random stacks for two sides, and a random shaping. */
function forRandomCases(check) {
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const stacks = () => Array.from({ length: 1 + random(30) }, () => ({ frames: Array.from({ length: 1 + random(7) }, () => FRAMES[random(10)]), value: 1 + random(9) }));
  for (let i = 0; i < 200; i++) {
    const shaping = { runtime: !random(2), kernel: !random(2), native: true, mine: !random(3), hidden: random(3) ? [] : ["php:b"], focus: random(3) ? null : "php:a", collapse: !random(3) };
    check(stacks(), stacks(), shaping, !random(2));
  }
}

test("every box has the totals of the stacks that start with its path", () => {
  forRandomCases((main, base, shaping, inverted) => {
    const graphs = [graphOf(main), graphOf(base)];
    const sides = [main, base].map((stacks) => shaped(stacks, shaping));
    const path = (frames) => (inverted ? [...frames].reverse() : frames).map(({ name }) => name).join("");
    const seen = new Set([""]);
    const visit = (box, prefix) => {
      seen.add(prefix);
      assert.deepEqual([box.total, box.baseTotal], sides.map((stacks) => sum(stacks, (frames) => path(frames).startsWith(prefix))));
      for (const child of box.children) visit(child, prefix + child.func.name);
    };
    visit(Box.root({ tree: treeOf(...graphs, shaping), inverted, comparison: comparisonOf(...graphs) }), "");
    for (const { frames } of sides.flat()) assert.ok(seen.has(path(frames)));
  });
});

test("functions, lines, callers, callees and matches count each stack once", () => {
  forRandomCases((main, base, anyShaping) => {
    const shaping = { ...anyShaping, collapse: false };
    const tree = treeOf(graphOf(main), graphOf(base), shaping);
    const expected = (keep) => [main, base].map((stacks) => sum(shaped(stacks, shaping), keep));
    const calls = (caller, callee) => (frames) => frames.some((frame, i) => frame.name === caller && frames[i + 1]?.name === callee);
    const totals = (row) => [row?.total ?? 0, row?.baseTotal ?? 0];
    for (const row of rowsOf(tree)) {
      const { name } = row.key;
      assert.deepEqual(totals(row), expected((frames) => frames.some((frame) => frame.name === name)));
      assert.deepEqual([row.self, row.baseSelf], expected((frames) => frames.at(-1)?.name === name));
      const { callers, callees } = sumAround(tree, row.key);
      for (const other of "abcde") {
        assert.deepEqual(totals(callers.find(({ key }) => key.name === other)), expected(calls(other, name)));
        assert.deepEqual(totals(callees.find(({ key }) => key.name === other)), expected(calls(name, other)));
      }
      const onLine = (frames) => frames.some((frame) => frame.name === name && frame.source[1] === 2);
      assert.deepEqual(totals(sumLines(tree.calls).find(({ key, line }) => key === row.key && line === 2)), expected(onLine));
    }
    for (const func of tree.functions.all) func.matched = "ac".includes(func.name);
    assert.deepEqual(totals(tree.search()), expected((frames) => frames.some(({ name }) => "ac".includes(name))));
  });
});

test("without native calls, their time goes to the script that made them", () => {
  const frames = [["start", "native"], ["page", "php"], ["sort", "native"], ["compare", "php"]].map(([name, kind]) => ({ name, kind }));
  const graph = graphOf([{ frames, value: 2 }, { frames: frames.slice(0, 3), value: 3 }, { frames: frames.slice(0, 1), value: 1 }], frames);
  const rows = rowsOf(treeOf(graph, undefined, { ...PLAIN, native: false }));
  assert.deepEqual(rows.map(({ key, self, total }) => [key.name, self, total]), [["start", 1, 1], ["page", 3, 5], ["compare", 2, 2]]);
});

test("each of 20,000 equally narrow frames is at most three zooms away", () => {
  const frames = Array.from({ length: 20_000 }, (_, i) => ({ name: `f${i}`, kind: "native" }));
  const graph = graphOf(frames.map((frame) => ({ frames: [frame], value: 1 })), frames);
  const root = Box.root({ tree: treeOf(graph, undefined, PLAIN), inverted: false });
  const reached = new Set();
  const explore = (zoom, zooms) => {
    assert.ok(zooms <= 3);
    for (const tile of layOut(zoomFromText(root, zoomToText(zoom)), 300)[1]) {
      if (tile.slice) explore(tile, zooms + 1);
      else reached.add(tile.box.func.name);
    }
  };
  explore({ box: root }, 0);
  assert.equal(reached.size, frames.length);
});

test("a change is of shares, and a small one on few samples is noise", () => {
  const sides = (total, baseTotal) => comparisonOf(...[total, baseTotal].map((samples) => ({ total: samples, kind: "sum", quality: { samples } })));
  assert.equal(sides(1000, 100).change(500, 50), 0);
  assert.equal(sides(100, 100).isNoise(55, 50), true);
  assert.equal(sides(10_000, 10_000).isNoise(5500, 5000), false);
});

test("by rate, work that goes on as before has not grown when other work stops", () => {
  const side = (total, duration) => ({ total, duration, scale: 1e7, kind: "sum", quality: { samples: total } });
  const comparison = comparisonOf(side(1000, 100e9), side(2000, 50e9), "second");
  assert.deepEqual([comparison.isNoise(1000, 500), comparison.isNoise(0, 1500)], [true, false]);
  assert.equal((comparison.change(0, 1500) * comparison.whole).toFixed(3), "-0.300");
});

test("memory is compared by amount, however few its samples", () => {
  const [after, before] = [128e6, 64e6].map((total) => ({ total, scale: 1, kind: "level", quantity: "bytes", quality: { samples: 3 } }));
  const [[per]] = waysToCompare({ graph: after }, { graph: before });
  const comparison = comparisonOf(after, before, per);
  assert.deepEqual([comparison.change(128e6, 64e6), comparison.isNoise(128e6, 64e6), comparison.isNoise(4200, 0)], [0.5, false, true]);
});

test("functions of one name are told apart by origin and start line, and a released key means them all", () => {
  const frames = [["/a/x/app.js", 0], ["/a/y/app.js", 0], ["/a/z.js", 3], ["/a/z.js", 9], ["", 0]].map(([origin, start_line]) => ({ name: "f", kind: "v8js", origin, start_line }));
  const graph = graphOf([{ frames, value: 1 }], frames);
  const functions = new Functions(graph);
  assert.deepEqual(functions.all.map(distinction), ["x/app.js", "y/app.js", "z.js:3", "z.js:9", ""]);
  for (const func of functions.all) assert.deepEqual(functions.named(func.key), [func]);
  assert.deepEqual(functions.named("v8js:f"), functions.all);
  assert.equal(rowsOf(new CallTree(functions, { ...PLAIN, collapse: true })).length, 5);
  assert.equal(rowsOf(new CallTree(functions, { ...PLAIN, hidden: ["v8js:f"] })).length, 0);

  // A zoom that was written before the function had a namesake.
  const rootOf = (graph) => Box.root({ tree: treeOf(graph, undefined, PLAIN), inverted: false });
  const alone = rootOf(graphOf([{ frames: [frames[0]], value: 1 }], [frames[0]]));
  assert.equal(zoomFromText(rootOf(graph), zoomToText({ box: alone.children[0] })).box.depth, 1);
});

test("text is cut between whole characters, and zero has no sign", () => {
  const family = "👨‍👩‍👧";
  const [func] = new Functions({ frames: [{ name: family.repeat(9), kind: "php" }] }).all;
  assert.equal(boxLabel(func, 4), `${family.repeat(3)}…`);
  assert.equal(shorten(family.repeat(9), 5), `${family.repeat(2)}…${family.repeat(2)}`);
  assert.equal(shorten("checkout-database-secondary", 20), "checkout-…-secondary");
  assert.deepEqual([-0.004, 0.004, -0.03, 1.2].map(signedPercent), ["0%", "0%", "−3%", "+120%"]);
});
