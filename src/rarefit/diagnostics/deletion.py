"""Exact refits with one cluster, or one matched set, left out.

Among very many clusters, one that moves the fit little is taken out of an expansion of the likelihood.
Most other deletions cut the cluster out of the stored design, keep its coordinates and start from the full fit.
One that changes the kind of estimate, or might, is fitted from scratch, as are all if the random structure keeps its
own arrangement of the design.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rarefit._kernels.core.algebra import inverse_or_nan
from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.solve.search import Search
from rarefit._types import Floats, Indices
from rarefit.diagnostics.checks.limits import deviations_at
from rarefit.diagnostics.expansion import Expansion, expand
from rarefit.inference.asymptotic import lr_statistic, lr_test
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.design import RedundantColumnError, find_redundant
from rarefit.models.estimation import Estimate, estimate
from rarefit.models.model import Kernels, Model, new_solver
from rarefit.models.parameters import Restriction

# With this many clusters, and tau this many standard errors above 0, a move of less than a standard error
# stays on the one peak that the full fit found, so tau's profile need not be walked again.
_MANY_CLUSTERS = 30
_SHARP_TAU = 2.5
_EXPANDED_CLUSTERS = 500  # With fewer, most moves are too large for an expansion.
_EXPANDED_PARAMETERS = 100  # It takes their cube in memory, and two evaluations for each.
_NEARLY_ONE = 0.99  # A sum of hat values that leaves room for their rounding.


class Cluster(NamedTuple):
    """Its code among the labels, its pattern in the design, and its part of the model's outcome."""

    code: int
    pattern: int
    outcome: slice


class Refit(NamedTuple):
    params: Floats
    random: list[float]
    statistic: float
    status: str


def distinct_clusters(model: Model) -> tuple[list[Cluster], Indices]:
    """One of each set of clusters with equal rows and outcomes, and for each code its set: -1 without trials."""
    design, groups = model.design, model.data.clusters
    assert groups is not None
    code_of_cell = np.empty(design.n_cells + 1, np.intp)
    code_of_cell[design.cell_of_row] = groups.codes
    patterns = design.pattern_of_cluster()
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
    if model.is_separated(cone):
        return "separation"
    if fit.diverged:
        return "tau_infinite"
    if cone is not None or len(model.family.kept_levels) < len(model.family.levels):
        return "empty_level"
    return "tau_zero" if deviations_at(fit, 0) else "ok"


def _refit(fit: Estimate, statistic: float) -> Refit:
    return Refit(fit.limits(fit.model.layout.basis), [*fit.random.values()], statistic, status_of(fit))


class _Anchor:
    """A maximum on all the data. ``information`` is None unless it is one sharp peak."""

    def __init__(self, fit: Estimate, theta: Floats, restriction: Restriction | None) -> None:
        model, random = fit.model, fit.model.layout.random
        self.theta, self.restriction, self.information = theta, restriction, None
        self.sds = [each.at(theta) for each in random]
        if model.design.n_clusters >= _MANY_CLUSTERS and len(fit.modes) == 1 and all(self.sds) and not model.penalty:
            information = model.kernels().objective.derivatives(theta)[2]
            sizes = [each.at(theta) / each.transform.slope(float(each.row @ theta)) for each in random]
            variances = inverse_or_nan(information).diagonal()[model.layout.coefficients.stop :]
            if (np.square(sizes) > _SHARP_TAU**2 * variances).all():
                self.information = information

    def follow(self, model: Model, kernels: Kernels, signal: Signal) -> tuple[Floats, float]:
        """The corresponding maximum of a likelihood with the same coordinates for the coefficients."""
        start, random = self.theta.copy(), model.layout.random
        for each, sd in zip(random, self.sds, strict=True):
            start[each.row > 0] = each.transform.from_user(sd if sd < math.inf else 1.0)
        if self.information is not None:
            theta, value = Search(new_solver(kernels.objective, self.restriction, True, signal)).run(start)
            near = (theta - start) @ self.information @ (theta - start) < 1
            if near and all(each.at(theta) > 0 for each in random) and not math.isnan(value):
                return theta, value
        return model.search(self.restriction, kernels=kernels, signal=signal).run(start)


