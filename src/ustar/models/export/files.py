"""The exported files: a header, the policy, and a program that checks it."""

import io
import re
import unicodedata
import zipfile
from importlib.resources import files
from string import Template

import numpy as np

from ustar.models.errors import InputError, show
from ustar.models.export.unit import Unit, initialiser
from ustar.models.export.values import Value, constant
from ustar.models.export.vectors import TOLERANCE, draw_vectors
from ustar.models.policy import controller
from ustar.models.policy.policy import Policy
from ustar.models.requests.control import HOLD_FACTOR
from ustar.models.requests.rows import time_slack

# As in Python, the first of two numbers stands unless the second beats it, which decides what becomes of NaN.
_HELPERS = {"power_2": "static inline double power_2(double a) { return a * a; }"} | {
    f"{name}_{kind}": f"static inline {kind} {name}_{kind}({kind} a, {kind} b) {{ return b {sign} a ? b : a; }}"
    for name, sign in (("least", "<"), ("most", ">"))
    for kind in ("long", "double")
}


def prefix_for(name: str) -> str:
    """A C identifier that resembles a policy's name."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    words = "_".join(re.findall("[a-z0-9]+", plain))[:24]
    return words if words[:1].isalpha() and words not in ("math", "float", "stdio") else f"policy_{words}".rstrip("_")


def _string(text: str) -> str:
    """A string literal in which nothing can end it, or begin a comment, an escape or a trigraph."""
    return (
        '"'
        + "".join(c if re.fullmatch(r"[\w .,@\[\]-]", c, re.ASCII) else f"\\{ord(c):03o}" for c in _bytes(text))
        + '"'
    )


def _bytes(text: str) -> str:
    return text.encode().decode("latin-1")


def export_c(policy: Policy, source: str, checksum: str, prefix: str | None = None) -> dict[str, str]:
    """Each file's name and text. `source` names the policy, and every public name begins with `prefix`."""
    prefix = prefix_for(source.partition("@")[0]) if prefix is None else prefix
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,39}", prefix):
        raise InputError.at("/query/prefix", f"found {show(prefix)}; expected a C identifier of up to 40 characters")
    problem, unit, vectors = policy.problem, Unit(policy.code), draw_vectors(policy)
    states, controls, parameters = (len(problem.names[key]) for key in ("x", "u", "parameters"))
    arguments = [
        unit.fixed("the", policy.controller),
        unit.fixed("the_trust", policy.trust),
        Value("t"),
        Value("x", shape=(states,), is_const=True),
        Value("parameters", shape=(parameters,), is_const=True),
        Value("hold"),
        *(Value(name, shape=(None,)) for name in ("u", "doubts", "work->numbers")),
    ]
    uses = {
        "answer": unit.call(controller.answer, arguments)[0].code.removesuffix(".part0"),
        "defaults": unit.fixed("the_defaults", problem.default_parameters).code,
        "idle": unit.fixed("the_idle", np.tile(problem.layout.idle_control, problem.layout.agents)).code,
    }
    definitions = unit.needed_by(" ".join(uses.values()))
    fields = uses | {
        "definitions": definitions,
        "helpers": "\n".join(text for name, text in _HELPERS.items() if f"{name}(" in definitions),
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "source": _string(source),
        "checksum": _string(checksum),
        "x_names": ", ".join(map(_string, problem.x_names)),
        "u_names": ", ".join(map(_string, problem.u_names)),
        "parameter_names": ", ".join(map(_string, problem.names["parameters"])),
        "vectors": initialiser(vectors.rows),
        "usual": initialiser(vectors.usual),
    }
    numbers = {
        "states": states,
        "controls": controls,
        "parameters": parameters,
        "scratch": policy.scratch,
        "horizon": problem.horizon,
        "slack": time_slack(problem),
        "hold": policy.hold,
        "shortest": policy.hold / HOLD_FACTOR,
        "longest": policy.hold * HOLD_FACTOR,
        "cases": len(vectors.rows),
        "tolerance": TOLERANCE,
        **{status: number for number, status in enumerate(controller.STATUSES)},
    }
    fields |= {key: constant(number).code for key, number in numbers.items()}
    templates = sorted(files(__package__).joinpath("templates").iterdir(), key=str)
    return {t.name.replace("policy", prefix): Template(t.read_text("utf-8")).substitute(fields) for t in templates}


def zipped(texts: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in texts.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED, 1)
    return buffer.getvalue()
