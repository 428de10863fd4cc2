"""Tests and intervals on fits with random slopes or nesting."""

import math

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

import multilevel_oracles as oracles
import rarefit as rf
from rarefit.inference.calibrated.sparsity import _decorrelate
from rarefit.inference.profiles import Profiles
from rarefit.models.parameters import Curved

INTERCEPT, SLOPE, COR = "sd(g)", "sd(x | g)", "cor(Intercept, x | g)"


def trials(seed=2, rho=-0.6, sd=0.8, n=24, size=20):
    rng, (g, x) = np.random.default_rng(seed), np.divmod(np.arange(2 * n), 2)
    a, b = rng.normal(size=(2, n))[:, g]
    y = rng.binomial(size, expit(-1 + a + sd * (rho * a + math.sqrt(1 - rho**2) * b) * x))
    return oracles.Multilevel({"y": y, "x": x, "g": g, "trials": np.full(2 * n, size)}, ("x",), ("1", "x"))


def fit_of(random, data=None, **options):
    columns = (data or trials()).columns
    return rf.formula.logistic(f"y ~ x{random}", columns, trials=columns["trials"], **options)


@pytest.fixture(scope="module")
def fit():
    return trials().fit()


def dense_profile(data, fit, position, value):
    """The oracle's maximum with one of two standard deviations and their correlation held."""

    def loss(free):
        first, second, rho = np.insert(free[2:], position, value)
        factor = [[first, 0], [second * rho, second * math.sqrt(1 - rho**2)]]
        return -oracles.evaluate(data, free[:2], factor, grid=oracles.MEDIUM)[0]

    start = [*fit.params, *np.delete([*fit.sd.values(), *fit.corr.values()], position)]
    bounds = [(None, None)] * 2 + [b for j, b in enumerate([(0, 3), (0, 3), (-0.999, 0.999)]) if j != position]
    return -optimize.minimize(loss, start, bounds=bounds, method="SLSQP").fun


@pytest.mark.parametrize(("position", "name"), [(0, INTERCEPT), (1, SLOPE), (2, COR)])
def test_profile_limits_match_the_dense_oracle(fit, position, name):
    for limit in np.ravel(fit.confidence_interval(names=[name])):
        statistic = 2 * (fit.loglik - dense_profile(trials(), fit, position, limit))
        assert statistic == pytest.approx(stats.chi2.isf(0.05, 1), abs=0.01)


def test_a_traced_correlation_matches_the_dense_oracle(fit):
    profile = fit.profile(COR)
    assert profile.loglik[30] == pytest.approx(dense_profile(trials(), fit, 2, profile.values[30]), abs=0.005)


class Product(Curved):
    """Of the intercept's and slope's rows."""

    def at(self, theta):
        return float((self.row @ theta).prod())

    def gradient(self, theta):
        return (self.row @ theta)[::-1] @ self.row


def test_any_smooth_function_is_profiled():
    data, plain = trials().columns, fit_of("")
    product = Product(plain._estimate.model.layout.basis)
    for limit in Profiles(plain._estimate).limits(product, 2):

        def loss(a, limit=limit):
            return -stats.binom.logpmf(data["y"], data["trials"], expit(a + limit / a * data["x"])).sum()

        assert plain.loglik + optimize.minimize_scalar(loss, bounds=(-3, -0.1)).fun == pytest.approx(2, abs=1e-3)


def test_limits_reach_the_ends_exactly():
    vague = trials(sd=0, n=8).fit().confidence_interval(names=[SLOPE, COR])
    assert (vague.low.tolist(), vague.high[1]) == ([0, -1], 1)
    low, high = trials(rho=1, sd=1.2, size=100).fit().confidence_interval(names=[COR])
    assert 0 < low[0] < high[0] == 1
    assert oracles.sparse_set(11).fit().confidence_interval(names=["sd(g:h)"]).high[0] == math.inf


