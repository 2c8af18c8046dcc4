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
  {
    // An HTML file joins these modules into one, and drops each line that starts with `import`.
    files: ["profiler-model/src/viewer/*.js"],
    rules: { "no-restricted-syntax": ["error", "ImportNamespaceSpecifier", "ImportDefaultSpecifier"] },
  },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
  { files: ["tests/browser/**"], languageOptions: { globals: globals.browser } },
];
