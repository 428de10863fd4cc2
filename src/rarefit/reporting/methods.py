"""A paragraph for the methods section of a paper."""

import math
from typing import Any

from rarefit._messages import counted, show, show_some
from rarefit._version import __version__
from rarefit.common.chi_square import ChiSquareTest, format_pvalue, read_level
from rarefit.common.report import number
from rarefit.diagnostics.checks.events import event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.diagnostics.comparison import TestComparison
from rarefit.inference.interactions import describe_places, places
from rarefit.inference.resampling.bootstrap import BootstrapTest
from rarefit.inference.resampling.inversion import BootstrapInterval
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model

Test = ChiSquareTest | BootstrapTest | TestComparison


def methods(estimate: Estimate, test: object, confidence_level: float, interval: object) -> str:
    model, tests = estimate.model, _read_tests(test)
    sentences = [_model(model), _counts(model), *_caveats(estimate)]
    sentences.append(_intervals(model, confidence_level, interval))
    sentences += [_test(model, one) for one in tests]
    if not tests:
        sentences.append(f"P-values are from {model.penalty.adjective}likelihood-ratio tests, referred to chi-square.")
    if any(one.pvalue > min(1 - confidence_level, 0.05) for one in tests):
        sentences.append("A large p-value does not show that the hypothesis is true.")
    return " ".join([*sentences, f"Computations used rarefit {__version__}."])


def _read_tests(test: object) -> list[Test]:
    tests: list[Any] = [] if test is None else list(test) if isinstance(test, list | tuple) else [test]
    for one in tests:
        if not isinstance(one, Test):
            raise TypeError(f"test must be a result such as fit.test('treated'), or a list of them, not {show(one)}.")
    return tests


def _model(model: Model) -> str:
    data, family = model.data, model.family
    terms = list(data.terms) if len(data.terms) <= 12 else [*list(data.terms)[:10], f"{len(data.terms) - 10} more"]
    parts = [f"terms for {_listed(terms)}" if terms else "no predictors"]
    parts += filter(None, ["no intercept" * (not family.leading), "an offset" * (data.offset is not None)])
    if model.random:
        parts.append(model.random.description)
    estimator = model.penalty.estimator + " with adaptive quadrature" * bool(model.random)
    article = "An" if family.title[0] in "aeiou" else "A"
    text = f"{article} {family.title} of {family.outcome_label}, with {_listed(parts)}, was fitted by {estimator}."
    if data.omitted:
        text += f" It left out {show_some(data.omitted, 20)}, which the data cannot estimate."
    return f"{text} {describe_places(places(data))}".rstrip()


def _listed(items: list[str]) -> str:
    last = ", and " if any(" and " in item for item in items) else " and "
    return last.join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _counts(model: Model) -> str:
    data, text = model.data, event_pattern(model.data).sentence()
    if data.n_dropped:
        text += f" The analysis left out {counted(data.n_dropped, 'row')} with missing values."
    for label, parts in data.scale.merged.items() if data.scale else ():
        text += f" The levels {show_some(parts, len(parts))} were merged into {show(label)}."
    return text


def _caveats(estimate: Estimate) -> list[str]:
    caveats = [finding.evidence for finding in limit_findings(estimate)]
    if estimate.tau is not None and 0 < estimate.tau < math.inf:
        tau = number(estimate.tau, 3)
        caveats.insert(0, f"The random intercept's standard deviation, tau, was estimated as {tau}.")
    return caveats


def _intervals(model: Model, confidence_level: float, interval: object) -> str:
    if isinstance(interval, BootstrapInterval):
        failures = f"{interval.n_failed:,} refits failed" + ", which can only widen them" * bool(interval.n_failed)
        test = f"{_bootstrap(interval.double)} of the {model.penalty.adjective}likelihood-ratio test"
        return (
            f"Confidence intervals ({100 * interval.confidence_level:g}%) hold the values that a {test} does not "
            f"reject, with {interval.n_resamples:,} replicates (seed {interval.seed}) at each value tried; {failures}."
        )
    if not (isinstance(interval, str) and interval in ("profile", "wald")):
        raise ValueError(
            "interval must be 'profile', 'wald', or the result of confidence_interval(method='bootstrap'), "
            f"not {show(interval)}."
        )
    lead = f"Confidence intervals ({100 * read_level(confidence_level):g}%)"
    if interval == "profile":
        return f"{lead} are from the profile {model.penalty.adjective}likelihood, with a chi-square cut-off."
    return f"{lead} are Wald intervals, from the standard errors and a normal reference."


def _bootstrap(double: bool) -> str:
    return "fast double parametric bootstrap" if double else "parametric bootstrap"


def _test(model: Model, test: Test) -> str:
    if isinstance(test, ChiSquareTest):
        name = test.method if test.method == "Wald" else test.method.lower()
        if math.isnan(test.statistic):
            return f"The {name} test of {test.hypothesis} was undefined."
        law = "an equal mixture of 0 and chi-square" if test.boundary else "chi-square"
        return (
            f"The {name} test of {test.hypothesis}, referred to {law} on {test.df} df, gave a statistic of "
            f"{number(test.statistic, 3)} and p = {format_pvalue(test.logpvalue)}."
        )
    run = test.bootstrap if isinstance(test, TestComparison) else test
    kind = _bootstrap(run.second_level is not None)
    result = f"p = {run.pvalue:.3g} (simulation error {run.mc_error:.2g})"
    if not run.n_extreme:
        result = f"p = {run.pvalue:.3g}, or less, since no replicate was as extreme as the data"
    failures = " Failed refits were counted as extreme, so p errs upwards." if run.n_failed else ""
    return (
        f"The hypothesis {run.hypothesis} was tested by the {model.penalty.adjective}likelihood-ratio statistic "
        f"({number(run.statistic, 3)}), calibrated by a {kind} from the null fit: {result}. "
        f"Replicates: {run.describe_replicates()}.{failures}"
    )
