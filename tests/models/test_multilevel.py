"""Random slopes and nesting: the integral, its derivatives, and the search over the covariance."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import multilevel_oracles as oracles
from derivatives import differences
from ordinal_oracles import MODELS

STRUCTURES = {
    "correlated": {"varying": ("1", "time")},
    "uncorrelated": {"varying": ("1", "x"), "correlated": False},
    "slope only": {"varying": ("treat",)},
    "nested": {"groups": ("g", "h")},
    "two slopes": {"varying": ("1", "treat", "x")},
    "three levels": {"groups": ("g", "h", "k")},
    "slope and nesting": {"varying": ("1", "treat"), "groups": ("g", "h")},
}


def study(seed=0, n_clusters=8, family=None, link="logit", fixed=("treat", "time"), **structure):
    """Clusters of eight rows, in halves and quarters, with every kind of variation."""
    rng = np.random.default_rng(seed)
    g, time = np.divmod(np.arange(8 * n_clusters), 8)
    columns = {"g": g, "h": time // 4, "k": time // 2, "treat": time % 2, "time": time / 4}
    columns["x"] = rng.normal(size=len(g)).round(1)
    effects = rng.normal(size=(4, len(g)))
    latent = effects[0, g] + 0.7 * effects[1, g] * columns["time"] + 0.7 * effects[2, 2 * g + time // 4]
    y = np.searchsorted([0.5, 1.8] if family else [0.5], latent + rng.logistic(size=len(g)))
    return oracles.Multilevel(columns | {"y": y}, fixed, **structure, family=family, link=link)


def changed(data, **columns):
    return replace(data, columns=data.columns | columns)


def redrawn(seed, index):
    data = oracles.sparse_set(seed)
    return changed(data, y=data.fit().simulate(6, rng=seed, null="treat")[index])


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_likelihood_is_the_dense_integral(structure):
    data = study(n_clusters=6, **STRUCTURES[structure])
    fit = data.fit()
    assert fit.loglik == pytest.approx(data.loglik_at(fit), abs=1e-6)


@pytest.mark.parametrize("structure", ["correlated", "nested"])
@pytest.mark.parametrize(("family", "link"), MODELS)
def test_every_ordinal_family_is_integrated(family, link, structure):
    data = study(1, family=family, link=link, **STRUCTURES[structure])
    fit = data.fit()
    assert fit.loglik == pytest.approx(data.loglik_at(fit), abs=1e-6)


@pytest.mark.parametrize("family", [None, "cumulative", "adjacent"])
def test_clusters_that_share_an_integral_are_counted_in_full(family):
    data = study(2, 60, family, varying=("1", "time"))
    fit = data.fit()
    assert fit.loglik == pytest.approx(data.loglik_at(fit), abs=1e-6)


def test_thousands_of_trials_in_a_row():
    data = study(3, 5, varying=("1", "treat"))
    rng = np.random.default_rng(3)
    risk = 0.1 * np.exp(0.2 * rng.normal(size=(5, 2)))[data.columns["g"], data.columns["treat"]]
    data = changed(data, trials=np.full(40, 1100), y=rng.binomial(1100, risk))
    fit = data.fit()
    factor = np.linalg.cholesky(np.outer(*[list(fit.sd.values())] * 2) * np.where(np.eye(2), 1, *fit.corr.values()))
    assert fit.loglik == pytest.approx(oracles.loglik(data, fit.params, factor), abs=1e-6)


@pytest.mark.parametrize(
    ("structure", "options", "penalty"),
    [(name, {}, None) for name in STRUCTURES]
    + [("correlated", {"family": family}, None) for family in ("cumulative", "adjacent", "continuation")]
    + [("correlated", {}, "soft"), ("nested", {}, "soft")],
)
def test_derivatives_match_differences(structure, options, penalty):
    model = study(n_clusters=4, **options, **STRUCTURES[structure]).fit(penalty=penalty)._estimate.model
    likelihood = model.kernels().objective
    theta = model.start() + np.random.default_rng(0).uniform(0, 0.1, model.layout.size)
    _, gradient, information = likelihood.derivatives(theta, 1e-12)
    expected = differences(likelihood, theta, np.full(len(theta), 2e-3))
    assert_allclose(gradient, expected[0], atol=1e-6)
    assert_allclose(information, expected[1], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_sparse_fits_reach_the_maximum_and_their_replicates_converge(seed):
    data = oracles.sparse_set(seed)
    fit = data.fit()
    assert fit.loglik > oracles.maximum(data).loglik - 1e-5
    assert fit.bootstrap_test("treat", n_resamples=10, double=False, rng=seed).n_failed == 0


def test_a_step_from_where_the_likelihood_is_convex_goes_uphill():
    data = oracles.sparse_set(20)
    assert data.fit().loglik > oracles.maximum(data).loglik - 1e-5


@pytest.mark.parametrize(("seed", "index"), [(26, 0), (60, 2), (128, 5)])
def test_a_probe_finds_the_higher_of_two_maxima(seed, index):
    data = redrawn(seed, index)
    fit = data.fit()
    assert fit._estimate.modes[0, -1] < fit._estimate.value - 0.1
    assert fit.loglik > oracles.maximum(data).loglik - 1e-5


@pytest.mark.parametrize("seed", [24, 82, 84, 96])
def test_replicates_at_infinity_do_not_fail(seed):
    fit = oracles.sparse_set(seed).fit()
    assert fit.bootstrap_test("treat", n_resamples=10, double=False, rng=seed).n_failed == 0


def test_a_replicate_is_a_fit_and_does_not_depend_on_the_workers():
    data = study(4, varying=("1", "time"))
    fit = data.fit()
    one, two = (fit.bootstrap_test("treat", n_resamples=12, double=False, rng=1, workers=n) for n in (1, 2))
    direct = [changed(data, y=y).fit().lr_test("treat").statistic for y in fit.simulate(12, rng=1, null="treat")]
    assert_allclose(one.null_distribution, direct, atol=1e-4)
    assert one.null_distribution.tolist() == two.null_distribution.tolist()


def test_boundaries_are_exact():
    fits = [oracles.sparse_set(seed).fit() for seed in [*range(30), 152, 404, 433]]
    sds, corrs = (np.abs([v for fit in fits for v in getattr(fit, name).values()]) for name in ("sd", "corr"))
    assert (sds == 0).any()
    assert (corrs == 1).any()
    assert not ((sds > 0) & (sds < 1e-3)).any()
    assert not ((corrs < 1) & (corrs > 1 - 1e-5)).any()


@pytest.mark.parametrize("seed", [3, 55, 317])
def test_a_likelihood_that_levels_off_has_an_infinite_estimate(seed):
    assert max(oracles.sparse_set(seed).fit().sd.values()) == np.inf


@pytest.mark.parametrize("penalty", [None, "soft"])
@pytest.mark.parametrize(("unit", "origin", "correlated"), [(1e-7, 0, False), (365, 0, True), (1, 2020, True)])
def test_units_and_origins_do_not_matter(unit, origin, correlated, penalty):
    data = study(5, 14, varying=("1", "time"), correlated=correlated)
    fit, moved = (
        data.fit(penalty=penalty),
        changed(data, time=data.columns["time"] * unit + origin).fit(penalty=penalty),
    )
    assert moved.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert moved.sd["sd(time | g)"] * unit == pytest.approx(fit.sd["sd(time | g)"], rel=1e-4)
    assert moved.params[1] == pytest.approx(fit.params[1], abs=1e-4)


def all_or_none_when_treated():
    data = study(6, 12, fixed=("treat",), varying=("treat",))
    g, treat, y = (data.columns[name] for name in ("g", "treat", "y"))
    return changed(data, y=np.where(treat, g < 4, y)), y[treat == 0].mean()


def test_an_infinite_slope_leaves_the_other_arm_finite():
    data, risk = all_or_none_when_treated()
    fit = data.fit()
    assert fit.sd == {"sd(treat | g)": np.inf}
    assert_allclose(fit.params, [np.log(risk / (1 - risk)), -np.inf], atol=1e-3)
    # In the limit, each cluster's treated rows are one Bernoulli trial.
    supremum = 48 * (risk * np.log(risk) + (1 - risk) * np.log(1 - risk)) + 4 * np.log(1 / 3) + 8 * np.log(2 / 3)
    assert fit.loglik == pytest.approx(supremum, abs=0.01)
    low, high = fit.confidence_interval(method="profile")
    assert np.isfinite([low[0], high[0]]).all()
    assert (low[1], high[1]) == (-np.inf, np.inf)


def test_the_soft_penalty_keeps_every_variance_finite_and_positive():
    diverging = all_or_none_when_treated()[0].fit(penalty="soft")
    assert 0 < diverging.sd["sd(treat | g)"] < np.inf
    assert np.isfinite(diverging.params).all()
    data = study(0, varying=("1", "x"))
    assert max(map(abs, data.fit().corr.values())) == 1
    fit = data.fit(penalty="soft")
    assert min(fit.sd.values()) > 0
    assert max(map(abs, fit.corr.values())) < 1


def test_separation_gives_the_limit_model():
    data = study(7, 12, varying=("1", "time"))
    treated = data.columns["treat"] == 1
    fit = changed(data, y=np.where(treated, 0, data.columns["y"])).fit()
    rest = replace(data, columns={name: column[~treated] for name, column in data.columns.items()}, fixed=("time",))
    assert fit.params[1] == -np.inf
    assert fit.loglik == pytest.approx(rest.fit().loglik, abs=1e-6)


def with_mega_trial(seed, arm_size=30_000):
    """A meta-analysis of eleven small trials and a huge one."""
    rng = np.random.default_rng(seed)
    sizes, trial, arm = np.tile([*rng.integers(20, 200, 11), arm_size], 2), np.tile(range(12), 2), np.repeat([1, 0], 12)
    u, v = rng.normal(size=(2, 12))[:, trial]
    events = rng.binomial(sizes, special.expit(-2.5 + 0.7 * u + arm * (0.4 * v - 0.5 * u)))
    return oracles.Multilevel({"y": events, "treat": arm, "g": trial, "trials": sizes}, ("treat",), ("1", "treat"))


# The maxima are those of BFGS from ten starts, on a separate adaptive Gauss-Hermite rule of 9 x 9 nodes.
@pytest.mark.parametrize(("seed", "maximum"), [(13, -82.0657), (17, -75.8030), (110, -81.4553), (156, -66.3463)])
def test_a_mega_trial_s_narrow_peak_is_found(seed, maximum):
    assert with_mega_trial(seed).fit().loglik == pytest.approx(maximum, abs=1e-4)


@pytest.mark.parametrize(("seed", "arm_size"), [(17, 30_000), (86, 30_000), (2, 10**6), (34, 10**6), (81, 10**6)])
def test_the_soft_penalty_stays_on_a_mega_trial_s_peak(seed, arm_size):
    data = with_mega_trial(seed, arm_size)  # The penalty's scale is below 0.012, so it moves the fit little.
    assert data.fit(penalty="soft").loglik == pytest.approx(data.fit().loglik, abs=0.012)


@pytest.mark.parametrize(
    ("events", "sizes"),
    [
        ([10343, 0, 3, 0, 0, 0, 11972, 0, 3, 0, 0, 0], [70432, 15, 32, 45, 93, 2]),
        ([319985, 0, 1, 32, 280589, 5, 1, 56], [858972, 87, 50, 445]),
    ],
)
def test_a_long_climb_along_a_mega_trial_s_ridge_is_finished(events, sizes):
    arm, trial = np.divmod(np.arange(len(events)), len(sizes))
    columns = {"y": events, "treat": 1 - arm, "g": trial, "trials": 2 * sizes}
    data = oracles.Multilevel(columns, ("treat",), ("1", "treat"))
    plain, soft = data.fit(), data.fit(penalty="soft")
    assert max(plain.sd.values()) > 0.5  # There is a false peak at 0, over 40 below.
    assert 0 < plain.loglik - soft.loglik < 0.012


def test_replicates_with_a_mega_trial_agree_with_fresh_fits():
    data = with_mega_trial(1)
    fit = data.fit()
    outcomes = fit.simulate(40, rng=0, null="treat")
    fresh = [changed(data, y=y).fit().lr_test("treat").statistic for y in outcomes]
    bootstrap = fit.bootstrap_test("treat", n_resamples=40, rng=0, double=False)
    assert_allclose(bootstrap.null_distribution, fresh, atol=1e-3)
