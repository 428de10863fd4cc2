"""The coefficient table of a fit, as a report."""

import math
from dataclasses import dataclass

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.common.chi_square import format_pvalue, log_upper_tail
from rarefit.common.report import Report, Table, number, ratio
from rarefit.diagnostics.checks.events import event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.inference.asymptotic import overall_test
from rarefit.inference.interactions import describe_places, places
from rarefit.inference.profiles import Interval, profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter


@dataclass(frozen=True, slots=True, eq=False)
class Coefficients:
    params: Floats
    se: Floats
    interval: Interval
    statistics: Floats
    confidence_level: float

    @property
    def logpvalues(self) -> list[float]:
        return [log_upper_tail(statistic, 1) for statistic in self.statistics]


def _title(model: Model) -> str:
    title = f"{model.family.title} of {model.family.outcome_label}, by {model.penalty.estimator}"
    return f"Mixed {title}" if model.random else title[0].upper() + title[1:]


def _facts(estimate: Estimate) -> list[tuple[str, str]]:
    model, data = estimate.model, estimate.model.data
    facts = [("Formula", data.formula)] if data.formula else []
    dropped = f" ({counted(data.n_dropped, 'incomplete row')} dropped)" if data.n_dropped else ""
    pattern = event_pattern(data)
    facts += [("Rows", f"{len(data.y):,}{dropped}"), (pattern.label, str(pattern))]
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
    return "not identified" if math.isnan(value := estimate.value_of(parameter)) else number(value)


def overview(estimate: Estimate, params: Floats, se: Floats) -> Report:
    """What can be shown without another fit, so that displaying a Fit in a notebook is quick."""
    model, facts = estimate.model, _facts(estimate)
    facts += [(label, _random_value(estimate, each)) for label, each in model.labelled_random.items()]
    rows = list(zip(model.layout.names, map(number, params), map(number, se), strict=True))
    notes = [*_notes(estimate), "summary() adds intervals and p-values."]
    return Report(_title(model), facts, [Table(("", "Estimate", "SE"), rows)], notes)


def summarize(estimate: Estimate, table: Coefficients) -> Report:
    model, level, facts = estimate.model, f"{100 * table.confidence_level:g}%", _facts(estimate)
    family, penalized = model.family, model.penalty.adjective
    if overall := overall_test(estimate):
        statistic = f"{penalized}LR statistic {number(overall.statistic)} on {overall.df} df"
        facts.append(("Overall test", f"{statistic}, p-value {format_pvalue(overall.logpvalue)}"))
    for label, each in model.labelled_random.items():
        low, high = profile_intervals(estimate, [each], table.confidence_level)[0]
        limits = f"{level} profile interval {number(low)} to {number(high)}"
        facts.append((label, f"{_random_value(estimate, each)}; {limits}"))
    advice = (
        f"{family.describe_slopes(bool(model.random))} They and the {penalized}likelihood-ratio (LR) p-values use the "
        f"chi-square approximation; with {family.wording.sparse}, fit.test() gives a calibrated p-value. A large "
        "p-value does not show that an effect is 0."
    )
    return Report(_title(model), facts, _tables(model, table, f"{level} profile interval"), [*_notes(estimate), advice])


def _tables(model: Model, table: Coefficients, interval: str) -> list[Table]:
    """The coefficients, and apart from them any thresholds, for which neither a ratio nor a test of 0 means much."""
    odds, slopes, thresholds = model.family.has_odds_ratios, [], []
    entries = zip(model.layout.fixed, table.params, table.se, *table.interval, table.logpvalues, strict=True)
    for parameter, value, se, low, high, logp in entries:
        start, limits = (parameter.name, number(value), number(se)), f"{number(low)} to {number(high)}"
        if parameter.kind == "threshold":
            thresholds.append((*start, limits))
        else:
            effect = (ratio(value), f"{ratio(low)} to {ratio(high)}") if odds else (limits,)
            slopes.append((*start, *effect, format_pvalue(logp)))
    tables = [
        Table(("", "Estimate", "SE", *["Odds ratio"] * odds, interval, "LR p-value"), slopes),
        Table(("Threshold", "Estimate", "SE", interval), thresholds),
    ]
    return [found for found in tables if found.rows]
