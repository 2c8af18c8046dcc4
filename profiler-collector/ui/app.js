// The collector's web UI: finds the data, and shows the page that the state asks for.

import { AgentsPage } from "./agents.js";
import { ask, askValues, forgetAnswers } from "./api.js";
import { ComparePage } from "./compare.js";
import { element, notice } from "./dom.js";
import { Header } from "./header.js";
import { OverviewPage } from "./overview.js";
import { findScope, query } from "./range.js";
import { failure } from "./section.js";
import { ServicePage } from "./service.js";
import { readState, watchState } from "./state.js";
import { hideTooltip } from "./tooltip.js";

/** @import { Scope } from "./range.js" */

const POLL_MILLISECONDS = 2000;

const pages = { services: new OverviewPage(), profile: new ServicePage(), compare: new ComparePage(), agents: new AgentsPage() };
const header = new Header(refresh);
/** @type {HTMLElement} */
let main = alone(element("div", { className: "notice loading", role: "status" }, "Loading…"));
/** @type {{key: string, scope: Promise<Scope & {oneService: boolean}>} | undefined} Kept until a refresh, so that `now` holds still. */
let found;
let refreshes = 0;
let renders = 0;
let poll = 0;

// A link may also give the state as a query, as that of `pilotlight view` does.
if (location.search) history.replaceState(null, "", location.pathname + (location.hash || `#${location.search.slice(1)}`));
document.body.append(header.element, main);
watchState(render);

function refresh() {
  forgetAnswers();
  found = undefined;
  refreshes++;
  render();
}

/** @param {URLSearchParams} state */
async function survey(state) {
  const scope = await findScope(state);
  const { values, total } = await askValues("service_name", { ...query(scope), limit: 1 });
  // Sections reload when their scope differs, which `refreshes` makes it do.
  return { ...scope, refreshes, oneService: !scope.empty && (values[0]?.total ?? total) === total };
}

async function render() {
  const state = readState();
  const turn = ++renders;
  const key = JSON.stringify(["from", "to", "event", "variant"].map((name) => state.get(name)));
  if (found?.key !== key) {
    found = { key, scope: survey(state) };
    if (!poll) main.ariaBusy = "true";
  }
  clearTimeout(poll);
  poll = 0;
  const asked = /** @type {(keyof typeof pages)[]} */ (Object.keys(pages)).find((name) => name === state.get("page"));
  try {
    const scope = await found.scope;
    const advice = scope.empty && asked !== "agents" && (await howToSend(scope, state));
    if (turn !== renders) return;
    // One service or none, as in a single file, leaves nothing to choose from.
    const name = asked ?? (state.has("service") || scope.oneService ? "profile" : "services");
    header.show(state, name, scope);
    document.title = [state.get("service"), "Pilotlight"].filter(Boolean).join(" · ");
    display(advice ? alone(advice) : pages[name].element);
    if (advice) poll = setTimeout(refresh, POLL_MILLISECONDS);
    else pages[name].show(scope, state);
  } catch (error) {
    if (turn !== renders) return;
    header.show(state, asked ?? "services");
    display(alone(failure(error, refresh)));
  }
}

/** @param {HTMLElement} content */
function alone(content) {
  return element("main", "", element("div", "card", content));
}

/** @param {HTMLElement} next */
function display(next) {
  main.ariaBusy = null;
  // The same advice is left in place, so that its command can be selected and copied.
  if (next === main || next.isEqualNode(main)) return;
  hideTooltip();
  main.replaceWith(next);
  main = next;
  scrollTo(0, 0);
}

/**
 * @param {Scope} scope
 * @param {URLSearchParams} state
 */
async function howToSend({ measure, measures }, state) {
  const { grpc } = await ask("status");
  const wall = measure.mode === "wall";
  const title = wall ? "No wall-clock profiles" : measures.length ? `No ${measure.event} profiles` : "No profiles";
  if (!grpc) return notice(`${title} here`, "The file has none in this range. Choose another measure, or Latest data.");
  const target = grpc.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname);
  return notice(
    `${title} ${state.has("from") ? "in this range" : "yet"}`,
    element("p", "", "To profile a host, start an agent on it:"),
    element("pre", "", `sudo pilotlight agent --collector ${location.protocol}//${target}${wall ? " --mode cpu,wall" : ""}`),
    element("p", "", "Or send a profile that you already have:"),
    element("pre", "", `pilotlight import --url ${new URL(".", location.href).href} FILE`),
    element("p", "", "This page fills in when the first batch arrives.", state.has("from") && " For older data, choose another range."),
  );
}
