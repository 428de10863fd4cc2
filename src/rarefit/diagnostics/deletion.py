"""Exact refits of a mixed model with one cluster left out.

Most deletions cut the cluster out of the stored design, keep its coordinates and start from the full fit.
One that changes the kind of estimate, or might, is fitted from scratch.
"""

import copy
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rarefit._kernels.core import reduction
from rarefit._kernels.core.algebra import inverse_or_nan
from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats, Indices
from rarefit.inference.asymptotic import lr_statistic, lr_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.design import RedundantColumnError
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Kernels, Model, new_solver
from rarefit.models.parameters import Restriction
from rarefit.models.subsets import cluster_obstacle, find_redundant

# With this many clusters, and tau this many standard errors above 0, a move of less than a standard error
# stays on the one peak that the full fit found, so tau's profile need not be walked again.
_MANY_CLUSTERS = 30
_SHARP_TAU = 2.5


class Cluster(NamedTuple):
    """Its code among the labels, its pattern in the design, and its part of the model's outcome."""

    code: int
    pattern: int
    outcome: slice


class Refit(NamedTuple):
    params: Floats
    tau: float
    statistic: float
    status: str


def distinct_clusters(model: Model) -> tuple[list[Cluster], Indices]:
    """One of each set of clusters with equal rows and outcomes, and for each code its set: -1 without trials."""
    design, groups = model.design, model.data.groups
    assert groups is not None
    code_of_cell = np.empty(design.n_cells + 1, np.intp)
    code_of_cell[design.cell_of_row] = groups.codes
    patterns = np.repeat(np.arange(len(design.copies)), design.copies)
    edges = np.r_[0, np.diff(design.start)[patterns].cumsum()]
    codes, bounds = code_of_cell[edges[:-1]].tolist(), (edges * model.family.n_categories).tolist()
    distinct: list[Cluster] = []
    seen: dict[tuple[int, bytes], int] = {}
    set_of_code = np.full(len(groups.labels), -1, np.intp)
    for i, (code, pattern) in enumerate(zip(codes, patterns.tolist(), strict=True)):
        part = slice(bounds[i], bounds[i + 1])
        set_of_code[code] = found = seen.setdefault((pattern, model.family.outcome[part].tobytes()), len(seen))
        if found == len(distinct):
            distinct.append(Cluster(code, pattern, part))
    return distinct, set_of_code


def status_of(fit: Estimate) -> str:
    """What kind of estimate it is; the gravest where several apply."""
    model, cone = fit.model, fit.separation
    if not fit.converged:
        return "not_converged"
    if cone is not None and (cone.complete or not cone.only_thresholds(model.layout.kept_thresholds.stop)):
        return "separation"
    if fit.diverged:
        return "tau_infinite"
    if cone is not None or model.layout.kept_thresholds.stop < model.family.n_thresholds:
        return "empty_level"
    return "tau_zero" if fit.tau == 0 else "ok"


@dataclass(frozen=True, eq=False)
class _Anchor:
    """A maximum on all the data. ``information`` is None unless it is one sharp peak."""

    theta: Floats
    tau: float
    restriction: Restriction | None
    information: Floats | None

    @classmethod
    def at(cls, fit: Estimate, theta: Floats, restriction: Restriction | None) -> "_Anchor":
        model, tau, information = fit.model, fit.model.layout.random[0].at(theta), None
        if model.design.n_clusters >= _MANY_CLUSTERS and len(fit.modes) == 1 and tau > 0 and not model.penalty:
            found = model.kernels().objective.derivatives(theta)[2]
            if (tau / _SHARP_TAU / model.layout.random[0].transform.slope(theta[-1])) ** 2 > inverse_or_nan(found)[
                -1, -1
            ]:
                information = found
        return cls(theta, tau, restriction, information)

    def follow(self, model: Model, kernels: Kernels, signal: Signal) -> tuple[Floats, float]:
        """The corresponding maximum of a likelihood in the same coordinates."""
        start = self.theta.copy()
        start[-1] = model.layout.random[0].transform.from_user(self.tau if self.tau < math.inf else 1.0)
        if self.information is not None:
            theta, value = Search(new_solver(kernels.objective, self.restriction, True, signal)).run(start)
            if theta[-1] > 0 and (theta - start) @ self.information @ (theta - start) < 1 and not math.isnan(value):
                return theta, value
        return model.search(self.restriction, kernels=kernels, signal=signal).run(start)


