// Runs the TypeScript compiler, whose path is the first argument, once the gate opens.
const { gate } = require("./common.js");

const [compiler] = process.argv.splice(2, 1);
gate(1);
require(compiler);
