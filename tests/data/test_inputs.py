"""Data as people hold them give the clean result, and bad data an error that names the cause."""

import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from rarefit._optional import require
from rarefit.data.columns import Caller
from rarefit.data.inputs import read_binary
from rarefit.exceptions import DataWarning

Y = np.array([0, 1, 0, 0, 1, 0])
X = np.array([[0, 1.5], [1, 2], [0, -1], [1, 0.25], [1, 3], [0, 8]])
G = np.array([2, 0, 1, 0, 2, 1])


def changed(values, position, value):
    result = np.array(values, float if isinstance(value, float) else object)
    result[position] = value
    return result


@pytest.mark.parametrize(
    "y",
    [
        Y.tolist(),
        Y == 1,
        Y.astype(np.float32),
        Y[:, None],
        Y.astype(str),
        ["no", "Yes", " NO", "no ", "YES", "No"],
        ["false", "TRUE", False, 0, True, "False"],
        pd.Series(Y, dtype="Int8"),
        pd.Series(Y == 1, dtype="boolean"),
        pd.Series(np.where(Y, "yes", "no"), dtype="category"),
        pd.DataFrame({"y": Y}),
        pl.Series(Y == 1),
        pl.Series(np.where(Y, "yes", "no")),
        np.ma.array(Y, mask=False),
    ],
)
def test_outcome_codings_agree(y):
    assert_array_equal(read_binary(y, X).y, Y.astype(float), strict=True)


@pytest.mark.parametrize(
    ("y", "event"),
    [(Y + 1, 2), (2 - Y, 1), (1 - Y, 0), (np.where(Y, "dead", "alive"), "dead"), (np.where(Y, "No", "yes"), "no")],
)
def test_event_chooses_the_value(y, event):
    assert_array_equal(read_binary(y, event=event).y, Y)


def test_an_outcome_without_events_is_data():
    assert not read_binary([0, 0, 0]).y.any()
    assert not read_binary(["alive"] * 3, event="dead").y.any()


@pytest.mark.parametrize(
    "given",
    [
        X.tolist(),
        X.astype(np.float32),
        X.astype(object),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=0)[::2],
        X.astype(">f8"),
        sparse.csc_array(X),
        sparse.coo_matrix(X),
        pd.DataFrame(X, index=[0] * 6).convert_dtypes(),
        pd.DataFrame({"a": np.where(X[:, 0], "Yes ", "no"), "b": [Decimal(v) for v in X[:, 1]]}),
        pl.DataFrame({"a": X[:, 0] == 1, "b": X[:, 1]}),
        {"a": X[:, 0], "b": X[:, 1].tolist()},
    ],
)
def test_predictor_containers_agree(given):
    found = read_binary(Y, given).X
    assert_array_equal(found, X, strict=True)
    assert found.flags.c_contiguous


def test_names():
    assert read_binary(Y).X.shape == (6, 0)
    assert read_binary(Y, X).terms == {"x0": (0,), "x1": (1,)}
    assert read_binary(Y, X[:, 0], names="dose").names == ("dose",)
    assert read_binary(Y, pd.Series(X[:, 0], name="âge (ans)")).names == ("âge (ans)",)
    assert read_binary(Y, pl.Series("dose", X[:, 0])).names == ("dose",)
    assert read_binary(Y, pd.DataFrame(X, columns=["a", "b"]), names=["c", "d"]).names == ("c", "d")


def test_arrays_are_private_and_read_only():
    given = {"y": Y.astype(float), "X": X.copy(), "trials": np.ones(6), "weights": np.ones(6), "offset": np.ones(6)}
    groups = G.copy()
    found = read_binary(**given, groups=groups)
    pairs = [(array, getattr(found, name)) for name, array in given.items()]
    for theirs, ours in [*pairs, (groups, found.groups.codes)]:
        assert theirs.flags.writeable
        assert not ours.flags.writeable
        assert not np.shares_memory(theirs, ours)
    assert_array_equal(pickle.loads(pickle.dumps(found)).X, X)


def test_predictors_are_copied_once():
    big = np.random.default_rng(0).normal(size=(20_000, 50))
    y = np.arange(20_000) % 2
    tracemalloc.start()
    read_binary(y, big)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * big.nbytes


@pytest.mark.parametrize(
    "labels",
    [
        np.array([0, 1, 2]),
        np.array([-128, 5, 127], np.int8),
        np.array([-(2**63), 0, 2**63 - 1]),
        np.array([2**63, 2**63 + 1, 2**63 + 2], np.uint64),
        np.array([0.5, 1.5, 2.5]),
        np.array(["a", "b", "é"]),
        np.array(["2020-01", "2020-02", "2021-01"], "datetime64[M]"),
        [("a", 1), ("a", 2), ("b", 1)],
        [3, "a", "b"],
    ],
)
def test_groups_are_coded_in_sorted_order(labels):
    groups = read_binary(Y, groups=labels[G] if isinstance(labels, np.ndarray) else [labels[g] for g in G]).groups
    assert_array_equal(groups.codes, G.astype(np.intp), strict=True)
    assert list(groups.labels) == list(labels)


