"""Wald and likelihood-ratio tests from published numbers, and the chi-square tail behind every test."""

import math

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from rarefit import lr_test
from rarefit.common.chi_square import ChiSquareTest, critical_value
from rarefit.inference.published import wald_statistic, wald_test


@pytest.mark.parametrize(("estimate", "se", "z", "pvalue"), [(1.10, 0.70, 1.571, 0.116), (0.80, 0.50, 1.600, 0.110)])
def test_worked_wald_tests(estimate, se, z, pvalue):
    result = wald_test(estimate, se**2)
    assert (round(result.z, 3), result.df, round(result.pvalue, 3)) == (z, 1, pvalue)
    assert wald_test([-estimate], [[se**2]]).z == -result.z


def test_worked_joint_wald_test():
    result = wald_test([0.90, -0.60], [[0.64, 0], [0, 0.49]])
    assert (round(result.statistic, 6), result.df, round(result.pvalue, 4)) == (2.000319, 2, 0.3678)
    assert math.isnan(result.z)


@pytest.mark.parametrize(
    ("full", "reduced", "statistic", "pvalue"), [(-37.89, -38.62, 1.46, 0.227), (-23.20, -24.10, 1.80, 0.180)]
)
def test_worked_likelihood_ratio_tests(full, reduced, statistic, pvalue):
    result = lr_test(full, reduced, 1)
    assert result.statistic == pytest.approx(statistic)
    assert round(result.pvalue, 3) == pvalue


def test_a_contrast_uses_the_covariance():
    result = wald_test(pd.Series({"a": 2.0, "b": 0.5}), [[1, 0.3], [0.3, 2]], [1, -1], 1)
    assert result.z == pytest.approx(0.5 / math.sqrt(1 + 2 - 2 * 0.3))
    assert str(result) == "Wald test of a - b = 1: chi-square = 0.1042 (1 df), p = 0.747"


def test_the_wald_statistic_ignores_units():
    rng = np.random.default_rng(0)
    root, difference, units = rng.normal(size=(4, 4)), rng.normal(size=4), np.array([1e-100, 1, 1e8, 1e100])
    covariance = root @ root.T
    expected = difference @ np.linalg.inv(covariance) @ difference
    assert wald_statistic(difference * units, covariance * np.outer(units, units)) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    ("difference", "covariance"),
    [([math.inf], [[1]]), ([1], [[0]]), ([1], [[math.inf]]), ([1, 1], [[1, 1], [1, 1]]), ([1, math.nan], np.eye(2))],
)
def test_an_undefined_wald_statistic_is_nan(difference, covariance):
    assert math.isnan(wald_statistic(np.array(difference, float), np.array(covariance, float)))


@pytest.mark.parametrize("df", [1, 2, 3, 4, 7, 30, 101, 1000])
def test_the_tail_matches_high_precision(df):
    for statistic in (1e-12, 0.3, 0.99 * df, df, df + 1, 3 * df, 90, 1399, 1401, 1e4, 1e9):
        with mpmath.workdps(60):
            a, x = mpmath.mpf(df) / 2, mpmath.mpf(statistic) / 2
            if x < a:
                expected = mpmath.log1p(-mpmath.gammainc(a, 0, x, regularized=True))
            else:
                expected = mpmath.log(mpmath.gammainc(a, x, regularized=True))
        found = ChiSquareTest("Wald", "h", statistic, df).logpvalue
        assert found == pytest.approx(float(expected), rel=1e-11, abs=1e-300)


@pytest.mark.parametrize("df", [1, 2, 5])
def test_the_ends_of_the_tail(df):
    assert ChiSquareTest("Wald", "h", 0.0, df).pvalue == 1
    assert ChiSquareTest("Wald", "h", math.inf, df).pvalue == 0
    undefined = ChiSquareTest("Wald", "h", math.nan, df)
    assert np.isnan([undefined.pvalue, undefined.logpvalue, undefined.z]).all()
    assert str(undefined) == "Wald test of h: undefined"


def test_an_underflowing_pvalue_is_still_printed():
    assert str(lr_test(0, -1000, 2)).endswith("p = 5.08e-435")  # exp(-1000)


def test_the_boundary_mixture():
    assert ChiSquareTest("LR", "tau = 0", 0.0, 1, boundary=True).pvalue == 1
    assert ChiSquareTest("LR", "tau = 0", 2.705543, 1, boundary=True).pvalue == pytest.approx(0.05, rel=1e-6)


@pytest.mark.parametrize("level", [1e-9, 0.3, 0.5, 0.95, 0.999999, 1 - 2**-53])
def test_critical_values(level):
    expected = stats.chi2.ppf(level, 1) if level < 0.5 else stats.chi2.isf(1 - level, 1)
    assert critical_value(level) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (critical_value, (95,), "0.95 for 95%"),
        (critical_value, (math.nan,), "confidence_level"),
        (wald_test, ([1, 2], [0.5, 0.5]), r"diag\(se\*\*2\)"),
        (wald_test, ([1, 2], [[1, 0], [0.5, 1]]), "symmetric"),
        (wald_test, ([1, 2], [[1, 2], [2, 1]]), "not positive definite"),
        (wald_test, (1, -1), "negative variance"),
        (wald_test, (math.inf, 1), "params must be finite"),
        (wald_test, ([], []), "params"),
        (wald_test, ([1, 2], np.eye(2), [[1, 1], [2, 2]]), "rank deficient"),
        (lr_test, (-38.62, -37.89, 1), "Check their order"),
        (lr_test, (math.nan, -1, 1), "loglik_full must be finite"),
        (lr_test, (-1, -2, 0), "df"),
        (lr_test, (-1, -2, 1.5), "df"),
        (lr_test, (-1, -2, 10**12), "df"),
    ],
)
def test_bad_numbers_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
