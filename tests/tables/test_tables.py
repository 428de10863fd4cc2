"""2 x 2 tests and odds ratios against exact fractions, SciPy and published figures."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import product

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import rarefit as rf

RULES = ["less", "greater", "minlike", "central", "blaker"]
SMALL = np.array(list(product(range(7), repeat=4))).reshape(-1, 2, 2)
cells = st.one_of(st.integers(0, 12), st.integers(0, 300))
tables = st.lists(st.lists(cells, min_size=2, max_size=2), min_size=2, max_size=2)
seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def fisher(table, rule, **options):
    if rule in ("less", "greater"):
        return rf.fisher_exact(table, rule, **options)
    return rf.fisher_exact(table, two_sided=rule, **options)


def pvalue_of(weights, observed, rule, share):
    """The definition, for an array of whole numbers or floats."""
    below, above = np.cumsum(weights), np.cumsum(weights[::-1])[::-1]
    ranks = {"less": np.arange(len(weights)), "greater": -np.arange(len(weights)), "minlike": weights}
    if rule == "central":
        return min(1, 2 * min(pvalue_of(weights, observed, side, share) for side in ("less", "greater")))
    rank = np.minimum(below, above) if rule == "blaker" else ranks[rule]
    return (weights[rank < rank[observed]].sum() + share * weights[rank == rank[observed]].sum()) / below[-1]


def exact_pvalue(table, rule, midp=False):
    (a, b), (c, d) = np.asarray(table).tolist()
    support = range(a - min(a, d), a + min(b, c) + 1)
    weights = np.array([math.comb(a + b, x) * math.comb(c + d, a + c - x) for x in support], dtype=object)
    return Fraction(pvalue_of(weights, min(a, d), rule, Fraction(1, 2) if midp else Fraction(1)))


def tilted(table, ratio):
    (a, b), (c, d) = table
    k = np.arange(-min(a, d), min(b, c) + 1)
    logs = k * np.log(ratio) - sum(special.gammaln(cell + 1) for cell in (a + k, b - k, c - k, d + k))
    return special.softmax(logs), min(a, d)


@pytest.mark.parametrize("midp", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_every_small_table_matches_exact_fractions(rule, midp):
    want = [float(exact_pvalue(table, rule, midp)) for table in SMALL]
    assert_allclose(fisher(SMALL, rule, midp=midp).pvalue, want, rtol=1e-12)


@seeded
@given(tables, st.sampled_from(RULES), st.booleans())
def test_pvalues_match_exact_fractions_under_every_symmetry(table, rule, midp):
    want, table = exact_pvalue(table, rule, midp), np.array(table)
    opposite = {"less": "greater", "greater": "less"}.get(rule, rule)
    for same, side in (
        (table, rule),
        (table.T, rule),
        (table[::-1, ::-1], rule),
        (table[::-1], opposite),
        (table[:, ::-1], opposite),
    ):
        logpvalue = fisher(same, side, midp=midp).logpvalue
        assert logpvalue == pytest.approx(math.log(want.numerator) - math.log(want.denominator), abs=1e-11)


@pytest.mark.parametrize("rule", ["minlike", "blaker"])
@pytest.mark.parametrize(
    "table", [[[22, 134], [10, 226]], [[77, 119], [55, 144]], [[3000, 10], [25, 4100]], [[900, 3], [2, 900]]]
)
def test_near_ties_and_underflow(table, rule):
    want = exact_pvalue(table, rule)
    assert fisher(table, rule).logpvalue == pytest.approx(
        math.log(want.numerator) - math.log(want.denominator), abs=1e-10
    )


@pytest.mark.parametrize("table", [[[31, 2**32 - 1], [8, 2**32 - 7]], [[4, 9], [20, 2**31]], [[60, 2**31], [0, 2**30]]])
@pytest.mark.parametrize("rule", RULES)
def test_huge_margins(table, rule):
    assert fisher(table, rule).pvalue == pytest.approx(float(exact_pvalue(table, rule)), rel=1e-11, abs=0)


def test_far_tail_of_a_huge_dense_table():
    a, b, c, d = 2**31, 2**29, 2**30, 2**31 - 5
    with mpmath.workdps(40):
        term = total = mpmath.mpf(1)
        for k in range(200):
            term *= mpmath.mpf((b - k) * (c - k)) / ((a + k + 1) * (d + k + 1))
            total += term
        want = mpmath.log(mpmath.binomial(a + b, a) * mpmath.binomial(c + d, c) * total)
        want -= mpmath.log(mpmath.binomial(a + b + c + d, a + c))
    assert rf.fisher_exact([[a, b], [c, d]], "greater").logpvalue == pytest.approx(float(want), rel=1e-14)
    for rule in ("minlike", "blaker"):
        assert 0 <= fisher([[a, b], [c, d]], rule).logpvalue - float(want) < 1


@seeded
@given(tables, st.sampled_from(["two-sided", "less", "greater"]))
def test_stands_in_for_scipy(table, alternative):
    assert_allclose(tuple(rf.fisher_exact(table, alternative)), stats.fisher_exact(table, alternative), rtol=1e-6)
    ours, theirs = rf.odds_ratio(table), stats.contingency.odds_ratio(table)
    assert_allclose(ours.statistic, theirs.statistic, rtol=1e-7)
    assert_allclose(
        tuple(ours.confidence_interval(0.9, alternative)), theirs.confidence_interval(0.9, alternative), rtol=1e-5
    )


@seeded
@given(tables, st.sampled_from([0.01, 0.3, 0.95, 1 - 1e-9]), st.sampled_from(["less", "greater"]), st.booleans())
def test_one_sided_limits_invert_the_test(table, level, side, midp):
    limit = rf.fisher_exact(table, side, midp=midp).confidence_interval(level)[side == "less"]
    if 0 < limit < math.inf:
        assert pvalue_of(*tilted(table, limit), side, 0.5 if midp else 1) == pytest.approx(1 - level, rel=1e-8)
    else:
        assert 0 in np.array(table)


@settings(seeded, max_examples=60)
@given(tables, st.sampled_from(["minlike", "blaker"]), st.sampled_from([0.5, 0.95, 0.999]), st.booleans())
def test_matching_interval_is_the_hull_of_what_is_not_rejected(table, rule, level, midp):
    interval = fisher(table, rule, midp=midp).confidence_interval(level)
    for limit, outwards in zip(interval, (-1, 1), strict=True):
        if 0 < limit < math.inf:
            inside, *outside = (
                pvalue_of(*tilted(table, limit * math.exp(outwards * step)), rule, 0.5 if midp else 1)
                for step in (-1e-7, *np.geomspace(1e-7, 1, 60))
            )
            assert inside > 1 - level > max(outside)


def test_published_matching_intervals():
    result = rf.fisher_exact([[2, 31], [136, 15532]])
    assert result.pvalue == pytest.approx(0.034, abs=5e-4)
    assert_allclose(tuple(rf.odds_ratio(result.table).confidence_interval()), [0.85, 29.4], rtol=5e-3)
    assert_allclose(tuple(result.confidence_interval()), [1.24, 28.4], rtol=5e-3)
    assert not result.confidence_interval().has_gap
    gapped = rf.fisher_exact([[7, 255], [30, 464]])
    assert gapped.confidence_interval().has_gap
    assert "gap" in repr(gapped)


def test_zero_cells_are_told_apart():
    batch = [[[1, 19], [0, 20]], [[0, 30], [4, 26]], [[0, 12], [0, 9]], [[2, 28], [1, 29]]]
    sample = rf.odds_ratio(batch, kind="sample")
    assert_allclose(sample.statistic, [np.inf, 0, np.nan, 2.0714], rtol=1e-4)
    assert_allclose(sample.log_se, [np.nan] * 3 + [1.253], rtol=1e-3)
    assert np.isnan(sample.confidence_interval().low[:3]).all()
    assert_allclose(rf.odds_ratio(batch, kind="firth").statistic[:3], [3.154, 0.0965, np.nan], rtol=1e-3)
    assert_allclose(rf.fisher_exact(batch).pvalue[:3], [1, 0.1124, 1], rtol=1e-4)


@pytest.mark.parametrize("table", [[[1, 19], [0, 20]], [[0, 6], [9, 0]], [[40, 900], [3, 10**6]]])
def test_firth_is_the_penalized_regression(table):
    fit = rf.logistic([1, 1, 0, 0], [1, 0, 1, 0], weights=np.ravel(table), penalty="firth")
    ratio = rf.odds_ratio(table, kind="firth")
    assert_allclose([ratio.statistic, ratio.log_se], [np.exp(fit.params[1]), fit.se[1]], rtol=1e-6)
    assert_allclose(
        tuple(ratio.confidence_interval(0.99)), np.exp(fit.confidence_interval(0.99, method="profile"))[:, 1], rtol=1e-5
    )


def test_a_batch_equals_its_tables_for_any_workers():
    batch = np.random.default_rng(0).geometric([[0.2, 0.002], [0.05, 0.001]], (30, 700, 2, 2)) - 1

    def results(tables, workers=1):
        test, ratio = rf.fisher_exact(tables, workers=workers), rf.odds_ratio(tables, workers=workers)
        return np.array([*test, test.logpvalue, ratio.statistic, *ratio.confidence_interval()])

    want = results(batch)
    assert want.shape == (6, 30, 700)
    assert_array_equal(results(batch, 2), want)
    with ThreadPoolExecutor(2) as pool:
        assert_array_equal(results(batch, pool), want)
    assert_array_equal(np.transpose([results(table) for table in batch[3, :40]]), want[:, 3, :40])
    assert results(batch[:0]).shape == (6, 0, 700)


def test_crosstab_keeps_its_labels_as_text():
    arm, outcome = pd.Series(list("aaaabbbb"), name="<arm>"), pd.Series([0, 0, 0, 1, 0, 1, 1, 1], name="died")
    result = pickle.loads(pickle.dumps(rf.fisher_exact(pd.crosstab(arm, outcome))))
    assert result.pvalue == pytest.approx(34 / 70)
    assert "odds of died = 0 are higher for <arm> = a than for <arm> = b" in repr(result)
    assert "<arm>" not in result._repr_html_()
    with pytest.raises(ValueError, match="margins=False"):
        rf.fisher_exact(pd.crosstab(arm, outcome, margins=True, margins_name="Both"))


@pytest.mark.parametrize("value", [-1, 2.5, np.nan, None, np.inf, 2**32, 2**63, 10**400, pd.NA])
def test_a_bad_count_is_named(value):
    with pytest.raises(ValueError, match=r"Cell \[1, 0\] of table is"):
        rf.fisher_exact([[1, 2], [value, 4]])
    with pytest.raises(ValueError, match=r"Cell \[1, 0\] of table\[1\] is"):
        rf.odds_ratio([[[1, 2], [3, 4]], [[1, 2], [value, 4]]])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64, np.float32, object])
def test_any_numeric_type_and_layout(dtype):
    table = np.array([[3, 0, 11], [1, 0, 200]], dtype)[:, ::2]
    assert rf.fisher_exact(table).pvalue == rf.fisher_exact([[3, 11], [1, 200]]).pvalue


@pytest.mark.parametrize("call", [rf.odds_ratio, rf.fisher_exact])
@pytest.mark.parametrize("table", [[[3, 20], [1, 40]], [[[3, 20], [1, 40]]] * 2, [[3, 1, 4], [1, 5, 9]]])
def test_a_result_outlives_its_executor(call, table):
    table = np.array(table)[..., : 2 if call is rf.odds_ratio else 3]
    with ThreadPoolExecutor(1) as pool:
        result = call(table, workers=pool)
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert str(each) == str(call(table))
        if table.shape[-1] == 2:
            assert_array_equal(tuple(each.confidence_interval()), tuple(call(table).confidence_interval()))
