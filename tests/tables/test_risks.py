"""Risk differences and ratios, against published limits and the definition in 50 digits."""

import itertools
from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rarefit as rf

BOTH = pytest.mark.parametrize("compare", [rf.risk_difference, rf.risk_ratio])


def oracle_z(x1, n1, x2, n2, null, ratio):
    """Bisect the restricted likelihood's slope in the reference's risk, and apply the definition."""
    with localcontext(prec=50):
        x1, n1, x2, n2, null = *(Decimal(int(x)) for x in (x1, n1, x2, n2)), Decimal(float(null))
        scale, shift = (null, 0) if ratio else (Decimal(1), null)
        low, high = max(Decimal(0), -shift / scale), min(Decimal(1), (1 - shift) / scale)
        for _ in range(130):
            p2 = (low + high) / 2
            p1 = scale * p2 + shift
            slope = scale * (x1 / p1 - (n1 - x1) / (1 - p1)) + x2 / p2 - (n2 - x2) / (1 - p2)
            low, high = (p2, high) if slope > 0 else (low, p2)
        variance = (p1 * (1 - p1) / n1 + scale**2 * p2 * (1 - p2) / n2) * (n1 + n2) / (n1 + n2 - 1)
        return float((x1 / n1 - scale * x2 / n2 - shift) / variance.sqrt())


def arms(seed, n, largest):
    """Arms of every size, whose events are often none, all, or nearly so."""
    rng = np.random.default_rng(seed)
    totals = np.exp(rng.uniform(0, np.log(largest), (2, n))).astype(np.int64)
    few = np.minimum(rng.integers(0, 3, (2, n)), totals)
    events = np.choose(rng.integers(0, 3, (2, n)), [few, totals - few, rng.integers(0, totals + 1)])
    return events[0], totals[0], events[1], totals[1]


@pytest.mark.parametrize(
    ("counts", "limits"),
    [
        # Newcombe (1998), Table II. Miettinen and Nurminen (1985) also work 0/10 against 0/20, and its mirror.
        ((56, 70, 48, 80), (0.0528, 0.3382)),
        ((9, 10, 3, 10), (0.1700, 0.8406)),
        ((6, 7, 2, 7), (0.0342, 0.8534)),
        ((5, 56, 0, 29), (-0.0326, 0.1933)),
        ((0, 10, 0, 20), (-0.1658, 0.2844)),
        ((10, 10, 20, 20), (-0.2844, 0.1658)),
        ((0, 10, 0, 10), (-0.2879, 0.2879)),
        ((10, 10, 0, 20), (0.7156, 1)),
        ((10, 10, 0, 10), (0.6636, 1)),
    ],
)
def test_published_differences(counts, limits):
    assert tuple(rf.risk_difference(*counts).confidence_interval()) == pytest.approx(limits, abs=5.1e-5)


def test_fagerland_lydersen_and_laake():
    """Their limits for the ratio are those with the factor N / (N - 1), and for the difference those without it."""
    low, high = rf.risk_ratio(7, 34, 1, 34).confidence_interval()
    assert (round(low, 2), round(high)) == (1.21, 43)
    without_factor = stats.chi2.cdf(stats.chi2.ppf(0.95, 1) * 67 / 68, 1)
    low, high = rf.risk_difference(7, 34, 1, 34).confidence_interval(without_factor)
    assert (round(low, 3), round(high, 2)) == (0.028, 0.34)


def test_ratios_of_the_ratesci_package():
    found = rf.risk_ratio([24, 29, 7], [73, 55, 18], [53, 11, 1], [65, 11, 18]).confidence_interval()
    assert_allclose(tuple(found), [[0.280, 0.397, 1.296], [0.560, 0.742, 42.544]], atol=5.1e-4)


@BOTH
@pytest.mark.parametrize("largest", [30, 2**32 - 1])
def test_limits_solve_the_definition(compare, largest):
    counts, ratio, critical = arms(1, 150, largest), compare is rf.risk_ratio, stats.norm.isf(0.025)
    result = compare(*counts)
    for *table, estimate, low, high in zip(*counts, result.statistic, *result.confidence_interval(), strict=True):
        for limit, z in (low, critical), (high, -critical):
            if limit in ((0, np.inf) if ratio else (-1, 1)):
                assert limit == estimate or np.isnan(estimate)
                continue
            slack = 1e-12 * (limit if ratio else abs(limit - estimate)) + 4e-16 * abs(limit)
            if ratio or abs(limit) + slack < 1:
                assert oracle_z(*table, limit - slack, ratio) > z > oracle_z(*table, limit + slack, ratio), table


@pytest.mark.parametrize(
    ("compare", "nulls"),
    [(rf.risk_difference, [0, 1e-9, -0.1, 0.37, -0.999]), (rf.risk_ratio, [1, 1 + 1e-9, 0.8, 2.7, 1e-7, 1e7])],
)
@pytest.mark.parametrize("largest", [30, 2**32 - 1])
def test_scores_follow_the_definition(compare, nulls, largest):
    for seed, null in enumerate(nulls):
        counts = arms(seed, 60, largest)
        result = compare(*counts, null=null)
        for *table, z in zip(*counts, result.z, strict=True):
            if not np.isnan(z):
                # A restricted risk is the observed one less the gap, which magnifies the gap's rounding by z squared.
                expected = oracle_z(*table, null, compare is rf.risk_ratio)
                assert z == pytest.approx(expected, rel=min(1e-11 + 1e-15 * z * z, 1e-6), abs=1e-9), table


