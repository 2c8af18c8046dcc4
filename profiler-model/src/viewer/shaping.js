// Which frames of each stack are shown. It mirrors `analysis/view.rs`, and `tests/browser/viewer_sums.js` holds the two together.
//
// Whether a frame is shown may depend on what it calls: without native code, `main;page.php;sort` is `page.php`,
// but `main;startup` stays as it is. So stacks are sorted by what they hold, and each sort shows its own set of frames.

/** @import { Frame, Func, Graph } from "./calls.js" */
/**
 * @typedef {object} Shaping
 * @property {boolean} runtime Whether runtime frames are shown.
 * @property {boolean} kernel
 * @property {boolean} native Whether native code is shown in stacks that have a script's frames.
 * @property {boolean} [mine] Whether only the user's own code is shown.
 * @property {"functions" | "lines" | false} [scripts] Stacks that have a script's frames keep only those, or only those with a line.
 * @property {string[]} [revealed] The keys of a runtime's functions that are shown even so.
 * @property {string[]} hidden The keys of functions whose time goes to their callers.
 * @property {string | null} focus The key of the function at which stacks start.
 * @property {boolean} collapse Whether a call of a function that is already on the stack joins that call.
 */

/** The sorts of stacks. A stack is of the last that one of its frames is. */
const [OUTSIDE_FOCUS, PLAIN, HAS_SCRIPT, SHOWS_SCRIPT, SHOWS_LINE] = [-1, 0, 1, 2, 3];

/** @param {{kind: string}} func */
export const isCode = (func) => !["root", "process", "marker"].includes(func.kind);

/**
 * Whether it is of a language that runs on a runtime.
 * @param {{kind: string}} func
 */
export const isScript = (func) => isCode(func) && !["native", "kernel", "go", "jit"].includes(func.kind);

/**
 * @param {Frame} frame
 * @param {boolean} kept
 * @param {Shaping} shaping
 */
function sortOf(frame, kept, { scripts, native }) {
  if (!isScript(frame)) return PLAIN;
  if (scripts && kept) return scripts === "lines" && frame.source ? SHOWS_LINE : SHOWS_SCRIPT;
  return native ? PLAIN : HAS_SCRIPT;
}

/**
 * @param {Frame} frame
 * @param {number} sort
 * @param {Shaping} shaping
 */
function suits(frame, sort, shaping) {
  if (sort === PLAIN || !isCode(frame)) return true;
  if (sort === HAS_SCRIPT) return shaping.native || frame.kind !== "native";
  return isScript(frame) && (sort === SHOWS_SCRIPT || Boolean(frame.source));
}

/**
 * By node: the value of the stack that ends there, its sort, and a bit for each sort of the stacks that pass through.
 * And for each sort that there is, whether it shows each frame.
 * @param {Graph} graph
 * @param {Func[]} funcs Of each of its frames.
 * @param {import("./functions.js").Functions} functions
 * @param {Shaping} shaping
 */
export function planStacks({ frames, nodes }, funcs, functions, shaping) {
  const [hidden, revealed, focused] = [shaping.hidden, shaping.revealed ?? [], [shaping.focus]].map(
    (keys) => new Set(keys.flatMap((key) => functions.named(key))),
  );
  const kept = frames.map((frame, i) => {
    if (hidden.has(funcs[i]) || (frame.runtime && !shaping.runtime && !revealed.has(funcs[i]))) return false;
    return (frame.kind !== "kernel" || shaping.kernel) && (!shaping.mine || Boolean(frame.mine) || !isCode(frame));
  });
  const frameSorts = frames.map((frame, i) => sortOf(frame, kept[i], shaping));
  const [own, sorts, parents] = [new Float64Array(nodes.length), new Int8Array(nodes.length), new Int32Array(nodes.length)];
  /** @type {number[]} By depth, the latest node. */
  const path = [];
  nodes.forEach(([depth, index, total], node) => {
    const parent = (parents[node] = depth ? path[depth - 1] : -1);
    const above = depth ? sorts[parent] : shaping.focus === null ? PLAIN : OUTSIDE_FOCUS;
    sorts[node] = above === OUTSIDE_FOCUS && !focused.has(funcs[index]) ? above : Math.max(above, frameSorts[index]);
    own[node] = total;
    if (depth) own[parent] -= total;
    path[depth] = node;
  });
  const sortsBelow = new Uint8Array(nodes.length);
  /** @type {boolean[][]} */
  const shown = [];
  for (let node = nodes.length - 1; node >= 0; node--) {
    const sort = sorts[node];
    if (sort !== OUTSIDE_FOCUS && own[node] > 0) {
      sortsBelow[node] |= 1 << sort;
      shown[sort] ??= frames.map((frame, i) => kept[i] && suits(frame, sort, shaping));
    }
    if (parents[node] >= 0) sortsBelow[parents[node]] |= sortsBelow[node];
  }
  return { own, sorts, sortsBelow, shown };
}
