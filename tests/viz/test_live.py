import io

import pytest
from rich.console import Console
from rich.text import Text

from tests.viz import samples
from topoloom.errors import InputError
from topoloom.viz.live import follow


def terminal():
    return Console(file=io.StringIO(), force_terminal=True, width=120, height=50, _environ={})


def last_frame(console):
    return Text.from_ansi(console.file.getvalue().rpartition("\x1b[2K")[2]).plain


def test_plain_lines_when_not_a_terminal():
    console = Console(file=io.StringIO(), force_terminal=False)
    run = follow(samples.loop().stream("x"), console)
    shown = console.file.getvalue().splitlines()
    assert run.status == "answered"
    assert shown[0].startswith("[$0.01] notes: done · reader")
    assert "check: did not pass" in shown[2] and shown[2].endswith("Be brief.")
    assert shown[-1].startswith("answered: 6 calls") and shown[-1].endswith("$0.02")


def test_the_tree_shows_the_spend_while_a_step_runs():
    console, frames = terminal(), []

    def watched():
        for event in samples.loop().stream("x"):
            yield event
            if event.kind == "started" and event.step == "draft":
                console.print()  # which redraws the tree
                frames.append(last_frame(console))

    follow(watched(), console)
    assert "$0.01 so far" in frames[0]
    assert "✓ notes" in frames[0] and "● draft" in frames[0]
    assert "✓ check  passed · attempt 2" in last_frame(console)


def test_a_wide_fan_out_keeps_its_failure_in_sight():
    console = terminal()
    follow(samples.fan_out(100, failing=[3]).stream("x"), console)
    frame = last_frame(console)
    assert "✗ [3]" in frame and "88 more" in frame


def test_text_cannot_style_or_steer_the_terminal():
    console = terminal()
    follow(samples.awkward().stream("x"), console)
    assert all(text in last_frame(console) for text in samples.AWKWARD)
    g = samples.Graph("bell")
    g.finish(g.call("a", lambda request: "\x1b]0;title\x07"))
    follow(g.stream("x"), console)
    assert "\x1b]" not in console.file.getvalue()


def test_events_must_reach_the_end():
    with pytest.raises(InputError, match="ended before"):
        follow([], terminal())
