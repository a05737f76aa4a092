// Lints the viewer's and the studio's scripts. tests/viz/test_scripts.py runs it.
import { createRequire } from "node:module";

const require = createRequire(new URL("tests/viz/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: require("globals").browser },
    rules: {
      eqeqeq: "error",
      "max-lines": ["error", 120],
      "no-eval": "error",
      "no-restricted-properties": ["error", { property: "insertAdjacentHTML" }, { property: "outerHTML" }],
      "no-restricted-syntax": ["error", "AssignmentExpression[left.property.name='innerHTML']"],
      "prefer-const": "error",
    },
  },
];
