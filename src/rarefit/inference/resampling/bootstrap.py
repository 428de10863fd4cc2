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
from rarefit.common.chi_square import SIDES, read_side
from rarefit.exceptions import ConvergenceWarning, Interrupted
from rarefit.inference.asymptotic import lr_statistic
from rarefit.inference.hypothesis import SAME_ROW, Hypothesis
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Restriction
from rarefit.runtime.parallel import Progress, Workers, run_blocks
from rarefit.runtime.seeds import Rng, read_count, read_seed

MAX_RESAMPLES = 100_000_000
# Discrete data tie exactly, but refits agree only to about 1e-6.
TIE_TOLERANCE = 2e-5


def on_boundary(model: Model, restriction: Restriction) -> bool:
    """Whether it sets a standard deviation to 0."""
    rows, values = restriction
    if not rows[:, model.layout.coefficients.stop :].any() or values.any():
        return False
    variances = [each.row / math.hypot(*each.row) for each in model.layout.random if each.kind == "sd"]
    return any(math.hypot(*(row - rows @ row @ rows)) < SAME_ROW for row in variances)


def signed_root(statistic: Any, distance: Any) -> Any:
    """Positive where the estimate is above its null value."""
    return np.copysign(np.sqrt(statistic), distance)


def extremity(values: Any, side: int) -> Any:
    """Statistics, or for one side their signed roots, on a chi-square scale where larger is more extreme."""
    return side * values * np.abs(values) if side else values


def statistics_of(block: Floats, side: int) -> Floats:
    """From `LikelihoodRatio`'s numbers, by replicate and level: the statistics, or for one side their signed roots."""
    return signed_root(block[..., 0], block[..., 2]) if side else block[..., 0]


def _is_extreme(statistics: Floats, observed: float) -> NDArray[np.bool]:
    """Ties, exceedances and failed refits."""
    return ~(statistics < observed - TIE_TOLERANCE * max(1.0, abs(observed)))


def count_extreme(statistics: Floats, observed: float) -> int:
    return int(np.count_nonzero(_is_extreme(statistics, observed)))


def check_resolution(n_resamples: int, alpha: float) -> None:
    if (n_resamples + 1) * alpha < 1 - 1e-9:
        needed = math.ceil(10 / alpha - 1e-6) - 1
        advice = f"Use at least {needed:,}." if needed <= MAX_RESAMPLES else "No run can: use method='profile'."
        raise ValueError(f"With n_resamples={n_resamples}, a bootstrap can never reject at {alpha:.3g}. {advice}")


def _corrected_count(first: Floats, critical: float, count: int) -> int:
    """A value that most replicates share tells no correction. It could give p = 1 to data beyond all of them."""
    tied = math.isfinite(critical) and np.count_nonzero(abs(first - critical) <= TIE_TOLERANCE * max(1, abs(critical)))
    return count if 2 * tied > len(first) else count_extreme(first, critical)


def double_pvalue(observed: float, first: Floats, second: Floats) -> float:
    """The fast double bootstrap of Davidson and MacKinnon. A failed second-level refit counts as the least extreme."""
    n, extreme = len(first), count_extreme(first, observed)
    if extreme == n:
        return 1.0
    position = n - 1 - extreme
    critical = float(np.partition(np.fmax(second, -np.inf), position)[position])
    return (1 + _corrected_count(first, critical, extreme)) / (1 + n)


def double_error(observed: float, first: Floats, second: Floats) -> float:
    """The standard deviation of `double_pvalue` over seeds, by the delta method."""
    n, extreme = len(first), _is_extreme(first, observed)
    rank, ranked = min(int(extreme.sum()), n - 1), np.sort(np.fmax(second, -np.inf))[::-1]
    # Ties make steps, so the slope of one level's tail in the other's is taken over all the ranks that seeds reach.
    reach = math.ceil(2 * math.sqrt(2 * (rank + 1) * (n - rank) / n))
    low, high = max(rank - reach, 0), min(rank + reach, n - 1)
    rise = _corrected_count(first, ranked[high], high) - _corrected_count(first, ranked[low], low)
    slope = rise / max(high - low, 1)
    influence = _is_extreme(first, ranked[rank]) + slope * (extreme.astype(float) - (second >= ranked[rank]))
    return float(influence.std()) / math.sqrt(n)


def count_pvalue(observed: float, first: Floats, second: Floats | None) -> tuple[float, float]:
    """The single or double bootstrap's p-value, and its simulation error."""
    n = len(first)
    p = (1 + count_extreme(first, observed)) / (1 + n) if second is None else double_pvalue(observed, first, second)
    return p, max(math.sqrt(p * (1 - p) / n), 0 if second is None or p == 1 else double_error(observed, first, second))


