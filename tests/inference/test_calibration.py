"""Simulated size and power, and bootstrap intervals, against separate fits and exact binomial sums."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rarefit as rf
from every_model import MODELS


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_wald_and_lr_rates_are_those_of_separate_fits(model):
    fit, alpha = model(), 0.3
    result = fit.calibration("x0", alpha=alpha, n_simulations=60, n_resamples=0, rng=3)
    with warnings.catch_warnings(action="ignore", category=rf.UndefinedTestWarning):
        fits = [model(y) for y in fit.simulate(60, rng=3, null="x0")]
        wald, lr = np.array([[each.wald_test("x0").pvalue, each.lr_test("x0").pvalue] for each in fits]).T
    assert result.size == {"wald": np.mean(wald <= alpha), "lr": np.mean(lr <= alpha)}
    assert result.n_undefined == {"wald": np.isnan(wald).sum(), "lr": 0}
    assert result.power is None


def test_size_and_power_match_exact_binomial_sums():
    fit = rf.logistic([4], trials=[30])
    result = fit.calibration("Intercept = -1", effect=-2.2, n_simulations=3000, double=False, rng=0)
    counts, null = np.arange(31), 1 / (1 + np.e)
    statistics = 2 * (stats.binom.logpmf(counts, 30, counts / 30) - stats.binom.logpmf(counts, 30, null))
    exact_pvalues = (statistics >= statistics[:, None]) @ stats.binom.pmf(counts, 30, null)
    rejects = {
        "lr": statistics > stats.chi2.isf(0.05, 1),
        "bootstrap": stats.binom.cdf(9, 199, exact_pvalues.clip(0, 1)),
    }
    for rates, errors, risk in [
        (result.size, result.size_error, null),
        (result.power, result.power_error, 1 / (1 + np.exp(2.2))),
    ]:
        for test, chance in rejects.items():
            assert rates[test] == pytest.approx(chance @ stats.binom.pmf(counts, 30, risk), abs=3.5 * errors[test])


def test_calibration_does_not_depend_on_workers():
    one, two = (MODELS["mixed"]().calibration("x0", n_simulations=80, rng=5, workers=workers) for workers in (1, 2))
    assert repr(one) == repr(two)
    assert "Bootstrap" in repr(one)


def test_power_for_tau_exceeds_the_size():
    result = MODELS["mixed"]().calibration("tau", effect=3, n_simulations=100, n_resamples=39, rng=1)
    assert result.size["bootstrap"] < 0.15 < 0.4 < result.power["bootstrap"]
    assert result.n_undefined["wald"] == 100


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": 5}, "alpha must lie"),
        ({"alpha": 0.001}, "never reject"),
        ({"effect": [1, 2]}, "needs 1 value"),
        ({"n_simulations": 0}, "n_simulations"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        MODELS["plain"]().calibration("x0", **options)


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("model", ["plain", "firth", "mixed", "ordinal"])
def test_bootstrap_interval_holds_what_the_test_does_not_reject(model, double):
    fit, options = MODELS[model](), {"n_resamples": 499, "double": double, "rng": 2}
    (low,), (high,) = fit.confidence_interval(0.9, method="bootstrap", names="x0", **options)
    margin = 0.08 * (high - low)
    values = low - margin, low + margin, high - margin, high + margin
    rejected = [fit.bootstrap_test(f"x0 = {value}", **options).pvalue <= 0.1 for value in values]
    assert rejected == [True, False, False, True]


def test_bootstrap_interval_without_events_is_the_exact_one():
    low, high = rf.logistic([0], trials=[40]).confidence_interval(
        method="bootstrap", n_resamples=19999, double=False, rng=0
    )
    risks, counts = np.linspace(0.03, 0.15, 1201)[:, None], np.arange(41)
    statistics = stats.binom.logpmf(counts, 40, counts / 40) - stats.binom.logpmf(counts, 40, risks)
    accepted = (stats.binom.pmf(counts, 40, risks) * (statistics >= statistics[:, :1])).sum(axis=1) > 0.05
    assert low[0] == -np.inf
    assert 1 / (1 + np.exp(-high[0])) == pytest.approx(risks[accepted].max(), rel=0.05)


def test_bootstrap_interval_nears_the_profile_with_much_data():
    rng = np.random.default_rng(0)
    X, effects = np.arange(40)[:, None] % 2, rng.normal(size=40)
    fit = rf.logistic(rng.binomial(30, 1 / (1 + np.exp(-effects))), X, trials=30, groups=np.arange(40))
    names = ["x0", "tau"]
    limits = fit.confidence_interval(method="bootstrap", names=names, n_resamples=499, double=False, rng=1)
    assert_allclose(limits, fit.confidence_interval(method="profile", names=names), atol=0.1)


def test_only_simulated_intervals_take_options():
    with pytest.raises(TypeError, match="rng"):
        MODELS["plain"]().confidence_interval(method="profile", rng=1)
