// The page of one service, or of all: its timeline, heat map or threads, a breakdown and the viewer.

import { ask } from "./api.js";
import { breakdown, breakdownLabel } from "./breakdown.js";
import { MOST_SERIES, rateName, timeline } from "./charts.js";
import { button, element, toggle } from "./dom.js";
import { endpoints } from "./endpoints.js";
import { filterControls, selectorOf, serviceChoice, traceField } from "./filters.js";
import { heatMap, heatSpan } from "./heatmap.js";
import { threadLanes } from "./lanes.js";
import { askKills, isMemory, KILLED, killsCard, trends, withKills } from "./memory.js";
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
 * Snapshots have no pattern in time, waits none within a second, and tasks no thread.
 * @param {Scope} scope
 * @returns {View[]}
 */
function viewsOf({ measure, timeless }) {
  if (timeless || measure.kind !== "sum" || measure.quantity === "tasks") return ["timeline"];
  return measure.mode === "wall" ? ["timeline", "lanes"] : ["timeline", "heat", "lanes"];
}

export class ServicePage {
  #title = new Section("row title");
  #heading = element("div", "row heading");
  #chart = new Section();
  #breakdown = new Section("breakdown");
  #when = element("div", "when", this.#heading, this.#chart.element);
  #endpoints = new Section("endpoints");
  #waits = new Section("waits abreast");
  #kills = new Section("killed");
  #trends = new Section("levels abreast");
  #profile = new ProfileSection();
  #answers = [this.#endpoints, this.#waits, this.#kills, this.#trends].map((section) => section.element);
  element = element("main", "", this.#title.element, element("section", "card explore", this.#when, this.#breakdown.element), ...this.#answers, this.#profile.element);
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
    const isKilled = state.has("killed") && isMemory(scope.measure);
    const part = { selector: `{${[thread, isKilled && KILLED, selector.slice(1, -1)].filter(Boolean)}}`, span: selected ?? scope.span };
    const isTime = scope.measure.kind === "sum" && scope.measure.quantity !== "bytes";
    this.#title.load([scope, selector], async () => [
      await serviceChoice(scope, state.get("service")),
      ...(await filterControls(scope, state)),
      ...(isTime ? [element("span", "spacer"), traceField()] : []),
    ]);
    this.#profile.show(scope, part);
    /** @type {(section: Section, applies: boolean, make: Parameters<Section["load"]>[1]) => void} */
    const offer = (section, applies, make) => {
      section.element.hidden = !applies;
      // Its links keep the rest of the state.
      if (applies) section.load([scope, String(state)], make);
    };
    offer(this.#endpoints, isTime, () => endpoints(part, state));
    offer(this.#waits, scope.measure.mode === "wall", () => waits(scope, part, ownershipOf(state)));
    offer(this.#kills, isMemory(scope.measure), async () => killsCard(await askKills(scope, selector)));
    offer(this.#trends, scope.measure.kind === "level" && !scope.timeless, () => trends(scope, { ...part, selector }, ownershipOf(state), false));
    this.#trends.element.classList.toggle("last", isKilled);

    const labels = async () => (await ask("labels", query(scope, selectorOf(state, null)))).names;
    const stacked = async () => askSeries(scope, selector, 180, { by: breakdownLabel(await labels(), state), limit: MOST_SERIES });
    const inputs = [scope, selector, part, view, state.get("by")];
    this.#breakdown.load(inputs, async () => {
      const drawn = view === "timeline" ? (await stacked()).series.map(({ value }) => value) : undefined;
      return [await breakdown(scope, state, part, await labels(), drawn)];
    });

    this.#when.hidden = scope.timeless;
    if (scope.timeless) return;
    const choose = (/** @type {Span | undefined} */ span) => change({ ...select(span), killed: null });
    const heated = (this.#heated = view === "heat" ? heatSpan(scope.span, selected, this.#heated) : undefined);
    this.#chart.load([inputs, state.get("lane_rows")], async () => {
      if (view === "lanes") return threadLanes(scope, selector, state);
      if (heated) return [await heatMap(scope, { selector, span: heated }, selected, choose)];
      const [series, kills] = await Promise.all([stacked(), askKills(scope, selector)]);
      return [withKills(timeline(series, scope.measure, selected, choose), series, kills)];
    });

    const hint = {
      timeline: `In ${rateName(scope.measure)}. Drag to ${scope.measure.kind === "level" ? "see what grew between two times" : "select a range"}.`,
      heat: "Each column is one second. Drag over a patch to see its profile.",
      lanes: "Drag along a thread, or click its name, to see its profile.",
    }[view];
    const chosen = [isKilled && "the last snapshot before its OOM kill", selected && spanText(selected), thread && `thread ${/thread_id="(.*)"$/.exec(thread)?.[1] ?? ""}`].filter(Boolean).join(", ");
    const switches = views.map((name) => toggle(VIEW_NAMES[name], name === view, () => change({ heat: name === "heat", lanes: name === "lanes", thread: null })));
    refill(
      this.#heading,
      views.length > 1 && element("div", "switch", ...switches),
      element("span", chosen ? "" : "muted", chosen ? `Selected ${chosen}` : hint),
      element("span", "spacer"),
      selected && button("Zoom in", () => change(ranged(selected, "profile", scope)), { title: "Make the selection the page's range" }),
      chosen && button("Clear", () => {
        change({ ...select(undefined), thread: null, killed: null });
        /** @type {HTMLElement | null} */ (this.#chart.element.querySelector(".brush"))?.focus({ preventScroll: true });
      }),
    );
  }
}
