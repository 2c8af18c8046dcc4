// The collector's page: the URL says what to show, and the controls change the URL.

import { element, showProfile } from "./viewer.js";

const DEFAULTS = { service: "", selector: "", from: "now-1h", to: "now", mode: "cpu" };
const CONTROLS = /** @type {const} */ (["service", "selector", "from", "mode"]);
const DOWNLOADS = ["pprof", "folded", "svg", "speedscope"];
const POLL_MILLISECONDS = 3000;

/** @typedef {typeof DEFAULTS} State */

const form = /** @type {HTMLFormElement} */ (document.getElementById("controls"));
const view = /** @type {HTMLElement} */ (document.getElementById("view"));
const downloads = /** @type {HTMLElement} */ (document.getElementById("downloads"));
let loading = new AbortController();

/** @param {string} name */
function control(name) {
  return /** @type {HTMLInputElement | HTMLSelectElement} */ (form.elements.namedItem(name));
}

/** @returns {State} */
function readState() {
  return { ...DEFAULTS, ...Object.fromEntries(new URLSearchParams(location.search)) };
}

/** Sets the controls, adding any choice that the URL has and a list lacks. @param {State} state */
function showState(state) {
  for (const name of CONTROLS) {
    const field = control(name);
    field.value = state[name];
    if (field instanceof HTMLSelectElement && field.selectedIndex < 0) {
      field.add(new Option(state[name], state[name], false, true));
    }
  }
}

/** @param {string[]} services Busiest first. */
function showServices(services) {
  const field = control("service");
  const chosen = field.value;
  const names = new Set(["", ...services, chosen]);
  field.replaceChildren(...[...names].map((name) => new Option(name || "All services", name)));
  field.value = chosen;
}

/** The typed selector, narrowed to the chosen service. @param {State} state */
function fullSelector({ service, selector }) {
  if (!service) return selector;
  const typed = selector.trim().replace(/^\{(.*)\}$/s, "$1");
  return `{service_name="${service.replace(/[\\"]/g, "\\$&")}",${typed}}`;
}

/** A relative URL, so that the page works under any path. @param {string} path @param {Record<string, string>} params */
function route(path, params) {
  return `api/v1/${path}?${new URLSearchParams(params)}`;
}

/** @param {string} url @param {AbortSignal} signal */
async function fetchJson(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error((await response.text()) || `HTTP status ${response.status}`);
  return response.json();
}

/** @param {string} title @param {HTMLElement[]} body */
function showMessage(title, ...body) {
  view.replaceChildren(element("section", "card message", element("h2", "", title), ...body));
  downloads.replaceChildren();
}

/** @param {string} grpc The address that takes profiles. @param {HTMLElement[]} notes */
function showWelcome(grpc, notes) {
  const address = grpc.replace(/^(0\.0\.0\.0|\[::\])/, location.hostname);
  showMessage(
    "No profiles in this range yet",
    element("p", "", "To profile a host, start an agent on it:"),
    element("pre", "", `sudo pilotlight agent --collector http://${address}`),
    element("p", "", "This page fills in when the first batch arrives. For older data, choose a longer range."),
    ...notes,
  );
}

/** @param {Record<string, string>} params */
function showDownloads(params) {
  const links = DOWNLOADS.map((format) => {
    const link = element("a", "", format);
    link.href = route("profile", { ...params, format });
    return link;
  });
  downloads.replaceChildren("Download:", ...links);
}

/** @param {State} state @param {AbortSignal} signal */
async function show(state, signal) {
  const range = { from: state.from, to: state.to, mode: state.mode };
  const params = { ...range, selector: fullSelector(state) };
  /** @type {[{values: {value: string}[]}, import("./viewer.js").Graph]} */
  const [services, graph] = await Promise.all([
    // Too many services to list is no reason to hide the profile.
    fetchJson(route("labels/service_name/values", range), signal).catch(() => ({ values: [] })),
    fetchJson(route("profile", params), signal),
  ]);
  signal.throwIfAborted();
  showServices(services.values.map((service) => service.value));
  const notes = graph.notes.map((note) => element("p", "", note));
  if (graph.total) {
    showProfile(view, graph);
    showDownloads(params);
  } else if (services.values.length) {
    const advice = element("p", "", "Loosen the selector, choose another service, or try a longer range.");
    showMessage("No samples match", element("pre", "", params.selector), advice, ...notes);
  } else {
    const { grpc } = await fetchJson(route("status", {}), signal);
    showWelcome(grpc, notes);
    setTimeout(() => signal.aborted || load(), POLL_MILLISECONDS);
  }
}

/** Shows what the URL asks for, in place of any earlier request. */
async function load() {
  loading.abort();
  const { signal } = (loading = new AbortController());
  try {
    await show(readState(), signal);
  } catch (error) {
    if (signal.aborted) return;
    showMessage("The query failed", element("p", "", error instanceof Error ? error.message : String(error)));
  }
  view.ariaBusy = "false";
}

function navigate() {
  showState(readState());
  view.ariaBusy = "true";
  load();
}

/** @param {Event} event */
function submit(event) {
  event.preventDefault();
  const url = new URL(location.href);
  if (event.target === control("from")) url.searchParams.delete("to");
  for (const name of CONTROLS) {
    const { value } = control(name);
    if (value === DEFAULTS[name]) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  if (url.href !== location.href) history.pushState(null, "", url);
  navigate();
}

form.addEventListener("submit", submit);
form.addEventListener("change", (event) => event.target instanceof HTMLSelectElement && submit(event));
addEventListener("popstate", navigate);
navigate();
