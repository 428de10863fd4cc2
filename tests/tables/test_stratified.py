import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rarefit as rf
from rarefit.tables.strata import Strata

SIDES = ("two-sided", "less", "greater")


def exact_weights(tables):
    weights = np.array([1], object)
    for (a, b), (c, d) in tables:
        own = [math.comb(a + b, x) * math.comb(c + d, a + c - x) for x in range(min(a + b, a + c) + 1)]
        weights = np.convolve(weights, np.array(own, object))
    return weights, sum(table[0][0] for table in tables)


@pytest.mark.parametrize(("top", "cases"), [(3, 300), (8, 100), ([[60, 3], [3, 90]], 30), ([[3, 200], [40, 3]], 30)])
def test_against_whole_numbers(top, cases):
    rng = np.random.default_rng(1)
    for _ in range(cases):
        tables = rng.integers(0, top, (rng.integers(2, 6), 2, 2)).tolist()
        weights, seen = exact_weights(tables)
        tails = weights[weights <= weights[seen]], weights[: seen + 1], weights[seen:]
        for side, tail in zip(SIDES, tails, strict=True):
            want = math.log(sum(tail)) - math.log(sum(weights))
            assert rf.stratified_exact(tables, side).logpvalue == pytest.approx(want, abs=1e-11), (tables, side)


def test_estimate_and_limits_solve_their_equations():
    tables = [[[3, 9], [1, 14]], [[0, 5], [0, 7]], [[6, 2], [4, 8]]]
    weights, seen = exact_weights(tables)
    result = rf.stratified_exact(tables)

    def under(ratio):
        tilted = [weight * Fraction(ratio) ** x for x, weight in enumerate(weights)]
        return np.array([float(weight / sum(tilted)) for weight in tilted])

    low, high = result.confidence_interval()
    assert under(result.statistic) @ np.arange(len(weights)) == pytest.approx(seen, rel=1e-11)
    assert (under(low)[seen:].sum(), under(high)[: seen + 1].sum()) == pytest.approx((0.025, 0.025), rel=1e-10)
    assert (result.n_strata, result.n_uninformative) == (3, 1)


@pytest.mark.parametrize(
    "table", [[[2, 31], [136, 15532]], [[0, 9], [7, 1]], [[9000, 30], [500, 7000]], [[10**7, 10**7], [10**7, 10**8]]]
)
@pytest.mark.parametrize("side", SIDES)
def test_one_stratum(table, side):
    result, single = rf.stratified_exact(table, side), rf.odds_ratio(table)
    assert Strata(np.array(table)).logpvalue(side) == pytest.approx(result.logpvalue, rel=1e-12, abs=1e-11)
    assert result.statistic == pytest.approx(single.statistic, rel=1e-10)
    for level in (0.3, 0.95, 0.999999):
        want = tuple(single.confidence_interval(level, side))
        assert tuple(result.confidence_interval(level)) == pytest.approx(want, rel=1e-9)


@pytest.mark.parametrize("wins", [50_000, 50_200, 53_000])
def test_matched_pairs(wins):
    tables = np.repeat([[[1, 0], [0, 1]], [[0, 1], [1, 0]]], [wins, 100_000 - wins], axis=0)
    statistic, pvalue = rf.stratified_exact(tables)
    assert pvalue == pytest.approx(stats.binomtest(wins, 100_000).pvalue, rel=1e-10, abs=0)
    assert statistic == pytest.approx(wins / (100_000 - wins), rel=1e-11)


def test_far_below_underflow():
    assert rf.stratified_exact([[[1, 0], [0, 2]]] * 5000).logpvalue == pytest.approx(-5000 * math.log(3), rel=1e-13)


@pytest.mark.parametrize("first", [3010, 3200, 4500])
def test_fourier_and_direct_convolution_agree(first, monkeypatch):
    tables = np.array([[[first, 3000], [5000, 5000]], [[first, 6000], [2000, 4000]], [[first, 3000], [900, 900]]]) * 9

    def figures():
        result = rf.stratified_exact(tables)
        return result.logpvalue, *result.confidence_interval()

    quick = figures()
    monkeypatch.setattr("rarefit.tables.strata._LONGEST_DIRECT", 10**9)
    assert quick == pytest.approx(figures(), rel=1e-12, abs=1e-11)


def test_crosstabs_and_refusals():
    frame = pd.DataFrame([[3, 1], [2, 5]], index=["case", "control"], columns=["yes", "no"])
    assert "higher for case" in repr(rf.stratified_exact([frame, frame]))
    for tables, message in [
        ([frame, frame.T], "same two labels"),
        ([frame.rename_axis("y"), frame.rename_axis("x")], "same variables"),
        (np.ones((2, 2, 5), int), "moveaxis"),
        (np.ones((0, 2, 2), int), "at least 1"),
        (2**31 + np.arange(400).reshape(-1, 2, 2), "too large"),
    ]:
        with pytest.raises(ValueError, match=message):
            rf.stratified_exact(tables)


@pytest.mark.parametrize("extra", [[[12, 65], [71, 68]], [[79, 14], [46, 71]], [[940, 824], [550, 418]]])
def test_near_ties_finer_than_rounding(extra):
    table = 2**31 + np.array(extra)
    assert Strata(table).logpvalue("two-sided") == pytest.approx(rf.fisher_exact(table).logpvalue, abs=1e-11)


def test_two_modes_of_a_long_skewed_sum_are_tied():
    for wins in (999, 1000):
        tables = np.repeat([[[1, 0], [0, 2]], [[0, 1], [1, 1]]], [wins, 2999 - wins], axis=0)
        assert rf.stratified_exact(tables).pvalue == pytest.approx(1, abs=1e-12)


def test_limits_with_a_tiny_cell_among_huge_ones():
    table = [[17, 3551043051], [676385103, 378]]
    want = tuple(rf.odds_ratio(table).confidence_interval())
    assert tuple(rf.stratified_exact(table).confidence_interval()) == pytest.approx(want, rel=1e-10, abs=0)