class DeletionJob:
    """Task i refits the model without ``clusters[i]``."""

    def __init__(self, fit: Estimate, hypothesis: Hypothesis | None, clusters: list[Cluster]) -> None:
        self.fit, self.hypothesis, self.clusters = fit, hypothesis, clusters
        model = fit.model
        self.full = _Anchor.at(fit, fit.theta, None) if fit.regular else None
        self.null, self.statistic = None, math.nan
        if hypothesis is not None:
            restriction = hypothesis.restriction(fit.model)
            theta, value = fit.refit(restriction)
            self.statistic = lr_statistic(fit, value)
            self.null = _Anchor.at(fit, theta, restriction) if fit.regular else None
        self.width = model.family.n_categories
        self.totals = model.family.outcome.reshape(-1, self.width).sum(axis=0)
        self.n_spare_trials = model.family.n_trials - model.design.n_clusters

    def start(self, signal: Signal) -> Callable[[int, int], list[Refit]]:
        columns = self.fit.model.design.columns
        room = reduction.gathered(columns.ravel(), None, columns.size)[: columns.size].reshape(columns.shape)

        def run(first: int, count: int) -> list[Refit]:
            chosen = (cluster for cluster in self.clusters[first : first + count] if not signal.stop)
            return [self._warm(cluster, room, signal) or self._afresh(cluster) for cluster in chosen]

        return run

    def _cut(self, cluster: Cluster, room: Floats) -> Model | None:
        """The model's likelihood without the cluster; None if a column, a level or tau might go with it."""
        model, family = self.fit.model, copy.copy(self.fit.model.family)
        design, k = model.design, cluster.pattern
        low, high, n = int(design.start[k]), int(design.start[k + 1]), design.n_rows
        size = design.trials[low:high].sum()
        lost = model.family.outcome[cluster.outcome].reshape(-1, self.width).sum(axis=0)
        if (lost == self.totals).any() or design.n_clusters == 2 or size > self.n_spare_trials:
            return None
        family.outcome = np.delete(family.outcome, cluster.outcome)
        family.n_trials -= int(size)
        if design.copies[k] > 1:
            family.design = design._replace(copies=design.copies - (np.arange(len(design.copies)) == k))
            return Model(family, model.penalty.name)
        # The columns are orthonormal, so these are the rows' hat values. A direction is lost only if they sum to 1.
        if np.square(design.columns[:, low:high]).sum() + (high - low) * bool(model.family.n_thresholds) > 0.99 * n:
            return None
        left = n - (high - low)
        room[:, :low], room[:, low:left], room[:, left:] = design.columns[:, :low], design.columns[:, high:n], 0
        trials, offset = (
            values if values is None else reduction.gathered(np.delete(values, slice(low, high)), None, left)
            for values in (design.trials, design.offset)
        )
        assert trials is not None
        start = np.concatenate((design.start[:k], design.start[k + 1 :] - (high - low)))
        copies = np.delete(design.copies, k)
        family.design = design._replace(columns=room, trials=trials, offset=offset, start=start, copies=copies)
        return Model(family, model.penalty.name)

    def _warm(self, cluster: Cluster, room: Floats, signal: Signal) -> Refit | None:
        if self.full is None or (model := self._cut(cluster, room)) is None:
            return None
        kernels = model.kernels()
        theta, value = self.full.follow(model, kernels, signal)
        tau = model.layout.random[0].at(theta)
        if (
            math.isnan(value)
            or tau == math.inf
            or (not model.penalty and kernels.family.extreme(theta, *model.family.link.far_tails))
        ):
            return None
        fit = replace(self.fit, model=model, theta=theta, value=value)
        statistic = math.nan
        if self.null is not None:
            statistic = lr_statistic(fit, self.null.follow(model, kernels, signal)[1])
            if math.isnan(statistic):
                return None
        return Refit(fit.limits(model.layout.basis), tau, statistic, status_of(fit))

    def _afresh(self, cluster: Cluster) -> Refit:
        own, hypothesis = self.fit.model, self.hypothesis
        assert own.data.groups is not None
        rest = own.data.groups.codes != cluster.code
        data = replace(own.data, weights=rest * (1.0 if own.data.weights is None else own.data.weights))
        params, sizes = np.full(len(own.layout.names), np.nan), own.family.row_sizes * rest
        if cluster_obstacle(data, sizes):
            return Refit(params, math.nan, math.nan, "too_few_clusters")
        kept, undefined, lead = np.arange(len(params)), np.zeros(len(params), bool), len(params) - len(data.names)
        try:
            model = own.with_data(data)
        except RedundantColumnError:
            # Leaving out what is redundant changes nothing for the parameters that take no part in it.
            dropped, involved, _ = find_redundant(data, sizes > 0)
            undefined[:lead], undefined[lead:] = involved[0], involved[1:]
            kept = np.delete(kept, np.array(dropped) + lead)
            if not len(kept):
                return Refit(params, math.nan, math.nan, "redundant")
            model = own.with_data(data.without_columns(data.names[j] for j in dropped))
        fit, statistic = estimate(model), math.nan
        params[kept] = fit.limits(model.layout.basis)
        params[undefined] = np.nan
        if hypothesis is not None and not hypothesis.R[:, undefined].any():
            with suppress(ValueError):  # It may hold apart two thresholds that now coincide around an empty level.
                statistic = lr_test(fit, replace(hypothesis, R=hypothesis.R[:, kept])).statistic
        assert fit.tau is not None
        return Refit(params, fit.tau, statistic, "redundant" if undefined.any() else status_of(fit))
