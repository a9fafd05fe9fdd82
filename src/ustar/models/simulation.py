"""Runs of the plant under a controller that is sampled and held."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ustar.models.arrays import Floats, Integers
from ustar.models.compiled.clock import clock
from ustar.models.compiled.kernel import add_scaled, call, copy, entry, fill, implements, inlined, kernel
from ustar.models.plant import CompiledPlant, Plant, confine, decay, end_cost, events, rates

# The columns of a run's outcome.
_RUNNING, _PAIR, _END, _BREACH, _STOP, _SAMPLES = range(6)
_NOT_STOPPED, _DIVERGED = -1, -2
_TURNS = 4  # of each thread, since runs differ in length
_ROUNDING = 1e-6  # of a hold


def steer(
    controller: Any, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> tuple[float, int]:
    """Write the control at (t, x). Returns the value, or NaN for none, and how the constraints stand.

    Each kind of controller implements this in a kernel. It is a named tuple whose `scratch` says how many
    numbers `work` must hold.
    """
    raise TypeError("steer is called from kernels only")


class Schedule(NamedTuple):
    """Open-loop controls, one row for each hold from time `first`. The last row goes on for ever."""

    first: float
    controls: Floats
    scratch: int = 0


@implements(steer, Schedule)
def _follow(
    controller: Schedule, t: float, x: Floats, parameters: Floats, hold: float, u: Floats, work: Floats
) -> tuple[float, int]:
    row = min(max(round((t - controller.first) / hold), 0), len(controller.controls) - 1)
    copy(controller.controls[row], u, controller.controls.shape[1])
    return math.nan, 0


class Cases(NamedTuple):
    """Where runs begin, one row each."""

    t: Floats
    x: Floats
    parameters: Floats

    def take(self, rows: Any) -> "Cases":
        return Cases(*(np.ascontiguousarray(part[rows]) for part in self))

    @staticmethod
    def join(*groups: "Cases") -> "Cases":
        return Cases(*(np.concatenate(parts) for parts in zip(*groups, strict=True)))


@dataclass(frozen=True)
class Conditions:
    """How runs are made. Each lasts `duration`, or until the horizon or a stop."""

    hold: float
    step: float  # the integrator's longest
    duration: float = math.inf
    delay: float = 0.0  # from reading the state until that control acts
    noise: bool = True
    seed: int = 0
    deadline: float = math.inf  # on the `clock`; a run that it cuts short counts as diverged
    threads: int = 1  # that share the runs, with the same results
    shocks: Floats = field(default_factory=lambda: np.empty((0, 1)))  # rows of (t, dx...), in order of time

    def samples(self, plant: Plant, t: Floats) -> int:
        """The most states that a run from one of the times `t` records."""
        longest = min(self.duration, plant.horizon - float(t.min() if len(t) else 0))
        return max(math.ceil(longest / self.hold - _ROUNDING), 0) + 1


@dataclass(frozen=True)
class Runs:
    """Costs are discounted to each run's first time. Paths are padded past `samples`."""

    running_cost: Floats
    pair_cost: Floats
    end_cost: Floats  # the terminal cost, or the stop's
    breach: Floats  # the deepest
    stop: Integers  # the index of the stop that ended the run; negative if none did
    diverged: np.ndarray
    samples: Integers
    t: Floats
    x: Floats
    u: Floats  # u[k] is commanded at t[k]; the last state has none
    paid: Floats  # the cost before u[k]

    @property
    def cost(self) -> Floats:
        return np.where(self.diverged, np.inf, self.running_cost + self.pair_cost + self.end_cost)


class _Timing(NamedTuple):
    hold: float
    step: float
    duration: float
    delay: float
    noisy: bool
    deadline: float
    shocks: Floats


def simulate(compiled: CompiledPlant, controller: Any, cases: Cases, conditions: Conditions) -> Runs:
    plant, c = compiled.plant, conditions
    count, size = cases.x.shape
    samples = c.samples(plant, cases.t)
    (t, paid), x = np.zeros((2, count, samples)), np.zeros((count, samples, size))
    u = np.zeros((count, samples, plant.agents * plant.controls))
    t[:, 0], x[:, 0] = cases.t, cases.x
    outcomes = np.zeros((count, 6))
    seeds = np.random.SeedSequence(c.seed).generate_state(count).astype(np.int64)
    # An integer among these would have the kernel compiled once more.
    hold, step, duration, delay, deadline = map(float, (c.hold, c.step, c.duration, c.delay, c.deadline))
    timing = _Timing(
        hold, step, duration, delay, bool(c.noise and plant.noise), deadline, np.ascontiguousarray(c.shocks, float)
    )
    idle = np.tile(compiled.problem.layout.idle_control, plant.agents)

    def run(rows: slice) -> None:
        work = np.empty(4 * size + plant.stops + 2 + controller.scratch)
        paths = t[rows], x[rows], u[rows], paid[rows]
        _run_all(plant, controller, timing, cases.parameters[rows], seeds[rows], idle, *paths, outcomes[rows], work)

    if c.threads > 1 and count > 1:
        length = math.ceil(count / c.threads / _TURNS)
        with ThreadPoolExecutor(c.threads) as threads:
            list(threads.map(run, [slice(first, first + length) for first in range(0, count, length)]))
    else:
        run(slice(count))
    running, pair, end, breach, stop, taken = outcomes.T
    return Runs(running, pair, end, breach, stop.astype(int), stop == _DIVERGED, taken.astype(int), t, x, u, paid)


