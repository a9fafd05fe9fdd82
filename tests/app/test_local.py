import numpy as np
import pytest

import ustar


def test_a_downloaded_version_answers_as_the_server_does(local, tmp_path):
    (tmp_path / "docking.zip").write_bytes(local.docking())
    policy, x = ustar.load(tmp_path / "docking.zip"), np.random.default_rng(0).normal(size=(50, 4))
    query = {"t": 1, "x": x.tolist(), "parameters": {"mass": 2}, "budget_ms": 0}
    served, answer = (
        local.client.post("/v1/policies/docking@1/control", json=query).json(),
        policy.control(**query | {"x": x}),
    )
    assert [answer.u.tolist(), answer.value.tolist(), answer.status] == [
        served[key] for key in ("u", "value", "status")
    ]
    run = policy.simulate(x=x[0], shocks=[{"t": 1, "dx": np.ones(4)}])
    request = {"x": x[0].tolist(), "shocks": [{"t": 1, "dx": [1] * 4}]}
    assert run["cost"] == local.client.post("/v1/policies/docking@1/simulate", json=request).json()["cost"]
    assert [path.name for path in policy.export(tmp_path / "c")] == ["docking.c", "docking.h", "docking_test.c"]


def test_it_refines_and_refuses(local):
    policy = ustar.load(local.slider())
    answer = policy.control(np.float32(0.25), (1,))
    assert ([*answer.u, answer.value], answer.status) == (pytest.approx([-1, 1], rel=1e-4), "trusted")
    assert policy.control(0.25, [100], budget_ms=5000).status == "refined"
    for t, x, cause in ((0, np.array([np.nan]), "/x/0"), (2, [1], "/t"), (0, np.ones(2), "expected 1 numbers")):
        with pytest.raises(ValueError, match=cause):
            policy.control(t, x)
