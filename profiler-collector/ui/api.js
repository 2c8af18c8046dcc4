// The collector's query routes. Recent answers are kept, so that Back is immediate.

/**
 * @typedef {Record<string, string | number | boolean>} Params
 * @typedef {{mode: string, event: string, unit: string, kind: string, quantity: string}} Measure
 * @typedef {{value: string, total: number, values: number[]}} Line
 * @typedef {{from_ms: number, to_ms: number, step_ms: number, series: Line[], other: number[], total: number, measure: Measure, notes: string[]}} Series
 * @typedef {{name: string, kind: string, self: number, total: number}} Row
 * @typedef {"frequency" | "asked_frequency" | "samples" | "lost" | "dropped" | "spool_bytes" | "uptime_ms" | "memory_bytes" | "cores" | "last_report_ms_ago"} Figure
 * @typedef {{host: string, version: string, silent: boolean} & Record<Figure, number>} Agent
 *
 * @typedef {object} Answers By route.
 * @property {{total: number, agents: Agent[]}} agents
 * @property {{grpc?: string | null}} status `pilotlight view` takes no profiles, and has no gRPC address.
 * @property {{measures: Measure[]}} measures
 * @property {{names: string[]}} labels
 * @property {Series} series
 * @property {import("./calls.js").Graph} profile
 * @property {{total: number, rows: Row[], quality: import("./calls.js").Quality, notes: string[]}} top
 * @property {{total: number, base_total: number, rows: (Row & {base_total: number, total_change: number})[]}} diff
 * @property {{matches: {value: string, total: number, of: number}[]}} search
 */

const KEPT_ANSWERS = 24;
/** @type {Map<string, Promise<any>>} Oldest first. */
const answers = new Map();

/**
 * Relative, so that the page works under any path.
 * @param {string} route
 * @param {Params} params
 */
export function routeAddress(route, params) {
  return `api/v1/${route}?${new URLSearchParams(Object.entries(params).map(([key, value]) => [key, String(value)]))}`;
}

/** @param {string} url */
async function request(url) {
  const response = await fetch(url).catch(() => {
    throw new Error("The collector cannot be reached. Check that it is still running.");
  });
  if (!response.ok) throw new Error((await response.text()).slice(0, 500) || `The collector answered ${response.status}.`);
  return response.json();
}

/** @param {string} url */
function remembered(url) {
  const answer = answers.get(url) ?? request(url);
  answers.delete(url);
  answers.set(url, answer);
  answer.catch(() => answers.delete(url));
  for (const old of [...answers.keys()].slice(0, -KEPT_ANSWERS)) answers.delete(old);
  return answer;
}

/**
 * @template {keyof Answers} R
 * @param {R} route
 * @param {Params} params
 * @returns {Promise<Answers[R]>}
 */
export function ask(route, params = {}) {
  return remembered(routeAddress(route, params));
}

/**
 * @param {string} name
 * @param {Params} params
 * @returns {Promise<{values: {value: string, total: number}[], total: number}>}
 */
export function askValues(name, params) {
  return remembered(routeAddress(`labels/${encodeURIComponent(name)}/values`, params));
}

export function forgetAnswers() {
  answers.clear();
}
