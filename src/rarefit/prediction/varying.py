"""An effect that varies between clusters, and its range in a new one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rarefit._messages import show, show_some, suggestion
from rarefit.common.chi_square import critical_value
from rarefit.common.report import Report, Reportable, number, ratio
from rarefit.data.observations import Factor
from rarefit.models.estimation import Estimate
from rarefit.models.model import Model
from rarefit.models.parameters import Parameter


class Effect(NamedTuple):
    """One random effect: "Intercept" or a slope's name, its clusters and their depth, and its standard deviation."""

    name: str
    groups: Factor
    depth: int
    sd: Parameter


def effects_of(model: Model) -> list[Effect]:
    data, sds = model.data, [each for each in model.layout.random if each.kind == "sd"]
    named = [(name, term.groups, term.depth) for term in data.random_terms for name in term.names]
    named = named or [("Intercept", groups, 0) for groups in data.groupings]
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
    df : int
        Of Student's t: the number of clusters less 2.
    low, high : float
        On the coefficient's scale. The report shows odds ratios for the logit.
    confidence_level : float
    """

    name: str
    groups: str
    estimate: float
    se: float
    sd: float
    df: int
    low: float
    high: float
    confidence_level: float
    _odds: bool

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def sentence(self) -> str:
        what, form = ("odds ratio", ratio) if self._odds else ("coefficient", number)
        return (
            f"In a new cluster of {self.groups}, the {what} of {self.name} is expected to lie between {form(self.low)} "
            f"and {form(self.high)} ({100 * self.confidence_level:g}% prediction interval)."
        )

    def report(self) -> Report:
        facts = [("Mean coefficient", f"{number(self.estimate)} (SE {number(self.se)})")]
        facts += [("Standard deviation", number(self.sd)), ("Reference", f"t on {self.df} df")]
        return Report(f"Range of {self.name} in a new cluster", facts, (), [self.sentence()])


def new_cluster_range(estimate: Estimate, name: object, confidence_level: float) -> NewClusterRange:
    """Student's t allows for the error of the standard deviation, as in a random-effects meta-analysis."""
    from scipy.special import stdtrit

    critical_value(confidence_level)
    model = estimate.model
    coefficient, effects = select_varying(model, name)
    groups, column = effects[0].groups, model.data.X[:, model.data.names.index(coefficient.name)]
    # A cluster with one value of the variable shows no slope, unless the slope is all that varies.
    used = model.family.row_sizes > 0
    pairs = np.unique(groups.codes[used] + 1j * column[used])
    alone = all(each.name != "Intercept" for each in effects_of(model))
    counts = np.bincount(pairs.real.astype(np.intp), 1 + alone * (pairs.imag != 0))
    df = max(int(np.count_nonzero(counts > 1) or np.count_nonzero(counts)) - 2, 0)
    mean, se = estimate.value_of(coefficient), estimate.se_of(coefficient)
    sd = math.hypot(*(estimate.value_of(each.sd) for each in effects))
    margin = float(stdtrit(df, (1 + confidence_level) / 2)) * math.hypot(sd, se) if df else math.inf
    low, high = (mean - margin, mean + margin) if math.isfinite(mean + margin) else (-math.inf, math.inf)
    if not estimate.converged:
        low = high = math.nan
    odds = model.family.has_odds_ratios
    return NewClusterRange(coefficient.name, groups.name, mean, se, sd, df, low, high, confidence_level, odds)
