"""The soft penalty for a logistic model with a random intercept."""

cimport cython
from libc.math cimport fabs, log, sqrt

from rarefit._kernels.core.arrays cimport copy
from rarefit._kernels.families.binary cimport Binary
from rarefit._kernels.penalties.jeffreys cimport Jeffreys
from rarefit._kernels.random.intercept cimport Mixed


@cython.final
cdef class Soft(Jeffreys):
    """Adds ``scale`` times the negative Huber loss of log tau (Sterzinger and Kosmidis 2023)."""

    cdef Mixed mixed

    def __init__(self, Binary family, Mixed mixed, double scale):
        Jeffreys.__init__(self, family, mixed, scale)
        self.mixed, self.barrier = mixed, True

    cdef void limit_step(self, const double* theta, double* least, double* most) noexcept nogil:
        self.mixed.limit_step(theta, least, most)
        least[self.size - 1] = max(least[self.size - 1], -0.9 * theta[self.size - 1])  # The barrier is at 0.

    cdef void inform(self, const double* theta) noexcept nogil:
        """The unpenalized information. Away from its own maximum that depends on the scale; this is for log tau."""
        cdef Py_ssize_t n = self.size
        cdef double root = theta[n - 1] + self.mixed.knee, variance = theta[n - 1] * (root + self.mixed.knee)
        self.inner.inform(theta)
        copy(self.inner.information, n * n, self.information)
        self.information[n * n - 1] -= self.inner.gradient[n - 1] * (2 * root / variance - 1 / root)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t last = self.size - 1
        cdef double value = Jeffreys.evaluate(self, theta, tolerance, exact)
        cdef double spread = max(theta[last], 1e-100), other = spread + 2 * self.mixed.knee
        cdef double log_tau = log(sqrt(spread * other)), slope = 0.5 / spread + 0.5 / other
        cdef double clipped = min(max(log_tau, -1.0), 1.0)
        cdef double bend = -0.5 / (spread * spread) - 0.5 / (other * other)
        self.gradient[last] -= self.scale * clipped * slope
        self.information[self.size * self.size - 1] += self.scale * (
            clipped * bend + (slope * slope if fabs(log_tau) < 1 else 0))
        return value - self.scale * clipped * (log_tau - 0.5 * clipped)
