"""Penalties built on log det(X'WX) / 2: Firth's, and the soft one for mixed models.

With z = L^-1 x for the Cholesky factor L of X'WX, a row's hat value is w z'z, so no n x n matrix is needed.
"""

cimport cython
from libc.math cimport fabs, log, sqrt

from rarefit._kernels.algebra cimport (
    add_gram, add_products, add_scaled, cholesky, combine, dot, invert_lower, lower_times,
)
from rarefit._kernels.arrays cimport copy, fill, padded
from rarefit._kernels.lanes cimport LANES, largest, load, splat, store, vec, vexpit, vmax
from rarefit._kernels.likelihood cimport Leverage, Likelihood

cdef enum:
    PANEL = 128


cdef class Jeffreys(Wrapper):
    """``inner`` plus ``scale`` log det(X'WX) / 2, with W from ``family``, whose parameters come first.

    The exact information costs n p^3 or n^2 p. Unless ``careful``, it is replaced by the larger one that treats
    the hat values as fixed extra trials, which is exact for a saturated model and close with many events.
    ``partial`` says that the family's rows account for only part of its information.
    """

    def __init__(self, Binary family, Likelihood inner, double scale):
        cdef Py_ssize_t p = family.size, n = padded(family.n_rows)
        self.wrap(inner, 0)
        self.family, self.scale, self.concave = family, scale, False
        self.pairwise = p > 16 and p * p > 2 * n
        cdef double extra_cost = 1.5 * n / p if self.pairwise else p / 6.0  # In rough evaluations.
        if extra_cost > 1.2 and n * p * p * extra_cost > 3e4:
            self.patience = 5 + <Py_ssize_t>extra_cost
        self.factor = self.zeros(3 * p * p + 2 * p)
        self.whitener, self.square = self.factor + p * p, self.factor + 2 * p * p
        self.z_stride = family.stride if self.pairwise else PANEL + 8
        self.z = self.zeros(p * self.z_stride)
        self.tensor = self.zeros(0 if self.pairwise else p * p * p)
        self.eta_variance = self.zeros(3 * family.stride)
        self.skew, self.scratch = self.eta_variance + family.stride, self.eta_variance + 2 * family.stride

    cdef double factorize(self) noexcept nogil:
        """Set L and its inverse, and return log det L."""
        cdef Py_ssize_t i, j, n, panel, start, p = self.family.size, end = padded(self.family.n_rows)
        cdef double highest = 0, result = 0, product = 1
        copy(self.family.information, p * p, self.factor)
        for i in range(p):
            highest = max(highest, self.factor[i * p + i])
        cdef double weakest = cholesky(self.factor, p, 1e-14 * highest, 0) / highest
        self.fading = weakest < 1e-12
        if weakest < 1e-7 and not self.partial:
            # Rounding has eaten the weakest direction, which a second pass in the new coordinates recovers.
            invert_lower(self.factor, p, self.whitener)
            fill(self.square, p * p, 0)
            for panel in range((end + PANEL - 1) // PANEL):
                start = panel * PANEL
                n = min(<Py_ssize_t>PANEL, end - start)
                lower_times(self.whitener, self.family.x + start, self.family.stride, p, n, self.z, self.z_stride)
                add_gram(self.z, self.z_stride, p, n, self.family.variance + start, self.square, p)
            cholesky(self.square, p, 1e-15, 0)
            copy(self.factor, p * p, self.whitener)
            fill(self.factor, p * p, 0)
            for i in range(p):
                for j in range(i + 1):
                    add_scaled(self.whitener[i * p + j], self.square + j * p, j + 1, self.factor + i * p)
        invert_lower(self.factor, p, self.whitener)
        for i in range(p):
            product *= self.factor[i * p + i]
            if i == p - 1 or not 1e-100 < product < 1e100:
                result, product = result + log(product), 1
        return result

    cdef void add_rows(self, Py_ssize_t start, Py_ssize_t n, double* gradient) noexcept nogil:
        """Add one panel's share of the gradient, and leave its weights for the information in ``scratch``."""
        cdef Py_ssize_t c, i, k, p = self.family.size
        cdef double* z = self.z + (start if self.pairwise else 0)
        cdef double weights[PANEL]
        cdef vec variance, hat, risk, tilt, highest_variance = splat(0), highest_hat = splat(0)
        lower_times(self.whitener, self.family.x + start, self.family.stride, p, n, z, self.z_stride)
        for k in range(n // LANES):
            i = start + k * LANES
            variance = splat(0)
            for c in range(p):
                variance = variance + load(z + c * self.z_stride + k * LANES) * load(z + c * self.z_stride + k * LANES)
            hat = variance * load(self.family.variance + i)
            highest_variance, highest_hat = vmax(highest_variance, variance), vmax(highest_hat, hat)
            risk = vexpit(load(self.family.eta + i))
            tilt = 1.0 - 2.0 * risk
            store(self.eta_variance + i, variance)
            store(weights + k * LANES, (0.5 * self.scale) * hat * tilt)
            risk = risk * (1.0 - risk)
            if self.careful:
                store(self.skew + i, tilt * load(self.family.variance + i))
                risk = 3.0 * risk - 0.5
            store(self.scratch + i, self.scale * hat * risk)
        self.largest_variance = max(self.largest_variance, largest(highest_variance))
        self.largest_hat = max(self.largest_hat, largest(highest_hat))
        add_products(self.family.x + start, self.family.stride, p, n, weights, gradient)
        if self.careful and not self.pairwise:
            for c in range(p):
                for k in range(n // LANES):
                    store(weights + k * LANES,
                          load(self.skew + start + k * LANES) * load(z + c * self.z_stride + k * LANES))
                add_gram(z, self.z_stride, c + 1, n, weights, self.tensor + c * p * p, p)

    cdef void add_tensor_term(self) noexcept nogil:
        """Add the sum over pairs of rows of s_i s_j (z_i'z_j)^2 x_i x_j' / 2, from the third moments of z."""
        cdef Py_ssize_t a, b, p = self.family.size
        cdef double* tensor = self.tensor
        cdef double* row = self.square
        mirror_tensor(tensor, p)
        for a in range(p - 1, -1, -1):  # The first index goes back from z to x.
            fill(row, p * p, 0)
            for b in range(a + 1):
                add_scaled(self.factor[a * p + b], tensor + b * p * p, p * p, row)
            copy(row, p * p, tensor + a * p * p)
            for b in range(a, p):
                self.information[b * self.size + a] += 0.5 * self.scale * dot(row, tensor + b * p * p, p * p)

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

    cdef double evaluate(self, const double* theta, double tolerance) noexcept nogil:
        cdef Py_ssize_t start = 0, p = self.family.size, end = padded(self.family.n_rows)
        cdef double value = self.inner.evaluate(theta, tolerance)
        copy(self.inner.gradient, self.size, self.gradient)
        copy(self.inner.information, self.size * self.size, self.information)
        if self.size > p:
            self.family.evaluate(theta, tolerance)
        value += self.scale * self.factorize()
        self.largest_variance = self.largest_hat = 0
        if self.careful and not self.pairwise:
            fill(self.tensor, p * p * p, 0)
        while start < end:
            self.add_rows(start, min(<Py_ssize_t>PANEL, end - start), self.gradient)
            start += PANEL
        if self.careful or self.largest_hat > 0.06:
            add_gram(self.family.x, self.family.stride, p, end, self.scratch, self.information, self.size)
        if self.careful and self.pairwise:
            self.add_pairwise_term()
        elif self.careful:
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
            self.careful = False
            self.evaluate(theta, 0)
        for i in range(self.family.n_rows):
            self.scratch[i] = self.family.variance[i] * (
                1 + self.eta_variance[i] * self.family.variance[i] / self.family.totals[i])
        fill(self.information, p * p, 0)
        add_gram(self.family.x, self.family.stride, p, padded(self.family.n_rows), self.scratch, self.information, p)


@cython.final
cdef class Soft(Jeffreys):
    """Adds ``scale`` times the negative Huber loss of log tau (Sterzinger and Kosmidis 2023)."""

    def __init__(self, Binary family, Likelihood mixed, double scale):
        Jeffreys.__init__(self, family, mixed, scale)
        self.barrier = True

    cdef void inform(self, const double* theta) noexcept nogil:
        """The unpenalized information. Away from its own maximum that depends on the scale; this is for log tau."""
        cdef Py_ssize_t n = self.size
        cdef double root = theta[n - 1] + self.knee, variance = theta[n - 1] * (root + self.knee)
        self.inner.inform(theta)
        copy(self.inner.information, n * n, self.information)
        self.information[n * n - 1] -= self.inner.gradient[n - 1] * (2 * root / variance - 1 / root)

    cdef double evaluate(self, const double* theta, double tolerance) noexcept nogil:
        cdef Py_ssize_t last = self.size - 1
        cdef double value = Jeffreys.evaluate(self, theta, tolerance)
        cdef double spread = max(theta[last], 1e-100), other = spread + 2 * self.knee
        cdef double log_tau = log(sqrt(spread * other)), slope = 0.5 / spread + 0.5 / other
        cdef double clipped = min(max(log_tau, -1.0), 1.0)
        cdef double bend = -0.5 / (spread * spread) - 0.5 / (other * other)
        self.gradient[last] -= self.scale * clipped * slope
        self.information[self.size * self.size - 1] += self.scale * (
            clipped * bend + (slope * slope if fabs(log_tau) < 1 else 0))
        return value - self.scale * clipped * (log_tau - 0.5 * clipped)
