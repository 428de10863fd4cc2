"""How much the estimates and a test depend on single clusters."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some
from rarefit._optional import require
from rarefit._types import Floats, Indices, frozen
from rarefit.common.chi_square import ChiSquareTest, format_pvalue, read_fraction
from rarefit.common.findings import Finding
from rarefit.common.report import DataFrame, Report, Reportable, Table, data_frame, number
from rarefit.data.observations import Factor
from rarefit.diagnostics.deletion import Cluster, DeletionJob, distinct_clusters, status_of
from rarefit.inference.asymptotic import hypothesis_of, lr_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.estimation import Estimate
from rarefit.runtime.parallel import Workers, gather_blocks

_MOST_ROWS, _MOST_FINDINGS = 10, 5  # To fit a screen.
_RETESTED_SHIFT = 0.5  # In standard errors. A retest costs fits, and needs a gap in z of at least 0.8 to be reported.
_CHECK = "Check its data, and report the results with and without it. Do not drop it for its influence alone."
_STATUSES = {
    "ok": "",
    "tau_zero": "{} is 0",
    "empty_level": "a level of the outcome is empty",
    "tau_infinite": "{} is infinite",
    "separation": "the data are separated",
    "redundant": "a column is redundant",
    "too_few_clusters": "too few clusters are left to estimate {}",
    "not_converged": "the fit does not converge",
}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class ClusterInfluence(Reportable):
    """The fit without each outermost cluster, or matched set, in turn. Every array has a row for each of ``labels``.

    Attributes
    ----------
    params : ndarray of shape (clusters, len(names))
        Infinite or NaN as in a fit, and NaN for parameters that take part in a redundant column.
    shifts : ndarray of shape (clusters, len(names))
        ``params`` less ``full_params``, in standard errors of the full fit.
    tau : ndarray of shape (clusters,) or None
        None without an outermost random intercept.
    random : mapping of ndarray of shape (clusters,)
        Every standard deviation and correlation, by name. A single random intercept's is "tau".
    statistics, pvalues : ndarray of shape (clusters,)
        The likelihood-ratio test's; NaN without a hypothesis.
    status : tuple of str
        "ok", "tau_zero", "empty_level", "tau_infinite", "separation", "redundant", "too_few_clusters"
        or "not_converged". Here tau stands for any standard deviation.
    test : ChiSquareTest or None
        The likelihood-ratio test on all the data.
    influential : tuple
        The labels of the clusters that merit a finding, gravest first. ``findings`` describes the first five.
    n_refits : int
        Clusters with equal rows and outcomes share one.
    group_name, full_tau, full_random

    Notes
    -----
    Each result is that of a fresh fit to the other rows, on the same ordinal scale. Among K like clusters, one moves an
    estimate by about 1 / sqrt(K) standard errors, so a finding needs more. With z the root of the likelihood-ratio
    statistic, the code says what happens without the cluster:

    - ``cluster_carries_conclusion``: the test stops rejecting, and z falls by over max(0.8, 3.5 / sqrt(K));
    - ``cluster_masks_conclusion``: the test starts rejecting, and z rises by over max(1.2, 5 / sqrt(K));
    - ``cluster_carries_estimate``: the data become separated, or a slope loses its finite estimate;
    - ``influential_cluster``: a slope moves by over max(1, 5 / sqrt(K)) standard errors.

    Without a hypothesis, each term is tested without the clusters that move it furthest each way.
    """

    group_name: str
    labels: tuple[Hashable, ...]
    names: tuple[str, ...]
    params: Floats
    shifts: Floats
    tau: Floats | None
    random: Mapping[str, Floats]
    statistics: Floats
    pvalues: Floats
    status: tuple[str, ...]
    full_params: Floats
    full_tau: float | None
    full_random: Mapping[str, float]
    test: ChiSquareTest | None
    n_refits: int
    influential: tuple[Hashable, ...] = ()
    findings: tuple[Finding, ...] = ()
    _watched: Indices
    _outcome: str
    _noun: str

    def _describe_status(self, i: int) -> str:
        first, *others = self.random or ["any effect"]
        return _STATUSES[self.status[i]].format("a standard deviation" if others else first)

    def _largest_shifts(self) -> tuple[Indices, Floats]:
        """For each cluster, the slope that moves most and the size of its shift; losing an estimate is infinite."""
        sizes = np.nan_to_num(np.abs(self.shifts), posinf=np.inf)
        sizes[np.isfinite(self.full_params) & ~np.isfinite(self.params)] = np.inf
        sizes = sizes[:, self._watched]
        return self._watched[sizes.argmax(axis=1)], sizes.max(axis=1)

    def to_frame(self) -> DataFrame:
        """A row for each cluster and parameter, with the cluster's ``random``, test and status repeated."""
        pandas = require("pandas", "formula")
        each = {**self.random, "status": np.array(self.status)}
        if self.test is not None:
            each |= {"lr_statistic": self.statistics, "lr_pvalue": self.pvalues}
        columns = {"estimate": self.params.ravel(), "shift": self.shifts.ravel()}
        columns |= {name: values.repeat(len(self.names)) for name, values in each.items()}
        labels = pandas.Index(self.labels, tupleize_cols=False)
        index = pandas.MultiIndex.from_product([labels, self.names], names=["cluster", "name"])
        return data_frame(columns, index=index)

    def report(self) -> Report:
        moved, sizes = self._largest_shifts()
        sds = [name for name in self.random if not name.startswith("cor(")]  # Correlations would not fit a screen.
        flagged, tested, rows = set(self.influential), self.test is not None, []
        for i in np.lexsort((-sizes, np.array([label not in flagged for label in self.labels])))[:_MOST_ROWS]:
            j = moved[i]
            change = f"{number(self.full_params[j])} to {number(self.params[i, j])}", number(self.shifts[i, j], 2)
            spread = (number(self.random[name][i]) for name in sds)
            after = *spread, *[number(self.pvalues[i], 3)] * tested, self._describe_status(i)
            rows.append((str(self.labels[i]), self.names[j], *change, *after))
        header = ("Without", "Moves most", "Estimate", "Shift in SEs", *sds, *["LR p-value"] * tested, "")
        caption = f"The {_MOST_ROWS} most influential" if len(self.labels) > _MOST_ROWS else ""
        whole = ", ".join(f"{name} = {number(self.full_random[name])}" for name in sds)
        whole = "; ".join(filter(None, [whole, str(self.test) * tested]))
        facts = [
            ("Outcome", self._outcome),
            ("Refits", f"{self.n_refits:,} for {counted(len(self.labels), self._noun)}"),
            *[(f"With all {self._noun}s", whole)] * bool(whole),
        ]
        notes = [*map(str, self.findings)] or [f"No {self._noun} stands out."]
        return Report(
            f"Influence of each {self._noun} in {self.group_name}", facts, [Table(header, rows, caption)], notes
        )


