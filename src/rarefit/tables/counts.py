"""One table of counts or a batch of them, however the user holds it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.tables.fisher import narrowed
from rarefit._messages import show
from rarefit._types import Counts, frozen
from rarefit.data.columns import is_missing, is_number, is_pandas, without_rounding_error
from rarefit.tables.crosstabs import Crosstab, Labels, align, from_rows, read_cells, read_crosstab

MAX_CELL = 2**32 - 1


def read_tables(
    table: Any, what: str = "table", *, pad: bool = False, same_labels: bool = False
) -> tuple[Counts, Labels | None]:
    """A private copy of shape ``(r, c)`` or ``(..., 2, 2)``, and the labels of a crosstab or of a list of like ones.

    ``pad`` gives a lone crosstab any row or column that it lacks of 2 x 2. ``same_labels`` refuses unlike crosstabs.
    """
    labels = None
    if is_pandas(table, 2):
        crosstab = read_crosstab(table, what)
        (table,), labels = align([crosstab], what, False) if pad else ([crosstab.cells], crosstab.labels)
    elif _holds_frames(table):
        if _is_rows(table):
            return read_tables(from_rows(table), what, pad=pad)
        table = [from_rows(part) if _is_rows(part) else part for part in table]
        if all(map(_holds_frames, table)) and len(set(map(len, table))) == 1:  # A batch with more axes.
            counts, labels = read_tables([part for row in table for part in row], what, same_labels=same_labels)
            return counts.reshape(len(table), -1, *counts.shape[1:]), labels
        parts: list[Crosstab | NDArray[Any]] = [
            (read_crosstab if is_pandas(part, 2) else read_cells)(part, f"{what}[{i}]") for i, part in enumerate(table)
        ]
        table, labels = align(parts, what, same_labels)
    array = read_cells(table, what)
    if array.shape[-2:] != (2, 2) and (array.ndim != 2 or not array.size):
        hint = " For strata on the last axis, use np.moveaxis(tables, -1, 0)." if array.shape[:2] == (2, 2) else ""
        raise ValueError(
            f"{what} must have rows and columns of counts, or be a batch of shape (..., 2, 2), but has shape "
            f"{array.shape}.{hint}"
        )
    found = narrowed(np.ascontiguousarray(array, np.int64)) if array.dtype.kind in "iu" else None
    return frozen(_checked(array, labels, what) if found is None else found), labels


def read_two_by_two(table: Any, what: str = "table", *, same_labels: bool = False) -> tuple[Counts, Labels | None]:
    counts, labels = read_tables(table, what, pad=True, same_labels=same_labels)
    require_two_by_two(counts, what)
    return counts, labels


def require_two_by_two(counts: Counts, what: str) -> None:
    if counts.shape[-2:] != (2, 2):
        raise ValueError(f"An odds ratio needs 2 x 2 tables, but {what} has shape {counts.shape}.")


def _is_rows(table: Any) -> bool:
    """Whether ``table`` is a list with a Series for each row."""
    return isinstance(table, list | tuple) and bool(table) and all(is_pandas(row, 1) for row in table)


def _holds_frames(tables: Any) -> bool:
    """Whether a list, or its first list at any depth, holds a Series or a frame. Quick for one plain table."""
    while isinstance(tables, (list, tuple)) and tables:
        for part in tables:
            if type(part) is not list and type(part) is not int and (hasattr(part, "iloc") or hasattr(part, "columns")):
                return True
        tables = tables[0]
    return False


def _checked(array: NDArray[Any], labels: Labels | None, what: str) -> Counts:
    def place(position: int) -> str:
        *batch, row, column = map(int, np.unravel_index(position, array.shape))
        cell = f"({labels.rows[row]}, {labels.columns[column]})" if labels else f"[{row}, {column}]"
        return f"Cell {cell} of {what}{batch or ''}"

    return whole_numbers(array, what, place)


def whole_numbers(array: NDArray[Any], what: str, place_of: Callable[[int], str]) -> Counts:
    """The array as counts. ``place_of`` names a flat position in an error."""
    if array.dtype.kind == "O":
        numbers = np.array([min(max(x, -1), 2**33) if is_number(x) and not is_missing(x) else -1 for x in array.flat])
    elif array.dtype.kind in "iuf":
        numbers = array.ravel()
    else:
        raise TypeError(f"{what} must hold counts, but has dtype {array.dtype}. Tabulate the observations first.")
    numbers = without_rounding_error(numbers.astype(np.float64, copy=False), array.dtype)
    good = (numbers >= 0) & (numbers <= MAX_CELL) & (numbers == np.floor(numbers))
    if good.all():
        return numbers.astype(np.uint32).reshape(array.shape)
    value, place = array.flat[good.argmin()], place_of(int(good.argmin()))
    if is_missing(value):
        raise ValueError(f"{place} is missing. If nothing was observed there, enter 0.")
    raise ValueError(f"{place} is {show(value)}, but a count must be a whole number from 0 to {MAX_CELL:,}.")
