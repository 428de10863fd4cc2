"""From the arguments of a fitting function to validated `Observations`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats, frozen
from rarefit.data import outcomes
from rarefit.data.columns import (
    LOGISTIC,
    ORDINAL,
    Caller,
    as_array,
    as_column,
    check_aligned,
    declared_categories,
    is_number,
    read_counts,
    read_numbers,
    refuse_rows,
)
from rarefit.data.observations import Observations, row_sizes
from rarefit.data.predictors import read_predictors, refuse_constant_column
from rarefit.data.random_terms import Request, read_random, read_random_arrays
from rarefit.data.scales import position_of, read_ordered, read_scale
from rarefit.data.strata import read_strata

MAX_OFFSET = 10_000
MAX_TOTAL = 1e12  # Rounding moves a likelihood-ratio statistic by about 3e-16 times the total.
_SWAPPED = " If the arguments are swapped, pass the outcome first."
_TWO_COLUMNS = "For events and non-events, pass the events as the outcome, and the sum of both as trials=."


class ManyValuedOutcomeError(ValueError):
    """An outcome that was read as binary has more than two values."""


class _Common(NamedTuple):
    """The arguments that every model reads alike.

    ``outcome_name`` is the user's name for that column, for errors and reports.
    ``random`` holds a formula's random terms, in place of ``groups``, ``slopes`` and ``correlated``.
    Unless ``estimable``, constant columns are let through, for diagnostics to describe.
    ``caller`` words the errors for another call, such as ``Caller("covariates", ("event",))``.
    """

    X: Any
    groups: Any = None
    weights: Any = None
    offset: Any = None
    names: Iterable[str] | None = None
    intercept: bool = True
    outcome_name: str = "y"
    slopes: Any = None
    correlated: bool = True
    random: Sequence[Request] = ()
    strata: Any = None
    estimable: bool = True
    caller: Caller = LOGISTIC

    @property
    def what(self) -> str:
        return "y" if self.outcome_name == "y" else repr(self.outcome_name)

    def shared_index(self, y: Any, others: Mapping[str, Any]) -> Any:
        own = {self.caller.predictors: self.X, "groups": self.groups, "weights": self.weights, "offset": self.offset}
        return check_aligned({"y": y, **own, **others}, bare_index=False)


def read_binary(
    y: Any, X: Any = None, *, trials: Any = None, event: Hashable | None = None, **common: Any
) -> Observations:
    """Validate and copy the arguments of `rarefit.logistic`. ``common`` has the fields of `_Common`."""
    given = _Common(X, **common)
    index, what = given.shared_index(y, {"trials": trials, "strata": given.strata}), given.what
    outcome = read_outcome_column(y, what, given.caller.offer("trials", _TWO_COLUMNS))
    weights = _read_weights(given.weights, len(outcome))
    if trials is not None:
        if event is not None:
            raise ValueError(
                f"event={show(event)} cannot be used with trials=. Omit event= if {what} counts events, or trials= "
                "if each row is one observation."
            )
        trials = read_counts(_per_row(trials, "trials", len(outcome)), "trials", "It counts the trials in each row.")
        if (shares := outcomes.find_proportions(outcome, trials)) is None:
            events = outcomes.read_events(outcome, trials, what)
        else:
            events = outcomes.events_from_proportions(shares, trials, what, "trials")
    else:
        shares = None if weights is None or event is not None else outcomes.find_proportions(outcome, weights)
        try:
            if shares is None or weights is None:
                events = outcomes.read_indicator(outcome, event, what, given.caller)
                event = outcomes.event_label(outcome, events, event)
            else:
                events = outcomes.events_from_proportions(shares, weights, what, "weights")
                trials, weights = weights, None
        except ValueError as error:
            if what == "y" and _could_be_outcome(X) and given.estimable and shares is None:
                raise ValueError(f"{error}{_SWAPPED}") from None
            if len(set(map(str, outcome.tolist()))) > 2:
                raise ManyValuedOutcomeError(str(error)) from None
            raise
    return _observe(events, given, index, weights, trials=trials, event=event)


def read_ordinal(
    y: Any,
    X: Any = None,
    *,
    levels: Any = None,
    not_offered: Any = None,
    nominal: Any = None,
    declared: Any = None,
    **common: Any,
) -> Observations:
    """Validate and copy the arguments of `rarefit.ordinal`. ``common`` has the fields of `_Common`.

    ``declared`` stands for the categories of ``y``, and whether they are ordered, where a formula has read them.
    """
    given = _Common(X, caller=ORDINAL, **common)
    absent = {name: not_offered[level] for level, name in name_not_offered(not_offered).items()}
    index, what = given.shared_index(y, absent), given.what
    found = read_ordered(y, what) if levels is None else None
    if found is None:
        column = read_outcome_column(y, what, "For counts of each level, give each level a row, and pass weights=.")
        categories, ordered = declared or declared_categories(y)
        found = read_scale(column, levels, categories, ordered, what)
    codes, scale = found
    if absent:
        positions = [position_of(level, scale.levels, "not_offered") for level in not_offered]
        masks = [_read_absence(rows, name, len(codes)) for name, rows in absent.items()]
        scale = replace(scale, not_offered=dict(sorted(zip(positions, masks, strict=True))))
    weights = _read_weights(given.weights, len(codes))
    data = _observe(frozen(codes.astype(np.float64)), given, index, weights, scale=scale)
    return data if nominal is None else data.with_nominal(_read_nominal(nominal, data.names))


def _read_nominal(nominal: Any, names: tuple[str, ...]) -> list[str]:
    chosen = list(nominal) if isinstance(nominal, Iterable) and not isinstance(nominal, str) else [nominal]
    for name in chosen:
        if not isinstance(name, str):
            raise TypeError(f"nominal takes names of columns of X, not {show(name)}. They are {show_some(names)}.")
        if name not in names:
            raise ValueError(
                f"nominal names {show(name)}, which is not a column of X.{suggestion(name, names)} Its columns are "
                f"{show_some(names) or 'none'}."
            )
    return chosen


def name_not_offered(not_offered: Any) -> dict[Hashable, str]:
    """How errors refer to the rows given for each level."""
    if not_offered is not None and not isinstance(not_offered, Mapping):
        raise TypeError(
            f"not_offered must map each level to the rows in which it was not on offer, not {show(not_offered)}."
        )
    return {level: f"not_offered[{level!r}]" for level in not_offered or ()}


def _read_absence(rows: Any, what: str, n_rows: int) -> NDArray[np.bool]:
    """A private mask of the rows in which a level was not on offer."""
    advice = "Give True for each row in which the level was not on offer, and False for the rest."
    if isinstance(rows, Mapping | Set):
        raise TypeError(f"{what} must hold one value for each row. {advice} Only rarefit.formula can name columns.")
    marks = read_numbers(as_column(rows, what, n_rows), what, advice)
    refuse_rows((marks != 0) & (marks != 1), marks, f"{what} must be True or False", advice)
    return frozen(marks.astype(np.bool))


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


def _observe(
    y: Floats, given: _Common, index: Any, weights: Floats | None, trials: Floats | None = None, **outcome: Any
) -> Observations:
    """Read what all models share. ``outcome`` is the event or the scale of ``y``."""
    n_rows, intercept = len(y), given.intercept
    if not isinstance(intercept, bool | np.bool):
        raise TypeError(f"intercept must be True or False, not {show(intercept)}.")
    if given.strata is not None:
        intercept = False
        if given.random or given.groups is not None:
            raise ValueError(
                "A model has strata or random effects, not both. Conditioning on each set's total removes all that "
                "its rows share, including the intercept of any cluster that holds the set. For matched sets, keep "
                "the strata and remove the groups."
            )
    X, names = read_predictors(given.X, given.names, n_rows, intercept, given.caller)
    if intercept and given.estimable:
        refuse_constant_column(X, names, "scale" in outcome)
    if not names and not intercept:
        advice = " or keep the intercept" if given.strata is None else " that varies within sets"
        raise ValueError(f"The model has no coefficients. Add a predictor{advice}.")
    offset = None if given.offset is None else read_offset(_per_row(given.offset, "offset", n_rows))
    sizes = _checked_sizes(trials, weights)
    if given.random:
        groups, random_terms = read_random(given.random, sizes)
    else:
        groups, random_terms = read_random_arrays(given.groups, given.slopes, given.correlated, X, names, sizes)
    return Observations(
        y=y,
        X=X,
        names=names,
        terms={name: (j,) for j, name in enumerate(names)},
        intercept=bool(intercept),
        trials=trials,
        weights=weights,
        offset=offset,
        groups=groups,
        random_terms=random_terms,
        strata=None if given.strata is None else read_strata(given.strata, n_rows, sizes),
        outcome_name=given.outcome_name,
        index=index if index is not None and len(index) == n_rows else None,
        **outcome,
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
    return array.shape[1:] in ((), (1,)) and (array.dtype.kind in "OUT" or outcomes.is_zero_one(array))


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
