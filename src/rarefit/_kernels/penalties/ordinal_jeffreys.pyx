"""Firth's penalty for ordinal models: half the log determinant of the expected information.

A row's information W is about its cuts, the thresholds less its linear predictor. Rows are taken a register at a time.
"""

cimport cython
from libc.math cimport fabs, log

from rarefit._kernels.core.algebra cimport (
    add_gram, add_products, add_row_forms, add_scaled, cholesky, combine, invert_lower, mirror,
)
from rarefit._kernels.core.arrays cimport BLOCK, copy, fill, padded
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, total, vec
from rarefit._kernels.core.likelihood cimport Leverage, Wrapper
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.families.ordinal cimport ROW_TERMS, Ordinal
from rarefit._kernels.penalties.jeffreys cimport grade

cdef enum:
    MOST_EXPLORED = 10_000_000  # Rows times thresholds times parameters, which the search for maxima stores.
    PANEL_SIZE = 65_536  # Numbers kept for a panel of rows; they stay in cache.

cdef double WEAKEST_PIVOT = 1e-12  # As a share of the largest; a weaker one has lost too many digits.
cdef double MOST_GRADED = 1e8  # Rows times levels times the fourth power of the parameters: the work of `Graded`.
cdef double GRADED_STEP = 1e-4  # The fourth root of the rounding error, as second differences need.


cdef inline bint is_merged(Ordinal family, bint merging, Py_ssize_t k) noexcept nogil:
    """Whether threshold k counts as the one before it."""
    return merging and 0 < k < family.n_thresholds and family.level_totals[k] == 0


@cython.final
cdef class Graded(Workspace):
    """The penalty where the information is singular to rounding, from each level's score and log probability."""

    cdef Ordinal family
    cdef bint merging
    cdef Py_ssize_t length, count
    cdef double* rows
    cdef double* log_weights
    cdef double* scores
    cdef double* work
    cdef double* factor
    cdef double* point
    cdef double* steps
    cdef double* ahead
    cdef double* curvature

    def __init__(self, Ordinal family, bint merging):
        cdef Py_ssize_t n = family.size
        self.family, self.merging, self.length = family, merging, padded(family.n_rows)
        self.count = self.length * family.n_levels
        self.rows, self.scores = self.zeros(n * self.count), self.zeros(family.n_thresholds * self.count)
        self.log_weights, self.work = self.zeros(self.count), self.zeros(2 * self.count)
        self.factor, self.curvature, self.point = self.zeros(n * n), self.zeros(n * n), self.zeros(3 * n)
        self.steps, self.ahead = self.point + n, self.point + 2 * n

    cdef double value(self) noexcept nogil:
        """At ``point``."""
        cdef Py_ssize_t i, k, c, level, width = 0, length = self.length, count = self.count
        cdef Py_ssize_t m = self.family.n_thresholds, p = self.family.n_columns
        cdef double* cuts = self.rows
        cdef const double* score
        cdef double* row
        cdef double result
        combine(self.family.x, self.family.stride, p, length, self.point + m, self.family.offset, self.work)
        for k in range(m):
            fill(cuts + k * length, length, self.point[k])
            add_scaled(-1, self.work, length, cuts + k * length)
        self.family.levels_at(cuts, cuts, length, self.log_weights, self.scores)
        fill(self.rows, (m + p) * count, 0)
        for level in range(m + 1):
            row, width = self.rows + level * length, p
            for k in range(m):
                score, width = self.scores + (level * m + k) * length, width + (not self.merged(k))
                for i in range(0 if self.merged(level) else self.family.n_rows):
                    row[(width - 1) * count + i] += score[i]
                    for c in range(p):
                        row[c * count + i] -= score[i] * self.family.x[c * self.family.stride + i]
            for i in range(self.family.n_rows):
                self.log_weights[level * length + i] += log(self.family.row_totals[i])
        result = grade(self.rows, count, width, count, self.log_weights, self.work, self.work + count, self.factor)
        fill(self.work, count, 1)
        fill(self.factor, width * width, 0)
        add_gram(self.rows, count, width, count, self.work, self.factor, width)
        cholesky(self.factor, width, 1e-14, 0)
        for k in range(width):
            result += log(self.factor[k * (width + 1)])
        return result

    cdef inline bint merged(self, Py_ssize_t k) noexcept nogil:
        return is_merged(self.family, self.merging, k)

    cdef double moved(self, const double* theta, Py_ssize_t i, double sign, Py_ssize_t j) noexcept nogil:
        """The value after a step in parameter i, and in j unless that is -1.

        A threshold takes the later ones with it, so that only its own gap needs a short step.
        """
        cdef Py_ssize_t k, m = self.family.n_thresholds
        for k in range(self.family.size):
            self.point[k] = (theta[k] + (sign * self.steps[i] if k == i or i < k < m else 0)
                             + (self.steps[j] if k == j or 0 <= j < k < m else 0))
        return self.value()

    cdef double penalty(self, const double* theta, double* gradient, double* information) noexcept nogil:
        """Set the gradient by differences. Unless the information is NULL, subtract the Hessian from it."""
        cdef Py_ssize_t i, j, n = self.family.size, m = self.family.n_thresholds
        cdef double behind, value
        cdef double* curvature = self.curvature
        copy(theta, n, self.point)
        value = self.value()
        fill(gradient, n, 0)
        fill(curvature, n * n, 0)
        for i in range(n):
            if self.merged(i):
                continue
            self.steps[i] = GRADED_STEP * (min(theta[i] - theta[i - 1], 1.0) if self.merging and 0 < i < m else 1)
            self.ahead[i] = self.moved(theta, i, 1, -1)
            behind = self.moved(theta, i, -1, -1) if information else 2 * value - self.ahead[i]
            gradient[i] = (self.ahead[i] - behind) / (2 * self.steps[i])
            curvature[i * n + i] = (self.ahead[i] - 2 * value + behind) / (self.steps[i] * self.steps[i])
            for j in range(i if information else 0):
                if not self.merged(j):
                    curvature[i * n + j] = curvature[j * n + i] = (
                        self.moved(theta, i, 1, j) - self.ahead[i] - self.ahead[j] + value
                    ) / (self.steps[i] * self.steps[j])
        for i in range(m - 1):  # From the gaps back to the thresholds.
            gradient[i] -= gradient[i + 1]
            add_scaled(-1, curvature + (i + 1) * n, n, curvature + i * n)
            for j in range(n):
                curvature[j * n + i] -= curvature[j * n + i + 1]
        add_scaled(-1, curvature, n * n if information else 0, information)
        return value


