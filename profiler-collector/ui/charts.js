// Totals over time: the timeline, sparklines and their axes.

import { brush } from "./brush.js";
import { element, shape } from "./dom.js";
import { clock, spanText, stepFor } from "./range.js";
import { byteSize, shorten, threeDigits, timeRateName, timeSpan } from "./units.js";

/** @import { Measure, Series } from "./api.js" */
/** @import { Span } from "./range.js" */

/** Okabe and Ito's colours, and grey for all the rest. */
const COLOURS = ["#ee8a32", "#56b4e9", "#009e73", "#cc79a7", "#0072b2", "#d9c827"];
const REST = "#8b909a";
export const MOST_SERIES = COLOURS.length;

/** @param {number} rank */
const seriesColour = (rank) => COLOURS[rank] ?? REST;

/** Sleep is the palest, since most threads do little else. */
const STATE_COLOURS = new Map([["running", "#ee8a32"], ["runnable", "#cc79a7"], ["io", "#0072b2"], ["sleeping", "#a9d7f2"]]);

/** @param {string} state */
export const stateColour = (state) => STATE_COLOURS.get(state) ?? REST;

/**
 * Gives the colour of a value among those that are drawn: by its rank or, for threads' states, always the same.
 * @param {string[]} values
 * @returns {(value: string) => string}
 */
export function colouring(values) {
  return values.every((value) => STATE_COLOURS.has(value)) ? stateColour : (value) => seriesColour(values.indexOf(value));
}

/** @param {string} value */
export const valueText = (value) => value || "(none)";

/**
 * What charts show: a sum as a rate, and any other kind as it is.
 * @param {Measure} measure
 */
export function rateName({ kind, unit, quantity }) {
  if (kind === "sum") return unit === "nanoseconds" ? timeRateName(quantity) : quantity === "bytes" ? "bytes per second" : "per second";
  const name = quantity === "waiting" ? "waiting" : unit === "nanoseconds" ? "time" : unit;
  return kind === "level" ? name : `${name} so far`;
}

/**
 * An amount in `rateName(measure)`.
 * @param {number} amount
 * @param {Span} span
 * @param {Measure} measure
 */
export const rate = (amount, { from, to }, { kind, unit }) => (kind === "sum" ? amount / (to - from) / (unit === "nanoseconds" ? 1e6 : 1e-3) : amount);

/**
 * A rate with its unit, if it is a size or a time.
 * @param {number} value
 * @param {Measure} measure
 */
function withUnit(value, { kind, unit }) {
  if (unit === "bytes") return byteSize(value) + (kind === "sum" ? "/s" : "");
  return unit === "nanoseconds" && kind !== "sum" ? timeSpan(value) : undefined;
}

/**
 * A rate under a heading that has its name.
 * @param {number} value
 * @param {Measure} measure
 */
export const rateText = (value, measure) => withUnit(value, measure) ?? threeDigits(value);

/**
 * A rate that stands alone.
 * @param {number} value
 * @param {Measure} measure
 */
export const namedRate = (value, measure) => withUnit(value, measure) ?? `${threeDigits(value)} ${measure.kind === "sum" ? rateName(measure) : measure.event}`;

/**
 * Each step's rate. The last step of a sum may be short, and is not blown up beyond twice its amount.
 * @param {number[]} values
 * @param {Pick<Series, "from_ms" | "to_ms" | "step_ms" | "measure">} series
 */
export function perStep(values, { from_ms, to_ms, step_ms, measure }) {
  if (measure.kind !== "sum") return values;
  return values.map((value, i) => value / Math.max(Math.min((to_ms - from_ms) / step_ms - i, 1), 0.5));
}

/**
 * @param {number} width
 * @param {number} height
 * @param {Node[]} shapes
 */
const stretched = (width, height, shapes) =>
  shape("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" }, ...shapes);

/**
 * @param {number[]} values
 * @param {Parameters<typeof perStep>[1]} series
 * @param {number} rank
 */
