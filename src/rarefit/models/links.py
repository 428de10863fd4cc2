"""The links. Their probabilities and derivatives are the kernels'; see `Family.probabilities`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rarefit._kernels.families.links import CODES, interval
from rarefit._types import Floats
from rarefit.models.separation import SUSPECT_MARGIN


class Link(NamedTuple):
    """The distribution of a latent variable.

    Attributes
    ----------
    quantile : callable
        The cut with these chances below and above it, from whichever is the more precise.
    far_tails : tuple
        How far above and below its threshold the variable lies with chance exp(-SUSPECT_MARGIN).
    precision : float
        The information that it has on its own location.
    """

    name: str
    code: int
    quantile: Callable[[Floats, Floats], Floats]
    far_tails: tuple[float, float]
    precision: float

    @np.errstate(under="ignore")
    def between(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """The chance of lying between two cuts, which may be infinite, and the density at the higher."""
        low, high = np.broadcast_arrays(low, high)
        logs, scores = interval(self.code, *(np.resize(each, each.size - each.size % -8) for each in (low, high)))
        chance = np.exp(logs[: low.size]).reshape(low.shape)
        return chance, chance * scores[: low.size].reshape(low.shape)


def _logit(below: Floats, above: Floats) -> Floats:
    return np.log(below) - np.log(above)


def _probit(below: Floats, above: Floats) -> Floats:
    from scipy.special import ndtri

    return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))


def _cloglog(below: Floats, above: Floats) -> Floats:
    return np.log(-np.where(below < above, np.log1p(-below), np.log(above)))


LINKS = {
    "logit": Link("logit", CODES["logit"], _logit, (SUSPECT_MARGIN, SUSPECT_MARGIN), 1 / 3),
    "probit": Link("probit", CODES["probit"], _probit, (5.0, 5.0), 1.0),
    "cloglog": Link("cloglog", CODES["cloglog"], _cloglog, (2.7, SUSPECT_MARGIN), 1.0),
}
