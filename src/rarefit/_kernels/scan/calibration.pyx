"""A variant's score under the fit without it, and the score's null distribution."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, isnan, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, combine, dot, solve
from rarefit._kernels.core.arrays cimport copy, fill, new_doubles, padded
from rarefit._kernels.core.workspace cimport Signal
from rarefit._kernels.scan.tails cimport (MOST_BINS, Score, Support, convolved_tails, least_logpvalue,
                                          saddlepoint_tails, score_cumulants, support_of)
from rarefit._kernels.solve.newton cimport Newton

cnp.import_array()

TEST_COLUMNS = (
    "at_least", "beyond", "side_at_least", "side_beyond", "least_logpvalue", "saddlepoint", "score", "score_variance",
)

cdef double TOLERANCE = 5e-4  # Bound on the expansion's error in the score, in standard deviations.
cdef double CARRIER = 0.5  # The least dose that counts as a carrier.
cdef double MOSTLY_UNEXPLAINED = 0.97  # Convolution ignores that covariates were fitted, and errs up by the rest.
cdef double FEW_COPIES = 20  # With no more, the score is too discrete for the saddlepoint.
cdef double LARGEST_SKEW_TERM = 0.03  # About the relative error in a tail from taking non-carriers as normal.
LEAST_CARRIED = CARRIER


cdef bint may_convolve(Doses summary, double unexplained) noexcept nogil:
    return unexplained > MOSTLY_UNEXPLAINED or summary.total <= FEW_COPIES * summary.most


@cython.final
cdef class Calibrator(Workspace):
    """Tests the variant whose rows ``plain`` has loaded. That is centred on the covariates' maximum-likelihood fit."""

    def __init__(self, Expansion plain, Signal signal):
        cdef Py_ssize_t n = plain.size
        self.plain, self.family, self.null = plain, plain.family, Search(Newton(plain, True))
        self.null.solver.signal = signal
        axis = new_doubles(n)
        axis[n - 1] = 1
        self.null.solver.restrict(axis.reshape(1, -1), new_doubles(1))
        self.theta, self.path = self.zeros(n), self.zeros(n)
        self.factor, self.bins = self.zeros(n * n), self.zeros(2 * MOST_BINS)

    cdef bint calibrate(self, Doses summary, ScoreTest* test, double* expected_case_carriers) noexcept nogil:
        """The tails of the variant's score, under the fit without it; False if the rows loaded fail."""
        cdef Py_ssize_t i, p = self.plain.p, n = p + 1
        cdef const double* doses = self.family.x + p * self.family.stride
        fill(self.theta, n, 0)
        if summary.n_missing and isnan(self.null.maximize(self.theta, NULL, NULL).value):
            return False
        self.plain.evaluate(self.theta, 0, True)
        if summary.n_missing:
            expected_case_carriers[0] = 0
            for i in range(self.family.n_rows):
                expected_case_carriers[0] += 1 / (1 + exp(-self.family.eta[i])) if doses[i] >= CARRIER else 0
        copy(self.plain.information, n * n, self.factor)
        cholesky(self.factor, n, 1e-30, 0)
        cdef double variance = self.factor[n * n - 1] * self.factor[n * n - 1]
        cdef double unexplained = variance / self.plain.information[n * n - 1]
        # These coefficients turn a row into its dose less what the covariates predict of that.
        fill(self.path, p, 0)
        add_scaled(-1, self.plain.information + p * n, p, self.path)
        solve(self.factor, n, p, self.path)
        self.path[p] = 1
        # An error in d reaches the score only through the carriers' leverage, and few carriers' risks in proportion.
        cdef double exposure = sqrt(min(max(self.plain.max_leverage, 1 - unexplained), 1.0))
        cdef double allowed = TOLERANCE * min(sqrt(variance), variance / summary.most)
        if not (self.plain.error(self.theta, 0) * exposure <= TOLERANCE * sqrt(dot(self.theta, self.theta, p))
                or self.plain.score_error(self.theta, self.path) <= allowed):
            return False
        test.score, test.score_variance = dot(self.path, self.plain.gradient, n), variance
        if not (unexplained > 1e-9 and variance > 1e-30):  # The covariates alone predict the carriers' outcomes.
            test[0] = ScoreTest(Tails(0, -INFINITY, 0, -INFINITY), 0, 0, 0, 0)
            return True
        for i in range(self.family.n_rows):
            self.family.odds[i] = exp(self.family.eta[i]) if doses[i] > 0 else 0
        cdef Sum carried = Sum(doses, self.family.odds, self.family.events, self.family.n_rows)
        test.least_logpvalue = least_logpvalue(carried)
        test.saddlepoint = not (may_convolve(summary, unexplained) and convolved_tails(carried, self.bins, &test.tails))
        return not test.saddlepoint or self.approximate(carried, test)

    cdef bint approximate(self, Sum carried, ScoreTest* test) noexcept nogil:
        """False if the people not loaded are too far from normal."""
        cdef Py_ssize_t i
        cdef Support support = support_of(carried)
        cdef double* weights = self.family.odds  # The odds are done with.
        cdef double rest = test.score_variance, reach
        combine(self.family.x, self.family.stride, self.plain.size, padded(carried.n), self.path, NULL, weights)
        for i in range(carried.n):
            rest -= self.family.variance[i] * weights[i] * weights[i]
        cdef Score score = Score(self.family.eta, weights, carried.n, max(rest, 0.0) * self.plain.expanded)
        test.tails = saddlepoint_tails(score_cumulants, &score, test.score, support, &reach)
        # About the third-order term of their log moment generating function, which matters near the mean too.
        rest = max(reach * reach, 1 / test.score_variance) * score.rest
        return not (rest * sqrt(rest * self.plain.max_leverage) / 6 > LARGEST_SKEW_TERM or isnan(test.tails.at_least))
