"""The GPU's path. Without a GPU, its parts are checked on the CPU, and on torch's meta device, which holds no data."""

import ctypes
import subprocess
from unittest.mock import Mock

import casadi as ca
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.app.backends import program
from tests.helpers import CART, DEVICES, EVERY_FUNCTION, FLEET, SLIDER, problem, set_up
from ustar.models.compiled.program import flatten
from ustar.solvers.neural_hjb import cuda_kernel
from ustar.solvers.neural_hjb.bundles import WIDTH, bundle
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

PRELUDE = """
#include <math.h>
#include <pthread.h>
#include <thread>
#include <vector>
#define __global__
#define __shared__
#define __launch_bounds__(threads)
#define __syncthreads() pthread_barrier_wait(&barrier)
pthread_barrier_t barrier;
thread_local struct { int x, y; } blockIdx, gridDim, threadIdx;
double shared[48 * 128];
"""
LAUNCHER = f"""
extern "C" void launch(int blocks, int bytes, Launch *given) {{
    const int rows = {cuda_kernel.ROWS}, count = rows * {WIDTH};
    pthread_barrier_init(&barrier, 0, count);
    std::vector<std::thread> threads;
    for (int k = 0; k < count; k++) threads.emplace_back([=] {{
        gridDim.x = blocks, threadIdx = {{k % rows, k / rows}};
        for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) interpret(*given);
    }});
    for (auto &thread : threads) thread.join();
}}"""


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


@pytest.fixture(scope="module")
def launch_on_the_cpu(tmp_path_factory):
    """The kernel's text, built by the C++ compiler, with a real thread for each of a block's."""
    path = tmp_path_factory.mktemp("kernel") / "kernel.so"
    text = PRELUDE + cuda_kernel.SOURCE + LAUNCHER
    command = [program("g++", "g++"), "-shared", "-fPIC", "-pthread", "-xc++", "-", "-o", path]
    subprocess.run(command, input=text.encode(), check=True)
    return ctypes.CDLL(path).launch


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shared_bytes", [48 * 1024, 0])
def test_the_kernel_agrees_with_machine_code(device, shared_bytes, request, monkeypatch):
    monkeypatch.setattr(cuda_kernel, "_SHARED_BYTES", shared_bytes)
    monkeypatch.setattr(cuda_kernel, "_MOST_BLOCKS", 2)
    if device == "cpu":
        monkeypatch.setattr(cuda_kernel, "_launcher", lambda _: request.getfixturevalue("launch_on_the_cpu"))
    equations = problem(CART, running_cost=EVERY_FUNCTION).equations
    sparse = ca.vertcat(0, equations.dynamics)
    graph = Graph([equations.symbols.x], [equations.symbols.u], [equations.running_cost, sparse])
    x, u, *seeds = (
        torch.tensor(np.random.default_rng(0).normal(size=size)) for size in ((70, 2), (1, 1), (70, 1), (70, 3))
    )
    for one, arguments in ((graph.forward, (x, u)), (graph.reverse, (x, u, *seeds))):
        expected = one(*arguments)
        one._native = cuda_kernel.CudaKernel(one.program, torch.device("cpu"))
        torch.testing.assert_close(one(*(part.to(device) for part in arguments)), expected, check_device=False)


@given(st.integers(0, 2**32))
def test_bundles_give_the_same_result_in_any_order(seed):
    random, x = np.random.default_rng(seed), ca.SX.sym("x", 40)
    nodes = [*ca.vertsplit(x), ca.SX(0.5)]
    for a, b in random.random((600, 2)):
        first, second = nodes[int(a * len(nodes))], nodes[int(b * len(nodes))]
        nodes.append(first + second if a < b else first - second)
    results = ca.vcat(nodes[::3])
    table, count = bundle(flatten([x], [results]))
    point, slots, found = random.normal(size=40), np.full(count, np.nan), np.full(results.numel(), np.nan)
    for operation, slot, a, b in np.concatenate([random.permutation(one) for one in table]):
        if operation == ca.OP_OUTPUT:
            found[b] = slots[slot]
        elif operation == ca.OP_INPUT:
            slots[slot] = point[b]
        elif operation == ca.OP_CONST:
            slots[slot] = np.array([a, b]).view(float)[0]
        elif operation >= 0:
            sign = {ca.OP_ADD: (1, 1), ca.OP_TWICE: (1, 1), ca.OP_SUB: (1, -1), ca.OP_NEG: (-1, 0)}[operation]
            slots[slot] = slots[[a, b]] @ sign
    np.testing.assert_allclose(found, ca.Function("f", [x], [results])(point).full().ravel(), atol=1e-12)
    assert count < len(nodes) / 2
    assert len(table) < len(nodes) / 8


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
    monkeypatch.setattr("ustar.solvers.neural_hjb.graphs.CudaKernel", Mock())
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
