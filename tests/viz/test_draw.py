import io
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import pytest
from pypdf import PdfReader

from tests.viz import samples
from tests.viz.samples import arrows, boxes, lines, texts
from topoloom import Graph, Run, Worker
from topoloom.errors import InputError
from topoloom.viz import draw
from topoloom.viz.formats import images
from topoloom.viz.scene import VIEWS
from topoloom.viz.style import dollars


@pytest.fixture(scope="module")
def run():
    return samples.loop().run("heat pumps")


def test_a_graph_shows_exactly_its_declared_edges():
    assert arrows(draw(samples.loop().plan)) == {
        ("notes", "draft"): "",
        ("draft", "check"): "",
        ("check", "draft"): "retry ≤2",
        ("check", "publish"): "if passed",
        ("check", "shelve"): "if failed",
        ("publish", "finish"): "",
        ("shelve", "finish"): "",
    }


def test_a_run_shows_its_record(run):
    picture = run.draw()
    assert lines(picture) == {
        "notes": ["reader · done · $0.01", "three notes"],
        "draft": ["writer · done · 2 tries", "draft 2"],
        "check": ["critic · passed"],
        "publish": ["press · done · $0.01", "ok"],
        "shelve": ["clerk · skipped"],
        "finish": ["done", "ok"],
    }
    assert arrows(picture)["check", "draft"] == "retry ×1"
    assert ("check", "draft") not in arrows(samples.loop(passes_on=1).run("x").draw())


def test_a_run_hides_implied_edges_and_says_so():
    g = samples.wired({"a": "", "b": "a", "c": "ab"}, ends="c")
    picture = g.run("x").draw()
    assert ("a", "c") in arrows(draw(g.plan))
    assert ("a", "c") not in arrows(picture)
    assert "1 implied edge hidden" in picture.svg


def test_a_path_through_a_skipped_step_implies_nothing():
    g = Graph("detour")
    first = g.call("first", lambda r: "no")
    g.finish([first, g.call("detour", lambda r: "", needs=[first], when=first.equals("yes"))])
    assert ("first", "finish") in arrows(g.run("x").draw())


def test_a_wide_fan_out_folds_but_its_failure_stands_apart():
    shown = lines(samples.fan_out(200, failing=[7]).run("x").draw())
    assert list(shown) == ["numbers", "square ×199", "square[7]", "total", "finish"]
    assert "failed" in shown["square[7]"][0]
    assert "blocked" in shown["total"][0]


def test_many_like_branches_fold():
    edges = {"start": []}
    for n in range(30):
        edges |= {f"read {n}": ["start"], f"rate {n}": [f"read {n}"]}
    picture = draw(samples.wired(edges, ends=[f"rate {n}" for n in range(30)]).plan)
    assert arrows(picture) == {
        ("start", "read ×30"): "×30",
        ("read ×30", "rate ×30"): "×30",
        ("rate ×30", "finish"): "×30",
    }


def test_a_long_chain_wraps_into_rows():
    edges = {f"s{n}": [f"s{n - 1}"] if n else [] for n in range(60)}
    picture = draw(samples.wired(edges, ends=["s59"]).plan)
    width, height = map(int, re.search(r'width="(\d+)pt" height="(\d+)pt"', picture.svg).groups())
    assert len(arrows(picture)) == 60
    assert 1 / 3 < width / height < 3


def test_a_recursion_nests():
    picture = samples.recursion().run([1, 2, 3, 4]).draw()
    assert texts(picture.svg).count("depth 1") == 2
    assert sorted(b[-1] for b in boxes(picture).values() if b[0] == "add")[:2] == ["4", "6"]
    assert {("split", "half[0]"), ("half[0]", "small"), ("add", "merge")} <= set(arrows(picture))


def test_turns_are_grouped_and_show_the_routers_odds():
    picture = samples.routed("a", "b").draw()
    assert {"turn 1", "turn 2"} <= set(texts(picture.svg))
    drawn = arrows(picture)
    assert (drawn["decide", "step 1"], drawn["decide", "c"]) == ("70%", "15%")
    assert ("step 0", "decide") in drawn


