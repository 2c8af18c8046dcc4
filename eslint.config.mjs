import js from "@eslint/js";
import globals from "globals";

// Names from profiled programs must stay text, so nothing may parse a string as markup.
const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }));

export default [
  { ignores: ["**/target/", "tests/workloads/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "prefer-const": "error" } },
  {
    files: ["profiler-collector/ui/*.js", "profiler-model/src/viewer/*.js"],
    languageOptions: { globals: globals.browser },
    rules: { "no-restricted-properties": ["error", ...markup] },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
