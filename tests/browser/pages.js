// Runs the steps that need no agent, each in a page of its own. Arguments name the ones to run.

import access from "./access.js";
import answers from "./answers.js";
import { inPage, withBrowser } from "./driver.js";
import links from "./links.js";
import { startFleet } from "./site.js";

const names = process.argv.slice(2);
const isAsked = (step) => !names.length || names.includes(step.name);
const fleet = await startFleet();

await withBrowser(async (browser) => {
  for (const step of [...answers, ...links, ...access].filter(isAsked)) {
    console.error(step.name);
    await inPage(browser, fleet.url, (page, problems) => step(page, fleet, problems));
  }
});
process.exit();
