// The functions with the most time of their own, each with its service.

import { ask, askValues } from "./api.js";
import { barCell, element, linkRow, table } from "./dom.js";
import { condition } from "./filters.js";
import { functionLink, serviceText } from "./links.js";
import { query } from "./range.js";
import { percent } from "./units.js";

const FUNCTIONS = 8;
const AT_ONCE = 4;
const MOST_SERVICES = 24;

/** @param {import("./range.js").Scope} scope */
export async function hottest(scope) {
  const { values, total } = await askValues("service_name", query(scope));
  const unnamed = { value: "", total: values.reduce((rest, value) => rest - value.total, total) };
  const all = [...values, unnamed].filter((it) => it.total > 0).sort((a, b) => b.total - a.total);
  /** @type {{row: import("./api.js").Row, service: string}[]} */
  let best = [];
  let next = 0;
  // A service that is smaller than the last row cannot add one.
  const mayAdd = () => next < all.length && all[next].total > (best[FUNCTIONS - 1]?.row.self ?? 0);
  for (; mayAdd() && next < MOST_SERVICES; next += AT_ONCE) {
    const found = await Promise.all(all.slice(next, next + AT_ONCE).map(async ({ value: service }) => {
      const { rows, script_rows } = await ask("top", { ...query(scope, `{${condition("service_name", service)}}`), limit: FUNCTIONS });
      return (script_rows?.length ? script_rows : rows).filter((row) => row.self).map((row) => ({ row, service }));
    }));
    best = [...best, ...found.flat()].sort((a, b) => b.row.self - a.row.self).slice(0, FUNCTIONS);
  }
  const rows = best.map(({ row, service }) =>
    linkRow(
      element("td", "", functionLink(row, { page: "profile", service }, [serviceText(service)])),
      ...[row.self, row.total].map((amount) => barCell(percent(amount / total), amount / total)),
    ),
  );
  return [table(["Function", "Self", "Total"], rows, "hottest"), mayAdd() && element("p", "note muted", `Of the ${MOST_SERVICES} largest services.`)];
}
