"""Labels in the less usual places: rows of R, a pandas Index, mapped flags, and the caller's own classes."""

import enum
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import rarefit as rf


@pytest.fixture
def d():
    rng = np.random.default_rng(0)
    columns = {"x": rng.normal(size=80), "z": rng.normal(size=80), "s": rng.choice(["yes", "no"], 80)}
    return pd.DataFrame(columns).assign(y=rng.random(80) < 0.4)


def test_rows_of_a_restriction_are_matched_by_label(d):
    fit = rf.logistic(d.y, d[["x", "z"]])
    rows = [pd.Series({"x": 1, "z": 0, "Intercept": 0}), pd.Series({"z": 1, "Intercept": 0, "x": 0})]
    assert fit.wald_test((rows, [0.1, 0.2])).statistic == pytest.approx(fit.wald_test(["x = 0.1", "z = 0.2"]).statistic)


def test_an_index_is_a_column_of_outcomes(d):
    fit = rf.logistic(d.y, d.x)
    assert np.ravel(fit.refit(pd.Index(d.y)).params) == pytest.approx(fit.params)


@pytest.mark.parametrize("method", ["map", "replace"])
def test_yes_and_no_mapped_to_numbers_are_numbers(d, method):
    fit = rf.formula.logistic(f"y ~ s.{method}({{'yes': 0, 'no': 2.5}})", d)
    assert fit.params == pytest.approx(rf.logistic(d.y, 2.5 * (d.s == "no")).params)
    assert fit.predict(d[:1]).probability == pytest.approx(fit.predict().probability[:1])


@pytest.mark.parametrize("b", [list("uvuvv"), [0, 1, 0, 1, 1]])
def test_a_main_effect_says_when_its_reference_combination_is_absent(b):
    data = pd.DataFrame({"a": list("ppqqr"), "b": b, "y": [14, 5, 9, 17, 11]})
    assert "at no one level of b" in str(rf.formula.logistic("y ~ a * b", data, trials=25).lr_test("a"))
    data.loc[4, "b"] = b[0]
    assert f"at b = {b[0]}" in str(rf.formula.logistic("y ~ a * b", data, trials=25).lr_test("a"))


def test_labels_of_a_local_class_reach_an_executor(d):
    pytest.importorskip("cloudpickle")

    class State(enum.Enum):
        WELL, ILL = "well", "ill"

    fit = rf.logistic([State.ILL if each else State.WELL for each in d.y], d.x, event=State.ILL)
    with ThreadPoolExecutor(1) as pool:
        sent = fit.bootstrap_test("x", n_resamples=99, rng=1, workers=pool)
    assert sent.pvalue == fit.bootstrap_test("x", n_resamples=99, rng=1).pvalue


@pytest.mark.parametrize("n", [1, 3])
def test_a_list_of_rows_is_matched_by_label(d, n):
    fit = rf.logistic(d.y, d[["x", "z"]])
    found = fit.predict([row for _, row in d[["z", "x"]][:n].iterrows()])
    assert found.probability == pytest.approx(fit.predict().probability[:n])


@pytest.mark.parametrize(
    "term", ["code.astype(str).str.zfill(5).str[:2].astype(int)", "score[code % 4]", "power(code)"]
)
def test_whole_numbers_are_spelled_and_index_as_outside(d, term):
    code, score = pd.Series(np.resize([501, 2134, 10003, 94110, 7302], 80)), np.array([1.0, 5, 2, 9])

    def power(values):
        return np.log(values**5)

    by_hand = eval(term, {"code": code, "score": score, "power": lambda values: 5 * np.log(values)})
    fit = rf.formula.logistic(f"y ~ I({term})", d.assign(code=code))
    assert fit.params == pytest.approx(rf.logistic(d.y, by_hand).params)
    assert fit.predict({"code": 501.0}).probability == pytest.approx(fit.predict().probability[:1])
