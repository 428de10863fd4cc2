"""Labels, frames, adjusted p-values, reports and plots, which every batch of 2 x 2 tables shares."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import rarefit as rf

TERMS = ["<b>rash</b>", "cost $5 to $\\x", "cough", "none"]
TABLES = np.array([[[3, 37], [4, 46]], [[12, 28], [1, 49]], [[4, 36], [0, 50]], [[0, 40], [0, 50]]])


def from_tables(compare):
    def call(tables, **options):
        return compare(
            tables[..., 0, 0], tables[..., 0, :].sum(-1), tables[..., 1, 0], tables[..., 1, :].sum(-1), **options
        )

    return call


EXACT = pytest.mark.parametrize("call", [rf.fisher_exact, rf.odds_ratio])
EVERY = pytest.mark.parametrize(
    "call", [rf.fisher_exact, rf.odds_ratio, from_tables(rf.risk_difference), from_tables(rf.risk_ratio)]
)


@EVERY
def test_a_frame_has_each_tables_own_result(call):
    frame = pickle.loads(pickle.dumps(call(TABLES, labels=TERMS))).to_frame(0.9)
    assert list(frame.index) == TERMS
    for term, table in zip(TERMS, TABLES, strict=True):
        one = call(table)
        expected = [one.statistic, *one.confidence_interval(0.9), one.pvalue]
        assert_allclose(frame.loc[term, ["statistic", "low", "high", "pvalue"]], expected)
        assert_allclose(one.to_frame(0.9).low, expected[1])
    assert_allclose(frame.pvalue_bh, stats.false_discovery_control(frame.pvalue))
    assert frame.iloc[:, 0].dtype == np.int64
    assert call(TABLES.reshape(2, 2, 2, 2)).to_frame().pvalue[1, 0] == frame.pvalue["cough"]


@EVERY
def test_adjusted_pvalues_follow_their_definitions(call):
    result = call(np.random.default_rng(0).poisson([[5, 20], [1, 20]], (6, 10, 2, 2)))
    p = result.pvalue.ravel()
    holm = [min(1, max(q * (p >= q).sum() for q in p[p <= each])) for each in p]
    assert_allclose(result.adjusted_pvalues(), np.reshape(holm, (6, 10)))
    assert_allclose(result.adjusted_pvalues("bonferroni").ravel(), np.minimum(60 * p, 1))
    for method in "bh", "by":
        assert_allclose(result.adjusted_pvalues(method).ravel(), stats.false_discovery_control(p, method=method))
    with pytest.raises(ValueError, match="'holm', 'bh'"):
        result.to_frame(adjust="fdr")


def test_an_undefined_pvalue_counts_and_stays_undefined():
    result = rf.odds_ratio(TABLES, kind="sample")
    assert_allclose(result.adjusted_pvalues(), [1, 4 * result.pvalue[1], np.nan, 1])


@pytest.mark.parametrize("kind", ["conditional", "sample", "firth"])
def test_an_odds_ratios_pvalue_matches_its_interval(kind):
    for table in np.random.default_rng(1).poisson([[6, 20], [1, 30]], (30, 2, 2)):
        result = rf.odds_ratio(table, kind=kind)
        assert np.isnan(result.pvalue) == (kind == "sample" and not table.all())
        if result.pvalue < 0.9:
            assert min(abs(np.log(x)) for x in result.confidence_interval(1 - result.pvalue) if x) < 1e-6


@EVERY
def test_reports_are_sorted_and_labels_stay_text(call):
    result = call(TABLES, labels=TERMS)
    assert [row[0] for row in result.report().tables[0].rows[:2]] == TERMS[1:3]
    assert [row[0] for row in result.summary(sort=None).tables[0].rows] == TERMS
    low, high = call(TABLES[1]).confidence_interval(0.9)
    top = result.summary(0.9, max_rows=1, adjust="bonferroni")
    assert top.tables[0].rows[0][-3::2] == (f"{low:.3g} to {high:.3g}", f"{4 * result.pvalue[1]:.3g}")
    assert "first 1 of 4" in top
    assert "&lt;b&gt;rash" in result._repr_html_()
    assert "first 20 of 40" in repr(call(np.tile(TABLES, (10, 1, 1))))
    assert "Tables:    0" in repr(call(TABLES[:0]))
    assert "rash" in repr(call(TABLES[0], labels="rash"))


@EVERY
def test_the_plot_is_sorted_and_labels_stay_text(call):
    result = call(TABLES, labels=TERMS)
    ax = rf.plot.tables(result, ax=Figure(layout="constrained").subplots())
    ax.figure.draw_without_rendering()  # As mathematics, the second label would fail.
    assert ax.get_position().x1 < 0.85  # The layout leaves room for the figures.
    order = np.argsort(-result.statistic)
    assert [label.get_text().replace("\\$", "$") for label in ax.get_yticklabels()] == [TERMS[i] for i in order]
    estimates = result.statistic[order]
    placed = np.isfinite(estimates) & ((estimates > 0) | (ax.get_xscale() == "linear"))
    assert_allclose(ax.lines[1].get_xydata(), np.c_[estimates[placed], np.flatnonzero(placed)])
    few = rf.plot.tables(result, max_rows=1, ax=Figure().subplots())
    assert few.get_yticklabels()[0].get_text().startswith("cost")
    assert "1 of 4" in few.get_title("left")
    rf.plot.tables(call(TABLES[3]), ax=Figure().subplots()).figure.draw_without_rendering()


@EVERY
def test_labels_as_users_hold_them(call):
    for labels in np.array(TERMS), pd.Series(TERMS), pl.Series(TERMS), dict.fromkeys(TERMS).keys(), pd.Index(TERMS):
        assert list(call(TABLES, labels=labels).to_frame().index) == TERMS
    frame = pd.DataFrame({"organ": list("aabb"), "term": TERMS})
    for labels in frame, pd.MultiIndex.from_frame(frame), frame.to_numpy(), list(frame.itertuples(index=False)):
        result = call(TABLES, labels=labels)
        assert result.to_frame().index[2] == ("b", "cough")
        assert "b: cough" in repr(result)
    assert call(TABLES, labels=frame.term).to_frame().index.name == "term"
    assert call(TABLES.reshape(2, 2, 2, 2), labels=[TERMS[:2], TERMS[2:]]).table_labels == tuple(TERMS)
    with pytest.raises(ValueError, match="3 labels for 4 tables"):
        call(TABLES, labels=TERMS[:3])
    with pytest.raises(TypeError, match="not a set"):
        call(TABLES, labels=set(TERMS))


@EXACT
def test_a_dict_or_series_of_tables(call):
    keyed = dict(zip(TERMS, TABLES.tolist(), strict=True))
    for tables in keyed, pd.Series(keyed):
        pd.testing.assert_frame_equal(call(tables).to_frame(), call(TABLES, labels=TERMS).to_frame())
    crosstabs = {"a": pd.crosstab([0, 0, 1], [0, 1, 1]), "b": pd.crosstab([0, 0, 1], [1, 1, 1])}
    assert call(crosstabs).table.tolist() == [[[1, 1], [0, 1]], [[0, 2], [0, 1]]]
    for tables, labels, message in [
        ({"cases": [1, 2], "controls": [3, 4]}, None, r"table\['cases'\] has shape \(2,\)"),
        (keyed | {"cough": [[1, -2], [3, 4]]}, None, r"Cell \[0, 1\] of table\['cough'\]"),
        ({}, None, "empty"),
        (keyed, TERMS[::-1], "another order"),
        (np.ones((4, 2), int), ["a", "b"], "2 x 2 tables of a batch"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(tables, labels=labels)


def test_methods_say_what_was_done():
    text = rf.fisher_exact(TABLES, "greater", midp=True).methods(0.9, adjust="holm")
    assert all(part in text for part in ("one-sided", "mid-p", "90%", "4 comparisons by Holm", rf.__version__))
    assert "Hochberg" not in text
    assert "No adjustment" in rf.odds_ratio(TABLES).methods(adjust=None)
    assert "comparisons" not in rf.odds_ratio(TABLES[0]).methods()
    assert "difference below 0.1" in rf.risk_difference(1, 9, 2, 9, null=0.1, alternative="less").methods()
    assert "3 of 4 were informative" in rf.stratified_exact(TABLES).methods()
    assert "99 random tables (seed 1)" in rf.fisher_exact([[3, 1, 4], [1, 5, 9]], n_resamples=99, rng=1).methods()


def test_the_plot_names_a_one_sided_interval_and_marks_the_margin():
    ax = rf.plot.tables(rf.risk_ratio([3, 1], 50, 2, 48, null=2, alternative="less"), ax=Figure().subplots())
    assert ax.get_xlabel() == "Risk ratio, with one-sided 95% interval"
    assert_allclose(ax.lines[0].get_xdata(), 2)


@EVERY
def test_a_vanishing_pvalue_ignores_numpys_error_settings(call):
    with np.errstate(all="raise"):
        result = call(np.array([[[9000, 10], [10, 9000]], [[1, 2], [3, 4]]]))
        assert result.pvalue[0] == result.adjusted_pvalues("bh")[0] == 0
