"""Searches reach the maximum, and limits are found, on data that mislead a plain climb."""

import numpy as np
import pytest
from scipy import optimize, special

import hard_searches
import ordinal_oracles
import rarefit as rf


def ratings(data):
    X = np.column_stack(list(data["X"].values()))
    return ordinal_oracles.Ratings(data["y"], X, len(data["levels"]), data["family"], data["link"], data.get("groups"))


@pytest.mark.parametrize("seed", [0, 2, 14, 15, 28, 77, 92, 98])
def test_a_refit_succeeds_wherever_a_fit_does(seed):
    data = hard_searches.small_ordinal_trial(seed)
    fit = rf.ordinal(**data)
    test, outcomes = fit.bootstrap_test("t", n_resamples=200, double=False, rng=1), fit.simulate(200, rng=1, null="t")
    assert test.n_failed == 0
    lacking = [i for i, y in enumerate(outcomes) if len(set(y)) <= np.ptp(y)][:8]
    separate = [rf.ordinal(**data | {"y": outcomes[i]}).lr_test("t").statistic for i in lacking]
    assert test.null_distribution[lacking] == pytest.approx(separate, abs=1e-4)


def test_a_replicate_can_hold_thresholds_apart_around_its_empty_level():
    fit = rf.ordinal([0] * 9 + [1] + [2] * 10, levels=range(3))
    h = "`1|2` - `0|1` = 0.2"
    test, outcomes = fit.bootstrap_test(h, n_resamples=40, double=False, rng=1), fit.simulate(40, rng=1, null=h)
    i = next(i for i, y in enumerate(outcomes) if 1 not in y)
    counts = np.bincount(outcomes[i])[::2]
    null = optimize.minimize_scalar(lambda cut: -counts @ special.log_expit([cut, -cut - 0.2]))
    assert test.null_distribution[i] == pytest.approx(2 * (counts @ np.log(counts / 20) + null.fun), abs=1e-4)


@pytest.mark.parametrize("seed", [514, 865, 871, 1051, 1885, 1897, 2398, 2499])
def test_firth_finds_the_hill_of_every_carrier(seed):
    data = hard_searches.few_carriers(seed)
    assert hard_searches.missed_by_firth(data, rf.logistic(**data)) == []


@pytest.mark.parametrize(("seed", "dose"), [(57, 10.73), (349, 26.77)])
def test_ordinal_firth_finds_the_hill_of_every_carrier(seed, dose):
    data = hard_searches.ordinal_carriers(seed)
    fit = rf.ordinal(**data)
    assert fit.params[fit.names.index("dose")] == pytest.approx(dose, rel=0.01)
    assert fit.penalized_loglik == pytest.approx(ordinal_oracles.firth_objective(ratings(data), fit.params), abs=1e-6)
    assert fit.penalized_loglik > ordinal_oracles.firth_maximum(ratings(data)).loglik + 0.01


