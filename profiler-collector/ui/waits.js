// For wall time: the lines of the user's own code that spent it, and what they waited for, with idle threads set aside.

import { ask } from "./api.js";
import { barCell, element, linkRow, table } from "./dom.js";
import { condition } from "./filters.js";
import { query } from "./range.js";
import { card } from "./section.js";
import { address, readState } from "./state.js";
import { percent, timeSpan } from "./units.js";
import { causeText, waitingLines } from "./waiting.js";

const ROWS = 5;
/** Selects the time that was not spent running. */
export const WAITING = 'state!="running"';

/**
 * A row whose link keeps only that cause.
 * @param {import("./api.js").WaitCause} cause
 * @param {number} busy
 */
function causeRow(cause, busy) {
  const labels = Object.entries({ state: cause.state, wait_kind: cause.kind, wait_target: cause.target, wait_reason: cause.reason });
  const others = readState().getAll("where").filter((text) => !labels.some(([name]) => text.startsWith(`${name}="`)));
  const href = address({ where: [...others, ...labels.filter(([, value]) => value).map(([name, value]) => condition(name, value))] });
  const name = element("a", { href, className: "link", title: causeText(cause) }, causeText(cause));
  return linkRow(element("td", "", element("div", "name", name)), element("td", "number", timeSpan(cause.total)), barCell(percent(cause.total / busy), cause.total / busy));
}

/**
 * @param {import("./range.js").Scope} scope
 * @param {import("./profile.js").Part} part
 * @param {import("./api.js").Params} ownership
 */
export async function waits(scope, { selector, span }, ownership) {
  const answer = await ask("top", { ...query(scope, selector, span), ...ownership, limit: ROWS });
  const { causes, total, idle_total } = answer;
  if (!total) return [];
  const isKnown = causes.some(({ kind, reason }) => kind || reason);
  const byCause = table(["Cause", "Time", "Share"], causes.map((cause) => causeRow(cause, total - idle_total)), "wait-causes");
  return [waitingLines(answer, scope.measure.quantity), isKnown && card([element("h2", "", "Waiting by cause")], byCause)];
}
