"""Firth's penalty: published figures, closed forms, the global maximum, and tests and intervals built on it."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import datasets
import oracles
import penalty_oracles
import rarefit as rf
from checks import lr_pvalues
from derivatives import assert_derivatives_match
from penalty_oracles import FirthSearch

DROP = stats.chi2.ppf(0.95, 1) / 2
MULTIMODAL_SEEDS = [1, 5, 13, 25, 45, 47, 59]


def lecture_example():
    """Eight rows that x0 separates, from Nicky Wakim's lesson "Numerical Problems" (2024)."""
    return datasets.Data(np.repeat([0, 1], 4), np.c_[[1.0, 2, 3, 3, 5, 6, 10, 11], [3, 2, -1, -1, 2, 4, 1, 0]])


def hard(seed):
    return datasets.Data(*penalty_oracles.hard_set(seed))


CASES = {
    "simulated": lambda: datasets.regression(0),
    "separated": lambda: datasets.often_separated(1),
    "options": datasets.with_every_option,
    "lecture": lecture_example,
    "one_predictor": lambda: datasets.Data(np.repeat([0, 1], [7, 3]), np.arange(10.0)[:, None]),
}


@pytest.fixture(params=CASES)
def data(request):
    return CASES[request.param]()


def test_lecture_example_matches_logistf():
    fit = lecture_example().fit(penalty="firth")
    low, high = fit.confidence_interval(method="profile")
    assert_allclose(fit.params, [-2.9748898, 0.4908484, 0.4313732], atol=1e-5)
    assert_allclose(fit.se, [1.7244237, 0.2745754, 0.4988396], atol=1e-5)
    assert_allclose(low, [-15.47721665, 0.05268216, -0.65793078], atol=1e-4)
    assert_allclose(high, [-0.1208883, 2.1275832, 4.4758930], atol=1e-4)
    assert_allclose([fit.lr_test(name).statistic for name in fit.names], [4.2179522, 5.0225056, 0.7807099], atol=1e-5)
    assert_allclose(lr_pvalues(fit), [0.03999841, 0.02501994, 0.37692411], atol=1e-6)


def test_lecture_example_has_logistfs_overall_tests():
    fit = lecture_example().fit(penalty="firth")
    overall = fit.lr_test(["x0", "x1"])
    assert (overall.statistic, overall.df, overall.pvalue) == pytest.approx((5.505687, 2, 0.06374636), abs=1e-5)
    assert re.search(r"Overall test.*5\.5[01].*2 df.*0\.06[34]", str(fit.summary(method="profile")))
    # logistf labels its Wald statistic "2 df", but it includes the intercept.
    assert fit.wald_test(list(fit.names)).statistic == pytest.approx(3.624899, abs=1e-4)
    assert fit.wald_test(["x0", "x1"]).statistic == pytest.approx(3.5871, abs=1e-4)


COUNTS = st.integers(0, 3) | st.integers(0, 5000)
ARMS = st.tuples(COUNTS, COUNTS).filter(any)


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.tuples(ARMS, ARMS).filter(lambda table: np.sum(table, axis=0).all()))
def test_unadjusted_carrier_adds_one_half_to_each_cell(table):
    counts, log_cells = np.array(table), np.log(np.array(table) + 0.5)
    log_odds = log_cells[:, 0] - log_cells[:, 1]
    grouped = datasets.Data(counts[:, 0], np.array([[0.0], [1.0]]), trials=counts.sum(axis=1))
    for data in (grouped, datasets.one_row_per_trial(grouped)):
        fit = data.fit(penalty="firth")
        assert_allclose(fit.params, [log_odds[0], log_odds[1] - log_odds[0]], atol=1e-6)
        assert fit.se[1] == pytest.approx(np.sqrt(np.exp(-log_cells).sum()), rel=1e-6)


def test_single_carrier_case_has_the_published_odds_ratio():
    fit = rf.logistic([19, 1], [[0], [1]], trials=[39, 1], penalty="firth")
    assert (np.exp(fit.params[1]), fit.params[1]) == pytest.approx((3.154, 1.149), abs=5e-4)


