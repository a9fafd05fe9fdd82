import casadi as ca
import numpy as np
import pytest

from ustar.models.compiled import native
from ustar.models.compiled.native import Native


@pytest.mark.parametrize("optimise_up_to", [0, 30_000])
def test_a_program_of_many_blocks_and_repeated_results_matches_its_closed_form(optimise_up_to, monkeypatch):
    monkeypatch.setattr(native, "_OPTIMISE_UP_TO", optimise_up_to)
    monkeypatch.setattr(native.objects, "find", lambda _: None)
    native._slot.cache_clear()
    x, at = ca.SX.sym("x", 30), np.random.default_rng(0).normal(size=30)
    function = Native.of([x], [*ca.hessian(ca.log(1 + ca.sumsqr(x)), x), ca.vertcat(x[3], 7, 0, x[3], 7)], True)
    hessian, gradient, rest = (result[0] for result in function(at))
    total = 1 + at @ at
    assert function.operations > 1500
    np.testing.assert_allclose(hessian.reshape(30, 30), 2 * np.eye(30) / total - 4 * np.outer(at, at) / total**2)
    np.testing.assert_allclose(gradient, 2 * at / total)
    assert rest.tolist() == [at[3], 7, 0, at[3], 7]
