"""Whether the outcome's rarer values are few, or crowded into few clusters."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit.common.findings import Finding
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.counts import CountTable

_FEW_EVENTS = 20
_EVENTS_PER_SLOPE = 5
_FEW_CLUSTERS = 10
_CALIBRATE = "Large-sample p-values may mislead: use fit.test(), and see their error rates with fit.calibration()."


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


def _rarer(data: Observations, table: CountTable) -> tuple[NDArray[np.int64], str]:
    commonest = int(table.counts.sum(axis=0).argmax())
    if data.scale is None:
        name = ("events", "non-events")[commonest]
    else:
        name = f"outcomes other than {show(data.scale.levels[commonest])}"
    return table.other_than(commonest), name


def _effective_number(counts: NDArray[np.int64]) -> float:
    return float(1 / np.square(counts / counts.sum()).sum())


def concentration(data: Observations, clusters: CountTable) -> Concentration | None:
    counts, name = _rarer(data, clusters)
    if not counts.any():
        return None
    top = int(counts.argmax())
    share = float(counts[top] / counts.sum())
    return Concentration(name, int(np.count_nonzero(counts)), _effective_number(counts), clusters.labels[top], share)


def count_findings(data: Observations, overall: CountTable, min_count: int) -> list[Finding]:
    findings, ((count,), name) = [], _rarer(data, overall)
    if 0 < count < max(_FEW_EVENTS, _EVENTS_PER_SLOPE * len(data.names)):
        slopes = f", for {counted(len(data.names), 'slope')}" if data.names else ""
        evidence = f"The {name} in {data.outcome_name!r} number only {count:,} of {overall.totals[0]:,}{slopes}."
        findings.append(Finding("few_events", evidence, _CALIBRATE))
    if data.scale is not None and count:
        pairs = zip(data.scale.levels, overall.counts[0].tolist(), strict=True)
        if rare := [f"{show(level)} ({n})" for level, n in pairs if 0 < n < min_count]:
            evidence = f"Few observations of {data.outcome_name!r} have the level {', '.join(rare)}."
            next_step = "The thresholds beside it are imprecise. Keep it, unless the subject itself justifies a merge."
            findings.append(Finding("rare_level", evidence, next_step))
    return findings


def cluster_findings(clusters: CountTable, spread: Concentration | None) -> list[Finding]:
    findings, n = [], len(clusters.labels)
    if n < _FEW_CLUSTERS:
        evidence = f"{clusters.name!r} has only {n} clusters, which say little about tau."
        findings.append(Finding("few_clusters", evidence, _CALIBRATE))
    # Unequal sizes alone would put more events into the larger clusters.
    if spread and spread.effective_clusters < min(_FEW_CLUSTERS, _effective_number(clusters.totals) / 2):
        evidence = (
            f"The {spread.outcome} lie in {spread.n_clusters:,} of the {n:,} clusters of {clusters.name!r}, and count "
            f"as {spread.effective_clusters:.1f} equal ones; cluster {show(spread.largest)} has "
            f"{spread.largest_share:.0%} of them."
        )
        next_step = "Report that with the total, use fit.test(), and see what each contributes with fit.influence()."
        findings.append(Finding("concentrated_events", evidence, next_step))
    return findings
