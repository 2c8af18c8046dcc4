// The agents that report to this collector: their versions, losses and own cost.

import { ask } from "./api.js";
import { element, notice, table } from "./dom.js";
import { condition } from "./filters.js";
import { pageAddress } from "./header.js";
import { card, Section } from "./section.js";
import { change } from "./state.js";
import { count, percent, threeDigits, timeSpan } from "./units.js";

/** @import { Agent } from "./api.js" */

const HEADINGS = ["Host", "Version", "Last report", "Rate", "Samples", "Lost", "Waiting", "CPU", "Memory"];

export class AgentsPage {
  #list = new Section();
  #find = element("input", { type: "search", placeholder: "Find a host", ariaLabel: "Find a host", size: 24 });
  #count = element("span", "muted");
  element = element("main", "", card([element("h2", "", "Agents"), this.#count, element("span", "spacer"), this.#find], this.#list.element));

  constructor() {
    this.#find.onchange = () => change({ find: this.#find.value || null });
  }

  /**
   * @param {import("./range.js").Scope} scope
   * @param {URLSearchParams} state
   */
  show(scope, state) {
    const host = state.get("find") ?? "";
    if (document.activeElement !== this.#find) this.#find.value = host;
    this.#list.load([scope, host], async () => {
      const { total, agents } = await ask("agents", { host });
      this.#count.textContent = total > agents.length ? `The first ${count(agents.length)} of ${count(total)}` : count(total);
      if (total) return [table(HEADINGS, agents.map(row), "agents")];
      return [notice(host ? "No such host" : "No agents", "An agent is listed from its first report to this collector, for a day after its last.")];
    });
  }
}

/** @param {number} bytes */
const megabytes = (bytes) => `${threeDigits(bytes / 1e6)} MB`;

/**
 * @param {string} text
 * @param {string} title
 */
const cell = (text, title, warns = false) => element("td", { className: warns ? "number trouble" : "number", title }, text);

/** @param {Agent} agent */
function row(agent) {
  const { host, frequency, asked_frequency: asked, samples, lost, dropped } = agent;
  const href = pageAddress({ page: "profile", where: condition("host", host) });
  const ago = `${timeSpan(Math.ceil(agent.last_report_ms_ago / 1000) * 1e9)} ago`;
  return element(
    "tr",
    "",
    element("td", "", element("a", { href, className: "link", title: host }, host)),
    cell(agent.version, `Running for ${timeSpan(agent.uptime_ms * 1e6)}`),
    cell(agent.silent ? `Silent: ${ago}` : ago, "An agent reports at least once a minute", agent.silent),
    cell(frequency < asked ? `${frequency} of ${asked} Hz` : `${frequency} Hz`, "--max-cpu lowers the rate", frequency < asked),
    cell(count(samples), "Since the agent started"),
    cell(percent((lost + dropped) / (samples + lost || 1)), `${count(lost)} while sampling, ${count(dropped)} from the spool`, lost + dropped > 0),
    cell(megabytes(agent.spool_bytes), "In the spool, behind the request that brought this report"),
    cell(percent(agent.cores), "Of one core, with its helper and its eBPF programs"),
    cell(megabytes(agent.memory_bytes), "With its helper and its eBPF maps"),
  );
}
