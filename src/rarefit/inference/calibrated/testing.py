"""The default test: the likelihood ratio, referred to chi-square, a scaled chi-square or a count of replicates."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rarefit._display import PlainText
from rarefit._kernels.core.workspace import Signal
from rarefit._messages import counted, warn
from rarefit._types import Floats
from rarefit.common.chi_square import format_pvalue, log_normal_tail, log_pvalue, log_upper_tail, read_side
from rarefit.exceptions import ConvergenceWarning
from rarefit.inference.asymptotic import lr_statistic
from rarefit.inference.calibrated.sparsity import EXTREME, Sparsity, assess, efficient_directions, shifts
from rarefit.inference.curved import Implicit, ImplicitProfile
from rarefit.inference.resampling.bootstrap import (
    MAX_RESAMPLES,
    count_pvalue,
    extremity,
    on_boundary,
    signed_root,
    statistics_of,
)
from rarefit.inference.resampling.replicates import Comparison, ReplicateJob
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter, Restriction
from rarefit.runtime.crew import Crew
from rarefit.runtime.parallel import Progress, Workers, count_threads, run_blocks
from rarefit.runtime.progress import tracking
from rarefit.runtime.seeds import Rng, read_count, read_seed

DEFAULT_SEED = 0
_ERROR = 0.005  # The simulation error allowed in a p-value near 0.05.
_SCALE_ERROR = 0.07  # That allowed in a scale whatever the p-value, which is 3.5% of an interval's width.
# First batches. With fewer, an estimated error is too unsure to stop on. Every total is even, so that no counted
# p-value is exactly 0.05 or 0.01, on which readers differ.
_FIRST_SCALED, _FIRST_SCALED_DOUBLE, _FIRST_COUNTED = 40, 200, 400
# The bound on one test's work, in cells times categories times parameters of each replicate: some seconds' worth.
_MOST_WORK, _LEAST_BOUND, _GREATEST_BOUND = 5e8, 200, 20_000
# For a verdict alone: the errors between a p-value and alpha, or else the error as a share of alpha, that suffice.
_CLEAR, _ENOUGH = 2, 0.25
_WIDE = 15  # With more parameters, a replicate's cost grows as their square.
_PER_EFFECT = 20  # Each further random effect multiplies the nodes of the integral, and adds starts to the search.
_BLOCK_WORK, _LONGEST_BLOCK = 2e5, 50  # Between chances to show progress or be interrupted.


@dataclass(frozen=True, eq=False, repr=False)
class CalibratedTest(PlainText):
    """A likelihood-ratio test, calibrated as far as these data need.

    Attributes
    ----------
    hypothesis : str
    alternative : {"two-sided", "less", "greater"}
    statistic : float
        On the chi-square scale or, for one side, its signed root.
    df : int
        The number of restrictions.
    logpvalue : float
    reference : {"chi-square", "scaled chi-square", "bootstrap"}
    mc_error : float
        The standard deviation of ``pvalue`` over seeds.
    scale : float
        What the statistic is divided by for a scaled chi-square, and otherwise 1.
    n_resamples, n_failed : int
        The replicates that were run, and those in which a refit failed. These count against the effect.
    double : bool
        Whether each replicate had a second level.
    stopped_short : bool
        Whether the bound on the work was reached before the error was small enough.
    seed : int
    sparsity : Sparsity
        What the choice of reference was made from.
    """

    hypothesis: str
    alternative: str
    statistic: float
    df: int
    logpvalue: float
    seed: int
    sparsity: Sparsity
    reference: str = "chi-square"
    mc_error: float = 0.0
    scale: float = 1.0
    n_resamples: int = 0
    n_failed: int = 0
    double: bool = False
    stopped_short: bool = False

    @property
    def pvalue(self) -> float:
        """The calibrated p-value."""
        return math.exp(self.logpvalue)

    @property
    def at_floor(self) -> bool:
        """Whether no replicate was as extreme as the data, so that ``pvalue`` is only an upper bound."""
        return self.reference == "bootstrap" and self.pvalue * (self.n_resamples + 1) < 1.5

    def __repr__(self) -> str:
        side = "" if self.alternative == "two-sided" else f" ({self.alternative})"
        run = f"; {self.n_resamples:,} replicates, simulation error {self.mc_error:.2g}" if self.n_resamples else ""
        return (
            f"Calibrated test of {self.hypothesis}{side}: statistic = {self.statistic:.4g}, "
            f"p = {format_pvalue(self.logpvalue)} ({self.reference}{run})"
        )


class _Answer(NamedTuple):
    """``shortfall`` is the ratio of the simulation error to what is allowed."""

    logpvalue: float
    mc_error: float
    shortfall: float
    scale: float = 1.0


def _allowed_error(p: float) -> float:
    """Below 0.04 it falls as a count's does. Above 0.08 it grows, while keeping 0.05 six errors away."""
    return max(min(_ERROR, _ERROR * math.sqrt(p / 0.04)), (p - 0.05) / 6)


