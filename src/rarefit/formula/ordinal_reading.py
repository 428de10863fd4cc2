"""What an ordinal formula adds: the outcome's own order, and levels that were not on offer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from rarefit._messages import show, show_some, suggestion
from rarefit.data.inputs import name_not_offered, read_ordinal
from rarefit.data.observations import Observations
from rarefit.formula.reading import read_formula
from rarefit.formula.table import Column, Table


def read_ordinal_formula(
    formula: str, data: Any, scope: Mapping[str, Any], *, levels: Any = None, not_offered: Any = None, **options: Any
) -> Observations:
    """Validate the arguments of `rarefit.formula.ordinal`. ``scope`` holds the caller's variables."""
    levels = list(levels) if isinstance(levels, Iterator) else levels
    keys = name_not_offered(not_offered)
    masks = {key: _find_rows(not_offered[level], Table(data), key) for level, key in keys.items()}

    def read_arrays(outcome: Column, X: Any, *, intercept: bool, **arguments: Any) -> Observations:
        if not intercept:
            raise ValueError(
                "An ordinal model's thresholds take the place of the intercept, so it cannot be removed. Leave "
                f"'0 +' or '- 1' out of {show(formula)}."
            )
        if (name := arguments["outcome_name"]).startswith("C("):
            raise ValueError(f"The outcome cannot be written {name!r}. Name its column, and give the order in levels=.")
        kept = {level: arguments.pop(key) for level, key in keys.items()}
        declared = outcome.categories, outcome.ordered
        return read_ordinal(outcome.values, X, levels=levels, declared=declared, not_offered=kept, **arguments)

    return read_formula(formula, data, scope, read_arrays, levels, **options, **masks)


def _find_rows(rows: Any, table: Table, what: str) -> Any:
    """A mask over the data, with None where a column that decides it is missing."""
    if not isinstance(rows, Mapping):
        return table[rows] if isinstance(rows, str) else rows
    if not rows:
        raise ValueError(f"{what} names no column. Write it as {{'column': value}}.")
    columns, _ = table.read({str(name): table[str(name)] for name in rows}, {})
    matches, gaps = [], []
    for (name, column), given in zip(columns.items(), rows.values(), strict=True):
        gaps.append(column.find_missing())
        wanted = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        values = pd.Series(column.values)
        for value in wanted or [None]:
            if not values[~gaps[-1]].isin([value]).any() and value not in (column.categories or ()):
                known = list(values[~gaps[-1]].unique())
                raise ValueError(
                    f"{what} asks for the rows in which {name!r} is {show(value)}, but there are none."
                    f"{suggestion(str(value), map(str, known[:1000]))} Its values are {show_some(known)}."
                )
        matches.append(values.isin(wanted).to_numpy())
    return np.where(np.any(gaps, axis=0), np.array(None), np.all(matches, axis=0))
