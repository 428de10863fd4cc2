"""Linear restrictions R beta = r given as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rarefit._messages import counted
from rarefit._types import Floats
from rarefit.data.columns import as_array, read_numbers

_CANCELLED = 1e-10  # An entry that falls to this fraction of its former size is rounding error.


def read_finite(values: Any, what: str) -> Floats:
    """A new array of finite doubles, in the shape of ``values``."""
    array = as_array(values, what)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError(f"{what} must be finite, but holds {array[~np.isfinite(array)][0]}.")
    return read_numbers(array.ravel(), what).reshape(array.shape)


def read_restrictions(R: Any, r: Any, n_params: int) -> tuple[Floats, Floats]:
    """Validate the shapes of ``R`` and ``r``. One row may be flat, and ``r`` one number or None for 0."""
    matrix = np.atleast_2d(read_finite(R, "R"))
    if matrix.ndim != 2 or matrix.shape[1] != n_params or not len(matrix):
        raise ValueError(
            f"R must have a row for each restriction and {counted(n_params, 'column')}, one for each parameter "
            f"(the intercept too, if there is one), but has shape {matrix.shape}."
        )
    values = read_finite(0.0 if r is None else r, "r")
    if values.ndim == 0:
        return matrix, np.full(len(matrix), values)
    if values.shape not in ((len(matrix),), (len(matrix), 1)):
        raise ValueError(
            f"r must have {counted(len(matrix), 'value')}, one per row of R, but has shape {values.shape}."
        )
    return matrix, values.ravel()


def check_independent(R: Floats, r: Floats, names: Sequence[str]) -> None:
    """Raise if a row of ``R`` is a combination of those above it.

    In Gaussian elimination each entry is compared only with its own earlier values, so the verdict does not depend
    on the scale of any row or column, as singular values would.
    """
    reduced = R / np.maximum(np.abs(R).max(axis=1, keepdims=True), np.finfo(float).tiny)
    reduced /= np.maximum(np.abs(reduced).max(axis=0), np.finfo(float).tiny)
    largest = np.abs(reduced)
    for i, row in enumerate(reduced):
        row[np.abs(row) <= _CANCELLED * largest[i]] = 0
        if not row.any():
            cause = "repeats or contradicts the earlier ones" if R[i].any() else "involves no coefficient"
            text = describe(R[i : i + 1], r[i : i + 1], names)
            raise ValueError(f"R is rank deficient: restriction {i + 1} of the hypothesis ({text}) {cause}. Remove it.")
        pivot = np.abs(row).argmax()
        below = i + 1 + np.flatnonzero(np.abs(reduced[i + 1 :, pivot]) > _CANCELLED * largest[i + 1 :, pivot])
        change = np.outer(reduced[below, pivot], row / row[pivot])
        reduced[below] -= change
        largest[below] = np.maximum(largest[below], np.abs(change))


def describe(R: Floats, r: Floats, names: Sequence[str]) -> str:
    """The restrictions as text, such as "a - 2*b = 1, c = 0"."""
    equations = []
    for row, value in zip(R, r, strict=True):
        left = ""
        for j in np.flatnonzero(row).tolist():
            sign = (" - " if left else "-") if row[j] < 0 else (" + " if left else "")
            left += sign + ("" if abs(row[j]) == 1 else f"{abs(row[j]):.10g}*") + names[j]
        equations.append(f"{left or 0} = {value + 0.0:.10g}")
    return ", ".join(equations)
