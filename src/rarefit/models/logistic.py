"""The logistic model for events out of trials."""

import math
from dataclasses import replace

import numpy as np

from rarefit._kernels import binary
from rarefit._kernels.jeffreys import Jeffreys, Soft
from rarefit._kernels.likelihood import Family, Likelihood
from rarefit._types import Floats
from rarefit.models.design import build_design
from rarefit.models.model import Model
from rarefit.models.observations import Observations
from rarefit.models.separation import SUSPECT_MARGIN


class LogisticModel(Model):
    title = "logistic model"

    def __init__(self, data: Observations, penalty: str | None) -> None:
        self.data, self.penalty = data, penalty
        weights = 1 if data.weights is None else data.weights
        self.sizes = data.weights if data.trials is None else data.trials * weights
        self.design = build_design(data, self.sizes, data.intercept)
        self.basis = self.design.basis
        if data.intercept:
            self.names = ("Intercept", *data.names)
            self.terms = {term: tuple([i + 1 for i in columns]) for term, columns in data.terms.items()}
        else:
            self.names, self.terms = data.names, data.terms
        self.outcome = self.design.cell_totals(data.y if data.weights is None else data.y * data.weights)
        self.constant = 0.0 if data.trials is None else binary.log_coefficients(data.y, data.trials, data.weights)
        total = len(data.y) if self.sizes is None else float(self.sizes.sum())  # Internal weights can be fractions.
        self.rate = (float(self.outcome.sum()) + 0.5) / (total + 1)
        self.unit_information = self.rate * (1 - self.rate)
        if penalty:
            # The determinant is that of the user's columns; the basis is triangular.
            self.constant -= self.penalty_scale * sum(map(math.log, self.basis.diagonal().tolist()))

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

    def _predictors(self, theta: Floats) -> Floats:
        design = self.design
        eta: Floats = theta @ design.columns[:, : design.n_rows]
        return eta if design.offset is None else eta + design.offset[: design.n_rows]

    def looks_extreme(self, theta: Floats) -> bool:
        return not np.abs(self._predictors(theta)).max() < SUSPECT_MARGIN

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        design = self.design
        row_of_cell = design.row_of_cell()
        has_events = np.bincount(row_of_cell, self.outcome) > 0
        has_others = np.bincount(row_of_cell, design.trials[row_of_cell] - self.outcome) > 0
        sign = np.where(has_events, 1.0, -1.0)
        margins = np.where(has_events & has_others, -np.inf, sign * self._predictors(theta))
        return (design.columns[:, : design.n_rows] * sign).T, margins
