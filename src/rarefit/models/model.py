"""What fits, tests and bootstraps need from a model, whatever its outcome."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.likelihood import Family, Likelihood
from rarefit._kernels.mixed import Mixed
from rarefit._kernels.multistart import Multistart
from rarefit._kernels.newton import Newton
from rarefit._kernels.search import Search
from rarefit._kernels.tau_search import TauSearch
from rarefit._types import Floats
from rarefit.models.design import Design
from rarefit.models.observations import Observations

MAX_NULL_PREDICTOR = 1e9
_ESTIMATORS = {
    None: "maximum likelihood",
    "firth": "Firth's penalized likelihood",
    "soft": "softly penalized likelihood",
}


class Restriction(NamedTuple):
    """``rows @ theta == values`` with orthonormal rows, and perhaps a value for the spread."""

    rows: Floats
    values: Floats
    spread: float | None = None


class Model(ABC):
    """Data and a likelihood for them. Kernels are made afresh for each use, so threads can share a model.

    Kernels work on ``theta``: the parameters in the design's orthonormal coordinates and then,
    with groups, the spread that stands for tau.

    Attributes
    ----------
    sizes : ndarray or None
        Each row's trials times its weight; None is one each.
    basis : ndarray
        The user's parameters are ``basis @ theta[:len(names)]``.
    outcome : ndarray
        The observed outcome, as the family loads it.
    unit_information : float
        About what one trial tells of its linear predictor.
    """

    title: str
    data: Observations
    sizes: Floats | None
    design: Design
    penalty: str | None
    names: tuple[str, ...]
    terms: Mapping[str, tuple[int, ...]]
    basis: Floats
    outcome: Floats
    unit_information: float
    n_thresholds: int = 0

    @property
    @abstractmethod
    def constant(self) -> float:
        """The part of the log-likelihood that kernels leave out."""

    @abstractmethod
    def new_family(self) -> Family:
        """The kernel for the model without groups or penalty."""

    @abstractmethod
    def with_data(self, data: Observations, penalty: str | None) -> "Model":
        """A model of the same family and link."""

    @abstractmethod
    def with_counts(self, counts: Floats) -> "Model":
        """The same model for another outcome: each row's count in each of the kernel's categories."""

    @abstractmethod
    def read_counts(self, outcomes: NDArray[Any], totals: bool) -> tuple[Floats, Floats]:
        """From outcomes as the user codes them, to their counts by row and category, and their constants."""

    @abstractmethod
    def plain_start(self) -> Floats:
        """A start for that kernel."""

    @abstractmethod
    def inequalities(self, theta: Floats) -> tuple[Floats, Floats]:
        """Rows ``a`` such that no outcome gets less likely along d when ``a @ d >= 0``, and their margins at theta.

        A row that must be met with equality has margin -inf.
        """

    @abstractmethod
    def looks_extreme(self, theta: Floats) -> bool:
        """Whether some outcome is predicted almost with certainty."""

    @abstractmethod
    def describe_constant_outcome(self) -> str | None:
        """Such as "has no events"; None if the outcome varies."""

    @abstractmethod
    def penalize(self, family: Family, likelihood: Likelihood) -> Likelihood:
        """Wrap the likelihood in the model's penalty."""

    def for_any_outcome(self) -> "Model":
        """The same model, with nothing left out that only its own outcome lacks."""
        return self

    def report_outcomes(self, counts: Floats) -> NDArray[Any]:
        """From simulated counts, with the kernel's categories on the last axis, to outcomes as the user codes them."""
        return counts[..., 0].astype(np.int64)

    @property
    def has_groups(self) -> bool:
        return self.data.groups is not None

    @property
    def applicable_penalty(self) -> str | None:
        return "soft" if self.has_groups else "firth"

    @property
    def estimator(self) -> str:
        return _ESTIMATORS[self.penalty]

    @property
    def n_parameters(self) -> int:
        return len(self.names) + self.has_groups

    @property
    def n_trials(self) -> int:
        return len(self.data.y) if self.sizes is None else int(self.sizes.sum())

    @property
    def n_categories(self) -> int:
        """How many counts the kernel keeps for a row."""
        return len(self.outcome) // self.design.n_cells

    @property
    def n_kept_thresholds(self) -> int:
        """Those in theta, where thresholds that coincide around an empty level are one."""
        return self.basis.shape[1] - len(self.data.names) if self.n_thresholds else 0

    @property
    def row_sizes(self) -> Floats:
        return np.ones(len(self.data.y)) if self.sizes is None else self.sizes

    def likelihoods(self) -> tuple[Likelihood, Likelihood]:
        """The plain kernel and the model's own, which shares its outcome."""
        family = self.new_family()
        likelihood: Likelihood = Mixed(family, self.unit_information) if self.has_groups else family
        if self.penalty:
            likelihood = self.penalize(family, likelihood)
        likelihood.set_outcome(self.outcome)
        return family, likelihood

    def search(
        self, likelihood: Likelihood, restriction: Restriction | None = None, *, thorough: bool = True
    ) -> Search:
        """A search for the likelihood's global maximum."""
        solver = Newton(likelihood, thorough)
        if restriction is not None:
            rows, values, spread = restriction
            if spread is not None:
                rows, values = np.vstack([rows, np.eye(likelihood.size)[-1]]), np.append(values, spread)
            solver.restrict(rows, values)
        mixed: Any = getattr(likelihood, "mixed", likelihood)
        search = TauSearch(solver, mixed) if self.has_groups else Search(solver)
        return Multistart(search) if self.penalty else search

    def start(self, plain: Floats) -> Floats:
        """Extend a parameter of the plain kernel to a start for the model's own."""
        return np.concatenate((plain, (0.3,))) if self.has_groups else plain

    def internal_rows(self, R: Floats) -> Floats:
        """Linear functions of the user's parameters, as functions of theta."""
        rows = np.zeros((len(R), self.basis.shape[1] + self.has_groups))
        rows[:, : self.basis.shape[1]] = R @ self.basis
        return rows

    def parameter_rows(self) -> Floats:
        """Each of the user's parameters as a function of theta."""
        return self.internal_rows(np.eye(len(self.names)))

    def restriction(self, R: Floats, r: Floats, no_tau: bool = False) -> Restriction:
        if no_tau and self.penalty:
            raise ValueError(
                "The soft penalty rules out tau = 0, so it cannot test that. Test tau on the fit with penalty=None."
            )
        rows = self.internal_rows(R)
        scale = np.abs(rows).max(axis=1, initial=0)
        if len(self.basis) > self.basis.shape[1] and np.linalg.matrix_rank(rows) < len(rows):
            raise ValueError("The hypothesis separates two thresholds that coincide around an empty level. Name one.")
        orthonormal, triangle = np.linalg.qr(rows.T / scale)
        if (np.abs(r) / MAX_NULL_PREDICTOR > scale).any():
            raise ValueError(
                f"The hypothesis sets a value of {np.abs(r).max():.3g}, which moves the log odds by more than "
                f"{MAX_NULL_PREDICTOR:g}, too far for the null model to be fitted. Check the value and its units."
            )
        values = np.linalg.solve(triangle.T, r / scale)
        return Restriction(np.ascontiguousarray(orthonormal.T), values, 0.0 if no_tau else None)
