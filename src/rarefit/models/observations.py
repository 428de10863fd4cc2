"""Validated data, one entry per row as the user gave it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """A column of labels, held as codes into ``labels``."""

    name: str
    codes: NDArray[np.intp]
    labels: tuple[Hashable, ...] | NDArray[np.generic]


@dataclass(frozen=True, slots=True, eq=False)
class Scale:
    """The declared levels of an ordinal outcome, lowest first.

    Attributes
    ----------
    merged : mapping
        For each level made by `rarefit.merge_levels`, the levels that it joined.
    not_offered : mapping
        For a level's position, the rows in which it was not on offer.
    skips_codes : bool
        Whether the levels are undeclared numeric codes with gaps between them.
    """

    levels: tuple[Hashable, ...]
    merged: Mapping[Hashable, tuple[Hashable, ...]] = field(default_factory=dict)
    not_offered: Mapping[int, NDArray[np.bool]] = field(default_factory=dict)
    skips_codes: bool = False


class Encoder(Protocol):
    """Reads new data as a formula read the data it was fitted to. Picklable."""

    def encode(self, data: Any) -> Floats:
        """The columns of ``X`` for each row of ``data``. A missing value or an unseen level is an error."""

    def group_labels(self, data: Any) -> NDArray[Any] | None:
        """Each row's cluster label; None if the formula has no random intercept."""

    def offset(self, data: Any) -> Floats | None:
        """Each row's offset; None unless ``offset`` named a column."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Observations:
    """Everything a model needs from the user. Arrays are private, read-only copies.

    Attributes
    ----------
    y : ndarray of shape (n,)
        Events in each row, or the position of its level in ``scale``.
    X : ndarray of shape (n, k)
        Finite, C-ordered predictors, without the intercept.
    names : tuple of str
        One per column of ``X``.
    terms : mapping
        Each term's columns of ``X``.
    trials, weights, offset : ndarray of shape (n,) or None
        Trials and weights are whole numbers, and may be 0.
    groups : Factor or None
        Clusters, coded in the sorted order of their labels so that row order is irrelevant.
    factors : mapping
        The categorical variables behind a formula's terms.
    n_dropped : int
        Incomplete rows left out by ``missing="drop"``.
    source_rows : ndarray or None
        Each row's position in the user's data, if any rows were left out.
    encoder : Encoder or None
        For a formula, the way to encode new data.
    """

    y: Floats
    X: Floats
    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    intercept: bool = True
    trials: Floats | None = None
    weights: Floats | None = None
    offset: Floats | None = None
    groups: Factor | None = None
    factors: Mapping[str, Factor] = field(default_factory=dict)
    scale: Scale | None = None
    outcome_name: str = "y"
    formula: str | None = None
    n_dropped: int = 0
    source_rows: NDArray[np.intp] | None = None
    encoder: Encoder | None = None