class DeletionJob:
    """Task i refits the model without ``clusters[i]``."""

    def __init__(self, fit: Estimate, hypothesis: Hypothesis | None, clusters: list[Cluster]) -> None:
        self.fit, self.hypothesis, self.clusters = fit, hypothesis, clusters
        model = fit.model
        warm = fit.regular and model.random.arrange(model.design) is model.design
        self.full = _Anchor(fit, fit.theta, None) if warm else None
        self.null, self.statistic = None, math.nan
        maxima: list[tuple[Floats, Restriction | None]] = [(fit.theta, None)]
        if hypothesis is not None:
            restriction = hypothesis.restriction(fit.model)
            theta, value = fit.refit(restriction)
            self.statistic = lr_statistic(fit, value)
            self.null = _Anchor(fit, theta, restriction) if warm else None
            maxima.append((theta, restriction))
        self.expansions = self._expand(maxima)
        self.totals = model.family.outcome.reshape(-1, model.family.n_categories).sum(axis=0)
        self.n_spare_trials = model.family.n_trials - model.design.n_clusters

    def _expand(self, maxima: list[tuple[Floats, Restriction | None]]) -> list[Expansion]:
        """One for each, or none at all. A penalty is no sum over clusters."""
        fit, model = self.fit, self.fit.model
        pays = model.design.n_clusters >= _EXPANDED_CLUSTERS
        pays &= len(fit.theta) <= min(len(self.clusters) / 2, _EXPANDED_PARAMETERS)
        if not pays or model.penalty or model.data.n_nominal or len(fit.modes) != 1 or fit.certain:
            return []
        if any(np.isnan(theta).any() or model.random.diverges(theta) for theta, _ in maxima):
            return []
        found = [each for maximum in maxima if (each := expand(model, *maximum))]
        return found if len(found) == len(maxima) else []

    def start(self, signal: Signal) -> Callable[[int, int], list[Refit]]:
        def run(first: int, count: int) -> list[Refit]:
            chosen = (cluster for cluster in self.clusters[first : first + count] if not signal.stop)
            return [self._expanded(each) or self._warm(each, signal) or self._afresh(each) for each in chosen]

        return run

    def _expanded(self, cluster: Cluster) -> Refit | None:
        if not self.expansions:
            return None
        model = self.fit.model
        own = model.family.twins(cluster.pattern, cluster.outcome)
        kernel = model.random.integrate_twins(own.kernel, own.design, cluster.outcome.start // len(self.totals))
        kernel.set_outcome(own.outcome)
        cuts = own.cuts(own.design, np.eye(model.layout.coefficients.stop))
        found = [maximum for each in self.expansions if (maximum := each.without(kernel, cuts))]
        if len(found) < len(self.expansions):
            return None
        fit = replace(self.fit, theta=found[0][0], value=found[0][1])
        return _refit(fit, lr_statistic(fit, found[1][1]) if found[1:] else math.nan)

    def _cut(self, cluster: Cluster) -> Model | None:
        """The model's likelihood without the cluster; None if a column, a level, a subgroup or tau might go with it."""
        model, design, rows = self.fit.model, self.fit.model.design, self.fit.model.design.rows_of(cluster.pattern)
        if design.subgroups is not None:
            return None
        lost = model.family.outcome[cluster.outcome].reshape(-1, len(self.totals)).sum(axis=0)
        if (lost == self.totals).any() or design.n_clusters == 2 or design.trials[rows].sum() > self.n_spare_trials:
            return None
        # The columns are orthonormal, so this is the rows' sum of hat values. A direction is lost only if it is 1.
        leverage = (np.square(design.columns[:, rows]).sum(axis=0) + design.n_absorbed).sum() / design.n_rows
        if design.copies[cluster.pattern] == 1 and leverage > _NEARLY_ONE:
            return None
        return model.with_family(model.family.without_cluster(cluster.pattern, cluster.outcome))

    def _warm(self, cluster: Cluster, signal: Signal) -> Refit | None:
        if self.full is None or (model := self._cut(cluster)) is None:
            return None
        kernels = model.kernels()
        theta, value = self.full.follow(model, kernels, signal)
        fit, statistic = replace(self.fit, model=model, theta=theta, value=value), math.nan
        if not fit.regular or (not model.penalty and kernels.family.extreme(theta, *model.family.link.far_tails)):
            return None
        if self.null is not None:
            statistic = lr_statistic(fit, self.null.follow(model, kernels, signal)[1])
            if math.isnan(statistic):
                return None
        return _refit(fit, statistic)

    def _afresh(self, cluster: Cluster) -> Refit:
        own, hypothesis = self.fit.model, self.hypothesis
        assert own.data.clusters is not None
        rest = own.data.clusters.codes != cluster.code
        data = replace(own.data, weights=rest * (1.0 if own.data.weights is None else own.data.weights))
        params, sizes = np.full(len(own.layout.names), np.nan), own.family.row_sizes * rest
        unknown = [math.nan] * len(own.layout.random)
        if data.cluster_obstacle(sizes):
            return Refit(params, unknown, math.nan, "too_few_clusters")
        kept, undefined, slopes = np.arange(len(params)), np.zeros(len(params), bool), own.layout.slopes
        try:
            model = own.with_data(data)
        except RedundantColumnError:
            # Leaving out what is redundant changes nothing for the parameters that take no part in it.
            redundancy = find_redundant(data, sizes > 0)
            columns = own.family.slope_places[0]
            undefined[:], undefined[slopes] = redundancy.involved[0], redundancy.involved[1:][columns]
            kept = np.delete(kept, kept[slopes][np.isin(columns, redundancy.columns)])
            if not len(kept):
                return Refit(params, unknown, math.nan, "redundant")
            model = own.with_data(data.without_columns(data.names[j] for j in redundancy.columns))
        fit, statistic = estimate(model), math.nan
        params[kept] = fit.limits(model.layout.basis)
        params[undefined] = np.nan
        if hypothesis is not None and not hypothesis.R[:, undefined].any():
            with suppress(ValueError):  # It may hold apart two thresholds that now coincide around an empty level.
                statistic = lr_test(fit, replace(hypothesis, R=hypothesis.R[:, kept])).statistic
        return Refit(params, [*fit.random.values()], statistic, "redundant" if undefined.any() else status_of(fit))
