"""The score statistic for giving each threshold of an ordinal model its own slopes."""

import math

import numpy as np

from rarefit._kernels.mixed import Mixed, spread_of, tau_of
from rarefit._kernels.newton import Signal
from rarefit._types import Floats, Indices
from rarefit.models.chances import chances, level_scores
from rarefit.models.model import Restriction
from rarefit.models.ordinal import OrdinalModel

LARGEST_SCORED_TAU = 10.0  # Scores vanish as tau diverges, so a larger estimate is held here.
_NO_INFORMATION = 1e-5  # Separation leaves less than this; the design's columns have unit variance.
_BLOCK = 1 << 17
_THINNING = 2  # The kernel's grids are fine enough for quantiles, which is more than a mean needs.


class SlopeScores:
    """Fits outcomes on one unpenalized model's design, always from ``start``. For one thread."""

    def __init__(self, model: OrdinalModel, start: Floats, signal: Signal) -> None:
        self.model, self.start, design = model, start, model.design
        self.likelihood = model.likelihoods()[1]
        self.search = model.search(self.likelihood, thorough=not model.has_groups)
        self.search.solver.signal = signal
        if model.has_groups:
            self.mixed = Mixed(model.new_family(), model.unit_information)
            cap = Restriction(np.zeros((0, len(start))), np.zeros(0), spread_of(LARGEST_SCORED_TAU, self.mixed.knee))
            self.capped = model.search(self.likelihood, cap, thorough=False)
        rows = design.row_of_cell()
        self.x = np.vstack([np.ones(len(rows)), design.columns[:, rows]])
        self.offset = np.zeros(len(rows)) if design.offset is None else design.offset[rows]
        self.cluster = design.cluster_of_cell()
        p = len(design.columns)
        columns = np.linalg.inv(model.basis[-p:, -p:])
        # What each test frees, as orthonormal combinations of the design's columns.
        self.tested = [np.eye(p), *(np.linalg.qr(columns[:, list(term)])[0] for term in model.data.terms.values())]
        self._directions: dict[bytes, tuple[Floats, list[slice]]] = {}

    def statistics(self, outcome: Floats) -> Floats:
        """A row of statistic and degrees of freedom for all the slopes, then for each term; NaN if the fit fails."""
        counts = outcome.reshape(len(self.cluster), -1).T
        present = np.flatnonzero(counts.any(axis=1))
        if len(present) < 3:
            return np.zeros((len(self.tested), 2))
        self.likelihood.set_outcome(outcome)
        theta, value = self.search.run(self.start)
        tau = tau_of(theta[-1], self.likelihood.knee) if self.model.has_groups else 0.0
        if tau > LARGEST_SCORED_TAU:
            (theta, value), tau = self.capped.run(self.start), LARGEST_SCORED_TAU
        if math.isnan(value):
            return np.full((len(self.tested), 2), np.nan)
        if tau:
            self.mixed.set_outcome(outcome)
        # Empty levels are left out with their thresholds, but the adjacent family keeps its spacing.
        thresholds, steps = theta[present[:-1]], np.ones(len(present) - 1)
        if self.model.family == "adjacent":
            thresholds, steps = np.add.reduceat(theta[: present[-1]], present[:-1]), np.diff(present).astype(float)
        eta = theta[len(counts) - 1 : self.model.basis.shape[1]] @ self.x[1:] + self.offset
        cuts = thresholds[:, None] - np.outer(steps, eta)
        return self._efficient(*self._derivatives(counts[present], cuts, steps, theta, tau), steps)

    def _derivatives(
        self, counts: Floats, cuts: Floats, steps: Floats, theta: Floats, tau: float
    ) -> tuple[Floats, Floats]:
        """The score and information of a coefficient for each cut and column, the constant one included.

        With groups the score is exact. The information is the posterior mean of the expected one given b, less what
        estimating each b takes from it, which cannot be indefinite as the observed information can.
        """
        (m, n), size = cuts.shape, len(cuts) * len(self.x)
        b, weights, first, lengths = self._posteriors(theta) if tau else (None, None, None, np.ones(n, np.intp))
        score, by_pair = np.zeros((m, len(self.x))), np.zeros((m, m, len(self.x), len(self.x)))
        with_b = np.zeros((self.cluster[-1] + 1, m, len(self.x)))
        block = max(_BLOCK // (m * m * max(int(lengths.mean()), len(self.x))), 1)
        for start in range(0, n, block):
            part = slice(start, start + block)
            x, at, seen = self.x[:, part], cuts[:, part], counts[:, part]
            if b is not None and weights is not None and first is not None:
                sizes = lengths[part]
                edges = sizes.cumsum() - sizes
                node = np.repeat(first[part] - edges, sizes) + np.arange(sizes.sum())
                at = at.repeat(sizes, axis=1) - np.outer(steps, b[node])
                seen = seen.repeat(sizes, axis=1) * weights[node]
            probabilities = chances(self.model.family, self.model.link, at)
            scores = level_scores(self.model.family, self.model.link, at, probabilities)
            residuals = np.einsum("kn,kjn->jn", seen, scores)
            variances = np.einsum("kin,kjn->ijn", scores * (probabilities * seen.sum(axis=0))[:, None], scores)
            if tau:
                residuals, variances = np.add.reduceat(residuals, edges, -1), np.add.reduceat(variances, edges, -1)
                np.add.at(with_b, self.cluster[part], (steps @ variances).T[:, :, None] * x.T[:, None])
            score += residuals @ x.T
            by_pair += (variances[:, :, None] * x) @ x.T
        information = by_pair.swapaxes(1, 2).reshape(size, size)
        if tau:
            flat = with_b.reshape(-1, size)
            information -= flat.T / (with_b[:, :, 0] @ steps + tau**-2) @ flat
        return score.ravel(), information

    def _posteriors(self, theta: Floats) -> tuple[Floats, Floats, Indices, Indices]:
        """All clusters' nodes and weights end to end, and each cell's first node and number of them."""
        nodes, masses, _ = self.mixed.posteriors(theta)
        lengths = np.fromiter(map(len, nodes), np.intp) // _THINNING
        first, weights = lengths.cumsum() - lengths, np.concatenate(masses)[::_THINNING]
        weights = weights / np.add.reduceat(weights, first).repeat(lengths)
        return np.concatenate(nodes)[::_THINNING], weights, first[self.cluster], lengths[self.cluster]

    def _efficient(self, score: Floats, information: Floats, steps: Floats) -> Floats:
        """Each test's statistic and rank, after allowing for the thresholds and the common slopes."""
        if steps.tobytes() not in self._directions:
            axes, across = np.eye(len(self.x)), np.linalg.qr(steps[:, None], mode="complete")[0]
            parts = [np.hstack([np.kron(np.eye(len(steps)), axes[:, :1]), np.kron(across[:, :1], axes[:, 1:])])]
            parts += [np.kron(across[:, 1:], axes[:, 1:] @ tested) for tested in self.tested]
            ends = np.cumsum([part.shape[1] for part in parts]).tolist()
            self._directions[steps.tobytes()] = np.hstack(parts), list(map(slice, [0, *ends], ends))
        directions, (fitted, *tests) = self._directions[steps.tobytes()]
        score, information = score @ directions, directions.T @ information @ directions
        whitener = _whitener(information[fitted, fitted])
        shared = information[:, fitted] @ whitener
        score, information = score - shared @ (score[fitted] @ whitener), information - shared @ shared.T
        roots = [score[test] @ _whitener(information[test, test]) for test in tests]
        return np.array([(root @ root, len(root)) for root in roots])


def _whitener(information: Floats) -> Floats:
    sizes, directions = np.linalg.eigh(information)
    informative = sizes > max(_NO_INFORMATION, 1e-12 * sizes[-1])
    return np.asarray(directions[:, informative] / np.sqrt(sizes[informative]))
