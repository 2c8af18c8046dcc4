// The viewer's controls: search, the shape of the stacks, units and downloads.

import { chip, choice, element, fill, popup, toggle } from "./dom.js";
import { distinction } from "./functions.js";
import { SearchBox } from "./search.js";
import { change } from "./state.js";
import { unitsOf } from "./units.js";

/** @type {Record<string, string>} The file's name for each format. */
export const DOWNLOADS = { pprof: "profile.pb.gz", folded: "profile.folded", svg: "profile.svg", speedscope: "profile.speedscope.json" };

/** @typedef {[key: string, text: string, explanation: string]} Switch A key that starts with `no_` turns it off. */

/** @type {Switch[]} */
const SHAPE_SWITCHES = [
  ["only_mine", "Only my code", "Hide runtimes, standard libraries and dependencies. Their time goes to the code that called them"],
  ["inverted", "Inverted", "Start from the functions that were running, with their callers below"],
  ["collapse", "Collapse recursion", "Draw a function once in each stack"],
];
/** @type {Switch[]} */
const SCRIPT_SWITCHES = [
  ["runtime", "Runtime", "Show interpreters' own frames"],
  ["no_native", "Native", "Show native code in the stacks of scripts. Without it, its time goes to the script's line"],
];
/** @type {Switch} */
const KERNEL_SWITCH = ["no_kernel", "Kernel", "Show the kernel's frames"];

export class Toolbar {
  #search = new SearchBox("search", "Search functions", { function: null }).element;
  #matched = element("output", "matched");
  #switches = element("div", "row");
  #chips = element("div", "row chips");
  element = element("div", "toolbar", element("div", "row search", this.#search, this.#matched), this.#switches, this.#chips);

  /** @param {() => void} nextMatch */
  constructor(nextMatch) {
    this.#search.onkeydown = (event) => void (event.key === "Enter" && nextMatch());
  }

  /**
   * @param {URLSearchParams} state
   * @param {import("./reading.js").Reading} reading
   * @param {import("./functions.js").Functions} functions
   * @param {string} matched What the search found.
   * @param {boolean} hasScripts
   */
  show(state, reading, functions, matched, hasScripts) {
    this.#matched.textContent = matched;
    const control = (/** @type {Switch} */ [key, text, title]) =>
      toggle(text, state.has(key) !== key.startsWith("no_"), () => change({ [key]: !state.has(key), zoom: null }), title);
    const frames = [...(hasScripts ? SCRIPT_SWITCHES : []), KERNEL_SWITCH].map(control);
    fill(
      this.#switches,
      ...SHAPE_SWITCHES.map(control),
      element("div", "row", element("span", "muted label", "Frames"), element("div", { className: "switch", role: "group", ariaLabel: "Frames" }, ...frames)),
      reading.comparison && choice("Compare by", reading.ways, reading.comparison.per, (per) => change({ per, unit: null, zoom: null })),
      choice("Unit", unitsOf(reading.scale), reading.unit, (unit) => change({ unit })),
    );

    /** @param {string} key */
    const name = (key) => {
      const found = functions.named(key);
      return found.length === 1 ? `${found[0].name} ${distinction(found[0])}`.trim() : key.slice(key.indexOf(":") + 1);
    };
    /** @param {import("./state.js").Patch} patch */
    const lift = (patch) => {
      // The chip goes, and would take the keyboard's place with it.
      this.#switches.querySelector("button")?.focus();
      change({ ...patch, zoom: null });
    };
    const [focus, hidden] = [state.get("focus"), state.getAll("hide")];
    fill(
      this.#chips,
      focus && chip(`Focus: ${name(focus)}`, () => lift({ focus: null })),
      ...hidden.map((key) => chip(`Hidden: ${name(key)}`, () => lift({ hide: hidden.filter((other) => other !== key) }))),
    );
  }
}

/** @param {(format: string) => string | Promise<string>} locate Gives the address of a file. */
export function downloadMenu(locate) {
  const failure = element("p", { className: "warning failure", role: "alert" });
  const items = Object.entries(DOWNLOADS).map(([format, download]) => {
    const onclick = async () => {
      failure.textContent = "";
      try {
        element("a", { href: await locate(format), download }).click();
      } catch (error) {
        failure.textContent = `${download} was not downloaded. ${error instanceof Error ? error.message : error}`;
      }
    };
    return element("button", { onclick }, format === "svg" ? "SVG" : format, element("span", "muted", download));
  });
  const menu = popup(["Download"], ...items);
  menu.classList.add("menu");
  return [menu, failure];
}
