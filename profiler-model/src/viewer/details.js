// One function: its amounts, its time by source line, its callers and its callees.

import { button, element, table } from "./dom.js";
import { originText } from "./functions.js";
import { languageName, languageSwatch } from "./palette.js";
import { change } from "./state.js";
import { amountCells, functionCell, largestFirst } from "./table.js";
import { amountsTable } from "./tooltip.js";
import { sumAround, sumFunctions } from "./totals.js";
import { count } from "./units.js";

/** @import { Amounts, CallTree, Func } from "./calls.js" */
/** @import { Reading } from "./reading.js" */

const DETAIL_ROWS = 50;

/**
 * @param {Func} func
 * @param {object} sums
 * @param {CallTree} sums.tree As it is drawn, for callers and callees.
 * @param {CallTree} sums.counted As the table counts it.
 * @param {import("./totals.js").LineSum[]} sums.lines
 * @param {Reading} reading
 * @param {URLSearchParams} state
 */
export function functionDetails(func, { tree, counted, lines }, reading, state) {
  const [sum] = sumFunctions(counted.callsOf(func));
  const { callers, callees } = sumAround(tree, func);
  const namesakes = func.namesakes.flatMap((other) => (other === func ? [] : sumFunctions(tree.callsOf(other))));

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
    const body = largestFirst([...rows], "total", reading).slice(0, DETAIL_ROWS).map((row) =>
      element("tr", "", nameCell(row), ...columns.flatMap((column) => amountCells(row, column, reading, sum.total))),
    );
    const rest = rows.length > DETAIL_ROWS ? `And ${count(rows.length - DETAIL_ROWS)} smaller ones.` : !rows.length && "None.";
    return element("section", title.toLowerCase().replace(" ", "-"), table([title, ...headings], body), rest && element("p", "muted padded", rest));
  }

  const isFocus = tree.functions.named(state.get("focus")).includes(func);
  const hide = { hide: [...state.getAll("hide"), func.key], function: null, zoom: null, ...(isFocus && { focus: null }) };
  const actions = element(
    "div",
    "row",
    button("← All functions", () => change({ function: null }), { className: "link" }),
    element("span", "spacer"),
    button("Focus", () => change({ focus: func.key, zoom: null }), { title: "Keep only the stacks with this function, and start them at it" }),
    button("Hide", () => change(hide), { title: "Take this function out of every stack. Its own time goes to its callers" }),
  );
  const language = element("div", "muted origin", languageSwatch(func.kind), [languageName(func.kind), originText(func)].filter(Boolean).join(" · "));
  const absorbs = counted !== tree && sumFunctions(tree.callsOf(func)).some(({ self, baseSelf }) => self + baseSelf < sum.self + sum.baseSelf);
  const note = absorbs && element("p", "muted", "Self includes the native code that it calls.");
  return [
    element("div", "about", actions, element("h3", "code", func.name), language, amountsTable(sum, reading), note),
    list("Lines", lines, lineCell, ["self", "total"]),
    list("Callers", callers, (row) => functionCell(row, reading), ["total"]),
    list("Callees", callees, (row) => functionCell(row, reading), ["total"]),
    ...(namesakes.length ? [list("Same name", namesakes, (row) => functionCell(row, reading), ["total"])] : []),
  ];
}

/** @param {{file: string, line: number}} row */
function lineCell({ file, line }) {
  if (!file) return element("td", "muted", "No line information");
  const key = `${file}:${line}`;
  const cut = key.lastIndexOf("/") + 1;
  const parts = [element("span", "code", key.slice(cut)), element("span", "folder muted", key.slice(0, cut))];
  return element("td", { title: key }, element("div", "name", ...parts));
}
