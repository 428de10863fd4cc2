"""How many events there are, or observations at each level, and how they lie."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rarefit._messages import counted
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.counts import tabulate, tabulate_all


@dataclass(frozen=True, slots=True)
class EventPattern:
    """Counts of events; those of clusters are None without groups. ``event`` is such as "state = relapsed", or None.

    Attributes
    ----------
    n_events, n_trials, n_clusters, n_clusters_with_events
    """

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

    def sentence(self) -> str:
        counts = f"{counted(self.n_events, 'event')} in {counted(self.n_trials, 'observation')}"
        return _sentence(counts, self.n_clusters_with_events, self.n_clusters, "events")


@dataclass(frozen=True, slots=True)
class LevelPattern:
    """The observations at each declared level; the counts of clusters are None without groups.

    Attributes
    ----------
    n_clusters, n_clusters_that_vary
    """

    label: ClassVar[str] = "Levels"

    counts: Mapping[Hashable, int]
    n_clusters: int | None
    n_clusters_that_vary: int | None

    def __str__(self) -> str:
        overall = " < ".join(f"{level} ({count:,})" for level, count in self.counts.items())
        if self.n_clusters is None:
            return overall
        return f"{overall}; {self.n_clusters_that_vary:,} of {self.n_clusters:,} clusters have more than one level"

    def sentence(self) -> str:
        levels = ", ".join(f"{level} ({count:,})" for level, count in self.counts.items())
        counts = f"{counted(sum(self.counts.values()), 'observation')} at the levels, lowest first, {levels}"
        return _sentence(counts, self.n_clusters_that_vary, self.n_clusters, "more than one level")


def _sentence(counts: str, n_some: int | None, n_clusters: int | None, what: str) -> str:
    clusters = "" if n_clusters is None else f"; {n_some:,} of the {counted(n_clusters, 'cluster')} had {what}"
    return f"The data had {counts}{clusters}."


def describe_nesting(data: Observations) -> str:
    """Such as "12 of site, 40 of site:ward"; empty unless clusters are nested."""
    nested = data.groupings if data.groupings[1:] else ()
    return ", ".join(f"{np.count_nonzero(np.bincount(each.codes, data.sizes)):,} of {each.name}" for each in nested)


def event_pattern(data: Observations) -> EventPattern | LevelPattern:
    table = tabulate_all(data) if data.groups is None else tabulate(data, data.groups)
    counts, n_clusters = table.counts.sum(axis=0).tolist(), None if data.groups is None else len(table.labels)
    if data.scale is None:
        event = None if data.event is None else data.outcome_label
        with_events = n_clusters and int(np.count_nonzero(table.counts[:, 1]))
        return EventPattern(counts[1], sum(counts), n_clusters, with_events, event)
    that_vary = n_clusters and int(np.count_nonzero(np.count_nonzero(table.counts, axis=1) > 1))
    return LevelPattern(dict(zip(data.scale.levels, counts, strict=True)), n_clusters, that_vary)
