"""A frame's column of row labels is never read as counts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rarefit as rf

ILL = [0, 0, 0, 1, 0, 1, 1, 1, 1]
COUNTS = [[3, 1], [1, 4]]


def pivot(labels, ill=ILL):
    rows = pl.DataFrame({"dose": [labels[0]] * 4 + [labels[1]] * 5, "ill": ill, "one": [1] * 9})
    return rows.pivot(on="ill", index="dose", values="one", aggregate_function="sum")


@pytest.mark.parametrize("labels", [(0, 1), (2, 1), (50, 10), (False, True), ("low", "high")])
@pytest.mark.parametrize("ill", [ILL, [["no", "yes"][k] for k in ILL]])
@pytest.mark.parametrize("arrow", [False, True])
def test_a_pivot_is_refused_and_the_advice_works(labels, ill, arrow):
    table = pivot(labels, ill).to_arrow() if arrow else pivot(labels, ill)
    with pytest.raises(ValueError, match=r"'dose', may hold the labels.*np.asarray\(table\)\[:, 1:\]"):
        rf.fisher_exact(table)
    assert rf.fisher_exact(np.asarray(table)[:, 1:]).table.tolist() == COUNTS


@pytest.mark.parametrize("outcome", [0, "no"])
def test_pivots_of_one_outcome_are_not_two_by_two_tables(outcome):
    table = pivot((0, 1), [outcome] * 9)
    with pytest.raises(ValueError, match="may hold the labels"):
        rf.fisher_exact(table)
    with pytest.raises(ValueError, match=r"first column of tables\[1\]"):
        rf.stratified_exact([COUNTS, table])


def test_a_pivot_may_have_two_columns_of_labels():
    with pytest.raises(ValueError, match="each column of labels"):
        rf.fisher_exact(pl.DataFrame({"site": [1, 1, 2, 2], "dose": [0, 1, 0, 1], "no": [3] * 4, "yes": [2] * 4}))


@pytest.mark.parametrize("ill", [ILL, [["no", "yes"][k] for k in ILL]])
def test_a_crosstab_without_its_index_is_refused(ill):
    table = pd.crosstab(pd.Series([10] * 4 + [50] * 5, name="dose"), pd.Series(ill, name="ill"))
    with pytest.raises(ValueError, match="may hold the labels"):
        rf.fisher_exact(table.reset_index())


@pytest.mark.parametrize(
    "table",
    [
        pivot((0, 1)).drop("dose"),
        pl.DataFrame({"no": [3, 1], "yes": [1, 4]}),
        pl.DataFrame({"mild": [3, 3], "moderate": [1, 4], "severe": [0, 2]}),
        pl.DataFrame(np.array([[0, 1, 2], [1, 4, 0]])),
        pd.DataFrame({"mild": [3, 7], "moderate": [1, 4], "severe": [0, 2]}),
        pd.DataFrame({"no": [0, 1], "yes": [5, 4]}),
    ],
)
def test_frames_of_counts_are_read_whole(table):
    assert rf.fisher_exact(table).table.tolist() == table.to_numpy().tolist()
