"""Output says what the event is and where a test applies, and labelled input is read by its labels."""

import pickle
from itertools import product

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import logit

import rarefit as rf

mpl.use("Agg")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(list(product("ABC", ["hi", "lo"], "fm")) * 20, columns=["soil", "dose", "sex"])
DATA = DATA.assign(age=RNG.uniform(20, 60, 240), y=RNG.integers(0, 2, 240), g=np.arange(240) // 24)
DATA["state"], DATA["age:sex"] = np.where(DATA.y, "relapsed", "well"), RNG.normal(size=240)
DATA.index = RNG.permutation(240)


@pytest.mark.parametrize(
    ("terms", "h", "place"),
    [
        ("soil * dose", "dose", ", at soil = A"),
        ("soil * dose", "soil[T.B]", ", at dose = hi"),
        ("soil * dose", "soil[T.B] = soil[T.C]", ", at dose = hi"),
        ("soil * dose", "soil:dose", ""),
        ("soil * dose", ["dose", "soil:dose"], ""),
        ("soil * dose", "dose[T.lo] + soil[T.B]:dose[T.lo]", ""),
        ("soil * dose", ["dose", "soil"], " (soil at dose = hi; dose at soil = A)"),
        ("soil * dose + age", "age", ""),
        ("soil * dose + age", ["age", "dose"], " (dose at soil = A)"),
        ("0 + soil * dose", "dose", ", at soil = A"),
        ("dose + dose:soil", "dose", ", at soil = A"),
        ("dose * age", "dose", ", at age = 0"),
        ("dose * age", "age", ", at dose = hi"),
        ("dose * center(age)", "dose", ", at center(age) = 0"),
        ("dose * poly(age, 2)", "dose", ", with dose:poly(age, 2) kept in the model"),
        ("dose * C(soil, contr.treatment('B'))", "dose", ", at soil = B"),
        ("dose * C(soil, contr.sum)", "dose", ", averaged equally over the levels of soil"),
        ("dose * C(soil, contr.helmert) * age", "dose", ", at age = 0 and averaged equally over the levels of soil"),
        ("soil * dose * sex", "dose", ", at soil = A and sex = f"),
        ("soil * dose * sex", "soil:dose", ", at sex = f"),
        ("soil * dose * sex", ["dose", "soil:dose"], ", at sex = f"),
        ("age + `age:sex` + soil * dose", "age", ""),
    ],
)
def test_a_test_says_where_it_applies(terms, h, place):
    assert rf.formula.logistic(f"y ~ {terms}", DATA).wald_test(h).hypothesis.endswith(f"= 0{place}")


@pytest.mark.parametrize(("contrast", "soils"), [("treatment('B')", ["B"]), ("sum", list("ABC"))])
def test_the_place_named_is_where_the_coefficient_applies(contrast, soils):
    fit = rf.formula.logistic(f"y ~ dose * C(soil, contr.{contrast})", DATA)
    odds = logit(DATA.pivot_table("y", "soil", "dose").loc[soils])
    assert fit.params[1] == pytest.approx((odds.lo - odds.hi).mean())


def test_every_report_says_where():
    fit = rf.formula.logistic("y ~ soil * dose + (1 | g)", DATA)
    run = fit.test("dose", n_resamples=19, rng=0)
    texts = [run, run.wald, run.lr, run.bootstrap, fit.influence("dose"), fit.summary(), fit._repr_html_()]
    texts += [fit.methods(), fit.calibration("dose", n_simulations=5, n_resamples=0), fit.remedies("dose")]
    texts += [rf.plot.forest(fit, "dose", ax=Figure().subplots()).get_yticklabels()[0].get_text()]
    assert ["at soil = A" in " ".join(str(text).split()) for text in texts] == [True] * len(texts)


def test_a_level_that_lacks_the_effect_is_not_named():
    fit = rf.formula.logistic("y ~ soil * dose", DATA)
    kept, moved = (fit.remedies("soil:dose", drop=[(soil, "lo")])["drop"].fit for soil in "CA")
    assert kept.lr_test("dose").hypothesis == "dose = 0, at soil = A"
    assert "soil = A" not in moved.lr_test("dose").hypothesis
    assert all("soil[T.C]:dose[T.lo]" in str(text) for text in (kept.summary(), kept.methods()))
    assert "empty_cell" in kept.diagnose().codes
    assert "Recode it" in kept.remedies("soil", collapse=["B", "C"]).not_applicable["collapse"]


def test_results_of_another_version_are_refused(monkeypatch):
    fit = rf.logistic(DATA.y, DATA.age)
    results = [fit, fit.diagnose(), fit.predict({"age": 30})]
    pickles = [pickle.dumps(result) for result in results]
    assert [str(pickle.loads(each)) for each in pickles] == list(map(str, results))
    monkeypatch.setattr("rarefit._version.__version__", "99")
    for each in pickles:
        with pytest.raises(pickle.UnpicklingError, match="version 99"):
            pickle.loads(each)


def test_the_event_is_named_everywhere():
    fit = rf.formula.logistic("state ~ soil + (1 | g)", DATA, event="relapsed")
    prediction, remedies = fit.predict({"soil": ["A"]}), fit.remedies("soil")
    texts = [fit, fit.summary(), fit._repr_html_(), fit.methods(), prediction, remedies, remedies["penalty"]]
    texts += [fit.influence(), fit.diagnose(), fit.test("soil", n_resamples=19, rng=0), fit.random_effects()]
    for plot in rf.plot.forest, rf.plot.events, rf.plot.proportions:
        texts.append(plot(fit, ax=Figure().subplots()).get_xlabel())
    texts.append(rf.plot.profile(fit, "soil[T.B]", ax=Figure().subplots()).get_xlabel())
    texts.append(rf.plot.probabilities(prediction, ax=Figure().subplots()).get_xlabel())
    assert ["relapsed" in str(text) for text in texts] == [True] * len(texts)


@pytest.mark.parametrize(
    ("y", "event"), [(DATA.state, "relapsed"), (DATA.y + 1, 2), (DATA.y.map(["no", "yes"].__getitem__), "no")]
)
def test_refits_are_coded_as_y_or_as_simulated(y, event):
    fit = rf.logistic(y, DATA.age, event=event)
    for outcomes in y, y.to_frame(), [y.to_numpy()], (y == event).to_numpy() * 1:
        assert_allclose(fit.refit(outcomes).params[0], fit.params, rtol=1e-5)


def test_refits_ask_what_a_one_means_when_it_could_be_either():
    fit = rf.logistic(DATA.y, DATA.age, event=0)
    with pytest.raises(ValueError, match="totals=True for an event"):
        fit.refit(DATA.y)
    assert_allclose(fit.refit(DATA.y, totals=False).params[0], fit.params, rtol=1e-5)
    assert_allclose(fit.refit(1 - DATA.y, totals=True).params[0], fit.params, rtol=1e-5)


def test_rows_in_another_order_are_refused():
    fit, other = rf.logistic(DATA.y, DATA.age), DATA.sort_index()
    for outcomes in other.y, other[["y"]], [DATA.y, other.y]:
        with pytest.raises(ValueError, match="index"):
            fit.refit(outcomes)
    assert fit.predict().to_frame().index.equals(DATA.index)
    with pytest.raises(ValueError, match="index"):
        rf.plot.probabilities(fit.predict(), other.age)


def test_estimates_and_restrictions_are_matched_by_label():
    fit = rf.formula.logistic("y ~ soil", DATA)
    params, cov = pd.Series(fit.params, fit.names), pd.DataFrame(fit.cov, fit.names, fit.names)
    R, r = pd.DataFrame([[0, 1, 2], [1, 0, 0]], ["u", "v"], fit.names), pd.Series([0.5, -1], ["u", "v"])
    expected, flipped = fit.wald_test((R.to_numpy(), r.to_numpy())).statistic, R.iloc[:, ::-1]
    found = [fit.wald_test((flipped, r[::-1])), rf.wald_test(params, cov, flipped, r[::-1])]
    for each in cov.iloc[::-1], cov.iloc[:, ::-1], cov.iloc[::-1, ::-1], cov.iloc[::-1, ::-1].reset_index(drop=True):
        found.append(rf.wald_test(params, each, R, r))
    found += [rf.wald_test(params[::-1], cov, R, r), rf.wald_test(params[::-1].to_frame().T, cov, R, r)]
    assert_allclose([test.statistic for test in found], expected)
    assert fit.wald_test(flipped).statistic == pytest.approx(fit.wald_test(R.to_numpy()).statistic)
    assert rf.wald_test(params, cov, r=params[::-1]).statistic == 0
    with pytest.raises(ValueError, match="Relabel"):
        rf.wald_test(params, cov, R.rename(columns=str.upper))
