"""Whether the outcome's rarer values are few, or crowded into few clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit.common.findings import Finding
from rarefit.data.observations import Observations
from rarefit.data.strata import set_totals
from rarefit.diagnostics.checks.counts import CountTable
from rarefit.models.families.base import Family

# Rules of thumb for where chi-square starts to mislead.
_FEW_EVENTS, _EVENTS_PER_SLOPE, _FEW_CLUSTERS = 20, 5, 10
_CALIBRATE = "Large-sample p-values may mislead: report those of summary(); fit.calibration() shows by how much."


@dataclass(frozen=True, slots=True)
class Concentration:
    """How the rarer outcome lies over the clusters; on an ordinal scale, everything but the commonest level.

    Attributes
    ----------
    outcome : str
        What is counted, such as "events".
    n_clusters : int
        The clusters that have any.
    effective_clusters : float
        (sum of counts)^2 / (sum of squared counts): the number of clusters, were their counts equal.
    largest, largest_share
        The label of the cluster with the most, and its share of them.
    """

    outcome: str
    n_clusters: int
    effective_clusters: float
    largest: object
    largest_share: float


def _commonest(family: Family) -> tuple[int, str]:
    """Its position among the levels, and the name of all the others."""
    level = int(np.argmax(family.level_counts))
    return level, family.name_others(level, "outcomes other than")


def _effective_number(counts: NDArray[np.int64]) -> float:
    return float(1 / np.square(counts / counts.sum()).sum())


def concentration(family: Family, clusters: CountTable) -> Concentration | None:
    level, name = _commonest(family)
    if not (counts := clusters.other_than(level)).any():
        return None
    top = int(counts.argmax())
    share = float(counts[top] / counts.sum())
    return Concentration(name, int(np.count_nonzero(counts)), _effective_number(counts), clusters.labels[top], share)


def count_findings(family: Family, data: Observations, min_count: int) -> list[Finding]:
    findings, name, count = [], _commonest(family)[1], family.n_trials - max(family.level_counts)
    if data.strata is not None:
        events, trials = set_totals(data, data.strata)
        name, count = "sets' rarer outcomes", int(np.minimum(events, trials - events).sum())
    n_slopes = len(data.names) + data.n_nominal * (family.n_thresholds - 1)
    if 0 < count < max(_FEW_EVENTS, _EVENTS_PER_SLOPE * n_slopes):
        slopes = f", for {counted(n_slopes, 'slope')}" if n_slopes else ""
        evidence = f"The {name} in {data.outcome_name!r} number only {count:,} of {family.n_trials:,}{slopes}."
        findings.append(Finding("few_events", evidence, _CALIBRATE))
    if data.scale is not None and count:
        pairs = zip(family.levels, family.level_counts, strict=True)
        if rare := [f"{show(level)} ({n})" for level, n in pairs if 0 < n < min_count]:
            evidence = f"Few observations of {data.outcome_name!r} have the level {', '.join(rare)}."
            next_step = "The thresholds beside it are imprecise. Keep it, unless the subject itself justifies a merge."
            findings.append(Finding("rare_level", evidence, next_step))
    return findings


def cluster_findings(clusters: CountTable, spread: Concentration | None) -> list[Finding]:
    findings, n = [], len(clusters.labels)
    if n < _FEW_CLUSTERS:
        evidence = f"{clusters.name!r} has only {n} clusters, which say little about how clusters vary."
        findings.append(Finding("few_clusters", evidence, _CALIBRATE))
    # Unequal sizes alone would put more events into the larger clusters.
    if spread and spread.effective_clusters < min(_FEW_CLUSTERS, _effective_number(clusters.totals) / 2):
        evidence = (
            f"The {spread.outcome} lie in {spread.n_clusters:,} of the {n:,} clusters of {clusters.name!r}, and count "
            f"as {spread.effective_clusters:.1f} equal ones; cluster {show(spread.largest)} has "
            f"{spread.largest_share:.0%} of them."
        )
        next_step = "Report that with the total, and see what each contributes with fit.influence()."
        findings.append(Finding("concentrated_events", evidence, next_step))
    return findings
