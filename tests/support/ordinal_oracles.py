"""Slow reference answers for ordinal models, which share no code with the package.

Parameters are the user's: a threshold between each pair of declared levels, and then the slopes.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special

import rarefit as rf
from oracles import LEGENDRE_NODES, LEGENDRE_WEIGHTS, NEGLIGIBLE, Maximum

MODELS = [
    *((family, link) for family in ("cumulative", "continuation") for link in ("logit", "probit", "cloglog")),
    ("adjacent", "logit"),
]


@dataclass(frozen=True)
class Ratings:
    """The arguments of `rf.ordinal`, with levels 0 to ``n_levels - 1``."""

    y: np.ndarray
    X: np.ndarray
    n_levels: int
    family: str = "cumulative"
    link: str = "logit"
    groups: np.ndarray | None = None
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    def fit(self, **options):
        arguments = dict(vars(self))
        return rf.ordinal(levels=list(range(arguments.pop("n_levels"))), **arguments, **options)

    def replace(self, **changes):
        return replace(self, **changes)

    def take(self, rows):
        return self.replace(**{name: value[rows] for name, value in vars(self).items() if np.ndim(value)})

    def without_levels(self, levels):
        kept = np.setdiff1d(np.arange(self.n_levels), levels)
        return self.replace(y=np.searchsorted(kept, self.y), n_levels=len(kept))

    @property
    def row_weights(self):
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def counts(self):
        return np.bincount(self.y, self.row_weights, self.n_levels)

    def split(self, params):
        """Return the thresholds and each row's linear predictor."""
        m = self.n_levels - 1
        return params[:m], self.X @ params[m:] + (0 if self.offset is None else self.offset)


def _log_tails(link, x):
    """Return the logs of the link's distribution function, its complement and its density."""
    if link == "logit":
        below = special.log_expit(x)
        above = special.log_expit(-x)
        return below, above, below + above
    if link == "probit":
        return special.log_ndtr(x), special.log_ndtr(-x), -(x * x + np.log(2 * np.pi)) / 2
    # Past 30 the chance is nil, and a linear hazard keeps its log finite and concave.
    hazard = np.exp(np.minimum(x, 30)) * np.maximum(x - 29, 1)
    return np.where(x < -40, x, np.log(-np.expm1(-hazard))), -hazard, x - hazard


@np.errstate(all="ignore")
def _observe(data, thresholds, eta, y):
    """Return log P(Y = y), and on a new last axis its slopes in the thresholds. The last axis of eta runs over y."""
    k, y = np.arange(len(thresholds)), y[:, None]
    if data.family == "cumulative":
        cuts = np.r_[-np.inf, thresholds, np.inf]
        lower, upper = cuts[y] - eta[..., None], cuts[y + 1] - eta[..., None]
        (below_l, above_l, density_l), (below_u, above_u, density_u) = (
            _log_tails(data.link, x) for x in (lower, upper)
        )
        larger, smaller = np.where(lower > 0, (above_l, above_u), (below_u, below_l))
        log_p = larger + np.log(-np.expm1(np.minimum(smaller - larger, 0)))
        slopes = np.where(k == y, np.exp(density_u - log_p), 0) - np.where(k == y - 1, np.exp(density_l - log_p), 0)
        return log_p[..., 0], slopes
    x = thresholds - eta[..., None]
    if data.family == "continuation":
        below, above, density = _log_tails(data.link, x)
        terms = np.where(k == y, below, above)
        return np.where(k <= y, terms, 0).sum(-1), np.where(k <= y, np.exp(density - terms), 0) * (1 - 2 * (k < y))
    heights = -x @ np.tri(len(k) + 1, len(k), -1).T
    heights -= heights.max(-1, keepdims=True)
    totals = np.exp(heights).cumsum(-1)
    log_p = heights[..., np.arange(len(y)), y[:, 0]] - np.log(totals[..., -1])
    return log_p, (y <= k) - totals[..., :-1] / totals[..., -1:]


