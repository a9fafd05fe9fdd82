import ctypes
import re
import subprocess

import numpy as np
import pytest

from tests.app.backends import program
from tests.helpers import CART, EVERY_FUNCTION, FLEET, SLIDER, cases, example, last_policy, problem, set_up
from ustar.models.compiled.kernel import kernel
from ustar.models.compiled.native import Code
from ustar.models.export.files import export_c, prefix_for
from ustar.models.export.unit import Unit
from ustar.models.export.values import UntranslatableError, Value
from ustar.models.export.vectors import draw_cases
from ustar.models.policy.controller import INFEASIBLE, TRUSTED, UNTRUSTED
from ustar.models.simulation import Cases

STRICT = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wcast-qual", "-Wvla", "-Werror"]
WALLED = CART | {"controls": [{"name": "f", "bounds": [-2, 2]}], "constraints": ["q <= -0.2"]}
JERK = {
    "states": ["q", "v", "a"],
    "dynamics": {"q": "v", "v": "a", "a": "f"},
    "start": {"mean": [-1, 0, 0], "std": 0.3},
}
PENDULUM = {
    "states": [
        {"name": "a", "range": ["-pi", "pi"], "periodic": True},
        {"name": "w", "range": [-6, 6], "reflect": True},
    ],
    "controls": [{"name": "u", "values": [-3, 0, 3]}],
    "dynamics": {"a": "w", "w": "sin(a) + u"},
    "running_cost": "1 - cos(a) + 0.1*w^2",
    "constraints": ["w <= 2"],
    "horizon": "infinite",
    "discount": 1,
    "start": {"mean": 0, "std": 0.5},
}
POLICIES = {
    "a parked barrier": lambda: last_policy(problem(WALLED, **JERK), "lqr"),
    "riccati": lambda: last_policy(example("springs"), "lqr"),
    "plan with a wall": lambda: last_policy(problem(WALLED), "ilqr"),
    "neural with parameters": lambda: set_up(example("docking"), width=12).policy(),
    "neural agents": lambda: set_up(problem(FLEET, constraints=["hypot(x - other.x, y - other.y) >= 0.5"])).policy(),
    "neural with a search": lambda: set_up(
        problem(WALLED, running_cost=f"q^2 + cosh(f) + 1e-3*({EVERY_FUNCTION})")
    ).policy(),
    "neural with a set-point": lambda: last_policy(problem(CART, horizon="infinite"), "neural-hjb", steps=2),
    "the paper's network": lambda: set_up(problem(SLIDER), preset="paper").policy(),
    "train with a finite set": lambda: last_policy(problem(PENDULUM), "ft-dp", nodes=12),
    "train of series": lambda: last_policy(problem(SLIDER), "ft-dp", basis="legendre", nodes=8),
}