@dataclass(frozen=True, eq=False, repr=False)
class BootstrapTest(PlainText):
    """A likelihood-ratio test calibrated by simulating from the null fit.

    Attributes
    ----------
    hypothesis : str
    statistic : float
        The observed statistic: on the chi-square scale or, for one side, its signed root.
    df : int
        The number of restrictions.
    null_distribution : ndarray of shape (n_resamples,)
        The simulated statistics; NaN where a refit failed.
    second_level : ndarray of shape (n_resamples,) or None
        For the double bootstrap, the statistic of one data set drawn from each replicate's own null fit.
    stop_after : int or None
        For a sequential test, the number of extreme replicates at which it stops.
    boundary : bool
        Whether the null sets a standard deviation to 0.
    alternative : {"two-sided", "less", "greater"}

    Notes
    -----
    The run is fresh and usually longer than the summary's, so the two p-values differ by simulation error. They can
    differ by more if the statistic takes only a few values, since the summary adds the second level only where it
    judges that necessary. There is no second level if the null fixes every parameter, because the first is then exact.

    Four times the replicates halve ``mc_error``. Separated, event-free and boundary replicates are normal in sparse
    data, and are all used. A failed refit can only raise the p-value, and gives a `ConvergenceWarning`. With
    ``stop_after=h``, a large p-value takes about h / p replicates, and has a relative error of about 1 / sqrt(h).
    """

    hypothesis: str
    statistic: float
    df: int
    null_distribution: Floats
    second_level: Floats | None
    stop_after: int | None
    boundary: bool
    alternative: str
    _flags: NDArray[np.uint8]
    _job: ReplicateJob
    _sd: str
    _null: Hypothesis | None = None

    @property
    def _side(self) -> int:
        return 0 if self.boundary else SIDES[self.alternative]

    @property
    def _extremities(self) -> tuple[float, Floats, Any]:
        first, second, side = self.null_distribution, self.second_level, self._side
        return (
            extremity(self.statistic, side),
            extremity(first, side),
            None if second is None else extremity(second, side),
        )

    @property
    def lr_statistic(self) -> float:
        """The observed statistic on the chi-square scale, whatever the alternative."""
        return abs(float(self._extremities[0]))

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
        observed, first, _ = self._extremities
        return count_extreme(first, observed)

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
        return double_pvalue(*self._extremities)

    def critical_value(self, alpha: float = 0.05) -> float:
        """The statistic that must be passed, beyond a tie, for ``pvalue`` to be at most alpha."""
        (_, first, second), side = self._extremities, self._side
        ranked = np.sort(np.nan_to_num(first, nan=np.inf))[::-1]
        allowed = min(int(alpha * (self.n_resamples + 1) + 1e-9), self.n_resamples)
        if allowed and second is not None:
            bar = ranked[allowed - 1]
            allowed = int(np.count_nonzero(second > bar + TIE_TOLERANCE * max(1.0, abs(bar))))
        critical = float(ranked[allowed - 1]) if allowed else math.inf
        return side * float(signed_root(abs(critical), critical)) if side else critical

    @cached_property
    def mc_error(self) -> float:
        """The standard deviation of ``pvalue`` over seeds."""
        if self.second_level is None:
            return math.sqrt(self.pvalue * (1 - self.pvalue) / self.n_resamples)
        return count_pvalue(*self._extremities)[1]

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
        """Replicates whose full fit has every standard deviation at 0."""
        return self._count(Flag.BOUNDARY)

    @property
    def n_diverged(self) -> int:
        """Replicates whose full fit has an infinite standard deviation."""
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
            "with tau = 0" if self._sd == "tau" else "with no random variation": self.n_boundary,
            "with infinite tau" if self._sd == "tau" else "with an infinite standard deviation": self.n_diverged,
            "with an empty level": self.n_empty_level,
            "with a constant outcome": self.n_event_free,
        }
        kept = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        rule = f", stopping once {self.stop_after:,} were as extreme as the data" if self.stop_after else ""
        run = f"{self.n_resamples:,} (seed {self.seed}{rule}), {self.n_failed:,} failed"
        return f"{run}; all were kept, including {kept}" if kept else run

    def __repr__(self) -> str:
        name = f" ({self.alternative}): signed root" if self._side else ": LR statistic"
        return (
            f"{self.method} test of {self.hypothesis}{name} = {self.statistic:.4g}, p = {self.pvalue:.3g} "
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
    alternative: str = "two-sided",
) -> BootstrapTest:
    boundary = on_boundary(estimate.model, restriction)
    side = read_side(alternative, len(restriction.rows), boundary)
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
    job = ReplicateJob(comparison.likelihood_ratio, theta, seed, n, bool(double) and comparison.has_nuisance)
    if side:
        statistic = float(signed_root(statistic, restriction.rows[0] @ estimate.theta - restriction.values[0]))
    df, second, flags = len(restriction.rows), np.empty(0) if job.double else None, np.empty(0, np.uint8)
    sd = estimate.model.layout.any_sd
    unrun = BootstrapTest(label, statistic, df, np.empty(0), second, stop_after, boundary, alternative, flags, job, sd)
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
    side, observed = test._side, test._extremities[0]
    try:
        with closing(run_blocks(job, done, end, workers, progress)) as blocks:
            for first, count, block in blocks:
                found = statistics_of(block, side)
                for array, values in zip(arrays, (found[:, 0], found[:, 1:].ravel(), block[:, 0, 1]), strict=True):
                    array[first : first + count] = values
                waiting[first] = count
                while done in waiting:
                    count = waiting.pop(done)
                    extreme = np.flatnonzero(_is_extreme(extremity(arrays[0][done : done + count], side), observed))
                    if len(extreme) >= wanted:
                        done += int(extreme[int(wanted) - 1]) + 1
                        return result()
                    done, wanted = done + count, wanted - len(extreme)
    except KeyboardInterrupt:
        message = f"{done:,} of {end:,} replicates had finished. They are in this exception's .result."
        raise Interrupted(message, result() if done else None) from None
    return result()
