// The profile viewer: a summary, a zoomable flame graph and a table of functions.
// Names come from profiled programs, so they reach the page only as text nodes and canvas text.

/**
 * @typedef {{name: string, kind: string}} Frame
 * @typedef {object} Quality
 * @property {number} samples
 * @property {number} complete
 * @property {number} frames
 * @property {number} named_frames
 * @property {number} lost
 * @property {Record<string, number>} lost_reasons
 * @property {Record<string, number>} incomplete_reasons
 * @typedef {object} Graph What the Rust type `FlameGraph` serializes to.
 * @property {string} event
 * @property {string} unit
 * @property {number} scale
 * @property {number} total
 * @property {Frame[]} frames
 * @property {[number, number, number][]} nodes Depth, frame and total, parents first.
 * @property {Quality} quality
 * @property {string[]} notes
 * @typedef {{frame: Frame, depth: number, start: number, total: number, self: number}} Box
 */

const ROW_HEIGHT = 20;
const TABLE_ROWS = 30;
/** @type {Record<string, [number, number]>} Hue and saturation by kind of frame. */
const TINTS = { native: [30, 90], kernel: [205, 70], go: [180, 50], process: [40, 8], marker: [0, 0] };
const INTERPRETED_TINT = [130, 42];

/**
 * Makes an element. Strings among the children become text nodes.
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string} className
 * @param {(Node | string)[]} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

/** @param {number} part @param {number} whole @param {(tenths: number) => number} round */
function percent(part, whole, round = Math.round) {
  return `${(round((1000 * part) / (whole || 1)) / 10).toFixed(1)}%`;
}

/** A value in the unit that people use for it. @param {Graph} graph @param {number} value */
function amount(graph, value) {
  const weight = value * (graph.scale || 1);
  if (!graph.scale || graph.unit !== "nanoseconds") return weight.toLocaleString("en");
  return weight >= 1e9 ? `${(weight / 1e9).toFixed(2)} s` : `${(weight / 1e6).toFixed(1)} ms`;
}

/** Places each node under its parent, below one root. Parents come first. @param {Graph} graph */
function layOut(graph) {
  const frame = { name: "all", kind: "process" };
  /** @type {Box[]} */
  const boxes = [{ frame, depth: 0, start: 0, total: graph.total, self: graph.total }];
  const path = [boxes[0]];
  for (const [depth, index, total] of graph.nodes) {
    const parent = path[depth];
    const start = parent.start + parent.total - parent.self;
    parent.self -= total;
    path[depth + 1] = { frame: graph.frames[index], depth: depth + 1, start, total, self: total };
    boxes.push(path[depth + 1]);
  }
  return boxes;
}

/** The language's hue, in a shade that is fixed for each name. @param {Frame} frame */
function colour(frame) {
  let hash = 0;
  for (let i = 0; i < frame.name.length; i++) hash = (hash * 31 + frame.name.charCodeAt(i)) >>> 0;
  const [hue, saturation] = TINTS[frame.kind] ?? INTERPRETED_TINT;
  return `hsl(${hue + (hash % 21) - 10} ${saturation}% ${68 + (hash % 11)}%)`;
}

/** Draws boxes on a canvas that holds only the rows in view, so depth has no limit. */
class Flame {
  /** @param {Box[]} boxes */
  constructor(boxes) {
    this.boxes = boxes;
    this.focus = boxes[0];
    /** @type {Set<Frame> | null} */
    this.matches = null;
    this.canvas = element("canvas", "");
    this.canvas.setAttribute("role", "img");
    this.canvas.setAttribute("aria-label", "Flame graph. The table below lists its functions.");
    this.sheet = element("div", "", this.canvas);
    this.scroller = element("div", "scroller", this.sheet);
    this.scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => requestAnimationFrame(() => this.draw())).observe(this.scroller);
  }

  /** The left and right edge of a box, clipped to the view. @param {Box} box @param {number} width */
  edges(box, width) {
    const scale = width / this.focus.total;
    const left = (box.start - this.focus.start) * scale;
    return [Math.max(0, left), Math.min(width, left + box.total * scale)];
  }

  /** @param {MouseEvent} event */
  boxAt(event) {
    const depth = Math.floor((event.offsetY + this.scroller.scrollTop) / ROW_HEIGHT);
    const at = this.focus.start + (event.offsetX / this.canvas.clientWidth) * this.focus.total;
    return this.boxes.find((box) => box.depth === depth && box.start <= at && at < box.start + box.total);
  }

  draw() {
    const context = this.canvas.getContext("2d");
    const width = this.scroller.clientWidth;
    if (!context || !width) return;
    const shown = this.boxes.filter((box) => {
      const [left, right] = this.edges(box, width);
      return right - left >= 0.5;
    });
    const rows = shown.reduce((most, box) => Math.max(most, box.depth + 1), 1);
    this.sheet.style.height = `${rows * ROW_HEIGHT}px`;
    const height = this.scroller.clientHeight;
    this.canvas.style.height = `${height}px`;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px ui-monospace, monospace";
    context.textBaseline = "middle";
    const letter = context.measureText("m").width;
    const fadedText = getComputedStyle(this.canvas).getPropertyValue("--muted");
    const top = this.scroller.scrollTop;
    for (const box of shown) {
      const y = box.depth * ROW_HEIGHT - top;
      if (y < -ROW_HEIGHT || y > height) continue;
      const [left, right] = this.edges(box, width);
      const faded = this.matches ? !this.matches.has(box.frame) : box.depth < this.focus.depth;
      context.fillStyle = faded ? "#8884" : colour(box.frame);
      context.fillRect(left, y, Math.max(0.5, right - left - 1), ROW_HEIGHT - 1);
      const room = Math.floor((right - left - 8) / letter);
      if (room < 3) continue;
      const { name } = box.frame;
      context.fillStyle = faded ? fadedText : "#1a1a1a";
      const text = name.length > room ? `${name.slice(0, room - 1)}…` : name;
      context.fillText(text, left + 4, y + ROW_HEIGHT / 2, right - left - 8);
    }
  }
}

