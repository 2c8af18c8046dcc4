// The viewer's arithmetic against a naive model, on seeded random profiles. It needs no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Box, layOut, zoomFromText, zoomToText } from "../../profiler-model/src/viewer/boxes.js";
import { CallTree } from "../../profiler-model/src/viewer/calls.js";
import { Comparison, sumAround, sumFunctions } from "../../profiler-model/src/viewer/totals.js";

const PLAIN = { runtime: true, kernel: true, native: true, hidden: [], focus: null, collapse: false };
const FRAMES = [..."abcde"].flatMap((name) => [1, 2].map((line) => ({ name, kind: name === "e" ? "kernel" : "php", runtime: name === "d", source: ["f", line] })));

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
  return { frames, nodes: list(root, 0), total: sum(stacks), quality: { samples: sum(stacks) } };
}

const sum = (stacks, keep = () => true) => stacks.reduce((total, { frames, value }) => total + (keep(frames) ? value : 0), 0);

function shaped(stacks, { runtime, kernel, hidden, focus, collapse }) {
  const key = (frame) => `${frame.kind}:${frame.name}`;
  return stacks.flatMap(({ frames: all, value }) => {
    let frames = all.filter((frame) => (runtime || !frame.runtime) && (kernel || frame.kind !== "kernel") && !hidden.includes(key(frame)));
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
    const shaping = { runtime: !random(2), kernel: !random(2), native: true, hidden: random(3) ? [] : ["php:b"], focus: random(3) ? null : "php:a", collapse: !random(3) };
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
    visit(Box.root({ tree: new CallTree(...graphs, shaping), inverted, comparison: new Comparison(...graphs) }), "");
    for (const { frames } of sides.flat()) assert.ok(seen.has(path(frames)));
  });
});

test("functions, lines, callers, callees and matches count each stack once", () => {
  forRandomCases((main, base, anyShaping) => {
    const shaping = { ...anyShaping, collapse: false };
    const tree = new CallTree(graphOf(main), graphOf(base), shaping);
    const expected = (keep) => [main, base].map((stacks) => sum(shaped(stacks, shaping), keep));
    const calls = (caller, callee) => (frames) => frames.some((frame, i) => frame.name === caller && frames[i + 1]?.name === callee);
    const totals = (row) => [row?.total ?? 0, row?.baseTotal ?? 0];
    for (const row of sumFunctions(tree)) {
      const { name } = row.key;
      assert.deepEqual(totals(row), expected((frames) => frames.some((frame) => frame.name === name)));
      assert.deepEqual([row.self, row.baseSelf], expected((frames) => frames.at(-1)?.name === name));
      const { lines, callers, callees } = sumAround(tree, row.key);
      for (const other of "abcde") {
        assert.deepEqual(totals(callers.find(({ key }) => key.name === other)), expected(calls(other, name)));
        assert.deepEqual(totals(callees.find(({ key }) => key.name === other)), expected(calls(name, other)));
      }
      const onLine = (frames) => frames.some((frame) => frame.name === name && frame.source[1] === 2);
      assert.deepEqual(totals(lines.find(({ key }) => key === "f:2")), expected(onLine));
    }
    assert.deepEqual(totals(tree.search("/^[AC]$/")), expected((frames) => frames.some(({ name }) => "ac".includes(name))));
  });
});

test("without native calls, their time goes to the script that made them", () => {
  const frames = [["start", "native"], ["page", "php"], ["sort", "native"], ["compare", "php"]].map(([name, kind]) => ({ name, kind }));
  const graph = graphOf([{ frames, value: 2 }, { frames: frames.slice(0, 3), value: 3 }], frames);
  const rows = sumFunctions(new CallTree(graph, undefined, { ...PLAIN, native: false }));
  assert.deepEqual(rows.map(({ key, self, total }) => [key.name, self, total]), [["start", 0, 5], ["page", 3, 5], ["compare", 2, 2]]);
});

test("each of 20,000 equally narrow frames is at most three zooms away", () => {
  const frames = Array.from({ length: 20_000 }, (_, i) => ({ name: `f${i}`, kind: "native" }));
  const graph = graphOf(frames.map((frame) => ({ frames: [frame], value: 1 })), frames);
  const root = Box.root({ tree: new CallTree(graph, undefined, PLAIN), inverted: false });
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
  const sides = (total, baseTotal) => new Comparison(...[total, baseTotal].map((samples) => ({ total: samples, quality: { samples } })));
  assert.equal(sides(1000, 100).change(500, 50), 0);
  assert.equal(sides(100, 100).isNoise(55, 50), true);
  assert.equal(sides(10_000, 10_000).isNoise(5500, 5000), false);
});
