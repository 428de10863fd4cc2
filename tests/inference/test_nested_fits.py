"""Likelihood-ratio tests of two fits, and the log-likelihoods that penalized fits report."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

import rarefit as rf

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "year": RNG.uniform(1990, 2020, 120), "g": np.arange(120) // 10})
DATA["arm"] = np.resize(list("abc"), 120)
LATENT = DATA.x + RNG.normal(size=12)[DATA.g] + RNG.logistic(size=120)
DATA["y"], DATA["grade"] = (LATENT > 1) * 1, np.digitize(LATENT, [-1, 0, 1.5])


def fit(formula, data=DATA, **options):
    return (rf.formula.ordinal if formula.startswith("grade") else rf.formula.logistic)(formula, data, **options)


@pytest.mark.parametrize(
    ("base", "penalty"),
    [
        ("y ~ x", None),
        ("y ~ x", "firth"),
        ("y ~ x + (1 | g)", None),
        ("y ~ x + (1 | g)", "soft"),
        ("grade ~ x", "firth"),
        ("grade ~ x + (1 | g)", None),
    ],
)
def test_two_fits_give_the_larger_ones_own_test(base, penalty):
    full, reduced = fit(f"{base} + arm", penalty=penalty), fit(base, penalty=penalty)
    for found in rf.lr_test(full, reduced), rf.lr_test(reduced, full):
        assert (found.df, str(found)) == (2, str(full.lr_test("arm")))


@pytest.mark.parametrize(
    ("full", "reduced", "options", "df"),
    [
        ("y ~ year + I(year**2) + I(year**3)", "y ~ poly(year, 2)", {}, 1),
        ("y ~ 0 + arm", "y ~ 1", {}, 2),
        ("y ~ x", "y ~ 0 + x", {}, 1),
        ("grade ~ x + year", "grade ~ I(x + year / 100)", {}, 1),
        ("y ~ x + arm", "y ~ arm", {"offset": 0.5 * DATA.x + 2}, 1),
        ("grade ~ x + year", "grade ~ I(x + year)", {"offset": 0.5 * DATA.x + 2}, 1),
        ("grade ~ x", "grade ~ 1", {"offset": 0.5 * DATA.x + 2}, 1),
    ],
)
def test_nesting_is_by_column_space_and_offset(full, reduced, options, df):
    full, reduced = fit(full), fit(reduced, **options)
    found = rf.lr_test(full, reduced)
    assert (found.df, found.statistic) == (df, pytest.approx(2 * (full.loglik - reduced.loglik), abs=1e-5))


@pytest.mark.parametrize("outcome", ["y", "grade"])
def test_a_random_intercept_gets_the_boundary_mixture(outcome):
    full, reduced = fit(f"{outcome} ~ x + (1 | g)"), fit(f"{outcome} ~ x")
    expected = stats.chi2.sf(2 * (full.loglik - reduced.loglik), 1) / 2
    assert rf.lr_test(reduced, full).pvalue == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("full", "reduced", "options", "message"),
    [
        ("y ~ x + arm", "y ~ year", {}, "not nested"),
        ("y ~ x", "y ~ year", {}, "not nested"),
        ("y ~ x + arm", "y ~ x", {"offset": DATA.year / 1000}, "an offset"),
        ("y ~ x", "y ~ center(x)", {}, "same model"),
        ("y ~ x", "y ~ 1", {"data": DATA[1:]}, "different rows"),
        ("y ~ x", "y ~ 1", {"event": 0}, "different outcomes"),
        ("y ~ x", "y ~ 1", {"weights": 1 + DATA.g % 2}, "different outcomes"),
        ("y ~ x", "y ~ 1", {"penalty": "firth"}, "Give both the same"),
        ("grade ~ x", "grade ~ 1", {"link": "probit"}, "family and link"),
        ("y ~ x + (1 | g)", "y ~ 1", {}, "both their predictors"),
        ("y ~ x + (1 | g)", "y ~ x", {"penalty": "firth"}, "penalty=None"),
        ("y ~ x + (1 | g)", "y ~ (1 | arm)", {}, "different clusters"),
    ],
)
def test_fits_that_are_not_nested_are_refused(full, reduced, options, message):
    with pytest.raises(ValueError, match=message):
        rf.lr_test(fit(full), fit(reduced, **options))


def test_equal_outcomes_in_other_rows_are_refused():
    first, second = DATA.index[(DATA.y == 0) & (DATA.y.shift(-1) == 0)][0] + np.arange(2)
    gaps = {**DATA.to_dict("list"), "u": DATA.x.drop(first).reindex(DATA.index).to_numpy()}
    gaps["v"] = DATA.x.drop(second).reindex(DATA.index).to_numpy()
    with pytest.raises(ValueError, match="left out different rows"):
        rf.lr_test(fit("y ~ u + arm", gaps, missing="drop"), fit("y ~ v", gaps, missing="drop"))


def test_fits_and_numbers_do_not_mix():
    for arguments in (fit("y ~ x"), -80.0, 1), (fit("y ~ x"), fit("y ~ 1"), 2), (-1.0, -2.0):
        with pytest.raises(TypeError, match="two fits and no df"):
            rf.lr_test(*arguments)


def test_a_penalized_fit_reports_the_plain_likelihood():
    events, x = np.array([0, 3, 1, 5]), np.array([0.0, 10, 20, 30])
    found = rf.logistic(events, x, trials=6, penalty="firth")
    expected = stats.binom.logpmf(events, 6, expit(found.params[0] + found.params[1] * x)).sum()
    assert_allclose([found.loglik, found.aic, found.bic], [expected, 4 - 2 * expected, 2 * np.log(4) - 2 * expected])
    assert found.profile("x0").maximum == found.penalized_loglik != found.loglik


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + year", {"penalty": "firth", "trials": 3}),
        ("y ~ x + (1 | g)", {"penalty": "soft"}),
        ("grade ~ x + year", {"penalty": "firth", "levels": range(4)}),
    ],
)
def test_penalized_refits_report_both_likelihoods(formula, options):
    name, own = formula.split()[0], fit(formula, **options)
    outcomes = [*own.simulate(3, rng=0), 0 * DATA.y.to_numpy(), DATA[name].replace(2, 1).to_numpy()]
    fits, refits = [fit(formula, DATA.assign(**{name: y}), **options) for y in outcomes], own.refit(outcomes, "x")
    assert_allclose(refits.loglik, [each.loglik for each in fits], atol=1e-4)
    assert_allclose(refits.penalized_loglik, [each.penalized_loglik for each in fits], atol=1e-6)
    assert_allclose(refits.to_frame().lr_pvalue, [each.lr_test("x").pvalue for each in fits], atol=1e-3)


def test_matched_fits_compare_offsets_within_sets():
    data = DATA.assign(y=DATA.y * (DATA.g > 0))
    full, shared = fit("y ~ x + year + strata(g)", data), data.g**2 + (data.g == 0) * data.year
    found = rf.lr_test(full, fit("y ~ year + strata(g)", data, offset=0.5 * data.x + shared))
    assert_allclose(found.statistic, full.lr_test("x = 0.5").statistic, rtol=1e-6)
    with pytest.raises(ValueError, match="an offset"):
        rf.lr_test(full, fit("y ~ year + strata(g)", data, offset=data.x**2))


def test_a_random_slopes_origin_does_not_hide_the_nesting():
    def statistic(origin):
        data = DATA.assign(x=DATA.x + origin)
        full, reduced = fit("y ~ x + arm + (1 + x | g)", data), fit("y ~ x + (1 + x | g)", data)
        return rf.lr_test(full, reduced).statistic, rf.lr_test(reduced, fit("y ~ x + (1 | g)", data)).statistic

    assert_allclose(statistic(1e8), statistic(0), atol=1e-4)