def probabilities(data, params, effect=0.0):
    """Return each row's chance of each level, given a random intercept."""
    thresholds, eta = data.split(params)
    return np.exp([_observe(data, thresholds, eta + effect, np.full(len(eta), k))[0] for k in range(data.n_levels)]).T


def _dense_rule(cluster, thresholds, eta, tau):
    """Return standard normal effects that cover the integrand's support, and log weights that include their density."""
    if tau == 0:
        return np.zeros(1), np.zeros(1)
    # The integrand is log-concave, so the grid points on either side of its visible part bracket all of it.
    low, high = -40.0, 40.0
    for _ in range(20):
        z = np.linspace(low, high, 41)
        heights = _observe(cluster, thresholds, eta + tau * z[:, None], cluster.y)[0] @ cluster.row_weights - z * z / 2
        first, last = np.flatnonzero(~(heights < heights.max() - NEGLIGIBLE))[[0, -1]]
        low, high = z[max(first - 1, 0)], z[min(last + 1, 40)]
        if last - first > 8:
            break
    if cluster.family == "adjacent":  # Any two levels, neighbours or not, may be the likeliest where they cross.
        sums, (i, j) = np.r_[0, thresholds.cumsum()], np.triu_indices(cluster.n_levels, 1)
        thresholds = (sums[j] - sums[i]) / (j - i)
    width = 1.0 if cluster.family == "adjacent" else 2.0
    bends = np.unique(np.round((thresholds - eta[:, None]) / width))[:, None] + np.arange(-30 / width, 31 / width)
    edges = np.unique(np.r_[np.linspace(low, high, 7), (width * bends.ravel() / tau).clip(low, high)])
    half = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + half * (1 + LEGENDRE_NODES)).ravel()
    return z, np.log(half * LEGENDRE_WEIGHTS).ravel() - (z * z + np.log(2 * np.pi)) / 2


def _clusters(data):
    data = data.take(data.row_weights > 0)
    return [data] if data.groups is None else [data.take(data.groups == label) for label in np.unique(data.groups)]


@np.errstate(all="ignore")
def _evaluate(clusters, params, tau):
    """Return the log-likelihood and its gradient in the parameters and then tau."""
    value, gradient = 0.0, 0.0
    for cluster in clusters:
        thresholds, eta = cluster.split(params)
        z, log_weights = _dense_rule(cluster, thresholds, eta, tau)
        log_p, slopes = _observe(cluster, thresholds, eta + tau * z[:, None], cluster.y)
        terms = log_p @ cluster.row_weights + log_weights
        total = terms.max() + np.log(np.exp(terms - terms.max()).sum())
        live = terms > total - NEGLIGIBLE
        slopes = slopes[live] * np.outer(np.exp(terms[live] - total), cluster.row_weights)[..., None]
        in_eta = -slopes.sum(-1)
        value += total
        gradient += np.r_[slopes.sum((0, 1)), in_eta.sum(0) @ cluster.X, in_eta.sum(1) @ z[live]]
    return value, gradient


def loglik(data, params, tau=0.0):
    """Return the log-likelihood, by composite Gauss-Legendre integration if tau is positive."""
    return _evaluate(_clusters(data), np.asarray(params, float), tau or 0.0)[0]


def covariance(data, params, tau=0.0):
    """Return the parameters' block of the inverse observed information. A tau of 0 counts as known."""
    clusters, point, step = _clusters(data), np.r_[params, tau or 0.0], 1e-5
    size = len(params) + bool(tau)

    def gradient(at):
        return _evaluate(clusters, at[:-1], at[-1])[1][:size]

    information = [gradient(point - move) - gradient(point + move) for move in step * np.eye(size, len(point))]
    return np.linalg.inv(np.array(information) / (2 * step))[: len(params), : len(params)]


