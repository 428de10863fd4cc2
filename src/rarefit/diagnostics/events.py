"""How many events there are, or observations at each level, and how they lie."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rarefit._messages import counted
from rarefit.models.model import Model
from rarefit.models.ordinal import OrdinalModel


@dataclass(frozen=True, slots=True)
class EventPattern:
    """Counts of events; those of clusters are None without groups."""

    label: ClassVar[str] = "Events"

    n_events: int
    n_trials: int
    n_clusters: int | None
    n_clusters_with_events: int | None

    def __str__(self) -> str:
        overall = f"{counted(self.n_events, 'event')} in {counted(self.n_trials, 'trial')}"
        if self.n_clusters is None:
            return overall
        return f"{overall}; {self.n_clusters_with_events:,} of {self.n_clusters:,} clusters have events"


@dataclass(frozen=True, slots=True)
class LevelPattern:
    """The observations at each declared level; the counts of clusters are None without groups."""

    label: ClassVar[str] = "Levels"

    counts: Mapping[Hashable, int]
    n_clusters: int | None
    n_clusters_that_vary: int | None

    def __str__(self) -> str:
        overall = " < ".join(f"{level} ({count:,})" for level, count in self.counts.items())
        if self.n_clusters is None:
            return overall
        return f"{overall}; {self.n_clusters_that_vary:,} of {self.n_clusters:,} clusters have more than one level"


def _level_pattern(model: OrdinalModel) -> LevelPattern:
    data = model.data
    assert data.scale is not None
    counts = dict(zip(data.scale.levels, model.level_counts.tolist(), strict=True))
    if data.groups is None:
        return LevelPattern(counts, None, None)
    cells = np.unique((data.groups.codes * len(counts) + data.y.astype(np.intp))[model.row_sizes > 0])
    return LevelPattern(counts, model.design.n_clusters, int(np.count_nonzero(np.bincount(cells // len(counts)) > 1)))


def event_pattern(model: Model) -> EventPattern | LevelPattern:
    if isinstance(model, OrdinalModel):
        return _level_pattern(model)
    data = model.data
    events = data.y if data.weights is None else data.y * data.weights
    if data.groups is None:
        return EventPattern(int(events.sum()), model.n_trials, None, None)
    with_events = int(np.count_nonzero(np.bincount(data.groups.codes, events)))
    return EventPattern(int(events.sum()), model.n_trials, model.design.n_clusters, with_events)
