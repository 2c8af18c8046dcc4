// Links between the pages.

import { keyOf } from "./calls.js";
import { element } from "./dom.js";
import { languageSwatch } from "./palette.js";
import { address, readState } from "./state.js";

/** @import { Patch } from "./state.js" */

/** The keys of the state that hold for every page. */
const SHARED = ["from", "to", "event", "variant", "theme", "mine", "not_mine"];

/**
 * The address of a fresh page, with the same range, measure and theme.
 * @param {Patch} patch
 */
export function pageAddress(patch) {
  return address(patch, new URLSearchParams([...readState()].filter(([key]) => SHARED.includes(key))));
}

/**
 * @param {string} text
 * @param {Patch} patch
 */
export const link = (text, patch, className = "") => element("a", { href: pageAddress(patch), className: `link ${className}`, name: text }, text);

/** @param {string} service */
export const serviceText = (service) => service || "No service name";

/**
 * A function's name as a link that selects it, over some facts about it.
 * @param {import("./api.js").Row} row
 * @param {Patch} patch
 * @param {(string | false)[]} facts
 * @param {import("./dom.js").Child} [badge]
 */
export function functionLink(row, patch, facts, badge) {
  const name = Object.assign(link(row.name, { ...patch, function: keyOf(row) }, "code"), { title: row.name });
  const about = [...facts, row.origin?.split("/").pop()].filter(Boolean).join(" · ");
  return element("div", "", element("div", "name", languageSwatch(row.kind), name, badge), about && element("div", "facts muted", about));
}
