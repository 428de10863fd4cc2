"""The parametric bootstrap of the likelihood-ratio test, single and fast double."""

import math
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels import replicates
from rarefit._messages import warn
from rarefit._types import Floats, frozen
from rarefit.exceptions import ConvergenceWarning
from rarefit.inference.asymptotic import lr_statistic, restriction_of
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.parallel import Workers, run_blocks
from rarefit.inference.replicates import ReplicateJob
from rarefit.inference.seeds import Rng, read_count, read_seed
from rarefit.models.estimate import Estimate
from rarefit.models.model import Restriction

MAX_RESAMPLES = 100_000_000
# Discrete data tie exactly, but refits agree only to about 1e-6.
TIE_TOLERANCE = 2e-5
_ERROR_RESAMPLES = 200


def count_extreme(statistics: Floats, observed: float) -> int:
    """Ties, exceedances and failed refits."""
    return len(statistics) - int(np.count_nonzero(statistics < observed - TIE_TOLERANCE * max(1.0, observed)))


def check_resolution(n_resamples: int, alpha: float) -> None:
    if (n_resamples + 1) * alpha < 1 - 1e-9:
        raise ValueError(
            f"With n_resamples={n_resamples}, a bootstrap can never reject at {alpha:.3g}. "
            f"Use at least {math.ceil(10 / alpha - 1e-6) - 1:,}."
        )


def double_pvalue(observed: float, first: Floats, second: Floats) -> float:
    """The fast double bootstrap of Davidson and MacKinnon. A failed second-level refit counts as 0."""
    n, extreme = len(first), count_extreme(first, observed)
    if extreme == n:
        return 1.0
    position = n - 1 - extreme
    critical = float(np.partition(np.fmax(second, 0.0), position)[position])
    return (1 + count_extreme(first, critical)) / (1 + n)


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapTest:
    """A likelihood-ratio test calibrated by simulating from the null fit.

    Attributes
    ----------
    hypothesis : str
    statistic : float
        The observed statistic, on the chi-square scale.
    df : int
        The number of restrictions.
    null_distribution : ndarray of shape (n_resamples,)
        The simulated statistics; NaN where a refit failed.
    second_level : ndarray of shape (n_resamples,) or None
        For the double bootstrap, the statistic of one data set drawn from each replicate's own null fit.
    seed : int
        Pass it as ``rng`` to repeat the run.
    """

    hypothesis: str
    statistic: float
    df: int
    null_distribution: Floats
    second_level: Floats | None
    seed: int
    _flags: NDArray[np.uint8]

    @property
    def n_resamples(self) -> int:
        return len(self.null_distribution)

    @property
    def pvalue_single(self) -> float:
        """(1 + ties, exceedances and failures) / (1 + n_resamples)."""
        return (1 + count_extreme(self.null_distribution, self.statistic)) / (1 + self.n_resamples)

    @cached_property
    def pvalue(self) -> float:
        """The double bootstrap's p-value if it was run, otherwise the single one."""
        if self.second_level is None:
            return self.pvalue_single
        return double_pvalue(self.statistic, self.null_distribution, self.second_level)

    def critical_value(self, alpha: float = 0.05) -> float:
        """The statistic that must be exceeded, beyond a tie, for ``pvalue`` to be at most alpha."""
        ranked = np.sort(np.nan_to_num(self.null_distribution, nan=np.inf))[::-1]
        allowed = min(int(alpha * (self.n_resamples + 1) + 1e-9), self.n_resamples)
        if allowed and self.second_level is not None:
            bar = ranked[allowed - 1]
            allowed = int(np.count_nonzero(self.second_level > bar + TIE_TOLERANCE * max(1.0, bar)))
        return float(ranked[allowed - 1]) if allowed else math.inf

    @cached_property
    def mc_error(self) -> float:
        """The standard deviation of ``pvalue`` over seeds."""
        n, p = self.n_resamples, self.pvalue
        binomial = math.sqrt(p * (1 - p) / n)
        if self.second_level is None:
            return binomial
        # The double p-value has no simple variance, so pairs of statistics are resampled. Long runs
        # use fewer pairs and rescale, keeping enough of them to fill the tail.
        rng, size = np.random.default_rng(self.seed), min(n, max(10_000, round(500 / p)))
        picks = (rng.integers(n, size=size) for _ in range(_ERROR_RESAMPLES))
        pvalues = [double_pvalue(self.statistic, self.null_distribution[i], self.second_level[i]) for i in picks]
        return max(float(np.std(pvalues, ddof=1)) * math.sqrt(size / n), binomial)

    @property
    def n_failed(self) -> int:
        """Replicates in which a refit failed, at either level."""
        last = self.null_distribution if self.second_level is None else self.second_level
        return int(np.count_nonzero(np.isnan(last)))

    @property
    def n_separated(self) -> int:
        """Replicates whose data are separated in the full model."""
        return self._count(replicates.SEPARATED)

    @property
    def n_boundary(self) -> int:
        """Replicates whose full fit has tau = 0."""
        return self._count(replicates.BOUNDARY)

    @property
    def n_diverged(self) -> int:
        """Replicates whose full fit has an infinite tau."""
        return self._count(replicates.DIVERGED)

    @property
    def n_event_free(self) -> int:
        """Replicates in which every outcome is the same."""
        return self._count(replicates.EVENT_FREE)

    @property
    def n_empty_level(self) -> int:
        """Replicates in which a level of an ordinal outcome does not occur."""
        return self._count(replicates.EMPTY_LEVEL)

    def _count(self, flag: int) -> int:
        return int(np.count_nonzero(self._flags & flag))

    @property
    def method(self) -> str:
        return "Bootstrap" if self.second_level is None else "Double bootstrap"

    def describe_replicates(self) -> str:
        counts = {
            "separated": self.n_separated,
            "with tau = 0": self.n_boundary,
            "with infinite tau": self.n_diverged,
            "with an empty level": self.n_empty_level,
            "with a constant outcome": self.n_event_free,
        }
        kept = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        run = f"{self.n_resamples:,} (seed {self.seed}), {self.n_failed:,} failed"
        return f"{run}; all were kept, including {kept}" if kept else run

    def __repr__(self) -> str:
        return (
            f"{self.method} test of {self.hypothesis}: LR statistic = {self.statistic:.4g}, p = {self.pvalue:.3g} "
            f"(simulation error {self.mc_error:.2g})\nReplicates: {self.describe_replicates()}"
        )


