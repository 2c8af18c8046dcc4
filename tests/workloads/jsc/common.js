// What the workloads share, for jsc and for Bun. The tests put this before each of them.
var isBun = typeof Bun !== "undefined";
var fs = isBun && process.getBuiltinModule("node:fs");
var keep = isBun ? process.getBuiltinModule("bun:jsc").noInline : noInline;
var say = isBun ? (text) => fs.writeFileSync(1, `${text}\n`) : print;
var cpu = isBun ? () => process.cpuUsage().user / 1000 : () => $vm.currentCPUTime() * 1000;

function gate() {
  say("gate 1");
  if (isBun) fs.readSync(0, Buffer.alloc(1));
  else readline();
}

// From the root, as "name (file:line)".
function callers() {
  Error.stackTraceLimit = 2000;
  const form = isBun ? /^ *at (?:(?:new |async )?(.*) \()?(\/[^:]*):(\d+)(?::\d+)?\)?$/ : /^(.*)@(\/[^:]*):(\d+):\d+$/;
  const frames = new Error().stack.split("\n").map((line) => form.exec(line)).filter(Boolean);
  return frames.slice(2).reverse().map(([, name, file, line]) => `${name ?? ""} (${file}:${line})`).join(";");
}
