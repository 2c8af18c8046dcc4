// The one tooltip of the page, and what it says about a frame.

import { element, fill } from "./dom.js";
import { languageName, languageSwatch } from "./palette.js";
import { count, inAllUnits, points } from "./units.js";

/** @import { Amounts } from "./calls.js" */
/** @import { Child } from "./dom.js" */
/** @import { Reading } from "./viewer.js" */

const tooltipElement = element("div", { className: "tooltip", role: "status", hidden: true });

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
  tooltipElement.hidden = false;
  const { width, height } = tooltipElement.getBoundingClientRect();
  tooltipElement.style.left = `${Math.max(Math.min(x + 14, document.documentElement.clientWidth - width - 8), 0)}px`;
  tooltipElement.style.top = `${y + height + 26 > innerHeight ? y - height - 10 : y + 18}px`;
}

export function hideTooltip() {
  tooltipElement.hidden = true;
}

/**
 * Amounts in every unit.
 * @param {Amounts} amounts
 * @param {Reading} reading
 */
export function amountsTable({ total, self, baseTotal, baseSelf }, { scale, baseScale, comparison }) {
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
    row("Change", [points(comparison.change(total, baseTotal)), comparison.isNoise(total, baseTotal) ? "within noise" : ""]),
    row("Self change", [points(comparison.change(self, baseSelf))]),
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
    return [element("strong", "", title), ...boxes.slice(0, 4).map(({ func }) => element("div", "code muted", func.name))];
  }
  const hottest = box.calls.reduce((a, b) => (b.total > a.total ? b : a));
  const facts = [languageName(box.func.kind), box.inlined && "inlined", hottest.frame.source?.join(":")];
  return [
    element("strong", "code", box.func.name),
    element("div", "muted", languageSwatch(box.func.kind), facts.filter(Boolean).join(" · ")),
    amountsTable(box, reading),
  ];
}
