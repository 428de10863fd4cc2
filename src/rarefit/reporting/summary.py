"""The coefficient table of a fit, as a report and as a frame."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from rarefit._messages import counted
from rarefit._optional import require
from rarefit._types import Floats
from rarefit.diagnostics.events import event_pattern
from rarefit.diagnostics.limits import limit_findings
from rarefit.inference.asymptotic import overall_test
from rarefit.inference.chi_square import format_pvalue, log_upper_tail
from rarefit.inference.intervals import Interval, confidence_interval
from rarefit.models.estimate import Estimate
from rarefit.reporting.report import Report, Table, number, ratio

if TYPE_CHECKING:
    import pandas as pd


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
    facts += [("Rows", f"{len(data.y):,}{dropped}"), ("Events", str(event_pattern(model)))]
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
    rows = [
        (name, number(value), number(se), ratio(value), f"{ratio(low)} to {ratio(high)}", format_pvalue(logp))
        for name, value, se, low, high, logp in zip(
            model.names, table.params, table.se, *table.interval, table.logpvalues, strict=True
        )
    ]
    header = ("", "Estimate", "SE", "Odds ratio", f"{level} profile interval", "LR p-value")
    notes = [str(finding) for finding in limit_findings(estimate)]
    notes.append(
        f"Intervals are for the odds ratio (for the intercept, the odds). They and the {penalized}likelihood-ratio "
        "(LR) p-values use the chi-square approximation; with few events, fit.test() gives a calibrated p-value."
    )
    title = f"{'Mixed ' * model.has_groups}{model.title} of {data.outcome_name}, by {model.estimator}"
    return Report(title[0].upper() + title[1:], facts, [Table(header, rows)], notes)


def tidy_frame(estimate: Estimate, table: Coefficients) -> "pd.DataFrame":
    low, high = table.interval
    columns = {"estimate": table.params, "se": table.se, "profile_low": low, "profile_high": high}
    with np.errstate(over="ignore", under="ignore"):
        columns |= {"odds_ratio": np.exp(table.params), "odds_ratio_low": np.exp(low), "odds_ratio_high": np.exp(high)}
        columns |= {"lr_statistic": table.statistics, "lr_pvalue": np.exp(table.logpvalues)}
    pandas = require("pandas", "formula")
    frame: pd.DataFrame = pandas.DataFrame(columns, index=pandas.Index(estimate.model.names, name="name"))
    return frame