def test_lookalike_groups_are_pointed_out_and_kept_apart():
    with pytest.warns(DataWarning, match="'Oslo' and 'oslo '") as caught:
        found = read_binary(Y, groups=np.array(["Oslo", "oslo ", "Rome"])[G])
    assert len(found.groups.labels) == 3
    assert caught[0].filename == __file__


def test_cluster_sizes_count_trials_and_weights():
    assert read_binary(Y, groups=range(6), trials=2).trials.tolist() == [2] * 6
    assert read_binary(Y, groups=range(6), weights=[0, 1, 1, 1, 1, 2]).weights[0] == 0


def test_huge_and_nearly_constant_predictors_are_accepted():
    assert_array_equal(read_binary(Y, X * 1e300).X, X * 1e300)
    assert read_binary(np.arange(3000) % 2, np.arange(3000) == 2000).X.sum() == 1
    assert read_binary(Y, np.ones(6), intercept=False).names == ("x0",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": changed(Y, 2, np.nan)}, "y has 1 missing value.*position 2"),
        ({"y": changed(Y, 2, np.inf)}, "y must be finite"),
        ({"y": ["yes", "no", np.nan, "no", " ", "no"]}, "2 missing values"),
        ({"y": pd.Series([True, None, False] * 2, dtype="boolean")}, "2 missing values"),
        ({"y": np.ma.array(Y, mask=Y)}, "masked"),
        ({"y": Y + 1}, "event=1 or event=2"),
        ({"y": 2 * Y - 1}, "event=1"),
        ({"y": G}, "must be binary.*trials="),
        ({"y": ["yes", "no", "maybe"] * 2}, "must be binary.*'maybe'"),
        ({"y": np.where(Y, "dead", "alive"), "event": "died"}, "'died' does not occur"),
        ({"y": ["Dead"] * 6, "event": "dead"}, "'dead' does not occur"),
        ({"event": 2}, "event=2 does not occur"),
        ({"event": 1, "trials": 3}, "cannot be used with trials"),
        ({"y": X, "X": Y}, "swapped"),
        ({"y": X[:, 1], "X": Y}, "swapped"),
        ({"y": [], "X": None}, "no rows"),
        ({"y": 3 * Y, "trials": 2}, "at most trials.*position 1"),
        ({"y": Y * 12.5, "trials": 80}, "not a percentage"),
        ({"y": Y / 2, "trials": 3}, "y times trials must be a whole number.*1.5"),
        ({"y": Y / 2, "weights": 3}, "y times weights must be a whole number"),
        ({"y": Y * 0.3, "weights": 1003}, "too coarsely rounded"),
        ({"y": Y / 2}, "proportions .* pass their totals"),
        ({"y": ["dead", "NA"] * 3}, "usually marks a missing value"),
        ({"y": np.where(Y, "relapsed", "well")}, "event='relapsed' or event='well'"),
        ({"y": ["well"] * 6}, "with event=, even if no row has it"),
        ({"y": G, "X": {"x": G}}, "must be binary"),
        ({"X": {"batch": list("aabbcc")}}, "its own 0/1 column.*would fit a trend"),
        ({"X": pa.table({"batch": pa.array(G).dictionary_encode()})}, "'batch' is categorical"),
        ({"X": pd.Series(pd.arrays.ArrowExtensionArray(pa.array(G).dictionary_encode()))}, "is categorical"),
        ({"groups": pa.chunked_array([["a", "b", None] * 2]).dictionary_encode()}, "groups has 2 missing"),
        ({"X": pa.table({"age": [1, None, 3, 4, 5, 6]})}, "'age' has 1 missing"),
        ({"trials": 10**7 + 0.25}, "trials must be a whole number"),
        ({"trials": changed(Y + 1, 3, 1.5)}, r"trials must be a whole number.*1\.5"),
        ({"weights": Y - 1}, "weights must be a whole number, 0 or more"),
        ({"weights": Y / 3}, "frequencies"),
        ({"weights": 0 * Y}, "0 in every row"),
        ({"trials": 2**30, "weights": 2**30}, r"at most 1e\+12"),
        ({"trials": 1e300}, r"2\*\*53"),
        ({"offset": changed(Y, 0, -np.inf)}, "offset must be finite"),
        ({"offset": Y[:5]}, "offset has 5 rows but the outcome has 6"),
        ({"X": changed(X, (4, 1), np.nan)}, "'x1' has 1 missing value.*position 4"),
        ({"X": changed(X, (4, 0), np.inf)}, "'x0' must be finite"),
        ({"X": changed(X, (4, 0), 10**400)}, "'x0' must be finite"),
        ({"X": np.ma.array(X, mask=X == 8)}, "'x1' has 1 missing"),
        ({"X": pl.DataFrame({"age": [1, None, 3, 4, 5, 6]})}, "'age' has 1 missing"),
        ({"X": pd.DataFrame({"crp": ["1,5", "<0.1"] * 3})}, "'crp' must be numeric.*'1,5'"),
        ({"X": pd.Series(G, dtype="category", name="race")}, "'race' is categorical"),
        ({"X": X.T}, "Transpose"),
        ({"X": X[:, :, None]}, "shape"),
        ({"X": [[1, 2], [3]] * 3}, "different lengths"),
        ({"X": np.c_[X, np.ones(6)]}, "'x2' is constant.*intercept=False"),
        ({"X": np.zeros((6, 1001))}, "1,001 columns"),
        ({"X": sparse.csr_array((6, 10**9))}, "at most 1,000"),
        ({"X": None, "intercept": False}, "no coefficients"),
        ({"names": ["a"]}, "1 name but X has 2 columns"),
        ({"X": pd.DataFrame(X, columns=["a", "a"])}, "Duplicate.*'a'"),
        ({"names": ["Intercept", "a"]}, "intercept=False"),
        ({"y": pd.Series(Y), "X": pd.DataFrame(X)[::-1]}, "y and X have different pandas indexes"),
        ({"groups": ["a"] * 6}, "only one cluster"),
        ({"groups": G, "weights": G == 1}, r"only one cluster with observations \(1\)"),
        ({"groups": range(6)}, "single trial"),
        ({"groups": G, "weights": [1, 1, 1, 0, 0, 0]}, "single trial"),
        ({"groups": changed(G, 1, np.nan)}, "groups has 1 missing"),
        ({"groups": ["a", "b", None, "a", "b", ""]}, "groups has 2 missing"),
        ({"groups": X}, "single column"),
    ],
)
def test_bad_values_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        read_binary(**{"y": Y, "X": X, **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "one value for each row"),
        ({"y": iter(Y)}, "array, list or column"),
        ({"groups": "clinic"}, "rarefit.formula"),
        ({"groups": [[1], [2]] * 3}, "labels"),
        ({"X": X + 1j}, "complex"),
        ({"X": G.astype("datetime64[D]")}, "datetime"),
        ({"X": pl.LazyFrame({"a": G})}, "Collect"),
        ({"names": {"a", "b"}}, "names must be a list"),
        ({"intercept": "no"}, "True or False"),
        ({"event": [1]}, "event must be"),
    ],
)
def test_bad_types_are_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        read_binary(**{"y": Y, "X": X, **arguments})


