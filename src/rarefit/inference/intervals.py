"""Confidence intervals for named parameters."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from rarefit._messages import check_choice, show, suggestion, warn
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.exceptions import UndefinedTestWarning
from rarefit.inference.profiles import Interval, profile_intervals
from rarefit.models.estimate import Estimate
from rarefit.models.model import Model


def select(model: Model, names: str | Iterable[str] | None) -> dict[str, Floats | None]:
    """Each named parameter as a function of theta, with None for tau. A term stands for its coefficients."""
    rows = model.parameter_rows()
    position = {name: j for j, name in enumerate(model.names)}
    chosen: dict[str, Floats | None] = {}
    listed = isinstance(names, Iterable) and not isinstance(names, str)
    for name in model.names if names is None else names if listed else [names]:
        if not isinstance(name, str):
            raise TypeError(f"Give each parameter by its name, such as {model.names[-1]!r}, not as {show(name)}.")
        if name in position:
            chosen[name] = rows[position[name]]
        elif name in model.terms:
            chosen.update({model.names[j]: rows[j] for j in model.terms[name]})
        elif name in ("tau", "sd(groups)"):
            if not model.has_groups:
                raise ValueError(f"{name!r} is the spread of a random intercept, but this model has no groups.")
            chosen[name] = None
        else:
            raise ValueError(f"The model has no parameter {show(name)}.{suggestion(name, model.names)}")
    return chosen


def select_one(model: Model, name: str) -> tuple[str, Floats | None]:
    chosen = select(model, name)
    if len(chosen) != 1:
        raise ValueError(f"{name!r} has {len(chosen)} coefficients. Profile one of them: {list(chosen)}.")
    return chosen.popitem()


def wald_intervals(estimate: Estimate, chosen: dict[str, Floats | None], confidence_level: float) -> Floats:
    z = math.sqrt(critical_value(confidence_level))
    limits = np.full((len(chosen), 2), np.nan)
    for limit, row in zip(limits, chosen.values(), strict=True):
        if row is not None:
            half = z * math.sqrt(estimate.covariance_of(row[None])[0, 0])
            limit[:] = row @ estimate.theta + np.array([-half, half])
        elif estimate.tau and estimate.tau_se < 100 * estimate.tau:
            # On the log scale, so that the limits are positive.
            limit[:] = estimate.tau * np.exp(np.array([-z, z]) * estimate.tau_se / estimate.tau)
    undefined = [repr(name) for name, limit in zip(chosen, limits, strict=True) if np.isnan(limit).any()]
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
    chosen = select(estimate.model, names)
    if method == "profile":
        limits = profile_intervals(estimate, list(chosen.values()), confidence_level)
    elif method == "wald":
        limits = wald_intervals(estimate, chosen, confidence_level)
    else:
        from rarefit.inference.inversion import bootstrap_intervals

        return bootstrap_intervals(estimate, list(chosen.values()), confidence_level, **options)
    return Interval(*limits.T.copy())
