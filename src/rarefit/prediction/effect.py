"""Standardized risks and their difference or ratio, with a calibrated test and interval."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._lazy import cached_property
from rarefit._messages import check_choice, counted, show, show_some, warn
from rarefit._types import Floats, frozen
from rarefit.common.chi_square import SIDES, ChiSquareTest, read_level, read_side
from rarefit.common.report import Report, Table, number
from rarefit.exceptions import ConvergenceWarning
from rarefit.inference.asymptotic import lr_statistic, lr_test
from rarefit.inference.calibrated.digits import describe_calibration, limits_text, pvalue_text
from rarefit.inference.calibrated.intervals import Limits, interval_around
from rarefit.inference.calibrated.method import Inference, Method, Test, Tested
from rarefit.inference.calibrated.sparsity import EXTREME
from rarefit.inference.calibrated.testing import CalibratedTest
from rarefit.inference.curved import ImplicitProfile
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.profiles import Interval, profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.prediction.relative import NO_RISKS
from rarefit.prediction.settings import read_arms
from rarefit.prediction.standardized import SCALES, Comparison, Risks

_ROUNDING = 1e-9  # Of a contrast's weights, beside the largest.


@dataclass(frozen=True, eq=False, repr=False)
class Effect(Tested):
    """Two standardized risks, compared. It is simulated when a test or interval is first read.

    Attributes
    ----------
    variable : str
    values : tuple
        The reference and the other value.
    at : dict
        The variables that are fixed in every row.
    outcome : str
        What the risks are of.
    scale : {"difference", "ratio", "odds_ratio"}
    margin : float
        The value that is tested, on that scale.
    alternative : {"two-sided", "less", "greater"}

    Notes
    -----
    Rows count by trials times weights, and their covariates are treated as fixed. The odds ratio is marginal, so
    usually nearer 1 than the coefficient's. An array fit changes only the named column, so fix any that depend on it
    with ``at``. Matched sets have no risks, and are refused.

    The interval is a calibrated profile, and leaves out the null value exactly when the test rejects. Unless the null
    is that one contrast is 0, the model is refitted with the effect held at its null value. Replicates test that
    restriction's linear approximation, so a counted p-value for a margin is never reported below chi-square's.

    - An arm with no events has a risk of 0. The difference has both limits, and a ratio's limit on that side is 0 or
      infinite, even with a penalty.
    - Where separation leaves a risk open, the estimate is NaN, and the test and interval remain. The estimate is also
      NaN if nominal slopes put a changed row's thresholds out of order.
    - At infinite tau, risks are shares of clusters and ``se`` is NaN. With few, separated clusters a replicate may
      fail, which warns and widens the interval.
    """

    variable: str
    values: tuple[Any, Any]
    at: dict[str, Any]
    outcome: str
    scale: str
    margin: float
    alternative: str
    _risks: Risks
    _method: Method
    _found: dict[float, Limits] = field(default_factory=dict, init=False)

    @property
    def _estimate(self) -> Estimate:
        return self._risks.estimate

    @property
    def _name(self) -> str:
        return SCALES[self.scale].name

    @property
    def _origin(self) -> float:
        return math.log(self.margin) if SCALES[self.scale].logged else self.margin

    def _shown(self, value: float) -> float:
        return math.exp(value) if SCALES[self.scale].logged else value

    @cached_property
    def _parameter(self) -> Comparison:
        theta = self._estimate.theta
        bare = Comparison(theta, self._name, risks=self._risks, scale=SCALES[self.scale], origin=self._origin)
        return replace(bare, row=bare.judged(bare.equation(theta, np.clip(bare.at(theta), *bare.edges))[0][:-1]))

    @property
    def risks(self) -> Floats:
        """At each of ``values``: 0 or 1 where separation forces that, and NaN where it leaves one open."""
        return frozen(self._risks.fitted.clip(0, 1)[0, :])

    @property
    def _value(self) -> float:
        return SCALES[self.scale].of(self._risks.fitted)

    @property
    def estimate(self) -> float:
        """The second risk less, or over, the first; or their odds ratio."""
        return self._shown(self._value)

    @property
    def se(self) -> float:
        """By the delta method, with the variances' error; of the logarithm, for a ratio. NaN where there is none."""
        if not math.isfinite(self._value):
            return math.nan
        gradient = self._parameter.gradient(self._estimate.theta)
        return math.sqrt(np.maximum(gradient @ self._estimate.covariance @ gradient, 0)) or math.nan

    def _same_null(self) -> Hypothesis | None:
        """The coefficient or contrast that is 0 just where there is no effect, if there is one."""
        layout, shift = self._estimate.model.layout, self._risks.shift
        if self._origin or shift is None or (self._value == 0 and not self._estimate.regular):
            return None
        units = np.hypot.reduce(layout.basis[layout.slopes], axis=1)
        weights = np.linalg.lstsq((layout.basis[layout.slopes] / units[:, None]).T, shift[layout.coefficients])[0]
        R = np.zeros((1, len(layout.names)))
        R[0, layout.slopes] = np.where(np.abs(weights) > _ROUNDING * np.abs(weights).max(), weights / units, 0)
        R = np.vectorize(lambda weight: float(f"{weight:.12g}"))(R / np.abs(R).max())  # As a user would state it.
        return Hypothesis(R, np.zeros(1), "")

    def _test(self, inference: Inference) -> Test:
        estimate, alternative = self._estimate, self.alternative
        if not estimate.converged:
            return CalibratedTest("", alternative, math.nan, 1, math.nan, self._method.seed, EXTREME)
        if (null := self._same_null()) is not None:
            return inference.test(null, alternative)
        parameter = self._parameter
        if math.isnan(statistic := lr_statistic(estimate, ImplicitProfile(estimate, parameter).refit(0)[1])):
            warn("The restricted fit did not converge, so its results are NaN.", ConvergenceWarning)
        name = lr_test(estimate, Hypothesis(np.eye(1, len(estimate.model.layout.names)), np.zeros(1), ""), 0.0).method
        plain = ChiSquareTest(
            name, "", statistic, 1, math.copysign(1, parameter.at(estimate.theta)), False, alternative
        )
        if not inference.calibrated:
            return plain
        test = inference.calibrator.test_value(parameter, 0, alternative)
        # A replicate without events in an arm can meet the plane and not the margin, so a count may be too low.
        if self._origin and test.reference == "bootstrap" and test.logpvalue < plain.logpvalue:
            return CalibratedTest("", alternative, test.statistic, 1, plain.logpvalue, test.seed, test.sparsity)
        return test

    @cached_property
    def test(self) -> Test:
        """The likelihood-ratio test of ``margin``. It is the coefficient's own test where the null is the same."""
        with self._method.on(self._estimate) as inference:
            test = replace(self._test(inference), hypothesis=f"{self._name} = {self.margin:g}")
        return replace(test, _null=None) if isinstance(test, ChiSquareTest) else test

    def _limits(self, level: float) -> Limits:
        """Of the difference, or the ratio's logarithm."""
        side, test = SIDES[self.alternative], self.test
        if side and level <= 0.5:
            raise ValueError(f"A one-sided interval needs a confidence_level above 0.5, not {level:g}.")
        if math.isnan(test.statistic):
            return Limits(math.nan, math.nan)
        if level not in self._found:
            parameter, has_gap = self._parameter, False
            if isinstance(test, CalibratedTest):
                with self._method.on(self._estimate) as inference:
                    low, high, has_gap = interval_around(inference.calibrator, parameter, level, test)
            else:
                low, high = profile_intervals(self._estimate, [parameter], 2 * level - 1 if side else level)[0]
            end = math.inf if SCALES[self.scale].logged else 1.0
            limits = np.where([side < 0, side > 0], [-end, end], np.clip(np.add([low, high], self._origin), -end, end))
            self._found[level] = Limits(float(limits[0]), float(limits[1]), has_gap)
        return self._found[level]

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """The numbers ``(low, high)``, on the estimate's scale. If one-sided, one is the end of that scale."""
        low, high, has_gap = self._limits(read_level(confidence_level))
        method = "calibrated" if self._method.calibrated else "profile"
        limits = Interval(np.float64(self._shown(low)), np.float64(self._shown(high)))  # type: ignore[arg-type]
        return limits.described([self._name], confidence_level, [method], np.array([has_gap]))

    def _limits_text(self, level: float) -> str:
        low, high, _ = self._limits(level)
        return limits_text(self._value, low, high, self.test, SCALES[self.scale].logged, self._origin)

    @property
    def _setting(self) -> str:
        fixed = " and ".join(f"{name} at {value}" for name, value in self.at.items())
        return f"{self.variable} to each value in every row{f', with {fixed},' * bool(fixed)}"

    @property
    def _population(self) -> str:
        model = self._estimate.model
        rows = counted(round(model.family.n_trials), "observation")
        return f"the {rows}{' and the distribution of the random effects' * bool(model.random)}"

    def report(self) -> Report:
        test, logged = self.test, SCALES[self.scale].logged
        side = f", against {self.alternative} than {self.margin:g}" * (self.alternative != "two-sided")
        facts = [("At", ", ".join(f"{name} = {value}" for name, value in self.at.items()))] * bool(self.at)
        facts += [("Averaged over", self._population), ("Hypothesis", test.hypothesis + side)]
        risks = [(str(value), number(risk)) for value, risk in zip(self.values, self.risks, strict=True)]
        label = f"{self.values[1]} {'/' if logged else '-'} {self.values[0]}"
        interval = "One-sided " * bool(side) + "95% interval"
        header = "", self._name.capitalize(), "SE of log" if logged else "SE", interval, "p-value", "Reference"
        row = label, number(self.estimate), number(self.se), self._limits_text(0.95), pvalue_text(test), test.reference
        notes = ["The interval has a gap, in which the null value is rejected."] * self._limits(0.95).has_gap
        notes += ["A dash marks a risk that the fit leaves undetermined."] * bool(np.isnan(self.risks).any())
        return Report(
            f"Effect of {self.variable} on the risk of {self.outcome}",
            [*facts, *describe_calibration([test])],
            [Table((self.variable, "Standardized risk"), risks), Table(header, [row])],
            notes,
        )


