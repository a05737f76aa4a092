"""How long is each example pattern, beside the same in plain LangGraph?

Lines are counted as ruff formats them, without blank ones and the docstring at the top. Tokens are
Python's own. Both versions run in `tests/embed/test_patterns.py`.

    python benchmarks/pattern_lengths.py
"""

import tokenize
from pathlib import Path

ROOT = Path(__file__).parents[1]


def length(path: Path) -> str:
    with path.open() as file:
        _docstring, *tokens = (
            t for t in tokenize.generate_tokens(file.readline) if t.string.strip()
        )
    return f"{len({token.start[0] for token in tokens})} | {len(tokens)}"


if __name__ == "__main__":
    print("| Pattern | Lines | Tokens | LangGraph: lines | Tokens |\n|---|---|---|---|---|")
    for ours in sorted(ROOT.glob("examples/patterns/*.py")):
        theirs = ROOT / "benchmarks" / "patterns" / ours.name
        print(f"| `{ours.stem}` | {length(ours)} | {length(theirs)} |")
