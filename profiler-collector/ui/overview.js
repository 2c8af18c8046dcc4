// The first page: the services, what grew, and the hottest functions. It needs no query.

import { ask, askValues } from "./api.js";
import { keyOf } from "./calls.js";
import { MOST_SERIES, rate, rateName, rateText, sparkline, timeline } from "./charts.js";
import { barCell, button, element, notice, table } from "./dom.js";
import { pageAddress } from "./header.js";
import { languageSwatch } from "./palette.js";
import { askSeries, before, halves, query, select, spanText } from "./range.js";
import { card, Section } from "./section.js";
import { change } from "./state.js";
import { capitalized, percent, points } from "./units.js";

/** @import { Scope, Span } from "./range.js" */
/** @import { Patch } from "./state.js" */
/** @typedef {{base: Span, main: Span, text: string}} Periods */

const SERVICES = 50;
const FUNCTIONS = 8;
/** A function is said to grow if its share gains this much, both of the whole and of what it was. */
const LEAST_GROWTH = { ofAll: 0.005, ofItself: 0.15 };

export class OverviewPage {
  #chart = new Section();
  #unit = element("span", "muted");
  #chartCard = card([element("h2", "", "Over time"), this.#unit], this.#chart.element);
  #services = new Section();
  #grown = new Section();
  #hottest = new Section();
  #find = element("input", { type: "search", placeholder: "Find a function in every service", ariaLabel: "Find a function in every service", size: 32 });
  #period = element("span", "muted");
  element = element(
    "main",
    "overview",
    element("div", "column", this.#chartCard, card([element("h2", "", "Services"), element("span", "spacer"), this.#find], this.#services.element)),
    element(
      "div",
      "column",
      card([element("h2", "", "Grew most"), this.#period], this.#grown.element),
      card([element("h2", "", "Hottest functions")], this.#hottest.element),
    ),
  );

  constructor() {
    this.#find.onchange = () => change({ find: this.#find.value || null });
  }

  /**
   * @param {Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const find = state.get("find") ?? "";
    if (document.activeElement !== this.#find) this.#find.value = find;
    const limit = Number(state.get("rows")) || SERVICES;
    const inputs = [scope, pageAddress({})];
    this.#services.load([inputs, find, limit], () => (find ? servicesWith(scope, find) : services(scope, limit)));
    this.#chartCard.hidden = scope.timeless;
    this.#unit.textContent = `In ${rateName(scope.measure)}, by service. Drag to zoom in.`;
    this.#chart.load(scope, async () => {
      if (scope.timeless) return [];
      const series = await askSeries(scope, "{}", 120, { by: "service_name", limit: MOST_SERIES });
      return [timeline(series, scope.measure, undefined, (span) => change({ ...span, page: "services" }))];
    });
    this.#hottest.load(inputs, () => hottest(scope));
    this.#grown.load(inputs, async () => {
      if (scope.timeless) return [notice("Nothing to compare", "These samples have no times.")];
      const periods = await periodsOf(scope);
      this.#period.textContent = periods.text;
      this.#period.title = `${spanText(periods.main)} against ${spanText(periods.base)}`;
      return grown(scope, periods);
    });
  }
}

/**
 * The range and the one before it or, while the data does not reach that far back, its two halves.
 * @param {Scope} scope
 * @returns {Promise<Periods>}
 */
async function periodsOf(scope) {
  const previous = before(scope.span);
  const [early] = halves(previous);
  if (early.from < early.to && (await askValues("service_name", query(scope, "{}", early))).total) {
    return { base: previous, main: scope.span, text: "against the previous period" };
  }
  const [base, main] = halves(scope.span);
  return { base, main, text: "second half against first half" };
}

/**
 * The state of a comparison of two periods, with both on its timelines.
 * @param {Periods} periods
 * @param {Scope} scope
 * @returns {Patch}
 */
function comparing({ base, main }, scope) {
  return { page: "compare", ...(base.from < scope.span.from && { from: base.from, to: main.to }), ...select(base, "base_"), ...select(main) };
}

/**
 * @param {string} text
 * @param {Patch} patch
 */
const link = (text, patch, className = "") => element("a", { href: pageAddress(patch), className: `link ${className}`, title: text }, text);

/**
 * A row that goes where its first link does.
 * @param {Node[]} cells
 */
function linkRow(...cells) {
  const row = element("tr", "linked", ...cells);
  row.onclick = ({ target }) => void (target instanceof Element && !target.closest("a") && row.querySelector("a")?.click());
  return row;
}

/**
 * @param {string} service
 * @param {Patch} more
 */
const serviceCell = (service, more = {}) =>
  element("td", "", element("div", "name", link(service || "No service name", { page: "profile", service, ...more }, "service")));

/**
 * @param {{name: string, kind: string}} row
 * @param {Patch} patch
 */
const functionLink = (row, patch, isNew = false) =>
  element("td", "", element("div", "name", languageSwatch(row.kind), link(row.name, { ...patch, function: keyOf(row) }, "code"), isNew && element("span", "badge grew", "new")));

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
 * Gives each service's change between the periods, as a link to their comparison.
 * @param {Scope} scope
 * @param {Periods} periods
 */
async function changeCells(scope, periods) {
  const [base, main] = await Promise.all([periods.base, periods.main].map(async (span) => {
    const { values, total } = await askValues("service_name", query(scope, "{}", span));
    const totals = new Map(values.map(({ value, total }) => [value, total]));
    return totals.set("", values.reduce((rest, value) => rest - value.total, total));
  }));
  return (/** @type {string} */ service) => {
    const [then, now] = [base.get(service), main.get(service)];
    if (!then || !now) return element("td", "number muted", now ? "new" : then ? "gone" : "–");
    const growth = now / then - 1;
    const text = growth >= 9 ? `×${Math.round(growth + 1)}` : `${growth < 0 ? "−" : "+"}${Math.abs(growth * 100).toFixed(0)}%`;
    const anchor = link(text, { ...comparing(periods, scope), service }, Math.abs(growth) < 0.1 ? "muted" : growth > 0 ? "grew" : "shrank");
    anchor.title = `Compare: ${periods.text}`;
    return element("td", "number", anchor);
  };
}

/**
 * @param {Scope} scope
 * @param {string} text
 */
async function servicesWith(scope, text) {
  const { matches } = await ask("search", { ...query(scope), function: text, by: "service_name" });
  if (!matches.length) return [notice("No service runs such a function", `No name in this range contains “${text}”. Case matters.`)];
  const total = matches.reduce((sum, match) => sum + match.total, 0);
  const rows = matches.map((match) =>
    linkRow(serviceCell(match.value, { search: text }), ...[match.of, total].map((whole) => barCell(percent(match.total / whole), match.total / whole))),
  );
  return [table(["Service", "Of service", "Of matches"], rows, "services")];
}

/**
 * @param {Scope} scope
 * @param {Periods} periods
 */
async function grown(scope, periods) {
  const { base, main } = periods;
  const diff = await ask("diff", { ...query(scope, "{}", main), base_from: base.from, base_to: base.to, limit: 2000 });
  if (!diff.base_total || !diff.total) return [notice("Nothing to compare yet", "One of the two periods has no samples.")];
  const growing = diff.rows.filter((row) => row.total_change >= Math.max(LEAST_GROWTH.ofAll, (LEAST_GROWTH.ofItself * row.base_total) / diff.base_total));
  const rows = growing.sort((a, b) => b.total_change - a.total_change || b.self - a.self).slice(0, FUNCTIONS).map((row) =>
    linkRow(
      functionLink(row, comparing(periods, scope), !row.base_total),
      element("td", "number muted", percent(row.base_total / diff.base_total)),
      element("td", "number", percent(row.total / diff.total)),
      element("td", "number grew", points(row.total_change)),
    ),
  );
  return [rows.length ? table(["Function", "Before", "Now", "Change"], rows, "grown") : notice("Nothing grew", "No function takes a clearly larger share than before.")];
}

/** @param {Scope} scope */
async function hottest(scope) {
  const { rows, total } = await ask("top", { ...query(scope), limit: FUNCTIONS });
  const cells = rows.map((row) => linkRow(functionLink(row, { page: "profile" }), ...[row.self, row.total].map((amount) => barCell(percent(amount / total), amount / total))));
  return [table(["Function", "Self", "Total"], cells)];
}
