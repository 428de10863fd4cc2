"""Fit models to arrays."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from rarefit._messages import show_some
from rarefit.fit import Fit
from rarefit.models.estimate import estimate
from rarefit.models.inputs import read_binary, read_ordinal
from rarefit.models.logistic import LogisticModel
from rarefit.models.observations import Observations
from rarefit.models.ordinal import OrdinalModel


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
        A binary outcome; counts of events, with ``trials``; or proportions, with their totals as ``weights``.
    X : array_like or data frame of shape (n, k), optional
        Numeric predictors, without an intercept column.
    groups : array_like of shape (n,), optional
        Cluster labels of any type, in any order.
    trials : array_like of shape (n,), optional
        The number of trials in each row.
    weights : array_like of shape (n,), optional
        Frequencies: how many times each row was observed in its cluster. For proportions, their totals.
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


def ordinal(
    y: Any,
    X: Any = None,
    *,
    levels: Iterable[Hashable] | None = None,
    family: str = "cumulative",
    link: str = "logit",
    groups: Any = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    penalty: str | None = None,
    not_offered: Mapping[Any, ArrayLike] | None = None,
) -> Fit:
    """Fit an ordinal model, with or without a normal random intercept. A positive slope means higher levels.

    Parameters
    ----------
    y : array_like of shape (n,)
        Labels, an ordered categorical or numeric codes.
    X : array_like or data frame of shape (n, k), optional
        Numeric predictors, without an intercept column.
    levels : sequence, optional
        The whole scale from lowest to highest; needed unless ``y`` is ordered or numeric. Empty levels are kept.
    family : {"cumulative", "adjacent", "continuation"}
        ``theta_k - eta`` is the link of P(Y <= k), log(P(Y = k) / P(Y = k + 1)), or the link of P(Y = k | Y >= k).
    link : {"logit", "probit", "cloglog"}
        The adjacent family has only the logit.
    groups, weights, offset, names : optional
        See `rarefit.logistic`. The offset is a part of ``eta``.
    penalty : {None, "firth"}
        None is maximum likelihood. Firth's penalty is for models without groups.
    not_offered : mapping, optional
        For a level, a boolean mask of the rows in which it was not on offer. It informs the reports, and does not
        change the fit.

    Returns
    -------
    Fit
    """
    data = read_ordinal(
        y, X, levels=levels, groups=groups, weights=weights, offset=offset, names=names, not_offered=not_offered
    )
    return fit_ordinal(data, family=family, link=link, penalty=penalty)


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


def fit_ordinal(data: Observations, *, family: str, link: str, penalty: str | None) -> Fit:
    if penalty is not None and not (isinstance(penalty, str) and penalty == "firth" and data.groups is None):
        choices = "penalty=None" if data.groups else "penalty='firth', or None"
        raise ValueError(
            f"penalty={penalty!r} does not apply to an ordinal model {'with' if data.groups else 'without'} groups: "
            "'firth' is for models without groups, and 'soft' for logistic models with groups. Use "
            f"{choices} for maximum likelihood."
        )
    assert data.scale is not None
    if data.scale.skips_codes and family == "adjacent":
        raise ValueError(
            f"The codes of {data.outcome_name!r} have gaps ({show_some(data.scale.levels, 12)}), and the adjacent "
            "family's slopes depend on whether the missing codes are levels. List the whole scale in levels=."
        )
    model = OrdinalModel(data, family, link, penalty)
    if len(set(model.names)) < len(model.names):
        repeated = {name for name in model.names if model.names.count(name) > 1}
        raise ValueError(f"The name {show_some(repeated)} would mean two parameters. Rename the predictor or levels.")
    return Fit(estimate(model))
