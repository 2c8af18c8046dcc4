// Holds the viewer's sums to a server's answers, for every way of hiding frames. It needs no browser.

import assert from "node:assert/strict";
import { CallTree, keyOf } from "../../profiler-model/src/viewer/calls.js";
import { Functions } from "../../profiler-model/src/viewer/functions.js";
import { isCode } from "../../profiler-model/src/viewer/shaping.js";
import { sumFunctions, sumLines } from "../../profiler-model/src/viewer/totals.js";

const link = new URL(process.argv[2]);

async function ask(route, params) {
  const query = new URLSearchParams({ ...Object.fromEntries(link.searchParams), limit: 10_000, ...params });
  const response = await fetch(new URL(`api/v1/${route}?${query}`, link));
  assert.ok(response.ok, await response.clone().text());
  return response.json();
}

/** Rows of code as sorted text, each amount divided by `scale`. What the server calls `[hidden]` is the process's own in the viewer. */
function listed(rows, scale) {
  return rows.filter((row) => isCode(row) && row.name !== "[hidden]").map((row) => `${keyOf(row)} ${row.line ?? 0} ${row.self / scale} ${row.total / scale}`).sort();
}

for (const lines of [false, true]) {
  const graph = await ask("profile", { lines, runtime_frames: true });
  const functions = new Functions(graph);
  const focus = functions.all.find(({ name }) => ["validate", "route"].includes(name));
  for (let bits = 0; bits < 32; bits++) {
    const [runtime_frames, no_native, no_kernel, only_mine, focused] = [1, 2, 4, 8, 16].map((bit) => (bits & bit) > 0);
    const params = { lines, runtime_frames, no_native, no_kernel, only_mine, focus: focused ? focus.name : "" };
    const top = await ask("top", params);
    const shaping = { runtime: runtime_frames, native: !no_native, kernel: !no_kernel, mine: only_mine, hidden: [], collapse: false };
    for (const [rows, scripts] of [[top.rows, false], [top.script_rows, lines ? "lines" : "functions"]]) {
      // The server leaves out the second table where it would say nothing new.
      if (scripts && !rows.length && bits) continue;
      const { calls } = new CallTree(functions, { ...shaping, scripts, focus: focused ? `${focus.kind}:${focus.name}` : null });
      const sums = (lines ? sumLines(calls) : sumFunctions(calls)).map((sum) => ({ ...sum, ...sum.key }));
      assert.ok(rows.length > 0);
      assert.deepEqual({ params, scripts, rows: listed(sums, 1) }, { params, scripts, rows: listed(rows, graph.scale) });
    }
    if (!bits) assert.deepEqual(graph.quality, top.quality);
  }
}
