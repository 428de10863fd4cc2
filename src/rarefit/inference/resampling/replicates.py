"""Simulate from a fit and refit: the Python side of the replicate loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.core.workspace import Signal
from rarefit._kernels.resampling.likelihood_ratio import LikelihoodRatio, Refit
from rarefit._kernels.resampling.replicates import Cache, Controls, Replicator, Statistic
from rarefit._kernels.resampling.samplers import Given, Simulated, simulate_rows
from rarefit._kernels.solve.search import Search
from rarefit._lazy import cached_property
from rarefit._types import Floats, Indices
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.estimation import Estimate
from rarefit.models.model import Kernels, Model, new_solver
from rarefit.models.parameters import Restriction
from rarefit.runtime.seeds import Rng, read_count, read_seed, stream_key

MAX_SIMULATED_VALUES = 10**9


@dataclass(frozen=True, eq=False)
class ReplicateJob:
    """Statistics of data simulated at ``theta``; replicate i uses stream i of the seed.

    ``statistic`` and ``controls`` make one thread's kernels, and ``expected`` is about how many replicates will be run.
    """

    statistic: Callable[[Signal], Statistic]
    theta: Floats
    seed: int
    expected: int
    double: bool = False
    controls: Callable[[], Controls] | None = None

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.statistic(Signal()), self.expected)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    def start(self, signal: Signal) -> Callable[[int, int], Floats]:
        replicator, sampler = self.replicator(signal), Simulated(self.theta)
        controls = self.controls() if self.controls else None
        return lambda first, count: replicator.run(sampler, first, count, self.double, controls)

    def replicator(self, signal: Signal) -> Replicator:
        return Replicator(self.statistic(signal), self._cache, stream_key(self.seed), signal)


@dataclass(frozen=True, eq=False)
class Comparison:
    """The null and full fits of many outcomes, each from ``start``. ``separated`` says that most will be."""

    model: Model
    restriction: Restriction
    start: Floats
    separated: bool = False

    @property
    def has_nuisance(self) -> bool:
        """Without any, a single bootstrap is exact, and a second level's noise could skip a whole step of p."""
        return bool(len(self.restriction.rows) < self.model.layout.size)

    def _arguments(self, kernels: Kernels, signal: Signal) -> tuple[Search, Search, Search, Floats, Floats, bool]:
        model = self.model
        null, full = (model.search(h, kernels=kernels, thorough=False, signal=signal) for h in (self.restriction, None))
        plain = Search(new_solver(kernels.family, None, False, signal))
        return null, full, plain, self.start, model.family.start(), self.separated or bool(model.penalty)

    def likelihood_ratio(self, signal: Signal) -> LikelihoodRatio:
        return LikelihoodRatio(*self._arguments(self.model.kernels(), signal))

    def refit(self, signal: Signal) -> Refit:
        kernels = self.model.kernels()
        return Refit(kernels.integrated, *self._arguments(kernels, signal))

    def controls(self, directions: Floats) -> Controls:
        return Controls(self.model.kernels().integrated, directions, self.start)


def of_outcomes(statistic: Statistic, counts: Floats, cell_of_row: Indices, signal: Signal) -> Floats:
    """The statistic's numbers for each outcome of ``counts``, which are by outcome, row and category."""
    return Replicator(statistic, None, (0, 0), signal).run(Given(counts, cell_of_row), 0, len(counts))[:, 0]


def simulate(estimate: Estimate, null: Hypothesis | None, n_simulations: int, rng: Rng) -> NDArray[Any]:
    n_simulations, seed = read_count(n_simulations, "n_simulations", MAX_SIMULATED_VALUES), read_seed(rng)
    theta = estimate.theta if null is None else estimate.refit(null.restriction(estimate.model))[0]
    model = estimate.model
    n = len(model.data.y)
    if n_simulations * n * model.family.n_categories > MAX_SIMULATED_VALUES:
        raise ValueError(
            f"{n_simulations:,} simulations of {n:,} rows are more than {MAX_SIMULATED_VALUES:,} values. "
            "Simulate in batches, with a different rng for each."
        )
    return model.family.report_outcomes(draw_counts(model, theta, seed, 0, n_simulations))


def draw_counts(model: Model, theta: Floats, seed: int, first: int, count: int) -> Floats:
    """The data of consecutive replicates, by row and category."""
    likelihood, design, sizes = model.kernels().objective, model.design, model.family.row_sizes
    likelihood.enable_simulation()
    out = np.zeros((count, len(sizes), model.family.n_categories))
    simulate_rows(likelihood, theta, stream_key(seed), first, design.cell_of_row, sizes, design.cell_totals(sizes), out)
    return out