@entry
def _run_all(
    plant: Plant,
    controller: Any,
    timing: _Timing,
    parameters: Floats,
    seeds: Integers,
    idle: Floats,
    t: Floats,
    x: Floats,
    u: Floats,
    paid: Floats,
    outcomes: Floats,
    work: Floats,
) -> None:
    for run in range(len(t)):
        if timing.noisy:
            np.random.seed(seeds[run])
        _run(plant, controller, timing, parameters[run], idle, t[run], x[run], u[run], paid[run], outcomes[run], work)


@inlined
def _run(
    plant: Plant,
    controller: Any,
    timing: _Timing,
    parameters: Floats,
    idle: Floats,
    times: Floats,
    states: Floats,
    controls: Floats,
    paid: Floats,
    outcome: Floats,
    work: Floats,
) -> None:
    """Moves from event to event: a shock, a sample, or the arrival of a delayed control."""
    size, shocks, slack = states.shape[1], timing.shocks, _ROUNDING * timing.hold
    x, work = work[:size], work[size:]
    copy(states[0], x, size)
    first = t = times[0]
    last = min(plant.horizon, first + timing.duration)
    taken = arrived = struck = 0
    acting = idle
    outcome[_STOP] = _NOT_STOPPED
    while True:
        while struck < len(shocks) and shocks[struck, 0] <= t + slack:
            if shocks[struck, 0] >= first - slack:
                add_scaled(1.0, shocks[struck, 1:], x, size)
            struck += 1
        if not _settle(plant, t, x, acting, parameters, outcome, work) or t >= last - slack:
            break
        if first + taken * timing.hold <= t + slack and taken < len(times) - 1:
            times[taken], paid[taken] = t, outcome[_RUNNING] + outcome[_PAIR]
            copy(x, states[taken], size)
            steer(controller, t, x, parameters, timing.hold, controls[taken], work)
            taken += 1
        if arrived < taken and times[arrived] + timing.delay <= t + slack:
            acting = controls[arrived]
            arrived += 1
        until = first + taken * timing.hold
        if until > last - slack or taken == len(times) - 1:
            until = last
        if arrived < taken:
            until = min(until, times[arrived] + timing.delay)
        if struck < len(shocks):
            until = min(until, shocks[struck, 0])
        t = _advance(plant, timing, first, t, until, x, acting, parameters, outcome, work)
        if timing.deadline < math.inf and clock() > timing.deadline:
            outcome[_STOP] = _DIVERGED
        if outcome[_STOP] != _NOT_STOPPED:
            break
    times[taken] = t
    copy(x, states[taken], size)
    outcome[_SAMPLES] = taken + 1
    if outcome[_STOP] >= 0 or (outcome[_STOP] == _NOT_STOPPED and t >= plant.horizon - slack):
        stop = int(outcome[_STOP]) if outcome[_STOP] >= 0 else plant.stops
        outcome[_END] = decay(plant, t - first) * end_cost(plant, stop, t, x, acting, parameters, work)
    if not math.isfinite(outcome[_RUNNING] + outcome[_PAIR] + outcome[_END]):
        outcome[_STOP] = _DIVERGED


@kernel
def _advance(
    plant: Plant,
    timing: _Timing,
    first: float,
    begin: float,
    until: float,
    x: Floats,
    u: Floats,
    parameters: Floats,
    outcome: Floats,
    work: Floats,
) -> float:
    """Runge-Kutta steps, with Euler-Maruyama noise, to `until` or the end of the run; returns the time."""
    size, n = len(x), plant.states
    drift, probe, change, rest = work, work[size:], work[2 * size :], work[3 * size :]
    steps = max(math.ceil((until - begin) / timing.step - _ROUNDING), 1)
    h = (until - begin) / steps
    for step in range(steps):
        t = begin + step * h
        fill(change, 0.0, size)
        for stage in range(4):
            ahead = 0.0 if stage == 0 else h if stage == 3 else h / 2
            weight = h / 6 if stage == 0 or stage == 3 else h / 3
            copy(x, probe, size)
            if stage:
                add_scaled(ahead, drift, probe, size)
            running, pair = rates(plant, t + ahead, probe, u, parameters, drift, rest)
            add_scaled(weight, drift, change, size)
            weight *= decay(plant, t + ahead - first)
            outcome[_RUNNING] += weight * running
            outcome[_PAIR] += weight * pair
        for i in range(plant.agents if timing.noisy else 0):
            call(plant.noise, (t, x[i * n :], u[i * plant.controls :], parameters, plant.constants[i], drift))
            for k in range(n):
                change[i * n + k] += drift[k] * math.sqrt(h) * np.random.standard_normal()
        add_scaled(1.0, change, x, size)
        if not _settle(plant, t + h, x, u, parameters, outcome, work):
            return t + h
    return until


@kernel
def _settle(plant: Plant, t: float, x: Floats, u: Floats, parameters: Floats, outcome: Floats, work: Floats) -> bool:
    """Apply the walls, note a breach or a stop, and say whether the run goes on."""
    for i in range(len(x)):
        if not math.isfinite(x[i]):
            outcome[_STOP] = _DIVERGED
            return False
    confine(plant, x)
    depth, stop = events(plant, t, x, u, parameters, work)
    outcome[_BREACH] = max(outcome[_BREACH], depth)
    if stop < plant.stops:
        outcome[_STOP] = stop
    return stop == plant.stops
