"""The methods paragraph, notebook HTML and the tidy frame."""

import re
from dataclasses import replace
from html import escape

import numpy as np
import pytest
from numpy.testing import assert_allclose

import datasets
import rarefit as rf

MARKUP = "<script>&"


@pytest.fixture(scope="module")
def trial():
    return datasets.sparse_trial().fit(names=["treated"])


def assert_states(text, *phrases):
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_methods_state_the_estimator_counts_intervals_and_replicates(trial):
    test = trial.test("treated", n_resamples=199, rng=7)
    text = trial.methods(test, confidence_level=0.9)
    assert_states(text, "maximum likelihood", "8 events in 96 observations", "5 of the 24 clusters", f"{trial.tau:.3g}")
    assert_states(text, "(90%) are from the profile likelihood", "fast double", "199 (seed 7), 0 failed")
    assert_states(text, f"p = {test.pvalue:.3g}", f"{test.bootstrap.n_separated} separated", rf.__version__)
    assert text == trial.methods(test.bootstrap, confidence_level=0.9)
    assert "bootstrap" not in trial.methods(interval="profile")


def test_methods_state_failures_and_the_limit_of_resolution(trial):
    test = trial.bootstrap_test("treated", n_resamples=99, double=False, rng=1)
    failed = replace(test, null_distribution=np.r_[[np.nan] * 3, test.null_distribution[3:]])
    assert_states(trial.methods(failed), "3 failed", "p errs upwards", "by a parametric bootstrap")
    assert_states(trial.methods(replace(test, statistic=1e3)), "p = 0.01, or less")


def test_methods_describe_each_test_and_interval(trial):
    text = trial.methods([trial.wald_test("treated"), trial.lr_test("tau")], interval="wald")
    assert_states(text, "are Wald intervals", "Wald test of treated = 0", "equal mixture of 0 and chi-square")
    text = trial.methods(interval=trial.confidence_interval(method="bootstrap", n_resamples=499, double=False, rng=3))
    assert_states(text, "a parametric bootstrap", "499 replicates (seed 3)", "0 refits failed")


def test_methods_disclose_penalties_limits_dropped_rows_and_merges():
    separated = datasets.event_free_arm()
    assert_states(separated.fit().methods(), "no finite estimate exists for 'x0'")
    assert_states(separated.fit(penalty="soft").methods(), "softly penalized", "profile penalized likelihood")
    assert_states(datasets.all_or_none_trial().fit().methods(), "tau is infinite")
    data = {"y": [0, 1, 0, 1, 1, 0], "x": [1, 2, 3, None, 5, 4]}
    assert_states(rf.formula.logistic("y ~ x", data, missing="drop").methods(), "left out 1 row", "2 events in 5")
    y = rf.merge_levels(list("abcdabcd"), list("abcd"), ["c", "d"])
    text = rf.ordinal(y, family="adjacent").methods()
    assert_states(text, "An adjacent-category logit model", "a (2), b (2)", "'c', 'd' were merged")


def test_methods_refuse_what_they_cannot_describe(trial):
    with pytest.raises(TypeError, match=r"fit\.test"):
        trial.methods("treated")
    with pytest.raises(ValueError, match="interval must be"):
        trial.methods(interval="exact")
    with pytest.raises(ValueError, match="the result of confidence_interval"):
        trial.methods(interval="bootstrap")


def test_a_large_pvalue_is_never_worded_as_no_effect(trial):
    test = trial.test("treated", n_resamples=99, rng=1)
    assert test.pvalue > 0.2
    for report in trial.methods(test), trial.methods(test.lr), test:
        text = " ".join(str(report).split())
        assert "A large p-value does not show" in text
        assert not re.search("no (effect|association|difference)|significan", text)


def test_html_escapes_every_label():
    rng = np.random.default_rng(0)
    X, groups = {MARKUP: rng.integers(2, size=60)}, [f"{MARKUP}{i % 4}" for i in range(60)]
    levels = [f"{MARKUP}{k}" for k in range(3)]
    binary = rf.logistic(rng.integers(2, size=60), X, groups=groups)
    ordinal = rf.ordinal(rng.choice(levels, 60), X, levels=levels, groups=groups)
    results = [ordinal.predict(), ordinal.level_counts(), ordinal.compare_families()]
    results.append(ordinal.common_slope_test(n_resamples=19, rng=1))
    for fit in binary, ordinal:
        results += [fit, fit.summary(), fit.test(MARKUP, n_resamples=19, rng=1), fit.random_effects()]
        results += [fit.diagnose(), fit.influence(), fit.remedies(MARKUP)]
        results.append(fit.calibration(MARKUP, n_simulations=20, n_resamples=0, rng=1))
    for result in results:
        html = result._repr_html_()
        assert escape(MARKUP) in html
        assert "<script" not in html


def test_frame_has_terms_both_tests_and_tau():
    fit = rf.formula.logistic("incidence ~ C(period) + (1 | herd)", datasets.published("lme4", "cbpp"), trials="size")
    frame = fit.to_frame(0.9)
    assert list(frame.index) == [*fit.names, "tau"]
    assert list(frame["term"]) == ["Intercept", *["C(period)"] * 3, "herd"]
    assert list(frame["kind"]) == ["intercept", *["slope"] * 3, "sd"]
    wald = [fit.wald_test(name) for name in fit.names]
    assert_allclose(frame[["wald_z", "wald_pvalue"]][:-1], [(test.z, test.pvalue) for test in wald])
    assert_allclose(
        frame[["profile_low", "profile_high"]].T, fit.confidence_interval(0.9, names=frame.index, method="profile")
    )
    assert_allclose(frame["lr_pvalue"], [fit.lr_test(name).pvalue for name in frame.index], 1e-5)
    assert frame.loc["tau", "estimate"] == fit.tau
    assert np.isnan(frame.loc["tau", "odds_ratio"])


def test_frame_keeps_infinity_and_a_predictor_called_tau():
    frame = datasets.event_free_arm().fit(names=["tau"]).to_frame()
    assert list(frame.index) == ["Intercept", "tau", "sd(groups)"]
    assert_allclose(frame.loc["tau", ["estimate", "odds_ratio", "wald_pvalue"]].astype(float), [-np.inf, 0, np.nan])
    assert np.isnan(datasets.event_free_arm().fit(penalty="soft").to_frame().loc["tau", "lr_pvalue"])
