"""The table behind a summary, a frame and a forest plot: each parameter's estimate, interval and test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rarefit._lazy import cached_property
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import ChiSquareTest, read_level
from rarefit.inference import asymptotic
from rarefit.inference.calibrated.intervals import Limits
from rarefit.inference.calibrated.method import Inference, Test, at_zero, is_calibrated
from rarefit.inference.profiles import Interval, profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Parameter


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Each part is computed when it is first read. Those that `is_calibrated` leaves out go by chi-square.

    A random parameter has only its limits.
    """

    inference: Inference
    parameters: Sequence[Parameter]
    confidence_level: float = 0.95

    def __post_init__(self) -> None:
        read_level(self.confidence_level)

    @property
    def estimate(self) -> Estimate:
        return self.inference.calibrator.estimate

    def _calibrates(self, parameter: Parameter) -> bool:
        return self.inference.calibrated and is_calibrated(self.estimate.model, parameter)

    @cached_property
    def _rows(self) -> Floats:
        layout = self.estimate.model.layout
        return layout.basis[[layout.names.index(each.name) for each in self.parameters]]

    @cached_property
    def estimates(self) -> Floats:
        return frozen(self.estimate.limits(self._rows))

    @cached_property
    def se(self) -> Floats:
        return np.sqrt(self.estimate.covariance_of(self._rows).diagonal())

    @cached_property
    def lr_tests(self) -> list[ChiSquareTest]:
        return asymptotic.coefficient_tests(self.estimate, self.parameters)

    @cached_property
    def _plain(self) -> list[Parameter]:
        return [each for each in self.parameters if not self._calibrates(each)]

    @cached_property
    def _plain_tests(self) -> list[ChiSquareTest]:
        return asymptotic.coefficient_tests(self.estimate, self._plain)

    @cached_property
    def _plain_limits(self) -> list[Limits]:
        return [Limits(*pair) for pair in profile_intervals(self.estimate, self._plain, self.confidence_level)]

    def _tasks(self, find: Callable[..., Any], *options: float) -> list[Callable[[], Any]]:
        model = self.estimate.model
        return [partial(find, at_zero(model, each), *options) for each in self.parameters if self._calibrates(each)]

    @property
    def tasks(self) -> list[Callable[[], Any]]:
        """All the work of `tests` and `limits`, for a caller who has more to run beside it."""
        rows = self._tasks(self.inference.limits, self.confidence_level)
        return [lambda: self._plain_tests, *rows, lambda: self._plain_limits] if self.inference.calibrated else []

    def _column(self, plain: Callable[[], list[Any]], calibrated: list[Callable[[], Any]]) -> list[Any]:
        rest, *found = self.inference.calibrator.crew.run([plain, *calibrated])
        sources = iter(rest), iter(found)
        return [next(sources[self._calibrates(each)]) for each in self.parameters]

    @cached_property
    def tests(self) -> list[Test]:
        if not self.inference.calibrated:
            return list(self.lr_tests)
        return self._column(lambda: self._plain_tests, self._tasks(self.inference.test))

    @property
    def pvalues(self) -> Floats:
        return frozen(np.array([test.pvalue for test in self.tests]))

    @cached_property
    def profile_limits(self) -> Floats:
        return profile_intervals(self.estimate, self.parameters, self.confidence_level)

    @cached_property
    def limits(self) -> list[Limits]:
        if not self.inference.calibrated:
            return [Limits(*pair) for pair in self.profile_limits]
        return self._column(lambda: self._plain_limits, self._tasks(self.inference.limits, self.confidence_level))

    @property
    def interval(self) -> Interval:
        methods = ["calibrated" if self._calibrates(each) else "profile" for each in self.parameters]
        low, high, has_gap = np.array(self.limits, float).reshape(-1, 3).T.copy()
        names = [each.name for each in self.parameters]
        return Interval(low, high).described(names, self.confidence_level, methods, has_gap > 0)
