"""The studio in Chromium, used as a person would. A console error or an outside request fails."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests.operating.desk import desk
from tests.support.fake_openai import agreeable
from tests.support.services import serving
from tests.viz import samples
from topoloom import Graph, Reply, delete_runs, load_run, reply, stored_runs
from topoloom.engine import open_store
from topoloom.integrations.server import create_app, create_studio
from topoloom.integrations.server.recent import RecentRuns

expect.set_options(timeout=20_000)

SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 780}}
# Any two of a store, a screen and a key meet in one of these. The last two go through `serve`.
SETTINGS = [
    ("sqlite", "desktop", None),
    ("sqlite", "phone", "sesame"),
    ("postgres", "desktop", "sesame"),
    ("postgres", "phone", None),
    ("memory", "desktop", None),
    ("checkpointer", "phone", "sesame"),
]
everywhere = pytest.mark.parametrize("site", SETTINGS, indirect=True, ids=str)
in_sql = pytest.mark.parametrize("site", SETTINGS[:4], indirect=True, ids=str)


@pytest.fixture
def site(request, new_store, server, browser):
    kind, screen, key = getattr(request, "param", SETTINGS[0])
    store = RecentRuns() if kind == "memory" else open_store(new_store(kind))
    server.default, release, ran, faults = agreeable, threading.Event(), [], []
    team = desk(server.worker, release, ran)
    team.run("quick first", store=store, run_id="first", metadata={"customer": "c1"})
    if kind in ("sqlite", "postgres"):
        app = create_studio(store, team, api_key=key)
    else:
        app = create_app(team, store=store, api_key=key)
    credentials = key and {"username": "", "password": key}
    settings = {"viewport": SCREENS[screen], "http_credentials": credentials}
    with serving(app) as url, browser.new_context(**settings, has_touch=screen == "phone") as tabs:
        page = tabs.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))

        def run(text, **options):
            """Run the team, and open the run's page."""
            made = team.run(text, store=store, **options)
            page.goto(f"{url}/runs/{made.id}")
            return made

        panel = page.locator("#panel")
        names = {"store": store, "team": team, "release": release, "ran": ran, "key": key}
        yield SimpleNamespace(url=url, page=page, panel=panel, run=run, **names)
        release.set()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def status(site):
    return expect(site.panel.locator(".status").first)


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@everywhere
def test_the_list_filters_searches_and_keeps_itself_fresh(site):
    page, awkward = site.page, f"quick {samples.AWKWARD[1]}"
    page.goto(site.url)
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(1)
    site.team.run("fail now", store=site.store, run_id="a/b ?#%", metadata={"customer": "c2"})
    site.team.run(awkward, store=site.store)
    expect(rows).to_have_count(3)
    assert fits(page) and page.locator("img").count() == 0
    for field, value in [("Metadata", "customer = c2"), ("Search", "FAIL NOW")]:
        page.goto(f"{site.url}/runs/")
        page.get_by_label(field).fill(value)
        press(page, "Show")
        expect(rows).to_have_count(1)
    page.get_by_role("link", name="fail now").click()
    expect(site.panel).to_contain_text("a/b ?#%")
    site.panel.get_by_role("link", name="fail: failed").click()
    expect(site.panel.locator("h2")).to_have_text("fail")
    assert fits(page)
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_label("Status").select_option("answered")
    press(page, "Show")
    expect(rows).to_have_count(2)


