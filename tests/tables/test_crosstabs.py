"""Labelled tables are matched by label."""

import numpy as np
import pandas as pd
import pytest

import rarefit as rf

ROWS = pd.DataFrame(
    {
        "site": np.repeat([1, 2, 3, 4], 5),
        "y": [0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 1, 0, 0],
        "x": list("aabbb" + "aabba" + "bbbbb" + "abbaa"),
    }
)
COUNTS = [[[2, 3], [0, 0]], [[1, 2], [2, 0]], [[0, 2], [0, 3]], [[2, 0], [1, 2]]]


@pytest.mark.parametrize("margins", [False, True])
def test_lists_are_matched_by_label(margins):
    tables = [pd.crosstab(part.y, part.x, margins=margins) for _, part in ROWS.groupby("site")]
    tables[3] = tables[3].loc[[1, 0], ["b", "a"]]
    assert rf.fisher_exact(tables).table.tolist() == rf.odds_ratio(tables).table.tolist() == COUNTS
    result = rf.stratified_exact(tables)
    assert result.tables.tolist() == COUNTS
    assert result.labels == (("y = 0", "y = 1"), ("x = a", "x = b"))
    assert rf.fisher_exact([tables[:2], tables[2:]]).table.tolist() == [COUNTS[:2], COUNTS[2:]]
    stacked = pd.crosstab([ROWS.site, ROWS.y], ROWS.x, margins=margins)
    assert rf.stratified_exact(stacked).tables.tolist() == COUNTS


def test_labels_that_no_table_has_together_are_sorted():
    tables = [pd.DataFrame([[3, 4]], [label], ["a", "b"]) for label in (10, 9)]
    empty = pd.crosstab(ROWS.y[:0], ROWS.x[:0])
    assert rf.stratified_exact([*tables, empty]).tables.tolist() == [[[0, 0], [3, 4]], [[3, 4], [0, 0]], [[0, 0]] * 2]


def test_a_batch_may_tabulate_different_variables():
    tables = [pd.DataFrame([[1, 2], [3, 4]], columns=columns) for columns in (["m", "f"], ["A", "G"], ["G", "A"])]
    result = rf.odds_ratio(tables)
    assert result.table.tolist() == [[[1, 2], [3, 4]], [[1, 2], [3, 4]], [[2, 1], [4, 3]]]
    assert result.labels is None


def test_one_crosstab_that_lacks_a_column_has_an_empty_one():
    table = pd.crosstab(ROWS.y[10:15], ROWS.x[10:15])
    assert np.isnan(rf.odds_ratio(table).statistic)
    assert rf.fisher_exact(table).pvalue == rf.fisher_exact(table, "less").pvalue == 1


def test_totals_are_left_out_or_refused():
    table = pd.crosstab(ROWS.site, ROWS.x, margins=True)
    assert rf.fisher_exact(table).table.tolist() == [[2, 3], [3, 2], [0, 5], [3, 2]]
    with pytest.raises(ValueError, match="seems to hold totals"):
        rf.fisher_exact(table.iloc[:-1])
    with pytest.raises(ValueError, match=r"tables\[1\] has shape \(4, 2\)"):
        rf.stratified_exact([table.iloc[:2, :2], table])


def test_rows_of_value_counts_are_matched_by_label():
    def table(*rows):
        return rf.fisher_exact([pd.Series(list(row)).value_counts() for row in rows]).table.tolist()

    assert table("aaab", "abbbb") == [[3, 1], [1, 4]]
    assert table("aaa", "bb") == [[3, 0], [0, 2]]
    rows = [pd.Series(list(row)).value_counts() for row in ("aaab", "abbbb")]
    assert rf.fisher_exact([rows, rows[::-1]]).table.tolist() == [[[3, 1], [1, 4]], [[1, 4], [3, 1]]]
