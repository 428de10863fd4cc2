"""Confidence intervals for named parameters."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rarefit._messages import check_choice, warn
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.exceptions import UndefinedTestWarning
from rarefit.inference.profiles import Interval, profile_intervals
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter


def select_one(model: Model, name: str) -> Parameter:
    chosen = model.layout.select(name)
    if len(chosen) != 1:
        names = [each.name for each in chosen]
        raise ValueError(f"{name!r} has {len(chosen)} coefficients. Profile one of them: {names}.")
    return chosen[0]


def wald_intervals(estimate: Estimate, chosen: list[Parameter], confidence_level: float) -> Floats:
    z = math.sqrt(critical_value(confidence_level)) * np.array([-1, 1])
    limits = np.full((len(chosen), 2), np.nan)
    for limit, parameter in zip(limits, chosen, strict=True):
        value, se = estimate.value_of(parameter), estimate.se_of(parameter)
        if not parameter.bounded:
            limit[:] = value + z * se
        elif se < 100 * value:  # On the log scale, so that the limits are positive.
            limit[:] = value * np.exp(z * se / value)
    undefined = [repr(each.name) for each, limit in zip(chosen, limits, strict=True) if np.isnan(limit).any()]
    if undefined:
        warn(
            f"There is no Wald interval for {', '.join(undefined)}: the estimate is infinite or on a boundary. "
            "Use method='profile'.",
            UndefinedTestWarning,
        )
    return limits


def confidence_interval(
    estimate: Estimate, confidence_level: float, method: str, names: str | Iterable[str] | None, **options: Any
) -> Interval:
    check_choice(method, "method", ("profile", "wald", "bootstrap"))
    for option in options:
        if method != "bootstrap" or option not in ("n_resamples", "double", "rng", "workers"):
            raise TypeError(
                f"method={method!r} takes no {option}=. Only method='bootstrap' has options: n_resamples, double, rng "
                "and workers."
            )
    chosen = estimate.model.layout.select(names)
    if method == "profile":
        limits = profile_intervals(estimate, chosen, confidence_level)
    elif method == "wald":
        limits = wald_intervals(estimate, chosen, confidence_level)
    else:
        from rarefit.inference.resampling.inversion import bootstrap_intervals

        return bootstrap_intervals(estimate, chosen, confidence_level, **options)
    return Interval(*limits.T.copy())
