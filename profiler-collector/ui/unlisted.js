// The services that the list lacks, because their samples are of another measure or time.

import { askValues } from "./api.js";
import { button, element } from "./dom.js";
import { link } from "./links.js";
import { eventName, findMeasures, HOUR, measureState, query } from "./range.js";
import { change } from "./state.js";

const MOST_NAMES = 30;
/** Past so many cores or threads, a day of samples is too much to read unasked. */
const SMALL_FLEET = 50;

/**
 * @param {import("./range.js").Scope} scope
 * @param {boolean} everywhere Whether to look at all that is stored, and not only at the last day.
 */
export async function unlisted(scope, everywhere) {
  const { values, total } = await askValues("service_name", query(scope));
  const { from, to } = scope.span;
  const isLarge = scope.measure.unit === "nanoseconds" && !scope.timeless && total / (to - from) / 1e6 > SMALL_FLEET;
  const reach = everywhere ? Infinity : isLarge ? 0 : 24 * HOUR;
  const span = { from: Math.max(from - reach, 0), to: Math.min(to + reach, Math.max(to, Date.now() + HOUR)) };
  const known = new Set(values.map(({ value }) => value));
  const links = [];
  for (const measure of await findMeasures(span.from, span.to)) {
    for (const { value: service } of (await askValues("service_name", query({ ...scope, measure }, "{}", span))).values) {
      if (known.has(service)) continue;
      known.add(service);
      const text = measure.event === scope.measure.event ? service : `${service} (${eventName(measure.event)})`;
      links.push(link(text, { page: "profile", service, ...measureState(measure), seek: true }, "service"));
    }
  }
  const rest = links.length > MOST_NAMES && `and ${links.length - MOST_NAMES} more`;
  return [
    element("span", "muted", links.length ? "At another time, or of another measure:" : everywhere && "No other service is stored."),
    ...links.slice(0, MOST_NAMES),
    rest,
    !everywhere && button("Look for older services", () => change({ older: true }, true), { className: "link muted" }),
  ];
}
