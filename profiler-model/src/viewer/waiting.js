// For wall time: the lines of the user's own code that spent it. They come ready-made from the analysis.

import { keyOf } from "./calls.js";
import { barCell, element, linkRow, table } from "./dom.js";
import { address } from "./state.js";
import { percent, timeSpan } from "./units.js";

/**
 * @typedef {Record<"state" | "kind" | "target" | "reason", string>} Awaited
 * @typedef {Awaited & {place: import("./causes.js").Row, call: string, holders: {stack: string}[]}} Wait
 * @typedef {{waits: Wait[], total: number, idle_total: number}} Waiting
 */

/** @param {Awaited} cause */
export const causeText = ({ state, kind, target, reason }) => [...new Set([kind, target, reason])].filter(Boolean).join(" ") || state;

/**
 * @param {Waiting} answer
 * @param {string} quantity
 */
export function waitingLines({ waits, total, idle_total }, quantity) {
  const rows = waits.map((wait) => {
    const { place, call, holders } = wait;
    const name = element("a", { href: address({ function: keyOf(place) }), className: "link code", title: place.name }, place.name);
    const where = place.line ? `${place.file.split("/").pop()}:${place.line}` : place.origin;
    const facts = [where, causeText(wait), call && `in ${call}`, holders[0] && `held by ${holders[0].stack}`].filter(Boolean).join(" · ");
    const share = place.total / (total - idle_total);
    return linkRow(
      element("td", "", element("div", "name", name), element("div", "facts muted", facts)),
      element("td", "number", timeSpan(place.total)),
      barCell(percent(share), share),
    );
  });
  const aside = `${percent(idle_total / total)} of all is set aside, as ${quantity === "tasks" ? "tasks" : "threads"} that waited for work. The flame graph holds them too.`;
  const content = [rows.length > 0 && table(["Line", "Time", "Share"], rows), idle_total > 0 && element("p", "note muted", aside)];
  return element("section", "card", element("div", "row heading", element("h2", "", "Where the time went")), ...content);
}
