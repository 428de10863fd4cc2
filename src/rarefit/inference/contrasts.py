"""A linear function of the coefficients, with its calibrated test and interval."""

from dataclasses import dataclass

import numpy as np

from rarefit._lazy import cached_property
from rarefit.common.chi_square import read_side
from rarefit.common.report import Report, Table, number, ratio
from rarefit.inference.calibrated.digits import describe_calibration, limits_text, pvalue_text
from rarefit.inference.calibrated.method import Method, Test, Tested
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.profiles import Interval
from rarefit.models.estimation import Estimate
from rarefit.models.parameters import Parameter


@dataclass(frozen=True, eq=False, repr=False)
class Contrast(Tested):
    """A weighted sum of coefficients, on the link's scale. It is simulated when a test or interval is first read.

    Attributes
    ----------
    alternative : {"two-sided", "less", "greater"}
    """

    alternative: str
    _estimate: Estimate
    _null: Hypothesis
    _method: Method

    def __post_init__(self) -> None:
        if self._null.random:
            raise ValueError(f"A contrast is made of coefficients. For {self._null.random[0]}, use fit.test().")
        if self._null.df > 1:
            raise ValueError(
                f"A contrast is one weighted sum, such as 'a + 12*b', but {self._null.label} has {self._null.df}. "
                "Name one coefficient or sum, or test them jointly with fit.test() or fit.anova()."
            )
        read_side(self.alternative, 1)
        with self._method.on(self._estimate):  # Bad options or values are refused now, and not at the first use.
            self._null.restriction(self._estimate.model)

    @property
    def _parameter(self) -> Parameter:
        return self._null.tested(self._estimate.model)[0]

    @property
    def estimate(self) -> float:
        """Infinite where it diverges, and NaN where the data leave it open."""
        return self._estimate.value_of(self._parameter)

    @property
    def se(self) -> float:
        """The standard error; NaN unless the estimate is finite."""
        return self._estimate.se_of(self._parameter)

    @cached_property
    def test(self) -> Test:
        """The likelihood-ratio test against 0, or against the value after an equals sign."""
        with self._method.on(self._estimate) as inference:
            return inference.test(self._null, self.alternative)

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The numbers ``(low, high)``. For a one-sided alternative, one of them is infinite."""
        with self._method.on(self._estimate) as inference:
            low, high, has_gap = inference.limits(self._null, confidence_level, self.alternative)
        method = "calibrated" if self._method.calibrated else "profile"
        limits = Interval(np.float64(low), np.float64(high))  # type: ignore[arg-type]
        return limits.described([self._parameter.name], confidence_level, [method], np.array([has_gap]))

    def report(self) -> Report:
        model, test, interval, null = self._estimate.model, self.test, self.confidence_interval(), self._null.r[0]
        odds = model.family.has_odds_ratios and self._null.only_slopes(model)
        limits = limits_text(self.estimate, float(interval.low), float(interval.high), test, odds, null)
        header = "", "Estimate", "SE", *["Odds ratio"] * odds, "95% interval", "p-value", "Reference"
        row = self._parameter.name, number(self.estimate), number(self.se), *[ratio(self.estimate)] * odds
        side = "" if self.alternative == "two-sided" else f", one-sided ({self.alternative})"
        facts = [("Hypothesis", self._null.label + side), *describe_calibration([test])]
        notes = ["The interval has a gap, in which the null value is rejected."] * bool(interval.has_gap[0])
        table = Table(header, [(*row, limits, pvalue_text(test), test.reference)])
        return Report(f"Contrast for {model.family.outcome_label}", facts, [table], notes)
