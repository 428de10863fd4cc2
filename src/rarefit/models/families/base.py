"""The interface of an outcome family."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core import likelihood
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.data.observations import Observations
from rarefit.models.design import ONE_ROW, Design
from rarefit.models.links import LINKS
from rarefit.models.separation import Cone

_BLOCK = 8  # Kernels take whole blocks of this many values.
_INFINITE_CUT = 1e29  # Inside the kernels' own open end.


class Contrasts(NamedTuple):
    """The sums of cuts that decide each kept level's probability: contrast c is ``patterns[c] @ cuts``.

    Level k gets likelier with contrast c if ``raises[k, c]``, and less likely if ``lowers[k, c]``.
    """

    patterns: Floats
    raises: NDArray[np.bool]
    lowers: NDArray[np.bool]


class WorkingRows(NamedTuple):
    """Each stored row gives as many as ``pull`` has columns; it says how far each moves with the linear predictor.

    A weight is a row's information: for a rare outcome, its expected events.
    """

    x: Floats
    weights: Floats
    pull: Floats


class Wording(NamedTuple):
    """A family's phrases in reports."""

    outcome: str  # "... models"
    leading: str  # "collinear with the ..."
    uniform: str  # "each cluster has ..."
    gap: str = ""  # A sentence on what becomes of {}, the empty levels inside the scale.


