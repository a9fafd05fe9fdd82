"""One play of a game, from a state to the horizon: each agent's cost, and the field whose zero is an equilibrium."""

import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled.native import Native
from ustar.solvers.nash.game import STEPS, Game
from ustar.solvers.trajectory.plans import Origin
from ustar.solvers.trajectory.system import ORIGIN
from ustar.solvers.variational.regions import Box

_SOFTNESS = 0.02


def _places(*arrays: Floats) -> list[int]:
    """For `Native.run`, which takes rows in order, so that one row's result can be the next one's argument."""
    return [number for array in arrays for number in (array.ctypes.data, array.strides[0] * (array.ndim > 1))]


class Play:
    """Controls are flat, step by step, and in their own scales. The arrays hold what was last evaluated."""

    def __init__(self, game: Game, origin: Origin, hold: float, even_steps: int = 0) -> None:
        """Without `even_steps`, the first step lasts about one `hold`, and later ones grow."""
        system, self.game, self.agents = game.system, game, game.problem.layout.agents
        self.duration = game.problem.horizon - origin.t
        self.steps = count = game.steps_in(self.duration, hold, even_steps or STEPS)
        even, shares = 1.0 if even_steps else min(hold * count / self.duration, 1), np.linspace(0, 1, count + 1)
        self.grid = even * shares + (1 - even) * shares**2
        self.knobs = np.array([origin.t, self.duration, _SOFTNESS, 1.0])
        self.scale = np.tile(system.control_scale, (count, self.agents))
        self.box = Box(
            *((np.tile(bound, (count, self.agents)) / self.scale).ravel() for bound in (system.low, system.high))
        )
        self.owners = np.tile(np.arange(self.agents).repeat(len(system.low)), count)
        self.x, self._costates = np.empty((2, count + 1, game.states))
        self.x[0] = np.concatenate([origin.x, origin.parameters])
        self.u, self._field, self.multipliers = *np.empty((2, *self.scale.shape)), np.zeros((count, game.margins))
        self._found, self._ends = np.empty((count, 2 * self.agents + game.margins)), np.empty(self.agents)
        self._end_slopes = np.empty(game.states**2)
        s, h = self.grid[:-1, None], np.diff(self.grid)[:, None]
        self._rows = rows = s, h, self.x[:-1], self.u, self.multipliers
        backward = (
            *(part[::-1] for part in rows),
            self.knobs,
            self._costates[:0:-1],
            self._costates[-2::-1],
            self._field[::-1],
        )
        self._runs: list[tuple[Native, int, list[int]]] = [
            (game.forward, count, _places(*rows, self.knobs, self.x[1:], self._found)),
            (game.end, 1, _places(self.x[-1], self.knobs, self._ends, self._costates[-1], self._end_slopes)),
            (game.backward, count, _places(*backward)),
        ]

    def field(self, controls: Floats) -> Floats:
        """Each agent's gradient of its own cost."""
        np.multiply(controls.reshape(self.u.shape), self.scale, out=self.u)
        for function, count, places in self._runs:
            function.run(count, places)
        return np.asarray(self._field * self.scale).ravel()

    @property
    def stage_costs(self) -> Floats:
        """For each step and then the end, each agent's."""
        return np.vstack([self._found[:, : self.agents], self._ends])

    @property
    def costs(self) -> Floats:
        return np.asarray(self.stage_costs.sum(axis=0))

    @property
    def charges(self) -> Floats:
        """The costs with the constraints' terms."""
        return np.asarray(self._found[:, self.agents : 2 * self.agents].sum(axis=0) + self._ends)

    @property
    def margins(self) -> Floats:
        return self._found[:, 2 * self.agents :]

    def arguments(self, step: int) -> list[Floats]:
        return [*(part[step] for part in self._rows), self.knobs]

    def slopes(self) -> tuple[Floats, Floats, Floats]:
        """In each step's z, those of the next state and of the field; then those of the last costate."""
        moves, bends = self.game.slopes(*self._rows, self.knobs, self._costates[1:])
        n, size = self.game.states, self.game.states + self.u.shape[1]
        return moves.reshape(-1, n, size), bends.reshape(-1, size, size), self._end_slopes.reshape(n, n)

    def jacobian(self) -> Floats:
        """Of `field`: Σ Zᵀ H Z, where Z holds the slopes of a step's z in all the controls."""
        (moves, bends, end), (count, m), n = self.slopes(), self.u.shape, self.game.states
        paths = np.zeros((count + 1, n + m, count * m))
        paths[:-1, n:] = np.diag(self.scale.ravel()).reshape(count, m, -1)
        for k in range(count):
            np.matmul(moves[k], paths[k], out=paths[k + 1, :n])
        stacked = paths[:-1].reshape(-1, count * m).T @ (bends @ paths[:-1]).reshape(-1, count * m)
        return np.asarray(stacked + paths[-1, :n].T @ end @ paths[-1, :n])

    @property
    def times(self) -> Floats:
        return np.asarray(self.knobs[ORIGIN] + self.duration * self.grid)

    def resampled(self, t: Floats, u: Floats) -> Floats:
        """Controls for this play, from those that were held between the times `t`."""
        return self.bounded((means(t, u, self.times) / self.scale).ravel())

    def bounded(self, controls: Floats) -> Floats:
        return controls.clip(self.box.low, self.box.high)


def means(t: Floats, u: Floats, times: Floats) -> Floats:
    """Between each two of `times`, of controls that are held between the times `t`."""
    effort = np.vstack([0 * u[0], np.cumsum(u * np.diff(t)[:, None], axis=0)])
    return np.asarray(np.diff([np.interp(times, t, column) for column in effort.T]).T / np.diff(times)[:, None])
