// The page of an HTML file: the viewer, over the profile or the comparison that the file holds.

import { element, fill, notice } from "./dom.js";
import { embeddedSource } from "./source.js";
import { watchState } from "./state.js";
import { logo, themeButton } from "./theme.js";
import { trustPanel } from "./trust.js";
import { Viewer } from "./viewer.js";
import { waitingLines } from "./waiting.js";

/**
 * @typedef {object} Embedded What `format/html.rs` writes.
 * @property {import("./calls.js").Graph} graph
 * @property {import("./calls.js").Graph} [base]
 * @property {import("./causes.js").Verdict} [comparison]
 * @property {import("./waiting.js").Waiting} [top]
 * @property {Parameters<typeof embeddedSource>[0]} sources
 * @property {Record<string, string>} files
 */

/** @type {Embedded} */
const embedded = JSON.parse(document.getElementById("profile")?.textContent ?? "");

/** @param {string} format */
async function unpack(format) {
  const bytes = Uint8Array.from(atob(embedded.files[format]), (letter) => letter.charCodeAt(0));
  const file = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
  return URL.createObjectURL(new Blob([await file.blob()], { type: "application/octet-stream" }));
}

function showEmbedded() {
  const { graph, base, comparison, sources, top } = embedded;
  const main = element("main", "standalone");
  const title = element("h1", { className: "subject", title: document.title }, document.title);
  document.body.append(element("header", "row top", logo(), title, themeButton()), main);
  if (!graph.total) {
    main.append(element("div", "card", notice("This profile has no samples", graph.quality.lost > 0 && trustPanel(graph))));
    return;
  }
  const viewer = new Viewer();
  const side = (/** @type {Embedded["graph"]} */ graph) => ({ graph, duration: graph.duration_nanos });
  const subject = { main: side(graph), base: base && side(base), comparison, source: embeddedSource(sources), download: unpack };
  const waiting = element("div", { hidden: !top?.waits.length });
  main.append(waiting, viewer.element);
  watchState(() => {
    // Its links keep the rest of the state.
    fill(waiting, top && waitingLines(top, graph.quantity));
    viewer.show(subject);
  });
}
showEmbedded();
