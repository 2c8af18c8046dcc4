// The page of one service, or of all: its timeline, heat map or threads, a breakdown and the viewer.

import { ask } from "./api.js";
import { breakdown, breakdownLabel } from "./breakdown.js";
import { MOST_SERIES, rateName, timeline } from "./charts.js";
import { button, element, toggle } from "./dom.js";
import { filterControls, selectorOf, serviceChoice } from "./filters.js";
import { heatMap, heatSpan } from "./heatmap.js";
import { threadLanes } from "./lanes.js";
import { ownershipOf, ProfileSection } from "./profile.js";
import { askSeries, query, ranged, select, selection, spanText } from "./range.js";
import { refill, Section } from "./section.js";
import { change } from "./state.js";
import { waits } from "./waits.js";

/** @import { Scope, Span } from "./range.js" */
/** @typedef {"timeline" | "heat" | "lanes"} View */

/** @type {Record<View, string>} */
const VIEW_NAMES = { timeline: "Timeline", heat: "Heat map", lanes: "Threads" };

/**
 * Snapshots have no pattern in time, and waits none within a second.
 * @param {Scope} scope
 * @returns {View[]}
 */
function viewsOf({ measure, timeless }) {
  if (timeless || measure.kind !== "sum") return ["timeline"];
  return measure.mode === "wall" ? ["timeline", "lanes"] : ["timeline", "heat", "lanes"];
}

export class ServicePage {
  #title = new Section("row title");
  #heading = element("div", "row heading");
  #chart = new Section();
  #breakdown = new Section("breakdown");
  #when = element("div", "when", this.#heading, this.#chart.element);
  #waits = new Section("waits");
  #profile = new ProfileSection();
  element = element("main", "", this.#title.element, element("section", "card explore", this.#when, this.#breakdown.element), this.#waits.element, this.#profile.element);
  /** @type {Span | undefined} What the heat map has, so that a selection on it does not move it. */
  #heated;

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const selector = selectorOf(state);
    const selected = selection(state);
    const views = viewsOf(scope);
    const view = views.find((name) => state.has(name)) ?? "timeline";
    const thread = view === "lanes" ? state.get("thread") : null;
    const part = { selector: thread ? `{${[thread, selector.slice(1, -1)].filter(Boolean)}}` : selector, span: selected ?? scope.span };
    this.#title.load([scope, selector], async () => [await serviceChoice(scope, state.get("service")), ...(await filterControls(scope, state))]);
    this.#profile.show(scope, part);
    this.#waits.element.hidden = scope.measure.mode !== "wall";
    // Its links keep the rest of the state.
    if (!this.#waits.element.hidden) this.#waits.load([scope, String(state)], () => waits(scope, part, ownershipOf(state)));

    const labels = async () => (await ask("labels", query(scope, selectorOf(state, null)))).names;
    const stacked = async () => askSeries(scope, selector, 180, { by: breakdownLabel(await labels(), state), limit: MOST_SERIES });
    const inputs = [scope, selector, part, view, state.get("by")];
    this.#breakdown.load(inputs, async () => {
      const drawn = view === "timeline" ? (await stacked()).series.map(({ value }) => value) : undefined;
      return [await breakdown(scope, state, part, await labels(), drawn)];
    });

    this.#when.hidden = scope.timeless;
    if (scope.timeless) return;
    const choose = (/** @type {Span | undefined} */ span) => change(select(span));
    const heated = (this.#heated = view === "heat" ? heatSpan(scope.span, selected, this.#heated) : undefined);
    this.#chart.load([inputs, state.get("lane_rows")], async () => {
      if (view === "lanes") return threadLanes(scope, selector, state);
      return [heated ? await heatMap(scope, { selector, span: heated }, selected, choose) : timeline(await stacked(), scope.measure, selected, choose)];
    });

    const hint = {
      timeline: `In ${rateName(scope.measure)}. Drag to select a range.`,
      heat: "Each column is one second. Drag over a patch to see its profile.",
      lanes: "Drag along a thread, or click its name, to see its profile.",
    }[view];
    const chosen = [selected && spanText(selected), thread && `thread ${/thread_id="(.*)"$/.exec(thread)?.[1] ?? ""}`].filter(Boolean).join(", ");
    const switches = views.map((name) => toggle(VIEW_NAMES[name], name === view, () => change({ heat: name === "heat", lanes: name === "lanes", thread: null })));
    refill(
      this.#heading,
      views.length > 1 && element("div", "switch", ...switches),
      element("span", chosen ? "" : "muted", chosen ? `Selected ${chosen}` : hint),
      element("span", "spacer"),
      selected && button("Zoom in", () => change(ranged(selected, "profile", scope)), { title: "Make the selection the page's range" }),
      chosen && button("Clear", () => {
        change({ ...select(undefined), thread: null });
        /** @type {HTMLElement | null} */ (this.#chart.element.querySelector(".brush"))?.focus({ preventScroll: true });
      }),
    );
  }
}