def bootstrap_test(
    estimate: Estimate,
    hypothesis: Hypothesis,
    *,
    n_resamples: int = 9999,
    double: bool = True,
    rng: Rng = None,
    workers: Workers = 1,
) -> BootstrapTest:
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    return test_restriction(estimate, restriction_of(estimate, hypothesis), hypothesis.label, n, double, seed, workers)


def test_restriction(
    estimate: Estimate, restriction: Restriction, label: str, n: int, double: bool, seed: int, workers: Workers
) -> BootstrapTest:
    theta, null_value = estimate.refit(restriction)
    statistic = lr_statistic(estimate, null_value)
    if math.isnan(statistic):
        raise ArithmeticError("The bootstrap needs the full and the null fit, and one of them did not converge.")
    job = ReplicateJob(estimate.model, restriction, theta, seed, bool(double), n, estimate.cone is not None)
    first_level, second_level, flags = np.empty(n), np.empty(n if double else 0), np.empty(n, np.uint8)
    with closing(run_blocks(job, 0, n, workers)) as blocks:
        for first, count, block in blocks:
            part = slice(first, first + count)
            first_level[part], second_level[part], flags[part] = block
    result = BootstrapTest(
        label,
        statistic,
        max(len(restriction.rows), 1),
        frozen(first_level),
        frozen(second_level) if double else None,
        seed,
        frozen(flags),
    )
    if result.n_failed:
        message = f"{result.n_failed:,} of {n:,} replicates could not be refitted; they count against the effect."
        warn(message, ConvergenceWarning)
    return result
