"""The baselines' options, and what each refuses."""

from pydantic import Field

from ustar.solvers import features
from ustar.solvers.interface import Options, Solver


class DirectOptions(Options):
    steps: int = Field(50, ge=1, le=1000, description="Of forward Euler; a stiff plant gets more.")


class IlqrOptions(Options):
    steps: int = Field(100, ge=1, le=1000, description="Of each plan; a stiff plant gets more.")
    starts: int = Field(24, ge=1, le=1000, description="First guesses for each plan.")


_ALL = (
    features.finite_controls,
    features.controls_in_pair_cost,
    features.many_states,
    features.heavy_derivatives,
    features.endless_clock,
)
PLANNABLE = (*_ALL, features.noise, features.reflecting_states, features.free_controls, features.stiffness)

DIRECT = Solver(
    "direct",
    DirectOptions,
    features.refusals("direct", features.infinite_horizon, features.stops, features.game, *PLANNABLE),
    "ustar.solvers.baselines.planned:solve_direct",
)
ILQR = Solver(
    "ilqr",
    IlqrOptions,
    features.refusals("ilqr", features.stops_without_region, features.game, *PLANNABLE),
    "ustar.solvers.baselines.planned:solve_ilqr",
)
LQR = Solver(
    "lqr",
    Options,
    features.refusals("lqr", features.stops, features.varying_noise, features.costless_controls, features.game, *_ALL),
    "ustar.solvers.baselines.lqr:solve",
)
