// The conditions on labels that narrow a page, and the controls that change them.

import { ask, askValues } from "./api.js";
import { button, chip, choice, element, fill } from "./dom.js";
import { query, select } from "./range.js";
import { change, readState } from "./state.js";

/** @import { Scope } from "./range.js" */

const TYPED = "*";

/**
 * One condition of a selector.
 * @param {string} name
 * @param {string} value
 */
export function condition(name, value, operator = "=") {
  return `${name}${operator}"${value.replace(/["\\]/g, "\\$&")}"`;
}

/**
 * The state's service, with the conditions under one key.
 * @param {URLSearchParams} state
 * @param {string | null} key `where`, `base_where`, or null for the whole service.
 */
export function selectorOf(state, key = "where") {
  const service = state.get("service");
  return `{${[...(service === null ? [] : [condition("service_name", service)]), ...(key ? state.getAll(key) : [])].join(",")}}`;
}

/**
 * The conditions of a selector.
 * @param {string} selector
 */
export const conditionsOf = (selector) => [...(selector.match(/\w+(=~|!~|!=|=)"([^"\\]|\\.)*"/gs) ?? [])];

/**
 * A label has one value, so a condition that names it takes the place of that label's others.
 * @param {string} text
 * @param {string} key
 */
export function addCondition(text, key = "where") {
  const label = conditionsOf(text)[0] === text && /^(\w+)="/.exec(text)?.[1];
  const isReplaced = (/** @type {string} */ other) => conditionsOf(other)[0] === other && /^\w+/.exec(other)?.[0] === label;
  change({ [key]: [...new Set([...readState().getAll(key).filter((other) => !isReplaced(other)), text])] });
}

/**
 * The page's title, which is also where another service is chosen.
 * @param {Scope} scope
 * @param {string | null} service
 */
export async function serviceChoice(scope, service) {
  const { values, total } = await askValues("service_name", query(scope));
  const names = new Set([...values.map(({ value }) => value), ...(service === null ? [] : [service])]);
  /** @type {[string, string][]} */
  const options = [...names].map((name) => [`=${name}`, name || "No service name"]);
  const all = names.size ? "All services" : "All samples";
  const chosen = service ?? (names.size === 1 && values[0].total === total ? values[0].value : null);
  const list = choice("Service", [["", all], ...options], chosen === null ? "" : `=${chosen}`, (value) =>
    change({ service: value ? value.slice(1) : null, zoom: null, focus: null, function: null, hide: null, thread: null, killed: null }),
  );
  return element("h1", "", element("span", { ariaHidden: "true" }, list.selectedOptions[0].text), list);
}

/**
 * The conditions in force, and a way to add one: a label and then its value, or typed text.
 * @param {Scope} scope
 * @param {URLSearchParams} state
 * @param {string} key
 */
export async function filterControls(scope, state, key = "where") {
  const params = query(scope, selectorOf(state, null));
  const { names } = await ask("labels", params);
  const conditions = state.getAll(key);
  const second = element("span", "row");

  /** @param {string} name */
  async function offer(name) {
    if (!name) return fill(second);
    if (name === TYPED) return typeCondition(second, key);
    try {
      const { values } = await askValues(name, params);
      if (first.value !== name) return;
      /** @type {[string, string][]} */
      const options = values.map(({ value }) => [condition(name, value), value]);
      fill(second, ...valueChoice(options, (text) => {
        first.value = "";
        first.focus();
        fill(second);
        addCondition(text, key);
      }));
    } catch (error) {
      fill(second, element("span", { className: "warning", role: "alert" }, String(error)));
    }
  }
  /** @type {[string, string][]} */
  const labels = names.map((name) => [name, name]);
  const first = choice("Add a filter", [["", "+ Filter"], ...labels, [TYPED, "Type a selector…"]], "", offer);
  first.className = "heir";
  const chips = conditions.map((text) => chip(text, () => change({ [key]: conditions.filter((other) => other !== text) })));
  return [...chips, first, second];
}

/** A field that shows one trace or span, in every service that it passed through. */
export function traceField() {
  const input = element("input", { name: "trace", ariaLabel: "Trace or span id", placeholder: "Trace or span id", size: 18, spellcheck: false });
  input.oninput = () => input.setCustomValidity("");
  input.onkeydown = ({ key }) => {
    if (key !== "Enter") return;
    // W3C's `traceparent` has the trace's id second.
    const id = /^(?:00-)?([\da-f]{32}|[\da-f]{16})(?:-[\da-f]{16}-[\da-f]{2})?$/.exec(input.value.trim().toLowerCase())?.[1];
    input.setCustomValidity(id ? "" : "A trace's id has 32 hexadecimal digits, and a span's has 16.");
    if (!input.reportValidity() || !id) return;
    change({ service: null, where: [condition(id.length === 32 ? "trace_id" : "span_id", id)], ...select(undefined), zoom: null, focus: null, function: null, thread: null });
  };
  return input;
}

/**
 * Arrow keys change a closed list's value at each press, so a value that they chose waits for Enter.
 * @param {[string, string][]} options
 * @param {(value: string) => void} apply
 */
function valueChoice(options, apply) {
  let isKeyDown = false;
  const add = () => void (list.value && apply(list.value));
  const list = choice("Value", [["", "Choose a value…"], ...options], "", () => isKeyDown || add());
  list.onkeydown = (event) => {
    isKeyDown = event.key !== "Enter";
    if (isKeyDown || !list.value) return;
    event.preventDefault();
    add();
  };
  list.onkeyup = list.onpointerdown = () => void (isKeyDown = false);
  return [list, button("Add", add)];
}

/**
 * @param {HTMLElement} place
 * @param {string} key
 */
function typeCondition(place, key) {
  const input = element("input", { ariaLabel: "Selector", placeholder: 'host=~"web.*", then Enter', size: 32, spellcheck: false });
  input.onkeydown = (event) => {
    const text = input.value.trim().replace(/^\{(.*)\}$/s, "$1").replace(/,\s*$/, "");
    if (event.key === "Enter" && text) addCondition(text, key);
  };
  fill(place, input);
  input.focus();
}
