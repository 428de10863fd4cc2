"""The logistic likelihood of one variant, exact for its carriers and expanded for everyone else.

Parameters are the shifts d of p covariate coefficients from a fit without the variant, then the variant's coefficient.
A person is a row of p covariates z, whitened by the information of that fit, then log odds, outcome and z'z.
The moments are the score u, the information A, the curvature of half the log determinant, and the slopes T of A.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, exp, isnan, sqrt

from rarefit._kernels.core.algebra cimport add_gram, add_products, add_scaled, dot, mirror
from rarefit._kernels.core.arrays cimport copy, copy_of, doubles, fill, indices, padded
from rarefit._kernels.penalties.jeffreys cimport mirror_tensor
from rarefit._kernels.core.lanes cimport LANES, load, prefetch, splat, store, vec, vexp

cnp.import_array()

cdef enum:
    PANEL = 192  # People at a time, so that they stay in the first cache.
    STRIDE = PANEL + 8
    AHEAD = 12  # People fetched from memory before they are needed.
    LOG_ODDS = 0
    OUTCOME = 1
    LEVERAGE = 2
    EXTRA = 3

cdef double LARGEST_SHIFT = 1.5  # In anyone's log odds. The series of log(1 + exp(x)) can diverge from pi on.
cdef double SECOND_ORDER = 2e-4  # Allowed in the value for effects that are not linear in the remainder.


@cython.final
cdef class Expansion(Wrapper):
    """``family`` has room for everyone, and is overwritten. ``cohort`` is a ``rarefit.scanning.cohort.Cohort``."""

    def __init__(self, Binary family, cohort):
        cdef Py_ssize_t p = family.size - 1
        self.wrap(family, 0)
        self.family, self.owner, self.p, self.n_people = family, cohort, p, family.n_rows
        self.people, self.cohort_moments = doubles(cohort.people), doubles(cohort.moments)
        self.leverage_gram, self.hat_gram = doubles(cohort.leverage_gram), doubles(cohort.hat_gram)
        self.origin, self.max_leverage = doubles(cohort.origin), cohort.max_leverage
        self.panel, self.remainder = self.zeros((p + EXTRA) * STRIDE), Remainder(cohort.sample)
        self.influential, self.n_influential = indices(cohort.influential), len(cohort.influential)
        self.joined_people = <Py_ssize_t*>self.take(self.n_people, sizeof(Py_ssize_t))
        self.joined_doses = self.zeros(self.n_people)
        self.shifted_information, self.weights = self.zeros(p * p), self.zeros(5 * PANEL)
        self.hat_moments = self.zeros(p * p)
        if self.cohort_moments:
            self.moments = self.zeros(p * (1 + p * (2 + p)))

    def total_moments(self):
        """Those of the whole cohort."""
        cdef Py_ssize_t size = self.p * (1 + self.p * (2 + self.p))
        self.moments, self.for_penalty = self.zeros(size), True
        with nogil:
            self.add_moments(NULL, self.n_people, 1, True)
        return copy_of(self.moments, size)

    cdef void put(self, Py_ssize_t row, Py_ssize_t person, double dose) noexcept nogil:
        cdef Py_ssize_t c, p = self.p, stride = self.family.stride
        cdef const double* source = self.people + person * (p + EXTRA)
        cdef double* x = <double*>self.family.x + row
        for c in range(p):
            x[c * stride] = source[c]
        x[p * stride] = dose
        (<double*>self.family.offset)[row] = source[p + LOG_ODDS]
        self.family.events[row], self.family.totals[row] = source[p + OUTCOME], 1

    cdef void end_rows(self, Py_ssize_t n_rows, Py_ssize_t least) noexcept nogil:
        """End the rows here, with blank ones up to ``least`` and to the end of the last block."""
        self.family.n_rows = max(n_rows, least)
        cdef Py_ssize_t c, spare = padded(self.family.n_rows) - n_rows
        for c in range(self.size):
            fill(<double*>self.family.x + c * self.family.stride + n_rows, spare, 0)
        fill(self.family.events + n_rows, spare, 0)
        fill(self.family.totals + n_rows, spare, 0)

    cdef void gather(self, const Py_ssize_t* people, Py_ssize_t start, Py_ssize_t end) noexcept nogil:
        """Write the next of these people, or of everyone, into the panel by columns, and blank their last block."""
        cdef Py_ssize_t i, c, n = min(<Py_ssize_t>PANEL, end - start), width = self.p + EXTRA
        cdef double* panel = self.panel
        cdef const double* source
        for i in range(n):
            if people:
                source = self.people + people[min(start + i + AHEAD, end - 1)] * width
                for c in range(width // 8 + 1):
                    prefetch(source + 8 * c)
            source = self.people + (people[start + i] if people else start + i) * width
            for c in range(width):
                panel[c * STRIDE + i] = source[c]
        for c in range(width):
            fill(panel + c * STRIDE + n, padded(n) - n, 0)

    cdef void add_moments(self, const Py_ssize_t* people, Py_ssize_t count, double sign,
                          bint third_order) noexcept nogil:
        """Add or subtract those of these people, or of everyone. T is kept for a >= b >= c only."""
        cdef Py_ssize_t i, k, c, n, start = 0, p = self.p
        cdef double* weights = self.weights
        cdef const double* x = self.panel
        cdef const double* extra = x + p * STRIDE
        cdef vec odds, risk, variance
        while start < count:
            self.gather(people, start, count)
            n = padded(min(<Py_ssize_t>PANEL, count - start))
            for k in range(n // LANES):
                i = k * LANES
                odds = vexp(load(extra + LOG_ODDS * STRIDE + i))
                variance = splat(1) / (1.0 + odds)
                risk = odds * variance
                variance = variance * risk
                store(weights + i, sign * (load(extra + OUTCOME * STRIDE + i) - risk))
                store(weights + PANEL + i, sign * variance)
                store(weights + 2 * PANEL + i,
                      0.5 * sign * variance * (1.0 - 6.0 * variance) * load(extra + LEVERAGE * STRIDE + i))
                store(weights + 3 * PANEL + i, sign * variance * (1.0 - 2.0 * risk))
                store(weights + 4 * PANEL + i, sign * variance * variance * load(extra + LEVERAGE * STRIDE + i))
            add_products(x, STRIDE, p, n, weights, self.moments)
            add_gram(x, STRIDE, p, n, weights + PANEL, self.moments + p, p)
            if self.for_penalty:
                add_gram(x, STRIDE, p, n, weights + 2 * PANEL, self.moments + p + p * p, p)
                add_gram(x, STRIDE, p, n, weights + 4 * PANEL, self.hat_moments, p)
            if third_order:
                for c in range(p):
                    for k in range(n // LANES):
                        i = k * LANES
                        store(weights + i, load(weights + 3 * PANEL + i) * load(x + c * STRIDE + i))
                    add_gram(x, STRIDE, c + 1, n, weights, self.moments + p + (2 + c) * p * p, p)
            start += n

    cdef void load_everyone(self, Variant variant) noexcept nogil:
        """Be exact for everyone with a call."""
        cdef Py_ssize_t person, j = 0, n = 0
        cdef double dose
        for person in range(self.n_people):
            dose = 0
            if j < variant.n and variant.people[j] == person:
                dose, j = variant.doses[j], j + 1
            if not isnan(dose):
                self.put(n, person, dose)
                n += 1
        self.end_rows(n, 0)
        self.expanded = self.abandoned = False

    cdef void load_carriers(self, Variant variant, bint third_order) noexcept nogil:
        """Take the variant's people out of the moments. Unless ``third_order``, only d = 0 may be evaluated."""
        cdef Py_ssize_t j, n = 0, p = self.p
        self.expanded, self.abandoned, self.pending = True, False, variant
        copy(self.cohort_moments, p * (1 + p * (2 + p * third_order)), self.moments)
        copy(self.hat_gram, p * p * self.for_penalty, self.hat_moments)
        self.add_moments(variant.people, variant.n, -1, third_order)
        for j in range(variant.n):
            if not isnan(variant.doses[j]):
                self.put(n, variant.people[j], variant.doses[j])
                n += 1
        self.end_rows(n, 0)
        mirror(self.moments + p, p)
        mirror(self.moments + p + p * p, p)
        if third_order:
            mirror_tensor(self.moments + p + 2 * p * p, p)

    cdef Variant with_influential(self, Variant variant) noexcept nogil:
        """The same variant, listing the people whose log odds move most easily too, so that they are exact."""
        cdef Py_ssize_t i = 0, j = 0, n = 0
        while i < self.n_influential or j < variant.n:
            if j < variant.n and (i == self.n_influential or variant.people[j] <= self.influential[i]):
                self.joined_people[n], self.joined_doses[n] = variant.people[j], variant.doses[j]
                j += 1
            else:
                self.joined_people[n], self.joined_doses[n] = self.influential[i], 0
            i += i < self.n_influential and self.influential[i] == self.joined_people[n]
            n += 1
        return Variant(self.joined_people, self.joined_doses, n)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        """Also leaves everyone's information in the family, for a penalty, and A + T d in ``shifted_information``."""
        cdef Py_ssize_t c, p = self.p, size = self.size
        cdef double value = self.family.evaluate(theta, tolerance, exact), before, after
        copy(self.family.gradient, size, self.gradient)
        if self.expanded:
            copy(self.moments + p, p * p, self.shifted_information)
            for c in range(p):
                if theta[c] != 0:
                    add_scaled(theta[c], self.moments + p + (2 + c) * p * p, p * p, self.shifted_information)
            for c in range(p):
                before, after = dot(self.moments + p + c * p, theta, p), dot(self.shifted_information + c * p, theta, p)
                value += theta[c] * (self.moments[c] - before / 3 - after / 6)
                self.gradient[c] += self.moments[c] - 0.5 * (before + after)
                add_scaled(1, self.shifted_information + c * p, c + 1, self.family.information + c * size)
        copy(self.family.information, size * size, self.information)
        return value

    cdef bint reliable(self, const double* theta) noexcept nogil:
        self.abandoned |= self.expanded and not (
            sqrt(self.max_leverage * dot(theta, theta, self.p)) < LARGEST_SHIFT
            or self.sample(theta, NULL) < SECOND_ORDER)
        return not self.abandoned

    cdef bint admits(self, const double* theta) noexcept nogil:
        """Once a search has failed, its remaining climbs would only chase the expansion's own maxima."""
        return not self.abandoned

    cdef double error(self, const double* theta, double rest) noexcept nogil:
        """Bounds the fourth-order term of twice the value, and adds ``rest`` times the hat-weighted squared shift.

        With s = z'd the term is at most the sum of w s^4 / 12, and s^2 is at most z'z d'd.
        """
        cdef double square = dot(theta, theta, self.p), shift = sqrt(self.max_leverage * square), form = 0
        cdef Py_ssize_t i
        if not self.expanded:
            return 0
        if not shift < LARGEST_SHIFT:
            return INFINITY
        for i in range(self.p):
            form += theta[i] * dot(self.leverage_gram + i * self.p, theta, self.p)
        return exp(shift) * form * (square / 12 + rest)

    cdef double sample(self, const double* theta, const double* covariance) noexcept nogil:
        """Find the remainder's terms, which is slower than ``error`` and far sharper.

        Returns the size of its effects on the value that are not linear in it.
        """
        if self.pending.people:
            self.remainder.leave_out(self.pending.people, self.pending.n)
            self.pending.people = NULL
        if not self.remainder.move(theta):
            return INFINITY
        cdef double square = self.remainder.find_terms(covariance)
        cdef double size = self.remainder.size(self.remainder.terms, NULL)
        # The remainder's slope, four times its size over d, moves the maximum, which gains half that squared.
        return square + 8 * size * size / max(dot(theta, theta, self.p), 1e-300)

    cdef double score_error(self, const double* theta, const double* path) noexcept nogil:
        """Of the unpenalized slope along a path, from the sample."""
        return self.remainder.slope(path) if self.sample(theta, NULL) < SECOND_ORDER else INFINITY


