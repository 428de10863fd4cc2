"""Intervals that invert the bootstrap test: profile limits, each at a cutoff simulated at that limit."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rarefit._kernels.ladder import LARGEST_TAU, spread_of
from rarefit._types import Floats
from rarefit.inference.bootstrap import MAX_RESAMPLES, BootstrapTest, check_resolution, test_restriction
from rarefit.inference.chi_square import critical_value
from rarefit.inference.parallel import Workers
from rarefit.inference.profiles import Profiles
from rarefit.inference.seeds import Rng, read_count, read_seed
from rarefit.models.estimate import Estimate
from rarefit.models.model import Restriction

_RESOLUTION = 0.02  # Of the root of the statistic; simulation error is larger.
_LARGEST_ROOT = 12.0


def bootstrap_intervals(
    estimate: Estimate,
    rows: Sequence[Floats | None],
    confidence_level: float,
    *,
    n_resamples: int = 1999,
    double: bool = True,
    rng: Rng = None,
    workers: Workers = 1,
) -> Floats:
    """A low and a high limit for each linear function of theta; a row of None is tau."""
    root, alpha = math.sqrt(critical_value(confidence_level)), 1 - confidence_level
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    check_resolution(n, alpha)
    profiles = Profiles(estimate)

    def limit(row: Floats | None, side: int) -> float:
        return _find_limit(
            lambda root: profiles.limits(row, root * root / 2, (side,))[0],
            lambda value: test_restriction(estimate, _holding(estimate, row, value), "", n, double, seed, workers),
            side * math.inf if row is not None or side > 0 else 0.0,
            root,
            alpha,
        )

    return np.array([[limit(row, -1), limit(row, 1)] for row in rows]).reshape(-1, 2)


def _holding(estimate: Estimate, row: Floats | None, value: float) -> Restriction:
    if row is None:
        spread = spread_of(min(value, LARGEST_TAU), estimate.knee)
        return Restriction(np.zeros((0, len(estimate.theta))), np.zeros(0), spread)
    length = math.hypot(*row)
    return Restriction(row[None] / length, np.array([value / length]))


def _find_limit(
    limit_at: Callable[[float], float], test: Callable[[float], BootstrapTest], end: float, root: float, alpha: float
) -> float:
    """Bracket the root of the statistic at which the test starts to reject. ``end`` is as far as a limit can go.

    The simulated cutoff is a good guess, but no more: in sparse data it often ties with the observed statistic.
    """
    accepted, rejected, step = 0.0, math.inf, _RESOLUTION
    while rejected - accepted > 2 * _RESOLUTION:
        value = limit_at(root)
        if not math.isfinite(value):
            return value
        result = test(value)
        guess = math.sqrt(result.critical_value(alpha))
        if result.pvalue > alpha + 1e-12:
            if value == end or root > _LARGEST_ROOT:
                return end
            accepted, root = root, min(max(guess + _RESOLUTION / 2, root + step), 2 * root)
        else:
            rejected, root = root, min(guess - _RESOLUTION / 2, root - step)
        if not accepted < root < rejected:
            root = (accepted + rejected) / 2
        step *= 1.9
    return limit_at((accepted + rejected) / 2)
