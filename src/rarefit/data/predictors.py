"""The matrix of predictors and the names of its columns."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats, frozen
from rarefit.data.columns import LOGISTIC, Caller, as_array, as_column, declared_categories, named_columns, read_numbers
from rarefit.data.observations import MAX_COLUMNS
from rarefit.data.outcomes import is_zero_one

_DEFAULT_NAMES = tuple(f"x{j}" for j in range(MAX_COLUMNS))


def read_predictors(
    X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool, caller: Caller
) -> tuple[Floats, tuple[str, ...]]:
    """A private, finite, C-ordered copy of ``X``, and its column names."""
    what, columns = caller.predictors, None
    if type(X) is not np.ndarray:
        if hasattr(type(X), "collect"):
            raise TypeError(f"{what} must be in memory, but is a {type(X).__name__}. Collect it first.")
        columns = [] if X is None else named_columns(X)
        if columns is None and hasattr(X, "to_numpy") and getattr(X, "ndim", 1) == 1:
            columns = [(getattr(X, "name", None) or "x0", X)]
    if columns is not None:
        check_width(len(columns), what, caller)
        found = _read_names(
            [label for label, _ in columns] if names is None else names, len(columns), intercept, caller
        )
        return _read_columns([column for _, column in columns], found, n_rows, caller), found
    sparse = hasattr(X, "toarray")
    array = X if sparse else as_array(X, what)
    shape = array.shape
    if not 1 <= len(shape) <= 2:
        raise ValueError(f"{what} must have a row for each observation and a column for each predictor, not {shape=}.")
    if shape[0] != n_rows:
        advice = "Transpose it" if shape[-1] == n_rows else "Give one for each observation"
        raise ValueError(f"{what} has {counted(shape[0], 'row')} but the outcome has {n_rows:,}. {advice}.")
    check_width(shape[1] if len(shape) == 2 else 1, what, caller)
    array = X.toarray(order="C") if sparse else array
    array = array[:, None] if array.ndim == 1 else array
    found = _read_names(names, array.shape[1], intercept, caller)
    if array.dtype.kind in "biuf":
        matrix = array.astype(np.float64, order="C", copy=not sparse)
        # One pass and no temporary: the sum of squares is finite only if every entry is.
        if math.isfinite(np.vdot(matrix, matrix)):
            return frozen(matrix), found
    return _read_columns(array.T, found, n_rows, caller), found


def check_width(n_columns: int, what: str, caller: Caller = LOGISTIC) -> None:
    """Refuse a design that is too wide, before any memory is spent on it."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{what} has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are supported. Use fewer predictors"
            f"{caller.offer('groups', '; a factor with many levels can be a random intercept instead')}."
        )


def _read_columns(columns: Iterable[Any], names: tuple[str, ...], n_rows: int, caller: Caller) -> Floats:
    advice = (
        "If it names categories, such as batches, give each category but one its own 0/1 column"
        f"{caller.offer('formula', ', or use rarefit.formula with C() around its name')}: numbering them would fit a "
        "trend. Only if it is a measurement, store it as numbers."
    )
    matrix = np.empty((n_rows, len(names)))
    for j, (name, column) in enumerate(zip(names, columns, strict=True)):
        what = f"{caller.predictors} column {name!r}"
        matrix[:, j] = read_numbers(as_column(column, what, n_rows), what, advice)
        if declared_categories(column)[0] is not None and not is_zero_one(matrix[:, j]):
            raise ValueError(f"{what} is categorical. {advice}")
    return frozen(matrix)


def _read_names(names: Iterable[str] | None, n_columns: int, intercept: bool, caller: Caller) -> tuple[str, ...]:
    if names is None:
        return _DEFAULT_NAMES[:n_columns]
    what = caller.predictors
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list with one name for each column of {what}, not {show(names)}.")
    found = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(found) != n_columns:
        raise ValueError(
            f"names has {counted(len(found), 'name')} but {what} has {counted(n_columns, 'column')}. Give one for "
            "each column, and none for the intercept."
        )
    if len(set(found)) < n_columns:
        repeated = [name for name, count in Counter(found).items() if count > 1]
        raise ValueError(f"Duplicate column names in {what}: {show_some(repeated)}. Give each column its own name.")
    if intercept and "Intercept" in found:
        raise ValueError(
            f"{what} has a column named 'Intercept', and the model adds its own. If it is a column of ones, remove it"
            f"{caller.offer('intercept', ' or pass intercept=False')}; otherwise rename it."
        )
    return found


def refuse_constant_column(X: Floats, names: tuple[str, ...], ordinal: bool) -> None:
    for j, (first, last) in enumerate(zip(X[0].tolist(), X[-1].tolist(), strict=True)):
        # Most columns are cleared by their ends or their first rows, which spares a strided pass.
        if first == last and not np.count_nonzero(X[:1024, j] != first) and not np.count_nonzero(X[:, j] != first):
            advice = (
                ": the thresholds take the place of an intercept."
                if ordinal
                else ": the model adds its own intercept, unless you pass intercept=False (in a formula, '- 1')."
            )
            raise ValueError(
                f"The predictor {names[j]!r} is constant ({show(first)} in every row), so its effect cannot be "
                f"estimated. Remove it{advice}"
            )