def cluster_influence(
    estimate: Estimate,
    hypothesis: Hypothesis | None = None,
    *,
    clusters: Iterable[Hashable] | Hashable | None = None,
    alpha: float = 0.05,
    workers: Workers = 1,
) -> ClusterInfluence:
    """See `rarefit.Fit.influence`."""
    model, groups = estimate.model, estimate.model.data.clusters
    if groups is None:
        raise ValueError("influence leaves out clusters, and this model has none. Fit it with groups= or (1 | group).")
    alpha = read_fraction(alpha, "alpha", 0.05)
    labels = groups.plain_labels
    distinct, set_of_code = distinct_clusters(model)
    codes = _chosen_codes(groups, set_of_code >= 0, clusters)
    needed, owner = np.unique(set_of_code[codes], return_inverse=True)
    job = DeletionJob(estimate, hypothesis, [distinct[i] for i in needed])
    refits = [refit for block in gather_blocks(job, len(needed), workers) for refit in block]
    params, random, statistics, status = (np.array(column)[owner] for column in zip(*refits, strict=True))
    test = None if hypothesis is None else lr_test(estimate, hypothesis, job.statistic)
    pvalues = np.array([math.nan if test is None else replace(test, statistic=r.statistic).pvalue for r in refits])
    full_params = estimate.limits(model.layout.basis)
    with np.errstate(invalid="ignore"):
        shifts = (params - full_params) / np.sqrt(estimate.covariance_of(model.layout.basis).diagonal())
    columns = dict(zip(model.layout.random, map(frozen, random.T.copy()), strict=True))
    result = ClusterInfluence(
        group_name=groups.name,
        labels=tuple(labels[code] for code in codes),
        names=model.layout.names,
        params=frozen(params),
        shifts=frozen(shifts),
        tau=None if model.layout.tau is None else columns[model.layout.tau],
        random={name: columns[each] for name, each in model.named_random.items()},
        statistics=frozen(statistics),
        pvalues=frozen(pvalues[owner]),
        status=tuple(status.tolist()),
        full_params=frozen(full_params),
        full_tau=estimate.tau,
        full_random=estimate.random,
        test=test,
        n_refits=len(refits),
        _outcome=model.family.outcome_label,
        _noun="cluster" if model.data.strata is None else "set",
        _watched=model.effects,
    )
    return _with_findings(result, estimate, [job.clusters[i] for i in owner], alpha)


