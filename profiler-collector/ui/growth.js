// What changed between two periods: each service's total, and the functions that the analysis names as causes.

import { ask, askValues } from "./api.js";
import { verdictBadge } from "./causes.js";
import { rate, rateName, rateText } from "./charts.js";
import { button, element, linkRow, notice, table } from "./dom.js";
import { functionLink, link } from "./links.js";
import { before, halves, query, select } from "./range.js";
import { change } from "./state.js";
import { capitalized, signedPercent } from "./units.js";

/** @import { Scope, Span } from "./range.js" */
/** @typedef {{base: Span, main: Span, text: string}} Periods */

const FIRST_CAUSES = 6;

/**
 * The range and the one before it or, while the data does not reach that far back, its two halves.
 * @param {Scope} scope
 * @returns {Promise<Periods>}
 */
export async function periodsOf(scope) {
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
 * @returns {import("./state.js").Patch}
 */
function comparing({ base, main }, scope) {
  return { page: "compare", ...(base.from < scope.span.from && { from: base.from, to: main.to }), ...select(base, "base_"), ...select(main) };
}

/**
 * Gives each service's change between the periods, as a link to their comparison.
 * @param {Scope} scope
 * @param {Periods} periods
 */
export async function changeCells(scope, periods) {
  const [base, main] = await Promise.all([periods.base, periods.main].map(async (span) => {
    const { values, total } = await askValues("service_name", query(scope, "{}", span));
    const totals = new Map(values.map(({ value, total }) => [value, total]));
    return totals.set("", values.reduce((rest, value) => rest - value.total, total));
  }));
  return (/** @type {string} */ service) => {
    const [then, now] = [base.get(service), main.get(service)];
    if (!then || !now) return element("td", "number muted", now ? "new" : then ? "gone" : "–");
    const growth = now / then - 1;
    const text = growth >= 9 ? `×${Math.round(growth + 1)}` : signedPercent(growth);
    const anchor = link(text, { ...comparing(periods, scope), service }, Math.abs(growth) < 0.1 ? "muted" : growth > 0 ? "grew" : "shrank");
    anchor.title = `Compare: ${periods.text}`;
    return element("td", "number", anchor);
  };
}

/**
 * @param {Scope} scope
 * @param {Periods} periods
 * @param {boolean} showsAll Whether savings and changes that are not real are listed too.
 */
export async function grown(scope, periods, showsAll) {
  const { base, main } = periods;
  const { base_total, total, comparison } = await ask("diff", { ...query(scope, "{}", main), base_from: base.from, base_to: base.to, limit: 1 });
  if (!base_total || !total || !comparison) return [notice("Nothing to compare yet", "One of the two periods has no samples.")];
  const { causes, summary } = comparison;
  const shown = showsAll ? causes : causes.filter(({ verdict, excess }) => verdict === "real" && excess > 0).slice(0, FIRST_CAUSES);
  const amount = (/** @type {number} */ value, /** @type {Span} */ span) => rateText(rate(value, span, scope.measure), scope.measure);
  const rows = shown.map((cause) => {
    const patch = { ...comparing(periods, scope), service: cause.service || null };
    return linkRow(
      element("td", "", functionLink(cause.function, patch, [cause.service], verdictBadge(cause.verdict, cause.excess < 0))),
      element("td", "number muted", amount(cause.base_total, base)),
      element("td", "number", amount(cause.function.total, main)),
    );
  });
  const more = button(showsAll ? "Show fewer" : `Show ${causes.length - shown.length} more`, () => change({ causes: !showsAll }, true), { name: "causes" });
  return [
    rows.length ? table([`${capitalized(rateName(scope.measure))}, by cause`, "Before", "Now"], rows, "grown") : notice("Nothing clearly grew", summary),
    (showsAll || causes.length > shown.length) && element("p", "padded", more),
  ];
}
