"""Data and formulas as people write them give the clean result, or an error that says what to do."""

import io
import pickle
import re
from unicodedata import normalize

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf
from rarefit.exceptions import DataWarning
from rarefit.formula.reading import read_binary_formula

N = 60
RNG = np.random.default_rng(2)
DATA = pd.DataFrame(
    {
        "y": RNG.integers(0, 2, N),
        "grade": RNG.integers(1, 4, N),
        "x": RNG.integers(2, 200, N) / 4,
        "b": RNG.integers(0, 2, N),
        "arm": RNG.choice(["bébé", "low dose", "top"], N),
        "site": np.repeat(list("pqrstu"), 10),
    }
)
POLARS = pl.DataFrame(DATA.to_dict("list"))
TERMS = "x + b + arm + (1 | site)"


def read(formula, data=DATA, **options):
    return read_binary_formula(formula, data, {"pd": pd}, **options)


def spelled(name, *spellings):
    """The 0/1 column in words: even spellings mean 0, and odd ones 1."""
    return np.array(spellings)[DATA[name] + 2 * (np.arange(N) % (len(spellings) // 2))]


def with_cell(name, value):
    return DATA.assign(**{name: [value, *DATA[name][1:].astype(str)]})


@pytest.mark.parametrize(
    "data",
    [
        DATA.convert_dtypes().astype({"y": "boolean", "b": "boolean", "x": "Float32"}),
        DATA.astype(dict.fromkeys(["y", "grade", "b", "arm", "site"], "category")),
        DATA.assign(y=spelled("y", "No\xa0", "\ufeffyes", "NO", " Yes"), b=spelled("b", "FALSE", "True ")),
        DATA.assign(b=pd.Categorical(spelled("b", "no", "Yes"))),
        DATA.assign(b=pd.Categorical(spelled("b", "false", "true", "FALSE", "TRUE"))),
        DATA.rename(columns=lambda name: f"\ufeff {name}\xa0"),
        DATA.to_dict("list"),
        {name: np.array(DATA[name].tolist()) for name in DATA},
        POLARS.cast({"arm": pl.Categorical, "site": pl.Enum(list("pqrstuv")), "y": pl.Boolean, "x": pl.Float32}),
        POLARS.with_columns(b=pl.Series(spelled("b", "no", "Yes")).cast(pl.Categorical)),
    ],
)
def test_fits_and_new_rows_do_not_depend_on_how_data_are_held(data):
    for fit, outcome in ((rf.formula.logistic, "y"), (rf.formula.ordinal, "grade")):
        assert_allclose(fit(f"{outcome} ~ {TERMS}", data).params, fit(f"{outcome} ~ {TERMS}", DATA).params)
    clean = read(f"y ~ {TERMS}")
    assert_array_equal(clean.encoder.encode(data), clean.X)


@pytest.mark.parametrize("terms", ["x + b", "b + x", "b + x - 1", "x + 1 + grade + x"])
def test_plain_sums_are_the_columns_themselves(terms):
    for data in (DATA, DATA[::-1].astype({"b": bool})):
        found = read(f"y ~ {terms}", data)
        assert_array_equal(found.X, data[list(found.names)].astype(float))
        assert_array_equal(found.encoder.encode(data), found.X)


def test_new_rows_need_not_be_categorical():
    found = read("y ~ grade + b", DATA.assign(grade=pd.Categorical(DATA.grade), b=spelled("b", "no", "yes")))
    assert found.encoder.encode({"grade": [3, 1], "b": [False, True]}).tolist() == [[0, 1, 0], [0, 0, 1]]


def test_a_dot_leaves_out_padded_columns_that_are_spoken_for():
    padded = DATA.rename(columns=lambda name: f"{name} ")
    assert read("y ~ . - arm - b + (1 | C(site))", padded, trials="grade").names == ("x ",)


def test_declared_levels_match_through_padding_and_encoding():
    levels = ["aucun", "légère", "sévère"]
    typed = [normalize("NFD", levels[k - 1]) + " " * (row % 2) for row, k in enumerate(DATA.grade)]
    assert_allclose(rf.ordinal(typed, DATA.x, levels=levels).params, rf.ordinal(DATA.grade, DATA.x).params)


@pytest.mark.parametrize("label", [normalize("NFD", "bébé"), "\ufefftop"])
def test_labels_that_print_alike_are_told_apart(label):
    with pytest.warns(DataWarning, match="how their characters are encoded"):
        read("y ~ arm", with_cell("arm", label))
    with pytest.raises(ValueError, match="how their characters are encoded"):
        read("y ~ arm").encoder.encode({"arm": [label]})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_cell("arm", "."), r"'arm' holds '\.'.*na_values.*C\(arm\)"),
        (with_cell("site", "NA"), "'site' holds 'NA'"),
        (with_cell("y", "#N/A"), "holds '#N/A'"),
        (DATA.assign(x=pd.Categorical([f"{x}".replace(".", ",") for x in DATA.x])), "'x' looks numeric"),
        (DATA.assign(x=[f"{1 + row % 25}/01/2020" for row in range(N)]), "'x' holds dates"),
        (DATA.assign(x=pd.period_range("2020", periods=N, freq="M")), "'x' holds dates"),
        (DATA.set_index("site"), "reset_index"),
        (pd.read_csv(io.StringIO(DATA.to_csv(sep=";"))), "separator ';'"),
        (pd.read_csv(io.StringIO("Title,,,,,\n" + DATA.to_csv(index=False))), "header"),
        (POLARS.lazy(), "Collect it"),
    ],
)
def test_the_cause_is_named(data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        read(f"y ~ {TERMS}", data)


def test_arrays_quote_the_value_that_is_not_a_number():
    with pytest.raises(ValueError, match=r"'<0\.1'"):
        rf.logistic(DATA.y, {"x": [*DATA.x[1:].astype(str), "<0.1"]})


def test_real_labels_are_not_taken_for_missing():
    assert read("y ~ b", DATA.assign(b=spelled("b", "-", "+"))).names == ("b[T.-]",)
    assert read("y ~ C(b)", DATA.assign(b=spelled("b", "EU", "NA"))).names == ("C(b)[T.NA]",)


@pytest.mark.parametrize(
    ("typed", "advice", "instead"),
    [
        ("as.factor(grade)", "C(x)", "C(grade)"),
        ("relevel(arm, ref='top')", "contr.treatment", "C(arm, contr.treatment('top'))"),
        ("x + x^2", "I(x ** 2)", "x + I(x ** 2)"),
        ("I(b^2)", "** in place of ^", "I(b ** 2)"),
        ("sqrt(x)", "np.sqrt", "np.sqrt(x)"),
        ("ifelse(x > 9, 1, 0)", "np.where", "np.where(x > 9, 1, 0)"),
        ("ns(x, 3)", "cr(x, df=3, constraints='center')", "cr(x, df=3, constraints='center')"),
        ("cut(x, 2)", "pd.cut", "pd.cut(x, [0, 20, 50])"),
        ("as.numeric(b)", "astype(float)", "I(b.astype(float))"),
        ("poly(x, 2, raw=TRUE)", "Write True", "poly(x, 2, raw=True)"),
        ("I(arm %in% c('top'))", "isin", "I(arm.isin(['top']))"),
        ("I(x > 9 & b == 1)", "I((a > 1) & (b == 0))", "I((x > 9) & (b == 1))"),
        ("I(b | grade == 1)", "parentheses", "I(b | (grade == 1))"),
        ("I(b and x > 9)", "write &", "I(b & (x > 9))"),
        ("pmax(x, 9)", "np.maximum", "np.maximum(x, 9)"),
        ("x > 9", "I(x > 3)", "I(x > 9)"),
        ("log(blood.pressure)", "`blood.pressure`", "log(`blood.pressure`)"),
        ("C(class)", "C(Q('class'))", "C(Q('class'))"),
        ("x + offset(log(grade))", "offset=np.log(data['grade'])", "x"),
        ("x + y", "also a predictor", "x"),
        ("x + b - B", "Did you mean 'b'", "x + b - b"),
    ],
)
def test_advice_for_habits_works(typed, advice, instead):
    data = DATA.assign(**{"blood.pressure": DATA.x, "class": DATA.arm})
    with pytest.raises(ValueError, match=re.escape(advice)):
        read(f"y ~ {typed}", data)
    found = read(f"y ~ {instead}", data)
    assert_allclose(found.encoder.encode(data[:3]), found.X[:3])


HIDDEN = ["I(x - x[0])", "np.where(x > x.quantile(0.9), 20, x)"]


@pytest.mark.parametrize("term", ["I(x - x.mean())", "I(x / max(x))", "I(x > np.median(x))", "pd.qcut(x, 3)", *HIDDEN])
def test_terms_that_look_across_rows_refuse_new_data(term):
    encoder = pickle.loads(pickle.dumps(read(f"y ~ {term}").encoder))
    with pytest.raises(ValueError, match="depends on all the fitted rows"):
        encoder.encode(DATA[:5])