def _for_verdict(answer: _Answer, alpha: float) -> _Answer:
    root = math.exp(answer.logpvalue / 2)  # On this scale, the error hardly depends on the p-value.
    allowed = max(2 * root * abs(root - math.sqrt(alpha)) / _CLEAR, _ENOUGH * alpha)
    return answer._replace(shortfall=min(answer.shortfall, answer.mc_error / allowed))


def _count(observed: float, side: int, table: Floats) -> _Answer:
    first, *second = extremity(statistics_of(table, side), side).T
    p, error = count_pvalue(extremity(observed, side), first, second[0] if second else None)
    return _Answer(math.log(p), error, error / _allowed_error(p))


def _scale(observed: float, df: int, table: Floats) -> _Answer | None:
    """Bartlett's factor is c1 / df or, less its own bias, c1^2 / (c2 df), for the mean statistic c of each level.

    None if the replicates do not tell it, as when one failed.
    """
    n, log_scale = len(table), -math.log(df)
    if n < _FIRST_SCALED or np.isnan(table[..., 0]).any():
        return None
    influence = np.zeros(n)
    for level, power in zip(table.swapaxes(0, 1), (1,) if table.shape[1] == 1 else (2, -1), strict=True):
        design = np.column_stack([np.ones(n), np.nan_to_num(level[:, -2:])])
        inverse = np.linalg.pinv(design)
        fitted = inverse @ level[:, 0]
        if not fitted[0] > 0:
            return None
        # Deleted residuals, since the controls have long tails and a plain residual hides a point that pulls the line.
        residuals = (level[:, 0] - design @ fitted) / np.maximum(1 - np.vecdot(design, inverse.T), 1 / n)
        log_scale += power * math.log(fitted[0])
        influence += power * inverse[0] * residuals / fitted[0]
    scale, error = math.exp(log_scale), math.sqrt(influence @ influence)
    logpvalue, half = log_upper_tail(observed / scale, df), observed / scale / 2
    mc_error = error * math.exp(df / 2 * math.log(half) - half - math.lgamma(df / 2)) if half else 0.0
    allowed = max(_allowed_error(math.exp(logpvalue)), _ERROR / 10)  # For tiny p-values, the scale's error decides.
    return _Answer(logpvalue, mc_error, max(mc_error / allowed, error / _SCALE_ERROR), scale)


class _Null(NamedTuple):
    """The restricted fit, the estimate's ``distance`` above the null value, and the rows to judge sparsity by."""

    theta: Floats
    value: float
    distance: float
    rows: Floats


