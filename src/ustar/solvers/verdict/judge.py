"""The verdict: closed-loop runs of a policy alone, on fresh starts and shocks, beside its references."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ustar.models.arrays import Floats, Integers, finite
from ustar.models.compiled.clock import clock
from ustar.models.plant import TOLERANCE
from ustar.models.policy.controller import INFEASIBLE, TRUSTED
from ustar.models.policy.policy import Policy
from ustar.models.simulation import Cases, Conditions, Runs
from ustar.solvers import scenarios
from ustar.solvers.interface import Progress
from ustar.solvers.outcomes import NEGLIGIBLE, NOISY_PATHS, draw_cases, fine_conditions, run_seconds, unfinished
from ustar.solvers.streams import cores
from ustar.solvers.verdict.calibration import calibrate
from ustar.solvers.verdict.deviations import Deviations
from ustar.solvers.verdict.references import Optimum, baselines
from ustar.solvers.verdict.report import EvaluationOptions, Group, Verdict, grade

_GROUPS = ("starts", "shocks")
_FEWEST, _MOST = 16, 128  # cases in each group
_FEWEST_REFERENCES, _ENOUGH_REFERENCES = 4, 48  # whatever the deadline; to calibrate trust, whatever the overrun
_OVERRUN = 3.0  # times its estimate, after which the verdict makes do with the references that it has
_VALUE_WITHIN = 0.05
_DEVIATIONS = 6.0  # of a case's mean under noise; costs are skewed, and hundreds of cases are tested
_EVALUATION_SECONDS = 3600.0


@dataclass(frozen=True)
class _Trial:
    """One controller on every case. `costs` has a column for each path of the noise."""

    runs: Runs
    costs: Floats
    breached: np.ndarray
    diverged: np.ndarray
    unfinished: np.ndarray

    @classmethod
    def of(cls, policy: Policy, cases: Cases, conditions: Conditions) -> "_Trial":
        count, paths = len(cases.t), NOISY_PATHS if policy.problem.is_noisy else 1
        runs = policy.simulate(cases.take(np.tile(np.arange(count), paths)), conditions)
        lost = unfinished(policy.problem, runs)
        flags = np.array([runs.breach > TOLERANCE, runs.diverged, lost]).reshape(3, paths, count)
        return cls(runs, np.where(lost, np.inf, runs.cost).reshape(paths, count).T, *np.asarray(flags.any(axis=1)))

    @property
    def cost(self) -> Floats:
        return np.asarray(self.costs.mean(axis=1))


def evaluate(
    policy: Policy,
    options: EvaluationOptions,
    report: Callable[[Progress], None],
    began: float,
    longest: float = math.inf,
) -> Verdict:
    """A longer verdict on a stored policy, with its trust as it is."""
    seconds = min(options.time_limit or _EVALUATION_SECONDS, longest)
    return judge(
        policy,
        options.seed,
        seconds,
        lambda fraction: report(Progress("taking the verdict", fraction)),
        began + 0.95 * seconds,
        options.runs,
    )[0]


@np.errstate(invalid="ignore", divide="ignore")
def judge(
    policy: Policy, seed: int, seconds: float, report: Callable[[float], None], deadline: float, runs: int | None = None
) -> tuple[Verdict, Policy]:
    """With as many cases as should fit in `seconds`, up to `runs`. Without `runs`, also calibrates the trust."""
    began, random = clock(), np.random.default_rng([seed, 2 if runs is None else 3])
    report(0.0)
    optimum = Deviations(policy) if policy.problem.is_game else Optimum(policy, seconds, deadline)
    rivals = {} if policy.problem.is_game else baselines(policy, began + (deadline - began) / 4)
    count = min(_count(policy, optimum, seconds, deadline), runs or _MOST)
    drawn = draw_cases(policy, random, count, count, 0 if runs else count // 4)
    cases, group = Cases.join(*drawn), np.repeat(np.arange(3), [len(part.t) for part in drawn])
    conditions = fine_conditions(policy, int(random.integers(2**32)))
    answers, trial = policy.control(cases, policy.hold), _Trial.of(policy, cases, conditions)
    others = {name: _Trial.of(rival, cases, conditions) for name, rival in rivals.items()}
    counted = answers.status != INFEASIBLE
    for row in np.flatnonzero(counted & trial.breached & (group == 1)):
        counted[row] = not optimum.is_doomed(cases, trial.runs, int(row), random, deadline)

    reference = np.full(len(group), np.nan)
    if optimum.planner:
        # The groups take turns, so that a deadline thins them all alike.
        turns = np.argsort(np.concatenate([np.linspace(0, 1, len(part.t)) for part in drawn]), kind="stable")
        rows = turns[counted[turns]]
        reference[rows] = _references(optimum, cases, trial.runs, rows, random, seconds, deadline, report)
    if runs is None:
        checked = counted & ~np.isnan(reference) if optimum.planner else counted
        usual = np.abs(np.fmin(reference, trial.cost)[(group == 0) & ~trial.unfinished])
        negligible = NEGLIGIBLE * float(np.median(usual) if len(usual) else 0) + 1e-300
        passed = _passed(trial, others, reference, answers.value, negligible, optimum.close) & checked
        error = np.abs(answers.value - trial.cost) / np.maximum(np.abs(trial.cost), negligible)
        told = (error <= _VALUE_WITHIN) | policy.problem.is_noisy
        policy = calibrate(policy, cases, trial.runs, passed, told, np.where(checked, group, -1), negligible)
    trusted = policy.control(cases, policy.hold).status == TRUSTED
    groups = {
        name: _summary(counted & (group == k), trial, others, reference, answers.value, trusted)
        for k, name in enumerate(_GROUPS)
    }
    game = (
        {name: optimum.summary(group == k) for k, name in enumerate(_GROUPS)}
        if isinstance(optimum, Deviations)
        else None
    )
    mark, reasons = grade(groups, game)
    verdict = Verdict(
        grade=mark,
        reasons=reasons,
        reference=optimum.note,
        game=game,
        infeasible_cases=int((~counted & (group < 2)).sum()),
        query_microseconds=_query_microseconds(policy, cases),
        seconds=round(clock() - began, 2),
        **groups,
    )
    return verdict, policy


def _references(
    optimum: Optimum | Deviations,
    cases: Cases,
    runs: Runs,
    rows: Integers,
    random: np.random.Generator,
    seconds: float,
    deadline: float,
    report: Callable[[float], None],
) -> Floats:
    """For the rows in turn, on all cores. NaN for those that there was no time for."""
    found, streams, allowed = np.full(len(rows), np.nan), random.spawn(len(rows)), math.inf

    def cost(k: int) -> float:
        is_overrun = k >= _ENOUGH_REFERENCES and time.process_time() > allowed
        if is_overrun or (k >= _FEWEST_REFERENCES and clock() > deadline):
            return math.nan
        return optimum.cost(cases, runs, rows[k], streams[k], deadline)

    with ThreadPoolExecutor(cores()) as threads:
        for k, found[k] in enumerate(threads.map(cost, range(len(rows)))):
            # Neither compiling, which is over after the first, nor a busy machine may thin the verdict.
            allowed = min(allowed, time.process_time() + _OVERRUN * seconds)
            report(k / len(rows))
    return found


def _count(policy: Policy, optimum: Optimum | Deviations, seconds: float, deadline: float) -> int:
    """Cases in each group. It follows from counted work alone, unless a timed run shows the deadline at risk."""
    runs_each = 2.25 * (NOISY_PATHS if policy.problem.is_noisy else 1)
    count = max(int(seconds / (2.25 * optimum.seconds + 2 * runs_each * run_seconds(policy))), _FEWEST)
    if math.isinf(deadline):
        return count
    began = clock()
    policy.simulate(scenarios.nominal(policy.problem), fine_conditions(policy, 0))
    return min(count, max(int((deadline - clock()) / (4 * runs_each * (clock() - began))), 2))


def _chance(samples: Floats) -> float:
    """Half the width of the 95% interval of the samples' mean."""
    count = samples.size
    return float(stdtrit(count - 1, 0.975) * samples.std(ddof=1) / math.sqrt(count)) if count > 1 else 0.0


