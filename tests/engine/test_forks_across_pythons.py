"""Forking and resuming a run that another version of Python stored."""

import dataclasses
from contextlib import contextmanager

import pytest
from langchain_core.tools import StructuredTool

from tests.engine.kit import DIME, FULL, one_step
from tests.support.fake_openai import tool_call
from topoloom import Worker
from topoloom.engine.journal import definitions
from topoloom.nodes import naming
from topoloom.workers import worker as worker_module

pytestmark = pytest.mark.filterwarnings("error:The fork reuses step")
REUSE_WARNING = r"reuses step .* redo="


@contextmanager
def simulate_python_311():
    """Change the stored version, and the digest of each worker that has bytecode."""
    code_identity = worker_module.code_identity

    def recompile(*parts):
        salt = "3.11" if worker_module.contains_bytecode(*parts) else ""
        return salt + code_identity(*parts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(definitions, "BYTECODE_VERSION", "cpython-311")
        patch.setattr(worker_module, "code_identity", recompile)
        yield


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    def refund(order: str) -> str:
        """Refund an order."""
        refunds.append(order)
        return "refunded"

    return refund


def test_a_function_is_reused_with_a_warning_unless_redo_names_it(db, refund, refunds):
    def build_graph():
        return one_step(Worker("refund", lambda request: refund(request.input)))

    with simulate_python_311():
        [result, _] = build_graph().run("A7", store=db, run_id="old").results
    with pytest.warns(UserWarning, match=REUSE_WARNING):
        fork = build_graph().run("A7", store=db, fork="old")
    assert (fork.answer, refunds) == ("refunded", ["A7"])
    build_graph().run("A7", store=db, fork="old", redo=[result.step])
    assert refunds == ["A7", "A7"]


@pytest.mark.parametrize("old_name", ["", "typing.Optional[str]"])
def test_a_union_output_is_reused_under_its_old_name(db, refund, refunds, old_name):
    def build_graph(output):
        return one_step(Worker("refund", lambda request: refund(request.input)), output=output)

    with simulate_python_311(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(naming, "own_name", lambda _: old_name)
        build_graph(str | None).run("A7", store=db, run_id="old")
    with pytest.warns(UserWarning, match=REUSE_WARNING):
        build_graph(str | None).run("A7", store=db, run_id="new", fork="old")
    assert refunds == ["A7"]
    build_graph(str | int).run("A7", store=db, fork="new")
    assert refunds == ["A7", "A7"]


def test_a_function_runs_again_under_another_name_or_input(db):
    with simulate_python_311():
        one_step(Worker("a", lambda request: "old")).run("q", store=db, run_id="old")
    for name, question in [("b", "q"), ("a", "other")]:
        graph = one_step(Worker(name, lambda request: "new"))
        assert graph.run(question, store=db, fork="old").answer == "new"


@pytest.mark.parametrize(("change", "call_count"), [({}, 0), ({"role": "Be brief."}, 1)])
def test_a_model_with_no_tools_is_compared_exactly(server, db, change, call_count):
    with simulate_python_311():
        one_step(server.worker()).run("q", store=db, run_id="old")
    fork = one_step(server.worker(**change)).run("q", store=db, fork="old")
    assert len(fork.calls) == call_count


def test_a_model_with_tools_runs_again_if_the_model_was_replaced(server, db, refund):
    with simulate_python_311():
        one_step(server.worker(tools=[refund])).run("q", store=db, run_id="old")
    with pytest.warns(UserWarning, match=REUSE_WARNING):
        assert not one_step(server.worker(tools=[refund])).run("q", store=db, fork="old").calls
    assert (
        one_step(server.worker(tools=[refund], model="other")).run("q", store=db, fork="old").calls
    )


@pytest.mark.parametrize("change", ["role", "tools"])
def test_a_model_with_tools_runs_again_if_its_request_has_changed(server, db, refund, change):
    with simulate_python_311():
        one_step(server.worker(tools=[refund])).run("q", store=db, run_id="old")
    extra_tool = StructuredTool.from_function(refund, name="extra")
    settings = {"role": {"role": "Be brief."}, "tools": {"tools": [refund, extra_tool]}}[change]
    graph = one_step(server.worker(**{"tools": [refund]} | settings))
    assert graph.run("q", store=db, fork="old").calls


@pytest.mark.parametrize("option", ["run_id", "fork"])
def test_a_tool_with_a_multiline_docstring_does_not_run_again(server, db, refunds, option):
    def refund(order: str) -> str:
        """Refund an order.

        It cannot be undone.
        """
        refunds.append(order)
        return "refunded"

    description_on_311 = "Refund an order.\n\n        It cannot be undone."
    old_tool = StructuredTool.from_function(refund, description=description_on_311)
    request = dataclasses.replace(tool_call("refund", order="A7"), usage=FULL.usage)
    server.script.extend([request, FULL])
    with simulate_python_311():
        old_graph = one_step(server.worker(tools=[old_tool], **DIME))
        assert old_graph.run("q", store=db, run_id="old", budget_usd=0.15).status == "over_budget"
    graph = one_step(server.worker(tools=[refund], **DIME))
    run = graph.run("q", store=db, budget_usd=1, **{option: "old"})
    assert (run.answer, len(server.seen), refunds) == ("ok", 2, ["A7"])
    assert server.seen[-1].body["messages"][-1]["content"] == "refunded"


def test_an_interrupted_tool_loop_repeats_no_call_and_no_tool(server, db, refund, refunds):
    def build_graph():
        return one_step(server.worker(tools=[refund], **DIME))

    request = dataclasses.replace(tool_call("refund", order="A7"), usage=FULL.usage)
    server.script.extend([request, FULL])
    with simulate_python_311():
        old = build_graph().run("q", store=db, run_id="old", budget_usd=0.15)
    assert old.status == "over_budget"
    fork = build_graph().run("q", store=db, fork="old")
    assert (fork.answer, fork.cost_usd, len(server.seen), refunds) == ("ok", 0.1, 2, ["A7"])
