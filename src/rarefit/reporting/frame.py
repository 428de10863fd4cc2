"""A fit's parameters as a tidy frame."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from rarefit._optional import require
from rarefit.common.chi_square import log_upper_tail
from rarefit.inference.asymptotic import hypothesis_of, lr_test
from rarefit.inference.calibrated.method import Inference
from rarefit.inference.coefficients import Coefficients
from rarefit.inference.profiles import profile_intervals

if TYPE_CHECKING:
    import pandas as pd


def tidy_frame(inference: Inference, confidence_level: float) -> "pd.DataFrame":
    pandas, estimate = require("pandas", "formula"), inference.calibrator.estimate
    model, table = estimate.model, Coefficients(inference, estimate.model.layout.fixed, confidence_level)
    parameters, kinds = model.layout.fixed + model.layout.random, [each.kind for each in model.layout.fixed]
    low, high = interval = table.interval
    columns: dict[str, Any] = {"term": [each.term for each in model.layout.fixed], "kind": kinds}
    columns |= {"estimate": table.estimates, "se": table.se, "low": low, "high": high}
    columns |= {name: [getattr(test, name) for test in table.tests] for name in ("pvalue", "reference", "mc_error")}
    columns["has_gap"] = interval.has_gap
    columns["profile_low"], columns["profile_high"] = table.profile_limits.T
    with np.errstate(over="ignore", under="ignore"):
        if model.family.has_odds_ratios:
            ratios = np.where([kind == "threshold" for kind in kinds], np.nan, np.exp([table.estimates, low, high]))
            columns |= dict(zip(("odds_ratio", "odds_ratio_low", "odds_ratio_high"), ratios, strict=True))
        z = table.estimates / table.se
        columns |= {"wald_z": z, "wald_pvalue": np.exp([log_upper_tail(square, 1) for square in z * z])}
    columns |= {f"lr_{name}": [getattr(test, name) for test in table.lr_tests] for name in ("statistic", "pvalue")}
    for each in model.layout.random:
        row = {"term": each.term, "kind": each.kind, "estimate": estimate.value_of(each), "se": estimate.se_of(each)}
        limits = profile_intervals(estimate, [each], confidence_level)[0]
        row |= dict(zip(("low", "high", "profile_low", "profile_high"), [*limits, *limits], strict=True))
        row |= {"reference": "chi-square", "has_gap": False}
        if not model.penalty:  # A penalty rules out the boundary.
            test = lr_test(estimate, hypothesis_of(model, each.name))
            row |= {"lr_statistic": test.statistic, "lr_pvalue": test.pvalue}
        columns = {name: [*values, row.get(name, math.nan)] for name, values in columns.items()}
    frame: pd.DataFrame = pandas.DataFrame(columns, index=pandas.Index([each.name for each in parameters], name="name"))
    return frame
