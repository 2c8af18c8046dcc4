// The endpoints of requests, as the collector ranks them, each a link to its graph.

import { ask } from "./api.js";
import { barCell, button, element, table } from "./dom.js";
import { condition } from "./filters.js";
import { linkRow } from "./links.js";
import { measureState } from "./range.js";
import { card, lengthOf } from "./section.js";
import { address, change } from "./state.js";
import { percent, timeSpan } from "./units.js";
import { causeText, WAITING } from "./waits.js";

const ROWS = 5;
const HEADINGS = new Map([["wall", "By waiting, of threads"], ["tasks", "By waiting, of tasks"]]);

/**
 * @param {import("./profile.js").Part} part
 * @param {URLSearchParams} state
 */
export async function endpoints({ selector, span }, state) {
  // An endpoint has CPU time and waiting, whichever of them the page is about.
  if (/\b(endpoint|http_route|span_name|trace_id|span_id|state|wait_\w+)(="|!=")/.test(selector)) return [];
  const limit = lengthOf(state, "endpoint_rows", ROWS);
  const { rankings } = await ask("endpoints", { selector, ...span, limit });
  if (!rankings.length) return [];
  const tables = rankings.map(({ measure, total, endpoints }) => {
    const rows = endpoints.map(({ service, label, name, total: time, cause }) => {
      const where = [...state.getAll("where"), condition(label, name), ...(measure.mode === "wall" ? [WAITING] : [])];
      const href = address({ ...measureState(measure), service: service || null, where, by: null, zoom: null, function: null });
      const facts = [!state.has("service") && service, cause && `${percent(cause.total / time)} ${causeText(cause)}`].filter(Boolean).join(" · ");
      const anchor = element("a", { href, className: "link code", title: name }, name);
      return linkRow(
        element("td", "", element("div", "name", anchor), facts && element("div", "facts muted", facts)),
        element("td", "number", timeSpan(time)),
        barCell(percent(time / total), time / total),
      );
    });
    return table([HEADINGS.get(measure.quantity) ?? "By CPU time", "Time", "Share"], rows, `by-${measure.quantity}`);
  });
  const more = rankings.some((it) => it.more > 0) && button("Show more", () => change({ endpoint_rows: limit * 4 }, true), { name: "more endpoints" });
  return [card([element("h2", "", "Endpoints"), element("span", "spacer"), more], element("div", "abreast", ...tables))];
}
