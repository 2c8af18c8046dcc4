// For a level, such as memory: what grew, the stacks that only ever grow, and OOM kills.

import { ask } from "./api.js";
import { keyOf } from "./calls.js";
import { rateText, sparkline } from "./charts.js";
import { element, table } from "./dom.js";
import { condition } from "./filters.js";
import { linkRow, pageAddress, serviceText } from "./links.js";
import { clock, measureState, query, SECOND, spanText } from "./range.js";
import { card, notesOf } from "./section.js";
import { address, readState } from "./state.js";
import { byteSize } from "./units.js";

/** @import { Measure, OomKill, Row, Series, Trend } from "./api.js" */
/** @import { Part } from "./profile.js" */
/** @import { Scope } from "./range.js" */

const ROWS = 5;
const CALLERS = 3;
const FIRST_TOUCH = "Bytes count by who first touched each page, not who holds it now: allocators reuse pages.";
/** Selects the last snapshot of a process that was killed. */
export const KILLED = 'oom_kill="true"';

/** @param {Measure} measure */
export const isMemory = ({ kind, quantity }) => kind === "level" && quantity === "bytes";

/** @param {Row} row */
const whereOf = ({ file, line, origin }) => (line ? `${file.split("/").pop()}:${line}` : origin);

/**
 * The cards of what grew between the ends of a part, and of what only ever grew.
 * @param {Scope} scope
 * @param {Part} part
 * @param {import("./api.js").Params} ownership
 * @param {boolean} isOverview
 */
export async function trends(scope, { selector, span }, ownership, isOverview) {
  const { measure } = scope;
  const answer = await ask("growth", { ...query(scope, selector, span), ...ownership, limit: ROWS });
  if (!answer.total && !answer.base_total) return [];
  const amount = (/** @type {number} */ value) => rateText(value, measure);

  /** @param {Trend} trend */
  function row({ service, place, callers, base_total, total, values }) {
    const href = isOverview ? pageAddress({ page: "profile", service, function: keyOf(place) }) : address({ function: keyOf(place) });
    const name = element("a", { href, className: "link code", title: place.name }, place.name);
    const path = [whereOf(place), ...callers.slice(0, CALLERS).map((caller) => caller.name)].filter(Boolean).join(" ‹ ");
    const facts = [!readState().has("service") && service, path].filter(Boolean).join(" · ");
    return linkRow(
      element("td", "", element("div", "name", name), element("div", "facts muted", facts)),
      element("td", "", sparkline(values, { ...answer, step_ms: 1 }, 0)),
      element("td", "number grew", `+${amount(total - base_total)}`),
      element("td", "number muted", amount(total)),
    );
  }
  /** @type {(subject: string, list: Trend[], none: string) => HTMLElement} */
  const listing = (subject, list, none) => (list.length ? table([subject, "Trend", "Grew", "To"], list.map(row), "trend") : element("p", "note muted", none));
  const whole = element("span", { className: "muted", title: spanText({ from: answer.from_ms, to: answer.to_ms }) }, `${amount(answer.base_total)} → ${amount(answer.total)} in all`);
  const notes = notesOf([...(measure.event.startsWith("resident:") ? [FIRST_TOUCH] : []), ...answer.notes]);
  const cards = [
    card([element("h2", "", "What grew"), whole], listing("Line", answer.lines, "No line grew."), ...notes),
    card([element("h2", "", "Only ever grows")], listing("Stack", answer.steady, "No stack rose all through these times.")),
  ];
  cards.forEach((it, i) => it.classList.add(i ? "steady" : "gained"));
  return cards;
}

/**
 * @param {Scope} scope
 * @param {string} selector
 */
export const askKills = async (scope, selector) => (isMemory(scope.measure) ? ask("oom_kills", { selector, ...scope.span }) : undefined);

/**
 * The page of that process, with its last snapshot as the graph.
 * @param {OomKill} kill
 * @param {Measure} measure
 */
const lastProfile = ({ service, host, process_pid }, measure) =>
  pageAddress({ page: "profile", ...measureState(measure), service, where: [condition("host", host), condition("process_pid", process_pid)], killed: true });

/** @param {OomKill} kill */
const limitText = ({ limit }) => (limit ? byteSize(limit) : "none");

/**
 * Puts a mark on a timeline for each kill.
 * @param {HTMLElement} chart
 * @param {Series} series What it shows.
 * @param {Awaited<ReturnType<typeof askKills>>} answer
 */
export function withKills(chart, { from_ms, to_ms, step_ms }, answer) {
  if (!answer?.kills.length) return chart;
  const width = Math.ceil((to_ms - from_ms) / step_ms) * step_ms;
  const marks = answer.kills.map((kill) => {
    const title = `OOM kill of ${kill.process_name || kill.service} after ${clock(kill.time_ms, SECOND)}. Limit: ${limitText(kill)}. Show its last profile`;
    const mark = element("a", { href: lastProfile(kill, answer.measure), className: "kill", title, ariaLabel: title }, element("span", "", "OOM"));
    mark.style.left = `${((kill.time_ms - from_ms) / width) * 100}%`;
    return mark;
  });
  chart.querySelector(".plot")?.append(element("div", "marks", ...marks));
  return chart;
}

/** @param {Awaited<ReturnType<typeof askKills>>} answer */
export function killsCard(answer) {
  if (!answer?.kills.length) return [];
  const rows = answer.kills.slice(0, ROWS).map((kill) => {
    const name = element("a", { href: lastProfile(kill, answer.measure), className: "link", title: "Show its last profile" }, serviceText(kill.service));
    const facts = [clock(kill.time_ms, SECOND, true), kill.host, `${kill.process_name} ${kill.process_pid}`.trim()].filter(Boolean).join(" · ");
    return linkRow(
      element("td", "", element("div", "name", name), element("div", "facts muted", facts)),
      element("td", "number", byteSize(kill.total)),
      element("td", "number", limitText(kill)),
    );
  });
  const earlier = answer.kills.length - rows.length + answer.more;
  const heading = [element("h2", "", "OOM kills"), earlier > 0 && element("span", "muted", `and ${earlier} earlier`)];
  return [card(heading, table(["Last snapshot", "Held", "Limit"], rows, "kills"))];
}