def effect(
    estimate: Estimate,
    variable: str,
    scale: str,
    values: Any,
    at: Mapping[str, Any] | None,
    level: Any,
    above: Any,
    margin: float | None,
    alternative: str,
    method: Method,
) -> Effect:
    model, at = estimate.model, {} if at is None else at
    if not model.family.has_risks:
        raise ValueError(f"{NO_RISKS} For an odds ratio within sets, use fit.contrast().")
    check_choice(scale, "scale", SCALES)
    read_side(alternative, 1)
    with method.on(estimate):  # Bad options are refused now, and not at the first use.
        chosen, outcome = _read_levels(model, level, above)
    margin, arms = _read_margin(margin, scale), read_arms(model, variable, values, at)
    risks = Risks(estimate, arms, chosen)
    return Effect(variable, arms.values, dict(at), outcome, scale, margin, alternative, risks, method)


def _read_margin(margin: object, scale: str) -> float:
    logged = SCALES[scale].logged
    if margin is None:
        return float(logged)
    low, high = (1e-8, 1e8) if logged else (-1, 1)
    if not (isinstance(margin, Real) and low < float(margin) < high):
        example = "a positive ratio, such as 1.25" if logged else "between -1 and 1, such as 0.05 for 5 points"
        raise ValueError(f"margin is a {SCALES[scale].name}, so it must be {example}, not {show(margin)}.")
    return float(margin)


