"""A family's likelihood with a normal random intercept integrated out.

The last parameter is not tau but the spread, sqrt(tau^2 + knee^2) - knee, where the knee is
about the standard error of one cluster's intercept. It grows as tau^2 near 0 and as tau far
out, and at both ends the likelihood is close to quadratic in it.
"""

cimport cython
from libc.math cimport NAN

from rarefit._kernels.algebra cimport add_gram
from rarefit._kernels.arrays cimport BLOCK, fill
from rarefit._kernels.lanes cimport LANES, load, splat, store, total, vec
from rarefit._kernels.likelihood cimport Unit
from rarefit._kernels.quadrature cimport MAX_NODES, forget
from rarefit._kernels.streams cimport Stream

cdef enum:
    PANEL = 192  # Nodes collected before their cross-products are taken.


@cython.final
cdef class Mixed(Wrapper):
    """``unit_information`` is about what one trial tells of its linear predictor."""

    def __init__(self, Family family, double unit_information):
        cdef Py_ssize_t pattern, row
        cdef double size, largest = 0, mean = 0
        self.wrap(family, 1)
        self.exact = False
        self.family, self.quadrature = family, Quadrature(family)
        self.plans = <Plan*>self.take(family.n_clusters, sizeof(Plan))
        self.stride = MAX_NODES + PANEL + BLOCK
        self.scores = self.zeros((self.size + 1) * self.stride)
        self.weights = self.scores + self.size * self.stride
        for pattern in range(family.n_patterns):
            size = 0
            for row in range(family.pattern_start[pattern], family.pattern_start[pattern + 1]):
                size += family.trials[row] * unit_information
            largest = max(largest, size)
            mean += size * family.pattern_copies[pattern] / family.n_clusters
        self.knee = 1 / sqrt(mean + 0.35)
        self.least_variance = 1e-4 / (largest + 1)

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef bint varies = self.family.adopt(outcome)
        cdef Py_ssize_t i
        for i in range(self.family.n_units):
            forget(self.plans + i)
        return varies

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        self.family.draw(theta, tau_at(theta[self.size - 1], self.knee), stream, outcome)

    cdef double integrate(self, const double* theta, double variance, double tolerance) noexcept nogil:
        """The value, with derivatives in the variance tau^2, which enters only through the normal density."""
        cdef Py_ssize_t i, k, c, n, used = 0, size = self.size, p = size - 1
        cdef const Unit* unit
        cdef const double* z = self.quadrature.z
        cdef const double* posterior = self.quadrature.weights
        cdef double* score
        cdef double value = 0, mean, half = 0.5 / variance
        cdef vec partial
        # In the derivatives a unit's error is divided by a small variance, or multiplied by a large tau.
        tolerance *= min(1.0, 10 * variance / (self.knee * self.knee), 20 / sqrt(variance)) / self.family.n_clusters
        self.quadrature.prepare(sqrt(variance), max(tolerance, 1e-14))
        fill(self.gradient, size, 0)
        fill(self.information, size * size, 0)
        self.family.begin(theta)
        for i in range(self.family.n_units):
            unit = self.family.units + i
            value += unit.copies * self.quadrature.integrate(unit, self.plans + i)
            if self.quadrature.unresolved:
                return NAN
            n = self.quadrature.n_nodes
            score = self.scores + p * self.stride + used
            for k in range(n // LANES):
                store(self.weights + used + k * LANES, unit.copies * load(posterior + k * LANES))
                store(score + k * LANES, half * (load(z + k * LANES) * load(z + k * LANES) - 1.0))
            self.family.scores(unit, self.quadrature.b, self.weights + used, n, self.scores + used, self.stride)
            for c in range(size):
                score = self.scores + c * self.stride + used
                partial = splat(0)
                for k in range(n // LANES):
                    partial = partial + load(posterior + k * LANES) * load(score + k * LANES)
                mean = total(partial)
                self.gradient[c] += unit.copies * mean
                for k in range(n // LANES):
                    store(score + k * LANES, load(score + k * LANES) - mean)
            used += n
            if used >= PANEL or i == self.family.n_units - 1:
                add_gram(self.scores, self.stride, size, used, self.weights, self.information, size)
                used = 0
        # The information is the posterior mean of the conditional one, less the posterior variance of the score.
        value += self.family.finish(theta)
        for i in range(size):
            for c in range(i + 1):
                self.information[i * size + c] = ((self.family.information[i * p + c] if i < p else 0)
                                                  - self.information[i * size + c])
        for c in range(p):
            self.gradient[c] += self.family.gradient[c]
        self.information[size * size - 1] += 4 * half * self.gradient[p] + 2 * half * half * self.family.n_clusters
        return value

    cdef double evaluate(self, const double* theta, double tolerance) noexcept nogil:
        cdef Py_ssize_t c, p = self.size - 1
        cdef double* last = self.information + p * self.size
        cdef double variance = theta[p] * (theta[p] + 2 * self.knee), slope = 2 * (theta[p] + self.knee)
        # Rounding ruins the derivatives as the variance vanishes, so the last stretch is extrapolated.
        cdef double gap = min(variance - self.least_variance, 0.0)
        cdef double value = self.integrate(theta, max(variance, self.least_variance), tolerance)
        value += gap * (self.gradient[p] - 0.5 * gap * last[p])
        for c in range(p + 1):
            self.gradient[c] -= gap * last[c]
            last[c] *= slope
        last[p] = last[p] * slope - 2 * self.gradient[p]
        self.gradient[p] *= slope
        return value
