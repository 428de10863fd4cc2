"""The coefficient table of a fit, as a report and as a frame."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rarefit._messages import counted, show, show_some
from rarefit._optional import require
from rarefit._types import Floats
from rarefit.diagnostics.events import event_pattern
from rarefit.diagnostics.limits import limit_findings
from rarefit.inference.asymptotic import overall_test
from rarefit.inference.chi_square import format_pvalue, log_upper_tail
from rarefit.inference.intervals import Interval, confidence_interval
from rarefit.models.estimate import Estimate
from rarefit.models.model import Model
from rarefit.models.ordinal import OrdinalModel
from rarefit.reporting.report import Report, Table, number, ratio

if TYPE_CHECKING:
    import pandas as pd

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


def summarize(estimate: Estimate, table: Coefficients) -> Report:
    model, level = estimate.model, f"{100 * table.confidence_level:g}%"
    data = model.data
    facts = [("Formula", data.formula)] if data.formula else []
    dropped = f" ({counted(data.n_dropped, 'incomplete row')} dropped)" if data.n_dropped else ""
    pattern = event_pattern(model)
    facts += [("Rows", f"{len(data.y):,}{dropped}"), (pattern.label, str(pattern))]
    if data.scale is not None and data.scale.merged:
        merges = [f"{show_some(parts, len(parts))} into {show(label)}" for label, parts in data.scale.merged.items()]
        facts.append(("Merged", "; ".join(merges)))
    penalized = "penalized " if model.penalty else ""
    facts.append((f"{penalized}log-likelihood".capitalize(), f"{estimate.value + model.constant:.4f}"))
    if overall := overall_test(estimate):
        statistic = f"{penalized}LR statistic {number(overall.statistic)} on {overall.df} df"
        facts.append(("Overall test", f"{statistic}, p-value {format_pvalue(overall.logpvalue)}"))
    if data.groups is not None:
        assert estimate.tau is not None
        (low,), (high,) = confidence_interval(estimate, table.confidence_level, "profile", "sd(groups)")
        tau = "not identified" if math.isnan(estimate.tau) else number(estimate.tau)
        facts.append((f"tau ({data.groups.name})", f"{tau}; {level} profile interval {number(low)} to {number(high)}"))
    notes = [str(finding) for finding in limit_findings(estimate)]
    sparse = "rare levels" if model.n_thresholds else "few events"
    notes.append(
        f"{_meaning(model)} They and the {penalized}likelihood-ratio (LR) p-values use the chi-square approximation; "
        f"with {sparse}, fit.test() gives a calibrated p-value."
    )
    title = f"{'Mixed ' * model.has_groups}{model.title} of {data.outcome_name}, by {model.estimator}"
    return Report(title[0].upper() + title[1:], facts, _tables(model, table, f"{level} profile interval"), notes)


def _has_odds_ratios(model: Model) -> bool:
    return not isinstance(model, OrdinalModel) or model.link == "logit"


def _tables(model: Model, table: Coefficients, interval: str) -> list[Table]:
    """The coefficients, and apart from them any thresholds, for which neither a ratio nor a test of 0 means much."""
    odds, slopes, thresholds = _has_odds_ratios(model), [], []
    entries = zip(model.names, table.params, table.se, *table.interval, table.logpvalues, strict=True)
    for j, (name, value, se, low, high, logp) in enumerate(entries):
        start, limits = (name, number(value), number(se)), f"{number(low)} to {number(high)}"
        if j < model.n_thresholds:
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
    if not isinstance(model, OrdinalModel):
        return "Intervals are for the odds ratio (for the intercept, the odds)."
    lead = f"A positive slope means higher levels{' within a cluster' * model.has_groups}"
    if model.link == "logit":
        return (
            f"{lead}: the odds ratio exp(slope) multiplies the odds of {_ODDS_OF[model.family]}. Intervals are for "
            "the odds ratio, and for thresholds on their own scale."
        )
    if model.link == "probit":
        meaning = f"it adds to the probit of {_ODDS_OF[model.family]}, and exp(slope) has no meaning"
    else:
        meaning = "exp(-slope) is the hazard ratio for stopping at a level once it is reached"
    return f"{lead}: {meaning}. Intervals are for the estimates."


def tidy_frame(estimate: Estimate, table: Coefficients) -> "pd.DataFrame":
    low, high = table.interval
    columns = {"estimate": table.params, "se": table.se, "profile_low": low, "profile_high": high}
    with np.errstate(over="ignore", under="ignore"):
        if _has_odds_ratios(estimate.model):
            ratios = np.exp([table.params, low, high])
            ratios[:, : estimate.model.n_thresholds] = np.nan
            columns |= dict(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), ratios, strict=True))
        columns |= {"lr_statistic": table.statistics, "lr_pvalue": np.exp(table.logpvalues)}
    pandas = require("pandas", "formula")
    frame: pd.DataFrame = pandas.DataFrame(columns, index=pandas.Index(estimate.model.names, name="name"))
    return frame
