// A selection by the values of one label. It is also the timeline's legend.

import { askValues } from "./api.js";
import { colouring, rate, rateName, rateText, swatchOf, valueText } from "./charts.js";
import { barCell, button, choice, element, table } from "./dom.js";
import { addCondition, condition } from "./filters.js";
import { query } from "./range.js";
import { change } from "./state.js";
import { percent } from "./units.js";

const MOST_VALUES = 100;

/**
 * The label to break down by: the state's, or the most telling one that the data has.
 * @param {string[]} names
 * @param {URLSearchParams} state
 */
export function breakdownLabel(names, state) {
  const usual = ["state", ...(state.has("service") ? [] : ["service_name"]), "memory_kind", "host", "thread_name"];
  return state.get("by") ?? usual.find((name) => names.includes(name)) ?? names[0] ?? "host";
}

/**
 * @param {import("./range.js").Scope} scope
 * @param {URLSearchParams} state
 * @param {import("./profile.js").Part} part
 * @param {string[]} names Every label.
 * @param {string[]} [drawn] The values that the timeline has, in the order of their colours, if it is shown.
 */
export async function breakdown(scope, state, { selector, span }, names, drawn) {
  const by = breakdownLabel(names, state);
  const { values, total } = await askValues(by, { ...query(scope, selector, span), limit: MOST_VALUES });
  const unlabelled = total - values.reduce((sum, value) => sum + value.total, 0);
  const all = unlabelled > 0 && values.length < MOST_VALUES ? [...values, { value: "", total: unlabelled }] : values;

  const hasRate = !scope.timeless || scope.measure.kind !== "sum";
  const rows = all.map(({ value, total: amount }) => {
    const [is, isNot] = ["=", "!="].map((operator) => condition(by, value, operator));
    const where = state.getAll("where");
    const comparison = { page: "compare", where: [...where, is], base_where: [...where, isNot], base_start: state.get("start"), base_end: state.get("end") };
    const name = button(valueText(value), () => addCondition(is), { className: "link", title: `Keep only ${is}` });
    const compare = button("Compare", () => change(comparison), { className: "link versus", ariaLabel: `Compare ${valueText(value)} with the rest` });
    return element(
      "tr",
      "",
      element("td", "", element("div", "name", drawn && swatchOf(colouring(drawn)(value)), name, all.length > 1 && compare)),
      hasRate && element("td", "number muted", rateText(rate(amount, span, scope.measure), scope.measure)),
      barCell(percent(amount / total), amount / total),
    );
  });
  const labels = choice("Break down by", [...new Set([...names, by])].map((name) => [name, `By ${name}`]), by, (name) => change({ by: name }));
  return table([labels, ...(hasRate ? [rateName(scope.measure)] : []), "share"], rows);
}
