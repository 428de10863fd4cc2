"""The terms and rows behind a separation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from rarefit._messages import counted, show_some
from rarefit._types import Indices, frozen
from rarefit.data.observations import Observations
from rarefit.diagnostics.checks.limits import infinite_parameters
from rarefit.models.estimation import Estimate, find_separation
from rarefit.models.model import Model

_MAX_ELIMINATIONS = 30  # Each is a fit. Stopping early only names more terms than are needed.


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


def plain_data(data: Observations, dropped: Iterable[str]) -> Observations:
    """Without some columns, and without groups or offset, neither of which bears on separation."""
    return replace(data.without_columns(dropped), groups=None, random_terms=(), offset=None)


def explain_separation(estimate: Estimate) -> Separation:
    model, cone, infinite = estimate.model, estimate.separation, infinite_parameters(estimate)
    if cone is None or not model.is_separated(cone):
        return Separation("none", infinite, (), frozen(np.empty(0, np.intp)))
    certain = model.family.settled_splits(cone)
    rows = frozen(model.data.source_of(np.flatnonzero(certain)))
    return Separation("complete" if cone.complete else "quasi", infinite, _terms(model, infinite, certain), rows)


def _terms(model: Model, infinite: Mapping[str, int], certain: Indices) -> tuple[str, ...]:
    """A term with a forced sign is needed. Others are left out if the same rows stay separated without them."""
    data, names = model.data, model.layout.names
    signs = {
        term: [infinite[names[j]] for j in own if names[j] in infinite] for term, own in model.layout.terms.items()
    }
    kept = [term for term in signs if signs[term]]
    optional = [term for term in kept if not any(signs[term])]

    def suffice(terms: list[str]) -> bool:
        if not terms and not data.intercept:
            return False
        needed = {j for term in terms for j in data.terms[term]}
        dropped = [name for j, name in enumerate(data.names) if j not in needed]
        smaller = model.family.with_data(plain_data(data, dropped))
        cone = find_separation(smaller)
        return cone is not None and np.array_equal(smaller.settled_splits(cone), certain)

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