def test_a_slope_takes_its_correlation_with_it(fit):
    reduced = fit_of(" + (1 | g)")
    statistic = 2 * (fit.loglik - reduced.loglik)
    for test in fit.lr_test(SLOPE), fit.lr_test(f"{SLOPE} = 0", alternative="greater"), rf.lr_test(reduced, fit):
        assert (test.df, test.boundary, test.hypothesis) == (2, True, f"{SLOPE} = 0")
        assert test.pvalue == pytest.approx(stats.chi2.sf(statistic, [1, 2]).mean(), rel=1e-4)
    assert "chi-square on 1 and 2 df" in fit.methods(test, interval="wald")
    assert reduced.lr_test(*reduced.sd) == reduced.lr_test("tau")


def test_a_correlation_has_an_ordinary_test(fit):
    reduced = fit_of(" + (1 + x || g)")
    z = -math.sqrt(2 * (fit.loglik - reduced.loglik))
    assert fit.lr_test(COR).pvalue == pytest.approx(2 * stats.norm.cdf(z), rel=1e-4)
    assert rf.lr_test(fit, reduced, alternative="less").pvalue == pytest.approx(stats.norm.cdf(z), rel=1e-4)
    run = fit.bootstrap_test(COR, alternative="less", n_resamples=39, double=False, rng=1)
    assert run.statistic == pytest.approx(z, abs=1e-4)
    assert run.null_distribution.min() < 0 < run.null_distribution.max()
    assert z < fit.wald_test(COR).z < 0
    with pytest.raises(ValueError, match="method='profile'"):
        fit.confidence_interval(names=[COR], method="bootstrap")


def test_several_deviations_get_a_bound_and_a_bootstrap(fit):
    plain = fit_of("")
    test = rf.lr_test(fit, plain)
    assert test == fit.lr_test(f"{INTERCEPT}, {SLOPE}")
    assert (test.df, test.method) == (3, "Conservative likelihood-ratio")
    assert test.statistic == pytest.approx(2 * (fit.loglik - plain.loglik), abs=1e-4)
    run = fit.test(list(fit.sd), n_resamples=39, rng=1).bootstrap
    assert (run.boundary, run.n_failed, run.pvalue_single) == (True, 0, 1 / 40)


def test_nested_fits_are_matched_by_their_clusters():
    data = trials()
    full, inner = fit_of(" + (1 | g/x)", data), fit_of(" + (1 | g:x)", data)
    test = rf.lr_test(full, inner)
    assert (test.hypothesis, test.df) == ("sd(g) = 0", 1)
    assert test.statistic == pytest.approx(2 * (full.loglik - inner.loglik), abs=1e-4)
    with pytest.raises(ValueError, match="does not have the smaller one's random x"):
        rf.lr_test(full, fit_of(" + (0 + x | g)", data))


@pytest.mark.parametrize("name", [SLOPE, COR])
def test_refits_agree_with_single_fits(fit, name):
    outcomes = fit.simulate(4, rng=1, null=name)
    refits = fit.refit(outcomes, name)
    for i, y in enumerate(outcomes):
        one = oracles.Multilevel(trials().columns | {"y": y}, ("x",), ("1", "x")).fit()
        found = {key: values[i] for key, values in (refits.sd | refits.corr).items()}
        assert found == pytest.approx(one.sd | one.corr, abs=0.02, nan_ok=True)
        assert refits.lr_pvalue[i] == pytest.approx(one.lr_test(name).pvalue, abs=0.005)
    assert COR in refits.to_frame()


@pytest.mark.parametrize(("name", "effect"), [(SLOPE, 1.5), (COR, -0.9)])
def test_calibration_sets_the_named_parameter(fit, name, effect):
    result = fit.calibration(name, effect=effect, n_simulations=30, n_resamples=0, rng=1)
    assert result.null_random[name] == pytest.approx(0, abs=1e-9)
    assert result.size["lr"] < 0.25 < 0.6 < result.power["lr"]
    assert f"{name} = {effect}" in str(result)


def test_errors_name_the_models_own_keys():
    slope_only = fit_of(" + (0 + x | g)")
    for call in slope_only.profile, slope_only.lr_test:
        with pytest.raises(ValueError, match=r"sd\(x \| g\)"):
            call("tau")


def test_a_varying_effect_in_few_trials_is_calibrated_even_at_a_variance_of_0():
    data = trials(sd=0, n=8, size=2000)
    test = fit_of(" + (1 + x || g)", data).contrast("x", n_resamples=40).test
    assert test.double
    assert fit_of(" + (1 | g)", data).contrast("x").test.reference == "chi-square"


