"""The stored form of a policy: a zip of manifest.json and tensors.safetensors, with nothing executable in it."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import Field, JsonValue

from ustar.models import limits
from ustar.models.errors import InputError, show, unknown, within
from ustar.models.policy.policy import LAWS, GuardedPlant, Policy
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import build_problem
from ustar.models.validation import Record

FORMAT = 1
_MANIFEST, _TENSORS = "manifest.json", "tensors.safetensors"
_LIBRARIES = ("ustar", "casadi", "numba", "numpy", "torch")


class Origin(Record):
    """How a policy came to be."""

    solver: str
    options: dict[str, JsonValue]
    seed: int
    training: dict[str, JsonValue] = Field(default_factory=dict)
    verdict: dict[str, JsonValue] | None = None


class Manifest(Origin):
    format: Literal[1]
    problem: dict[str, Any]
    kind: str
    hold: float = Field(gt=0)
    span: float = Field(gt=0)
    shock: list[float]
    libraries: dict[str, str]
    checksum: str


def _checksum(fields: dict[str, Any], tensors: bytes) -> str:
    text = json.dumps({key: value for key, value in fields.items() if key != "checksum"}, sort_keys=True)
    return hashlib.sha256(text.encode() + tensors).hexdigest()


def save(policy: Policy, origin: Origin) -> bytes:
    tensors = safetensors.numpy.save(policy.tensors)
    fields = {
        "format": FORMAT,
        **origin.model_dump(include=set(Origin.model_fields)),
        "problem": policy.problem.document,
        "kind": policy.kind,
        "hold": policy.hold,
        "span": policy.span,
        "shock": policy.problem.shock.tolist(),
        "libraries": {name: version(name) for name in _LIBRARIES},
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        manifest = json.dumps(fields | {"checksum": _checksum(fields, tensors)}, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(_MANIFEST), manifest)
        archive.writestr(zipfile.ZipInfo(_TENSORS), tensors)
    return buffer.getvalue()


def read_manifest(artifact: bytes) -> Manifest:
    """The manifest of an artifact that is whole. Raises `InputError`."""
    return _open(artifact)[0]


def load(artifact: bytes) -> tuple[Policy, Manifest]:
    """Check an artifact and compile its policy. Raises `InputError`."""
    manifest, packed = _open(artifact)
    if manifest.kind not in LAWS:
        raise InputError.at("/kind", unknown("kind of policy", manifest.kind, LAWS))
    try:
        tensors = safetensors.numpy.load(packed)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError.at("/tensors", f"the tensors cannot be read: {error}") from None
    if any(array.dtype != np.float64 for array in tensors.values()):
        raise InputError.at("/tensors", "expected 64-bit floats")
    with within("/problem"):
        problem = build_problem(manifest.problem)
    shock = Tensors({"shock": np.array(manifest.shock)}).take("shock", len(problem.shock))
    plant = GuardedPlant(replace(problem, shock=shock))
    return Policy(plant, manifest.kind, tensors, manifest.hold, manifest.span), manifest


def _open(artifact: bytes) -> tuple[Manifest, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(artifact)) as archive:
            for name, most in ((_MANIFEST, 8 * limits.DOCUMENT_BYTES), (_TENSORS, limits.ARTIFACT_BYTES)):
                entry = archive.getinfo(name)
                if entry.file_size > most or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError(f"{name} is oddly compressed, or larger than the limit of {most:,} bytes")
            text, tensors = (archive.open(name).read(limits.ARTIFACT_BYTES) for name in (_MANIFEST, _TENSORS))
        fields = dict(json.loads(text))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError.at("", f"this is not a whole policy file: {error}") from None
    if fields.get("format") != FORMAT:
        raise InputError.at("/format", f"found format {show(fields.get('format'))}; this release reads {FORMAT}")
    if fields.get("checksum") != _checksum(fields, tensors):
        raise InputError.at("/checksum", "the checksum does not match; the file is damaged or was edited")
    return Manifest.read(fields), tensors