@BOTH
def test_at_no_effect_the_test_is_pearsons_with_n_minus_one(compare):
    statistic = stats.chi2_contingency([[7, 27], [1, 33]], correction=False).statistic * 67 / 68
    assert compare(7, 34, 1, 34).pvalue == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-12)
    assert compare(7, 34, 1, 34, alternative="greater").pvalue == pytest.approx(stats.norm.sf(statistic**0.5))
    assert -np.inf < compare(10**9, 2 * 10**9, 5, 10**9).logpvalue < -1e8


@BOTH
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("level", [0.3, 0.5, 0.95, 1 - 1e-9])
def test_the_interval_excludes_any_null_that_is_rejected(compare, alternative, level):
    counts = arms(2, 3000, 2**32 - 1)
    nulls = (0.0123, 0.871, 1, 31.7) if compare is rf.risk_ratio else (-0.6137, 0, 1.37e-7, 0.0513)
    low, high = compare(*counts, alternative=alternative, null=nulls[0] * 1.01).confidence_interval(level)
    assert (low <= high).all()
    for null in nulls:
        pvalues = compare(*counts, alternative=alternative, null=null).pvalue
        clear = np.abs(pvalues / (1 - level) - 1) > 1e-12
        assert_array_equal(((null < low) | (high < null))[clear], (pvalues < 1 - level)[clear])


@BOTH
def test_a_null_on_a_limit_is_treated_alike_by_both(compare):
    for events, steps in itertools.product(range(1, 20), range(-3, 4)):
        for limit in compare(events, 40, 5, 50).confidence_interval():
            result = compare(events, 40, 5, 50, null=limit + steps * np.spacing(limit))
            low, high = result.confidence_interval()
            assert (result.pvalue < 1 - 0.95) == (not low <= result.null <= high)


def test_no_events_and_no_subjects():
    assert tuple(rf.risk_difference(0, 10, 0, 20)) == (0, 1)
    assert tuple(rf.risk_ratio(10, 10, 20, 20)) == (1, 1)
    ratios = rf.risk_ratio([0, 3, 0, 0], [9, 9, 9, 0], [0, 0, 3, 3], 9)
    assert_array_equal(ratios.statistic, [np.nan, np.inf, 0, np.nan])
    low, high = ratios.confidence_interval()
    assert_array_equal([low == 0, high == np.inf, ratios.pvalue == 1], [[1, 0, 1, 1], [1, 1, 0, 1], [1, 0, 0, 1]])
    assert tuple(rf.risk_difference(0, 0, 1, 9).confidence_interval()) == (-1, 1)
    assert "undefined" in repr(rf.risk_ratio(0, 9, 0, 9))


@BOTH
def test_counts_as_users_hold_them(compare):
    expected, terms = compare([3, 0], 40, [1, 2], 50).pvalue, ["rash", "cough"]
    frame = pd.DataFrame({"x": [3, 0], "r": [1, 2]}, terms)
    for events, reference in [
        (frame.x.astype("Int64"), frame.r.astype(float)),
        (frame[["x"]], frame.r),
        (frame.x, {"cough": 2, "rash": 1}),
        ({"rash": 3, "cough": 0}, {"cough": 2, "rash": 1}),
    ]:
        result = compare(events, 40, reference, np.uint8(50))
        assert_array_equal(result.pvalue, expected)
        assert list(result.table_labels) == terms
    assert_array_equal(compare(pl.Series([3, 0]), 40.0, (1, 2), [50, 50], workers=2).pvalue, expected)
    assert compare([[3, 4], [0, 1]], [40, 41], [[1], [2]], 50).pvalue[1, 0] == expected[1]
    assert compare([], 40, [], 50).to_frame().empty


@BOTH
@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((40, 3, 50, 1), r"events \(40\) exceeds totals \(3\)"),
        ((1, 9, {"a": 1, "b": 12}, 9), r"reference_events \(12\) exceeds reference_totals \(9\) for 'b'"),
        ((0.3, 40, 1, 50), "events is 0.3, but a count"),
        (([1, -1], 40, 1, 50), r"events\[1\] is -1"),
        ((1, 2**32, 1, 50), "totals is 4294967296"),
        ((pd.Series([1, None], ["a", "b"]), 40, 1, 50), "events for 'b' is missing"),
        (([True, False], 40, 1, 50), "must hold counts"),
        (([1, 2], 40, [1, 2, 3], 50), r"events \(2,\).*reference_events \(3,\)"),
        ((pd.Series({"a": 1, "b": 2}), 40, pd.Series({"a": 1}), 50), "has 'b'.*fill_value=0"),
        ((pd.Series({"a": 1, "b": 2}), 40, pd.Series({"b": 1, "a": 2}), 50), "different pandas indexes"),
        ((pd.Series([1, 2], ["a", "a"]), 40, pd.Series({"a": 1}), 50), "repeat their labels"),
        ((pd.DataFrame({"a": [1, 2], "b": [1, 2]}), 40, [1, 2], 50), "several columns"),
    ],
)
def test_bad_counts_are_named(compare, counts, message):
    with pytest.raises((ValueError, TypeError), match=message):
        compare(*counts)


@pytest.mark.parametrize("null", [-1, np.nan, np.inf, "0.1", [0.1, 0.2], None])
@BOTH
def test_bad_nulls(compare, null):
    with pytest.raises(ValueError, match="null must be"):
        compare(1, 9, 2, 9, null=null)
