"""Logistic regression without groups: the fit, its three classical tests, and tests from published numbers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import datasets
import oracles
import rarefit as rf
from checks import lr_pvalues

CASES = {
    "simulated": lambda: datasets.regression(0),
    "birthwt": datasets.birthwt,
    "options": datasets.with_every_option,
}


@pytest.fixture(params=CASES)
def data(request):
    return CASES[request.param]()


def test_fit_is_the_maximum_likelihood(data):
    fit, want = data.fit(), oracles.maximum(data)
    cov = oracles.covariance(data, fit.params)
    assert fit.converged
    assert fit.tau is None
    assert fit.loglik == pytest.approx(want.loglik, abs=1e-8)
    assert fit.aic == pytest.approx(2 * len(want.params) - 2 * want.loglik)
    assert_allclose(fit.params, want.params, atol=1e-6)
    assert_allclose(fit.cov, cov, rtol=1e-5, atol=1e-9)
    assert_allclose(fit.se, np.sqrt(np.diag(cov)), rtol=1e-6)


def test_two_by_two_table_has_its_closed_forms():
    fit = rf.logistic([3, 9], [[0], [1]], trials=[40, 35], names=["exposed"])
    table = [[3, 37], [9, 26]]
    assert fit.names == ("Intercept", "exposed")
    assert_allclose(fit.params, np.log([3 / 37, 9 * 37 / (26 * 3)]), atol=1e-7)
    assert fit.se[1] == pytest.approx(np.sqrt(1 / 3 + 1 / 37 + 1 / 9 + 1 / 26))
    for result, power in ((fit.score_test("exposed"), 1), (fit.lr_test("exposed"), 0)):
        want = stats.chi2_contingency(table, correction=False, lambda_=power)
        assert (result.statistic, result.pvalue) == pytest.approx((want.statistic, want.pvalue))


def test_linear_hypothesis_has_wald_lr_and_score_tests(data):
    size = data.design.shape[1]
    R, r = np.eye(size)[[1, 3]] - np.eye(size)[[2, 0]], np.array([0.02, 0.5])
    full, null = oracles.maximum(data), oracles.maximum(data, (R, r))
    gap = R @ full.params - r
    risk = special.expit(data.design @ null.params + data.row_offset)
    score = data.design.T @ (data.events * (1 - risk) - data.non_events * risk)
    expected = {
        "wald_test": gap @ np.linalg.solve(R @ oracles.covariance(data, full.params) @ R.T, gap),
        "lr_test": 2 * (full.loglik - null.loglik),
        "score_test": score @ oracles.covariance(data, null.params) @ score,
    }
    for method, statistic in expected.items():
        result = getattr(data.fit(), method)((R, r))
        assert result.df == 2
        assert result.statistic == pytest.approx(statistic, rel=1e-5), method
        assert result.pvalue == pytest.approx(stats.chi2.sf(result.statistic, 2)), method


def test_pvalues_are_likelihood_ratio_pvalues(data):
    statistics = [oracles.lr_statistic(data, oracles.pin(data, j)) for j in range(data.design.shape[1])]
    assert_allclose(lr_pvalues(data.fit()), stats.chi2.sf(statistics, 1), rtol=1e-5)


def test_z_carries_the_sign_of_the_effect():
    fit = datasets.birthwt().fit()
    assert fit.wald_test("x1").z == pytest.approx(fit.params[2] / fit.se[2])
    assert fit.lr_test("x1").z == pytest.approx(-np.sqrt(fit.lr_test("x1").statistic))


def test_log_pvalue_survives_underflow():
    result = rf.logistic([1_000, 9_000], [[0], [1]], trials=[10_000, 10_000]).lr_test("x0")
    assert result.pvalue == 0
    assert result.logpvalue == pytest.approx(np.log(2) + stats.norm.logsf(np.sqrt(result.statistic)))


def test_units_and_origins_of_covariates_do_not_matter(data):
    rescaled, scales = datasets.in_bad_units(data)
    fit, other = data.fit(), rescaled.fit()
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-7)
    assert_allclose(other.params[1:] * scales, fit.params[1:], rtol=1e-6)
    assert_allclose(other.se[1:] * np.abs(scales), fit.se[1:], rtol=1e-6)
    assert_allclose(lr_pvalues(other)[1:], lr_pvalues(fit)[1:], rtol=1e-5)


def test_raw_cubic_in_calendar_years_fits():
    year = np.arange(1990.0, 2021)
    y, trials = np.random.default_rng(0).binomial(50, 0.1, len(year)), np.full(len(year), 50)
    raw, centred = (rf.logistic(y, x[:, None] ** [1, 2, 3], trials=trials) for x in (year, year - 2005))
    assert raw.loglik == pytest.approx(centred.loglik, abs=1e-6)
    assert raw.params[3] == pytest.approx(centred.params[3], rel=1e-5)


def test_weights_are_repeated_rows():
    data = datasets.with_every_option()
    fit, repeated = data.fit(), data.take(np.arange(30).repeat(data.weights)).replace(weights=None).fit()
    assert_allclose(fit.params, repeated.params, atol=1e-7)
    assert_allclose(fit.se, repeated.se, rtol=1e-7)
    assert (fit.loglik, fit.nobs, fit.bic) == pytest.approx((repeated.loglik, repeated.nobs, repeated.bic))


def test_own_intercept_column_gives_the_same_fit():
    data = datasets.regression(1)
    assert_allclose(rf.logistic(data.y, data.design, intercept=False).params, data.fit().params, atol=1e-7)


def test_redundant_column_is_an_error_naming_the_columns_involved():
    data = datasets.regression(2)
    X = np.c_[data.X, data.X[:, 1] - 3 * data.X[:, 2]]
    with pytest.raises(ValueError, match="combined") as error:
        rf.logistic(data.y, X, names=["smoker", "height", "girth", "combined"])
    assert "height" in str(error.value)
    assert "girth" in str(error.value)
    assert "smoker" not in str(error.value)


@pytest.mark.parametrize(("estimate", "se", "z", "pvalue"), [(1.10, 0.70, 1.571, 0.116), (0.80, 0.50, 1.600, 0.110)])
def test_wald_test_of_a_published_estimate(estimate, se, z, pvalue):
    result = rf.wald_test([estimate], [[se**2]])
    assert (result.z, result.pvalue) == pytest.approx((z, pvalue), abs=5e-4)


def test_joint_wald_test_of_published_estimates():
    result = rf.wald_test([0.90, -0.60], np.diag([0.64, 0.49]))
    assert result.df == 2
    assert result.statistic == pytest.approx(2.000319, abs=5e-7)
    assert result.pvalue == pytest.approx(0.3678, abs=5e-5)


@pytest.mark.parametrize(
    ("full", "reduced", "statistic", "pvalue"), [(-37.89, -38.62, 1.46, 0.227), (-23.20, -24.10, 1.80, 0.180)]
)
def test_lr_test_of_published_log_likelihoods(full, reduced, statistic, pvalue):
    result = rf.lr_test(full, reduced, 1)
    assert (result.statistic, result.pvalue) == pytest.approx((statistic, pvalue), abs=5e-4)
