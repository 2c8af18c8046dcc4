// The profile viewer: a flame graph beside a table of functions, for one profile or two.

import { Box } from "./boxes.js";
import { CallTree } from "./calls.js";
import { causesPanel } from "./causes.js";
import { functionDetails } from "./details.js";
import { button, element, fill } from "./dom.js";
import { Flame } from "./flame.js";
import { Functions } from "./functions.js";
import { legend } from "./palette.js";
import { readingOf, summaryOf } from "./reading.js";
import { matcher, searchText } from "./search.js";
import { isScript } from "./shaping.js";
import { SourcePanel } from "./source.js";
import { change, readState } from "./state.js";
import { functionTable } from "./table.js";
import { Toolbar } from "./toolbar.js";
import { sumFunctions, sumLines } from "./totals.js";
import { percent } from "./units.js";

/** @import { Func } from "./calls.js" */
/** @import { Shaping } from "./shaping.js" */
/** @import { Side } from "./comparison.js" */
/**
 * @typedef {object} Subject
 * @property {Side} main
 * @property {Side} [base]
 * @property {(format: string) => string | Promise<string>} download Gives the address of a file.
 * @property {import("./causes.js").Verdict | null} [comparison]
 * @property {import("./source.js").FindSource} [source]
 */

/** Keeps the latest result of each step, so that a change redoes only what depends on it. */
class Steps {
  /** @type {Map<string, {inputs: unknown[], result: unknown}>} */
  #latest = new Map();

  /**
   * @template T
   * @param {string} name
   * @param {unknown[]} inputs
   * @param {() => T} compute
   */
  run(name, inputs, compute) {
    let step = this.#latest.get(name);
    if (!step?.inputs.every((input, i) => input === inputs[i])) this.#latest.set(name, (step = { inputs, result: compute() }));
    return /** @type {T} */ (step.result);
  }
}

/**
 * @param {URLSearchParams} state
 * @param {Functions} functions
 * @param {Func[]} matches What the search finds.
 * @returns {Shaping}
 */
function shapingOf(state, functions, matches) {
  // A runtime's function shows once it is asked for by name, or else the answer would be that there is none.
  const asked = [...(matches.every((func) => func.runtime) ? matches : []), ...["function", "focus"].flatMap((key) => functions.named(state.get(key)))];
  return {
    runtime: state.has("runtime"),
    kernel: !state.has("no_kernel"),
    native: !state.has("no_native"),
    mine: state.has("only_mine"),
    revealed: asked.filter((func) => func.runtime && !state.has("runtime")).map(({ key }) => key),
    hidden: state.getAll("hide"),
    focus: state.get("focus"),
    collapse: false,
  };
}

