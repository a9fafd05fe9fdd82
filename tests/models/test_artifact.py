import io
import json
import zipfile

import numpy as np
import pytest

from tests.helpers import cases, example, faults, last_policy
from ustar.models.policy import artifact

ORIGIN = artifact.Origin(solver="neural-hjb", options={"steps": 3}, seed=7)


@pytest.fixture(scope="module")
def policy():
    return last_policy(example("docking"), "neural-hjb", steps=3)


def rewritten(stored, change):
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["manifest.json"] = json.dumps(json.loads(files["manifest.json"]) | change)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_reloaded_policy_answers_to_the_last_bit(policy):
    stored = artifact.save(policy, ORIGIN)
    loaded, manifest = artifact.load(rewritten(stored, {}))
    asked = cases(1.3, np.random.default_rng(0).normal(size=(20, 4)), [1, 2, 1.5])
    for before, after in zip(policy.control(asked, 0.02), loaded.control(asked, 0.02), strict=True):
        assert np.array_equal(before, after)
    assert (manifest.seed, manifest.options, manifest.problem) == (7, {"steps": 3}, policy.problem.document)
    assert artifact.save(loaded, ORIGIN) == stored


def test_damage_is_refused(policy):
    stored = artifact.save(policy, ORIGIN)
    middle = len(stored) // 2
    for broken in (b"", stored[:middle], stored[:middle] + b"12345678" + stored[middle + 8 :]):
        assert "not a whole policy file" in faults(lambda broken=broken: artifact.load(broken))[0].detail
    assert faults(lambda: artifact.load(rewritten(stored, {"hold": 1.0})))[0].pointer == "/checksum"
    assert faults(lambda: artifact.load(rewritten(stored, {"format": 2})))[0].pointer == "/format"


def test_no_tensor_of_the_wrong_shape_reaches_a_kernel(policy, monkeypatch):
    sound = policy.tensors
    for name, tensor in sound.items():
        for wrong in (tensor[None], *[tensor[..., :-1], np.full_like(tensor, np.nan)] * bool(tensor.size)):
            monkeypatch.setattr(policy, "tensors", sound | {name: np.ascontiguousarray(wrong)})
            assert faults(lambda: artifact.load(artifact.save(policy, ORIGIN)))[0].pointer.startswith("/tensors/")
