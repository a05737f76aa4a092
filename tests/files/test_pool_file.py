import traceback

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topoloom.errors import InputError
from topoloom.workers.pool_file import KEYS, load_pool

POOL = """\
[[workers]]
name = "deep"
model = "openai:large"
price = [1.25, 10]
max_output_tokens = 512
capabilities = ["math", "image"]
fallback = "fast"

[[workers]]
name = "fast"
model = "openai:small"
base_url = "http://127.0.0.1:1/v1"
api_key_env = "HOUSE_API_KEY"
rate_limit = 2.5
settings = { temperature = 0.2 }
"""
SECRET = "gsk_Zq81hT0xWm44LpA9vNc27RbY"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "pool.toml").write_bytes(text.encode())
        return load_pool(tmp_path / "pool.toml")

    return load


SAME = {
    "clean": POOL,
    "bom and crlf": "\ufeff" + POOL.replace("\n", "\r\n"),
    "capitals": POOL.replace("workers", "Workers").replace("name", "Name"),
    "hyphens and spaces": POOL.replace("rate_l", "rate-l").replace("base_url", '"base url"'),
    "quoted numbers": POOL.replace("512", '"512"').replace("1.25", '"1.25"'),
    "decimal point": POOL.replace("512", "512.0"),
    "padded text": POOL.replace('"fast"', '" fast "'),
    "list as text": POOL.replace('["math", "image"]', '"math, image"'),
    "version": "format_version = 1\n" + POOL,
}


@pytest.mark.parametrize("variant", SAME)
def test_a_pool_as_people_type_it(load, variant):
    deep, fast = load(SAME[variant])
    assert (deep.name, deep.model, deep.price) == ("deep", "openai:large", (1.25, 10))
    assert (deep.max_output_tokens, deep.capabilities) == (512, ("math", "image"))
    assert deep.fallback is fast
    assert (fast.name, fast.rate_limit, fast.settings) == ("fast", 2.5, {"temperature": 0.2})
    assert (fast.base_url, fast.api_key_env) == ("http://127.0.0.1:1/v1", "HOUSE_API_KEY")


def test_a_name_is_the_same_however_its_accents_were_saved(load):
    deep, fast = load(POOL.replace('"fast"', '"caf\xe9"', 1).replace('"fast"', '"cafe\u0301"'))
    assert (fast.name, deep.fallback) == ("caf\xe9", fast)


REFUSED = [
    (POOL.replace("rate_limit", "rate_limt"), "line 9: .*'rate_limt'. Did you mean 'rate_limit'"),
    (POOL + "temperature = 1", "line 9: .*in settings = { temperature"),
    (POOL.replace("workers", "worker"), "Did you mean 'workers'"),
    (POOL.replace('name = "fast"', 'name = "deep"'), "line 9: An earlier worker is named 'deep'"),
    (POOL.replace('fallback = "fast"', 'fallback = "fsat"'), "line 1: .*Did you mean 'fast'"),
    (POOL + 'fallback = "deep"', "line 9: .*circle: deep -> fast -> deep"),
    (POOL.replace('model = "openai:small"', ""), "line 9: It has no 'model'"),
    (POOL.replace('"openai:small"', "5"), "line 9: 'model' is not text"),
    (POOL.replace('"openai:small"', "openai:small"), "not valid TOML: .*line 11"),
    (f"```toml\n{POOL}```", "line 1.*code fence"),
    (POOL.replace("name = ", "name =\xa0"), "line 2.*no-break spaces"),
    (POOL.replace("[1.25, 10]", "1.25"), r"line 1: .*\(input, output\)"),
    (POOL.replace("2.5", '"2,5"'), "line 9: .*rate_limit='2,5'"),
    (POOL + 'legacy_max_tokens = "false"', "neither true nor false"),
    (POOL + 'Name = "other"', "'name' appears twice"),
    ('name = "a"\nmodel = "openai:b"', r"Put \[\[workers\]\] above it"),
    ('[workers]\nname = "a"', "double brackets"),
    ("", "No workers"),
    ("format_version = 2\n" + POOL, "format_version 2"),
    ("workers = " + "[" * 5_000, "not valid TOML"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_mistake_is_refused_with_its_place_and_cause(load, text, message):
    with pytest.raises(InputError, match=f"pool.toml.*{message}"):
        load(text)


@pytest.mark.parametrize(
    "text",
    [
        f'{POOL}api_key = "{SECRET}"',
        f'{POOL}API-Key = "{SECRET}"',
        f'OPENAI_API_KEY = "{SECRET}"\n{POOL}',
        POOL.replace("HOUSE_API_KEY", SECRET),
        POOL.replace("temperature = 0.2", f'api_key = "{SECRET}"'),
        POOL.replace("temperature = 0.2", f'default_headers.Authorization = "Bearer {SECRET}"'),
        POOL.replace("//127", f"//me:{SECRET}@127"),
        POOL.replace("/v1", f"/v1?api-key={SECRET}"),
    ],
    ids=range(8),
)
def test_a_key_in_the_file_is_refused_and_not_repeated(load, text):
    with pytest.raises(InputError, match=r"environment variable.*api_key_env") as caught:
        load(text)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


values = st.sampled_from(
    ['"a"', '""', "0", "-1", "nan", "true", "[]", '[1, "x"]', "{}", "12:00:00"]
)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from([k for k in KEYS if k != "tools"]), values, max_size=2))
def test_any_value_gives_a_worker_or_an_error_that_names_the_file(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "pool.toml"
    table = {"name": '"a"', "model": '"openai:b"', **changes}
    path.write_text("[[workers]]\n" + "\n".join(f"{k} = {v}" for k, v in table.items()))
    try:
        assert [worker.name for worker in load_pool(path)] == ["a"]
    except InputError as error:
        assert str(path) in str(error)
