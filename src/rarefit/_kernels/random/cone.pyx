"""The covariances that are possible, as bounds for the solver: on every axis a variance from 0 to a ceiling."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.random.covariance cimport MOST_EFFECTS, MOST_ENTRIES
from rarefit._kernels.random.intercept cimport LOGISTIC_PRECISION
from rarefit._kernels.random.multilevel cimport LARGEST, VANISHED

cdef int MOST_CLIPS = 60  # Each is a step of Newton's method, and without restrictions one for each axis is enough.
cdef double NUDGE = 1e-9  # Where variances tie, this much of the gradient chooses their axes.
cdef double NEAR_ZERO = 0.1  # A variance, as a share of a group's own error variance.
cdef double GROWTH = 3  # The most that a step adds to a variance, in multiples of itself plus that error variance.
cdef double SHRINKAGE = 0.9  # And the most that it takes away, where a penalty forbids 0.
cdef double FIXED = 1e-12  # The squared part of an axis's variance that restrictions leave free.


@cython.final
cdef class Cone(Region):
    def __init__(self, Multilevel model):
        self.model, self.covariance, self.ceiling = model, model.covariance, LARGEST
        self.size, self.first = model.size, model.family.size
        self.frame, self.free, self.pushed = self.zeros(self.size ** 2), self.zeros(self.size), self.zeros(self.size)

    cdef double zero(self, const Spectrum* spectrum) noexcept nogil:
        """How far rounding can leave a variance from its bound."""
        cdef int a
        cdef double largest = 0
        for a in range(self.covariance.n_effects):
            largest = max(largest, spectrum.values[a])
        return VANISHED * (1 + largest)

    cdef double free_part(self, Newton solver, const Spectrum* spectrum, int axis) noexcept nogil:
        """Set ``free`` to the way to raise an axis's variance within the restrictions; return its squared length."""
        cdef Py_ssize_t i, n = self.size
        fill(self.free, n, 0)
        self.covariance.direction(spectrum, self.covariance.place[axis][axis], self.free + self.first)
        for i in range(solver.first_row, solver.n_standing):
            add_scaled(-dot(solver.rows + i * n, self.free, n), solver.rows + i * n, n, self.free)
        return dot(self.free, self.free, n)

    cdef bint clip(self, Newton solver, double* theta) noexcept nogil:
        cdef int a, worst
        cdef double excess, gap, length, zero
        cdef Spectrum spectrum
        for _ in range(MOST_CLIPS):
            spectrum = self.covariance.spectrum(theta + self.first)
            worst, gap, zero = -1, 0, 1e-3 * self.zero(&spectrum)
            for a in range(self.covariance.n_effects):
                excess = spectrum.values[a] - min(max(spectrum.values[a], 0.0), self.ceiling)
                if fabs(excess) > max(fabs(gap), zero) and self.free_part(solver, &spectrum, a) > FIXED:
                    worst, gap = a, excess
            if worst < 0:
                break
            length = self.free_part(solver, &spectrum, worst)
            add_scaled(-gap / length, self.free, self.size, theta)
        return False  # The restrictions still hold, so nothing need be repeated.

    cdef bint on_bound(self, const double* theta, bint upper) noexcept nogil:
        cdef Spectrum spectrum = self.covariance.spectrum(theta + self.first)
        cdef int a
        for a in range(self.covariance.n_effects):
            if (self.ceiling - spectrum.values[a] if upper else spectrum.values[a]) < self.zero(&spectrum):
                return True
        return False

    cdef void survey(self, Newton solver, double* least, double* most) noexcept nogil:
        """Two things add curvature. A bound that the gradient presses on is itself curved, across its axis.

        And the log-likelihood is far from quadratic in a variance. Adding a multiple of the gradient, which vanishes
        at the maximum, makes a step exact where it is that of normal data.
        """
        cdef Py_ssize_t i, j, k, n = self.size, p = self.first, m = self.covariance.size
        cdef double nudged[MOST_ENTRIES]
        cdef double variance[MOST_EFFECTS]
        cdef double error[MOST_EFFECTS]
        cdef double slope[MOST_EFFECTS]
        cdef double pressure[MOST_EFFECTS]
        cdef double extra, length, zero, gap
        cdef double* row
        cdef int a, b
        copy(solver.likelihood.gradient, n, self.pushed)
        solver.remove_restricted(self.pushed)
        copy(solver.point + p, m, nudged)
        add_scaled(NUDGE / max(sqrt(dot(self.pushed + p, self.pushed + p, m)), 1e-300), self.pushed + p, m, nudged)
        cdef Spectrum spectrum = self.covariance.spectrum(nudged)
        zero = self.zero(&spectrum)
        for k in range(m):
            self.covariance.direction(&spectrum, k, self.frame + (p + k) * n + p)
        for a in range(self.covariance.n_effects):
            j = p + self.covariance.place[a][a]
            variance[a], slope[a] = dot(self.frame + j * n, solver.point, n), dot(self.frame + j * n, self.pushed, n)
            variance[a] = 0 if variance[a] < zero else self.ceiling if variance[a] > self.ceiling - zero else variance[a]
            error[a], pressure[a] = 1 / (self.model.precision[a] + LOGISTIC_PRECISION / (1 + variance[a])), 0
            least[j] = -variance[a] * (SHRINKAGE if solver.likelihood.barrier else 1)
            most[j] = min(self.ceiling - variance[a], GROWTH * (variance[a] + min(error[a], 1.0)) + 1)
            if variance[a] < NEAR_ZERO * error[a] if slope[a] < 0 else variance[a] == self.ceiling:
                length = self.free_part(solver, &spectrum, a)
                pressure[a], slope[a] = fabs(slope[a]) / length if length > FIXED else 0, 0
        for k in range(m):
            a, b, row = self.covariance.row[k], self.covariance.column[k], self.frame + (p + k) * n
            extra = -slope[a] / (variance[b] + error[b]) - slope[b] / (variance[a] + error[a])
            if a != b:
                gap = fabs(variance[a] - variance[b])
                most[p + k] = 0 if gap == 0 and pressure[a] + pressure[b] > 0 else INFINITY
                least[p + k] = -most[p + k]
                extra += (pressure[a] + pressure[b]) / max(gap, 1e-3 * error[a]) if gap else 0
            for i in range(p, n):
                add_scaled(extra * row[i], row + p, m, solver.curvature + i * n + p)
