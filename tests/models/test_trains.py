import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from ustar.models.trains.bases import KINDS, Basis
from ustar.models.trains.cross import anywhere, cross, maxvol
from ustar.models.trains.regression import Samples, alternate, quasi_newton, regress
from ustar.models.trains.train import FunctionTrain

# The error of a sum of sines on 14 nodes.
ERRORS = {"linear": 0.03, "spline": 1e-3, "legendre": 1e-7, "periodic": 1e-12, "gaussian": 0.01}


def sines(x):
    return np.sin(x).sum(axis=1)


def circle(kind, axes, size=14):
    return [Basis.even(kind, 0, 2 * np.pi, size) for _ in range(axes)]


def random_train(random, bases, rank):
    ranks = [1, *[rank] * (len(bases) - 1), 1]
    return FunctionTrain(bases, [random.normal(size=(ranks[k], b.size, ranks[k + 1])) for k, b in enumerate(bases)])


@pytest.mark.parametrize("wraps", [False, True])
def test_splines_on_uneven_nodes_are_scipys(wraps):
    random = np.random.default_rng(0)
    basis = Basis("spline", np.cumsum(random.uniform(0.2, 1, 11)), wraps)
    values, x = random.normal(size=basis.size), random.uniform(*basis.points[[0, -1]], 200)
    train = FunctionTrain.interpolating([basis], [values[None, :, None]])
    theirs = CubicSpline(basis.points, np.resize(values, 11), bc_type="periodic" if wraps else "not-a-knot")
    found, slopes = train.with_gradient(x[:, None])
    assert found == pytest.approx(theirs(x), abs=1e-10)
    assert slopes[:, 0] == pytest.approx(theirs(x, 1), abs=1e-9)


def test_the_other_bases_are_what_they_say():
    x, points = np.linspace(1, 3, 50), np.array([1, 1.2, 2, 3])
    assert Basis("linear", points).matrix(x) @ [4, 1, 0, 2] == pytest.approx(np.interp(x, points, [4, 1, 0, 2]))
    assert Basis.even("legendre", 1, 3, 7).matrix(x) == pytest.approx(np.polynomial.legendre.legvander(x - 2, 6))
    assert Basis.even("periodic", 1, 3, 5).matrix(x)[:, 4] == pytest.approx(np.sin(2 * np.pi * (x - 1)))


@pytest.mark.parametrize("seed", range(8))
def test_values_and_gradients_of_mixed_trains(seed):
    random = np.random.default_rng(seed)
    bases = [Basis.even(kind, -1, 2, random.integers(4, 9), kind == "linear") for kind in random.permutation(KINDS)]
    train, x = random_train(random, bases[: 1 + seed % 5], 1 + seed), anywhere(bases[: 1 + seed % 5], random, 20)
    plain = np.ones((20, 1))
    for basis, core, own in zip(train.bases, train.cores, x.T, strict=True):
        plain = np.einsum("na,ni,aib->nb", plain, basis.matrix(own), core)
    values, gradients = train.with_gradient(x)
    assert values == pytest.approx(plain[:, 0])
    differences = [(train(x + move) - train(x - move)) / 2e-6 for move in 1e-6 * np.eye(x.shape[1])]
    assert gradients == pytest.approx(np.transpose(differences), rel=1e-4, abs=1e-5)


def test_sums_products_integrals_and_rounding():
    random, bases = np.random.default_rng(0), [Basis.even("legendre", 0, 1, 4)] * 4
    a, b, x = random_train(random, bases, 2), random_train(random, bases, 3), anywhere(bases, random, 50)
    assert (a + b * 2.0 + 1.0)(x) == pytest.approx(a(x) + 2 * b(x) + 1)
    assert (a * b)(x) == pytest.approx(a(x) * b(x))
    assert (a + a + a).rounded(1e-12).ranks == [2, 2, 2]
    total = cross(lambda x: x.sum(axis=1), bases, 1e-12, 5, random).train
    assert (total.integral(), (total * total).integral()) == pytest.approx((2, 4 + 4 / 12))
    whole = a + b * 0.01
    error = whole.rounded(0.2) + whole * -1.0
    assert 0 < (error * error).integral() <= 0.2**2 * (whole * whole).integral()
    assert max(whole.rounded(0.2).ranks) < max(whole.rounded(1e-9).ranks)


def test_maxvol_finds_dominant_rows():
    matrix = np.random.default_rng(0).normal(size=(200, 9))
    assert np.abs(matrix @ np.linalg.inv(matrix[maxvol(matrix)])).max() <= 1.05


@pytest.mark.parametrize("kind", KINDS)
def test_cross_finds_that_a_sum_has_rank_two(kind):
    random = np.random.default_rng(0)
    train, error, evaluations = cross(sines, circle(kind, 8), 1e-9, 10, random)
    x = anywhere(train.bases, random, 4000)
    assert train.ranks == [2] * 7
    assert error == pytest.approx(np.linalg.norm(train(x) - sines(x)) / np.linalg.norm(sines(x)), rel=0.2, abs=1e-13)
    assert error < ERRORS[kind]
    assert evaluations < 20_000


def test_cross_raises_the_rank_as_far_as_needed_and_no_further_than_allowed():
    bases = [Basis.even("legendre", 0, 1, 16)] * 6

    def fit(tolerance, rank):
        return cross(lambda x: 1 / (1 + x.sum(axis=1)), bases, tolerance, rank, np.random.default_rng(0))

    rough, fine, capped = fit(1e-3, 20), fit(1e-8, 20), fit(1e-8, 3)
    assert rough.error < 1e-3
    assert fine.error < 1e-8 < capped.error
    assert max(rough.train.ranks) < max(fine.train.ranks) < 12
    assert max(capped.train.ranks) == 3


@pytest.mark.parametrize("with_slopes", [False, True])
@pytest.mark.parametrize("fitter", [alternate, quasi_newton])
def test_regression_finds_the_rank_from_noisy_samples(fitter, with_slopes):
    random, bases = np.random.default_rng(1), circle("periodic", 4, 5)
    x, fresh = anywhere(bases, random, 900), anywhere(bases, random, 500)
    samples = Samples.of_values(x, 3 + sines(x))
    if with_slopes:
        samples = Samples(x, np.column_stack([3 + sines(x), np.cos(x)]), np.ones((900, 5))).take(slice(300))
    samples.targets[:] += 0.02 * random.standard_normal(samples.targets.shape)
    train = regress(FunctionTrain.constant(bases, 1.0), samples, fitter, 4, random)
    assert train.ranks == [2, 2, 2]
    assert np.std(train(fresh) - 3 - sines(fresh)) < 0.02


def test_quasi_newton_moves_the_centres_of_gaussians():
    random, basis = np.random.default_rng(0), Basis.even("gaussian", 0, 1, 3)
    truth = FunctionTrain(
        [Basis("gaussian", basis.points, centres=np.array([-0.4, 0.3, 1.5]))] * 2,
        random_train(random, [basis] * 2, 1).cores,
    )
    x = anywhere(truth.bases, random, 300)
    samples = Samples(x, np.column_stack(truth.with_gradient(x)), np.ones((300, 3)))
    fixed = alternate(FunctionTrain.constant([basis] * 2, 1.0), samples, 10)
    assert samples.loss(quasi_newton(fixed, samples, 40)) < samples.loss(fixed) / 20
