// The sub-second heat map: a column for each second, and a row for each part of that second.

import { ask } from "./api.js";
import { brush } from "./brush.js";
import { namedRate, rate, withAxes } from "./charts.js";
import { element } from "./dom.js";
import { query, spanText } from "./range.js";

/** @import { Scope, Span } from "./range.js" */

const ROWS = 50;
const MOST_SECONDS = 120;

/**
 * The whole seconds to draw: those that are drawn already if they hold the selection, those around it, or the last.
 * @param {Span} range
 * @param {Span | undefined} selected
 * @param {Span | undefined} drawn
 * @returns {Span}
 */
export function heatSpan(range, selected, drawn) {
  const [first, last] = [Math.floor(range.from / 1000) * 1000, Math.ceil(range.to / 1000) * 1000];
  const length = Math.min(last - first, MOST_SECONDS * 1000);
  const fits = drawn && drawn.to - drawn.from === length && drawn.from >= first && drawn.to <= last;
  if (fits && (!selected || (selected.from >= drawn.from && selected.to <= drawn.to))) return drawn;
  const centred = selected ? Math.round((selected.from + selected.to - length) / 2000) * 1000 : Infinity;
  const from = Math.max(Math.min(centred, last - length), first);
  return { from, to: from + length };
}

/**
 * @param {Scope} scope
 * @param {import("./profile.js").Part} part Of whole seconds.
 * @param {Span | undefined} selected
 * @param {(span: Span | undefined) => void} choose
 */
export async function heatMap(scope, { selector, span }, selected, choose) {
  const seconds = (span.to - span.from) / 1000;
  const series = await ask("series", { ...query(scope, selector, span), step: `${1000 / ROWS}ms` });
  const values = series.series[0]?.values ?? [];
  // A few outliers must not leave all the rest pale.
  const filled = values.filter(Boolean).sort((a, b) => a - b);
  const most = filled[Math.floor(filled.length * 0.99)];

  const canvas = element("canvas", { width: seconds, height: ROWS });
  const image = new ImageData(seconds, ROWS);
  values.forEach((value, step) => {
    // One hue, more opaque as it gets hotter, reads on either theme and with any eyes.
    const opacity = value ? 40 + (215 * value) / most : 0;
    image.data.set([232, 89, 12, opacity], ((ROWS - 1 - (step % ROWS)) * seconds + Math.floor(step / ROWS)) * 4);
  });
  canvas.getContext("2d")?.putImageData(image, 0, 0);

  /** @type {import("./brush.js").Grid["describe"]} */
  const describe = (step, cell) => [
    element("strong", "", namedRate(rate(values[step] ?? 0, cell, scope.measure), scope.measure)),
    element("div", "muted", spanText(cell)),
  ];
  const chart = withAxes(span, ["1 s", "0.5 s", "0"], canvas, brush({ series, rows: ROWS, describe, selected, choose }));
  chart.classList.add("heat");
  return chart;
}
