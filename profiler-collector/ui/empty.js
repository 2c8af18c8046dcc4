// Why there are no samples, and the way to where they are.

import { ask, askValues } from "./api.js";
import { element, notice } from "./dom.js";
import { selectorOf } from "./filters.js";
import { eventName, findMeasures, findSamples, HOUR, measureState, query, select, spanText, variantOf } from "./range.js";
import { address, change, readState } from "./state.js";

/** @import { Measure } from "./api.js" */
/** @import { Scope, Span } from "./range.js" */
/** @typedef {{cause: string, ways: [text: string, patch: import("./state.js").Patch][], otherMeasure?: boolean}} Finding */

/**
 * @param {Scope} scope
 * @param {string} selector
 * @param {Span} span
 */
const hasSamples = async (scope, selector, span) => (await askValues("service_name", { ...query(scope, selector, span), limit: 1 })).total > 0;

/**
 * Samples at another time: near the range, or else anywhere.
 * @param {Measure} measure
 * @param {string} selector
 * @param {Span} span
 */
async function otherTime(measure, selector, { from, to }) {
  const near = await findSamples(measure, selector, { from: Math.max(from - HOUR, 0), to: to + HOUR });
  const filled = near.filled ?? (await findSamples(measure, selector, { from: 0, to: "now" })).filled;
  return filled && { ...filled, ...measureState(measure), ...select(undefined), ...select(undefined, "base_") };
}

/**
 * Tries one change after another, the smallest first.
 * @param {Scope} scope
 * @param {import("./profile.js").Part} part
 * @param {string} prefix Of the part's keys in the state.
 * @returns {Promise<Finding | undefined>}
 */
async function findCause(scope, { selector, span }, prefix) {
  const state = readState();
  const service = selectorOf(state, null);
  if (!scope.empty && (await hasSamples(scope, selector, scope.span))) {
    const all = state.get("page") === "compare" ? scope.span : undefined;
    return { cause: `Nothing was sampled in ${spanText(span)}.`, ways: [["Show the whole range", select(all, prefix)]] };
  }
  // One request is at one time, and the service's other samples are no answer.
  const isOfRequest = /\b(trace_id|span_id)="/.test(selector);
  if (!isOfRequest && !scope.empty && selector !== service && (await hasSamples(scope, service, scope.span))) {
    return { cause: "No sample in this range passes the filters.", ways: [["Remove the filters", { [`${prefix}where`]: null, thread: null }]] };
  }
  const elsewhen = await otherTime(scope.measure, selector, scope.span);
  if (elsewhen) return { cause: "The samples are from another time.", ways: [[`Show ${spanText(elsewhen)}`, elsewhen]] };

  /** @type {Finding["ways"]} */
  const ways = [];
  const isShown = (/** @type {Measure} */ it) => it.event === scope.measure.event && variantOf(it) === variantOf(scope.measure);
  for (const measure of (await findMeasures(0, "now")).filter((it) => !isShown(it))) {
    const isHere = await hasSamples({ ...scope, measure }, selector, scope.span);
    const patch = isHere ? measureState(measure) : await otherTime(measure, selector, scope.span);
    if (patch) ways.push([`Show ${eventName(measure.event)}`, patch]);
    if (ways.length === 4) break;
  }
  if (isOfRequest && !ways.length) return { cause: "No sample has this id. A short request often gets none; its endpoint has those of all like it.", ways };
  return ways.length ? { cause: `There are samples of another measure only.`, ways, otherMeasure: true } : undefined;
}

/**
 * A link with `seek` does not know where its samples are, and takes the first way by itself.
 * @param {Finding | undefined} finding
 * @param {() => boolean} isLatest
 */
function offer(finding, isLatest) {
  if (!finding) return [];
  if (readState().has("seek") && isLatest() && finding.ways.length) change({ ...finding.ways[0][1], seek: null }, true);
  const ways = finding.ways.map(([text, patch]) => {
    const way = element("a", { className: "button", href: address(patch) }, text);
    // The state may have changed since, in what does not matter here.
    way.onclick = () => void (way.href = address(patch));
    return way;
  });
  return [element("p", "", finding.cause), element("div", "row ways", ...ways)];
}

/**
 * For a part of a range that has other samples.
 * @param {Scope} scope
 * @param {import("./profile.js").Part} part
 * @param {string} prefix
 * @param {() => boolean} isLatest
 */
export async function explainPart(scope, part, prefix, isLatest) {
  const advice = offer(await findCause(scope, part, prefix), isLatest);
  return advice.length ? advice : [element("p", "", "No stored sample has this service and these labels.")];
}

/**
 * For a range that has no sample of the measure.
 * @param {Scope} scope
 * @param {string} page
 * @param {() => boolean} isLatest
 */
export async function explainRange(scope, page, isLatest) {
  const { measure, measures, span } = scope;
  const [finding, command] = await Promise.all([findCause(scope, { selector: selectorOf(readState()), span }, ""), agentCommand()]);
  for (const [, patch] of finding?.ways ?? []) patch.page = page;
  const wall = measure.mode === "wall";
  const title = wall ? "No wall-clock profiles" : measures.length ? `No ${measure.event} profiles` : "No profiles";
  const advice = offer(finding, isLatest);
  if (finding && !finding.otherMeasure) return notice(`${title} in this range`, ...advice);
  if (!command) return notice(`${title} in this file`, ...advice);
  return notice(
    `${title} yet`,
    ...advice,
    element("p", "", "To profile a host, start an agent on it:"),
    element("pre", "", command.agent + (wall ? " --mode cpu,wall" : "")),
    element("p", "", "Or send a profile that you already have:"),
    element("pre", "", command.import),
    element("p", "", "This page fills in when the first batch arrives."),
  );
}

/** The commands that send to this collector. `pilotlight view` takes no profiles, and has none. */
export async function agentCommand() {
  const [{ grpc }, { needs_token }] = await Promise.all([ask("status"), ask("agents", { limit: 0 })]);
  if (!grpc) return undefined;
  const target = grpc.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname);
  const token = needs_token ? " --token-file TOKEN_FILE" : "";
  return {
    agent: `sudo pilotlight agent --collector ${location.protocol}//${target}${token}`,
    import: `pilotlight import --url ${new URL(".", location.href).href}${token} FILE`,
  };
}
