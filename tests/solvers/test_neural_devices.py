"""The GPU's path. Without a GPU, its parts are checked on the CPU, and on torch's meta device, which holds no data."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.helpers import CART, DEVICES, EVERY_FUNCTION, FLEET, SLIDER, problem, set_up
from ustar.solvers.neural_hjb.fused import as_module
from ustar.solvers.neural_hjb.graphs import Graph
from ustar.solvers.neural_hjb.replay import Replayed

CROWD = FLEET | {
    "agents": {"count": 15, "constants": {"goal": list(range(15))}},
    "start": {"mean": [[0, k, 0] for k in range(15)], "std": 0.1},
    "constraints": ["x >= -3"],
}
KINDS = {
    "a search, noise and a long hold": (CART | {"running_cost": "q^2 + f^4", "noise": {"v": 0.1}, "hold": 0.5}, {}),
    "a crowd": (CROWD, {}),
    "paper": (SLIDER, {"preset": "paper"}),
    "steered noise": (SLIDER | {"noise": {"x": "u"}}, {}),
    "stops": (
        FLEET | {"horizon": "infinite", "stop": [{"when": "hypot(x - other.x, y - other.y) < 0.1", "cost": 9}]},
        {},
    ),
}


class OnTheDevice(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        tensors = [leaf for leaf in tree_leaves([args, kwargs, result]) if isinstance(leaf, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.dim() for tensor in tensors), function
        return result


def gradients(method):
    def function(*batch):
        return torch.autograd.grad(method.loss(*batch)[0], list(method.value.parameters()), materialize_grads=True)

    return function


def test_fused_operations_agree_with_machine_code():
    equations = problem(CART, running_cost=EVERY_FUNCTION).equations
    graph = Graph([equations.symbols.x], [equations.symbols.u], [equations.running_cost, equations.dynamics])
    x, u, *seeds = (
        torch.tensor(np.random.default_rng(0).normal(size=size)) for size in ((40, 2), (1, 1), (40, 1), (40, 2))
    )
    for one, arguments in ((graph.forward, (x, u)), (graph.reverse, (x, u, *seeds))):
        traced = torch.compile(as_module(one.program), fullgraph=True, dynamic=False, backend="eager")
        torch.testing.assert_close(list(traced(*arguments)), one(*arguments))


@pytest.mark.parametrize("kind", KINDS)
def test_no_step_reads_from_the_host_or_waits_for_the_device(kind, monkeypatch):
    def strictly(self, batch):
        given = [torch.as_tensor(part).to("meta") for part in batch]
        with OnTheDevice():
            return self._function(*given)

    # Shapes do not depend on the count of steps, and the meta device is slow.
    for name in ("iterated._STEPS", "paper._STEPS", "base.LEAST_STEPS"):
        monkeypatch.setattr(f"ustar.solvers.neural_hjb.{name}", 2)
    monkeypatch.setattr(Replayed, "__call__", strictly)
    document, options = KINDS[kind]
    built = problem(document)
    training = set_up(built, "meta", **options)
    found = Replayed(gradients(training.method), training.device)(training.method.draw(0.5))
    assert [part.shape for part in found] == [weights.shape for weights in training.method.value.parameters()]


@pytest.mark.parametrize("device", DEVICES[1:])
@pytest.mark.parametrize("kind", KINDS)
def test_a_replayed_step_agrees_with_the_cpu(kind, device):
    document, options = KINDS[kind]
    ours, theirs = (set_up(problem(document), where, **options) for where in (device, "cpu"))
    ours.method.value.load_state_dict(theirs.method.value.state_dict())
    steps = [(Replayed(gradients(one.method), one.device), one.method) for one in (ours, theirs)]
    for fraction in (0.1, 0.5, 0.9):
        found, expected = (torch.cat([part.flatten().cpu() for part in step(m.draw(fraction))]) for step, m in steps)
        assert (found - expected).norm() < 1e-2 * expected.norm()
