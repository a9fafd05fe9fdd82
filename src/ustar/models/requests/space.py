"""Where a policy's states, controls and parameters lie."""

import numpy as np
from pydantic import BaseModel, Field

from ustar.models.arrays import finite
from ustar.models.policy.policy import Policy
from ustar.models.problem.layout import Block


class Interval(BaseModel):
    """An end is null where there is none."""

    name: str
    low: float | None
    high: float | None


class State(Interval):
    periodic: bool
    scale: float = Field(description="How far starts and shocks spread it.")


class Parameter(Interval):
    default: float


class Space(BaseModel):
    """States and controls are one agent's."""

    agents: int
    horizon: float | None = Field(description="Null when it is infinite.")
    states: list[State]
    controls: list[Interval]
    parameters: list[Parameter]
    noisy: bool
    start: list[float] = Field(description="The centre of start or, where no run can begin there, a draw from it.")


def _intervals(block: Block, **more: np.ndarray) -> list[dict[str, object]]:
    return [
        {"name": name, "low": finite(low), "high": finite(high)} | dict(zip(more, rest, strict=True))
        for name, low, high, *rest in zip(block.names, block.low, block.high, *more.values(), strict=True)
    ]


def space_of(policy: Policy) -> Space:
    problem, layout = policy.problem, policy.problem.layout
    x = np.vstack([problem.start.centre, problem.start.draw(np.random.default_rng(0), 32)])
    allowed = policy.plant.allowed(np.zeros(len(x)), x, np.tile(problem.default_parameters, (len(x), 1)))
    return Space.model_validate(
        {
            "agents": layout.agents,
            "horizon": finite(problem.horizon),
            "states": _intervals(layout.states, periodic=layout.states.each("periodic"), scale=problem.state_scale),
            "controls": _intervals(layout.controls),
            "parameters": _intervals(layout.parameters, default=problem.default_parameters),
            "noisy": problem.is_noisy,
            "start": x[allowed.argmax()].tolist(),
        }
    )
