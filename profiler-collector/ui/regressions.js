// What got slower in each service, between its versions or since a change point.

import { ask } from "./api.js";
import { verdictBadge } from "./causes.js";
import { rateName } from "./charts.js";
import { element, linkRow, notice, table } from "./dom.js";
import { conditionsOf } from "./filters.js";
import { functionLink, link, pageAddress, serviceText } from "./links.js";
import { clock, covering, measureState, query, SECOND, select } from "./range.js";
import { card, notesOf, Section, stacking } from "./section.js";
import { capitalized, percent, threeDigits } from "./units.js";

/** @import { Regression } from "./api.js" */
/** @import { Scope } from "./range.js" */

const MOST_CAUSES = 3;
/** In percent. It is sent with both questions, so that Compare does not dismiss what this page has found. */
const CRITERIA = { min_change: 0.05 };

export class RegressionsPage {
  #list = new Section();
  #about = element("span", "muted", "Each service against its previous version, or against the time before it changed.");
  element = element("main", "wide", card([element("h1", "", "Regressions"), this.#about], this.#list.element));

  /** @param {Scope} scope */
  show(scope) {
    this.#list.load([scope, pageAddress({})], async () => {
      const { services, notes } = await ask("regressions", { ...query(scope), ...CRITERIA });
      if (!services.length) return [notice("Nothing to compare", "No service has samples in this range."), ...notesOf(notes)];
      const headings = ["Service", "Change", "Cause", `${capitalized(rateName(scope.measure))} added`, "Verdict"];
      return [stacking(table(headings, services.map((it) => row(it, scope)), "regressions")), ...notesOf(notes)];
    });
  }
}

/**
 * The state of Compare on a regression's two sides.
 * @param {Regression} regression
 * @param {Scope} scope
 * @returns {import("./state.js").Patch}
 */
function sidesOf({ service, base_selector, base_from_ms, base_to_ms, selector, from_ms, to_ms }, scope) {
  const [base, main] = [{ from: base_from_ms, to: base_to_ms }, { from: from_ms, to: to_ms }];
  const [base_where, where] = [base_selector, selector].map((text) => conditionsOf(text).filter((it) => !it.startsWith('service_name="')));
  return { page: "compare", service, base_where, where, ...CRITERIA, ...measureState(scope.measure), ...covering([base, main]), ...select(base, "base_"), ...select(main) };
}

/**
 * @param {Regression} regression
 * @param {Scope} scope
 */
function row(regression, scope) {
  const { service, stage, container, base_version, version, from_ms, excess_rate, comparison } = regression;
  const [sides, part] = [sidesOf(regression, scope), [stage, container].filter(Boolean).join(", ")];
  const since = `from ${clock(from_ms, SECOND, true)}`;
  const causes = (comparison?.causes ?? []).filter(({ verdict, excess }) => verdict === "real" && excess > 0);
  const named = causes.slice(0, MOST_CAUSES).map((cause) => functionLink(cause.function, sides, [`${percent(cause.base_share)} → ${percent(cause.share)}`]));
  const more = causes.length > MOST_CAUSES && link(`and ${causes.length - MOST_CAUSES} more`, sides, "muted");
  const versions = (base_version || version) && `${base_version || "(none)"} → ${version || "(none)"}`;
  // A service with one version is cut at its likeliest change, even if nothing changed.
  const what = versions || (comparison?.verdict === "real" ? "Change point" : "Same version");
  return linkRow(
    element("td", "", link(serviceText(service), sides, "service"), part && element("div", "facts muted", part)),
    element("td", "", element("div", "", what), element("div", "facts muted", since)),
    element("td", "causes-cell", ...(named.length ? [...named, more] : [element("span", "muted", comparison?.summary)])),
    element("td", causes.length ? "number grew" : "number muted", causes.length ? threeDigits(excess_rate) : "–"),
    element("td", { className: "number", title: comparison?.summary ?? "" }, comparison && verdictBadge(comparison.verdict)),
  );
}
