"""The one predictor: its Jacobian, its quadrature, and its limits at infinite tau."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad
from scipy.special import expit, ndtr

import rarefit as rf
from rarefit.models.random.normal import normal_mean
from rarefit.prediction.predictor import Predictor
from rarefit.prediction.rows import read_rows

FAMILIES = [
    {"family": "cumulative"},
    {"family": "cumulative", "link": "probit"},
    {"family": "continuation", "link": "cloglog"},
    {"family": "adjacent"},
]


def fitted(y, X, groups, options):
    return rf.logistic(y > 0, X, groups=groups) if options is None else rf.ordinal(y, X, groups=groups, **options)


def graded(n_clusters=20):
    rng, groups = np.random.default_rng(3), np.repeat(np.arange(n_clusters), 10)
    X = np.column_stack([rng.normal(size=len(groups)), groups % 2])
    latent = X @ [0.8, 0.5] + 1.5 * rng.normal(size=n_clusters)[groups] + rng.logistic(size=len(groups))
    return np.digitize(latent, [0, 1, 2]), X, groups


@pytest.mark.parametrize("kind", ["typical", "population"])
@pytest.mark.parametrize("options", [None, *FAMILIES])
def test_jacobian_is_the_derivative(options, kind):
    y, X, groups = graded()
    estimate = fitted(y, X, groups, options)._estimate
    rows = read_rows(estimate.model, X[:15], None, None, False)

    def at(step):
        return Predictor(replace(estimate, theta=estimate.theta + step), kind, 0.95).probabilities(rows)

    expected = [(at(step) - at(-step)) / 2e-5 for step in 1e-5 * np.eye(len(estimate.theta))]
    assert_allclose(Predictor(estimate, kind, 0.95).jacobian(rows), expected, atol=1e-8)


@pytest.mark.parametrize("kind", ["typical", "population", "cluster"])
@pytest.mark.parametrize("family", ["cumulative", "continuation", "adjacent"])
def test_two_levels_are_a_binary_outcome(family, kind):
    y, X, groups = graded()
    binary = rf.logistic(y > 0, X, groups=groups).predict(kind=kind)
    two = rf.ordinal(y.clip(0, 1), X, groups=groups, family=family).predict(kind=kind)
    expected = [binary.probability, binary.low, binary.high]
    assert_allclose([two.probability[:, 1], two.low[:, 1], two.high[:, 1]], expected, atol=1e-5)
    assert_allclose(1 - np.array([two.probability[:, 0], two.high[:, 0], two.low[:, 0]]), expected, atol=1e-5)


@pytest.mark.parametrize("options", [None, *FAMILIES])
def test_many_rows_get_what_few_do_under_separation(options):
    y, X, groups = graded()
    fit = fitted(y * (X[:, 1] == 0), X, groups, options)
    new = np.column_stack([np.linspace(-2, 2, 6000), np.arange(6000) % 2])
    assert_allclose(
        fit.predict(new, kind="population").probability[::375], fit.predict(new[::375], kind="population"), 1e-6
    )


@pytest.mark.parametrize("tau", [100, 3000, 60000])
def test_population_average_with_a_huge_tau(tau):
    family, cuts = rf.logistic([0, 1])._estimate.model.family, np.array([-7.0, 0.3, 12])
    expected = [quad(lambda e, cut=cut: ndtr((cut - e) / tau) * expit(e) * expit(-e), -40, 40)[0] for cut in cuts]
    assert_allclose(normal_mean(family, family.probabilities, cuts[None], np.full(3, tau**2))[0], expected, 1e-9)


@pytest.mark.parametrize("options", [None, *FAMILIES])
def test_risks_that_infinite_tau_leaves_open(options):
    """A cluster's outcome steps up with x. The flagged rows are far from any step, so their slope has a range."""
    x, groups = np.tile([-1.5, -0.5, 0.5, 1.5], 7), np.repeat(np.arange(7), 4)
    y = np.digitize(x - np.array([-1, 0, 1, 2, -1, 1, -3])[groups], [0, 2])
    flag = np.isin(np.arange(28), [8, 27])
    fit = fitted(y, {"x": x, "flag": flag}, groups, options)
    assert fit.tau == np.inf
    new = {"x": [0.5, 0.5], "flag": [0, 1]}
    for prediction in fit.predict(new, kind="population"), fit.predict(new, kind="cluster", groups=1):
        assert np.isfinite(prediction.probability[0]).all()
        assert np.isnan(prediction.probability[1]).all()
    assert_array_equal(fit.predict(kind="cluster"), y > 0 if options is None else np.eye(3)[y])


@pytest.mark.parametrize("kind", ["typical", "population", "cluster"])
def test_intervals_keep_their_width_at_extreme_log_odds(kind):
    y, X, groups = graded()
    fit = rf.logistic(y > 0, X, groups=groups, offset=np.zeros(len(y)))
    found = fit.predict(X[[0, 0]], offset=[-60, -600], kind=kind, groups=0 if kind == "cluster" else None)
    near, far = np.log([found.probability, found.low, found.high]).T
    assert_allclose(far + 540, near, atol=1e-6)


@pytest.mark.parametrize("kind", ["population", "cluster"])
@pytest.mark.parametrize("options", [None, *FAMILIES])
def test_an_average_of_sure_outcomes_is_exactly_one(options, kind):
    y, X, groups = graded()
    sure = X[:, 1] == 1
    found = fitted(np.where(sure, 3, y), X, groups, options).predict(kind=kind).probability[sure]
    assert (found == (1 if options is None else [0, 0, 0, 1])).all()


@pytest.mark.parametrize("kind", ["typical", "population"])
@pytest.mark.parametrize(("fit", "shape"), [(rf.formula.logistic, (0,)), (rf.formula.ordinal, (0, 2))])
def test_a_formula_without_predictors_predicts_no_rows(fit, shape, kind):
    y, _, groups = graded()
    frame = pd.DataFrame({"y": y.clip(0, 1), "g": groups})
    prediction = fit("y ~ 1 + (1 | g)", frame).predict(frame[:0], kind=kind)
    assert prediction.probability.shape == prediction.low.shape == shape
