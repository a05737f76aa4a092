import json
from pathlib import Path

import pytest

from topoloom import Run
from topoloom.demo.team import PLANNER, embedded_team

FERRIES = Path(__file__).parents[2] / "examples" / "ferries.txt"


@pytest.mark.models
def test_the_demo_plans_each_question_and_draws_a_run(cli, tmp_path):
    code, out, _ = cli("demo", "--out", "new")
    assert code == 0 and "6 of 6" in out
    assert all(shape in out for shape in ("chain", "tree", "unverified"))
    written = sorted(file.name for file in (tmp_path / "new").iterdir())
    assert written == ["run.html", "run.json", "run.svg"]
    run = Run.load(tmp_path / "new" / "run.json")
    assert (run.status, run.answer) == ("answered", "412")


@pytest.mark.models
def test_run_with_no_pool_uses_the_embedded_team(cli, tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"\xef\xbb\xbf" + FERRIES.read_bytes() + b"\r\n")
    question = "How many more seats does the Heron have than the Tern?"
    assert cli("run", question, "--context", "notes.txt")[:2] == (0, "125\n")
    code, out, _ = cli("run", "What is the capital of France?", "--json")
    assert (code, json.loads(out)["status"]) == (1, "unverified")


def test_the_adapter_is_small_enough_to_ship():
    assert 0 < sum(file.stat().st_size for file in PLANNER.rglob("*.*")) <= 5_000_000


def test_a_folder_that_cannot_be_written_is_refused_before_any_model_loads(cli, tmp_path):
    (tmp_path / "file").touch()
    code, out, err = cli("demo", "--out", "file")
    assert (code, out) == (2, "") and "Cannot write" in err


@pytest.mark.models
def test_the_questions_that_the_first_team_got_wrong():
    text = (
        "Revenue was $40 million in 2023 and $50 million in 2024. The Lyon office has 40 "
        "employees, the Porto office has 25 and the Graz office has 12. Products can be returned "
        "within 30 days."
    )
    answers = {
        "By what percent did revenue grow from 2023 to 2024?": "25",
        "Can I return a product after 45 days?": "no",
        "How many employees across all three offices?": "77",
        "Which office is the smallest?": "Graz",
        "How many offices are there?": "3",
    }
    team = embedded_team()
    for question, answer in answers.items():
        assert team.run(question, context=text).raise_for_status().answer.startswith(answer)
    run = team.run("How many employees does the Paris office have?", context=text)
    assert run.status == "unverified" and "does not mention Paris" in run.error
