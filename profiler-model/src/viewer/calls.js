// Turns one profile, or two that are compared, into the tree of calls that the view asks for.

import { planStacks } from "./shaping.js";

/** @import { Shaping } from "./shaping.js" */
/**
 * @typedef {object} Frame
 * @property {string} name
 * @property {string} kind
 * @property {string} [origin] Its function's file or module.
 * @property {number} [start_line] Of a closure.
 * @property {boolean} [mine] Whether it is the user's own code.
 * @property {[string, number]} [source]
 * @property {boolean} [inlined]
 * @property {boolean} [runtime]
 *
 * @typedef {object} Quality
 * @property {number} samples
 * @property {number} complete
 * @property {number} frames
 * @property {number} named_frames
 * @property {number} lost
 * @property {Record<string, number>} lost_reasons
 * @property {Record<string, number>} incomplete_reasons
 *
 * @typedef {object} Graph What the Rust type `FlameGraph` serializes to.
 * @property {string} mode
 * @property {string} event
 * @property {string} unit
 * @property {string} kind `sum`, `level` or `cumulative`.
 * @property {string} quantity What its amounts are, such as `cpu`, `waiting` or `bytes`.
 * @property {number} scale
 * @property {number} total
 * @property {number} duration_nanos
 * @property {Frame[]} frames
 * @property {[number, number, number][]} nodes Depth, frame and total, parents first.
 * @property {Quality} quality
 * @property {boolean} [uncounted] Whether its file did not say how many samples are behind the values.
 * @property {string[]} notes
 *
 * @typedef {object} Func A function: all frames of one name, kind, origin and start line.
 * @property {string} name
 * @property {string} kind
 * @property {string} origin
 * @property {number} start_line
 * @property {string} key How the state names it: by kind and name alone, unless it has a namesake.
 * @property {number} hash Of its key.
 * @property {number} nameHash Of its kind and name.
 * @property {Func[]} namesakes All of its kind and name, itself among them.
 * @property {boolean} runtime Whether some of its frames are a runtime's own.
 * @property {boolean} matched Whether the search finds it.
 *
 * @typedef {{total: number, self: number, baseTotal: number, baseSelf: number}} Amounts
 *
 * @typedef {object} Place
 * @property {Func} func
 * @property {Frame} frame
 * @property {Call | null} parent
 * @property {Call[]} children Not merged: several may be of one function.
 * @property {number} index Its place in the tree's list. Unless that is collapsed, all that it leads to comes next.
 * @property {number} size The calls that it leads to, and itself.
 * @property {boolean} matchAbove Whether the search finds it or a caller.
 * @property {boolean} matchBelow Whether the search finds it or a callee.
 * @typedef {Place & Amounts} Call
 */

/** @param {{name: string, kind: string, origin?: string, start_line?: number}} frame */
export function keyOf({ kind, name, origin = "", start_line }) {
  return `${kind}:${name}${origin || start_line ? `@${origin}` : ""}${start_line ? `:${start_line}` : ""}`;
}

/**
 * @param {Func} func
 * @param {Frame} frame
 * @param {Call | null} parent
 */
function newCall(func, frame, parent) {
  /** @type {Call} */
  const call = { func, frame, parent, children: [], index: 0, size: 1, total: 0, self: 0, baseTotal: 0, baseSelf: 0, matchAbove: false, matchBelow: false };
  parent?.children.push(call);
  return call;
}

/**
 * @param {Call | null} call
 * @param {Func} func
 */
function enclosingCall(call, func) {
  while (call && call.func !== func) call = call.parent;
  return call;
}

export class CallTree {
  /** @type {Map<Func, Call[]>} */
  #byFunc = new Map();

  /**
   * @param {import("./functions.js").Functions} functions
   * @param {Shaping} shaping
   */
  constructor(functions, shaping) {
    this.functions = functions;
    this.root = newCall(functions.root, functions.root, null);
    /** Parents first. */
    this.calls = [this.root];
    functions.sides.forEach(({ graph, funcs }, i) => this.#add(graph, funcs, i ? "baseSelf" : "self", shaping));
    for (let i = this.calls.length - 1; i >= 0; i--) {
      const call = this.calls[i];
      call.index = i;
      call.total += call.self;
      call.baseTotal += call.baseSelf;
      if (!call.parent) continue;
      call.parent.size += call.size;
      call.parent.total += call.total;
      call.parent.baseTotal += call.baseTotal;
    }
  }

  /**
   * @param {Graph} graph
   * @param {Func[]} funcs Of each of its frames.
   * @param {"self" | "baseSelf"} side
   * @param {Shaping} shaping
   */
  #add(graph, funcs, side, shaping) {
    const { own, sorts, sortsBelow, shown } = planStacks(graph, funcs, this.functions, shaping);
    shown.forEach((isShown, sort) => {
      /** @type {Call[]} By depth, the call that gets the time of the latest node. */
      const owners = [];
      graph.nodes.forEach(([depth, index], node) => {
        if (!(sortsBelow[node] & (1 << sort))) return;
        const above = depth ? owners[depth - 1] : this.root;
        let owner = above;
        if (sorts[node] >= 0 && isShown[index]) {
          const enclosing = shaping.collapse ? enclosingCall(above, funcs[index]) : null;
          owner = enclosing ?? this.#enter(newCall(funcs[index], graph.frames[index], above));
        }
        if (sorts[node] === sort) owner[side] += own[node];
        owners[depth] = owner;
      });
    });
  }

  /** @param {Call} call */
  #enter(call) {
    this.calls.push(call);
    const others = this.#byFunc.get(call.func);
    if (others) others.push(call);
    else this.#byFunc.set(call.func, [call]);
    return call;
  }

  /** @param {Func} func */
  callsOf(func) {
    return this.#byFunc.get(func) ?? [];
  }

  /** Marks the calls of the functions that are `matched`, and returns the amounts of the stacks that hold one. */
  search() {
    const found = { total: 0, baseTotal: 0 };
    for (const call of this.calls) {
      call.matchBelow = call.func.matched;
      call.matchAbove = call.func.matched || Boolean(call.parent?.matchAbove);
      if (!call.matchAbove || call.parent?.matchAbove) continue;
      found.total += call.total;
      found.baseTotal += call.baseTotal;
    }
    for (let i = this.calls.length - 1; i > 0; i--) {
      const { parent, matchBelow } = this.calls[i];
      if (parent && matchBelow) parent.matchBelow = true;
    }
    return found;
  }
}
