"""An effect that varies between clusters, and its range in a new one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats
from rarefit.common.chi_square import critical_value
from rarefit.common.report import Report, Reportable, number, ratio
from rarefit.data.observations import Factor
from rarefit.inference.curved import CurvedProfile
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Curved, Parameter

_SCORE_STEP, _LAST_SCORE = 0.5, 3.2  # Between the normal scores at which a standard deviation is refitted, and how far.
_MOST_REFITS = 30  # On each side.


class Effect(NamedTuple):
    """One random effect: "Intercept" or a slope's name, its clusters and their depth, and its standard deviation."""

    name: str
    groups: Factor
    depth: int
    sd: Parameter


def effects_of(model: Model) -> list[Effect]:
    data, sds = model.data, [each for each in model.layout.random if each.kind == "sd"]
    named = [(name, term.groups, term.depth) for term in data.all_random_terms for name in term.names]
    return [Effect(*each, sd) for each, sd in zip(named, sds, strict=True)]


def varying_slopes(model: Model) -> list[str]:
    """The coefficients that have a random slope."""
    return [name for name in model.data.names if any(name in term.names for term in model.data.random_terms)]


def select_varying(model: Model, name: object) -> tuple[Parameter, list[Effect]]:
    """A coefficient and its random slopes, outermost first. None stands for the only one."""
    if not (names := varying_slopes(model)):
        raise ValueError(
            "No coefficient of this model varies between clusters. That takes a variable with both a coefficient and "
            "a random slope, as in y ~ x + (1 + x | group), or slopes= with groups=."
        )
    if name is None:
        chosen = names
    elif isinstance(name, str):
        chosen = [model.layout.names[j] for j in model.layout.terms.get(name, ())] or [name]
    else:
        raise TypeError(f"name must be the name of a coefficient, such as {names[0]!r}, not {show(name)}.")
    if len(chosen) > 1 or chosen[0] not in names:
        hint = suggestion(name or "", names)
        raise ValueError(f"name must be one coefficient that varies ({show_some(names)}), not {show(name)}.{hint}")
    effects = sorted((each for each in effects_of(model) if each.name == chosen[0]), key=lambda each: each.depth)
    return model.layout.select(chosen)[0], effects


@dataclass(frozen=True, repr=False)
class NewClusterRange(Reportable):
    """Where a varying coefficient is expected to lie in a new cluster. Unpacks as ``(low, high)``.

    Attributes
    ----------
    name, groups : str
        The coefficient, and the clusters between which it varies.
    estimate, se, sd : float
        Its mean, the standard error of that, and its standard deviation between clusters.
    low, high : float
        On the coefficient's scale. The report shows odds ratios for the logit.
    confidence_level : float

    Notes
    -----
    The range allows for the error of both the mean and the standard deviation, by mixing normal distributions over the
    values that the latter's profile likelihood supports. So it is wider than the mean's Wald interval even when that
    deviation is estimated as 0, and infinite when the data do not bound it.
    """

    name: str
    groups: str
    estimate: float
    se: float
    sd: float
    low: float
    high: float
    confidence_level: float
    _odds: bool

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def sentence(self) -> str:
        """The range in words, as the summary gives it."""
        what, form = ("odds ratio", ratio) if self._odds else ("coefficient", number)
        return (
            f"In a new cluster of {self.groups}, the {what} of {self.name} is expected to lie between {form(self.low)} "
            f"and {form(self.high)} ({100 * self.confidence_level:g}% prediction interval)."
        )

    def report(self) -> Report:
        facts = [("Mean coefficient", f"{number(self.estimate)} (SE {number(self.se)})")]
        facts += [("Standard deviation", number(self.sd))]
        return Report(f"Range of {self.name} in a new cluster", facts, (), [self.sentence()])


def _walk(estimate: Estimate, sd: Parameter, side: int) -> Iterator[tuple[float, Floats]]:
    """Refits along a standard deviation's profile, each with the signed root of its statistic."""
    assert isinstance(sd, Curved)
    profile, value, score, edge = CurvedProfile(estimate, sd), sd.at(estimate.theta), 0.0, sd.edges[side > 0]
    step = _SCORE_STEP * float(np.fmin(estimate.se_of(sd), sd.stride(value)))
    for _ in range(_MOST_REFITS):
        if score > _LAST_SCORE or side * value >= side * edge:
            return
        trial = side * min(side * value + step, side * edge)
        theta, height = profile.refit(trial)
        rise = max(math.sqrt(2 * max(estimate.value - height, 0)) - score, 0)
        if not rise < 2 * _SCORE_STEP:  # Too far, or a failure.
            step = abs(trial - value) * float(np.fmin(_SCORE_STEP / rise, 0.5))
            continue
        value, score, step = trial, score + rise, step * _SCORE_STEP / max(rise, _SCORE_STEP / 2)
        yield side * score, theta


def _limits(estimate: Estimate, coefficient: Parameter, effects: list[Effect], level: float) -> list[float]:
    """Quantiles of a mixture of normals, over the confidence distribution that the outermost sd's profile gives."""
    from scipy.special import ndtr

    model, sd, tail = estimate.model, effects[0].sd, (1 - level) / 2
    assert isinstance(sd, Curved)
    points = [*reversed(list(_walk(estimate, sd, -1))), (0.0, estimate.theta), *_walk(estimate, sd, 1)]
    scores, objective, own = (
        np.array([score for score, _ in points]),
        model.kernels().objective,
        model.layout.coefficients,
    )
    # A variance from k clusters has k - 1 degrees of freedom, so its median is too low by 5/3 parts in k.
    scores -= 5 / 3 / math.sqrt(2 * np.count_nonzero(np.bincount(effects[0].groups.codes, model.family.row_sizes)))
    weights, parts = np.diff(ndtr((scores[1:] + scores[:-1]) / 2), prepend=0, append=1), []
    for _, theta in points:
        information = np.eye(len(theta))  # The mean's error, given the random effects' covariance.
        information[own, own] = objective.reported_information(theta)[own, own]
        se = replace(estimate, information=information).se_of(coefficient)
        parts.append((coefficient.row @ theta, math.hypot(se, *(each.sd.at(theta) for each in effects))))
    means, spreads = np.array(parts).T
    spreads[-1] = spreads[-1] if sd.at(points[-1][1]) < 0.99 * sd.edges[1] else math.inf
    finite = np.isfinite(spreads)
    if (left := tail - weights[~finite].sum() / 2) <= 0:
        return [-math.inf, math.inf]
    means, spreads, weights = means[finite], spreads[finite], weights[finite]
    grid = np.sort(means + np.linspace(-7, 7, 281)[:, None] * spreads, axis=None)
    below = ndtr((grid[:, None] - means) / spreads) @ weights
    return [float(np.interp(share, below, grid)) for share in (left, weights.sum() - left)]


def new_cluster_range(estimate: Estimate, name: object, confidence_level: float) -> NewClusterRange:
    critical_value(confidence_level)
    coefficient, effects = select_varying(estimate.model, name)
    mean, se = estimate.value_of(coefficient), estimate.se_of(coefficient)
    sd = math.hypot(*(estimate.value_of(each.sd) for each in effects))
    if estimate.estimable(coefficient.row[None])[0]:
        low, high = _limits(estimate, coefficient, effects, confidence_level)
    else:
        low, high = (-math.inf, math.inf) if estimate.converged else (math.nan, math.nan)
    groups, odds = effects[0].groups.name, estimate.model.family.has_odds_ratios
    return NewClusterRange(coefficient.name, groups, mean, se, sd, low, high, confidence_level, odds)
