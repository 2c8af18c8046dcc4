// The agents that report to this collector: their versions, losses and own cost.

import { ask } from "./api.js";
import { element, notice, table } from "./dom.js";
import { agentCommand } from "./empty.js";
import { condition } from "./filters.js";
import { link } from "./links.js";
import { clock, SECOND } from "./range.js";
import { SearchBox, searchText } from "./search.js";
import { card, Section, stacking } from "./section.js";
import { count, percent, threeDigits, timeSpan } from "./units.js";

/** @import { Agent } from "./api.js" */

const HEADINGS = ["Host", "Version", "Last report", "Rate", "Samples", "Lost", "Waiting", "CPU", "Memory"];

export class AgentsPage {
  #list = new Section();
  #count = element("span", "muted");
  #heading = [element("h1", "", "Agents"), this.#count, element("span", "spacer"), new SearchBox("find", "Find a host").element];
  element = element("main", "", card(this.#heading, this.#list.element));

  /**
   * @param {number} turn The list is read anew in each.
   * @param {URLSearchParams} state
   */
  show(turn, state) {
    const host = searchText(state, "find");
    this.#list.load(turn, async (isLatest) => {
      const { total, agents } = await ask("agents", { host });
      if (isLatest()) this.#count.textContent = total > agents.length ? `The first ${count(agents.length)} of ${count(total)}` : count(total);
      if (total) return [stacking(table(HEADINGS, agents.map((agent) => row(agent, agents)), "agents"))];
      const listed = element("p", "", "An agent is listed from its first report to this collector, for a day after its last.");
      const command = !host && (await agentCommand());
      return [notice(host ? "No such host" : "No agents", listed, ...(command ? ["To profile a host, start one on it:", element("pre", "", command.agent)] : []))];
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

/**
 * @param {Agent} agent
 * @param {Agent[]} all
 */
function row(agent, all) {
  const { host, frequency, asked_frequency: asked, samples, lost, dropped, stopped, silent } = agent;
  const ago = `${timeSpan(Math.ceil(agent.last_report_ms_ago / SECOND) * 1e9)} ago`;
  const started = clock(Date.now() - agent.last_report_ms_ago - agent.uptime_ms, SECOND, agent.uptime_ms > 43_200 * SECOND);
  const isShared = all.some((other) => other !== agent && other.host === host);
  const which = isShared && element("div", "facts muted", `${agent.id.slice(0, 8)} · started ${started}`);
  const rate = frequency < asked ? `${frequency} of ${asked} Hz` : `${frequency} Hz`;
  return element(
    "tr",
    stopped ? "muted" : "",
    element("td", "", link(host, { page: "profile", where: condition("host", host) }), which),
    cell(agent.version, `Started at ${started}`),
    cell(stopped ? `Stopped ${ago}` : silent ? `Silent: ${ago}` : ago, "An agent reports at least once a minute", silent && !stopped),
    cell(stopped ? "–" : rate, "--max-cpu lowers the rate", !stopped && frequency < asked),
    cell(count(samples), "Since the agent started"),
    cell(percent((lost + dropped) / (samples + lost || 1)), `${count(lost)} while sampling, ${count(dropped)} from the spool`, lost + dropped > 0),
    cell(megabytes(agent.spool_bytes), "In the spool, behind the request that brought this report"),
    cell(stopped ? "–" : agent.cores_ms ? percent(agent.cores) : "starting", "Of one core, with its helper and its eBPF programs, between its latest reports"),
    cell(stopped ? "–" : megabytes(agent.memory_bytes), "With its helper and its eBPF maps"),
  );
}
