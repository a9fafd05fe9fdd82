"""No request may get a 500, hang, or end the server. `--hypothesis-profile long` searches for longer."""

import json
import unicodedata

import pytest
import schemathesis
import yaml
from hypothesis import given
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, status_code_conformance
from typer.testing import CliRunner

from tests.app.running import QUICK, Server
from tests.helpers import CART, EVERY_FUNCTION, SLIDER
from ustar.app.cli import app
from ustar.models.errors import InputError
from ustar.models.examples import examples
from ustar.models.problem import build_problem, read_problem

schemathesis.serializer.alias("application/zip", "application/octet-stream")


def test_schemathesis_finds_no_failure(backend, local):
    with Server(backend, "--no-worker") as server:
        client = server.client
        client.post("/v1/policies/corridor/versions", content=local.slider())
        job = client.post(f"/v1/jobs/{server.submit(SLIDER, **QUICK)}/cancel").json()
        real = {
            "ref": "corridor@1",
            "name": "corridor",
            "version": "1",
            "job_id": job["id"],
            "problem_id": job["problem"],
        }
        config = schemathesis.Config.from_dict({"generation": {"allow-x00": True}})
        schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json(), config=config)
        operations = [result.ok() for result in schema.get_all_operations()]
        assert len(operations) > 30
        for operation in operations:
            cases = st.one_of(
                [
                    operation.as_strategy(generation_mode=mode)
                    for mode in schemathesis.GenerationMode
                    if mode.is_positive or operation.body
                ]
            )

            @given(cases, st.booleans())
            def ask(case, is_real):
                case.path_parameters = {
                    key: real.get(key, value) if is_real else value
                    for key, value in (case.path_parameters or {}).items()
                }
                checks = [schemathesis.checks.not_a_server_error, content_type_conformance, status_code_conformance]
                case.call_and_validate(server.url, checks=checks, timeout=60, proxies={"http": None})

            ask()
        assert client.get("/readyz").is_success


_WORDS = [
    *"qvft()[],+-*/^@<>=.'\" \n",
    "**",
    "<=",
    "1e308",
    "0",
    "-1",
    "inf",
    "pi",
    "other.",
    " and ",
    "not ",
    "θ",
    "\0",
    "\ud800",
]
_WORDS += [f"{name}(" for name in ("where", "interp", "norm", "sum", "clip", "min", "sqrt", "atan2", "log")]
_MARKS = [*_WORDS, ": ", "- ", "\n  ", "{", "}", "&a ", "*a", "!!", "<<: ", "? ", "---\n", "null", "~", "\t", "#", "\\"]


@st.composite
def _mutated(draw, text, words):
    for _ in range(draw(st.integers(1, 3))):
        at, cut = draw(st.integers(0, len(text))), draw(st.sampled_from([0, 0, 1, 3, 20]))
        text = text[:at] + "".join(draw(st.lists(st.sampled_from(words), max_size=3))) + text[at + cut :]
    return text


def _is_read_or_refused(read, source):
    try:
        return json.dumps(read(source).document, ensure_ascii=False, allow_nan=False).encode()
    except InputError as error:
        return str(error).encode()


@given(
    st.lists(
        st.one_of(_mutated(EVERY_FUNCTION, _WORDS), st.lists(st.sampled_from(_WORDS)).map("".join)),
        min_size=10,
        max_size=10,
    )
)
def test_any_expression_is_read_or_refused(expressions):
    for expression, key in zip(
        expressions, ["running_cost", "running_cost", "horizon", "constraints", "terminal_cost"] * 2, strict=True
    ):
        assert _is_read_or_refused(build_problem, CART | {key: [expression] if key == "constraints" else expression})


@pytest.mark.parametrize("name", ["corridor", "docking", "dubins", "merton", "rooms"])
@given(data=st.data())
def test_any_damaged_file_is_read_or_refused(name, data):
    for _ in range(4):
        assert _is_read_or_refused(
            read_problem, data.draw(_mutated(examples()[name], _MARKS)).encode(errors="surrogatepass")
        )


_CLEAN = """name: régulateur
states: [θ]
controls: [é]
constants: {k: 1500, h: 0.5}
dynamics: {θ: é}
running_cost: k*θ^2 + h*é^2
horizon: 2
start: {mean: 1}
"""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + _CLEAN.encode(),
        _CLEAN.replace("\n", "\r\n").encode(),
        _CLEAN.encode("utf-16"),
        unicodedata.normalize("NFD", _CLEAN).encode(),
        _CLEAN.replace("1500", "1.5E+3").replace("0.5", ".5").replace(": 2", ": +2.").encode(),
        b"\xef\xbb\xbf" + json.dumps(yaml.safe_load(_CLEAN), indent="\t").encode(),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_result(local, saved, tmp_path):
    def result(content):
        stored = local.client.post("/v1/problems", content=content).json()
        (tmp_path / "p.yaml").write_bytes(content)
        checked = CliRunner().invoke(app, ["check", str(tmp_path / "p.yaml"), "--json"], env={"USTAR_URL": local.url})
        assert json.loads(checked.stdout) == stored
        run = local.client.post(f"/v1/problems/{stored['id']}/simulate", json={"controls": [[1]]}).json()
        return [stored[key] for key in ("name", "x", "u", "horizon")], run["cost"]

    assert result(saved) == result(_CLEAN.encode())
