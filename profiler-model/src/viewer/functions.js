// The functions of a profile, or of two that are compared, and the keys by which the state names them.

import { keyOf } from "./calls.js";
import { isCode } from "./shaping.js";
import { characters } from "./units.js";

/** @import { Frame, Func, Graph } from "./calls.js" */

/**
 * FNV-1a.
 * @param {string} text
 */
function hashOf(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}

/**
 * @param {Frame} frame
 * @returns {Func}
 */
function newFunc({ name, kind, origin = "", start_line = 0 }) {
  const key = keyOf({ name, kind });
  const hash = hashOf(key);
  return { name, kind, origin, start_line, key, hash, nameHash: hash, namesakes: [], runtime: false, matched: false };
}

/**
 * In folded text a process is only the first frame. Those that `other` knows as processes are made so.
 * @param {Graph} other
 * @param {Graph} graph
 */
function withProcessesOf(other, graph) {
  const [known, own] = [other, graph].map(({ frames }) => new Map(frames.filter(({ kind }) => kind === "process").map((frame) => [frame.name, frame])));
  if (own.size || !known.size) return graph;
  const first = new Set(graph.nodes.filter(([depth]) => !depth).map(([, frame]) => frame));
  return { ...graph, frames: graph.frames.map((frame, i) => (first.has(i) && known.get(frame.name)) || frame) };
}

export class Functions {
  /** @type {Map<string, Func>} By whole key. */
  #byKey = new Map();
  /** @type {Map<string, Func[]>} By `KIND:NAME`. */
  #byName = new Map();
  root = newFunc({ name: "all", kind: "root" });

  /**
   * @param {Graph} graph
   * @param {Graph} [base]
   */
  constructor(graph, base) {
    const sides = base ? [withProcessesOf(base, graph), withProcessesOf(graph, base)] : [graph];
    /** Each graph, with the function of each of its frames. */
    this.sides = sides.map((side) => ({ graph: side, funcs: side.frames.map((frame) => this.#add(frame)) }));
    for (const [key, func] of this.#byKey) {
      if (func.namesakes.length > 1) Object.assign(func, { key, hash: hashOf(key) });
    }
    this.all = [...this.#byKey.values()];
  }

  /** @param {Frame} frame */
  #add(frame) {
    // The `@` keeps a function with no origin apart from the key for all that have its name.
    const key = keyOf(frame) + (frame.origin || frame.start_line ? "" : "@");
    let func = this.#byKey.get(key);
    if (!func) {
      this.#byKey.set(key, (func = newFunc(frame)));
      func.namesakes = this.#byName.get(func.key) ?? [];
      this.#byName.set(func.key, func.namesakes);
      func.namesakes.push(func);
    }
    func.runtime ||= Boolean(frame.runtime);
    return func;
  }

  /**
   * What a key of the state stands for. `KIND:NAME` is every function of that name.
   * @param {string | null} key
   */
  named(key) {
    const func = this.#byKey.get(key ?? "");
    return func ? [func] : (this.#byName.get(key ?? "") ?? []);
  }
}

/**
 * A name as its namespace or class, which is the first thing to go when space is short, and the rest.
 * @param {{name: string, kind: string}} func
 */
export function splitName(func) {
  // In native code a dot starts a compiler's suffix, as in `parse.cold`.
  const own = (["native", "kernel"].includes(func.kind) ? /(?<=::)\w{3,}$/ : /(?<=::|[\\.])\w{3,}$/).exec(func.name);
  return own && isCode(func) ? [func.name.slice(0, own.index), own[0]] : ["", func.name];
}

/**
 * Its file or module, and a closure's first line.
 * @param {{origin?: string, start_line?: number}} func
 */
export const originText = ({ origin = "", start_line }) => origin + (start_line ? `:${start_line}` : "");

/** @type {WeakMap<Func[], Map<string, number>>} For functions of one name: how many have each end of a path. */
const pathEnds = new WeakMap();

/** @param {Func} func */
function endsOf(func) {
  const parts = originText(func).split("/");
  return [1, 2, 3].map((length) => parts.slice(-length).join("/"));
}

/**
 * The end of its origin that tells it from the others of its name. Empty if the name says enough.
 * @param {Func} func
 */
export function distinction(func) {
  if (func.namesakes.length < 2 && !func.start_line) return "";
  const counts = pathEnds.get(func.namesakes) ?? new Map();
  if (!counts.size) for (const end of func.namesakes.flatMap((other) => [...new Set(endsOf(other))])) counts.set(end, (counts.get(end) ?? 0) + 1);
  pathEnds.set(func.namesakes, counts);
  return endsOf(func).find((end) => counts.get(end) === 1) ?? originText(func);
}

/**
 * What to write on its box, in so many letters.
 * @param {Func} func
 * @param {number} letters
 */
export function boxLabel(func, letters) {
  const name = characters(func.name);
  if (name.length <= letters) {
    const place = distinction(func);
    return place && name.length + place.length < letters ? `${func.name} ${place}` : func.name;
  }
  const own = characters(splitName(func)[1]);
  if (own.length < letters) return `…${name.slice(1 - letters).join("")}`;
  return own.length === letters ? own.join("") : `${own.slice(0, letters - 1).join("")}…`;
}