def test_fit_is_the_penalized_maximum(data):
    fit, want = data.fit(penalty="firth"), FirthSearch(data).maximum()
    assert fit.converged
    assert fit.tau is None
    assert fit.penalized_loglik == pytest.approx(want.loglik, abs=1e-8)
    assert fit.penalized_loglik == pytest.approx(penalty_oracles.firth_objective(data, fit.params), abs=1e-8)
    assert_allclose(fit.params, want.params, atol=1e-5)
    assert_allclose(fit.cov, penalty_oracles.firth_covariance(data, fit.params), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("events", [0, 1, 7, 20])
def test_intercept_alone_adds_half_an_event(events):
    fit = rf.logistic([events], trials=[20], penalty="firth")
    risk = (events + 0.5) / 21
    assert fit.params == pytest.approx([special.logit(risk)], abs=1e-6)
    assert fit.se == pytest.approx([(21 * risk * (1 - risk)) ** -0.5], rel=1e-6)
    limits = special.expit(np.ravel(fit.confidence_interval(method="profile")))
    assert_allclose(-np.diff(stats.beta.logpdf(np.c_[[risk, risk], limits], events + 1.5, 21.5 - events)), DROP, 1e-5)
    assert "Firth" in str(fit.summary())


def test_factor_with_a_hundred_levels_adds_one_half_to_each_cell():
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 9, 100)
    events = rng.binomial(sizes, 0.15)
    fit = datasets.one_row_per_trial(datasets.Data(events, np.eye(100)[:, 1:], trials=sizes)).fit(penalty="firth")
    log_odds = np.log((events + 0.5) / (sizes - events + 0.5))
    assert fit.converged
    assert_allclose(fit.params, np.r_[log_odds[0], log_odds[1:] - log_odds[0]], atol=1e-5)
    table = np.c_[events, sizes - events][[0, 5]] + 0.5
    want = stats.chi2_contingency(table, correction=False, lambda_=0).statistic
    assert fit.lr_test("x4").statistic == pytest.approx(want, abs=1e-6)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(12, 9), (20, 18), (20, 19), (40, 35)])