@cython.final
cdef class OrdinalJeffreys(Wrapper):
    """With ``merging``, the thresholds around an empty interior level count as one parameter.

    Unless ``exact``, the penalty's curvature is taken as that of a few extra observations in each row.
    """

    cdef Ordinal family
    cdef bint merging, singular
    cdef Graded graded
    cdef double* expected
    cdef double* factor
    cdef double* whitener
    cdef double* covariance
    cdef double* extra
    cdef double* eta
    cdef double* point
    cdef double* slopes
    # The panel in hand.
    cdef Py_ssize_t start, length, longest
    cdef double* terms
    cdef vec* local
    cdef double* weights
    cdef double* sums
    # One register of rows.
    cdef vec* variance
    cdef vec* vector
    # The search for further maxima sees each row once for each threshold.
    cdef vec* diagonals
    cdef double* splits

    def __init__(self, Ordinal family, bint merging):
        self.wrap(family, 0)
        cdef Py_ssize_t i, k, c, n = self.size, m = self.n_thresholds, count = family.n_rows * m
        cdef Py_ssize_t stride = padded(count) + BLOCK
        self.family, self.merging, self.patience, self.penalized = family, merging, 2 + n // 2, True
        self.short_decrement = 1e-6  # Across a rare level's gap the rough information is wrong however short the step.
        self.expected, self.factor, self.covariance = self.zeros(n * n), self.zeros(n * n), self.zeros(n * n)
        self.extra, self.whitener = self.zeros(n * n), self.zeros(n * n)
        self.eta, self.point, self.slopes = self.zeros(family.stride), self.zeros(2 * n), self.zeros(n * n)
        self.longest = padded(min(family.n_rows, 1 + PANEL_SIZE // (m * (m + ROW_TERMS))))
        self.terms, self.local = self.zeros(ROW_TERMS * m * self.longest), <vec*>self.zeros(m * m * self.longest)
        self.weights, self.sums = self.zeros(self.longest), self.zeros((m + 1) * self.longest)
        self.variance, self.vector = <vec*>self.zeros(m * m * LANES), <vec*>self.zeros(m * LANES)
        if family.n_rows * (m + 1.0) * n * n * n * n < MOST_GRADED:
            self.graded = Graded(family, merging)
        if count * n > MOST_EXPLORED:
            return
        self.splits, self.diagonals = self.zeros((n + 3) * stride), <vec*>self.zeros(3 * m * padded(family.n_rows))
        for i in range(family.n_rows):
            for k in range(m):
                self.splits[k * stride + i * m + k] = family.sharpness
                for c in range(family.n_columns):
                    self.splits[(m + c) * stride + i * m + k] = -family.sharpness * family.x[c * family.stride + i]

    cdef void leverage(self, Leverage* out) noexcept nogil:
        cdef Py_ssize_t i, k, n = self.size, m = self.n_thresholds, count = self.family.n_rows * m
        cdef Py_ssize_t stride = padded(count) + BLOCK
        cdef double highest = 0, sharpness = self.family.sharpness
        cdef const double* diagonal
        if not self.splits:
            out[0] = Leverage(NULL, 0, n, 0, NULL, NULL, NULL, 0, 0, NULL)
            return
        cdef double* eta = self.splits + n * stride
        cdef double* weight = eta + stride
        cdef double* variance = weight + stride
        for i in range(self.family.n_rows):
            for k in range(m):
                diagonal = <double*>(self.diagonals + 3 * (i // LANES * m + k)) + i % LANES
                eta[i * m + k] = sharpness * diagonal[0]
                weight[i * m + k] = diagonal[LANES] / (sharpness * sharpness)
                variance[i * m + k] = diagonal[2 * LANES] * (sharpness * sharpness)
                highest = max(highest, variance[i * m + k])
        out[0] = Leverage(self.splits, stride, n, count, eta, weight, variance, highest, 1, self.family.gradient)

    cdef void read_panel(self, Py_ssize_t start) noexcept nogil:
        cdef Py_ssize_t b, m = self.n_thresholds
        self.start, self.length = start, min(self.longest, padded(self.family.n_rows) - start)
        for b in range(self.length // LANES):
            self.family.row_information(self.eta + start + b * LANES, self.terms + b * ROW_TERMS * m * LANES,
                                        <double*>(self.local + b * m * m))

    cdef void add_panel(self, const double* weights, double* out) noexcept nogil:
        """Add the information of the panel's rows, with these weights, to a symmetric matrix."""
        cdef Py_ssize_t b, j, k, m = self.n_thresholds, n = self.size, length = self.length
        cdef const double* x = self.family.x + self.start
        cdef vec* sums = <vec*>self.sums
        cdef Py_ssize_t blocks = length // LANES
        cdef vec entry, pair
        for b in range((m + 1) * blocks):
            sums[b] = splat(0)
        for k in range(m):
            for j in range(k + 1):
                pair = splat(0)
                for b in range(blocks):
                    entry = load(weights + b * LANES) * self.local[(b * m + k) * m + j]
                    pair += entry
                    sums[k * blocks + b] -= entry
                    if j < k:
                        sums[j * blocks + b] -= entry
                out[k * n + j] += total(pair)
        for k in range(m):
            add_products(x, self.family.stride, n - m, length, self.sums + k * length, out + k * n + m)
            for j in range(m, n):
                out[j * n + k] = out[k * n + j]
            for b in range(blocks):
                sums[m * blocks + b] -= sums[k * blocks + b]
        add_gram(x, self.family.stride, n - m, length, self.sums + m * length, out + m * n + m, n)

    cdef inline bint merged(self, Py_ssize_t k) noexcept nogil:
        return is_merged(self.family, self.merging, k)

    cdef double invert(self) noexcept nogil:
        """Set the covariance from the expected information, and return half its log determinant."""
        cdef Py_ssize_t i, k, n = self.size
        cdef double highest = 0, result = 0, product = 1
        cdef double* matrix = self.factor
        cdef double* row
        copy(self.expected, n * n, matrix)
        mirror(matrix, n)
        for k in range(self.n_thresholds - 1, 0, -1):
            if self.merged(k):
                add_scaled(1, matrix + k * n, n, matrix + (k - 1) * n)
                fill(matrix + k * n, n, 0)
                for i in range(n):
                    matrix[i * n + k - 1] += matrix[i * n + k]
                    matrix[i * n + k] = i == k
        for i in range(n):
            highest = max(highest, matrix[i * n + i])
        self.singular = cholesky(matrix, n, 1e-17 * highest, 0) < WEAKEST_PIVOT * highest
        invert_lower(matrix, n, self.whitener)
        fill(self.covariance, n * n, 0)
        for i in range(n):
            row, product = self.whitener + i * n, product * matrix[i * n + i]
            if i == n - 1 or not 1e-100 < product < 1e100:
                result, product = result + log(product), 1
            for k in range(1, self.n_thresholds):
                if self.merged(k):
                    row[k] = row[k - 1]
            for k in range(max(i + 1, self.n_thresholds)):
                add_scaled(row[k], row, k + 1, self.covariance + k * n)
        return result

    cdef void set_variance(self, Py_ssize_t row, vec whole) noexcept nogil:
        """The covariance of the cuts of a register of rows, given the variance of their linear predictors."""
        cdef Py_ssize_t j, k, c, n = self.size, m = self.n_thresholds
        cdef vec shared
        for k in range(m):
            shared = splat(0)
            for c in range(n - m):
                shared += self.covariance[(m + c) * n + k] * load(self.family.x + c * self.family.stride + row)
            self.vector[k] = shared
            for j in range(k + 1):
                self.variance[k * m + j] = self.covariance[k * n + j] - shared - self.vector[j] + whole

    cdef void add_gradient(self, const double* theta, double* gradient) noexcept nogil:
        """Add the panel's share, and set ``weights`` to the observations that the penalty adds to its rows."""
        cdef Py_ssize_t b, i, j, k, n = self.size, m = self.n_thresholds, length = self.length
        cdef const double* x = self.family.x + self.start
        cdef const vec* local
        cdef vec* diagonal
        cdef vec count, shift, hat
        cdef vec* slopes = <vec*>(self.sums + length)
        fill(self.sums, length + m * LANES, 0)
        add_row_forms(x, self.family.stride, n - m, length, self.covariance + m * n + m, n, self.sums)
        for b in range(length // LANES):
            i, local = self.start + b * LANES, self.local + b * m * m
            count, shift, hat = load(self.family.row_totals + i), splat(0), splat(0)
            self.set_variance(i, load(self.sums + b * LANES))
            self.family.trace_gradient(self.terms + b * ROW_TERMS * m * LANES, <double*>self.variance,
                                       <double*>self.vector)
            for k in range(m):
                slopes[k] += 0.5 * count * self.vector[k]
                shift -= 0.5 * count * self.vector[k]
                for j in range(k + 1):
                    hat += (1.0 if j == k else 2.0) * self.variance[k * m + j] * local[k * m + j]
                if self.splits:
                    diagonal = self.diagonals + 3 * (i // LANES * m + k)
                    diagonal[0], diagonal[1] = theta[k] - load(self.eta + i), count * local[k * (m + 1)]
                    diagonal[2] = self.variance[k * (m + 1)]
            store(self.sums + b * LANES, shift)
            # A saturated row gains half an observation at each level.
            store(self.weights + b * LANES, count * hat * ((m + 1) / (2.0 * m)))
        for k in range(m):
            gradient[k] += total(slopes[k])
        add_products(x, self.family.stride, n - m, length, self.sums, gradient + m)

    cdef double penalty(self, const double* theta, double* gradient, double* extra) noexcept nogil:
        """Adds to ``extra``, unless that is null, the information of the observations that the penalty acts like."""
        cdef Py_ssize_t panel, n = self.size, m = self.n_thresholds, end = padded(self.family.n_rows)
        cdef Py_ssize_t n_panels = (end + self.longest - 1) // self.longest
        self.family.set_thresholds(theta)
        combine(self.family.x, self.family.stride, n - m, end, theta + m, self.family.offset, self.eta)
        fill(self.expected, n * n, 0)
        for panel in range(n_panels - 1, -1, -1):
            self.read_panel(panel * self.longest)
            self.add_panel(self.family.row_totals + self.start, self.expected)
        cdef double value = self.invert()
        fill(gradient, n, 0)
        fill(self.extra, n * n if extra else 0, 0)
        for panel in range(n_panels):
            if panel:
                self.read_panel(panel * self.longest)
            self.add_gradient(theta, gradient)
            if extra:
                self.add_panel(self.weights, self.extra)
        if extra:
            add_scaled(1, self.extra, n * n, extra)
        return value

    cdef double difference(self, const double* theta) noexcept nogil:
        """``penalty`` at theta, which also subtracts its Hessian, by forward differences, from the information."""
        cdef Py_ssize_t i, j, n = self.size
        cdef double value, step = 1e-7
        cdef double* steps = self.point + n
        for i in range(1, self.n_thresholds if self.merging else 0):  # A step must be short beside a rare level's gap.
            step = step if self.merged(i) else min(step, 1e-4 * (theta[i] - theta[i - 1]))
        for i in range(n):
            copy(theta, n, self.point)
            self.point[i] += step * (1 + fabs(theta[i]))
            steps[i] = self.point[i] - theta[i]
            self.penalty(self.point, self.slopes + i * n, NULL)
        value = self.penalty(theta, self.gradient, NULL)  # Last, to leave the rows' leverages at theta.
        for i in range(n):
            for j in range(i + 1):
                self.information[i * n + j] -= (self.slopes[i * n + j] - self.gradient[j]) / steps[i]
        return value

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t n = self.size
        cdef double penalty, value = self.family.evaluate(theta, tolerance, exact)
        copy(self.family.information, n * n, self.information)
        penalty = self.difference(theta) if exact else self.penalty(theta, self.gradient, self.information)
        if self.singular and self.graded is not None:
            copy(self.family.information, n * n * exact, self.information)
            penalty = self.graded.penalty(theta, self.gradient, self.information if exact else NULL)
        add_scaled(1, self.family.gradient, n, self.gradient)
        return value + penalty

    cdef void inform(self, const double* theta) noexcept nogil:
        """The expected information of the data and of the observations that the penalty acts like."""
        fill(self.information, self.size * self.size, 0)
        self.penalty(theta, self.slopes, self.information)
        add_scaled(1, self.expected, self.size * self.size, self.information)
