"""The matrix of predictors and the names of its columns."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.data.columns import (
    LOGISTIC,
    Caller,
    arrow_dictionary,
    as_array,
    as_column,
    named_columns,
    read_numbers,
    refuse_nonfinite,
)
from rarefit.data.outcomes import is_zero_one

MAX_COLUMNS = 1000
_DEFAULT_NAMES = tuple(f"x{j}" for j in range(MAX_COLUMNS))


def read_predictors(
    X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool, caller: Caller
) -> tuple[Floats, tuple[str, ...]]:
    """A private, finite, C-ordered copy of ``X``, and its column names."""
    if X is None:
        matrix, found = np.empty((n_rows, 0)), _read_names(names, 0, intercept, caller)
    elif type(X) is np.ndarray:
        matrix, found = _read_matrix(X, names, n_rows, intercept, caller)
    elif hasattr(type(X), "collect"):
        raise TypeError(f"{caller.predictors} must be in memory, but is a {type(X).__name__}. Collect it first.")
    elif (columns := named_columns(X)) is not None:
        matrix, found = _read_frame(columns, names, n_rows, intercept, caller)
    elif hasattr(X, "to_numpy") and getattr(X, "ndim", 1) == 1:
        matrix, found = _read_frame([(getattr(X, "name", None) or "x0", X)], names, n_rows, intercept, caller)
    else:
        matrix, found = _read_matrix(X, names, n_rows, intercept, caller)
    matrix.setflags(write=False)
    return matrix, found


def check_width(n_columns: int, what: str, caller: Caller = LOGISTIC) -> None:
    """Refuse a design that is too wide, before any memory is spent on it."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{what} has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are supported. Use fewer predictors"
            f"{caller.offer('groups', '; a factor with many levels can be a random intercept instead')}."
        )


def _check_shape(shape: tuple[int, ...], n_rows: int, caller: Caller) -> None:
    what = caller.predictors
    if not 1 <= len(shape) <= 2:
        raise ValueError(f"{what} must have a row for each observation and a column for each predictor, not {shape=}.")
    if shape[0] != n_rows:
        advice = "Transpose it" if shape[-1] == n_rows else "Give one for each observation"
        raise ValueError(f"{what} has {counted(shape[0], 'row')} but the outcome has {n_rows:,}. {advice}.")
    check_width(shape[1] if len(shape) == 2 else 1, what, caller)


def _read_matrix(
    X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool, caller: Caller
) -> tuple[Floats, tuple[str, ...]]:
    sparse = hasattr(X, "toarray")
    array = X if sparse else as_array(X, caller.predictors)
    _check_shape(array.shape, n_rows, caller)
    if sparse:
        array = X.toarray(order="C")
    if array.ndim == 1:
        array = array[:, None]
    found = _read_names(names, array.shape[1], intercept, caller)
    if array.dtype.kind not in "biuf":
        return _read_frame(list(zip(found, array.T, strict=True)), found, n_rows, intercept, caller)
    matrix = array.astype(np.float64, order="C", copy=not sparse)
    # One pass and no temporary: the sum of squares is finite only if every entry is.
    if not math.isfinite(np.vdot(matrix, matrix)):
        for name, column in zip(found, matrix.T, strict=True):
            refuse_nonfinite(column, f"{caller.predictors} column {name!r}")
    return matrix, found


def _read_frame(
    columns: list[tuple[Any, Any]], names: Iterable[str] | None, n_rows: int, intercept: bool, caller: Caller
) -> tuple[Floats, tuple[str, ...]]:
    check_width(len(columns), caller.predictors, caller)
    found = _read_names([label for label, _ in columns] if names is None else names, len(columns), intercept, caller)
    advice = (
        "If it names categories, such as batches, give each category but one its own 0/1 column"
        f"{caller.offer('formula', ', or use rarefit.formula with C() around its name')}: numbering them would fit a "
        "trend. Only if it is a measurement, store it as numbers."
    )
    matrix = np.empty((n_rows, len(found)))
    for j, (name, (_, column)) in enumerate(zip(found, columns, strict=True)):
        what = f"{caller.predictors} column {name!r}"
        matrix[:, j] = read_numbers(as_column(column, what, n_rows), what, advice)
        if _is_categorical(column) and not is_zero_one(matrix[:, j]):
            raise ValueError(f"{what} is categorical. {advice}")
    return matrix, found


def _is_categorical(column: Any) -> bool:
    return type(getattr(column, "dtype", None)).__name__ == "CategoricalDtype" or arrow_dictionary(column) is not None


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