def test_nearly_as_many_columns_as_rows(n_rows, n_columns):
    rng = np.random.default_rng(n_columns)
    data = datasets.Data(rng.permutation(n_rows) % 3 // 2, rng.normal(size=(n_rows, n_columns)))
    fit = data.fit(penalty="firth")
    assert fit.converged
    assert_allclose(penalty_oracles.adjusted_score(data, fit.params), 0, atol=1e-5)
    assert fit.penalized_loglik >= FirthSearch(data, n_starts=20).maximum().loglik - 1e-7


def test_weights_and_trials_are_repeated_rows():
    data = datasets.with_every_option()
    repeated = data.take(np.arange(30).repeat(data.weights)).replace(weights=None)
    fit = data.fit(penalty="firth")
    for form in (repeated, datasets.one_row_per_trial(repeated)):
        other = form.fit(penalty="firth")
        assert_allclose(other.params, fit.params, atol=1e-6)
        assert_allclose(other.se, fit.se, rtol=1e-6)
        assert_allclose(lr_pvalues(other), lr_pvalues(fit), rtol=1e-5)
        assert_allclose(
            other.confidence_interval(method="profile"), fit.confidence_interval(method="profile"), atol=1e-5
        )


def test_offset_along_a_column_shifts_its_coefficient(data):
    fit, shifted = (data.replace(offset=data.row_offset + k * data.X[:, 0]).fit(penalty="firth") for k in (0, 3))
    assert_allclose(shifted.params + 3 * np.eye(len(fit.params))[1], fit.params, atol=1e-5)


def test_units_and_origins_of_covariates_do_not_matter(data):
    rescaled, scales = datasets.in_bad_units(data)
    fit, other = data.fit(penalty="firth"), rescaled.fit(penalty="firth")
    assert other.penalized_loglik == pytest.approx(fit.penalized_loglik + np.log(np.abs(scales)).sum(), abs=1e-7)
    assert_allclose(other.params[1:] * scales, fit.params[1:], rtol=1e-5)
    assert_allclose(lr_pvalues(other)[1:], lr_pvalues(fit)[1:], rtol=1e-5)


@pytest.mark.parametrize("n_restrictions", [1, 2])
def test_linear_hypothesis_keeps_the_full_designs_penalty(data, n_restrictions):
    rng = np.random.default_rng(1)
    R, r = rng.normal(size=(n_restrictions, data.design.shape[1])), rng.normal(size=n_restrictions)
    fit, oracle = data.fit(penalty="firth"), FirthSearch(data)
    result, gap = fit.lr_test((R, r)), R @ fit.params - r
    assert result.df == n_restrictions
    assert result.statistic == pytest.approx(2 * (oracle.maximum().loglik - oracle.maximum((R, r)).loglik), abs=1e-6)
    cov = penalty_oracles.firth_covariance(data, fit.params)
    assert fit.wald_test((R, r)).statistic == pytest.approx(gap @ np.linalg.solve(R @ cov @ R.T, gap), rel=1e-5)


def assert_tests_and_limits_are_global(data):
    fit, oracle = data.fit(penalty="firth"), FirthSearch(data)
    modes, (low, high) = oracle.modes(), fit.confidence_interval(method="profile")
    assert fit.penalized_loglik == pytest.approx(modes[0].loglik, abs=1e-7)
    for j, name in enumerate(fit.names):
        drops = fit.penalized_loglik - oracle.profile(j, [0, low[j], high[j]])
        assert_allclose(drops, [fit.lr_test(name).statistic / 2, DROP, DROP], atol=1e-4, err_msg=name)
    for mode in modes:
        assert mode.loglik < fit.penalized_loglik - DROP or ((low < mode.params) & (mode.params < high)).all()


def test_tests_and_profile_limits_match_the_oracle(data):
    assert_tests_and_limits_are_global(data)


@pytest.mark.parametrize("seed", MULTIMODAL_SEEDS)
def test_search_is_global_among_several_maxima(seed):
    assert len(FirthSearch(hard(seed)).modes()) > 1
    assert_tests_and_limits_are_global(hard(seed))


def test_profile_curve_is_the_global_restricted_maximum():
    data = lecture_example()
    curve = data.fit(penalty="firth").profile("x1")
    assert_allclose(curve.loglik[::4], FirthSearch(data).profile(2, curve.values[::4]), atol=1e-5)


def test_replicates_are_lr_tests_of_the_simulated_data(data):
    fit = data.fit(penalty="firth")
    result = fit.bootstrap_test("x0", n_resamples=40, double=False, rng=1)
    samples = fit.simulate(40, rng=1, null="x0")
    unweighted = data.replace(trials=data.row_trials * data.row_weights, weights=None)
    want = [unweighted.replace(y=y).fit(penalty="firth").lr_test("x0").statistic for y in samples]
    assert result.n_failed == 0
    assert result.statistic == pytest.approx(fit.lr_test("x0").statistic, abs=1e-6)
    assert_allclose(result.null_distribution, want, atol=1e-4, rtol=0)


def test_null_draws_come_from_the_restricted_penalized_fit():
    data = lecture_example()
    risk = special.expit(data.design @ FirthSearch(data).maximum(oracles.pin(data, 1)).params)
    assert_allclose(data.fit(penalty="firth").simulate(20_000, rng=0, null="x0").mean(axis=0), risk, atol=0.015)


def test_thread_count_does_not_change_the_bootstrap(data):
    fit = data.fit(penalty="firth")
    one, three = (fit.bootstrap_test("x0", n_resamples=299, rng=2, workers=workers) for workers in (1, 3))
    assert_array_equal(one.null_distribution, three.null_distribution)
    assert one.pvalue == three.pvalue


@pytest.mark.parametrize("scale", [0, 1, 4])
def test_derivatives_match_finite_differences(data, scale):
    model, size = data.fit(penalty="firth")._estimate.model, data.design.shape[1]
    theta = scale * np.array([-1.2, 0.5, -0.3, 0.8])[:size]
    assert_derivatives_match(model.kernels().objective, theta, np.full(size, 1e-3))


def test_separated_summary_names_firth():
    summary = str(lecture_example().fit().summary())
    assert re.search("penalty=.firth", summary)
    assert "soft" not in summary


@pytest.mark.parametrize("penalty", ["soft", "ridge", True])
def test_wrong_penalty_names_firth(penalty):
    with pytest.raises(ValueError, match=r"penalty=.firth"):
        lecture_example().fit(penalty=penalty)
