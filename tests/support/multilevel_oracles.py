"""Reference answers for random slopes and nested intercepts, on dense grids that share no code with the package.

Parameters are the user's: the intercept or the thresholds, and then the slopes. A cluster's effects are ``factor @ z``
for a standard normal z, and ``inner`` holds the standard deviations of the intercepts nested in it.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

import rarefit as rf
from ordinal_oracles import MODELS, _observe

LARGEST_LOADING = 12  # Bounds the search, for variables scaled to at most 1 in size.
LARGEST_COEFFICIENT = 80  # Stands for infinity under separation, even beside the largest loading.
MOST_NODES = 2e6  # For one row; a fit that needs more is not checked.
BLOCK = 30_000  # Rows times nodes worked on at once.


class Grid(NamedTuple):
    radius: float
    step: float  # In standard deviations of the narrowest posterior; the error is about exp(-2 (pi / step)^2).
    most_nodes: float
    table_step: float  # Between the linear predictors at which ordinal chances are worked out.


COARSE, MEDIUM, FINE = Grid(4.5, 1.8, 700, 1 / 8), Grid(6, 1.4, 6000, 1 / 16), Grid(8.5, 1, math.inf, 1 / 64)


class Maximum(NamedTuple):
    loglik: float
    params: np.ndarray
    factor: np.ndarray
    inner: np.ndarray


@dataclass(frozen=True)
class Multilevel:
    """Columns, and a model of ``y`` in them. Ordinal levels run from 0, and none is empty."""

    columns: dict
    fixed: tuple  # The predictors' names.
    varying: tuple = ("1",)  # The terms that vary between the outermost clusters; "1" is the intercept.
    groups: tuple = ("g",)  # Outermost first. Each inner one has an intercept.
    correlated: bool = True
    family: str | None = None  # None for a binary outcome, which may have a column of trials.
    link: str = "logit"

    @property
    def formula(self):
        terms = self.varying if "1" in self.varying else ("0", *self.varying)
        outer = f"({' + '.join(terms)} {'|' if self.correlated else '||'} {self.groups[0]})"
        inner = [f"(1 | {':'.join(self.groups[: k + 1])})" for k in range(1, len(self.groups))]
        return "y ~ " + " + ".join([*self.fixed, outer, *inner])

    def fit(self, **options):
        if self.family is None:
            return rf.formula.logistic(self.formula, self.columns, trials=self.columns.get("trials"), **options)
        return rf.formula.ordinal(
            self.formula,
            self.columns,
            levels=range(self.rows.n_cuts + 1),
            family=self.family,
            link=self.link,
            **options,
        )

    def loglik_at(self, fit):
        """Return the log-likelihood at a fit's estimate, or NaN if that is infinite or beyond the grid."""
        params, q = np.asarray(fit.params, float), len(self.varying)
        sd, corr = np.array(list(fit.sd.values()), float), np.eye(q)
        if not np.isfinite(np.r_[params, sd]).all():
            return math.nan
        for i, j in itertools.combinations(range(q), 2) if self.correlated else ():
            first, second = ("Intercept" if self.varying[k] == "1" else self.varying[k] for k in (i, j))
            corr[i, j] = corr[j, i] = np.nan_to_num(fit.corr[f"cor({first}, {second} | {self.groups[0]})"])
        values, vectors = np.linalg.eigh(corr * np.outer(sd[:q], sd[:q]))
        factor = vectors * np.sqrt(np.where(values > 1e-15 * values.max(), values, 0))
        if math.prod(2 * FINE.radius * _sharpness(self, factor, sd[q:]) + 1) > MOST_NODES:
            return math.nan
        return loglik(self, params, factor, sd[q:])

    @cached_property
    def rows(self):
        return _Rows(self)


class _Rows:
    """The data in order of cluster. ``units[k]`` numbers each row's unit at depth k, and ``starts[k]`` finds them."""

    def __init__(self, data):
        labels = np.transpose([np.unique(data.columns[name], return_inverse=True)[1] for name in data.groups])
        order, ones = np.lexsort(labels.T[::-1]), np.ones(len(labels))
        columns = {"1": ones, "trials": ones, **data.columns}

        def matrix(*names):
            return np.array([columns[name] for name in names], float).reshape(-1, len(ones)).T[order]

        self.y, self.trials = matrix("y", "trials").T
        self.X, self.Z = matrix(*["1"] * (data.family is None), *data.fixed), matrix(*data.varying)
        self.n_cuts = 0 if data.family is None else int(self.y.max())
        is_new = np.logical_or.accumulate(np.diff(labels[order], axis=0, prepend=-1) != 0, axis=1).T
        self.units, self.starts = is_new.cumsum(axis=1) - 1, [np.flatnonzero(each) for each in is_new]
        self.constant = 0.0 if self.n_cuts else np.log(special.binom(self.trials, self.y)).sum()
        # About the most that one row's log-likelihood bends in its linear predictor.
        bend = {None: 1, "cumulative": 2, "continuation": self.n_cuts, "adjacent": self.n_cuts**2}[data.family]
        self.curvature = self.trials * bend * (0.25 if data.link == "logit" else 0.75)


