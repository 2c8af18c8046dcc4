// Which time and which measure a page is about, and times as people read them.

import { ask } from "./api.js";

/** @import { Measure, Params, Series } from "./api.js" */
/**
 * @typedef {{from: number, to: number}} Span In Unix milliseconds; `to` is excluded.
 *
 * @typedef {object} Scope
 * @property {Span} span
 * @property {Measure} measure
 * @property {Measure[]} measures All that the span has.
 * @property {boolean} empty Whether the span has no sample of the measure.
 * @property {boolean} timeless Whether all samples have one time, as those of most imported files do.
 */

const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
/** Steps that fall on round times. */
const STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit)), ...[1, 2, 3, 6, 12, 24].map((n) => n * HOUR)];

/** @type {Measure[]} */
export const CLOCKS = ["cpu", "wall"].map((mode) => ({ mode, event: `${mode}-clock`, unit: "nanoseconds", kind: "sum", quantity: mode }));

/**
 * What tells apart the measures of one event, which are never added.
 * @param {Measure} measure
 */
export const variantOf = ({ unit, kind }) => `${unit}, ${kind}`;

/**
 * The lowest is shown unless another is asked for.
 * @param {Measure} measure
 */
function rankOf({ event, kind, quantity }) {
  const telling = [event === "cpu-clock" && quantity === "cpu", event === "cpu-clock", quantity === "bytes" && kind === "level", quantity === "waiting", kind === "level", true];
  return telling.indexOf(true);
}

/** @param {Measure} measure */
const measureParams = ({ mode, event, unit, kind }) => ({ mode, event, unit, kind });

/**
 * A round step that cuts a span into at most so many parts.
 * @param {Span} span
 * @param {number} parts
 */
export function stepFor({ from, to }, parts) {
  const least = (to - from) / parts;
  return STEPS.find((step) => step >= least) ?? Math.ceil(least / (24 * HOUR)) * 24 * HOUR;
}

/**
 * The parameters that select samples.
 * @param {Scope} scope
 * @param {string} selector
 * @returns {Params}
 */
export function query(scope, selector = "{}", { from, to } = scope.span) {
  return { selector, from, to, ...measureParams(scope.measure) };
}

/**
 * Totals over the scope's span.
 * @param {Scope} scope
 * @param {string} selector
 * @param {number} parts
 * @param {Params} more
 */
export function askSeries(scope, selector, parts, more = {}) {
  // A long wait is reported once in each of the agent's intervals, which finer steps would show as spikes.
  const least = scope.measure.mode === "wall" ? Math.min(10 * SECOND, stepFor(scope.span, 12)) : 0;
  return ask("series", { ...query(scope, selector), step: `${Math.max(stepFor(scope.span, parts), least)}ms`, ...more });
}

/**
 * Without a range in the state, it is that of the last hour's data or, if there is none, of all data.
 * @param {URLSearchParams} state
 * @returns {Promise<Scope>}
 */
export async function findScope(state) {
  const chosen = state.get("from");
  const to = state.get("to") ?? "now";
  let from = chosen ?? "now-1h";
  let { measures } = await ask("measures", { from, to });
  if (!chosen && !measures.length) ({ measures } = await ask("measures", { from: (from = "0"), to }));
  const known = [...[...measures].sort((a, b) => rankOf(a) - rankOf(b)), ...CLOCKS];
  const named = known.filter(({ event }) => event === state.get("event"));
  const measure = named.find((it) => variantOf(it) === state.get("variant")) ?? named[0] ?? known[0];
  const params = measureParams(measure);

  // The collector resolves `now`, since this machine's clock may differ from its own.
  let series = await ask("series", { ...params, from, to });
  const asked = { from: series.from_ms, to: series.to_ms };
  const empty = !series.series.length;
  let filled = asked;
  while (series.series.length) {
    const before = filled.to - filled.from;
    filled = filledPart(series);
    // A chosen range stays as it is, and is searched only to learn whether its samples have one time.
    if (series.step_ms === 1 || filled.to - filled.from > (chosen ? series.step_ms : before / 2)) break;
    series = await ask("series", { ...params, ...filled, step: `${Math.ceil((filled.to - filled.from) / 120)}ms` });
  }
  return { span: chosen ? asked : filled, measure, measures, empty, timeless: !empty && filled.to - filled.from <= 1 };
}

/** @param {Series} series */
function filledPart({ from_ms, to_ms, step_ms, series: [{ values }] }) {
  const filled = values.flatMap((value, step) => (value ? [step] : []));
  return { from: from_ms + filled[0] * step_ms, to: Math.min(from_ms + (filled[filled.length - 1] + 1) * step_ms, to_ms) };
}

/**
 * The part of the timeline that is selected, if any.
 * @param {URLSearchParams} state
 * @param {string} prefix `base_` for the baseline of a comparison.
 * @returns {Span | undefined}
 */
export function selection(state, prefix = "") {
  const [from, to] = ["start", "end"].map((key) => parseInt(state.get(prefix + key) ?? "", 10));
  return from >= 0 && from < to && to < 1e14 ? { from, to } : undefined;
}

/**
 * @param {Span | undefined} span
 * @returns {import("./state.js").Patch}
 */
export function select(span, prefix = "") {
  return { [`${prefix}start`]: span?.from ?? null, [`${prefix}end`]: span?.to ?? null };
}

/** @param {Span} span */
export function halves({ from, to }) {
  const middle = Math.ceil((from + to) / 2);
  return [{ from, to: middle }, { from: middle, to }];
}

/**
 * The span of the same length that ends where this one starts.
 * @param {Span} span
 */
export const before = ({ from, to }) => ({ from: Math.max(2 * from - to, 0), to: from });

/** @param {Span} span */
export const nanosOf = ({ from, to }) => (to - from) * 1e6;

/**
 * A local time, as finely as `step` needs.
 * @param {number} time
 * @param {number} step
 */
export function clock(time, step, withDay = false) {
  /** @type {Intl.DateTimeFormatOptions} */
  const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (step < MINUTE) parts.second = "2-digit";
  if (step < SECOND) parts.fractionalSecondDigits = step < 100 ? 3 : 1;
  if (withDay || step >= 6 * HOUR) Object.assign(parts, { month: "short", day: "numeric" });
  return new Date(time).toLocaleString("en-US", parts);
}

/** @param {Span} span */
export function spanText({ from, to }) {
  const day = (/** @type {number} */ time) => new Date(time).toDateString();
  const step = (to - from) / 5 < SECOND ? 1 : (to - from) / 60 < MINUTE ? SECOND : MINUTE;
  return `${clock(from, step, day(from) !== day(Date.now()))} – ${clock(to, step, day(to) !== day(from))}`;
}
