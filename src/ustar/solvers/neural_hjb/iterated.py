"""Policy iteration on the HJB equation along short rollouts, for problems whose rolled-out cost has no useful gradient.

Runs follow the control that minimises the Hamiltonian. Each visited state gets a target for Φ and for ∇Φ: the
cost of the next steps plus Φ where they lead, averaged over lengths as in TD(λ). Since the control is a minimiser,
the gradient's target need not pass through it, so it is as good for a control that jumps.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ustar.solvers.neural_hjb.options import Recipe
from ustar.solvers.neural_hjb.pairs import Context
from ustar.solvers.neural_hjb.physics import Damping, Physics, Setting, box_around
from ustar.solvers.neural_hjb.replay import Batch, Replayed
from ustar.solvers.neural_hjb.soap import Soap
from ustar.solvers.neural_hjb.survey import Survey
from ustar.solvers.neural_hjb.value import Value, interpolate

_STEPS, _FITS = 16, 8  # in each rollout, and steps of the optimiser on it
_TRACE = 0.85  # λ
_CUT = 1.5  # without the feedback, a gradient carried back for longer than the feedback takes to act would diverge
_RENEWED, _SHOCKED = 0.15, 0.15  # shares of the runs before each rollout
_STILL = 0.2  # of the ranging, in a whole rollout
_SOFTNESS = 0.05
_PENALTY = 100.0  # for one state scale of breach over the natural span, in spreads
_FURTHEST = 5.0  # from the middle, in the states' ranging


class IteratedMethod:
    spread = math.inf  # the misfit rises and falls as the targets move

    def __init__(self, survey: Survey, recipe: Recipe, value: Value, random: np.random.Generator) -> None:
        self._survey, self._recipe, self._random, self._problem = survey, recipe, random, survey.plant.problem
        self.value, self.optimiser = value, Soap(value.parameters(), recipe.learning_rate)
        problem, base, device = self._problem, survey.base, value.times.device
        # Runs are held at its walls. Were they to leave, Φ could lure them to where it is never corrected.
        box = box_around(problem, base.middles + _FURTHEST * base.ranging * [[-1], [1]], 0.0)
        setting = Setting(_PENALTY * base.spread / survey.span, box, base.floor, survey.step, 0.0, tempered=False)
        self._physics = physics = Physics(problem, setting, device)
        self._middles, self._ranging = physics.tensor(base.middles), physics.tensor(base.ranging)
        self._reach = physics.tensor(survey.reach)
        self._softness = physics.tensor(_SOFTNESS)
        size, agents = len(problem.x_names), problem.layout.agents
        self._nudges = [
            (place, physics.tensor(np.eye(1, size, agent * problem.layout.states.size + place) * nudge), nudge)
            for place, nudge in enumerate(physics.graphs.nudges)
            for agent in range(agents if nudge else 0)
        ]
        self._runs: Batch = (*survey.pool.draw(random, recipe.batch), np.ones(recipe.batch, bool))
        self._roll, self._waiting = Replayed(self._roll_out, device), list[Batch]()

    @property
    def seconds(self) -> float:
        """About how long a step of training takes on one core. It counts work, so it is the same on every run."""
        learned, agents = self.value.learned, self._problem.layout.agents
        evaluations = 2 + len(self._nudges)
        run = 3e-10 * evaluations * learned.blocks * learned.operations + 2e-9 * agents * self._physics.operations
        return 2e-3 * evaluations + self._recipe.batch * _STEPS / _FITS * run

    def learning_rate(self, fraction: float) -> float:
        return self._recipe.learning_rate * min(fraction / 0.02 + 0.03, (1 - fraction) / 0.8 + 0.005, 1)

    def draw(self, fraction: float) -> Batch:
        if not self._waiting:
            random, runs, physics = self._random, self._recipe.batch, self._physics
            kicks = random.standard_normal((runs, len(self._problem.shock))) * self._problem.shock
            chances = random.random(runs) < _RENEWED, kicks * (random.random((runs, 1)) < _SHOCKED)
            luck = physics.shakes(random, _STEPS, runs), np.array(random.integers(2**30))
            found = self._roll((*self._runs, *self._survey.pool.draw(random, runs), *chances, *luck))
            self._runs, order = found[:4], torch.as_tensor(random.permutation(_STEPS * runs), device=physics.device)
            self._waiting = list(zip(*(part[order].chunk(_FITS) for part in found[4:]), strict=True))
        return self._waiting.pop()

    def _evaluate(self, t: Tensor, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Φ and ∇Φ, where each row has its own time."""
        if math.isinf(self._problem.horizon):
            value, gradient, _ = self.value(t[:1], x[None], parameters)
        else:
            value, gradient, _ = self.value(t, x[:, None], parameters[:, None])
        return value.flatten(), gradient.flatten(0, 1)

    def _costate(self, t: Tensor, x: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Φ, and each agent's costate as `Hamiltonian` has it."""
        (value, gradient), (agents, n) = self._evaluate(t, x, parameters), self.value.hessians.shape[1:]
        gradient, curvatures, n = gradient.reshape(len(x) * agents, -1), [], math.isqrt(n)
        for k, (place, move, nudge) in enumerate(self._nudges):
            change = self._evaluate(t, x + move, parameters)[1] - self._evaluate(t, x - move, parameters)[1]
            curvatures.append(change[:, k % agents * n + place] / (2 * nudge))
        if curvatures:
            gradient = torch.cat(
                [gradient, torch.stack(curvatures).view(-1, agents, len(x)).permute(2, 1, 0).flatten(0, 1)], 1
            )
        return value, gradient

    def _control(
        self, t: Tensor, h: Tensor, x: Tensor, parameters: Tensor, costate: Tensor, u: Tensor, context: Context
    ) -> tuple[Tensor, Tensor]:
        """The minimiser at the middle of the step, and the feedback's rate times half of the step."""
        physics, rows = self._physics, x.view(len(u), -1)
        now, length = physics.each_agent(t[:, None]), physics.each_agent(h[:, None])
        tables = self.value.hessians, self.value.controls
        hessian, centre = (interpolate(self.value.times, table, t + h / 2)[0].flatten(0, 1) for table in tables)
        damping = hessian, centre, length
        limits = centre - self._reach, centre + self._reach
        first = physics.control(now, rows, costate, u, context, Damping(*damping, 0 * length)).clamp(*limits)
        middle = physics.predict(rows, first, now, length / 2, context)
        onward = self._costate(t + h / 2, middle.view_as(x), parameters)[1]
        second = physics.control(now + length / 2, middle, onward, first, context, Damping(*damping, length / 2))
        second = second.clamp(*limits)
        change, move = physics.predict(rows, second, now, length / 2, context) - middle, middle - rows
        change, move = ((part.view_as(x) / self._ranging).norm(dim=1) for part in (change, move))
        keenness = (change / (move + 1e-12)).nan_to_num(0, 0)
        if physics.graphs.is_finite.any():
            return second, keenness
        return first.lerp(second, physics.each_agent(1 / (1 + (keenness[:, None] - 0.25).relu()))), keenness

    def _is_near(self, x: Tensor) -> Tensor:
        return (((x - self._middles).abs() < 0.99 * _FURTHEST * self._ranging) | (self.value.periods > 0)).all(1)

    @torch.no_grad()
    def _roll_out(self, *batch: Tensor) -> Sequence[Tensor]:
        """The runs as they are afterwards; then for each visited state its time, x, parameters, targets and weight."""
        t, x, parameters, alive, new_t, new_x, new_parameters, renewed, kicks, shakes, turn = batch
        physics, problem, runs, n = self._physics, self._problem, len(x), self._problem.layout.states.size
        renewed = renewed | ~alive | ~self._is_near(x + kicks)
        t, x = torch.where(renewed, new_t, t), torch.where(renewed[:, None], new_x, x + kicks)
        parameters = torch.where(renewed[:, None], new_parameters, parameters)
        context, alive = physics.context(parameters, self._softness), torch.ones_like(alive)
        u, visits, moves = self.value.controls[0].repeat(runs, 1), [], []
        for k in range(_STEPS + 1):
            rows, (value, costate) = x.view(-1, n), self._costate(t, x, parameters)
            ended, target, slopes = self._ending(t, rows, u, context)
            known = value, costate[:, :n].reshape(runs, -1)
            visits.append((t, x, alive, ended, target, slopes, *known))
            alive = alive & ~ended
            if k == _STEPS:
                break
            h = (problem.horizon - t).clamp(1e-9 * self._survey.step, self._survey.step)
            now, length = physics.each_agent(t[:, None]), physics.each_agent(h[:, None])
            u, keenness = self._control(t, h, x, parameters, costate, u, context)
            with torch.enable_grad():
                before = rows.detach().requires_grad_()
                after, _, cost = physics.step(before, u, (now, length, 0 * length), context, shakes[k], costate[:, :n])
                pair = physics.pairs.cost(t + h / 2, (before + after).view(1, runs, -1, n) / 2, context, turn + k)[0]
                cost = cost.view(runs, -1).sum(1) + h * (pair - self._survey.resting_cost)
            moves.append((before, after, cost, torch.exp(-problem.discount * h), _TRACE / (1 + _CUT * keenness)))
            t, x = t + h * math.isfinite(problem.horizon), after.detach().view_as(x)

        # A run that has come to rest has no more to teach.
        moved = ((x - visits[0][1]) / self._ranging).norm(dim=1)
        samples, alive = [], alive & ((moved > _STILL) | math.isfinite(problem.horizon))
        *_, ended, target, slopes, value, gradient = visits[-1]
        onward, pull = torch.where(ended, target, value), torch.where(ended[:, None], slopes, gradient)
        for visit, (before, after, cost, decay, trace) in zip(visits[-2::-1], moves[::-1], strict=True):
            then, state, counts, ended, target, slopes, value, gradient = visit
            seeds = (decay[:, None] * pull).view(-1, n), torch.ones_like(cost)
            (back,) = torch.autograd.grad([after, cost], before, seeds)
            target = torch.where(ended, target, cost + decay * onward)
            slopes = torch.where(ended[:, None], slopes, back.view(runs, -1))
            counts = counts & (target + slopes.sum(1)).isfinite()
            samples.append((then, state, parameters, target, slopes, counts))
            onward = torch.where(ended, target, value.lerp(target, _TRACE))
            pull = torch.where(ended[:, None], slopes, gradient.lerp(slopes, trace[:, None]))
        return t, x, parameters, alive, *(torch.cat(parts).nan_to_num(0, 0, 0) for parts in zip(*samples, strict=True))

    def _ending(self, t: Tensor, x: Tensor, u: Tensor, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        """Whether each run ends here, and if so the value and its gradient."""
        physics, problem = self._physics, self._problem
        ended, cost = physics.ending(t[:, None], x, u, context)
        if math.isinf(problem.horizon):
            return ended, cost, torch.zeros_like(x).view(len(t), -1)
        slopes = physics.terminal(x, physics.each_agent(t[:, None]), *context)[1]
        return ended | (t >= problem.horizon * (1 - 1e-9)), cost, slopes.view(len(t), -1)

    def loss(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        """Errors count less where Φ is high or steep. A stop makes the value jump, which no gradient's target sees."""
        t, x, parameters, target, slopes, counts = batch
        (value, gradient), weights = self._evaluate(t, x, parameters), counts.double() / counts.sum().clamp(min=1)
        usual, least = _median(target, counts), 1e-3 * self._survey.base.spread
        scatter = 1.5 * _median((target - usual).abs(), counts) + least
        errors = (value - target) / (scatter + (value.detach() - usual + scatter).relu())
        misfits = (0.01 + errors.square()).sqrt()
        if not self._problem.equations.stops:
            steepness = 1.5 * _median((slopes * self._ranging).norm(dim=1), counts) + least
            units = 0.3 * steepness + (gradient.detach() * self._ranging).norm(dim=1)
            squares = ((gradient - slopes) * self._ranging).square().sum(1) / units.square()
            misfits = misfits + (0.01 + squares).sqrt()
        return weights @ misfits, misfits.detach()


def _median(numbers: Tensor, counts: Tensor) -> Tensor:
    ranked = torch.where(counts, numbers, math.inf).sort().values
    return ranked.index_select(0, (counts.sum() // 2)[None])[0]
