// Compiles TypeScript as it is loaded, as ts-node does, but makes no source map.
const fs = require("node:fs");
const { transpileModule } = require("typescript");

require.extensions[".ts"] = (module, file) => {
  const options = { compilerOptions: { module: "commonjs", target: "es2022" } };
  module._compile(transpileModule(fs.readFileSync(file, "utf8"), options).outputText, file);
};
