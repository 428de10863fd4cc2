"""A pandas or polars frame, pyarrow table or dict, read one column at a time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit._messages import counted, show_some, suggestion
from rarefit._types import Indices
from rarefit.data.columns import check_aligned, declared_categories, find_missing, named_columns, tidy
from rarefit.data.labels import label_column, read_labels
from rarefit.data.observations import Factor


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """Values, and the order of their categories if the user declared them categorical.

    Text is hashed once: ``stored`` then holds the distinct values, and ``codes`` each row's place among them.
    """

    stored: NDArray[Any]
    categories: list[Any] | None = None
    ordered: bool = False
    codes: Indices | None = None

    def __len__(self) -> int:
        return len(self.stored if self.codes is None else self.codes)

    @property
    def values(self) -> NDArray[Any]:
        return self.stored if self.codes is None else self.stored[self.codes]

    def take(self, rows: NDArray[Any]) -> "Column":
        if self.codes is None:
            return replace(self, stored=self.stored[rows])
        return replace(self, codes=self.codes[rows])

    def find_missing(self) -> NDArray[np.bool]:
        gaps = find_missing(self.stored)
        return gaps if self.codes is None else gaps[self.codes]

    def to_factor(self, name: str) -> Factor:
        """The rows coded by the sorted order of the labels that occur, none of which may be missing."""
        if self.codes is None:
            return read_labels(self.stored, name, repr(name))
        present = np.flatnonzero(np.bincount(self.codes))
        found = read_labels(self.stored[present], name, repr(name))
        rank = np.empty(len(self.stored), np.intp)
        rank[present] = found.codes
        return Factor(name, rank[self.codes], found.labels)


def read_column(values: Any, what: str) -> Column:
    """Convert one column. Integers with gaps stay integers, since long identifiers do not survive as floats."""
    categories, ordered = declared_categories(values)
    labels: Any
    dtype = getattr(values, "dtype", getattr(values, "type", None))
    if isinstance(dtype, pd.CategoricalDtype):
        codes, labels = getattr(values, "array", values).codes, dtype.categories
    else:
        array = label_column(values, what)
        if array.dtype.kind == "f" and "int" in str(dtype).lower():
            array = label_column(values.to_pylist() if hasattr(values, "to_pylist") else list(values), what)
        if categories is None and array.dtype.kind not in "OU":
            return Column(array)
        if categories is None and pd.api.types.infer_dtype(array) != "string":
            is_plain = pd.api.types.infer_dtype(array, skipna=False) in ("floating", "integer", "boolean")
            return Column(pd.Series(array, dtype=object).infer_objects().to_numpy() if is_plain else array)
        codes, labels = pd.factorize(array)
        # The order of an unordered Arrow dictionary or polars Categorical is an accident of the rows.
        if not ordered and (categories is not None or type(dtype).__name__ == "Categorical"):
            categories = sorted(labels.tolist())
    stored = np.fromiter([None, *labels.tolist()], object, len(labels) + 1)  # A code of -1 is missing.
    return Column(stored, categories, ordered, np.add(codes, 1, dtype=np.intp))


def is_column(values: Any) -> bool:
    """Whether ``values`` can have one entry for each row."""
    return hasattr(values, "__len__") and not isinstance(values, str | Mapping) and getattr(values, "ndim", 1) > 0


class Table:
    """The user's data. Columns that a model does not use are never converted."""

    def __init__(self, data: Any) -> None:
        if hasattr(type(data), "collect"):
            raise TypeError(f"data must be in memory, but is a {type(data).__name__}. Collect it first.")
        if (pairs := named_columns(data)) is None or not hasattr(data, "__len__"):
            raise TypeError(f"data must be a data frame, pyarrow table or dict of columns, not {type(data).__name__}.")
        self.data, self.names, self.columns = data, [str(key) for key, _ in pairs], [column for _, column in pairs]
        sized = self.columns if isinstance(data, Mapping) else [data]
        self.lengths = {len(each) for each in sized if is_column(each)}

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def __getitem__(self, name: str) -> Any:
        matches = self._matches(name)
        if not matches:
            raise self.unknown(name)
        if len(matches) > 1:
            raise ValueError(f"data has {len(matches)} columns named {name!r}. Give each its own name.")
        return self.columns[matches[0]]

    def _matches(self, name: str) -> list[int]:
        """The columns spelled ``name``, or else those that read as it does."""
        exact = [j for j, known in enumerate(self.names) if known == name]
        return exact or [j for j, known in enumerate(self.names) if tidy(known) == tidy(name)]

    def unknown(self, name: str) -> ValueError:
        """The error for a name that is not a column."""
        return ValueError(
            f"data has no column {name!r}.{suggestion(name, self.names)} Its columns are "
            f"{show_some(self.names, 12) or 'none'}.{self._way_out(name)}"
        )

    def _way_out(self, name: str) -> str:
        if name in getattr(getattr(self.data, "index", None), "names", ()):
            return " It is in the index: pass data.reset_index()."
        for separator in ";\t|,":
            if len(self.names) == 1 and separator in self.names[0]:
                return f" The file was read as one column: read it with the separator {separator!r}."
        if 2 * sum(known.startswith("Unnamed: ") for known in self.names) >= max(len(self.names), 1):
            return " The header may not be the file's first line: skip the lines above it."
        longer = next((known for known in self.names if name in re.findall(r"\w+", known)), None)
        return "" if longer is None else f" Names with spaces, dots or symbols go in backticks, as in `{longer}`."

    def read(self, given: Mapping[str, Any], others: Mapping[str, Any]) -> tuple[dict[str, Column], Any]:
        """Convert columns, whose rows must be those of the data and ``others``. Also their pandas index, if any."""
        labelled = {repr(name): each for name, each in {**others, **given}.items()}
        frame = None if isinstance(self.data, Mapping) else self.data  # A dict's unused columns may differ.
        index = check_aligned({"data": frame, **labelled}, bare_index=False)
        columns = {name: read_column(values, repr(name)) for name, values in given.items()}
        if not columns:
            raise ValueError("The formula uses no column of data. Name its variables as data does.")
        first = next(iter(columns))
        for name, column in columns.items():
            if len(column) != len(columns[first]):
                raise ValueError(
                    f"{name!r} has {counted(len(column), 'row')} but {first!r} has {len(columns[first]):,}. "
                    "Give one value for each row of data."
                )
        if not len(columns[first]):
            raise ValueError("data has no rows.")
        return columns, index if index is not None and len(index) == len(columns[first]) else None

    def find_empty(self, candidates: NDArray[np.bool]) -> NDArray[np.bool]:
        """Those of the ``candidates`` rows that hold nothing in any column."""
        empty = candidates.copy()
        for column in self.columns:
            if not empty.any():
                break
            if is_column(column) and len(column) == len(empty):
                empty[empty] = read_column(column, "A column of data").take(empty).find_missing()
        return empty
