"""A fit's parameters as a tidy frame."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rarefit._optional import require
from rarefit.common.chi_square import log_upper_tail
from rarefit.inference.asymptotic import hypothesis_of, lr_test
from rarefit.inference.intervals import confidence_interval
from rarefit.models.estimation import Estimate
from rarefit.reporting.summary import Coefficients, has_odds_ratios

if TYPE_CHECKING:
    import pandas as pd


def tidy_frame(estimate: Estimate, table: Coefficients) -> "pd.DataFrame":
    pandas, model, (low, high) = require("pandas", "formula"), estimate.model, table.interval
    names, terms = list(model.layout.names), list(model.layout.names)
    for term, positions in model.layout.terms.items():
        for j in positions:
            terms[j] = term
    kinds = ["threshold" if model.family.n_thresholds else "intercept"] * (len(names) - len(model.data.names))
    columns: dict[str, Any] = {"term": terms, "kind": kinds + ["slope"] * len(model.data.names)}
    columns |= {"estimate": table.params, "se": table.se, "profile_low": low, "profile_high": high}
    with np.errstate(over="ignore", under="ignore"):
        if has_odds_ratios(model):
            ratios = np.exp([table.params, low, high])
            ratios[:, : model.family.n_thresholds] = np.nan
            columns |= dict(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), ratios, strict=True))
        z = table.params / table.se
        columns |= {"wald_z": z, "wald_pvalue": np.exp([log_upper_tail(square, 1) for square in z * z])}
        columns |= {"lr_statistic": table.statistics, "lr_pvalue": np.exp(table.logpvalues)}
    if model.random:
        names.append("sd(groups)" if "tau" in names + terms else "tau")
        row = _tau_row(estimate, table.confidence_level)
        columns = {name: [*values, row.get(name, math.nan)] for name, values in columns.items()}
    frame: pd.DataFrame = pandas.DataFrame(columns, index=pandas.Index(names, name="name"))
    return frame


def _tau_row(estimate: Estimate, confidence_level: float) -> dict[str, object]:
    model = estimate.model
    assert model.data.groups is not None
    (low,), (high,) = confidence_interval(estimate, confidence_level, "profile", "sd(groups)")
    row: dict[str, object] = {"term": model.data.groups.name, "kind": "sd", "estimate": estimate.tau}
    row |= {"se": estimate.se_of(model.layout.random[0]), "profile_low": low, "profile_high": high}
    if not model.penalty:  # The soft penalty rules out tau = 0.
        test = lr_test(estimate, hypothesis_of(model, "sd(groups)"))
        row |= {"lr_statistic": test.statistic, "lr_pvalue": test.pvalue}
    return row
