"""How a job's metrics went, in few enough points to store with its progress."""

from collections.abc import Mapping

Curves = Mapping[str, list[tuple[float, float]]]  # each metric's (seconds, value)

_MOST_POINTS = 128


def extended(curves: Curves, seconds: float, metrics: Mapping[str, float]) -> Curves:
    """A curve that grows too long keeps the last point in each of half as many equal spans of time."""
    found = dict(curves)
    for name, value in metrics.items():
        points = [*found.get(name, ()), (round(seconds, 2), float(f"{value:.5g}"))]
        if len(points) > _MOST_POINTS:
            points = list({int(_MOST_POINTS / 2 * point[0] / seconds): point for point in points}.values())
        found[name] = points
    return found
