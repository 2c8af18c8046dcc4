// The viewer's controls: search, the shape of the stacks, units and downloads.

import { chip, choice, element, fill, popup, toggle } from "./dom.js";
import { change, readState } from "./state.js";
import { unitsOf } from "./units.js";

/** @type {Record<string, string>} The file's name for each format. */
export const DOWNLOADS = { pprof: "profile.pb.gz", folded: "profile.folded", svg: "profile.svg", speedscope: "profile.speedscope.json" };

/** @typedef {[key: string, text: string, explanation: string]} Switch A key that starts with `no_` turns it off. */

/** @type {Switch[]} */
const SHAPE_SWITCHES = [
  ["inverted", "Inverted", "Start from the functions that were running, with their callers below"],
  ["collapse", "Collapse recursion", "Draw a function once in each stack"],
];
/** @type {Switch[]} */
const SCRIPT_SWITCHES = [
  ["runtime", "Runtime", "Show interpreters' own frames"],
  ["no_native", "Native", "Show the native code that scripts call. Without it, its time goes to the script's line"],
];
/** @type {Switch} */
const KERNEL_SWITCH = ["no_kernel", "Kernel", "Show the kernel's frames"];

export class Toolbar {
  #search = element("input", { type: "search", placeholder: "Search functions ( / )", ariaLabel: "Search functions", spellcheck: false });
  #matched = element("output", "matched");
  #switches = element("div", "row");
  #chips = element("div", "row chips");
  element = element("div", "toolbar", element("div", "row search", this.#search, this.#matched), this.#switches, this.#chips);

  /** @param {() => void} nextMatch */
  constructor(nextMatch) {
    // All of one search is one step in the history.
    this.#search.oninput = () => change({ search: this.#search.value || null, function: null }, readState().has("search"));
    this.#search.onkeydown = (event) => void (event.key === "Enter" && nextMatch());
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target instanceof HTMLInputElement || !this.element.isConnected) return;
      event.preventDefault();
      this.#search.select();
      this.#search.focus();
    });
  }

  /**
   * @param {URLSearchParams} state
   * @param {import("./viewer.js").Reading} reading
   * @param {string} matched What the search found.
   * @param {boolean} hasScripts
   */
  show(state, reading, matched, hasScripts) {
    const search = state.get("search") ?? "";
    if (this.#search.value !== search) this.#search.value = search;
    this.#matched.textContent = search && matched;
    const control = (/** @type {Switch} */ [key, text, title]) =>
      toggle(text, state.has(key) !== key.startsWith("no_"), () => change({ [key]: !state.has(key), zoom: null }), title);
    const frames = [...(hasScripts ? SCRIPT_SWITCHES : []), KERNEL_SWITCH].map(control);
    fill(
      this.#switches,
      ...SHAPE_SWITCHES.map(control),
      element("div", "row", element("span", "muted label", "Frames"), element("div", { className: "switch", role: "group", ariaLabel: "Frames" }, ...frames)),
      choice("Unit", unitsOf(reading.scale), reading.unit, (unit) => change({ unit })),
    );

    const name = (/** @type {string} */ key) => key.slice(key.indexOf(":") + 1);
    const [focus, hidden] = [state.get("focus"), state.getAll("hide")];
    fill(
      this.#chips,
      focus && chip(`Focus: ${name(focus)}`, () => change({ focus: null, zoom: null })),
      ...hidden.map((key) => chip(`Hidden: ${name(key)}`, () => change({ hide: hidden.filter((other) => other !== key), zoom: null }))),
    );
  }
}

/** @param {(format: string) => string | Promise<string>} locate Gives the address of a file. */
export function downloadMenu(locate) {
  const items = Object.entries(DOWNLOADS).map(([format, download]) => {
    const onclick = async () => element("a", { href: await locate(format), download }).click();
    return element("button", { onclick }, format === "svg" ? "SVG" : format, element("span", "muted", download));
  });
  const menu = popup(["Download"], ...items);
  menu.classList.add("menu");
  return menu;
}
