// The boxes of a flame graph, and where they go. Boxes are made only once they are looked at,
// so a zoom costs what is on the screen and not what is in the profile.

/** @import { Call, CallTree, Func } from "./calls.js" */
/** @import { Comparison } from "./comparison.js" */

/**
 * @typedef {object} Zoom
 * @property {Box} box
 * @property {[number, number]} [slice] The range of its children that fills the width.
 *
 * @typedef {Zoom & {x: number, width: number}} Tile A box on the screen or, with `slice`, some of its narrow children.
 */

/** Boxes narrower than this many pixels are drawn together. */
const NARROW = 2;
/** A run of narrow boxes is cut into tiles of about this many, so that one zoom makes them readable. */
const SLICE_BOXES = 40;
const SLICE_WIDTH = 12;

/** The calls of one function that were reached by one path. */
export class Box {
  total = 0;
  self = 0;
  baseTotal = 0;
  baseSelf = 0;
  /** What its width stands for. */
  weight = 0;
  /** @type {Call[]} */
  calls = [];
  /** @type {Call[]} When inverted: for each of `calls`, the innermost call of its stack. */
  leaves = [];
  /** @type {Box[] | undefined} */
  #children;

  /**
   * @param {Func} func
   * @param {Box | null} parent
   * @param {{tree: CallTree, inverted: boolean, comparison?: Comparison}} view
   */
  constructor(func, parent, view) {
    this.func = func;
    this.parent = parent;
    this.view = view;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** @param {Box["view"]} view */
  static root(view) {
    const root = new Box(view.tree.root.func, null, view);
    root.#add(view.tree.root);
    root.#weigh();
    return root;
  }

  /** Widest first. */
  get children() {
    return (this.#children ??= this.#split());
  }

  /** Whether the compiler inlined every one of its calls. */
  get inlined() {
    return this.calls.every((call) => call.frame.inlined);
  }

  /** Whether the search finds it, or a box under it. */
  get leadsToMatch() {
    return this.calls.some((call) => (this.view.inverted ? call.matchAbove : call.matchBelow));
  }

  #split() {
    const { tree, inverted } = this.view;
    /** @type {Map<Func, Box>} */
    const boxes = new Map();
    /** @type {(call: Call, leaf?: Call) => void} */
    const place = (call, leaf) => {
      let box = boxes.get(call.func);
      if (!box) boxes.set(call.func, (box = new Box(call.func, this, this.view)));
      box.#add(call, leaf);
    };
    if (!inverted) {
      for (const call of this.calls) for (const child of call.children) place(child);
    } else if (!this.parent) {
      for (const call of tree.calls) if (call.parent && call.self + call.baseSelf > 0) place(call, call);
    } else {
      this.calls.forEach(({ parent }, i) => parent?.parent && place(parent, this.leaves[i]));
    }
    for (const box of boxes.values()) box.#weigh();
    return [...boxes.values()].sort((a, b) => b.weight - a.weight || a.func.hash - b.func.hash);
  }

  /**
   * @param {Call} call
   * @param {Call} [leaf]
   */
  #add(call, leaf) {
    this.calls.push(call);
    if (leaf) this.leaves.push(leaf);
    this.total += leaf ? leaf.self : call.total;
    this.baseTotal += leaf ? leaf.baseSelf : call.baseTotal;
    if (leaf && leaf !== call) return;
    this.self += call.self;
    this.baseSelf += call.baseSelf;
  }

  /** In a comparison both sides count alike, so that what vanished has a width too. */
  #weigh() {
    const { comparison } = this.view;
    this.weight = comparison ? comparison.weight(this.total, this.baseTotal) : this.total;
  }
}

/**
 * The tiles of each depth, from left to right.
 * @param {Zoom} zoom
 * @param {number} width
 */
export function layOut({ box, slice }, width) {
  /** @type {Tile[][]} */
  const rows = [];
  for (let above = /** @type {Box | null} */ (box); above; above = above.parent) {
    rows[above.depth] = [{ box: above, x: 0, width }];
  }
  const weight = slice ? box.children.slice(...slice).reduce((sum, child) => sum + child.weight, 0) : box.weight;
  /** @type {Tile[]} */
  let row = [];
  placeChildren(row, box, slice, 0, width / weight);
  while (row.length) {
    rows.push(row);
    const parents = row;
    row = [];
    for (const tile of parents) if (!tile.slice) placeChildren(row, tile.box, undefined, tile.x, width / weight);
  }
  return rows;
}

/**
 * @param {Tile[]} row
 * @param {Box} box
 * @param {Zoom["slice"]} slice
 * @param {number} x
 * @param {number} pixels For each unit of weight.
 */
function placeChildren(row, box, slice, x, pixels) {
  const { children } = box;
  const [first, end] = slice ?? [0, children.length];
  for (let i = first; i < end; ) {
    const start = i;
    let width = children[i++].weight * pixels;
    if (width >= NARROW) {
      row.push({ box: children[start], x, width });
    } else {
      while (i < end && (i - start < SLICE_BOXES || width < SLICE_WIDTH)) width += children[i++].weight * pixels;
      row.push({ box, slice: [start, i], x, width });
    }
    x += width;
  }
}

/**
 * A zoom as the state holds it: the hashes of the functions on its path.
 * @param {Zoom} zoom
 */
export function zoomToText({ box, slice }) {
  const path = [];
  for (; box.parent; box = box.parent) path.unshift(box.func.hash.toString(36));
  return [path.join("."), ...(slice ?? [])].join("_");
}

/**
 * Follows the path as far as the profile has it.
 * @param {Box} box The root.
 * @param {string} text
 * @returns {Zoom}
 */
export function zoomFromText(box, text) {
  const [path, ...range] = text.split("_");
  for (const hash of path.split(".").filter(Boolean).map((step) => parseInt(step, 36))) {
    const child = box.children.find(({ func }) => func.hash === hash) ?? box.children.find(({ func }) => func.nameHash === hash);
    if (!child) return { box };
    box = child;
  }
  const [start, end] = range.map((number) => parseInt(number, 10));
  return start >= 0 && start < end && end <= box.children.length ? { box, slice: [start, end] } : { box };
}

/**
 * The outermost boxes that the search finds, from left to right.
 * @param {Box} root
 */
export function* matchingBoxes(root) {
  const pending = [...root.children].reverse();
  for (let box; (box = pending.pop()); ) {
    if (box.func.matched) yield box;
    else if (box.leadsToMatch) for (const child of [...box.children].reverse()) pending.push(child);
  }
}

/**
 * @param {Box} root
 * @param {Func} func
 */
export function widestBox(root, func) {
  /** @type {Box | undefined} */
  let widest;
  const pending = [root];
  for (let box; (box = pending.pop()); ) {
    if (box.weight <= (widest?.weight ?? 0)) continue;
    if (box.func === func) widest = box;
    else for (const child of [...box.children].reverse()) pending.push(child);
  }
  return widest;
}
