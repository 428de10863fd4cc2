"""How reported tests and intervals are made. Every report goes through here, and so shows the same numbers."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from rarefit._lazy import cached_property
from rarefit._messages import check_choice
from rarefit.common.chi_square import ChiSquareTest, read_level
from rarefit.common.report import Reportable
from rarefit.inference.asymptotic import lr_test
from rarefit.inference.calibrated.intervals import Limits, interval_around
from rarefit.inference.calibrated.testing import DEFAULT_SEED, CalibratedTest, Calibrator, calibrating
from rarefit.inference.hypothesis import Hypothesis, all_zero
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter
from rarefit.runtime.parallel import Progress, Workers
from rarefit.runtime.seeds import Rng, read_seed

T = TypeVar("T")
Test = CalibratedTest | ChiSquareTest

# What the default options gave for each estimate that is still alive.
_REMEMBERED: WeakKeyDictionary[Estimate, dict[object, Any]] = WeakKeyDictionary()


class Tested(Reportable):
    """An estimate that shows the figures of its ``test``."""

    @cached_property
    def test(self) -> Test:
        raise NotImplementedError

    @property
    def statistic(self) -> float:
        """That of ``test``."""
        return self.test.statistic

    @property
    def pvalue(self) -> float:
        """That of ``test``."""
        return self.test.pvalue

    @property
    def reference(self) -> str:
        """How the p-value was calibrated, as in `Fit.references`."""
        return self.test.reference


@dataclass(frozen=True, slots=True)
class Method:
    """By calibration, or else by chi-square and the plain profile. ``n_resamples`` is None to stop by the error."""

    calibrated: bool = True
    n_resamples: int | None = None
    seed: int = DEFAULT_SEED
    workers: Workers = 1
    progress: Progress = None

    @contextmanager
    def on(self, estimate: Estimate) -> Iterator["Inference"]:
        """One progress bar and one warning of failed refits serve everything inside."""
        default = self.n_resamples is None and self.seed == DEFAULT_SEED
        with calibrating(estimate, self.n_resamples, self.seed, self.workers, self.progress) as calibrator:
            yield Inference(calibrator, self.calibrated, _REMEMBERED.setdefault(estimate, {}) if default else {})


def read_method(
    method: str = "calibrated",
    n_resamples: int | None = None,
    rng: Rng = None,
    workers: Workers = 1,
    progress: Progress = None,
) -> Method:
    check_choice(method, "method", ("calibrated", "profile"))
    if method == "profile" and not (n_resamples is None and rng is None):
        raise ValueError("method='profile' simulates nothing, so it takes no n_resamples or rng. Leave those out.")
    return Method(
        method == "calibrated", n_resamples, DEFAULT_SEED if rng is None else read_seed(rng), workers, progress
    )


def is_calibrated(model: Model, parameter: Parameter) -> bool:
    """Whether a table calibrates it. An intercept matters only where it is all that there is."""
    return parameter.kind == "slope" or (parameter.kind == "intercept" and not model.data.names)


def at_zero(model: Model, parameter: Parameter) -> Hypothesis:
    """For one of the coefficients."""
    names = model.layout.names
    return all_zero(parameter.name, [names.index(parameter.name)], len(names))


@dataclass(frozen=True, slots=True)
class Inference:
    """A method at work on one estimate."""

    calibrator: Calibrator
    calibrated: bool
    remembered: dict[object, Any]

    def _once(self, hypothesis: Hypothesis, options: object, compute: Callable[[], T]) -> T:
        key = hypothesis.R.tobytes(), hypothesis.r.tobytes(), hypothesis.random, options
        if key not in self.remembered:
            self.remembered[key] = compute()
        result: T = self.remembered[key]
        return result

    def test(self, hypothesis: Hypothesis, alternative: str = "two-sided") -> Test:
        estimate = self.calibrator.estimate
        if not self.calibrated:
            return lr_test(estimate, hypothesis).facing(alternative)
        restriction = hypothesis.restriction(estimate.model)
        found = self._once(hypothesis, alternative, lambda: self.calibrator.test(restriction, "", alternative))
        return replace(found, hypothesis=hypothesis.label)

    def limits(self, hypothesis: Hypothesis, confidence_level: float, alternative: str = "two-sided") -> Limits:
        """Of what one restriction sets. They exclude its null value exactly when `test` rejects."""
        level, estimate = read_level(confidence_level), self.calibrator.estimate
        parameter = hypothesis.tested(estimate.model)[0]
        if alternative != "two-sided" and level <= 0.5:
            raise ValueError(f"A one-sided interval needs a confidence_level above 0.5, not {level:g}.")
        if parameter.bounded or not self.calibrated:
            low, high = profile_intervals(
                estimate, [parameter], level if alternative == "two-sided" else 2 * level - 1
            )[0]
            return Limits(-math.inf if alternative == "less" else low, math.inf if alternative == "greater" else high)
        test = self.test(hypothesis, alternative)
        assert isinstance(test, CalibratedTest)
        return self._once(hypothesis, (alternative, level), lambda: self.around(hypothesis, level, test))

    def around(self, hypothesis: Hypothesis, confidence_level: float, test: CalibratedTest) -> Limits:
        """Calibrated limits, for which ``test`` decides whether the null value is inside."""
        null = float(hypothesis.r[0])
        excess = hypothesis.tested(self.calibrator.estimate.model)[0].less(null)
        low, high, has_gap = interval_around(self.calibrator, excess, confidence_level, test)
        return Limits(low + null, high + null, has_gap)
