"""Predictions and random effects, as users receive them."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from rarefit._lazy import cached_property
from rarefit._messages import show, show_some
from rarefit._optional import require
from rarefit._types import Floats, frozen
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.prediction.bounds import TooManyProfilesError

_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Reportable):
    """Each row's ``probability`` and its confidence limits. ``numpy.asarray`` gives the probabilities.

    For an ordinal outcome the arrays have a column for each of ``levels``.
    """

    _column: ClassVar[str] = "probability"

    title: str
    _values: Floats
    confidence_level: float
    _find_limits: Callable[..., Floats]
    _index: Any
    _of_event: str  # Such as " of state = relapsed".

    @property
    def probability(self) -> Floats:
        """0 or 1 where separation forces that, and NaN where it leaves them open."""
        return self._values

    @cached_property
    def _limits(self) -> Floats:
        return frozen(self._find_limits().mT.reshape(2, *self._values.shape))

    @property
    def low(self) -> Floats:
        """The lower limits."""
        return cast(Floats, self._limits[0])

    @property
    def high(self) -> Floats:
        """The upper limits."""
        return cast(Floats, self._limits[1])

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._values, dtype=dtype, copy=copy)

    def _columns(self) -> dict[str, Floats]:
        return {self._column: self._values, "low": self.low, "high": self.high}

    def to_frame(self) -> DataFrame:
        """The predictions, and columns low and high, with the index of the predicted rows if they had one."""
        return data_frame(self._columns(), index=self._index)

    def report(self) -> Report:
        notes = []
        try:
            table = self._table(True)
        except TooManyProfilesError as error:
            table, notes = self._table(False), [str(error)]
        return Report(self.title, [("Intervals", f"{100 * self.confidence_level:g}%")], [table], notes + self._notes())

    def _notes(self) -> list[str]:
        return ["A dash marks a prediction that the fit does not determine."] * bool(np.isnan(self._values).any())

    def _table(self, with_limits: bool) -> Table:
        return _table("row", self._labels, self._columns() if with_limits else {self._column: self._values})

    @property
    def _labels(self) -> Any:
        return range(len(self)) if self._index is None else self._index


@dataclass(frozen=True, eq=False, repr=False)
class LevelPrediction(Prediction):
    """For an ordinal outcome: the arrays have a column for each of ``levels``."""

    levels: tuple[Hashable, ...]

    def to_frame(self) -> DataFrame:
        """Columns probability, low and high, indexed by row and level. ``unstack()`` gives a column for each level."""
        pandas = require("pandas", "formula")
        columns = {name: values.ravel() for name, values in self._columns().items()}
        rows = pandas.RangeIndex(len(self), name="row") if self._index is None else self._index
        frame = data_frame(columns, index=rows.repeat(len(self.levels)))
        codes = np.tile(np.arange(len(self.levels)), len(self))
        levels = pandas.Categorical.from_codes(codes, pandas.Index(self.levels, tupleize_cols=False), ordered=True)
        return frame.set_index(pandas.CategoricalIndex(levels, name="level"), append=True)

    def _table(self, with_limits: bool) -> Table:
        n, each_end = len(self), max(2 * _SHOWN // len(self.levels), 1)
        shown = _shown(n, each_end)
        columns = {"probability": self.probability[shown]}
        if with_limits:
            columns["low"], columns["high"] = self._find_limits(np.array(shown, np.intp)).mT
        rows = [
            ["" if k else str(self._labels[row]), str(level), *(number(values[i, k]) for values in columns.values())]
            for i, row in enumerate(shown)
            for k, level in enumerate(self.levels)
        ]
        if len(shown) < n:
            rows.insert(each_end * len(self.levels), ["..."] * (len(columns) + 2))
        return Table(["row", "level", *columns], rows)


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Reportable):
    """The posterior mean, standard deviation and central interval of one ``effect`` in each of ``labels``.

    ``name`` is that of the grouping, and ``effect`` is "Intercept" or a slope's name.
    """

    name: str
    labels: tuple[Hashable, ...]
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats
    confidence_level: float
    _outcome: str
    effect: str
    _with_coefficient: bool

    def __len__(self) -> int:
        return len(self.labels)

    def _columns(self) -> dict[str, Floats]:
        return {"mean": self.mean, "sd": self.sd, "low": self.low, "high": self.high}

    def to_frame(self) -> DataFrame:
        """Columns mean, sd, low and high, indexed by cluster label."""
        index = require("pandas", "formula").Index(list(self.labels), name=self.name, tupleize_cols=False)
        return data_frame(self._columns(), index=index)

    def report(self) -> Report:
        basis = "with the estimates' error" if self._with_coefficient else "given the estimates"
        facts = [("Outcome", self._outcome), ("Intervals", f"{100 * self.confidence_level:g}%, {basis}")]
        title = "Random intercepts" if self.effect == "Intercept" else f"Random slopes of {self.effect}"
        title = f"Coefficient of {self.effect} in each cluster" if self._with_coefficient else title
        return Report(title, facts, [_table(self.name, self.labels, self._columns())])


class RandomEffectsByTerm(Reportable, Mapping[str, RandomEffects]):
    """Several `RandomEffects`, under the names inside those of ``Fit.sd``, such as "site" and "time | site"."""

    def __init__(self, parts: Sequence[RandomEffects]) -> None:
        self._parts = {f"{each.effect} | " * (each.effect != "Intercept") + each.name: each for each in parts}

    def __getitem__(self, name: str) -> RandomEffects:
        if name not in self._parts:
            raise KeyError(f"There is no random effect {show(name)}. Choose from {show_some(self._parts)}.")
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def to_frame(self) -> DataFrame:
        """A line for each effect in each cluster, with columns grouping, effect, label, mean, sd, low and high."""
        rows = [
            (each.name, each.effect, *row)
            for each in self.values()
            for row in zip(each.labels, *each._columns().values(), strict=True)
        ]
        return data_frame(rows, columns=["grouping", "effect", "label", "mean", "sd", "low", "high"])

    def report(self) -> Report:
        reports = [each.report() for each in self.values()]
        tables = [replace(each.tables[0], caption=each.title) for each in reports]
        return Report("Random effects", reports[0].facts, tables)


def _shown(n: int, each_end: int) -> list[int]:
    return list(range(n)) if n <= 2 * each_end else [*range(each_end), *range(n - each_end, n)]


def _table(name: str, labels: Sequence[Hashable], columns: Mapping[str, Floats]) -> Table:
    n = len(labels)
    rows = [[str(labels[i]), *(number(column[i]) for column in columns.values())] for i in _shown(n, _SHOWN)]
    if len(rows) < n:
        rows.insert(_SHOWN, ["..."] * (len(columns) + 1))
    return Table([name, *columns], rows)