def _sharpness(data, factor, inner):
    """Return the nodes needed to a unit of each z, or 0 where nothing depends on it."""
    rows = data.rows
    loadings = [(0, column) for column in (rows.Z @ factor).T] + list(enumerate(inner, 1))
    # The integrand has poles, or blows up, at a distance from the real line that shrinks with the largest loading.
    poles = 6 if data.link == "cloglog" else 1.5
    bends = np.array(
        [np.add.reduceat(rows.curvature * a**2, rows.starts[k]).max() + poles * np.max(a**2) for k, a in loadings]
    )
    return np.sqrt(1 + bends) * (bends > 0)


def _rules(data, factor, inner, grid):
    """Return the nodes and log weights of the trapezoid rule at each depth."""
    halves = grid.radius * _sharpness(data, factor, inner) / grid.step
    while math.prod(2 * halves + 1) > grid.most_nodes and halves.max() > grid.radius:
        halves = np.minimum(halves, 0.9 * halves.max())
    axes = [np.arange(-n, n + 1) * grid.radius / max(n, 1) for n in np.ceil(halves)]
    outer = np.stack(np.meshgrid(*axes[: len(factor)]), axis=-1).reshape(-1, len(factor))
    nodes = [outer[np.vecdot(outer, outer) <= grid.radius**2], *(axis[:, None] for axis in axes[len(factor) :])]
    return [(z, -np.vecdot(z, z) / 2 - np.log(np.exp(-np.vecdot(z, z) / 2).sum())) for z in nodes]


def _binary_terms(rows):
    def terms(eta, block):
        y, trials = rows.y[block, None], rows.trials[block, None]
        softplus = np.maximum(eta, 0) + np.log1p(np.exp(-np.abs(eta)))
        return y * eta - trials * softplus, lambda weights: (weights * (y - trials * np.exp(eta - softplus)), 0)

    return terms


