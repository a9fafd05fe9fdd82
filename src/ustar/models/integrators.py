"""One step of an ordinary differential equation, as a graph."""

from collections.abc import Callable
from typing import Any, TypeVar

State = TypeVar("State", bound=Any)
# (t, x) to (dx/dt, the rate of a cost)
Rates = Callable[[Any, State], tuple[State, Any]]


def euler(rates: Rates[State], t: Any, x: State, h: Any) -> tuple[State, Any]:
    """The state after `h`, and the cost on the way."""
    drift, cost = rates(t, x)
    return x + h * drift, h * cost


def midpoint(rates: Rates[State], t: Any, x: State, h: Any) -> tuple[State, Any]:
    """As `euler`, with the rates half way."""
    drift, cost = rates(t + h / 2, euler(rates, t, x, h / 2)[0])
    return x + h * drift, h * cost


def runge_kutta(rates: Rates[State], t: Any, x: State, h: Any) -> tuple[State, Any]:
    """As `euler`, by the classical method of order four."""
    k1, c1 = rates(t, x)
    k2, c2 = rates(t + h / 2, x + h / 2 * k1)
    k3, c3 = rates(t + h / 2, x + h / 2 * k2)
    k4, c4 = rates(t + h, x + h * k3)
    return x + h / 6 * (k1 + 2 * (k2 + k3) + k4), h / 6 * (c1 + 2 * (c2 + c3) + c4)
