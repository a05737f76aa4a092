import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topoloom.errors import InputError
from topoloom.evaluation.task_files import json_rows
from topoloom.evaluation.tasks import Task, read_tasks

CLEAN = [
    Task(id="1", question="What is 2, plus 3?", answer="5"),
    Task(id="2", question="Price of a café au lait?", answer="1.50"),
]
CSV = 'question,answer\n"What is 2, plus 3?",5\nPrice of a café au lait?,1.50\n'
FIRST = '{"question": "What is 2, plus 3?", "answer": 5}'
SECOND = '{"question": "Price of a café au lait?", "answer": 1.50}'


def table(delimiter):
    return CSV.replace(",", delimiter).replace(f"2{delimiter} plus", "2, plus")


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_tasks(tmp_path / name))

    return read


SAME = {
    "clean.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": table(";").replace('"', ""),
    "tabs.csv": table("\t"),
    "tabs.txt": table("\t"),
    "headers.CSV": CSV.replace("question,answer", " Question , ANSWER "),
    "title.csv": "Questions, week 3\n,\n\n" + CSV,
    "title-like-a-header.csv": "Question, week 3\n,\n" + CSV,
    "title-of-one-word.csv": "QUESTION\n" + table(";"),
    "separate-accents.csv": CSV.replace("é", "e\u0301"),
    "separator-hint.csv": "sep=;\n" + table(";"),
    "empty-rows.csv": CSV.replace("\n", "\n\n,\n"),
    "empty-columns.csv": CSV.replace("\n", ",,\n"),
    "joined.csv": CSV.replace(",5\n", ",5\n\ufeffquestion,answer\n"),
    "markdown.txt": table("|").replace("answer\n", "answer\n:---|---\n"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "clean.jsonl": f"{FIRST}\n{SECOND}",
    "windows.jsonl": f"\ufeff{FIRST}\r\n\r\n{SECOND}\r\n",
    "empty-rows.jsonl": f'{FIRST}\n{{}}\n{{"question": "", "answer": null}}\n{SECOND}',
    "keys.jsonl": f"{FIRST}\n{SECOND}".replace('"question"', '"Question "'),
    "other-keys.jsonl": f"{FIRST}\n{SECOND}".replace("{", '{"question_type": [1], "idx": 7, '),
    "array.jsonl": f"[{FIRST}, {SECOND}]",
    "array.json": f"[\n  {FIRST},\n  {SECOND},\n]\n",
    "indented.json": f"{FIRST}\n{SECOND}".replace("{", "{\n"),
    "wrapped.json": f'{{"version": 2, "data": [{FIRST}, {SECOND}]}}',
    "no-suffix": f"{FIRST}\n{SECOND}",
    "packed.jsonl.gz": gzip.compress(f"{FIRST}\n{SECOND}".encode()),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, name):
    assert read(name, SAME[name]) == CLEAN


REFUSED = {
    "slip.csv": ("Title\nqestion,answer\na,b\n", "line 2: unknown column 'qestion'. Did you mean"),
    "slip.jsonl": (f'{FIRST}\n{{"question": "q", "anwser": 1}}', "line 2: .*mean 'answer'"),
    "no-header.csv": ("What is 2 + 3?,5\n", "no header with a column named 'question'"),
    "comma.csv": (CSV.replace('"', ""), "line 2: 3 cells, but the header has 2"),
    "open-quote.csv": (CSV + '"Why,1\nHow,2\n', "line 4: cannot read this row"),
    "after-break.csv": ('id,question\na,"x\ny"\nb,\n', "line 4: this task has no 'question'"),
    "twins.csv": ("question,Question\na,b\n", "line 1: 'question' appears twice"),
    "same-id.csv": ("id,question\na,x\na,y\n", "line 3: an earlier task has the id 'a'"),
    "choices.csv": ('question,choices\nq,"a, b"\n', "line 2: cannot tell the choices apart"),
    "many.csv": ("question,choices\nq," + "|".join("x" * 27), "line 2: choices: .* at most 26"),
    "cut.jsonl": (f"{FIRST}\n\n{SECOND[:20]}", "line 3: not valid JSON"),
    "cut.json": (f"[\n{FIRST},\n{SECOND}", "line 3: the array has no closing"),
    "inner.json": (f'[\n{FIRST},\n{{"question":\n oops}}\n]', "line 4: not valid JSON"),
    "fenced.jsonl": (f"```json\n{FIRST}\n```", "line 1: not valid JSON .* near '```json'"),
    "two-lists.json": (f'{{"a": [{FIRST}], "b": [{SECOND}]}}', "several keys: a, b.*rows=a"),
    "strings.json": ('[\n"Why?"]', "line 2: a task is an object"),
    "answers.jsonl": ('{"question": "q", "answer": [1, 2]}', "line 1: 'answer' holds several"),
    "deep.jsonl": ('{"question": ' + "[" * 100_000, "line 1: nested too deeply"),
    "surrogate.jsonl": ('{"question": "\\ud800"}', "line 1: .*half of a character"),
    "empty.csv": ("\n", "holds no tasks"),
    "header.csv": ("question\n", "holds no tasks"),
    "latin.csv": (CSV.encode("cp1252"), "not UTF-8"),
    "wide.csv": (CSV.encode("utf-16"), "not UTF-8"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-9], "not a whole gzip file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_ambiguous_file_is_refused_with_its_name_line_and_cause(read, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*none\.csv"):
        list(read_tasks(tmp_path / "none.csv"))


def test_in_one_column_a_comma_belongs_to_the_question(read):
    tasks = read("t.csv", 'question\nWell, why?\n"So, how?"\n')
    assert [task.question for task in tasks] == ["Well, why?", "So, how?"]


@pytest.mark.parametrize("cell", ["red | blue", '"[""red"", ""blue""]"', '"red\r\nblue"'])
def test_choices_in_a_cell(read, cell):
    [task] = read("t.csv", f"question,choices\nThe sky?,{cell}\n")
    assert task.prompt == "The sky?\n\nA. red\nB. blue"


def test_json_values_become_text_as_typed(read):
    [task] = read(
        "t.jsonl",
        '{"id": 12345678901234567890123, "question": "q", "answer": false, "split": "Test.", '
        '"context": ["one", "two"], "choices": {"A": 0, "B": 1e3}}',
    )
    assert task == Task(
        id="12345678901234567890123",
        question="q",
        answer="false",
        split="test",
        context="one\n\ntwo",
        choices=("0", "1e3"),
    )


@pytest.mark.parametrize(("written", "answer"), [("0", "0"), ("null", None), ("NaN", None)])
def test_zero_is_an_answer_and_a_missing_value_is_not(read, written, answer):
    assert read("t.jsonl", f'{{"question": "q", "answer": {written}}}')[0].answer == answer


def test_a_long_context_fits_in_a_cell(read):
    assert len(read("t.csv", "question,context\nq," + "x" * 500_000)[0].context) == 500_000


def test_a_row_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_ROW_CHARACTERS", 30)
    with pytest.raises(InputError, match="line 1: longer than 30 characters"):
        read("t.jsonl", FIRST)
    with pytest.raises(InputError, match="line 2: longer than 30 characters"):
        read("t.json", f"[\n{FIRST}]")


def test_tasks_come_before_the_rest_of_the_file_is_parsed(tmp_path):
    (tmp_path / "t.jsonl").write_text(f"{FIRST}\nbroken")
    assert next(read_tasks(tmp_path / "t.jsonl")) == CLEAN[0]


texts = st.text(",;\t|\"'\n\\ {}[]=éa1", max_size=12).map(lambda text: f"<{text}>")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_every_format(tmp_path_factory, pairs, delimiter):
    folder = tmp_path_factory.mktemp("formats")
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter).writerows([("question", "answer"), *pairs])
    objects = [{"question": question, "answer": answer} for question, answer in pairs]
    for name, text in {
        "t.csv": sheet.getvalue(),
        "t.json": json.dumps(objects, indent=1),
        "t.jsonl": "\n".join(map(json.dumps, objects)),
    }.items():
        (folder / name).write_bytes(text.encode())
        assert [(task.question, task.answer) for task in read_tasks(folder / name)] == pairs


pieces = st.sampled_from([*',;\t"\n[]{}:1\x00\ufeff ', "question", '"question"', "choices", "null"])


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.lists(pieces, max_size=14).map("".join), st.sampled_from(["t.csv", "t.json", "t"]))
def test_any_file_gives_tasks_or_an_error_that_names_it(tmp_path_factory, text, name):
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(text.encode())
    try:
        assert all(task.question for task in read_tasks(path))
    except InputError as error:
        assert str(path) in str(error)
