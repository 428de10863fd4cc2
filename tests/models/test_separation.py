"""Separation is found exactly, and answered with the limit model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import datasets
import oracles
import rarefit as rf
from rarefit.exceptions import UndefinedTestWarning

ESTIMATE_FOR_SIGN = {1: np.inf, -1: -np.inf, 0: np.nan}


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_diverging_coefficients_are_infinite(seed):
    data = datasets.often_separated(seed)
    fit, found = data.fit(), oracles.separation(data)
    if found.kind == "complete":
        loglik, params = 0.0, np.zeros(4)
    else:
        loglik, params, _ = oracles.maximum(data.take(~found.predicted))
    for index, sign in found.signs.items():
        params[index] = ESTIMATE_FOR_SIGN[sign]
    assert fit.loglik == pytest.approx(loglik, abs=1e-8)
    assert_allclose(fit.params, params, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_lr_test_compares_suprema(seed):
    data = datasets.often_separated(seed)
    want = oracles.lr_statistic(data, oracles.pin(data, 1))
    assert data.fit().lr_test("x0").statistic == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_separation_does_not_depend_on_units(seed):
    data = datasets.often_separated(seed)
    rescaled, scales = datasets.in_bad_units(data)
    assert_allclose(rescaled.fit().params[1:] * scales, data.fit().params[1:], atol=1e-5)


def test_narrow_overlap_is_not_separation():
    data = datasets.Data(np.array([0, 0, 0, 1, 0, 1, 1, 1]), np.array([[-3, -2, -1, -1e-4, 1e-4, 1, 2, 3]]).T)
    assert_allclose(data.fit().params, oracles.maximum(data).params, atol=1e-3)


def test_narrow_gap_is_separation():
    fit = rf.logistic([0, 0, 0, 1, 1, 1], np.array([[1, 2, 3, 3 + 1e-5, 4, 5]]).T)
    assert list(fit.params) == [-np.inf, np.inf]
    assert fit.loglik == 0


def test_event_free_arm_leaves_the_fit_of_the_other_arm():
    data = datasets.event_free_arm()
    control = data.take(data.X[:, 0] == 0).replace(X=np.empty((8, 0)))
    fit, want = data.fit(), oracles.maximum(control)
    assert fit.params[1] == -np.inf
    assert fit.loglik == pytest.approx(want.loglik, abs=1e-6)
    assert (fit.params[0], fit.tau) == pytest.approx((want.params[0], want.tau), rel=1e-4)
    null = oracles.maximum(data, oracles.pin(data, 1))
    assert fit.lr_test("x0").statistic == pytest.approx(2 * (want.loglik - null.loglik), abs=4e-6)

    variance = oracles.covariance(control, want.params, want.tau)[0, 0]
    assert fit.wald_test("Intercept").statistic == pytest.approx(want.params[0] ** 2 / variance, rel=1e-4)


def test_wald_test_of_a_diverging_coefficient_is_nan_and_says_why():
    with pytest.warns(UndefinedTestWarning, match="(?i)separat"):
        result = datasets.event_free_arm().fit().wald_test("x0")
    assert_array_equal([result.statistic, result.pvalue], np.nan)


def test_tau_is_undefined_when_every_row_is_predicted():
    fit = datasets.cluster_trial([0, 0, 0], [4, 4, 4], 4).fit()
    assert np.isnan(fit.tau)
    assert fit.loglik == 0
    assert list(fit.params) == [-np.inf, np.inf]


def test_summary_names_the_separation():
    text = str(datasets.event_free_arm().fit().summary()).lower()
    assert "separat" in text
    assert "inf" in text


@pytest.mark.parametrize("origin", [1e11, 1e12, 2e12])
def test_separation_is_found_in_a_column_far_from_its_origin(origin):
    x = origin + np.repeat([0, 1], 3)
    assert list(rf.logistic([0, 1, 0, 1, 1, 1], x).params) == [-np.inf, np.inf]
    assert rf.ordinal([0, 1, 0, 1, 2, 2], x).params[-1] == np.inf