/** How much there is, and how far to trust it. @param {Graph} graph */
function summary(graph) {
  const { quality } = graph;
  const figures = [
    [amount(graph, graph.total), graph.event],
    [quality.samples.toLocaleString("en"), "samples"],
    // Rounded down, so that 100% means all.
    [percent(quality.complete, quality.samples, Math.floor), "stacks complete"],
    [percent(quality.named_frames, quality.frames, Math.floor), "frames named"],
    [quality.lost.toLocaleString("en"), "lost"],
  ].map(([value, name]) => element("div", "", element("b", "", value), name));
  const remarks = [
    ...graph.notes,
    ...Object.entries(quality.incomplete_reasons).map(([why, count]) => `${count} incomplete: ${why}`),
    ...Object.entries(quality.lost_reasons).map(([why, count]) => `${count} lost: ${why}`),
  ].map((text) => element("li", "", text));
  const card = element("section", "card summary", ...figures);
  if (remarks.length) card.append(element("ul", "", ...remarks));
  return card;
}

/** Self and total by function, largest first. Recursion counts once. @param {Box[]} boxes */
function functionTotals(boxes) {
  /** @type {Map<Frame, {frame: Frame, self: number, total: number, end: number}>} */
  const rows = new Map();
  for (const { frame, start, total, self } of boxes) {
    if (!self && (frame.kind === "process" || frame.kind === "marker")) continue;
    const row = rows.get(frame) ?? { frame, self: 0, total: 0, end: 0 };
    rows.set(frame, row);
    row.self += self;
    if (start < row.end) continue;
    row.total += total;
    row.end = start + total;
  }
  return [...rows.values()].sort((a, b) => b.self - a.self || b.total - a.total);
}

/** @param {Graph} graph @param {{frame: Frame, self: number, total: number}[]} rows */
function table(graph, rows) {
  const titles = ["Self %", "Self", "Total %", "Total", "Function"].map((text) => element("th", "", text));
  const body = rows.slice(0, TABLE_ROWS).map(({ frame, self, total }) => {
    const values = [self, total].flatMap((value) => [percent(value, graph.total), amount(graph, value)]);
    return element("tr", "", ...[...values, frame.name].map((text) => element("td", "", text)));
  });
  return element("table", "", element("thead", "", element("tr", "", ...titles)), element("tbody", "", ...body));
}

/** The value of the stacks that hold one of `frames`. @param {Box[]} boxes @param {Set<Frame>} frames */
function covered(boxes, frames) {
  let sum = 0;
  let end = 0;
  for (const box of boxes) {
    if (box.start < end || !frames.has(box.frame)) continue;
    sum += box.total;
    end = box.start + box.total;
  }
  return sum;
}

/** Replaces the contents of `view` with a viewer. @param {HTMLElement} view @param {Graph} graph */
export function showProfile(view, graph) {
  if (!graph.total) {
    view.replaceChildren(summary(graph), element("p", "card", "This profile has no samples."));
    return;
  }
  const boxes = layOut(graph);
  const totals = functionTotals(boxes);
  const flame = new Flame(boxes);
  const search = element("input", "");
  search.type = "search";
  search.placeholder = search.ariaLabel = "Search functions";
  const reset = element("button", "", "Reset zoom");
  const matched = element("span", "");
  const details = element("p", "details");
  const functions = element("section", "card", table(graph, totals));

  /** @param {Box | undefined} box */
  const describe = (box) => {
    details.textContent = box?.depth
      ? `${percent(box.total, graph.total)} · ${amount(graph, box.total)} · ${box.frame.kind} · ${box.frame.name}`
      : "Click a frame to zoom in.";
  };
  /** @param {Box} box */
  const zoom = (box) => {
    flame.focus = box;
    reset.disabled = box === boxes[0];
    describe(box);
    flame.draw();
  };
  flame.canvas.addEventListener("mousemove", (event) => describe(flame.boxAt(event)));
  flame.canvas.addEventListener("mouseleave", () => describe(flame.focus));
  flame.canvas.addEventListener("click", (event) => zoom(flame.boxAt(event) ?? flame.focus));
  reset.addEventListener("click", () => zoom(boxes[0]));
  search.addEventListener("input", () => {
    const text = search.value.toLowerCase();
    const matches = new Set(graph.frames.filter((frame) => frame.name.toLowerCase().includes(text)));
    flame.matches = text ? matches : null;
    matched.textContent = text ? `${percent(covered(boxes, matches), graph.total)} matched` : "";
    functions.replaceChildren(table(graph, totals.filter((row) => matches.has(row.frame))));
    flame.draw();
  });

  const toolbar = element("div", "toolbar", search, reset, matched);
  view.replaceChildren(summary(graph), element("section", "card", toolbar, details, flame.scroller), functions);
  zoom(boxes[0]);
}