def test_a_mistyped_filter_is_mended_where_it_stands(site):
    page = site.page
    page.goto(f"{site.url}/costs?by=customer&search=quick")
    page.get_by_label("Since").fill("last week")
    press(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("is not a time")
    expect(page.get_by_label("Search")).to_have_value("quick")
    page.get_by_label("Since").fill("7d")
    press(page, "Show")
    expect(page.locator("tbody th")).to_have_text("c1")


@pytest.mark.parametrize(
    ("site", "has_chat"), [(SETTINGS[0], False), (SETTINGS[4], True)], indirect=["site"]
)
def test_an_unknown_address_points_only_to_routes_that_exist(site, has_chat):
    message = httpx.get(f"{site.url}/nothing").json()["error"]["message"]
    assert "/runs" in message and ("/v1/chat" in message) == has_chat


@everywhere
def test_a_live_run_shows_its_prompt_its_tokens_and_its_reservation(site):
    with ThreadPoolExecutor() as threads:
        events = site.team.stream("stream please", store=site.store, run_id="live")
        next(event for event in events if event.kind == "token")
        rest = threads.submit(list, events)
        try:
            site.page.goto(f"{site.url}/runs/live#step=stream")
            for shown in ("Answer stream please", "Dear customer,", "Running for", "$0.10 at most"):
                expect(site.panel).to_contain_text(shown)
            status(site).to_have_text("running")
            assert "Tokens" not in site.panel.inner_text() and "Cost" not in site.panel.inner_text()
            assert "$0.10 reserved" in site.page.text_content("#sheet")
        finally:
            site.release.set()
        rest.result()
    status(site).to_have_text("done")
    expect(site.panel).to_contain_text("Dear customer, hello.")
    expect(site.page.locator("#clock")).to_contain_text("$0.01")
    assert "reserved" not in site.page.text_content("#sheet").lower()


@everywhere
def test_a_result_is_edited_and_the_run_carries_on(site):
    run = site.run("result please")
    expect(site.panel).to_contain_text("A curt reply.")
    assert "ERROR" not in site.panel.inner_text()
    press(site.page, "Edit")
    site.page.get_by_label("Your edit").fill("A kind reply, not a terse one.")
    site.page.get_by_label("Your name").fill("support")
    press(site.page, "Send the edit")
    status(site).to_have_text("answered")
    assert load_run(site.store, run.id).answer == "A kind reply, not a terse one. #2"
    site.page.goto(f"{site.url}/runs/{run.id}#step=result")
    expect(site.page.get_by_label("Reply", exact=True)).to_have_text("A curt reply.")
    expect(site.page.get_by_label("Edited by support", exact=True)).to_contain_text("A kind")


@in_sql
def test_a_prompt_a_tool_call_and_a_question_each_take_their_reply(site):
    page = site.page
    run = site.run("prompt me")
    press(page, "Approve")
    status(site).to_have_text("answered")
    assert load_run(site.store, run.id).answer.startswith("ANSWER PROMPT ME")

    site.run("prompt again")
    press(page, "Reject")
    page.get_by_label("Why not").fill("Too rude")
    press(page, "Send the rejection")
    status(site).to_have_text("failed")
    expect(site.panel).to_contain_text("Too rude")

    run = site.run("tool 900")
    press(page, "Edit")
    page.get_by_label("Your edit").fill('{"amount": ')
    press(page, "Send the edit")
    expect(page.get_by_role("alert")).to_contain_text("The edit is not JSON")
    page.get_by_label("Your edit").fill('{"amount": "9"}')
    press(page, "Send the edit")
    status(site).to_have_text("answered")
    assert load_run(site.store, run.id)["tool"].tool_calls[0].output == "refunded 9"

    run = site.run("ask me")
    page.get_by_label("Your answer").fill("Order 7")
    press(page, "Send the answer")
    status(site).to_have_text("answered")
    assert load_run(site.store, run.id).answer.startswith("Order 7")


@pytest.mark.parametrize("given", [True, False], ids=["with the team", "without"])
def test_a_plan_is_edited(store, browser, given):
    g = Graph("planned", approve_plans=True)
    g.finish(g.call("say", lambda request: request.instruction, "Old words"))
    g.run("q", store=store, run_id="p")
    with serving(create_studio(store, g if given else None)) as url, browser.new_page() as page:
        page.goto(f"{url}/runs/p")
        press(page, "Edit")
        box = page.get_by_label("Your edit")
        box.fill(box.input_value().replace("Old words", "New words"))
        press(page, "Send the edit")
        said = page.get_by_label("Answer" if given else "Next", exact=True)
        expect(said).to_contain_text("New words" if given else "was edited. Run it again")
    assert g.run("q", store=store, run_id="p").answer == "New words"


def test_a_reply_from_the_shell_appears_and_can_be_carried_on(site):
    run = site.run("prompt me")
    reply(site.store, run.id, Reply.approve())
    press(site.page, "Carry on")
    status(site).to_have_text("answered")


@everywhere
def test_a_run_is_forked_compared_and_rated(site):
    page = site.page
    page.goto(f"{site.url}/runs/first#step=sign")
    press(page, "Fork from here")
    expect(site.panel).to_contain_text("Done. #2")
    assert site.ran == ["triage", "sign", "sign"]
    page.get_by_label("The right answer").fill("All done.")
    press(page, "Partly")
    expect(page.get_by_label("Corrected answer", exact=True)).to_have_text("All done.")
    _, fork = stored_runs(site.store, metadata={"customer": "c1"})
    assert (fork.forked_from, fork.rating.score) == ("first", 0.5)

    page.get_by_role("link", name="Runs", exact=True).click()
    for run_id in ("first", fork.id):
        page.get_by_label(f"Compare {run_id}").check()
    press(page, "Compare the two that are ticked")
    expect(page.locator(".differs th")).to_contain_text(["Outcome", "sign", "finish"])
    assert fits(page)


@everywhere
def test_a_card_opens_its_runs_and_costs_add_up(site):
    page = site.page
    for number in range(2):
        samples.loop().run(
            "q", store=site.store, run_id=f"loop {number}", metadata={"customer": "c2"}
        )
    page.goto(f"{site.url}/runs")
    page.get_by_role("link", name="Costs").click()
    page.get_by_label("Total by").fill("customer")
    press(page, "Show")
    expect(page.locator("tbody tr").first).to_contain_text("c2")
    expect(page.locator("tfoot")).to_contain_text("$0.04")
    assert fits(page)
    page.get_by_role("link", name="Shapes").click()
    page.locator('.mark[aria-label^="cyclic"]').click()
    status(site).to_have_text("2 runs")
    page.get_by_role("link", name="loop 1").click()
    expect(site.panel.locator("h2")).to_have_text("loop")
    assert page.get_by_role("button", name="Fork from here").count() == 0


def test_child_runs_have_links_and_back_goes_up(site):
    samples.recursion().run([*range(8)], store=site.store, run_id="deep")
    site.page.goto(f"{site.url}/runs/deep#step=half[1]")
    press(site.page, "Open the child run")
    expect(site.page.locator("#trail a")).to_have_text(["halves", "half[1]"])
    site.page.reload()
    expect(site.page.locator("#trail a")).to_have_count(2)
    site.page.go_back()
    expect(site.panel.locator("h2")).to_have_text("half[1]")


def test_a_wrong_address_or_filter_gives_a_page_and_a_deleted_run_is_gone(site):
    site.page.goto(f"{site.url}/runs/first")
    status(site).to_have_text("answered")
    delete_runs(site.store, run_ids=["first"])
    for path in ("runs/first", "runs?since=soon", "runs?page=0", "compare?run=first", "nowhere"):
        assert site.page.goto(f"{site.url}/{path}").status in (400, 404)
        site.page.get_by_role("link", name="All runs").click()
        expect(site.page.locator("h1")).to_have_text("Runs")
    assert httpx.get(f"{site.url}/runs/first").json()["error"]["code"] == "run_not_found"


@pytest.mark.parametrize("site", SETTINGS[:2], indirect=True, ids=str)
def test_only_its_own_pages_can_make_it_act(site):
    url, auth = f"{site.url}/runs/first", site.key and ("", site.key)
    action = {"action": "rate", "score": 1}
    refused = [
        httpx.post(url, json=action, auth=auth, headers={"origin": "http://site.test"}),
        httpx.post(url, json=action, auth=auth, headers={"sec-fetch-site": "same-site"}),
        httpx.post(url, content='{"action": "rate", "score": 1}', auth=auth),
        httpx.post(url, json={"action": "delete"}, auth=auth),
        httpx.post(url, json=action, headers={"host": "site.test"}),
    ]
    assert [each.status_code for each in refused] == [403, 403, 415, 400, 401 if auth else 403]
    assert load_run(site.store, "first").rating is None
    assert httpx.get(url, auth=auth).headers["x-frame-options"] == "DENY"
    assert httpx.post(url, json=action, auth=auth).json() == {"run_id": "first"}


def test_a_fork_keeps_to_the_lower_cap(site):
    site.release.set()
    [*site.team.stream("stream please", store=site.store, run_id="dear", budget_usd=5)]
    with serving(create_studio(site.store, site.team, budget_usd=0.01)) as url:
        fork = httpx.post(f"{url}/runs/dear", json={"action": "fork", "redo": "stream"}).json()
        while (run := load_run(site.store, fork["run_id"])).status == "running":
            pass
    assert (run.status, run.cost_usd) == ("over_budget", 0)


GRAPH = """
import os, time, topoloom
graph = topoloom.Graph("slow")
seconds = float(os.environ.get("NAP", 0))
graph.finish(graph.call("nap", lambda r: time.sleep(seconds) or "awake", "Nap"))
"""


def test_the_command_shows_a_killed_run_as_dead_and_carries_it_on(store, tmp_path, browser):
    (file := tmp_path / "slow.py").write_text(GRAPH)
    topoloom, graph = [sys.executable, "-m", "topoloom"], ["--graph", file]
    samples.loop().run("q", store=store)
    run = ["env", "NAP=120", *topoloom, "run", "q", *graph, "--store", store, "--run-id", "r"]
    studio = [*topoloom, "studio", store, *graph, "--port", "0"]
    with (
        subprocess.Popen(run, stderr=subprocess.DEVNULL) as running,
        subprocess.Popen(studio, stdout=subprocess.PIPE, text=True) as served,
        browser.new_page() as page,
    ):
        try:
            page.goto(served.stdout.readline().split()[1])
            page.get_by_role("row").filter(has_text="running").get_by_role("link").click()
            page.locator('.mark[aria-label="nap, running"]').click()
            expect(page.get_by_label("Prompt", exact=True)).to_contain_text("Nap")
            running.kill()
            expect(page.locator("#panel .status")).to_have_text("dead")
            page.keyboard.press("Escape")
            press(page, "Carry on")
            expect(page.get_by_label("Answer", exact=True)).to_have_text("awake")
        finally:
            running.kill()
            served.terminate()
