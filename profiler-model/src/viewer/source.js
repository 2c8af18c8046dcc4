// A function's source text and machine instructions, each line with its cost.

import { element, fill, toggle } from "./dom.js";
import { change, readState } from "./state.js";
import { inUnit, shorten } from "./units.js";

/** @import { Func } from "./calls.js" */
/** @import { LineSum } from "./totals.js" */
/** @import { Reading } from "./reading.js" */
/**
 * @typedef {{file: string, found_in: string, warning: string, lines: {line: number, text: string}[]}} SourceFile
 * @typedef {{offset: number, text: string, line: number, self: number, total: number}} Instruction
 * @typedef {{files: SourceFile[], instructions?: Instruction[], notes?: string[]}} Source What the panel uses of the API's `SourceAnswer`.
 * @typedef {(func: Func, lines: LineSum[]) => Promise<Source>} FindSource
 * @typedef {{place: string, text: string, self: number, total: number, gap?: boolean}} Listed A row of a listing.
 */

/** A minified file may be one line. */
const LINE_LETTERS = 400;
/** Lines that an HTML file shows before and after each sampled one. */
const CONTEXT_LINES = 8;

/**
 * Finds source in the whole files that an HTML file holds.
 * @param {Record<string, {text: string, found_in: string, warning: string}>} texts By file name.
 * @returns {FindSource}
 */
export function embeddedSource(texts) {
  return async (_, sums) => {
    const names = new Set(sums.map(({ file }) => file).filter((file) => Object.hasOwn(texts, file)));
    const files = [...names].map((file) => {
      const { text, found_in, warning } = texts[file];
      const sampled = sums.filter((sum) => sum.file === file && sum.total > 0);
      const near = new Set(sampled.flatMap(({ line }) => Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, i) => line - CONTEXT_LINES + i)));
      const all = text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : [];
      return { file, found_in, warning, lines: all.flatMap((text, i) => (near.has(i + 1) ? [{ line: i + 1, text }] : [])) };
    });
    return { files };
  };
}

/**
 * @param {string[]} headings Of the place and of the text.
 * @param {Listed[]} rows
 * @param {number} hottest The total that fills a bar.
 * @param {Reading} reading
 */
function listing([place, content], rows, hottest, { scale, unit }) {
  const amount = (/** @type {number} */ value) => element("td", "number", value > 0 && inUnit(value, scale, unit));
  const body = rows.map((row) => {
    const text = element("td", "text", shorten(row.text, LINE_LETTERS));
    text.style.setProperty("--share", `${(row.total / (hottest || 1)) * 100}%`);
    const marks = [row.gap && "gap", row.total > 0 && "sampled", row.total > 0 && row.total === hottest && "hottest"];
    return element("tr", marks.filter(Boolean).join(" "), amount(row.self), amount(row.total), element("td", "number muted", row.place), text);
  });
  const head = element("tr", "", ...["Self", "Total", place].map((text) => element("th", "number", text)), element("th", "", content));
  return element("table", "listing code", element("thead", "", head), element("tbody", "", ...body));
}

/** @param {{total: number}[]} rows */
const largestTotal = (rows) => rows.reduce((most, { total }) => Math.max(most, total), 0);

/**
 * The amounts are the viewer's own, so that they follow Focus and Hide as its tables do.
 * @param {SourceFile} file
 * @param {LineSum[]} sums
 * @param {Reading} reading
 */
function fileListing({ file, found_in, warning, lines }, sums, reading) {
  const costs = new Map(sums.filter((sum) => sum.file === file && sum.total > 0).map((sum) => [sum.line, sum]));
  const texts = new Map(lines.map(({ line, text }) => [line, text]));
  const numbers = [...new Set([...texts.keys(), ...costs.keys()])].sort((a, b) => a - b);
  const rows = numbers.map((line, i) => {
    const { self = 0, total = 0 } = costs.get(line) ?? {};
    return { place: String(line), text: texts.get(line) ?? "", self, total, gap: i > 0 && numbers[i - 1] < line - 1 };
  });
  const read = found_in && found_in !== file && `, read from ${found_in}`;
  return {
    warning: warning && element("p", "warning", warning),
    table: found_in && listing(["Line", file + (read || "")], rows, largestTotal(sums.filter((sum) => sum.file)), reading),
  };
}

/**
 * @param {Instruction[]} instructions Their amounts are in the measure's unit, and not in the graph's.
 * @param {Reading} reading
 */
function instructionListing(instructions, reading) {
  const { events } = reading.scale;
  const rows = instructions.map(({ offset, text, line, self, total }, i) => ({
    place: offset.toString(16),
    text: line && line !== instructions[i - 1]?.line ? `${text.padEnd(48)} ; line ${line}` : text,
    self: self / events,
    total: total / events,
  }));
  return listing(["Offset", "Instruction"], rows, largestTotal(rows), reading);
}

export class SourcePanel {
  element = element("section", { className: "source", ariaLabel: "Source", hidden: true });
  #turn = 0;

  /**
   * @param {Promise<Source> | undefined} asked Nothing closes the panel.
   * @param {LineSum[]} sums
   * @param {Reading} reading
   */
  async show(asked, sums, reading) {
    const turn = ++this.#turn;
    this.element.ariaBusy = asked ? "true" : null;
    /** @type {Source | undefined} */
    const source = asked && (await asked.catch((error) => ({ files: [], notes: [`The source could not be loaded. ${error.message}`] })));
    if (turn !== this.#turn) return;
    this.element.ariaBusy = null;
    const { files = [], instructions = [], notes = [] } = source ?? {};
    const parts = files.map((file) => fileListing(file, sums, reading));
    const texts = parts.flatMap(({ table }) => (table ? [table] : []));
    const machine = instructions.length > 0 && (readState().has("instructions") || !texts.length);
    const tables = machine ? [instructionListing(instructions, reading)] : texts;
    const views = [toggle("Source", !machine, () => change({ instructions: false })), toggle("Instructions", machine, () => change({ instructions: true }))];
    const warnings = [...parts.flatMap(({ warning }) => (warning ? [warning] : [])), ...notes.map((note) => element("p", "warning", note))];
    const scroller = element("div", { className: "scroller", tabIndex: 0, role: "group", ariaLabel: "Listing" }, ...tables);
    fill(
      this.element,
      instructions.length > 0 && texts.length > 0 && element("div", "switch", ...views),
      reading.comparison && tables.length > 0 && element("p", "muted", "The text and the amounts are those of the comparison, not of the baseline."),
      ...warnings,
      tables.length > 0 && scroller,
    );
    this.element.hidden = !tables.length && !warnings.length;
    const hottest = scroller.querySelector(".hottest");
    if (hottest) scroller.scrollTop = hottest.getBoundingClientRect().top - scroller.getBoundingClientRect().top - scroller.clientHeight / 2;
  }
}
