// Amounts in the units that people use.

/**
 * @typedef {object} Scale What the values of a profile mean.
 * @property {number} total
 * @property {number} nanos The time that a value of 1 stands for; 0 if values are not times.
 * @property {number} bytes The bytes that it stands for; 0 if values are not sizes.
 * @property {number} duration In nanoseconds; 0 if unknown, or if values are not sums over it.
 * @property {number} events The events that a value of 1 stands for.
 * @property {string} noun What is counted, if not time.
 * @property {string} rate What time divided by the duration counts.
 */

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en-US");

/** @param {number} value */
export function threeDigits(value) {
  if (value > 0 && value < 0.001) return "<0.001";
  return value >= 100 || value === 0 ? count(value) : value.toFixed(value >= 10 ? 1 : value >= 0.1 ? 2 : 3);
}

/** @param {number} share From 0 to 1. */
export function percent(share) {
  if (!(share > 0)) return "0%";
  if (share < 0.0001) return "<0.01%";
  return share >= 1 ? "100%" : `${Math.min(share * 100, 99.9).toFixed(share < 0.01 ? 2 : 1)}%`;
}

/** @param {number} difference Of two shares. */
export function points(difference) {
  const size = Math.abs(difference * 100).toFixed(1);
  return `${size === "0.0" ? "" : difference > 0 ? "+" : "−"}${size} pp`;
}

/** @param {number} ratio 0.12 is "+12%". */
export function signedPercent(ratio) {
  const size = count(Math.abs(ratio * 100));
  return `${size === "0" ? "" : ratio > 0 ? "+" : "−"}${size}%`;
}

const graphemes = new Intl.Segmenter();

/**
 * As a reader counts them: an emoji is one, however many code points it has.
 * @param {string} text
 */
export const characters = (text) => (/^[ -~]*$/.test(text) ? text.split("") : Array.from(graphemes.segment(text), ({ segment }) => segment));

/**
 * Cuts out the middle, since names that start alike often differ at the end.
 * @param {string} text
 * @param {number} letters
 */
export function shorten(text, letters) {
  const all = text.length > letters ? characters(text) : [];
  if (all.length <= letters) return text;
  const tail = Math.floor(letters / 2);
  return `${all.slice(0, letters - tail - 1).join("")}…${all.slice(all.length - tail).join("")}`;
}

/** @type {[number, string][]} */
const TIME_UNITS = [[86_400e9, "d"], [3600e9, "h"], [60e9, "min"], [1e9, "s"], [1e6, "ms"], [1e3, "µs"]];

/** @param {number} nanos */
export function timeSpan(nanos) {
  const [size, name] = TIME_UNITS.find(([size]) => nanos >= size * (size > 1e9 ? 2 : 1)) ?? [1e9, "s"];
  return `${threeDigits(nanos / size)} ${name}`;
}

const SIZE_UNITS = ["kB", "MB", "GB", "TB"];

/**
 * Scaled by 1,024, as pprof does.
 * @param {number} bytes
 */
export function byteSize(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes) / 10), SIZE_UNITS.length);
  return power >= 1 ? `${threeDigits(bytes / 1024 ** power)} ${SIZE_UNITS[power - 1]}` : `${count(bytes)} B`;
}

/**
 * What a time divided by its duration counts.
 * @param {string} quantity
 */
export const timeRateName = (quantity) => ({ cpu: "cores", wall: "threads", tasks: "tasks", waiting: "waiters" })[quantity] ?? "seconds per second";

/** @param {string} text */
export const capitalized = (text) => text.replace(/^./, (first) => first.toUpperCase());

/**
 * @param {import("./calls.js").Graph} graph
 * @param {number} duration
 * @returns {Scale}
 */
export function scaleOf(graph, duration) {
  const timed = graph.unit === "nanoseconds";
  return {
    total: graph.total,
    nanos: timed ? graph.scale : 0,
    bytes: graph.quantity === "bytes" ? graph.scale : 0,
    duration: graph.kind === "sum" ? duration : 0,
    events: graph.scale || 1,
    noun: !graph.scale ? "samples" : graph.quantity === "other" ? graph.unit : graph.event,
    rate: timeRateName(graph.quantity),
  };
}

/**
 * The units that make sense for a profile, as key and name.
 * @param {Scale} scale
 */
export function unitsOf(scale) {
  /** @type {[string, string][]} */
  const units = [["percent", "Percent"], ["amount", scale.nanos ? "Time" : scale.bytes ? "Bytes" : "Count"]];
  if (scale.nanos && scale.duration) units.push(["rate", capitalized(scale.rate)]);
  return units;
}

/**
 * @param {number} value
 * @param {Scale} scale
 * @param {string} unit One of `unitsOf(scale)`.
 */
export function inUnit(value, scale, unit) {
  if (unit === "rate") return threeDigits((value * scale.nanos) / scale.duration);
  if (unit === "amount" && scale.bytes) return byteSize(value * scale.bytes);
  if (unit === "amount") return scale.nanos ? timeSpan(value * scale.nanos) : count(value * scale.events);
  return percent(value / scale.total);
}

/**
 * A value in each of its units, with their names.
 * @param {number} value
 * @param {Scale} scale
 */
export function inAllUnits(value, scale) {
  /** @type {Record<string, string>} */
  const suffixes = { percent: "", amount: scale.nanos || scale.bytes ? "" : ` ${scale.noun}`, rate: ` ${scale.rate}` };
  return unitsOf(scale).map(([unit]) => inUnit(value, scale, unit) + suffixes[unit]);
}
