"""Keep the complete rows."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from rarefit._messages import counted, show
from rarefit._types import Indices
from rarefit.formula.table import Column, Table

# The words that pandas' readers take for missing values, and that could be labels.
_READ_AS_MISSING = frozenset(("None", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "NaN", "nan"))


def find_complete_rows(
    columns: Mapping[str, Column], table: Table, missing: str, labels: Mapping[str, list[Any]]
) -> tuple[Indices | None, int]:
    """The positions of the complete rows (None for all), and how many others are not wholly empty.

    ``labels`` has, for a column, the labels and lists of labels that the user expects in it.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {show(missing)}.')
    gaps = np.array([column.find_missing() for column in columns.values()])
    incomplete = np.asarray(gaps.any(axis=0))
    if not incomplete.any():
        return None, 0
    dropped = incomplete & ~table.find_empty(gaps[[name in table for name in columns]].all(axis=0) & incomplete)
    counts = dict(zip(columns, np.count_nonzero(gaps & dropped, axis=1), strict=True))
    for (name, column), own in zip(columns.items(), gaps, strict=True):
        if counts[name] or len(table.names) == 1:  # In a lone column, every gap is an empty row.
            _refuse_misread_level(name, column.take(~own), [column.categories, *labels.get(name, ())], own.sum())
    where = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
    if incomplete.all():
        raise ValueError(f"data has no complete rows, so there is nothing to fit (missing values: {where or 'all'}).")
    if where and missing == "raise":
        raise ValueError(
            f"data has missing values in {counted(dropped.sum(), 'row')} ({where}), the first at position "
            f'{dropped.argmax()}. Supply their true values, or pass missing="drop" to leave those rows out.'
        )
    return np.flatnonzero(~incomplete), int(dropped.sum())


def _refuse_misread_level(name: str, present: Column, expected: list[Any], n_gaps: int) -> None:
    lists = [each if isinstance(each, Collection) and getattr(each, "ndim", 1) == 1 else () for each in expected]
    words = _READ_AS_MISSING.intersection(s for each in (expected, *lists) for s in each if isinstance(s, str))
    if n_gaps and words and (lost := sorted(words.difference(str(label).strip() for label in present.values))):
        raise ValueError(
            f"{name!r} has {counted(n_gaps, 'missing value')} and no row with the level {lost[0]!r}, a word that "
            "pandas reads as missing. Read the file with keep_default_na=False, na_values=['']. If the values really "
            f"are missing, drop those rows first, as in data.dropna(subset=[{name!r}])."
        )


@contextmanager
def positions_in_data(rows: Indices | None) -> Iterator[None]:
    """Make an error about the complete ``rows`` count positions as the user's data do."""
    try:
        yield
    except ValueError as error:
        if rows is not None:
            error.args = (re.sub(r"(?<=at position )\d+", lambda at: str(rows[int(at[0])]), str(error), count=1),)
        raise
