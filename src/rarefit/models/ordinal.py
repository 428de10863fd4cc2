"""Cumulative, adjacent-category and continuation-ratio models.

An empty level sends thresholds to infinity, which is a separation like any other. The exception is an
interior level of a cumulative model: its two thresholds coincide, so they are solved for as one.
"""

import math
from bisect import bisect
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.adjacent import Adjacent
from rarefit._kernels.intervals import Intervals
from rarefit._kernels.likelihood import Family, Likelihood
from rarefit._kernels.links import LINKS
from rarefit._kernels.ordinal import Ordinal, count_levels
from rarefit._kernels.ordinal_jeffreys import OrdinalJeffreys
from rarefit._messages import check_choice, show
from rarefit._types import Floats
from rarefit.models.columns import is_number, read_counts
from rarefit.models.design import build_design
from rarefit.models.model import Model
from rarefit.models.observations import Observations
from rarefit.models.scales import read_scale
from rarefit.models.separation import SUSPECT_MARGIN

FAMILIES = {"cumulative": "cumulative", "adjacent": "adjacent-category", "continuation": "continuation-ratio"}

# How far above and below its threshold a latent variable lies with chance exp(-SUSPECT_MARGIN).
_FAR_TAILS = {"logit": (15.0, 15.0), "probit": (5.0, 5.0), "cloglog": (2.7, 15.0)}
_LATENT_PRECISION = {"logit": 1 / 3, "probit": 1.0, "cloglog": 1.0}


