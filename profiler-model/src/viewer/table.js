// The table of functions or of lines, and the cells that other tables share with it.

import { barCell, button, element, table, toggle } from "./dom.js";
import { distinction, originText, splitName } from "./functions.js";
import { languageSwatch } from "./palette.js";
import { isCode } from "./shaping.js";
import { change } from "./state.js";
import { count, inUnit } from "./units.js";

/** @import { Amounts, Func } from "./calls.js" */
/** @import { Reading } from "./reading.js" */
/** @typedef {"self" | "total"} Column */
/** @typedef {Amounts & {key: Func, file?: string, line?: number}} Sum Of a function, or of one of its lines. */

const TABLE_ROWS = 100;

/**
 * Sorts by a column or, in a comparison, by the size of its change.
 * @template {Amounts} T
 * @param {T[]} rows
 * @param {Column} column
 * @param {Reading} reading
 */
export function largestFirst(rows, column, { comparison }) {
  const base = column === "self" ? "baseSelf" : "baseTotal";
  const size = (/** @type {T} */ row) => (comparison ? Math.abs(comparison.change(row[column], row[base])) : row[column]);
  return rows.sort((a, b) => size(b) - size(a) || b.total - a.total);
}

/**
 * One cell or, in a comparison, three: the baseline, the comparison and the change.
 * @param {Amounts} row
 * @param {Column} column
 * @param {Reading} reading
 * @param {number} full The value that fills a cell's bar.
 */
export function amountCells(row, column, { scale, baseScale, comparison, unit, changeText }, full) {
  const [value, base] = column === "self" ? [row.self, row.baseSelf] : [row.total, row.baseTotal];
  const text = value ? inUnit(value, scale, unit) : "–";
  if (!comparison || !baseScale) return [barCell(text, value / full)];
  const trend = comparison.isNoise(value, base) ? "muted" : comparison.change(value, base) > 0 ? "grew" : "shrank";
  return [
    element("td", "number muted", base ? inUnit(base, baseScale, unit) : "–"),
    element("td", "number", text),
    element("td", `number ${trend}`, changeText(value, base)),
  ];
}

/**
 * A function's name, as a button that selects it.
 * @param {Sum} row
 * @param {Reading} reading
 */
export function functionCell({ key: func, total, baseTotal, file, line }, { comparison }) {
  const [scope, own] = splitName(func);
  const title = [func.name, file ? `${file}:${line}` : originText(func)].filter(Boolean).join("\n");
  const properties = { className: "link code function", name: `${func.key}\n${line ?? ""}`, onclick: () => change({ function: func.key }) };
  const select = element("button", properties, scope && element("span", "muted", scope), element("span", "", own));
  const place = file ? `${file.slice(file.lastIndexOf("/") + 1)}:${line}` : distinction(func);
  const fate = comparison && !comparison.isNoise(total, baseTotal) && (!baseTotal ? ["grew", "new"] : !total && ["shrank", "gone"]);
  const badge = fate && element("span", `badge ${fate[0]}`, fate[1]);
  return element("td", { title }, element("div", "name", languageSwatch(func.kind), select, badge, place && element("span", "place muted", place)));
}

/**
 * @param {Sum[]} sums
 * @param {Reading} reading
 * @param {URLSearchParams} state
 * @param {{searching: boolean, hasScripts: boolean, hasLines: boolean}} facts
 */
export function functionTable(sums, reading, state, { searching, hasScripts, hasLines }) {
  const column = (state.get("sort") ?? (reading.comparison ? "total" : "self")) === "total" ? "total" : "self";
  const asked = Math.floor(Number(state.get("rows")));
  const limit = asked > 0 ? asked : TABLE_ROWS;
  const found = sums.filter(({ key }) => (searching ? key.matched : isCode(key)));
  const { total } = reading.scale;
  const rows = largestFirst(found, column, reading).slice(0, limit).map((row) => {
    const columns = /** @type {Column[]} */ (reading.comparison ? [column] : ["self", "total"]);
    return element("tr", "", functionCell(row, reading), ...columns.flatMap((name) => amountCells(row, name, reading, total)));
  });
  const sorts = [
    toggle("Self", column === "self", () => change({ sort: "self" }), "Time in the function itself"),
    toggle("Total", column === "total", () => change({ sort: "total" }), "Time in the function and all that it calls"),
  ];
  const byLine = hasLines && state.has("lines");
  const headings = reading.comparison ? [element("span", "sorts", ...sorts), "Base", "Comp.", "Change"] : [byLine ? "Line" : "Function", ...sorts];
  const views = hasLines && element("div", "switch", toggle("Functions", !byLine, () => change({ lines: false })), toggle("Lines", byLine, () => change({ lines: true })));
  const all = state.has("all_frames");
  const depth = hasScripts && toggle("Native rows", all, () => change({ all_frames: !all }), "List native and kernel code by itself. Otherwise its time counts for the script that called it");
  const more = `Show more (${count(found.length - limit)} left)`;
  const none = state.has("only_mine") ? "None of your own code is here." : "No function is left.";
  return [
    (views || depth) && element("div", "row views", views, depth),
    table(headings, rows, "functions"),
    !found.length && element("p", "muted padded", searching ? "No function matches." : none),
    found.length > limit && element("p", "padded", button(more, () => change({ rows: limit * 3 }, true), { name: "more" })),
  ];
}
