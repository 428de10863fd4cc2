"""The soft penalty for a logistic model with random effects."""

cimport cython
from libc.math cimport INFINITY, fabs, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled
from rarefit._kernels.core.arrays cimport copy
from rarefit._kernels.families.binary cimport Binary
from rarefit._kernels.penalties.jeffreys cimport Jeffreys
from rarefit._kernels.random.covariance cimport MOST_ENTRIES, Covariance, Matrix, Spectrum
from rarefit._kernels.random.intercept cimport Mixed
from rarefit._kernels.random.multilevel cimport Multilevel

cdef double STEP = 1e-4  # Of differences, relative to the variances: the fourth root of rounding error.


cdef inline double huber(double x) noexcept nogil:
    return 0.5 * x * x if fabs(x) < 1 else fabs(x) - 0.5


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
        return value - self.scale * huber(log_tau)


@cython.final
cdef class SoftCovariance(Jeffreys):
    """The same loss on the whitened covariance's Cholesky factor: the logarithms of its diagonal, and the rest."""

    cdef Covariance covariance

    def __init__(self, Binary family, Multilevel model, double scale):
        Jeffreys.__init__(self, family, model, scale)
        self.covariance, self.barrier = model.covariance, True

    cdef double loss(self, const double* entries) noexcept nogil:
        cdef Matrix m = self.covariance.unpack(entries)
        cdef double result = 0
        cdef int a, b, c
        for a in range(self.covariance.n_effects):
            for b in range(a + 1):
                for c in range(b):
                    m.at[a][b] -= m.at[a][c] * m.at[b][c]
                if a == b and not m.at[a][a] > 0:
                    return INFINITY
                m.at[a][b] = sqrt(m.at[a][a]) if a == b else m.at[a][b] / m.at[b][b]
                result += huber(log(m.at[a][a]) if a == b else m.at[a][b])
        return self.scale * result

    cdef double loss_near(self, const double* entries, double first, const double* one, double second,
                          const double* other) noexcept nogil:
        cdef double moved[MOST_ENTRIES]
        cdef int k
        for k in range(self.covariance.size):
            moved[k] = entries[k] + first * one[k] + second * other[k]
        return self.loss(moved)

    cdef void inform(self, const double* theta) noexcept nogil:
        """The unpenalized information, and the loss's curvature, without which it need not be positive here."""
        self.inner.inform(theta)
        copy(self.inner.information, self.size * self.size, self.information)
        self.add_loss(theta + self.family.size)

    cdef double add_loss(self, const double* entries) noexcept nogil:
        """Return it, and add its derivatives. It is cheap, so they are differences along the covariance's axes."""
        cdef int i, j, k, m = self.covariance.size, p = self.family.size
        cdef double frame[MOST_ENTRIES][MOST_ENTRIES]
        cdef double h[MOST_ENTRIES]
        cdef double bend, result = self.loss(entries)
        cdef Spectrum spectrum = self.covariance.spectrum(entries)
        for k in range(m if result < INFINITY else 0):
            self.covariance.direction(&spectrum, k, frame[k])
            h[k] = STEP * sqrt(spectrum.values[self.covariance.row[k]] * spectrum.values[self.covariance.column[k]])
            add_scaled((self.loss_near(entries, -h[k], frame[k], 0, frame[k])
                        - self.loss_near(entries, h[k], frame[k], 0, frame[k])) / (2 * h[k]), frame[k], m,
                       self.gradient + p)
            for j in range(k + 1):
                bend = (self.loss_near(entries, h[k], frame[k], h[j], frame[j])
                        + self.loss_near(entries, -h[k], frame[k], -h[j], frame[j])
                        - self.loss_near(entries, h[k], frame[k], -h[j], frame[j])
                        - self.loss_near(entries, -h[k], frame[k], h[j], frame[j])) / (4 * h[k] * h[j] * (1 + (j == k)))
                for i in range(m):
                    add_scaled(bend * frame[k][i], frame[j], m, self.information + (p + i) * self.size + p)
                    add_scaled(bend * frame[j][i], frame[k], m, self.information + (p + i) * self.size + p)
        return result

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef double value = Jeffreys.evaluate(self, theta, tolerance, exact)
        return value - self.add_loss(theta + self.family.size) if self.barrier else value
