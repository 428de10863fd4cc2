"""From the arguments of a fitting function to validated `Observations`."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show
from rarefit._types import Floats
from rarefit.data.columns import (
    LOGISTIC,
    ORDINAL,
    Caller,
    as_array,
    as_column,
    check_aligned,
    is_number,
    read_counts,
    read_numbers,
    refuse_rows,
)
from rarefit.data.labels import label_column, read_labels, refuse_missing_codes, warn_of_lookalikes
from rarefit.data.observations import Factor, Observations, Scale, row_sizes
from rarefit.data.outcomes import (
    event_label,
    events_from_proportions,
    find_proportions,
    is_zero_one,
    read_events,
    read_indicator,
)
from rarefit.data.predictors import read_predictors, refuse_constant_column
from rarefit.data.scales import (
    check_not_offered,
    declared_categories,
    position_of,
    read_absence,
    read_ordered,
    read_scale,
)

MAX_OFFSET = 10_000
MAX_TOTAL = 1e12  # Rounding moves a likelihood-ratio statistic by about 3e-16 times the total.
_SWAPPED = " If the arguments are swapped, pass the outcome first."
_TWO_COLUMNS = "For events and non-events, pass the events as the outcome, and the sum of both as trials=."


class ManyValuedOutcomeError(ValueError):
    """An outcome that was read as binary has more than two values."""


def read_binary(
    y: Any,
    X: Any = None,
    *,
    groups: Any = None,
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    event: Hashable | None = None,
    outcome_name: str = "y",
    groups_name: str = "groups",
    estimable: bool = True,
    caller: Caller = LOGISTIC,
) -> Observations:
    """Validate and copy the arguments of `rarefit.logistic`.

    ``outcome_name`` and ``groups_name`` are the user's names for those columns, for errors and reports.
    Unless ``estimable``, constant columns are let through, for diagnostics to describe.
    ``caller`` words the errors for another call, such as ``Caller("covariates", ("event",))``.
    """
    per_row = {"y": y, caller.predictors: X, "groups": groups, "trials": trials, "weights": weights, "offset": offset}
    index = check_aligned(per_row, bare_index=False)
    what = "y" if outcome_name == "y" else repr(outcome_name)
    outcome = read_outcome_column(y, what, caller.offer("trials", _TWO_COLUMNS))
    weights = _read_weights(weights, len(outcome))
    if trials is not None:
        if event is not None:
            raise ValueError(
                f"event={show(event)} cannot be used with trials=. Omit event= if {what} counts events, or trials= "
                "if each row is one observation."
            )
        trials = read_counts(_per_row(trials, "trials", len(outcome)), "trials", "It counts the trials in each row.")
        if (shares := find_proportions(outcome, trials)) is None:
            events = read_events(outcome, trials, what)
        else:
            events = events_from_proportions(shares, trials, what, "trials")
    else:
        shares = None if weights is None or event is not None else find_proportions(outcome, weights)
        try:
            if shares is None:
                events = read_indicator(outcome, event, what, caller)
                event = event_label(outcome, events, event)
            else:
                events, trials, weights = events_from_proportions(shares, weights, what, "weights"), weights, None
        except ValueError as error:
            if outcome_name == "y" and _could_be_outcome(X) and estimable and shares is None:
                raise ValueError(f"{error}{_SWAPPED}") from None
            if len(set(map(str, outcome.tolist()))) > 2:
                raise ManyValuedOutcomeError(str(error)) from None
            raise
    return observe(
        events,
        X,
        groups=groups,
        trials=trials,
        weights=weights,
        offset=offset,
        names=names,
        intercept=intercept,
        outcome_name=outcome_name,
        groups_name=groups_name,
        estimable=estimable,
        index=index,
        caller=caller,
        event=event,
    )


def read_ordinal(
    y: Any,
    X: Any = None,
    *,
    levels: Any = None,
    groups: Any = None,
    weights: Any = None,
    offset: Any = None,
    names: Iterable[str] | None = None,
    not_offered: Any = None,
    declared: tuple[list[Any] | None, bool] | None = None,
    outcome_name: str = "y",
    groups_name: str = "groups",
    estimable: bool = True,
) -> Observations:
    """Validate and copy the arguments of `rarefit.ordinal`.

    ``declared`` stands for the categories of ``y``, and whether they are ordered, where a formula has read them.
    """
    absent = {f"not_offered[{level!r}]": rows for level, rows in check_not_offered(not_offered).items()}
    per_row = {"y": y, "X": X, "groups": groups, "weights": weights, "offset": offset, **absent}
    index = check_aligned(per_row, bare_index=False)
    what = "y" if outcome_name == "y" else repr(outcome_name)
    found = read_ordered(y, what) if levels is None else None
    if found is None:
        column = read_outcome_column(y, what, "For counts of each level, give each level a row, and pass weights=.")
        found = read_scale(column, levels, *(declared or declared_categories(y)), what)
    codes, scale = found
    if absent:
        positions = [position_of(level, scale.levels, "not_offered") for level in not_offered]
        masks = [read_absence(rows, name, len(codes)) for name, rows in absent.items()]
        scale = replace(scale, not_offered=dict(sorted(zip(positions, masks, strict=True))))
    outcome = codes.astype(np.float64)
    outcome.setflags(write=False)
    return observe(
        outcome,
        X,
        groups=groups,
        trials=None,
        weights=_read_weights(weights, len(outcome)),
        offset=offset,
        names=names,
        intercept=True,
        outcome_name=outcome_name,
        groups_name=groups_name,
        estimable=estimable,
        index=index,
        caller=ORDINAL,
        scale=scale,
    )


def read_outcome_column(y: Any, what: str, for_counts: str = "") -> NDArray[Any]:
    """The outcome of any model as one non-empty column, its values not yet interpreted."""
    array = as_array(y, what)
    if array.ndim == 2 and array.shape[1] > 1:
        message = f"{what} must be a single column, but has shape {array.shape}.{_SWAPPED} {for_counts}"
        raise ValueError(message.strip())
    column = as_column(array if array.ndim else y, what)
    if not len(column):
        raise ValueError(f"{what} has no rows, so there is nothing to fit.")
    return column


def observe(
    y: Floats,
    X: Any,
    *,
    groups: Any,
    trials: Floats | None,
    weights: Floats | None,
    offset: Any,
    names: Iterable[str] | None,
    intercept: bool,
    outcome_name: str,
    groups_name: str,
    estimable: bool,
    index: Any,
    caller: Caller,
    event: Hashable | None = None,
    scale: Scale | None = None,
) -> Observations:
    """Read what all models share, given an outcome, trials and weights that have already been read."""
    if not isinstance(intercept, bool | np.bool):
        raise TypeError(f"intercept must be True or False, not {show(intercept)}.")
    n_rows = len(y)
    matrix, found = read_predictors(X, names, n_rows, intercept, caller)
    if intercept and estimable:
        refuse_constant_column(matrix, found, scale is not None)
    if not found and not intercept:
        raise ValueError("The model has no coefficients. Add a predictor or keep the intercept.")
    if offset is not None:
        offset = read_offset(_per_row(offset, "offset", n_rows))
    sizes = _checked_sizes(trials, weights)
    return Observations(
        y=y,
        X=matrix,
        names=found,
        terms={name: (j,) for j, name in enumerate(found)},
        intercept=bool(intercept),
        trials=trials,
        weights=weights,
        offset=offset,
        groups=None if groups is None else _read_groups(groups, groups_name, n_rows, sizes),
        scale=scale,
        outcome_name=outcome_name,
        index=index if index is not None and len(index) == n_rows else None,
        event=event,
    )


def _read_weights(weights: Any, n_rows: int) -> Floats | None:
    if weights is None:
        return None
    advice = "Weights are frequencies; sampling and probability weights are not supported, rounded or not."
    return read_counts(_per_row(weights, "weights", n_rows), "weights", advice)


def read_offset(column: NDArray[Any]) -> Floats:
    offset = read_numbers(column, "offset")
    advice = "It is added to the log odds, so pass an exposure as its logarithm."
    refuse_rows(np.abs(offset) > MAX_OFFSET, offset, f"offset must be at most {MAX_OFFSET:,} in size", advice)
    return offset


def _could_be_outcome(X: Any) -> bool:
    if X is None or hasattr(X, "toarray") or isinstance(X, Mapping):
        return False
    array = as_array(X, "X")
    return array.shape[1:] in ((), (1,)) and (array.dtype.kind in "OUT" or is_zero_one(array))


def _per_row(values: Any, what: str, n_rows: int) -> NDArray[Any]:
    """A column, or one number for every row."""
    if type(values) is not np.ndarray and is_number(values) and not isinstance(values, bool):
        return np.full(n_rows, values)
    return as_column(values, what, n_rows)


def _checked_sizes(trials: Floats | None, weights: Floats | None) -> Floats | None:
    sizes = row_sizes(trials, weights)
    if sizes is not None:
        what = "weights" if trials is None else "trials" if weights is None else "trials times weights"
        total = sizes.sum()
        if total == 0:
            raise ValueError(f"{what} is 0 in every row, so there is nothing to fit.")
        if total > MAX_TOTAL:
            raise ValueError(
                f"The sum of {what} is {total:.4g}, but at most {MAX_TOTAL:g} is supported: beyond it, rounding spoils "
                "the tests. Check the counts, or fit a sample."
            )
    return sizes


def _read_groups(groups: Any, name: str, n_rows: int, sizes: Floats | None) -> Factor:
    what = name if name == "groups" else f"the grouping column {name!r}"
    subject = what if name == "groups" else f"The grouping column {name!r}"
    clusters = read_labels(label_column(groups, subject, n_rows), name, subject)
    if sizes is None:
        n_clusters, total, first = len(clusters.labels), n_rows, 0
    else:
        totals = np.bincount(clusters.codes, sizes)
        n_clusters, total, first = int(np.count_nonzero(totals)), int(totals.sum()), int(totals.argmax())
    if n_clusters == 1:
        raise ValueError(
            f"{subject} has only one cluster with observations ({show(clusters.labels[first])}), and a random "
            "intercept needs at least two. Fit the model without it."
        )
    if n_clusters == total:
        raise ValueError(
            f"Every cluster in {what} has a single trial, so the cluster variation tau cannot be identified. Check "
            "that it labels clusters and not rows, or fit the model without a random intercept."
        )
    refuse_missing_codes(clusters.labels, subject)
    warn_of_lookalikes(clusters.labels, what)
    return clusters