class Built:
    def __init__(self, policy, folder, source="p@1"):
        self.policy, self.folder = policy, folder
        for name, text in export_c(policy, source, "0", "p").items():
            (folder / name).write_text(text, "ascii")
        self.gcc("-fPIC", "-c", "p.c")
        self.gcc("-shared", "p.o", "-lm", "-o", "p.so")
        self._control, number = ctypes.CDLL(folder / "p.so").p_control, ctypes.c_double
        self._control.argtypes = [number, *[ctypes.c_void_p] * 2, number, *[ctypes.c_void_p] * 3]

    def gcc(self, *arguments):
        done = subprocess.run(
            [program("gcc", "gcc"), *STRICT, *arguments], cwd=self.folder, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr[:3000]

    def control(self, t, x, parameters, hold):
        """u, the value and the status. The work begins as NaN, and must end within its size."""
        u, work = np.empty(len(self.policy.problem.u_names) + 1), np.full(self.policy.scratch + 64, np.nan)
        given = None if parameters is None else parameters.ctypes.data
        status = self._control(t, x.ctypes.data, given, hold, u.ctypes.data, u[-1:].ctypes.data, work.ctypes.data)
        assert np.isnan(work[-64:]).all()
        return [*u, status]


def trusting(policy):
    """Trusts about half of what `draw_cases` gives."""
    drawn = draw_cases(policy, np.random.default_rng(5), 100)
    points = np.hstack(drawn[1:])
    tensors = {
        "trust_times": np.array([0, policy.span]),
        "trust_centres": np.tile(np.median(points, axis=0), (2, 1)),
        "trust_whitening": np.tile(np.diag(1 / points.std(axis=0)), (2, 1, 1)),
        "trust_limits": np.array([1e9, 1e9, 0.01, 1, 1]),
    }
    doubts = policy.with_trust(tensors).control(drawn, policy.hold).doubts
    tensors["trust_limits"][:2] = [1.01 * np.quantile(column[np.isfinite(column)], 0.8) + 1e-4 for column in doubts.T]
    return policy.with_trust(tensors)


@pytest.mark.parametrize("name", POLICIES)
def test_the_c_answers_as_the_server_does(name, tmp_path):
    policy = trusting(POLICIES[name]())
    built, drawn = Built(policy, tmp_path), draw_cases(policy, np.random.default_rng(1), 300)
    drawn = Cases.join(drawn, drawn.take(slice(6))._replace(x=drawn.x[:6] * 10.0 ** np.arange(1, 300, 50)[:, None]))
    for hold in (policy.hold, 3 * policy.hold):
        answers = policy.control(drawn, hold)
        expected = np.column_stack([answers.u, answers.value, answers.status])
        found = np.array([built.control(*row, hold) for row in zip(*drawn, strict=True)])
        # Rounding may decide a search or a switch the other way.
        assert np.isclose(found, expected, rtol=1e-6, atol=1e-7).all(axis=1).mean() > 0.98
        assert np.isfinite(found).all()
    assert {TRUSTED, UNTRUSTED, *[INFEASIBLE] * policy.problem.has_constraints} == set(answers.status)
    built.gcc("p.o", "p_test.c", "-lm", "-o", "check")
    agreeing, total = map(int, re.findall(r"\d+", subprocess.check_output(tmp_path / "check", text=True)))
    assert agreeing == total > 80
    needed = subprocess.check_output(["nm", "-u", tmp_path / "p.o"], text=True)
    assert not re.search("alloc|free|print", needed)


def test_bad_input_is_flagged_and_gets_the_idle_control(tmp_path):
    policy = last_policy(problem(parameters=[{"name": "p", "range": [1, 3]}], terminal_cost="4*(x - p)^2"), "lqr")
    control, one = Built(policy, tmp_path).control, np.ones(1)
    assert control(0.25, one, None, 0.01)[:2] == pytest.approx([1, 1], rel=1e-4)
    assert control(1 + 1e-9, one, 3 * one, 0.01)[0] == pytest.approx(policy.control(cases(1, [1], [3]), 0.01).u[0, 0])
    for t, x, p, hold in [
        (1.1, 1, 2, 0.01),
        (np.nan, 1, 2, 0.01),
        (0, np.inf, 2, 0.01),
        (0, 1, np.nan, 0.01),
        (0, 1, 2, 0),
    ]:
        assert control(t, x * one, p * one, hold) == [0, 0, -1]


def test_the_check_fails_on_a_wrong_build_and_fast_math_is_refused(tmp_path):
    built = Built(last_policy(problem(), "lqr"), tmp_path)
    with pytest.raises(AssertionError, match="fast-math"):
        built.gcc("-ffast-math", "-c", "p.c")
    (tmp_path / "p.c").write_text((tmp_path / "p.c").read_text().replace("+ feedback", "+ 1.001 * feedback"))
    built.gcc("p.c", "p_test.c", "-lm", "-o", "check")
    assert subprocess.run(tmp_path / "check", capture_output=True, check=False).returncode == 1


def test_names_stay_text(tmp_path):
    source = 'a"*/\\\n#error ??/'
    built = Built(last_policy(problem(states=["θ"], dynamics={"θ": "u"}, terminal_cost="θ^2"), "lqr"), tmp_path, source)
    (tmp_path / "m.c").write_text(
        '#include "p.h"\n#include <stdio.h>\nint main(void) { printf("%s%s", P_STATE_NAMES, P_SOURCE); }\n'
    )
    built.gcc("m.c", "-o", "m")
    assert subprocess.check_output(tmp_path / "m").decode() == "θ" + source
    assert [*map(prefix_for, ("Régulateur-2.b", "2nd", "θ", "math"))] == [
        "regulateur_2_b",
        "policy_2nd",
        "policy",
        "policy_math",
    ]


@kernel
def _endless(x):
    while x > 1:
        x /= 2


def test_a_kernel_outside_the_subset_is_refused():
    with pytest.raises(UntranslatableError, match="while"):
        Unit(Code()).call(_endless, [Value("x")])
