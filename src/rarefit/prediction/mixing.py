"""Ordinal probabilities averaged over a normal random intercept."""

import math

import numpy as np

from rarefit._types import Floats
from rarefit.models.model import Model

BLOCK = 1 << 16  # Values worked on at once, to stay in cache.


def _smooth_over(model: Model) -> float:
    """How far off the real axis the probabilities stay tame, which sets the step of any grid."""
    return (
        math.pi / model.family.n_thresholds
        if model.family.name == "adjacent"
        else 1.2
        if model.family.link.name == "cloglog"
        else 2.0
    )


def normal_rule(model: Model, tau: float, *, coarse: bool = False) -> tuple[Floats, Floats]:
    """Trapezoid nodes and weights for the standard normal, good to about 1e-11, or to 1e-4 if coarse."""
    step = 1 / math.hypot(1.5, tau / (_smooth_over(model) * (0.6 if coarse else 0.22)))
    n = math.ceil((7 if coarse else 9) / step)
    z = (np.arange(-n, n) + 0.5) * step
    weights = np.exp(-z * z / 2)
    return z, weights / weights.sum()


def with_slopes(model: Model, cuts: Floats) -> Floats:
    """For each level: its probability, and then the slope of that in each cut."""
    probabilities, slopes = model.family.probability_slopes(cuts)
    return np.concatenate([probabilities[:, None], slopes], axis=1)


@np.errstate(under="ignore")
def averaged(model: Model, cuts: Floats, tau: float) -> Floats:
    """The mean of `with_slopes` over clusters, with the slope in tau added last."""
    m, n = cuts.shape
    z, weights = normal_rule(model, tau)
    result, size = np.empty((m + 1, m + 2, n)), max(BLOCK // (len(z) * m), 1)
    for start in range(0, n, size):
        values = with_slopes(model, cuts[:, start : start + size, None] - tau * z)
        result[:, :-1, start : start + size] = values @ weights
        result[:, -1, start : start + size] = -values[:, 1:].sum(axis=1) @ (weights * z)
    return result


@np.errstate(under="ignore")
def averaged_along(model: Model, cuts: Floats, eta: Floats, tau: float) -> Floats:
    """`averaged` for rows that differ only in their linear predictor. Many rows share a table, by cubics."""
    step, first = 0.005 * math.hypot(_smooth_over(model), 2 * tau), eta.argmin()
    if not np.ptp(eta) < step * (len(eta) / 2 - 4):
        return averaged(model, cuts, tau)
    t, whole = np.modf((eta - eta[first]) / step)
    cell = whole.astype(np.intp)
    table = averaged(model, cuts[:, first, None] - step * np.arange(-1, cell.max() + 3), tau)
    outer, inner = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    shares = (outer * (2 - t), inner * (t - 1), -inner * t, outer * (t + 1))
    result = np.asarray(sum(share * table.take(cell + i, axis=-1) for i, share in enumerate(shares)))
    result[:, 0] = np.maximum(result[:, 0], 0)
    return result
