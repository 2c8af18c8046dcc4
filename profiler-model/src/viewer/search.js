// Searching for a function, which works the same way wherever it is offered.

import { element } from "./dom.js";
import { amend, readState, watchState } from "./state.js";

/**
 * @param {URLSearchParams} state
 * @param {string} key
 */
export const searchText = (state, key) => (state.get(key) ?? "").trim();

/**
 * The regular expression between slashes. Null for plain text.
 * @param {string} text
 */
export function patternOf(text) {
  const [, source] = /^\/(.+)\/$/.exec(text.trim()) ?? [];
  try {
    return source ? new RegExp(source, "i") : null;
  } catch {
    return null;
  }
}

/**
 * @param {string} text Any part of a name, in any case, or a regular expression between slashes.
 * @returns {(name: string) => boolean}
 */
export function matcher(text) {
  const [pattern, lower] = [patternOf(text), text.trim().toLowerCase()];
  return pattern ? (name) => pattern.test(name) : (name) => name.toLowerCase().includes(lower);
}

/** A field that holds one key of the state. `/` goes to it. */
export class SearchBox {
  /**
   * @param {string} key
   * @param {string} label
   * @param {import("./state.js").Patch} also What else a search changes.
   */
  constructor(key, label, also = {}) {
    const input = element("input", { type: "search", name: key, placeholder: `${label} ( / )`, ariaLabel: label, spellcheck: false, autocomplete: "off" });
    this.element = input;
    input.oninput = () => amend(key, { ...also, [key]: input.value || null });
    watchState(() => {
      const text = readState().get(key) ?? "";
      if (input.value !== text) input.value = text;
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement || !input.checkVisibility()) return;
      event.preventDefault();
      input.focus();
      input.select();
    });
  }
}
