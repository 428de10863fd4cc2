"""The continuation-ratio model: a threshold less the linear predictor is the link of P(Y = k | Y >= k)."""

import numpy as np

from rarefit._kernels.families.cumulative import Intervals
from rarefit._lazy import cached_property
from rarefit.models.design import Design
from rarefit.models.families.base import Contrasts
from rarefit.models.families.ordinal import Ordinal


class Continuation(Ordinal):
    name, long_name = "continuation", "continuation-ratio"
    odds_of = "going beyond a level once it is reached"

    def kernel(self, design: Design) -> Intervals:
        return Intervals(design, len(self.kept_levels), self.link.code, True)

    def compared(self, k: int) -> tuple[slice, slice]:
        return slice(k, k + 1), slice(k + 1, None)

    @cached_property
    def contrasts(self) -> Contrasts:
        m = self.n_thresholds
        return Contrasts(np.eye(m), np.eye(m + 1, m, dtype=bool), np.tri(m + 1, m, -1, dtype=bool))
