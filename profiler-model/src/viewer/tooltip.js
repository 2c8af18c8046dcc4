// The one tooltip of the page, and what it says about a frame.

import { element, fill } from "./dom.js";
import { originText } from "./functions.js";
import { languageName, languageSwatch } from "./palette.js";
import { count, inAllUnits, shorten } from "./units.js";

/** @import { Amounts } from "./calls.js" */
/** @import { Child } from "./dom.js" */
/** @import { Reading } from "./reading.js" */

const tooltipElement = element("div", { className: "tooltip", role: "status", hidden: true });
/** A name may have thousands of letters, and must leave room for the figures. */
const TOOLTIP_LETTERS = 160;
/** How far the page was scrolled when it was shown. The event of that scrolling may still be to come. */
let tooltipScroll = 0;

/**
 * Shows it near a point of the window.
 * @param {number} x
 * @param {number} y
 * @param {Child[]} content
 */
export function showTooltip(x, y, ...content) {
  if (!tooltipElement.isConnected) document.body.append(tooltipElement);
  fill(tooltipElement, ...content);
  Object.assign(tooltipElement.style, { left: "0", top: "0" });
  [tooltipElement.hidden, tooltipScroll] = [false, scrollY];
  const { width, height } = tooltipElement.getBoundingClientRect();
  tooltipElement.style.left = `${Math.max(Math.min(x + 14, document.documentElement.clientWidth - width - 8), 0)}px`;
  tooltipElement.style.top = `${y + height + 26 > innerHeight ? Math.max(y - height - 10, 0) : y + 18}px`;
}

export function hideTooltip() {
  tooltipElement.hidden = true;
}
addEventListener("scroll", ({ target }) => (target !== document || scrollY !== tooltipScroll) && hideTooltip(), true);

/**
 * Amounts in every unit.
 * @param {Amounts} amounts
 * @param {Reading} reading
 */
export function amountsTable({ total, self, baseTotal, baseSelf }, { scale, baseScale, comparison, changeText }) {
  /** @type {(name: string, cells: string[]) => Node} */
  const row = (name, cells) => element("tr", "", element("th", "", name), ...cells.map((text) => element("td", "number", text)));
  if (!comparison || !baseScale) {
    return element("table", "amounts", row("Total", inAllUnits(total, scale)), row("Self", inAllUnits(self, scale)));
  }
  return element(
    "table",
    "amounts",
    row("Baseline", inAllUnits(baseTotal, baseScale)),
    row("Comparison", inAllUnits(total, scale)),
    row("Change", [changeText(total, baseTotal), comparison.isNoise(total, baseTotal) ? "within noise" : ""]),
    row("Self change", [changeText(self, baseSelf)]),
  );
}

/**
 * @param {import("./boxes.js").Zoom} tile
 * @param {Reading} reading
 * @returns {Child[]}
 */
export function describeTile({ box, slice }, reading) {
  if (slice) {
    const boxes = box.children.slice(...slice);
    const title = `${count(boxes.length)} narrow ${boxes.length > 1 ? "frames" : "frame"}: click to zoom in`;
    return [element("strong", "", title), ...boxes.slice(0, 4).map(({ func }) => element("div", "code muted", shorten(func.name, TOOLTIP_LETTERS / 2)))];
  }
  const hottest = box.calls.reduce((a, b) => (b.total > a.total ? b : a));
  const facts = [languageName(box.func.kind), box.inlined && "inlined", shorten(hottest.frame.source?.join(":") ?? originText(box.func), TOOLTIP_LETTERS)];
  return [
    element("strong", "code", shorten(box.func.name, TOOLTIP_LETTERS)),
    element("div", "muted", languageSwatch(box.func.kind), facts.filter(Boolean).join(" · ")),
    amountsTable(box, reading),
  ];
}
