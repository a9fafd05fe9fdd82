"""Least-squares λ-policy iteration: `ft-dp`'s backup improves the policy, and the basis is fitted to its λ-return."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import casadi as ca
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ustar.models.arrays import Floats
from ustar.models.compiled.clock import clock
from ustar.models.compiled.program import flatten
from ustar.models.policy.policy import GuardedPlant, Policy
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem
from ustar.models.problem.equations import column
from ustar.models.trains.train import FunctionTrain
from ustar.models.whole import as_one
from ustar.solvers.ft_dp import recipe
from ustar.solvers.ft_dp.backups import back_up_all
from ustar.solvers.ft_dp.correction import corrected
from ustar.solvers.ft_dp.domain import Domain
from ustar.solvers.ft_dp.level import Iterate, Level
from ustar.solvers.ft_dp.options import TrainOptions
from ustar.solvers.ft_dp.trials import Trials
from ustar.solvers.interface import Progress, Resources, SolverError
from ustar.solvers.pvf.basis import ProtoBasis, build_basis
from ustar.solvers.pvf.lattice import Lattice, without_aims
from ustar.solvers.pvf.options import MOST_NUMBERS, ProtoOptions

_NODES, _FUNCTIONS, _STATES_EACH = {1: 256, 2: 80, 3: 22}, 600, 4
_ROUNDS, _SETTLED, _PRECISION = 150, 1e-3, 0.02
_TRIED_BELOW, _TRIAL_EVERY = 0.02, 8  # the change in V, below which every so many iterates are tried in closed loop
# A fit has ripples. A step must reach past them, and a long trace would build them up where a policy lingers.
_REACH, _TRACE = 0.85, 0.5  # in the basis's shortest half-waves; λ
_TAPER, _ORDER = 3.0, 6
_LEAST_STEPS = 8  # in the time of the discount
_HINT = 10  # steps' costs: the range that the walk's value is scaled to, since its own is far larger
_BIASED = 0.05  # a value this far from the cost of its trials gets a correction
_ITERATING = 0.8  # of the time


def _walk_of(problem: Problem) -> object:
    """All that a random walk depends on, for comparing."""
    whole, layout = as_one(problem), problem.layout
    variables = [*layout.states.variables, *layout.controls.variables]
    limits = [(*one.low, *one.high, one.periodic, one.reflect, str(one.values)) for one in variables]
    # `whole` scales its margins by the start, which may differ.
    margins = column([problem.equations.margins, problem.equations.pair_margins])
    own = [ca.substitute(margins, problem.equations.symbols.constants, ca.SX(row)) for row in layout.constant_rows]
    return limits, flatten(whole[:4], [whole.dynamics, whole.noise]), flatten(list(problem.equations.symbols), own)


def _evaluate(functions: Floats, links: sparse.csr_array, costs: Floats, values: Floats) -> Floats:
    """The least-squares fit to the λ-return, V + (I - λP)⁻¹ (c + PV - V)."""
    traces = splu((sparse.eye_array(len(costs)) - _TRACE * links).tocsc())
    return np.asarray((values + traces.solve(costs + links @ values - values)) @ functions)


def _level(plant: GuardedPlant, domain: Domain, nodes: int, functions: int) -> Level:
    reach = _REACH / functions ** (1 / len(domain.order)) / domain.rate
    step = min(reach, 1 / (_LEAST_STEPS * plant.problem.discount + 1e-300))
    (grid,) = recipe.on_grids(domain, TrainOptions.read({"nodes": nodes, "levels": 1, "step": step}))
    return Level.of(plant, domain, grid, None)


def _iterates(lattice: Lattice, basis: ProtoBasis, deadline: float) -> Iterator[Iterate]:
    """Raises `TimeoutError`."""
    level, functions = lattice.level, basis.functions

    def improved(value: FunctionTrain) -> tuple[sparse.csr_array, Floats]:
        bellman = level.bellman(value, _PRECISION)
        return lattice.links(bellman, back_up_all(bellman, lattice.cases, detailed=True, deadline=deadline))

    # Fading out the roughest functions keeps a kink's ripples near it.
    taper = np.exp(-_TAPER * np.linspace(0, 1, functions.shape[1]) ** (_ORDER / len(level.bases)))
    values = np.zeros(len(functions))
    links, costs = improved(lattice.train(values))
    # The first policy is greedy for the random walk's own value, in which whatever ends a run counts as a reward.
    ending = (1 - links.sum(axis=1) / math.exp(-level.plant.problem.discount * level.step)).clip(0)
    rewarded = costs - level.plant.problem.must_stop * ending * costs.sum() / (ending.sum() + 1e-9)
    walked = functions @ (basis.successor @ (rewarded @ functions))
    value = lattice.train(walked * _HINT * np.abs(costs).mean() / (np.ptp(walked) + 1e-300))
    while True:
        links, costs = improved(value)
        before, values = values, functions @ (taper * _evaluate(functions, links, costs, values))
        value, change = lattice.train(values), np.abs(values - before).mean() / (np.abs(values).mean() + 1e-300)
        yield Iterate(level, value, level.residual(costs + links @ values - values, values), float(change), 0)


def _reused(earlier: Policy, domain: Domain, name: str | None) -> tuple[ProtoBasis, int]:
    """Its basis and the nodes on each axis. The domain takes its box."""
    if _walk_of(earlier.problem) != _walk_of(domain.problem):
        raise SolverError(f"{name} has other dynamics, noise, constraints, ranges or bounds, so its basis does not fit")
    nodes = earlier.tensors["value_core_0"].shape[1]
    basis = ProtoBasis.read(Tensors(earlier.tensors), len(domain.order), nodes)
    (domain.low, domain.high), domain.width = basis.box, np.ptp(basis.box, axis=0)
    return basis, nodes


def solve(plant: GuardedPlant, options: ProtoOptions, resources: Resources) -> Iterator[Progress]:
    yield Progress("sampling", 0.0)
    random, began, axes = np.random.default_rng(options.seed), clock(), len(plant.problem.x_names)
    domain = Domain(plant, random, began + (resources.deadline - began) / 5)
    domain.order = tuple(range(axes))
    if resources.earlier:
        basis, nodes = _reused(resources.earlier, domain, options.earlier)
    else:
        yield Progress("building the basis", 0.05)
        nodes = options.nodes or _NODES[axes]
        count = min(options.functions or min(_FUNCTIONS, nodes**axes // _STATES_EACH), MOST_NUMBERS // nodes**axes)
        # The walk moves a node or two at a time, so that it sees thin walls and narrow doors.
        basis = build_basis(Lattice(_level(without_aims(plant), domain, nodes, (nodes // 2) ** axes)), count, random)
    level = _level(plant, domain, nodes, basis.functions.shape[1])
    found, until = Iterate.zero(level), began + _ITERATING * (resources.deadline - began)
    trials = Trials(found, level.step / 4, random, resources.deadline)
    with suppress(TimeoutError):
        for count, found in enumerate(_iterates(Lattice(level, basis.is_sampled), basis, until), 1):
            yield Progress("iterating", 1 - 0.5 * 0.9**count, {"residual": found.residual, "rounds": count})
            if found.change < _SETTLED or count == _ROUNDS:
                break
            if found.change < _TRIED_BELOW and count % _TRIAL_EVERY == 0:
                trials.offer(found)
    trials.offer(found)
    policy = trials.policy(hurries=False)
    kept = Policy(plant, policy.kind, policy.tensors | basis.tensors, policy.hold, policy.span)
    finish = (
        partial(corrected, domain=domain, random=random, deadline=resources.deadline) if trials.bias > _BIASED else None
    )
    yield Progress("choosing the look-ahead", 1.0, {"functions": basis.functions.shape[1]}, kept, finish=finish)
