from concurrent.futures import ThreadPoolExecutor

import pytest

from topoloom.workers.tools.sandbox import CodeError, evaluate, python


def call(code, **limits):
    request = {"type": "tool_call", "id": "1", "name": "python", "args": {"code": code}}
    return python(**limits).invoke(request)


@pytest.mark.parametrize(
    ("code", "reply"),
    [
        ("import math\nprint('root')\nmath.isqrt(1764)", "root\n42"),
        ("0", "0"),
        ("x = 1", "The code ran, and printed nothing."),
        ("import time\ntime.sleep(3600)\n'awake'", "awake"),
    ],
)
def test_the_reply_is_what_was_printed_and_then_the_last_value(code, reply):
    assert (call(code).text, call(code).status) == (reply, "success")


@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("print('so far')\n1 / 0", "so far\nTraceback"),
        ("class Point: pass\nPoint()", "Print the part"),
        ("def (", "SyntaxError"),
        ("while True: pass", "time limit"),
        ("'a' * 10**10", "MemoryError"),
        ("def f(): f()\nf()", "RecursionError"),
        ("for _ in range(30): print('x' * 100_000)", "MemoryError"),
        ("import socket", "ModuleNotFoundError"),
        ("#" * 100_001, "longer than 100,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_or_a_limit_is_an_error_that_the_model_can_read(code, complaint):
    reply = call(code, max_seconds=0.5)
    assert reply.status == "error"
    assert complaint in reply.text
    assert len(reply.text) <= 12_000
    assert evaluate("1 + 1") == 2


def test_a_small_value_with_an_enormous_text_is_stopped_too():
    assert call("a = [1]\nfor _ in range(60): a = [a, a]\na", max_seconds=0.1).status == "error"


def test_the_hosts_files_and_environment_are_out_of_reach(tmp_path, monkeypatch):
    note = tmp_path / "note.txt"
    note.write_text("private")
    monkeypatch.setenv("NOTE", "private")
    for code in (
        "open(path).read()",
        "open(path, 'w').write('x')",
        "import os\nos.environ['NOTE']",
    ):
        with pytest.raises(CodeError):
            evaluate(code, {"path": str(note)})
    assert note.read_text() == "private"


def test_a_long_reply_is_cut_and_says_so():
    assert call("'x' * 1000", max_chars=10).text.startswith("x" * 10 + "\n[Cut at 10")


def test_no_variable_outlives_its_call():
    evaluate("kept = 1")
    with pytest.raises(CodeError, match="NameError"):
        evaluate("kept")


def test_inputs_stay_data_and_calls_may_come_from_many_threads():
    with ThreadPoolExecutor(8) as threads:
        values = threads.map(
            lambda n: evaluate("[n * n, text]", {"n": n, "text": "1/0"}), range(20)
        )
    assert list(values) == [[n * n, "1/0"] for n in range(20)]
