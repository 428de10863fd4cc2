"""Validated data, one entry per row as the user gave it."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, Indices, frozen
from rarefit.data.identification import find_unidentified

MAX_COLUMNS = 1000


@dataclass(frozen=True, slots=True, eq=False)
class Factor:
    """A column of labels, held as codes into ``labels``."""

    name: str
    codes: NDArray[np.intp]
    labels: tuple[Hashable, ...] | NDArray[np.generic]

    @property
    def plain_labels(self) -> tuple[Hashable, ...]:
        """Numbers as Python's own. Times stay NumPy's, which would otherwise become counts of nanoseconds."""
        labels = self.labels
        return tuple(labels.tolist() if isinstance(labels, np.ndarray) and labels.dtype.kind not in "mM" else labels)

    def take(self, rows: Indices) -> "Factor":
        return Factor(self.name, frozen(self.codes[rows]), self.labels)


class Altered(dict[str, Any]):
    """The fitted rows' ``variables``, with some set to one value in every row."""

    def __init__(self, data: "Observations", settings: Mapping[str, Any]) -> None:
        self.n_rows, self.changed = len(data.y), frozenset(settings)
        super().__init__({**data.variables, **{name: [value] * self.n_rows for name, value in settings.items()}})


class Encoder(Protocol):
    """Reads new data as a formula read the data it was fitted to. Picklable."""

    def encode(self, data: Any) -> Floats:
        """The columns of ``X`` for each row of ``data``. A missing value or an unseen level is an error."""

    def group_labels(self, data: Any) -> NDArray[Any] | None:
        """Each row's label in the outermost grouping; None if the formula has no random effects."""

    def offset(self, data: Any) -> Floats | None:
        """Each row's offset; None unless ``offset`` named a column."""