def test_a_missing_extra_is_named():
    assert require("numpy", "formula") is np
    with pytest.raises(ImportError, match=r"rarefit\[plot\]"):
        require("rarefit_has_no_such_dependency", "plot")


def test_reading_arrays_imports_no_optional_library():
    code = (
        "import sys, rarefit.formula, rarefit.inference.hypothesis, rarefit.inference.published\n"
        "from rarefit.data.inputs import read_binary\n"
        "read_binary(['yes', 'no', 'no'], [1, 2, 3], groups=['a', 'a', 'b'])\n"
        "print(*{'scipy', 'pandas', 'polars', 'formulaic'} & set(sys.modules))"
    )
    assert not subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    ("y", "event", "label"),
    [
        ([0, 1], None, None),
        ([False, True], True, None),
        (["0", "1"], None, None),
        (["no", "yes"], None, "yes"),
        ([0, 1], 0, 0),
        ([1, 2], 2, 2),
        (["well", "relapsed"], "relapsed", "relapsed"),
    ],
)
def test_the_event_is_remembered_unless_it_is_plain(y, event, label):
    assert read_binary(y, event=event).event == label


@pytest.mark.parametrize(
    "arguments",
    [
        {"X": {"batch": list("aabbcc")}},
        {"X": {"age": changed(G, 1, np.nan)}},
        {"X": {"Intercept": G}},
        {"X": np.zeros((6, 1001))},
        {"X": X.T},
        {"y": G},
        {"y": Y + 1},
        {"y": X},
    ],
)
def test_advice_names_only_the_options_that_the_caller_has(arguments):
    with pytest.raises(ValueError, match=r"^(covariates|y) ") as caught:
        read_binary(**{"y": Y, **arguments}, estimable=False, caller=Caller("covariates"))
    assert not any(word in str(caught.value) for word in ("=", "formula", "random intercept", "X"))
