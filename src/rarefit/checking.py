"""Check data before any fit."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from rarefit.diagnostics.diagnosis import Diagnosis, diagnose_data
from rarefit.models.inputs import ManyValuedOutcomeError, read_binary, read_ordinal
from rarefit.models.observations import Observations


def diagnose(
    y: Any,
    X: Any = None,
    *,
    groups: Any = None,
    trials: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    offset: ArrayLike | None = None,
    names: Iterable[str] | None = None,
    intercept: bool = True,
    event: Hashable | None = None,
    levels: Iterable[Hashable] | None = None,
    family: str | None = None,
    not_offered: Mapping[Any, ArrayLike] | None = None,
    min_count: int = 5,
) -> Diagnosis:
    """Check the data of a binary or ordinal model before fitting it. The design may be rank-deficient.

    Parameters
    ----------
    y, X, groups, trials, weights, offset, names, intercept, event
        See `rarefit.logistic`.
    levels, family, not_offered : optional
        See `rarefit.ordinal`. The outcome is ordinal if one of these is given, or if it has more than two values.
        Separation is judged in the cumulative family unless ``family`` names another.
    min_count : int
        A cell with fewer observations is low.

    Returns
    -------
    Diagnosis
    """
    shared: dict[str, Any] = {"groups": groups, "weights": weights, "offset": offset, "names": names}
    return read_and_diagnose(
        partial(read_binary, y, X, trials=trials, intercept=intercept, event=event, estimable=False, **shared),
        partial(read_ordinal, y, X, levels=levels, not_offered=not_offered, estimable=False, **shared),
        {"trials": trials, "event": event, "intercept": None if intercept else False},
        {"levels": levels, "family": family, "not_offered": not_offered},
        min_count,
    )


def read_and_diagnose(
    as_binary: Callable[[], Observations],
    as_ordinal: Callable[[], Observations],
    binary_options: Mapping[str, Any],
    ordinal_options: Mapping[str, Any],
    min_count: int,
) -> Diagnosis:
    """Choose a reader by the options that are not None or, without any, by the outcome's values."""
    binary = [name for name, value in binary_options.items() if value is not None]
    ordinal = [name for name, value in ordinal_options.items() if value is not None]
    if binary and ordinal:
        raise ValueError(f"{binary[0]}= is for a binary outcome and {ordinal[0]}= for an ordinal one. Omit one.")
    try:
        data = as_ordinal() if ordinal else as_binary()
    except ManyValuedOutcomeError:
        if binary:
            raise
        data = as_ordinal()
    family = ordinal_options["family"]
    return diagnose_data(data, "cumulative" if family is None else family, min_count)
