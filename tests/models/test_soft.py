"""The soft penalty: finite mixed fits where maximum likelihood has none, with their tests and intervals."""

import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import datasets
import oracles
import penalty_oracles
import rarefit as rf
from checks import lr_pvalues
from derivatives import assert_derivatives_match

DROP = stats.chi2.ppf(0.95, 1) / 2


def with_every_option():
    rng = np.random.default_rng(4)
    groups, trials = np.arange(4).repeat(3), rng.integers(1, 7, 12)
    y = rng.binomial(trials, np.array([0.05, 0.2, 0.4, 0.7])[groups])
    return datasets.Data(y, rng.normal(size=(12, 1)), groups, trials, rng.integers(1, 4, 12), rng.normal(size=12))


CASES = {
    "event_free_arm": datasets.event_free_arm,
    "infinite_tau": datasets.all_or_none_trial,
    "zero_tau": datasets.homogeneous_trial,
    "ordered": partial(datasets.ordered_within_clusters, [0, 1, 1, 3, 4, 4]),
    "options": with_every_option,
}


@pytest.fixture(params=CASES)
def data(request):
    return CASES[request.param]()


def test_fit_is_the_finite_penalized_maximum(data):
    fit, want = data.fit(penalty="soft"), penalty_oracles.soft_maximum(data)
    assert fit.converged
    assert 0 < fit.tau < np.inf
    assert fit.penalized_loglik == pytest.approx(want.loglik, abs=1e-6)
    assert_allclose([*fit.params, fit.tau], [*want.params, want.tau], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", ["event_free_arm", "zero_tau", "ordered", "options"])
def test_standard_errors_come_from_the_unpenalized_hessian(case):
    data = CASES[case]()
    fit = data.fit(penalty="soft")
    cov = penalty_oracles.soft_covariance(data, fit.params, fit.tau)
    assert_allclose(fit.cov, cov, rtol=1e-3, atol=1e-6)
    assert fit.wald_test("x0").statistic == pytest.approx(fit.params[1] ** 2 / cov[1, 1], rel=1e-3)


def test_indefinite_hessian_gives_no_standard_errors():
    data = datasets.all_or_none_trial()
    fit = data.fit(penalty="soft")
    assert np.linalg.eigvalsh(penalty_oracles.soft_covariance(data, fit.params, fit.tau))[0] < 0
    assert np.isnan(fit.se).all()


def test_intercept_alone():
    data = datasets.all_or_none_trial()
    data = data.replace(X=data.X[:, :0])
    assert data.fit(penalty="soft").penalized_loglik == pytest.approx(
        penalty_oracles.soft_maximum(data).loglik, abs=1e-6
    )


def test_linear_hypothesis_keeps_the_full_designs_penalty(data):
    fit, restriction = data.fit(penalty="soft"), (np.array([[1.0, 2.0]]), np.array([0.5]))
    want = 2 * (fit.penalized_loglik - penalty_oracles.soft_maximum(data, restriction).loglik)
    assert fit.lr_test(restriction).statistic == pytest.approx(want, abs=1e-5)


@pytest.mark.parametrize("case", ["event_free_arm", "infinite_tau"])
def test_profile_limits_drop_by_the_chi_square_quantile(case):
    data = CASES[case]()
    fit = data.fit(penalty="soft")
    for slope, tau in fit.confidence_interval(names=["x0", "tau"], method="profile"):
        assert np.isfinite([slope, tau]).all()
        at_slope = penalty_oracles.soft_maximum(data, oracles.pin(data, 1, slope))
        at_tau = penalty_oracles.soft_maximum(data, tau=tau)
        assert_allclose([at_slope.loglik, at_tau.loglik], fit.penalized_loglik - DROP, rtol=0, atol=1e-4)


@pytest.mark.parametrize("case", ["event_free_arm", "infinite_tau", "zero_tau"])
def test_grouped_and_one_row_per_trial_agree(case):
    data = CASES[case]()
    fit, other = data.fit(penalty="soft"), datasets.one_row_per_trial(data).fit(penalty="soft")
    assert_allclose([*other.params, other.tau], [*fit.params, fit.tau], rtol=1e-5, atol=1e-6)
    assert_allclose(other.se, fit.se, rtol=1e-5)
    assert_allclose(lr_pvalues(other), lr_pvalues(fit), rtol=1e-5)
    assert_allclose(other.confidence_interval(method="profile"), fit.confidence_interval(method="profile"), rtol=1e-4)


def test_units_and_origins_of_covariates_do_not_matter(data):
    rescaled, scales = datasets.in_bad_units(data)
    fit, other = data.fit(penalty="soft"), rescaled.fit(penalty="soft")
    assert_allclose([*other.params[1:] * scales, other.tau], [*fit.params[1:], fit.tau], rtol=1e-5)


@pytest.mark.parametrize("case", ["event_free_arm", "infinite_tau", "zero_tau", "ordered"])
def test_replicates_are_lr_tests_of_the_simulated_data(case):
    data = CASES[case]()
    fit = data.fit(penalty="soft")
    result = fit.bootstrap_test("x0", n_resamples=40, double=False, rng=1)
    samples = fit.simulate(40, rng=1, null="x0")
    want = [data.replace(y=y).fit(penalty="soft").lr_test("x0").statistic for y in samples]
    assert result.n_failed == 0
    assert result.statistic == pytest.approx(fit.lr_test("x0").statistic, abs=1e-6)
    assert_allclose(result.null_distribution, want, atol=1e-4, rtol=0)


def test_thread_count_does_not_change_the_bootstrap(data):
    fit = data.fit(penalty="soft")
    one, three = (fit.bootstrap_test("x0", n_resamples=199, rng=2, workers=workers) for workers in (1, 3))
    assert_array_equal(one.null_distribution, three.null_distribution)
    assert one.pvalue == three.pvalue


# Both tails of the penalty on log tau, and its quadratic middle.
@pytest.mark.parametrize("tau", [0.2, 0.6, 1.5, 5, 30])
def test_derivatives_match_finite_differences(data, tau):
    model = data.fit(penalty="soft")._estimate.model
    likelihood = model.kernels().objective
    spread = model.random.spread.from_user(tau)
    assert_derivatives_match(likelihood, np.array([-1.2, 0.5, spread]), np.array([1e-3, 1e-3, 1e-3 * spread]))


def test_summary_is_finite_and_names_the_estimator(data):
    summary = str(data.fit(penalty="soft").summary())
    assert "softly penalized" in summary
    assert not re.search(r"\b(inf|nan)\b", summary, re.IGNORECASE)


@pytest.mark.parametrize("method", ["lr_test", "bootstrap_test", "test"])
def test_tau_cannot_be_tested_under_the_penalty(method):
    with pytest.raises(ValueError, match="penalty=None"):
        getattr(datasets.sparse_trial().fit(penalty="soft"), method)("tau")


@pytest.mark.parametrize("case", ["event_free_arm", "infinite_tau"])
def test_infinite_summary_names_the_soft_penalty(case):
    summary = str(CASES[case]().fit().summary())
    assert re.search("penalty=.soft", summary)
    assert "firth" not in summary.lower()


def test_wrong_penalty_names_soft():
    with pytest.raises(ValueError, match=r"penalty=.soft"):
        datasets.sparse_trial().fit(penalty="firth")


def test_far_limit_under_separation_in_large_data():
    rng, n = np.random.default_rng(0), 4000
    events = np.r_[rng.binomial(n, 0.05 * rng.lognormal(0, 0.5, 10)), np.zeros(10)]
    fit = rf.logistic(events, np.arange(20) // 10, trials=n, groups=np.arange(20), penalty="soft")
    (low,), _ = fit.confidence_interval(names="x0", method="profile")
    # Far out only the penalty changes, by sqrt(p / n) for each unit of the coefficient.
    statistic, slope = fit.lr_test("x0 = -30").statistic, np.sqrt(2 / (20 * n))
    assert low == pytest.approx(-30 - (3.841459 - statistic) / (2 * slope), rel=1e-4)
    curve = fit.profile("x0")
    assert np.interp(low, curve.values, curve.loglik) == pytest.approx(fit.penalized_loglik - 3.841459 / 2, abs=1e-3)
