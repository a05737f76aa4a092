"""The viewer in headless Chromium. Every test also fails on a console error or a request."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.fake_openai import Act
from tests.viz import samples
from topoloom import Graph, Reply
from topoloom.record import ToolCall
from topoloom.viz import draw


@pytest.fixture(scope="module")
def loop():
    return samples.loop().run("heat pumps")


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    page.set_default_timeout(20_000)
    page.faults = []
    page.on("console", lambda message: page.faults.append(message.text))
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("dialog", lambda dialog: (page.faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.is_navigation_request() or page.faults.append(r.url))
    return page


@pytest.fixture
def visit(tab, tmp_path):
    def visit(source, view="steps", place="", size=(1280, 720)):
        tab.goto("about:blank")
        tab.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
        tab.goto(draw(source, view=view).save(tmp_path / "page.html").as_uri() + place)
        tab.wait_for_selector("#sheet svg")
        return tab

    tab.faults.clear()
    yield visit
    assert tab.faults == []


def step(page, name):
    return page.locator(f'.mark[aria-label^="{name},"]')


def test_a_click_shows_the_step(visit, loop):
    page = visit(loop)
    assert "heat pumps" in page.inner_text("#panel")
    step(page, "notes").click()
    shown = page.inner_text("#panel")
    for fact in ("Take notes on heat pumps", "three notes", "40 in, 10 out", "$0.01", "Time"):
        assert fact in shown
    step(page, "check").click()
    page.get_by_role("button", name="attempt 1").click()
    assert "Did not pass. Be brief." in page.inner_text("#panel")


def test_tool_calls_and_odds_are_shown(visit):
    run = samples.routed("b")
    tool = ToolCall(id="1", name="search", args={"q": "pumps"}, output="two hits")
    result = run.results[0].model_copy(update={"tool_calls": (tool,)})
    first = run.turns[0].model_copy(update={"results": (result,)})
    page = visit(run.model_copy(update={"turns": (first, run.turns[1])}))
    step(page, "step 0").click()
    assert 'search {"q": "pumps"}\n→ two hits' in page.inner_text("#panel")
    step(page, "decision").click()
    assert page.inner_text(".odds.chosen").split() == ["b", "70%"]


def test_the_scrubber_replays_the_run(visit, loop):
    page = visit(loop)
    assert page.inner_text("#clock").endswith("$0.02")
    page.locator("#scrubber").fill("1")
    assert step(page, "notes").get_attribute("data-tone") == "live"
    assert "waiting" in step(page, "draft").get_attribute("class")
    assert page.inner_text("#clock").endswith("$0")
    for _ in range(5):
        page.keyboard.press("]")
    assert step(page, "check").get_attribute("data-tone") == "warn"
    assert page.inner_text("#clock").endswith("$0.01")
    page.keyboard.press("End")
    assert page.locator(".waiting, .mark[data-tone]").count() == 0
    page.click("#play")
    page.wait_for_selector(".waiting")


def test_views_switch_and_stay_clickable(visit, loop):
    page = visit(loop, view="workers")
    page.locator(".mark", has_text="writer").click()
    assert "draft 2" in page.inner_text("#panel")
    page.get_by_role("tab", name="Timeline").click()
    step(page, "publish").click()
    assert page.inner_text("h2") == "publish"
    page.keyboard.press("1")
    expect(page.get_by_role("tab", selected=True)).to_have_text("Steps")
    assert page.inner_text("h2") == "publish" and "selected" in step(page, "publish").get_attribute(
        "class"
    )


def test_pan_and_zoom(visit, loop):
    page = visit(loop)
    start = step(page, "draft").bounding_box()
    page.mouse.move(100, 100)
    page.mouse.down()
    page.mouse.move(150, 130, steps=2)
    page.mouse.up()
    moved = step(page, "draft").bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    page.dispatch_event("#stage", "wheel", {"deltaY": -200})
    assert step(page, "draft").bounding_box()["width"] > 1.3 * start["width"]
    page.keyboard.press("0")
    assert step(page, "draft").bounding_box() == pytest.approx(start, abs=1)


def test_a_recursion_opens_by_mouse_and_by_keyboard(visit):
    page = visit(samples.recursion().run([1, 2, 3, 4]))
    step(page, "half[1]").click()
    page.get_by_role("button", name="Open the child run").click()
    expect(page.locator("#trail a")).to_have_text(["halves", "half[1]"])
    assert page.locator("#panel pre").all_inner_texts()[1] == "6"
    page.keyboard.press("Escape")
    expect(page.locator("#trail a")).to_have_count(1)
    for _ in range(4):
        page.keyboard.press("n")
    page.keyboard.press("Enter")
    expect(page.locator("#trail a")).to_have_text(["halves", "half[0]"])


def test_each_item_of_a_folded_fan_out_can_be_read(visit):
    page = visit(samples.fan_out(20).run("x"))
    page.locator(".mark", has_text="square ×20").click()
    page.get_by_label("Search these 20").fill("144")
    page.locator(".choices button").click()
    assert page.inner_text("h2") == "square[12]"
    assert page.locator("#panel pre").all_inner_texts()[-1] == "144"


def test_the_theme_follows_the_system_and_the_key(visit, loop, tab):
    def fill():
        shape = step(tab, "notes").locator("path")
        return shape.evaluate("shape => getComputedStyle(shape).fill")

    tab.emulate_media(color_scheme="dark")
    page = visit(loop)
    assert fill() == "rgb(21, 51, 42)"
    page.keyboard.press("t")
    assert fill() == "rgb(230, 246, 237)"


def test_awkward_text_stays_text(visit):
    page = visit(samples.awkward().run(samples.AWKWARD[1]))
    assert page.title() == f"{samples.AWKWARD[1]} · Topoloom"
    for text in samples.AWKWARD:
        page.keyboard.press("n")
        assert page.inner_text("h2") == text
        assert page.locator("#panel pre").first.inner_text().startswith(text)
    assert page.locator("img, b").count() == 0


def test_graphs_and_many_runs_have_pages(visit, loop):
    assert "retry ≤2" in visit(samples.loop().plan).text_content("#sheet")
    page = visit([loop, loop])
    page.get_by_role("tab", name="Progress").click()
    expect(page.locator("#sheet")).to_contain_text("Cost of a run")


def test_a_verifier_s_words_are_apart_from_the_draft_which_is_marked(visit, loop):
    page = visit(loop, place="#step=check")
    assert page.get_by_label("Verdict", exact=True).inner_text() == "Did not pass. Be brief."
    assert page.get_by_label("What it checked", exact=True).inner_text() == "draft 1"
    step(page, "draft").click()
    tones = [each.get_attribute("data-tone") for each in page.locator(".choices button").all()]
    assert tones == ["warn", "good"]


def test_the_panel_follows_the_scrubber(visit, loop):
    page, seen = visit(loop, place="#step=draft%232"), []
    for moment in range(int(page.get_attribute("#scrubber", "max")) + 1):
        page.locator("#scrubber").fill(str(moment))
        seen.append(
            (page.inner_text(".status"), *page.get_by_label("Reply", exact=True).all_inner_texts())
        )
    assert [*dict.fromkeys(seen)] == [
        ("not started",),
        ("running",),
        ("draft refused", "draft 1"),
        ("done", "draft 2"),
    ]


def test_a_child_s_clock_is_its_own_and_history_holds_each_level(visit):
    inner, outer = samples.loop(), Graph("outer")
    outer.finish(outer.call("inner", inner, needs=outer.call("first", samples.paid("w"))))
    page = visit(outer.run("q"), place="#step=inner")
    assert page.inner_text("#clock").endswith("$0.03")
    page.get_by_role("button", name="Open the child run").click()
    expect(page.locator("#clock")).to_have_text(re.compile(r"\$0\.02$"))
    step(page, "inner/draft").click()
    page.reload()
    expect(page.locator("h2")).to_have_text("inner/draft")
    page.go_back()
    expect(page.locator("h2")).to_have_text("inner")


def test_a_failed_item_among_hundreds_is_itself_in_the_timeline_and_in_sight(visit):
    run = samples.fan_out(200, failing=[101]).run("x")
    page = visit(run, view="timeline")
    page.locator('.mark[aria-label$="failed"]').click()
    assert page.inner_text("h2") == "square[101]"
    page = visit(run, size=(390, 780))
    expect(step(page, "square[101]")).to_be_in_viewport()
    page.get_by_role("link", name="square[101]: failed").click()
    expect(page.locator("#panel")).to_contain_text("cannot square 101")


def test_what_waits_and_what_was_cut_off_can_be_read(visit, server, tmp_path):
    server.script.extend([Act("Half a sen", finish="length"), Act("The held reply")])
    cut, held = Graph("cut"), Graph("held")
    cut.finish(cut.call("a", server.worker()))
    held.finish(held.call("a", server.worker(), "Old prompt", approve="after"))
    page = visit(cut.run("q"), place="#step=a")
    assert page.get_by_label("A reply that was cut off", exact=True).inner_text() == "Half a sen"
    options = {"store": tmp_path / "runs.db", "run_id": "r"}
    assert "The held reply" in visit(held.run("q", **options)).inner_text("#panel")
    page = visit(held.run("q", **options, replies=Reply.edit("Mine")), place="#step=a")
    assert page.locator("#panel pre").all_inner_texts()[1:] == ["The held reply", "Mine"]


def test_tab_goes_from_a_step_to_its_panel_where_text_expands_and_copies(visit, loop, tab):
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page = visit(loop)
    for key in ("n", "n", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#panel")).to_be_focused()
    page.get_by_role("button", name="Expand Reply").press("Enter")
    assert page.locator("dialog pre").bounding_box()["height"] > 500
    page.locator("dialog").get_by_role("button", name="Copy").click()
    assert page.evaluate("navigator.clipboard.readText()") == "draft 2"
    page.keyboard.press("Escape")
    assert page.inner_text("h2") == "draft"


def test_a_phone_can_read_scrub_and_pinch(visit, loop):
    page = visit(loop, size=(390, 780))
    before = step(page, "notes").locator("text").first.bounding_box()["height"]
    assert before >= 11 and page.locator("#scrubber").bounding_box()["width"] >= 200
    touch = page.context.new_cdp_session(page)
    for kind, gap in [("touchStart", 20), ("touchMove", 30), ("touchMove", 50), ("touchEnd", 0)]:
        points = [{"x": 190 + side * gap, "y": 200} for side in (-1, 1) if gap]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    assert step(page, "notes").locator("text").first.bounding_box()["height"] > 2 * before


def test_every_shape_has_a_card_that_lists_its_runs(visit):
    runs = [samples.fan_out(items).run("x") for items in range(1, 11)]
    failed = samples.fan_out(2, failing=[1]).run("x", run_id="the failed one")
    page = visit([*runs, failed, failed])
    assert page.locator(".mark").count() == 11
    page.locator(".mark").first.click()
    assert page.inner_text("dl").split()[:2] == ["Failed", "2"]
    assert page.locator(".runs li").first.inner_text().startswith("the failed one")