def _maximize(data, objective, params, tau, pinned, steps, *, has_gradient):
    """Climb by SLSQP. Cumulative thresholds are kept in order by working with the gaps between them."""
    m, scale = data.n_levels - 1, np.hypot(1, tau)
    basis = scale * np.eye(len(params) + 1)
    bounds = [(None, None)] * len(params) + [(0, 0 if data.groups is None else None)]
    if data.family == "cumulative":
        basis[:m, :m] = scale * np.tri(m)
        bounds[1:m] = [(1e-8 if count else 0, None) for count in data.counts[1:-1]]
    constraints = [optimize.LinearConstraint(basis[[j]], value, value) for j, value in (pinned or {}).items()]

    def loss(free):
        point = basis @ free
        result = objective(point[:-1], point[-1])
        return (-result[0], -result[1] @ basis) if has_gradient else -result

    found = optimize.minimize(
        loss,
        np.linalg.solve(basis, np.r_[params, tau]),
        jac=has_gradient or "3-point",
        method="SLSQP",
        bounds=bounds,
        constraints=constraints,
        options={"ftol": 1e-11, "maxiter": steps},
    )
    point = basis @ found.x
    return Maximum(-found.fun, point[:-1], point[-1])


def climb(data, params, tau=0.0, pinned=None, steps=500):
    """Return the local maximum uphill of a point. `pinned` maps positions in the parameters to fixed values."""
    clusters = _clusters(data)
    return _maximize(data, lambda *at: _evaluate(clusters, *at), params, tau or 0.0, pinned, steps, has_gradient=True)


def _neutral_start(data):
    return np.r_[np.linspace(-1, 1, data.n_levels - 1), np.zeros(data.X.shape[1])]


def maximum(data, pinned=None):
    """Return the maximum found from a neutral start; under separation, a point within rounding of the supremum."""
    return climb(data, _neutral_start(data), float(data.groups is not None), pinned)


def firth_objective(data, params):
    """Return l + log det(expected information) / 2. Remove a cumulative model's empty interior levels first."""
    thresholds, eta = data.split(params)
    information = 0.0
    for level in range(data.n_levels):
        log_p, slopes = _observe(data, thresholds, eta, np.full(len(eta), level))
        scores = np.c_[slopes, -slopes.sum(1, keepdims=True) * data.X]
        scores[log_p < -700] = 0
        information += scores.T * (data.row_weights * np.exp(log_p)) @ scores
    return loglik(data, params) + np.linalg.slogdet(information)[1] / 2


def firth_maximum(data, pinned=None):
    """Return the penalized maximum found from a neutral start."""
    start = _neutral_start(data)
    return _maximize(data, lambda at, _: firth_objective(data, at), start, 0.0, pinned, 500, has_gradient=False)


def draw(rng, data, params, tau=0.0):
    """Return the data with a new outcome from the model."""
    effect = 0.0 if data.groups is None else rng.normal(0, tau, data.groups.max() + 1)[data.groups]
    below = probabilities(data, np.asarray(params, float), effect).cumsum(axis=1)[:, :-1]
    return data.replace(y=(rng.random((len(below), 1)) > below).sum(axis=1))


def sparse_set(seed):
    """A small set with 3 to 8 levels and tau from 0 to 5, often with empty levels or separation.

    Seeds cycle through the families and links, and one in four has no groups.
    """
    rng = np.random.default_rng(seed)
    n_levels, n_clusters = int(rng.integers(3, 9)), rng.integers(4, 11)
    groups = np.arange(n_clusters).repeat(rng.integers(2, 7, n_clusters))
    n = len(groups)
    tau = 0.0 if rng.random() < 0.15 else rng.uniform(0, 5)
    while True:
        X = np.c_[groups % 2, rng.permutation(n) < 3, rng.normal(size=n)][:, rng.permutation(3)[: rng.integers(1, 4)]]
        data = Ratings(np.zeros(n, int), X, n_levels, *MODELS[seed % 7], None if seed % 4 == 3 else groups)
        thresholds = np.sort(rng.normal(rng.uniform(-1, 2), 2, n_levels - 1))
        y = draw(rng, data, np.r_[thresholds, rng.normal(0, rng.choice([0.7, 3]), X.shape[1])], tau).y
        if rng.random() < 0.3:
            emptied = rng.integers(n_levels)
            y[y == emptied] = abs(emptied - 1)
        if np.ptp(y) > 0 and np.linalg.matrix_rank(np.c_[np.ones(n), X]) > X.shape[1]:
            return data.replace(y=y)
