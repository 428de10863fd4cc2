"""The terms and rows behind a separation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show_some
from rarefit._types import Indices, frozen
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.limits import infinite_parameters
from rarefit.models.estimation import Estimate, find_separation
from rarefit.models.families import ORDINAL_FAMILIES
from rarefit.models.families.binomial import Binomial
from rarefit.models.families.ordinal import Ordinal
from rarefit.models.model import Model
from rarefit.models.separation import Cone

_MAX_ELIMINATIONS = 30


@dataclass(frozen=True, slots=True, eq=False)
class Separation:
    """What the predictors determine perfectly, whatever the penalty.

    Attributes
    ----------
    kind : {"none", "quasi", "complete"}
    infinite : mapping
        Each parameter without a finite maximum-likelihood estimate: +1, -1, or 0 if either sign serves.
        It includes the thresholds of empty ordinal levels, which alone leave ``kind`` at "none".
    terms : tuple of str
        Terms that suffice to separate all of ``rows``.
    rows : ndarray
        Positions in the data of the rows predicted with certainty; if ordinal, at one split of the scale at least.
    """

    kind: str
    infinite: Mapping[str, int]
    terms: tuple[str, ...]
    rows: Indices

    def describe(self) -> str:
        """A sentence on the terms and rows."""
        n = len(self.terms)
        cause = (
            f"{show_some(self.terms)} {'alone predicts' if n == 1 else 'together predict'}" if n else "That predicts"
        )
        if self.kind == "complete":
            return f"{cause} every row with certainty."
        positions = f"position{'s' * (len(self.rows) > 1)} {show_some(self.rows)}"
        return f"{cause} {counted(len(self.rows), 'row')} with certainty, at {positions}."


def plain_model(data: Observations, dropped: Iterable[str], family: str) -> Model:
    """The model without some columns, and without groups, offset or penalty, none of which bears on separation."""
    reduced = replace(data.without_columns(dropped), groups=None, offset=None)
    return Model(Binomial(reduced) if data.scale is None else ORDINAL_FAMILIES[family](reduced))


def explain_separation(estimate: Estimate) -> Separation:
    model, cone = estimate.model, estimate.separation
    infinite = infinite_parameters(estimate)
    if cone is None or (cone.only_thresholds(model.layout.kept_thresholds.stop) and not cone.complete):
        return Separation("none", infinite, (), frozen(np.empty(0, np.intp)))
    certain = _certain(model, cone)
    rows = model.data.source_of(np.flatnonzero(certain))
    return Separation(
        "complete" if cone.complete else "quasi", infinite, _terms(model, infinite, certain), frozen(rows)
    )


def _certain(model: Model, cone: Cone) -> NDArray[np.intp]:
    """For each row of the data, at how many splits of the outcome the cone settles it."""
    design = model.design
    stored = design.row_of_cell()[design.cell_of_row]
    used = design.cell_of_row >= 0
    if cone.complete and (not isinstance(model.family, Ordinal) or model.family.describe_constant_outcome()):
        return used.astype(np.intp)
    if not isinstance(model.family, Ordinal):
        return np.asarray(cone.separated[stored] & used, np.intp)
    direction, m = cone.span @ cone.interior, len(model.family.kept_levels) - 1
    eta = (direction[m:] @ design.columns)[stored]
    tolerance = max(10 * cone.tolerance, 1e-10) * np.linalg.norm(direction)
    certain = np.zeros(len(eta), np.intp)
    for low, high in pairwise(np.flatnonzero(model.family.level_counts).tolist()):
        k = model.family.kept_levels.index(low)
        threshold = direction[k : k + (high - low if model.family.name == "adjacent" else 1)].mean()
        bounded = used & (model.family.name == "adjacent" or model.data.y >= low)
        if model.family.name == "cumulative":
            bounded &= model.data.y <= high
        certain += bounded & (np.abs(threshold - eta) > tolerance)
    return certain


def _terms(model: Model, infinite: Mapping[str, int], certain: NDArray[np.intp]) -> tuple[str, ...]:
    """A term with a forced sign is needed. Others are left out if the same rows stay separated without them."""
    data = model.data
    signs = {
        term: [infinite[data.names[j]] for j in own if data.names[j] in infinite] for term, own in data.terms.items()
    }
    kept = [term for term in signs if signs[term]]
    optional = [term for term in kept if not any(signs[term])]
    family = model.family.name if isinstance(model.family, Ordinal) else ""

    def suffice(terms: list[str]) -> bool:
        if not terms and not data.intercept:
            return False
        needed = {j for term in terms for j in data.terms[term]}
        smaller = plain_model(data, [name for j, name in enumerate(data.names) if j not in needed], family)
        cone = find_separation(smaller.family)
        return cone is not None and np.array_equal(_certain(smaller, cone), certain)

    # Blocks are halved only where they hold a needed term, so a few refits clear many bystanders.
    blocks = [optional] if optional else []
    for _ in range(_MAX_ELIMINATIONS):
        if not blocks:
            break
        block = blocks.pop()
        if suffice(rest := [term for term in kept if term not in block]):
            kept = rest
        elif half := len(block) // 2:
            blocks += [block[:half], block[half:]]
    return tuple(kept)