class Family(ABC):
    """An outcome on a design. A cut is a threshold less the linear predictor; a binary outcome's threshold is 0.

    Attributes
    ----------
    sizes : ndarray or None
        Each row's trials times its weight; None is one each.
    leading : tuple of str
        The names of the coefficients that come before the slopes.
    basis : ndarray
        The user's coefficients are ``basis @ theta``, for the kernel's theta.
    ends : tuple of int
        The lowest and highest of ``levels`` in play. A subgroup that lies all at one of them is a zero cell.
    kept_levels : list of int
        The positions of the levels that kernels see.
    outcome : ndarray
        The observed outcome, as the kernel adopts it.
    unit_information : float
        About what one trial tells of its linear predictor.
    """

    name: str
    title: str
    closes_gaps = False  # Whether cuts must be in order, so that those around an empty interior level coincide.
    wording: Wording
    data: Observations
    sizes: Floats | None
    n_trials: int
    design: Design
    leading: tuple[str, ...]
    basis: Floats
    levels: tuple[Hashable, ...]
    level_counts: list[int]
    ends: tuple[int, int]
    kept_levels: list[int]
    outcome: Floats
    unit_information: float
    link = LINKS["logit"]
    n_thresholds = 0
    has_risks = True  # Otherwise it predicts only relative odds.

    @property
    def constant(self) -> float:
        """The part of the log-likelihood that kernels leave out."""
        return 0.0

    @property
    def slopes(self) -> tuple[tuple[str, ...], Mapping[str, tuple[int, ...]]]:
        """The names of the coefficients that follow ``leading``, and each term's positions among them."""
        return self.data.names, self.data.terms

    @property
    def slope_places(self) -> tuple[Indices, Indices]:
        """For each of ``slopes``, its column of ``X``, and its threshold or -1 for all."""
        q, m = self.data.n_nominal, self.n_thresholds
        p = len(self.data.names) - q
        return np.r_[:p, np.arange(p, p + q).repeat(m)], np.r_[np.full(p, -1), np.tile(np.arange(m), q)]

    @property
    def shifts(self) -> Floats:
        """Columns that span the changes of theta which the working model tells apart: all thresholds move as one."""
        m = self.basis.shape[1] - len(self.design.columns)
        basis = np.eye(self.basis.shape[1])[:, max(m - 1, 0) :].copy()
        basis[:m, :1] = -1
        return basis

    def cuts(self, design: Design, theta: Floats) -> Floats:
        """By kept threshold and stored row, without the offset. Further axes of theta come last."""
        p, n = len(design.columns), design.n_rows
        m = len(theta) - p
        return np.asarray((theta[:m, None] if m else 0) - (design.columns[:, :n].T @ theta[m:])[None])

    @property
    def open_gaps(self) -> Floats:
        """Linear functions of theta that no outcome keeps above 0, and that may not fall below it."""
        return np.empty((0, self.basis.shape[1]))

    def gaps_under(self, width: float, theta: Floats) -> Floats:
        """Those of ``open_gaps`` that are narrower than this."""
        gaps = self.open_gaps
        return gaps[gaps @ theta[: gaps.shape[1]] < width] if len(gaps) else gaps

    @abstractmethod
    def kernel(self, design: Design) -> likelihood.Family:
        """A new likelihood, without random effects or penalty."""

    @abstractmethod
    def jeffreys(self, kernel: likelihood.Family) -> likelihood.Likelihood:
        """The kernel plus half the log determinant of its expected information."""

    @abstractmethod
    def start(self) -> Floats:
        """A start for the kernel's theta."""

    @abstractmethod
    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        """Rows ``a`` such that no outcome gets less likely along d when ``a @ d >= 0``, and their margins at theta.

        A row that must be met with equality has margin -inf.
        """

    def further_inequalities(self, direction: Floats) -> Floats:
        """Where they are too many to list, some more: if a direction meets these and the listed ones, it meets all."""
        return np.zeros((0, len(direction)))

    def working_rows(self, design: Design, theta: Floats, flattening: Floats) -> WorkingRows:
        """The linear model, with a coefficient for each of ``shifts``, that approximates the stored rows."""
        n, m = design.n_rows, len(theta) - len(design.columns)
        cuts = ((theta[:m, None] if m else np.zeros((1, 1))) - design.predictors(theta[m:])) / flattening
        chances, slopes = self.probability_slopes(cuts)
        weights = design.trials[:n] * (slopes.sum(axis=1) ** 2 / np.maximum(chances, 1e-300)).sum(axis=0) / flattening
        return WorkingRows(np.vstack([np.ones((min(m, 1), n)), design.columns[:, :n]]), weights, np.ones((n, 1)))

    @abstractmethod
    def with_data(self, data: Observations) -> "Family":
        """The same family and link."""

    @abstractmethod
    def with_counts(self, counts: Floats) -> "Family":
        """The same for another outcome: each row's count in each of the kernel's categories."""

    def check_coefficients(self, beta: Floats) -> None:
        """Refuse values, on the user's scale, that give some row a level with no chance."""
        return

    def for_any_outcome(self) -> "Family":
        """The same, with nothing left out that only its own outcome lacks."""
        return self

    @abstractmethod
    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        """From outcomes as the user codes them, to their counts by row and category, and their constants."""

    @abstractmethod
    def report_outcomes(self, counts: Floats) -> NDArray[Any]:
        """From simulated counts, with the kernel's categories on the last axis, to outcomes as the user codes them."""

    @abstractmethod
    def settled_splits(self, cone: Cone) -> Indices:
        """For each row of the data, at how many splits of the outcome a separation makes it certain."""

    def describe_sets(self) -> str:
        """How many matched sets there are, and how many of them carry no information; empty without any."""
        return ""

    def describe_slopes(self, clustered: bool) -> str:
        """A sentence on what the slopes mean, unless a column of odds ratios says it all."""
        return ""

    @abstractmethod
    def describe_constant(self, level: int) -> str:
        """Of an outcome that is always at this level, such as "has no events"."""

    @abstractmethod
    def name_others(self, level: int, relation: str) -> str:
        """The outcomes that lack this level, such as "events". On a scale, ``relation`` may be such as "above"."""

    def describe_constant_outcome(self) -> str | None:
        """None if the outcome varies."""
        seen = np.flatnonzero(self.level_counts)
        return self.describe_constant(seen[0]) if len(seen) == 1 else None

    def unit_of_cluster(self) -> Indices:
        """Each stored cluster's place among the kernel's units, which share an integral."""
        return np.arange(self.design.n_clusters)

    def widest_gap(self, empty_level: int, drop: float, maximum: Callable[["Family"], float]) -> float:
        """For a level that is not kept, the upper profile limit of the distance between its thresholds."""
        raise NotImplementedError

    def unbounded_thresholds(self) -> list[str]:
        """Those that empty levels alone leave without a finite maximum-likelihood estimate."""
        return []

    def unbounded_slopes(self) -> list[str]:
        """The nominal slopes at those thresholds."""
        names, lost = self.slopes[0], self.unbounded_thresholds()
        return [name for name, k in zip(names, self.slope_places[1], strict=True) if k >= 0 and self.leading[k] in lost]

    def without_cluster(self, pattern: int, part: slice) -> Self:
        """The likelihood of the other clusters, given this one's pattern in the design and its part of ``outcome``.

        Theta keeps its meaning, so that a refit can start from the whole fit. ``data`` and its counts stay whole.
        """
        rest = copy.copy(self)
        rest.design, rest.outcome = self.design.without_cluster(pattern), np.delete(self.outcome, part)
        rest.n_trials -= int(self.design.trials[self.design.rows_of(pattern)].sum())
        return rest

    def twins(self, pattern: int, part: slice) -> Self:
        """Likewise the likelihood of two copies of that cluster, since kernels integrate no fewer."""
        own = copy.copy(self)
        own.design, own.outcome = self.design.twins(pattern), np.tile(self.outcome[part], 2)
        return own

    @property
    def has_odds_ratios(self) -> bool:
        return self.link.name == "logit"

    @property
    def outcome_label(self) -> str:
        return self.data.outcome_label

    def mention_event(self, lead: str) -> str:
        """The outcome's label after ``lead``, if a reader could not guess which value is the event."""
        return "" if self.data.event is None else f"{lead} {self.outcome_label}"

    @property
    def n_categories(self) -> int:
        """How many counts the kernel keeps for a row."""
        return len(self.outcome) // self.design.n_cells

    @property
    def row_sizes(self) -> Floats:
        return np.ones(len(self.data.y)) if self.sizes is None else self.sizes

    @cached_property
    def strip(self) -> float:
        """How far off the real axis the probabilities stay tame, which sets the step of any grid."""
        return self.kernel(ONE_ROW).strip

    @cached_property
    def contrasts(self) -> Contrasts:
        """Unless a family says otherwise, each cut divides the levels on either side of it."""
        m = len(self.kept_levels) - 1
        return Contrasts(np.eye(m), np.eye(m + 1, m, dtype=bool), np.eye(m + 1, m, -1, dtype=bool))

    def probabilities(self, cuts: Floats) -> Floats:
        """Each kept level's probability. Cuts, which may be infinite, and levels run along the first axis."""
        return self._levels(cuts, None, False)[0]

    def probability_bounds(self, raising: Floats, lowering: Floats) -> Floats:
        """The same, with one set of contrasts where they raise a level and another where they lower it."""
        return self._levels(raising, lowering, False)[0]

    def probability_slopes(self, cuts: Floats) -> tuple[Floats, Floats]:
        """The probabilities, and for each level and cut the derivative."""
        probabilities, scores = self._levels(cuts, None, True)
        return probabilities, probabilities[:, None] * scores

    @np.errstate(under="ignore")
    def _levels(self, cuts: Floats, passed: Floats | None, with_scores: bool) -> tuple[Floats, Floats]:
        m, n, shape = len(cuts), cuts[0].size, cuts.shape[1:]
        given = np.zeros((1 if passed is None else 2, m, n - n % -_BLOCK))
        for padded, values in zip(given, (cuts, passed), strict=False):
            np.clip(np.reshape(np.asarray(values), (m, n)), -_INFINITE_CUT, _INFINITE_CUT, out=padded[:, :n])
        logs, scores = self.kernel(ONE_ROW).levels(given[0], given[-1], with_scores)
        if with_scores:
            scores = scores[..., :n].reshape(m + 1, m, *shape)
        return np.exp(logs[:, :n]).reshape(m + 1, *shape), scores
