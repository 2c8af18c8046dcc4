// What the workloads of Node.js and Deno share.
const fs = require("node:fs");

exports.cpuMs = () => {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
};

// If the test has set GATED, says "gate N" and waits for it to answer.
exports.gate = (number) => {
  if (!process.env.GATED) return;
  fs.writeSync(1, `gate ${number}\n`);
  fs.readSync(0, Buffer.alloc(1));
};

// Repeats `work` for this much CPU time, under a process name that tells the test what is running.
exports.scene = function scene(title, ms, work) {
  process.title = title;
  for (const end = exports.cpuMs() + ms; exports.cpuMs() < end; ) work();
  process.title = "between";
};
