// The verdict of a comparison, and the functions that explain the change. Both come ready-made from the analysis.

import { keyOf } from "./calls.js";
import { button, element, table } from "./dom.js";
import { originText } from "./functions.js";
import { languageSwatch } from "./palette.js";
import { inUnit, percent, threeDigits } from "./units.js";

/** @import { Reading } from "./reading.js" */
/**
 * @typedef {{name: string, kind: string, file: string, line: number, self: number, total: number, origin: string, start_line: number, mine: boolean}} Row
 *
 * @typedef {object} Cause
 * @property {Row} function
 * @property {number} base_total
 * @property {number} base_share
 * @property {number} share
 * @property {number} base_rate
 * @property {number} rate
 * @property {number} excess
 * @property {string} verdict
 * @property {Row | null} [caller]
 * @property {Row | null} [callee]
 * @property {string} service
 *
 * @typedef {object} Verdict What the viewer uses of the API's `Comparison`.
 * @property {string} verdict
 * @property {string} summary
 * @property {Cause[]} causes
 * @property {string} per
 * @property {{duration_ms: number} | null} [base]
 * @property {{duration_ms: number} | null} [new]
 */

/** @typedef {(patch: import("./state.js").Patch) => void} Open Changes the state, and zooms to the function that is then selected. */

const FIRST_CAUSES = 5;

/** @param {string} verdict */
export const verdictBadge = (verdict, saving = false) => element("span", `badge ${verdict !== "real" ? "muted" : saving ? "shrank" : "grew"}`, verdict);

/** @param {string} path */
const lastPart = (path) => path.slice(path.lastIndexOf("/") + 1);

/**
 * @param {Cause} cause
 * @param {boolean} withService
 * @param {Open} open
 */
function causeCell({ function: func, caller, callee, service, verdict, excess }, withService, open) {
  // The analysis takes all of a module's frames with no name as one function.
  const patch = func.name === "[unnamed]" ? { search: `${func.origin}+0x`, function: null } : { search: null, function: keyOf(func) };
  const select = button(func.name, () => open({ ...patch, zoom: null }), { className: "link code", title: func.name });
  const facts = [
    lastPart(originText(func)),
    withService && service && `in ${service}`,
    caller && `called from ${caller.name}${caller.line ? ` (${lastPart(caller.file)}:${caller.line})` : ""}`,
    callee && `mostly in ${callee.name}`,
  ];
  const text = facts.filter(Boolean).join(" · ");
  const name = element("div", "name", languageSwatch(func.kind), select, verdictBadge(verdict, excess < 0));
  return element("td", "", element("div", "cause", name, element("span", { className: "muted", title: text }, text)));
}

/**
 * @param {Verdict} verdict
 * @param {Reading} reading
 * @param {Open} open
 */
export function causesPanel({ verdict, summary, causes, per }, { scale }, open) {
  const rated = per === "second" && scale.nanos > 0;
  const amount = (/** @type {number} */ value) => inUnit(value / scale.events, scale, "amount");
  const withService = new Set(causes.map(({ service }) => service)).size > 1;
  const rows = causes.map((cause, i) => {
    const [before, after] = rated ? [cause.base_rate, cause.rate].map(threeDigits) : [cause.base_total, cause.function.total].map(amount);
    const pairs = [[percent(cause.base_share), percent(cause.share)], [before, after]];
    // In a narrow window a cell breaks at its arrow alone.
    const cells = pairs.map((pair) => element("td", "number", pair.map((text) => text.replaceAll(" ", "\u00a0")).join("\u00a0→ ")));
    return element("tr", { hidden: i >= FIRST_CAUSES }, causeCell(cause, withService, open), ...cells);
  });
  const more = button(`Show ${causes.length - FIRST_CAUSES} more`, () => {
    for (const row of rows) row.hidden = false;
    rows[FIRST_CAUSES].querySelector("button")?.focus();
    more.remove();
  }, { className: "link more" });
  return [
    element("p", "finding", verdictBadge(verdict), element("strong", "", summary)),
    causes.length > 0 && table(["Cause", "Share", rated ? `In ${scale.rate}` : "Amount"], rows),
    causes.length > FIRST_CAUSES && more,
  ];
}
