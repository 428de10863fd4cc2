"""The scikit-learn classifier keeps that library's conventions and gives Firth's estimates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import datasets
import penalty_oracles
import rarefit as rf
from rarefit.sklearn import FirthClassifier

CORRECTIONS = [None, "flic", "flac"]
allow_redundancy = pytest.mark.filterwarnings("ignore:Left out:rarefit.DataWarning")


def params(model):
    return np.r_[model.intercept_, model.coef_[0]]


def sites():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.repeat(list("abcd"), [40, 40, 39, 1]), "age": rng.normal(50, 10, 120)})
    return frame, np.where(rng.logistic(size=120) < (frame["age"] - 60) / 5, "ill", "healthy")


@allow_redundancy
@parametrize_with_checks([FirthClassifier(correction=correction) for correction in CORRECTIONS])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # One check is skipped without it.
    check(estimator)


def test_column_names_are_checked_and_reach_the_fit():
    check_dataframe_column_names_consistency("FirthClassifier", FirthClassifier())
    data = datasets.regression(0)
    model = FirthClassifier().fit(pd.DataFrame(data.X, columns=["flag", "age", "dose"]), data.y)
    assert model.fit_.names == ("Intercept", "flag", "age", "dose")
    assert model.fit_.lr_test("age").statistic == data.fit(penalty="firth").lr_test("x1").statistic


@pytest.mark.parametrize("correction", CORRECTIONS)
@pytest.mark.parametrize("data", [datasets.regression(0), datasets.often_separated(1)])
def test_probabilities_are_those_of_the_array_interface(data, correction):
    model, fit = FirthClassifier(correction=correction).fit(data.X, data.y), data.fit(penalty="firth")
    want = fit.predict(correction=correction).probability
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(data.X), np.c_[1 - want, want], rtol=1e-9)
    assert_array_equal(model.fit_.params, fit.params)


def test_without_an_intercept():
    data = datasets.regression(0)
    model = FirthClassifier(fit_intercept=False).fit(sparse.csr_array(data.X), data.y)
    assert_array_equal(params(model), np.r_[0, data.fit(penalty="firth", intercept=False).params])


@pytest.mark.parametrize("labels", [(-1, 1), (2, 1), ("yes", "no"), ("control", "case"), (False, True)])
def test_the_later_label_is_the_event(labels):
    data = datasets.regression(0)
    model, coded = FirthClassifier().fit(data.X, np.array(labels)[data.y]), FirthClassifier().fit(data.X, data.y)
    assert model.classes_.tolist() == sorted(labels)
    assert_allclose(params(model), params(coded) * (1 if labels[0] < labels[1] else -1), atol=1e-8)
    assert_array_equal(model.predict(data.X), np.array(labels)[coded.predict(data.X)])


@pytest.mark.parametrize("total", [1e-3, 0.9, 1, 80, 1e6])
def test_fractional_weights_solve_the_weighted_equations(total):
    data = datasets.regression(0)
    weights = total * np.random.default_rng(0).dirichlet(np.ones(80))
    model = FirthClassifier().fit(data.X, data.y, weights)
    assert_allclose(penalty_oracles.adjusted_score(data.replace(weights=weights), params(model)), 0, atol=1e-6)
    with pytest.raises(AttributeError, match="fractional sample_weight"):
        _ = model.fit_
    for correction in ("flic", "flac"):
        risk = FirthClassifier(correction=correction).fit(data.X, data.y, weights).predict_proba(data.X)[:, 1]
        assert_allclose(weights @ risk, weights @ data.y, rtol=1e-6)


def test_whole_weights_are_frequencies_with_a_fit():
    data = datasets.regression(0).replace(weights=np.arange(80) % 3)
    fit = FirthClassifier().fit(data.X, data.y, data.weights).fit_
    assert_array_equal(fit.pvalues, data.fit(penalty="firth").pvalues)


def test_redundant_columns_are_named_and_get_zero():
    data = datasets.regression(0)
    X = np.c_[np.full(80, 0.1), data.X[:, 0], 1 - data.X[:, 0], np.zeros(80), data.X[:, 1:]]
    with pytest.warns(rf.DataWarning, match="3 redundant columns.*'x0'.*'x2'.*'x3' is 0 in every row") as caught:
        model = FirthClassifier().fit(X, data.y)
    assert len(caught) == 1
    assert model.support_.tolist() == [False, True, False, False, True, True]
    assert model.fit_.names == ("Intercept", "x1", "x4", "x5")
    assert_array_equal(params(model), np.insert(data.fit(penalty="firth").params, [1, 2, 2], 0))


@allow_redundancy
def test_saturated_fits_add_a_half_to_each_count():
    wide, y = np.random.default_rng(0).normal(size=(6, 20)), np.arange(6) % 3 == 0
    assert_allclose(FirthClassifier().fit(wide, y).predict_proba(wide)[:, 1], (y + 0.5) / 2)
    assert_allclose(FirthClassifier().fit(np.ones((6, 2)), y).predict_proba([[1, 1]])[0, 1], 2.5 / 7)


def pipeline(**encoding):
    steps = (OneHotEncoder(**encoding), ["site"]), (StandardScaler(), ["age"])
    return make_pipeline(make_column_transformer(*steps, sparse_threshold=1), FirthClassifier())


@allow_redundancy
def test_full_one_hot_coding_predicts_as_reference_coding():
    frame, y = sites()
    full, reference = pipeline().fit(frame, y), pipeline(drop="first").fit(frame, y)
    assert_allclose(full.predict_proba(frame), reference.predict_proba(frame), rtol=1e-7)


@allow_redundancy
def test_grid_search_survives_a_level_that_a_fold_lacks():
    frame, y = sites()
    grid = {"firthclassifier__correction": CORRECTIONS}
    search = GridSearchCV(pipeline(categories=[list("abcd")]), grid, scoring="neg_log_loss", error_score="raise")
    assert search.fit(frame, y).cv_results_["mean_test_score"].min() > -np.log(2)


def test_far_predictions_keep_their_logarithms():
    model = FirthClassifier().fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    with np.errstate(all="raise"):
        assert_array_equal(model.predict_proba([[1e6]]), [[0, 1]])
        assert_array_equal(model.predict_log_proba([[1e6]]), [[-model.decision_function([[1e6]])[0], 0]])


@pytest.mark.parametrize(
    ("options", "y", "weights", "message"),
    [
        ({}, [0, 1, 2, 1], None, "y has 3 classes"),
        ({}, ["a"] * 4, None, r"only one class \('a'\)"),
        ({}, [0, 1, 0, 1], [0, 1, 0, 1], "with positive sample_weight"),
        ({}, [0, 1, 0, 1], [1, -1, 1, 1], "sample_weight must be 0 or more"),
        ({}, [0, 1, 0, 1], [1, np.nan, 1, 1], "sample_weight has 1 missing"),
        ({"correction": "FLIK"}, [0, 1, 0, 1], None, "correction must be"),
        ({"correction": "flic", "fit_intercept": False}, [0, 1, 0, 1], None, "corrects the intercept"),
    ],
)
def test_bad_input_is_named_and_leaves_no_fit(options, y, weights, message):
    model = FirthClassifier(**options)
    with pytest.raises(ValueError, match=message):
        model.fit([[0], [1], [2], [3]], y, weights)
    with pytest.raises(NotFittedError):
        model.predict([[0]])
