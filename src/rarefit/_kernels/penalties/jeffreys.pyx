"""Firth's penalty for a binary outcome, log det(X'WX) / 2.

With z = L^-1 x for the Cholesky factor L of X'WX, a row's hat value is w z'z, so no n x n matrix is needed.
"""

from libc.math cimport INFINITY, copysign, fabs, log, sqrt

from rarefit._kernels.core.algebra cimport (
    add_gram, add_products, add_scaled, argmax, cholesky, combine, dot, invert_lower, lower_times, mirror,
)
from rarefit._kernels.core.arrays cimport copy, fill, padded
from rarefit._kernels.core.lanes cimport (
    LANES, largest, load, splat, store, vec, vexp, vexpit, vlog, vlog1p, vmax, where_less,
)
from rarefit._kernels.core.likelihood cimport Leverage, Likelihood

cdef enum:
    PANEL = 128

cdef double WEAKEST_PIVOT = 1e-7  # As a share of the largest; a weaker one has lost too many digits.
cdef double SMALLEST_WEIGHT = 1e-100  # vexp stops at 1e-130.
cdef double DEPENDENT = 1e-20  # The squared share of a row that rounding can leave outside a span that holds it.


cdef double grade(double* rows, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* log_weight,
                  double* rounding, double* scratch, double* reflector) noexcept nogil:
    """Write the rows times their root weights in coordinates where none exceeds 1; return what that divides out.

    This is Householder's QR with pivoting, its weights kept as logarithms, so they can differ by any factor.
    The last three arguments are working space.
    """
    cdef Py_ssize_t i, j, k, c
    cdef double size, best, result = 0
    cdef vec left, zero = splat(0)
    for j in range(p):
        for k in range(n // LANES):
            i, left = k * LANES, zero
            for c in range(j, p):
                left = left + load(rows + c * stride + i) * load(rows + c * stride + i)
            if j == 0:
                store(rounding + i, DEPENDENT * left)
            for c in range(j, p):
                store(rows + c * stride + i,
                      where_less(load(rounding + i), left, load(rows + c * stride + i), zero))
            store(scratch + i,
                  where_less(load(rounding + i), left, load(log_weight + i) + vlog(left), splat(-INFINITY)))
        i = argmax(scratch, n)
        for c in range(p - j):
            reflector[c] = rows[(j + c) * stride + i]
        best, size = scratch[i], sqrt(dot(reflector, reflector, p - j))
        reflector[0] += copysign(size, reflector[0])
        combine(rows + j * stride, stride, p - j, n, reflector, NULL, scratch)
        for c in range(p - j):
            add_scaled(-reflector[c] / (size * fabs(reflector[0])), scratch, n, rows + (j + c) * stride)
        for k in range(n // LANES):
            i = j * stride + k * LANES
            store(rows + i, load(rows + i) * vexp(0.5 * (load(log_weight + k * LANES) - best)))
        result += best / 2
    return result


cdef class Jeffreys(Wrapper):
    """``inner`` plus ``scale`` log det(X'WX) / 2, with W from ``family``, whose parameters come first.

    The exact information costs n p^3 or n^2 p. Unless ``exact``, it is replaced by the larger one that treats
    the hat values as fixed extra trials, which is exact for a saturated model and close with many events.
    ``partial`` says that the family's rows account for only part of its information.
    """

    def __init__(self, Binary family, Likelihood inner, double scale):
        cdef Py_ssize_t p = family.size, n = padded(family.n_rows)
        self.wrap(inner, 0)
        self.family, self.scale, self.penalized = family, scale, True
        self.pairwise = p > 16 and p * p > 2 * n
        cdef double extra_cost = 1.5 * n / p if self.pairwise else p / 6.0  # In rough evaluations.
        if extra_cost > 1.2 and n * p * p * extra_cost > 3e4:
            self.patience = 5 + <Py_ssize_t>extra_cost
        self.factor = self.zeros(3 * p * p + 2 * p)
        self.whitener, self.square = self.factor + p * p, self.factor + 2 * p * p
        self.z_stride = family.stride if self.pairwise else PANEL + 8
        self.z = self.zeros(p * self.z_stride)
        self.weighted = self.room(p * family.stride)
        self.tensor = self.zeros(0 if self.pairwise else p * p * p)
        self.eta_variance = self.zeros(3 * family.stride)
        self.skew, self.scratch = self.eta_variance + family.stride, self.eta_variance + 2 * family.stride

    cdef double factorize(self) noexcept nogil:
        """Set L and its inverse, and return log det L."""
        cdef Py_ssize_t i, p = self.family.size
        cdef double highest = 0, result = 0, product = 1, last = self.family.information[p * p - 1]
        copy(self.family.information, p * p, self.factor)
        for i in range(p):
            highest = max(highest, self.factor[i * p + i])
        # A scan's carriers whom the covariates all but separate have next to no information, which no floor may raise.
        cdef double floor = 1e-15 * last if self.partial and last <= 1e-12 else 1e-14 * highest
        cdef double weakest = cholesky(self.factor, p, floor, 0)
        self.graded = not self.partial and (weakest < WEAKEST_PIVOT * highest or highest < SMALLEST_WEIGHT)
        if self.graded:
            result = self.grade_rows()
            fill(self.scratch, padded(self.family.n_rows), 1)
            fill(self.factor, p * p, 0)
            add_gram(self.weighted, self.family.stride, p, padded(self.family.n_rows), self.scratch, self.factor, p)
            cholesky(self.factor, p, 1e-14, 0)
        invert_lower(self.factor, p, self.whitener)
        for i in range(p):
            product *= self.factor[i * p + i]
            if i == p - 1 or not 1e-100 < product < 1e100:
                result, product = result + log(product), 1
        return result

    cdef double grade_rows(self) noexcept nogil:
        cdef Py_ssize_t k, p = self.family.size, stride = self.family.stride, n = padded(self.family.n_rows)
        cdef vec eta
        for k in range(n // LANES):
            eta = vmax(load(self.family.eta + k * LANES), -load(self.family.eta + k * LANES))
            store(self.skew + k * LANES, vlog(load(self.family.totals + k * LANES)) - eta - 2.0 * vlog1p(vexp(-eta)))
        copy(self.family.x, p * stride, self.weighted)
        return grade(self.weighted, stride, p, n, self.skew, self.eta_variance, self.scratch, self.square)

    cdef void add_rows(self, Py_ssize_t start, Py_ssize_t n, bint exact, bint sparse) noexcept nogil:
        """Add one panel's share of the gradient, and leave its weights for the information in ``scratch``.

        If ``sparse``, the rows' variances are known, and the gradient's weights are left in ``skew``.
        """
        cdef Py_ssize_t c, i, k, p = self.family.size
        cdef double* z = self.z + (start if self.pairwise else 0)
        cdef const double* first
        cdef double panel[PANEL]
        cdef double* weights = self.skew + start if sparse else &panel[0]
        cdef vec variance, weight, hat, risk, tilt, highest_variance = splat(0), highest_hat = splat(0)
        if not sparse:
            lower_times(self.whitener, (self.weighted if self.graded else <double*>self.family.x) + start,
                        self.family.stride, p, n, z, self.z_stride)
        for k in range(n // LANES):
            i = start + k * LANES
            variance, weight = load(self.eta_variance + i) if sparse else splat(0), load(self.family.variance + i)
            for c in range(0 if sparse else p):
                variance = variance + load(z + c * self.z_stride + k * LANES) * load(z + c * self.z_stride + k * LANES)
            hat = variance * weight
            if self.graded:  # Then z holds the weight.
                hat, variance, weight = variance, variance / vmax(weight, splat(1e-150)), splat(1)
            highest_variance, highest_hat = vmax(highest_variance, variance), vmax(highest_hat, hat)
            risk = vexpit(load(self.family.eta + i))
            tilt = 1.0 - 2.0 * risk
            store(self.eta_variance + i, variance)
            store(weights + k * LANES, (0.5 * self.scale) * hat * tilt)
            risk = risk * (1.0 - risk)
            if exact:
                store(self.skew + i, tilt * weight)
                risk = 3.0 * risk - 0.5
            store(self.scratch + i, self.scale * hat * risk)
        self.largest_variance = max(self.largest_variance, largest(highest_variance))
        self.largest_hat = max(self.largest_hat, largest(highest_hat))
        if not sparse:
            add_products(self.family.x + start, self.family.stride, p, n, weights, self.gradient)
        if exact and not self.pairwise:
            for c in range(p):  # The first index is z's, to be turned into x's; graded rows need x's own.
                first = self.family.x + c * self.family.stride + start if self.graded else z + c * self.z_stride
                for k in range(n // LANES):
                    store(weights + k * LANES, load(self.skew + start + k * LANES) * load(first + k * LANES))
                add_gram(z, self.z_stride, p if self.graded else c + 1, n, weights, self.tensor + c * p * p, p)

    cdef void add_tensor_term(self) noexcept nogil:
        """Add the sum over pairs of rows of s_i s_j (z_i'z_j)^2 x_i x_j' / 2, from the third moments of z."""
        cdef Py_ssize_t a, b, p = self.family.size
        cdef double* tensor = self.tensor
        cdef double* row = self.square
        if not self.graded:
            mirror_tensor(tensor, p)
        for a in range(p - 1, -1, -1):
            if self.graded:
                mirror(tensor + a * p * p, p)
            else:
                fill(row, p * p, 0)
                for b in range(a + 1):
                    add_scaled(self.factor[a * p + b], tensor + b * p * p, p * p, row)
                copy(row, p * p, tensor + a * p * p)
            for b in range(a, p):
                self.information[b * self.size + a] += 0.5 * self.scale * dot(tensor + a * p * p, tensor + b * p * p,
                                                                              p * p)

    cdef void add_pairwise_term(self) noexcept nogil:
        """The same sum, a row at a time, for designs too wide for third moments."""
        cdef Py_ssize_t i, k, c, p = self.family.size, n = padded(self.family.n_rows), stride = self.family.stride
        cdef double* row = self.square
        cdef vec inner
        for i in range(self.family.n_rows):
            for c in range(p):
                row[c] = self.z[c * stride + i]
            combine(self.z, stride, p, n, row, NULL, self.scratch)
            for k in range(n // LANES):
                inner = load(self.scratch + k * LANES)
                store(self.scratch + k * LANES, inner * inner * load(self.skew + k * LANES))
            fill(row, p, 0)
            add_products(self.family.x, stride, p, n, self.scratch, row)
            for c in range(p):
                add_scaled(0.5 * self.scale * self.skew[i] * self.family.x[c * stride + i], row, c + 1,
                           self.information + c * self.size)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t start = 0, p = self.family.size, end = padded(self.family.n_rows)
        cdef double value = self.inner.evaluate(theta, tolerance, exact)
        copy(self.inner.gradient, self.size, self.gradient)
        copy(self.inner.information, self.size * self.size, self.information)
        if self.size > p:
            self.family.evaluate(theta, tolerance, exact)
        value += self.scale * self.factorize()
        self.largest_variance = self.largest_hat = 0
        if exact and not self.pairwise:
            fill(self.tensor, p * p * p, 0)
        cdef bint sparse = self.family.sparse is not None and not (exact or self.graded)
        if sparse:
            self.family.sparse.squared_lengths(self.whitener, self.eta_variance)
        while start < end:
            self.add_rows(start, min(<Py_ssize_t>PANEL, end - start), exact, sparse)
            start += PANEL
        if sparse:
            self.family.add_row_scores(self.skew, self.gradient)
        if exact or self.largest_hat > 0.06:
            self.family.add_row_information(self.scratch, self.information, self.size)
        if exact and self.pairwise:
            self.add_pairwise_term()
        elif exact:
            self.add_tensor_term()
        return value

    cdef void leverage(self, Leverage* out) noexcept nogil:
        out[0] = Leverage(self.family.x, self.family.stride, self.family.size, self.family.n_rows, self.family.eta,
                          self.family.variance, self.eta_variance, self.largest_variance, self.scale,
                          self.inner.gradient)

    cdef void inform(self, const double* theta) noexcept nogil:
        """X' diag((n + h) p (1 - p)) X. The last evaluation is reused if it was as good as there."""
        cdef Py_ssize_t i, p = self.family.size
        if self.largest_hat == 0 or not self.family.evaluated_near(theta):
            self.evaluate(theta, 0, False)
        for i in range(self.family.n_rows):
            self.scratch[i] = self.family.variance[i] * (
                1 + self.eta_variance[i] * self.family.variance[i] / self.family.totals[i])
        fill(self.information, p * p, 0)
        self.family.add_row_information(self.scratch, self.information, p)