def _ordinal_terms(data, thresholds, low, high, step):
    """Like `_binary_terms`: return log chances, and a function of posterior weights that gives the scores.

    Log chances are cubic between the points of a table, which on the fine grid is within 1e-9.
    """
    etas, levels = step * np.arange(low // step - 1, high // step + 3), np.arange(len(thresholds) + 1)
    log_p, slopes = _observe(data, thresholds, np.repeat(etas[:, None], len(levels), axis=1), levels)
    log_p, slopes = log_p.T.ravel(), slopes.swapaxes(0, 1).reshape(-1, len(thresholds))
    lost = ~(log_p > -700) | ~np.isfinite(slopes).all(axis=1)
    log_p[lost], slopes[lost] = -700, 0
    tangent, rise = -step * slopes.sum(axis=1), np.diff(log_p)
    cubic = tangent[:-1] + tangent[1:] - 2 * rise
    square = rise - tangent[:-1] - cubic

    def terms(eta, block):
        place = (eta - etas[0]) / step
        cell = place.astype(np.intp)
        t = place - cell
        cell += len(etas) * data.rows.y[block, None].astype(np.intp)
        linear, second, third = tangent[cell], square[cell], cubic[cell] * t

        def scores(weights):
            mass, above = (np.bincount(cell.ravel(), w.ravel(), len(log_p)) for w in (weights, weights * t))
            in_eta = weights * (linear + t * (2 * second + 3 * third)) / step
            in_cuts = (mass - above + np.roll(above, 1)) @ slopes
            # Moving every threshold is moving eta back, which removes most of the error of interpolating the slopes.
            return in_eta, in_cuts - (in_cuts.sum() + in_eta.sum()) / len(in_cuts)

        return log_p[cell] + t * (linear + t * (second + third)), scores

    return terms


def evaluate(data, params, factor, inner=(), grid=FINE):
    """Return the log-likelihood, and its gradient in the parameters, the factor's entries by row, and ``inner``."""
    rows, params, factor = data.rows, np.asarray(params, float), np.atleast_2d(factor)
    rules = _rules(data, factor, inner, grid)
    fixed, loadings = rows.X @ params[rows.n_cuts :], rows.Z @ factor
    # Every combination of the rules' nodes, the innermost changing fastest.
    shape = [len(z) for z, _ in rules]
    nodes = np.hstack([z[i.ravel()] for (z, _), i in zip(rules, np.indices(shape), strict=True)])
    loadings = np.c_[loadings, np.tile(inner, (len(fixed), 1))]
    if rows.n_cuts:
        reach = grid.radius * np.abs(loadings).sum(axis=1)
        terms = _ordinal_terms(data, params[: rows.n_cuts], min(fixed - reach), max(fixed + reach), grid.table_step)
    else:
        terms = _binary_terms(rows)

    value, in_cuts, in_fixed, in_loadings = rows.constant, np.zeros(rows.n_cuts), 0 * fixed, 0 * loadings
    firsts = rows.starts[0][np.unique(rows.starts[0] * len(nodes) // BLOCK, return_index=True)[1]]
    for block in map(slice, firsts, [*firsts[1:], None]):
        heights, scores = terms(fixed[block, None] + loadings[block] @ nodes.T, block)
        members, posteriors = np.arange(len(heights)), []
        for units, (_, log_weights) in zip(rows.units[::-1, block], rules[::-1], strict=True):
            parents = units[members] - units[0]
            starts = np.searchsorted(parents, np.arange(parents[-1] + 1))
            heights = np.add.reduceat(heights, starts).reshape(len(starts), -1, len(log_weights)) + log_weights
            peak = heights.max(axis=-1, keepdims=True)
            posterior = np.exp(np.maximum(heights - peak, -200))
            total = posterior.sum(axis=-1, keepdims=True)
            heights, members = (peak + np.log(total))[..., 0], members[starts]
            posteriors.append((posterior / total, parents))
        value += heights.sum()
        weights = np.ones_like(heights)
        for posterior, parents in posteriors[::-1]:
            weights = (weights[..., None] * posterior).reshape(len(posterior), -1)[parents]
        in_eta, in_block_cuts = scores(weights)
        in_cuts += in_block_cuts
        in_fixed[block], in_loadings[block] = in_eta.sum(axis=1), in_eta @ nodes
    in_factor, in_inner = rows.Z.T @ in_loadings[:, : len(factor)], in_loadings[:, len(factor) :].sum(axis=0)
    return value, np.concatenate([in_cuts, in_fixed @ rows.X, in_factor.ravel(), in_inner])


def loglik(data, params, factor, inner=()):
    return float(evaluate(data, params, factor, inner)[0])


def climb(data, params, factor, inner, grid, steps=60):
    """Return the maximum on a grid uphill of a point. A column of the factor or an inner SD that is 0 stays so."""
    rows, q, p = data.rows, len(factor), len(params)
    scales = [
        np.ones(rows.n_cuts),
        np.abs(rows.X).max(axis=0),
        np.abs(rows.Z).max(axis=0).repeat(q),
        np.ones(len(inner)),
    ]
    basis = np.diag(1 / np.concatenate(scales))
    high = np.r_[np.full(p, LARGEST_COEFFICIENT), np.full(q * q + len(inner), LARGEST_LOADING)] * 1.0
    low = -high
    if data.family == "cumulative":  # The gaps keep the thresholds in order.
        basis[: rows.n_cuts, : rows.n_cuts], low[1 : rows.n_cuts] = np.tri(rows.n_cuts), 1e-3
    shape = np.tri(q) if data.correlated else np.eye(q)
    free = np.r_[np.ones(p), (shape * factor.any(axis=0)).ravel(), inner] != 0
    start = np.linalg.solve(basis, np.r_[params, factor.ravel(), inner])[free]

    def split(x):
        point = basis[:, free] @ x
        return point[:p], point[p : p + q * q].reshape(q, q), point[p + q * q :]

    def loss(x):
        value, gradient = evaluate(data, *split(x), grid)
        return -value, -gradient @ basis[:, free]

    options = {"maxfun": steps, "maxls": 8, "maxcor": 25, "ftol": 1e-7 if grid is COARSE else 1e-10, "gtol": 1e-4}
    bounds = optimize.Bounds(low[free], high[free])
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return Maximum(-found.fun, *split(found.x))


def _faces(data):
    """Yield, smallest first, which columns of the factor and which inner SDs are not 0."""
    q = len(data.varying)
    for face in sorted(itertools.product([1, 0], repeat=q + len(data.groups) - 1), key=sum):
        # The first r columns reach every covariance of rank r, those with a variance of 0 included.
        if any(face) and not (data.correlated and (np.diff(face[:q]) > 0).any()):
            yield np.array(face[:q]), np.array(face[q:])


def maximum(data):
    """Return the best point found from starts on every face. Its log-likelihood is the fine grid's."""
    rows, q = data.rows, len(data.varying)
    unit = np.diag(1 / np.abs(rows.Z).max(axis=0))
    neutral = np.r_[np.arange(rows.n_cuts), np.zeros(rows.X.shape[1])]
    found = [plain := climb(data, neutral, 0 * unit, np.zeros(len(data.groups) - 1), MEDIUM, 200)]
    for columns, inner in _faces(data):
        factors, sizes = [unit * columns], (1, 5) if columns.sum() + inner.sum() == 1 else (1.5,)
        if data.correlated and columns.sum() == 1 and len(sizes) > 1:
            directions = [signs for signs in itertools.product([1, 0, -2], repeat=q) if signs > (0,) * q]
            factors = [unit @ np.outer(signs, columns) for signs in directions]
        starts = [(plain.params * np.hypot(1, size / 2), size * f, size * inner) for f in factors for size in sizes]
        if len(sizes) == 1:  # Also step off the best smaller face.
            best = max(found, key=lambda each: each.loglik)
            factor = np.where(best.factor.any(axis=0), best.factor, unit) * columns
            starts.append((best.params, factor, np.where(best.inner, best.inner, 1) * inner))
        found += [climb(data, *start, COARSE, 40) for start in starts]

    # The coarse grid can flatter a point, so the best of each rank is climbed again unless it is far behind.
    found.sort(key=lambda each: -each.loglik)
    confirmed, seen = [], []
    for each in found:
        rank = each.factor.any(axis=0).sum() + np.count_nonzero(each.inner)
        is_new = all(rank != other or abs(each.loglik - height) > 1e-3 for other, height in seen)
        if is_new and len(seen) < 4 and (not confirmed or each.loglik > max(c.loglik for c in confirmed) - 0.05):
            seen.append((rank, each.loglik))
            _, *point = climb(data, *each[1:], MEDIUM, 100 if rank < 2 else 25)
            confirmed.append(Maximum(loglik(data, *point), *point))
    return max(confirmed, key=lambda each: each.loglik)


KINDS = {
    "slope on 0/1": {"fixed": ("treat", "x"), "varying": ("1", "treat")},
    "slope on time": {"fixed": ("treat", "time"), "varying": ("1", "time")},
    "slope on x": {"fixed": ("treat", "x"), "varying": ("1", "x")},
    "uncorrelated": {"fixed": ("treat", "time"), "varying": ("1", "time"), "correlated": False},
    "slope only": {"fixed": ("treat", "x"), "varying": ("treat",)},
    "nested": {"fixed": ("treat", "x"), "groups": ("g", "h")},
}


def kind_of(seed):
    return list(KINDS)[seed % len(KINDS)]


def sparse_set(seed):
    """6 to 30 clusters of 2 to 12 rows, with 3 to 30 events, which for an ordinal outcome are its upper levels.

    Seeds cycle through the kinds. Every fourth cycle is ordinal, and a quarter of the others have trials.
    """
    rng, model, cycle = np.random.default_rng([15, seed]), KINDS[kind_of(seed)], seed // len(KINDS)
    family, link = MODELS[seed % len(MODELS)] if cycle % 4 == 3 else (None, "logit")
    has_trials = family is None and rng.random() < 0.25
    n_clusters, largest = rng.integers(6, 31), rng.integers(4, 7 if has_trials else 13)
    sizes = np.r_[largest, rng.integers(2 if rng.random() < 0.6 else largest, largest + 1, n_clusters - 1)]
    g, visit = np.arange(n_clusters).repeat(sizes), np.concatenate([np.arange(size) for size in sizes])
    by_cluster = "treat" not in model.get("varying", ()) and rng.random() < 0.6
    columns = {"g": g, "h": visit // rng.integers(2, largest // 2 + 1), "treat": (g if by_cluster else visit) % 2}
    columns |= {"time": visit * 1.0, "x": rng.normal(size=len(g)).round(2)}
    if has_trials:
        columns["trials"] = rng.integers(1, 9, len(g))
    rows = Multilevel(columns | {"y": 0 * g}, **model).rows
    trials, X, Z = rows.trials.astype(int), rows.X[:, 1:], rows.Z
    effects = rng.normal(size=(n_clusters, Z.shape[1])) * rng.choice([0, 0.5, 1, 2], Z.shape[1])
    effects[:, 1:] += rng.choice([-0.5, 0, 0.5]) * model.get("correlated", True) * effects[:, :1]
    eta = X / X.std(axis=0) @ rng.normal(0, 0.4, 2) + np.vecdot(Z / np.sqrt((Z**2).mean(axis=0)), effects[g])
    if len(rows.units) > 1:
        eta += rng.choice([0, 0.5, 1, 2]) * rng.normal(size=len(g))[rows.units[1]]
    latent = eta.repeat(trials) + rng.logistic(size=trials.sum())
    n_events = rng.integers(3, min(30, len(latent) // 3) + 1)
    ranks = (-latent).argsort().argsort()
    y = np.bincount(np.arange(len(g)).repeat(trials), ranks < n_events).astype(int)
    if family:
        y += (ranks[:, None] < rng.choice(np.arange(1, n_events), rng.integers(1, 3), replace=False)).sum(axis=1)
    return Multilevel(columns | {"y": y}, **model, family=family, link=link)
