"""Intervals that invert the bootstrap test: profile limits, each at a cutoff simulated at that limit."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from rarefit.common.chi_square import critical_value
from rarefit.exceptions import Interrupted
from rarefit.inference.profiles import Interval, Profiles
from rarefit.inference.resampling.bootstrap import MAX_RESAMPLES, BootstrapTest, bootstrap_test, check_resolution
from rarefit.models.estimation import Estimate
from rarefit.models.estimation import estimate as fit_model
from rarefit.models.model import Model
from rarefit.models.parameters import Curved, Parameter, Restriction
from rarefit.runtime.parallel import Workers
from rarefit.runtime.seeds import Rng, read_count, read_seed

_RESOLUTION = 0.02  # Of the root of the statistic; simulation error is larger.
LARGEST_ROOT = 12.0
_SETTLED = 1e-3  # The chance that simulated data break a separation; too small to move a p-value.


class BootstrapInterval(Interval):
    """An `Interval` that also has the ``n_resamples``, ``double`` and ``seed`` that made it.

    ``n_failed`` counts the failed refits at every value tried.
    """

    n_resamples: int
    double: bool
    seed: int
    n_failed: int


def bootstrap_intervals(
    estimate: Estimate,
    parameters: Sequence[Parameter],
    confidence_level: float,
    *,
    n_resamples: int = 1999,
    double: bool = True,
    rng: Rng = None,
    workers: Workers = 1,
) -> BootstrapInterval:
    root, alpha = math.sqrt(critical_value(confidence_level)), 1 - confidence_level
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    check_resolution(n, alpha)
    if name := next((each.name for each in parameters if each.kind == "cor"), None):
        raise ValueError(f"{name} has no bootstrap interval, as it can be tested only against 0. Use method='profile'.")
    profiles, failures = Profiles(estimate), []

    def test(restriction: Restriction) -> BootstrapTest:
        try:
            result = bootstrap_test(estimate, restriction, "", n_resamples=n, double=double, rng=seed, workers=workers)
        except Interrupted:
            raise KeyboardInterrupt from None  # Part of the test of one trial value is no result.
        failures.append(result.n_failed)
        return result

    def limit(parameter: Parameter, side: int) -> float:
        return _find_limit(
            lambda root: profiles.limits(parameter, root * root / 2, (side,))[0],
            lambda value: test(parameter.held_at(value)),
            math.inf if side > 0 else parameter.transform.lowest,
            edge_of_data(estimate, parameter, side),
            side,
            root,
            alpha,
        )

    interval = BootstrapInterval(*(np.array([limit(each, side) for each in parameters]) for side in (-1, 1)))
    interval.n_resamples, interval.double, interval.seed, interval.n_failed = n, bool(double), seed, sum(failures)
    return interval.described([each.name for each in parameters], confidence_level, ["bootstrap"] * len(parameters))


def only_penalty_bounds(estimate: Estimate, parameter: Parameter, side: int) -> bool:
    """Whether a separation lets the plain likelihood reach its supremum as the parameter runs off to this side."""
    straight = not (parameter.bounded or isinstance(parameter, Curved))
    if not (estimate.model.penalty and straight) or (cone := estimate.separation) is None:
        return False
    return not cone.estimable(parameter.row[None])[0] and cone.sign(parameter.row) != -side


def edge_of_data(estimate: Estimate, parameter: Parameter, side: int) -> float:
    """Along a separation, the value past which the simulated data no longer change, and so neither does the test."""
    model, cone, row = estimate.model, estimate.separation, parameter.row
    if cone is None or not only_penalty_bounds(estimate, parameter, side) or cone.sign(row) != side:
        return side * math.inf
    plain = Model(model.family.with_data(replace(model.data, groups=None, random_terms=())))
    same = np.linalg.lstsq(model.layout.basis.T, row[model.layout.coefficients])[0] @ plain.layout.basis
    return Profiles(fit_model(plain, quiet=True)).limits(replace(parameter, row=same), _SETTLED, (-side,))[0]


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
            if last or value == end or root > LARGEST_ROOT:
                return end
            accepted, root = root, min(max(guess + _RESOLUTION / 2, root + step), 2 * root)
        else:
            rejected, root = root, min(guess - _RESOLUTION / 2, root - step)
        if not accepted < root < rejected:
            root = (accepted + rejected) / 2
        step *= 1.9
    return limit_at((accepted + rejected) / 2)