export class Viewer {
  #flame = new Flame(() => this.#revealLines());
  #toolbar = new Toolbar(() => this.#flame.nextMatch());
  #source = new SourcePanel();
  #summary = element("div", "row summary");
  #causes = element("div", "causes");
  #legend = element("div", "row legend");
  #reset = button("Reset zoom", () => this.#resetZoom(), { className: "link" });
  #table = element("div", "pane");
  #details = element("div", "");
  #side = element("section", { className: "side", tabIndex: -1, ariaLabel: "Functions" }, this.#table, this.#details);
  #graph = element("div", "graph", this.#flame.element, element("div", "row foot", this.#legend, this.#reset));
  element = element("section", "card viewer", this.#summary, this.#causes, this.#toolbar.element, element("div", "panes", this.#graph, this.#side, this.#source.element));
  #steps = new Steps();
  /** The name of the table's button that had the keyboard when the details covered it. */
  #row = "";

  /**
   * Shows a subject as the state asks. Call it again when either changes.
   * @param {Subject} subject
   */
  show(subject) {
    const state = readState();
    const steps = this.#steps;
    const { main, base } = subject;
    const reading = steps.run("reading", [subject, state.get("unit"), state.get("per")], () => readingOf(subject, state));
    const { comparison } = reading;
    const functions = steps.run("functions", [subject], () => new Functions(main.graph, base?.graph));
    const has = steps.run("has", [functions], () => ({
      hasScripts: functions.all.some(isScript),
      hasLines: main.graph.frames.some((frame) => frame.source),
    }));
    const search = searchText(state, "search");
    const matches = steps.run("matches", [functions, search], () => {
      const test = matcher(search);
      return functions.all.filter((func) => (func.matched = search !== "" && test(func.name)));
    });
    const shaping = shapingOf(state, functions, matches);
    const tree = steps.run("tree", [functions, JSON.stringify(shaping)], () => new CallTree(functions, shaping));
    /** @type {<K extends keyof Shaping>(name: K, value: Shaping[K]) => CallTree} */
    const variant = (name, value) => steps.run(name, [tree, value], () => (value ? new CallTree(functions, { ...shaping, [name]: value }) : tree));
    // Collapsing drops the frames between two calls of a function, so only the graph does it, and the tables stay exact.
    const drawn = variant("collapse", state.has("collapse"));
    const byLine = has.hasLines && state.has("lines");
    const listed = variant("scripts", has.hasScripts && !state.has("all_frames") && (byLine ? "lines" : "functions"));
    const inverted = state.has("inverted");
    const root = steps.run("root", [drawn, inverted, comparison], () => Box.root({ tree: drawn, inverted, comparison }));
    const found = steps.run("search", [drawn, search], () => {
      if (drawn !== tree) drawn.search();
      return tree.search();
    });
    const selected = steps.run("selected", [tree, state.get("function")], () => {
      const calls = functions.named(state.get("function")).map((func) => tree.callsOf(func));
      return calls.flatMap(sumFunctions).sort((a, b) => b.total - a.total)[0]?.key;
    });

    steps.run("summary", [subject, comparison?.per], () => fill(this.#summary, ...summaryOf(subject, reading)));
    steps.run("causes", [subject], () => fill(this.#causes, ...(subject.comparison ? causesPanel(subject.comparison, reading, (patch) => this.#openCause(patch)) : [])));
    steps.run("legend", [tree], () => fill(this.#legend, ...legend(tree, Boolean(base))));
    steps.run("toolbar", [reading, root, found], () => {
      const before = base ? `${percent(found.baseTotal / base.graph.total)} → ` : "";
      this.#toolbar.show(state, reading, functions, search && `${before}${percent(found.total / main.graph.total)} matched`, has.hasScripts);
    });
    const focused = this.#side.contains(document.activeElement) ? document.activeElement : null;
    const sums = steps.run("sums", [listed, byLine, search !== ""], () => {
      // A search also finds what the table counts for a script.
      const others = search && listed !== tree ? tree.calls.filter(({ func }) => !isScript(func)) : [];
      const calls = [others, listed.calls.filter(({ func }) => !others.length || isScript(func))];
      return (byLine ? calls.flatMap(sumLines) : calls.flatMap(sumFunctions)).filter(({ key }) => key !== functions.root);
    });
    steps.run("table", [reading, sums, search, state.get("sort"), state.get("rows")], () =>
      fill(this.#table, ...functionTable(sums, reading, state, { searching: search !== "", ...has })),
    );
    const counted = selected && isScript(selected) && listed.callsOf(selected).length ? listed : tree;
    const lines = steps.run("lines", [counted, selected], () => (selected ? sumLines(counted.callsOf(selected)) : []));
    steps.run("details", [reading, lines], () => this.#cover(selected && functionDetails(selected, { tree, counted, lines }, reading, state), focused));
    const source = steps.run("source", [subject, selected], () => selected && subject.source?.(selected, sumLines(counted.callsOf(selected))));
    steps.run("listing", [source, reading, lines, state.has("instructions")], () => this.#source.show(source, lines, reading));
    this.element.classList.toggle("compared", Boolean(base));
    this.#reset.hidden = !state.has("zoom");
    this.#flame.show({ root, zoom: state.get("zoom") ?? "", searching: search !== "", selected, reading });
  }

  /**
   * Puts a function's details over the table, or takes them away.
   * @param {Node[] | undefined} details
   * @param {Element | null} focused What had the keyboard, if that was in either.
   */
  #cover(details, focused) {
    const wasCovered = this.#table.classList.contains("covered");
    if (details && !wasCovered) this.#row = focused?.getAttribute("name") ?? "";
    this.#details.replaceChildren(...(details ? [element("div", "pane", ...details)] : []));
    this.#table.inert = this.#table.classList.toggle("covered", Boolean(details));
    if (!focused || (!details && !wasCovered)) return;
    const row = !details && this.#table.querySelector(`[name="${CSS.escape(this.#row)}"]`);
    (row instanceof HTMLElement ? row : this.#side).focus({ preventScroll: true });
  }

  /** In a narrow window the details are below the graph. It scrolls no further than to the first lines. */
  #revealLines() {
    if (!matchMedia("(max-width: 900px)").matches) return;
    [...this.#details.querySelectorAll(".lines tbody tr")].slice(0, 3).at(-1)?.scrollIntoView({ block: "nearest" });
  }

  /** @param {import("./state.js").Patch} patch */
  #openCause(patch) {
    change(patch);
    this.#flame.zoomToSelected();
  }

  #resetZoom() {
    change({ zoom: null });
    this.#flame.element.focus({ preventScroll: true });
  }
}
