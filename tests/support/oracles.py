"""Slow reference answers that share no code or method with the package.

Each takes a `datasets.Data`. A restriction is a pair ``(R, r)`` over the intercept and the slopes.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, special, stats

LEGENDRE_NODES, LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(16)
NEGLIGIBLE = 45.0  # An integrand this far below its peak, in logs, adds nothing in double precision.
TAU_GRID = np.r_[0, np.geomspace(0.1, 12.8, 15), 25, 60, 200, 1000]


class Maximum(NamedTuple):
    loglik: float
    params: np.ndarray  # At infinite tau, the limit of beta / tau.
    tau: float


class Separation(NamedTuple):
    kind: str
    signs: dict  # Index of each diverging coefficient to +1, -1, or 0 where either sign serves.
    predicted: np.ndarray  # True for the perfectly predicted rows.


class _Cluster(NamedTuple):
    X: np.ndarray
    offset: np.ndarray
    events: np.ndarray
    others: np.ndarray
    copies: int


def _clusters(data):
    """Split the data by cluster, listing identical clusters once."""
    table = np.c_[data.design, data.row_offset, data.events, data.non_events]
    groups = np.zeros(len(table)) if data.groups is None else data.groups
    copies = Counter(tuple(sorted(map(tuple, table[groups == label]))) for label in np.unique(groups))
    return [_Cluster(np.array(rows)[:, :-3], *np.array(rows)[:, -3:].T, count) for rows, count in copies.items()]


def _log_binomial_coefficients(data):
    # Through the probability at its mode, since differences of log-gammas cancel when there are many trials.
    y, n = data.y, data.row_trials
    p = y / np.maximum(n, 1)
    return data.row_weights @ (np.log(stats.binom.pmf(y, n, p)) - special.xlogy(y, p) - special.xlog1py(n - y, -p))


def _conditional_loglik(cluster, eta):
    return special.log_expit(eta) @ cluster.events + special.log_expit(-eta) @ cluster.others


def _dense_rule(cluster, eta, tau):
    """Return random intercepts, and log weights that include their normal density."""
    if tau == 0:
        return np.zeros(1), np.zeros(1)

    def height(z):
        return _conditional_loglik(cluster, eta + tau * z) - z * z / 2

    def slope(z):
        return (
            tau * (special.expit(-eta - tau * z) @ cluster.events - special.expit(eta + tau * z) @ cluster.others) - z
        )

    reach = tau * (cluster.events + cluster.others).sum() + 1
    mode = optimize.brentq(slope, -reach, reach, maxiter=500)
    floor = height(mode) - NEGLIGIBLE
    # The log integrand curves at least as fast as the normal's, so it reaches the floor within 10.
    low, high = (optimize.brentq(lambda z: height(z) - floor, mode, mode + side, rtol=1e-10) for side in (-10, 10))
    # Each row's logistic curve bends within about 40 logits of its midpoint: keep panels there 2 logits wide.
    bends = 2 * np.unique(np.round(-eta / 2)[:, None] + np.arange(-22, 23)) / tau
    edges = np.unique(np.r_[np.linspace(low, mode, 7), np.linspace(mode, high, 7), bends.clip(low, high)])
    half = np.diff(edges)[:, None] / 2
    z = (edges[:-1, None] + half * (1 + LEGENDRE_NODES)).ravel()
    return tau * z, np.log(half * LEGENDRE_WEIGHTS).ravel() - (z * z + np.log(2 * np.pi)) / 2


def _evaluate(clusters, beta, tau):
    """Return the log-likelihood without binomial coefficients, and its gradient and information in beta."""
    value, gradient, information = 0.0, 0.0, 0.0
    for cluster in clusters:
        X, fixed = cluster.X, cluster.X @ beta + cluster.offset
        effects, log_weights = _dense_rule(cluster, fixed, tau)
        eta = effects[:, None] + fixed
        terms = _conditional_loglik(cluster, eta) + log_weights
        mass = np.exp(terms - terms.max())
        posterior = mass / mass.sum()
        p, q = special.expit(eta), special.expit(-eta)
        scores = (cluster.events * q - cluster.others * p) @ X
        score = posterior @ scores
        variances = posterior @ (p * q) * (cluster.events + cluster.others)
        value += cluster.copies * (terms.max() + np.log(mass.sum()))
        gradient += cluster.copies * score
        information += cluster.copies * (X.T * variances @ X - (scores - score).T * posterior @ (scores - score))
    return value, gradient, information


def loglik(data, params, tau=0.0):
    """Return the log-likelihood by composite Gauss-Legendre integration over each integrand's whole support."""
    return _evaluate(_clusters(data), np.asarray(params, float), tau)[0] + _log_binomial_coefficients(data)


