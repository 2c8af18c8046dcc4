// The bar at the top: the pages, the measure, the range, a link to the view, and the theme.

import { choice, element, fill, popup, shape, toggle } from "./dom.js";
import { pageAddress } from "./links.js";
import { before, CLOCKS, eventName, measureState, ranged, select, selection, spanText, variantOf } from "./range.js";
import { refill } from "./section.js";
import { address, change, readState } from "./state.js";
import { logo, themeButton } from "./theme.js";
import { rangeFields } from "./times.js";

/** @import { Scope } from "./range.js" */

const MOST_BUTTONS = 3;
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

export class Header {
  #pages = element("nav", { ariaLabel: "Pages" });
  #times = element("div", "row");
  #controls = element("div", "row controls");
  #controlsKey = "";
  /** @type {import("./state.js").Patch} What makes the view the same at any later time. */
  #pins = {};

  /** @param {() => void} refresh */
  constructor(refresh) {
    const arrow = shape("svg", { viewBox: "0 0 16 16" }, shape("path", { d: "M13.2 9.5a5.4 5.4 0 1 1-.7-4.5M13 1.8v3.6h-3.6" }));
    const again = element("button", { className: "icon", title: "Refresh", ariaLabel: "Refresh", onclick: refresh }, arrow);
    const copy = copyLink(() => new URL(address(this.#pins), location.href).href);
    const tools = element("div", "row tools", this.#controls, this.#times, copy, again, themeButton());
    this.element = element("header", "row top", logo(), this.#pages, tools);
  }

  /**
   * @param {URLSearchParams} state
   * @param {string} page
   * @param {Scope} [scope] Missing if it could not be found.
   */
  show(state, page, scope) {
    fill(this.#pages, ...tabs(state, page));
    const timed = page !== "agents";
    this.#pins = { page, ...(timed && scope && { ...scope.span, ...measureState(scope.measure) }) };
    const from = state.get("from") ?? "";
    const listed = !state.has("to") && RANGES.some(([value]) => value === from);
    if (!this.#times.querySelector("[open]")) {
      fill(this.#times, timed && scope && rangeFields(scope.timeless ? "Times" : spanText(scope.span), scope.span, (span) => change(ranged(span, page, scope))));
    }

    // Controls that would be the same stay in place, so that an open list stays open.
    const key = JSON.stringify([page, from, listed, scope?.measure, scope?.measures, scope?.empty]);
    if (key === this.#controlsKey) return;
    this.#controlsKey = key;
    if (!timed) return fill(this.#controls);
    const range = choice("Range", listed ? RANGES : [["custom", "Custom range"], ...RANGES], listed ? from : "custom", (value) =>
      change(ranged({ from: value || null, to: null }, page, scope)),
    );
    refill(this.#controls, measureControl(page, scope), range);
  }
}

/**
 * @param {URLSearchParams} state
 * @param {string} page
 */
function tabs(state, page) {
  const selected = selection(state);
  // Profile carries the baseline along, for the way back.
  const hasBaseline = page === "compare" || state.has("base");
  const sameAsProfile = { base_where: state.getAll("where"), ...select(selected && before(selected), "base_") };
  const pages = [
    ["services", "Services", pageAddress({ page: "services" })],
    ["profile", "Profile", address({ page: "profile", base: hasBaseline })],
    ["compare", "Compare", address({ page: "compare", base: null, ...(!hasBaseline && sameAsProfile) })],
    ["regressions", "Regressions", pageAddress({ page: "regressions" })],
    ["agents", "Agents", pageAddress({ page: "agents" })],
  ];
  return pages.map(([name, text, href]) => element("a", { href, name, ariaCurrent: name === page ? "page" : null }, text));
}

/**
 * The conditions in force. Only wall time has waits, so those on them would leave nothing of another event.
 * @param {string} event
 */
const conditionsFor = (event) => readState().getAll("where").filter((text) => ["wall-clock", "tasks"].includes(event) || !/^(state|wait_\w+)!?="/.test(text));

/**
 * Buttons or, where they would crowd the bar, a list.
 * @param {string} page
 * @param {Scope} [scope]
 */
function measureControl(page, scope) {
  const stored = scope?.measures ?? [];
  const offers = [...new Set([...CLOCKS, ...stored, ...(scope ? [scope.measure] : [])].map(({ event }) => event))].flatMap((event) => {
    const measures = stored.filter((measure) => measure.event === event);
    const variants = measures.length > 1 ? measures.map(variantOf) : [null];
    return variants.map((variant) => {
      const isShown = event === scope?.measure.event && (!variant || variant === variantOf(scope.measure));
      const name = variant ? `${eventName(event)} (${variant})` : eventName(event);
      const choose = () => change({ page, event, variant, zoom: null, by: null, killed: null, where: conditionsFor(event) });
      return { name, isShown, isOurs: name !== event && !variant, choose };
    });
  });
  if (offers.length <= MOST_BUTTONS || offers.every(({ isOurs }) => isOurs)) {
    return element("div", { className: "switch", role: "group", ariaLabel: "Measure" }, ...offers.map(({ name, isShown, choose }) => toggle(name, isShown, choose)));
  }
  const shown = offers.find(({ isShown }) => isShown)?.name ?? "";
  return choice("Measure", offers.map(({ name }) => [name, name]), shown, (chosen) => offers.find(({ name }) => name === chosen)?.choose());
}

/**
 * The link is shown too, since a page that is served over plain HTTP has no clipboard.
 * @param {() => string} locate
 */
function copyLink(locate) {
  const field = element("input", { readOnly: true, ariaLabel: "Link to this view", size: 44 });
  const outcome = element("output", "muted");
  const opener = popup(["Copy link"], field, outcome);
  opener.ontoggle = async () => {
    if (!opener.open) return;
    field.value = locate();
    field.focus();
    field.select();
    fill(outcome, "Copy this link. Its times are fixed.");
    await navigator.clipboard?.writeText(field.value).then(() => fill(outcome, "Copied. Its times are fixed."), () => {});
  };
  return opener;
}
