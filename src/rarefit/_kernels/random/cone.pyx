"""The covariances that are possible, as bounds for the solver: on every axis a variance from 0 to a ceiling."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, dot
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.random.covariance cimport MOST_EFFECTS, MOST_ENTRIES
from rarefit._kernels.random.intercept cimport LOGISTIC_PRECISION
from rarefit._kernels.random.multilevel cimport LARGEST, VANISHED

cdef int MOST_CLIPS = 60  # Each is a step of Newton's method, and without restrictions one for each axis is enough.
cdef double NUDGE = 1e-9  # Where variances tie, this much of the gradient chooses their axes.
cdef double NEAR_ZERO = 0.1  # A variance, as a share of a group's own error variance.
cdef double GROWTH = 3  # The most that a step adds to a variance, in multiples of itself plus that error variance.
cdef double SHRINKAGE = 0.9  # And the most that it takes away, where a penalty forbids 0.
cdef double STIFF = 1e6  # Curvature that stands for a restriction, relative to the rest.
cdef double LEAST_SHARE = 1e-4  # Of the information of normal data; it doubles until that is enough,
cdef double MOST_SHARE = 1e6  # or else the information is NaN.
cdef double FIXED = 1e-12  # The squared part of an axis's variance that restrictions leave free.


@cython.final
cdef class Cone(Region):
    def __init__(self, Multilevel model):
        self.model, self.covariance, self.ceiling = model, model.covariance, LARGEST
        self.size, self.first = model.size, model.family.size
        self.frame, self.free, self.pushed = self.zeros(self.size ** 2), self.zeros(self.size), self.zeros(self.size)

    cdef void begin(self) noexcept nogil:
        self.floor = 0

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
                excess = spectrum.values[a] - min(max(spectrum.values[a], self.floor), self.ceiling)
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

    cdef void reduce(self, Newton solver) noexcept nogil:
        """Set the gradient and information of the covariance alone, with the coefficients refitted."""
        cdef Py_ssize_t i, k, n = self.size, p = self.first, m = self.covariance.size
        cdef double scale = solver.likelihood.least_scale(solver.point)
        for k in range(p):
            scale = max(scale, solver.curvature[k * n + k])
        for k in range(m):
            fill(solver.rows + solver.n_rows * n, n, 0)
            solver.rows[solver.n_rows * n + p + k] = 1
            solver.add_row(0)
        solver.factorize(scale)
        fill(self.pushed, n, 0)
        for k in range(m):
            fill(solver.step, n, 0)
            solver.step[p + k] = 1
            self.pushed[p + k] = solver.tangent(solver.step, self.free)
            for i in range(m):
                self.reduced[k][i] = dot(solver.curvature + (p + i) * n, self.free, n)
        solver.n_rows = solver.n_standing
        solver.remove_restricted(self.pushed)

    cdef double bend(self, const double* one, const double* other) noexcept nogil:
        cdef int k
        cdef double result = 0
        for k in range(self.covariance.size):
            result += one[k] * dot(self.reduced[k], other, self.covariance.size)
        return result

    cdef bint is_concave(self, Newton solver, const double* extra, const double* least,
                         const double* most) noexcept nogil:
        """Whether the reduced information is positive where steps are free, with this added on the frame."""
        cdef Py_ssize_t i, j, k, n = self.size, p = self.first, m = self.covariance.size
        cdef double matrix[MOST_ENTRIES * MOST_ENTRIES]
        cdef double part[MOST_ENTRIES]
        cdef double stiff = 0
        for k in range(m):
            for j in range(k + 1):
                matrix[k * m + j] = self.bend(self.frame + (p + k) * n + p, self.frame + (p + j) * n + p)
            stiff = max(stiff, STIFF * fabs(matrix[k * m + k]))
        for k in range(m):
            matrix[k * m + k] += extra[k] + stiff * (least[k] == most[k])
        for i in range(solver.first_row, solver.n_standing):
            for k in range(m):
                part[k] = dot(solver.rows + i * n, self.frame + (p + k) * n, n)
                add_scaled(stiff * part[k], part, k + 1, matrix + k * m)
        return cholesky(matrix, m, 1e-300, 0) > 0

    cdef Spectrum orient(self, Newton solver) noexcept nogil:
        """Set the frame to the axes of the solver's point. Variances within rounding of a bound are put on it."""
        cdef Py_ssize_t k, n = self.size, p = self.first, m = self.covariance.size
        cdef double nudged[MOST_ENTRIES]
        copy(solver.point + p, m, nudged)
        add_scaled(NUDGE / max(sqrt(dot(self.pushed + p, self.pushed + p, m)), 1e-300), self.pushed + p, m, nudged)
        cdef Spectrum spectrum = self.covariance.spectrum(nudged)
        cdef double variance, zero = self.zero(&spectrum)
        for k in range(m):
            self.covariance.direction(&spectrum, k, self.frame + (p + k) * n + p)
        for k in range(self.covariance.n_effects):
            variance = dot(self.frame + (p + self.covariance.place[k][k]) * n, solver.point, n)
            spectrum.values[k] = 0 if variance < zero else self.ceiling if variance > self.ceiling - zero else variance
        return spectrum

    cdef bint survey(self, Newton solver, double* least, double* most) noexcept nogil:
        """Three things add curvature, and none slows the last steps to a maximum.

        A bound that the gradient presses on is itself curved, across its axis. The log-likelihood is far from quadratic
        in a variance, and a multiple of the gradient makes a step exact for normal data. And where it is convex, a
        share of the information that normal data would have keeps the step uphill.
        """
        cdef Py_ssize_t i, k, n = self.size, p = self.first, m = self.covariance.size
        cdef double error[MOST_EFFECTS]
        cdef double slope[MOST_EFFECTS]
        cdef double pressure[MOST_EFFECTS]
        cdef bint vanishing[MOST_EFFECTS]
        cdef double extra[MOST_ENTRIES]
        cdef double normal[MOST_ENTRIES]
        cdef double relief[MOST_ENTRIES]
        cdef double length, gap, share = LEAST_SHARE
        cdef double* row
        cdef bint cornered
        cdef int a, b
        self.reduce(solver)
        cdef Spectrum spectrum = self.orient(solver)
        cdef const double* variance = spectrum.values
        least, most, self.collapsing = least + p, most + p, False
        self.floor = self.ceiling * solver.likelihood.barrier
        for a in range(self.covariance.n_effects):
            self.floor = min(self.floor, (1 - SHRINKAGE) * variance[a])
            k = self.covariance.place[a][a]
            row = self.frame + (p + k) * n + p
            slope[a], pressure[a] = dot(row, self.pushed + p, m), 0
            error[a] = 1 / (self.model.precision[a] + LOGISTIC_PRECISION / (1 + variance[a]))
            least[k] = -variance[a] * (SHRINKAGE if solver.likelihood.barrier else 1)
            most[k] = min(self.ceiling - variance[a], GROWTH * (variance[a] + min(error[a], 1.0)) + 1)
            vanishing[a] = (variance[a] < NEAR_ZERO * error[a] and not solver.likelihood.barrier
                            and slope[a] + max(self.bend(row, row), 0.0) * variance[a] < 0)
            if vanishing[a] or ((slope[a] > 0 or self.pinned) and variance[a] == self.ceiling):
                length = self.free_part(solver, &spectrum, a)
                pressure[a], slope[a] = fabs(slope[a]) / length if length > FIXED else 0, 0
                if variance[a] == 0 or variance[a] == self.ceiling:
                    least[k] = most[k] = 0
        for k in range(m):
            a, b = self.covariance.row[k], self.covariance.column[k]
            relief[k] = slope[a] / (variance[b] + error[b]) + slope[b] / (variance[a] + error[a])
            extra[k], relief[k] = max(-relief[k], 0.0), max(relief[k], 0.0)
            normal[k] = self.model.hierarchy.n_groups[self.model.hierarchy.level[a]] / (
                2 * (variance[a] + error[a]) * (variance[b] + error[b]))
            if a != b:
                gap = fabs(variance[a] - variance[b])
                extra[k] += (pressure[a] + pressure[b]) / gap if gap else 0
                cornered = not gap and (variance[a] == 0 or variance[a] == self.ceiling)
                most[k] = 0 if cornered or (vanishing[a] and vanishing[b]) else INFINITY
                least[k] = -most[k]
                self.collapsing |= most[k] == 0 and gap > 0
        cdef bint concave = self.is_concave(solver, extra, least, most)
        if concave:  # Take away only what leaves half as much again.
            add_scaled(-1.5, relief, m, extra)
            add_scaled(0.5 if self.is_concave(solver, extra, least, most) else 1.5, relief, m, extra)
        else:
            add_scaled(share, normal, m, extra)
            while share < MOST_SHARE and not self.is_concave(solver, extra, least, most):
                add_scaled(share, normal, m, extra)
                share *= 2
            add_scaled(share, normal, m, extra)
        for k in range(m):
            row = self.frame + (p + k) * n
            for i in range(p, n):
                add_scaled(extra[k] * row[i], row + p, m, solver.curvature + i * n + p)
        return concave
