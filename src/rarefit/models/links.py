"""The links. Their probabilities and derivatives are the kernels'; see `Family.probabilities`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.families.links import CODES, interval
from rarefit._types import Floats
from rarefit.models.separation import SUSPECT_MARGIN


class Link(NamedTuple):
    """The distribution of a latent variable.

    Attributes
    ----------
    quantile : callable
        The cut with these chances below and above it, from whichever is the more precise, and the density there.
    far_tails : tuple
        How far above and below its threshold the variable lies with chance exp(-SUSPECT_MARGIN).
    precision : float
        The information that it has on its own location.
    densest : callable
        The start of the interval of a given width that holds the most probability.
    """

    name: str
    code: int
    quantile: Callable[[Floats, Floats], tuple[Floats, Floats]]
    far_tails: tuple[float, float]
    precision: float
    densest: Callable[[float], float]

    @np.errstate(over="ignore", under="ignore")
    def tail(self, cut: Floats, upper: NDArray[np.bool_] | bool = False) -> Floats:
        """The chance of lying below a cut, or above it where ``upper``."""
        if self.name != "logit":
            return self.between(np.where(upper, cut, -np.inf), np.where(upper, np.inf, cut))
        chance: Floats = cut * (2.0 * upper - 1)  # Several times quicker than the kernel, which works in logarithms.
        np.exp(chance, out=chance)
        chance += 1
        return np.reciprocal(chance, out=chance)

    @np.errstate(under="ignore")
    def between(self, low: Floats, high: Floats) -> Floats:
        """The chance of lying between two cuts, which may be infinite."""
        low, high = np.broadcast_arrays(low, high)
        logs = interval(self.code, *(np.resize(each, each.size - each.size % -8) for each in (low, high)))[0]
        return np.asarray(np.exp(logs[: low.size]).reshape(low.shape))


def _logit(below: Floats, above: Floats) -> tuple[Floats, Floats]:
    return np.log(below) - np.log(above), below * above


def _probit(below: Floats, above: Floats) -> tuple[Floats, Floats]:
    from scipy.special import ndtri

    cut = np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))
    return cut, np.exp(-cut * cut / 2) / math.sqrt(2 * math.pi)


def _cloglog(below: Floats, above: Floats) -> tuple[Floats, Floats]:
    hazard = -np.where(below < above, np.log1p(-below), np.log(above))
    return np.log(hazard), hazard * above


def _centred(width: float) -> float:
    return -width / 2


def _skewed(width: float) -> float:
    return math.log(width / math.expm1(width))


LINKS = {
    "logit": Link("logit", CODES["logit"], _logit, (SUSPECT_MARGIN, SUSPECT_MARGIN), 1 / 3, _centred),
    "probit": Link("probit", CODES["probit"], _probit, (5.0, 5.0), 1.0, _centred),
    "cloglog": Link("cloglog", CODES["cloglog"], _cloglog, (2.7, SUSPECT_MARGIN), 1.0, _skewed),
}
