"""Predictions, random effects and simulation with random slopes and nesting, against dense grids."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit

import rarefit as rf
from multilevel_oracles import sparse_set
from rarefit.prediction.predictor import Predictor
from rarefit.prediction.rows import read_rows

Z = np.linspace(-7, 7, 141)
W = np.exp(-Z * Z / 2) / np.exp(-Z * Z / 2).sum()
SLOPES, NESTED = "y ~ x + (1 + x | g)", "y ~ x + (1 | g/h)"


@cache
def columns(slope=0.9):
    rng = np.random.default_rng(4)
    g, h, x = np.arange(12).repeat(24), np.tile(np.arange(3).repeat(8), 12), rng.normal(size=288)
    b, inner = rng.normal(size=(2, 12)), rng.normal(size=(12, 3))
    latent = -1 + b[0, g] + (0.5 + slope * b[1, g]) * x + inner[g, h] + rng.logistic(size=288)
    return {"y": 1 * (latent > 0), "score": np.digitize(latent, [-1, 1]), "x": x, "g": g, "h": h}


@cache
def fitted(formula):
    if formula.startswith("score"):
        return rf.formula.ordinal(formula, columns(), levels=[0, 1, 2])
    return rf.formula.logistic(formula, columns())


def levels(fit, x, b):
    """The chance of each level, on the first axis, where the total random effect is b."""
    cuts = -fit.params[:1] if fit.names[0] == "Intercept" else fit.params[:-1]
    return np.diff([expit(cut - fit.params[-1] * x - b) for cut in cuts], axis=0, prepend=0, append=1)


def shown(prediction, chances):
    return chances[..., 1] if prediction.probability.ndim == 1 else chances


def covariance(fit):
    sd, corr = np.array(list(fit.sd.values())), np.nan_to_num(next(iter(fit.corr.values()), 0))
    return np.outer(sd, sd) * [[1, corr], [corr, 1]]


def slope_posterior(fit, cluster, even=0):
    """One effect takes only the evenly spaced values of its own axis."""
    order = [even, 1 - even]
    b = (np.linalg.cholesky(covariance(fit)[order][:, order]) @ np.reshape(np.meshgrid(Z, Z), (2, -1)))[order]
    w, own = np.outer(W, W).ravel(), columns()["g"] == cluster
    for x, y in zip(columns()["x"][own], columns()["y" if len(fit.params) == 2 else "score"][own], strict=True):
        w = w * levels(fit, x, b[0] + x * b[1])[y]
    return b, w / w.sum()


def nested_posterior(fit, outer, inner):
    """An inner label that the data lack has its prior."""
    data, b = columns(), np.meshgrid(*(sd * Z for sd in fit.sd.values()), indexing="ij")
    parts = np.tile(W, (4, len(Z), 1))
    for x, y, h in zip(*(data[name][data["g"] == outer] for name in "xyh"), strict=True):
        parts[h] *= levels(fit, x, b[0] + b[1])[y]
    w = parts[inner] * (W * np.delete(parts.sum(axis=2), inner, 0).prod(axis=0))[:, None]
    return np.reshape(b, (2, -1)), w.ravel() / w.sum()


def check_summary(found, i, b, w):
    mean = w @ b
    assert_allclose([found.mean[i], found.sd[i]], [mean, np.sqrt(w @ (b - mean) ** 2)], atol=1e-4)
    values, inverse = np.unique(b.round(9), return_inverse=True)
    fine = np.linspace(values[0], values[-1], 5001)
    mass = np.exp(CubicSpline(values, np.log(np.bincount(inverse, w)))(fine))
    mass /= mass.sum()
    limits = np.interp([0.025, 0.975], mass.cumsum() - mass / 2, fine)
    assert_allclose([found.low[i], found.high[i]], limits, atol=0.01 * found.sd[i])


@pytest.mark.parametrize("formula", [SLOPES, "y ~ x + (1 + x || g)", "score ~ x + (1 + x | g)", NESTED])
def test_population_risks_average_at_each_rows_own_deviation(formula):
    fit, x = fitted(formula), np.linspace(-4, 4, 3001)
    loadings = np.c_[np.ones(len(x)), np.ones(len(x)) if formula == NESTED else x]
    sd = np.sqrt(np.vecdot(loadings @ covariance(fit), loadings))
    found = fit.predict({"x": x}, kind="population")
    assert_allclose(found.probability, shown(found, (levels(fit, x[:, None], sd[:, None] * Z) @ W).T), atol=1e-8)
    assert (found.low < found.probability).all()
    assert (found.probability < found.high).all()
    typical = fit.predict({"x": x}, kind="typical")
    assert_allclose(typical.probability, shown(typical, levels(fit, x, 0).T), atol=1e-12)


@pytest.mark.parametrize("formula", [SLOPES, "score ~ x + (1 + x | g)", "y ~ x + (1 + x || g)"])
def test_cluster_risks_and_random_slopes_match_the_grid(formula):
    fit, x = fitted(formula), np.array([-2.0, 0.3, 3])
    effects = fit.random_effects()
    assert list(effects) == ["g", "x | g"]
    for cluster in (0, 5, 11):
        b, w = slope_posterior(fit, cluster)
        found = fit.predict({"x": x, "g": cluster}, kind="cluster")
        expected = levels(fit, x[:, None], b[0] + x[:, None] * b[1]) @ w
        assert_allclose(found.probability, shown(found, expected.T), atol=2e-5)
        assert ((found.low < found.probability) & (found.probability < found.high)).all()
        for j, name in enumerate(effects):
            b, w = slope_posterior(fit, cluster, j)
            check_summary(effects[name], cluster, b[j], w)


def test_nested_risks_in_fitted_and_new_inner_clusters():
    fit, data = fitted(NESTED), columns()
    arrays = rf.logistic(data["y"], {"x": data["x"]}, groups={"g": data["g"], "h": data["h"]})
    effects, found = fit.random_effects(), fit.predict({"x": 1, "g": 7, "h": [0, 1, 2, 3]}, kind="cluster")
    for inner in range(4):
        b, w = nested_posterior(fit, 7, inner)
        assert_allclose(found.probability[inner], levels(fit, 1, b.sum(axis=0))[1] @ w, atol=1e-6)
        if inner < 3:
            check_summary(effects["g:h"], effects["g:h"].labels.index((7, inner)), b[1], w)
    check_summary(effects["g"], 7, b[0], w)
    assert np.ptp(logit([found.low, found.high]), axis=0).argmax() == 3
    same = arrays.predict({"x": [1] * 4}, groups={"g": 7, "h": [0, 1, 2, 3]}, kind="cluster")
    assert_allclose([same.probability, same.low], [found.probability, found.low], atol=1e-5)
    with pytest.raises(ValueError, match="clusters that the fitted data did not"):
        fit.predict({"x": 1, "g": 99, "h": 0}, kind="cluster")


def test_an_inner_cluster_cannot_move_to_another_outer_one():
    data = columns()
    fit = rf.formula.logistic("y ~ x + (1 | g) + (1 | ward)", data | {"ward": 3 * data["g"] + data["h"]})
    with pytest.raises(ValueError, match="ward 4 was fitted within g 1"):
        fit.predict({"x": 0, "g": 2, "ward": 4}, kind="cluster")


@pytest.mark.parametrize("kind", ["typical", "cluster", "population"])
def test_risks_ignore_units_origin_and_row_order(kind):
    data, order = columns(), np.random.default_rng(0).permutation(288)
    moved = {name: column[order] for name, column in (data | {"x": 2000 - 365 * data["x"]}).items()}
    found, expected = rf.formula.logistic(SLOPES, moved).predict(kind=kind), fitted(SLOPES).predict(kind=kind)
    again = pickle.loads(pickle.dumps(fitted(SLOPES).predict(data, kind=kind)))
    for name in ("probability", "low", "high"):
        assert_allclose(getattr(found, name), getattr(expected, name)[order], atol=1e-4)
        assert_allclose(getattr(again, name), getattr(expected, name), atol=1e-9)


@pytest.mark.parametrize(
    "formula", [SLOPES, NESTED, "score ~ x + (1 + x | g)", "y ~ x + (0 + x | g)", "y ~ x + (1 | g)"]
)
@pytest.mark.parametrize("share", [1, 0])
def test_population_jacobian_inside_and_on_the_boundary(formula, share):
    estimate = fitted(formula)._estimate
    rows, theta = read_rows(estimate.model, {"x": np.linspace(-2, 2, 41)}, None, None, False), estimate.theta.copy()
    p = len(fitted(formula).params)
    theta[p:] *= share
    directions = np.eye(len(theta))
    if not share:  # Only covariances are within reach.
        directions[p:, p:] = estimate.theta[p:] + 0.01 * directions[p:, p:]

    def at(step):
        return Predictor(replace(estimate, theta=theta + step), "population", 0.95)

    for step in 1e-4 * directions:
        values = [at(k * step).probabilities(rows) for k in range(3)]
        expected = (4 * values[1] - 3 * values[0] - values[2]) / 2
        assert_allclose(np.tensordot(step, at(0).jacobian(rows), 1) / 1e-4, expected / 1e-4, atol=1e-6)


def test_own_effects_add_the_coefficient_and_its_error():
    fit = fitted(SLOPES)
    own, deviations, estimate = fit.cluster_effects("x"), fit.random_effects()["x | g"], fit._estimate
    assert_allclose(own.mean, fit.params[1] + deviations.mean)

    def mean(step):
        moved = rf.Fit(replace(estimate, theta=estimate.theta + step))
        b, w = slope_posterior(moved, 3)
        return moved.params[1] + b[1] @ w

    gradient = np.array([mean(step) - mean(-step) for step in 1e-4 * np.eye(5)]) / 2e-4
    assert_allclose(own.sd[3] ** 2 - deviations.sd[3] ** 2, gradient @ estimate.covariance @ gradient, 5e-3)
    assert "Coefficient of x in each cluster" in repr(own)
    assert len(fit.random_effects().to_frame()) == 24
    assert "Random slopes of x" in repr(fit.random_effects())


def large_trials(sd):
    g, x = np.arange(12).repeat(2), np.tile([-0.5, 0.5], 12)
    slopes = 0.3 + sd * stats.norm.ppf((np.arange(12) + 0.5) / 12)
    y, trials = np.rint(4000 * expit(slopes[g] * x)), np.full(24, 4000)
    return rf.formula.logistic("y ~ x + (0 + x | g)", {"y": y, "x": x, "g": g}, trials=trials), slopes


def test_the_range_of_precisely_known_slopes_is_students():
    fit, slopes = large_trials(1.0)
    margin = stats.t.ppf(0.95, 11) * slopes.std(ddof=1) * np.sqrt(1 + 1 / 12)
    assert_allclose(list(fit.new_cluster_range(confidence_level=0.9)), [0.3 - margin, 0.3 + margin], 0.02)


def test_the_range_allows_for_a_deviation_estimated_as_zero():
    found = large_trials(0.0)[0].new_cluster_range()
    assert found.sd == 0
    assert found.high - found.estimate > 1.1 * stats.t.ppf(0.975, 10) * found.se


def test_the_range_is_in_the_summary_and_needs_a_varying_slope():
    fit = fitted(SLOPES)
    low, high = np.exp(list(fit.new_cluster_range("x")))
    assert f"between {low:.4g} and {high:.4g}" in " ".join(fit.summary(method="profile").notes)
    with pytest.raises(ValueError, match="one coefficient that varies"):
        fit.new_cluster_range("Intercept")
    with pytest.raises(ValueError, match="No coefficient of this model varies"):
        fitted(NESTED).new_cluster_range("x")


@pytest.mark.parametrize("seed", [*range(11), *range(18, 24)])
def test_sparse_fits_have_ordered_limits(seed):
    fit = sparse_set(seed).fit()
    for kind in ("typical", "cluster", "population"):
        found = fit.predict(kind=kind)
        assert np.isfinite([found.low, found.high]).all()
        assert not ((found.low > found.probability + 1e-12) | (found.probability > found.high + 1e-12)).any()
    frame = fit.random_effects().to_frame()
    assert not ((frame["low"] > frame["mean"]) | (frame["mean"] > frame["high"])).any()


def test_infinite_slopes_are_reported_as_infinite():
    g, x = np.arange(8).repeat(6), np.tile([-3, -2, -1, 1, 2, 3], 8)
    y = 1 * (x * np.where(g < 5, 1, -1) > 0)
    fit = rf.formula.logistic("y ~ x + (0 + x | g)", {"y": y, "x": x, "g": g})
    assert fit.sd == {"sd(x | g)": np.inf}
    assert_array_equal(fit.random_effects().mean, np.where(np.arange(8) < 5, np.inf, -np.inf))
    assert_array_equal(fit.cluster_effects().mean, fit.random_effects().mean)
    assert list(fit.new_cluster_range()) == [-np.inf, np.inf]
    assert_allclose(fit.predict(kind="cluster").probability, y, atol=0.03)
    found = fit.predict({"x": [-2, 2]}, kind="population")
    assert_allclose(found.probability, [3 / 8, 5 / 8], atol=0.01)
    assert ((found.low < found.probability) & (found.probability < found.high)).all()


def test_an_empty_level_has_an_upper_limit():
    fit = rf.formula.ordinal("score ~ x + (1 + x | g)", columns(), levels=[0, 1, 2, 3])
    for kind in ("cluster", "population"):
        found = fit.predict({"x": np.linspace(0, 0.5, 20), "g": 1}, kind=kind)
        assert_array_equal([found.probability[:, 3], found.low[:, 3]], 0)
        assert ((found.high[:, 3] > 0) & (found.high[:, 3] < 0.3)).all()


@pytest.mark.parametrize("formula", [SLOPES, NESTED, "score ~ x + (1 + x | g)"])
def test_simulated_outcomes_have_the_models_pairwise_chances(formula):
    fit, x, n = fitted(formula), columns()["x"], 20_000
    lowest, b = fit.simulate(n, rng=1) == 0, np.random.default_rng(2).normal(size=(2, 3, 200_000))
    b = np.tensordot(np.linalg.cholesky(covariance(fit)), b, 1)
    totals = [b[0, 0] + (b[1, i // 8] if formula == NESTED else x[i] * b[1, 0]) for i in range(0, 24, 3)]
    chances = np.array([levels(fit, x[3 * i], each)[0] for i, each in enumerate(totals)])
    expected = chances @ chances.T / chances.shape[1]
    np.fill_diagonal(expected, chances.mean(axis=1))
    some = lowest[:, :24:3].astype(float)
    assert_allclose(some.T @ some / n, expected, atol=4 * np.sqrt(0.25 / n))
    assert abs(np.corrcoef(lowest[:, 0], lowest[:, 24])[0, 1]) < 4 / np.sqrt(n)
