"""The linear functions that decide an ordinal level's probability, and their limits at infinity."""

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.random.intercept import LARGEST_TAU
from rarefit._types import Floats, Indices
from rarefit.models.estimation import Estimate
from rarefit.models.families.ordinal import Ordinal
from rarefit.prediction.limits import follow_cone, linear_predictors

_VANISHED = -1e5  # Log odds that no random intercept brings back from 0, yet that leave the others their digits.


class Contrasts:
    """Sums of cuts: each cut alone or, in the adjacent family, the log odds of each pair of levels.

    Levels are the model's kept ones. Level k gets likelier with contrast c if ``raises[k, c]``, and less likely if
    ``lowers[k, c]``. A contrast falls by its entry of ``steps`` for each unit of the linear predictor.
    """

    def __init__(self, estimate: Estimate) -> None:
        model = estimate.model
        assert isinstance(model.family, Ordinal)
        self.estimate, self.model = estimate, model
        m = self.n_cuts = len(model.family.kept_levels) - 1
        low, high = (
            np.triu_indices(m + 1, 1) if model.family.name == "adjacent" else (np.arange(m), np.arange(1, m + 1))
        )
        levels = np.arange(m + 1)[:, None]
        self.patterns = ((low <= levels[:-1]) & (levels[:-1] < high)).T.astype(np.float64)
        self.steps = self.patterns.sum(axis=1)
        self.raises, self.lowers = (
            levels == low,
            levels >= high if model.family.name == "continuation" else levels == high,
        )
        self.thresholds, self.slopes = np.split(estimate.theta[: model.layout.basis.shape[1]], [m])

    def rows(self, c: int, x: Floats) -> Floats:
        """One contrast at each row of predictors, as a function of theta."""
        return np.hstack([np.tile(self.patterns[c], (len(x), 1)), -self.steps[c] * x])

    def values(self, x: Floats, offset: Floats) -> Floats:
        """Each contrast's estimate: infinite where it diverges, and NaN where either sign serves."""
        found = [linear_predictors(self.estimate, self.rows(c, x)) for c in range(len(self.steps))]
        return np.asarray(found - np.outer(self.steps, offset))

    def cuts(self, x: Floats, offset: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Finite cuts that give the limiting probabilities, and which of those the fit leaves open."""
        cuts = self.thresholds[:, None] - (x @ self.slopes + offset)
        if self.estimate.regular:
            return cuts, np.zeros((self.n_cuts + 1, len(x)), bool)
        values = self.values(x, offset)
        vanished = self.raises @ np.isneginf(values) | self.lowers @ np.isposinf(values)
        if self.model.family.name == "adjacent":
            heights = np.where(vanished, -np.inf, np.vstack([np.zeros(len(x)), -cuts.cumsum(axis=0)]))
            cuts = -np.diff(np.maximum(heights - heights.max(axis=0), _VANISHED), axis=0)
        else:
            cuts = np.where(np.isinf(values), np.copysign(1e30, values), cuts)
        return cuts, (self.raises | self.lowers) @ np.isnan(values) & ~vanished

    @np.errstate(under="ignore")
    def chances(self, raising: Floats, lowering: Floats) -> Floats:
        """Each level's probability, with one set of contrasts where they raise it and another where they lower it."""
        if self.model.family.name != "adjacent":
            return self.model.family.probabilities(raising, lowering)
        higher, lower = np.exp(np.minimum(-raising, 700)), np.exp(np.minimum(lowering, 700))
        odds_against = np.tensordot(self.raises, higher, 1) + np.tensordot(self.lowers, lower, 1)
        return np.where(odds_against < 1e300, 1 / (1 + odds_against), 0)

    def latent_ranges(self, x: Floats) -> tuple[Floats, Floats]:
        """At infinite tau, the range of b / tau that gives each level; NaN where the fit leaves it open."""
        theta, cliffs = self.estimate.theta[:-1] / LARGEST_TAU, np.empty((len(self.steps), len(x)))
        for c, step in enumerate(self.steps):
            rows = self.rows(c, x)
            cliffs[c] = follow_cone(self.estimate.cone, rows, rows @ theta) / step
        low = np.array([np.fmax.reduce(cliffs[chosen], initial=-np.inf) for chosen in self.lowers])
        high = np.array([np.fmin.reduce(cliffs[chosen], initial=np.inf) for chosen in self.raises])
        undecided = (self.raises | self.lowers) @ np.isnan(cliffs) & (low < high)
        return np.where(undecided, np.nan, low), np.maximum(low, high)


def latent_bounds(estimate: Estimate, cluster_of_cell: Indices) -> tuple[Floats, Floats]:
    """At infinite tau, the range of b / tau that each stored cluster's outcomes allow."""
    design = estimate.model.design
    starts, ends = Contrasts(estimate).latent_ranges(design.columns.T[design.row_of_cell()])
    cells, levels = np.nonzero(estimate.model.family.outcome.reshape(design.n_cells, -1))
    low, high = np.full(design.n_clusters, -np.inf), np.full(design.n_clusters, np.inf)
    np.fmax.at(low, cluster_of_cell[cells], starts[levels, cells])
    np.fmin.at(high, cluster_of_cell[cells], ends[levels, cells])
    return low, high
