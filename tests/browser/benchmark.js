// Times the viewer on one HTML file, and prints a Markdown table.

import { ROW_HEIGHT, withPage } from "./driver.js";

const [url] = process.argv.slice(2);
const LOADS = 5;
const ZOOMS = 100;

/** Runs in the page. A time covers script, layout and the canvas's pixels, which reading one forces. */
async function measure({ zooms, rowHeight }) {
  const canvas = document.querySelector(".flame canvas");
  const probe = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const finish = () => {
    probe.drawImage(canvas, 0, 0);
    return probe.getImageData(0, 0, 1, 1).width + document.body.offsetHeight;
  };
  let scriptTime = 0;
  const time = async (action) => {
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const start = performance.now();
    action();
    scriptTime = performance.now() - start;
    finish();
    return performance.now() - start;
  };
  finish();
  const times = { load: [performance.now()], zoomIn: [], script: [], zoomOut: [], invert: [] };
  const flame = document.querySelector(".flame");
  for (let i = 0; i < zooms; i++) {
    const { left, top, width } = canvas.getBoundingClientRect();
    const point = { clientX: left + ((i * 0.618) % 1) * width, clientY: top + (2.5 + (i % 8)) * rowHeight };
    const zoomIn = await time(() => canvas.dispatchEvent(new MouseEvent("click", point)));
    if (!location.hash.includes("zoom")) continue;
    times.zoomIn.push(zoomIn);
    times.script.push(scriptTime);
    times.zoomOut.push(await time(() => flame.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }))));
  }
  times.invert.push(await time(() => document.querySelector('[name="Inverted"]').click()));
  return times;
}

await withPage(url, async (page) => {
  const runs = [];
  for (let load = 0; load < LOADS; load++) {
    await page.goto("about:blank");
    await page.goto(url);
    runs.push(await page.evaluate(measure, { zooms: ZOOMS / LOADS, rowHeight: ROW_HEIGHT }));
  }
  const nodes = await page.evaluate(() => JSON.parse(document.getElementById("profile").textContent).graph.nodes.length);
  console.log(`| A profile of ${nodes.toLocaleString("en-US")} nodes | Runs | Median | 95th percentile | Median, in 60 Hz frames |\n|---|---|---|---|---|`);
  const titles = { load: "Open the file and draw it", zoomIn: "Zoom in, with the function's details", script: "Of that, script and the layout that it asks for", zoomOut: "Zoom out, with the table", invert: "Invert" };
  for (const [key, title] of Object.entries(titles)) {
    const times = runs.flatMap((run) => run[key]).sort((a, b) => a - b);
    const [median, high] = [0.5, 0.95].map((share) => times[Math.floor(times.length * share)]);
    console.log(`| ${title} | ${times.length} | ${median.toFixed(1)} ms | ${high.toFixed(1)} ms | ${(median * 0.06).toFixed(2)} |`);
  }
});
