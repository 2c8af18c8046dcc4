// Turns one profile, or two that are compared, into the tree of calls that the view asks for.

/**
 * @typedef {{name: string, kind: string, source?: [string, number], inlined?: boolean, runtime?: boolean}} Frame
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
 * @property {string[]} notes
 *
 * @typedef {object} Func A function: all frames of one name and kind.
 * @property {string} name
 * @property {string} kind
 * @property {string} key Its kind and name, which is how the state names it.
 * @property {number} hash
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
 *
 * @typedef {object} Shaping
 * @property {boolean} runtime Whether runtime frames are shown.
 * @property {boolean} kernel
 * @property {boolean} native Whether the native code that a script calls is shown.
 * @property {string[]} hidden The keys of functions whose time goes to their callers.
 * @property {string | null} focus The key of the function at which stacks start.
 * @property {boolean} collapse Whether a call of a function that is already on the stack joins that call.
 */

/** @param {{name: string, kind: string}} frame */
export const keyOf = (frame) => `${frame.kind}:${frame.name}`;

/** @param {Func} func */
export const isCode = (func) => !["root", "process", "marker"].includes(func.kind);

/**
 * Whether it is of a language that runs on a runtime.
 * @param {Func} func
 */
export const isScript = (func) => isCode(func) && !["native", "kernel", "go", "jit"].includes(func.kind);

/**
 * A name as its namespace or class, which is the first thing to go when space is short, and the rest.
 * @param {Func} func
 */
export function splitName(func) {
  // In native code a dot starts a compiler's suffix, as in `parse.cold`.
  const own = (["native", "kernel"].includes(func.kind) ? /(?<=::)\w{3,}$/ : /(?<=::|[\\.])\w{3,}$/).exec(func.name);
  return own && isCode(func) ? [func.name.slice(0, own.index), own[0]] : ["", func.name];
}

/**
 * @param {Frame} frame
 * @returns {Func}
 */
function newFunc(frame) {
  const key = keyOf(frame);
  let hash = 0x811c9dc5; // FNV-1a
  for (let i = 0; i < key.length; i++) hash = Math.imul(hash ^ key.charCodeAt(i), 0x01000193);
  return { name: frame.name, kind: frame.kind, key, hash: hash >>> 0, matched: false };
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
   * @param {Graph} graph
   * @param {Graph | undefined} base
   * @param {Shaping} shaping
   * @param {Map<string, Func>} funcs By key. Trees that share it share their functions.
   */
  constructor(graph, base, shaping, funcs = new Map()) {
    const all = { name: "all", kind: "root" };
    this.funcs = funcs;
    this.root = newCall(newFunc(all), all, null);
    /** Parents first. */
    this.calls = [this.root];
    this.#add(graph, "self", shaping);
    if (base) this.#add(base, "baseSelf", shaping);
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
   * @param {"self" | "baseSelf"} side
   * @param {Shaping} shaping
   */
  #add(graph, side, shaping) {
    const funcs = graph.frames.map((frame) => {
      const func = this.funcs.get(keyOf(frame)) ?? newFunc(frame);
      this.funcs.set(func.key, func);
      const hidden = (frame.runtime && !shaping.runtime) || (frame.kind === "kernel" && !shaping.kernel);
      return hidden || shaping.hidden.includes(func.key) ? null : func;
    });
    /** @type {(Call | null)[]} By depth, the call that gets the time of the latest node; null outside the focus. */
    const owners = [];
    const top = shaping.focus === null ? this.root : null;
    for (const [depth, index, total] of graph.nodes) {
      const func = funcs[index];
      const above = depth ? owners[depth - 1] : top;
      let owner = above;
      const absorbed = !shaping.native && func?.kind === "native" && above && isScript(above.func);
      if (func && !absorbed && (above || func.key === shaping.focus)) {
        owner = shaping.collapse ? enclosingCall(above, func) : null;
        owner ??= this.#enter(newCall(func, graph.frames[index], above ?? this.root));
      }
      // Each node takes its total away from the node above, which leaves that one's own time.
      if (owner) owner[side] += total;
      if (above && depth) above[side] -= total;
      owners[depth] = owner;
    }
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

  /**
   * Marks what a search finds, and returns the amounts of the stacks that hold a match.
   * @param {string} text Any part of a name, in any case, or a regular expression between slashes.
   */
  search(text) {
    const matches = matcher(text);
    for (const func of this.funcs.values()) func.matched = text !== "" && matches(func.name);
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

/**
 * @param {string} text
 * @returns {(name: string) => boolean}
 */
function matcher(text) {
  if (/^\/.+\/$/.test(text)) {
    try {
      const pattern = new RegExp(text.slice(1, -1), "i");
      return (name) => pattern.test(name);
    } catch {
      // Not a regular expression, so it is plain text.
    }
  }
  const lower = text.toLowerCase();
  return (name) => name.toLowerCase().includes(lower);
}
