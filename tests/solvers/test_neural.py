import casadi as ca
import numpy as np
import pytest
import torch

from tests.helpers import CART, cases, example, last_policy, problem
from ustar.models.compiled.native import Native
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.simulation import Conditions
from ustar.solvers import scenarios
from ustar.solvers.interface import Resources
from ustar.solvers.neural_hjb import graphs
from ustar.solvers.neural_hjb.base import find_base
from ustar.solvers.neural_hjb.corrected import CorrectedMethod
from ustar.solvers.neural_hjb.options import NeuralOptions, recipe
from ustar.solvers.neural_hjb.paper import PaperMethod
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.trajectory.planner import Planner
from ustar.solvers.trajectory.tracking import origin_of

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"))]
EVERY_FUNCTION = (
    "sin(q)*cos(v) + tan(q/9) + asin(tanh(q)/2) + acos(tanh(v)/2) + atan(q) + atan2(q, v) + sinh(q)/cosh(v) + exp(q)"
    " + log(1 + f^2) + sqrt(2 + q^2)^1.5 + 2^v + abs(q)*sign(v) + min(q, v) + max(q, f) + 1/(3 + v^2) - q"
    " + where(q > 0 and v <= 0 or not f == 1, sqrt(abs(q)), 2*v) + where(q > 9, sqrt(q - 9), q != v)"
)


def method_for(built, preset, **options):
    torch.manual_seed(0)
    plant, random = GuardedPlant(built), np.random.default_rng(0)
    chosen = recipe(built, NeuralOptions(preset=preset, batch=8, **options))
    if preset == "paper":
        return PaperMethod(plant, chosen, random, CPU)
    method = CorrectedMethod(plant, chosen, find_base(built, random, Resources()), random, CPU)
    torch.nn.init.normal_(method.value.output, std=0.1)
    return method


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


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("name", ["corridor", "docking"])
def test_what_is_served_is_what_was_trained(name, preset):
    built, random = example(name), np.random.default_rng(1)
    method, plant = method_for(built, preset), GuardedPlant(built)
    begun = scenarios.starts(plant, random, 10)._replace(t=np.full(10, 0.3712))
    t, x, parameters = (torch.tensor(part, requires_grad=True) for part in (begun.t[:1], begun.x, begun.parameters))
    value, gradient, ageing = method.value(t, x[None], parameters)
    by_t, by_x = torch.autograd.grad(value.sum(), [t, x])
    close = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(gradient[0], by_x, **close)
    torch.testing.assert_close(method.value.costates(t, parameters)(0, x), by_x, **close)
    torch.testing.assert_close(ageing.sum(), by_t[0], **close)

    served = Policy(plant, "neural", method.value.tensors() | method.damping(), built.hold, built.horizon).control(
        begun, built.hold
    )
    assert served.value == pytest.approx(value[0].detach().numpy(), rel=1e-4, abs=1e-3)
    minimiser = -by_x if name == "corridor" else (-by_x[:, 2:] / (0.4 * parameters[:, 2:].detach())).clamp(-3, 3)
    assert served.u == pytest.approx(minimiser.numpy(), rel=1e-4, abs=1e-4)


def test_the_paper_preset_is_the_papers_recipe():
    method = method_for(example("corridor"), "paper")
    chosen = recipe(example("corridor"), NeuralOptions(preset="paper"))
    assert (chosen.width, chosen.steps, chosen.batch, chosen.residual_weight) == (32, 1800, 1024, 0.02)
    assert [method.learning_rate(step / 1800) for step in (599, 600, 1200)] == pytest.approx([0.01, 0.001, 0.0001])
    value, s = method.value, torch.tensor([0.1, -0.2, 0.3, 0.4, 0.5])
    opening, residual = value.layers

    def sigma(z):
        return torch.log(z.exp() + (-z).exp())

    a = sigma(opening.weight[:, :5] @ s + opening.bias)
    expected = value.output @ (a + sigma(residual(a))) + (value.bowl @ s).square().sum() / 2
    found = value(s[4:].double(), s[None, None, :4].double(), torch.empty(1, 0).double())[0]
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("weight", ["residual_weight", "terminal_value_weight", "terminal_gradient_weight"])
def test_each_penalty_is_in_the_loss(preset, weight):
    without, with_it = (method_for(problem(), preset, **{weight: beta}).loss(0.0)[0].item() for beta in (0, 1))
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


def test_the_same_seed_gives_the_same_policy():
    first, again, other = (
        last_policy(problem(BOUNDED), "neural-hjb", steps=5, seed=seed).tensors["first"] for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).any()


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