def test_a_low_hill_between_two_stations_beats_tau_zero():
    data = {"y": np.array([2] * 6 + [0] * 7 + [3, 0]), "groups": np.arange(15) // 3, "levels": range(4)}
    data |= {"X": {"a": [0, 0, 2, 2, 1, 0, 0, 0, 0, 1, 2, 0, 2, 2, 1], "b": [0, 1, 0, 1] + [0] * 11}}
    data |= {"family": "cumulative", "link": "cloglog"}
    fit, best = rf.ordinal(**data), ordinal_oracles.maximum(ratings(data))
    assert (fit.tau, fit.loglik) == pytest.approx((best.tau, best.loglik), abs=2e-3)
    assert fit.tau > 0.5


@pytest.mark.parametrize("seed", [*range(24), 34, 37, 40, 49, 52, 58, 173, 263, 287, 400, 425, 442, 1060, 20410])
def test_heavy_rows_in_nearly_separated_data(seed):
    data = hard_searches.heavy_rows(seed)
    fit = (rf.ordinal if "levels" in data else rf.logistic)(**data)
    low, high = fit.confidence_interval(method="profile", names=["t", "x"])
    assert not (fit.params[-2:] < low).any()
    assert not (fit.params[-2:] > high).any()
    assert (low < high).all()
    assert fit.lr_test("t").statistic >= 0


@pytest.mark.parametrize("trials", [1e8, 1e10])
def test_clusters_with_billions_of_trials_give_the_normal_model_of_their_log_odds(trials):
    log_odds, arm = np.random.default_rng(1).normal(-1, 0.7, 10), np.arange(10) % 2
    events, means = np.round(trials * special.expit(log_odds)), np.array([log_odds[::2].mean(), log_odds[1::2].mean()])
    tau = np.std(log_odds - means[arm])
    binary = rf.logistic(events, arm, groups=range(10), trials=trials)
    ordinal = rf.ordinal(
        np.repeat([0, 1], 10), np.tile(arm, 2), groups=np.tile(range(10), 2), weights=np.r_[trials - events, events]
    )
    for fit in binary, ordinal:
        assert (fit.params[1], fit.tau) == pytest.approx((means[1] - means[0], tau), abs=1e-6)
        assert fit.se == pytest.approx(tau * np.sqrt([0.2, 0.4]), rel=2e-3)


@pytest.mark.parametrize("value", [-30.0, -200.0, -5000.0])
def test_the_penalty_is_exact_however_unequal_the_weights(value):
    def loss(intercept):
        eta = np.array([intercept, intercept + value])
        return -([5.5, 0.5] @ special.log_expit(eta) + [15.5, 20.5] @ special.log_expit(-eta))

    fit = rf.logistic([5, 0], [0, 1], trials=20, penalty="firth")
    best = -(special.xlogy([5.5, 15.5, 0.5, 20.5], np.array([5.5, 15.5, 0.5, 20.5]) / 21)).sum()
    assert fit.lr_test(f"x0 = {value}").statistic == pytest.approx(
        2 * (optimize.minimize_scalar(loss).fun - best), abs=1e-5
    )


def test_soft_limits_far_along_a_narrow_separation():
    rng, groups = np.random.default_rng([9, 528]), np.repeat(np.arange(10), 4)
    X = {"t": groups % 2, "age": rng.integers(20, 80, 40), "marker": np.exp(rng.normal(size=40)).round(1)}
    eta = -2 + rng.choice([1, 4]) * X["t"] + rng.choice([0.03, 0.2]) * (X["age"] - 55)
    eta += rng.choice([0.3, 2]) * (X["marker"] - 1.5) + rng.normal(size=10)[groups]
    fit = rf.logistic(eta + rng.logistic(size=40) > 0, X, groups=groups, penalty="soft")
    for name, *limits in zip(fit.names, *fit.confidence_interval(method="profile"), strict=True):
        assert [fit.lr_test(f"{name} = {limit}").statistic for limit in limits] == pytest.approx([3.8415] * 2, abs=1e-3)
    for value in 47.54043 * (1 + 1e-9 * np.arange(16)):  # In one leap, rounding decides which ridge is met.
        assert fit.lr_test(f"age = {value}").statistic == pytest.approx(3.8415, abs=1e-3)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: rf.logistic([5, 0], [0, 1], trials=20, penalty="firth"),
        lambda: rf.logistic(
            [0, 5, 1, 0, 4, 2] + [0] * 6, [0] * 6 + [1] * 6, groups=range(12), trials=20, penalty="soft"
        ),
        lambda: rf.ordinal([0, 1, 2, 0], [0, 0, 0, 1], weights=[8, 6, 6, 10], penalty="firth"),
    ],
)
def test_a_penalized_bootstrap_interval_is_unbounded_along_a_separation(fit):
    (low,), (high,) = fit().confidence_interval(method="bootstrap", names="x0", n_resamples=199, rng=1)
    assert low == -np.inf
    assert np.isfinite(high)


def test_what_infinite_tau_leaves_undetermined_is_nan():
    """Each cluster's outcome is x > its own cut. The flagged row is far from any cut, so its slope has a range."""
    x, groups = np.tile([-1.5, -0.5, 0.5, 1.5], 6), np.repeat(np.arange(6), 4)
    y, flag = x > np.array([-1, 0, 1, 2, -1, 1])[groups], np.isin(np.arange(24), [3, 8])
    for sign, outcome in (1, y), (-1, ~y):
        fit = rf.logistic(outcome, {"x": x, "flag": flag}, groups=groups)
        assert fit.tau == np.inf
        assert fit.params[1] == sign * np.inf
        assert np.isnan(fit.params[2])
        risks = fit.predict({"x": [0.5, 0.5], "flag": [0, 1]}, kind="population").probability
        assert np.isnan(risks).tolist() == [False, True]
