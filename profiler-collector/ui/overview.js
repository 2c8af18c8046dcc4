// The first page: the services, what grew, and the hottest functions. It needs no query.

import { ask } from "./api.js";
import { MOST_SERIES, rate, rateName, rateText, sparkline, timeline } from "./charts.js";
import { barCell, button, element, notice, table } from "./dom.js";
import { changeCells, grown, periodsOf } from "./growth.js";
import { hottest } from "./hottest.js";
import { link, linkRow, pageAddress, serviceText } from "./links.js";
import { askKills, killsCard, trends, withKills } from "./memory.js";
import { ownershipOf } from "./profile.js";
import { askSeries, query, ranged, spanText } from "./range.js";
import { patternOf, SearchBox, searchText } from "./search.js";
import { card, lengthOf, Section } from "./section.js";
import { change } from "./state.js";
import { capitalized, percent } from "./units.js";
import { unlisted } from "./unlisted.js";

/** @import { Scope } from "./range.js" */

const SERVICES = 50;
const TYPING_MILLISECONDS = 250;

export class OverviewPage {
  #chart = new Section();
  #unit = element("span", "muted");
  #chartCard = card([element("h2", "", "Over time"), this.#unit], this.#chart.element);
  #services = new Section();
  #unlisted = new Section("row unlisted");
  #grown = new Section();
  #hottest = new Section();
  #find = new SearchBox("find", "Find a function in every service").element;
  #period = element("span", "muted");
  #grownCard = card([element("h2", "", "Grew most"), this.#period], this.#grown.element);
  #levels = new Section("levels column");
  element = element(
    "main",
    "overview",
    element("h1", "unseen", "Services"),
    element("div", "column", this.#chartCard, card([element("h2", "", "Services"), element("span", "spacer"), this.#find], this.#services.element, this.#unlisted.element)),
    element(
      "div",
      "column",
      this.#levels.element,
      this.#grownCard,
      card([element("h2", "", "Hottest functions")], this.#hottest.element),
    ),
  );

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const find = searchText(state, "find");
    const limit = lengthOf(state, "rows", SERVICES);
    const inputs = [scope, pageAddress({})];
    this.#services.load([inputs, find, limit], (isLatest) => (find ? servicesWith(scope, find, isLatest) : services(scope, limit)));
    this.#chartCard.hidden = scope.timeless;
    this.#unit.textContent = `In ${rateName(scope.measure)}, by service. Drag to zoom in.`;
    this.#chart.load(scope, async () => {
      if (scope.timeless) return [];
      const [series, kills] = await Promise.all([askSeries(scope, "{}", 120, { by: "service_name", limit: MOST_SERIES }), askKills(scope, "{}")]);
      return [withKills(timeline(series, scope.measure, undefined, (span) => span && change(ranged(span, "services", scope))), series, kills)];
    });
    this.#hottest.load(inputs, () => hottest(scope));
    const isLevel = scope.measure.kind === "level" && !scope.timeless;
    [this.#levels.element.hidden, this.#grownCard.hidden] = [!isLevel, isLevel];
    this.#levels.load(inputs, async () => {
      if (!isLevel) return [];
      const [kills, cards] = await Promise.all([askKills(scope, "{}"), trends(scope, { selector: "{}", span: scope.span }, ownershipOf(state), true)]);
      return [...killsCard(kills), ...cards];
    });
    this.#grown.load([inputs, state.has("causes")], async () => {
      if (isLevel) return [];
      if (scope.timeless) return [notice("Nothing to compare", "These samples have no times.")];
      const periods = await periodsOf(scope);
      this.#period.textContent = periods.text;
      this.#period.title = `${spanText(periods.main)} against ${spanText(periods.base)}`;
      return grown(scope, periods, state.has("causes"));
    });
    this.#unlisted.element.hidden = find !== "";
    this.#unlisted.load([inputs, state.has("older")], () => unlisted(scope, state.has("older")));
  }
}

/**
 * @param {string} service
 * @param {import("./state.js").Patch} more
 */
const serviceCell = (service, more = {}) => element("td", "", link(serviceText(service), { page: "profile", service, ...more }, "service"));

/**
 * @param {Scope} scope
 * @param {number} limit
 */
async function services(scope, limit) {
  const [series, periods] = await Promise.all([askSeries(scope, "{}", 60, { by: "service_name", limit }), scope.timeless ? undefined : periodsOf(scope)]);
  const changeCell = periods && (await changeCells(scope, periods));
  const { total } = series;
  const isSum = scope.measure.kind === "sum";
  const rows = series.series.map(({ value, total: amount, values }, rank) => {
    const share = barCell(percent(amount / total), amount / total);
    const speed = element("td", "number", rateText(rate(amount, scope.span, scope.measure), scope.measure));
    if (!changeCell) return linkRow(serviceCell(value), ...(isSum ? [] : [speed]), share);
    return linkRow(serviceCell(value), element("td", "", sparkline(values, series, rank)), speed, share, changeCell(value));
  });
  const unit = capitalized(rateName(scope.measure));
  const headings = changeCell ? ["Service", "Trend", unit, "Share", "Change"] : ["Service", ...(isSum ? [] : [unit]), "Share"];
  return [
    ...series.notes.map((note) => element("p", "warning", note)),
    table(headings, rows, changeCell ? "services trends" : "services"),
    series.other.length > 0 && element("p", "padded", button("Show more", () => change({ rows: limit * 2 }, true))),
  ];
}

/**
 * @param {Scope} scope
 * @param {string} text As the viewer's search takes it.
 * @param {() => boolean} isLatest
 */
async function servicesWith(scope, text, isLatest) {
  await new Promise((resolve) => setTimeout(resolve, TYPING_MILLISECONDS));
  if (!isLatest()) return [];
  // The collector ignores case in a pattern, and only there.
  const pattern = patternOf(text) ? text.slice(1, -1) : text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const { matches } = await ask("search", { ...query(scope), function: pattern, regex: true, by: "service_name" });
  if (!matches.length) return [notice("No service runs such a function", `No name in this range matches “${text}”.`)];
  const total = matches.reduce((sum, match) => sum + match.total, 0);
  const rows = matches.map((match) =>
    linkRow(serviceCell(match.value, { search: text }), ...[match.of, total].map((whole) => barCell(percent(match.total / whole), match.total / whole))),
  );
  return [table(["Service", "Of service", "Of matches"], rows, "services")];
}