def test_a_routed_subtask_shows_the_routers_odds():
    g = Graph("ask", workers=[samples.paid("a"), samples.paid("b")], router=samples.Route("b"))
    g.finish(g.subtask("ask", "{input}"))
    drawn = arrows(g.run("x").draw())
    assert drawn == {("a", "ask"): "30%", ("b", "ask"): "70%", ("ask", "finish"): ""}


def test_the_workers_view_counts_handovers():
    picture = samples.routed("a", "b", "a", "b").draw(view="workers")
    assert arrows(picture) == {("a", "b"): "×2", ("b", "a"): "×1"}
    assert lines(picture)["a"] == ["2 steps · 50%", "$0.02"]


def test_the_timeline_marks_the_critical_path():
    g = Graph("race")
    sides = [g.call("hare", samples.slow("h", 0)), g.call("tortoise", samples.slow("t", 0.3))]
    g.finish(g.call("end", lambda r: "end", needs=sides))
    picture = g.run("x").draw(view="timeline")
    assert re.findall(r"▸ (\w+).* :crit", picture.mermaid)[:2] == ["tortoise", "end"]
    assert "<b>tortoise</b>" in picture.dot
    assert "<b>hare</b>" not in picture.dot


@pytest.mark.parametrize("view", VIEWS)
def test_every_format_is_written(run, view, tmp_path):
    picture = run.draw(view=view)
    for suffix in ("svg", "png", "pdf", "dot", "mmd", "graphml"):
        picture.save(tmp_path / f"run.{suffix}")
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    assert "writer" in PdfReader(io.BytesIO(picture.pdf)).pages[0].extract_text()
    assert (tmp_path / "run.svg").read_text(encoding="utf-8") == picture._repr_svg_()
    assert set(re.findall(r"https?://[^/]+", picture.svg)) == {"http://www.w3.org"}
    assert not nx.is_directed_acyclic_graph(nx.read_graphml(tmp_path / "run.graphml"))


@pytest.mark.parametrize(
    "options", [{"budget_usd": 0}, {"max_calls": 2}, {"max_seconds": 1e-9}, None], ids=str
)
def test_runs_that_stopped_short_draw(options):
    run = samples.loop().run("x", **options) if options else Run()
    assert run.status != "answered"
    for view in VIEWS:
        assert run.status in [text.strip() for text in texts(run.draw(view=view).svg)]
    assert run.status in run.draw().html


def test_awkward_text_is_shown_literally(capfd):
    g = samples.awkward()
    run = g.run("nul \x00 escape \x1b[31m \uffff")
    for picture in (draw(g.plan), run.draw(), run.draw(view="timeline")):
        assert set(samples.AWKWARD) <= set(texts(picture.svg))
    assert {text[:20] + "!" for text in samples.AWKWARD} <= set(lines(run.draw(view="workers")))
    assert list(nx.parse_graphml(run.draw().graphml)) == samples.AWKWARD
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("seed", range(3))
def test_random_punctuation_survives(seed):
    rng = random.Random(seed)
    pieces = [*"\\\"'<>&;#{}[]|-=%NnlGx", "&lt;", "&#", "-->", "]]>", "é"]
    names = sorted({"".join(rng.choices(pieces, k=6)) for _ in range(8)})
    g = Graph("noise")
    g.finish([g.call(n, Worker(f"w{n}", lambda r, n=n: n)) for n in names])
    shown = lines(g.run("x").draw())
    assert [shown[name] for name in names] == [[f"w{name} · done", name] for name in names]


def test_like_runs_give_like_steps_and_workers(run):
    again = samples.loop().run("heat pumps")
    for view in ("steps", "workers"):
        one, other = run.draw(view=view), again.draw(view=view)
        assert (one.dot, one.mermaid, one.svg) == (other.dot, other.mermaid, other.svg)


