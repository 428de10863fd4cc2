"""Standardized risks and their comparisons."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, xlog1py, xlogy

import rarefit as rf
from every_model import ARM, EVENTS, GROUPS, MODELS
from rarefit.inference.calibrated.testing import Calibrator

CUTOFF = 3.8414588
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
SCALES = {
    "difference": lambda a, b: b - a,
    "ratio": lambda a, b: b / a,
    "odds_ratio": lambda a, b: b / a * (1 - a) / (1 - b),
}


@pytest.fixture(scope="module")
def trial():
    rng, n = np.random.default_rng(3), 120
    data = pd.DataFrame({"arm": np.tile(["placebo", "drug"], n // 2), "age": rng.normal(50, 9, n)})
    data = data.assign(site=np.arange(n) // 12, ward=np.arange(n) // 4, t=rng.integers(0, 3, n))
    latent = -1.2 - (data.arm == "drug") + rng.normal(size=10)[data.site] + rng.logistic(size=n)
    return data.assign(y=latent > 0, grade=np.searchsorted([-1.5, 0], latent), w=rng.integers(0, 4, n))


def two_arms(events, totals, **options):
    return rf.logistic(events, [[0], [1]], trials=totals, **options)


def two_arm_statistic(events, totals, scale, value):
    """By a search over the first risk."""
    events, totals = np.array(events), np.array(totals)

    def loss(risks):
        return -2 * np.sum(xlogy(events, risks) + xlog1py(totals - events, -np.array(risks)))

    if scale == "difference":
        bounds, other = (max(0, -value), min(1, 1 - value)), lambda p: p + value
    else:
        bounds, other = (0, min(1, 1 / value)), lambda p: p * value
    best = minimize_scalar(lambda p: loss([p, other(p)]), bounds=bounds, options={"xatol": 1e-12})
    return best.fun - loss(events / totals)


@pytest.mark.parametrize("events", [(7, 2), (5, 0), (0, 1), (20, 11), (20, 0), (1, 25)])
@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_two_arms_have_the_binomial_profile(events, scale):
    effect = two_arms(events, (20, 25)).effect("x0", scale=scale, method="profile")
    assert effect.risks == pytest.approx(np.divide(events, (20, 25)), abs=1e-8)
    ends = (-1, 1) if scale == "difference" else (0, math.inf)
    for limit, end in zip(effect.confidence_interval(), ends, strict=True):
        if effect.estimate == end:
            assert limit == end
        else:
            assert two_arm_statistic(events, (20, 25), scale, limit) == pytest.approx(CUTOFF, abs=5e-3)


def test_at_infinite_tau_each_cluster_is_one_trial():
    effect = rf.logistic(np.isin(GROUPS, [0, 1, 2, 4]), ARM, groups=GROUPS).effect("x0", method="profile")
    wanted = two_arms((3, 1), (6, 6)).effect("x0", method="profile")
    assert effect.risks == pytest.approx(wanted.risks, abs=1e-3)
    assert tuple(effect.confidence_interval()) == pytest.approx(tuple(wanted.confidence_interval()), abs=3e-3)


def test_a_margin_is_tested_under_its_own_restriction():
    effect = two_arms((7, 2), (20, 25)).effect("x0", margin=0.1, alternative="less", method="profile")
    assert effect.test.z == pytest.approx(-math.sqrt(two_arm_statistic((7, 2), (20, 25), "difference", 0.1)), abs=1e-3)


def test_errors_and_limits_allow_for_the_variance():
    fit = MODELS["mixed"]()

    def loglik(p):
        risks = expit(p[0] + p[1] * ARM + p[2] * NODES)
        return np.log(np.where(EVENTS[:, None], risks, 1 - risks).reshape(12, 4, -1).prod(axis=1) @ WEIGHTS).sum()

    def difference(p):
        return (expit(p[0] + p[1] + p[2] * NODES) - expit(p[0] + p[2] * NODES)) @ WEIGHTS

    best, effect, steps = np.r_[fit.params, fit.tau], fit.effect("x0", method="profile"), 1e-3 * np.eye(3)
    hessian = [
        [sum(i * j * loglik(best + i * a + j * b) for i in (-1, 1) for j in (-1, 1)) / 4e-6 for a in steps]
        for b in steps
    ]
    gradient = np.array([difference(best + a) - difference(best - a) for a in steps]) / 2e-3
    assert effect.estimate == pytest.approx(difference(best), rel=1e-6)
    assert effect.se**2 == pytest.approx(-gradient @ np.linalg.solve(hessian, gradient), rel=1e-3)
    region = {"type": "ineq", "fun": lambda p: loglik(p) - loglik(best) + CUTOFF / 2}
    for side, limit in zip((1, -1), effect.confidence_interval(), strict=True):
        found = minimize(lambda p, side=side: side * difference(p), best, constraints=region, tol=1e-9)
        assert limit == pytest.approx(difference(found.x), abs=5e-4)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_the_test_is_the_coefficients_and_decides_the_interval(model, scale):
    fit = MODELS[model]()
    effect = fit.effect("x0", scale=scale, n_resamples=60, rng=4, **{"above": 0} if len(fit.names) > 2 else {})
    assert effect.pvalue == fit.contrast("x0", n_resamples=60, rng=4).pvalue
    for level in 0.5, 0.9:
        low, high = effect.confidence_interval(level)
        assert low < effect.estimate < high
        assert (low <= effect.margin <= high) == (effect.pvalue > 1 - level)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ arm * t + np.log(age)",
        "y ~ C(arm, contr.sum) + center(age) + (1 | site)",
        "y ~ arm + t + (arm | site)",
        "y ~ arm + t + (1 | site/ward)",
    ],
)
def test_risks_are_weighted_means_of_predictions(trial, formula):
    fit = rf.formula.logistic(formula, trial, weights="w")
    at, values = {"t": 2} if " t " in formula else {}, ("placebo", "drug")
    risks = [np.average(fit.predict(trial.assign(arm=v, **at)).probability, weights=trial.w) for v in values]
    for scale, compare in SCALES.items():
        effect = fit.effect("arm", scale=scale, values=values, at=at, method="profile")
        assert [*effect.risks, effect.estimate] == pytest.approx([*risks, compare(*risks)])
    low, high = effect.confidence_interval()
    assert 0 < low < effect.estimate < high < math.inf


@pytest.mark.parametrize("terms", ["arm + age", "nominal(arm) + age"])
def test_ordinal_risks_are_of_a_level_or_above_it(trial, terms):
    fit = rf.formula.ordinal(f"grade ~ {terms}", trial)
    means = np.array([fit.predict(trial.assign(arm=v)).probability.mean(axis=0) for v in ("drug", "placebo")])
    assert fit.effect("arm", level=1).risks == pytest.approx(means[:, 1])
    above, lowest = fit.effect("arm", above=0), fit.effect("arm", level=0)
    assert above.risks == pytest.approx(means[:, 1:].sum(axis=1))
    assert above.pvalue == pytest.approx(fit.pvalues[3 if "nominal" in terms else 2], rel=0.01)
    assert tuple(lowest.confidence_interval()) == pytest.approx(-np.array(above.confidence_interval())[::-1], abs=2e-3)


def test_default_values_follow_the_formulas_reference(trial):
    fit = rf.formula.logistic("y ~ C(arm, contr.treatment('placebo')) + I(age - age.mean())", trial)
    assert fit.effect("arm").values == ("placebo", "drug")
    assert fit.effect("arm").estimate == pytest.approx(
        -rf.formula.logistic("y ~ arm + age", trial).effect("arm").estimate
    )
    with pytest.raises(ValueError, match="depends on all the fitted rows"):
        fit.effect("age", values=(40, 60))


@pytest.mark.parametrize(
    "make",
    [
        lambda: rf.logistic(EVENTS * (1 - ARM[:, 0]), ARM, groups=GROUPS),
        lambda: rf.logistic(EVENTS * (1 - ARM[:, 0]), ARM, penalty="firth"),
        lambda: rf.logistic(1 - ARM[:, 0], ARM, groups=GROUPS),
        pytest.param(
            lambda: rf.logistic(np.isin(GROUPS, [0, 1, 2, 4]), ARM, groups=GROUPS),
            marks=pytest.mark.filterwarnings("ignore:.*could not be refitted"),  # A few do, and widen the limits.
        ),
        lambda: rf.logistic(np.arange(48) % 4 == GROUPS % 2 * 9 * (GROUPS > 4), ARM, groups=GROUPS),
        lambda: rf.logistic(np.arange(48) > 30, np.c_[ARM, np.arange(48)]),
    ],
    ids=["no events", "Firth", "complete", "infinite tau", "zero tau", "separated by a covariate"],
)
@pytest.mark.parametrize(("scale", "ends"), [("difference", (-1, 1)), ("ratio", (0, math.inf))])
def test_limits_stay_defined_and_in_range(make, scale, ends):
    effect = make().effect("x0", scale=scale, n_resamples=20)
    low, high = effect.confidence_interval(0.9)
    assert ends[0] <= low < high <= ends[1]
    assert math.isnan(effect.estimate) or low <= effect.estimate <= high
    assert (low <= effect.margin <= high) == (effect.pvalue > 0.1)


@pytest.mark.parametrize(
    ("formula", "seed"),
    [("y ~ arm + age", 2), ("z ~ arm + low + (1 | site)", 2), ("y ~ arm + age + (1 | site)", 1)],
    ids=["an arm runs off", "a stratum runs off", "a replicate's tau runs off"],
)
def test_every_replicate_is_refitted_when_a_group_has_no_events(formula, seed, recwarn):
    rng, rows = np.random.default_rng(seed), np.arange(240)
    data = {"site": rows // 20, "arm": rows % 2, "low": rows // 2 % 3 == 0, "age": rng.normal(60, 10, 240)}
    data["y"], data["z"] = ((rng.random(240) < 0.06) & (data[name] == 0) for name in ("arm", "low"))
    effect = rf.formula.logistic(formula, data).effect("arm", n_resamples=300)
    low, high = effect.confidence_interval()
    assert not [str(each.message) for each in recwarn]
    assert -1 < low < effect.estimate < high < 1


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ arm + (1 | site)", {"margin": 0.05, "alternative": "less"}), ("y ~ arm * age", {})],
    ids=["replicates without events", "a risk that levels off above 0"],
)
def test_a_small_trial_with_an_empty_arm_has_no_failed_replicates(formula, options, recwarn):
    rng, rows = np.random.default_rng(5), np.arange(120)
    data = {"site": rows // 15, "arm": rows % 2, "age": rng.normal(60, 10, 120).round(), "w": rng.integers(1, 3, 120)}
    data["y"] = (rng.random(120) < 0.1) & (data["arm"] == 0)
    low, high = rf.formula.logistic(formula, data).effect("arm", n_resamples=100, **options).confidence_interval()
    assert not [str(each.message) for each in recwarn]
    assert low < -0.15 < high < 0


def test_planes_that_leap_between_hills_give_way_to_steps(monkeypatch):
    fit = MODELS["mixed"]()
    wanted = tuple(fit.effect("x0", method="profile").confidence_interval())
    monkeypatch.setattr("rarefit.inference.curved._MOST_MOVES", 0)
    assert tuple(fit.effect("x0", method="profile").confidence_interval()) == pytest.approx(wanted, abs=5e-4)


@pytest.mark.parametrize(("scale", "margin", "end"), [("difference", 0.05, -1), ("ratio", 1.5, 0)])
@pytest.mark.parametrize("events", [(7, 2), (3, 3), (4, 0)])
def test_one_sided_limits_agree_with_the_margins_test(scale, margin, end, events):
    fit, options = two_arms(events, (40, 40)), {"scale": scale, "margin": margin, "alternative": "less"}
    effect = fit.effect("x0", **options)
    low, high = effect.confidence_interval()
    assert low == end
    assert (high < margin) == (effect.pvalue <= 0.05)
    assert effect.pvalue >= fit.effect("x0", method="profile", **options).pvalue


def test_a_margin_is_not_rejected_more_readily_than_by_chi_square():
    """Replicates without events in the second arm meet the linearized null, and so look too ordinary."""
    fit = two_arms((6, 0), (40, 40))
    assert fit.effect("x0", margin=-0.1).pvalue >= fit.effect("x0", margin=-0.1, method="profile").pvalue


def test_nothing_is_simulated_until_asked(monkeypatch):
    monkeypatch.setattr(Calibrator, "_simulate", None)
    effect = MODELS["mixed"]().effect("x0")
    assert np.isfinite([*effect.risks, effect.estimate, effect.se]).all()
    with pytest.raises(TypeError):
        _ = effect.pvalue


def test_it_prints_pickles_and_is_worded(trial):
    fit = rf.formula.logistic("y ~ arm * t", trial.replace("drug", "<b>"))
    effect = fit.effect("arm", at={"t": 2})
    assert effect.pvalue == fit.contrast("arm[T.placebo] + 2*arm[T.placebo]:t").pvalue
    assert "placebo - <b>" in repr(effect) == repr(pickle.loads(pickle.dumps(effect)))
    assert "<b>" not in effect._repr_html_()
    text = fit.methods(effect)
    assert f"{100 * effect.risks[1]:.3g}% for placebo" in text
    assert "with t at 2" in text
    assert f"The risk difference for placebo against <b> was {effect.estimate:.3g} (95% calibrated" in text
    assert fit.methods(pickle.loads(pickle.dumps(effect))) == text


def test_a_one_sided_interval_is_labelled():
    text = repr(two_arms((7, 2), (20, 25)).effect("x0", margin=0.1, alternative="less", method="profile"))
    assert "risk difference = 0.1, against less than 0.1" in text
    assert "One-sided 95% interval" in text


@pytest.mark.parametrize("call", ["effect", "contrast"])
def test_methods_refuses_another_fits_result(trial, call):
    crude, adjusted = (rf.formula.logistic(formula, trial) for formula in ("y ~ arm", "y ~ arm + age"))
    with pytest.raises(ValueError, match="another fit"):
        adjusted.methods(getattr(crude, call)("arm"))


@pytest.mark.parametrize(
    ("formula", "variable", "options", "message"),
    [
        ("y ~ arm + strata(site)", "arm", {}, "no probabilities"),
        ("y ~ arm", "Arm", {}, "no variable 'Arm'"),
        ("y ~ arm + (1 | site)", "arm", {"at": {"site": 1}}, "labels the clusters"),
        ("y ~ t", "t", {}, r"values=\(0, 2\)"),
        ("y ~ t", "t", {"values": (1, 1)}, "nothing to compare"),
        ("y ~ t", "t", {"values": (0, 1, 2)}, "must be a pair"),
        ("y ~ arm", "arm", {"values": ("drug", "sham")}, "sham"),
        ("y ~ arm", "arm", {"at": {"arm": "drug"}}, "cannot fix it"),
        ("y ~ arm + t", "arm", {"at": {"t": [1, 2]}}, "one value"),
        ("y ~ arm", "arm", {"margin": 5}, "between -1 and 1"),
        ("y ~ arm", "arm", {"margin": 0, "scale": "ratio"}, "positive ratio"),
        ("y ~ arm", "arm", {"above": 0}, "ordinal outcomes"),
        ("grade ~ arm", "arm", {}, "one of level= and above="),
        ("grade ~ arm", "arm", {"above": 2}, "No observation has grade > 2"),
        ("grade ~ arm", "arm", {"level": 7}, "no level 7"),
    ],
)
def test_refusals_name_the_cause(trial, formula, variable, options, message):
    fit = (rf.formula.ordinal if formula.startswith("grade") else rf.formula.logistic)(formula, trial)
    with pytest.raises(ValueError, match=message):
        fit.effect(variable, **options)
