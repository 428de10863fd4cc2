"""A family's likelihood with random slopes or nested random effects integrated out.

Theta ends in the effects' covariance, which is linear in any variance or covariance that a user can name. Integrals
and derivatives are taken on its axes, outer groups first and then the narrowest.
"""

from operator import itemgetter

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, NAN, cbrt, isnan, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot, mirror
from rarefit._kernels.core.arrays cimport copy, doubles, fill
from rarefit._kernels.core.likelihood cimport Posterior
from rarefit._kernels.core.streams cimport Stream, normal
from rarefit._kernels.random.covariance cimport MOST_ENTRIES, Matrix
from rarefit._kernels.random.intercept cimport HESSIAN_NOISE, LOGISTIC_PRECISION

cnp.import_array()

LARGEST_SD = 50.0  # Of the linear predictor. The work grows as its square, and this stands for infinity.
LARGEST = LARGEST_SD ** 2
ZERO_VARIANCE = VANISHED = 1e-10  # A variance, as a share of 1 plus the largest, that is rounding error.
cdef double REPORTED_TOLERANCE = 1e-7
cdef double POSTERIOR_TOLERANCE = 1e-3
cdef double KNOWN = 1e9  # The information of what lies on the boundary, relative to the rest; rounding allows no more.
cdef double[3] THREE_WEIGHTS = [1.0 / 6, 2.0 / 3, 1.0 / 6]


