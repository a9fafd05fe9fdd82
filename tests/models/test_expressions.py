import math

import casadi as ca
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import faults, problem, rates
from ustar.models.compiled.native import Native
from ustar.models.compiled.program import degree
from ustar.models.errors import InputError
from ustar.models.smoothing import smoothed

A, B, V = 0.3, -1.7, np.array([1.0, -2.0, 0.5])
M = np.array([[1.0, 2, 3], [4, 5, 6]])
BASE = {
    "states": ["a", "b", {"name": "v", "size": 3}],
    "controls": ["u"],
    "constants": {"M": M.tolist(), "xs": [0, 1, 3], "ys": [0, 2, -2]},
    "dynamics": {"a": 0, "b": 0, "v": 0},
    "horizon": 1,
    "start": {"mean": [A, B, *V.tolist()]},
}


def value_of(text):
    return rates(problem(BASE, running_cost=text), 0.25, [A, B, *V], [2.0])[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *[
            (f"{name}(a)", getattr(math, name)(A))
            for name in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "sqrt"]
        ],
        ("-b^2", -(B**2)),
        ("2*b**2", 2 * B**2),
        ("2^3^2", 512),
        ("2^-a*3", 3 * 2**-A),
        ("a^b", A**B),
        ("a - b - 1", A - B - 1),
        ("a/b/2", A / B / 2),
        ("t*pi + u", math.pi / 4 + 2),
        ("1_000 + 1.5e-1 + .5 + 2.", 1002.65),
        ("a − b×2", A - 2 * B),
        ("abs(b) + sign(b) + sign(a - a)", 0.7),
        ("atan2(a, b)", math.atan2(A, B)),
        ("min(a, b, 0) + max(a, b, -inf)", A + B),
        ("clip(b, -1, 1)", -1),
        ("hypot(a, b, 2)", math.hypot(A, B, 2)),
        ("where(a > b, 1, 2) + where(a, 10, 20)", 11),
        ("where(b > 0, sqrt(b), 7)", 7),
        ("(b < a < 1) + 2*(b < a < 0) + 4*(a == 0.3) + 8*(a != 0.3) + 16*(a <= 0.3) + 32*(a >= 1)", 21),
        ("not a > 1 and b < 0", 1),
        ("a > 1 and b > 1 or b < 0", 1),
        ("not (a or b)", 0),
        ("sum(v^2) + norm(v) + sum(a)", V @ V + np.linalg.norm(V) + A),
        ("v[0] + v[-1] + M[1][2] + M[0, 1] + sum(v[1:])", 1.5 + 6 + 2 - 1.5),
        ("(M @ v)[1] + v @ v + sum([1, 2] @ M)", (M @ V)[1] + V @ V + (M[0] + 2 * M[1]).sum()),
        ("sum(M[:, 1]) + (M @ [[1], [0], [1]])[1, 0]", 17),
        ("sum(max(v, 0)*[a, b, 1])", A + 0.5),
        ("sum(interp(2*v + a, xs, ys)) + interp(9, xs, ys)", np.interp(2 * V + A, [0, 1, 3], [0, 2, -2]).sum() - 2),
    ],
)
def test_value(text, expected):
    assert value_of(text) == pytest.approx(expected, rel=1e-14)


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("a + xss[0]", 5, "did you mean 'xs'"),
        ("1 + sine(a)", 5, "did you mean 'sin'"),
        ("sum(v + [1, 2])", 7, "a vector of 3 and a vector of 2"),
        ("v @ M", 3, "shapes do not match"),
        ("v[3]", 2, "expected 0 to 2"),
        ("v[a]", 3, "may not use"),
        ("a[0]", 2, "a scalar"),
        ("max(v)", 1, "at least 2"),
        ("2a", 2, "expected an operator"),
        ("(a + 1", 7, "close column 1"),
        ("a +", 4, "found the end"),
        ("a = 1", 3, "=="),
        ("a²", 2, "^"),
        ("1 + 10^400", 7, "overflows"),
        ("1e999", 1, "overflows"),
        ("a*sqrt(-1)", 3, "not a number"),
        ("interp(a, ys, xs)", 1, "increasing"),
        ("other.a", 1, "needs agents"),
        ("__import__('os').system('true')", 12, "no meaning"),
        ("a.__class__", 2, "expected an operator"),
        ("(" * 60 + "a" + ")" * 60, 51, "nested"),
        ("-" * 5000 + "a", 51, "nested"),
    ],
)
def test_fault_has_field_and_column(text, column, cause):
    (fault,) = faults(lambda: problem(BASE, running_cost=text))
    assert (fault.pointer, fault.column) == ("/running_cost", column)
    assert cause in fault.detail
    assert f"column {column}" in fault.detail