def _read_levels(model: Model, level: Any, above: Any) -> tuple[NDArray[np.bool], str]:
    """Which levels make up the risk, and its name."""
    data = model.data
    if data.scale is None:
        if level is not None or above is not None:
            raise ValueError("level and above are for ordinal outcomes, and this one is binary. Leave them out.")
        return np.array([False, True]), data.outcome_label
    levels, given = list(data.scale.levels), above if level is None else level
    if (level is None) == (above is None):
        raise ValueError(
            f"An ordinal outcome has several risks. Give one of level= and above=, as in above={show(levels[0])}. "
            f"Its levels are {show_some(levels, 12)}."
        )
    if np.ndim(given) or given not in levels:
        raise ValueError(f"{data.outcome_name} has no level {show(given)}. Its levels are {show_some(levels, 12)}.")
    distance = np.arange(len(levels)) - levels.index(given)
    chosen, sign = (distance > 0, ">") if level is None else (distance == 0, "=")
    label, used = (
        f"{data.outcome_name} {sign} {given}",
        np.isin(np.arange(len(levels)), data.y[model.design.cell_of_row >= 0]),
    )
    if (share := chosen[used]).all() or not share.any():
        raise ValueError(
            f"{'Every' if share.any() else 'No'} observation has {label}, so the data do not compare its risks. "
            "Choose another level."
        )
    return chosen, label
