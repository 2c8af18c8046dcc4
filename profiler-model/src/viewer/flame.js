// The flame graph as a control: scrolling, pointer and keyboard.

import { layOut, matchingBoxes, widestBox, zoomFromText, zoomToText } from "./boxes.js";
import { element } from "./dom.js";
import { paint, ROW_HEIGHT } from "./paint.js";
import { isCode } from "./shaping.js";
import { change } from "./state.js";
import { systemIsDark } from "./theme.js";
import { describeTile, hideTooltip, showTooltip } from "./tooltip.js";

/** @import { Box, Tile, Zoom } from "./boxes.js" */
/** @typedef {{root: Box, zoom: string, searching: boolean, selected?: import("./calls.js").Func, reading: import("./reading.js").Reading}} FlameView */

export class Flame {
  #canvas = element("canvas", "");
  /** As tall as the whole graph. The canvas is only as tall as what is seen, and sticks to it. */
  #extent = element("div", "", this.#canvas);
  element = element(
    "div",
    { className: "flame", tabIndex: 0, role: "application", ariaLabel: "Flame graph. Arrow keys move, Enter zooms in, Escape zooms out." },
    this.#extent,
  );
  /** @type {FlameView | undefined} */
  #view;
  /** @type {Zoom | undefined} */
  #zoom;
  /** @type {Tile[][]} */
  #rows = [];
  /** @type {Box | undefined} The box that the keyboard is on. */
  #cursor;

  /** @param {() => void} clicked Called once a click has changed the state. */
  constructor(clicked) {
    let height = 0;
    new ResizeObserver(() => {
      // The source panel takes room from below, where the frame that opened it may be.
      this.#layOut(this.element.clientHeight < height);
      height = this.element.clientHeight;
    }).observe(this.element);
    systemIsDark.addEventListener("change", () => this.#paint());
    this.element.onscroll = () => {
      this.#describeCursor();
      this.#paint();
    };
    this.element.onkeydown = (event) => this.#press(event);
    this.element.onblur = () => this.#moveCursor(undefined);
    this.#canvas.onpointerleave = hideTooltip;
    this.#canvas.onpointermove = (event) => {
      const tile = this.#tileAt(event);
      this.#canvas.style.cursor = tile ? "pointer" : "";
      if (tile && this.#view) showTooltip(event.clientX, event.clientY, ...describeTile(tile, this.#view.reading));
      else hideTooltip();
    };
    this.#canvas.onclick = (event) => {
      const tile = this.#tileAt(event);
      if (!tile) return;
      this.#open(tile);
      clicked();
    };
  }

  /** @param {FlameView} view */
  show(view) {
    const moved = view.root !== this.#view?.root || view.zoom !== this.#view.zoom;
    if (view.root !== this.#view?.root) this.#cursor = undefined;
    this.#view = view;
    if (!moved) return this.#paint();
    this.#zoom = zoomFromText(view.root, view.zoom);
    hideTooltip();
    this.#layOut(true);
  }

  /** Zooms to the match after the one that is zoomed to, however narrow it is. */
  nextMatch() {
    if (!this.#view) return;
    let next;
    let passed = false;
    for (const box of matchingBoxes(this.#view.root)) {
      if (passed || !next) next = box;
      if (passed) break;
      passed = box === this.#zoom?.box;
    }
    if (next) change({ zoom: zoomToText({ box: next }) });
  }

  /** Zooms to the widest box of the selected function, within the current step of the history. */
  zoomToSelected() {
    const box = this.#view?.selected && widestBox(this.#view.root, this.#view.selected);
    if (box) change({ zoom: zoomToText({ box }) }, true);
  }

  /** @param {Zoom} zoom */
  #open({ box, slice }) {
    if (slice && slice[1] - slice[0] === 1) [box, slice] = [box.children[slice[0]], undefined];
    change({ zoom: zoomToText({ box, slice }) || null, function: !slice && isCode(box.func) && box.func.key });
  }

  #layOut(scroll = false) {
    if (!this.#zoom) return;
    this.#rows = layOut(this.#zoom, this.element.clientWidth);
    this.#extent.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    const y = this.#zoom.box.depth * ROW_HEIGHT - this.element.scrollTop;
    if (scroll && (y < 0 || y > this.element.clientHeight * 0.6)) this.element.scrollTop += y - 3 * ROW_HEIGHT;
    this.#paint();
  }

  #paint() {
    if (!this.#view || !this.#zoom) return;
    const { clientWidth, clientHeight, scrollTop } = this.element;
    const { searching, selected } = this.#view;
    const scene = { rows: this.#rows, top: scrollTop, zoomDepth: this.#zoom.box.depth, searching, selected, cursor: this.#cursor };
    paint(this.#canvas, clientWidth, Math.min(clientHeight, this.#rows.length * ROW_HEIGHT), scene);
  }

  /** @param {MouseEvent} event */
  #tileAt({ offsetX, offsetY }) {
    const row = this.#rows[Math.floor((offsetY + this.element.scrollTop) / ROW_HEIGHT)] ?? [];
    const under = (/** @type {number} */ slack) => row.find(({ x, width }) => offsetX >= x - slack && offsetX < x + width + slack);
    return under(0) ?? under(3);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.#view || !this.#zoom || event.altKey || event.ctrlKey || event.metaKey) return;
    const box = this.#cursor ?? this.#zoom.box;
    const siblings = box.parent?.children ?? [];
    /** @type {Record<string, Box | null | undefined>} */
    const moves = {
      ArrowUp: box.parent,
      ArrowDown: box.children[0],
      ArrowLeft: siblings[siblings.indexOf(box) - 1],
      ArrowRight: siblings[siblings.indexOf(box) + 1],
    };
    if (event.key in moves) this.#moveCursor(moves[event.key] ?? box);
    else if (event.key === "Enter") this.#open({ box });
    else if (event.key === "Escape") this.#open({ box: this.#view.root });
    else return;
    event.preventDefault();
  }

  /** @param {Box | undefined} box */
  #moveCursor(box) {
    this.#cursor = box;
    hideTooltip();
    if (box && this.#view) {
      // A box that is too narrow, or outside the zoom, comes into view.
      if (!this.#tileOf(box)) change({ zoom: zoomToText({ box }) }, true);
      const y = box.depth * ROW_HEIGHT;
      const { scrollTop, clientHeight } = this.element;
      this.element.scrollTop = Math.min(y, Math.max(scrollTop, y + ROW_HEIGHT - clientHeight));
      this.#describeCursor();
    }
    this.#paint();
  }

  /** @param {Box} box */
  #tileOf(box) {
    return this.#rows[box.depth]?.find((tile) => tile.box === box && !tile.slice);
  }

  #describeCursor() {
    const box = this.#cursor;
    if (!box || !this.#view) return;
    const { left, top, height } = this.element.getBoundingClientRect();
    const y = box.depth * ROW_HEIGHT - this.element.scrollTop + 8;
    if (y >= 0 && y < height) showTooltip(left + (this.#tileOf(box)?.x ?? 0), top + y, ...describeTile({ box }, this.#view.reading));
  }
}
