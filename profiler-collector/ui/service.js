// The page of one service, or of all: its timeline or heat map, a breakdown and the viewer.

import { ask } from "./api.js";
import { breakdown, breakdownLabel } from "./breakdown.js";
import { MOST_SERIES, rateName, timeline } from "./charts.js";
import { button, element, fill, toggle } from "./dom.js";
import { filterControls, selectorOf, serviceChoice } from "./filters.js";
import { heatMap } from "./heatmap.js";
import { ProfileSection } from "./profile.js";
import { askSeries, query, select, selection, spanText } from "./range.js";
import { Section } from "./section.js";
import { change } from "./state.js";

/** @import { Scope, Span } from "./range.js" */

export class ServicePage {
  #title = new Section("row title");
  #heading = element("div", "row heading");
  #chart = new Section();
  #breakdown = new Section("breakdown");
  #when = element("div", "when", this.#heading, this.#chart.element);
  #profile = new ProfileSection();
  element = element("main", "", this.#title.element, element("section", "card explore", this.#when, this.#breakdown.element), this.#profile.element);

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const selector = selectorOf(state);
    const selected = selection(state);
    // Snapshots have no pattern within a second.
    const isSum = scope.measure.kind === "sum";
    const heat = isSum && state.has("heat");
    this.#title.load([scope, selector], async () => [await serviceChoice(scope, state.get("service")), ...(await filterControls(scope, state))]);
    this.#profile.show(scope, { selector, span: selected ?? scope.span });

    const labels = async () => (await ask("labels", query(scope, selectorOf(state, null)))).names;
    const stacked = async () => askSeries(scope, selector, 180, { by: breakdownLabel(await labels(), state), limit: MOST_SERIES });
    const inputs = [scope, selector, selected, state.get("by")];
    this.#breakdown.load(inputs, async () => {
      const drawn = await stacked().then(({ series }) => series.map(({ value }) => value));
      return [await breakdown(scope, state, await labels(), drawn)];
    });

    this.#when.hidden = scope.timeless;
    if (scope.timeless) return;
    const choose = (/** @type {Span | undefined} */ span) => change(select(span));
    this.#chart.load([inputs, heat], async () => [
      heat ? await heatMap(scope, selector, selected, choose) : timeline(await stacked(), scope.measure, selected, choose),
    ]);
    const hint = heat ? "Each column is one second. Drag over a patch to see its profile." : `In ${rateName(scope.measure)}. Drag to select a range.`;
    fill(
      this.#heading,
      isSum && element("div", "switch", toggle("Timeline", !heat, () => change({ heat: null })), toggle("Heat map", heat, () => change({ heat: true }))),
      element("span", selected ? "" : "muted", selected ? `Selected ${spanText(selected)}` : hint),
      element("span", "spacer"),
      selected && button("Zoom in", () => change({ ...selected, ...select(undefined) }), { title: "Make the selection the page's range" }),
      selected && button("Clear", () => choose(undefined)),
    );
  }
}
