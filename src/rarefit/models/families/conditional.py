"""The logistic model given the number of cases in each matched set."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import likelihood
from rarefit._kernels.families import conditional
from rarefit._kernels.penalties.conditional_jeffreys import ConditionalJeffreys
from rarefit._lazy import cached_property
from rarefit._messages import counted
from rarefit._types import Floats, Indices
from rarefit.models.design import ONE_ROW, Design
from rarefit.models.families.base import Wording, WorkingRows
from rarefit.models.families.binomial import Binomial
from rarefit.models.separation import Cone

_PLAIN_SIZE = 100  # Up to this many trials in a set, a separated fit ends with margins that need no allowance.


class SetCounts(NamedTuple):
    """The sets that have any trials, by what they can tell. Each is counted once."""

    informative: int
    without_cases: int
    without_controls: int
    without_variation: int


class Conditional(Binomial):
    """The design's clusters are the sets. Its columns are centred within them, and 0 where the outcome is constant."""

    name, title = "conditional", "conditional logistic model"
    wording = Wording("binary", "matched sets", "only cases or none")
    has_risks = False

    def kernel(self, design: Design) -> likelihood.Family:
        return super().kernel(design) if design is ONE_ROW else conditional.Conditional(design, self.outcome)

    def jeffreys(self, kernel: likelihood.Family) -> likelihood.Likelihood:
        return ConditionalJeffreys(kernel)

    @cached_property
    def set_counts(self) -> SetCounts:
        design, (has_cases, has_controls) = self.design, self._roles()
        varies = design.columns[:, : design.n_rows].any(axis=0)
        cases, controls, varied = (
            np.logical_or.reduceat(each, design.start[:-1]) for each in (has_cases, has_controls, varies)
        )
        kinds = varied, ~cases, ~controls, cases & controls & ~varied
        return SetCounts(*(int(design.copies[kind].sum()) for kind in kinds))

    def describe_sets(self) -> str:
        counts = self.set_counts
        causes = "no events", "only events", "the same predictors throughout"
        listed = ", ".join(f"{n:,} with {cause}" for n, cause in zip(counts[1:], causes, strict=True) if n)
        lost = f"{sum(counts[1:]):,} without information ({listed})" if listed else "all with information"
        return f"{counted(sum(counts), 'set')}, {lost}"

    def _roles(self) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
        """Which stored rows have a case in some copy of their set, and which a control."""
        row = self.design.row_of_cell()
        return np.bincount(row, self.outcome) > 0, np.bincount(row, self.design.trials[row] - self.outcome) > 0

    def _pairs(self, eta: Floats) -> tuple[Indices, Indices]:
        """Stored rows: each case with its set's highest control, and each control with its lowest case."""
        design = self.design
        row, own = design.row_of_cell(), design.cluster_of_cell()
        first = np.flatnonzero(np.diff(own, prepend=-1))
        is_case, is_control = self.outcome > 0, self.outcome < design.trials[row]
        lowest = np.lexsort((eta[row], ~is_case, own))[first][own]
        highest = np.lexsort((-eta[row], ~is_control, own))[first][own]
        cases, controls = is_case & is_control[highest], is_control & is_case[lowest]
        pairs = np.r_[row[cases], row[lowest[controls]]] * len(eta) + np.r_[row[highest[cases]], row[controls]]
        return np.divmod(np.unique(pairs), len(eta))

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        """No case may fall behind a control of its set. These are the pairs that are nearest to it at theta."""
        design, eta = self.design, self.design.predictors(theta)
        cases, controls = self._pairs(eta)
        allowance = math.log(max(np.add.reduceat(design.trials[: len(eta)], design.start[:-1]).max() / _PLAIN_SIZE, 1))
        return (design.columns[:, cases] - design.columns[:, controls]).T, eta[cases] - eta[controls] + allowance

    def further_inequalities(self, direction: Floats) -> Floats:
        columns = self.design.columns[:, : self.design.n_rows]
        cases, controls = self._pairs(direction @ columns)
        return (columns[:, cases] - columns[:, controls]).T

    def settled_splits(self, cone: Cone) -> Indices:
        """A case is certain once it is ahead of every control of its set, and a control once behind every case."""
        design, direction = self.design, cone.span @ cone.interior
        eta = direction @ design.columns[:, : design.n_rows]
        cases, controls = self._pairs(eta)
        tied = eta[cases] - eta[controls] <= 100 * cone.tolerance * np.linalg.norm(direction)
        settled = np.zeros(len(eta), np.intp)
        settled[np.r_[cases, controls]] = 1
        settled[np.r_[cases[tied], controls[tied]]] = 0
        return np.asarray(settled[design.row_of_data()] * (self.row_sizes > 0), np.intp)

    def working_rows(self, design: Design, theta: Floats, flattening: Floats) -> WorkingRows:
        """A trial is compared with the rest of its set, so that a pair is one binary outcome on its difference."""
        weights, first, lengths = (
            conditional.Conditional(design, self.outcome).row_weights(theta),
            design.start[:-1],
            np.diff(design.start),
        )
        shares = weights / np.maximum(np.add.reduceat(weights, first), 1e-300).repeat(lengths)
        x = design.columns[:, : design.n_rows]
        x = x - np.add.reduceat(x * shares, first, axis=1).repeat(lengths, axis=1)
        rest = np.maximum(1 - shares / design.trials[: design.n_rows], 0.5)
        return WorkingRows(x / rest, weights * rest**2, np.ones((len(rest), 1)))
