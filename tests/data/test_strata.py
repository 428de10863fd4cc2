"""Reading matched sets."""

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from rarefit.data.inputs import read_binary
from rarefit.formula.reading import read_binary_formula

DATA = pd.DataFrame(
    {
        "y": [1, 0, 0] * 4,
        "x": [3.0, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8],
        "f": list("abcbcaacbbac"),
        "a": np.repeat(["p", "q"], 6),
        "my set": np.repeat([1, 2, 1, 2], 3),
        "s": np.repeat([1, 2, 3, 4], 3),
    }
)


def read(formula, data=DATA, **options):
    return read_binary_formula(formula, data, {}, **options)


@pytest.mark.parametrize(
    "term",
    ["strata(s)", "strata(a, `my set`)", "strata(a) + strata(Q('my set'))", "strata(s) - 1", "strata(s * 2)"],
)
def test_factors_keep_a_reference_level(term):
    data = read(f"y ~ x + f + {term}")
    assert (data.names, data.intercept, data.groups) == (("x", "f[T.b]", "f[T.c]"), False, None)
    assert data.strata.codes.tolist() == (DATA.s - 1).tolist()
    assert np.array_equal(data.encoder.encode(DATA[["x", "f"]]), data.X)


def test_the_dot_leaves_out_the_sets():
    assert read("y ~ . + strata(s)", DATA[["y", "x", "s"]]).names == ("x",)


@pytest.mark.parametrize("strata", [DATA.s, list(DATA.s), DATA[["a", "my set"]], {"set": DATA.s}])
def test_arrays(strata):
    data = read_binary(DATA.y, DATA.x, strata=strata)
    assert not data.intercept
    assert data.strata.codes.tolist() == (DATA.s - 1).tolist()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + strata(s) + (1 | a)", "strata or random effects"),
        ("y ~ x * strata(s)", "part of an interaction"),
        ("y ~ x + strata()", "columns that label"),
        ("y ~ x + strata(s, sep='.')", "columns that label"),
        ("y ~ x + C(strata(s))", "term of their own"),
        ("y ~ x + (1 | strata(s))", "term of their own"),
        ("y ~ x + strata(s, x, f)", "single observation"),
        ("y ~ x + strata(y)", "cannot label the sets"),
        ("y ~ x + strata(sett)", "sett"),
        ("y ~ strata(s)", "varies within sets"),
    ],
)
def test_refusals(formula, message):
    with pytest.raises(ValueError, match=message):
        rf.formula.logistic(formula, DATA)


def test_refusals_of_other_calls():
    with pytest.raises(ValueError, match="for a binary outcome"):
        rf.formula.ordinal("s ~ x + strata(a)", DATA)
    with pytest.raises(ValueError, match="strata or random effects"):
        rf.logistic(DATA.y, DATA.x, strata=DATA.s, groups=DATA.a)
    with pytest.raises(ValueError, match="strata= is for a binary"):
        rf.diagnose(DATA.y, DATA.x, strata=DATA.s, levels=[0, 1])


def test_missing_labels():
    data = DATA.assign(s=DATA.s.where(DATA.index != 4))
    with pytest.raises(ValueError, match=r"strata.*position 4"):
        rf.logistic(data.y, data.x, strata=data.s)
    with pytest.raises(ValueError, match="1 in 's'"):
        read("y ~ x + strata(s)", data)
    assert np.bincount(read("y ~ x + strata(s)", data, missing="drop").strata.codes).tolist() == [3, 2, 3, 3]
    with pytest.raises(ValueError, match="marks a missing value"):
        rf.logistic(data.y, data.x, strata=["NA"] * 6 + ["a"] * 6)


@pytest.mark.parametrize("z", ["a", "s"])
def test_an_interaction_with_a_matching_variable_keeps_the_reference_level(z):
    data, whole = read(f"y ~ f + f:{z} + strata(s)"), read(f"y ~ f * {z}")
    assert data.names == tuple(name for name in whole.names if name.startswith("f"))
    assert (list(data.terms), data.omitted) == (["f", f"f:{z}"], ())
    assert np.array_equal(data.encoder.encode(DATA), data.X)
