"""A fit's parameters as a tidy frame."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rarefit._optional import require
from rarefit.common.chi_square import log_upper_tail
from rarefit.inference.asymptotic import hypothesis_of, lr_test
from rarefit.inference.profiles import profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.reporting.summary import Coefficients

if TYPE_CHECKING:
    import pandas as pd


def tidy_frame(estimate: Estimate, table: Coefficients) -> "pd.DataFrame":
    pandas, model, (low, high) = require("pandas", "formula"), estimate.model, table.interval
    parameters, kinds = model.layout.fixed + model.layout.random, [each.kind for each in model.layout.fixed]
    columns: dict[str, Any] = {"term": [each.term for each in model.layout.fixed], "kind": kinds}
    columns |= {"estimate": table.params, "se": table.se, "profile_low": low, "profile_high": high}
    with np.errstate(over="ignore", under="ignore"):
        if model.family.has_odds_ratios:
            ratios = np.where([kind == "threshold" for kind in kinds], np.nan, np.exp([table.params, low, high]))
            columns |= dict(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), ratios, strict=True))
        z = table.params / table.se
        columns |= {"wald_z": z, "wald_pvalue": np.exp([log_upper_tail(square, 1) for square in z * z])}
        columns |= {"lr_statistic": table.statistics, "lr_pvalue": np.exp(table.logpvalues)}
    for each in model.layout.random:
        row = {"term": each.term, "kind": each.kind, "estimate": estimate.value_of(each), "se": estimate.se_of(each)}
        row["profile_low"], row["profile_high"] = profile_intervals(estimate, [each], table.confidence_level)[0]
        if not model.penalty:  # A penalty rules out the boundary.
            test = lr_test(estimate, hypothesis_of(model, each.name))
            row |= {"lr_statistic": test.statistic, "lr_pvalue": test.pvalue}
        columns = {name: [*values, row.get(name, math.nan)] for name, values in columns.items()}
    frame: pd.DataFrame = pandas.DataFrame(columns, index=pandas.Index([each.name for each in parameters], name="name"))
    return frame
