// Runs a third-party program while the addon interrupts it.
const fs = require("node:fs");
const http = require("node:http");
const { SourceMap } = require("node:module");
const path = require("node:path");

const [program, wanted, addon] = process.argv.slice(2);
const interrupter = require(addon);

const programs = {
  async typescript() {
    const ts = require("typescript");
    const options = { allowJs: true, checkJs: true, noEmit: true, types: [], lib: ["lib.es5.d.ts"] };
    return () => ts.getPreEmitDiagnostics(ts.createProgram([require.resolve("../node/scenes.js")], options));
  },

  async express() {
    const express = require("express");
    const app = express().use(express.json());
    app.post("/items/:count", (request, response) => response.json(Array(+request.params.count).fill(request.body)));
    const server = await new Promise((resolve) => app.listen(0, "127.0.0.1", function () { resolve(this); }));
    server.keepAliveTimeout = 0;
    const options = { host: "127.0.0.1", port: server.address().port, method: "POST", path: "/items/30?a=1" };
    options.headers = { "content-type": "application/json" };
    return () => new Promise((resolve) => http.request(options, (it) => it.resume().on("end", resolve)).end('{"a":1}'));
  },
};

// Some packages ship source maps. Node.js's own reader gives the original places.
const maps = new Map();
function original(_, file, line, column) {
  if (!maps.has(file)) maps.set(file, fs.existsSync(`${file}.map`) && new SourceMap(JSON.parse(fs.readFileSync(`${file}.map`))));
  const entry = maps.get(file) && maps.get(file).findEntry(line - 1, column - 1);
  return entry ? ` (${path.resolve(file, "..", entry.originalSource)}:${entry.originalLine + 1})` : ` (${file}:${line})`;
}

async function main() {
  const work = await programs[program]();
  await work();
  console.log("gate 1");
  fs.readSync(0, Buffer.alloc(1));
  interrupter.start(+wanted);
  while (!interrupter.result()) await work();
  // Names are read from the heap, so the process outlives its last sample.
  process.stdout.write(interrupter.result().replace(/ \(([^()]*):(\d+):(\d+)\)/g, original), () => setTimeout(process.exit, 1500));
}

main();
