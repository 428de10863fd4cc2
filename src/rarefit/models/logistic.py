"""The logistic model for events out of trials."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels import binary
from rarefit._kernels.jeffreys import Jeffreys, Soft
from rarefit._kernels.likelihood import Family, Likelihood
from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.models.design import build_design
from rarefit.models.model import Model
from rarefit.models.observations import Observations
from rarefit.models.outcomes import read_events, read_indicator
from rarefit.models.separation import SUSPECT_MARGIN


class LogisticModel(Model):
    title = "logistic model"

    def __init__(self, data: Observations, penalty: str | None) -> None:
        self.data, self.penalty, self.sizes = data, penalty, data.sizes
        self.design = build_design(data, self.sizes, data.intercept)
        self.basis = self.design.basis
        if data.intercept:
            self.names = ("Intercept", *data.names)
            self.terms = {term: tuple([i + 1 for i in columns]) for term, columns in data.terms.items()}
        else:
            self.names, self.terms = data.names, data.terms
        self.outcome = self.design.cell_totals(data.y if data.weights is None else data.y * data.weights)
        total = len(data.y) if self.sizes is None else float(self.sizes.sum())  # Internal weights can be fractions.
        self.rate = (float(self.outcome.sum()) + 0.5) / (total + 1)
        self.unit_information = self.rate * (1 - self.rate)

    @cached_property
    def constant(self) -> float:
        return self._constant(self.data.y, self.data.trials, self.data.weights)

    def _constant(self, y: Floats, trials: Floats | None, weights: Floats | None) -> float:
        constant = 0.0 if trials is None else binary.log_coefficients(y, trials, weights)
        if self.penalty:
            # The determinant is that of the user's columns; the basis is triangular.
            constant -= self.penalty_scale * sum(map(math.log, self.basis.diagonal().tolist()))
        return constant

    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        trials, weights = (self.sizes, None) if totals else (self.data.trials, self.data.weights)
        if trials is None:
            events = read_indicator(outcomes.ravel(), None, "outcomes").reshape(outcomes.shape)
            constants = np.full(len(events), self._constant(events[0], None, None))
        else:
            events = read_events(outcomes.ravel(), np.tile(trials, len(outcomes)), "outcomes").reshape(outcomes.shape)
            constants = np.array([self._constant(y, trials, weights) for y in events])
        return (events if weights is None else events * weights)[..., None], constants

    @property
    def penalty_scale(self) -> float:
        return 2 * math.sqrt(len(self.names) / self.n_trials) if self.has_groups else 1.0

    def penalize(self, family: Family, likelihood: Likelihood) -> Likelihood:
        assert isinstance(family, binary.Binary)
        return (Soft if self.has_groups else Jeffreys)(family, likelihood, self.penalty_scale)

    def describe_constant_outcome(self) -> str | None:
        return {0: "has no events", self.n_trials: "has only events"}.get(int(self.outcome.sum()))

    def new_family(self) -> binary.Binary:
        return binary.Binary(self.design)

    def with_data(self, data: Observations, penalty: str | None) -> "LogisticModel":
        return LogisticModel(data, penalty)

    def with_counts(self, counts: Floats) -> "LogisticModel":
        return LogisticModel(replace(self.data, y=counts[:, 0].copy(), trials=self.sizes, weights=None), self.penalty)

    def plain_start(self) -> Floats:
        design = self.design
        theta = np.zeros(len(self.basis))
        if self.data.intercept:
            theta[0] = math.log(self.rate / (1 - self.rate))
        if design.offset is not None:
            theta -= design.columns[:, : design.n_rows] @ design.offset[: design.n_rows] / design.n_rows
        return theta

    def looks_extreme(self, theta: Floats) -> bool:
        if self.design.offset is None and np.abs(theta).dot(self.design.extent) < SUSPECT_MARGIN:
            return False
        return not np.abs(self.design.predictors(theta)).max() < SUSPECT_MARGIN

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        design = self.design
        row_of_cell = design.row_of_cell()
        has_events = np.bincount(row_of_cell, self.outcome) > 0
        has_others = np.bincount(row_of_cell, design.trials[row_of_cell] - self.outcome) > 0
        sign = np.where(has_events, 1.0, -1.0)
        margins = np.where(has_events & has_others, -np.inf, sign * self.design.predictors(theta))
        return (design.columns[:, : design.n_rows] * sign).T, margins
