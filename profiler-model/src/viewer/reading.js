// How to read a subject's values, and the line that sums it up.

import { Comparison, waysToCompare } from "./comparison.js";
import { element } from "./dom.js";
import { downloadMenu } from "./toolbar.js";
import { trustPanel } from "./trust.js";
import { count, inAllUnits, inUnit, points, scaleOf, threeDigits, unitsOf } from "./units.js";

/** @import { Scale } from "./units.js" */
/** @import { Subject } from "./viewer.js" */
/**
 * @typedef {object} Reading
 * @property {Scale} scale
 * @property {Scale} [baseScale]
 * @property {Comparison} [comparison]
 * @property {[string, string][]} ways To compare.
 * @property {string} unit
 * @property {(value: number, baseValue: number) => string} changeText
 */

/**
 * @param {Subject} subject
 * @param {URLSearchParams} state
 * @returns {Reading}
 */
export function readingOf({ main, base, comparison: verdict }, state) {
  // The verdict knows how long each side ran, which may be less than the range that was asked for.
  if (base && verdict?.base?.duration_ms && verdict.new?.duration_ms) {
    [main, base] = [{ ...main, duration: verdict.new.duration_ms * 1e6 }, { ...base, duration: verdict.base.duration_ms * 1e6 }];
  }
  const scale = scaleOf(main.graph, main.duration);
  const ways = base ? waysToCompare(main, base) : [];
  const wishes = [state.get("per"), verdict?.per, ways[0]?.[0]];
  const per = wishes.find((wish) => ways.some(([key]) => key === wish)) ?? "";
  const comparison = base && new Comparison(main, base, per);
  const usual = { share: "percent", run: "amount", second: "rate" }[per] ?? (scale.bytes ? "amount" : "percent");
  return {
    scale,
    baseScale: base && scaleOf(base.graph, base.duration),
    comparison,
    ways,
    unit: unitsOf(scale).find(([key]) => key === state.get("unit"))?.[0] ?? usual,
    changeText(value, baseValue) {
      const difference = comparison ? comparison.change(value, baseValue) * comparison.whole : 0;
      if (per === "share") return points(difference);
      const size = Math.abs(difference);
      // Rounding leaves a trace of two equal amounts.
      if (size < (per === "run" ? 0.5 : 0.0005)) return "0";
      return (difference > 0 ? "+" : "−") + (per === "run" ? inUnit(size / scale.events, scale, "amount") : threeDigits(size));
    },
  };
}

const RESIDENT_NAMES = new Map([["resident:inuse_space", "resident memory"], ["resident:alloc_space", "memory growth"]]);

/**
 * @param {Subject} subject
 * @param {Reading} reading
 */
export function summaryOf({ main, base, download, comparison: verdict }, { scale, baseScale, comparison }) {
  const { graph } = main;
  const [, amount, rate] = inAllUnits(graph.total, scale);
  const what = { cpu: " of CPU time", wall: " of wall time", tasks: " of tasks' wall time", waiting: " of waiting", time: ` of ${graph.event}`, bytes: ` of ${RESIDENT_NAMES.get(graph.event) ?? graph.event}` }[graph.quantity] ?? "";
  const how = { level: "averaged over snapshots", cumulative: "since the process started" }[graph.kind];
  const counted = base && !verdict && comparison?.sampled && graph.scale > 0 && `${count(base.graph.quality.samples)} → ${count(graph.quality.samples)} samples`;
  const facts = baseScale ? [`${inAllUnits(baseScale.total, baseScale)[1]} → ${amount}`, counted] : [rate, how, RESIDENT_NAMES.has(graph.event) && "by who first touched each page", graph.scale && `${count(graph.quality.samples)} samples`];
  const changed = comparison && { share: "share", run: "amount", second: scale.rate }[comparison.per];
  return [
    element("h2", "", changed ? `Change in ${changed}` : amount + what),
    element("span", "muted", facts.filter(Boolean).join(" · ")),
    element("span", "spacer"),
    base && trustPanel(base.graph, "Baseline"),
    trustPanel(graph, base && "Comparison"),
    ...downloadMenu(download),
  ];
}
