"""Each remedy equals the fit that a user would get by editing the data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import rarefit as rf
from checks import lr_pvalues

ORDER = ["low", "mid", "high", "top"]
SCORES = {"low": 1, "mid": 2, "high": 4, "top": 5}


@pytest.fixture(scope="module")
def data():
    """The level "top" has only events, and only the highest grade."""
    rng = np.random.default_rng(0)
    n = 240
    level = np.arange(n) % 4
    latent = 0.5 * level + rng.normal(size=12)[np.arange(n) // 20] + rng.logistic(size=n) + 99 * (level == 3)
    columns = {"x": pd.Categorical.from_codes(level, ORDER), "y": latent > 0.5, "grade": np.digitize(latent, [0, 1])}
    others = {"sex": rng.choice(["f", "m"], n), "age": rng.normal(size=n), "clinic": np.arange(n) // 20}
    return pd.DataFrame(columns | others)


def merged(data, levels):
    label = "+".join(levels)
    labels = {level: label if level in levels else level for level in ORDER}
    return data.assign(x=pd.Categorical(data.x.astype(str).map(labels), list(dict.fromkeys(labels.values()))))


def assert_same_fit(remedy, fresh):
    assert remedy.n_rows == remedy.fit.nobs == fresh.nobs
    assert sorted(remedy.fit.names) == sorted(fresh.names)
    order = [fresh.names.index(name) for name in remedy.fit.names]
    assert_allclose(remedy.fit.params, fresh.params[order], atol=1e-5)
    assert_allclose(remedy.fit.loglik, fresh.loglik)
    shown = [fresh.names.index(name) for name in remedy.names]
    assert_allclose(remedy.estimates, fresh.params[shown], atol=1e-5)
    assert_allclose(
        [remedy.low, remedy.high], fresh.confidence_interval(names=remedy.names, method="profile"), atol=1e-4
    )
    assert_allclose(remedy.pvalues, lr_pvalues(fresh)[shown], rtol=1e-3)


def test_published_odds_ratios():
    """The odds ratios that R gives in Wakim's lesson on numerical problems (2024)."""
    table = {"x": ["One", "Two", "Three"], "y": [7, 12, 20]}
    fit = rf.formula.logistic("y ~ x", table, trials=20)
    result = fit.remedies("x", collapse=["Two", "Three"], scores=table["x"], method="profile")
    ratios = {name: np.exp([each.estimates[0], each.low[0], each.high[0]]) for name, each in result.items()}
    assert_allclose(ratios["collapse"], [7.43, 2.32, 26.3], rtol=3e-3)
    assert_allclose(ratios["drop"], [2.79, 0.79, 10.5], rtol=3e-3)
    assert_allclose(ratios["score"], [6.22, 2.63, 18.0], rtol=3e-3)
    assert result.zero_cells == ("x = 'Three' has only events",)
    assert "1 row (20 trials)" in result["drop"].change
    assert np.isinf(fit.params[1])


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + age",
        "y ~ x * sex",
        "y ~ age * x",
        "y ~ x + (1 | clinic)",
        "grade ~ x + sex",
        "grade ~ x + (1 | clinic)",
    ],
)
def test_remedies_equal_fits_to_edited_data(data, formula):
    fit_to = rf.formula.ordinal if formula.startswith("grade") else rf.formula.logistic
    fit = fit_to(formula, data)
    result = fit.remedies("x", collapse=["high", "top"], scores=SCORES, method="profile")
    edits = {
        "original": data,
        "collapse": merged(data, ["high", "top"]),
        "drop": data[data.x != "top"],
        "score": data.assign(x=data.x.astype(str).map(SCORES)),
    }
    for name, edited in edits.items():
        assert_same_fit(result[name], fit_to(formula, edited))
    for name in "collapse", "score":
        assert result[name].check.df == len(fit.names) - len(result[name].fit.names)
        assert_allclose(result[name].check.statistic, 2 * (fit.loglik - result[name].fit.loglik), atol=1e-5)
    if formula == "grade ~ x + (1 | clinic)":
        assert "No penalty" in result.not_applicable["penalty"]
    else:
        assert_same_fit(result["penalty"], fit_to(formula, data, penalty="soft" if "|" in formula else "firth"))


@pytest.mark.parametrize("formula", ["y ~ x * sex", "y ~ x - 1", "y ~ x:age"])
@pytest.mark.parametrize("penalty", [None, "firth"])
def test_the_reference_level_can_be_merged_or_dropped(data, formula, penalty):
    result = rf.formula.logistic(formula, data, penalty=penalty).remedies(
        "x", collapse=["low", "top"], drop="low", method="profile"
    )
    assert_same_fit(result["collapse"], rf.formula.logistic(formula, merged(data, ["low", "top"]), penalty=penalty))
    assert_same_fit(result["drop"], rf.formula.logistic(formula, data[data.x != "low"], penalty=penalty))
    assert ("penalty" in result) == (penalty is None)


@pytest.mark.parametrize("formula", ["y ~ C(x, contr.sum)", "y ~ C(x, contr.treatment('mid'))", "y ~ x - 1"])
def test_the_coding_does_not_change_a_remedys_model(data, formula):
    options = {"collapse": ["high", "top"], "scores": ORDER}
    plain = rf.formula.logistic("y ~ x", data).remedies("x", **options, method="profile")
    coded = rf.formula.logistic(formula, data).remedies("x", **options, method="profile")
    for name in "collapse", "drop", "score":
        assert_allclose(coded[name].fit.loglik, plain[name].fit.loglik)
    assert_allclose(coded["score"].fit.params, plain["score"].fit.params)