def replicate_work(model: Model) -> float:
    size, n_effects = model.layout.size, sum(each.parameter.kind == "sd" for each in model.random.parameters)
    return float(model.family.outcome.size * size * _PER_EFFECT ** max(n_effects - 1, 0)) * max(1, size / _WIDE)


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Tests on one estimate. ``n_resamples`` is None to stop by the simulation error.

    With ``alpha``, a test also stops once it is clear on which side of that its p-value lies.
    """

    estimate: Estimate
    n_resamples: int | None
    seed: int
    crew: Crew
    failures: list[int] = field(default_factory=list)
    alpha: float | None = None

    @property
    def most_resamples(self) -> int:
        bound = 2 * int(_MOST_WORK / replicate_work(self.estimate.model) / 2)
        return self.n_resamples or min(max(bound, _LEAST_BOUND), _GREATEST_BOUND)

    def test(
        self, restriction: Restriction, label: str = "", alternative: str = "two-sided", rough: int | None = None
    ) -> CalibratedTest:
        """A ``rough`` test counts just that many replicates, or finds only the scale."""
        estimate, (rows, values) = self.estimate, restriction
        theta, value = estimate.refit(restriction) if estimate.converged else (estimate.theta, math.nan)
        null = _Null(theta, value, rows[0] @ estimate.theta - values[0], rows)
        return self._test(restriction, null, label, alternative, rough)

    def test_value(
        self, parameter: Parameter, value: float, alternative: str, rough: int | None = None
    ) -> CalibratedTest:
        """For a curved null, replicates test the plane that touches it at the fit that they are drawn from."""
        if not isinstance(parameter, Implicit):
            return self.test(parameter.held_at(value), "", alternative, rough)
        profile = ImplicitProfile(self.estimate, parameter)
        theta, height = profile.refit(value)
        distance, rows = parameter.at(self.estimate.theta) - value, parameter.judged(profile.plane.rows[0])[None]
        return self._test(profile.plane, _Null(theta, height, distance, rows), "", alternative, rough)

    def _test(
        self, restriction: Restriction, null: _Null, label: str, alternative: str, rough: int | None
    ) -> CalibratedTest:
        estimate, model, df, (theta, value, *_) = self.estimate, self.estimate.model, len(restriction.rows), null
        boundary = on_boundary(model, restriction)
        side = read_side(alternative, df, boundary)
        statistic = lr_statistic(estimate, value)
        if math.isnan(statistic):
            return CalibratedTest(label, alternative, statistic, df, math.nan, self.seed, EXTREME)
        logpvalue, sparsity = log_pvalue(statistic, df, boundary), assess(model, null.rows, theta)
        if side:
            statistic = float(signed_root(statistic, null.distance))
            logpvalue = log_normal_tail(side * statistic)
        test = CalibratedTest(label, alternative, statistic, df, logpvalue, self.seed, sparsity)
        if sparsity.negligible:
            return test

        comparison, most = Comparison(model, restriction, theta, estimate.cone is not None), self.most_resamples
        double = sparsity.needs_double and comparison.has_nuisance
        job = ReplicateJob(comparison.likelihood_ratio, theta, self.seed, rough or most, double)
        if not (sparsity.lumpy or side):
            basis, information = shifts(model), model.kernels().integrated.derivatives(theta)[2]
            directions = efficient_directions(basis.T @ information @ basis, restriction.rows @ basis) @ basis.T
            scaled = self._simulate(
                replace(test, reference="scaled chi-square"),
                replace(job, controls=partial(comparison.controls, directions)),
                lambda table: _scale(statistic, df, table),
                _FIRST_SCALED_DOUBLE if job.double else _FIRST_SCALED,
                rough or most,
            )
            if scaled is not None:
                return scaled
        result = self._simulate(
            replace(test, reference="bootstrap"),
            job,
            partial(_count, statistic, side),
            rough or _FIRST_COUNTED,
            rough or most,
        )
        assert result is not None
        return result

    def _simulate(
        self, test: CalibratedTest, job: ReplicateJob, judge: Callable[[Floats], _Answer | None], first: int, most: int
    ) -> CalibratedTest | None:
        """Add batches whose sizes depend only on the replicates so far."""
        own = None
        blocks: dict[int, Floats] = {}
        done, end = 0, self.n_resamples or min(_FIRST_SCALED if self.alpha else first, most)
        step = min(math.ceil(_BLOCK_WORK / replicate_work(self.estimate.model)), _LONGEST_BLOCK)
        while True:
            while done < end and self.crew.workers == 1:
                own, count = own or job.start(Signal()), min(step, end - done)
                blocks[done] = own(done, count)
                self.crew.advance(count)
                done += count
            if done < end:
                with closing(run_blocks(job, done, end, self.crew.workers, False)) as finished:
                    for start, count, block in finished:
                        blocks[start] = block
                        self.crew.advance(count)
            table = np.concatenate([blocks[start] for start in sorted(blocks)])
            if (answer := judge(table)) is None:
                return None
            if self.alpha:
                answer = _for_verdict(answer, self.alpha)
            if answer.shortfall <= 1 or end >= most:
                break
            # Aim a little past what the error calls for, but it is itself unsure, so at most triple.
            done, end = end, min(2 * round(end * min(0.1 + answer.shortfall**2, 3) / 2), most)
        self.failures.append(n_failed := int(np.isnan(table[:, -1, 0]).sum()))
        return replace(
            test,
            logpvalue=answer.logpvalue,
            mc_error=answer.mc_error,
            scale=answer.scale,
            n_resamples=end,
            n_failed=n_failed,
            double=job.double,
            stopped_short=answer.shortfall > 1 and not self.n_resamples,
        )


@contextmanager
def calibrating(
    estimate: Estimate, n_resamples: int | None, rng: Rng, workers: Workers, progress: Progress
) -> Iterator[Calibrator]:
    n = None if n_resamples is None else read_count(n_resamples, "n_resamples", MAX_RESAMPLES)
    workers = workers if isinstance(workers, Executor) else count_threads(workers)
    with tracking(progress, None) as advance:
        yield (calibrator := Calibrator(estimate, n, read_seed(rng), Crew(workers, advance)))
    if failed := sum(calibrator.failures):
        warn(f"{counted(failed, 'replicate')} could not be refitted, counting against the effect.", ConvergenceWarning)