def test_text_is_the_same_in_another_process_with_no_graphviz_on_the_path(tmp_path):
    run = samples.recursion().run(list(range(8)))
    script = (
        "import sys; from topoloom.record import Run; from topoloom.viz import draw\n"
        "run = Run.load(sys.argv[1]); p = run.draw(); text = p.dot + p.mermaid + p.graphml\n"
        "assert 'pygraphviz' not in sys.modules\n"
        "sys.stdout.buffer.write((text + p.html + draw([run]).svg).encode())"
    )
    command = [sys.executable, "-c", script, run.save(tmp_path / "run.json")]
    environment = {**os.environ, "PATH": "", "PYTHONHASHSEED": "7"}
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    p = run.draw()
    assert done.stdout.decode() == p.dot + p.mermaid + p.graphml + p.html + draw([run]).svg
    assert done.stderr == b""


def test_threads_can_draw_at_once(run):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: run.draw().svg, range(8))) == {run.draw().svg}


def test_a_huge_png_is_scaled_down(run, monkeypatch):
    monkeypatch.setattr(images, "MAX_PNG_SIDE", 300)
    png = run.draw().png
    assert 290 <= max(int.from_bytes(png[16:20]), int.from_bytes(png[20:24])) <= 301


@pytest.mark.parametrize(
    ("amount", "shown"),
    [(0, "$0"), (0.0000123, "$0.000012"), (0.01, "$0.01"), (0.1, "$0.10"), (1234.5, "$1,234.50")],
)
def test_dollars(amount, shown):
    assert dollars(amount) == shown


def test_mistakes_name_the_remedy(run, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'workers'"):
        run.draw(view="worker")
    with pytest.raises(InputError, match=r"End it with \.svg"):
        run.draw(tmp_path / "run.jpg")
    with pytest.raises(InputError, match="no timeline until it runs"):
        draw(samples.loop().plan, view="timeline")
    with pytest.raises(InputError, match="no runs"):
        draw([])
    with pytest.raises(InputError, match="Cannot draw a Graph"):
        draw(samples.loop())
    assert not list(tmp_path.iterdir())


def test_a_recursion_that_loops_is_drawn_as_a_loop():
    g = Graph("count")
    more = g.call("more", samples.paid("w"))
    done = g.call("done", lambda request: request.input >= 2, needs=more)
    after = g.call("after", lambda request: request.input + 1, when=done.equals(False))
    stop = g.call("stop", lambda request: "end", when=done.equals(True))
    g.finish(stop, g.recurse("again", of=after))
    assert samples.arrows(g.draw())["again", "more"] == "again"
    picture = g.run(0).draw()
    assert (
        len(samples.boxes(picture)) == 6 and samples.arrows(picture)["again", "more"] == "3 levels"
    )
    assert samples.lines(picture)["more"][0] == "w · ×3 · done · $0.03"
    assert samples.lines(g.draw())["done"] == []


def test_folded_steps_and_the_timeline_have_costs():
    run = samples.wired(dict.fromkeys("abcdefghij", ""), ends="abcdefghij").run("q")
    assert samples.lines(run.draw())["steps ×10"][0] == "done · $0.10"
    assert sum("$0.01" in text for text in samples.texts(run.draw(view="timeline").svg)) == 10


@pytest.mark.parametrize("padding", [0, 30])
def test_a_fan_out_s_items_are_in_order(padding):
    g = Graph("order")
    items = g.call("items" + "s" * padding, lambda request: ["x" * padding] * 3)
    each = g.call("each", lambda request: request.item, over=items)
    last = each
    for number in range(1 + padding // 10):
        last = g.call(f"{number}" + "s" * padding, lambda request: "y" * padding, needs=last)
    g.finish(last)
    places = re.findall(r'x="([-\d.]+)" y="([-\d.]+)"[^>]*>each\[(\d)\]', g.run("q").draw().svg)
    assert [item for *_, item in sorted(places, key=lambda p: float(p[0]) + float(p[1]))] == [
        *"012"
    ]
