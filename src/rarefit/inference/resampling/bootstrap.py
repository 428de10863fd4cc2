"""The parametric bootstrap of the likelihood-ratio test, single and fast double."""

import math
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._display import PlainText
from rarefit._kernels.resampling.likelihood_ratio import Flag
from rarefit._lazy import cached_property
from rarefit._messages import warn
from rarefit._types import Floats, frozen
from rarefit.exceptions import ConvergenceWarning, Interrupted
from rarefit.inference.asymptotic import lr_statistic
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Restriction
from rarefit.runtime.parallel import Progress, Workers, run_blocks
from rarefit.runtime.seeds import Rng, read_count, read_seed

MAX_RESAMPLES = 100_000_000
# Discrete data tie exactly, but refits agree only to about 1e-6.
TIE_TOLERANCE = 2e-5
_ERROR_RESAMPLES = 200


def _is_extreme(statistics: Floats, observed: float) -> NDArray[np.bool]:
    """Ties, exceedances and failed refits."""
    return ~(statistics < observed - TIE_TOLERANCE * max(1.0, observed))


def count_extreme(statistics: Floats, observed: float) -> int:
    return int(np.count_nonzero(_is_extreme(statistics, observed)))


def check_resolution(n_resamples: int, alpha: float) -> None:
    if (n_resamples + 1) * alpha < 1 - 1e-9:
        raise ValueError(
            f"With n_resamples={n_resamples}, a bootstrap can never reject at {alpha:.3g}. "
            f"Use at least {np.ceil(10 / alpha - 1e-6) - 1:,.0f}."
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
class BootstrapTest(PlainText):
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
    stop_after : int or None
        For a sequential test, the number of extreme replicates at which it stops.
    boundary : bool
        Whether the null is tau = 0.
    """

    hypothesis: str
    statistic: float
    df: int
    null_distribution: Floats
    second_level: Floats | None
    stop_after: int | None
    boundary: bool
    _flags: NDArray[np.uint8]
    _job: ReplicateJob

    @property
    def seed(self) -> int:
        """Pass it as ``rng`` to repeat the run."""
        return self._job.seed

    @property
    def n_resamples(self) -> int:
        """The number of replicates that were run."""
        return len(self.null_distribution)

    @cached_property
    def n_extreme(self) -> int:
        """Replicates that tie with the statistic, exceed it, or failed."""
        return count_extreme(self.null_distribution, self.statistic)

    @property
    def stopped(self) -> bool:
        """Whether a sequential test reached ``stop_after``."""
        return self.n_extreme == self.stop_after

    @property
    def pvalue_single(self) -> float:
        """(1 + n_extreme) / (1 + n_resamples), or n_extreme / n_resamples if it stopped (Besag and Clifford)."""
        return (self.n_extreme + (not self.stopped)) / (self.n_resamples + (not self.stopped))

    def extend(self, n_more: int, *, workers: Workers = 1, progress: Progress = None) -> "BootstrapTest":
        """The result of a run with ``n_more`` more replicates, of which only those are computed."""
        end = self.n_resamples + read_count(n_more, "n_more", MAX_RESAMPLES - self.n_resamples)
        result = self if self.stopped else _continue(self, end, workers, progress)
        if result.n_failed > self.n_failed:
            failed = f"{result.n_failed:,} of {result.n_resamples:,} replicates"
            warn(f"{failed} could not be refitted; they count against the effect.", ConvergenceWarning)
        return result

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
        return self._count(Flag.SEPARATED)

    @property
    def n_boundary(self) -> int:
        """Replicates whose full fit has tau = 0."""
        return self._count(Flag.BOUNDARY)

    @property
    def n_diverged(self) -> int:
        """Replicates whose full fit has an infinite tau."""
        return self._count(Flag.DIVERGED)

    @property
    def n_event_free(self) -> int:
        """Replicates in which every outcome is the same."""
        return self._count(Flag.EVENT_FREE)

    @property
    def n_empty_level(self) -> int:
        """Replicates in which a level of an ordinal outcome does not occur."""
        return self._count(Flag.EMPTY_LEVEL)

    def _count(self, flag: int) -> int:
        return int(np.count_nonzero(self._flags & int(flag)))

    @property
    def method(self) -> str:
        """The name of the test."""
        return "Bootstrap" if self.second_level is None else "Double bootstrap"

    def describe_replicates(self) -> str:
        """The counts above and the seed, in words."""
        counts = {
            "separated": self.n_separated,
            "with tau = 0": self.n_boundary,
            "with infinite tau": self.n_diverged,
            "with an empty level": self.n_empty_level,
            "with a constant outcome": self.n_event_free,
        }
        kept = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        rule = f", stopping once {self.stop_after:,} were as extreme as the data" if self.stop_after else ""
        run = f"{self.n_resamples:,} (seed {self.seed}{rule}), {self.n_failed:,} failed"
        return f"{run}; all were kept, including {kept}" if kept else run

    def __repr__(self) -> str:
        return (
            f"{self.method} test of {self.hypothesis}: LR statistic = {self.statistic:.4g}, p = {self.pvalue:.3g} "
            f"(simulation error {self.mc_error:.2g})\nReplicates: {self.describe_replicates()}"
        )


def bootstrap_test(
    estimate: Estimate,
    restriction: Restriction,
    label: str,
    *,
    n_resamples: int,
    double: bool,
    rng: Rng,
    workers: Workers,
    stop_after: int | None = None,
    progress: Progress = None,
) -> BootstrapTest:
    n, seed = read_count(n_resamples, "n_resamples", MAX_RESAMPLES), read_seed(rng)
    if stop_after is not None:
        stop_after = read_count(stop_after, "stop_after", MAX_RESAMPLES)
        if double:
            raise ValueError("stop_after applies to the single bootstrap only. Pass double=False too.")
    theta, null_value = estimate.refit(restriction)
    statistic = lr_statistic(estimate, null_value)
    if math.isnan(statistic):
        raise ArithmeticError("The bootstrap needs the full and the null fit, and one of them did not converge.")
    comparison = Comparison(estimate.model, restriction, theta, estimate.cone is not None)
    job = ReplicateJob(comparison.likelihood_ratio, theta, seed, n, bool(double))
    boundary = restriction.rows[:, estimate.model.layout.coefficients.stop :].any() and not restriction.values.any()
    df, second, flags = len(restriction.rows), np.empty(0) if double else None, np.empty(0, np.uint8)
    unrun = BootstrapTest(label, statistic, df, np.empty(0), second, stop_after, bool(boundary), flags, job)
    return unrun.extend(n, workers=workers, progress=progress)


def _continue(test: BootstrapTest, end: int, workers: Workers, progress: Progress) -> BootstrapTest:
    """Only an unbroken run of replicates from the first is kept, since quick ones are no random sample."""
    job, done = replace(test._job, expected=end - test.n_resamples), test.n_resamples
    arrays: list[Any] = [np.empty(end), np.empty(end if job.double else 0), np.empty(end, np.uint8)]
    earlier: Any = test.null_distribution, test.second_level if job.double else (), test._flags
    for array, values in zip(arrays, earlier, strict=True):
        array[:done] = values
    wanted = math.inf if test.stop_after is None else test.stop_after - test.n_extreme

    def result() -> BootstrapTest:
        first, second, flags = (frozen(array if done == end else array[:done].copy()) for array in arrays)
        return replace(test, null_distribution=first, second_level=second if job.double else None, _flags=flags)

    waiting: dict[int, int] = {}
    try:
        with closing(run_blocks(job, done, end, workers, progress)) as blocks:
            for first, count, block in blocks:
                for array, values in zip(
                    arrays, (block[:, 0, 0], block[:, 1:, 0].ravel(), block[:, 0, 1]), strict=True
                ):
                    array[first : first + count] = values
                waiting[first] = count
                while done in waiting:
                    count = waiting.pop(done)
                    extreme = np.flatnonzero(_is_extreme(arrays[0][done : done + count], test.statistic))
                    if len(extreme) >= wanted:
                        done += int(extreme[int(wanted) - 1]) + 1
                        return result()
                    done, wanted = done + count, wanted - len(extreme)
    except KeyboardInterrupt:
        message = f"{done:,} of {end:,} replicates had finished. They are in this exception's .result."
        raise Interrupted(message, result() if done else None) from None
    return result()
