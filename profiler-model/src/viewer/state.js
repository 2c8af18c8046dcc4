// The view's state, all of which lives in the address's fragment, so that links and Back work.

/** @typedef {Record<string, string | number | boolean | string[] | null>} Patch Null and false remove a key. */

/** @type {(() => void)[]} */
const stateListeners = [];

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
  history[replace ? "replaceState" : "pushState"](null, "", next);
  announceState();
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
addEventListener("hashchange", announceState);
