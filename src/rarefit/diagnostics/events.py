"""How many events there are, and how they lie."""

from dataclasses import dataclass

import numpy as np

from rarefit._messages import counted
from rarefit.models.model import Model


@dataclass(frozen=True, slots=True)
class EventPattern:
    """Counts of events; those of clusters are None without groups."""

    n_events: int
    n_trials: int
    n_clusters: int | None
    n_clusters_with_events: int | None

    def __str__(self) -> str:
        overall = f"{counted(self.n_events, 'event')} in {counted(self.n_trials, 'trial')}"
        if self.n_clusters is None:
            return overall
        return f"{overall}; {self.n_clusters_with_events:,} of {self.n_clusters:,} clusters have events"


def event_pattern(model: Model) -> EventPattern:
    data = model.data
    events = data.y if data.weights is None else data.y * data.weights
    if data.groups is None:
        return EventPattern(int(events.sum()), model.n_trials, None, None)
    with_events = int(np.count_nonzero(np.bincount(data.groups.codes, events)))
    return EventPattern(int(events.sum()), model.n_trials, model.design.n_clusters, with_events)
