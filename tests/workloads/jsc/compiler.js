// TypeScript's compiler checks its own declarations. Many of its functions have been made to call
// `probe` now and then, which notes the stack and stays there. The frames above `probe` spell the
// point's number in binary.
var points = [], wanted = 0, budget = 0, sink = 0;

function stay() {
  for (let i = 0; i < 400000; i++) sink = (sink + i) & 0xffff;
}
function spell(digits) {
  if (digits === 1) stay();
  else if (digits % 2) one(digits >> 1);
  else zero(digits >> 1);
}
function zero(digits) { spell(digits); }
function one(digits) { spell(digits); }
function probe() {
  budget = 1000 + (points.length * 7919) % 2000;
  if (points.length < wanted) spell((points.push(callers()) - 1) | 1 << 12);
}
[stay, spell, zero, one, probe].forEach((it) => keep(it));
globalThis.probe = probe;
globalThis.isDue = () => --budget < 0;

var [compiler, library, count] = isBun ? process.argv.slice(2) : arguments;
var ts = isBun ? process.getBuiltinModule("node:module").createRequire(compiler)(compiler) : (load(compiler), ts);
var text = isBun ? fs.readFileSync(library, "utf8") : read(library);

function check() {
  const host = {
    getSourceFile: (name) => ts.createSourceFile(name, text, ts.ScriptTarget.ES2020),
    getDefaultLibFileName: () => "lib.d.ts",
    getCurrentDirectory: () => "/",
    getCanonicalFileName: (name) => name,
    useCaseSensitiveFileNames: () => true,
    getNewLine: () => "\n",
    fileExists: () => true,
    readFile: () => undefined,
  };
  ts.getPreEmitDiagnostics(ts.createProgram(["own.d.ts"], { noLib: true, noEmit: true, types: [] }, host));
}

gate();
for (wanted = +count; points.length < wanted; ) check();
points.forEach((frames) => say(`point ${frames}`));
say("gate 2");
gate();
