// For wall time: the lines of the user's own code that spent it, with idle threads set aside.

import { ask } from "./api.js";
import { keyOf } from "./calls.js";
import { barCell, element, table } from "./dom.js";
import { linkRow } from "./links.js";
import { query } from "./range.js";
import { card } from "./section.js";
import { address } from "./state.js";
import { percent, timeSpan } from "./units.js";

const ROWS = 5;

/**
 * @param {import("./range.js").Scope} scope
 * @param {import("./profile.js").Part} part
 * @param {import("./api.js").Params} ownership
 */
export async function waits(scope, { selector, span }, ownership) {
  const { waits, total, idle_total } = await ask("top", { ...query(scope, selector, span), ...ownership, limit: ROWS });
  if (!total) return [];
  const rows = waits.map(({ place, state, call }) => {
    const name = element("a", { href: address({ function: keyOf(place) }), className: "link code", title: place.name }, place.name);
    const where = place.line ? `${place.file.split("/").pop()}:${place.line}` : place.origin;
    const facts = [where, state, call && `in ${call}`].filter(Boolean).join(" · ");
    const share = place.total / (total - idle_total);
    return linkRow(
      element("td", "", element("div", "name", name), element("div", "facts muted", facts)),
      element("td", "number", timeSpan(place.total)),
      barCell(percent(share), share),
    );
  });
  const aside = `${percent(idle_total / total)} of all is set aside, as threads that waited for work. The flame graph holds them too.`;
  const content = [rows.length > 0 && table(["Line", "Time", "Share"], rows), idle_total > 0 && element("p", "note muted", aside)];
  return [card([element("h2", "", "Where the time went")], ...content)];
}
