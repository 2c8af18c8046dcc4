// Calls PHP through the add-on that its argument names.
const { RTLD_GLOBAL, RTLD_NOW } = require("node:os").constants.dlopen;

const addon = { exports: {} };
process.dlopen(addon, process.argv[2], RTLD_GLOBAL | RTLD_NOW);

function callsPhp() {
  addon.exports();
}

callsPhp();
