"""Sentences that give estimates, intervals and tests. No interval in them contradicts the p-value beside it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rarefit.common.chi_square import SIDES, ChiSquareTest, describe_law, format_pvalue
from rarefit.common.report import number, ratio
from rarefit.diagnostics.comparison import TestComparison
from rarefit.inference.asymptotic import wald_test
from rarefit.inference.calibrated.digits import limits_text, pvalue_text
from rarefit.inference.calibrated.method import Inference, Test, at_zero, is_calibrated
from rarefit.inference.calibrated.testing import CalibratedTest
from rarefit.inference.contrasts import Contrast
from rarefit.inference.exact.testing import ExactTest
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.intervals import wald_intervals
from rarefit.inference.profiles import Interval
from rarefit.inference.resampling.bootstrap import BootstrapTest
from rarefit.models.model import Model
from rarefit.prediction.effect import Effect

Reported = ChiSquareTest | CalibratedTest | BootstrapTest | TestComparison | Contrast | Effect | ExactTest

_MOST_SLOPES = 8  # More belong in a table.
_LARGE = "A large p-value does not show that the hypothesis is true."


def name_bootstrap(double: bool) -> str:
    return "fast double parametric bootstrap" if double else "parametric bootstrap"


@dataclass(frozen=True, slots=True)
class Results:
    """``interval`` is the name of the method that the paper reports, or a bootstrap interval itself."""

    inference: Inference
    confidence_level: float
    interval: object

    @property
    def _model(self) -> Model:
        return self.inference.calibrator.estimate.model

    def of_slopes(self) -> list[str]:
        model, estimate = self._model, self.inference.calibrator.estimate
        chosen = [each for each in model.layout.fixed if is_calibrated(model, each)]
        kind = "Wald" if self.interval == "wald" else f"{model.penalty.adjective}likelihood-ratio"
        reference = "calibrated likewise" if self.interval == "calibrated" else "referred to chi-square"
        if isinstance(self.interval, Interval):
            reference = "calibrated by a parametric bootstrap wherever chi-square may mislead"
        sentences = [f"P-values are from {kind} tests, {reference}."]
        for null in (at_zero(model, each) for each in chosen[:_MOST_SLOPES]):
            test = wald_test(estimate, null, quiet=True) if self.interval == "wald" else self.inference.test(null)
            p = "" if math.isnan(test.pvalue) else f"; {self._pvalue(test)}"
            how = f", by {_reference(test)}" if p and self.inference.calibrated else ""
            sentences.append(f"{self._estimate(null, test)}{p}{how}.")
        if len(chosen) > _MOST_SLOPES:
            sentences.append(f"The other {len(chosen) - _MOST_SLOPES:,} slopes are not listed here.")
        return sentences

    def of_tests(self, results: list[Reported]) -> list[str]:
        sentences, large = [], False
        for result in results:
            assert not isinstance(result, TestComparison)
            large |= result.pvalue > min(1 - self.confidence_level, 0.05)
            if isinstance(result, ExactTest):
                sentences += self._exact(result)
                continue
            if isinstance(result, Effect):
                sentences += [*self._effect(result), self._test(result.test)]
                continue
            test, null = result.test if isinstance(result, Contrast) else result, getattr(result, "_null", None)
            if null is not None and len(null.R) == 1 and null.R.shape[1] == len(self._model.layout.names):
                sentences.append(f"{self._estimate(null, test)}.")
            sentences.append(self._test(test))
        return sentences + [_LARGE] * large

    def _effect(self, effect: Effect) -> list[str]:
        level, sided = self.confidence_level, "one-sided " * (effect.alternative != "two-sided")
        reference, other = (
            f"{_in_words(100 * risk, False)}{'%' * (not math.isnan(risk))} for {value}"
            for risk, value in zip(effect.risks, effect.values, strict=True)
        )
        kind = "calibrated profile" if effect._method.calibrated else "profile"
        return [
            f"Risks of {effect.outcome} were standardized by setting {effect._setting} and averaging the model's "
            f"predictions over {effect._population}: {other} and {reference}.",
            f"The {effect._name} for {effect.values[1]} against {effect.values[0]} was "
            f"{_in_words(effect.estimate, False)} ({sided}{100 * level:g}% {kind}-likelihood interval "
            f"{effect._limits_text(level)}).",
        ]

    def _exact(self, test: ExactTest) -> list[str]:
        lead = f"The hypothesis {test.hypothesis} was tested by exact logistic regression, given {test.conditions}"
        if math.isnan(test.logpvalue):
            return [f"{lead}, but its conditional distribution was degenerate, so there is no p-value."]
        sentences = [f"{lead}: p = {format_pvalue(test.logpvalue)} ({test.convention})."]
        if test.n_resamples:
            sentences.append(
                f"The conditional distribution was estimated from {test.n_resamples:,} draws of a Markov chain (seed "
                f"{test.seed}), with a simulation error of {test.mc_error:.2g} in the p-value."
            )
        if not math.isnan(test.estimate):
            level, odds = self.confidence_level, test._has_odds_ratio
            value, low, high = (_in_words(each, odds) for each in (test.estimate, *test.confidence_interval(level)))
            sentences.append(
                f"The conditional maximum-likelihood {'odds ratio' if odds else 'estimate'} was {value} "
                f"({test.describe_interval(level)} {low} to {high})."
            )
        return sentences + test.describe_disagreement(self.confidence_level)

    def _pvalue(self, test: Test) -> str:
        text = pvalue_text(test, 1 - self.confidence_level)
        return f"p < {text[1:]}" if text.startswith("<") else f"p = {text}"

    def _candidates(self, null: Hypothesis, test: Test | BootstrapTest) -> Iterator[tuple[str, float, float]]:
        """The interval that the paper reports, and then the one that goes with the test."""
        inference, level, side = self.inference, self.confidence_level, SIDES[test.alternative]
        estimate, parameter = inference.calibrator.estimate, null.tested(self._model)[0]
        own = "wald" if getattr(test, "method", "") == "Wald" else "profile" if isinstance(test, ChiSquareTest) else ""
        if isinstance(self.interval, Interval) and parameter.name in self.interval.names and not side:
            low, high = np.array(self.interval)[:, self.interval.names.index(parameter.name)]
            yield "bootstrap", low, high
        for method in self.interval, own or "calibrated":
            if method == "wald" and not math.isnan(estimate.se_of(parameter)):
                limits = wald_intervals(estimate, [parameter], 2 * level - 1 if side else level)[0]
                low, high = np.where([side < 0, side > 0], [-np.inf, np.inf], limits)
                yield "Wald", low, high
            elif method in ("profile", "calibrated"):
                asked = replace(inference, calibrated=method == "calibrated")
                yield str(method), *asked.limits(null, level, test.alternative)[:2]
        if not own:  # Two simulations may fall on different sides of the level.
            default = replace(inference, calibrated=True).test(null, test.alternative)
            assert isinstance(default, CalibratedTest)
            deciding = replace(default, logpvalue=math.log(test.pvalue), reference="bootstrap")
            yield "calibrated", *inference.around(null, level, deciding)[:2]

    def _estimate(self, null: Hypothesis, test: Test | BootstrapTest) -> str:
        model, origin, parameter = self._model, float(null.r[0]), null.tested(self._model)[0]
        value = self.inference.calibrator.estimate.value_of(parameter)
        odds = model.family.has_odds_ratios and null.only_slopes(model)
        lead = f"The {'odds ratio' if odds else 'estimate'} for {parameter.name} was {_in_words(value, odds)}"
        rejects = test.pvalue <= 1 - self.confidence_level
        for method, low, high in self._candidates(null, test):
            if low <= high and rejects != (low <= origin <= high):
                limits = limits_text(value, low, high, test, odds, origin)
                sided = "one-sided " * (test.alternative != "two-sided")
                return f"{lead} ({sided}{100 * self.confidence_level:g}% {method} interval {limits})"
        return lead

    def _test(self, test: Test | BootstrapTest) -> str:
        side = "" if test.alternative == "two-sided" else f" against the alternative that it is {test.alternative}"
        lead = (
            f"The hypothesis {test.hypothesis} was tested{side} by the {self._model.penalty.adjective}likelihood-ratio"
        )
        lead += " statistic's signed root" if side else " statistic"
        if isinstance(test, ChiSquareTest):
            name = test.method if test.method == "Wald" else test.method.lower()
            if math.isnan(test.statistic):
                return f"The {name} test of {test.hypothesis} was undefined."
            law = describe_law(test.df, test.boundary)
            law, statistic = (
                ("the normal distribution", test.z) if side and not test.boundary else (law, test.statistic)
            )
            return (
                f"The {name} test of {test.hypothesis}{side}, referred to {law}, gave a statistic of "
                f"{number(statistic, 3)} and p = {format_pvalue(test.logpvalue)}."
            )
        if isinstance(test, CalibratedTest):
            return f"{lead} ({number(test.statistic, 3)}), referred to {_reference(test)}: {self._pvalue(test)}."
        result = f"p = {test.pvalue:.3g} (simulation error {test.mc_error:.2g})"
        if not test.n_extreme:
            result = f"p = {test.pvalue:.3g}, or less, since no replicate was as extreme as the data"
        failures = " Failed refits were counted as extreme, so p errs upwards." if test.n_failed else ""
        return (
            f"{lead} ({number(test.statistic, 3)}), calibrated by a {name_bootstrap(test.second_level is not None)} "
            f"from the null fit: {result}. Replicates: {test.describe_replicates()}.{failures}"
        )


def _in_words(value: float, odds: bool) -> str:
    shown = ratio(value, 3) if odds else number(value, 3)
    return {"-": "undetermined", "inf": "infinite", "-inf": "minus infinity"}.get(shown, shown)


def _reference(test: Test) -> str:
    if not (isinstance(test, CalibratedTest) and test.n_resamples):
        return "chi-square, which is accurate here"
    run = f"{name_bootstrap(test.double)} of {test.n_resamples:,} replicates (seed {test.seed})"
    failures = f", of which {test.n_failed:,} failed and count against the effect" * bool(test.n_failed)
    return f"{'chi-square scaled by ' * (test.reference != 'bootstrap')}a {run}{failures}"
