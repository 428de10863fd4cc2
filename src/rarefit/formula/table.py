"""A pandas frame, polars frame or dict, read one column at a time."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit._messages import show_some, suggestion
from rarefit._types import Indices
from rarefit.models.columns import find_missing, tidy
from rarefit.models.labels import label_column, read_labels
from rarefit.models.observations import Factor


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

    def take(self, rows: NDArray[np.bool]) -> "Column":
        """The chosen rows."""
        if self.codes is None:
            return replace(self, stored=self.stored[rows])
        return replace(self, codes=self.codes[rows])

    def find_missing(self) -> NDArray[np.bool]:
        """Which rows are missing."""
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


def _coded(codes: NDArray[Any], labels: list[Any], categories: list[Any] | None, ordered: bool = False) -> Column:
    """A column from codes into ``labels``, in which -1 is missing."""
    stored = np.fromiter([None, *labels], object, len(labels) + 1)
    return Column(stored, categories, ordered, np.add(codes, 1, dtype=np.intp))


def read_column(values: Any, what: str) -> Column:
    """Convert one column. Integers with gaps stay integers, since long identifiers do not survive as floats."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        categories = list(dtype.categories)
        return _coded(getattr(values, "array", values).codes, categories, categories, bool(dtype.ordered))
    if isinstance(dtype, pd.StringDtype):
        return _read_text(values)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "iu" and pd.isna(values).any():
        return Column(values.to_numpy(dtype=object))
    if dtype is not None and hasattr(values, "null_count"):  # polars
        if type(dtype).__name__ in ("String", "Categorical", "Enum"):
            return _read_polars_text(values)
        if dtype.is_integer() and values.null_count():
            values = values.to_list()
    array = label_column(values, what)
    if array.dtype.kind in "OU":
        kind = pd.api.types.infer_dtype(array, skipna=False)
        if kind in ("floating", "integer", "boolean") and len(array):
            return Column(pd.Series(array, dtype=object).infer_objects().to_numpy())
        if kind == "string" or pd.api.types.infer_dtype(array) == "string":
            return _read_text(array)
    return Column(array)


def _read_text(values: Any) -> Column:
    codes, labels = pd.factorize(getattr(values, "array", values))
    return _coded(codes, labels.tolist(), None)


def _read_polars_text(values: Any) -> Column:
    import polars as pl

    if isinstance(values.dtype, pl.Enum):
        labels = values.dtype.categories.to_list()
    else:
        labels = sorted(values.drop_nulls().unique().to_list())
    codes = values.cast(pl.Enum(labels)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return _coded(codes, labels, None if values.dtype == pl.String else labels, isinstance(values.dtype, pl.Enum))


class Table:
    """The user's data. Columns that a model does not use are never converted."""

    def __init__(self, data: Any) -> None:
        if hasattr(type(data), "collect"):
            raise TypeError(f"data must be in memory, but is a {type(data).__name__}. Collect it first.")
        if not isinstance(data, Mapping) and not (hasattr(data, "__len__") and hasattr(data, "columns")):
            raise TypeError(
                f"data must be a pandas or polars DataFrame or a dict of columns, not a {type(data).__name__}."
            )
        self.data = data
        self.keys = list(data if isinstance(data, Mapping) else data.columns)
        self.names = [str(key) for key in self.keys]

    def __contains__(self, name: str) -> bool:
        return bool(self._matches(name))

    def __getitem__(self, name: str) -> Any:
        matches = self._matches(name)
        if not matches:
            raise self.unknown(name)
        if len(matches) > 1:
            raise ValueError(f"data has {len(matches)} columns named {name!r}. Give each its own name.")
        return self.data[matches[0]]

    def _matches(self, name: str) -> list[Any]:
        """The keys spelled ``name``, or else those that read as it does."""
        if name in self.names:
            return [key for key, known in zip(self.keys, self.names, strict=True) if known == name]
        name = tidy(name)
        return [key for key, known in zip(self.keys, self.names, strict=True) if tidy(known) == name]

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

    def find_empty(self, candidates: NDArray[np.bool]) -> NDArray[np.bool]:
        """Those of the ``candidates`` rows that hold nothing in any column."""
        empty = candidates.copy()
        for _, column in self.data.items() if hasattr(self.data, "items") else enumerate(self.data):
            if not empty.any():
                break
            if hasattr(column, "__len__") and not isinstance(column, str) and len(column) == len(empty):
                empty[empty] = read_column(column, "A column of data").take(empty).find_missing()
        return empty
