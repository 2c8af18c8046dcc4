// One function: its amounts, its time by source line, its callers and its callees.

import { button, element, table } from "./dom.js";
import { languageName, languageSwatch } from "./palette.js";
import { change } from "./state.js";
import { amountCells, functionCell, largestFirst } from "./table.js";
import { amountsTable } from "./tooltip.js";
import { sumAround } from "./totals.js";
import { count } from "./units.js";

/** @import { Amounts, CallTree, Func } from "./calls.js" */
/** @import { Reading } from "./viewer.js" */

const DETAIL_ROWS = 50;

/**
 * @param {CallTree} tree
 * @param {Amounts & {key: Func}} sum
 * @param {Reading} reading
 * @param {URLSearchParams} state
 */
export function functionDetails(tree, sum, reading, state) {
  const func = sum.key;
  const { lines, callers, callees } = sumAround(tree, func);

  /**
   * @template {Amounts} T
   * @param {string} title
   * @param {T[]} rows
   * @param {(row: T) => Node} nameCell
   * @param {import("./table.js").Column[]} columns
   */
  function list(title, rows, nameCell, columns) {
    if (reading.comparison) columns = ["total"];
    const headings = reading.comparison ? ["Base", "Comp.", "Change"] : columns.map((name) => (name === "self" ? "Self" : "Total"));
    const body = largestFirst(rows, "total", reading).slice(0, DETAIL_ROWS).map((row) =>
      element("tr", "", nameCell(row), ...columns.flatMap((column) => amountCells(row, column, reading, sum.total))),
    );
    const rest = rows.length > DETAIL_ROWS ? `And ${count(rows.length - DETAIL_ROWS)} smaller ones.` : !rows.length && "None.";
    return element("section", title.toLowerCase(), table([title, ...headings], body), rest && element("p", "muted padded", rest));
  }

  const hide = { hide: [...state.getAll("hide"), func.key], function: null, zoom: null, ...(state.get("focus") === func.key && { focus: null }) };
  const actions = element(
    "div",
    "row",
    button("← All functions", () => change({ function: null }), { className: "link" }),
    element("span", "spacer"),
    button("Focus", () => change({ focus: func.key, zoom: null }), { title: "Keep only the stacks with this function, and start them at it" }),
    button("Hide", () => change(hide), { title: "Take this function out of every stack. Its own time goes to its callers" }),
  );
  const language = element("div", "muted", languageSwatch(func.kind), languageName(func.kind));
  return [
    element("div", "about", actions, element("h3", "code", func.name), language, amountsTable(sum, reading)),
    list("Lines", lines, lineCell, ["self", "total"]),
    list("Callers", callers, (row) => functionCell(row, reading), ["total"]),
    list("Callees", callees, (row) => functionCell(row, reading), ["total"]),
  ];
}

/** @param {{key: string}} row */
function lineCell({ key }) {
  if (!key) return element("td", "muted", "No line information");
  const cut = key.lastIndexOf("/") + 1;
  const parts = [element("span", "code", key.slice(cut)), element("span", "folder muted", key.slice(0, cut))];
  return element("td", { title: key }, element("div", "name", ...parts));
}
