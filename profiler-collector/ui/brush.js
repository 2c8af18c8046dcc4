// Choosing a run of time steps on a chart, by dragging or with the keyboard.

import { element, fill } from "./dom.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Span } from "./range.js" */
/**
 * @typedef {object} Grid Steps fill each column from the bottom up. A timeline has one row.
 * @property {{from_ms: number, to_ms: number, step_ms: number}} series
 * @property {string} [name] What tells it from others beside it.
 * @property {number} rows
 * @property {(step: number, span: Span) => import("./dom.js").Child[]} describe
 * @property {Span | undefined} selected
 * @property {(span: Span | undefined) => void} choose
 */

/** The time at which the keyboard last was. A selection redraws the chart, and its new layer goes on from here. */
let lastTime = NaN;

/**
 * The layer over a chart that shows and changes its selection.
 * @param {Grid} grid
 */
export function brush({ series: { from_ms, to_ms, step_ms }, name = "Time", rows, describe, selected, choose }) {
  const steps = Math.ceil((to_ms - from_ms) / step_ms);
  const columns = Math.ceil(steps / rows);
  const layer = element("div", { className: "brush", tabIndex: 0, role: "application" });
  layer.ariaLabel = `${name}. Arrow keys move, with Shift they select, Enter applies and Escape clears.`;
  layer.setAttribute("name", `brush ${name}`);
  const clamp = (/** @type {number} */ value, /** @type {number} */ end) => Math.min(Math.max(Math.floor(value), 0), end - 1);
  const stepOf = (/** @type {number} */ time) => clamp((time - from_ms) / step_ms, steps);
  const resumed = lastTime >= from_ms && lastTime < to_ms ? stepOf(lastTime) : steps - 1;
  let [anchor, head] = selected ? [stepOf(selected.from), stepOf(selected.to - 1)] : [resumed, resumed];
  if (anchor === resumed) [anchor, head] = [head, anchor];
  let dragging = false;

  /** @type {(a: number, b: number) => Span} */
  const spanOf = (a, b) => ({ from: from_ms + Math.min(a, b) * step_ms, to: Math.min(from_ms + (Math.max(a, b) + 1) * step_ms, to_ms) });

  /** @param {Span | undefined} span */
  function draw(span) {
    if (!span || span.to <= from_ms || span.from >= to_ms) return fill(layer);
    const [start, end] = [Math.max(span.from, from_ms), Math.min(span.to, to_ms)].map((time) => (time - from_ms) / step_ms / rows);
    const [first, last] = [Math.floor(start), Math.ceil(end) - 1];
    /** Left, right, bottom and top. */
    let patches = [[first, first + 1, start - first, 1], [first + 1, last, 0, 1], [last, last + 1, 0, end - last]];
    if (first === last) patches = [[first, first + 1, start - first, end - first]];
    if (rows === 1) patches = [[start, end, 0, 1]];
    fill(layer, ...patches.filter(([left, right]) => left < right).map(([left, right, bottom, top]) => {
      const patch = element("div", "patch");
      const [x, width, y, height] = [left / columns, (right - left) / columns, bottom, top - bottom].map((share) => `${share * 100}%`);
      Object.assign(patch.style, { left: x, width, bottom: y, height });
      return patch;
    }));
  }

  /** @param {PointerEvent} event */
  function stepAt({ clientX, clientY }) {
    const { left, bottom, width, height } = layer.getBoundingClientRect();
    return clamp(clamp(((clientX - left) / width) * columns, columns) * rows + clamp(((bottom - clientY) / height) * rows, rows), steps);
  }

  layer.onpointerdown = (event) => {
    if (event.button) return;
    layer.setPointerCapture(event.pointerId);
    [anchor, dragging] = [stepAt(event), true];
  };
  layer.onpointermove = (event) => {
    const step = stepAt(event);
    if (dragging) draw(spanOf(anchor, step));
    showTooltip(event.clientX, event.clientY, ...describe(step, spanOf(step, step)));
  };
  layer.onpointerup = (event) => {
    if (!dragging) return;
    [head, dragging] = [stepAt(event), false];
    hideTooltip();
    // A plain click lifts a selection, or makes one of a single step.
    choose(head === anchor && selected ? undefined : spanOf(anchor, head));
  };
  layer.onpointerleave = hideTooltip;
  layer.onpointercancel = layer.onblur = () => {
    dragging = false;
    hideTooltip();
    draw(selected);
  };
  layer.onkeydown = (event) => {
    const move = { ArrowLeft: -rows, ArrowRight: rows, ArrowUp: 1, ArrowDown: -1, Home: -steps, End: steps }[event.key];
    if (move && !event.altKey && !event.metaKey) {
      head = clamp(head + move, steps);
      lastTime = from_ms + head * step_ms;
      if (!event.shiftKey) anchor = head;
      draw(spanOf(anchor, head));
      const { left, bottom, width } = layer.getBoundingClientRect();
      showTooltip(left + (head / steps) * width, bottom, ...describe(head, spanOf(head, head)));
    } else if (event.key === "Enter" || event.key === "Escape") {
      choose(event.key === "Enter" ? spanOf(anchor, head) : undefined);
    } else {
      return;
    }
    event.preventDefault();
  };
  draw(selected);
  return layer;
}
