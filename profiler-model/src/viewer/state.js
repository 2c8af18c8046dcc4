// The view's state, all of which lives in the address's fragment, so that links and Back work.

/** @typedef {Record<string, string | number | boolean | string[] | null>} Patch Null and false remove a key. */

/** @type {(() => void)[]} */
const stateListeners = [];
/** @type {Patch} What Back and Forward leave as it is. */
const preferences = {};
/** What `amend` made the current step for. */
let amending = "";

/** @type {Map<number, number>} How far the page was scrolled, by the number of each step in the history. */
const scrolled = new Map();
/** @type {number | undefined} Where Back is to scroll to, once the page is long enough. */
let wantedScroll;

export function readState() {
  return new URLSearchParams(location.hash.slice(1));
}

/**
 * The address of a state with some keys changed.
 * @param {Patch} patch
 */
export function address(patch, state = readState()) {
  for (const [key, value] of Object.entries(patch)) {
    state.delete(key);
    if (value === null || value === false) continue;
    for (const item of [value].flat()) state.append(key, item === true ? "1" : String(item));
  }
  return `#${state}`;
}

/**
 * @param {Patch} patch
 * @param {boolean} replace Whether to take the place of the current step in the history.
 */
export function change(patch, replace = false) {
  const next = address(patch);
  if (next === address({})) return;
  if (replace) {
    history.replaceState(history.state, "", next);
  } else {
    [amending, wantedScroll] = ["", undefined];
    history.pushState(Math.random(), "", next);
    scrolled.set(history.state, scrollY);
  }
  announceState();
}

/**
 * As `change`, but changes in a row for one purpose, such as the letters of a search, are one step.
 * @param {string} purpose
 * @param {Patch} patch
 */
export function amend(purpose, patch) {
  const step = history.state;
  change(patch, amending === purpose);
  if (history.state !== step) amending = purpose;
}

/**
 * A change that is no step, and that Back does not undo.
 * @param {Patch} patch
 */
export function prefer(patch) {
  change(Object.assign(preferences, patch), true);
}

/** Scrolls a page that was just put in: to its top or, after Back, to where it was. */
export function scrollToPlace() {
  scrollTo(0, wantedScroll ?? 0);
}

/**
 * Calls `listener` now, and after each change.
 * @param {() => void} listener
 */
export function watchState(listener) {
  stateListeners.push(listener);
  listener();
}

function announceState() {
  for (const listener of stateListeners) listener();
}

history.replaceState(history.state ?? Math.random(), "");
addEventListener("hashchange", () => {
  // A step that a link made has no number yet.
  [amending, wantedScroll] = ["", scrolled.get(history.state)];
  history.replaceState(history.state ?? Math.random(), "", Object.keys(preferences).length ? address(preferences) : null);
  announceState();
  if (wantedScroll !== undefined) scrollToPlace();
});
addEventListener("scroll", () => wantedScroll === undefined && scrolled.set(history.state, scrollY));
new ResizeObserver(() => wantedScroll !== undefined && scrollToPlace()).observe(document.body);
// The page is the user's to scroll again, from where it stands.
for (const type of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(type, () => {
    wantedScroll = undefined;
    scrolled.set(history.state, scrollY);
  }, { capture: true, passive: true });
}