def _chosen_codes(groups: Factor, observed: NDArray[np.bool], clusters: object) -> Indices:
    if clusters is None:
        return np.flatnonzero(observed)
    code_of = {label: code for code, label in enumerate(groups.plain_labels) if observed[code]}
    single = isinstance(clusters, str) or (isinstance(clusters, tuple) and clusters in code_of)
    asked = list(dict.fromkeys(clusters)) if isinstance(clusters, Iterable) and not single else [clusters]
    if (unknown := [label for label in asked if label not in code_of]) or not asked:
        raise ValueError(
            f"clusters names {show_some(unknown) or 'nothing'}, but the clusters with observations in "
            f"{groups.name!r} are {show_some(code_of)}. Name some of those, or leave it out for all."
        )
    return np.array([code_of[label] for label in asked], np.intp)


def _retests(
    result: ClusterInfluence, fit: Estimate, clusters: list[Cluster]
) -> Iterator[tuple[int, ChiSquareTest, ChiSquareTest]]:
    """A cluster's position, and a test with and without it. With no hypothesis, each term's two extremes."""
    if result.test is not None:
        for i, statistic in enumerate(result.statistics.tolist()):
            yield i, result.test, replace(result.test, statistic=statistic)
        return
    model = fit.model
    for term, columns in model.layout.terms.items():
        shifts = np.nan_to_num(result.shifts[:, columns], nan=0, posinf=0, neginf=0)
        towards_zero = -shifts * np.sign(result.full_params[list(columns)])
        for i in {int(np.nan_to_num(sizes).max(axis=1).argmax()) for sizes in (towards_zero, -towards_zero)}:
            if np.abs(shifts[i]).max() > _RETESTED_SHIFT:
                hypothesis = hypothesis_of(model, term)
                job = DeletionJob(fit, hypothesis, [clusters[i]])
                test = lr_test(fit, hypothesis, job.statistic)
                yield i, test, replace(test, statistic=gather_blocks(job, 1, 1)[0][0].statistic)


def _with_findings(result: ClusterInfluence, fit: Estimate, clusters: list[Cluster], alpha: float) -> ClusterInfluence:
    """Among K like clusters, one moves an estimate by about 1 / sqrt(K) standard errors, and any p-value near
    alpha crosses it. Neither is a finding. The margins were set on simulated ordinary data.
    """
    chance = 1 / math.sqrt(fit.model.design.n_clusters)
    found: dict[int, tuple[str, str]] = {}
    for i, test, without in _retests(result, fit, clusters):
        weak, strong = sorted((test, without), key=lambda each: each.statistic)
        gap = math.sqrt(strong.statistic) - math.sqrt(weak.statistic)
        # Leaving out an extreme cluster lowers tau, so tests often sharpen by chance.
        margin = max(0.8, 3.5 * chance) if strong is test else max(1.2, 5 * chance)
        if strong.pvalue <= alpha < weak.pvalue and gap > margin:
            code = "cluster_carries_conclusion" if strong is test else "cluster_masks_conclusion"
            change = f"from {format_pvalue(test.logpvalue)} to {format_pvalue(without.logpvalue)}"
            found.setdefault(i, (code, f"the likelihood-ratio p-value of {test.hypothesis} goes {change}"))
    (moved, sizes), own_status = result._largest_shifts(), status_of(fit)
    for i in np.argsort(-sizes, kind="stable").tolist():
        status, j = result.status[i], moved[i]
        if status == "too_few_clusters":  # That says nothing of this one.
            continue
        if sizes[i] == math.inf or own_status != status == "separation":
            lost = np.isfinite(result.full_params) & ~np.isfinite(result.params[i])
            names = [name for name, gone in zip(result.names, lost, strict=True) if gone]
            effect = result._describe_status(i)
            effect += f", and no finite estimate exists for {show_some(names)}" * bool(names)
            code, earlier = found.get(i, ("cluster_carries_estimate", ""))
            found[i] = code, "; ".join(filter(None, (earlier, effect)))
        elif sizes[i] > max(1.0, 5 * chance):
            change = f"from {number(result.full_params[j])} to {number(result.params[i, j])}"
            effect = f"{result.names[j]!r} moves by {sizes[i]:.1f} standard errors, {change}"
            found.setdefault(i, ("influential_cluster", effect))
    findings = [
        Finding(code, f"Without {result._noun} {show(result.labels[i])} of {result.group_name}, {effect}.", _CHECK)
        for i, (code, effect) in list(found.items())[:_MOST_FINDINGS]
    ]
    return replace(result, influential=tuple(result.labels[i] for i in found), findings=tuple(findings))
