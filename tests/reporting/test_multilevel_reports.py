"""Reports, findings, influence and remedies for fits with random slopes or nested clusters."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from multilevel_oracles import sparse_set

INTERIOR, PERFECT, NO_INTERCEPT, INFINITE, ORDINAL = 1, 0, 4, 11, 18  # Seeds of sparse sets.


def findings(fit):
    return {finding.code: finding for finding in fit.diagnose(influence=False).findings}


def wards():
    """Ward labels repeat across sites, and the first site is the only one of its kind."""
    rng = np.random.default_rng(3)
    site, ward, arm = np.indices((9, 3, 3)).reshape(3, -1)
    eta = rng.normal(size=9)[site] + rng.normal(size=(9, 3))[site, ward] + rng.normal(size=(9, 3))[site, arm] - 1
    data = {"site": site, "ward": ward, "arm": np.array([*"abc"])[arm], "kind": np.array([*"pqrsqrsqr"])[site]}
    return pd.DataFrame(data | {"dose": arm, "y": rng.binomial(8, 1 / (1 + np.exp(-eta))), "n": 8})


def fit_wards(formula, data=None):
    return rf.formula.logistic(formula, wards() if data is None else data, trials="n")


@pytest.mark.parametrize("seed", [INTERIOR, PERFECT, NO_INTERCEPT, INFINITE, ORDINAL])
def test_every_report_names_every_random_parameter(seed):
    fit = sparse_set(seed).fit()
    random, frame = fit.sd | fit.corr, fit.to_frame(method="profile")
    texts = repr(fit), fit._repr_html_(), str(fit.summary(method="profile")), fit.methods(interval="profile")
    assert all(name in text for name in random for text in texts)
    assert list(frame.index) == [*fit.names, *random]
    rows = frame.loc[list(random)]
    np.testing.assert_array_equal(rows["estimate"], list(random.values()))
    assert not ((rows["estimate"] < rows["low"]) | (rows["high"] < rows["estimate"])).any()
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)


def test_nested_clusters_are_counted_where_they_have_trials():
    data = wards()
    data.loc[(data.site == 0) & (data.ward == 0), ["y", "n"]] = 0
    fit = fit_wards("y ~ dose + (1 | site/ward)", data)
    assert dict(fit.summary(method="profile").facts)["Clusters"] == "9 of site, 26 of site:ward"
    assert "9 of site, 26 of site:ward" in fit.methods(interval="profile")
    assert "Clusters" not in dict(fit_wards("y ~ dose + (1 | site)").summary(method="profile").facts)


@pytest.mark.parametrize(
    ("seed", "code", "words"),
    [
        (PERFECT, "perfect_correlation", "cor(Intercept, treat | g) = -1"),
        (NO_INTERCEPT, "tau_zero", "sd(treat | g) is 0"),
        (INFINITE, "tau_infinite", "sd(g:h) is infinite"),
    ],
)
def test_a_boundary_is_named_and_the_soft_penalty_leaves_it(seed, code, words):
    data = sparse_set(seed)
    finding, soft = findings(data.fit())[code], data.fit(penalty="soft")
    assert words in finding.evidence
    assert ('penalty="soft"' in finding.next_step) == (code != "tau_zero")
    assert all(0 < sd < math.inf for sd in soft.sd.values())
    assert all(abs(value) < 1 for value in soft.corr.values())
    assert not {"perfect_correlation", "tau_zero", "tau_infinite"} & set(findings(soft))


def test_no_penalty_is_advised_where_none_applies():
    assert "penalty" not in findings(sparse_set(ORDINAL).fit())["perfect_correlation"].next_step


@pytest.mark.parametrize("seed", [INTERIOR, PERFECT, 2, ORDINAL])
def test_numerical_checks_hold_inside_and_on_the_boundary(seed):
    fit = sparse_set(seed).fit()
    numerics = fit.diagnose(influence=False).numerics
    assert numerics.newton_step < 0.01
    assert numerics.quadrature_error < 1e-6
    assert numerics.restart_gain < 1e-4
    for name, gap in numerics.parabola_gap.items():
        j = fit.names.index(name)
        tests = (fit.lr_test(f"{name} = {fit.params[j] + z * fit.se[j]}") for z in (-1.96, 1.96))
        assert gap == pytest.approx(max(abs(test.statistic**0.5 / 1.96 - 1) for test in tests), abs=0.02)


@pytest.mark.parametrize("seed", [INTERIOR, PERFECT, NO_INTERCEPT, 5, ORDINAL])
def test_influence_is_a_fresh_fit_without_the_outermost_cluster(seed):
    data = sparse_set(seed)
    fit, term = data.fit(), data.fixed[1]
    influence = fit.influence(term, clusters=[0, 2])
    for i, label in enumerate(influence.labels):
        rest = replace(data, columns={name: each[data.columns["g"] != label] for name, each in data.columns.items()})
        fresh = rest.fit()
        np.testing.assert_allclose(influence.params[i], fresh.params, atol=1e-3)
        random = {name: values[i] for name, values in influence.random.items()}
        assert random == pytest.approx(fresh.sd | fresh.corr, abs=1e-3, nan_ok=True)
        assert influence.statistics[i] == pytest.approx(fresh.lr_test(term).statistic, abs=1e-4)
    assert (influence.tau is None) == (fit.tau is None)
    assert all(name in str(influence) for name in fit.sd)
    assert set(fit.sd | fit.corr) < set(influence.to_frame())


@pytest.mark.parametrize("random", ["(1 | site/ward)", "(1 + dose | site)"])
def test_remedies_are_fresh_fits(random):
    data, formula = wards(), f"y ~ kind + dose + {random}"
    remedies = fit_wards(formula).remedies("kind", drop="p", collapse=["p", "q"], method="profile")
    for name, changed in ("drop", data[data.kind != "p"]), ("collapse", data.replace({"kind": {"p": "q"}})):
        fresh, fit = fit_wards(formula, changed), remedies[name].fit
        assert fit.loglik == pytest.approx(fresh.loglik, abs=1e-6)
        assert fit.sd == pytest.approx(fresh.sd, abs=1e-3)
        assert all(name in str(remedies) for name in fit.sd | fit.corr)
    kept = remedies["drop"].fit._estimate.model.data
    assert kept.random_terms[0].groups is kept.groups
    assert all(len(term.groups.labels) == len(set(term.groups.codes)) for term in kept.random_terms)


@pytest.mark.parametrize(("fixed", "slope"), [("arm", "arm"), ("C(arm)", "arm"), ("arm", "C(arm)")])
def test_a_factor_with_a_random_slope_is_not_recoded(fixed, slope):
    fit = fit_wards(f"y ~ {fixed} + (1 + {slope} || site)")
    for dropped in "ac":
        remedies = fit.remedies(fixed, collapse=["a", "b"], scores=[*"abc"], drop=dropped, method="profile")
        assert all("random slope" in remedies.not_applicable[name] for name in ("collapse", "score", "drop"))


def test_ordinal_checks_keep_the_random_effects():
    data = sparse_set(ORDINAL)
    fit = data.fit()
    comparison = fit.compare_families(data.fixed[0], method="profile")
    for family, link, loglik in zip(comparison.families, comparison.links, comparison.loglik, strict=True):
        assert loglik == pytest.approx(replace(data, family=family, link=link).fit().loglik, abs=1e-6)
    assert fit.level_counts().by_cluster.labels == tuple(np.unique(data.columns["g"]))
    y = data.columns["y"]
    merged = rf.formula.ordinal(data.formula, data.columns | {"y": rf.merge_levels(y, None, [1, 2])})
    plain = rf.formula.ordinal(data.formula, data.columns | {"y": y - (y > 1)})
    assert merged.sd == pytest.approx(plain.sd)
    assert "Merged" in merged._repr_html_()