@cython.final
cdef class Multilevel(Wrapper):
    """The family's clusters are the hierarchy's leaves. ``unit_information`` is about what one trial tells."""

    def __init__(self, Family family, Hierarchy hierarchy, Covariance covariance, double unit_information):
        cdef Py_ssize_t level, i, row
        cdef const Py_ssize_t* leaves
        cdef double size, largest, squares, whole = 0
        self.wrap(family, covariance.size)
        self.exact, self.family, self.hierarchy, self.covariance = False, family, hierarchy, covariance
        fill(self.extent + family.size, covariance.size, 0.5)
        family.effects = self.effects = self.zeros(hierarchy.n_leaves)
        self.means, self.turned = self.zeros(self.size), self.zeros(self.size * self.size)
        self.moments, self.evaluated_at = self.zeros(2 * hierarchy.n_leaves), self.zeros(self.size)
        levels = sorted([hierarchy.level[i] for i in range(hierarchy.n_effects)])
        for i in range(hierarchy.n_effects - 1, -1, -1):
            self.outermost = Axis(family, hierarchy, i, levels[i], self.outermost, self.size)
            self.outermost.information = self.information
            self.innermost = self.innermost or self.outermost
        self.middle, self.similar_sizes = self.outermost.inner, True
        for level in range(hierarchy.n_levels):
            leaves, largest, whole, squares = hierarchy.first_leaf[level], 0, 0, 0
            for i in range(hierarchy.n_groups[level]):
                size = 0
                for row in range(family.pattern_start[leaves[i]], family.pattern_start[leaves[i + 1]]):
                    size += family.trials[row]
                largest, whole, squares = max(largest, size), whole + size, squares + size * size
            self.similar_sizes &= squares * hierarchy.n_groups[level] < 2 * whole * whole  # An SD below their mean.
            self.inequality[level] = largest * hierarchy.n_groups[level] / whole
        self.information_of_group = unit_information * whole / hierarchy.n_groups[hierarchy.n_levels - 1]

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef bint varies = self.family.adopt(outcome)
        self.hierarchy.merge(self.family, outcome)
        self.outermost.restart()
        self.evaluated_at[0] = INFINITY
        return varies

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        cdef Py_ssize_t a, e, i, leaf, n = self.hierarchy.n_leaves
        cdef Spectrum spectrum = self.covariance.spectrum(theta + self.family.size)
        cdef const Py_ssize_t* leaves
        cdef double effect
        fill(self.effects, n, 0)
        for a in range(self.covariance.n_effects):
            leaves = self.hierarchy.first_leaf[self.hierarchy.level[a]]
            for i in range(self.hierarchy.n_groups[self.hierarchy.level[a]]):
                effect = sqrt(max(spectrum.values[a], 0.0)) * normal(stream)
                for e in range(self.covariance.n_effects):
                    for leaf in range(leaves[i], leaves[i + 1] if spectrum.axes[a][e] else 0):
                        self.effects[leaf] += effect * spectrum.axes[a][e] * self.hierarchy.z[e * n + leaf]
        self.family.draw(theta, 0, stream, outcome)

    cdef bint vanishes(self, const double* theta) noexcept nogil:
        return self.covariance.largest(theta + self.family.size) < VANISHED

    cdef double least_scale(self, const double* theta) noexcept nogil:
        return 1e-2 / (1 + sqrt(max(self.covariance.largest(theta + self.family.size), 0.0)))

    cdef void set_precision(self, const double* variances) noexcept nogil:
        """Large effects flatten the risks, and inner ones blur what their groups tell of outer ones."""
        cdef Py_ssize_t a, level, n = self.covariance.n_effects
        cdef double variance = 0
        for a in range(n):
            variance += variances[a]
        cdef double information = self.information_of_group / sqrt(1 + LOGISTIC_PRECISION * variance)
        for level in range(self.hierarchy.n_levels - 1, -1, -1):
            variance = 0
            for a in range(n):
                if self.hierarchy.level[a] == level:
                    self.precision[a], variance = information, variance + variances[a]
            if level:
                information /= 1 + information * variance
                information *= <double>self.hierarchy.n_groups[level] / self.hierarchy.n_groups[level - 1]

    cdef void prepare(self, const double* theta, double tolerance) noexcept nogil:
        """Rounding ruins the derivatives as a variance vanishes, so each has a floor; ``gaps`` are what that adds."""
        cdef int a, depth, n = self.covariance.n_effects
        cdef const int* level = self.hierarchy.level
        cdef double* variances = self.spectrum.values
        cdef double bend, blur, floor, most = 1
        self.spectrum = self.covariance.spectrum(theta + self.family.size)
        for a in range(n):
            variances[a] = max(variances[a], 0.0)
            depth = a
            while depth and (level[self.order[depth - 1]] > level[a] or (
                    level[self.order[depth - 1]] == level[a] and variances[self.order[depth - 1]] > variances[a])):
                self.order[depth], depth = self.order[depth - 1], depth - 1
            self.order[depth] = a
        self.set_precision(variances)
        for a in range(n):  # Extrapolating from the floor errs by the cube of its product with the bend.
            blur = (self.family.strip / M_PI) ** 2
            for depth in range(n):
                blur += variances[depth] * (level[depth] > level[a])
            bend = self.precision[a] * self.inequality[level[a]] + 1 / blur
            floor = cbrt(tolerance / self.hierarchy.n_groups[level[a]]) / bend
            self.gaps[a] = max(floor - variances[a], 0.0)
            variances[a] += self.gaps[a]
            most = min(most, HESSIAN_NOISE * (variances[a] * bend) * (variances[a] * bend))
        for depth in range(n):
            a = self.order[depth]
            floor = max(min(tolerance / self.hierarchy.n_groups[level[a]], most), 1e-14)
            if depth == 0:
                self.set_axis(self.outermost, floor)
            elif depth == 1:
                self.set_axis(self.middle, floor)
            else:
                self.set_axis(self.innermost, floor)
        self.family.begin(theta)
        self.evaluated_at[0] = INFINITY
        fill(self.gradient, self.size, 0)
        fill(self.information, self.size * self.size, 0)

    cdef void set_axis(self, Axis axis, double tolerance) noexcept nogil:
        cdef int depth, place, a = self.order[axis.depth]
        axis.prepare(self.spectrum.axes[a], self.spectrum.values[a], tolerance)
        for depth in range(axis.depth + 1):
            place = self.covariance.place[a][self.order[depth]]
            axis.entry[depth] = self.family.size + place if place >= 0 else -1

    cdef double add_clusters(self, Py_ssize_t first, Py_ssize_t end, bint merged) noexcept nogil:
        """Return their value, and add their mean scores to the gradient and the scores' variance to the information."""
        cdef Py_ssize_t i
        cdef double copies, value = 0
        for i in range(first, end):
            copies = self.hierarchy.copies[i] if merged else 1
            if copies:
                value += copies * self.outermost.integrate(i, &self.outermost.tracks[i].plan)
                fill(self.means, self.size, 0)
                self.outermost.collect(self.outermost.rule.z, self.outermost.rule.weights, self.outermost.rule.n_nodes,
                                       copies, self.means, 1)
                if self.outermost.failed():
                    return NAN
                add_scaled(copies, self.means, self.size, self.gradient)
        self.outermost.flush()
        self.innermost.flush()
        if self.middle is not None:
            self.middle.flush()
        return value

    cdef void add_density_information(self) noexcept nogil:
        """For changes A and B, it is trace(A P B (2 G + n P / 2)), given n groups' precision P and the gradient G."""
        cdef int k, j, a, b, c, d, p = self.family.size
        cdef Matrix m = self.covariance.unpack(self.gradient + p)
        cdef const double* variances = self.spectrum.values
        for a in range(self.covariance.n_effects):
            m.at[a][a] += self.hierarchy.n_groups[self.hierarchy.level[a]] / (4 * variances[a])
        for k in range(self.covariance.size):
            for j in range(k + 1):
                a, b = self.covariance.row[k], self.covariance.column[k]
                c, d = self.covariance.row[j], self.covariance.column[j]
                self.information[(p + k) * self.size + p + j] += (
                    2 * (0.5 if a == b else M_SQRT1_2) * (0.5 if c == d else M_SQRT1_2)
                    * (((b == c) * m.at[d][a] + (b == d) * m.at[c][a]) / variances[b]
                       + ((a == c) * m.at[d][b] + (a == d) * m.at[c][b]) / variances[a]))

    cdef void turn_back(self) noexcept nogil:
        """From derivatives on the covariance's axes, both triangles set, to those in theta."""
        cdef Py_ssize_t i, k, n = self.size, p = self.family.size, m = self.covariance.size
        cdef double frame[MOST_ENTRIES][MOST_ENTRIES]
        cdef double old[MOST_ENTRIES]
        cdef double* entries
        for k in range(m):
            self.covariance.direction(&self.spectrum, k, frame[k])
        for i in range(n + 1):
            entries = (self.information + i * n if i < n else self.gradient) + p
            copy(entries, m, old)
            fill(entries, m, 0)
            for k in range(m):
                add_scaled(old[k], frame[k], m, entries)
        copy(self.information + p * n, m * n, self.turned)
        fill(self.information + p * n, m * n, 0)
        for k in range(m):
            for i in range(m):
                add_scaled(frame[k][i], self.turned + k * n, n, self.information + (p + i) * n)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, c, n = self.size, p = self.family.size
        self.prepare(theta, tolerance)
        cdef double value = self.add_clusters(0, self.hierarchy.n_groups[0], True)
        if isnan(value):
            self.outermost.restart()
            return NAN
        # The information is the posterior mean of the conditional one, less the posterior variance of the score.
        value += self.family.finish(theta)
        for i in range(n):
            for c in range(i + 1):
                self.information[i * n + c] = (self.family.information[i * p + c] if i < p else 0) - (
                    self.information[i * n + c])
        add_scaled(1, self.family.gradient, p, self.gradient)
        self.add_density_information()
        mirror(self.information, n)
        for c in range(self.covariance.n_effects):
            i = p + self.covariance.place[c][c]
            value -= self.gaps[c] * (self.gradient[i] + 0.5 * self.gaps[c] * self.information[i * n + i])
            add_scaled(self.gaps[c], self.information + i * n, n, self.gradient)
        self.turn_back()
        copy(theta, n if tolerance <= REPORTED_TOLERANCE else 0, self.evaluated_at)
        return value

    cdef void inform(self, const double* theta) noexcept nogil:
        """The rank of the covariance counts as known. Within it, the boundary's own curvature adds information."""
        cdef Py_ssize_t i, k, n = self.size, p = self.family.size, m = self.covariance.size
        cdef double direction[MOST_ENTRIES]
        cdef double slope[MOST_EFFECTS]
        cdef double weight, low, high, scale = 0, zero = VANISHED * (1 + self.covariance.largest(theta + p))
        cdef int a, b
        if not self.evaluated_near(theta):
            self.evaluate(theta, REPORTED_TOLERANCE if zero < VANISHED * LARGEST else 1, True)  # Or it is not used.
        self.evaluated_at[0] = INFINITY
        cdef Spectrum spectrum = self.covariance.spectrum(theta + p)
        for i in range(n):
            scale = max(scale, self.information[i * n + i])
        for a in range(self.covariance.n_effects):
            self.covariance.direction(&spectrum, self.covariance.place[a][a], direction)
            slope[a] = dot(direction, self.gradient + p, m)
        for k in range(m):
            a, b = self.covariance.row[k], self.covariance.column[k]
            a, b = (a, b) if spectrum.values[a] < spectrum.values[b] else (b, a)
            low, high = spectrum.values[a], spectrum.values[b]
            weight = 0 if low > zero else -slope[a] / high if high > zero else KNOWN * scale
            self.covariance.direction(&spectrum, k, direction)
            for i in range(m):
                add_scaled(weight * direction[i], direction, m, self.information + (p + i) * n + p)

    cdef Posterior posterior(self, const double* theta, Py_ssize_t unit) noexcept nogil:
        """Three nodes with the mean and variance of a leaf's total effect."""
        cdef Py_ssize_t a
        if unit == 0:
            self.prepare(theta, POSTERIOR_TOLERANCE * self.hierarchy.n_groups[0])
            fill(self.moments, 2 * self.hierarchy.n_leaves, 0)
            self.innermost.moments = self.moments
            self.add_clusters(0, self.hierarchy.n_groups[0], False)
            self.innermost.moments = NULL
        cdef double mean = self.moments[2 * unit]
        for a in range(3):
            self.nodes[a] = mean + (a - 1) * sqrt(3 * max(self.moments[2 * unit + 1] - mean * mean, 0.0))
        return Posterior(&self.nodes[0], &THREE_WEIGHTS[0], 3, self.leaf_variance(unit))

    cdef double leaf_variance(self, Py_ssize_t leaf) noexcept nogil:
        """That of its total effect, at the last evaluation."""
        cdef double variance = self.outermost.loadings[leaf] ** 2
        if self.middle is not None:
            variance += self.middle.loadings[leaf] ** 2
        if self.covariance.n_effects == 3:
            variance += self.innermost.loadings[leaf] ** 2
        return variance

    def posteriors(self, cnp.ndarray theta, Py_ssize_t first, Py_ssize_t end, double tolerance):
        """For some clusters, nodes of the posterior of every innermost group's own effects and those outside it.

        Returns each node's group, in increasing order, its effects by rows, and its weight, which sum to 1 in a group.
        """
        cdef int depth, n = self.covariance.n_effects
        if theta.shape[0] != self.size or not 0 <= first < end <= self.hierarchy.n_groups[0]:
            raise ValueError("The parameter or the clusters do not match the likelihood.")
        self.prepare(doubles(theta), tolerance * self.hierarchy.n_groups[0])
        lines = self.innermost.record = []
        value, self.innermost.record = self.add_clusters(first, end, False), None
        if isnan(value):
            raise ArithmeticError("The posterior of the random effects could not be integrated.")
        lines.sort(key=itemgetter(0))
        groups, outer, middle, z, weights = zip(*lines)
        lengths = [len(each) for each in z]
        effects = 0
        for depth in range(n):
            variance, axis = self.spectrum.values[self.order[depth]], np.array(self.spectrum.axes[self.order[depth]])
            along = sqrt(variance) * np.concatenate(z) if depth == n - 1 else variance * np.repeat(
                middle if depth else outer, lengths)
            effects = effects + np.outer(along, axis[:n])
        return np.repeat(groups, lengths), effects, np.concatenate(weights)