@dataclass(frozen=True, slots=True, eq=False)
class RandomTerm:
    """Normal effects that may be correlated with one another, and are independent of any other term's.

    Attributes
    ----------
    groups : Factor
        A code is one cluster, even where the user's inner labels repeat across outer clusters.
    depth : int
        0 for the outermost grouping. Terms of one depth share their ``groups``.
    names : tuple of str
        "Intercept" first if there is one, then any slopes.
    Z : ndarray of shape (n, len(names))
        What each effect multiplies.
    encoder : Encoder or None
        For a formula, reads this term's slopes and cluster labels in new data. Otherwise slopes are columns of ``X``.
    """

    groups: Factor
    depth: int
    names: tuple[str, ...]
    Z: Floats
    encoder: Encoder | None = None

    @property
    def has_intercept(self) -> bool:
        return self.names[0] == "Intercept"

    def take(self, rows: Indices) -> "RandomTerm":
        return replace(self, groups=self.groups.take(rows), Z=frozen(self.Z[rows]))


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
    n_nominal : int
        How many of the last columns of ``X`` have a slope of their own at each threshold.
    given_names : tuple of str
        ``names`` in the user's order, if nominal columns were moved to the end.
    terms : mapping
        Each term's columns of ``X``.
    trials, weights, offset : ndarray of shape (n,) or None
        Trials and weights are whole numbers, and may be 0.
    groups : Factor or None
        The outermost clusters, coded in the sorted order of their labels so that row order is irrelevant.
    random_terms : tuple of RandomTerm
        In the user's order. Empty if ``groups`` have only a random intercept.
    strata : Factor or None
        Matched sets, whose totals are conditioned on. A model has these or ``groups``, and with them no intercept.
    factors : mapping
        The categorical variables behind a formula's terms.
    variables : mapping
        The columns of the user's data that a formula's predictors and random slopes read.
    n_dropped : int
        Incomplete rows left out by ``missing="drop"``.
    source_rows : ndarray or None
        Each row's position in the user's data, if any rows were left out.
    encoder : Encoder or None
        For a formula, the way to encode new data.
    index : pandas.Index or None
        The labels of these rows, if the user's data had any.
    event : hashable or None
        The outcome's value that marks an event, which may be 0 or False. None for a plain 1, True or count.
    omitted : tuple of str
        The columns of a formula that were left out because they cannot be estimated.
    """

    y: Floats
    X: Floats
    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    n_nominal: int = 0
    given_names: tuple[str, ...] = ()
    intercept: bool = True
    trials: Floats | None = None
    weights: Floats | None = None
    offset: Floats | None = None
    groups: Factor | None = None
    random_terms: tuple[RandomTerm, ...] = ()
    strata: Factor | None = None
    factors: Mapping[str, Factor] = field(default_factory=dict)
    variables: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    scale: Scale | None = None
    outcome_name: str = "y"
    formula: str | None = None
    n_dropped: int = 0
    source_rows: NDArray[np.intp] | None = None
    encoder: Encoder | None = None
    index: Any = None
    event: Hashable | None = None
    omitted: tuple[str, ...] = ()

    @property
    def sizes(self) -> Floats | None:
        """Each row's trials times its weight; None is one each."""
        return row_sizes(self.trials, self.weights)

    @property
    def nominal_names(self) -> tuple[str, ...]:
        return self.names[len(self.names) - self.n_nominal :]

    @property
    def nominal_terms(self) -> list[str]:
        return [term for term, columns in self.terms.items() if columns[0] >= len(self.names) - self.n_nominal]

    @property
    def all_random_terms(self) -> tuple[RandomTerm, ...]:
        """With a lone random intercept, which ``random_terms`` leaves to ``groups``."""
        if self.random_terms or self.groups is None:
            return self.random_terms
        return (RandomTerm(self.groups, 0, ("Intercept",), np.ones((len(self.y), 1))),)

    @property
    def groupings(self) -> tuple[Factor, ...]:
        """The clusters at each depth, outermost first."""
        inner = {term.depth: term.groups for term in self.random_terms if term.depth}
        return () if self.groups is None else (self.groups, *(inner[depth] for depth in sorted(inner)))

    @property
    def covariates(self) -> Mapping[str, NDArray[Any]]:
        """The fitted rows, in the columns that new data must have."""
        return self.variables if self.encoder else dict(zip(self.names, self.X.T, strict=True))

    @property
    def clusters(self) -> Factor | None:
        """The independent parts of the likelihood, unless those are rows: outermost clusters or matched sets."""
        return self.groups or self.strata

    @property
    def unmatched(self) -> "Observations":
        """With one intercept in place of any strata."""
        return replace(self, intercept=True, strata=None) if self.strata else self

    @property
    def n_weighted_rows(self) -> int:
        return len(self.y) if self.weights is None else int(self.weights.sum())

    @property
    def outcome_label(self) -> str:
        """What a risk or an odds is of, such as "state = relapsed". A plain 0/1 outcome needs only its name."""
        return self.outcome_name if self.event is None else f"{self.outcome_name} = {self.event}"

    def source_of(self, rows: Indices) -> Indices:
        """Where these rows are in the user's data."""
        return rows if self.source_rows is None else self.source_rows[rows]

    def cluster_obstacle(self, sizes: Floats) -> str | None:
        """Why rows of these sizes cannot support the random effects or the strata, if they cannot."""
        if self.strata is not None:
            others = (1 if self.trials is None else self.trials) - self.y
            events, non_events = (self.strata.codes[each * sizes > 0] for each in (self.y, others))
            return None if np.isin(events, non_events).any() else "no set has both outcomes"
        if self.groups is None:
            return None
        totals = np.bincount(self.groups.codes, sizes)
        if np.count_nonzero(totals) < 2:
            return "fewer than two clusters are left"
        if totals.max() == 1:
            return "every cluster left has a single trial"
        terms = [(term.depth, term.groups.codes, term.Z) for term in self.random_terms]
        return "the random effects are not identified" if terms and find_unidentified(terms, sizes) else None

    def take_rows(self, rows: Indices) -> "Observations":
        """These rows, which may repeat. Factors and groups keep every label."""
        arrays = {name: getattr(self, name) for name in ("y", "X", "trials", "weights", "offset")}
        scale = self.scale
        if scale is not None and scale.not_offered:
            scale = replace(scale, not_offered={k: absent[rows] for k, absent in scale.not_offered.items()})
        return replace(
            self,
            groups=self.groups and self.groups.take(rows),
            random_terms=tuple(term.take(rows) for term in self.random_terms),
            strata=self.strata and self.strata.take(rows),
            factors={name: factor.take(rows) for name, factor in self.factors.items()},
            variables={name: frozen(values[rows]) for name, values in self.variables.items()},
            scale=scale,
            source_rows=self.source_of(rows),
            index=None if self.index is None else self.index[rows],
            **{name: frozen(values[rows]) for name, values in arrays.items() if values is not None},
        )

    def without_columns(self, names: Iterable[str]) -> "Observations":
        """Without these columns of ``X``, and any term that is left with none. Their random slopes stay."""
        if not (dropped := set(names)):
            return self
        return self._take_columns([j for j, name in enumerate(self.names) if name not in dropped], self.nominal_names)

    def with_nominal(self, names: Collection[str]) -> "Observations":
        """With these columns nominal, and so last, and no others."""
        n_thresholds = len(self.scale.levels) - 1 if self.scale else 1
        if (n_slopes := sum(n_thresholds if name in names else 1 for name in self.names)) > MAX_COLUMNS:
            raise ValueError(
                f"A nominal column has a slope at each of the {n_thresholds} thresholds, which makes {n_slopes:,} "
                f"slopes, and at most {MAX_COLUMNS:,} are supported. Make fewer terms nominal, or merge levels."
            )
        order = sorted(range(len(self.names)), key=lambda j: self.names[j] in names)
        return replace(self, given_names=self.given_names or self.names)._take_columns(order, names)

    def _take_columns(self, kept: list[int], nominal: Collection[str]) -> "Observations":
        names = tuple(self.names[j] for j in kept)
        place = {j: i for i, j in enumerate(kept)}
        terms = {term: tuple(place[j] for j in columns if j in place) for term, columns in self.terms.items()}
        return replace(
            self,
            X=frozen(self.X.take(kept, axis=1)),
            names=names,
            n_nominal=sum(name in nominal for name in names),
            given_names=tuple(name for name in self.given_names if name in names),
            terms={term: terms[term] for term in sorted(filter(terms.get, terms), key=terms.__getitem__)},
        )


def row_sizes(trials: Floats | None, weights: Floats | None) -> Floats | None:
    if trials is None or weights is None:
        return weights if trials is None else trials
    return trials * weights
