// Sums a tree of calls by function, caller, callee and line. No stack counts twice in a total.

/** @import { Amounts, Call, CallTree, Func } from "./calls.js" */

/**
 * Sums the calls that share a key.
 * @template K
 * @param {Call[]} calls In the tree's order. The tree must not be collapsed.
 * @param {(call: Call) => K} keyOfCall
 * @returns {(Amounts & {key: K})[]}
 */
function sumBy(calls, keyOfCall) {
  /** @type {Map<K, Amounts & {key: K, countedUpTo: number}>} */
  const sums = new Map();
  for (const call of calls) {
    const key = keyOfCall(call);
    let sum = sums.get(key);
    if (!sum) sums.set(key, (sum = { key, countedUpTo: 0, total: 0, self: 0, baseTotal: 0, baseSelf: 0 }));
    sum.self += call.self;
    sum.baseSelf += call.baseSelf;
    if (call.index < sum.countedUpTo) continue;
    sum.total += call.total;
    sum.baseTotal += call.baseTotal;
    sum.countedUpTo = call.index + call.size;
  }
  return [...sums.values()];
}

/** @param {CallTree} tree */
export function sumFunctions(tree) {
  return sumBy(tree.calls.slice(1), (call) => call.func);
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
    /** By `file:line`, which is empty for frames without a line. */
    lines: sumBy(calls, (call) => call.frame.source?.join(":") ?? ""),
  };
}

/** Sets a profile against a baseline, each as shares of its own total. */
export class Comparison {
  /**
   * @param {import("./calls.js").Graph} graph
   * @param {import("./calls.js").Graph} base
   */
  constructor(graph, base) {
    this.total = graph.total || 1;
    this.baseTotal = base.total || 1;
    this.samples = graph.quality.samples || 1;
    this.baseSamples = base.quality.samples || 1;
  }

  /**
   * How much the share grew.
   * @param {number} value
   * @param {number} baseValue
   */
  change(value, baseValue) {
    return value / this.total - baseValue / this.baseTotal;
  }

  /**
   * Whether chance could explain the change: it is within two standard errors.
   * @param {number} value
   * @param {number} baseValue
   */
  isNoise(value, baseValue) {
    const { samples, baseSamples } = this;
    const pooled = ((value / this.total) * samples + (baseValue / this.baseTotal) * baseSamples) / (samples + baseSamples);
    const error = Math.sqrt(Math.max(pooled * (1 - pooled), 0) * (1 / samples + 1 / baseSamples));
    return Math.abs(this.change(value, baseValue)) <= 2 * error + 1e-12;
  }
}