def _passed(
    trial: _Trial, others: dict[str, _Trial], reference: Floats, value: Floats, negligible: float, close: float
) -> np.ndarray:
    """Close to the best known cost. With no reference, the value must also have foretold the cost."""
    cost, chance = trial.cost, _DEVIATIONS / math.sqrt(trial.costs.shape[1])
    best = np.fmin(reference, cost)
    allowed = close * np.maximum(np.abs(best), negligible)
    passed = (cost - best <= allowed) & ~trial.breached
    for other in others.values():
        losses = trial.costs - other.costs
        passed &= other.breached | ~(losses.mean(axis=1) > allowed + chance * losses.std(axis=1))
    foretold = np.abs(value - cost) <= allowed + chance * trial.costs.std(axis=1)
    # Under noise one case says little, so the value must also be right on the whole.
    finished = np.isfinite(cost)
    if trial.costs.shape[1] > 1 and _value_error(trial.costs[finished], value[finished]) > close:
        foretold[:] = False
    return np.asarray(passed & (np.isfinite(reference) | foretold))


def _value_error(costs: Floats, value: Floats) -> float:
    """The mean error over the mean cost. Under noise, only the bias that chance does not explain."""
    cost = costs.mean(axis=1)
    error = np.abs(value - cost).mean()
    if costs.shape[1] > 1:
        error = np.maximum(abs((value - cost).mean()) - _chance(costs - cost[:, None]), 0)
    return float(error / (abs(cost.mean()) + 1e-300))


