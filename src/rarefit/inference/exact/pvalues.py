"""Which values of the tested sums count as extreme, and their probability."""

import math
from typing import NamedTuple

import numpy as np

from rarefit._types import Floats
from rarefit.inference.exact.distribution import TIED, Distribution, log_total
from rarefit.inference.exact.sampling import N_BATCHES, Draws

BY_PROBABILITY = "two-sided, by probability ordering"
BY_DISTANCE = "two-sided, by distance from the conditional mean"
_DRAWS_PER_VALUE = 100  # With fewer, frequencies are too rough to put the tails in order.
_DOUBT = 3.0  # Standard errors, within which two frequencies or distances may be equal.
_RERUNS = 100  # Resamplings of the chain's batches, which give the simulation error to about 15%.


class PValue(NamedTuple):
    """``log_least`` is of the smallest p-value that any outcome could have had, where that is known."""

    log: float
    convention: str
    log_least: float = -math.inf
    mc_error: float | None = None


def _extremity(distribution: Distribution, logs: Floats, side: int, convention: str) -> Floats:
    if side:
        return np.asarray(side * distribution.excess[:, 0].argsort().argsort(), np.float64)
    return -logs if convention == BY_PROBABILITY else distribution.distances(logs)


def _log_tail(logs: Floats, gaps: Floats, share: float) -> float:
    """``gaps`` says how much more extreme each value is than the one in question."""
    return min(log_total(np.append(logs[gaps > TIED], logs[abs(gaps) <= TIED] + math.log(share))), 0.0)


def exact_pvalue(distribution: Distribution, null: Floats, side: int, share: float) -> PValue:
    logs = distribution.at(null)
    convention = BY_DISTANCE if not side and distribution.is_flat(logs) else BY_PROBABILITY
    extremity = _extremity(distribution, logs, side, convention)
    own, least = (
        _log_tail(logs, extremity - each, share) for each in (extremity[distribution.observed], extremity.max())
    )
    return PValue(own, convention, least)


def sampled_pvalue(draws: Draws, side: int, share: float, seed: int) -> PValue:
    """The share of the draws, the data included, that are as extreme as the data."""
    distribution, which = draws
    n, n_values, observed = len(which), len(distribution.excess), distribution.observed
    convention = BY_PROBABILITY if n >= _DRAWS_PER_VALUE * n_values else BY_DISTANCE
    effective = draws.effective_size()

    def logpvalue(counts: Floats, doubted: float = 0.0) -> float:
        with np.errstate(divide="ignore"):
            logs = np.log(counts / counts.sum())
        extremity = _extremity(distribution, logs, side, convention)
        gaps = extremity - extremity[observed]
        if not side and convention == BY_PROBABILITY:
            # Equally probable values, as in a balanced design, are never equally frequent. So one that is about as
            # frequent as the data's ties with it, unless it is nearer the mean. That only adds to p.
            distances, noise = distribution.distances(logs), _DOUBT / math.sqrt(effective)
            close = abs(counts - counts[observed]) <= noise * np.sqrt(n * (counts + counts[observed]))
            farther = (distances - distances[observed]) / (2 * noise)
            gaps[close & (farther >= -1) & ((farther <= 1) | (gaps < 0))] = doubted
            gaps[observed] = 0
        return _log_tail(logs, gaps, share)

    batches = [np.bincount(batch, minlength=n_values) for batch in np.array_split(which, min(N_BATCHES, n))]
    stack, rng = np.array(batches, np.float64), np.random.default_rng(seed)
    data = np.arange(n_values) == observed
    reruns = rng.multinomial(len(stack), np.full(len(stack), 1 / len(stack)), _RERUNS)
    error = float(np.std([math.exp(logpvalue(np.maximum(times @ stack, data))) for times in reruns], ddof=1))
    log = logpvalue(stack.sum(axis=0))
    error = math.hypot(error, (math.exp(log) - math.exp(logpvalue(stack.sum(axis=0), -1.0))) / 2)  # It may be no tie.
    return PValue(log, convention, mc_error=max(error, math.sqrt(-math.exp(log) * math.expm1(log) / n), 1 / n))
