"""Labelled tables. A crosstab leaves out the categories that it did not see, so lists of them are matched by label."""

import re
from collections.abc import Hashable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show, show_some
from rarefit.data.columns import as_array, is_missing, is_number, is_pandas, named_columns

_TOTAL_LABELS = ("all", "total", "sum")
_UNSEEN = "(other)"
_CODE = re.compile(r"(column_)?[-+]?[\d.]+|true|false", re.IGNORECASE)  # Names a category, never a variable.

Keys = tuple[Hashable, ...]


class Labels(NamedTuple):
    """The names of a table's rows and columns."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]


class Axis(NamedTuple):
    variable: Hashable
    keys: Keys

    @property
    def labels(self) -> tuple[str, ...]:
        prefix = "" if self.variable is None else f"{self.variable} = "
        return tuple(f"{prefix}{key}" for key in self.keys)


class Crosstab(NamedTuple):
    cells: NDArray[Any]
    axes: tuple[Axis, Axis]

    @property
    def labels(self) -> Labels:
        return Labels(self.axes[0].labels, self.axes[1].labels)


def read_crosstab(frame: Any, what: str) -> Crosstab:
    _refuse_label_column(frame, what)
    frame = _without_totals(frame, what)
    # As text, a NaN label equals itself.
    rows, columns = (Axis(axis.name, tuple(str(k) if is_missing(k) else k for k in axis)) for axis in frame.axes)
    return Crosstab(as_array(frame, what), (rows, columns))


def read_cells(table: Any, what: str) -> NDArray[Any]:
    """The cells of a table whose rows have no labels."""
    if hasattr(table, "columns"):
        _refuse_label_column(table, what)
    return as_array(table, what)


def _refuse_label_column(frame: Any, what: str) -> None:
    """Without an index, a pivot keeps the labels of its rows in its first columns, where numbers pass for counts."""
    pandas, columns = is_pandas(frame, 2), named_columns(frame) or []
    if len(columns) < 2 or (pandas and (any(frame.index.names) or list(frame.index) != list(range(len(frame))))):
        return
    first_coded, *coded = (bool(_CODE.fullmatch(str(name))) for name, _ in columns)
    keys = [as_array(column, what).tolist() for _, column in columns[: max(len(columns) - 2, 1)]]
    if first_coded or len(set(zip(*keys, strict=True))) < len(keys[0]):
        return
    numbered = any(set(keys[0]) == set(range(start, start + len(keys[0]))) for start in (0, 1))
    pivoted = len(columns) > 2 and (not pandas or frame.columns.name is not None or numbered)
    if pivoted or coded[-1] or (numbered and not pandas):
        raise ValueError(
            f"The first column of {what}, {show(columns[0][0])}, may hold the labels of its rows, as a pivot's does. "
            f"If so, leave out each column of labels, as in np.asarray({what})[:, 1:], and check the order of the "
            f"rows and columns. If every column holds counts, pass np.asarray({what})."
        )


def split_strata(tables: Any) -> Any:
    """The tables stacked in ``crosstab([stratum, row], column)``; anything else as it is."""
    if not (is_pandas(tables, 2) and tables.index.nlevels > 1 and len(tables) > 2):
        return tables
    tables = _without_totals(tables, "tables")
    strata = tables.index.droplevel(-1).factorize()[0]
    return [part for _, part in tables.set_axis(tables.index.get_level_values(-1)).groupby(strata)]


def _without_totals(frame: Any, what: str) -> Any:
    """A pandas frame, without the row and column that ``margins=True`` adds."""
    cells = as_array(frame, what)
    last = [axis[-1] for axis, lines in ((frame.index, cells), (frame.columns, cells.T)) if _ends_in_sums(lines)]
    last = [key[0] if isinstance(key, tuple) else key for key in last]  # Of a MultiIndex.
    totals = [key for key in last if str(key).strip().casefold() in _TOTAL_LABELS]
    if len(totals) == 2:
        return frame.iloc[:-1, :-1]
    if totals or (len(last) == 2 and min(cells.shape) > 2 and isinstance(last[0], str) and last[0] == str(last[1])):
        raise ValueError(
            f"{show((totals or last)[0])} in {what} is the sum of the others, so it seems to hold totals. Remove it, "
            "or tabulate with margins=False; if it is a category, pass .to_numpy()."
        )
    return frame


def _ends_in_sums(lines: NDArray[Any]) -> bool:
    if not lines.size or not all(map(is_number, lines.flat)):
        return False
    return len(lines) > 1 and bool((np.abs(lines[:-1].sum(axis=0) - lines[-1]) < 0.5).all())


def from_rows(rows: Sequence[Any]) -> Any:
    """One frame from a Series for each row, such as ``value_counts()``, which puts the commonest label first."""
    keys = list(dict.fromkeys(key for row in rows for key in row.index))
    unrelated = len(keys) == sum(map(len, rows)) and min(map(len, rows)) > 1
    if unrelated or not all(row.index.is_unique for row in rows):
        return [row.to_numpy() for row in rows]
    cells = [[counts.get(key, 0) for key in keys] for counts in (dict(row.items()) for row in rows)]
    frame = import_module("pandas").DataFrame(cells, [f"row {i + 1}" for i in range(len(rows))], keys)
    return frame.rename_axis(columns=rows[0].index.name)


def align(
    tables: Sequence[Crosstab | NDArray[Any]], what: str, same_labels: bool
) -> tuple[list[NDArray[Any]], Labels | None]:
    """The cells of each table, as 2 x 2 if it is no larger, and the labels if all crosstabs share them.

    Two labels take the order of the first crosstab that has both. Plain arrays stay as they are.
    """
    crosstabs = [table for table in tables if isinstance(table, Crosstab)]
    if not crosstabs or any(max(table.cells.shape) > 2 for table in crosstabs):
        cells = [table.cells if isinstance(table, Crosstab) else table for table in tables]
        if crosstabs and len(tables) > 1:
            i = next(i for i, each in enumerate(cells) if max(each.shape, default=0) > 2)
            raise ValueError(f"{what}[{i}] has shape {cells[i].shape}, but the tables in a list must be 2 x 2.")
        return cells, None
    pairs, shared = [], []
    for side, axes in zip(("rows", "columns"), zip(*(table.axes for table in crosstabs), strict=True), strict=True):
        pairs.append(pair_of := _pairs([axis.keys for axis in axes]))
        variables = list(dict.fromkeys(axis.variable for axis in axes if axis.variable is not None))
        distinct = list(dict.fromkeys(pair_of.values()))
        if len(distinct) == 1 and len(variables) < 2:
            shared.append(Axis(next(iter(variables), None), distinct[0]).labels)
        elif same_labels:
            found = variables if len(variables) > 1 else dict.fromkeys(key for axis in axes for key in axis.keys)
            raise ValueError(
                f"The {side} of {what} have the labels {show_some(found)}. Tabulate the same variables the same way "
                "round in every table, each with the same two labels."
            )
    cells = [_spread(table, pairs) if isinstance(table, Crosstab) else table for table in tables]
    return cells, Labels(*shared) if len(shared) == 2 else None


def _pairs(axes: list[Keys]) -> dict[Keys, Keys]:
    """The ordered pair of labels that each axis, of two labels or fewer, belongs to."""
    distinct = list(dict.fromkeys(axes))
    whole: list[Keys] = [keys for keys in distinct if len(keys) == 2]
    lone: list[Any] = [keys[0] for keys in distinct if len(keys) == 1]
    if not whole and len(lone) == 2:
        whole = [tuple(sorted(lone, key=float if all(map(is_number, lone)) else str))]
    first: dict[frozenset[Hashable], Keys] = {}
    for pair in whole or [(*lone, _UNSEEN, _UNSEEN)[:2]]:
        for part in (pair, pair[:1], pair[1:], ()):
            first.setdefault(frozenset(part), pair)
    return {keys: first.get(frozenset(keys), (*keys, _UNSEEN)) for keys in distinct}


def _spread(table: Crosstab, pairs: list[dict[Keys, Keys]]) -> NDArray[Any]:
    places = []
    for (_, keys), pair_of in zip(table.axes, pairs, strict=True):
        places.append([pair_of[keys].index(key) for key in keys] if len(set(keys)) == len(keys) else [0, 1])
    cells = np.zeros((2, 2), table.cells.dtype)
    cells[np.ix_(*places)] = table.cells
    return cells
