// How far a profile can be trusted: the shares complete, named and lost, with reasons.

import { element, popup } from "./dom.js";
import { count, percent } from "./units.js";

/**
 * Rounded down, so that 100% means all.
 * @param {number} part
 * @param {number} whole
 */
const shareAtLeast = (part, whole) => (part >= whole ? "100%" : `${(Math.floor((part / whole) * 1000) / 10).toFixed(1)}%`);

/** What follows a runtime's name in a reason, as in `quality.rs`. */
const UNREAD = " frames are not read";

/**
 * Names the runtimes whose frames some stacks lack, if there are any.
 * @param {Record<string, number>} reasons
 */
function unreadRuntimes(reasons = {}) {
  const names = Object.keys(reasons).flatMap((reason) => (reason.includes(UNREAD) ? [reason.split(UNREAD)[0]] : []));
  return names.length > 0 ? ` (${[...new Set(names)].sort().join(", ")}${UNREAD})` : "";
}

/**
 * @param {string} title
 * @param {string} explanation
 * @param {Record<string, number>} reasons
 */
function trustSection(title, explanation, reasons = {}) {
  const sorted = Object.entries(reasons).sort((a, b) => b[1] - a[1]);
  const rows = sorted.map(([reason, samples]) => element("tr", "", element("td", "", reason), element("td", "number", count(samples))));
  return element("section", "", element("h3", "", title), element("p", "muted", explanation), rows.length > 0 && element("table", "", ...rows));
}

/**
 * @param {import("./calls.js").Graph} graph
 * @param {string} side Which side of a comparison it is.
 */
export function trustPanel({ quality, notes, uncounted }, side = "") {
  const { samples, complete, frames, named_frames: named, lost } = quality;
  const lostShare = lost / (samples + lost || 1);
  const sound = complete >= samples * 0.95 && named >= frames * 0.9 && lostShare <= 0.01 && samples >= 100 && !notes.length;
  const unread = unreadRuntimes(quality.incomplete_reasons);
  const shares = `${shareAtLeast(complete, samples)} complete${unread} · ${shareAtLeast(named, frames)} named · ${percent(lostShare)} lost`;
  const panel = popup(
    [element("span", sound ? "verdict sound" : "verdict", sound ? "✓" : "!"), side && `${side}: `, shares],
    ...notes.map((note) => element("p", "warning", note)),
    uncounted
      ? element("p", "warning", "The file does not say how many samples it holds, so no change is tested for noise.")
      : samples < 100 && element("p", "warning", `With only ${count(samples)} samples, shares are rough.`),
    trustSection(
      `${count(complete)} of ${count(samples)} stacks are complete`,
      "A stack that did not reach its root, or lacks a runtime's frames, keeps the frames that were found, under a frame that says why.",
      quality.incomplete_reasons,
    ),
    trustSection(
      `${count(named)} of ${count(frames)} frames are named`,
      "A frame whose file has no symbol for it reads module+0xOFFSET. Install the file's debug symbols to name it.",
    ),
    trustSection(
      `${count(lost)} samples were lost`,
      "They were taken but not delivered. A lost sample has no labels, so this counts all of those on the same hosts.",
      quality.lost_reasons,
    ),
  );
  panel.classList.add("trust");
  return panel;
}
