"""Predictions from partial proportional odds, against the definition on the user's scale."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import rarefit as rf
from rarefit.exceptions import UndefinedTestWarning
from rarefit.prediction.predictor import Predictor
from rarefit.prediction.rows import read_rows

every_family = pytest.mark.parametrize("family", ["cumulative", "adjacent", "continuation"])
GRID = np.linspace(-8, 8, 401)
PRIOR = softmax(-(GRID**2) / 2)


def graded(family, **options):
    rng, groups = np.random.default_rng(3), np.arange(20).repeat(15)
    X = np.column_stack([rng.normal(size=300), rng.integers(2, size=300), rng.uniform(5, 6, 300)])
    y = np.digitize(X[:, 0] + X[:, 1] + 1.5 * rng.normal(size=20)[groups] + rng.logistic(size=300), [-1, 0.5, 2])
    return rf.ordinal(y, X, groups=groups, nominal=["x1", "x2"], family=family, **options), y, X, groups


def on_grid(fit, family, X):
    """By node, row and level."""
    cuts = fit.params[:3] - X[:, :1] * fit.params[3] - X[:, 1:] @ fit.params[4:].reshape(2, 3)
    cuts = cuts - fit.tau * GRID[:, None, None]
    if family == "adjacent":
        return softmax(np.insert(-cuts.cumsum(axis=2), 0, 0, axis=2), axis=2)
    above = expit(-cuts) if family == "cumulative" else expit(-cuts).cumprod(axis=2)
    return -np.diff(above, prepend=1, append=0)


@every_family
def test_each_kind_matches_a_dense_grid(family):
    fit, y, X, groups = graded(family)
    chances = on_grid(fit, family, X)
    weights = PRIOR[:, None] * chances[:, range(300), y].reshape(-1, 20, 15).prod(axis=2)
    weights /= weights.sum(axis=0)
    expected = chances[200], np.tensordot(PRIOR, chances, 1), np.einsum("zi,zik->ik", weights[:, groups], chances)
    for kind, probability in zip(("typical", "population", "cluster"), expected, strict=True):
        found = fit.predict(kind=kind)
        assert_allclose(found.probability, probability, atol=1e-7)
        assert ((found.low < found.probability) & (found.probability < found.high)).all()
    assert_allclose(fit.random_effects().mean, fit.tau * GRID @ weights, atol=1e-6)


@every_family
def test_many_rows_share_a_table_only_within_a_subgroup(family):
    fit, rng = graded(family)[0], np.random.default_rng(1)
    X = np.column_stack([rng.uniform(0, 0.5, 900), rng.integers(2, size=900), np.full(900, 5.5)])
    X[::9, 2] = rng.uniform(5, 6, 100)
    assert_allclose(fit.predict(X).probability, np.tensordot(PRIOR, on_grid(fit, family, X), 1), atol=1e-7)


@every_family
@pytest.mark.parametrize(("kind", "slopes"), [("typical", None), ("population", None), ("population", ["x0"])])
def test_jacobian_is_the_derivative(family, kind, slopes):
    fit, _, X, _ = graded(family, slopes=slopes)
    estimate = fit._estimate
    rows = read_rows(estimate.model, X[:8], None, None, False)

    def at(step):
        return Predictor(replace(estimate, theta=estimate.theta + step), kind, 0.95).probabilities(rows)

    steps = 1e-5 * np.eye(len(estimate.theta))[estimate.model.layout.coefficients]
    expected = [(at(step) - at(-step)) / 2e-5 for step in steps]
    assert_allclose(Predictor(estimate, kind, 0.95).jacobian(rows)[: len(steps)], expected, atol=1e-7)


def saturated(table, family="cumulative"):
    arm, y = np.indices(np.shape(table)).reshape(2, -1)
    return rf.ordinal(y, {"arm": arm}, weights=np.ravel(table), nominal="arm", family=family, levels=range(4))


@every_family
def test_a_saturated_fit_gives_each_subgroup_its_own_shares_and_wald_limits(family):
    table = np.array([[5, 3, 5, 4], [20, 10, 20, 30]])
    found, share = saturated(table, family).predict([0, 1]), table / table.sum(axis=1, keepdims=True)
    margin = 1.959964 / np.sqrt(table * (1 - share))
    expected = expit(np.log(share / (1 - share)) + np.multiply.outer([0, -1, 1], margin))
    assert_allclose([found.probability, found.low, found.high], expected, rtol=1e-5)


@every_family
@pytest.mark.parametrize("level", range(4))
@pytest.mark.parametrize("arms", [[0], [0, 1]])
def test_a_level_that_a_subgroup_lacks_has_probability_zero_and_room_above(family, level, arms):
    table = np.array([[5, 3, 5, 4], [20, 10, 20, 30]])
    table[arms, level] = 0
    fit, sizes = saturated(table, family), table.sum(axis=1)
    found = fit.predict([0, 1])
    assert_allclose(found.probability, table / sizes[:, None], atol=1e-6)
    assert_array_equal([found.probability[arms, level], found.low[arms, level]], 0)
    assert (found.high[arms, level] > 0.99 * -np.expm1(-1.9207 / sizes[arms])).all()
    assert (found.high < 0.9).all()
    rows = read_rows(fit._estimate.model, [0, 1], None, None, False)
    assert np.isfinite(Predictor(fit._estimate, "population", 0.95).jacobian(rows)).all()


@pytest.mark.parametrize("first", [[5, 0, 5, 4], [5, 1, 5, 4], [0, 1, 5, 4]])
def test_rows_where_thresholds_cross_have_no_probabilities(first):
    fit = saturated([first, [20, 30, 20, 30]])
    with pytest.warns(UndefinedTestWarning, match="cross in 1 new row, first at position 1"):
        found = fit.predict([0.5, -3 if first[0] else 2, 1])
    values = np.array([found.probability, found.low, found.high])
    assert np.isnan(values[:, 1]).all()
    assert (values[:, [0, 2]] >= 0).all()
    assert_allclose(found.probability[[0, 2]].sum(axis=1), 1)
