"""Fit models to arrays."""

from collections.abc import Hashable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from rarefit.fit import Fit
from rarefit.models.estimate import estimate
from rarefit.models.inputs import read_binary
from rarefit.models.logistic import LogisticModel
from rarefit.models.observations import Observations


def logistic(
    y: ArrayLike,
    X: Any = None,
    *,
    groups: Any = None,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    event: Hashable | None = None,
    penalty: str | None = None,
) -> Fit:
    """Fit a logistic model, with or without a normal random intercept.

    Parameters
    ----------
    y : array_like of shape (n,)
        A binary outcome or, with ``trials``, counts of events.
    X : array_like or data frame of shape (n, k), optional
        Numeric predictors, without an intercept column.
    groups : array_like of shape (n,), optional
        Cluster labels of any type, in any order.
    trials : array_like of shape (n,), optional
        The number of trials in each row.
    weights : array_like of shape (n,), optional
        Frequencies: how many times each row was observed in its cluster.
    offset : array_like of shape (n,), optional
        A known part of the log odds.
    names : sequence of str, optional
        Names for the columns of ``X``.
    intercept : bool
        Whether to add an intercept.
    event : optional
        The value of ``y`` that marks an event; needed unless it is coded 0/1, yes/no or true/false.
    penalty : {None, "firth", "soft"}
        None is maximum likelihood. For finite estimates under separation, use Firth's penalty without groups
        and the soft penalty with them.

    Returns
    -------
    Fit
    """
    data = read_binary(
        y,
        X,
        groups=groups,
        trials=trials,
        weights=weights,
        offset=offset,
        names=names,
        intercept=intercept,
        event=event,
    )
    return fit_logistic(data, penalty=penalty)


def check_penalty(penalty: object, data: Observations) -> None:
    right, having = ("firth", "without") if data.groups is None else ("soft", "with")
    if penalty is not None and not (isinstance(penalty, str) and penalty == right):
        raise ValueError(
            f"penalty={penalty!r} does not apply to a model {having} groups. Use penalty={right!r}, or None for "
            "maximum likelihood."
        )


def fit_logistic(data: Observations, *, penalty: str | None) -> Fit:
    check_penalty(penalty, data)
    return Fit(estimate(LogisticModel(data, penalty)))
