import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import rarefit as rf
from rarefit.diagnostics.assumptions import read_assumed, theta_of
from rarefit.diagnostics.trials import share_by_rank
from rarefit.formula.planned import planned_model

power, power_curve = rf.formula.power, rf.formula.power_curve
ROWS = np.arange(96)
DESIGN = pd.DataFrame({"site": ROWS // 8, "ward": ROWS // 4, "arm": ROWS % 2, "x": 3 + np.cos(ROWS), "z": ROWS // 48})
BINARY = {"Intercept": -1, "arm": 1.5}
ORDINAL = {"a|b": -0.5, "b|c": 1, "arm": 1.5}
SLOPE = {"sd": {"site": 0.7, "arm | site": 0.4}, "corr": {"Intercept, arm | site": -0.3}}


def two_arms(n):
    return {"arm": [0, 1], "n": [n, n]}


def test_power_and_size_match_an_enumeration_of_the_default_test():
    outcomes = list(itertools.product(range(8), range(5)))
    fits = [rf.logistic(y, [0, 1], trials=[7, 4]) for y in outcomes]
    pvalues = np.array([fit.pvalues[1] for fit in fits])
    design, params = {"arm": [0, 1], "n": [7, 4]}, {"Intercept": -1, "arm": 2.5}
    result = power("y ~ arm", design, "arm", params=params, trials="n", n_simulations=600, rng=0)
    for rate, error, effect in (result.power, result.mc_error, 2.5), (result.size, result.size_error, 0):
        chances = stats.binom.pmf(outcomes, [7, 4], expit([-1, effect - 1])).prod(axis=1)
        assert chances @ (pvalues <= 0.04) - 3 * error < rate < chances @ (pvalues <= 0.06) + 3 * error
    assert result.null == {"Intercept": -1, "arm": 0}


def test_the_test_is_calibrated_where_chi_square_is_liberal():
    design = {"site": range(6), "arm": [0, 1] * 3}
    options = {"params": {"Intercept": -1, "arm": 0}, "sd": {"site": 0.8}, "trials": 50}
    result = power("y ~ arm + (1 | site)", design, "arm", n_simulations=1000, rng=0, **options)
    assert result.power == result.size
    assert 0.03 < result.size < 0.085  # Chi-square rejects 11%.
    assert "the power is the size" in repr(result)


@pytest.mark.parametrize(
    ("h", "alternative", "alpha", "distance"),
    [("arm", "two-sided", 0.01, 0.2), ("arm", "greater", 0.05, 0.2), ("arm = 0.35", "less", 0.025, 0.15)],
)
def test_a_large_trial_has_the_power_of_normal_theory(h, alternative, alpha, distance):
    options = {"alternative": alternative, "alpha": alpha, "trials": "n", "rng": 1}
    result = power("y ~ arm", two_arms(1000), h, params={"Intercept": -0.1, "arm": 0.2}, **options)
    critical = stats.norm.isf(alpha / 2 if alternative == "two-sided" else alpha)
    expected = stats.norm.sf(critical - distance / math.sqrt(8 / 1000))
    assert result.power == pytest.approx(expected, abs=3 * result.mc_error)
    assert result.size == pytest.approx(alpha, abs=3 * math.sqrt(alpha / 2000))
    assert result.mc_error == pytest.approx(math.sqrt(expected * (1 - expected) / 2000), rel=0.05)


@pytest.mark.parametrize(
    ("formula", "h", "options"),
    [
        ("y ~ arm", "arm", {"params": BINARY, "penalty": "firth", "offset": np.cos(ROWS)}),
        ("y ~ arm + (1 | site)", "arm", {"params": BINARY, "sd": {"tau": 0.5}, "penalty": "soft"}),
        ("y ~ arm + (1 | site)", "tau", {"params": BINARY, "sd": {"sd(site)": 2}}),
        ("y ~ arm + (1 | site/ward)", "arm", {"params": BINARY, "sd": {"site": 0.5, "site:ward": 0}}),
        ("y ~ arm + (1 + arm | site)", "arm", {"params": BINARY, **SLOPE}),
        ("y ~ arm + strata(ward)", "arm", {"params": {"arm": 1.5}, "cases": 1}),
        ("y ~ arm + strata(site)", "arm", {"params": {"arm": 1.5}, "cases": 2 + DESIGN.z, "weights": 2}),
        ("y ~ arm", "arm", {"params": ORDINAL, "levels": list("abc"), "link": "probit", "penalty": "firth"}),
        ("y ~ arm + (1 | site)", "arm", {"params": ORDINAL, "sd": {"site": 1}, "levels": list("abc")}),
        ("y ~ arm", "arm", {"params": ORDINAL, "levels": list("abc"), "family": "adjacent"}),
        ("y ~ nominal(z)", "z", {"params": {"0|1": -1, "1|2": 1, "z:0|1": 1, "z:1|2": 2}, "levels": range(3)}),
    ],
)
def test_every_model_has_power(formula, h, options):
    result = power(formula, DESIGN, h, n_simulations=20, rng=2, **options)
    assert result.power > 0.45
    assert result.size < 0.25
    assert result.undefined == 0
    assert formula in result.methods()


def test_assumed_values_are_the_parameters_that_a_fit_reports():
    model = planned_model("y ~ arm + x + (1 + x | site) + (1 | site:ward)", DESIGN, {})
    sd, corr = {"site": 0.7, "x | site": 0.2, "site:ward": 0.4}, {"Intercept, x | site": -0.6}
    values = read_assumed(model, pd.Series({"x": 0.1, **BINARY}), sd, corr)
    theta = theta_of(model, values)
    found = {each.name: each.at(theta) for each in (*model.layout.fixed, *model.layout.random)}
    assert found == pytest.approx(values)
    assert list(values.values())[:3] == [-1, 1.5, 0.1]


def test_matched_sets_keep_their_totals():
    design = {"set": [1, 0, 1, 0, 1], "x": [0, 0, 1, 1, 2], "m": [3, 1, 3, 1, 3], "n": [2, 1, 2, 1, 1]}
    data = planned_model("y ~ x + strata(set)", design, {}, cases="m", trials="n").data
    assert np.bincount(design["set"], data.y).tolist() == [1, 3]


def test_workers_change_nothing_and_progress_is_reported():
    calls, options = [], {"params": BINARY, "sd": {"site": 0.5}, "n_simulations": 60, "rng": 3}
    one = power("y ~ arm + (1 | site)", DESIGN, "arm", progress=lambda done, _: calls.append(done), **options)
    two = power("y ~ arm + (1 | site)", DESIGN.assign(y="ignored"), "arm", workers=2, **options)
    assert repr(one) == repr(pickle.loads(pickle.dumps(two)))
    assert calls == list(range(1, len(calls) + 1))
    assert calls


def test_an_island_of_rejections_is_found_among_doubtful_ranks():
    ranks = np.arange(1000)
    verdicts = (ranks >= 980) | ((ranks >= 870) & (ranks < 880))
    assert share_by_rank(verdicts.take, ranks >= 850, 1)[0] == pytest.approx(0.03)


@pytest.mark.parametrize("step", [1, 4])
def test_a_share_found_by_rank_is_unbiased_and_its_error_honest(step):
    rng, estimates, errors, asked = np.random.default_rng(0), [], [], []
    for _ in range(300):
        verdicts = np.sort(rng.normal(size=1000)) + rng.normal(0, 0.3, 1000) > 0.5
        rate, error, tested = share_by_rank(verdicts.take, np.zeros(1000, bool), step)
        estimates.append(rate), errors.append(error), asked.append(len(tested))
    assert np.mean(estimates) == pytest.approx(stats.norm.sf(0.5 / math.hypot(1, 0.3)), abs=0.003)
    assert np.mean(errors) == pytest.approx(np.std(estimates), rel=0.12)
    assert np.mean(asked) < 650 / math.sqrt(step)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ arm", {}, "no value for 'Intercept', 'arm'"),
        ("y ~ arm", {"params": {"Intercept": 0, "Arm": 1}}, "Did you mean 'arm'.*'Intercept', 'arm'"),
        ("y ~ arm", {"params": [0, 1]}, "map names to values"),
        ("y ~ arm", {"params": {"Intercept": 0, "arm": math.nan}}, "finite"),
        ("y ~ arm", {"params": BINARY, "sd": {"site": 1}}, "takes no sd="),
        ("y ~ arm", {"params": BINARY, "link": "probit"}, "levels="),
        ("y ~ arm", {"params": BINARY, "trails": 3}, "no option 'trails'.*'trials'"),
        ("y ~ arm", {"params": BINARY, "cases": 1}, "for matched sets"),
        ("y ~ arm", {"params": BINARY, "penalty": "soft"}, "does not apply"),
        ("y ~ arm", {"params": ORDINAL | {"b|c": -1}, "levels": list("abc")}, "must be above"),
        ("I(y > 1) ~ arm", {"params": BINARY}, "plain name"),
        ("y ~ arm + (1 | site)", {"params": BINARY}, r"no value for 'sd\(site\)'"),
        ("y ~ arm + (1 | site)", {"params": BINARY, "sd": {"site": -1}}, "must be from 0"),
        ("y ~ arm + (1 | site)", {"params": BINARY, "sd": {"site": 1, "tau": 2}}, "twice"),
        ("y ~ arm + (arm | site)", {"params": BINARY, "sd": SLOPE["sd"]}, "corr has no value"),
        ("y ~ arm + strata(site)", {"params": {"arm": 1}}, "cases=1"),
        ("y ~ arm + strata(site)", {"params": {"arm": 1}, "cases": "arm"}, "the same in each"),
        ("y ~ arm + strata(site)", {"params": {"arm": 1}, "cases": 9}, "at most its size"),
        (
            "y ~ nominal(arm)",
            {"params": {"0|1": -1, "1|2": 1, "arm:0|1": 0, "arm:1|2": 3}, "levels": range(3)},
            "in every row",
        ),
        (
            "y ~ arm + (arm + x | site)",
            {
                "params": BINARY,
                "sd": {"site": 1, "arm | site": 1, "x | site": 1},
                "corr": {f"{pair} | site": -0.9 for pair in ("Intercept, arm", "Intercept, x", "arm, x")},
            },
            "contradict",
        ),
    ],
)
def test_errors_say_what_is_wanted(formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        power(formula, DESIGN, "arm", **options)


def test_the_curve_finds_the_smallest_size_with_few_simulations():
    options = {"params": {"Intercept": -0.1, "arm": 0.2}, "trials": "n", "n_simulations": 1000, "rng": 0}
    curve = power_curve("y ~ arm", two_arms, "arm", sizes=range(500, 3001, 50), **options)
    low, high = curve.bounds
    assert low <= 8 * (2.8016 / 0.2) ** 2 <= high
    assert low <= curve.smallest <= high < low + 900
    assert len(curve.sizes) < 13
    assert curve.n_simulations.min() == 250
    at = curve.sizes.tolist().index(curve.smallest)
    assert curve.power[at - 1] < 0.8 <= curve.power[at] == curve.result.power
    assert curve.sizes[at - 1] == curve.smallest - 50
    assert f"is {curve.smallest}; within simulation error" in curve.methods()

    short = power_curve("y ~ arm", two_arms, "arm", sizes=[400, 500], **options)
    assert short.smallest is None
    assert short.bounds == (None, None)
    assert "No size up to 500" in repr(short)

    pyplot = pytest.importorskip("matplotlib.pyplot")
    for each in curve, short:
        assert rf.plot.power(each).lines[0].get_ydata().tolist() == each.power.tolist()
    pyplot.close("all")
