// Watches the collector, and says so when what the page shows may be old.

import { answersWithin } from "./api.js";
import { element, fill } from "./dom.js";
import { clock } from "./range.js";

const PAUSE_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 5000;

/**
 * Returns the place for its message.
 * @param {(isBack: boolean) => void} answered Called every few seconds, while the page is in view and the collector answers.
 */
export function watchCollector(answered) {
  const message = element("div", { className: "outage", role: "alert" });
  let heard = Date.now();
  async function check() {
    if (!document.hidden) {
      const wasAway = message.hasChildNodes();
      if (await answersWithin(PATIENCE_MILLISECONDS)) {
        heard = Date.now();
        fill(message);
        answered(wasAway);
      } else if (!wasAway) {
        fill(message, element("p", "warning", `The collector has not answered since ${clock(heard, 1000)}, so what is shown may be old. This page keeps trying.`));
      }
    }
    setTimeout(check, PAUSE_MILLISECONDS);
  }
  setTimeout(check, PAUSE_MILLISECONDS);
  return message;
}
