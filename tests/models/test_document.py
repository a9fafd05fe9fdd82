import json
import time

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import faults
from ustar.models import limits
from ustar.models.document import read_document
from ustar.models.errors import InputError
from ustar.models.examples import examples
from ustar.models.problem import read_problem


def test_plain_scalars_follow_yaml_1_2():
    found = read_document("[1e6, 010, .5, on, no, y, true, ~, '3', -.inf, 1e999, 1:30]")
    assert found == [1e6, 10, 0.5, "on", "no", "y", True, None, "3", "-inf", "1e999", "1:30"]


def test_keys_are_always_text():
    assert read_document("{true: 1, 2: 3, null: 4}") == {"true": 1, "2": 3, "null": 4}


def test_aliases_and_merges():
    found = read_document("a: &shared {size: 2, range: [0, 1]}\nb: {<<: *shared, size: 3}")
    assert found["b"] == {"size": 3, "range": [0, 1]}


@pytest.mark.parametrize("text", ["a: {b: 1, c: 2, b: 3}", '{"a": {"b": 1, "b": 3}}'])
def test_a_repeated_key_is_named(text):
    (fault,) = faults(lambda: read_document(text))
    assert fault.pointer == "/a/b"
    assert "repeated" in fault.detail


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a: 1\nb: [1,\nc: }", "line 3"),
        ("a: !!python/object/apply:os.getcwd []", "tags are not allowed"),
        ("a: &x [*x]", "no finished anchor"),
        ("a: 1\n---\nb: 2", "second document"),
        ("a:\n\tb: 1", "a tab"),
        ("```yaml\na: 1\n```", "Markdown fence"),
        ("? [a]\n: 1", "plain text"),
        ("name: caf\xe9 noir".encode("cp1252"), "UTF-8"),
        ('{"a": "\\ud800"}', "surrogate"),
    ],
)
def test_bad_text_names_its_cause(source, cause):
    assert cause in faults(lambda: read_document(source))[0].detail


def _laughs(leaf):
    levels = [f"a{k}: &a{k} [{', '.join([f'*a{k - 1}'] * 9)}]" for k in range(1, 12)]
    return "\n".join([f"a0: &a0 {leaf}", *levels])


@pytest.mark.parametrize(
    "text",
    [_laughs("1"), _laughs("x" * 100_000), "[" * 100_000, "- " * 100_000, "#" * (limits.DOCUMENT_BYTES + 1)],
    ids=["aliases", "aliased text", "brackets", "dashes", "size"],
)
def test_input_past_a_limit_is_refused(text):
    began = time.process_time()
    detail = faults(lambda: read_document(text))[0].detail
    assert "limit" in detail or "deep" in detail
    assert time.process_time() - began < 20  # unbounded, the aliases alone would take hours


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"---\n{text}\n...\n".encode(),
        lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode("utf-8-sig"),
    ],
)
def test_a_file_means_the_same_however_it_is_saved(save):
    text = examples()["docking"]
    assert read_problem(save(text)).id == read_problem(text).id


_TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=5)
_DATA = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**15), 10**15)
    | st.floats(allow_nan=False, allow_infinity=False)
    | _TEXT,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(_TEXT.filter(lambda key: key != "<<"), inner, max_size=3)
    ),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None)
@given(_DATA)
def test_json_reads_back_unchanged(data):
    assert read_document(json.dumps(data)) == data


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("q: v", "q: w", 10),
        ("- v", "- 7v", 5),
        ("[-1, 1]", "[1, -1]", 8),
        ("horizon: 1", "horizon: 1\nhorizon: 2", 13),
        ("  v: f\n", "", 9),
        ("v: f", "v: f: g", 11),
        ("horizon: 1", "", None),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_fault_has_its_line(old, new, line, newline):
    text = "# a cart\n\nstates:\n  - q\n  - v\ncontrols:\n  - name: f\n    bounds: [-1, 1]\n"
    text += "dynamics:\n  q: v\n  v: f\nhorizon: 1\nstart: {mean: 0}\n"
    with pytest.raises(InputError) as caught:
        read_problem(text.replace(old, new).replace("\n", newline))
    assert caught.value.faults[0].line == line
