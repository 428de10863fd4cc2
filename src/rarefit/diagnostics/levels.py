"""Counts of an ordinal outcome's levels: overall, by predictor and by cluster."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit._types import Floats, Indices
from rarefit.common.findings import Finding
from rarefit.common.report import Report, Reportable, Table, number
from rarefit.diagnostics.checks.counts import CountTable, label_text, tabulate, tabulate_all, tabulate_predictors
from rarefit.diagnostics.checks.scale_findings import contradicting_rows, scale_findings
from rarefit.models.model import Model

_MAX_SHOWN = 20  # Rows of each table, to fit a screen.


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class LevelCounts(Reportable):
    """How an ordinal outcome's observations lie on its declared scale.

    Attributes
    ----------
    by_cluster : CountTable or None
        None without groups.
    contradicting_rows : mapping
        For each level in ``not_offered``, the positions in the data of the rows that have it nonetheless.
    levels, overall, by_predictor, findings

    Notes
    -----
    Factors, their interactions and columns with up to six values are split by value, and other columns at their
    quartiles. Printing shows up to 20 rows of each table.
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
                counts.append((f"{table.name}: {label_text(label)}", *_cells(table, i)))
                information.append((f"{table.name}: {label_text(label)}", *map(number, values)))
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


def _cells(table: CountTable, i: int) -> list[str]:
    cells = zip(table.counts[i], table.offered[i], table.contradictions[i], strict=True)
    return [f"{count:,}{'!' if wrong else ''}" if count or offered else "-" for count, offered, wrong in cells]


def level_counts(model: Model) -> LevelCounts:
    data, scale, title = model.data, model.data.scale, model.family.title
    if scale is None:
        raise ValueError(f"level_counts() is for ordinal fits, not a {title}. summary() counts its events.")
    overall = tabulate_all(data)
    by_predictor = tabulate_predictors(data)
    return LevelCounts(
        scale.levels,
        overall,
        by_predictor,
        None if data.groups is None else tabulate(data, data.groups),
        {scale.levels[k]: contradicting_rows(model, k, absent) for k, absent in scale.not_offered.items()},
        (*scale_findings(model), *_sampling_zeros(by_predictor, scale.levels, overall)),
    )


def _sampling_zeros(tables: Mapping[str, CountTable], levels: Sequence[Hashable], overall: CountTable) -> list[Finding]:
    """Levels that are empty overall have their own finding."""
    seen = overall.counts[0] > 0
    cells = [(table, i, k) for table in tables.values() for i, k in np.argwhere(table.sampling_zeros & seen).tolist()]
    if not cells:
        return []
    listed = "; ".join(
        f"no {show(levels[k])} where {table.name} is {label_text(table.labels[i])}" for table, i, k in cells[:5]
    )
    evidence = f"By predictor, {counted(len(cells), 'sampling zero')}: {listed}{'; ...' if len(cells) > 5 else '.'}"
    next_step = "Probabilities there rest on the common slopes; if a level was not on offer, declare not_offered=."
    return [Finding("sampling_zeros", evidence, next_step)]