export function sparkline(values, series, rank) {
  const heights = perStep(values, series);
  const most = Math.max(...heights, 1);
  const points = heights.map((height, x) => `${x},${(1.05 - height / most).toFixed(3)}`).join(" ");
  const last = Math.max(values.length - 1, 1);
  const outlines = [shape("polygon", { points: `0,1.05 ${points} ${last},1.05` }), shape("polyline", { points })];
  return element("div", "sparkline", stretched(last, 1.1, [shape("g", { color: seriesColour(rank) }, ...outlines)]));
}

/** @param {Span} span What its width covers. */
export function timeAxis(span) {
  const step = stepFor(span, 6);
  const offset = new Date(span.from).getTimezoneOffset() * 60_000;
  const ticks = [];
  for (let time = Math.ceil((span.from - offset) / step) * step + offset; time < span.to; time += step) {
    const share = (time - span.from) / (span.to - span.from);
    const tick = element("span", "", clock(time, step));
    tick.style.left = `${share * 100}%`;
    if (share > 0.03 && share < 0.96) ticks.push(tick);
  }
  return element("div", "x-axis", ...ticks);
}

/**
 * A plot between its axes.
 * @param {Span} span What the plot's width covers.
 * @param {string[]} heights From the top down.
 * @param {Node[]} layers
 */
export function withAxes(span, heights, ...layers) {
  const labels = heights.map((text) => element("span", "", text));
  return element("div", "chart", element("div", "y-axis", ...labels), element("div", "plot", ...layers), timeAxis(span));
}

/**
 * @param {number[][]} layers From the bottom up, each step as a share of the height: SVG has too little precision for a count of bytes.
 * @param {string[]} colours
 */
export function stackedBars(layers, colours) {
  const stacked = layers[0]?.map(() => 0) ?? [];
  const bars = layers.map((heights, rank) => {
    const outlines = heights.map((height, x) => (height ? `M${x + 0.06} ${(stacked[x] += height)}h.88v${-height}h-.88z` : ""));
    return shape("path", { d: outlines.join(""), fill: colours[rank] });
  });
  return stretched(stacked.length, 1, [shape("g", { transform: "translate(0 1) scale(1 -1)" }, ...bars)]);
}

/**
 * Stacked bars, on which a range can be dragged.
 * @param {Series} series
 * @param {Measure} measure
 * @param {Span | undefined} selected
 * @param {(span: Span | undefined) => void} choose
 */
export function timeline(series, measure, selected, choose) {
  const { from_ms, to_ms, step_ms } = series;
  const steps = Math.ceil((to_ms - from_ms) / step_ms);
  const lines = [...series.series, ...(series.other.length ? [{ value: "Others", values: series.other }] : [])];
  const rates = lines.map(({ values }) => perStep(values, series).map((value) => rate(value, { from: 0, to: step_ms }, measure)));
  const sums = Array.from({ length: steps }, (_, x) => rates.reduce((sum, heights) => sum + heights[x], 0));
  const most = Math.max(...sums) || 1;
  const size = measure.unit === "bytes" ? 1024 ** Math.max(Math.floor(Math.log2(most) / 10), 0) : 1;
  const top = size * roundUp(most / size);
  const drawn = series.series.map(({ value }) => value);
  const colours = [...drawn.map(colouring(drawn)), REST];
  const plot = stackedBars(rates.map((heights) => heights.map((height) => height / top)), colours);

  /** @type {import("./brush.js").Grid["describe"]} */
  const describe = (step, span) => [
    element("strong", "", namedRate(sums[step], measure)),
    element("div", "muted", spanText(span)),
    ...lines.map(({ value }, rank) => lines.length > 1 && rates[rank][step] > 0 && element("div", "", swatchOf(colours[rank]), `${rateText(rates[rank][step], measure)} ${shorten(valueText(value), 60)}`)),
  ];
  const heights = [top, top / 2, 0].map((height) => withUnit(height, measure) ?? height.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 }));
  return withAxes({ from: from_ms, to: from_ms + steps * step_ms }, heights, plot, brush({ series, rows: 1, describe, selected, choose }));
}

/** @param {string} colour */
export function swatchOf(colour) {
  const swatch = element("span", "swatch");
  swatch.style.background = colour;
  return swatch;
}

/** @param {number} value */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 6, 8].find((factor) => factor * power >= value) ?? 10);
}
