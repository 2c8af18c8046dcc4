// The viewer, over a profile that the collector merges.

import { ask, askFile } from "./api.js";
import { element, notice } from "./dom.js";
import { explainPart } from "./empty.js";
import { nanosOf, query } from "./range.js";
import { Section } from "./section.js";
import { change, readState } from "./state.js";
import { Viewer } from "./viewer.js";

/** @import { Scope, Span } from "./range.js" */
/** @typedef {{selector: string, span: Span}} Part Some of the scope's samples. */

/**
 * The parameters that say which code is the user's own.
 * @param {URLSearchParams} state
 */
export const ownershipOf = (state) => Object.fromEntries([...state].filter(([key]) => key === "mine" || key === "not_mine"));

export class ProfileSection {
  #section = new Section("profile");
  #viewer = new Viewer();
  element = this.#section.element;
  /** @type {import("./viewer.js").Subject | undefined} */
  #subject;

  /**
   * @param {Scope} scope
   * @param {Part} main
   * @param {Part} [base]
   */
  show(scope, main, base) {
    const state = readState();
    const ownership = ownershipOf(state);
    const paramsOf = (/** @type {Part} */ { selector, span }) => ({ ...query(scope, selector, span), ...ownership });
    const criteria = base && Object.fromEntries([...state].filter(([key]) => key === "per" || key === "min_change"));
    const against = (/** @type {Part} */ { selector, span }) => ({ base_selector: selector, base_from: span.from, base_to: span.to });
    /**
     * @param {Part} part
     * @param {Part} [other] In which its functions are found again, though a release has moved their files.
     */
    async function fetchSide(part, other) {
      const graph = await ask("profile", { ...paramsOf(part), ...(other && against(other)), lines: true, runtime_frames: true });
      return { graph, duration: scope.timeless ? 0 : nanosOf(part.span) };
    }
    if (this.#subject) this.#viewer.show(this.#subject);
    this.#section.load([scope, main, base, ownership, criteria], async (isLatest) => {
      const [mainSide, baseSide] = await Promise.all([fetchSide(main), base && fetchSide(base, main)]);
      const missing = [baseSide, mainSide].find((side) => side && !side.graph.total);
      if (missing) {
        const isBase = base && missing === baseSide;
        const notes = missing.graph.notes.map((note) => element("p", "warning", note));
        const advice = await explainPart(scope, isBase ? base : main, isBase ? "base_" : "", isLatest);
        return [notice(`No samples ${!base ? "here" : isBase ? "in the baseline" : "in the comparison"}`, ...advice, ...notes)];
      }
      const diff = base && (await ask("diff", { ...paramsOf(main), ...against(base), ...criteria, limit: 1 }));
      if (!isLatest()) return [];
      this.#subject = {
        main: mainSide,
        base: baseSide,
        comparison: diff?.comparison ?? undefined,
        download: (format) => askFile({ ...paramsOf(main), format }),
        source: ({ name, origin, start_line }) => ask("source", { ...paramsOf(main), function: name, origin, start_line, instructions: true }),
      };
      this.#viewer.show(this.#subject);
      if (state.has("seek")) change({ seek: null }, true);
      return [this.#viewer.element];
    });
  }
}
