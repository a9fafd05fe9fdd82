"""The function-train law: look a step or two ahead, and read the cost to go from a train there."""

import math
from typing import Any, NamedTuple

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.kernel import call, copy, implements, kernel
from ustar.models.compiled.native import Code
from ustar.models.errors import InputError
from ustar.models.plant import Plant
from ustar.models.policy.bellman import Bellman, Search, back_up, compiled_backup, read_train
from ustar.models.policy.laws import appraise, decide, worth
from ustar.models.policy.lookahead import Scheme, Terms, axis_count
from ustar.models.policy.tensors import Tensors
from ustar.models.problem import Problem
from ustar.models.trains.bases import KINDS, Basis
from ustar.models.trains.sweeps import Packed, evaluate_train
from ustar.models.trains.train import FunctionTrain

MOST_AXES, MOST_NODES, MOST_DENSE_NODES, MOST_SEGMENTS, MOST_SUBSTEPS, MOST_CHOICES = 32, 512, 64, 4, 16, 256
MOST_CORRECTION, _MOST_SEARCHED = 0.5, 100


class TrainLaw(NamedTuple):
    bellman: Bellman
    correction: Packed  # what the cost to go exceeds V by, over |V| + small_cost
    small_cost: float  # NaN where there is no correction
    scratch: int
    operations: int


def core_tensors(train: FunctionTrain, name: str) -> dict[str, Floats]:
    """As a policy stores them."""
    found = {f"{name}_bases": np.array([[KINDS.index(basis.kind), basis.wraps] for basis in train.bases], float)}
    for k, (basis, core) in enumerate(zip(train.bases, train.cores, strict=True)):
        found |= {f"{name}_core_{k}": core, f"{name}_points_{k}": basis.points}
        found |= {f"{name}_centres_{k}": basis.gaussians[1]} if basis.kind == "gaussian" else {}
    return found


def train_tensors(
    train: FunctionTrain, shift: float, step: float, terms: Terms, scheme: Scheme, search: Search
) -> dict[str, Floats]:
    return core_tensors(train, "value") | {
        "scheme": np.array([scheme.segments, scheme.substeps, scheme.is_chain], float),
        "bends": search.bends,
        "search": np.array([search.scan, search.steps], float),
        "precision": np.array([search.precision]),
        "order": np.array(scheme.order, float),
        "step": np.array([step]),
        "shift": np.array([] if math.isnan(shift) else [shift]),
        **terms._asdict(),
    }


def _counts(tensors: Tensors, name: str, low: object, high: object, *shape: int) -> list[Any]:
    found = tensors.take(name, *shape)
    if (found != np.clip(found.round(), np.array(low), np.array(high))).any():
        raise InputError.at(f"/tensors/{name}", f"expected whole numbers from {low} to {high}")
    return list(found.astype(int).tolist())


def _read_cores(tensors: Tensors, name: str, axes: int) -> FunctionTrain:
    bases, cores, rank = [], [], 1
    for k, (kind, wraps) in enumerate(_counts(tensors, f"{name}_bases", 0, [len(KINDS) - 1, 1], axes, 2)):
        basis = Basis(KINDS[kind], tensors.take(f"{name}_points_{k}", None), bool(wraps))
        most = MOST_NODES if basis.is_piecewise else MOST_DENSE_NODES
        if not 3 + wraps <= basis.size <= most or (np.diff(basis.points) <= 0).any():
            raise InputError.at(f"/tensors/{name}_points_{k}", f"expected from {3 + wraps} to {most} nodes, increasing")
        if basis.kind == "gaussian":
            basis = Basis(basis.kind, basis.points, basis.wraps, tensors.take(f"{name}_centres_{k}", basis.size))
        bases.append(basis)
        cores.append(tensors.take(f"{name}_core_{k}", rank, basis.size, 1 if k == axes - 1 else None))
        if not (rank := cores[-1].shape[2]):
            raise InputError.at(f"/tensors/{name}_core_{k}", "expected a rank of at least 1")
    return FunctionTrain(bases, cores)


def read_train_law(problem: Problem, tensors: Tensors, code: Code) -> TrainLaw:
    if (axes := axis_count(problem)) > MOST_AXES or choice_count(problem) > MOST_CHOICES:
        raise InputError.at("/problem", "this problem is too large for a function train")
    order = tuple(_counts(tensors, "order", 0, axes - 1, axes))
    segments, substeps, is_chain = _counts(tensors, "scheme", [1, 1, 0], [MOST_SEGMENTS, MOST_SUBSTEPS, 1], 3)
    backup = compiled_backup(problem, Scheme(order, 1 if is_chain else segments, substeps, bool(is_chain)))
    code.share(backup.code)
    train, shift = _read_cores(tensors, "value", axes), tensors.take("shift", None)
    terms = Terms(*(tensors.take(name, 2 if name == "breach" else axes) for name in Terms._fields))
    scan, steps = _counts(tensors, "search", 0, _MOST_SEARCHED, 2)
    search = Search(
        tensors.take("bends", len(backup.search.bends)), scan, steps, float(tensors.take("precision", 1)[0])
    )
    bellman = backup.over(
        train, float(shift[0]) if len(shift) else math.nan, float(tensors.take("step", 1)[0]), terms, search
    )
    is_corrected = "correction_bases" in tensors.arrays
    correction = (_read_cores(tensors, "correction", axes) if is_corrected else train).packed
    small_cost = float(tensors.take("small_cost", 1)[0]) if is_corrected else math.nan
    scratch = len(bellman.first) + axes + max(bellman.scratch, correction.scratch)
    return TrainLaw(bellman, correction, small_cost, scratch, backup.operations(train)[1])


def choice_count(problem: Problem) -> int:
    """Combinations from the finite sets of controls, over all agents."""
    sets = [len(v.values) ** v.size for v in problem.layout.controls.variables if v.values is not None]
    return int(math.prod(sets) ** problem.layout.agents)


@kernel
def _value(bellman: Bellman, t: float, x: Floats, parameters: Floats, work: Floats) -> float:
    outside, point, work = work, work[1:], work[1 + len(bellman.train.layout) :]
    call(bellman.place, (t, x, parameters, bellman.terms, point, outside))
    return float(outside[0]) + read_train(bellman, point, point, False, work)


@implements(decide, TrainLaw)
def _decide_train(
    law: TrainLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> float:
    bellman = law.bellman
    least = back_up(bellman, t, x, parameters, max(bellman.step, hold), work, work[len(bellman.first) :])
    copy(work, u, plant.agents * plant.controls)
    return _value(bellman, t, x, parameters, work) if math.isfinite(least) else math.nan


@implements(worth, TrainLaw)
def _worth_train(
    law: TrainLaw, plant: Plant, t: float, x: Floats, parameters: Floats, hold: float, spare: Floats, work: Floats
) -> float:
    return _value(law.bellman, t, x, parameters, work)


@implements(appraise, TrainLaw)
def _appraise_train(
    law: TrainLaw, plant: Plant, t: float, x: Floats, parameters: Floats, value: float, work: Floats
) -> float:
    if math.isnan(law.small_cost):
        return value
    point, work = work, work[len(law.correction.layout) :]
    call(law.bellman.place, (t, x, parameters, law.bellman.terms, point, work))
    share = evaluate_train(law.correction, point, point, False, work)
    return value + min(max(share, -MOST_CORRECTION), MOST_CORRECTION) * (abs(value) + law.small_cost)
