"""Firth's logistic regression as a scikit-learn classifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rarefit._kernels import simd_level  # noqa: F401  First, so as to wait for a thread that is loading them.
from rarefit._messages import counted, show, show_some, warn
from rarefit._optional import require
from rarefit._types import Floats
from rarefit.data.columns import PLAIN, as_column, check_aligned, read_numbers, refuse_rows, without_rounding_error
from rarefit.data.inputs import read_binary
from rarefit.data.observations import Observations
from rarefit.exceptions import DataWarning
from rarefit.fit import Fit
from rarefit.models.design import RedundantColumnError, describe_redundancy
from rarefit.models.estimation import estimate
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.prediction.corrections import corrected

require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["FirthClassifier"]

_SPARSE = ("csr", "csc")


class FirthClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression with Firth's penalty, for two classes. Its coefficients are finite under separation.

    Parameters
    ----------
    fit_intercept : bool
        Whether to add an intercept.
    correction : {None, "flic", "flac"}
        The penalty pulls probabilities towards a half. Either correction makes their mean the observed event rate.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The sorted labels. The second is the event.
    coef_, intercept_ : ndarray of shape (1, n_features) and (1,)
        What predictions are made from, so they include any correction.
    support_ : ndarray of shape (n_features,)
        False for a column that the intercept and earlier columns explain. It is left out, with a `DataWarning`,
        and its coefficient is 0.
    n_features_in_, feature_names_in_
        As elsewhere in scikit-learn.
    """

    def __init__(self, *, fit_intercept: bool = True, correction: str | None = None) -> None:
        self.fit_intercept = fit_intercept
        self.correction = correction

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.sparse = True
        return tags

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model. A weight of 2 counts a row twice, so larger weights make the penalty matter less."""
        if not isinstance(self.fit_intercept, bool | np.bool):
            raise TypeError(f"fit_intercept must be True or False, not {show(self.fit_intercept)}.")
        check_aligned({"X": X, "y": y, "sample_weight": sample_weight}, bare_index=False)
        X, labels = validate_data(self, X, y, accept_sparse=_SPARSE)
        weights = None if sample_weight is None else _read_weights(sample_weight, len(labels))
        classes = _two_classes(labels, weights)
        names = getattr(self, "feature_names_in_", None)
        data = read_binary(
            labels == classes[1], X, names=names, intercept=self.fit_intercept, estimable=False, caller=PLAIN
        )
        firth = estimate(_independent_model(replace(data, weights=weights)))
        if not firth.converged:
            raise ArithmeticError("The Firth fit did not converge, so there is nothing to predict from.")
        params = Fit(firth if self.correction is None else corrected(firth, self.correction)).params
        kept = set(firth.model.data.names)
        self.classes_, self._fit = classes, Fit(firth)
        self._counts_rows = weights is None or bool((weights == np.floor(weights)).all())
        self.support_ = np.array([name in kept for name in data.names])
        self.intercept_ = np.array([params[0] if self.fit_intercept else 0.0])
        self.coef_ = np.zeros((1, len(data.names)))
        self.coef_[0, self.support_] = params[len(params) - len(kept) :]
        return self

    @property
    def fit_(self) -> Fit:
        """The uncorrected `rarefit.Fit` of the columns in ``support_``, for tests and intervals."""
        check_is_fitted(self, "coef_")
        if not self._counts_rows:
            raise AttributeError(
                "fit_ is not available after a fit with fractional sample_weight, since its tests and intervals "
                "would treat the weights as counts of rows. For those, fit without weights, or with weights that "
                "count identical rows; rounding or rescaling other weights would give wrong p-values."
            )
        return self._fit

    @np.errstate(under="ignore")
    def decision_function(self, X: Any) -> Floats:
        """The log odds of ``classes_[1]``."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, X, accept_sparse=_SPARSE, reset=False)
        return np.asarray(X @ self.coef_[0] + self.intercept_[0], np.float64)

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class."""
        is_event = self.decision_function(X) > 0
        return np.asarray(self.classes_[is_event.astype(np.intp)])

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of ``classes_``."""
        return Binomial.link.tail(self._both_log_odds(X))

    @np.errstate(under="ignore")
    def predict_log_proba(self, X: Any) -> Floats:
        """The log probability of each of ``classes_``, finite even where the probability rounds to 0."""
        return np.asarray(-np.logaddexp(0, -self._both_log_odds(X)))

    def _both_log_odds(self, X: Any) -> Floats:
        eta = self.decision_function(X)
        return np.column_stack([-eta, eta])


def _read_weights(sample_weight: Any, n_rows: int) -> Floats:
    column = np.full(n_rows, sample_weight) if np.isscalar(sample_weight) else sample_weight
    column = as_column(column, "sample_weight", n_rows)
    weights = read_numbers(column, "sample_weight")
    whole = without_rounding_error(weights, column.dtype)
    if whole.any() and (whole == np.floor(whole)).all():
        weights = whole
    refuse_rows(weights < 0, weights, "sample_weight must be 0 or more", "Give 0 to leave a row out.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row, so there is nothing to fit.")
    return weights


def _two_classes(labels: NDArray[Any], weights: Floats | None) -> NDArray[Any]:
    if labels.dtype.kind not in "biuU":  # The check takes longer than a small fit, and these always pass it.
        check_classification_targets(labels)
    classes = np.unique(labels)
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported. y has {len(classes):,} classes: {show_some(classes)}. Use "
            "OneVsRestClassifier, or rarefit.ordinal if they are ordered."
        )
    seen = classes if weights is None else np.unique(labels[weights > 0])
    if len(seen) < 2:
        raise ValueError(
            f"y has only one class ({show(seen[0])}){'' if weights is None else ' with positive sample_weight'}, and "
            "two are needed. In cross-validation, use stratified folds."
        )
    return classes


def _independent_model(data: Observations) -> Model:
    """The model without redundant columns. Which of them go does not change the fitted probabilities."""
    try:
        return Model(Binomial(data), "firth")
    except RedundantColumnError as error:
        partners = error.partners
        rest = data.without_columns(partners)
        if not rest.names and not data.intercept:
            raise ValueError("X is 0 in every row and fit_intercept is False, so there is nothing to fit.") from None
    warn(
        f"Left out {counted(len(partners), 'redundant column')} of X: {describe_redundancy(partners)}. Their "
        "coefficients are 0, and support_ marks the rest. For one-hot columns, OneHotEncoder(drop='first') chooses "
        "the reference level.",
        DataWarning,
    )
    return _independent_model(rest)
