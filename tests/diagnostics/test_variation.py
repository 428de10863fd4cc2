"""The findings that a model is too simple: varying_effect and overdispersion."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rarefit as rf
from datasets import cbpp, published
from rarefit._kernels.core.workspace import Signal
from rarefit.diagnostics.checks import variation
from rarefit.diagnostics.checks.omitted_effects import omitted_effects, with_rows_apart
from rarefit.inference.resampling.replicates import of_outcomes


def findings(fit):
    return {each.code: each for each in variation.variation_findings(fit._estimate)}


def advised_formula(finding):
    return ast.literal_eval(re.search(r"[Ff]it (.*), with ", finding.next_step)[1])


def magnesium():
    """Deaths in 16 trials of magnesium after a heart attack, the last of them ISIS-4."""
    deaths = [
        1,
        9,
        2,
        1,
        10,
        1,
        1,
        0,
        6,
        1,
        2,
        5,
        4,
        90,
        4,
        2216,
        2,
        23,
        7,
        1,
        8,
        9,
        3,
        1,
        11,
        7,
        12,
        13,
        8,
        118,
        17,
        2103,
    ]
    treated = [40, 135, 200, 48, 150, 59, 25, 22, 76, 27, 89, 23, 130, 1159, 107, 29011]
    control = [36, 135, 200, 46, 148, 56, 23, 21, 75, 27, 80, 33, 122, 1157, 108, 29039]
    return pd.DataFrame({"y": deaths, "n": treated + control, "treat": [1] * 16 + [0] * 16, "trial": [*range(16)] * 2})


def stepped_wedge(sd=0.8):
    rng, site, period = np.random.default_rng(1), np.arange(12).repeat(5), np.tile(np.arange(5), 12)
    treat = 1 * (period > site % 4)
    eta = -2 - 0.5 * treat + rng.normal(0, 0.6, 12)[site] + rng.normal(0, sd, 60)
    return pd.DataFrame({"y": rng.binomial(40, expit(eta)), "n": 40, "treat": treat, "site": site, "period": period})


def by_person(counts):
    people = counts.loc[counts.index.repeat(counts.n)]
    people = people.assign(y=1 * (people.groupby(level=0).cumcount() < people.y))
    return people.sample(frac=1, random_state=0).reset_index(drop=True)


def visits(seed, sd, people=80):
    """Persons share two patterns, so the binary kernel merges them."""
    rng, person, time = np.random.default_rng(seed), np.arange(people).repeat(6), np.tile(np.arange(6) - 2.5, people)
    slopes = rng.normal(-0.3, sd, people)
    latent = -1 + rng.normal(0, 1.5, people)[person] + slopes[person] * time + rng.logistic(size=len(time))
    y, grade = 1 * (latent > 0), np.digitize(latent, [-2, 0, 2])
    return pd.DataFrame({"y": y, "grade": grade, "arm": person % 2, "time": time, "person": person})


@pytest.mark.parametrize("ordinal", [False, True])
def test_the_score_is_the_posterior_mean_of_the_products_of_pairs(ordinal):
    data = visits(0, 0.5, 30)
    y, X = data["grade" if ordinal else "y"].to_numpy(), data[["arm", "time"]].to_numpy(float)
    fit = (rf.ordinal if ordinal else rf.logistic)(y, X, groups=data.person)
    family, params = fit._estimate.model.family, np.asarray(fit.params)
    design, outcome = with_rows_apart(family)
    (effect,) = effects = omitted_effects(family, design)
    statistic = variation.score_statistic(fit._estimate, design, effects)
    score, _, squares = of_outcomes(statistic, outcome.reshape(1, len(y), -1), np.arange(len(y)), Signal())[0]

    b, z = np.linspace(-8, 8, 401) * fit.tau, effect.z[design.row_of_data()].reshape(30, 6, 1)
    cuts, eta = np.r_[-np.inf, params[:-2] if ordinal else -params[:1], np.inf], (X @ params[-2:])[:, None] + b
    low, high = (expit(cuts[y + k, None] - eta).reshape(30, 6, -1) for k in (0, 1))
    weights, terms = (high - low).prod(axis=1) * np.exp(-0.5 * (b / fit.tau) ** 2), z * (low + high - 1)
    own = np.average(terms.sum(axis=1) ** 2 - (terms**2).sum(axis=1), axis=1, weights=weights)
    assert (score, squares) == pytest.approx((own.sum(), own @ own), rel=0.01)


def test_the_magnesium_trials_have_a_varying_effect():
    fit = rf.formula.logistic("y ~ treat + (1 | trial)", magnesium(), trials="n")
    assert np.exp(fit.params[1]) == pytest.approx(1.01, abs=0.005)
    (finding,) = findings(fit).values()
    assert (finding.code, advised_formula(finding)) == ("varying_effect", "y ~ treat + (1 + treat | trial)")
    assert finding in fit.diagnose().findings
    assert str(finding) in fit.summary().notes
    advised = rf.formula.logistic(advised_formula(finding), magnesium(), trials="n")
    assert 0.42 < np.exp(advised.params[1]) < 0.45
    assert not findings(advised)


@pytest.mark.parametrize("penalty", [None, "soft"])
def test_cbpp_is_overdispersed(penalty):
    fit = rf.formula.logistic(
        "incidence ~ C(period) + (1|herd)", published("lme4", "cbpp"), trials="size", penalty=penalty
    )
    assert advised_formula(findings(fit)["overdispersion"]) == "incidence ~ C(period) + (1 | herd/period)"


def test_indicators_are_tested_as_one_factor():
    data = cbpp()
    assert list(findings(rf.logistic(data.y, data.X, groups=data.groups, trials=data.trials))) == ["overdispersion"]


@pytest.mark.parametrize("form", [lambda counts: counts, by_person])
@pytest.mark.parametrize("period", ["period", "C(period)"])
def test_periods_vary_within_sites(form, period):
    formula, options = f"y ~ treat + {period} + (1 | site)", {} if form is by_person else {"trials": "n"}
    found = findings(rf.formula.logistic(formula, form(stepped_wedge()), **options))
    assert advised_formula(found["overdispersion"]) == formula.replace("site", "site/period")
    assert all("first try" in each.next_step for each in list(found.values())[1:])
    assert not findings(rf.formula.logistic(formula, form(stepped_wedge(0)), **options))


def test_indicators_of_periods_are_found_in_an_array():
    data = by_person(stepped_wedge())
    X = np.c_[np.random.default_rng(0).normal(size=len(data)), data.treat, np.eye(5)[data.period, 1:]]
    step = findings(rf.logistic(data.y, X, groups=data.site))["overdispersion"].next_step
    groups = eval(re.search(r"groups=({.*})", step)[1], {"np": np, "X": X, "groups": data.site})
    assert (
        len(set(zip(*groups.values(), strict=True))) == len(set(zip(*groups.values(), data.period, strict=True))) == 60
    )
    assert rf.logistic(data.y, X, groups=groups).sd["sd(cluster:cell)"] > 0.5
    assert min(rf.logistic(data.y, X, groups=groups).sd.values()) > 0


@pytest.mark.parametrize(("grouping", "advice"), [("", " + (1 | row)"), (" + (1 | site)", " + (1 | site/row)")])
def test_rows_with_equal_predictors_are_kept_apart(grouping, advice):
    data = stepped_wedge(1.2).assign(arm=lambda frame: frame.site % 2, shift=0.1)
    data.loc[3, ["y", "n"]] = 0
    (finding,) = findings(rf.formula.logistic("y ~ arm" + grouping, data, trials="n", offset="shift")).values()
    assert (finding.code, advised_formula(finding)) == ("overdispersion", "y ~ arm" + advice)


def test_rows_that_are_tallied_by_outcome_are_not_overdispersed():
    events = np.arange(5)
    assert not findings(rf.logistic(events, None, trials=np.full(5, 4), weights=[10, 40, 60, 40, 10]))


@pytest.mark.parametrize("family", [None, "cumulative", "adjacent", "continuation"])
def test_slopes_vary_whatever_the_origin_and_units(family):
    data = visits(0, 0.8)
    for time in data.time, 2000 + data.time / 12:
        X, options = np.c_[data.arm, time], {"groups": data.person}
        fit = rf.ordinal(data.grade, X, family=family, **options) if family else rf.logistic(data.y, X, **options)
        assert "slopes=['x1']" in findings(fit)["varying_effect"].next_step


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ arm*`the time` + (1|`who (id)`)", "y ~ arm*`the time` + (1 + `the time` | `who (id)`)"),
        (
            "y ~ ( 1 | arm:`who (id)` ) + I(`the time` / 2)",
            "y ~ (1 + I(`the time` / 2) | arm:`who (id)`) + I(`the time` / 2)",
        ),
        ("y ~ . + (1 | `who (id)`)", "y ~ . + `the time` + (1 + `the time` | `who (id)`)"),
    ],
)
def test_the_formula_is_written_as_it_must_be_typed(formula, advice):
    data = visits(0, 0.8).drop(columns="grade").rename(columns={"time": "the time", "person": "who (id)"})
    assert advised_formula(findings(rf.formula.logistic(formula, data))["varying_effect"]) == advice


def test_no_slope_is_advised_that_pairs_cannot_identify():
    y, x, pair = [0, 1, 1, 0] * 20 + [0, 0, 1, 1] * 2, [0, 1] * 44, np.arange(44).repeat(2)
    assert not findings(rf.logistic(y, x, groups=pair))


@pytest.fixture
def refits(monkeypatch):
    calls, standardized = [], variation._standardized
    monkeypatch.setattr(variation, "_standardized", lambda *both: calls.append(1) or standardized(*both))
    return calls


def test_right_models_seldom_have_a_finding_and_take_few_replicates(refits):
    tables = (visits(seed, 0, 40) for seed in range(200))
    found = sum(bool(findings(rf.logistic(data.y, data[["arm", "time"]], groups=data.person))) for data in tables)
    assert found <= 10
    assert len(refits) < 200 * 30


def test_a_fit_and_its_chi_square_results_simulate_nothing(refits):
    fit = rf.formula.logistic("y ~ treat + (1 | trial)", magnesium(), trials="n")
    repr(fit), fit.lr_test("treat"), fit.summary(method="profile")
    assert not refits
    assert findings(fit)
    assert refits


@pytest.mark.parametrize(("sd", "curve", "expected"), [(0, 0, False), (0, 0.4, False), (0.6, 0, True)])
def test_rich_data_need_no_replicates_and_a_curve_is_not_variation(refits, sd, curve, expected):
    rng, groups = np.random.default_rng(0), np.arange(2500).repeat(8)
    x = rng.normal(size=len(groups))
    eta = -2 + rng.normal(0, 0.5, 2500)[groups] + x * rng.normal(0.3, sd, 2500)[groups] + curve * (x * x > 1)
    assert bool(findings(rf.logistic(rng.random(len(x)) < expit(eta), x, groups=groups))) == expected
    assert not refits
