"""The cumulative model: a threshold less the linear predictor is the link of P(Y <= k)."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from rarefit._kernels.families.cumulative import Intervals
from rarefit._types import Floats
from rarefit.models.design import Design
from rarefit.models.families.base import Family
from rarefit.models.families.ordinal import Ordinal

_WIDEST_GAP = 100.0  # Between thresholds; a wider one holds all the probability, to rounding.


class Cumulative(Ordinal):
    name = long_name = "cumulative"
    odds_of = "lying above any split of the scale"
    wording = Ordinal.wording._replace(gap="The thresholds on either side of {} coincide.")
    closes_gaps = True

    def kernel(self, design: Design) -> Intervals:
        return Intervals(design, len(self.kept_levels), self.link.code, False)

    def compared(self, k: int) -> tuple[slice, slice]:
        return slice(k + 1), slice(k + 1, None)

    def check_coefficients(self, beta: Floats) -> None:
        X, m, q = self.data.X, self.n_thresholds, self.data.n_nominal
        cuts = beta[:m] - X[:, X.shape[1] - q :] @ beta[len(beta) - q * m :].reshape(q, m)
        if len(crossed := np.flatnonzero((np.diff(cuts) <= 0).any(axis=0))):
            low, high = self.leading[crossed[0] : crossed[0] + 2]
            raise ValueError(
                f"Threshold {high!r} must be above {low!r}{', less their nominal slopes, in every row' * bool(q)}. "
                "Each is the link of the chance of being at or below its lower level."
            )

    def widest_gap(self, empty_level: int, drop: float, maximum: Callable[[Family], float]) -> float:
        """Parting two thresholds is the same as lowering the offset of every observation above them."""
        from scipy.optimize import brentq

        @cache
        def loglik(width: float) -> float:
            offset = (0 if self.data.offset is None else self.data.offset) - width * (self.data.y > empty_level)
            return maximum(self.with_data(replace(self.data, offset=offset)))

        inside, outside = 0.0, 8 * drop / self.n_trials
        while not loglik(outside) < loglik(0.0) - drop:
            inside, outside = outside, 3 * outside
            if inside > _WIDEST_GAP:
                return math.inf
        return float(brentq(lambda width: loglik(width) - loglik(0.0) + drop, inside, outside, rtol=1e-7))
