"""A paragraph for the methods section of a paper."""

import math
from typing import Any

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._version import __version__
from rarefit.common.chi_square import read_level
from rarefit.common.report import short_of_one
from rarefit.diagnostics.checks.events import describe_nesting, event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.diagnostics.comparison import TestComparison
from rarefit.inference.anova import Anova
from rarefit.inference.calibrated.method import read_method
from rarefit.inference.contrasts import Contrast
from rarefit.inference.exact.testing import ExactTest
from rarefit.inference.interactions import describe_places, places
from rarefit.inference.resampling.inversion import BootstrapInterval
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.prediction.effect import Effect
from rarefit.reporting.results import Reported, Results, name_bootstrap


def methods(
    estimate: Estimate, test: object, confidence_level: float, interval: object, options: dict[str, Any]
) -> str:
    model, tests, level = estimate.model, _read_tests(test, estimate), read_level(confidence_level)
    if isinstance(interval, BootstrapInterval):
        level = interval.confidence_level
    elif not (isinstance(interval, str) and interval in ("calibrated", "profile", "wald")):
        raise ValueError(
            "interval must be 'calibrated', 'profile', 'wald', or the result of "
            f"confidence_interval(method='bootstrap'), not {show(interval)}."
        )
    sentences = [_model(model), _counts(model), *_caveats(estimate)]
    if not (tests and all(isinstance(one, ExactTest | Effect) for one in tests)):  # Those have intervals of their own.
        sentences.append(_intervals(model, level, interval))
    plain = isinstance(interval, str) and interval != "calibrated"
    with read_method("profile" if plain else "calibrated", **options).on(estimate) as inference:
        results = Results(inference, level, interval)
        sentences += results.of_tests(tests) if tests else results.of_slopes()
    return " ".join([*sentences, f"Computations used rarefit {__version__}."])


def _read_tests(test: object, estimate: Estimate) -> list[Reported]:
    test = list(test.values()) if isinstance(test, Anova) else test
    tests: list[Any] = [] if test is None else list(test) if isinstance(test, list | tuple) else [test]
    for one in tests:
        if not isinstance(one, Reported):
            raise TypeError(f"test must be a result such as fit.test('treated'), or a list of them, not {show(one)}.")
        if isinstance(one, Contrast | Effect) and not np.array_equal(one._estimate.theta, estimate.theta, True):
            raise ValueError(
                "That result is of another fit, which this text would misdescribe. Call its own methods()."
            )
    return [one.bootstrap if isinstance(one, TestComparison) else one for one in tests]


def _model(model: Model) -> str:
    data, family = model.data, model.family
    terms = list(data.terms) if len(data.terms) <= 12 else [*list(data.terms)[:10], f"{len(data.terms) - 10} more"]
    parts = [f"terms for {_listed(terms)}" if terms else "no predictors"]
    if data.strata is not None:
        parts.append("matched sets" if data.strata.name == "strata" else f"sets matched by {data.strata.name}")
    elif not family.leading:
        parts.append("no intercept")
    parts += ["an offset"] * (data.offset is not None)
    if model.random:
        parts.append(model.random.description)
    estimator = model.penalty.estimator + " with adaptive quadrature" * bool(model.random)
    article = "An" if family.title[0] in "aeiou" else "A"
    text = f"{article} {family.title} of {family.outcome_label}, with {_listed(parts)}, was fitted by {estimator}."
    if data.n_nominal:
        text += f" Each threshold had slopes of its own for {_listed(data.nominal_terms)}."
    if data.omitted:
        text += f" It left out {show_some(data.omitted, 20)}, which the data cannot estimate."
    return f"{text} {describe_places(places(data))}".rstrip()


def _listed(items: list[str]) -> str:
    last = ", and " if any(" and " in item for item in items) else " and "
    return last.join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _counts(model: Model) -> str:
    data, text = model.data, event_pattern(model.data).sentence()
    if nesting := describe_nesting(data):
        text += f" The nested clusters, outermost first, numbered {nesting}."
    if sets := model.family.describe_sets():
        text += f" They lay in {sets}."
    if data.n_dropped:
        text += f" The analysis left out {counted(data.n_dropped, 'row')} with missing values."
    for label, parts in data.scale.merged.items() if data.scale else ():
        text += f" The levels {show_some(parts, len(parts))} were merged into {show(label)}."
    return text


def _caveats(estimate: Estimate) -> list[str]:
    caveats = [finding.evidence for finding in limit_findings(estimate)]
    values = {name: short_of_one(value, 3) for name, value in estimate.random.items() if 0 < abs(value) < math.inf}
    if "tau" in values:
        caveats.insert(0, f"The random intercept's standard deviation, tau, was estimated as {values['tau']}.")
    elif values:
        listed = _listed([f"{name} = {value}" for name, value in values.items()])
        caveats.insert(0, f"The random effects' distribution was estimated to have {listed}.")
    return caveats


def _intervals(model: Model, confidence_level: float, interval: object) -> str:
    if isinstance(interval, BootstrapInterval):
        failures = f"{interval.n_failed:,} refits failed" + ", which can only widen them" * bool(interval.n_failed)
        test = f"{name_bootstrap(interval.double)} of the {model.penalty.adjective}likelihood-ratio test"
        return (
            f"Confidence intervals ({100 * interval.confidence_level:g}%) hold the values that a {test} does not "
            f"reject, with {interval.n_resamples:,} replicates (seed {interval.seed}) at each value tried; {failures}."
        )
    lead = f"Confidence intervals ({100 * confidence_level:g}%)"
    if interval == "wald":
        return f"{lead} are Wald intervals, from the standard errors and a normal reference."
    cutoff = "a chi-square cut-off"
    if interval == "calibrated":
        cutoff = "the cut-off for each slope calibrated by a parametric bootstrap wherever chi-square may mislead"
    return f"{lead} are from the profile {model.penalty.adjective}likelihood, with {cutoff}."
