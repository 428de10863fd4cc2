"""Ordinal fits, tests, intervals and bootstraps, against slow oracles and exact identities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ordinal_oracles as oracles
import rarefit as rf
from checks import lr_pvalues
from derivatives import assert_derivatives_match
from ordinal_oracles import MODELS, Ratings

FAMILIES = ["cumulative", "adjacent", "continuation"]
DROP = stats.chi2.ppf(0.95, 1) / 2

every_model = pytest.mark.parametrize(("family", "link"), MODELS)
every_family = pytest.mark.parametrize("family", FAMILIES)
with_and_without_groups = pytest.mark.parametrize("grouped", [False, True], ids=["plain", "grouped"])


def ratings(family, link="logit", grouped=False):
    """Six clusters of ten on four levels, with a flag and a measurement."""
    rng = np.random.default_rng(4)
    groups, X = np.arange(6).repeat(10), np.c_[np.arange(60) % 2, rng.normal(1, 1, 60)]
    latent = X @ [0.8, -0.5] + np.linspace(-2, 2, 6)[groups] + rng.logistic(size=60)
    return Ratings(np.digitize(latent, [-1.2, 0.2, 1.8]), X, 4, family, link, groups if grouped else None)


def with_empty_level(data, position):
    return data.replace(y=data.y + (data.y >= position), n_levels=data.n_levels + 1)


def with_flag_only_at_the_top(data):
    flag = (data.y == data.n_levels - 1) & (np.arange(len(data.y)) % 2 == 0)
    return data.replace(X=np.c_[flag, data.X[:, 1]]), flag


def assert_same_fit(fit, other):
    assert fit.loglik == pytest.approx(other.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(other.tau, abs=1e-4)
    assert_allclose(fit.params, other.params, atol=1e-4)
    assert_allclose(fit.se, other.se, rtol=1e-3)


def assert_is_the_maximum(fit, data):
    best = oracles.maximum(data)
    assert fit.converged
    assert fit.loglik == pytest.approx(best.loglik, abs=1e-6)
    assert (fit.tau or 0) == pytest.approx(best.tau, abs=1e-4)
    assert_allclose(fit.params, best.params, atol=1e-4)
    assert_allclose(fit.cov, oracles.covariance(data, best.params, best.tau), rtol=1e-3, atol=1e-5)


@every_model
@with_and_without_groups
def test_fit_and_tests_match_the_oracle(family, link, grouped):
    data = ratings(family, link, grouped)
    fit = data.fit()
    assert fit.names == ("0|1", "1|2", "2|3", "x0", "x1")
    assert_is_the_maximum(fit, data)
    for hypothesis, pinned in ("x0", {3: 0}), (["x0", "x1"], {3: 0, 4: 0}), ((np.eye(5)[[1]], [0.5]), {1: 0.5}):
        null = oracles.climb(data, fit.params, fit.tau, pinned)
        assert fit.lr_test(hypothesis).statistic == pytest.approx(2 * (fit.loglik - null.loglik), abs=1e-5)
    if grouped:
        null = oracles.maximum(data.replace(groups=None))
        assert fit.lr_test("tau").statistic == pytest.approx(2 * (fit.loglik - null.loglik), abs=1e-5)


@every_model
@with_and_without_groups
def test_profile_limits_of_thresholds_and_slopes_match_the_oracle(family, link, grouped):
    data = ratings(family, link, grouped)
    fit = data.fit()
    low, high = fit.confidence_interval(method="profile")
    assert ((low < fit.params) & (fit.params < high)).all()
    for j in [1, 3] if grouped else range(5):
        for limit in low[j], high[j]:
            profile = oracles.climb(data, fit.params, fit.tau, {j: limit})
            assert fit.loglik - profile.loglik == pytest.approx(DROP, abs=1e-4)


@every_family
@pytest.mark.parametrize(("grouped", "penalty"), [(False, None), (True, None), (False, "firth")])
def test_two_levels_are_the_logistic_model(family, grouped, penalty):
    data = ratings(family, grouped=grouped)
    data = data.replace(y=data.y // 2, n_levels=2)
    fit, binary = data.fit(penalty=penalty), rf.logistic(data.y, data.X, groups=data.groups, penalty=penalty)
    signs = np.array([-1, 1, 1])
    assert fit.loglik == pytest.approx(binary.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(binary.tau, abs=1e-4)
    assert_allclose(signs * fit.params, binary.params, atol=1e-4)
    assert_allclose(np.outer(signs, signs) * fit.cov, binary.cov, atol=1e-4)
    assert_allclose(lr_pvalues(fit), lr_pvalues(binary), atol=1e-5)
    assert_allclose(
        np.sort(signs * fit.confidence_interval(method="profile"), axis=0),
        binary.confidence_interval(method="profile"),
        atol=1e-4,
    )
    if not grouped:
        assert fit.score_test("x0").statistic == pytest.approx(binary.score_test("x0").statistic, abs=1e-5)


@every_model
@pytest.mark.parametrize(("grouped", "penalty"), [(False, None), (True, None), (False, "firth")])
def test_reversing_the_scale_flips_the_signs_in_symmetric_models_only(family, link, grouped, penalty):
    data = ratings(family, link, grouped)
    fit, mirrored = data.fit(penalty=penalty), data.replace(y=3 - data.y).fit(penalty=penalty)
    if family == "continuation" or link == "cloglog":
        assert abs(fit.loglik - mirrored.loglik) > 1e-3
        assert mirrored.params[3] < 0 < fit.params[3]
        return
    order = [2, 1, 0, 3, 4]
    assert mirrored.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert mirrored.tau == pytest.approx(fit.tau, abs=1e-4)
    assert_allclose(-mirrored.params[order], fit.params, atol=1e-4)
    assert_allclose(mirrored.se[order], fit.se, rtol=1e-4)


def with_weights_and_offset(data):
    rng = np.random.default_rng(1)
    return data.replace(weights=rng.integers(4, size=len(data.y)), offset=rng.normal(0.5, 0.4, len(data.y)))


@every_model
@pytest.mark.parametrize("weighted", [False, True])
class TestDerivatives:
    THETA = np.array([-1.2, 0.1, 0.9, 0.5, -0.3])

    @pytest.fixture
    def data(self, family, link, weighted):
        data = ratings(family, link, grouped=True)
        return with_weights_and_offset(data) if weighted else data

    def test_without_groups(self, data):
        likelihood = data.replace(groups=None).fit()._estimate.model.kernels().family
        for scale in 0.3, 1, 4:
            assert_derivatives_match(likelihood, scale * self.THETA, np.full(5, 1e-3))

    @pytest.mark.parametrize("tau", [0.1, 1.5, 5, 30])
    def test_with_groups(self, data, tau):
        model = data.fit()._estimate.model
        likelihood = model.kernels().objective
        spread = model.random.spread.from_user(tau)
        theta = np.r_[self.THETA, spread]
        expected = oracles.loglik(data, model.layout.basis @ self.THETA, tau)
        assert likelihood.derivatives(theta, 1e-12)[0] + model.constant == pytest.approx(expected, abs=1e-8)
        assert_derivatives_match(likelihood, theta, 1e-3 * np.r_[np.ones(5), max(spread, 0.1)])

    def test_with_firths_penalty(self, data):
        data = data.replace(groups=None)
        model = data.fit(penalty="firth")._estimate.model
        value, gradient, _ = model.kernels().objective.derivatives(self.THETA)

        def objective(theta):
            return oracles.firth_objective(data, model.layout.basis @ theta)

        slopes = [(objective(self.THETA + move) - objective(self.THETA - move)) / 2e-5 for move in 1e-5 * np.eye(5)]
        assert value + model.constant == pytest.approx(objective(self.THETA), abs=1e-8)
        assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-6)


@every_model
@with_and_without_groups
def test_weights_repeat_rows_and_offsets_shift_the_predictor(family, link, grouped):
    data = with_weights_and_offset(ratings(family, link, grouped))
    fit = data.fit()
    assert_is_the_maximum(fit, data)
    assert_same_fit(fit, data.take(np.arange(60).repeat(data.weights)).replace(weights=None).fit())
    shifted = data.replace(offset=data.offset + 40 + 2 * data.X[:, 1]).fit()
    assert_allclose(shifted.params, fit.params + np.array([40, 40, 40, 0, -2]), atol=1e-4)


@every_model
@with_and_without_groups
@pytest.mark.parametrize("position", [0, 2, 4])
def test_an_empty_level_keeps_its_thresholds(family, link, grouped, position):
    full = ratings(family, link, grouped)
    data = with_empty_level(full, position)
    fit, without = data.fit(), full.fit()
    assert fit.converged
    assert fit.names == ("0|1", "1|2", "2|3", "3|4", "x0", "x1")
    if family == "adjacent" and position == 2:
        best = oracles.maximum(data)
        assert fit.loglik == pytest.approx(best.loglik, abs=1e-6)
        assert_allclose(fit.params, np.r_[best.params[0], np.inf, -np.inf, best.params[3:]], atol=1e-4)
        assert abs(fit.params[-2] - without.params[-2]) > 0.01  # The declared spacing counts.
        return
    coincide = family == "cumulative" and position == 2
    added = without.params[1] if coincide else np.inf if position == 4 else -np.inf
    place = min(position, 3)
    assert fit.loglik == pytest.approx(without.loglik, abs=1e-6)
    assert fit.tau == pytest.approx(without.tau, abs=1e-4)
    assert_allclose(fit.params, np.insert(without.params, place, added), atol=1e-4)
    assert_allclose(fit.se, np.insert(without.se, place, without.se[1] if coincide else np.nan), rtol=1e-3)
    assert fit.lr_test("x0").statistic == pytest.approx(without.lr_test("x0").statistic, abs=1e-5)
    assert_allclose(
        fit.confidence_interval(names="x0", method="profile"),
        without.confidence_interval(names="x0", method="profile"),
        atol=1e-4,
    )


@every_model
@pytest.mark.parametrize(("position", "threshold", "side"), [(0, 0, 1), (4, 3, 0)])
def test_an_infinite_threshold_has_one_finite_limit(family, link, position, threshold, side):
    data = with_empty_level(ratings(family, link), position)
    fit = data.fit()
    limits = np.array(fit.confidence_interval(method="profile"))[:, threshold]
    assert limits[1 - side] == fit.params[threshold]
    assert fit.loglik - oracles.maximum(data, {threshold: limits[side]}).loglik == pytest.approx(DROP, abs=1e-4)


@every_family
def test_several_empty_levels_at_once(family):
    data = ratings(family)
    data = data.replace(y=np.array([1, 2, 5, 6])[data.y], n_levels=8)
    fit, best = data.fit(), oracles.maximum(data)
    assert fit.params[[0, 6]].tolist() == [-np.inf, np.inf]
    assert fit.loglik == pytest.approx(best.loglik, abs=1e-6)
    assert_allclose(fit.params[7:], best.params[7:], atol=1e-4)


@every_model
@with_and_without_groups
def test_quasi_separation_gives_the_fit_to_the_other_rows(family, link, grouped):
    data, flag = with_flag_only_at_the_top(ratings(family, link, grouped))
    fit, rest = data.fit(), data.replace(X=data.X[:, 1:]).take(~flag).fit()
    assert fit.loglik == pytest.approx(rest.loglik, abs=1e-6)
    assert_allclose(fit.params, np.insert(rest.params, 3, np.inf), atol=1e-4)
    assert_allclose(fit.se, np.insert(rest.se, 3, np.nan), rtol=1e-3)
    (low,), (high,) = fit.confidence_interval(names="x0", method="profile")
    assert high == np.inf
    assert fit.loglik - oracles.maximum(data, {3: low}).loglik == pytest.approx(DROP, abs=1e-4)


@every_model
@with_and_without_groups
def test_complete_separation_has_a_supremum_of_zero(family, link, grouped):
    dose = np.arange(12.0) - 5.5
    data = Ratings(np.arange(12) // 4, dose[:, None], 3, family, link, np.arange(12) % 4 if grouped else None)
    fit = data.fit()
    assert fit.loglik == 0
    assert fit.params.tolist() == [-np.inf, np.inf, np.inf]
    assert fit.lr_test("x0").statistic == pytest.approx(24 * np.log(3), abs=1e-6)


@every_model
def test_clusters_that_never_vary_make_tau_infinite(family, link):
    level_of_cluster, groups = np.repeat([0, 1, 2], [2, 5, 3]), np.arange(10).repeat(4)
    fit = Ratings(level_of_cluster[groups], np.empty((40, 0)), 3, family, link, groups).fit()
    assert fit.tau == np.inf
    assert fit.params.tolist() == [-np.inf, np.inf]
    # In the limit each cluster is one draw from a multinomial.
    assert fit.loglik == pytest.approx(np.log([0.2, 0.5, 0.3]) @ [2, 5, 3], abs=1e-6)


@every_model
def test_identical_clusters_put_tau_at_zero(family, link):
    data = ratings(family, link).take(np.tile(np.arange(0, 60, 3), 4))
    fit, plain = data.replace(groups=np.arange(4).repeat(20)).fit(), data.fit()
    assert fit.tau == 0
    assert_allclose(fit.params, plain.params, atol=1e-6)


@every_model
@pytest.mark.parametrize("case", ["regular", "separated", "empty top", "empty interior"])
def test_firth_matches_the_oracle(family, link, case):
    data = ratings(family, link)
    data = {
        "regular": data,
        "separated": with_flag_only_at_the_top(data)[0],
        "empty top": with_empty_level(data, 4),
        "empty interior": with_empty_level(data, 2),
    }[case]
    fit = data.fit(penalty="firth")
    params, limits = fit.params, fit.confidence_interval(names="x0", method="profile")
    if family == "cumulative" and case == "empty interior":
        assert params[1] == params[2]
        data, params = data.without_levels([2]), np.delete(params, 2)
    best, slope = oracles.firth_maximum(data), data.n_levels - 1
    assert np.isfinite(fit.se).all()
    assert fit.penalized_loglik == pytest.approx(best.loglik, abs=1e-6)
    assert_allclose(params, best.params, atol=1e-4)
    if case == "separated":
        drops = [best.loglik - oracles.firth_maximum(data, {slope: at}).loglik for at in (0, *np.ravel(limits))]
        assert_allclose(drops, [fit.lr_test("x0").statistic / 2, DROP, DROP], atol=1e-4)


@pytest.mark.parametrize("counts", [[7, 3, 1], [0, 4, 0, 9, 0], [5, 0, 0, 2]])
def test_firth_adds_a_half_to_a_saturated_adjacent_model(counts):
    levels = np.arange(len(counts))
    fit = rf.ordinal(levels.repeat(counts), levels=levels.tolist(), family="adjacent", penalty="firth")
    assert_allclose(fit.params, -np.diff(np.log(np.add(counts, 0.5))), atol=1e-6)


def small_trial(family, link="logit", grouped=False):
    """Six clusters of four, with two levels so rare that replicates often lack them."""
    y = np.array([0, 0, 0, 0, 0, 0, 2, 0, 2, 2, 3, 2, 0, 1, 0, 2, 2, 2, 0, 2, 0, 0, 0, 2])
    return Ratings(y, np.arange(24)[:, None] % 2.0, 4, family, link, np.arange(24) // 4 if grouped else None)


@every_model
@pytest.mark.parametrize(("grouped", "penalty"), [(False, None), (True, None), (False, "firth")])
def test_replicates_are_lr_tests_of_the_simulated_data(family, link, grouped, penalty):
    data = small_trial(family, link, grouped)
    fit = data.fit(penalty=penalty)
    result = fit.bootstrap_test("x0", n_resamples=30, double=False, rng=1)
    samples = [data.replace(y=y) for y in fit.simulate(30, rng=1, null="x0")]
    counts = np.array([sample.counts for sample in samples])
    assert (counts[:, [1, 3]] == 0).any(axis=0).all()
    assert result.n_failed == 0
    expected = [sample.fit(penalty=penalty).lr_test("x0").statistic for sample in samples]
    assert_allclose(result.null_distribution, expected, atol=1e-4, rtol=0)


@every_family
@with_and_without_groups
def test_replicates_of_weighted_data_with_an_empty_level(family, grouped):
    data = with_weights_and_offset(with_empty_level(small_trial(family, grouped=grouped), 2))
    fit = data.fit()
    samples = fit.simulate(15, rng=2, null="x0")
    assert samples.shape == (15, 24, 5)
    assert (samples.sum(axis=2) == data.weights).all()
    assert not samples[..., 2].any()
    cells = data.take(np.arange(24).repeat(5)).replace(y=np.tile(np.arange(5), 24))
    expected = [cells.replace(weights=counts.ravel()).fit().lr_test("x0").statistic for counts in samples]
    result = fit.bootstrap_test("x0", n_resamples=15, double=False, rng=2)
    assert_allclose(result.null_distribution, expected, atol=1e-4, rtol=0)


@every_family
@with_and_without_groups
def test_threads_do_not_change_the_bootstrap(family, grouped):
    fit = small_trial(family, grouped=grouped).fit()
    one, three = (fit.bootstrap_test("x0", n_resamples=200, rng=5, workers=workers) for workers in (1, 3))
    assert_array_equal(one.null_distribution, three.null_distribution)
    assert one.pvalue == three.pvalue


@every_model
@with_and_without_groups
@pytest.mark.parametrize("weighted", [False, True])
def test_simulated_frequencies_follow_the_model(family, link, grouped, weighted):
    data = ratings(family, link, grouped)
    data = data.replace(weights=np.full(60, 3)) if weighted else data
    fit, n = data.fit(), 3000
    z = np.linspace(-7, 7, 57)
    law = np.average([oracles.probabilities(data, fit.params, b) for b in (fit.tau or 0) * z], 0, stats.norm.pdf(z))
    samples = fit.simulate(n, rng=0)
    shares = samples / 3 if weighted else np.eye(4)[samples]
    # A share has at most the variance of a single draw.
    assert (np.abs(shares.mean(axis=0) - law) < 5 * np.sqrt(law * (1 - law) / n)).all()
    correlations = np.corrcoef((shares @ np.arange(4))[:, [0, 1, 59]].T)[0]
    assert abs(correlations[2]) < 4 / np.sqrt(n)
    assert (correlations[1] > 4 / np.sqrt(n)) == grouped