@pytest.mark.parametrize("seed", [0, 1, 5])
def test_decorrelation_is_generalized_least_squares(seed):
    model, rng = oracles.sparse_set(seed).fit()._estimate.model, np.random.default_rng(0)
    axes = model.random.axes(model.start() + 0.1)
    n = len(axes[0].loadings)
    x, weights = rng.normal(size=(2, n)), rng.uniform(1, 3, n)
    covariance = np.diag(1 / weights)
    for axis in axes:
        cluster = np.searchsorted(axis.start, np.arange(n), side="right")
        covariance += axis.variance * np.outer(axis.loadings, axis.loadings) * np.equal.outer(cluster, cluster)
    whitened = _decorrelate(x, weights, axes)[0]
    np.testing.assert_allclose((whitened * weights) @ whitened.T, x @ np.linalg.solve(covariance, x.T))


def visits(seed, origin=0):
    rng, g, x = np.random.default_rng(seed), np.arange(12).repeat(12), np.tile(np.arange(4.0), 36)
    eta = -0.5 + rng.normal(size=12)[g] + (x - 1.5) * rng.normal(0.2, 0.8, 12)[g]
    y = 1 * (eta + rng.logistic(size=144) > 0)
    return oracles.Multilevel({"y": y, "x": x + origin, "g": g}, ("x",), ("1", "x"))


def dense_correlation(seed, origin, rho):
    """The oracle's maximum with the correlation held at that origin, over effects at the first visit."""
    data = visits(seed)
    fit, moved = data.fit(), visits(seed, origin).fit()
    slope, across = moved.sd[SLOPE], math.sqrt((1 - rho) * (1 + rho))

    def loss(free):
        first = (origin * free[3] + free[2]) / abs(rho) if origin else free[2]
        factor = np.array([[1, origin], [0, 1]]) @ [[first * across, first * rho], [0, free[3]]]
        return -oracles.evaluate(data, free[:2], np.linalg.cholesky(factor @ factor.T), grid=oracles.MEDIUM)[0]

    start = [*fit.params, moved.sd[INTERCEPT] - origin * slope, slope]
    return -optimize.minimize(loss, start, bounds=[(None, None)] * 2 + [(-4, 4), (0.05, 3)], method="SLSQP").fun


@pytest.mark.parametrize("origin", [0, 2015])
def test_a_correlations_limits_survive_a_lesser_maximum_and_a_distant_origin(origin):
    fit = visits(9, origin).fit()
    low, high = np.ravel(fit.confidence_interval(names=[COR]))
    assert low < fit.corr[COR] < high
    for limit in low, high:
        statistic = 2 * (fit.loglik - dense_correlation(9, origin, limit))
        assert statistic == pytest.approx(stats.chi2.isf(0.05, 1), abs=0.02)


def test_a_correlation_inside_the_boundary_is_not_shown_on_it():
    fit = visits(9, 2015).fit()
    assert "-0.99999983; 95% profile interval -0.999999971 to -0.999999" in str(fit.summary(method="profile"))
    assert f"{COR} = -0.99999983" in fit.methods(interval="profile")


def test_the_notes_fit_an_infinite_slope_beside_a_finite_intercept():
    g, x = np.arange(8).repeat(8), np.tile([0, 1], 32)
    y = np.where(x, g % 2, np.arange(64) % 3 == 0)
    fit = rf.formula.logistic("y ~ x + (1 + x | g)", {"y": y, "x": x, "g": g})
    assert math.isfinite(fit.params[0])
    assert fit.sd[SLOPE] == math.inf
    notes = " ".join(str(fit.summary(method="profile")).split())
    assert "no coefficient that they reach is finite" in notes
    assert "tau" not in notes


def test_the_soft_penalty_follows_a_variance_past_the_ceiling():
    g, ward = np.arange(12).repeat(12), np.arange(144) % 3
    fit = rf.formula.logistic("y ~ 1 + (1 | g/ward)", {"y": g % 2, "g": g, "ward": ward}, penalty="soft")
    assert 100 < fit.tau < 200
    assert np.isfinite(fit.se).all()
