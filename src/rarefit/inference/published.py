"""Tests from the numbers in a paper or another package's output."""

import math

import numpy as np
from numpy.typing import ArrayLike

from rarefit._messages import counted, show
from rarefit._types import Floats
from rarefit.common.chi_square import ChiSquareTest
from rarefit.inference.labelled import label_order, labels_of, ordered_restrictions
from rarefit.inference.restrictions import check_independent, describe, read_finite

MAX_DF = 1_000_000
_SINGULAR = 1e-15  # A variance of this share, given the other estimates, is rounding error.
_ASYMMETRY = 1e-6  # On the correlation scale.
_LOGLIK_NOISE = 1e-6  # Two fits of one maximum agree only to their tolerance.


def wald_statistic(difference: Floats, covariance: Floats) -> float:
    """d' V^-1 d, whatever the units of d; NaN unless both are finite and V is positive definite."""
    variances = covariance.diagonal()
    if len(difference) == 1:
        d, v = float(difference[0]), float(variances[0])
        return d / v * d if math.isfinite(d) and 0 < v < math.inf else math.nan
    if not (np.isfinite(difference).all() and np.isfinite(covariance).all() and (variances > 0).all()):
        return math.nan
    se = np.sqrt(variances)
    try:
        root = np.linalg.cholesky(covariance / se / se[:, None])
    except np.linalg.LinAlgError:
        return math.nan
    if root.diagonal().min() ** 2 < _SINGULAR:
        return math.nan
    if (np.abs(difference) / 1e155 > se).any():  # The square of that one ratio overflows.
        return math.inf
    whitened = np.linalg.solve(root, difference / se)
    return float(np.vdot(whitened, whitened))


def wald_test(
    params: ArrayLike,
    cov: ArrayLike,
    R: ArrayLike | None = None,
    r: ArrayLike | None = None,
    *,
    alternative: str = "two-sided",
) -> ChiSquareTest:
    """Wald test of ``R @ params = r`` from estimates and their covariance.

    Parameters
    ----------
    params : float or array_like of shape (k,)
        The estimates. Labelled pandas arguments are matched by label, whatever their order.
    cov : float or array_like of shape (k, k)
        Their covariance matrix. For one estimate, its variance: the *square* of its standard error.
    R : array_like of shape (q, k), optional
        Independent restrictions. By default every estimate is tested.
    r : float or array_like of shape (q,), optional
        Their values under the null; 0 by default.
    alternative : {"two-sided", "less", "greater"}
        One side needs one restriction.

    Returns
    -------
    ChiSquareTest

    Examples
    --------
    >>> round(wald_test(1.10, 0.70**2).pvalue, 3)
    0.116
    """
    estimates = np.atleast_1d(read_finite(params, "params").squeeze())
    if estimates.ndim != 1 or not estimates.size:
        raise ValueError(f"params must be a number or a list of estimates, but has shape {estimates.shape}.")
    k = len(estimates)
    labels = labels_of(params, k) or labels_of(cov, k)
    covariance, names = _read_covariance(cov, k, labels), labels or [f"b{j}" for j in range(k)]
    if R is None and (order := label_order(r, 0, labels, "r")):
        r = read_finite(r, "r")[order]
    matrix, values = ordered_restrictions(np.eye(k) if R is None else R, r, k, labels)
    check_independent(matrix, values, names)
    scale = np.abs(matrix).max(axis=1)
    rows = matrix / scale[:, None]
    difference = rows @ estimates - values / scale
    statistic = wald_statistic(difference, rows @ covariance @ rows.T)
    label = describe(matrix, values, names)
    if math.isnan(statistic):
        raise ValueError(
            f"cov is not positive definite for the hypothesis {label}. Check its entries, and that they are not "
            "rounded too coarsely."
        )
    sign = float(np.sign(difference[0])) if len(matrix) == 1 else math.nan
    return ChiSquareTest("Wald", label, statistic, len(matrix), sign).facing(alternative)


def _read_covariance(cov: ArrayLike, k: int, labels: list[str] | None) -> Floats:
    given = read_finite(cov, "cov")
    covariance = np.atleast_2d(given)
    if covariance.shape != (k, k):
        raise ValueError(
            f"cov must be a {k} x {k} matrix for {counted(k, 'estimate')}, but has shape {given.shape}. For "
            "independent estimates with standard errors se, pass numpy.diag(se**2)."
        )
    rows, columns = (label_order(cov, axis, labels, "cov") for axis in (0, -1))
    if order := rows or columns:  # An axis without labels follows the other.
        covariance = covariance[np.ix_(order, columns or order)]
    variances = covariance.diagonal()
    if variances.min() < 0:
        raise ValueError(f"cov has the negative variance {show(variances.min())} on its diagonal.")
    se = np.sqrt(variances)
    uneven = np.argwhere(np.abs(covariance - covariance.T) > _ASYMMETRY * np.outer(se, se))
    if len(uneven):
        i, j = uneven[0]
        raise ValueError(
            f"cov must be symmetric, but cov[{i}, {j}] is {show(covariance[i, j])} and cov[{j}, {i}] is "
            f"{show(covariance[j, i])}. Fill in both triangles."
        )
    return covariance


def compare_logliks(loglik_full: object, loglik_reduced: object, df: object) -> ChiSquareTest:
    """See `rarefit.lr_test`."""
    full, reduced = _read_scalar(loglik_full, "loglik_full"), _read_scalar(loglik_reduced, "loglik_reduced")
    restrictions = _read_scalar(df, "df")
    if not (1 <= restrictions <= MAX_DF and restrictions.is_integer()):
        raise ValueError(f"df counts the restrictions, so must be a whole number from 1 to {MAX_DF:,}, not {show(df)}.")
    if full < reduced - _LOGLIK_NOISE:
        raise ValueError(
            f"loglik_full ({show(full)}) is below loglik_reduced ({show(reduced)}), which nested models cannot give. "
            "Check their order, that they are not deviances, and that both fits converged on the same rows. For "
            "penalized fits, pass the fits themselves."
        )
    return ChiSquareTest("Likelihood-ratio", "the reduced model", max(0.0, 2 * (full - reduced)), int(restrictions))


def _read_scalar(value: object, what: str) -> float:
    array = read_finite(value, what)
    if array.size != 1:
        raise ValueError(f"{what} must be one number, but has shape {array.shape}.")
    return float(array.item())