class OrdinalModel(Model):
    """``kept_levels`` are the positions of the levels that kernels see; ``outcome`` counts them in each cell."""

    def __init__(self, data: Observations, family: str, link: str, penalty: str | None, keep_all: bool = False) -> None:
        check_choice(family, "family", FAMILIES)
        check_choice(link, "link", LINKS)
        if family == "adjacent" and link != "logit":
            raise ValueError(f"The adjacent family has only the logit link, not {link!r}.")
        assert data.scale is not None
        self.data, self.family, self.link, self.penalty, self.sizes = data, family, link, penalty, data.weights
        self.title = f"{FAMILIES[family]} {link} model"
        m = self.n_thresholds = len(data.scale.levels) - 1
        self.names = (*(f"{low}|{high}" for low, high in pairwise(data.scale.levels)), *data.names)
        self.terms = {term: tuple([i + m for i in columns]) for term, columns in data.terms.items()}

        self.level_counts = np.bincount(data.y.astype(np.intp), data.weights, m + 1).astype(np.int64)
        counts = self.level_counts.tolist()
        keep_all = keep_all or family != "cumulative"
        self.kept_levels = [k for k in range(m + 1) if counts[k] or k in (0, m) or keep_all]
        self._kept_counts = [counts[k] for k in self.kept_levels]
        width = len(self.kept_levels)
        rank = [bisect(self.kept_levels, k) - 1 for k in range(m + 1)]

        # The thresholds take the intercept's place, and absorb the centring.
        full = build_design(data, self.sizes, True)
        self.design = full._replace(columns=full.columns[1:], extent=full.extent[1:])
        self.basis = np.zeros((len(self.names), width - 1 + len(data.names)))
        for k in range(m):
            self.basis[k, rank[k]] = 1
        self.basis[:m, width - 1 :] = -full.basis[0, 1:]
        self.basis[m:, width - 1 :] = full.basis[1:, 1:]
        self.outcome = count_levels(full.cell_of_row, data.y, data.weights, np.array(rank, np.intp), full.n_cells)

        shares = [(count + 0.5) / (self.n_trials + width / 2) for count in self._kept_counts]
        self.unit_information = _LATENT_PRECISION[link] * (1 - sum(share**3 for share in shares))
        if family == "adjacent":
            mean = sum(k * share for k, share in enumerate(shares))
            self.unit_information = sum((k - mean) ** 2 * share for k, share in enumerate(shares))

    @property
    def constant(self) -> float:
        return -sum(map(math.log, self.design.basis.diagonal()[1:].tolist())) if self.penalty else 0.0

    @property
    def applicable_penalty(self) -> str | None:
        return None if self.has_groups else "firth"

    def describe_constant_outcome(self) -> str | None:
        assert self.data.scale is not None
        seen = np.flatnonzero(self.level_counts)
        return f"is always {show(self.data.scale.levels[seen[0]])}" if len(seen) == 1 else None

    def new_family(self) -> Ordinal:
        if self.family == "adjacent":
            return Adjacent(self.design, len(self.kept_levels))
        return Intervals(self.design, len(self.kept_levels), LINKS[self.link], self.family == "continuation")

    def penalize(self, family: Family, likelihood: Likelihood) -> OrdinalJeffreys:
        assert isinstance(family, Ordinal)
        return OrdinalJeffreys(family, self.family == "cumulative")

    def report_outcomes(self, counts: Floats) -> NDArray[Any]:
        assert self.data.scale is not None
        if self.data.weights is None:
            levels = [self.data.scale.levels[k] for k in self.kept_levels]
            labels = np.array(levels) if all(map(is_number, levels)) else np.fromiter(levels, object)
            return np.asarray(labels[counts.argmax(axis=-1)])
        declared = np.zeros((*counts.shape[:-1], self.n_thresholds + 1), np.int64)
        declared[..., self.kept_levels] = counts
        return declared

    def for_any_outcome(self) -> "OrdinalModel":
        whole = len(self.kept_levels) > self.n_thresholds
        return self if whole else OrdinalModel(self.data, self.family, self.link, self.penalty, keep_all=True)

    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        assert self.data.scale is not None
        levels, sizes = self.data.scale.levels, self.row_sizes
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
        return counts, np.full(len(counts), self.constant)

    def with_data(self, data: Observations, penalty: str | None) -> "OrdinalModel":
        return OrdinalModel(data, self.family, self.link, penalty)

    def with_counts(self, counts: Floats) -> "OrdinalModel":
        rows, levels = np.nonzero(counts)
        y = np.array(self.kept_levels, np.float64)[levels]
        return self.with_data(replace(self.data.take_rows(rows), y=y, weights=counts[rows, levels]), self.penalty)

    def plain_start(self) -> Floats:
        counts = [count + 0.5 for count in self._kept_counts]
        below, above, theta = 0.0, sum(counts), np.zeros(self.basis.shape[1])
        for k, (count, following) in enumerate(pairwise(counts)):
            below, above = count + (below if self.family == "cumulative" else 0), above - count
            theta[k] = _threshold(self.link, below / (following if self.family == "adjacent" else above))
        if (offset := self.design.offset) is not None:
            n, m = self.design.n_rows, len(counts) - 1
            theta[:m] += offset[:n].mean()
            theta[m:] = -self.design.columns[:, :n] @ offset[:n] / n
        return theta

    def _predictors(self, theta: Floats) -> Floats:
        return self.design.predictors(theta[len(self.kept_levels) - 1 :])

    def looks_extreme(self, theta: Floats) -> bool:
        eta, thresholds = self._predictors(theta), theta[: len(self.kept_levels) - 1].tolist()
        above, below = _FAR_TAILS[self.link]
        return not (max(thresholds) - eta.min() < above and eta.max() - min(thresholds) < below)

    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        """One for each threshold that bounds an observation, or in the adjacent family for each rival level."""
        design, width = self.design, len(self.kept_levels)
        seen = np.zeros((design.n_rows, width), bool)
        cells, levels = np.nonzero(self.outcome.reshape(-1, width))
        seen[design.row_of_cell()[cells], levels] = True
        eta, m = self._predictors(theta), width - 1
        if self.family == "adjacent":
            # Each row's lowest observed level must gain on the others, and keep level with those also observed.
            lowest = seen.argmax(axis=1)
            rows, rivals = np.nonzero(np.arange(width) != lowest[:, None])
            steps = np.tri(width, m, -1)
            patterns = steps[rivals] - steps[lowest[rows]]
            margins = patterns @ theta[:m] - patterns.sum(axis=1) * eta[rows]
            margins[seen[rows, rivals]] = -np.inf
        else:
            passed = seen[:, 1:]
            if self.family == "continuation":
                passed = np.logical_or.accumulate(passed[:, ::-1], axis=1)[:, ::-1]
            rows, thresholds = np.nonzero(seen[:, :-1] | passed)
            stops, passes = seen[rows, thresholds], passed[rows, thresholds]
            patterns = np.eye(m)[thresholds] * np.where(stops, 1.0, -1.0)[:, None]
            above, below = _FAR_TAILS[self.link]
            margins = (theta[thresholds] - eta[rows]) * SUSPECT_MARGIN / np.where(stops, above, -below)
            margins[stops & passes] = -np.inf
        return np.hstack([patterns, -patterns.sum(axis=1, keepdims=True) * design.columns.T[rows]]), margins


def _threshold(link: str, odds: float) -> float:
    """Roughly where the link's distribution has these odds."""
    return math.log(math.log1p(odds)) if link == "cloglog" else math.log(odds) / (1.8 if link == "probit" else 1)
