"""A pandas frame, polars frame or dict, read one column at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rarefit._messages import show_some, suggestion
from rarefit.models.columns import as_column, find_missing
from rarefit.models.labels import label_column


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """Values, and the order of their categories if the user declared them categorical."""

    values: NDArray[Any]
    categories: list[Any] | None = None
    ordered: bool = False

    def take(self, rows: NDArray[np.bool]) -> "Column":
        """The chosen rows."""
        return Column(self.values[rows], self.categories, self.ordered)


def read_column(values: Any, what: str) -> Column:
    """Convert one column. Integers with gaps stay integers, since long identifiers do not survive as floats."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(np.asarray(values.astype(object)), list(dtype.categories), bool(dtype.ordered))
    if isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "iu":
        return Column(values.to_numpy(dtype=object))
    if dtype is not None and hasattr(values, "null_count"):  # polars
        kind = type(dtype).__name__
        if kind == "Enum":
            return Column(values.to_numpy(), dtype.categories.to_list(), ordered=True)
        if kind == "Categorical":
            return Column(values.to_numpy(), sorted(values.drop_nulls().unique().to_list()))
        if dtype.is_integer() and values.null_count():
            values = values.to_list()
    return Column(label_column(values, what) if isinstance(values, list | tuple) else as_column(values, what))


class Table:
    """The user's data. Columns that a model does not use are never converted."""

    def __init__(self, data: Any) -> None:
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
        """The keys spelled ``name``. An accent has two encodings, and Python rewrites the micro sign in expressions."""
        pairs = list(zip(self.keys, self.names, strict=True))
        exact = [key for key, known in pairs if known == name]
        return exact or [key for key, known in pairs if normalize("NFKC", known) == normalize("NFKC", name)]

    def unknown(self, name: str) -> ValueError:
        """The error for a name that is not a column."""
        partial = any(name in known and not known.isidentifier() for known in self.names)
        return ValueError(
            f"data has no column {name!r}.{suggestion(name, self.names)} Its columns are "
            f"{show_some(self.names, 12) or 'none'}.{' Names with spaces or symbols go in backticks.' * partial}"
        )

    def find_empty(self, candidates: NDArray[np.bool]) -> NDArray[np.bool]:
        """Those of the ``candidates`` rows that hold nothing in any column."""
        empty = candidates.copy()
        for _, column in self.data.items() if hasattr(self.data, "items") else enumerate(self.data):
            if not empty.any():
                break
            if hasattr(column, "__len__") and not isinstance(column, str) and len(column) == len(empty):
                empty[empty] = find_missing(read_column(column, "A column of data").values[empty])
        return empty
