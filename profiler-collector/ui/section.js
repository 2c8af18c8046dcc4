// A part of a page that waits for data, with its loading and error states.

import { button, element, fill, notice } from "./dom.js";

/** @import { Child } from "./dom.js" */

export class Section {
  /** @type {string | undefined} */
  #key;
  /** @type {Promise<unknown> | undefined} */
  #latest;

  /** @param {string} className */
  constructor(className = "") {
    this.element = element("div", `section ${className}`);
  }

  /**
   * Fills the section from `make`, unless `inputs` are those of last time. What it showed stays,
   * dimmed, until then. An answer that was overtaken is dropped.
   * @param {unknown} inputs Anything that JSON can hold.
   * @param {() => Promise<Child[]>} make
   */
  async load(inputs, make) {
    const key = JSON.stringify(inputs);
    if (key === this.#key) return;
    this.#key = key;
    this.element.ariaBusy = "true";
    if (!this.element.hasChildNodes()) fill(this.element, element("div", { className: "notice loading", role: "status" }, "Loading…"));
    const latest = (this.#latest = make().catch((error) => {
      const retry = () => {
        this.#key = undefined;
        this.load(inputs, make);
      };
      return [failure(error, retry)];
    }));
    const content = await latest;
    if (latest !== this.#latest) return;
    const shown = this.element.childNodes;
    if (content.length !== shown.length || content.some((node, i) => node !== shown[i])) fill(this.element, ...content);
    this.element.ariaBusy = "false";
  }
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function failure(error, retry) {
  const reason = element("p", "warning", error instanceof Error ? error.message : String(error));
  return Object.assign(notice("This could not be loaded", reason, button("Try again", retry)), { role: "alert" });
}

/**
 * @param {Child[]} heading
 * @param {Child[]} content
 */
export function card(heading, ...content) {
  return element("section", "card", element("div", "row heading", ...heading), ...content);
}