@pytest.mark.parametrize(
    "name", ["E", "I", "e", "gamma", "lambda", "in", "on", "no", "y", "θ", "sum", "None", "e\u0301"]
)
def test_any_other_name_is_the_users(name):
    built = problem(states=[name], dynamics={name: f"sum(3*{name})"}, terminal_cost=0)
    assert rates(built, 0, [2], [0])[0] == [6]


def test_a_long_sum_and_a_long_chain_of_lets_do_not_nest():
    lets = {f"c{k}": f"(c{k - 1} + c{k - 1})/2" for k in range(3000, 0, -1)} | {"c0": " + ".join(["x"] * 3000)}
    assert rates(problem(let=lets, running_cost="c3000"), 0, [1], [0])[1] == 3000


def test_expansion_is_limited():
    big = {"states": [{"name": "x", "size": 200}], "constants": {"A": np.ones((200, 200)).tolist()}, "terminal_cost": 0}
    lets = {f"y{k}": f"A @ y{k - 1}" for k in range(1, 50)} | {"y0": "x"}
    assert "300,000 operations" in faults(lambda: problem(**big, let=lets))[0].detail
    assert "100,000 tokens" in faults(lambda: problem(running_cost="+".join(["x"] * 60_000)))[0].detail


_TREES = st.recursive(
    st.sampled_from(["a", "b", "2", "0.5"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from([" + ", " - ", "*", "/"]), inner).map("".join),
        inner.map(lambda text: f"({text})^2"),
        inner.map(lambda text: f"-{text}"),
        inner.map(lambda text: f"tanh({text})"),
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(_TREES)
def test_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text.replace("^", "**"), {"a": A, "b": B, "tanh": math.tanh})  # noqa: S307
    except ZeroDivisionError:
        return
    assert value_of(text) == pytest.approx(expected, rel=1e-9, abs=1e-12)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"abvM1.,:()[]+-*/^@<=", "not ", " and ", "min", "sum", "other", "inf"]), max_size=9))
def test_any_text_is_a_problem_or_a_fault(pieces):
    try:
        built = problem(BASE, terminal_cost="".join(pieces))
    except InputError as error:
        pointers = {fault.pointer for fault in error.faults}
    else:
        pointers = {"/terminal_cost"}
        assert built.equations.terminal_cost.shape == (1, 1)
    assert pointers == {"/terminal_cost"}


@pytest.mark.parametrize(
    ("text", "slope"), [("norm([a, b])*a", 0), ("where(a > 1, sqrt(a - 1), 2*a)", 2), ("where(a != 0, 1/a, a)", 1)]
)
def test_slopes_are_finite_at_zero_and_beside_an_unused_branch(text, slope):
    equations = problem(BASE, terminal_cost=text).equations
    x = equations.symbols.x
    (found,) = Native.of([x], [ca.gradient(equations.terminal_cost, x)], is_derivative=True)(np.zeros(5))
    assert found[0].tolist() == [slope, 0, 0, 0, 0]


def test_smoothing_touches_only_the_band_around_a_jump():
    equations = smoothed(problem(terminal_cost="where(x > 1, 5 + sqrt(x - 1), 0) + where(x < -1, 2, 0)"), ca.SX(0.1))
    (found,) = Native.of([equations.symbols.x], [equations.terminal_cost])([-1.06, -1, -0.94, 0.99, 2])
    assert found.ravel() == pytest.approx([2, 1, 0, 0, 6])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a*u/3 + 1", 1),
        ("exp(a)*(u - 1)^2", 2),
        ("u^4", 4),
        ("abs(u)", math.inf),
        ("where(u > 0, u, 0)", math.inf),
        ("where(a > 0, u, 0)", 1),
    ],
)
def test_degree(text, expected):
    equations = problem(BASE, running_cost=text).equations
    assert degree(equations.running_cost, equations.symbols.u) == expected
