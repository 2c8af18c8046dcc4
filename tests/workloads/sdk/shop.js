// shop.js SDK URL: works under Pyroscope's SDK, until it is killed.
const pyroscope = require(process.argv[2]);

pyroscope.init({
  appName: "shop",
  serverAddress: process.argv[3],
  tags: { region: "eu" },
  flushIntervalMs: 1000,
  wall: { collectCpuTime: true },
});
pyroscope.start();

const kept = [];
function keep() {
  for (let i = 0; i < 64; i++) kept.push(new Array(1 << 17).fill(i));
}

function burn() {
  for (const end = Date.now() + 100; Date.now() < end; );
}

keep();
let left = 10;
const timer = setInterval(() => {
  pyroscope.wrapWithLabels({ step: "checkout" }, burn);
  if (--left === 0) clearInterval(timer), console.log("done");
}, 10);
setTimeout(() => kept, 3_600_000);
