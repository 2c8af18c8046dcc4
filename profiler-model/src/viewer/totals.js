// Sums a tree of calls by function, caller, callee and line. No stack counts twice in a total.

/** @import { Amounts, Call, CallTree, Func } from "./calls.js" */
/** @typedef {Amounts & {key: Func, file: string, line: number}} LineSum The file is empty for frames without a line. */

/**
 * Sums the calls that share a key.
 * @template K
 * @param {Call[]} calls In the tree's order. The tree must not be collapsed.
 * @param {(call: Call) => K} keyOfCall
 * @returns {(Amounts & {key: K, first: Call})[]}
 */
function sumBy(calls, keyOfCall) {
  /** @type {Map<K, Amounts & {key: K, first: Call, countedUpTo: number}>} */
  const sums = new Map();
  for (const call of calls) {
    const key = keyOfCall(call);
    let sum = sums.get(key);
    if (!sum) sums.set(key, (sum = { key, first: call, countedUpTo: 0, total: 0, self: 0, baseTotal: 0, baseSelf: 0 }));
    sum.self += call.self;
    sum.baseSelf += call.baseSelf;
    if (call.index < sum.countedUpTo) continue;
    sum.total += call.total;
    sum.baseTotal += call.baseTotal;
    sum.countedUpTo = call.index + call.size;
  }
  return [...sums.values()];
}

/** @param {Call[]} calls In the tree's order. */
export function sumFunctions(calls) {
  return sumBy(calls, (call) => call.func);
}

/**
 * @param {Call[]} calls In the tree's order.
 * @returns {LineSum[]}
 */
export function sumLines(calls) {
  return sumBy(calls, ({ func, frame }) => `${func.key}\n${frame.source}`).map((sum) => {
    const [file, line] = sum.first.frame.source ?? ["", 0];
    return { ...sum, key: sum.first.func, file, line };
  });
}

/**
 * @param {CallTree} tree
 * @param {Func} func
 */
export function sumAround(tree, func) {
  const calls = tree.callsOf(func);
  const children = calls.flatMap((call) => call.children).sort((a, b) => a.index - b.index);
  return {
    callers: sumBy(calls, (call) => (call.parent ?? tree.root).func).filter(({ key }) => key !== tree.root.func),
    callees: sumBy(children, (call) => call.func),
  };
}
