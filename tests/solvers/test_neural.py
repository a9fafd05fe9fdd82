import casadi as ca
import numpy as np
import pytest
import torch

from tests.helpers import CART, DEVICES, EVERY_FUNCTION, FLEET, cases, example, last_policy, problem, set_up, solved
from ustar.models.compiled.native import Native
from ustar.models.policy.controller import TRUSTED
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.neural_hjb import graphs
from ustar.solvers.neural_hjb.network import Network
from ustar.solvers.neural_hjb.options import NeuralOptions, recipe
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.outcomes import draw_cases, fine_conditions
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of


def test_machine_code_agrees_with_casadi():
    equations = problem(CART, running_cost=EVERY_FUNCTION).equations
    z, cost = ca.vertcat(equations.symbols.x, equations.symbols.u), equations.running_cost
    rows = np.random.default_rng(0).normal(size=(50, 3))
    assert Native.of([z], [cost])(rows)[0] == pytest.approx(ca.Function("f", [z], [cost])(rows.T).full().T, rel=1e-13)


@pytest.mark.parametrize("device", DEVICES)
def test_a_graphs_gradient_against_finite_differences(device):
    equations = problem(CART, running_cost=EVERY_FUNCTION).equations
    graph = graphs.Graph([equations.symbols.x], [equations.symbols.u], [equations.running_cost, equations.dynamics])
    x = torch.tensor(np.random.default_rng(0).normal(size=(6, 2)), requires_grad=True, device=device)
    assert torch.autograd.gradcheck(lambda x: graph(x, x.new_full((1, 1), 0.4)), x)


@pytest.mark.parametrize("log_cosh", [False, True])
def test_the_networks_reverse_pass_against_finite_differences(log_cosh):
    torch.manual_seed(0)
    network = Network(3, 4, 2, log_cosh).double()
    torch.nn.init.normal_(network.output)
    inputs = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda s, *_: network.bind()(s), (inputs, *network.parameters()))


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, options) for name in ("corridor", "docking") for options in ({}, {"preset": "paper"})), ("fleet", {})],
)
def test_what_is_served_is_what_was_trained(name, options):
    built, random = problem(FLEET) if name == "fleet" else example(name), np.random.default_rng(1)
    training = set_up(built, **options)
    method, begun = training.method, scenarios.starts(training.plant, random, 10)._replace(t=np.full(10, 0.3712))
    begun.x[0, 2] += 4 * np.pi * (name == "fleet")
    t, x, parameters = (torch.tensor(part, requires_grad=True) for part in (begun.t[:1], begun.x, begun.parameters))
    value, gradient, ageing = method.value(t, x[None], parameters)
    by_t, by_x = torch.autograd.grad(value.sum(), [t, x])
    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(gradient[0], by_x, **close)
    torch.testing.assert_close(method.value.costates(t, parameters)(0, x), by_x, **close)
    torch.testing.assert_close(ageing.sum(), by_t[0], **close)

    served = training.policy().control(begun, built.hold)
    assert served.value == pytest.approx(value[0].detach().numpy(), rel=1e-4, abs=1e-3)
    if name == "fleet":
        (by_x, by_y, by_a), heading = by_x.view(10, 5, 3).unbind(2), x.detach()[:, 2::3]
        minimiser = torch.stack([by_x * heading.cos() + by_y * heading.sin(), by_a], 2).flatten(1) / -2
    else:
        minimiser = -by_x if name == "corridor" else (-by_x[:, 2:] / (0.4 * parameters[:, 2:].detach())).clamp(-3, 3)
    assert served.u == pytest.approx(minimiser.numpy(), rel=1e-4, abs=1e-4)


def test_the_paper_preset_is_the_papers_recipe():
    method = set_up(example("corridor"), preset="paper").method
    chosen = recipe(example("corridor"), NeuralOptions(preset="paper"), "cpu")
    assert (chosen.width, chosen.steps, chosen.batch, chosen.residual_weight) == (32, 1800, 1024, 0.02)
    assert [method.learning_rate(step / 1800) for step in (599, 600, 1200)] == pytest.approx([0.01, 0.001, 0.0001])
    value, s = method.value, torch.tensor([0.1, -0.2, 0.3, 0.4, 0.5])
    opening, residual = value.learned.own.layers

    def sigma(z):
        return torch.log(z.exp() + (-z).exp())

    a = sigma(opening.weight[:, :5] @ s + opening.bias)
    expected = value.learned.own.output @ (a + sigma(residual(a))) + (value.bowl @ s).square().sum() / 2
    found = value(s[4:].double(), s[None, None, :4].double(), torch.empty(1, 0).double())[0]
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("weight", ["residual_weight", "terminal_value_weight", "terminal_gradient_weight"])
def test_each_penalty_is_in_the_loss(preset, weight):
    methods = [set_up(problem(), preset=preset, **{weight: beta}).method for beta in (0, 1)]
    for method in methods:
        method.value.learned.own.output.data.fill_(0.1)
    without, with_it = (method.loss(*map(torch.as_tensor, method.draw(0.0)))[0].item() for method in methods)
    assert with_it > without + 1e-3


