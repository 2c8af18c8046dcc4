// A part of a page that waits for data, with its loading and error states.

import { Outage } from "./api.js";
import { button, element, fill, notice } from "./dom.js";

/** @import { Child } from "./dom.js" */

/** @type {Map<Section, () => void>} Those that an outage left without data, and how to try again. */
const interrupted = new Map();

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
   * @param {(isLatest: () => boolean) => Promise<Child[]>} make
   */
  async load(inputs, make) {
    const key = JSON.stringify(inputs);
    if (key === this.#key) return;
    this.#key = key;
    interrupted.delete(this);
    this.element.ariaBusy = "true";
    if (!this.element.hasChildNodes()) fill(this.element, element("div", { className: "notice loading", role: "status" }, "Loading…"));
    const retry = () => {
      this.#key = undefined;
      this.load(inputs, make);
    };
    const isLatest = () => key === this.#key;
    const latest = (this.#latest = make(isLatest).catch((error) => {
      if (error instanceof Outage && isLatest()) interrupted.set(this, retry);
      return [failure(error, retry)];
    }));
    const content = await latest;
    if (latest !== this.#latest) return;
    const shown = this.element.childNodes;
    if (content.length !== shown.length || content.some((node, i) => node !== shown[i])) refill(this.element, ...content);
    this.element.ariaBusy = "false";
  }
}

export function retryInterrupted() {
  for (const [section, retry] of [...interrupted]) if (section.element.isConnected) retry();
}

/**
 * As `fill`, but if the focused control is gone, the focus goes to a neighbour and not to the body.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function refill(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  fill(parent, ...children);
  if (!hadFocus || parent.contains(document.activeElement)) return;
  const heir = parent.querySelector(".heir") ?? parent.querySelector("a, button, input, select, summary, [tabindex]");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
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

/**
 * What an answer wants its reader to know.
 * @param {string[]} notes
 */
export const notesOf = (notes) => notes.map((note) => element("p", "note muted", note));

/**
 * A table's length, from the state.
 * @param {URLSearchParams} state
 * @param {string} key
 * @param {number} usual
 */
export function lengthOf(state, key, usual) {
  const asked = Math.floor(Number(state.get(key)));
  return asked >= 1 ? Math.min(asked, 100_000) : usual;
}

/**
 * A table that becomes a list of cards in a narrow window, where each cell carries its heading.
 * @param {HTMLTableElement} table
 */
export function stacking(table) {
  const headings = [...table.rows[0].cells].map((cell) => cell.textContent ?? "");
  for (const row of table.tBodies[0].rows) [...row.cells].forEach((cell, column) => (cell.dataset.heading = headings[column]));
  table.classList.add("stacking");
  return table;
}
