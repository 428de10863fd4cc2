"""Every way of stating a hypothesis gives the restrictions it means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rarefit as rf
from rarefit.inference.hypothesis import parse_hypothesis
from rarefit.models.parameters import Layout, Parameter, RandomParameter

NAMES = (
    "Intercept",
    "a",
    "b",
    "body mass",
    "g[T.1-2, x=3]",
    "g[T.z]",
    "a:g[T.1-2, x=3]",
    "a:g[T.z]",
    "I(a ** 2)",
    "s[T.m]",
)
TERMS = {"a": (1,), "b": (2,), "body mass": (3,), "g": (4, 5), "a:g": (6, 7), "I(a ** 2)": (8,), "s": (9,)}
UNIT = np.eye(len(NAMES))


def parse(h, names=NAMES, terms=TERMS, has_groups=True):
    random = (RandomParameter(("tau", "sd(groups)"), Parameter(np.ones(1), kind="sd")),) * has_groups
    return parse_hypothesis(h, Layout((), names, terms, np.eye(len(names)), len(names), 0, random))


@pytest.mark.parametrize(
    ("h", "R", "r"),
    [
        ("Intercept", UNIT[[0]], [0]),
        ("g", UNIT[4:6], [0, 0]),
        (" g = 0", UNIT[4:6], [0, 0]),
        ("g:a", UNIT[6:8], [0, 0]),
        ("g[T.z] : a", UNIT[[7]], [0]),
        ("I(a**2)", UNIT[[8]], [0]),
        ("a = -1", UNIT[[1]], [-1]),
        ("a == 1e-3", UNIT[[1]], [0.001]),
        (".5 = a", UNIT[[1]], [0.5]),
        ("s = 2", UNIT[[9]], [2]),
        ("a-b", [UNIT[1] - UNIT[2]], [0]),
        ("2*a - b/2 = 1", [2 * UNIT[1] - UNIT[2] / 2], [1]),
        ("-(a + 1) * 2 = b - 3", [-2 * UNIT[1] - UNIT[2]], [-1]),
        ("a = b = 0", UNIT[1:3], [0, 0]),
        ("a = b = s", [UNIT[1] - UNIT[2], UNIT[2] - UNIT[9]], [0, 0]),
        ("a = 0 + b", [UNIT[1] - UNIT[2]], [0]),
        ("a = 1, b = 2", UNIT[1:3], [1, 2]),
        ("body mass = `b`", [UNIT[3] - UNIT[2]], [0]),
        ("g[T.1-2, x=3] - a:g[T.z] = 1", [UNIT[4] - UNIT[7]], [1]),
        (["g", "b = 1"], UNIT[[4, 5, 2]], [0, 0, 1]),
        (("a", "b"), UNIT[1:3], [0, 0]),
        (np.array(["a", "b"]), UNIT[1:3], [0, 0]),
        ((UNIT[1:3].tolist(), [1, 2]), UNIT[1:3], [1, 2]),
        ((UNIT[1], 3), UNIT[[1]], [3]),
        (UNIT[1:3], UNIT[1:3], [0, 0]),
    ],
)
def test_restrictions(h, R, r):
    found = parse(h)
    assert_allclose(found.R, np.array(R, float), strict=True)
    assert_allclose(found.r, np.array(r, float), strict=True)
    assert not found.boundary
    assert_allclose(parse(found.label).R, R)


@pytest.mark.parametrize(
    ("h", "label"),
    [("a", "a = 0"), (["a", "g"], "a = 0, g = 0"), ("a/2=b+1", "0.5*a - b = 1"), ((-UNIT[2], 0), "-b = 0")],
)
def test_labels(h, label):
    assert parse(h).label == label


@pytest.mark.parametrize("h", ["tau", "sd(groups)", "tau = 0", ["tau"]])
def test_tau(h):
    found = parse(h)
    assert (found.boundary, found.R.shape, found.label) == (True, (0, len(NAMES)), "tau = 0")
    with pytest.raises(ValueError, match="no random intercept"):
        parse(h, has_groups=False)


def test_a_predictor_called_tau_keeps_its_name():
    model = ("Intercept", "tau"), {"tau": (1,)}
    assert parse("tau = 1", *model, has_groups=True).R.tolist() == [[0, 1]]
    assert parse("sd(groups)", *model, has_groups=True).boundary


def test_names_that_look_like_numbers_or_each_other():
    model = ("0", "1", "g[a]", "g[a ]"), {}
    assert parse("1", *model, has_groups=False).R.tolist() == [[0, 1, 0, 0]]
    assert parse("`0` - g[a ] = 1", *model, has_groups=False).R.tolist() == [[1, 0, 0, -1]]
    with pytest.raises(ValueError, match="could be any of"):
        parse("g[ a] = 1", *model, has_groups=False)


@pytest.mark.parametrize(
    ("h", "message"),
    [
        ("intercept", "Did you mean 'Intercept'"),
        ("a - body mas = 1", "'body mas'. Did you mean 'body mass'"),
        ("g[T.y]", r"no term or coefficient 'g\[T.y\]'"),
        ("g = 1", "'g' has 2 coefficients"),
        ("a * b", "not linear"),
        ("1 / a = 2", "not linear"),
        ("a > 0", "'>' is out of place"),
        ("a =", "incomplete"),
        ("(a", "incomplete"),
        ("", "incomplete"),
        ("a / 0 = 1", "divides by zero"),
        ("a = 1e999", "too large"),
        ("(" * 2000 + "a" + ")" * 2000, "nested"),
        ("a = a", "involves no coefficient"),
        ("a = 1, a = 2", "rank deficient"),
        (["g", "g[T.z]"], "rank deficient: restriction 3"),
        ([], "empty"),
        ("tau = 1", "only against 0"),
        (["tau", "a"], "on its own"),
        (([1, 0], 0), "10 columns"),
        ((UNIT[:2], [1, 2, 3]), "r must have 2 values"),
        ((UNIT[0], np.nan), "r must be finite"),
    ],
)
def test_bad_hypotheses_are_named(h, message):
    with pytest.raises(ValueError, match=message):
        parse(h)


@pytest.mark.parametrize("h", [None, 1, {"a": 0}, ["a", 2]])
def test_bad_types_are_named(h):
    with pytest.raises(TypeError, match="A hypothesis is"):
        parse(h)


def test_rank_is_judged_whatever_the_scale_of_rows_and_columns():
    rng = np.random.default_rng(0)
    for _ in range(200):
        q = rng.integers(2, 8)
        R = rng.integers(-3, 4, (q, len(NAMES))) * (rng.random((q, len(NAMES))) < 0.6)
        if rng.random() < 0.5:
            R[-1] = rng.integers(-2, 3, q - 1) @ R[:-1]
        scaled = R * 10 ** rng.uniform(-30, 30, (q, 1)) * 10 ** rng.uniform(-30, 30, len(NAMES))
        if np.linalg.matrix_rank(R) == q:
            assert_allclose(parse((scaled, 0)).R, scaled)
        else:
            with pytest.raises(ValueError, match="rank deficient"):
                parse((scaled, 0))


@pytest.mark.parametrize("groups", [None, [0, 0, 1, 1]])
def test_tau_is_offered_only_where_there_are_groups(groups):
    fit = rf.logistic([1, 2, 3, 2], [[0], [1], [0], [1]], trials=[5] * 4, groups=groups)
    with pytest.raises(ValueError, match="It has") as error:
        fit.lr_test("dose")
    assert ("'tau'" in str(error.value)) == (groups is not None)
