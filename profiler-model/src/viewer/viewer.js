// The profile viewer: a flame graph beside a table of functions, for one profile or two.

import { Box } from "./boxes.js";
import { CallTree, isScript } from "./calls.js";
import { functionDetails } from "./details.js";
import { button, element, fill } from "./dom.js";
import { Flame } from "./flame.js";
import { legend } from "./palette.js";
import { change, readState } from "./state.js";
import { functionTable } from "./table.js";
import { downloadMenu, Toolbar } from "./toolbar.js";
import { Comparison, sumFunctions } from "./totals.js";
import { trustPanel } from "./trust.js";
import { count, inAllUnits, percent, scaleOf, unitsOf } from "./units.js";

/** @import { Graph } from "./calls.js" */
/** @import { Scale } from "./units.js" */
/**
 * @typedef {{graph: Graph, duration: number}} Side A profile, and the nanoseconds that it covers.
 * @typedef {{main: Side, base?: Side, download: (format: string) => string | Promise<string>}} Subject
 * @typedef {{scale: Scale, baseScale?: Scale, comparison?: Comparison, unit: string}} Reading How to read its values.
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

export class Viewer {
  #flame = new Flame();
  #toolbar = new Toolbar(() => this.#flame.nextMatch());
  #summary = element("div", "row summary");
  #legend = element("div", "row legend");
  #reset = button("Reset zoom", () => change({ zoom: null }), { className: "link" });
  #table = element("div", "pane");
  #details = element("div", "");
  #side = element("aside", { className: "side", tabIndex: -1, ariaLabel: "Functions" }, this.#table, this.#details);
  element = element(
    "section",
    "card viewer",
    this.#summary,
    this.#toolbar.element,
    element("div", "panes", element("div", "graph", this.#flame.element, element("div", "row foot", this.#legend, this.#reset)), this.#side),
  );
  #steps = new Steps();

  /**
   * Shows a subject as the state asks. Call it again when either changes.
   * @param {Subject} subject
   */
  show(subject) {
    const state = readState();
    const steps = this.#steps;
    const { main, base } = subject;
    const reading = steps.run("reading", [subject, state.get("unit")], () => readingOf(subject, state.get("unit")));
    const { comparison } = reading;
    const frames = { runtime: state.has("runtime"), kernel: !state.has("no_kernel"), native: !state.has("no_native") };
    const shaping = { ...frames, hidden: state.getAll("hide"), focus: state.get("focus"), collapse: false };
    const tree = steps.run("tree", [subject, JSON.stringify(shaping)], () => new CallTree(main.graph, base?.graph, shaping));
    // Collapsing drops the frames between two calls of a function, so only the graph does it, and the tables stay exact.
    const drawn = steps.run("drawn", [tree, state.has("collapse")], () =>
      state.has("collapse") ? new CallTree(main.graph, base?.graph, { ...shaping, collapse: true }, tree.funcs) : tree,
    );
    const inverted = state.has("inverted");
    const root = steps.run("root", [drawn, inverted], () => Box.root({ tree: drawn, inverted, comparison }));
    const functions = steps.run("functions", [tree], () => sumFunctions(tree));
    const search = state.get("search") ?? "";
    const found = steps.run("search", [drawn, search], () => {
      if (drawn !== tree) drawn.search(search);
      return tree.search(search);
    });
    const selected = tree.funcs.get(state.get("function") ?? "");

    steps.run("summary", [subject], () => fill(this.#summary, ...summaryOf(subject, reading)));
    steps.run("legend", [tree], () => fill(this.#legend, ...legend(tree, Boolean(base))));
    steps.run("toolbar", [reading, root, found], () => {
      const before = base ? `${percent(found.baseTotal / base.graph.total)} → ` : "";
      this.#toolbar.show(state, reading, `${before}${percent(found.total / main.graph.total)} matched`, [...tree.funcs.values()].some(isScript));
    });
    const hadFocus = this.#side.contains(document.activeElement);
    steps.run("table", [reading, functions, search, state.get("sort"), state.get("rows")], () => fill(this.#table, ...functionTable(functions, reading, state)));
    steps.run("details", [reading, functions, selected], () => {
      const sum = selected && functions.find(({ key }) => key === selected);
      this.#details.replaceChildren(...(sum ? [element("div", "pane", ...functionDetails(tree, sum, reading, state))] : []));
      this.#table.classList.toggle("covered", Boolean(sum));
      if (hadFocus) this.#side.focus({ preventScroll: true });
    });
    this.element.classList.toggle("compared", Boolean(base));
    this.#reset.hidden = !state.has("zoom");
    this.#flame.show({ root, zoom: state.get("zoom") ?? "", searching: search !== "", selected, reading });
  }
}

/**
 * @param {Subject} subject
 * @param {string | null} unit
 * @returns {Reading}
 */
function readingOf({ main, base }, unit) {
  const scale = scaleOf(main.graph, main.duration);
  return {
    scale,
    baseScale: base && scaleOf(base.graph, base.duration),
    comparison: base && new Comparison(main.graph, base.graph),
    unit: unitsOf(scale).find(([key]) => key === unit)?.[0] ?? (scale.bytes && !base ? "amount" : "percent"),
  };
}

/**
 * @param {Subject} subject
 * @param {Reading} reading
 */
function summaryOf({ main, base, download }, { scale, baseScale }) {
  const { graph } = main;
  const [, amount, rate] = inAllUnits(graph.total, scale);
  const what = { cpu: " of CPU time", wall: " of wall time", waiting: " of waiting", time: ` of ${graph.event}`, bytes: ` of ${graph.event}` }[graph.quantity] ?? "";
  const how = { level: "averaged over snapshots", cumulative: "since the process started" }[graph.kind];
  // Shares alone would hide that a heap has doubled.
  const totals = baseScale && (how || scale.bytes || graph.quantity === "waiting") && `${inAllUnits(baseScale.total, baseScale)[1]} → ${amount}`;
  const facts = base
    ? totals || `${count(base.graph.quality.samples)} → ${count(graph.quality.samples)} samples`
    : [rate, how, graph.scale && `${count(graph.quality.samples)} samples`].filter(Boolean).join(" · ");
  return [
    element("h2", "", base ? "Change in share" : amount + what),
    element("span", "muted", facts),
    element("span", "spacer"),
    base && trustPanel(base.graph, "Baseline"),
    trustPanel(graph, base && "Comparison"),
    downloadMenu(download),
  ];
}