@cython.final
cdef class ExpandedJeffreys(Jeffreys):
    """Firth's penalty, with the share of the people whom the expansion stands for."""

    def __init__(self, Expansion expansion):
        Jeffreys.__init__(self, expansion.family, expansion, 1)
        expansion.for_penalty = True
        self.expansion, self.covariance = expansion, self.zeros(expansion.p * expansion.p)

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t a, k, p = self.expansion.p, size = self.size
        cdef const double* curvature = self.expansion.moments + p + p * p
        cdef double slope
        self.partial = self.expansion.expanded
        cdef double value = Jeffreys.evaluate(self, theta, tolerance, exact)
        if not self.partial:
            return value
        fill(self.covariance, p * p, 0)
        for k in range(size):
            for a in range(min(k + 1, p)):
                add_scaled(self.whitener[k * size + a], self.whitener + k * size, p, self.covariance + a * p)
        for a in range(p):
            slope = dot(curvature + a * p, theta, p)
            value += 0.5 * theta[a] * slope
            self.gradient[a] += slope + 0.5 * dot(self.covariance, curvature + (1 + a) * p * p, p * p)
            add_scaled(1, self.expansion.hat_moments + a * p, a + 1, self.information + a * size)
        return value

    cdef void inform(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t a, p = self.expansion.p
        Jeffreys.inform(self, theta)
        if not self.partial:
            return
        for a in range(p):
            add_scaled(1, self.expansion.shifted_information + a * p, a + 1, self.information + a * self.size)
            add_scaled(1, self.expansion.hat_moments + a * p, a + 1, self.information + a * self.size)

    cdef double error(self, const double* theta) noexcept nogil:
        """Of twice the value near the last evaluation. The penalty's curvature ignores how leverages have moved."""
        cdef Py_ssize_t a, p = self.expansion.p
        cdef double moved = sqrt(self.expansion.max_leverage * dot(theta, theta, p)) / 3, gap, square = 0
        for a in range(p * p):
            gap = self.covariance[a] - (a % (p + 1) == 0)
            square += gap * gap
        return self.expansion.error(theta, 0.5 * (moved + sqrt(square)))

    cdef double anchor(self, const double* theta) noexcept nogil:
        """Measure ``drift`` from here, and return the error of second order that it misses."""
        self.evaluate(theta, 0, False)
        cdef double missed = self.expansion.sample(theta, self.covariance)
        copy(self.expansion.remainder.terms, self.expansion.remainder.stride, self.expansion.remainder.kept)
        return missed

    cdef double drift(self, const double* theta) noexcept nogil:
        """The error in the value's change from the anchor. What both points share, as from missing calls, cancels."""
        self.evaluate(theta, 0, False)
        if not self.expansion.sample(theta, self.covariance) < SECOND_ORDER:
            return INFINITY
        return self.expansion.remainder.size(self.expansion.remainder.terms, self.expansion.remainder.kept)
