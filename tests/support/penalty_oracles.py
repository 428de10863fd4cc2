"""Slow reference answers for the Firth and soft penalties, and small data sets on which they are hard.

As in `oracles`, each takes a `datasets.Data`, and a restriction is a pair ``(R, r)``.
"""

import numpy as np
from scipy import linalg, optimize, special

import oracles

HARD_KINDS = ("separated", "high leverage", "single carrier", "badly scaled")
DEEPEST = 15.0  # Much further below the best, climbs stall on determinants that are only rounding error.


def hard_set(seed):
    """Return ``(y, X)`` of kind ``HARD_KINDS[seed % 4]``: 8 to 100 rows, 1 to 6 predictors, full rank, no intercept."""
    rng, kind = np.random.default_rng(seed), HARD_KINDS[seed % 4]
    while True:
        n = round(np.exp(rng.uniform(np.log(8), np.log(100))))
        k = rng.integers(1, min(6, n - 3) + 1)
        X = np.where(rng.random(k) < 0.3, rng.random((n, k)) < rng.uniform(0.1, 0.5, k), rng.normal(size=(n, k)))
        if kind == "high leverage":
            X[:, 0] = rng.standard_t(1.5, n)
            X[rng.choice(n, rng.integers(1, 4), replace=False), rng.integers(k)] += rng.uniform(4, 30)
        elif kind == "single carrier":
            X[:, 0] = np.arange(n) == rng.integers(n)
        elif kind == "badly scaled":
            X[:, 0] = rng.lognormal(0, 1.2, n)
        eta = rng.uniform(-2.5, 0.5) + X @ rng.normal(0, rng.choice([0.7, 1.5, 3.0]), k)
        if kind == "separated":
            y = eta > np.quantile(eta, rng.uniform(0.5, 0.92))
        else:
            y = rng.random(n) < special.expit(eta)
        if 0 < y.sum() < n and np.linalg.matrix_rank(X - X.mean(axis=0)) == k:
            break
    if kind == "badly scaled":
        X = (X + rng.choice([0, 5, 1000], k)) * 10 ** rng.uniform(-5, 5, k)
    return y.astype(int), X


def _information(data, params, extra_trials=0.0):
    eta = data.design @ params + data.row_offset
    variances = (data.events + data.non_events + extra_trials) * special.expit(eta) * special.expit(-eta)
    return data.design.T * variances @ data.design


def _jeffreys(data, params):
    return np.linalg.slogdet(_information(data, params))[1] / 2


def firth_objective(data, params):
    """Return l + log det(I) / 2 straight from its definition, which needs a well-scaled design."""
    return oracles.loglik(data, params) + _jeffreys(data, params)


def hat_values(data, params):
    risk = special.expit(data.design @ params + data.row_offset)
    leverage = (data.design @ np.linalg.inv(_information(data, params)) * data.design).sum(axis=1)
    return (data.events + data.non_events) * risk * (1 - risk) * leverage


def adjusted_score(data, params):
    risk = special.expit(data.design @ params + data.row_offset)
    residuals = data.events * (1 - risk) - data.non_events * risk
    return data.design.T @ (residuals + hat_values(data, params) * (0.5 - risk))


def firth_covariance(data, params):
    return np.linalg.inv(_information(data, params, hat_values(data, params)))


