// The colours of frames. They follow Okabe and Ito's hues, and a comparison is blue against orange,
// so that they stay apart with the common kinds of colour blindness. Dark text reads on all of them.

import { element } from "./dom.js";

/** @import { Box } from "./boxes.js" */

/** @type {Record<string, [string, number, number, number]>} By kind: name, hue, saturation and lightness. */
const LANGUAGES = {
  native: ["Native", 33, 92, 68],
  kernel: ["Kernel", 202, 76, 72],
  php: ["PHP", 262, 62, 80],
  cpython: ["Python", 162, 48, 60],
  v8js: ["JavaScript", 54, 86, 72],
  wasm: ["WebAssembly", 326, 48, 74],
  go: ["Go", 178, 42, 82],
  jvm: ["Java", 16, 78, 64],
  dotnet: [".NET", 228, 70, 72],
  ruby: ["Ruby", 350, 72, 82],
  perl: ["Perl", 196, 34, 64],
  beam: ["Erlang", 300, 36, 72],
  lua: ["Lua", 244, 56, 76],
  luajit: ["LuaJIT", 244, 56, 76],
  jit: ["JIT code", 84, 36, 66],
  other: ["Other", 30, 22, 66],
  marker: ["Missing frames", 0, 0, 62],
  process: ["Process", 220, 12, 80],
  root: ["All", 220, 12, 80],
};
const UNCHANGED = "hsl(220 8% 77%)";

/**
 * A kind that is not listed is another agent's own word.
 * @param {string} kind
 */
export const languageName = (kind) => (Object.hasOwn(LANGUAGES, kind) ? LANGUAGES[kind][0] : kind);

/**
 * @param {string} kind
 * @param {number} shade A small step in lightness, which sets neighbours apart.
 */
function languageColour(kind, shade = 0) {
  const [, hue, saturation, lightness] = LANGUAGES[Object.hasOwn(LANGUAGES, kind) ? kind : "other"];
  return `hsl(${hue} ${saturation}% ${lightness + shade}%)`;
}

/** @param {number} change From -1 (vanished) to 1 (appeared). */
function changeColour(change) {
  const lightness = Math.round(86 - 26 * Math.sqrt(Math.abs(change)));
  return change > 0 ? `hsl(22 94% ${lightness}%)` : `hsl(208 84% ${lightness}%)`;
}

/** @param {Box} box */
export function boxColour({ func, total, baseTotal, weight, view: { comparison } }) {
  if (!comparison) return languageColour(func.kind, (func.hash % 7) - 3);
  const change = comparison.change(total, baseTotal) / weight;
  return Math.abs(change) < 0.01 || comparison.isNoise(total, baseTotal) ? UNCHANGED : changeColour(change);
}

/** @param {string} colour */
function swatch(colour, title = "") {
  const mark = element("span", { className: "swatch", title });
  mark.style.background = colour;
  return mark;
}

/** @param {string} kind */
export const languageSwatch = (kind) => swatch(languageColour(kind), languageName(kind));

/**
 * What the colours and marks mean.
 * @param {import("./calls.js").CallTree} tree
 * @param {boolean} compared
 */
export function legend(tree, compared) {
  /** @type {(mark: Node, text: string) => Node} */
  const entry = (mark, text) => element("span", "", mark, text);
  const kinds = new Set(tree.calls.map((call) => call.func.kind));
  const languages = [...new Set([...Object.keys(LANGUAGES), ...kinds])].filter((kind) => kinds.has(kind) && kind !== "root");
  const colours = compared
    ? [entry(swatch(changeColour(-0.8)), "Shrank"), entry(swatch(UNCHANGED), "No clear change"), entry(swatch(changeColour(0.8)), "Grew")]
    : languages.map((kind) => entry(languageSwatch(kind), languageName(kind)));
  const inlined = tree.calls.some((call) => call.frame.inlined);
  return [
    ...colours,
    inlined && entry(element("span", "swatch inlined"), "Inlined"),
    entry(element("span", "swatch narrow"), "Narrow frames"),
  ];
}
