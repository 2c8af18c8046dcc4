// The bar at the top: the pages, the measure, the range and the theme.

import { choice, element, fill, shape, toggle } from "./dom.js";
import { before, CLOCKS, select, selection, spanText, variantOf } from "./range.js";
import { address, change, readState } from "./state.js";
import { logo, themeButton } from "./theme.js";

/** @import { Scope } from "./range.js" */

/** The keys of the state that hold for every page. */
const SHARED = ["from", "to", "event", "variant", "theme"];
/** @type {[string, string][]} */
const RANGES = [
  ["", "Latest data"],
  ["now-5m", "Last 5 minutes"],
  ["now-15m", "Last 15 minutes"],
  ["now-1h", "Last hour"],
  ["now-6h", "Last 6 hours"],
  ["now-24h", "Last 24 hours"],
  ["now-7d", "Last 7 days"],
  ["now-30d", "Last 30 days"],
];
const MEASURE_NAMES = new Map([["cpu-clock", "CPU"], ["wall-clock", "Wall"]]);

/**
 * The address of a fresh page, with the same range, measure and theme.
 * @param {import("./state.js").Patch} patch
 */
export function pageAddress(patch) {
  return address(patch, new URLSearchParams([...readState()].filter(([key]) => SHARED.includes(key))));
}

export class Header {
  #pages = element("nav", "");
  #controls = element("div", "row");

  /** @param {() => void} refresh */
  constructor(refresh) {
    const arrow = shape("svg", { viewBox: "0 0 16 16" }, shape("path", { d: "M13.2 9.5a5.4 5.4 0 1 1-.7-4.5M13 1.8v3.6h-3.6" }));
    const again = element("button", { className: "icon", title: "Refresh", ariaLabel: "Refresh", onclick: refresh }, arrow);
    const tools = element("div", "row tools", this.#controls, again, themeButton());
    this.element = element("header", "row top", logo(), this.#pages, element("span", "spacer"), tools);
  }

  /**
   * @param {URLSearchParams} state
   * @param {string} page
   * @param {Scope} [scope] Missing if it could not be found.
   */
  show(state, page, scope) {
    const selected = selection(state);
    const sameAsProfile = { base_where: state.getAll("where"), ...select(selected && before(selected), "base_") };
    const pages = [
      ["services", "Services", pageAddress({ page: "services" })],
      ["profile", "Profile", address({ page: "profile", base_where: null, ...select(undefined, "base_") })],
      ["compare", "Compare", address({ page: "compare", ...(page !== "compare" && sameAsProfile) })],
      ["agents", "Agents", pageAddress({ page: "agents" })],
    ];
    fill(this.#pages, ...pages.map(([name, text, href]) => element("a", { href, name, ariaCurrent: name === page ? "page" : null }, text)));

    const stored = scope?.measures ?? [];
    const switches = [...new Set([...CLOCKS, ...stored].map(({ event }) => event))].flatMap((event) => {
      const measures = stored.filter((measure) => measure.event === event);
      const name = MEASURE_NAMES.get(event) ?? event;
      const variants = measures.length > 1 ? measures.map(variantOf) : [null];
      return variants.map((variant) => {
        const isShown = event === scope?.measure.event && (!variant || variant === variantOf(scope.measure));
        return toggle(variant ? `${name} (${variant})` : name, isShown, () => change({ event, variant, zoom: null, by: null }));
      });
    });
    const from = state.get("from") ?? "";
    const listed = !state.has("to") && RANGES.some(([value]) => value === from);
    /** @type {[string, string][]} */
    const custom = listed ? [] : [["custom", scope ? spanText(scope.span) : "Custom range"]];
    const range = choice("Range", [...custom, ...RANGES], listed ? from : "custom", (value) =>
      change({ from: value || null, to: null, ...select(undefined), ...select(undefined, "base_") }),
    );
    const shown = listed && scope && !scope.empty && !scope.timeless && element("span", "muted span", spanText(scope.span));
    if (page === "agents") return fill(this.#controls);
    fill(this.#controls, shown, range, element("div", { className: "switch", role: "group", ariaLabel: "Measure" }, ...switches));
  }
}
