"""Firth's penalty for ordinal models: half the log determinant of the expected information."""

cimport cython
from libc.math cimport fabs, log

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, combine, dot, mirror, solve
from rarefit._kernels.core.arrays cimport BLOCK, copy, fill, padded
from rarefit._kernels.core.likelihood cimport Leverage, Wrapper
from rarefit._kernels.families.ordinal cimport Ordinal

cdef enum:
    MOST_EXPLORED = 10_000_000  # Rows times thresholds times parameters, which the search for maxima stores.


@cython.final
cdef class OrdinalJeffreys(Wrapper):
    """With ``merging``, the thresholds around an empty interior level count as one parameter.

    Unless ``exact``, the penalty's curvature is taken as that of a few extra observations in each row.
    """

    cdef Ordinal family
    cdef bint merging
    cdef double* expected
    cdef double* factor
    cdef double* covariance
    cdef double* extra
    cdef double* local
    cdef double* local_covariance
    cdef double* vector
    cdef double* row
    cdef double* eta
    cdef double* point
    cdef double* slopes
    cdef double* splits
    cdef Leverage seen

    def __init__(self, Ordinal family, bint merging):
        self.wrap(family, 0)
        cdef Py_ssize_t i, k, c, n = self.size, m = self.n_thresholds, count = family.n_rows * m
        cdef Py_ssize_t stride = padded(count) + BLOCK
        self.family, self.merging, self.patience = family, merging, 2 + n // 2
        self.expected, self.factor, self.covariance = self.zeros(n * n), self.zeros(n * n), self.zeros(n * n)
        self.extra, self.local, self.local_covariance = self.zeros(n * n), self.zeros(m * m), self.zeros(m * m)
        self.vector, self.row, self.point, self.slopes = self.zeros(n), self.zeros(n), self.zeros(n), self.zeros(2 * n)
        self.penalized, self.seen.width, self.eta = True, n, self.zeros(family.stride)
        if count * n > MOST_EXPLORED:
            return
        # The search for further maxima sees each row once for each threshold.
        self.splits = self.zeros((n + 3) * stride)
        for i in range(family.n_rows):
            for k in range(m):
                self.splits[k * stride + i * m + k] = family.sharpness
                for c in range(family.n_columns):
                    self.splits[(m + c) * stride + i * m + k] = -family.sharpness * family.x[c * family.stride + i]
        self.seen = Leverage(self.splits, stride, n, count, self.splits + n * stride, self.splits + (n + 1) * stride,
                             self.splits + (n + 2) * stride, 0, 1, family.gradient)

    cdef void leverage(self, Leverage* out) noexcept nogil:
        out[0] = self.seen

    cdef void read_row(self, Py_ssize_t i) noexcept nogil:
        cdef Py_ssize_t c
        for c in range(self.family.n_columns):
            self.row[c] = self.family.x[c * self.family.stride + i]
        self.family.row_information(self.eta, i, self.local)

    cdef void add_row(self, double count, double* out) noexcept nogil:
        """Add the information of the row last read."""
        cdef Py_ssize_t j, k, c, m = self.n_thresholds, n = self.size
        cdef double whole = 0
        for k in range(m):
            add_scaled(count, self.local + k * m, k + 1, out + k * n)
            self.vector[k] = 0
            for j in range(m):
                self.vector[k] += count * self.local[k * m + j]
            whole += self.vector[k]
        for c in range(n - m):
            add_scaled(-self.row[c], self.vector, m, out + (m + c) * n)
            add_scaled(whole * self.row[c], self.row, c + 1, out + (m + c) * n + m)

    cdef inline bint merged(self, Py_ssize_t k) noexcept nogil:
        return self.merging and 0 < k < self.n_thresholds and self.family.level_totals[k] == 0

    cdef double invert(self) noexcept nogil:
        """Set the covariance from the expected information, and return half its log determinant."""
        cdef Py_ssize_t i, k, n = self.size
        cdef double highest = 0, result = 0
        cdef double* matrix = self.factor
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
        cholesky(matrix, n, 1e-17 * highest, 0)
        fill(self.covariance, n * n, 0)
        for i in range(n):
            result += log(matrix[i * n + i])
            if self.merged(i):
                copy(self.covariance + (i - 1) * n, n, self.covariance + i * n)
                continue
            self.covariance[i * n + i] = 1
            solve(matrix, n, n, self.covariance + i * n)
            for k in range(1, self.n_thresholds):
                if self.merged(k):
                    self.covariance[i * n + k] = self.covariance[i * n + k - 1]
        return result

    cdef double penalty(self, const double* theta, double* gradient) noexcept nogil:
        """Also sets ``extra``, the information of the observations that the penalty acts like."""
        cdef Py_ssize_t i, j, k, c, n = self.size, m = self.n_thresholds, p = n - m
        cdef double value, eta, whole, count, square = self.family.sharpness * self.family.sharpness
        cdef double* variance = self.local_covariance
        self.family.set_thresholds(theta)
        combine(self.family.x, self.family.stride, p, padded(self.family.n_rows), theta + m, self.family.offset,
                self.eta)
        fill(self.expected, n * n, 0)
        for i in range(self.family.n_rows):
            self.read_row(i)
            self.add_row(self.family.row_totals[i], self.expected)
        value = self.invert()
        fill(self.extra, n * n, 0)
        fill(gradient, n, 0)
        self.seen.largest_variance = 0
        for i in range(self.family.n_rows):
            self.read_row(i)
            eta, count, whole = self.eta[i], self.family.row_totals[i], 0
            for c in range(p):
                whole += self.row[c] * dot(self.covariance + (m + c) * n + m, self.row, p)
            for k in range(m):
                self.vector[k] = dot(self.covariance + k * n + m, self.row, p)
            for k in range(m):
                for j in range(m):
                    variance[k * m + j] = self.covariance[k * n + j] - self.vector[k] - self.vector[j] + whole
                if self.splits:
                    (<double*>self.seen.eta)[i * m + k] = self.family.sharpness * (theta[k] - eta)
                    (<double*>self.seen.weight)[i * m + k] = count * self.local[k * m + k] / square
                    (<double*>self.seen.eta_variance)[i * m + k] = variance[k * m + k] * square
                    self.seen.largest_variance = max(self.seen.largest_variance, variance[k * m + k] * square)
            self.family.trace_gradient(variance, self.vector)
            whole = 0
            for k in range(m):
                gradient[k] += 0.5 * count * self.vector[k]
                whole += 0.5 * count * self.vector[k]
            add_scaled(-whole, self.row, p, gradient + m)
            # A saturated row gains half an observation at each level.
            self.add_row(count * dot(variance, self.local, m * m) * (m + 1) / (2.0 * m), self.extra)
        return value

    cdef void difference(self, const double* theta) noexcept nogil:
        """Subtract the penalty's Hessian, by forward differences, from the information."""
        cdef Py_ssize_t i, j, n = self.size
        cdef double step = 1e-7
        cdef double* moved = self.slopes + n
        for i in range(1, self.n_thresholds if self.merging else 0):  # A step must be short beside a rare level's gap.
            step = step if self.merged(i) else min(step, 1e-4 * (theta[i] - theta[i - 1]))
        self.penalty(theta, self.slopes)
        for i in range(n):
            copy(theta, n, self.point)
            self.point[i] += step * (1 + fabs(theta[i]))
            self.penalty(self.point, moved)
            for j in range(i + 1):
                self.information[i * n + j] -= (moved[j] - self.slopes[j]) / (self.point[i] - theta[i])

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t n = self.size
        cdef double value = self.family.evaluate(theta, tolerance, exact)
        copy(self.family.information, n * n, self.information)
        if exact:
            self.difference(theta)
        value += self.penalty(theta, self.gradient)
        add_scaled(1, self.family.gradient, n, self.gradient)
        if not exact:
            add_scaled(1, self.extra, n * n, self.information)
        return value

    cdef void inform(self, const double* theta) noexcept nogil:
        """The expected information of the data and of the observations that the penalty acts like."""
        self.penalty(theta, self.slopes)
        copy(self.extra, self.size * self.size, self.information)
        add_scaled(1, self.expected, self.size * self.size, self.information)
