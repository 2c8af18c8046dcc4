// The page of an HTML file: the viewer, over the profile that the file holds.

import { element, notice } from "./dom.js";
import { watchState } from "./state.js";
import { logo, themeButton } from "./theme.js";
import { trustPanel } from "./trust.js";
import { Viewer } from "./viewer.js";

/** @type {{graph: import("./calls.js").Graph, files: Record<string, string>}} */
const embedded = JSON.parse(document.getElementById("profile")?.textContent ?? "");

/** @param {string} format */
async function unpack(format) {
  const bytes = Uint8Array.from(atob(embedded.files[format]), (letter) => letter.charCodeAt(0));
  const file = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
  return URL.createObjectURL(new Blob([await file.blob()], { type: "application/octet-stream" }));
}

function showEmbedded() {
  const { graph } = embedded;
  const main = element("main", "standalone");
  document.body.append(element("header", "row top", logo(), element("span", "spacer"), themeButton()), main);
  if (!graph.total) {
    main.append(element("div", "card", notice("This profile has no samples", graph.quality.lost > 0 && trustPanel(graph))));
    return;
  }
  const viewer = new Viewer();
  const subject = { main: { graph, duration: graph.duration_nanos }, download: unpack };
  main.append(viewer.element);
  watchState(() => viewer.show(subject));
}
showEmbedded();