def covariance(data, params, tau=0.0):
    """Return the coefficients' block of the inverse information, differencing numerically in a positive tau."""
    clusters = _clusters(data)
    value, _, information = _evaluate(clusters, params, tau)
    if tau > 0:
        step = 1e-3 * tau
        up, down = _evaluate(clusters, params, tau + step), _evaluate(clusters, params, tau - step)
        cross = (up[1] - down[1]) / (2 * step)
        information = information - np.outer(cross, cross) * step**2 / (2 * value - up[0] - down[0])
    return np.linalg.inv(information)


def _affine_set(data, restriction):
    """Return a point and a basis of the coefficients that satisfy the restriction."""
    size = data.design.shape[1]
    if restriction is None:
        return np.zeros(size), np.eye(size)
    R, r = np.atleast_2d(restriction[0]).astype(float), np.atleast_1d(restriction[1])
    return np.linalg.pinv(R) @ r, linalg.null_space(R)


def _climb(clusters, beta, basis, tau):
    """Maximize over beta + span(basis), where the log-likelihood is concave, by damped Newton steps."""
    value, gradient, information = _evaluate(clusters, beta, tau)
    for _ in range(200):
        step = basis @ np.linalg.pinv(basis.T @ information @ basis, hermitian=True) @ basis.T @ gradient
        if gradient @ step < 1e-12:
            return value, beta
        step /= max(1.0, max(np.abs(cluster.X @ step).max() for cluster in clusters) / (5 * (1 + tau)))
        while (trial := _evaluate(clusters, beta + step, tau))[0] < value - 1e-9:
            step /= 2
        beta, (value, gradient, information) = beta + step, trial
    raise RuntimeError(f"the oracle did not converge at tau = {tau}")


def maximum_at(data, tau, restriction=None):
    """Return the maximum over the coefficients at one finite tau."""
    value, beta = _climb(_clusters(data), *_affine_set(data, restriction), tau)
    return Maximum(value + _log_binomial_coefficients(data), beta, tau)


def finite_maximum(data, restriction=None):
    """Return the best fit with tau up to 1000, by scanning tau and refining every peak."""
    clusters, (origin, basis) = _clusters(data), _affine_set(data, restriction)
    fits = {0.0: _climb(clusters, origin, basis, 0.0)}

    def profile(tau):
        nearest = min(fits, key=lambda known: abs(known - tau))
        growth = np.hypot(1.7, tau) / np.hypot(1.7, nearest)  # Keeps the marginal risks about the same.
        fits[tau] = _climb(clusters, origin + growth * (fits[nearest][1] - origin), basis, tau)
        return fits[tau][0]

    heights = []
    for tau in TAU_GRID:
        heights.append(profile(tau))
        if heights[-1] < max(heights) - 15:
            break
    for i in range(len(heights) - 1):
        left = max(i - 1, 0)
        if heights[i] >= max(heights[left], heights[i + 1]):
            bounds = TAU_GRID[left], TAU_GRID[i + 1]
            optimize.minimize_scalar(lambda tau: -profile(tau), bounds=bounds, options={"xatol": 1e-6})
    tau = max(fits, key=lambda tau: fits[tau][0] + 1e-10 * (tau == 0))
    return Maximum(fits[tau][0] + _log_binomial_coefficients(data), fits[tau][1], tau)


