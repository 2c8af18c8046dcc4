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

export const [SECOND, MINUTE, HOUR] = [1000, 60_000, 3_600_000];
/** Steps that fall on round times. */
const STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit)), ...[1, 2, 3, 6, 12, 24].map((n) => n * HOUR)];

const EVENT_NAMES = new Map([["cpu-clock", "CPU"], ["wall-clock", "Wall"], ["tasks", "Tasks"], ["resident:inuse_space", "Memory"], ["resident:alloc_space", "Memory growth"]]);

/** @param {string} event */
export const eventName = (event) => EVENT_NAMES.get(event) ?? event;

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
  const telling = [event === "cpu-clock" && quantity === "cpu", event === "cpu-clock", event === "resident:inuse_space", quantity === "bytes" && kind === "level", quantity === "waiting", kind === "level", true];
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
  return ask("series", { ...inSteps(scope, selector, parts), ...more });
}

/**
 * The parameters that cut the scope's span into about so many steps.
 * @param {Scope} scope
 * @param {string} selector
 * @param {number} parts
 */
export function inSteps(scope, selector, parts) {
  // A wait has one sample in each second of the clock, so steps of whole seconds hold its exact time.
  const grain = scope.measure.mode === "wall" ? SECOND : 1;
  const span = { from: Math.floor(scope.span.from / grain) * grain, to: scope.span.to };
  return { ...query(scope, selector, span), step: `${Math.max(stepFor(span, parts), grain)}ms` };
}

/**
 * The measures that have samples in a range, the most telling first.
 * @param {string | number} from
 * @param {string | number} to
 */
export async function findMeasures(from, to) {
  return [...(await ask("measures", { from, to })).measures].sort((a, b) => rankOf(a) - rankOf(b));
}

/**
 * Where the search for data starts. The last deployment is seldom within the hour.
 * @param {URLSearchParams} state
 */
export const earliest = (state) => state.get("from") ?? (state.get("page") === "regressions" ? "now-24h" : "now-1h");

/**
 * Without a range in the state, it is that of the recent data or, if there is none, of all data.
 * @param {URLSearchParams} state
 * @returns {Promise<Scope>}
 */
export async function findScope(state) {
  const [chosen, event] = [state.get("from"), state.get("event")];
  const to = state.get("to") ?? "now";
  let from = earliest(state);
  let measures = await findMeasures(from, to);
  if (!chosen && !measures.length) measures = await findMeasures((from = "0"), to);
  const pick = (/** @type {Measure[]} */ known) => known.filter((it) => it.event === event);
  let named = pick([...measures, ...CLOCKS]);
  // A measure that was asked for stays, though this range has none of it.
  if (event && !named.length) named = pick(await findMeasures("0", "now"));
  const measure = named.find((it) => variantOf(it) === state.get("variant")) ?? named[0] ?? measures[0] ?? CLOCKS[0];
  const { asked, filled } = await findSamples(measure, "{}", { from, to }, !chosen);
  return { span: (!chosen && filled) || asked, measure, measures, empty: !filled, timeless: !!filled && filled.to - filled.from <= 1 };
}

/**
 * A range as the collector reads it, since this machine's clock may differ, and the part of it that has samples.
 * @param {Measure} measure
 * @param {string} selector
 * @param {{from: string | number, to: string | number}} range
 * @param {boolean} closely Otherwise the part is sought only to learn whether its samples have one time.
 */
export async function findSamples(measure, selector, range, closely = true) {
  const params = { ...measureParams(measure), selector };
  let series = await ask("series", { ...params, ...range });
  const asked = { from: series.from_ms, to: series.to_ms };
  /** @type {Span | undefined} */
  let filled;
  while (series.series.length) {
    const before = series.to_ms - series.from_ms;
    filled = filledPart(series);
    if (series.step_ms === 1 || filled.to - filled.from > (closely ? before / 2 : series.step_ms)) break;
    series = await ask("series", { ...params, ...filled, step: `${Math.ceil((filled.to - filled.from) / 120)}ms` });
  }
  return { asked, filled };
}

/**
 * The state that asks for a measure.
 * @param {Measure} measure
 */
export const measureState = (measure) => ({ event: measure.event, variant: variantOf(measure) });

/**
 * The state with another range, and without selections. Page and measure are named, since their defaults depend on the range.
 * @param {{from: string | number | null, to: string | number | null}} range
 * @param {string} page
 * @param {Scope} [scope]
 * @returns {import("./state.js").Patch}
 */
export function ranged(range, page, scope) {
  return { page, ...(scope && !scope.empty && measureState(scope.measure)), ...range, ...select(undefined), ...select(undefined, "base_") };
}

/** @param {Span[]} spans */
export const covering = (spans) => ({ from: Math.min(...spans.map(({ from }) => from)), to: Math.max(...spans.map(({ to }) => to)) });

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
