"""The matrix of predictors and the names of its columns."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.models.columns import as_array, as_column, read_numbers, refuse_nonfinite
from rarefit.models.outcomes import is_zero_one

MAX_COLUMNS = 1000
_DEFAULT_NAMES = tuple(f"x{j}" for j in range(MAX_COLUMNS))
_TEXT_ADVICE = "Convert it to numbers, or use rarefit.formula if it is a factor."


def read_predictors(
    X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool
) -> tuple[Floats, tuple[str, ...]]:
    """A private, finite, C-ordered copy of ``X``, and its column names."""
    if X is None:
        matrix, found = np.empty((n_rows, 0)), _read_names(names, 0, intercept)
    elif type(X) is np.ndarray:
        matrix, found = _read_matrix(X, names, n_rows, intercept)
    elif hasattr(type(X), "collect"):
        raise TypeError(f"X must hold its data in memory, but is a {type(X).__name__}. Collect it first.")
    elif hasattr(X, "columns") or isinstance(X, Mapping):
        matrix, found = _read_frame(X, names, n_rows, intercept)
    elif hasattr(X, "to_numpy") and np.ndim(X) == 1:
        matrix, found = _read_frame({getattr(X, "name", None) or "x0": X}, names, n_rows, intercept)
    else:
        matrix, found = _read_matrix(X, names, n_rows, intercept)
    matrix.setflags(write=False)
    return matrix, found


def check_width(n_columns: int, what: str = "X") -> None:
    """Refuse a design that is too wide, before any memory is spent on it."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{what} has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are supported. Use fewer predictors; a "
            "factor with many levels can be a random intercept instead."
        )


def _check_shape(shape: tuple[int, ...], n_rows: int) -> None:
    if not 1 <= len(shape) <= 2:
        raise ValueError(f"X must have one row for each observation and one column for each predictor, not {shape=}.")
    if shape[0] != n_rows:
        advice = "Transpose it" if shape[-1] == n_rows else "Give one for each observation"
        raise ValueError(f"X has {counted(shape[0], 'row')} but the outcome has {n_rows:,}. {advice}.")
    check_width(shape[1] if len(shape) == 2 else 1)


def _read_matrix(X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool) -> tuple[Floats, tuple[str, ...]]:
    sparse = hasattr(X, "toarray")
    array = X if sparse else as_array(X, "X")
    _check_shape(array.shape, n_rows)
    if sparse:
        array = X.toarray(order="C")
    if array.ndim == 1:
        array = array[:, None]
    found = _read_names(names, array.shape[1], intercept)
    if array.dtype.kind not in "biuf":
        return _read_frame(dict(zip(found, array.T, strict=True)), found, n_rows, intercept)
    matrix = array.astype(np.float64, order="C", copy=not sparse)
    # One pass and no temporary: the sum of squares is finite only if every entry is.
    if not math.isfinite(np.vdot(matrix, matrix)):
        for name, column in zip(found, matrix.T, strict=True):
            refuse_nonfinite(column, f"X column {name!r}")
    return matrix, found


def _read_frame(X: Any, names: Iterable[str] | None, n_rows: int, intercept: bool) -> tuple[Floats, tuple[str, ...]]:
    labels = list(X if isinstance(X, Mapping) else X.columns)
    check_width(len(labels))
    found = _read_names(labels if names is None else names, len(labels), intercept)
    columns = [column for _, column in X.items()] if hasattr(X, "items") else [X[label] for label in labels]
    matrix = np.empty((n_rows, len(found)))
    for j, (name, column) in enumerate(zip(found, columns, strict=True)):
        what = f"X column {name!r}"
        matrix[:, j] = read_numbers(as_column(column, what, n_rows), what, _TEXT_ADVICE)
        if getattr(getattr(column, "dtype", None), "name", None) == "category" and not is_zero_one(matrix[:, j]):
            raise ValueError(f"{what} is categorical. {_TEXT_ADVICE}")
    return matrix, found


def _read_names(names: Iterable[str] | None, n_columns: int, intercept: bool) -> tuple[str, ...]:
    if names is None:
        return _DEFAULT_NAMES[:n_columns]
    if isinstance(names, set | frozenset) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a list with one name for each column of X, not {show(names)}.")
    found = (names,) if isinstance(names, str) else tuple(map(str, names))
    if len(found) != n_columns:
        raise ValueError(
            f"names has {counted(len(found), 'name')} but X has {counted(n_columns, 'column')}. Give one for each "
            "column, and none for the intercept."
        )
    if len(set(found)) < n_columns:
        repeated = [name for name, count in Counter(found).items() if count > 1]
        raise ValueError(f"Duplicate column names in X: {show_some(repeated)}. Give each column its own name.")
    if intercept and "Intercept" in found:
        raise ValueError(
            "X has a column named 'Intercept', and the model adds its own. Remove or rename the column, or in a "
            "logistic model pass intercept=False."
        )
    return found


def refuse_constant_column(X: Floats, names: tuple[str, ...], ordinal: bool) -> None:
    for j, (first, last) in enumerate(zip(X[0].tolist(), X[-1].tolist(), strict=True)):
        # Most columns are cleared by their ends or their first rows, which spares a strided pass.
        if first == last and not np.count_nonzero(X[:1024, j] != first) and not np.count_nonzero(X[:, j] != first):
            advice = (
                ": the thresholds take the place of an intercept."
                if ordinal
                else "; if it is meant as the intercept, pass intercept=False (in a formula, '- 1')."
            )
            raise ValueError(
                f"The predictor {names[j]!r} is constant ({show(first)} in every row), so its effect cannot be "
                f"estimated. Remove it{advice}"
            )
