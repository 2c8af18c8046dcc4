// The logo, and the choice between the light and the dark theme.

import { element, shape } from "./dom.js";
import { prefer, readState, watchState } from "./state.js";

export const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function logo() {
  const flame = shape("path", { fill: "#ee7a22", d: "M12 1c1 5 8 8 8 14a8 8 0 0 1-16 0c0-6 7-8 8-14z" });
  const core = shape("path", { fill: "#ffe1a8", d: "M12 12c1 2 3.5 3 3.5 5.5a3.5 3.5 0 0 1-7 0c0-2.5 2.5-3.5 3.5-5.5z" });
  return element("span", "logo", shape("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, flame, core), "Pilotlight");
}

/** Makes the page follow the state's `theme`, and returns the button that switches it. */
export function themeButton() {
  watchState(() => (document.documentElement.dataset.theme = readState().get("theme") ?? ""));
  const onclick = () => {
    const dark = (readState().get("theme") ?? (systemIsDark.matches ? "dark" : "light")) === "dark";
    prefer({ theme: dark ? "light" : "dark" });
  };
  const title = "Switch between light and dark";
  const ring = shape("circle", { cx: 8, cy: 8, r: 6 });
  const half = shape("path", { d: "M8 2a6 6 0 0 1 0 12z", fill: "currentColor" });
  return element("button", { className: "icon", title, ariaLabel: title, onclick }, shape("svg", { viewBox: "0 0 16 16" }, ring, half));
}
