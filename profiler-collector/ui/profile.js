// The viewer, over a profile that the collector merges.

import { ask, routeAddress } from "./api.js";
import { element, notice } from "./dom.js";
import { nanosOf, query } from "./range.js";
import { Section } from "./section.js";
import { Viewer } from "./viewer.js";

/** @import { Scope, Span } from "./range.js" */
/** @typedef {{selector: string, span: Span}} Part Some of the scope's samples. */

export class ProfileSection {
  #section = new Section("profile");
  #viewer = new Viewer();
  element = this.#section.element;
  /** @type {import("./viewer.js").Subject | undefined} */
  #subject;
  #requests = 0;

  /**
   * @param {Scope} scope
   * @param {Part} main
   * @param {Part} [base]
   */
  show(scope, main, base) {
    /** @param {Part} part */
    async function fetchSide({ selector, span }) {
      const graph = await ask("profile", { ...query(scope, selector, span), lines: true, runtime_frames: true });
      return { graph, duration: scope.timeless ? 0 : nanosOf(span) };
    }
    if (this.#subject) this.#viewer.show(this.#subject);
    this.#section.load([scope, main, base], async () => {
      const request = ++this.#requests;
      const [mainSide, baseSide] = await Promise.all([fetchSide(main), base && fetchSide(base)]);
      if (request !== this.#requests) return [];
      const missing = [baseSide, mainSide].find((side) => side && !side.graph.total);
      if (missing) {
        const which = !base ? "here" : missing === baseSide ? "in the baseline" : "in the comparison";
        const notes = missing.graph.notes.map((note) => element("p", "warning", note));
        return [notice(`No samples ${which}`, "Select another range, or remove a filter.", ...notes)];
      }
      const download = (/** @type {string} */ format) => routeAddress("profile", { ...query(scope, main.selector, main.span), format });
      this.#viewer.show((this.#subject = { main: mainSide, base: baseSide, download }));
      return [this.#viewer.element];
    });
  }
}
