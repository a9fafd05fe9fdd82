import math

import numpy as np
import pytest

from tests.helpers import SLIDER, example, faults, problem, rates
from ustar.models.examples import examples
from ustar.models.problem import build_problem, read_problem

TWO = {"count": 2, "constants": {"goal": [1, -1]}}


@pytest.mark.parametrize("name", examples())
def test_an_example_is_valid_and_survives_storage(name):
    built = example(name)
    assert built.file.name == name
    assert build_problem(built.document).id == built.id


@pytest.mark.parametrize(
    ("changes", "pointer", "cause"),
    [
        ({"runing_cost": 1}, "/runing_cost", "did you mean 'running_cost'"),
        ({"controls": [{"name": "u", "bound": [0, 1]}]}, "/controls/0/bound", "did you mean 'bounds'"),
        ({"horizon": None}, "/horizon", "required"),
        ({"horizon": -1}, "/horizon", "positive"),
        ({"horizon": "x"}, "/horizon", "a state"),
        ({"hold": 2}, "/hold", "at most the horizon"),
        ({"discount": -1}, "/discount", "0 or more"),
        ({"name": "a/b"}, "/name", "letters"),
        ({"states": "x"}, "/states", "a list"),
        ({"states": ["x", "y"]}, "/dynamics", "'y' has no derivative"),
        ({"states": ["x", "t"]}, "/states/1", "belongs to the language"),
        ({"states": [{"name": "x", "periodic": True}]}, "/states/0/range", "needs a range"),
        ({"states": [{"name": "x", "size": 10**9}]}, "/states/0/size", "limit"),
        ({"states": [{"name": "x", "size": 100}], "agents": {"count": 100}}, "/states", "limit"),
        ({"constants": {"x": 1}}, "/constants/x", "already used at /states/0"),
        ({"constants": {"A": [[1, 2], [3]]}}, "/constants/A", "a vector of 1"),
        ({"constants": {"k": True}}, "/constants/k", "found true"),
        ({"controls": [{"name": "u", "bounds": [1, -1]}]}, "/controls/0/bounds", "reversed"),
        ({"controls": [{"name": "u", "bounds": [1, 2, 3]}]}, "/controls/0/bounds", "[low, high]"),
        ({"controls": [{"name": "u", "bounds": [0, 1], "values": [0]}]}, "/controls/0", "both"),
        ({"parameters": [{"name": "p", "range": [0, 1], "default": 2}]}, "/parameters/0/default", "0 to 1"),
        ({"let": {"a": "1 + b", "b": "c", "c": "2*a"}}, "/let/a", "a -> b -> c -> a"),
        ({"let": {"unused": "nothing"}}, "/let/unused", "unknown name"),
        ({"dynamics": {"x": "u", "z": 0}}, "/dynamics/z", "unknown state"),
        ({"dynamics": {"x": "[u, u]"}}, "/dynamics/x", "a vector of 2"),
        ({"dynamics": {"x": "u + 1/(x - 1)"}}, "/dynamics/x", "not finite"),
        ({"noise": {"x": "sqrt(-x)"}}, "/noise/x", "not finite"),
        ({"let": {"e": "2*u"}, "terminal_cost": "x + e"}, "/terminal_cost", "column 5: 'e' involves a control"),
        ({"constraints": ["x == 1"]}, "/constraints/0", "a >= b"),
        ({"constraints": ["u <= 1"]}, "/constraints/0", "a control"),
        ({"pair_cost": "x"}, "/pair_cost", "agents"),
        ({"agents": TWO, "running_cost": "other.x"}, "/running_cost", "pair_cost"),
        ({"agents": TWO, "pair_cost": "other.u"}, "/pair_cost", "unknown state or constant"),
        ({"agents": TWO | {"count": 3}}, "/agents/constants/goal", "3 agents"),
        ({"start": {"mean": [1, 2]}}, "/start/mean", "each of the 1"),
        ({"start": {"low": 1, "high": 0}}, "/start/low", "reversed"),
        ({"start": {"mean": 0, "high": 0}}, "/start", "{mean, std}"),
        ({"start": None}, "/start", "range"),
        ({"shock": {"std": -1}}, "/shock/std", "0 or more"),
    ],
)
def test_fault(changes, pointer, cause):
    fault = faults(lambda: problem(**changes))[0]
    assert fault.pointer == pointer
    assert cause in fault.detail


def test_independent_faults_come_together():
    found = faults(lambda: problem(dynamics={"x": "w"}, running_cost="(", terminal_cost="u"))
    assert [fault.pointer for fault in found] == ["/dynamics/x", "/running_cost", "/terminal_cost"]


def test_commas_in_a_flow_mapping_get_a_hint():
    text = "{states: [x], controls: [u], horizon: 1, start: {mean: 0}, dynamics: {x: u}, stop: [{when: max(x, 0) > 1}]}"
    assert "quotes" in faults(lambda: read_problem(text))[0].detail


def test_numeric_fields_take_constant_expressions_in_any_order():
    built = problem(
        constants={"n": "m + 1", "m": 1, "top": ["pi", "2*n"]},
        states=[{"name": "x", "size": "n", "range": ["-top", "top"]}],
        terminal_cost=0,
        horizon="1e1/n",
        start={"mean": "top/2", "std": ["m", 0]},
    )
    assert built.layout.states.high.tolist() == [math.pi, 4]
    assert (built.horizon, built.start.centre[1], built.x_names) == (5, 2, ["x[0]", "x[1]"])


def test_agents_are_laid_out_one_after_another():
    built = problem(agents={"count": 2, "constants": {"goal": [[1, 2], [3, 4]]}}, running_cost="goal[1]")
    assert built.names == {"x": ["agent0.x", "agent1.x"], "u": ["agent0.u", "agent1.u"], "parameters": []}
    assert rates(built, 0, [0], [0])[1] == 2


def test_hold_and_shock_are_picked_in_the_problems_own_units():
    metres = problem(dynamics={"x": "u - 100*x"})
    millimetres = problem(dynamics={"x": "u - 100*x"}, start={"mean": 1000, "std": 500})
    assert metres.hold == millimetres.hold == 0.002
    assert np.allclose(1000 * metres.shock, millimetres.shock)
    assert problem(horizon=3600).hold == 10


def test_the_id_follows_the_content_and_not_the_name_or_the_order():
    assert build_problem(dict(reversed(SLIDER.items()))).id == problem().id != problem(running_cost="2*u^2").id
