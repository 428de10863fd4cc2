"""The coefficient table of a fit, as a report."""

import math

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.common.report import Report, Table, number, ratio, short_of_one
from rarefit.diagnostics.checks.events import describe_nesting, event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.diagnostics.checks.matching import matched_findings
from rarefit.diagnostics.checks.variation import variation_findings
from rarefit.diagnostics.diagnosis import sparse_findings
from rarefit.inference.asymptotic import every_slope
from rarefit.inference.calibrated.digits import describe_calibration, limits_text, pvalue_text
from rarefit.inference.calibrated.method import Inference
from rarefit.inference.coefficients import Coefficients
from rarefit.inference.interactions import describe_places, places
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter
from rarefit.prediction.varying import new_cluster_range, varying_slopes

_MOST_SPARSE = 5  # Findings, to keep the notes shorter than a screen.


def _title(model: Model) -> str:
    title = f"{model.family.title} of {model.family.outcome_label}, by {model.penalty.estimator}"
    return f"Mixed {title}" if model.random else title[0].upper() + title[1:]


def _facts(estimate: Estimate) -> list[tuple[str, str]]:
    model, data = estimate.model, estimate.model.data
    facts = [("Formula", data.formula)] if data.formula else []
    dropped = f" ({counted(data.n_dropped, 'incomplete row')} dropped)" if data.n_dropped else ""
    pattern = event_pattern(data)
    facts += [("Rows", f"{len(data.y):,}{dropped}"), (pattern.label, str(pattern))]
    if nesting := describe_nesting(data):
        facts.append(("Clusters", nesting))
    if sets := model.family.describe_sets():
        facts.append(("Strata", sets))
    if data.scale is not None and data.scale.merged:
        merges = [f"{show_some(parts, len(parts))} into {show(label)}" for label, parts in data.scale.merged.items()]
        facts.append(("Merged", "; ".join(merges)))
    if data.omitted:
        facts.append(("Not estimable", f"{show_some(data.omitted, 20)}, left out of the model"))
    facts.append(("Log-likelihood", f"{estimate.plain_loglik:.4f}"))
    if model.penalty:
        facts.append(("Penalized log-likelihood", f"{estimate.loglik:.4f}"))
    return facts


def _notes(estimate: Estimate) -> list[str]:
    return [*map(str, limit_findings(estimate)), *filter(None, [describe_places(places(estimate.model.data))])]


def _random_value(estimate: Estimate, parameter: Parameter) -> str:
    return "not identified" if math.isnan(value := estimate.value_of(parameter)) else short_of_one(value)


def overview(estimate: Estimate, params: Floats, se: Floats) -> Report:
    """What can be shown without another fit, so that displaying a Fit in a notebook is quick."""
    model, facts = estimate.model, _facts(estimate)
    facts += [(label, _random_value(estimate, each)) for label, each in model.labelled_random.items()]
    rows = list(zip(model.layout.names, map(number, params), map(number, se), strict=True))
    notes = [*_notes(estimate), "summary() adds intervals and p-values."]
    return Report(_title(model), facts, [Table(("", "Estimate", "SE"), rows)], notes)


def summarize(inference: Inference, confidence_level: float) -> Report:
    estimate = inference.calibrator.estimate
    table = Coefficients(inference, estimate.model.layout.fixed, confidence_level)  # It checks the level.
    model, facts, alpha = estimate.model, _facts(estimate), 1 - confidence_level
    has_overall = len(model.layout.names[model.layout.slopes]) > 1  # With one slope, it is that row.
    *_, overall, random_facts, wrong_model = inference.calibrator.crew.run([
        *table.tasks,
        lambda: inference.test(every_slope(model)) if has_overall else None,
        lambda: _random_facts(estimate, confidence_level),
        # Those of variation take simulation.
        lambda: matched_findings(model.data, model) or (variation_findings(estimate) if inference.calibrated else ()),
    ])
    tests = [*table.tests, *[overall] * has_overall]
    if has_overall:
        statistic = f"{model.penalty.adjective}LR statistic {number(overall.statistic)} on {overall.df} df"
        facts.append(("Overall test", f"{statistic}, p-value {pvalue_text(overall, alpha)} ({overall.reference})"))
    notes = [*map(str, wrong_model), *_notes(estimate), *_sparse_notes(estimate, inference.calibrated)]
    for each, (low, high, _), test in zip(table.parameters, table.limits, table.tests, strict=True):
        if low <= 0 <= high and test.pvalue <= alpha:
            notes.append(f"The interval of {each.name} has a gap: no effect lies between its limits, but is rejected.")
    notes += [new_cluster_range(estimate, name, confidence_level).sentence() for name in varying_slopes(model)]
    notes += filter(None, [model.family.describe_slopes(bool(model.random))] * bool(model.data.names))
    return Report(_title(model), facts + random_facts + describe_calibration(tests), _tables(table), notes)


def _random_facts(estimate: Estimate, confidence_level: float) -> list[tuple[str, str]]:
    facts = []
    for label, each in estimate.model.labelled_random.items():
        low, high = profile_intervals(estimate, [each], confidence_level)[0]
        limits = f"{100 * confidence_level:g}% profile interval {short_of_one(low)} to {short_of_one(high)}"
        facts.append((label, f"{_random_value(estimate, each)}; {limits}"))
    return facts


def _sparse_notes(estimate: Estimate, calibrated: bool) -> list[str]:
    found = [finding.evidence for finding in sparse_findings(estimate)]
    notes = found[:_MOST_SPARSE]
    if len(found) > _MOST_SPARSE:
        notes.append(f"diagnose() has {counted(len(found) - _MOST_SPARSE, 'more finding')} of this kind.")
    if found and not calibrated:
        notes.append("With such data, chi-square may mislead. summary() without method= calibrates it.")
    return notes


def _tables(table: Coefficients) -> list[Table]:
    """The coefficients, and apart from them any thresholds, for which neither a ratio nor a test of 0 means much."""
    estimate, level = table.estimate, f"{100 * table.confidence_level:g}%"
    odds, slopes, thresholds = estimate.model.family.has_odds_ratios, [], []
    for each, value, se, (low, high, _), test in zip(
        table.parameters, table.estimates, table.se, table.limits, table.tests, strict=True
    ):
        start = each.name, number(value), number(se)
        if each.kind == "threshold":
            thresholds.append((*start, limits_text(value, low, high, test, False)))
        else:
            effect = *[ratio(value)] * odds, limits_text(value, low, high, test, odds)
            slopes.append((*start, *effect, pvalue_text(test, 1 - table.confidence_level), test.reference))
    interval = f"{level} interval" if table.inference.calibrated else f"{level} profile interval"
    tables = [
        Table(("", "Estimate", "SE", *["Odds ratio"] * odds, interval, "p-value", "Reference"), slopes),
        Table(("Threshold", "Estimate", "SE", f"{level} profile interval"), thresholds),
    ]
    return [found for found in tables if found.rows]
