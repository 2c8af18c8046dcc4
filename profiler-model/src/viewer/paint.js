// Draws the tiles of a flame graph on a canvas.

import { boxLabel } from "./functions.js";
import { boxColour } from "./palette.js";

/** @import { Box, Tile } from "./boxes.js" */
/** @import { Func } from "./calls.js" */

/**
 * @typedef {object} Scene
 * @property {Tile[][]} rows
 * @property {number} top How far the graph is scrolled.
 * @property {number} zoomDepth
 * @property {boolean} searching
 * @property {Func | undefined} selected
 * @property {Box | undefined} cursor
 */

export const ROW_HEIGHT = 21;
const BOX_HEIGHT = ROW_HEIGHT - 1;
const FONT = '11.5px ui-monospace, "SF Mono", Menlo, Consolas, "DejaVu Sans Mono", monospace';
const INK = "#17181c";
const PADDING = 4;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @param {Scene} scene
 */
export function paint(canvas, width, height, scene) {
  const context = canvas.getContext("2d");
  if (!context) return;
  const [across, down] = [width, height].map((length) => Math.round(length * devicePixelRatio));
  if (canvas.width !== across || canvas.height !== down) {
    Object.assign(canvas, { width: across, height: down });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, -scene.top * devicePixelRatio);
  context.clearRect(0, scene.top, width, height);
  context.font = FONT;
  context.textBaseline = "middle";
  const pen = { text: getComputedStyle(canvas).color, letter: context.measureText("m").width };
  const end = Math.min(scene.rows.length, Math.ceil((scene.top + height) / ROW_HEIGHT));
  for (let depth = Math.floor(scene.top / ROW_HEIGHT); depth < end; depth++) {
    for (const tile of scene.rows[depth]) {
      if (tile.slice) paintSlice(context, tile, depth * ROW_HEIGHT, scene);
      else paintBox(context, tile, depth * ROW_HEIGHT, scene, pen);
    }
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Tile} tile
 * @param {number} y
 * @param {Scene} scene
 */
function paintSlice(context, { box, slice = [0, 0], x, width }, y, scene) {
  const matched = scene.searching && box.children.slice(...slice).some((child) => child.leadsToMatch);
  context.fillStyle = matched ? "#e8590c" : scene.searching ? "#8b909a40" : "#8b909a";
  if (width < 4) {
    context.globalAlpha = matched ? 1 : 0.4;
    context.fillRect(Math.round(x), y, Math.max(Math.round(width) - 1, 1), BOX_HEIGHT);
    context.globalAlpha = 1;
    return;
  }
  for (let stripe = 1; stripe < BOX_HEIGHT; stripe += 4) context.fillRect(x, y + stripe, width - 1, 2);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Tile} tile
 * @param {number} y
 * @param {Scene} scene
 * @param {{text: string, letter: number}} pen The page's text colour, and the width of a letter.
 */
function paintBox(context, tile, y, scene, pen) {
  const { box } = tile;
  const x = Math.round(tile.x);
  const width = Math.max(Math.round(tile.x + tile.width) - x - 1, 1);
  const faded = scene.searching ? !box.func.matched : box.depth < scene.zoomDepth;
  context.globalAlpha = faded ? 0.25 : 1;
  context.fillStyle = boxColour(box);
  context.fillRect(x, y, width, BOX_HEIGHT);
  context.globalAlpha = 1;
  context.fillStyle = faded ? pen.text : INK;
  if (width > 8 && box.inlined) {
    context.beginPath();
    for (const [dx, dy] of [[0, 0], [7, 0], [0, 7]]) context.lineTo(x + dx, y + dy);
    context.fill();
  }
  const letters = Math.floor((width - 2 * PADDING) / pen.letter);
  if (letters >= 3) context.fillText(boxLabel(box.func, letters), x + PADDING, y + BOX_HEIGHT / 2 + 1, width - PADDING);
  if (box === scene.cursor || box.func === scene.selected) {
    context.strokeStyle = box === scene.cursor ? "#1668dc" : pen.text;
    context.lineWidth = box === scene.cursor ? 3 : 1.5;
    context.strokeRect(x + 1, y + 1, Math.max(width - 2, 0), BOX_HEIGHT - 2);
  }
}
