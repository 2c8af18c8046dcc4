// Builds elements. Names come from profiled programs, so strings only ever become text.

/** @typedef {Node | string | false | null | undefined} Child What is not a node or a string is left out. */

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string | Partial<HTMLElementTagNameMap[T]>} properties A string is the class.
 * @param {Child[]} children
 */
export function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  if (typeof properties !== "string") Object.assign(node, properties);
  else if (properties) node.className = properties;
  node.append(...present(children));
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Node[]} children
 */
export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/**
 * Replaces an element's children. The keyboard's focus stays on the control of the same `name`.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("name");
  parent.replaceChildren(...present(children));
  if (!focused) return;
  const heir = parent.querySelector(`[name="${CSS.escape(focused)}"]`);
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/**
 * @param {string} text
 * @param {() => void} onclick
 * @param {Partial<HTMLButtonElement>} properties
 */
export function button(text, onclick, properties = {}) {
  return element("button", { type: "button", name: text, onclick, ...properties }, text);
}

/**
 * A button that is either pressed or not.
 * @param {string} text
 * @param {boolean} pressed
 * @param {() => void} onclick
 */
export function toggle(text, pressed, onclick, title = "") {
  return button(text, onclick, { ariaPressed: String(pressed), title });
}

/**
 * @param {string} label
 * @param {[string, string][]} options Value and text.
 * @param {string} value
 * @param {(value: string) => void} choose
 */
export function choice(label, options, value, choose) {
  const items = options.map(([value, text]) => element("option", { value }, text));
  const select = element("select", { name: label, ariaLabel: label }, ...items);
  select.value = value;
  select.onchange = () => choose(select.value);
  return select;
}

/**
 * A condition that is in force, with a button that lifts it.
 * @param {string} text
 * @param {() => void} remove
 */
export function chip(text, remove) {
  const close = button("×", remove, { ariaLabel: `Remove ${text}` });
  return element("span", "chip", element("span", { title: text }, text), close);
}

/**
 * A button that opens a panel. Escape, or a click elsewhere, closes it. So does a choice in one of the class `menu`.
 * @param {Child[]} summary
 * @param {Child[]} content
 */
export function popup(summary, ...content) {
  return element("details", "popup", element("summary", "", ...summary), element("div", "panel", ...content));
}

/** @param {Event} event */
function closePopups(event) {
  const escape = event instanceof KeyboardEvent && event.key === "Escape";
  for (const open of document.querySelectorAll("details.popup[open]")) {
    const chosen = event.type === "click" && event.target instanceof Element && event.target.closest(".menu button") && open.contains(event.target);
    if (escape || chosen) open.querySelector("summary")?.focus();
    if (escape || chosen || (event.type === "click" && !event.composedPath().includes(open))) open.removeAttribute("open");
  }
}
addEventListener("click", closePopups);
addEventListener("keydown", closePopups);

/**
 * A table cell with a bar behind its text.
 * @param {string} text
 * @param {number} share From 0 to 1.
 */
export function barCell(text, share) {
  const cell = element("td", "number bar", text);
  cell.style.setProperty("--share", `${Math.min(share, 1) * 100}%`);
  return cell;
}

/**
 * @param {Child[]} headings The first is of names, and the others of numbers.
 * @param {Node[]} rows
 */
export function table(headings, rows, className = "") {
  const cells = headings.map((heading, column) => element("th", column ? "number" : "", heading));
  return element("table", className, element("thead", "", element("tr", "", ...cells)), element("tbody", "", ...rows));
}

/**
 * A row that goes where its first link does.
 * @param {Node[]} cells
 */
export function linkRow(...cells) {
  const row = element("tr", "linked", ...cells);
  row.onclick = ({ target }) => void (target instanceof Element && !target.closest("a") && row.querySelector("a")?.click());
  return row;
}

/**
 * What stands in for content that is missing.
 * @param {string} title
 * @param {Child[]} advice
 */
export function notice(title, ...advice) {
  return element("div", "notice", element("h2", "", title), ...advice);
}
