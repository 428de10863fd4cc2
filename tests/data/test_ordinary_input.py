"""Data as users hold them give the result that clean arrays give."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import rarefit as rf
from rarefit.data.inputs import read_binary

EVENTS, TOTALS = np.array([15, 1, 3, 0, 7, 20]), np.array([22, 49, 10, 5, 7, 29])
SHARES = EVENTS / TOTALS
COLUMNS = {"dose": [0.0, 1, 2, 0, 1, 3], "age": [30, 41, 0, 28, 64, 50]}
X = np.column_stack(list(COLUMNS.values()))


@pytest.mark.parametrize("argument", ["weights", "trials"])
@pytest.mark.parametrize(
    "shares", [SHARES, SHARES.astype(np.float32), SHARES.astype(object), SHARES.round(2), 1 - (1 - SHARES)]
)
def test_proportions_with_their_totals_are_counts(shares, argument):
    data = read_binary(shares, X, **{argument: TOTALS})
    assert_array_equal([data.y, data.trials], [EVENTS, TOTALS])
    assert data.weights is None


def test_a_tiny_proportion_is_not_taken_for_a_count_of_zero():
    assert read_binary([3e-9, 0], trials=10**9).y.tolist() == [3, 0]


def test_zeros_and_ones_stay_counts_and_indicators():
    assert read_binary([0.0, 1.0], trials=20).y.tolist() == [0, 1]
    assert read_binary([0.0, 1 / 49 * 49], trials=20).y.tolist() == [0, 1]
    data = read_binary([0.0, 1 / 49 * 49], weights=[3, 4])
    assert (data.y.tolist(), data.weights.tolist(), data.trials) == ([0, 1], [3, 4], None)
    assert read_binary([0.5, 1], weights=2, event=0.5).y.tolist() == [1, 0]


def test_with_trials_the_weights_of_proportions_stay_frequencies():
    data = read_binary([0.5, 0.25], trials=4, weights=[2, 8])
    assert (data.y.tolist(), data.weights.tolist()) == ([2, 1], [2, 8])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_that_are_whole_up_to_rounding(dtype):
    totals = TOTALS.astype(dtype)
    events = np.nextafter(totals - (1 - SHARES.astype(dtype)) * totals, dtype(-1))
    near = np.nextafter(totals, dtype(0))
    data = read_binary(events, trials=near, weights=near)
    assert_array_equal([data.y, data.trials, data.weights], [EVENTS, TOTALS, TOTALS])
    assert_array_equal(rf.fisher_exact(events[:4].reshape(2, 2)).table.ravel(), EVENTS[:4])


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_sparse_format(layout, kind):
    held = getattr(sparse, f"{layout}_{kind}")
    fit, plain = rf.logistic(held(EVENTS[:, None]), held(X), trials=TOTALS), rf.logistic(EVENTS, X, trials=TOTALS)
    assert_array_equal(fit.params, plain.params)
    assert_array_equal(fit.predict(held(X[:2])).probability, plain.predict(X[:2]).probability)
    moved = rf.logistic(EVENTS, trials=TOTALS, offset=X[:, 0])
    assert_array_equal(moved.predict(offset=held(X[:, :1])).probability, moved.predict().probability)
    assert rf.fisher_exact(held(np.array([[3, 0], [1, 4]]))).table.tolist() == [[3, 0], [1, 4]]


@pytest.mark.parametrize("frame", [pa.table, pa.record_batch])
def test_arrow_tables_and_arrays(frame):
    y, site = ["ill", "well", "well", "ill", "ill", "well"], list("aabbcc")
    data = read_binary(
        frame({"y": pa.array(y).dictionary_encode()}), frame(COLUMNS), groups=pa.array(site), event="ill"
    )
    assert (data.names, data.y.tolist(), data.groups.labels) == (("dose", "age"), [1, 0, 0, 1, 1, 0], ("a", "b", "c"))
    assert_array_equal(data.X, X)
    assert read_binary(pa.array(EVENTS > 3), pa.array(EVENTS > 1)).X.sum() == 4
    fit = rf.logistic(EVENTS, COLUMNS, trials=TOTALS)
    assert_array_equal(fit.predict(frame(COLUMNS).select([1, 0])).probability, fit.predict(X).probability)


def test_an_ordered_arrow_dictionary_declares_the_scale():
    levels = ("none", "mild", "bad")
    y = pd.Categorical(["bad", "none", "mild", "none", "bad", "mild"], levels, ordered=True)
    table = pa.table({"y": pa.array(y)})
    assert rf.ordinal(list(y), levels=pa.array(levels)).names == ("none|mild", "mild|bad")
    for held in (table, table["y"], pa.array(y), table.to_pandas(types_mapper=pd.ArrowDtype).y):
        fit = rf.ordinal(held, X[:, 0])
        assert fit.names == ("none|mild", "mild|bad", "x0")
        assert_array_equal(fit.params, rf.ordinal(y, X[:, 0]).params)
