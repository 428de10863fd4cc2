"""Simulate from a fit and refit: the Python side of the replicate loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.newton import Newton, Signal
from rarefit._kernels.replicates import Cache, Replicator, simulate_rows
from rarefit._kernels.search import Search
from rarefit._lazy import cached_property
from rarefit._types import Floats
from rarefit.common.seeds import Rng, read_count, read_seed, stream_key
from rarefit.inference.asymptotic import restriction_of
from rarefit.inference.hypothesis import Hypothesis
from rarefit.models.estimate import Estimate
from rarefit.models.model import Model, Restriction

MAX_SIMULATED_VALUES = 10**9

Block = tuple[Floats, Floats, NDArray[np.uint8]]


@dataclass(frozen=True, eq=False)
class ReplicateJob:
    """Likelihood-ratio statistics of data simulated at ``theta``; replicate i uses stream i of the seed."""

    model: Model
    restriction: Restriction
    theta: Floats
    seed: int
    double: bool
    expected: int
    separated: bool

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.model.likelihoods()[1], self.expected)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    def start(self, signal: Signal) -> Callable[[int, int], Block]:
        replicator = self.replicator(signal)
        return lambda first, count: replicator.run(self.theta, first, count, self.double)

    def replicator(self, signal: Signal) -> Replicator:
        model = self.model
        plain, likelihood = model.likelihoods()
        likelihood.enable_simulation()
        full = model.search(likelihood, thorough=False)
        full.solver.signal = signal
        return Replicator(
            model.search(likelihood, self.restriction, thorough=False),
            full,
            Search(Newton(plain, False)),
            self.theta,
            model.plain_start(),
            self.separated or bool(model.penalty),
            self._cache,
            stream_key(self.seed),
        )


def simulate(estimate: Estimate, null: Hypothesis | None, n_simulations: int, rng: Rng) -> NDArray[Any]:
    n_simulations, seed = read_count(n_simulations, "n_simulations", MAX_SIMULATED_VALUES), read_seed(rng)
    theta = estimate.theta if null is None else estimate.refit(restriction_of(estimate, null))[0]
    model = estimate.model
    n = len(model.data.y)
    if n_simulations * n * model.n_categories > MAX_SIMULATED_VALUES:
        raise ValueError(
            f"{n_simulations:,} simulations of {n:,} rows are more than {MAX_SIMULATED_VALUES:,} values. "
            "Simulate in batches, with a different rng for each."
        )
    return model.report_outcomes(draw_counts(model, theta, seed, 0, n_simulations))


def draw_counts(model: Model, theta: Floats, seed: int, first: int, count: int) -> Floats:
    """The data of consecutive replicates, by row and category."""
    likelihood, design, sizes = model.likelihoods()[1], model.design, model.row_sizes
    likelihood.enable_simulation()
    out = np.zeros((count, len(sizes), model.n_categories))
    simulate_rows(likelihood, theta, stream_key(seed), first, design.cell_of_row, sizes, design.cell_totals(sizes), out)
    return out
