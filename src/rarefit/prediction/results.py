"""Predictions and random effects, as users receive them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rarefit._optional import require
from rarefit._types import Floats, frozen
from rarefit.prediction.limits import TooManyProfilesError
from rarefit.reporting.report import Report, Reportable, Table, number

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import DTypeLike, NDArray

_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Reportable):
    """A probability and its confidence limits for each row. ``numpy.asarray`` gives the probabilities."""

    title: str
    probability: Floats
    confidence_level: float
    _find_limits: Callable[[], Floats]
    _index: Any

    @cached_property
    def _limits(self) -> Floats:
        return frozen(self._find_limits())

    @property
    def low(self) -> Floats:
        """The lower limits."""
        return cast(Floats, self._limits[0])

    @property
    def high(self) -> Floats:
        """The upper limits."""
        return cast(Floats, self._limits[1])

    def __len__(self) -> int:
        return len(self.probability)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.probability, dtype=dtype, copy=copy)

    def _columns(self) -> dict[str, Floats]:
        return {"probability": self.probability, "low": self.low, "high": self.high}

    def to_frame(self) -> pd.DataFrame:
        """Columns probability, low and high, with the index of ``new`` if it had one."""
        return cast("pd.DataFrame", require("pandas", "formula").DataFrame(self._columns(), index=self._index))

    def report(self) -> Report:
        notes = []
        try:
            columns = self._columns()
        except TooManyProfilesError as error:
            columns, notes = {"probability": self.probability}, [str(error)]
        if np.isnan(self.probability).any():
            notes.append("A dash marks a probability that the fit does not determine.")
        table = _table("row", range(len(self)) if self._index is None else self._index, columns)
        return Report(self.title, [("Intervals", f"{100 * self.confidence_level:g}%")], [table], notes)


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Reportable):
    """The posterior mean, standard deviation and central interval of the random intercept of each of ``labels``."""

    name: str
    labels: tuple[Hashable, ...]
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats
    confidence_level: float

    def __len__(self) -> int:
        return len(self.labels)

    def _columns(self) -> dict[str, Floats]:
        return {"mean": self.mean, "sd": self.sd, "low": self.low, "high": self.high}

    def to_frame(self) -> pd.DataFrame:
        """Columns mean, sd, low and high, indexed by cluster label."""
        pandas = require("pandas", "formula")
        index = pandas.Index(list(self.labels), name=self.name, tupleize_cols=False)
        return cast("pd.DataFrame", pandas.DataFrame(self._columns(), index=index))

    def report(self) -> Report:
        facts = [("Intervals", f"{100 * self.confidence_level:g}%, given the estimates")]
        return Report("Random intercepts", facts, [_table(self.name, self.labels, self._columns())])


def _table(name: str, labels: Sequence[Hashable], columns: Mapping[str, Floats]) -> Table:
    n = len(labels)
    shown = range(n) if n <= 2 * _SHOWN else [*range(_SHOWN), *range(n - _SHOWN, n)]
    rows = [[str(labels[i]), *(number(column[i]) for column in columns.values())] for i in shown]
    if len(rows) < n:
        rows.insert(_SHOWN, ["..."] * (len(columns) + 1))
    return Table([name, *columns], rows)
