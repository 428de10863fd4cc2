"""The maximum without one of very many clusters, at a cost that does not grow with their number.

The log-likelihood is a sum over clusters, and leaving one out moves its maximum very little. So the sum is expanded
once, to the third order, and each cluster's own term is taken from that.
"""

import math
from typing import NamedTuple

import numpy as np

from rarefit._kernels.core.likelihood import Likelihood
from rarefit._types import Floats
from rarefit.models.model import Model
from rarefit.models.parameters import Restriction

_STEP = 0.1  # Of the differences that give third derivatives, in standard errors.
_FLAT = 1e-7  # The information along a separated direction is less.
_UNMOVED = 1e-5  # What rounding leaves of such a direction in the rows that it spares.
_MOST_LEVERAGE = 0.05  # A cluster with a larger share of the information could hide another maximum.
_TOLERANCE = 1e-5  # A bound on the terms left out, in standard errors. They are mostly a tenth of it.


class Expansion(NamedTuple):
    """Around a maximum. ``free`` has a column for each way in which it can move, a standard error long.

    ``flat`` has those of any separation, and ``held`` a row for each variance that is 0 and could rise. ``bends`` is
    the information's slope along each free column.
    """

    model: Model
    theta: Floats
    value: float
    gradient: Floats
    information: Floats
    bends: Floats
    free: Floats
    flat: Floats
    held: Floats
    pushed: Floats  # Lifts every variance that is 0 off its bound, so that the others can be checked.

    def without(self, twins: Likelihood, cuts: Floats) -> tuple[Floats, float] | None:
        """The maximizer and the maximum, if they are sure, given two copies of a cluster and its cuts by parameter."""
        if np.abs(cuts @ self.flat[: cuts.shape[-1]]).max(initial=0) > _UNMOVED:
            return None
        doubled = twins.derivatives(self.theta)
        own_value, own_gradient, own = doubled[0] / 2, doubled[1] / 2, doubled[2] / 2
        gradient, information, free = self.gradient - own_gradient, self.information - own, self.free
        leverage = np.linalg.norm(free.T @ own @ free)
        shares = [abs(row @ own @ row / (row @ self.information @ row)) for row in self.held]
        if not (math.isfinite(own_value) and max([leverage, *shares]) < _MOST_LEVERAGE):
            return None
        change = np.zeros_like(own)
        for _ in range(3):  # Each gains as many digits as the change of information is small.
            move = np.linalg.solve(free.T @ (information + change / 2) @ free, gradient @ free)
            change = self.bends @ move
        step, extent = free @ move, self.model.design.extent
        # Each further order is smaller by about the move of a linear predictor, or of the information.
        ratio = max(np.linalg.norm(step[: len(extent)] * extent), np.linalg.norm(free.T @ change @ free))
        error = np.linalg.norm(move) * ratio * (ratio / 6 + leverage / 2)
        rises = (self.held @ (gradient - (information + change / 2) @ step) > 0).any()
        if rises or not (error < _TOLERANCE and self.model.random.admits(self.theta + step + self.pushed)):
            return None
        gain = gradient @ step - step @ (information / 2 + change / 6) @ step
        return self.theta + step, float(self.value - own_value + gain)


def expand(model: Model, theta: Floats, restriction: Restriction | None) -> Expansion | None:
    """None where the maximum is on a curved bound or very near any, or is no peak."""
    size, p, random = len(theta), model.layout.coefficients.stop, model.layout.random
    zero = np.array([each.row / np.linalg.norm(each.row) for each in random if each.at(theta) == 0]).reshape(-1, size)
    if len(zero) and any(each.kind == "cor" for each in random):
        return None
    given = np.empty((0, size)) if restriction is None else restriction.rows
    held = zero[np.linalg.norm(zero @ given.T, axis=1) < 1 - _UNMOVED]
    fixed, pushed = np.vstack([given, held]), zero.sum(axis=0)
    allowed = np.linalg.svd(fixed)[2][len(fixed) :].T * (pushed == 0)[:, None]
    kernel = model.kernels().objective
    value, gradient, information = kernel.derivatives(theta)
    if not math.isfinite(value):
        return None
    sizes, axes = np.linalg.eigh(allowed.T @ information @ allowed)
    flat, free = allowed @ axes[:, sizes < _FLAT], allowed @ axes[:, sizes >= _FLAT] / np.sqrt(sizes[sizes >= _FLAT])
    points = theta + _STEP * np.stack([free.T, -free.T], axis=1)
    if (np.abs(flat[p:]) > _UNMOVED).any() or not all(map(model.random.admits, points.reshape(-1, size) + pushed)):
        return None
    bends = np.empty((size, size, len(points)))
    for k, (ahead, behind) in enumerate(np.ascontiguousarray(points)):
        (high, _, more), (low, _, less) = kernel.derivatives(ahead), kernel.derivatives(behind)
        if not math.isfinite(high + low):
            return None
        bends[..., k] = (more - less) / (2 * _STEP)
    return Expansion(model, theta, value, gradient, information, bends, free, flat, held, pushed)
