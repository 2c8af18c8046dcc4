// Sets a profile against a baseline, for the colours of frames and the tables' changes.

/** @import { Graph } from "./calls.js" */
/** @typedef {{graph: Graph, duration: number}} Side A profile, and the nanoseconds that it covers. */

/** Where there is no count of samples to go by, a change of less than this part of the whole is not marked. */
const LEAST_CHANGE = 0.005;

/**
 * Whether its amounts are sizes or levels. These are compared as they are, since shares would hide that a heap has doubled.
 * @param {Graph} graph
 */
const isAbsolute = (graph) => graph.quantity === "bytes" || graph.kind !== "sum";

/**
 * The ways to compare two sides, as the API's `per` and a name. The usual one is first.
 * @param {Side} main
 * @param {Side} base
 * @returns {[string, string][]}
 */
export function waysToCompare(main, base) {
  /** @type {[string, string][]} */
  const [share, run, second] = [["share", "By share"], ["run", "By amount"], ["second", "By rate"]];
  // Samples of an unknown period are no amount of what the other side measures.
  if (!main.graph.scale !== !base.graph.scale) return [share];
  if (isAbsolute(main.graph)) return [run, share];
  return main.duration && base.duration && main.graph.unit === "nanoseconds" && main.graph.scale ? [share, run, second] : [share, run];
}

export class Comparison {
  #sides;

  /**
   * @param {Side} main
   * @param {Side} base
   * @param {string} per One of `waysToCompare`.
   */
  constructor(main, base, per) {
    this.per = per;
    const sides = [main, base].map(({ graph, duration }) => {
      const total = graph.total || 1;
      const worth = per === "share" ? 1 / total : (graph.scale || 1) / (per === "second" ? duration : 1);
      return { total, worth, samples: graph.quality.samples || 1 };
    });
    /** The larger side, as a share, an amount or a rate. Changes are parts of it. */
    this.whole = Math.max(...sides.map(({ total, worth }) => total * worth));
    this.#sides = sides.map((side) => ({ ...side, worth: side.worth / this.whole }));
    this.sampled = !isAbsolute(main.graph) && !main.graph.uncounted && !base.graph.uncounted;
  }

  /**
   * How much it grew, as a part of the whole.
   * @param {number} value
   * @param {number} baseValue
   */
  change(value, baseValue) {
    return value * this.#sides[0].worth - baseValue * this.#sides[1].worth;
  }

  /**
   * Both sides count alike, so that what vanished has a width too.
   * @param {number} value
   * @param {number} baseValue
   */
  weight(value, baseValue) {
    return this.change(value, -baseValue);
  }

  /**
   * Whether chance could explain the change: it is within two standard errors.
   * @param {number} value
   * @param {number} baseValue
   */
  isNoise(value, baseValue) {
    const size = Math.abs(this.change(value, baseValue));
    if (!this.sampled) return size < LEAST_CHANGE;
    const [main, base] = this.#sides;
    // What one sample of each side is worth. With no change, both have the same expected part of the whole.
    const [one, baseOne] = this.#sides.map(({ total, worth, samples }) => (total * worth) / samples);
    const seen = (value / main.total) * main.samples + (baseValue / base.total) * base.samples;
    const pooled = seen / (1 / one + 1 / baseOne);
    const variance = pooled * (this.per === "share" ? Math.max(1 - pooled, 0) : 1) * (one + baseOne);
    return size <= 2 * Math.sqrt(variance) + 1e-12;
  }
}
