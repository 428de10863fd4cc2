"""Data sets drawn at known values of the parameters, and how often a test rejects on them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.replicates import Replicator
from rarefit._kernels.resampling.samplers import Simulated
from rarefit._types import Floats, Indices
from rarefit.inference.calibrated.testing import Calibrator, replicate_work
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.resampling.bootstrap import extremity, statistics_of
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob, draw_counts
from rarefit.models.estimation import estimate
from rarefit.runtime.crew import Crew
from rarefit.runtime.parallel import Workers, gather_blocks, run_each

MAX_SIMULATIONS = 10_000_000
STREAMS_APART = 2**32  # Each data set's replicates have their own range of streams, or of seeds.
_SURVEYED = 24  # One data set in this many is tested, wherever its statistic lies.
_LEAST_REACH, _REACH = 48, 0.025  # In ranks, and as a share of them: how far around a change of verdict to look.
_DOUBTFUL = 3  # A lumpy statistic rejects in narrow islands, with chi-square p-values up to this many times alpha.
# Costly data sets are thinned there too. One in four adds about a tenth to the error of a power.
_CHEAP_WORK, _THINNEST = 1000, 4


class Rate(NamedTuple):
    """A share of rejections, its standard error, and the share in which the test did not exist."""

    value: float
    error: float
    undefined: float


def rate_error(rate: float, n: int) -> float:
    return math.sqrt(rate * (1 - rate) / n)


@dataclass(frozen=True, eq=False)
class Trials:
    """Data set i is drawn at ``truth``, from stream i of the replicates' seed."""

    comparison: Comparison
    replicates: ReplicateJob
    hypothesis: Hypothesis
    truth: Floats
    alpha: float

    def counts(self, first: int, count: int) -> Floats:
        return draw_counts(self.comparison.model, self.truth, self.replicates.seed, first, count)

    def statistics(self, replicator: Replicator, first: int, count: int, side: int = 0) -> Floats:
        """Likelihood ratios, larger where more extreme. The replicator keeps the last one's null fit."""
        block = replicator.run(Simulated(self.truth), first, count)
        return np.asarray(extremity(statistics_of(block, side), side)[:, 0])

    def rejects(self, pvalues: Floats) -> NDArray[np.bool]:
        """An undefined test does not."""
        return pvalues <= self.alpha * (1 + 1e-12)


@dataclass(frozen=True, eq=False)
class _Statistics:
    trials: Trials
    side: int

    def start(self, signal: Signal) -> Callable[[int, int], Floats]:
        replicator = self.trials.replicates.replicator(signal)
        return lambda first, count: self.trials.statistics(replicator, first, count, self.side)


@dataclass(frozen=True, eq=False)
class _DefaultTests:
    """Task i fits data set i as a user would, and runs the default test until its side of alpha is clear."""

    trials: Trials
    alternative: str

    def start(self, signal: Signal) -> Callable[[int], float]:
        trials = self.trials

        def check(_: int) -> None:
            if signal.stop:
                raise InterruptedError

        def pvalue(index: int) -> float:
            counts, seed = trials.counts(index, 1)[0], trials.replicates.seed * STREAMS_APART + index + 1
            model = trials.comparison.model.with_counts(counts)
            try:
                restriction = trials.hypothesis.restriction(model)
            except ValueError:  # It holds apart thresholds that coincide around an empty level.
                return math.nan
            calibrator = Calibrator(estimate(model, quiet=True), None, seed, Crew(1, check), alpha=trials.alpha)
            return calibrator.test(restriction, "", self.alternative).pvalue

        return pvalue


def default_rate(
    trials: Trials, alternative: str, side: int, n: int, workers: Workers, advance: Callable[[int], None]
) -> Rate:
    """How often the default test rejects. Its verdict mostly follows the statistic, so few data sets need the test."""
    statistics = np.concatenate(gather_blocks(_Statistics(trials, side), n, workers))
    order = statistics.argsort(kind="stable")
    plain = np.exp([trials.hypothesis.logpvalue(each) for each in statistics[order].tolist()]) / (2 if side else 1)
    job, pvalues = _DefaultTests(trials, alternative), np.full(n, np.nan)
    step = min(math.ceil(replicate_work(trials.comparison.model) / _CHEAP_WORK), _THINNEST)

    def verdicts(ranks: Indices) -> NDArray[np.bool]:
        pvalues[ranks] = run_each(job, order[ranks].tolist(), lambda _: 1, None, workers, lambda *_: advance(1))
        return trials.rejects(pvalues[ranks])

    rate, error, tested = share_by_rank(verdicts, (trials.alpha < plain) & (plain < _DOUBTFUL * trials.alpha), step)
    return Rate(rate, error, float(np.interp(np.arange(n), tested, np.isnan(pvalues[tested])).mean()))


def share_by_rank(
    verdicts: Callable[[Indices], NDArray[np.bool]], doubtful: NDArray[np.bool], step: int
) -> tuple[float, float, Indices]:
    """The share of ranks with a true verdict, its standard error, and the ranks that were asked about.

    After a thin survey, every ``step``-th rank is asked where ``doubtful`` and wherever neighbours disagree. The
    rest are interpolated.
    """
    n = len(doubtful)
    ranks, reach = np.arange(n), max(_LEAST_REACH, int(_REACH * n))
    known, found = np.zeros(n, bool), np.zeros(n, bool)
    wanted = (ranks % _SURVEYED == 0) | (ranks == n - 1) | (doubtful & (ranks % step == 0))
    while len(new := np.flatnonzero(wanted & ~known)):
        found[new], known[new] = verdicts(new), True
        tested = np.flatnonzero(known)
        changes = np.flatnonzero(np.diff(found[tested]))
        for low, high in zip(tested[changes].tolist(), tested[changes + 1].tolist(), strict=True):
            wanted[max(low - reach, 0) // step * step : high + reach : step] = True
    rate, gaps = float(np.interp(ranks, tested, found[tested]).mean()), np.diff(tested)[changes]
    # Successive differences estimate the variance that comes of testing only some.
    return rate, math.hypot(rate_error(rate, n), math.sqrt(gaps @ (gaps - 1) / 2) / n), tested
