"""The adjacent-category model: a threshold less the linear predictor is log(P(Y = k) / P(Y = k + 1))."""

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.families import adjacent
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.models.design import Design
from rarefit.models.families.base import Contrasts
from rarefit.models.families.ordinal import Ordinal


class Adjacent(Ordinal):
    name, long_name = "adjacent", "adjacent-category"
    odds_of = "each level against the one below it"
    wording = Ordinal.wording._replace(gap="The slopes still count {} as a step of the scale.")
    links = ("logit",)

    def kernel(self, design: Design) -> adjacent.Adjacent:
        return adjacent.Adjacent(design, len(self.kept_levels))

    def compared(self, k: int) -> tuple[slice, slice]:
        return slice(k, k + 1), slice(k + 1, k + 2)

    def split(self, low: int, high: int) -> tuple[list[int], NDArray[np.bool]]:
        return list(range(low, high)), np.ones(len(self.data.y), bool)

    def information_of_shares(self) -> float:
        mean = sum(k * share for k, share in enumerate(self.shares))
        return sum((k - mean) ** 2 * share for k, share in enumerate(self.shares))

    @cached_property
    def contrasts(self) -> Contrasts:
        """The log odds of each pair of levels."""
        (low, high), levels = np.triu_indices(self.n_thresholds + 1, 1), np.arange(self.n_thresholds + 1)[:, None]
        return Contrasts(((low <= levels[:-1]) & (levels[:-1] < high)).T.astype(float), levels == low, levels == high)

    @np.errstate(under="ignore")
    def probability_bounds(self, raising: Floats, lowering: Floats) -> Floats:
        higher, lower = np.exp(np.minimum(-raising, 700)), np.exp(np.minimum(lowering, 700))
        odds_against = np.tensordot(self.contrasts.raises, higher, 1) + np.tensordot(self.contrasts.lowers, lower, 1)
        return np.where(odds_against < 1e300, 1 / (1 + odds_against), 0)

    def comparisons(self, seen: NDArray[np.bool]) -> tuple[Indices, Floats, NDArray[np.bool]]:
        """Each row's lowest observed level must gain on the others, and keep level with those also observed."""
        lowest, steps = seen.argmax(axis=1), np.tri(seen.shape[1], self.n_thresholds, -1)
        rows, rivals = np.nonzero(np.arange(seen.shape[1]) != lowest[:, None])
        return rows, steps[rivals] - steps[lowest[rows]], seen[rows, rivals]
