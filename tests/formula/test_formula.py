"""A formula gives the arrays one would build by hand, from the same rows, and encodes new data alike."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rarefit.formula
from rarefit.exceptions import DataWarning
from rarefit.formula.reading import read_binary_formula

N = 24
ROW = np.arange(N)
DATA = pd.DataFrame(
    {
        "y": (ROW % 5 == 0) * 1,
        "age": 20 + ROW * 7 % 31,
        "arm": np.array(["b", "a", "c"])[ROW % 3],
        "smoker": np.where(ROW % 4 == 1, "yes", "no"),
        "dose": ROW // 2 % 3,
        "site": np.array(["north", "south", "east", "west"])[ROW // 6],
        "n": 1 + ROW % 2,
    }
)
FORMULA = "y ~ age * arm + smoker + C(dose) + (1 | site)"


def read(formula=FORMULA, data=DATA, scope=None, **options):
    return read_binary_formula(formula, data, scope or {}, **options)


def assert_same(found, expected):
    assert found.names == expected.names
    assert_array_equal(found.X, expected.X)
    assert_array_equal(found.y, expected.y)
    assert_array_equal(found.groups.codes, expected.groups.codes)


def with_gap(name, rows, data=DATA):
    return data.assign(**{name: data[name].mask(np.isin(ROW, rows))})


def test_columns_terms_and_factors():
    found = read("y ~ age * arm + (1 | site)", trials="n", offset=ROW / 10, weights=2)
    b, c = DATA.arm == "b", DATA.arm == "c"
    assert found.names == ("age", "arm[T.b]", "arm[T.c]", "age:arm[T.b]", "age:arm[T.c]")
    assert_array_equal(found.X, np.c_[DATA.age, b, c, DATA.age * b, DATA.age * c])
    assert found.terms == {"age": (0,), "arm": (1, 2), "age:arm": (3, 4)}
    assert_array_equal(np.array(found.factors["arm"].labels)[found.factors["arm"].codes], DATA.arm)
    assert (found.groups.name, found.groups.labels) == ("site", ("east", "north", "south", "west"))
    assert_array_equal(np.c_[found.trials, found.offset, found.weights], np.c_[DATA.n, ROW / 10, [2] * N])
    assert (found.formula, found.intercept, found.n_dropped) == ("y ~ age * arm + (1 | site)", True, 0)


@pytest.mark.parametrize(
    ("formula", "names", "intercept"),
    [
        ("y ~ 1", (), True),
        ("y ~ (1 | site)", (), True),
        ("y ~ (1|site) + arm - 1", ("arm[a]", "arm[b]", "arm[c]"), False),
        ("y ~ 0 + age + (1 | site)", ("age",), False),
        ("y ~ . - arm - smoker + (1 | site)", ("age", "dose"), True),
        ("y ~ (age + dose)**2", ("age", "dose", "age:dose"), True),
        ("y ~ I((age > 40) | (dose == 1))", ("I((age > 40) | (dose == 1))",), True),
        ("y ~ C(arm, contr.treatment('c'))", tuple(f"C(arm, contr.treatment('c'))[T.{a}]" for a in "ab"), True),
    ],
)
def test_syntax(formula, names, intercept):
    found = read(formula, trials="n")
    assert (found.names, found.intercept) == (names, intercept)
    assert_array_equal(found.encoder.encode(DATA[:2]), found.X[:2])


def test_grouping_by_a_pair():
    groups = read("y ~ age + (1 | site:arm)").groups
    assert groups.name == "site:arm"
    assert [groups.labels[code] for code in groups.codes] == list(zip(DATA.site, DATA.arm, strict=True))


def test_outcome_expression_and_event():
    assert_array_equal(read("I(age > 40) ~ dose").y, DATA.age > 40)
    found = read("n ~ dose", event=2)
    assert_array_equal(found.y, DATA.n == 2)
    assert found.outcome_name == "n"


@pytest.mark.parametrize(
    "data",
    [
        DATA.to_dict("list"),
        DATA.convert_dtypes(),
        DATA.astype(object),
        DATA.set_axis([0] * N),
        DATA.astype({"age": np.float32, "y": bool, "dose": float, "site": "category", "smoker": "category"}),
        DATA.assign(arm=pd.Categorical(DATA.arm, ["unused", "a", "b", "c"])),
        DATA.assign(smoker=[" YES" if i == 1 else "No " if i == 2 else s for i, s in enumerate(DATA.smoker)]),
        DATA.assign(y=np.where(DATA.y, "Yes", " no"), unused=np.nan),
        pd.read_csv(io.StringIO(DATA.to_csv(index=False) + ",,,,,,\n" * 2)),
        pl.DataFrame(DATA.to_dict("list")),
        pl.DataFrame(DATA.to_dict("list")).cast({"arm": pl.Categorical, "smoker": pl.Enum(["no", "yes", "?"])}),
        pl.read_csv(io.StringIO(DATA.to_csv(index=False) + ",,,,,,\n")),
    ],
)
def test_containers_agree(data):
    found = read(data=data)
    assert_same(found, read())
    assert found.n_dropped == 0


def test_declared_order_sets_the_reference_level():
    found = read("y ~ arm", DATA.assign(arm=pd.Categorical(DATA.arm, ["c", "b", "a"])))
    assert found.names == ("arm[T.b]", "arm[T.a]")
    assert_array_equal(np.array(found.factors["arm"].labels)[found.factors["arm"].codes], DATA.arm)


def test_awkward_column_names():
    data = DATA.rename(columns={"age": "âge (ans)", "site": "study site", "arm": "C", "n": "a.b"})
    found = read("y ~ `âge (ans)` + log(`âge (ans)`) + C(dose) + a.b + (1 | `study site`)", data)
    assert found.names[0] == "âge (ans)"
    assert_allclose(found.X[:, 1], np.log(DATA.age))
    assert_array_equal(found.X[:, -1], DATA.n)
    assert_array_equal(read("y ~ C + C(dose)", data).X, read("y ~ arm + C(dose)").X)
    assert_array_equal(read("y ~ Q('âge (ans)')", data).X[:, 0], DATA.age)


def test_names_match_whatever_their_unicode_form():
    data = DATA.rename(columns={"age": "a\u0302ge", "n": "\u00b5g"})
    assert_allclose(read("y ~ \u00e2ge + log(\u00b5g)", data).X, np.c_[DATA.age, np.log(DATA.n)])


def test_integers_do_not_overflow():
    found = read("y ~ I(age ** 12)", DATA.astype({"age": np.int8}))
    assert_allclose(found.X[:, 0], DATA.age.astype(float) ** 12)


def test_long_identifiers_survive_a_gap():
    ids = [None, *(2**60 + i // 6 for i in range(1, N))]
    columns = {"y": DATA.y.tolist(), "id": ids}
    for data in (DATA.assign(id=pd.array(ids, "Int64")), pl.DataFrame(columns), pa.table(columns)):
        assert len(read("y ~ (1 | id)", data, missing="drop").groups.labels) == 4


def test_missing_values_are_counted_or_dropped_once():
    data = with_gap("site", [3, 9], with_gap("age", [3, 4])).set_axis([7] * N)
    formula = "y ~ center(age) + arm + extra + (1 | site)"
    with pytest.raises(ValueError, match=r"3 rows \(2 in 'age', 2 in 'site'\).*missing=\"drop\""):
        read(formula, data, {"extra": ROW**2})
    found = read(formula, data, {"extra": ROW**2}, missing="drop", offset=ROW)
    kept = np.delete(ROW, [3, 4, 9])
    assert_same(found, read(formula, DATA.assign(extra=ROW**2).iloc[kept]))
    assert_array_equal(found.offset, kept)
    assert found.n_dropped == 3


def test_a_row_with_other_data_is_not_empty():
    assert read("y ~ age", with_gap("y", [0], with_gap("age", [0])), missing="drop").n_dropped == 1


def test_a_level_lost_with_its_rows_has_no_column():
    assert read("y ~ age + site", with_gap("age", range(6)), missing="drop").names[1:] == (
        "site[T.south]",
        "site[T.west]",
    )


def test_lookalike_levels_are_pointed_out_and_kept_apart():
    with pytest.warns(DataWarning, match="'A' and 'a'"):
        assert len(read("y ~ arm", DATA.assign(arm=["A", *DATA.arm[1:]])).names) == 3


def test_the_callers_names_are_seen_after_the_data():
    scope = {"half": lambda x: x / 2, "cut": 30, "age": "hidden", "C": 1.0, "order": ["c", "a", "b"]}
    found = read("y ~ half(age) + I(age > cut) + C(arm, levels=order)", scope=scope)
    assert_array_equal(found.X, np.c_[DATA.age / 2, DATA.age > 30, DATA.arm == "a", DATA.arm == "b"])


@pytest.mark.parametrize(
    "terms", ["center(age) * arm", "bs(age, df=4) + smoker", "poly(age, 2) + C(dose)", "numpy.log(age)"]
)
def test_new_data_get_the_fitted_columns_after_pickling(terms):
    found = pickle.loads(pickle.dumps(read(f"y ~ {terms} + (1 | site)", scope={"numpy": np}, offset="n")))
    new = DATA[5:7].drop(columns="y").assign(smoker=lambda d: d.smoker.str.upper())
    assert_allclose(found.encoder.encode(new), found.X[5:7])
    assert found.encoder.group_labels(new).tolist() == ["north", "south"]
    assert found.encoder.offset(new).tolist() == [2, 1]


def test_an_unpicklable_function_costs_only_predictions():
    found = read("y ~ half(age)", scope={"half": lambda x: x / 2})
    assert found.encoder.encode({"age": [10]}).tolist() == [[5]]
    restored = pickle.loads(pickle.dumps(found))
    assert_array_equal(restored.X, found.X)
    with pytest.raises(ValueError, match="'half', which did not survive pickling"):
        restored.encoder.encode(DATA)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (DATA.assign(arm="d"), "levels that the fitted data did not: 'd'"),
        (DATA.assign(dose=7), "did not: 7"),
        (DATA.assign(age="old"), "'age' was numeric"),
        (DATA.assign(arm=1), "'arm' has levels|'arm' was a factor"),
        (with_gap("age", [2]), "'age' must be defined"),
        (DATA.drop(columns="age"), "no column 'age'"),
    ],
)
def test_bad_new_data_are_named(new, message):
    with pytest.raises(ValueError, match=message):
        read().encoder.encode(new)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("age + arm", "no outcome"),
        ("", "no outcome"),
        ("y + n ~ age", "trials="),
        ("cbind(y, n) ~ age", "trials="),
        ("y ~ age + offset(n)", "offset="),
        ("y ~ age +", "Cannot use the formula"),
        ("y ~ age ** (n - n)", "needs a whole number"),
        ("y ~ (age", "Cannot use the formula"),
        ("y ~ age dose", "backticks"),
        ("y ~ age:(1 | site)", "random term is added on its own"),
        ("y ~ age + 1 | site", "random term is added on its own"),
        ("y ~ Age", "no column 'Age'. Did you mean 'age'"),
        ("y ~ center(agee)", "Did you mean 'age'"),
        ("y ~ age + (1 | sites)", "Did you mean 'site'"),
        ("y ~ factor(dose)", "calls 'factor'"),
        ("y ~ log(dose)", r"'log\(dose\)' must be defined and finite"),
        ("y ~ np.where(age > 30, 'old', 'young')", r"Wrap it in C\(\)"),
        ("y ~ log(arm)", "Cannot evaluate"),
        ("y ~ age + I(age^2)", r"write \*\* in place of \^"),
        ("y ~ factor(dose)", r"write C\(x\)"),
        ("y ~ C(arm, levels=['a', 'b'])", "leaves out: 'c'"),
        ("y ~ C(arm, levels=['a', 'b', 'c', 'd'])", "no row has: 'd'"),
        ("arm ~ age", "'arm' must be binary"),
        ("y ~ (1 | age)", "'age' has a single trial"),
        ("y ~ " + "*".join(f"v{j}" for j in range(40)), "too many interactions"),
        ("y ~ (age + dose + n)**40", "too many interactions"),
        ("y ~ C(age):C(age + 1):C(age + 2)", "at most 1,000"),
    ],
)
def test_bad_formulas_are_named(formula, message):
    with pytest.raises(ValueError, match=message):
        read(formula)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA.assign(age=[f"{a},5" for a in DATA.age]), {}, "'age' looks numeric.*'20,5'"),
        (DATA.assign(age=["<0.1", *DATA.age[1:]]), {}, "'age' looks numeric.*'<0.1'"),
        (DATA.assign(age=[f"{a} kg" for a in DATA.age]), {}, "'age' looks numeric"),
        (DATA.assign(age=np.where(ROW, DATA.age, np.inf)), {}, "'age' must be defined and finite"),
        (DATA.assign(arm="a"), {}, "'arm' is 'a' in every row"),
        (DATA.assign(age=np.nan), {"missing": "drop"}, "no complete rows.*24 in 'age'"),
        (DATA.assign(arm=["", *DATA.arm[1:]]), {}, "1 in 'arm'"),
        (DATA[:0], {}, "no rows"),
        (pd.concat([DATA, DATA.age], axis=1), {}, "2 columns named 'age'"),
        ({**DATA.to_dict("list"), "age": [1, 2]}, {}, "'age' has 2 rows"),
        (DATA, {"missing": "omit"}, "missing must be"),
        (DATA, {"trials": "N"}, "Did you mean 'n'"),
        (DATA, {"weights": DATA.n[::-1]}, "different pandas indexes"),
    ],
)
def test_bad_data_are_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        read(data=data, **options)


@pytest.mark.parametrize("labels", [["<50", "50-69", "70+"], ["0 mg", "10 mg", "20 mg"], ["1", "many", "none"]])
def test_labels_with_digits_are_still_a_factor(labels):
    assert len(read("y ~ dose", DATA.assign(dose=np.array(labels)[DATA.dose])).names) == 2


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        (DATA, FORMULA, "formula must be text"),
        (FORMULA, DATA.assign(age=pd.date_range("2020", periods=N).date), "'age' holds dates"),
        (FORMULA, DATA.to_numpy(), "data must be"),
        (FORMULA, DATA.assign(age=pd.date_range("2020", periods=N)), "'age' holds dates"),
    ],
)
def test_bad_types_are_named(formula, data, message):
    with pytest.raises(TypeError, match=message):
        read(formula, data)


def test_the_entry_point_sees_local_names_and_fits_the_same_model():
    def decades(years):
        return years / 10

    by_formula = rarefit.formula.logistic("y ~ decades(age)", DATA, trials="n")
    assert by_formula.names == ("Intercept", "decades(age)")
    assert_allclose(by_formula.params, rarefit.logistic(DATA.y, decades(DATA.age), trials=DATA.n).params)
