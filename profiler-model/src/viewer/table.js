// The table of functions, and the cells that other tables share with it.

import { isCode, splitName } from "./calls.js";
import { barCell, button, element, table, toggle } from "./dom.js";
import { languageSwatch } from "./palette.js";
import { change } from "./state.js";
import { count, inUnit, points } from "./units.js";

/** @import { Amounts, Func } from "./calls.js" */
/** @import { Reading } from "./viewer.js" */
/** @typedef {"self" | "total"} Column */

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
export function amountCells(row, column, { scale, baseScale, comparison, unit }, full) {
  const [value, base] = column === "self" ? [row.self, row.baseSelf] : [row.total, row.baseTotal];
  const text = value ? inUnit(value, scale, unit) : "–";
  if (!comparison || !baseScale) return [barCell(text, value / full)];
  const difference = comparison.change(value, base);
  const trend = comparison.isNoise(value, base) ? "muted" : difference > 0 ? "grew" : "shrank";
  return [
    element("td", "number muted", base ? inUnit(base, baseScale, unit) : "–"),
    element("td", "number", text),
    element("td", `number ${trend}`, points(difference)),
  ];
}

/**
 * A function's name, as a button that selects it.
 * @param {Amounts & {key: Func}} row
 * @param {Reading} reading
 */
export function functionCell({ key: func, total, baseTotal }, { comparison }) {
  const [scope, own] = splitName(func);
  const properties = { className: "link code function", title: func.name, onclick: () => change({ function: func.key }) };
  const select = element("button", properties, scope && element("span", "muted", scope), element("span", "", own));
  const fate = comparison && !comparison.isNoise(total, baseTotal) && (!baseTotal ? ["grew", "new"] : !total && ["shrank", "gone"]);
  const badge = fate && element("span", `badge ${fate[0]}`, fate[1]);
  return element("td", "", element("div", "name", languageSwatch(func.kind), select, badge));
}

/**
 * @param {(Amounts & {key: Func})[]} functions
 * @param {Reading} reading
 * @param {URLSearchParams} state
 */
export function functionTable(functions, reading, state) {
  const column = (state.get("sort") ?? (reading.comparison ? "total" : "self")) === "total" ? "total" : "self";
  const limit = Number(state.get("rows")) || TABLE_ROWS;
  const found = functions.filter(({ key }) => (state.get("search") ? key.matched : isCode(key)));
  const { total } = reading.scale;
  const rows = largestFirst(found, column, reading).slice(0, limit).map((row) => {
    const columns = /** @type {Column[]} */ (reading.comparison ? [column] : ["self", "total"]);
    return element("tr", "", functionCell(row, reading), ...columns.flatMap((name) => amountCells(row, name, reading, total)));
  });
  const sorts = [
    toggle("Self", column === "self", () => change({ sort: "self" }), "Time in the function itself"),
    toggle("Total", column === "total", () => change({ sort: "total" }), "Time in the function and all that it calls"),
  ];
  const headings = reading.comparison ? [element("span", "sorts", ...sorts), "Base", "Comp.", "Change"] : ["Function", ...sorts];
  const more = `Show more (${count(found.length - limit)} left)`;
  return [
    table(headings, rows, "functions"),
    !found.length && element("p", "muted padded", "No function matches."),
    found.length > limit && element("p", "padded", button(more, () => change({ rows: limit * 3 }, true), { name: "more" })),
  ];
}
