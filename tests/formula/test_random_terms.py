"""Slopes and nested groupings, from a formula or arrays, become the terms that one would build by hand."""

import pickle
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf
from rarefit.data.identification import find_unidentified
from rarefit.data.inputs import read_binary, read_ordinal
from rarefit.data.random_terms import new_effects, new_labels
from rarefit.exceptions import DataWarning
from rarefit.formula.reading import read_binary_formula, read_ordinal_formula

ROW = np.arange(48)
DATA = pd.DataFrame(
    {
        "y": (ROW % 5 == 0) * 1,
        "grade": ROW % 7 % 3,
        "x": ROW * 7 % 11 - 3.0,
        "t": 1 + ROW % 5,
        "arm": np.array(["control", "drug"])[ROW % 2],
        "dose": ROW % 3,
        "flag": ROW % 3 == 0,
        "a": np.array(["north", "south", "east", "west"])[ROW // 12],
        "b": ROW // 4 % 3,
        "c": ROW // 2 % 2,
        "ward": ROW // 4,
        "urban": ROW // 24,
        "row": ROW,
    }
)
ONE = ("Intercept",)


def read(random, data=DATA, **options):
    return read_binary_formula(f"y ~ x + {random}", data, {}, **options)


def arrays(**options):
    return read_binary(DATA.y, DATA[["x", "t", "urban"]], **options)


def outline(data):
    return [(term.groups.name, term.depth, term.names) for term in data.random_terms]


def labels_of(factor):
    return [factor.labels[code] for code in factor.codes]


TERMS = {
    "(1 | a)": [],
    "(1 || a)": [],
    "(1 | a:b)": [],
    "(1 + x | a)": [("a", 0, ("Intercept", "x"))],
    "(x|a)": [("a", 0, ("Intercept", "x"))],
    "(x + log(t) | a)": [("a", 0, ("Intercept", "x", "log(t)"))],
    "(1 + x || a)": [("a", 0, ONE), ("a", 0, ("x",))],
    "(t + center(x)||a)": [("a", 0, ONE), ("a", 0, ("t",)), ("a", 0, ("center(x)",))],
    "(0 + x | a)": [("a", 0, ("x",))],
    "(x - 1 | a)": [("a", 0, ("x",))],
    "(-1 + x | a)": [("a", 0, ("x",))],
    "(x + 0 || a)": [("a", 0, ("x",))],
    "(0 + x | a) + (1 | a)": [("a", 0, ("x",)), ("a", 0, ONE)],
    "(arm | a)": [("a", 0, ("Intercept", "arm[T.drug]"))],
    "(0 + arm | a)": [("a", 0, ("arm[control]", "arm[drug]"))],
    "(C(dose) || a)": [("a", 0, ONE), ("a", 0, ("C(dose)[T.1]",)), ("a", 0, ("C(dose)[T.2]",))],
    "(flag | a)": [("a", 0, ("Intercept", "flag"))],
    "(I(flag | (x > 3)) | a)": [("a", 0, ("Intercept", "I(flag | (x > 3))"))],
    "((x + t):flag | a)": [("a", 0, ("Intercept", "x:flag", "t:flag"))],
    "(0 + C(urban) || a)": [("a", 0, ("C(urban)[0]",)), ("a", 0, ("C(urban)[1]",))],
    "(1 | a/b)": [("a", 0, ONE), ("a:b", 1, ONE)],
    "(1 | a/b/c)": [("a", 0, ONE), ("a:b", 1, ONE), ("a:b:c", 2, ONE)],
    "(1 | a) + (1 | a:b)": [("a", 0, ONE), ("a:b", 1, ONE)],
    "(1 | ward) + (1 | urban) + (1 | a)": [("ward", 2, ONE), ("urban", 0, ONE), ("a", 1, ONE)],
    "(1 + x | a) + (1 | a:b)": [("a", 0, ("Intercept", "x")), ("a:b", 1, ONE)],
    "(x | ward) + (1 | a)": [("ward", 1, ("Intercept", "x")), ("a", 0, ONE)],
}


@pytest.mark.parametrize(("random", "expected"), TERMS.items())
def test_terms_and_the_same_for_new_rows(random, expected):
    data = pickle.loads(pickle.dumps(read(random)))
    assert outline(data) == expected == outline(read_ordinal_formula(f"grade ~ x + {random}", DATA, {}))
    assert (data.names, data.intercept, data.factors) == (("x",), True, {})
    rows = np.array([40, 3, 3])
    new, part = DATA.iloc[rows], data.take_rows(rows)
    for term, Z in zip(part.random_terms, new_effects(data, new, part.X), strict=True):
        assert_allclose(Z, term.Z)
        assert labels_of(term.groups) == labels_of(part.groupings[term.depth])
    assert [each.tolist() for each in new_labels(data, new, 3)] == list(map(labels_of, part.groupings))
    assert data.encoder.group_labels(new).tolist() == labels_of(part.groups)


def test_columns_and_labels():
    outer, inner = read("(0 + log(t) + flag | a) + (1 | a:b)").random_terms
    assert_array_equal(outer.Z, np.column_stack([np.log(DATA.t), DATA.flag]))
    assert_array_equal(inner.Z, np.ones((48, 1)))
    assert labels_of(inner.groups) == list(zip(DATA.a, DATA.b, strict=True))


def test_names_in_backticks():
    odd = DATA.rename(columns={"t": "t (||)", "a": "the site"})
    assert outline(read("(`t (||)` || `the site`)", odd)) == [("the site", 0, ONE), ("the site", 0, ("t (||)",))]
    with pytest.raises(ValueError, match=r"write \(1 \| `the site`/b\)"):
        read("(1 | `the site`) + (1 | b)", odd)


def test_a_dot_keeps_slopes_and_leaves_out_groupings():
    data = read_binary_formula("y ~ . + (x | a) + (1 | a:b)", DATA[["y", "x", "t", "a", "b"]], {})
    assert data.names == ("x", "t")


def test_missing_slopes_and_inner_labels():
    gaps = DATA.assign(t=DATA.t.where(ROW != 2), b=DATA.b.where(ROW != 9))
    with pytest.raises(ValueError, match="1 in 't', 1 in 'b'"):
        read("(t | a) + (1 | a:b)", gaps)
    data = read("(t | a) + (1 | a:b)", gaps, missing="drop")
    assert data.n_dropped == 2
    assert_array_equal(data.random_terms[0].Z[:, 1], DATA.t.drop([2, 9]))


@pytest.mark.parametrize(
    ("options", "random"),
    [
        ({"groups": {"a": DATA.a}}, "(1 | a)"),
        ({"groups": {"a": DATA.a}, "slopes": []}, "(1 | a)"),
        ({"groups": {"a": DATA.a}, "slopes": "x"}, "(x | a)"),
        ({"groups": {"a": DATA.a}, "slopes": np.array(["t", "x"]), "correlated": False}, "(t + x || a)"),
        ({"groups": DATA[["a", "b", "c"]]}, "(1 | a/b/c)"),
        ({"groups": pl.DataFrame({"a": list(DATA.a), "b": list(DATA.b)})}, "(1 | a/b)"),
        ({"groups": {"a": list(DATA.a), "b": DATA.b}, "slopes": ["t"]}, "(t | a) + (1 | a:b)"),
    ],
)
def test_arrays_agree_with_the_formula(options, random):
    data, expected = arrays(**options), read(random)
    assert outline(data) == outline(expected) == outline(read_ordinal(DATA.grade, DATA[["x", "t"]], **options))
    for term, other, Z in zip(data.random_terms, expected.random_terms, new_effects(data, None, data.X), strict=True):
        assert_array_equal(term.Z, other.Z)
        assert_array_equal(Z, other.Z)
        assert_array_equal(term.groups.codes, other.groups.codes)
    assert [each.tolist() for each in new_labels(data, DATA, 48)] == list(map(labels_of, expected.groupings))


def test_new_rows_that_lack_a_column():
    with pytest.raises(ValueError, match="grouping columns 'a', 'b'"):
        new_labels(arrays(groups=DATA[["a", "b"]]), DATA.a, 48)
    data = arrays(groups=DATA.a, slopes="t").without_columns(["t"])
    assert outline(data) == [("groups", 0, ("Intercept", "t"))]
    with pytest.raises(ValueError, match="need 't' for its random slope"):
        new_effects(data, None, data.X)


@pytest.mark.parametrize("random", ["(1 | a/row)", "(1 | row) + (1 | a)"])
def test_an_effect_for_each_row_needs_several_trials(random):
    assert [len(factor.labels) for factor in read(random, trials="t").groupings] == [4, 48]
    with pytest.raises(ValueError, match=r"row' has a single trial.*'a' already"):
        read(random)


def test_rows_without_trials_do_not_decide_the_nesting():
    stray = DATA.assign(ward=np.where(ROW == 1, 11, DATA.ward), n=(ROW != 1) * 1)
    assert outline(read("(1 | a) + (1 | ward)", stray, trials="n")) == [("a", 0, ONE), ("ward", 1, ONE)]
    with pytest.raises(ValueError, match=r"crossed.*ward 11 occurs with a 'north' and 'west'"):
        read("(1 | a) + (1 | ward)", stray)


@pytest.mark.parametrize(
    ("random", "message"),
    [
        ("(1 | a) + (1 | b)", r"crossed.*a 'north' occurs with b 0 and 2.*\(1 \| a/b\).*fixed term, as in C\(b\)"),
        ("(1 | a/b) + (1 | a:c)", r"crossed.*as in C\(a\):C\(c\)"),
        ("(1 | ward) + (1 | a:b)", "same clusters"),
        ("(1 | ward/a)", "same clusters.*outermost first"),
        ("(1 | a) + (x | a)", "'Intercept' is given twice"),
        ("(x | a) + (0 + x | a)", "'x' is given twice"),
        ("(x + I(2 * x + 1) | a)", "collinear"),
        ("(1 | a) + (0 + arm | a)", "collinear"),
        ("(I(0 * x + 2) | a)", r"constant \(2 in every row"),
        ("(urban | a)", "'urban' is constant within every cluster"),
        ("(I(urban + 1e6) | a)", "is constant within every cluster"),
        ("(arm | a:b:c)", "one trial at each of two values"),
        ("(0 + I(row % 2) | a:b:c)", "cannot identify"),
        ("(x + t + flag | a)", "at least 4 random effects, and at most 3"),
        ("(x | a/b)", "at most 3"),
        ("(0 + C(dose) | a) + (1 | a:b)", "at most 3"),
        ("(C(row):C(x):C(ward) | a)", "at most 3"),
        ("(0 | a)", "needs 1 or variables"),
        ("(2 | a)", "needs 1 or variables"),
        ("(x | 1)", "needs a grouping column"),
        ("(1 | a | b)", "Cannot use the formula"),
        ("((1 | b) | a)", "on its own"),
        ("t || a", "on its own"),
        ("(y | a)", "outcome 'y' is also a predictor"),
        ("(xx | a)", "Did you mean 'x'"),
        ("(log(dose) | a)", "must be defined and finite"),
    ],
)
def test_bad_terms_are_explained(random, message):
    with pytest.raises(ValueError, match=message):
        read(random)


def test_a_slope_cannot_pass_for_the_intercept():
    with pytest.raises(ValueError, match="cannot be named 'Intercept'"):
        read("(0 + Intercept | a)", DATA.assign(Intercept=DATA.t))


@pytest.mark.parametrize("random", ["(1 | a/w)", "(1 | a) + (1 | w)"])
def test_inner_labels_are_checked(random):
    names = "w" + DATA.ward.astype(str)
    with pytest.raises(ValueError, match="'w' holds 'NA'"):
        read(random, DATA.assign(w=names.replace("w3", "NA")))
    with pytest.warns(DataWarning, match="differ only in case") as caught:
        read(random, DATA.assign(w=names.replace("w3", "W4")))
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"slopes": "x"}, ValueError, "needs groups="),
        ({"groups": DATA.a, "slopes": "X"}, ValueError, "Did you mean 'x'"),
        ({"groups": DATA.a, "slopes": ["x", "x"]}, ValueError, "twice"),
        ({"groups": DATA.a, "slopes": [0]}, TypeError, "names of columns"),
        ({"groups": DATA.a, "slopes": {"x", "t"}}, TypeError, "a list"),
        ({"groups": DATA.a, "slopes": "x", "correlated": "no"}, TypeError, "True or False"),
        ({"groups": DATA.a, "slopes": "urban"}, ValueError, "constant within every cluster"),
        ({"groups": DATA[["a", "b"]], "slopes": ["x", "t"]}, ValueError, "at most 3"),
        ({"groups": {}}, ValueError, "a column for each level"),
        ({"groups": DATA[["a", "a"]]}, ValueError, "a name of its own"),
        ({"groups": {"a": DATA.a, "b": [1, 2]}}, ValueError, "'b' has 2 rows"),
        ({"groups": {"a": DATA.a, "b": DATA.b[::-1]}}, ValueError, "different pandas indexes"),
        ({"groups": {"a": DATA.a, "b": DATA.b.where(ROW != 5)}}, ValueError, "'b' has 1 missing value.*position 5"),
    ],
)
@pytest.mark.parametrize("function", [rf.logistic, rf.ordinal, rf.diagnose])
def test_bad_arguments_are_explained(function, options, error, message):
    with pytest.raises(error, match=message):
        function(DATA.y, DATA[["x", "t", "urban"]], **options)


