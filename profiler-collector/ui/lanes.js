// A lane for each thread, coloured by state. Dragging along one selects that thread and that time.

import { ask } from "./api.js";
import { brush } from "./brush.js";
import { perStep, stackedBars, stateColour, swatchOf, timeAxis } from "./charts.js";
import { button, element, notice } from "./dom.js";
import { condition } from "./filters.js";
import { inSteps, select, selection, spanText } from "./range.js";
import { lengthOf, notesOf } from "./section.js";
import { change } from "./state.js";
import { count, percent, shorten } from "./units.js";

/** @import { Lane } from "./api.js" */

const LANES = 20;
const MOST_LANES = 500;

/**
 * The conditions that select a lane's thread.
 * @param {Lane} lane
 */
const threadOf = (lane) => /** @type {const} */ (["host", "process_pid", "thread_id"]).map((name) => condition(name, lane[name])).join(",");

/**
 * @param {import("./range.js").Scope} scope
 * @param {string} selector
 * @param {URLSearchParams} state
 */
export async function threadLanes(scope, selector, state) {
  const limit = Math.min(lengthOf(state, "lane_rows", LANES), MOST_LANES);
  const answer = await ask("threads", { ...inSteps(scope, selector, 120), limit });
  const { from_ms, to_ms, step_ms, lanes, more, notes } = answer;
  if (!lanes.length) return [notice("No threads here", ...notes.map((note) => element("p", "", note)))];
  const series = { ...answer, measure: scope.measure };
  const [chosen, selected] = [state.get("thread"), selection(state)];
  const hasHosts = lanes.some(({ host }) => host !== lanes[0].host);
  const shares = lanes.map(({ states }) => states.map(({ values }) => perStep(values, series).map((value) => value / step_ms / 1e6)));
  // Time fills a lane when the thread had all of it. Any other amount does at its highest.
  const isTime = scope.measure.unit === "nanoseconds";
  const full = isTime ? 1 : shares.flat(2).reduce((a, b) => Math.max(a, b));

  const rows = lanes.map((lane, i) => {
    const thread = threadOf(lane);
    const isChosen = thread === chosen;
    const title = `${lane.thread_name || "Thread"} ${lane.thread_id}`;
    const whose = [`${lane.process_name} ${lane.process_pid}`.trim(), hasHosts && lane.host].filter(Boolean).join(" · ");
    const name = button(shorten(title, 28), () => change({ thread: isChosen ? null : thread, zoom: null }), { className: "link", name: thread, title, ariaPressed: String(isChosen) });
    // Samples come at random times, so a step can get a little more than its length.
    const tops = shares[i][0].map((_, step) => Math.max(shares[i].reduce((sum, values) => sum + values[step], 0), full));
    const heights = shares[i].map((values) => values.map((value, step) => value / tops[step]));
    const layer = brush({
      series,
      rows: 1,
      name: `${title} ${whose}`,
      selected: !chosen || isChosen ? selected : undefined,
      choose: (span) => change({ ...select(span), thread: span ? thread : null, zoom: null }),
      describe: (step, span) => [
        element("strong", "", title),
        element("div", "muted", spanText(span)),
        ...lane.states.map(({ value, values }, rank) =>
          values[step] > 0 && element("div", "", swatchOf(stateColour(value)), `${isTime ? percent(heights[rank][step]) : count(values[step])} ${value}`),
        ),
      ],
    });
    const plot = element("div", "plot", stackedBars(heights, lane.states.map(({ value }) => stateColour(value))), layer);
    return element("div", isChosen ? "lane chosen" : "lane", element("div", "thread", name, element("span", { className: "muted", title: whose }, shorten(whose, 32))), plot);
  });
  const states = new Set(lanes.flatMap(({ states }) => states.map(({ value }) => value)));
  const legend = [...states].map((value) => element("span", "", swatchOf(stateColour(value)), value));
  const left = `${count(more)} more ${more > 1 ? "threads" : "thread"}`;
  const further = more > 0 && (limit < MOST_LANES ? button(`Show ${left}`, () => change({ lane_rows: limit * 3 }, true), { className: "link", name: "lanes" }) : `${left}: add a filter`);
  const span = { from: from_ms, to: from_ms + Math.ceil((to_ms - from_ms) / step_ms) * step_ms };
  return [
    element("div", "lanes", ...rows, element("div", "lane axis", timeAxis(span))),
    element("div", "row note muted", ...legend, element("span", "spacer"), further),
    ...notesOf(notes),
  ];
}