def test_special_contrasts_in_an_interaction_are_declined(data):
    result = rf.formula.logistic("y ~ C(x, contr.sum) * sex", data).remedies("x", scores=ORDER, method="profile")
    assert "treatment coding" in result.not_applicable["score"]
    assert_allclose(result["drop"].fit.loglik, rf.formula.logistic("y ~ x * sex", data[data.x != "top"]).loglik)


@pytest.mark.parametrize("term", ["x", "x:sex", "sex:x"])
def test_a_zero_cell_within_an_interaction(data, term):
    data = data[data.x != "top"]
    cell = (data.x == "mid") & (data.sex == "m")
    data = data.assign(y=data.y & ~cell)
    result = rf.formula.logistic("y ~ x * sex", data).remedies(term, collapse=["mid", "high"], method="profile")
    assert len(result.zero_cells) == 1
    assert result["drop"].n_rows == (~cell).sum()
    for name in "collapse", "drop", "penalty":
        assert np.isfinite(result[name].fit.params).all()
    rates = data[~cell].groupby(["x", "sex"], observed=True).y.transform("mean")
    assert_allclose(result["drop"].fit.predict(data[~cell]).probability, rates)
    with pytest.raises(ValueError, match="dropped"):
        result["drop"].fit.predict(data[cell])


def test_a_remedys_fit_predicts_from_the_original_columns_and_says_what_changed(data):
    result = rf.formula.logistic("y ~ x + age", data).remedies(
        "x", collapse={"upper": ["high", "top"]}, scores=ORDER, method="profile"
    )
    result = pickle.loads(pickle.dumps(result))
    for name in "collapse", "score":
        assert_allclose(result[name].fit.predict(data).probability, result[name].fit.predict().probability)
    assert "merging 'high', 'top' into 'upper'" in result["collapse"].fit.summary()


def test_columns_of_an_array_fit(data):
    X = pd.get_dummies(data.x, drop_first=True).assign(age=data.age)
    fit, rest = rf.logistic(data.y, X), data.x != "top"
    single = fit.remedies("top", method="profile")
    assert set(single.not_applicable) == {"collapse", "score"}
    assert single["drop"].names == ()
    assert_allclose(single["drop"].fit.params, rf.logistic(data.y[rest], X[rest].drop(columns="top")).params)
    assert len(single.to_frame()) == 3

    together = fit.remedies(ORDER[1:], collapse=["high", "top"], scores=["reference", *ORDER[1:]], method="profile")
    expected = rf.formula.logistic("y ~ x + age", data).remedies(
        "x", collapse=["high", "top"], scores=ORDER, method="profile"
    )
    for name, remedy in expected.items():
        assert_allclose(together[name].estimates, remedy.estimates)
        assert_allclose(together[name].test.pvalue, remedy.test.pvalue)


def test_any_two_values_are_levels_and_a_missing_intercept_stays_missing(data):
    rest = data.x != "top"
    result = rf.logistic(data.y, {"code": 1 + rest, "age": data.age}, intercept=False).remedies(
        "code", method="profile"
    )
    assert result.zero_cells == ("code = 1 has only events",)
    assert_allclose(result["drop"].fit.params * [2, 1], rf.logistic(data.y[rest], data.age[rest]).params)


def test_no_merge_or_order_is_guessed(data):
    result = rf.formula.logistic("y ~ x", data.astype({"x": str})).remedies("x", method="profile")
    assert list(result) == ["original", "drop", "penalty"]
    with pytest.raises(KeyError, match="scores="):
        result["score"]
    assert "collapse=" in repr(result)


def test_numeric_levels_are_their_own_scores(data):
    data = data.assign(dose=data.x.astype(str).map(SCORES))
    remedy = rf.formula.logistic("y ~ C(dose)", data).remedies("dose", method="profile")["score"]
    assert_allclose(remedy.fit.params, rf.formula.logistic("y ~ dose", data).params)


def test_a_remedy_that_fails_says_so(data):
    result = rf.formula.logistic("y ~ x", data).remedies("x", collapse={"<b>": ["low", "mid"]}, method="profile")
    assert "still no finite estimate for 'x[T.top]'" in result["collapse"].change
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("age", {}, "no cells"),
        ("xx", {}, "Did you mean 'x'"),
        ("x", {"collapse": ["hihg", "top"]}, "Did you mean 'high'"),
        ("x", {"collapse": "top"}, "two or more"),
        ("x", {"collapse": ORDER}, "every level"),
        ("x", {"collapse": {"low": ["high", "top"]}}, "another level"),
        ("x", {"scores": ORDER[:3]}, "each level"),
        ("x", {"scores": dict.fromkeys(ORDER, 1)}, "not all the same"),
        ("x", {"drop": "none"}, "not a level"),
        ("x:sex", {"drop": "top"}, "tuple"),
    ],
)
def test_bad_requests_name_the_way_out(data, term, options, message):
    with pytest.raises(ValueError, match=message):
        rf.formula.logistic("y ~ x * sex + age", data).remedies(term, **options, method="profile")
