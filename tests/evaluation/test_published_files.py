"""Task files in the layouts that benchmarks are published in. The rows are made up."""

import json

import openpyxl
import pyarrow.parquet
import pytest

from topoloom.errors import InputError
from topoloom.evaluation.metrics import resolve_metric
from topoloom.evaluation.tasks import Task, read_tasks

Q, TREES = "Which is tallest?", ["fern", "oak", "moss"]
PLAIN = Task(id="1", question=Q, answer="oak")
LETTERED = Task(id="1", question=Q, answer="B", choices=TREES)
LABELLED = [{"text": text, "label": str(n)} for n, text in enumerate(TREES, 1)]


@pytest.fixture
def read(tmp_path):
    def read(*rows, columns=None):
        (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return list(read_tasks(tmp_path / "t.jsonl", columns))

    return read


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("row", "columns", "task"),
    [
        ({"Input": Q, "target": "oak"}, "question=input, answer=Target", PLAIN),
        ({"x": {"q": Q}, "y": [{"a": "oak"}]}, {"question": "x.q", "answer": "y.0.a"}, PLAIN),
        ({"input": [{"role": "user", "content": Q}], "answer": "oak"}, "question=input", PLAIN),
        ({"question": Q, "answer": ["oak"]}, None, PLAIN),
        ({"question": Q, "answers": {"text": ["oak"], "answer_start": [3]}}, None, PLAIN),
        ({"a": [{"question": "?"}], "b": [{"question": Q, "answer": "oak"}]}, "rows=b", PLAIN),
        ({"question": Q, "options": TREES, "answer": "B", "answer_index": 1}, None, LETTERED),
        ({"question": Q, "choices": TREES, "answer_index": 1}, None, LETTERED),
        ({"question": {"stem": Q, "choices": LABELLED}, "answerKey": "2"}, None, LETTERED),
    ],
)
def test_a_published_layout_reads_like_our_own(read, row, columns, task):
    assert read(row, columns=columns) == [task]


def test_passages_with_titles_become_the_context(read):
    [task] = read({"question": Q, "context": [["Oak", ["It is tall.", "It is old."]]]})
    assert task.context == "Oak: It is tall. It is old."


async def test_any_alias_is_right(read):
    [task] = read({"question": Q, "answer": {"value": "oak", "aliases": ["Quercus"]}})
    scores = [await resolve_metric(None, [task]).score(each, task) for each in ("quercus", "elm")]
    assert scores == [1, 0]


@pytest.mark.parametrize(("numbers", "letters"), [([0, 1], "AB"), ([1, 3], "AC")])
def test_numbered_answers_count_as_the_whole_file_shows(read, numbers, letters):
    tasks = read(*({"question": Q, "choices": TREES, "answer": n} for n in numbers))
    assert "".join(task.answer for task in tasks) == letters


def test_numbered_answers_that_could_count_either_way_are_not_scored(read):
    tasks = read(*({"question": Q, "choices": TREES, "answer": n} for n in (1, 2)))
    with pytest.raises(InputError, match="from 0 or from 1"):
        resolve_metric(None, tasks).check(tasks[0])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (None, "no 'question', only input.*--columns question=input"),
        ("input=question", "no field of a task. Put our name first"),
        ("question=inptu", "no 'inptu'.*Did you mean 'input'"),
        ("question", "must name 'question' once"),
    ],
)
def test_a_wrong_mapping_is_refused_with_the_right_one(read, columns, message):
    with pytest.raises(InputError, match=message):
        read({"input": Q}, columns=columns)


def test_a_table_with_no_header_is_read_by_position(tmp_path):
    (tmp_path / "t.csv").write_text(f"{Q},fern,oak,moss,B\n")
    assert [*read_tasks(tmp_path / "t.csv", "question=1,choices=2+3+4,answer=5")] == [LETTERED]


def test_parquet(tmp_path):
    table = pyarrow.table({"Question": [Q], "choices": [TREES], "answer_index": [1]})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet")
    assert [*read_tasks(tmp_path / "t.parquet")] == [LETTERED]


def test_a_workbook_s_cells_read_as_they_are_shown(tmp_path):
    rows = [["Week 3"], [], ["Question", "Answer"], ["a", 5.0], [], ["b", 0.1 + 0.2], ["c", True]]
    tasks = read_tasks(workbook(tmp_path / "t.xlsx", notes=[["Read me"]], tasks=rows))
    assert [task.answer for task in tasks] == ["5", "0.3", "true"]


def test_a_workbook_with_two_sheets_of_tasks_needs_a_choice(tmp_path):
    path = workbook(tmp_path / "t.xlsx", one=[["question"], ["a"]], two=[["question"], ["b"]])
    with pytest.raises(InputError, match="several sheets: one, two"):
        list(read_tasks(path))
    assert [task.question for task in read_tasks(path, "rows=Two")] == ["b"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("question\nWhy?")
    with pytest.raises(InputError, match=f"{name} is not a whole"):
        list(read_tasks(tmp_path / name))


def test_the_commands_take_columns(cli, tmp_path):
    (tmp_path / "t.csv").write_text("input,target\n2 + 2?,4\n")
    (tmp_path / "g.py").write_text(
        "from topoloom import Graph\ng = Graph()\ng.finish(g.call('a', lambda _: 'It is $4.00'))"
    )
    options = "t.csv", "--graph", "g.py:g", "--columns", "question=input,answer=target"
    code, out, _ = cli("score", *options)
    assert code == 0 and "100.0" in out and "number, since 1 of 1 answers are numbers" in out
    assert cli("batch", *options, "--out", "results.jsonl")[0] == 0
    assert "would overwrite" in cli("batch", *options, "--out", "t.csv")[2]
