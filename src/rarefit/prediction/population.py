"""The log odds of a logistic probability averaged over a normal random intercept."""

import math

import numpy as np
from scipy.special import log_ndtr

from rarefit._types import Floats

_BLOCK = 1024
_NORMAL_NODES = np.arange(-9, 10.5, 0.25)
_LOGISTIC_NODES = np.arange(-30, 60, 0.6)
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@np.errstate(under="ignore")
def averaged_log_odds(eta: Floats, tau: float) -> Floats:
    """Three rows: the log odds at each finite eta, and its derivatives in eta and tau."""
    step = 0.01 * max(tau, 1)
    if len(eta) and np.ptp(eta) < step * (len(eta) / 2 - 2):
        return _interpolated(eta, tau, step)
    result = np.empty((3, len(eta)))
    for start in range(0, len(eta), _BLOCK):
        result[:, start : start + _BLOCK] = _integrated(eta[start : start + _BLOCK], tau)
    return result


def _interpolated(eta: Floats, tau: float, step: float) -> Floats:
    """Many rows share a table: cubic in the value, linear in the derivatives."""
    t, whole = np.modf((eta - eta.min()) / step)
    cell = whole.astype(np.intp)
    knots = eta.min() + step * np.arange(cell.max() + 2)
    table = averaged_log_odds(knots, tau)
    left, right = table[:, cell], table[:, cell + 1]
    change = right - left
    result: Floats = left + t * change
    result[0] += t * (1 - t) * ((1 - t) * step * left[1] - t * step * right[1] + (2 * t - 1) * change[0])
    return result


def _integrated(eta: Floats, tau: float) -> Floats:
    # P(-eta) = 1 - P(eta) and P(eta) = exp(eta + tau^2 / 2) P(-eta - tau^2) bring both tails within the nodes' reach.
    lower = -np.abs(eta)
    far = lower < -tau * tau / 2
    value, by_eta, by_tau = _log_average(np.where(far, -lower - tau * tau, lower), tau)
    value = np.where(far, value + lower + tau * tau / 2, value)
    by_tau = np.where(far, by_tau + tau * (1 - 2 * by_eta), by_tau)
    by_eta = np.where(far, 1 - by_eta, by_eta)
    rest, side = -np.expm1(value), -np.sign(eta)
    return np.array([side * (value - np.log(rest)), by_eta / rest, side * by_tau / rest])


def _log_average(eta: Floats, tau: float) -> tuple[Floats, Floats, Floats]:
    """log P and its derivatives, by the trapezoid rule over the narrower of the normal and logistic variables."""
    if tau < 2:
        z = _NORMAL_NODES
        shifted = eta[:, None] + tau * z
        log_cdf = -np.logaddexp(0, -shifted)
        terms = log_cdf - z * z / 2 - _LOG_ROOT_TWO_PI + math.log(z[1] - z[0])
        by_eta = np.exp(log_cdf - shifted)
        by_tau = by_eta * z
    else:
        e = _LOGISTIC_NODES
        shifted = (eta[:, None] + e) / tau
        log_cdf = log_ndtr(shifted)
        terms = log_cdf - e - 2 * np.logaddexp(0, -e) + math.log(e[1] - e[0])
        by_eta = np.exp(np.minimum(-shifted * shifted / 2 - _LOG_ROOT_TWO_PI - log_cdf, 700)) / tau
        by_tau = -by_eta * shifted
    peak = terms.max(axis=1)
    weights = np.exp(terms - peak[:, None])
    mass = weights.sum(axis=1)
    return peak + np.log(mass), (weights * by_eta).sum(axis=1) / mass, (weights * by_tau).sum(axis=1) / mass
