"""The sample and Firth odds ratios of 2 x 2 tables of shape (..., 2, 2), with their intervals."""

import numpy as np

from rarefit._types import Counts, Floats


def _cells(counts: Counts, added: float = 0.0) -> Floats:
    return np.add(np.moveaxis(counts.reshape(*counts.shape[:-2], 4), -1, 0), added, dtype=np.float64)


def cross_product_ratio(counts: Counts, added: float = 0.0) -> Floats:
    """ad / bc: 0, infinite, or NaN with an empty margin."""
    a, b, c, d = _cells(counts, added)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(a * d / (b * c))


def log_standard_error(counts: Counts, added: float = 0.0) -> Floats:
    """Woolf's standard error of the log odds ratio; NaN with a zero cell."""
    cells = _cells(counts, added)
    return np.asarray(np.sqrt((1 / np.where(cells > 0, cells, np.nan)).sum(axis=0)))


def firth_root(counts: Counts) -> Floats:
    """The root of the penalized deviance at an odds ratio of 1: that of the table with a half added to each cell."""
    a, b, c, d = cells = _cells(counts, 0.5)
    margins = np.array([(a + b) * (a + c), -(a + b) * (b + d), -(c + d) * (a + c), (c + d) * (b + d)])
    return np.asarray(np.sqrt(np.maximum(2 * (cells * np.log1p((a * d - b * c) / margins)).sum(axis=0), 0)))


def firth_limit(counts: Counts, z: float) -> Floats:
    """Where the signed root of the penalized deviance is z; negative z gives a lower limit.

    The model is saturated, so its penalized likelihood is that of the table with a half added to each
    cell, and the profile runs through the tables that share that one's margins.
    """
    a, b, c, d = _cells(counts, 0.5)
    if z == 0:
        return np.asarray(a * d / (b * c))
    if z > 0:
        a, b, c, d = b, a, d, c
    least, other = np.minimum(a, d), np.maximum(a, d)
    # The deviance is convex in u, the fall in the log of the smallest shrinking cell.
    u = abs(z) / least / np.sqrt(1 / a + 1 / b + 1 / c + 1 / d)
    for _ in range(100):
        shift, left = -least * np.expm1(-u), least * np.exp(-u)
        rest = other - least + left
        other_fall = np.log1p(shift / rest)
        rises = np.log1p(shift / b), np.log1p(shift / c)
        half_deviance = least * u + other * other_fall - b * rises[0] - c * rises[1]
        slope = shift * (1 + left * (1 / rest + 1 / (b + shift) + 1 / (c + shift)))
        step = (half_deviance - z * z / 2) / slope
        if not (np.abs(step) > 1e-13 + 1e-11 * u).any():
            break
        u = np.maximum(u - step, u / 4)
    limit = a * d / (b * c) * np.exp(-u - other_fall - rises[0] - rises[1])
    return np.asarray(1 / limit if z > 0 else limit)
