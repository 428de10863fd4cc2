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

_OPTIONS = {
    "calibrated": ("n_resamples", "rng", "workers", "progress"),
    "profile": (),
    "wald": (),
    "bootstrap": ("n_resamples", "double", "rng", "workers"),
}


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
        elif parameter.kind == "cor":  # On Fisher's scale.
            limit[:] = np.tanh(math.atanh(value) + z * se / (1 - value**2)) if abs(value) < 1 else np.nan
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
    check_choice(method, "method", _OPTIONS)
    for option in options:
        if option not in _OPTIONS[method]:
            others = f"Its options are {', '.join(_OPTIONS[method])}" if _OPTIONS[method] else "It has no options"
            raise TypeError(f"method={method!r} takes no {option}=. {others}.")
    chosen = estimate.model.layout.select(names)
    if method == "bootstrap":
        from rarefit.inference.resampling.inversion import bootstrap_intervals

        return bootstrap_intervals(estimate, chosen, confidence_level, **options)
    if method == "calibrated":
        from rarefit.inference.calibrated.method import read_method
        from rarefit.inference.coefficients import Coefficients

        with read_method(**options).on(estimate) as inference:
            return Coefficients(inference, chosen, confidence_level).interval
    limits = (wald_intervals if method == "wald" else profile_intervals)(estimate, chosen, confidence_level)
    return Interval(*limits.T.copy()).described(
        [each.name for each in chosen], confidence_level, [method] * len(chosen)
    )