class FirthSearch:
    """Newton's method from many starts at once, in coordinates where the design is orthonormal.

    By the Cauchy-Binet formula the penalized likelihood is the root of a sum of log-concave terms, one for each
    choice of p rows. Half of the starts maximize a random term; the others are scattered at many distances.
    """

    def __init__(self, data, n_starts=60, seed=0):
        self.n_starts, self.rng = n_starts, np.random.default_rng(seed)
        data = data.take(np.flatnonzero(data.events + data.non_events))
        self.events, self.others, self.offset = data.events, data.non_events, data.row_offset
        means = data.X.mean(axis=0)
        self.X, triangle = np.linalg.qr(np.c_[np.ones(len(data.y)), data.X - means])
        self.to_params = linalg.solve_triangular(triangle, np.eye(len(triangle)))
        self.to_params[0] -= means @ self.to_params[1:]
        self.constant = oracles._log_binomial_coefficients(data) + np.log(np.abs(triangle.diagonal())).sum()

    def _loglik(self, theta, halves):
        """Return the log-likelihood, gradient and information with `halves` added to events and non-events."""
        X, eta = self.X, theta @ self.X.T + self.offset
        events, others, p, q = self.events + halves, self.others + halves, special.expit(eta), special.expit(-eta)
        value = (events * special.log_expit(eta) + others * special.log_expit(-eta)).sum(axis=1)
        return value, (events * q - others * p) @ X, X.T * ((events + others) * p * q)[:, None] @ X

    def _penalized(self, theta, halves):
        value, gradient, information = self._loglik(theta, halves)
        X, eta = self.X, theta @ self.X.T + self.offset
        p, q = special.expit(eta), special.expit(-eta)
        Z, triangle = np.linalg.qr(np.sqrt((self.events + self.others) * p * q)[..., None] * X)
        value += np.log(np.abs(triangle.diagonal(axis1=1, axis2=2)) + 1e-300).sum(axis=1)
        hat = (Z * Z).sum(axis=2)
        pairs = (Z[..., None] * Z[..., None, :]).reshape(*eta.shape, -1)
        third = X.T * (q - p)[:, None] @ pairs
        information += (third @ third.mT - X.T * (hat * (1 - 6 * p * q))[:, None] @ X) / 2
        return value, gradient + hat * (q - p) / 2 @ X, information

    @staticmethod
    def _climb(objective, theta, halves, basis, n_steps):
        """Climb from each row of theta along span(basis), in a trust region that shrinks when a step fails."""
        theta, radius = theta.copy(), np.full(len(theta), 20.0)
        value, gradient, information = objective(theta, halves)
        live = np.arange(len(theta))
        for _ in range(n_steps if basis.size else 0):
            curvatures, axes = np.linalg.eigh(basis.T @ information[live] @ basis)
            slopes = np.einsum("si,sij->sj", gradient[live] @ basis, axes)
            damping = np.linalg.norm(slopes, axis=1, keepdims=True) / radius[live, None]
            moves = slopes / (np.abs(curvatures) + damping + 1e-12)
            going = (moves * slopes).sum(axis=1) > 1e-13
            live, steps = live[going], np.einsum("sij,sj->si", axes[going], moves[going]) @ basis.T
            if not len(live):
                break
            trial = objective(theta[live] + steps, halves[live])
            better = trial[0] > value[live]
            radius[live] = np.where(better, 3 * radius[live], np.linalg.norm(steps, axis=1) / 3)
            moved = live[better]
            theta[moved] += steps[better]
            value[moved], gradient[moved], information[moved] = (part[better] for part in trial)
        return value, theta

    def _ends(self, R, values):
        """Return the heights and parameters where the climbs end, with one row for each right-hand side."""
        (n, size), rng = self.X.shape, self.rng
        rows = R @ self.to_params
        norms = np.linalg.norm(rows, axis=1)
        rows = rows / norms[:, None]
        basis = linalg.null_space(rows) if len(rows) else np.eye(size)
        theta = ((values / norms) @ np.linalg.pinv(rows).T).repeat(self.n_starts, axis=0)

        preference = np.log((self.X**2).sum(axis=1)) * rng.uniform(-1, 2, (len(theta), 1))
        preference += rng.gumbel(size=preference.shape)
        halves = (preference.argsort(axis=1).argsort(axis=1) >= n - size) / 2
        theta = self._climb(self._loglik, theta, halves, basis, 12)[1]
        scatter = rng.normal(size=theta[::2].shape) @ basis @ basis.T
        theta[::2] += scatter * np.sqrt(n / size) * np.exp(rng.uniform(-1, 3, (len(scatter), 1)))

        heights, theta = self._climb(self._penalized, theta, 0 * halves, basis, 200)
        shape = len(values), self.n_starts
        return (heights + self.constant).reshape(shape), (theta @ self.to_params.T).reshape(*shape, size)

    def modes(self, restriction=None):
        """Return the local maxima of different heights, best first."""
        R, r = restriction or (np.zeros((0, self.X.shape[1])), [])
        (heights,), (params,) = self._ends(np.atleast_2d(R), np.atleast_2d(r))
        order = np.argsort(-heights)
        distinct = order[np.r_[True, -np.diff(heights[order]) > 1e-7]]
        return [oracles.Maximum(heights[i], params[i], 0.0) for i in distinct if heights[i] > heights.max() - DEEPEST]

    def maximum(self, restriction=None):
        return self.modes(restriction)[0]

    def profile(self, index, values):
        """Return the global maximum with one coefficient held at each of the values."""
        return self._ends(np.eye(self.X.shape[1])[[index]], np.c_[values])[0].max(axis=1)


def soft_objective(data, params, tau):
    size = np.abs(np.log(tau))
    huber = -(size**2) / 2 if size <= 1 else 0.5 - size
    scale = 2 * np.sqrt(len(params) / (data.events + data.non_events).sum())
    return oracles.loglik(data, params, tau) + scale * (_jeffreys(data, params) + huber)


def soft_maximum(data, restriction=None, tau=None):
    """Return the best of quasi-Newton searches from a small, a middling and a large tau, or the best at one tau."""
    origin, basis = oracles._affine_set(data, restriction)

    def unpack(point):
        return origin + basis @ point[:-1], np.exp(point[-1])

    def loss(point):
        return -soft_objective(data, *unpack(point))

    def search(first):
        bounds = [(-200, 200)] * basis.shape[1] + [(np.log(tau),) * 2 if tau else (-8, 8)]
        start = np.r_[np.zeros(basis.shape[1]), np.log(first)]
        return optimize.minimize(loss, start, bounds=bounds, method="SLSQP", options={"ftol": 1e-11, "maxiter": 300})

    best = min(map(search, [tau] if tau else [0.3, 2.0, 12.0]), key=lambda result: result.fun)
    if not tau and best.x[-1] > 3:  # A large tau leaves a ridge too flat for finite-difference gradients.
        best = optimize.minimize(loss, best.x, method="Nelder-Mead", options={"xatol": 1e-3, "fatol": 1e-7})
    return oracles.Maximum(-best.fun, *unpack(best.x))


def soft_covariance(data, params, tau):
    """Return the coefficients' block of the inverse unpenalized Hessian in (beta, log tau), by central differences."""
    point, moves = np.r_[params, np.log(tau)], 2e-3 * np.eye(len(params) + 1)

    def height(move):
        return oracles.loglik(data, (point + move)[:-1], np.exp((point + move)[-1]))

    bends = [[height(a - b) + height(b - a) - height(a + b) - height(-a - b) for a in moves] for b in moves]
    return np.linalg.inv(np.array(bends) / (4 * moves[0, 0] ** 2))[:-1, :-1]
