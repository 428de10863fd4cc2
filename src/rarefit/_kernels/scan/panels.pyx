"""Sums over everyone for one variant, in single precision, a panel of people at a time.

Risks are reached from the cohort's by the change in log odds, so rounding is relative to that change.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport M_LN2, M_PI, NAN, isnan, log, sqrt

from rarefit._kernels.core.arrays cimport checked, copy, fill
from rarefit._kernels.core.lanes cimport prefetch
from rarefit._kernels.core.singles cimport SINGLES, fexpm1, flarger, flog1p, fsplit_power, fwhere_less, same

cnp.import_array()

cdef enum:
    PEOPLE = 256  # In a panel, which then stays in the first cache.
    STRIP = PEOPLE // SINGLES  # Registers in one of its columns.
    RUN = 64  # Panels whose sums are added in single precision.
    RISK = 0  # The columns that follow the covariates.
    OUTCOME = 1
    LEVERAGE = 2
    EXTRA = 3
    LOOSE = 16  # Sums that belong to no column come first.

cdef double LARGEST_SHIFT = 8  # In anyone's log odds, for single precision to keep a risk's complement.
PANEL = PEOPLE


cdef inline double largest_root(fvec squares) noexcept nogil:
    cdef Py_ssize_t lane
    cdef double result = 0
    for lane in range(SINGLES):
        result = max(result, (<float*>&squares)[lane])
    return sqrt(result)


cdef inline void fetch(const fvec* panel, Py_ssize_t n_columns, Py_ssize_t k) noexcept nogil:
    """Ask for the kth of STRIP parts of a panel, so that memory works while the arithmetic does."""
    cdef Py_ssize_t line, lines = (n_columns * SINGLES + 15) // 16
    for line in range(lines):
        prefetch(<const double*>(panel + k * n_columns) + 8 * line)


cdef inline void combine(const fvec** x, const float* coefficients, Py_ssize_t n, fvec* out) noexcept nogil:
    cdef Py_ssize_t k, j, c
    cdef fvec sums[8]
    for k in range(STRIP // 8):
        for j in range(8):
            sums[j] = same(0)
        for c in range(n):
            for j in range(8):
                sums[j] = sums[j] + same(coefficients[c]) * x[c][8 * k + j]
        for j in range(8):
            out[8 * k + j] = sums[j]


cdef inline void add_products(const fvec* left, const fvec** x, Py_ssize_t n, fvec* out,
                              Py_ssize_t width) noexcept nogil:
    """Of two adjacent columns with the first n of x, rounded up to four, into two rows of ``out``."""
    cdef Py_ssize_t block, k, j
    cdef fvec upper[4]
    cdef fvec lower[4]
    for block in range((n + 3) // 4):
        for j in range(4):
            upper[j] = lower[j] = same(0)
        for k in range(STRIP):
            for j in range(4):
                upper[j] = upper[j] + left[k] * x[4 * block + j][k]
                lower[j] = lower[j] + left[STRIP + k] * x[4 * block + j][k]
        for j in range(4):
            out[4 * block + j] = out[4 * block + j] + upper[j]
            out[width + 4 * block + j] = out[width + 4 * block + j] + lower[j]


@cython.final
cdef class Panels(Workspace):
    """``table`` is a cohort's ``panels``, and ``plain_risks`` are from the covariates' maximum-likelihood fit."""

    def __init__(self, cnp.ndarray table, cnp.ndarray plain_risks):
        cdef Py_ssize_t n = table.shape[0] * PEOPLE
        self.table, self.n_panels, self.p = (table, plain_risks), table.shape[0], table.shape[1] - EXTRA
        self.first = <fvec*>checked(table, cnp.NPY_FLOAT32)
        self.plain_risks = <fvec*>checked(plain_risks, cnp.NPY_FLOAT32)
        self.width = (self.p + 5) // 4 * 4
        self.x = <const fvec**>self.take(self.width, sizeof(void*))
        self.doses, self.called = <fvec*>self.take(n, sizeof(float)), <fvec*>self.take(n, sizeof(float))
        self.variances, self.slopes = <fvec*>self.take(n, sizeof(float)), <fvec*>self.take(n, sizeof(float))
        self.risks = self.slopes  # The penalty is done with them by then.
        self.work = <fvec*>self.take(4 * PEOPLE, sizeof(float))
        self.partial = <fvec*>self.take(LOOSE + self.width * self.width, sizeof(fvec))
        self.sums = self.zeros(LOOSE + self.width * self.width)
        self.coefficients = <float*>self.take(self.width * self.width, sizeof(float))

    cdef void load(self, Variant variant, Py_ssize_t n_people) noexcept nogil:
        cdef Py_ssize_t j
        cdef fvec* doses = self.doses
        cdef fvec* called = self.called
        for j in range(self.n_panels * STRIP):
            doses[j], called[j] = same(0), same(1)
        for j in range(n_people, self.n_panels * PEOPLE):
            (<float*>called)[j] = 0
        for j in range(variant.n):
            if isnan(variant.doses[j]):
                (<float*>called)[variant.people[j]] = 0
            else:
                (<float*>doses)[variant.people[j]] = <float>variant.doses[j]

    cdef const fvec* turn_to(self, Py_ssize_t panel) noexcept nogil:
        """Point x at the panel's covariates and then at its doses, and return its other columns."""
        cdef Py_ssize_t c
        cdef const fvec* columns = self.first + panel * (self.p + EXTRA) * STRIP
        for c in range(self.width):
            self.x[c] = columns + c * STRIP if c < self.p else self.doses + panel * STRIP
        return columns + self.p * STRIP

    cdef double outcome(self, Py_ssize_t person) noexcept nogil:
        cdef Py_ssize_t column = person // PEOPLE * (self.p + EXTRA) + self.p + OUTCOME
        return (<const float*>self.first)[column * PEOPLE + person % PEOPLE]

    cdef void collect(self, Py_ssize_t panel, Py_ssize_t n_rows) noexcept nogil:
        """After a run of panels, move the partial sums into double precision."""
        cdef Py_ssize_t i, lane, n = LOOSE + n_rows * self.width
        cdef double total
        if panel == 0:
            fill(self.sums, n, 0)
        if panel % RUN == RUN - 1 or panel == self.n_panels - 1:
            for i in range(n):
                total = 0
                for lane in range(SINGLES):
                    total += (<float*>(self.partial + i))[lane]
                self.sums[i] += total
                self.partial[i] = same(0)

    cdef void round(self, const double* values, Py_ssize_t n, Py_ssize_t at) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(n):
            self.coefficients[at + i] = <float>values[i]

    cdef double likelihood(self, const double* theta, double* gradient, double* information) noexcept nogil:
        """The gain in log likelihood over the cohort's fit, with its gradient and information; NaN if too far."""
        cdef Py_ssize_t panel, k, c, n = self.p + 1, width = self.width
        cdef const fvec* fitted
        cdef const fvec* called
        cdef const fvec* upper
        cdef const fvec* lower
        cdef fvec* variances
        cdef fvec* slopes
        cdef fvec* pair = self.work
        cdef fvec* residuals = self.work + 2 * STRIP
        cdef fvec shift, risk, outcome, gain, inverse, value, farthest = same(0)
        self.round(theta, n, 0)
        for panel in range(self.n_panels):
            fitted, called, value = self.turn_to(panel), self.called + panel * STRIP, same(0)
            variances, slopes = self.variances + panel * STRIP, self.slopes + panel * STRIP
            combine(self.x, self.coefficients, n, residuals)
            for k in range(STRIP):
                pair[k], farthest = fexpm1(residuals[k]), flarger(farthest, residuals[k] * residuals[k])
            for k in range(STRIP):
                fetch(fitted + EXTRA * STRIP, self.p + EXTRA, k)
                shift, risk = residuals[k], fitted[RISK * STRIP + k] * called[k]
                outcome, gain = fitted[OUTCOME * STRIP + k] * called[k], risk * pair[k]
                inverse = same(1) / (same(1) + gain)
                value = value + (outcome * shift - flog1p(gain, inverse))
                risk = (risk + risk * pair[k]) * inverse
                variances[k] = risk * (same(1) - fitted[RISK * STRIP + k]) * inverse
                slopes[k], residuals[k] = variances[k] * (same(0.5) - risk), outcome - risk
            self.partial[0] = self.partial[0] + value
            for c in range(n // 2 + 1):  # The residuals follow the weighted columns, as row n.
                upper, lower = self.x[2 * c], self.x[2 * c + 1]
                for k in range(STRIP):
                    pair[k] = variances[k] * upper[k] if 2 * c < n else residuals[k]
                    pair[STRIP + k] = variances[k] * lower[k] if 2 * c + 1 < n else residuals[k]
                add_products(pair, self.x, min(2 * c + 2, n), self.partial + LOOSE + 2 * c * width, width)
            self.collect(panel, width)
        for c in range(n):
            copy(self.sums + LOOSE + c * width, c + 1, information + c * n)
        copy(self.sums + LOOSE + n * width, n, gradient)
        return self.sums[0] if largest_root(farthest) < LARGEST_SHIFT else NAN

    cdef Hats penalty(self, const double* whitener, double scale, double* shared, double* own) noexcept nogil:
        """The gradient of Firth's penalty at the last ``likelihood``, in two parts: the covariates' and the dose's.

        ``whitener`` inverts the information's factor. A positive ``scale`` stands for the covariates' rows of it: their
        leverages are taken as that multiple of the cohort's.
        """
        cdef Py_ssize_t panel, k, c, p = self.p, n = p + 1
        cdef const fvec* fitted
        cdef const fvec* variances
        cdef const fvec* slopes
        cdef fvec* leverages = self.work
        cdef fvec* row = self.work + STRIP
        cdef fvec square, weight, hat
        cdef fvec sums[4]
        self.round(whitener, n * n, 0)
        for panel in range(self.n_panels):
            fitted = self.turn_to(panel)
            variances, slopes = self.variances + panel * STRIP, self.slopes + panel * STRIP
            for k in range(STRIP):
                leverages[k] = same(<float>scale) * fitted[LEVERAGE * STRIP + k]
            for c in range(0 if scale else p):
                combine(self.x, self.coefficients + c * n, c + 1, row)
                for k in range(STRIP):
                    leverages[k] = leverages[k] + row[k] * row[k]
            combine(self.x, self.coefficients + p * n, n, row)
            for c in range(4):
                sums[c] = same(0)
            for k in range(STRIP):
                fetch(fitted + EXTRA * STRIP, p + EXTRA, k)
                square = row[k] * row[k]
                weight, hat = variances[k] * square, variances[k] * (leverages[k] + square)
                sums[0], sums[1] = sums[0] + weight * square, sums[1] + weight * leverages[k]
                sums[2], sums[3] = sums[2] + weight * hat, sums[3] + weight * hat * hat
                leverages[k], row[k] = slopes[k] * leverages[k], slopes[k] * square
            for c in range(4):
                self.partial[c] = self.partial[c] + sums[c]
            add_products(self.work, self.x, n, self.partial + LOOSE, self.width)
            self.collect(panel, 2)
        copy(self.sums + LOOSE, n, shared)
        copy(self.sums + LOOSE + self.width, n, own)
        return Hats(self.sums[0], self.sums[1], self.sums[2], self.sums[3])

    cdef Moments score(self, const double* shift, const double* path, double* gradient,
                       double* products) noexcept nogil:
        """Of the sum of r (outcome - risk), where r = x'path and the plain fit's log odds have moved by z'shift.

        Also sets ``risks``, the likelihood's gradient there, and the sums of w r x. Too far a shift makes
        ``largest_weight`` NaN.
        """
        cdef Py_ssize_t panel, k, c, p = self.p, n = p + 1
        cdef const fvec* outcomes
        cdef const fvec* called
        cdef const fvec* doses
        cdef const fvec* before
        cdef fvec* risks
        cdef fvec* work = self.work
        cdef fvec zero = same(0), one = same(1), largest = zero, farthest = zero, every = one, none = one
        cdef fvec risk, gain, w, r, r2, even, odd, carrier, sine, power
        cdef fvec sums[LOOSE]
        cdef Moments result
        self.round(shift, p, 0)
        self.round(path, n, n)
        for panel in range(self.n_panels):
            outcomes, called = self.turn_to(panel) + OUTCOME * STRIP, self.called + panel * STRIP
            doses, before, risks = self.x[p], self.plain_risks + panel * STRIP, self.risks + panel * STRIP
            combine(self.x, self.coefficients, p, work)
            combine(self.x, self.coefficients + n, n, work + STRIP)
            for c in range(LOOSE):
                sums[c] = zero
            for k in range(STRIP):
                gain, farthest = before[k] * fexpm1(work[k]), flarger(farthest, work[k] * work[k])
                risks[k] = called[k] * (before[k] + gain) / (one + gain)
            for k in range(STRIP):
                fetch(outcomes + (EXTRA - OUTCOME) * STRIP, p + EXTRA, k)
                risk, r = risks[k], work[STRIP + k] * called[k]
                w, r2 = risk * (one - risk), r * r
                work[k], work[STRIP + k] = outcomes[k] * called[k] - risk, w * r
                even, largest = w * r2, flarger(largest, r2)
                odd = even * r * (one - risk - risk)
                sums[2], sums[3] = sums[2] + even, sums[3] + odd
                r2 = flarger(r2, same(1e-6))  # Its powers must not be subnormal, which is slow.
                even, odd = even * r2, odd * r2
                sums[4], sums[5] = sums[4] + even * (one - same(6) * w), sums[5] + odd * (one - same(12) * w)
                even, odd = even * r2, odd * r2
                sums[6] = sums[6] + even * (one - w * (same(30) - same(120) * w))
                sums[7] = sums[7] + odd * (one - w * (same(60) - same(360) * w))
                sums[8] = sums[8] + even * r2 * (one - w * (same(126) - w * (same(1680) - same(5040) * w)))
            for k in range(STRIP):
                risk, carrier = risks[k], fwhere_less(doses[k], same(0.5), zero, one)
                w, r = risk * (one - risk), doses[k]
                sums[0], sums[1] = sums[0] + carrier * risk, sums[1] + r * outcomes[k]
                sums[9], sums[10] = sums[9] + r * risk, sums[10] + w * r * r
                sums[11] = sums[11] + fwhere_less(zero, r, outcomes[k], zero)
                every = fsplit_power(every * fwhere_less(zero, r, risk, one), &power)
                sums[12] = sums[12] + power
                none = fsplit_power(none * fwhere_less(zero, r, flarger(one - risk, same(1e-12)), one), &power)
                sums[13] = sums[13] + power
                r = (r - carrier - fwhere_less(r, same(1.5), zero, one)) * same(M_PI)
                sine = r - r * r * r * (same(1.0 / 6) - r * r * same(1.0 / 126))
                sums[14] = sums[14] + w * sine * sine
            for c in range(LOOSE):
                self.partial[c] = self.partial[c] + sums[c]
            add_products(work, self.x, n, self.partial + LOOSE, self.width)
            self.collect(panel, 2)
        copy(self.sums + LOOSE, n, gradient)
        copy(self.sums + LOOSE + self.width, n, products)
        copy(self.sums, ORDER + 1, result.cumulants)
        result.expected_case_carriers, result.observed, result.mean = self.sums[0], self.sums[1], self.sums[9]
        result.variance, result.cases, result.damping = self.sums[10], self.sums[11], 2 * self.sums[14]
        result.largest_weight = largest_root(largest) if largest_root(farthest) < LARGEST_SHIFT else NAN
        result.log_every, result.log_none = M_LN2 * self.sums[12], M_LN2 * self.sums[13]
        for k in range(SINGLES):
            result.log_every += log((<float*>&every)[k])
            result.log_none += log((<float*>&none)[k])
        return result
