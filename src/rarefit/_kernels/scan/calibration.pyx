"""A variant's score under the fit without it, and the score's null distribution."""

cimport cython
cimport numpy as cnp
from libc.math cimport M_PI, NAN, cos, exp, isnan, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, combine, dot, solve
from rarefit._kernels.core.arrays cimport copy, fill, new_doubles, padded
from rarefit._kernels.core.workspace cimport Signal
from rarefit._kernels.scan.tails cimport MOST_BINS, Score, convolved_tail, saddlepoint_tail
from rarefit._kernels.solve.newton cimport Newton

cnp.import_array()

TEST_COLUMNS = ("logpvalue", "saddlepoint", "score", "score_variance")

cdef double TOLERANCE = 5e-4  # Bound on the expansion's error in the score, in standard deviations.
cdef double CARRIER = 0.5  # The least dose that counts as a carrier.
cdef double MOSTLY_UNEXPLAINED = 0.97  # Convolution ignores that covariates were fitted, and errs up by the rest.
cdef double FEW_COPIES = 20  # With no more, the score is too discrete for the saddlepoint.
cdef double LEAST_TAIL = 1e-280  # Below it, a convolution's terms underflow.
cdef double LARGEST_SKEW_TERM = 0.03  # About the relative error in a tail from taking non-carriers as normal.
LEAST_CARRIED = CARRIER


@cython.final
cdef class Calibrator(Workspace):
    """Tests the variant whose rows ``plain`` has loaded. That is centred on the covariates' maximum-likelihood fit."""

    def __init__(self, Expansion plain, Signal signal):
        cdef Py_ssize_t n = plain.size
        self.plain, self.null = plain, Search(Newton(plain, True))
        self.null.solver.signal = signal
        axis = new_doubles(n)
        axis[n - 1] = 1
        self.null.solver.restrict(axis.reshape(1, -1), new_doubles(1))
        self.theta, self.path = self.zeros(n), self.zeros(n)
        self.factor, self.bins = self.zeros(n * n), self.zeros(2 * MOST_BINS)

    cdef bint calibrate(self, Doses summary, ScoreTest* test, double* expected_case_carriers) noexcept nogil:
        """Twice the smaller tail of the variant's score, under the fit without it; False if the rows loaded fail."""
        cdef Py_ssize_t i, p = self.plain.p, n = p + 1
        cdef const double* doses = self.plain.family.x + p * self.plain.family.stride
        cdef double tail = -1
        fill(self.theta, n, 0)
        if summary.n_missing and isnan(self.null.maximize(self.theta, NULL, NULL).value):
            return False
        self.plain.evaluate(self.theta, 0, True)
        if summary.n_missing:
            expected_case_carriers[0] = 0
            for i in range(self.plain.family.n_rows):
                expected_case_carriers[0] += 1 / (1 + exp(-self.plain.family.eta[i])) if doses[i] >= CARRIER else 0
        copy(self.plain.information, n * n, self.factor)
        cholesky(self.factor, n, 1e-30, 0)
        cdef double variance = self.factor[n * n - 1] * self.factor[n * n - 1]
        cdef double unexplained = variance / self.plain.information[n * n - 1]
        # An error in d reaches the score only through the carriers' leverage.
        cdef double exposure = sqrt(min(max(self.plain.max_leverage, 1 - unexplained), 1.0))
        if not self.plain.error(self.theta, 0) * exposure <= TOLERANCE * sqrt(dot(self.theta, self.theta, p)):
            return False
        # These coefficients turn a row into its dose less what the covariates predict of that.
        fill(self.path, p, 0)
        add_scaled(-1, self.plain.information + p * n, p, self.path)
        solve(self.factor, n, p, self.path)
        self.path[p] = 1
        test.score, test.score_variance = dot(self.path, self.plain.gradient, n), variance
        if not (unexplained > 1e-9 and variance > 1e-30):  # The covariates alone predict the carriers' outcomes.
            test.score = test.score_variance = test.logpvalue = 0
            return True
        if unexplained > MOSTLY_UNEXPLAINED or summary.total <= FEW_COPIES * summary.most:
            tail = convolved_tail(self.plain.family.eta, self.plain.family.events, doses, self.plain.family.n_rows, self.bins)
        test.saddlepoint = not tail > LEAST_TAIL
        tail = self.approximate(summary, test.score, variance) if test.saddlepoint else log(tail)
        test.logpvalue = 0 if tail > -log(2) else log(2) + tail
        return not isnan(test.logpvalue)

    cdef double approximate(self, Doses summary, double observed, double variance) noexcept nogil:
        """The log of the smaller tail; NaN if the people not loaded are too far from normal."""
        cdef Py_ssize_t i, p = self.plain.p
        cdef const double* doses = self.plain.family.x + p * self.plain.family.stride
        cdef double rest = variance, damping = 0, carried = 0, summed = 0, span, reach, tail
        cdef int side = 1 if observed > 0 else -1
        combine(self.plain.family.x, self.plain.family.stride, p + 1, padded(self.plain.family.n_rows), self.path, NULL, self.plain.family.odds)
        for i in range(self.plain.family.n_rows):
            rest -= self.plain.family.variance[i] * self.plain.family.odds[i] * self.plain.family.odds[i]
            if not summary.whole and doses[i] != 0:
                damping += self.plain.family.variance[i] * (1 - cos(2 * M_PI * doses[i]))
                summed += (self.plain.family.events[i] + self.plain.family.variance[i]) * doses[i]
                carried += (self.plain.family.events[i] + self.plain.family.variance[i]) * doses[i] * (doses[i] >= CARRIER)
        # Dosages near whole numbers keep part of the lattice: the characteristic function at 2 pi says how much.
        # Doses near 0 make no steps, so it counts only for the carriers' share of the observed and expected sums.
        span = exp(-damping) * (carried / summed if summed > 0 else 1)
        span = summary.most if summary.least == summary.most else span
        cdef Score score = Score(self.plain.family.eta, self.plain.family.odds, self.plain.family.n_rows, max(rest, 0.0) * self.plain.expanded)
        tail = saddlepoint_tail(score, observed, side, span, &reach)
        # About the third-order term of their log moment generating function, which matters near the mean too.
        rest = max(reach * reach, 1 / variance) * score.rest
        if rest * sqrt(rest * self.plain.max_leverage) / 6 > LARGEST_SKEW_TERM:
            return NAN
        return min(tail, saddlepoint_tail(score, observed, -side, span, &reach)) if tail > -1.2 else tail
