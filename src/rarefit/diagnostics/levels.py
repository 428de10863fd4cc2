"""Counts of an ordinal outcome's levels: overall, by predictor and by cluster."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit._types import Floats, Indices
from rarefit.diagnostics.findings import Finding
from rarefit.diagnostics.scale_findings import contradicting_rows, scale_findings
from rarefit.models.model import Model
from rarefit.models.observations import Factor, Observations
from rarefit.models.ordinal import OrdinalModel
from rarefit.reporting.report import Report, Reportable, Table, number

_MAX_VALUES = 6  # A numeric predictor with more distinct values is cut at its quartiles.
_MAX_SHOWN = 20


@dataclass(frozen=True, slots=True, eq=False)
class CountTable:
    """Weighted counts, with a row for each subgroup in ``labels`` and a column for each declared level.

    Attributes
    ----------
    offered : ndarray
        The observations for which the level was on offer.
    contradictions : ndarray
        The observations that have the level although it was not.
    """

    name: str
    labels: tuple[Hashable, ...]
    counts: NDArray[np.int64]
    offered: NDArray[np.int64]
    contradictions: NDArray[np.int64]

    @property
    def information(self) -> Floats:
        """n p (1 - p) at each split of the scale, where p is the subgroup's share at or below it."""
        cumulative = self.counts.cumsum(axis=1, dtype=np.float64)
        below, total = cumulative[:, :-1], cumulative[:, -1:]
        return np.asarray(below * (total - below) / total)

    @property
    def structural_zeros(self) -> NDArray[np.bool]:
        """The empty cells whose level was on offer to nobody in the subgroup."""
        return np.asarray((self.counts == 0) & (self.offered == 0))

    @property
    def sampling_zeros(self) -> NDArray[np.bool]:
        """The other empty cells."""
        return np.asarray((self.counts == 0) & (self.offered > 0))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class LevelCounts(Reportable):
    """How an ordinal outcome's observations lie on its declared scale.

    Attributes
    ----------
    by_cluster : CountTable or None
        None without groups.
    contradicting_rows : mapping
        For each level in ``not_offered``, the positions in the data of the rows that have it nonetheless.
    """

    levels: tuple[Hashable, ...]
    overall: CountTable
    by_predictor: Mapping[str, CountTable]
    by_cluster: CountTable | None
    contradicting_rows: Mapping[Hashable, Indices]
    findings: tuple[Finding, ...]

    @property
    def counts(self) -> NDArray[np.int64]:
        """The observations at each level."""
        return np.asarray(self.overall.counts[0])

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits between neighbouring levels."""
        return tuple(f"{low}|{high}" for low, high in pairwise(self.levels))

    @property
    def information(self) -> Floats:
        """n p (1 - p) at each split, where p is the share at or below it."""
        return np.asarray(self.overall.information[0])

    def report(self) -> Report:
        counts, information = [("All", *_cells(self.overall, 0))], [("All", *map(number, self.information))]
        notes = [str(finding) for finding in self.findings]
        for table in filter(None, [*self.by_predictor.values(), self.by_cluster]):
            for i, (label, values) in enumerate(zip(table.labels[:_MAX_SHOWN], table.information, strict=False)):
                counts.append((f"{table.name}: {_text(label)}", *_cells(table, i)))
                information.append((f"{table.name}: {_text(label)}", *map(number, values)))
            if len(table.labels) > _MAX_SHOWN:
                home = "by_cluster" if table is self.by_cluster else "by_predictor"
                notes.append(f"Of {len(table.labels):,} rows for {table.name}, {_MAX_SHOWN} are shown; see .{home}.")
        if (clusters := self.by_cluster) is not None:
            spread = np.count_nonzero(clusters.counts, axis=0)
            counts.append((f"Clusters with the level, of {len(clusters.labels):,}", *(f"{n:,}" for n in spread)))
        if self.contradicting_rows:
            notes.append("A dash is a structural zero, 0 is a sampling zero, and ! marks a contradiction.")
        tables = [
            Table(("", *map(str, self.levels)), counts, "Observations"),
            Table(("", *self.splits), information, "Information n p (1 - p) at each split"),
        ]
        return Report(f"Levels of {self.overall.name}", (), tables, notes)


def _text(label: Hashable) -> str:
    return ":".join(map(str, label)) if isinstance(label, tuple) else str(label)


def _cells(table: CountTable, i: int) -> list[str]:
    cells = zip(table.counts[i], table.offered[i], table.contradictions[i], strict=True)
    return [f"{count:,}{'!' if wrong else ''}" if count or offered else "-" for count, offered, wrong in cells]


def level_counts(model: Model) -> LevelCounts:
    if not isinstance(model, OrdinalModel):
        raise ValueError(f"level_counts() is for ordinal fits, not a {model.title}. summary() counts its events.")
    data, scale = model.data, model.data.scale
    assert scale is not None
    overall = _tabulate(model, Factor(data.outcome_name, np.zeros(len(data.y), np.intp), ("All",)))
    by_predictor = {factor.name: _tabulate(model, factor) for factor in _subgroups(data, model.row_sizes)}
    return LevelCounts(
        scale.levels,
        overall,
        by_predictor,
        None if data.groups is None else _tabulate(model, data.groups),
        {scale.levels[k]: contradicting_rows(model, k, absent) for k, absent in scale.not_offered.items()},
        (*scale_findings(model), *_sampling_zeros(by_predictor, scale.levels, overall)),
    )


def _tabulate(model: OrdinalModel, factor: Factor) -> CountTable:
    data, sizes, height, width = model.data, model.row_sizes, len(factor.labels), model.n_thresholds + 1
    assert data.scale is not None
    counts = np.bincount(factor.codes * width + data.y.astype(np.intp), sizes, height * width).reshape(height, width)
    totals = counts.sum(axis=1)
    offered, contradictions = np.repeat(totals[:, None], width, axis=1), np.zeros_like(counts)
    for k, absent in data.scale.not_offered.items():
        offered[:, k] -= np.bincount(factor.codes, sizes * absent, height)
        contradictions[:, k] = np.bincount(factor.codes, sizes * (absent & (data.y == k)), height)
    used = np.flatnonzero(totals)
    labels = factor.labels.tolist() if isinstance(factor.labels, np.ndarray) else factor.labels
    arrays = (array[used].astype(np.int64) for array in (counts, offered, contradictions))
    return CountTable(factor.name, tuple(labels[i] for i in used), *arrays)


def _subgroups(data: Observations, sizes: Floats) -> Iterator[Factor]:
    """Each factor, each interaction of factors, and each other column."""
    yield from data.factors.values()
    for term, columns in data.terms.items():
        if term in data.factors:
            continue
        if all(part in data.factors for part in term.split(":")):
            yield _crossed(term, [data.factors[part] for part in term.split(":")])
        else:
            yield from (_binned(data.names[j], data.X[:, j], sizes) for j in columns)


def _crossed(name: str, factors: Sequence[Factor]) -> Factor:
    cells, codes = np.unique(np.column_stack([factor.codes for factor in factors]), axis=0, return_inverse=True)
    labels = tuple(tuple(factor.labels[i] for factor, i in zip(factors, cell, strict=True)) for cell in cells)
    return Factor(name, codes.ravel(), labels)


def _binned(name: str, column: Floats, sizes: Floats) -> Factor:
    """The column's values if they are few, and otherwise the ranges between its quartiles."""
    values, codes = np.unique(column[sizes > 0], return_inverse=True)
    if len(values) <= _MAX_VALUES:
        ends = np.arange(len(values))
        labels: list[Hashable] = [int(value) if value.is_integer() else value for value in values.tolist()]
    else:
        cumulative = np.bincount(codes, sizes[sizes > 0]).cumsum()
        quartiles = np.searchsorted(cumulative, cumulative[-1] * np.array([0.25, 0.5, 0.75]))
        # Where ties put a quartile at the largest value, that value gets a bin of its own.
        ends = np.union1d(np.minimum(quartiles, len(values) - 2), [len(values) - 1])
        bounds = list(zip(values[np.r_[0, ends[:-1] + 1]], values[ends], strict=True))
        digits = next(d for d in range(4, 18) if all(f"{a[1]:.{d}g}" != f"{b[0]:.{d}g}" for a, b in pairwise(bounds)))
        labels = [" to ".join(dict.fromkeys(number(value, digits) for value in pair)) for pair in bounds]
    return Factor(name, np.searchsorted(values[ends[:-1]], column), tuple(labels))


def _sampling_zeros(tables: Mapping[str, CountTable], levels: Sequence[Hashable], overall: CountTable) -> list[Finding]:
    """Levels that are empty overall have their own finding."""
    seen = overall.counts[0] > 0
    cells = [(table, i, k) for table in tables.values() for i, k in np.argwhere(table.sampling_zeros & seen).tolist()]
    if not cells:
        return []
    listed = "; ".join(
        f"no {show(levels[k])} where {table.name} is {_text(table.labels[i])}" for table, i, k in cells[:5]
    )
    evidence = f"By predictor, {counted(len(cells), 'sampling zero')}: {listed}{'; ...' if len(cells) > 5 else '.'}"
    next_step = "Probabilities there rest on the common slopes; if a level was not on offer, declare not_offered=."
    return [Finding("sampling_zeros", evidence, next_step)]
