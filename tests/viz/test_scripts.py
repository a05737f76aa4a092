"""The pages' scripts pass ESLint, and their colours can be read."""

import subprocess
from pathlib import Path

import pytest

from topoloom.viz.style import THEMES, TONES

ROOT = Path(__file__).parents[2]
ESLINT = Path(__file__).parent / "node_modules/.bin/eslint"


@pytest.mark.skipif(not ESLINT.exists(), reason="Needs: npm install --prefix tests/viz")
def test_eslint():
    done = subprocess.run([ESLINT, "topoloom"], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def luminance(colour):
    parts = [int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("theme", [0, 1], ids=["light", "dark"])
@pytest.mark.parametrize("tone", TONES)
def test_a_status_has_the_contrast_that_wcag_asks_of_text(tone, theme):
    text = THEMES["muted" if tone == "idle" else tone][theme]
    for ground in (f"{tone}-fill", "paper", "panel"):
        dark, light = sorted(map(luminance, (text, THEMES[ground][theme])))
        assert (light + 0.05) / (dark + 0.05) >= 4.5
