"""The coefficient table of a fit, as a report."""

import math
from dataclasses import dataclass

from rarefit._messages import counted, show, show_some
from rarefit._types import Floats
from rarefit.common.chi_square import format_pvalue, log_upper_tail
from rarefit.common.report import Report, Table, name_outcome, number, ratio
from rarefit.diagnostics.checks.events import event_pattern
from rarefit.diagnostics.checks.limits import limit_findings
from rarefit.inference.asymptotic import overall_test
from rarefit.inference.interactions import describe_places, places
from rarefit.inference.intervals import confidence_interval
from rarefit.inference.profiles import Interval
from rarefit.models.estimation import Estimate
from rarefit.models.families.ordinal import Ordinal
from rarefit.models.model import Model

_ODDS_OF = {
    "cumulative": "lying above any split of the scale",
    "adjacent": "each level against the one below it",
    "continuation": "going beyond a level once it is reached",
}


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
    outcome = name_outcome(model.data.outcome_name, model.data.event)
    title = f"{'Mixed ' * bool(model.random)}{model.family.title} of {outcome}, by {model.penalty.estimator}"
    return title[0].upper() + title[1:]


def _facts(estimate: Estimate) -> list[tuple[str, str]]:
    model, data = estimate.model, estimate.model.data
    facts = [("Formula", data.formula)] if data.formula else []
    dropped = f" ({counted(data.n_dropped, 'incomplete row')} dropped)" if data.n_dropped else ""
    pattern = event_pattern(model)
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


def _tau(estimate: Estimate) -> str:
    assert estimate.tau is not None
    return "not identified" if math.isnan(estimate.tau) else number(estimate.tau)


def overview(estimate: Estimate, params: Floats, se: Floats) -> Report:
    """What can be shown without another fit, so that displaying a Fit in a notebook is quick."""
    model, facts = estimate.model, _facts(estimate)
    if model.data.groups is not None:
        facts.append((f"tau ({model.data.groups.name})", _tau(estimate)))
    rows = [
        (name, number(value), number(error)) for name, value, error in zip(model.layout.names, params, se, strict=True)
    ]
    notes = [*_notes(estimate), "summary() adds intervals and p-values."]
    return Report(_title(model), facts, [Table(("", "Estimate", "SE"), rows)], notes)


def summarize(estimate: Estimate, table: Coefficients) -> Report:
    model, level, facts = estimate.model, f"{100 * table.confidence_level:g}%", _facts(estimate)
    data, penalized = model.data, model.penalty.adjective
    if overall := overall_test(estimate):
        statistic = f"{penalized}LR statistic {number(overall.statistic)} on {overall.df} df"
        facts.append(("Overall test", f"{statistic}, p-value {format_pvalue(overall.logpvalue)}"))
    if data.groups is not None:
        (low,), (high,) = confidence_interval(estimate, table.confidence_level, "profile", "sd(groups)")
        limits = f"{level} profile interval {number(low)} to {number(high)}"
        facts.append((f"tau ({data.groups.name})", f"{_tau(estimate)}; {limits}"))
    notes = _notes(estimate)
    sparse = "rare levels" if model.family.n_thresholds else "few events"
    notes.append(
        f"{_meaning(model)} They and the {penalized}likelihood-ratio (LR) p-values use the chi-square approximation; "
        f"with {sparse}, fit.test() gives a calibrated p-value. A large p-value does not show that an effect is 0."
    )
    return Report(_title(model), facts, _tables(model, table, f"{level} profile interval"), notes)


def has_odds_ratios(model: Model) -> bool:
    return not isinstance(model.family, Ordinal) or model.family.link.name == "logit"


def _tables(model: Model, table: Coefficients, interval: str) -> list[Table]:
    """The coefficients, and apart from them any thresholds, for which neither a ratio nor a test of 0 means much."""
    odds, slopes, thresholds = has_odds_ratios(model), [], []
    entries = zip(model.layout.names, table.params, table.se, *table.interval, table.logpvalues, strict=True)
    for j, (name, value, se, low, high, logp) in enumerate(entries):
        start, limits = (name, number(value), number(se)), f"{number(low)} to {number(high)}"
        if j < model.family.n_thresholds:
            thresholds.append((*start, limits))
        else:
            effect = (ratio(value), f"{ratio(low)} to {ratio(high)}") if odds else (limits,)
            slopes.append((*start, *effect, format_pvalue(logp)))
    tables = [
        Table(("", "Estimate", "SE", *["Odds ratio"] * odds, interval, "LR p-value"), slopes),
        Table(("Threshold", "Estimate", "SE", interval), thresholds),
    ]
    return [found for found in tables if found.rows]


def _meaning(model: Model) -> str:
    """What the slopes mean, and the scale of the intervals."""
    if not isinstance(model.family, Ordinal):
        of = "" if model.data.event is None else f" of {name_outcome(model.data.outcome_name, model.data.event)}"
        return f"Intervals are for the odds ratio{of} (for the intercept, the odds)."
    lead = f"A positive slope means higher levels{' within a cluster' * bool(model.random)}"
    if model.family.link.name == "logit":
        return (
            f"{lead}: the odds ratio exp(slope) multiplies the odds of {_ODDS_OF[model.family.name]}. "
            "Intervals are for the odds ratio, and for thresholds on their own scale."
        )
    if model.family.link.name == "probit":
        meaning = f"it adds to the probit of {_ODDS_OF[model.family.name]}, and exp(slope) has no meaning"
    else:
        meaning = "exp(-slope) is the hazard ratio for stopping at a level once it is reached"
    return f"{lead}: {meaning}. Intervals are for the estimates."
