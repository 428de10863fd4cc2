"""A term computes what it says, on the rows it belongs to, in the fit and in predictions."""

import io
import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic.transforms import C
from numpy.testing import assert_allclose, assert_array_equal

import rarefit as rf
from rarefit.formula.reading import read_binary_formula

logistic, ordinal = rf.formula.logistic, rf.formula.ordinal
N = 160
GRADES = ["low", "mid", "high"]


def make(seed=0):
    rng = np.random.default_rng(seed)
    numbers = {"x": rng.uniform(1, 5, N), "k": rng.integers(1, 100, N), "CD4+": rng.normal(size=N)}
    numbers |= {"CD4-": rng.normal(9, 3, N), "CD4": rng.normal(size=N), "dose": rng.integers(1, 4, N)}
    flags = dict(zip("yab", rng.integers(0, 2, (3, N)), strict=True))
    labels = {"arm": rng.choice(["p", "q", "r"], N), "grade": rng.choice(GRADES, N)}
    return pd.DataFrame(numbers | flags | labels)


D = make()


def read(terms, data=D, scope=None, **options):
    return read_binary_formula(f"y ~ {terms}", data, scope or {}, **options)


def standard(v):
    return (v - v.mean()) / v.std()


# Each term with its columns, from a frame whose numbers are all doubles.
TERMS = {
    "x": lambda d: [d.x],
    "a:b": lambda d: [d.a * d.b],
    "I(a + b)": lambda d: [d.a + d.b],
    "I((x > 2) + (k > 50))": lambda d: [1.0 * (d.x > 2) + (d.k > 50)],
    "I(x * (a - b))": lambda d: [d.x * (d.a - d.b)],
    "I(k * (~a | b))": lambda d: [d.k * np.maximum(1 - d.a, d.b)],
    "np.add(a, dose > 2)": lambda d: [d.a + (d.dose > 2)],
    "I(a.add(b) ** 3 * x)": lambda d: [(d.a + d.b) ** 3 * d.x],
    "I(x ** 2 * exp(b))": lambda d: [d.x**2 * np.exp(d.b)],
    "I((k * k) ** 6 / 10 ** 24)": lambda d: [(d.k / 100) ** 12],
    "I(k ** (-1))": lambda d: [1 / d.k],
    "I(x * (a + 1) ** (-2))": lambda d: [d.x / (d.a + 1) ** 2],
    "exp10(x / 5)": lambda d: [10 ** (d.x / 5)],
    "I(center(x) * (center(x) > 0))": lambda d: [(d.x - d.x.mean()).clip(lower=0)],
    "I(sum(scale(v) ** 2 for v in (x, k)))": lambda d: [standard(d.x) ** 2 + standard(d.k) ** 2],
    "scale(`CD4+`) + scale(`CD4-`)": lambda d: [standard(d["CD4+"]), standard(d["CD4-"])],
    "I(`CD4+` * `CD4-` * exp(`CD4`) / `x`)": lambda d: [d["CD4+"] * d["CD4-"] * np.exp(d.CD4) / d.x],
    "C(dose)": lambda d: [d.dose == 2, d.dose == 3],
    "C(b, levels=[1, 0]):CD4": lambda d: [d.CD4 * d.b, d.CD4 * (1 - d.b)],
    "C(k > 30)": lambda d: [d.k > 30],
    "arm": lambda d: [d.arm == "q", d.arm == "r"],
    "I(grade >= 'mid')": lambda d: [d.grade != "low"],
}
HOLDERS = [
    lambda d: d,
    lambda d: d.set_axis(np.arange(len(d))[::-1] // 2),
    lambda d: d.convert_dtypes(),
    lambda d: d.astype({"x": object, "k": object, "a": object}),
    lambda d: {name: column.array for name, column in d.items()},
    lambda d: pa.Table.from_pandas(d),
    lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
    lambda d: pl.from_pandas(d).cast({"grade": pl.Enum(GRADES)}),
]


def disguise(frame, pick):
    types = {name: pick.choice([bool, np.int8, np.uint8, np.int64, float]) for name in "yab"}
    types |= {name: pick.choice([np.int8, np.uint8, np.uint64, np.float32, float]) for name in ("k", "dose")}
    types |= {"arm": pick.choice([object, "category"]), "grade": pd.CategoricalDtype(GRADES, ordered=True)}
    return pick.choice(HOLDERS)(frame.astype(types))


@pytest.mark.parametrize("seed", range(3 * len(TERMS)))
def test_generated_formulas_equal_columns_built_by_hand(seed):
    pick, data = random.Random(seed), make(seed)
    terms = dict.fromkeys([list(TERMS)[seed % len(TERMS)], *pick.sample(list(TERMS), 2)])
    terms = sorted(terms, key=lambda term: ":" in term)
    data.loc[pick.sample(range(N), 5 * (seed % 2)), "x"] = np.nan
    fit = logistic(f"y ~ {' + '.join(terms)}", disguise(data, pick), missing="drop", offset=0 * data.x.to_numpy())
    kept = data.dropna().astype(dict.fromkeys(["a", "b", "k", "dose"], float))
    by_hand = rf.logistic(kept.y, np.column_stack([column for term in terms for column in TERMS[term](kept)]))
    assert_allclose(fit.params, by_hand.params, rtol=1e-6, atol=1e-9)
    for size in (1, 7):
        rows = pick.sample(range(len(kept)), size)
        predicted = pickle.loads(pickle.dumps(fit)).predict(disguise(kept.iloc[rows], pick), offset=0)
        assert_allclose(predicted.probability, fit.predict().probability[rows], rtol=1e-9)


def test_new_text_has_the_fitted_order():
    found = read("I(grade >= 'mid')", D.astype({"grade": pd.CategoricalDtype(GRADES, ordered=True)}))
    assert found.encoder.encode({"grade": GRADES}).ravel().tolist() == [0, 1, 1]


def test_single_precision_compares_as_it_does_outside():
    data = D.assign(dose=(D.dose / 10).astype(np.float32))
    assert_array_equal(read("I(dose > 0.1)", data).X[:, 0], D.dose > 1)
    assert read("C(dose)", data).encoder.encode({"dose": [0.3]}).tolist() == [[0, 1]]


@pytest.mark.parametrize(("no", "yes", "typed"), [("FALSE", "TRUE", "TRUE"), ("No", "Yes", "yes")])
def test_a_flag_in_words_compares_with_its_word(no, yes, typed):
    assert_array_equal(read(f"I((a == '{typed}') | b)", D.assign(a=np.where(D.a, yes, no))).X[:, 0], D.a | D.b)


def test_a_function_that_works_in_place_spoils_nothing():
    def shifted(values):
        values -= 1
        return values**2

    data = D.copy()
    assert_allclose(read("shifted(x) + x", data, {"shifted": shifted}).X, np.c_[(D.x - 1) ** 2, D.x])
    assert data.equals(D)


def test_an_arrow_dictionary_of_numbers_is_a_factor():
    table = pa.table({"y": D.y, "dose": pa.array(D.dose[::-1].tolist()).dictionary_encode()})
    for data in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        assert read("dose", data).names == ("dose[T.2]", "dose[T.3]")
    graded = pa.Table.from_pandas(D.astype({"grade": pd.CategoricalDtype(GRADES, ordered=True)}))
    assert ordinal("grade ~ x", graded).names[:2] == ("low|mid", "mid|high")


@pytest.mark.parametrize(
    ("terms", "data", "message"),
    [
        ("np.maximum(x, k, dose)", D, "takes 2 argument"),
        ("I(~dose)", D, "conditions or 0/1"),
        (
            "arm",
            D.replace({"arm": {"r": "__other__"}}).astype({"arm": pd.CategoricalDtype(["p", "q", "__other__"])}),
            "__",
        ),
        ("C(dose)", D.assign(dose=[1, "1", 2, 3] * (N // 4)), "print alike"),
        (".", D[["y", "x"]].set_axis(["y", 1], axis=1), "taken for the intercept"),
        ("batch", D.assign(batch=D.dose.astype(str)), r"labels, such as batches.*C\(batch\).*Only if"),
    ],
)
def test_what_would_compute_something_else_is_refused(terms, data, message):
    with pytest.raises(ValueError, match=message):
        read(terms, data)


def test_text_does_not_turn_into_numbers_in_new_data():
    with pytest.raises(ValueError, match="was a factor or text"):
        read("I(dose == '2')", D.astype({"dose": str})).encoder.encode({"dose": [2]})


def test_a_function_that_codes_a_factor_itself_refuses_other_levels():
    found = read("coded(dose)", D, {"coded": lambda values: C(values)})
    with pytest.raises(ValueError, match="other columns"):
        found.encoder.encode({"dose": [1, 2, 4]})


OWN = ["e.k", "e['k']", "e.k.to_numpy()", "k_of(e)", "M[:, 1]", "own['k']", "s", "x.clip(lower=s, upper=s)"]


@pytest.mark.parametrize("index", [np.arange(N)[::-1], np.arange(N) // 3])
@pytest.mark.parametrize("own", OWN)
def test_the_callers_columns_line_up_and_lose_the_same_rows(own, index):
    e = D.assign(x=D.x.mask(D.dose == 2)).set_axis(index)
    scope = {"e": e, "k_of": lambda frame: frame.k, "M": e[["a", "k"]].to_numpy(), "own": {"k": e.k}, "s": e.k}
    found, kept = read(f"I(x / {own})", e, scope, missing="drop", weights=e.dose), e.dropna()
    assert_allclose(np.c_[found.X, found.weights], np.c_[kept.x / kept.k, kept.dose])
    assert found.index.equals(kept.index)
    with pytest.raises(ValueError, match=r"from outside the data|depends on all the fitted rows"):
        found.encoder.encode(D)


@pytest.mark.parametrize("term", ["I(x / e.k)", "I(x / k_of(e))", "over_k(x)"])
def test_the_callers_columns_in_another_order_are_refused(term):
    with pytest.raises(ValueError, match="different pandas indexes"):
        read(term, D.sort_values("x"), {"e": D, "k_of": lambda frame: frame.k, "over_k": lambda x: x / D.k})


def test_gaps_in_the_callers_columns_are_missing_values():
    assert read("I(x / e.k)", D, {"e": D.assign(k=D.k.mask(D.a == 1))}, missing="drop").n_dropped == D.a.sum()


def test_the_callers_summaries_and_tables_are_fixed_numbers():
    scope = {"d": D.copy(), "rate": pd.Series(np.arange(N) ** 0.5)}
    found = read("I(x - d.x.mean()) + k.map(rate)", D.sort_values("x"), scope)
    scope["d"]["x"] = 0
    assert_allclose(found.encoder.encode({"x": [0], "k": [9]}), [[-D.x.mean(), 3]])


def test_errors_count_positions_in_the_data_as_given():
    with pytest.raises(ValueError, match="at position 5 "):
        read("log(x)", D.assign(x=[np.nan, np.nan, 1, 2, 3, 0, *D.x[6:]]), missing="drop")


FILE = D.assign(pain=np.resize(["None", "Mild", "Severe"], N), ae=np.resize(["None", "Rash"], N)).to_csv()
PAIN = ["None", "Mild", "Severe"]


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: ordinal("pain ~ x", d, levels=PAIN, missing="drop"),
        lambda d: ordinal("pain ~ 1", d[["pain"]], levels=iter(PAIN)),
        lambda d: ordinal("pain ~ x", d.astype({"pain": pd.CategoricalDtype(PAIN, ordered=True)}), missing="drop"),
        lambda d: logistic("ae ~ x", d, event="None", missing="drop"),
        lambda d: logistic("y ~ C(pain, levels=PAIN)", d, missing="drop"),
        lambda d: logistic("y ~ C(pain, contr.treatment('None'))", d, missing="drop"),
        lambda d: logistic("I(pain != 'None') ~ x", d, missing="drop"),
        lambda d: logistic("y ~ pain.isin(['None', 'Mild'])", d, missing="drop"),
    ],
)
def test_a_declared_level_read_as_missing(fit):
    with pytest.raises(ValueError, match=r"keep_default_na=False, na_values=\[''\]"):
        fit(pd.read_csv(io.StringIO(FILE)))
    assert "dropped" not in str(fit(pd.read_csv(io.StringIO(FILE), keep_default_na=False, na_values=[""])).summary())


def test_gaps_beside_a_level_called_none_are_dropped():
    data = D.assign(pain=np.resize(np.array([*PAIN, None]), N))
    assert read("C(pain, contr.treatment('None'))", data, missing="drop").n_dropped == N // 4


CELLS = pd.DataFrame({"f": list("ppqqrr"), "g": list("uv") * 3, "y": [14, 5, 9, 17, 11, 3], "n": 25})


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize("absent", range(6))
def test_a_factorial_with_an_absent_combination(absent, listed):
    cells = CELLS.drop(index=absent)
    data = CELLS.assign(y=cells.y, n=cells.n).fillna(0) if listed else cells
    fit = logistic("y ~ f * g", data, trials="n")
    assert len(read("f * g", data, trials="n").omitted) == 1
    assert_allclose(fit.predict().probability, cells.y / 25)
    assert_allclose(fit.predict(cells).probability, cells.y / 25)
    test, additive = fit.lr_test("f:g"), logistic("y ~ f + g", cells, trials="n")
    assert (test.df, test.statistic) == (1, pytest.approx(2 * (fit.loglik - additive.loglik)))
    with pytest.raises(ValueError, match=f"do not have the combination at position {absent}"):
        fit.predict(CELLS)


def test_absent_combinations_of_flags_and_in_ordinal_models():
    data = D[(D.a == 0) | (D.b == 0)]
    assert read("a * b", data).omitted == ("a:b",)
    fit = ordinal("dose ~ arm * a + x", D[(D.arm != "r") | (D.a == 0)])
    assert fit.lr_test("arm:a").df == 1
    with pytest.raises(ValueError, match="do not have the combination"):
        fit.predict({"arm": "r", "a": 1, "x": 2})


@pytest.mark.parametrize("terms", ["x:k + I(x * k)", "a * b + I(1 - a)"])
def test_other_redundant_columns_are_still_refused(terms):
    with pytest.raises(ValueError, match="redundant"):
        logistic(f"y ~ {terms}", D)
