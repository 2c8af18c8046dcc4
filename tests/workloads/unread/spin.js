// For Deno and Bun.
function inner(n) {
  let x = 1;
  for (let i = 0; i < n; i++) x = (Math.imul(x, 31) + i) | 0;
  return x;
}

function outer(n) {
  return inner(n) + 1;
}

let total = 0;
while (process.cpuUsage().user < 1e6) total += outer(200000);
