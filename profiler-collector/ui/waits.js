// For wall time: the lines of the user's own code that spent it, and what they waited for, with idle threads set aside.

import { ask } from "./api.js";
import { keyOf } from "./calls.js";
import { barCell, element, table } from "./dom.js";
import { condition } from "./filters.js";
import { linkRow } from "./links.js";
import { query } from "./range.js";
import { card } from "./section.js";
import { address, readState } from "./state.js";
import { percent, timeSpan } from "./units.js";

const ROWS = 5;
/** Selects the time that was not spent running. */
export const WAITING = 'state!="running"';

/** @param {import("./api.js").WaitCause} cause */
export const causeText = ({ state, kind, target, reason }) => [...new Set([kind, target, reason])].filter(Boolean).join(" ") || state;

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
  const { waits, causes, total, idle_total } = await ask("top", { ...query(scope, selector, span), ...ownership, limit: ROWS });
  if (!total) return [];
  const rows = waits.map(({ place, call, ...cause }) => {
    const name = element("a", { href: address({ function: keyOf(place) }), className: "link code", title: place.name }, place.name);
    const where = place.line ? `${place.file.split("/").pop()}:${place.line}` : place.origin;
    const facts = [where, causeText({ ...cause, total: 0 }), call && `in ${call}`].filter(Boolean).join(" · ");
    const share = place.total / (total - idle_total);
    return linkRow(
      element("td", "", element("div", "name", name), element("div", "facts muted", facts)),
      element("td", "number", timeSpan(place.total)),
      barCell(percent(share), share),
    );
  });
  const aside = `${percent(idle_total / total)} of all is set aside, as ${scope.measure.quantity === "tasks" ? "tasks" : "threads"} that waited for work. The flame graph holds them too.`;
  const content = [rows.length > 0 && table(["Line", "Time", "Share"], rows), idle_total > 0 && element("p", "note muted", aside)];
  const isKnown = causes.some(({ kind, reason }) => kind || reason);
  const byCause = table(["Cause", "Time", "Share"], causes.map((cause) => causeRow(cause, total - idle_total)), "wait-causes");
  return [card([element("h2", "", "Where the time went")], ...content), isKnown && card([element("h2", "", "Waiting by cause")], byCause)];
}
