"""Intervals that invert the bootstrap test: profile limits, each at a cutoff simulated at that limit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rarefit._kernels.mixed import LARGEST_TAU, spread_of
from rarefit._types import Floats
from rarefit._version import Versioned
from rarefit.common.chi_square import critical_value
from rarefit.common.parallel import Workers
from rarefit.common.seeds import Rng, read_count, read_seed
from rarefit.exceptions import Interrupted
from rarefit.inference.bootstrap import MAX_RESAMPLES, BootstrapTest, bootstrap_test, check_resolution
from rarefit.inference.profiles import Interval, Profiles
from rarefit.models.estimate import Estimate
from rarefit.models.estimate import estimate as fit_model
from rarefit.models.model import Restriction

_RESOLUTION = 0.02  # Of the root of the statistic; simulation error is larger.
_LARGEST_ROOT = 12.0
_SETTLED = 1e-3  # The chance that simulated data break a separation; too small to move a p-value.


class BootstrapInterval(Versioned, Interval):
    """An `Interval` that also has the ``confidence_level``, ``n_resamples``, ``double`` and ``seed`` that made it.

    ``n_failed`` counts the failed refits at every value tried.
    """

    confidence_level: float
    n_resamples: int
    double: bool
    seed: int
    n_failed: int


def bootstrap_intervals(
    estimate: Estimate,
    rows: Sequence[Floats | None],
    confidence_level: float,
    *,
    n_resamples: int = 1999,
    double: bool = True,
    rng: Rng = None,
    workers: Workers = 1,
) -> BootstrapInterval:
    """Limits for each linear function of theta; a row of None is tau."""
    root, alpha = math.sqrt(critical_value(confidence_level)), 1 - confidence_level
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    check_resolution(n, alpha)
    profiles, failures = Profiles(estimate), []

    def test(restriction: Restriction) -> BootstrapTest:
        try:
            result = bootstrap_test(estimate, restriction, "", n_resamples=n, double=double, rng=seed, workers=workers)
        except Interrupted:
            raise KeyboardInterrupt from None  # Part of the test of one trial value is no result.
        failures.append(result.n_failed)
        return result

    def limit(row: Floats | None, side: int) -> float:
        edge = _edge_of_data(estimate, row, side)
        return _find_limit(
            lambda root: profiles.limits(row, root * root / 2, (side,))[0],
            lambda value: test(_holding(estimate, row, value)),
            side * math.inf if row is not None or side > 0 else 0.0,
            edge,
            side,
            root,
            alpha,
        )

    interval = BootstrapInterval(*(np.array([limit(row, side) for row in rows]) for side in (-1, 1)))
    interval.confidence_level, interval.n_resamples, interval.double = confidence_level, n, bool(double)
    interval.seed, interval.n_failed = seed, sum(failures)
    return interval


def _holding(estimate: Estimate, row: Floats | None, value: float) -> Restriction:
    if row is None:
        spread = spread_of(min(value, LARGEST_TAU), estimate.knee)
        return Restriction(np.zeros((0, len(estimate.theta))), np.zeros(0), spread)
    length = math.hypot(*row)
    return Restriction(row[None] / length, np.array([value / length]))


def _edge_of_data(estimate: Estimate, row: Floats | None, side: int) -> float:
    """Along a separation, the value past which the simulated data no longer change, and so neither does the test."""
    cone = estimate.separation if estimate.model.penalty else None
    if row is None or cone is None or cone.estimable(row[None])[0] or cone.sign(row) != side:
        return side * math.inf
    plain = estimate.model.with_data(replace(estimate.model.data, groups=None), None)
    unpenalized = fit_model(plain, quiet=True)
    length = plain.basis.shape[1]
    user = np.linalg.lstsq(estimate.model.basis.T, row[:length])[0]
    return Profiles(unpenalized).limits(user @ plain.basis, _SETTLED, (-side,))[0]


def _find_limit(
    limit_at: Callable[[float], float],
    test: Callable[[float], BootstrapTest],
    end: float,
    edge: float,
    side: int,
    root: float,
    alpha: float,
) -> float:
    """Bracket the root of the statistic at which the test starts to reject. Accepting ``edge`` accepts up to ``end``.

    The simulated cutoff is a good guess, but no more: in sparse data it often ties with the observed statistic.
    """
    accepted, rejected, step = 0.0, math.inf, _RESOLUTION
    while rejected - accepted > 2 * _RESOLUTION:
        value = limit_at(root)
        if not math.isfinite(value):
            return value
        last = side * value >= side * edge
        result = test(edge if last else value)
        guess = math.sqrt(result.critical_value(alpha))
        if result.pvalue > alpha + 1e-12:
            if last or value == end or root > _LARGEST_ROOT:
                return end
            accepted, root = root, min(max(guess + _RESOLUTION / 2, root + step), 2 * root)
        else:
            rejected, root = root, min(guess - _RESOLUTION / 2, root - step)
        if not accepted < root < rejected:
            root = (accepted + rejected) / 2
        step *= 1.9
    return limit_at((accepted + rejected) / 2)