def _summary(
    rows: np.ndarray, trial: _Trial, others: dict[str, _Trial], reference: Floats, value: Floats, trusted: np.ndarray
) -> Group:
    if not rows.any():
        return Group(runs=0)
    cost, size = trial.cost[rows], abs(trial.cost[rows].mean()) + 1e-300
    is_noisy = trial.costs.shape[1] > 1
    figures = {"cost": cost.mean(), "value_error": _value_error(trial.costs[rows], value[rows])}
    figures |= {f"{name}_cost": other.cost[rows].mean() for name, other in others.items()}
    losses = [(trial.costs - other.costs)[rows] for other in others.values() if not other.breached[rows].any()]
    beyond_chance = [(loss.mean() - is_noisy * _chance(loss)) / size for loss in losses if np.isfinite(loss).all()]
    if (known := np.isfinite(reference[rows]) & np.isfinite(cost)).any():
        ours, best = cost[known], reference[rows][known]
        unit = abs(best.mean()) + 1e-300
        gap = (ours - best).mean() / unit
        figures |= {
            "reference_cost": best.mean(),
            "gap": gap,
            "gap_error": _chance(ours - best - gap * best * np.sign(best.mean())) / unit,
            "worst_gap": ((ours - best) / np.maximum(np.abs(best), NEGLIGIBLE * unit)).max(),
        }
    return Group.read(
        {name: finite(figure) for name, figure in figures.items()}
        | {
            "runs": int(rows.sum()),
            "compared": int(known.sum()),
            "loss_to_baseline": finite(max([0.0, *beyond_chance])),
            "breaches": int(trial.breached[rows].sum()),
            "diverged": int(trial.diverged[rows].sum()),
            "unfinished": int(trial.unfinished[rows].sum()),
            "trusted": float(trusted[rows].mean()),
        }
    )


def _query_microseconds(policy: Policy, cases: Cases) -> float:
    """The median time of one control, from Python."""
    times = []
    for row in range(min(len(cases.t), 50)):
        case = cases.take([row])
        began = clock()
        policy.control(case, policy.hold)
        times.append(clock() - began)
    return round(1e6 * float(np.median(times)), 1)
