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
from rarefit.prediction.rows import Covariates

_SHOWN = 10
_MOST_COVARIATES = 6  # More would wrap the printed lines.


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Reportable):
    """Each row's ``probability`` and its confidence limits. ``numpy.asarray`` gives the probabilities.

    For an ordinal outcome the arrays have a column for each of ``levels``.

    Attributes
    ----------
    title, confidence_level

    Notes
    -----
    Printing shows up to six covariates, preferring those that vary. In the frame, one whose name is taken gets an
    underscore, as in ``low_``, and an ordinal outcome has a line for each row and level.

    **Intervals** for the population use the delta method on the link's scale, with the error of every variance. A
    typical cluster's are Wald's. A fitted cluster's are posterior quantiles, widened by the estimates' error. If tau is
    estimated as 0, the three kinds agree and take it as known.

    **Under separation**, rows at 0, 1 or NaN get profile limits. Each distinct row costs a profile, so they are
    computed when first read. With groups they are on the wide side: they also span each standard deviation's profile
    interval or, for a cluster, its posterior quantiles.

    **At infinite tau**, a typical probability is 0, 1 or NaN, and the other kinds are those of the limiting model. In
    its own cluster a fitted row has its outcome for certain, and the interval is 0 to 1, except in rows that an
    infinite slope does not reach. With several random effects, an infinite standard deviation is computed as 50, so
    probabilities are near the limit but not at it.

    **An empty ordinal level** has probability 0 and a positive upper limit; Firth's penalty gives it a positive
    probability, except inside a cumulative scale. The limits of a 0, 1 or NaN are its range as each threshold less the
    linear predictor runs through its own interval. They are the profile limits at either end of a cumulative scale and
    at the bottom of a continuation one; elsewhere they can be twice as wide or more. If empty levels are the only cause
    and the fit has over 250 distinct rows, one profile at the mean predictors serves every row, widened by the slopes'
    Wald error.

    **Nominal slopes** can put cumulative thresholds out of order in a new row. Its probabilities are then NaN, with an
    `UndefinedTestWarning`. Where one subgroup lacks an interior level, its upper limit can be several times the
    profile's.
    """

    _column: ClassVar[str] = "probability"

    title: str
    _values: Floats
    confidence_level: float
    _find_limits: Callable[..., Floats]
    _index: Any
    _covariates: Covariates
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
        """The predictions, low, high and each row's covariates, with the rows' index if they had one."""
        return data_frame(self._frame_columns(1), index=self._index).infer_objects()

    def _frame_columns(self, n_levels: int) -> dict[str, NDArray[Any]]:
        columns: dict[str, NDArray[Any]] = {name: values.ravel() for name, values in self._columns().items()}
        for name, values in self._covariates.items():
            free = name
            while free in columns:
                free += "_"
            columns[free] = values.repeat(n_levels)
        return columns

    def _described(self, shown: Sequence[int]) -> tuple[list[str], list[list[str]]]:
        """The header and cells that identify these rows. Of many covariates, those that vary come first."""
        cells = {name: [_cell(values[i]) for i in shown] for name, values in self._covariates.items()}
        chosen = sorted(cells, key=lambda name: len(set(cells[name])) < 2)[:_MOST_COVARIATES]
        names = [name for name in cells if name in chosen]
        return ["row", *names], [
            [str(self._labels[i]), *(cells[name][k] for name in names)] for k, i in enumerate(shown)
        ]

    def report(self) -> Report:
        notes = []
        try:
            table = self._table(True)
        except TooManyProfilesError as error:
            table, notes = self._table(False), [str(error)]
        if len(self._covariates) > _MOST_COVARIATES:
            notes.append(f"to_frame() has all {len(self._covariates):,} covariates.")
        return Report(self.title, [("Intervals", f"{100 * self.confidence_level:g}%")], [table], notes + self._notes())

    def _notes(self) -> list[str]:
        return ["A dash marks a prediction that the fit does not determine."] * bool(np.isnan(self._values).any())

    def _table(self, with_limits: bool) -> Table:
        columns = self._columns() if with_limits else {self._column: self._values}
        return _table(*self._described(_shown(len(self), _SHOWN)), columns)

    @property
    def _labels(self) -> Any:
        return range(len(self)) if self._index is None else self._index


@dataclass(frozen=True, eq=False, repr=False)
class LevelPrediction(Prediction):
    """A `rarefit.Prediction` for an ordinal outcome, whose arrays have a column for each of ``levels``."""

    levels: tuple[Hashable, ...]

    def to_frame(self) -> DataFrame:
        """Columns probability, low, high and the covariates, indexed by row and level."""
        pandas = require("pandas", "formula")
        rows = pandas.RangeIndex(len(self), name="row") if self._index is None else self._index
        frame = data_frame(self._frame_columns(len(self.levels)), index=rows.repeat(len(self.levels))).infer_objects()
        codes = np.tile(np.arange(len(self.levels)), len(self))
        levels = pandas.Categorical.from_codes(codes, pandas.Index(self.levels, tupleize_cols=False), ordered=True)
        return frame.set_index(pandas.CategoricalIndex(levels, name="level"), append=True)

    def _table(self, with_limits: bool) -> Table:
        n, each_end = len(self), max(2 * _SHOWN // len(self.levels), 1)
        shown = _shown(n, each_end)
        columns = {"probability": self.probability[shown]}
        if with_limits:
            columns["low"], columns["high"] = self._find_limits(np.array(shown, np.intp)).mT
        header, labels = self._described(shown)
        rows = [
            [*([""] * len(own) if k else own), str(level), *(number(values[i, k]) for values in columns.values())]
            for i, own in enumerate(labels)
            for k, level in enumerate(self.levels)
        ]
        if len(shown) < n:
            rows.insert(each_end * len(self.levels), ["..."] * len(rows[0]))
        return Table([*header, "level", *columns], rows)


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects(Reportable):
    """The posterior mean, standard deviation and central interval of one ``effect`` in each of ``labels``.

    ``name`` is that of the grouping, and ``effect`` is "Intercept" or a slope's name.

    Attributes
    ----------
    sd, low, high, confidence_level

    Notes
    -----
    With several effects, the quantiles are saddlepoint approximations.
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
        labels = [[str(self.labels[i])] for i in _shown(len(self), _SHOWN)]
        return Report(title, facts, [_table([self.name], labels, self._columns())])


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


def _cell(value: object) -> str:
    return number(float(value), 7) if isinstance(value, float | np.floating) else str(value)


def _table(header: list[str], labels: list[list[str]], columns: Mapping[str, Floats]) -> Table:
    """``labels`` has the leading cells of each row that is shown."""
    n = len(next(iter(columns.values())))
    pairs = zip(labels, _shown(n, _SHOWN), strict=True)
    rows = [[*own, *(number(column[i]) for column in columns.values())] for own, i in pairs]
    if len(rows) < n:
        rows.insert(_SHOWN, ["..."] * len(rows[0]))
    return Table([*header, *columns], rows)
