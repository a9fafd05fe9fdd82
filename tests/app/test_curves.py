import numpy as np

from ustar.app.jobs.curves import extended


def test_a_long_curve_stays_short_and_even_and_ends_at_its_last_point():
    curves = {}
    for seconds in np.arange(1, 5001) / 10:
        curves = extended(curves, seconds, {"cost": 2 * seconds})
    times, costs = np.array(curves["cost"]).T
    assert 64 <= len(times) <= 128
    assert (costs == 2 * times).all()
    assert times[-1] == 500
    assert 0 < np.diff(times, prepend=0).min() <= np.diff(times, prepend=0).max() < 500 / 16
