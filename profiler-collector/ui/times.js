// Fields in which a range is typed.

import { element, popup } from "./dom.js";
import { SECOND } from "./range.js";

/** @import { Span } from "./range.js" */

/**
 * @param {string} label
 * @param {number} time
 */
function timeField(label, time) {
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60_000).toISOString().slice(0, 19);
  return element("input", { type: "datetime-local", name: label, step: "1", required: true, min: "1970-01-02T00:00", value: local });
}

/**
 * A button that opens two fields, in local time.
 * @param {string} text
 * @param {Span} span What they start with.
 * @param {(span: Span) => void} apply
 */
export function rangeFields(text, span, apply) {
  const from = timeField("From", span.from);
  const to = timeField("To", Math.ceil(span.to / SECOND) * SECOND);
  const form = element("form", "times", ...[from, to].map((field) => element("label", "", field.name, field)), element("button", {}, "Apply"));
  const opener = popup([text], form);
  const summary = opener.querySelector("summary");
  summary?.setAttribute("name", "times");
  const typed = () => ({ from: new Date(from.value).getTime(), to: new Date(to.value).getTime() });
  form.oninput = () => to.setCustomValidity(typed().from >= typed().to ? "The end must come after the start." : "");
  form.onsubmit = (event) => {
    event.preventDefault();
    opener.open = false;
    summary?.focus();
    apply(typed());
  };
  return opener;
}