def test_the_paper_preset_learns_the_closed_form():
    policy = last_policy(problem(), "neural-hjb", preset="paper", steps=150, batch=64, learning_rate=0.03)
    assert policy.simulate(cases(0, [1]), Conditions(0.005, 0.005)).cost[0] == pytest.approx(0.8, rel=0.03)


BOUNDED = CART | {"controls": [{"name": "f", "bounds": [-1, 1]}]}
PROBLEMS = {
    "parameters and bounds": BOUNDED
    | {"parameters": [{"name": "m", "range": [0.5, 3]}], "dynamics": {"q": "v", "v": "f/m"}},
    "a control that enters oddly": BOUNDED
    | {"dynamics": {"q": "v", "v": "2*sin(f) - q^3"}, "running_cost": "q^2 + f^4"},
    "a hold as long as the loop's time constant": CART | {"running_cost": "100*q^2 + 0.01*f^2", "hold": 0.15},
    "no control cost": BOUNDED | {"running_cost": "q^2 + 0.1*v^2"},
    "fuel": BOUNDED | {"running_cost": "abs(f)", "terminal_cost": "10*(q^2 + v^2)"},
    "a stiff actuator": CART
    | {
        "states": ["q", "v", "a"],
        "dynamics": {"q": "v", "v": "a - q^3", "a": "(f - a)/0.01"},
        "start": {"mean": [-1, 0, 0], "std": 0.3},
    },
    "millimetres, far away, and a discount": CART
    | {
        "dynamics": {"q": "v", "v": "f - 1e-3*v*abs(v)"},
        "running_cost": "(q - 1e6)^2 + 0.1*f^2",
        "discount": 0.5,
        "start": {"mean": [999_000, 0], "std": 500},
    },
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PROBLEMS)
def test_training_comes_close_to_the_open_loop_optimum(name, device):
    built, random = problem(PROBLEMS[name]), np.random.default_rng(5)
    policy = last_policy(built, "neural-hjb", device, steps=250, batch=64)
    begun, planner = scenarios.starts(policy.plant, random, 12), Planner.of(built, built.horizon, 100)
    optimum = np.mean([planner.best(origin_of(begun, row), 3, random).cost for row in range(12)])
    assert policy.simulate(begun, Conditions(policy.hold, built.step)).cost.mean() == pytest.approx(optimum, rel=0.03)


def test_a_learning_rate_that_is_far_too_high_is_backed_off():
    policy = last_policy(example("quadcopter"), "neural-hjb", steps=60, batch=32, learning_rate=5)
    assert policy.simulate(scenarios.nominal(policy.problem), Conditions(0.005, 0.005)).cost[0] < 2 * 2175


@pytest.mark.parametrize("changes", [BOUNDED, BOUNDED | {"horizon": "infinite"}, FLEET])
def test_the_same_seed_gives_the_same_policy(changes):
    first, again, other = (
        last_policy(problem(changes), "neural-hjb", steps=5, batch=8, seed=seed).tensors["own_first"]
        for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("horizon", [2, "infinite"])
def test_units_change_nothing(horizon):
    def control(length, cost):
        built = problem(
            CART,
            controls=[{"name": "f", "bounds": [-2 * length, 2 * length]}],
            dynamics={"q": "v", "v": f"f - {length}*sin(q/{length})"},
            running_cost=f"{cost / length**2}*(q^2 + 0.1*f^2)",
            start={"mean": [length, 0], "std": [0.5 * length, 0]},
            horizon=horizon,
        )
        policy = last_policy(built, "neural-hjb", steps=100, batch=32, width=16, layers=1)
        return policy.control(cases(0, length * np.array([[0.3, 0.1], [0.1, -0.2], [-0.2, 0]])), policy.hold).u / length

    assert control(1000, 1e6) == pytest.approx(control(1, 1), abs=0.05)


def test_the_value_of_a_trusted_state_is_the_cost_that_follows():
    policy, _ = solved(problem(PROBLEMS["parameters and bounds"]), "neural-hjb", steps=300, batch=48)
    starts, shocks, _ = draw_cases(policy, np.random.default_rng(0), 100, 100)
    for group in (starts, shocks):
        answers, costs = policy.control(group, policy.hold), policy.simulate(group, fine_conditions(policy, 0)).cost
        errors = (np.abs(answers.value - costs) / np.maximum(costs, 0.05))[answers.status == TRUSTED]
        assert len(errors) > 50
        assert np.quantile(errors, 0.9) < 0.05


def test_soap_solves_a_rotated_ill_conditioned_problem_that_adam_does_not():
    def final_loss(optimiser_class):
        torch.manual_seed(0)
        mixing = torch.linalg.qr(torch.randn(8, 8))[0] * torch.logspace(0, -2, 8)
        weights = torch.nn.Parameter(torch.randn(4, 8))
        optimiser = optimiser_class([weights], lr=0.05)
        for step in range(300):
            optimiser.param_groups[0]["lr"] = 0.05 * (1 - step / 300)
            optimiser.zero_grad()
            (weights @ mixing).square().sum().backward()
            optimiser.step()
        return weights.square().sum().item()

    assert final_loss(Soap) < 0.1 * final_loss(torch.optim.Adam)
