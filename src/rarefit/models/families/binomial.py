"""The logistic model for events out of trials."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import likelihood
from rarefit._kernels.families.binary import Binary, log_coefficients
from rarefit._kernels.penalties.jeffreys import Jeffreys
from rarefit._types import Floats, Indices
from rarefit.data.observations import Observations
from rarefit.data.outcomes import read_events, read_indicator
from rarefit.models.design import Design, build_design
from rarefit.models.families.base import Family, Wording
from rarefit.models.separation import Cone


class Binomial(Family):
    name, title = "binomial", "logistic model"
    wording = Wording("binary", "intercept", "only events or none")
    levels = ends = (0, 1)

    def __init__(self, data: Observations) -> None:
        self.data, self.sizes, self.kept_levels = data, data.sizes, [0, 1]
        self.design = build_design(data, self.sizes, data.intercept)
        self.basis, self.leading = self.design.basis, ("Intercept",) * data.intercept
        self.outcome = self.design.cell_totals(data.y if data.weights is None else data.y * data.weights)
        self.n_trials = len(data.y) if self.sizes is None else round(self.sizes.sum())
        n_events = int(self.outcome.sum())
        self.level_counts, self.rate = [self.n_trials - n_events, n_events], (n_events + 0.5) / (self.n_trials + 1)
        self.unit_information = self.rate * (1 - self.rate)

    @property
    def constant(self) -> float:
        data = self.data
        return 0.0 if data.trials is None else log_coefficients(data.y, data.trials, data.weights)

    def kernel(self, design: Design) -> likelihood.Family:
        return Binary(design)

    def jeffreys(self, kernel: likelihood.Family) -> likelihood.Likelihood:
        return Jeffreys(kernel, kernel, 1.0)

    def start(self) -> Floats:
        design = self.design
        theta = np.zeros(len(self.basis))
        if self.data.intercept:
            theta[0] = math.log(self.rate / (1 - self.rate))
        if design.offset is not None:
            theta -= design.columns[:, : design.n_rows] @ design.offset[: design.n_rows] / design.n_rows
        return theta

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        design = self.design
        row_of_cell = design.row_of_cell()
        has_events = np.bincount(row_of_cell, self.outcome) > 0
        has_others = np.bincount(row_of_cell, design.trials[row_of_cell] - self.outcome) > 0
        sign = np.where(has_events, 1.0, -1.0)
        margins = np.where(has_events & has_others, -np.inf, sign * self.design.predictors(theta))
        return (design.columns[:, : design.n_rows] * sign).T, margins

    def unit_of_cluster(self) -> Indices:
        """The kernel merges the clusters of a pattern that have the same total, in order of that."""
        totals, rank = np.unique(np.bincount(self.design.cluster_of_cell(), self.outcome), return_inverse=True)
        return np.unique(self.design.pattern_of_cluster() * len(totals) + rank, return_inverse=True)[1]

    def with_data(self, data: Observations) -> "Binomial":
        return type(self)(data)

    def with_counts(self, counts: Floats) -> "Binomial":
        return self.with_data(replace(self.data, y=counts[:, 0].copy(), trials=self.sizes, weights=None))

    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        trials, weights = (self.sizes, None) if totals else (self.data.trials, self.data.weights)
        if trials is None:
            events = read_indicator(outcomes.ravel(), None, "outcomes").reshape(outcomes.shape)
            constants = np.zeros(len(events))
        else:
            events = read_events(outcomes.ravel(), np.tile(trials, len(outcomes)), "outcomes").reshape(outcomes.shape)
            constants = np.array([log_coefficients(y, trials, weights) for y in events])
        return (events if weights is None else events * weights)[..., None], constants

    def report_outcomes(self, counts: Floats) -> NDArray[Any]:
        return counts[..., 0].astype(np.int64)

    def settled_splits(self, cone: Cone) -> Indices:
        return np.asarray(cone.separated[self.design.row_of_data()] & (self.row_sizes > 0), np.intp)

    def describe_constant(self, level: int) -> str:
        return ("has no events", "has only events")[level]

    def name_others(self, level: int, relation: str) -> str:
        return ("events", "non-events")[level]
