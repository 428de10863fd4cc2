"""Labelled arguments are never paired with the wrong rows."""

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from rarefit.data.columns import check_aligned
from rarefit.data.inputs import read_binary
from rarefit.data.observations import Factor
from rarefit.diagnostics.remedies.inputs import Variable, read_scores
from rarefit.sklearn import FirthClassifier

D = pd.DataFrame(
    {"y": [0, 1, 0, 0, 1, 1, 0, 1], "x": [3.0, 1, 4, 1, 5, 9, 2, 6], "g": list("aabbccdd"), "n": 2},
    index=list("stuvwxyz"),
)
OTHER = D.sort_values("x")


@pytest.mark.parametrize("other", [OTHER.x, OTHER, {"x": OTHER.x}, [D.x.to_numpy(), OTHER.x], OTHER.index])
def test_an_index_is_found_wherever_it_is_held(other):
    assert check_aligned({"plain": np.arange(8), "other": other}).equals(OTHER.index)
    with pytest.raises(ValueError, match="different pandas indexes"):
        check_aligned({"y": D.y, "other": other})


def test_observations_keep_their_index():
    assert read_binary(D.y.to_numpy(), {"x": D.x}).take_rows(np.array([2, 0, 2])).index.tolist() == ["u", "s", "u"]
    assert read_binary(D.y.to_numpy()).index is None


def test_an_index_given_as_an_argument_is_a_column_of_values():
    assert rf.logistic(D.y, D.x, groups=pd.Index(D.g)).loglik == rf.logistic(D.y, D.x, groups=D.g).loglik


CALLS = {
    "dict": lambda d: rf.logistic(D.y, {"x": d.x}),
    "trials": lambda d: rf.logistic(D.y, D.x, trials=d.n),
    "not_offered": lambda d: rf.ordinal(D.y, D.x, levels=[0, 1, 2], not_offered={2: d.x > 3}),
    "ordinal": lambda d: rf.ordinal(D.y, {"x": d.x}),
    "diagnose": lambda d: rf.diagnose(D.y, {"x": d.x}),
    "new": lambda d: rf.logistic(D.y, D.x, offset=D.n).predict({"x": D.x}, offset=d.n),
    "new columns": lambda d: rf.logistic(D.y, D[["x"]]).predict({"x": D.x, "n": d.n}),
    "fitted offset": lambda d: rf.logistic(D.y, D.x, offset=D.n).predict(offset=d.n),
    "fitted groups": lambda d: rf.logistic(D.y, D.x, groups=D.g).predict(groups=d.g, kind="cluster"),
    "sklearn y": lambda d: FirthClassifier().fit(D[["x"]], d.y),
    "sklearn weights": lambda d: FirthClassifier().fit(D[["x"]], D.y, d.n),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_another_order_is_refused(call):
    call(D)
    with pytest.raises(ValueError, match="different pandas indexes"):
        call(OTHER)


def test_a_labelled_hypothesis_is_matched_by_label():
    fit, R = rf.logistic(D.y, D.x), pd.DataFrame({"x": [1, 0], "Intercept": [0, 1]}, ["slope", "level"])
    labelled = fit.wald_test((R, pd.Series({"level": -1, "slope": 0.5})))
    assert labelled.statistic == pytest.approx(fit.wald_test(["x = 0.5", "Intercept = -1"]).statistic)


def test_labelled_scores_are_matched_by_label():
    variable = Variable(Factor("dose", np.arange(3), (0, 1, 2)))
    assert read_scores([variable], pd.Series({2: 10, 0: 1, 1: 4}))[1].tolist() == [1, 4, 10]
