"""The random-intercept fit is the global maximum of the exact likelihood, at any tau."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import datasets
import oracles
import rarefit as rf
from rarefit.exceptions import UndefinedTestWarning


def with_weights_and_offset():
    rng = np.random.default_rng(0)
    data = datasets.cbpp()
    return data.replace(weights=rng.integers(0, 4, len(data.y)), offset=rng.normal(0, 0.5, len(data.y)))


INTERIOR = {
    "sparse_trial": datasets.sparse_trial,
    "cbpp": datasets.cbpp,
    "bacteria": datasets.bacteria,
    "weights_and_offset": with_weights_and_offset,
    "unequal_clusters": partial(datasets.unequal_clusters, 2),
    "large_tau": partial(datasets.large_tau, 0),
    "many_trials": partial(datasets.many_trials, 0),
}


@pytest.fixture(params=INTERIOR)
def data(request):
    return INTERIOR[request.param]()


def test_fit_is_the_maximum_of_the_exact_likelihood(data):
    fit, want = data.fit(), oracles.maximum(data)
    assert fit.converged
    assert fit.loglik == pytest.approx(want.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(want.tau, rel=1e-4)
    assert_allclose(fit.params, want.params, rtol=1e-5, atol=1e-5)
    assert_allclose(fit.se, np.sqrt(np.diag(oracles.covariance(data, want.params, want.tau))), rtol=1e-4)


@pytest.mark.parametrize("seed", range(3, 7))
@pytest.mark.parametrize("generate", [datasets.few_events, datasets.unequal_clusters, datasets.large_tau])
def test_full_and_null_fits_reach_the_supremum_on_hard_data(generate, seed):
    data = generate(seed)
    fit, full, null = data.fit(), oracles.maximum(data), oracles.maximum(data, oracles.pin(data, 1))
    assert fit.loglik == pytest.approx(full.loglik, abs=1e-6)
    assert fit.lr_test("x0").statistic == pytest.approx(2 * (full.loglik - null.loglik), abs=4e-6)


@pytest.mark.parametrize(
    ("events", "trials"),
    [
        ([74329, 3189, 16, 16, 12, 1, 12, 1, 6, 5], [164596, 44664, 308, 108, 352, 136, 136, 124, 196, 76]),
        ([2370, 60564, 219, 30, 11, 35, 47, 183, 21, 29], [33808, 3166248, 372, 272, 380, 388, 220, 304, 340, 276]),
    ],
)
def test_a_huge_cluster_s_information_is_accurate_enough_to_climb_by(events, trials):
    groups = np.arange(len(events))
    data = datasets.Data(np.array(events), (groups % 2)[:, None], groups, np.array(trials))
    assert data.fit().loglik == pytest.approx(oracles.maximum(data).loglik, abs=1e-6)


def test_linear_hypothesis_refits_tau_under_the_restriction():
    data = datasets.cbpp()
    restriction = np.array([[0.0, 1, -1, 0], [0, 0, 0, 1]]), np.array([0.5, -1])
    result = data.fit().lr_test(restriction)
    assert result.df == 2
    assert result.statistic == pytest.approx(oracles.lr_statistic(data, restriction), abs=4e-6)


def test_formula_gives_the_array_fit():
    frame = datasets.published("lme4", "cbpp")
    fit, want = rf.formula.logistic("incidence ~ C(period) + (1 | herd)", frame, trials="size"), datasets.cbpp().fit()
    assert_allclose(fit.params, want.params, atol=1e-8)
    assert fit.lr_test("C(period)").statistic == pytest.approx(want.lr_test(["x0", "x1", "x2"]).statistic)


def test_tau_is_exactly_zero_on_the_boundary():
    data = datasets.homogeneous_trial()
    fit, plain = data.fit(), data.replace(groups=None).fit()
    assert fit.tau == 0
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-9)
    assert_allclose(fit.params, plain.params, atol=1e-7)
    assert_allclose(fit.se, plain.se, rtol=1e-6)
    assert fit.lr_test("tau").statistic == 0


def test_false_maximum_at_zero_tau_is_passed_over():
    # Two large clusters that agree favour tau = 0 locally; the small ones that disagree win further out.
    y, trials = np.array([400, 400, 6, 6, 6, 0, 0, 0]), np.array([2000, 2000, 6, 6, 6, 6, 6, 6])
    data = datasets.Data(y, np.empty((8, 0)), np.arange(8), trials)
    want = oracles.maximum(data)
    assert oracles.maximum_at(data, 0.02).loglik < oracles.maximum_at(data, 0).loglik < want.loglik - 1
    fit = rf.logistic(y, groups=data.groups, trials=trials)
    assert fit.loglik == pytest.approx(want.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(want.tau, rel=1e-4)


def test_all_or_none_clusters_give_infinite_tau_and_count_as_single_trials():
    fit = datasets.all_or_none_trial().fit()
    clusters = rf.logistic([2, 6], [[0], [1]], trials=[10, 10])
    assert fit.tau == np.inf
    assert list(fit.params) == [-np.inf, np.inf]
    assert fit.loglik == pytest.approx(-10 * (special.entr([0.2, 0.8, 0.6, 0.4])).sum(), abs=1e-6)
    assert fit.lr_test("x0").statistic == pytest.approx(clusters.lr_test("x0").statistic, abs=4e-6)
    with pytest.warns(UndefinedTestWarning, match="tau"):
        assert np.isnan(fit.wald_test("x0").pvalue)


@pytest.mark.parametrize(
    ("cutoffs", "diverges"),
    [([0, 0, 0, 2, 4, 4, 4, 4], True), ([1, 2, 2, 2, 3], True), ([0, 2, 2, 2, 2, 2, 4], False)],
)
def test_ordered_clusters_get_the_better_of_the_finite_maximum_and_the_limit(cutoffs, diverges):
    data = datasets.ordered_within_clusters(cutoffs)
    fit, want = data.fit(), oracles.maximum(data)
    assert np.isinf(want.tau) == diverges
    assert fit.loglik == pytest.approx(want.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(want.tau, rel=1e-2)


def test_tau_is_tested_by_the_boundary_mixture():
    data = datasets.cbpp()
    statistic = 2 * (oracles.maximum(data).loglik - oracles.maximum_at(data, 0).loglik)
    for name in ("tau", "sd(groups)"):
        result = data.fit().lr_test(name)
        assert result.statistic == pytest.approx(statistic, abs=4e-6)
        assert result.pvalue == pytest.approx(stats.chi2.sf(statistic, 1) / 2, rel=1e-5)


def test_predictor_called_tau_keeps_its_name():
    data = datasets.sparse_trial()
    fit, plain = data.fit(names=["tau"]), data.fit()
    assert fit.lr_test("tau").statistic == plain.lr_test("x0").statistic
    assert fit.lr_test("sd(groups)").statistic == plain.lr_test("tau").statistic


def assert_same_inference(fit, other, scales=1.0):
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert other.tau == pytest.approx(fit.tau, rel=1e-5)
    assert_allclose(other.params[1:] * scales, fit.params[1:], rtol=1e-5, atol=1e-6)
    assert_allclose(other.se[1:] * np.abs(scales), fit.se[1:], rtol=1e-5)
    assert other.lr_test("x0").statistic == pytest.approx(fit.lr_test("x0").statistic, abs=4e-6)


def test_units_and_origins_of_covariates_do_not_matter(data):
    rescaled, scales = datasets.in_bad_units(data)
    assert_same_inference(data.fit(), rescaled.fit(), scales)


def test_row_order_and_cluster_labels_do_not_matter(data):
    shuffled = data.take(np.random.default_rng(0).permutation(len(data.y)))
    labels = np.array([f"site {label}"[::-1] for label in shuffled.groups])
    assert_same_inference(data.fit(), shuffled.replace(groups=labels).fit())


def test_weights_are_rows_repeated_within_their_cluster():
    data = with_weights_and_offset()
    repeated = data.take(np.arange(len(data.y)).repeat(data.weights)).replace(weights=None)
    assert_same_inference(data.fit(), repeated.fit())


def test_trials_differ_from_single_rows_only_by_the_binomial_coefficients():
    data = datasets.cbpp()
    fit, single = data.fit(), datasets.one_row_per_trial(data).fit()
    assert fit.loglik - single.loglik == pytest.approx(np.log(special.comb(data.trials, data.y)).sum(), abs=1e-6)
    assert_allclose(np.r_[fit.params, fit.se, fit.tau], np.r_[single.params, single.se, single.tau], rtol=1e-6)
