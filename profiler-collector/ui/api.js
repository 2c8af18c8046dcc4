// The collector's query routes. Recent answers about fixed times are kept, so that Back is immediate.

/**
 * @typedef {Record<string, string | number | boolean>} Params
 * @typedef {{mode: string, event: string, unit: string, kind: string, quantity: string}} Measure
 * @typedef {{value: string, total: number, values: number[]}} Line
 * @typedef {{from_ms: number, to_ms: number, step_ms: number, series: Line[], other: number[], total: number, measure: Measure, notes: string[]}} Series
 * @typedef {import("./causes.js").Row} Row
 * @typedef {import("./causes.js").Verdict & {base?: {instances: number}, new?: {instances: number}}} Comparison
 * @typedef {{place: Row, call: string} & Omit<WaitCause, "total">} Wait
 * @typedef {Record<"state" | "kind" | "target" | "reason", string> & {total: number}} WaitCause
 * @typedef {Record<"service" | "label" | "name", string> & {total: number, cause: WaitCause | null}} Endpoint
 * @typedef {{service: string, place: Row, callers: Row[], base_total: number, total: number, values: number[]}} Trend
 * @typedef {Record<"service" | "host" | "process_name" | "process_pid", string> & Record<"time_ms" | "total" | "limit", number>} OomKill
 * @typedef {Record<"host" | "process_name" | "process_pid" | "thread_name" | "thread_id", string> & {states: Line[]}} Lane
 * @typedef {Record<"service" | "stage" | "container" | "base_version" | "version" | "base_selector" | "selector", string>} Sides
 * @typedef {Sides & Record<"base_from_ms" | "base_to_ms" | "from_ms" | "to_ms" | "excess_rate", number> & {comparison: Comparison | null}} Regression
 * @typedef {"frequency" | "asked_frequency" | "samples" | "lost" | "dropped" | "spool_bytes" | "uptime_ms" | "memory_bytes" | "cores" | "cores_ms" | "last_report_ms_ago"} Figure
 * @typedef {{id: string, host: string, version: string, silent: boolean, stopped: boolean} & Record<Figure, number>} Agent
 *
 * @typedef {object} Answers By route.
 * @property {{total: number, agents: Agent[], needs_token: boolean}} agents
 * @property {{grpc?: string | null}} status `pilotlight view` takes no profiles, and has no gRPC address.
 * @property {{measures: Measure[]}} measures
 * @property {{names: string[]}} labels
 * @property {Series} series
 * @property {import("./calls.js").Graph} profile
 * @property {{total: number, rows: Row[], script_rows: Row[], waits: Wait[], causes: WaitCause[], idle_total: number, quality: import("./calls.js").Quality, notes: string[]}} top
 * @property {{total: number, base_total: number, comparison: Comparison | null}} diff
 * @property {{services: Regression[], notes: string[]}} regressions
 * @property {{from_ms: number, to_ms: number, step_ms: number, lanes: Lane[], more: number, notes: string[]}} threads
 * @property {{rankings: {measure: Measure, total: number, endpoints: Endpoint[], more: number}[]}} endpoints
 * @property {Record<"from_ms" | "to_ms" | "base_total" | "total", number> & {lines: Trend[], steady: Trend[], measure: Measure, notes: string[]}} growth
 * @property {{kills: OomKill[], more: number, measure: Measure}} oom_kills
 * @property {import("./source.js").Source} source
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
function routeAddress(route, params) {
  return `api/v1/${route}?${new URLSearchParams(Object.entries(params).map(([key, value]) => [key, String(value)]))}`;
}

/** A failure that may pass by itself. */
export class Outage extends Error {}

/**
 * @template T
 * @param {string} url
 * @param {(response: Response) => Promise<T>} read
 * @param {AbortSignal} [signal]
 */
async function request(url, read, signal) {
  const unreachable = () => Promise.reject(new Outage("The collector cannot be reached. Check that it is still running."));
  const response = await fetch(url, { signal }).catch(unreachable);
  if (response.ok) return read(response).catch(unreachable);
  const reason = (await response.text().catch(unreachable)).slice(0, 500) || `The collector answered ${response.status}.`;
  throw response.status >= 500 ? new Outage(reason) : new Error(reason);
}

/**
 * @param {string} route
 * @param {Params} params
 */
function remembered(route, params) {
  const url = routeAddress(route, params);
  const fresh = () => request(url, (response) => response.json());
  // What ends now is never the same twice.
  if (typeof params.to !== "number") return fresh();
  const answer = answers.get(url) ?? fresh();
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
  return remembered(route, params);
}

/**
 * @param {string} name
 * @param {Params} params
 * @returns {Promise<{values: {value: string, total: number}[], total: number}>}
 */
export function askValues(name, params) {
  return remembered(`labels/${encodeURIComponent(name)}/values`, params);
}

/**
 * A merged profile as a file, at an address that lasts for a minute.
 * @param {Params} params
 */
export async function askFile(params) {
  const url = URL.createObjectURL(await request(routeAddress("profile", params), (response) => response.blob()));
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
  return url;
}

/** @param {number} milliseconds */
export function answersWithin(milliseconds) {
  return request("api/v1/status", (response) => response.json(), AbortSignal.timeout(milliseconds)).then(() => true, () => false);
}

export function forgetAnswers() {
  answers.clear();
}
