// The page that compares two ranges, two sets of labels, or both.

import { timeline } from "./charts.js";
import { button, element, fill } from "./dom.js";
import { filterControls, selectorOf, serviceChoice } from "./filters.js";
import { ProfileSection } from "./profile.js";
import { askSeries, covering, halves, select, selection, spanText } from "./range.js";
import { card, Section } from "./section.js";
import { change } from "./state.js";
import { rangeFields } from "./times.js";

/** @import { Part } from "./profile.js" */
/** @import { Scope } from "./range.js" */

/** The controls of the baseline or of the comparison. */
class SideCard {
  #span = element("span", "");
  #filters = new Section("row");
  #chart = new Section();

  /**
   * @param {string} title
   * @param {string} prefix Of its keys in the state.
   */
  constructor(title, prefix) {
    this.prefix = prefix;
    this.element = card([element("h2", "", title), this.#span, element("span", "spacer"), this.#filters.element], this.#chart.element);
    this.element.classList.add(title.toLowerCase());
  }

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   * @param {Part} part
   * @param {import("./state.js").Patch} both The times of both sides. Changing one fixes the other too, so that a link keeps them.
   */
  show(scope, state, { selector, span }, both) {
    /** @param {import("./range.js").Span} typed */
    const apply = (typed) => {
      const isInside = typed.from >= scope.span.from && typed.to <= scope.span.to;
      change({ ...both, ...(!isInside && covering([scope.span, typed])), ...select(typed, this.prefix) });
    };
    fill(this.#span, !scope.timeless && rangeFields(spanText(span), span, apply));
    this.#filters.load([scope, selector], () => filterControls(scope, state, `${this.prefix}where`));
    this.#chart.element.hidden = scope.timeless;
    this.#chart.load([scope, selector, both], async () => [
      timeline(await askSeries(scope, selector, 120), scope.measure, span, (chosen) => change({ ...both, ...select(chosen, this.prefix) })),
    ]);
  }
}

export class ComparePage {
  #title = new Section("row title");
  #sides = [new SideCard("Baseline", "base_"), new SideCard("Comparison", "")];
  #profile = new ProfileSection();
  element = element("main", "", this.#title.element, element("div", "pair", ...this.#sides.map((side) => side.element)), this.#profile.element);

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const selectors = this.#sides.map(({ prefix }) => selectorOf(state, `${prefix}where`));
    // With the same labels on both sides, only time can differ.
    const usual = selectors[0] === selectors[1] && !scope.timeless ? halves(scope.span) : [scope.span, scope.span];
    const [base, main] = this.#sides.map((side, i) => ({ selector: selectors[i], span: selection(state, side.prefix) ?? usual[i] }));
    [base, main].forEach((part, i) => this.#sides[i].show(scope, state, part, { ...select(base.span, "base_"), ...select(main.span) }));
    const swap = () => change({ where: state.getAll("base_where"), base_where: state.getAll("where"), ...select(base.span), ...select(main.span, "base_") });
    this.#title.load([scope, base, main], async () => [
      await serviceChoice(scope, state.get("service")),
      element("span", "muted", "Drag or type a range, or add a filter, on each side."),
      element("span", "spacer"),
      button("Swap sides", swap),
    ]);
    this.#profile.show(scope, main, base);
  }
}
