"""How many events there are, or observations at each level, and how they lie."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rarefit._messages import counted
from rarefit.common.report import name_outcome
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.counts import CountTable, tabulate, tabulate_all
from rarefit.models.model import Model


@dataclass(frozen=True, slots=True)
class EventPattern:
    """Counts of events; those of clusters are None without groups. ``event`` is such as "state = relapsed", or None."""

    label: ClassVar[str] = "Events"

    n_events: int
    n_trials: int
    n_clusters: int | None
    n_clusters_with_events: int | None
    event: str | None = None

    def __str__(self) -> str:
        named = "" if self.event is None else f" ({self.event})"
        overall = f"{counted(self.n_events, 'event')}{named} in {counted(self.n_trials, 'trial')}"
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


def pattern_of(data: Observations, overall: CountTable, clusters: CountTable | None) -> EventPattern | LevelPattern:
    counts, n_clusters = overall.counts[0].tolist(), None if clusters is None else len(clusters.labels)
    if data.scale is None:
        with_events = None if clusters is None else int(np.count_nonzero(clusters.counts[:, 1]))
        event = None if data.event is None else name_outcome(data.outcome_name, data.event)
        return EventPattern(counts[1], sum(counts), n_clusters, with_events, event)
    that_vary = None if clusters is None else int(np.count_nonzero(np.count_nonzero(clusters.counts, axis=1) > 1))
    return LevelPattern(dict(zip(data.scale.levels, counts, strict=True)), n_clusters, that_vary)


def event_pattern(model: Model) -> EventPattern | LevelPattern:
    data = model.data
    return pattern_of(data, tabulate_all(data), None if data.groups is None else tabulate(data, data.groups))