def infinite_tau_limit(data, restriction=None):
    """Return the supremum as tau grows without bound, which is -inf unless events rank first in every cluster.

    With gamma = beta / tau, a cluster contributes log(Phi(upper) - Phi(lower)), where upper is the least x'gamma of
    its events and lower the greatest of its non-events. Treating both as variables makes the problem smooth.
    """
    clusters, (_, basis) = _clusters(data), _affine_set(data, restriction)
    size, count = basis.shape[1], len(clusters)
    sides = [(c.X[c.events > 0] @ basis, c.X[c.others > 0] @ basis) for c in clusters]
    copies = np.array([cluster.copies for cluster in clusters])

    gaps = np.array([event - other for events, others in sides for event in events for other in others])
    start = np.zeros(size)
    if len(gaps):
        widest = optimize.linprog(
            np.r_[start, -1], A_ub=np.c_[-gaps, np.ones(len(gaps))], b_ub=np.zeros(len(gaps)), bounds=(-1, 1)
        )
        if -widest.fun < 1e-9:
            return Maximum(-np.inf, np.full(len(basis), np.nan), np.inf)
        start = widest.x[:-1] / np.abs(data.design @ basis @ widest.x[:-1]).max()

    has_event, has_other = np.array([[len(side) > 0 for side in pair] for pair in sides]).T
    unit = np.eye(2 * count)
    rows = [np.r_[x, -unit[i]] for i, (events, _) in enumerate(sides) for x in events]
    rows += [np.r_[-x, unit[count + i]] for i, (_, others) in enumerate(sides) for x in others]

    def tight(phi):
        upper = [min(events @ phi, default=0) for events, _ in sides]
        return np.r_[phi, upper, [max(others @ phi, default=0) for _, others in sides]]

    def loss(point):
        upper = np.where(has_event, point[size : size + count], np.inf)
        lower = np.where(has_other, point[size + count :], -np.inf)
        mass = np.maximum(special.ndtr(upper) - special.ndtr(lower), 1e-100)
        gradient = np.r_[np.zeros(size), -stats.norm.pdf(upper) * copies / mass, stats.norm.pdf(lower) * copies / mass]
        return -copies @ np.log(mass), gradient

    ordered = optimize.LinearConstraint(np.array(rows), lb=0)
    options = {"ftol": 1e-14, "maxiter": 1000}
    phi = optimize.minimize(loss, tight(start), jac=True, method="SLSQP", constraints=ordered, options=options).x[:size]
    return Maximum(-loss(tight(phi))[0], basis @ phi, np.inf)


def maximum(data, restriction=None):
    """Return the global maximum; under separation, a point within rounding of the supremum."""
    if data.groups is None:
        return maximum_at(data, 0.0, restriction)
    finite, limit = finite_maximum(data, restriction), infinite_tau_limit(data, restriction)
    # With no ties in x'gamma inside a cluster, the scan's far end already equals the limit to rounding.
    return limit if limit.loglik >= finite.loglik - 1e-9 else finite


def pin(data, index, value=0.0):
    """Return the restriction that fixes one coefficient."""
    return np.eye(data.design.shape[1])[[index]], np.array([value])


def lr_statistic(data, restriction):
    return 2 * (maximum(data).loglik - maximum(data, restriction).loglik)


def separation(data):
    """Find separation by linear programs over the cone of directions in which no row's fit gets worse."""
    X = data.design / np.abs(data.design).max(axis=0)
    rows = np.r_[np.flatnonzero(data.events), np.flatnonzero(data.non_events)]
    signed = np.r_[X[data.events > 0], -X[data.non_events > 0]]
    n, size = signed.shape

    bounds = [(None, None)] * size + [(0, 1)] * n
    margins = optimize.linprog(
        np.r_[np.zeros(size), -np.ones(n)], A_ub=np.c_[-signed, np.eye(n)], b_ub=np.zeros(n), bounds=bounds
    ).x[size:]
    strict = margins > 0.5

    def can_move(direction):
        return bool(-optimize.linprog(-direction, A_ub=-signed, b_ub=np.zeros(n), bounds=(-1, 1)).fun > 1e-7)

    moves = [(can_move(axis), can_move(-axis)) for axis in np.eye(size)]
    signs = {j: up - down for j, (up, down) in enumerate(moves) if up or down}
    kind = "complete" if strict.all() else "quasi" if strict.any() else "none"
    return Separation(kind, signs, np.isin(np.arange(len(X)), rows[strict]))
