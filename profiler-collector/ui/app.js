// The collector's web UI: finds the data, shows the page that the state asks for, and keeps it current.

import { AgentsPage } from "./agents.js";
import { ask, askValues, forgetAnswers, Outage } from "./api.js";
import { ComparePage } from "./compare.js";
import { watchCollector } from "./connection.js";
import { element } from "./dom.js";
import { explainRange } from "./empty.js";
import { selectorOf } from "./filters.js";
import { Header } from "./header.js";
import { OverviewPage } from "./overview.js";
import { covering, earliest, findScope, query, SECOND, selection } from "./range.js";
import { RegressionsPage } from "./regressions.js";
import { failure, retryInterrupted, Section } from "./section.js";
import { ServicePage } from "./service.js";
import { change, readState, scrollToPlace, watchState } from "./state.js";
import { hideTooltip } from "./tooltip.js";

/** @import { Scope } from "./range.js" */

const pages = { services: new OverviewPage(), profile: new ServicePage(), compare: new ComparePage(), regressions: new RegressionsPage(), agents: new AgentsPage() };
const header = new Header(refresh);
const advice = new Section();
const advicePage = alone(advice.element);
/** @type {HTMLElement} */
let main = alone(element("div", { className: "notice loading", role: "status" }, "Loading…"));
/** @type {{key: string, scope: ReturnType<typeof survey>} | undefined} Kept until a refresh, so that `now` holds still. */
let found;
/** When the data is next looked for without being asked. */
let due = Infinity;
let refreshes = 0;
let renders = 0;

// A link may also give the state as a query, as that of `pilotlight view` does.
if (location.search) history.replaceState(history.state, "", location.pathname + (location.hash || `#${location.search.slice(1)}`));
header.element.append(watchCollector(keepCurrent));
document.body.append(header.element, main);
watchState(() => render(false));

function refresh() {
  refreshes++;
  lookAgain(false);
}

/** @param {boolean} unasked */
function lookAgain(unasked) {
  forgetAnswers();
  found = undefined;
  render(unasked);
}

/** @param {boolean} isBack Whether the collector had stopped answering. */
function keepCurrent(isBack) {
  retryInterrupted();
  const isInUse = main.querySelector('[aria-busy="true"], .brush:is(:hover, :focus)') || !getSelection()?.isCollapsed;
  if (Date.now() >= due - (isBack ? 3600 * SECOND : 0) && !(isInUse && main !== advicePage)) lookAgain(true);
}

/** @param {URLSearchParams} state */
async function survey(state) {
  const scope = await findScope(state);
  const { values, total } = await askValues("service_name", { ...query(scope), limit: 1 });
  // Sections reload when their scope differs, which `refreshes` and `total` make it do.
  return { ...scope, refreshes, total, oneService: !scope.empty && (values[0]?.total ?? total) === total };
}

/**
 * The range of a link whose own has moved on, and has left its selections behind.
 * @param {Scope} scope
 * @param {URLSearchParams} state
 */
function rangeLeftBehind({ span, empty }, state) {
  const selected = ["", "base_"].flatMap((prefix) => selection(state, prefix) ?? []);
  const isInView = !empty && selected.some(({ from, to }) => from < span.to && to > span.from);
  return selected.length > 0 && !state.has("to") && !isInView && covering(selected);
}

/** @param {boolean} unasked Whether the page is following the data, which it does without dimming. */
async function render(unasked) {
  const state = readState();
  const turn = ++renders;
  const asked = /** @type {(keyof typeof pages)[]} */ (Object.keys(pages)).find((name) => name === state.get("page"));
  document.body.classList.toggle("following", unasked);
  document.title = [state.get("service"), "Pilotlight"].filter(Boolean).join(" · ");
  due = Infinity;
  if (asked === "agents") {
    header.show(state, asked);
    display(pages.agents.element);
    pages.agents.show(turn, state);
    due = 0;
    return;
  }
  const key = JSON.stringify([earliest(state), ...["from", "to", "event", "variant"].map((name) => state.get(name))]);
  if (found?.key !== key) {
    found = { key, scope: survey(state) };
    if (!unasked) main.ariaBusy = "true";
  }
  try {
    const scope = await found.scope;
    const isOpen = !asked && !state.has("service");
    // Agents start one after another, so the first service to arrive is not the only one.
    const follows = unasked && isOpen && !scope.empty && (main === pages.services.element || (await ask("agents", { limit: 0 })).total > 0);
    if (turn !== renders) return;
    const correction = follows ? { page: "services" } : rangeLeftBehind(scope, state);
    if (correction) return change(correction, true);
    // One service or none, as in a single file, leaves nothing to choose from.
    const name = asked ?? (!isOpen || scope.oneService ? "profile" : "services");
    header.show(state, name, scope);
    display(scope.empty ? advicePage : pages[name].element);
    if (scope.empty) {
      advice.load([key, name, selectorOf(state), scope.measures, refreshes], async (isLatest) => [await explainRange(scope, name, isLatest)]);
      due = 0;
    } else {
      pages[name].show(scope, state);
      if (name === "services" && !state.has("to")) due = Date.now() + Math.max(4 * SECOND, (scope.span.to - scope.span.from) / 60);
    }
  } catch (error) {
    if (turn !== renders) return;
    found = undefined;
    if (error instanceof Outage) due = 0;
    header.show(state, asked ?? "services");
    display(alone(failure(error, refresh)));
  }
}

/** @param {HTMLElement} content */
function alone(content) {
  return element("main", "", element("h1", "unseen", "Pilotlight"), element("div", "card", content));
}

/** @param {HTMLElement} next */
function display(next) {
  main.ariaBusy = null;
  if (next === main || next.isEqualNode(main)) return;
  hideTooltip();
  main.replaceWith(next);
  main = next;
  scrollToPlace();
}
