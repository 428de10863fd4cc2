"""Values that a user assumes for a model's parameters, read by name and turned into theta."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.data.columns import is_number, read_counts
from rarefit.data.observations import Observations
from rarefit.inference.hypothesis import Hypothesis
from rarefit.inference.restrictions import read_finite
from rarefit.models.model import Model
from rarefit.models.parameters import Curved

_LISTED = 40


def read_assumed(model: Model, params: Any, sd: Any, corr: Any) -> dict[str, float]:
    """Every coefficient, then every standard deviation and correlation, under the names that a fit reports."""
    values = _read_named(params, "params", [(name,) for name in model.layout.names])
    for kind, what, given in ("sd", "sd", sd), ("cor", "corr", corr):
        own = [each for each in model.random.parameters if each.parameter.kind == kind]
        values |= _read_named(given, what, [(each.key, each.key[len(kind) + 1 : -1], *each.names) for each in own])
    return values


def _read_named(given: Any, what: str, wanted: Sequence[tuple[str, ...]]) -> dict[str, float]:
    """Each of ``wanted`` is a name and then its other spellings."""
    names, spellings = [each[0] for each in wanted], {other: each[0] for each in wanted for other in each}
    needs = f"This model needs {what}= for {show_some(names, _LISTED)}." if names else f"This model takes no {what}=."
    if given is not None and not hasattr(given, "items"):
        raise TypeError(f"{what} must map names to values, not {show(given)}. {needs}")
    values: dict[str, float] = {}
    for key, value in () if given is None else given.items():
        if key not in spellings:
            raise ValueError(f"{what} has the unknown name {show(key)}.{suggestion(str(key), names)} {needs}")
        if spellings[key] in values:
            raise ValueError(f"{what} gives {spellings[key]!r} twice, once as {key!r}. Keep one.")
        if not is_number(value):
            raise TypeError(f"{what}[{key!r}] must be one number, not {show(value)}.")
        values[spellings[key]] = read_finite(value, f"{what}[{key!r}]").item()
    if missing := [name for name in names if name not in values]:
        raise ValueError(f"{what} has no value for {show_some(missing, _LISTED)}, and there is no default. {needs}")
    return {name: values[name] for name in names}


def under_null(model: Model, values: Mapping[str, float], hypothesis: Hypothesis) -> dict[str, float]:
    """The nearest values at which the hypothesis is true."""
    names, R = model.layout.names, hypothesis.R
    beta = np.array([values[name] for name in names])
    beta -= R.T @ np.linalg.solve(R @ R.T, R @ beta - hypothesis.r)
    pairs = zip(model.random.parameters, model.layout.random, strict=True)
    zeros = {own.key: 0.0 for own, each in pairs if each.name in hypothesis.random}
    return {**values, **dict(zip(names, beta.tolist(), strict=True)), **zeros}


def theta_of(model: Model, values: Mapping[str, float]) -> Floats:
    """For a model that keeps every level."""
    beta = np.array([values[name] for name in model.layout.names])
    model.family.check_coefficients(beta)
    for own in model.random.parameters:
        each, value = own.parameter, values[own.key]
        edges = each.edges if isinstance(each, Curved) else (0, model.largest_sd)
        low, high = (-1, 1) if each.kind == "cor" else edges
        if not low <= value <= high:
            raise ValueError(f"{own.key} must be from {low:g} to {high:.4g}, not {value:g}.")
    random = model.random.from_user([values[own.key] for own in model.random.parameters])
    return np.concatenate([np.linalg.solve(model.layout.basis, beta), random])


def with_cases(data: Observations, cases: Any) -> Observations:
    """With an outcome that has each matched set's total, given as one number or one for each row."""
    if data.strata is None:
        if cases is not None:
            raise ValueError("cases= is for matched sets. Add strata(set) to the formula, or leave it out.")
        return data
    if cases is None:
        raise ValueError("Matched sets need their totals: pass cases=1, or a column with each set's number of cases.")
    codes, sizes = data.strata.codes, np.ones(len(data.y)) if data.sizes is None else data.sizes
    cases = read_counts(np.broadcast_to(cases, len(codes)), "cases", "It counts the cases in the row's set.")
    totals, members = np.zeros(len(data.strata.labels)), np.bincount(codes, sizes)
    totals[codes] = cases
    if len(wrong := codes[(totals[codes] != cases) | (cases > members[codes])]):
        raise ValueError(
            "cases must be the whole set's number of cases, the same in each of its rows and at most its size, but is "
            f"not in set {show(data.strata.labels[wrong[0]])}."
        )
    order, before = codes.argsort(kind="stable"), np.empty(len(codes))
    before[order] = sizes[order].cumsum() - sizes[order] - (members.cumsum() - members)[codes[order]]
    return replace(data, y=np.clip(cases - before, 0, sizes), trials=data.sizes, weights=None)
