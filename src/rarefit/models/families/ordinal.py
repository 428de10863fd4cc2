"""What the ordinal families share. An empty level sends thresholds to infinity: a separation like any other."""

import math
from abc import abstractmethod
from bisect import bisect
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import likelihood
from rarefit._kernels.families.ordinal import count_levels
from rarefit._kernels.penalties.ordinal_jeffreys import OrdinalJeffreys
from rarefit._lazy import cached_property
from rarefit._messages import check_choice, show
from rarefit._types import Floats, Indices
from rarefit.data.columns import is_number, read_counts
from rarefit.data.observations import Observations
from rarefit.data.scales import read_scale
from rarefit.models.design import Design
from rarefit.models.families.base import Family, Wording, WorkingRows
from rarefit.models.families.nominal import name_slopes, ordinal_design
from rarefit.models.links import LINKS
from rarefit.models.separation import SUSPECT_MARGIN, Cone

_LEAST_GAP = 1e-3  # A closed gap has infinite information. This one has more than any other direction, and no events.
_TINY = 1e-150  # A chance whose square is not yet 0.


class Ordinal(Family):
    """``outcome`` counts the kept levels in each cell."""

    long_name: str
    odds_of: str  # What exp(slope) multiplies the odds of.
    wording = Wording("ordinal", "thresholds", "a single level")
    links = tuple(LINKS)

    def __init__(self, data: Observations, link: str = "logit", keep_all: bool = False) -> None:
        check_choice(link, "link", LINKS)
        if link not in self.links:
            raise ValueError(f"The {self.name} family has only the {self.links[0]} link, not {link!r}.")
        assert data.scale is not None
        self.data, self.link, self.sizes, self.levels = data, LINKS[link], data.weights, data.scale.levels
        self.title = f"{self.long_name} {link} model"
        m = self.n_thresholds = len(self.levels) - 1
        self.leading = tuple([f"{low}|{high}" for low, high in pairwise(self.levels)])

        counts = self.level_counts = np.bincount(data.y.astype(np.intp), data.weights, m + 1).astype(np.int64).tolist()
        self.seen = [k for k in range(m + 1) if counts[k]]
        self.ends = self.seen[0], self.seen[-1]
        self.kept_levels = [k for k in range(m + 1) if counts[k] or k in (0, m) or keep_all or not self.closes_gaps]
        width, self.n_trials = len(self.kept_levels), sum(counts)
        rank = [bisect(self.kept_levels, k) - 1 for k in range(m + 1)]

        self.design, self.basis = ordinal_design(data, rank)
        cells, n_cells = self.design.cell_of_row, self.design.n_cells
        self.outcome = count_levels(cells, data.y, data.weights, np.array(rank, np.intp), n_cells)
        self.shares = [(counts[k] + 0.5) / (self.n_trials + width / 2) for k in self.kept_levels]
        self.unit_information = self.information_of_shares()

    @property
    def slopes(self) -> tuple[tuple[str, ...], Mapping[str, tuple[int, ...]]]:
        return name_slopes(self.data, self.leading) if self.data.n_nominal else super().slopes

    @property
    def shifts(self) -> Floats:
        return np.eye(self.basis.shape[1]) if self.data.n_nominal else super().shifts

    def cuts(self, design: Design, theta: Floats) -> Floats:
        if design.subgroups is None or design.subgroup_of_row is None:
            return super().cuts(design, theta)
        m, z = len(self.kept_levels) - 1, design.subgroups[design.subgroup_of_row[: design.n_rows]]
        common, nominal = np.split(theta, [m + len(design.columns)])
        own = np.tensordot(z, nominal.reshape(-1, m, *theta.shape[1:]), 1)
        return super().cuts(design, common) - own.swapaxes(0, 1)

    def working_rows(self, design: Design, theta: Floats, flattening: Floats) -> WorkingRows:
        """A nominal slope rests on its own split, so a row is then a chain of trials: whether it passes each level."""
        if not self.data.n_nominal:
            return super().working_rows(design, theta, flattening)
        n = design.n_rows
        cuts = (self.cuts(design, theta) - (0 if design.offset is None else design.offset[:n])) / flattening
        if self.closes_gaps:
            steps = _LEAST_GAP * np.arange(len(cuts))[:, None]
            cuts = np.maximum.accumulate(cuts - steps) + steps
        chances, slopes = self.probability_slopes(cuts)
        passing, passing_slopes = (each[:0:-1].cumsum(axis=0)[::-1] for each in (chances, slopes))
        stopping, passing = np.maximum(chances[:-1], _TINY), np.maximum(passing, _TINY)
        by_cut = passing_slopes / passing[:, None] - slopes[:-1] / stopping[:, None]  # Of each trial's log odds.
        x = by_cut.transpose(2, 0, 1) @ self.cuts(design, np.eye(len(theta))).swapaxes(0, 1)
        weights = design.trials[:n] * stopping * passing / (stopping + passing) / flattening
        return WorkingRows(x.reshape(-1, len(theta)).T, weights.T.ravel(), -by_cut.sum(axis=1).T)

    def information_of_shares(self) -> float:
        return self.link.precision * (1 - sum(share**3 for share in self.shares))

    @abstractmethod
    def compared(self, k: int) -> tuple[slice, slice]:
        """The levels whose odds threshold k sets."""

    def split(self, low: int, high: int) -> tuple[list[int], NDArray[np.bool]]:
        """For neighbours among the levels seen: the kept thresholds that divide them, and the rows that those bound."""
        k, (_, raises, lowers) = self.kept_levels.index(low), self.contrasts
        return [k], np.isin(self.data.y, np.compress((raises | lowers)[:, k], self.kept_levels))

    def jeffreys(self, kernel: likelihood.Family) -> OrdinalJeffreys:
        return OrdinalJeffreys(kernel, self.closes_gaps)

    def start(self) -> Floats:
        m, design = len(self.shares) - 1, self.design
        theta = np.zeros(self.basis.shape[1])
        for k in range(m):
            below, above = self.compared(k)
            theta[k] = _threshold(self.link.name, sum(self.shares[below]) / sum(self.shares[above]))
        if design.offset is not None:
            offset = design.offset[: design.n_rows]
            theta[:m] += offset.mean()
            theta[m : m + len(design.columns)] = -design.columns[:, : len(offset)] @ offset / len(offset)
        return theta

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        design, m = self.design, len(self.kept_levels) - 1
        seen = np.zeros((design.n_rows, m + 1), bool)
        cells, levels = np.nonzero(self.outcome.reshape(-1, m + 1))
        seen[design.row_of_cell()[cells], levels] = True
        rows, patterns, tight = self.comparisons(seen)
        signs, (above, below), functions = patterns.sum(axis=1), self.link.far_tails, self._sums_of_cuts(rows, patterns)
        margins = functions @ theta - (0 if design.offset is None else signs * design.offset[rows])
        margins = np.where(tight, -np.inf, margins * SUSPECT_MARGIN / np.where(signs > 0, above, below))
        # A gap that no outcome fills may widen or not, and how wide it is says nothing of which.
        gaps = self.open_gaps
        return np.vstack([functions, gaps]), np.append(margins, np.full(len(gaps), np.inf))

    def _sums_of_cuts(self, rows: Indices, patterns: Floats) -> Floats:
        """As functions of theta, given a stored row and the weights of its cuts for each."""
        design = self.design
        parts = [patterns, -patterns.sum(axis=1, keepdims=True) * design.columns.T[rows]]
        if design.subgroups is not None and design.subgroup_of_row is not None:
            parts += [-patterns * z[:, None] for z in design.subgroups[design.subgroup_of_row[rows]].T]
        return np.hstack(parts)

    @cached_property
    def open_gaps(self) -> Floats:
        design, m = self.design, len(self.kept_levels) - 1
        if not self.closes_gaps or design.subgroups is None or design.subgroup_of_row is None:
            return super().open_gaps
        seen, member = np.zeros((len(design.subgroups), m + 1), bool), np.empty(len(design.subgroups), np.intp)
        cells, levels = np.nonzero(self.outcome.reshape(-1, m + 1))
        seen[design.subgroup_of_row[design.row_of_cell()[cells]], levels] = True
        member[design.subgroup_of_row[: design.n_rows]] = np.arange(design.n_rows)
        subgroups, below = np.nonzero(~seen[:, 1:-1])
        return self._sums_of_cuts(member[subgroups], np.diff(np.eye(m), axis=0)[below])

    def gaps_under(self, width: float, theta: Floats) -> Floats:
        """Listing the open gaps costs as much as a fit, and mostly no gap of any kind is narrow."""
        subgroups, m, size = self.design.subgroups, len(self.kept_levels) - 1, self.basis.shape[1]
        if subgroups is not None:
            cuts = theta[:m, None] - theta[size - m * subgroups.shape[1] : size].reshape(-1, m).T.dot(subgroups.T)
            if (cuts[1:] - cuts[:-1]).min(initial=math.inf) > 2 * width:
                return np.empty((0, size))
        return super().gaps_under(width, theta)

    def comparisons(self, seen: NDArray[np.bool]) -> tuple[Indices, Floats, NDArray[np.bool]]:
        """Given the levels seen in each row: each inequality's row, its sum of cuts, and whether it must be tight."""
        _, raises, lowers = self.contrasts
        stops, passes = seen @ raises, seen @ lowers
        rows, cuts = np.nonzero(stops | passes)
        signs = np.where(stops[rows, cuts], 1.0, -1.0)
        return rows, self.contrasts.patterns[cuts] * signs[:, None], (stops & passes)[rows, cuts]

    def with_data(self, data: Observations) -> Self:
        return type(self)(data, self.link.name)

    def with_counts(self, counts: Floats) -> Self:
        rows, levels = np.nonzero(counts)
        y = np.array(self.kept_levels, np.float64)[levels]
        return self.with_data(replace(self.data.take_rows(rows), y=y, weights=counts[rows, levels]))

    def for_any_outcome(self) -> Self:
        return self if len(self.kept_levels) > self.n_thresholds else type(self)(self.data, self.link.name, True)

    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        levels, sizes = self.levels, self.row_sizes
        if outcomes.ndim == 3:
            counts = read_counts(outcomes.ravel(), "outcomes", "A third axis counts each level.").reshape(
                outcomes.shape
            )
            if outcomes.shape[2] != len(levels) or (counts.sum(axis=2) != sizes).any():
                raise ValueError(
                    f"outcomes must count each of the {len(levels)} levels, adding up to the row's weight."
                )
        else:
            codes = read_scale(outcomes.ravel(), levels, None, False, "outcomes")[0].reshape(outcomes.shape)
            counts = np.eye(len(levels))[codes] * sizes[:, None]
        return counts, np.zeros(len(counts))

    def report_outcomes(self, counts: Floats) -> NDArray[Any]:
        if self.data.weights is None:
            levels = [self.levels[k] for k in self.kept_levels]
            labels = np.array(levels) if all(map(is_number, levels)) else np.fromiter(levels, object)
            return np.asarray(labels[counts.argmax(axis=-1)])
        declared = np.zeros((*counts.shape[:-1], self.n_thresholds + 1), np.int64)
        declared[..., self.kept_levels] = counts
        return declared

    def unbounded_thresholds(self) -> list[str]:
        counts = self.level_counts
        return [name for k, name in enumerate(self.leading) if not all(any(counts[side]) for side in self.compared(k))]

    def settled_splits(self, cone: Cone) -> Indices:
        if cone.complete and len(self.seen) == 1:
            return np.asarray(self.row_sizes > 0, np.intp)
        direction, stored = cone.span @ cone.interior, self.design.row_of_data()
        moves = self.cuts(self.design, direction)
        tolerance = max(10 * cone.tolerance, 1e-10) * np.linalg.norm(direction)  # As in `Cone.estimable`.
        certain = np.zeros(len(stored), np.intp)
        for low, high in pairwise(self.seen):
            cuts, rows = self.split(low, high)
            certain += rows & (self.row_sizes > 0) & (np.abs(moves[cuts].mean(axis=0))[stored] > tolerance)
        return certain

    def describe_slopes(self, clustered: bool) -> str:
        meaning = {
            "logit": f"the odds ratio exp(slope) multiplies the odds of {self.odds_of}",
            "probit": f"it adds to the probit of {self.odds_of}, and exp(slope) has no meaning",
            "cloglog": "exp(-slope) is the hazard ratio for stopping at a level once it is reached",
        }[self.link.name]
        text = f"A positive slope means higher levels{' within a cluster' * clustered}: {meaning}."
        for term in self.data.nominal_terms[: self.n_thresholds > 1]:
            text += (
                f" A nominal slope holds only at its own threshold. test({f'equal({term})'!r}) asks whether the "
                f"term's slopes are the same at every threshold, and test({term!r}) whether they are all 0."
            )
        return text

    def describe_constant(self, level: int) -> str:
        return f"is always {show(self.levels[level])}"

    def name_others(self, level: int, relation: str) -> str:
        return f"{relation} {show(self.levels[level])}"


def _threshold(link: str, odds: float) -> float:
    """Roughly where the link's distribution has these odds."""
    return math.log(math.log1p(odds)) if link == "cloglog" else math.log(odds) / (1.8 if link == "probit" else 1)