@pytest.mark.parametrize("variable", ["x * 1e-200", "x * 1e200", "x + 1e8"])
def test_units_and_origin_do_not_decide_identification(variable):
    assert len(read(f"(I({variable}) | a)").random_terms) == 1


def test_rows_left_out_can_leave_terms_unidentified():
    data = read("(arm | a)")
    assert data.cluster_obstacle(1.0 * (ROW > 11)) is None
    assert "not identified" in data.cluster_obstacle(1.0 * (ROW % 2))
    assert "not identified" in read("(1 | a/b)").cluster_obstacle(1.0 * (DATA.b == 0).to_numpy())


def test_identification_agrees_with_listing_every_pair_of_trials():
    rng, verdicts = np.random.default_rng(1), []
    for _ in range(300):
        outer, sizes = rng.integers(3, size=6), rng.choice([0.0, 1, 1, 1, 3], size=6)
        inner, ones, x = 2 * outer + rng.integers(2, size=6), np.ones((6, 1)), rng.integers(3, size=(6, 1)) * 1.0
        terms = [
            [(0, outer, np.hstack([ones, x]))],
            [(0, outer, ones), (0, outer, x), (1, inner, ones)],
            [(1, inner, np.hstack([ones, x])), (0, outer, ones)],
        ][rng.integers(3)]
        effects = [(g, Z, ab) for _, g, Z in terms for ab in combinations_with_replacement(range(Z.shape[1]), 2)]
        pairs = [
            [(g[i] == g[j]) * (Z[i, a] * Z[j, b] + Z[i, b] * Z[j, a]) for g, Z, (a, b) in effects]
            for i, j in combinations(np.repeat(np.arange(6), sizes.astype(int)), 2)
        ]
        verdicts.append(np.linalg.matrix_rank(pairs) == len(effects))
        assert verdicts[-1] == (not find_unidentified(terms, sizes))
    assert 0.2 < np.mean(verdicts) < 0.8
