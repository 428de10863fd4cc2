"""Each level's probability in the ordinal families, on arrays.

A cut is a threshold minus the linear predictor. Cuts and levels run along the first axis.
"""

import numpy as np

from rarefit._types import Floats

_TINY = 1e-300


@np.errstate(over="ignore", under="ignore")
def tails(link: str, cuts: Floats) -> tuple[Floats, Floats, Floats]:
    """The link's distribution function, its complement and its density."""
    if link == "logit":
        below, above = 1 / (1 + np.exp(-cuts)), 1 / (1 + np.exp(cuts))
        return below, above, below * above
    if link == "probit":
        from scipy.special import ndtr

        return ndtr(cuts), ndtr(-cuts), np.exp(-cuts * cuts / 2) / np.sqrt(2 * np.pi)
    hazard = np.exp(np.minimum(cuts, 10))
    above = np.exp(-hazard)
    return -np.expm1(-hazard), above, hazard * above


@np.errstate(divide="ignore", invalid="ignore")
def quantile(link: str, below: Floats, above: Floats) -> Floats:
    """The cut with these tails, from whichever is the more precise."""
    if link == "logit":
        return np.log(below) - np.log(above)
    if link == "probit":
        from scipy.special import ndtri

        return np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))
    return np.log(-np.where(below < above, np.log1p(-below), np.log(above)))


@np.errstate(under="ignore")
def chances(family: str, link: str, cuts: Floats, passed: Floats | None = None) -> Floats:
    """Outside the adjacent family, ``passed`` can replace the cuts where they bound a level from below."""
    zero = np.zeros((1, *cuts.shape[1:]))
    if family == "adjacent":
        heights = np.concatenate([zero, -cuts.cumsum(axis=0)])
        odds = np.exp(heights - heights.max(axis=0))
        return np.asarray(odds / odds.sum(axis=0))
    below, above, _ = tails(link, cuts)
    before, beyond = (below, above) if passed is None else tails(link, passed)[:2]
    if family == "continuation":
        reached = np.concatenate([zero + 1, beyond.cumprod(axis=0)])
        return np.asarray(reached * np.concatenate([below, zero + 1]))
    inner = np.where(before[:-1] > 0.5, beyond[:-1] - above[1:], below[1:] - before[:-1])
    return np.concatenate([below[:1], np.maximum(inner, 0), beyond[-1:]])


def level_scores(family: str, link: str, cuts: Floats, probabilities: Floats) -> Floats:
    """Entry [k, j] is the slope of level k's log probability in cut j; it is finite where that probability is 0."""
    m = len(cuts)
    if family == "adjacent":
        below, above = probabilities[:-1].cumsum(axis=0), probabilities[:0:-1].cumsum(axis=0)[::-1]
        higher = np.tri(m + 1, m, -1, bool).reshape(m + 1, m, *[1] * (cuts.ndim - 1))
        return np.where(higher, -below, above)
    below, above, density = tails(link, cuts)
    if family == "cumulative":
        below, above = probabilities[:-1], probabilities[1:]
    stopping, passing = (np.where(chance > _TINY, density, 0) / np.maximum(chance, _TINY) for chance in (below, above))
    scores = np.zeros((m + 1, *cuts.shape))
    for j in range(m):
        scores[j, j] = stopping[j]
        scores[j + 1 : j + 2 if family == "cumulative" else None, j] = -passing[j]
    return scores
