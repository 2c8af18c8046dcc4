// For Deno: prints its own stack, and stays on that line for good. It needs --allow-natives-syntax.
Error.prepareStackTrace = (_, sites) => sites.slice(1).filter((site) => site.getFileName());

function show(step) {
  if (step !== 0) return 1;
  const place = (site) => `${site.getFileName().replace("file://", "")}:${site.getLineNumber()}`;
  const frames = new Error().stack.map((site) => `${site.getFunctionName() ?? "(anonymous)"} (${place(site)})`);
  console.log(`stack ${frames.reverse().join(";")}`);
  return 1;
}
new Function("f", "%NeverOptimizeFunction(f)")(show);

function stay(step) {
  for (let i = 0, n = 0; i < 3; i += step) n = ((n || show(step)) & 0x3fffff) + 1;
}

const cart = {
  price(step) {
    stay(step);
  },
};

function checkout(step) {
  cart.price(step);
}

for (let round = 50000; round >= 0; round--) {
  [Math.sign(round)].forEach(checkout);
}
