// Takes memory in one function, and then waits in another.
function gate(number) {
  console.log(`gate ${number}`);
  Deno.stdin.readSync(new Uint8Array(1));
}

function hoard() {
  return new Uint8Array(128 << 20).fill(1);
}

gate(1);
globalThis.kept = hoard();
gate(2);
