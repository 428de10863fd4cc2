"""A model is an outcome family, a random structure and a penalty."""

from typing import NamedTuple

import numpy as np

from rarefit._kernels.core import likelihood
from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.random.intercept import LARGEST_TAU
from rarefit._kernels.solve.fitter import Fitter
from rarefit._kernels.solve.newton import Newton
from rarefit._kernels.solve.search import Search
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.data.observations import Observations
from rarefit.models.families.base import Family
from rarefit.models.parameters import Layout, Parameter, Restriction
from rarefit.models.penalties import PENALTIES
from rarefit.models.random import random_structure
from rarefit.models.separation import Cone

# With more stored rows than this and 50 for each coefficient, cheap unpenalized steps get a penalized fit most of
# the way, which is to this decrement.
_MANY_ROWS, _ROUGH = 1000, 30


class Kernels(NamedTuple):
    """One thread's likelihoods, which share an outcome: each adds a part of the model to the one before."""

    family: likelihood.Family
    integrated: likelihood.Likelihood
    objective: likelihood.Likelihood


class Model:
    """Kernels are made afresh for each use, so threads can share a model."""

    largest_sd = LARGEST_TAU  # Kernels take a random effect of this size as infinite.

    def __init__(self, family: Family, penalty: str | None = None) -> None:
        self.family, self.data, self.design = family, family.data, family.design
        self.random, self.penalty = random_structure(family), PENALTIES[penalty]
        sizes = len(family.design.columns), family.data.n_nominal
        self.layout = Layout(family.leading, *family.slopes, family.basis, *sizes, self.random.parameters)

    @cached_property
    def constant(self) -> float:
        """The part of the objective that kernels leave out."""
        return self.family.constant + self.penalty.constant(self.family)

    @property
    def n_parameters(self) -> int:
        return len(self.layout.names) + len(self.random.parameters)

    @property
    def applicable_penalty(self) -> str | None:
        return next((name for name, each in PENALTIES.items() if each and each.applies(self.family, self.random)), None)

    @property
    def effects(self) -> Indices:
        """The positions in ``layout.names`` that are of interest: the slopes or, without any, all."""
        return np.arange(len(self.layout.names))[self.layout.slopes if self.data.names else slice(None)]

    @cached_property
    def unit_rows(self) -> Floats:
        """Each of ``layout.names`` as a function of theta, scaled to length 1."""
        rows = self.layout.rows(np.eye(len(self.layout.names)))
        return np.asarray(rows / np.hypot.reduce(rows, axis=1, keepdims=True, initial=0))

    @property
    def named_random(self) -> dict[str, Parameter]:
        """The random structure's parameters under the names that reports use: "tau", or such as "sd(time | site)"."""
        return {own.names[0]: each for own, each in zip(self.random.parameters, self.layout.random, strict=True)}

    @property
    def labelled_random(self) -> dict[str, Parameter]:
        """The same under labels that all name their groups, such as "tau (site)"."""
        return {f"tau ({each.term})" if name == "tau" else name: each for name, each in self.named_random.items()}

    def is_separated(self, cone: Cone | None) -> bool:
        """Whether more lies behind a cone than the thresholds of empty levels, and any nominal slopes there."""
        if cone is None or cone.complete:
            return cone is not None
        if lost := self.data.n_nominal and self.family.unbounded_slopes():
            others = [j for j in self.effects if self.layout.names[j] not in lost]
            return not cone.estimable(self.unit_rows[others]).all()
        return not cone.only_thresholds(self.layout.kept_thresholds.stop)

    def with_family(self, family: Family) -> "Model":
        return Model(family, self.penalty.name)

    def with_data(self, data: Observations) -> "Model":
        return self.with_family(self.family.with_data(data))

    def with_counts(self, counts: Floats) -> "Model":
        """The same model for another outcome: each row's count in each of the kernel's categories."""
        return self.with_family(self.family.with_counts(counts))

    def kernels(self) -> Kernels:
        family = self.family.kernel(self.random.arrange(self.design))
        integrated = self.random.integrate(family)
        objective = self.penalty.wrap(self.family, self.random, family, integrated)
        objective.set_outcome(self.family.outcome)
        return Kernels(family, integrated, objective)

    def start(self) -> Floats:
        return np.concatenate((self.family.start(), self.random.start)) if self.random else self.family.start()

    def search(
        self,
        restriction: Restriction | None = None,
        *,
        kernels: Kernels | None = None,
        thorough: bool = True,
        moderate: bool = False,
        signal: Signal | None = None,
    ) -> Search:
        """For the objective's global maximum; if ``moderate``, among random effects of moderate size."""
        kernels = kernels or self.kernels()
        solver = new_solver(kernels.objective, restriction, thorough, signal)
        p = self.layout.coefficients.stop
        if self.random and restriction is not None and restriction.rows[:, p:].any() and restriction.rows[:, :p].any():
            return self.penalty.search(self.random.tied_search(solver, kernels.integrated, thorough))
        return self.penalty.search(self.random.search(solver, kernels.integrated, moderate))

    def fitter(self, kernels: Kernels) -> tuple[Fitter, Search]:
        """The steps of a reported fit, and the search that is the last of them."""
        search = self.search(kernels=kernels)
        plain: Search | None = search
        if self.penalty:
            plain = None
            if self.design.n_rows > max(50 * kernels.family.size, _MANY_ROWS):
                plain = Search(Newton(kernels.family, False))
                plain.solver.relax(_ROUGH, _ROUGH)
        elif self.random:
            plain = Search(Newton(kernels.family, True))
        return Fitter(kernels.family, plain, search, self.family.link.far_tails), search


def new_solver(
    objective: likelihood.Likelihood,
    restriction: Restriction | None = None,
    thorough: bool = True,
    signal: Signal | None = None,
) -> Newton:
    solver = Newton(objective, thorough)
    if restriction is not None:
        solver.restrict(*restriction)
    if signal is not None:
        solver.signal = signal
    return solver
