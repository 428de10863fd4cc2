"""Firth's penalty for matched sets: half the log determinant of the conditional information."""

cimport cython
from libc.math cimport INFINITY, fabs, log

from rarefit._kernels.core.algebra cimport add_gram, add_products, add_row_forms, add_scaled, cholesky, solve
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.core.lanes cimport LANES, largest, splat, vec, vexp, vmax, vmin, where_less
from rarefit._kernels.core.likelihood cimport Leverage, Wrapper
from rarefit._kernels.families.conditional cimport Batch, Conditional
from rarefit._kernels.penalties.jeffreys cimport grade

cdef double WEAKEST_PIVOT = 1e-7  # As a share of the largest entry; a weaker one has lost too many digits,
cdef double SMALLEST_PIVOT = 1e-9  # and so has a smaller one.
# Information falls exponentially, to 11 digits, once every row's rarer outcome has a log chance below -DECIDED; the
# Fourier sum keeps as many there. So does a single row's, beyond -REMOTE.
cdef double DECIDED = 12, REMOTE = 60
cdef double LARGEST_GAIN = 250  # Keeps a variance finite; it only guides the search.
cdef double NUDGE = 3e-7  # In log odds; rounding and truncation then leave about 1e-8 each.
cdef int PATIENCE = 5  # Steps with the rough curvature mostly suffice, and an exact one costs an evaluation a column.


@cython.final
cdef class ConditionalJeffreys(Wrapper):
    """The value and gradient are exact. The penalty's curvature only guides steps, so it comes from differences.

    Unless ``exact``, the hat values count as extra trials instead. Standard errors come from the family's information.
    """

    cdef Conditional family
    cdef double* factor
    cdef double* inverse
    cdef double* curvature
    cdef double* slope
    cdef double* point
    cdef double* forms
    cdef double* extra
    cdef double* contrasts
    cdef double* skewness
    cdef double* log_weight
    cdef double* gain
    cdef double* graded

    def __init__(self, Conditional family):
        cdef Py_ssize_t p = family.size
        self.wrap(family, 0)
        self.family, self.penalized, self.patience = family, True, 0 if p == 1 else PATIENCE + p
        self.factor = self.zeros(3 * p * p + 2 * p)
        self.inverse, self.curvature = self.factor + p * p, self.factor + 2 * p * p
        self.slope, self.point = self.factor + 3 * p * p, self.factor + 3 * p * p + p
        self.forms = self.zeros((p + 5) * family.n_slots)
        self.extra, self.contrasts = self.forms + family.n_slots, self.forms + 2 * family.n_slots
        self.skewness = self.zeros((p + 3) * family.n_slots)
        self.log_weight, self.gain = self.skewness + family.n_slots, self.skewness + 2 * family.n_slots
        self.graded = self.skewness + 3 * family.n_slots

    cdef double factorize(self) noexcept nogil:
        """Return half the log determinant of the family's information, and set ``forms`` and ``skewness``."""
        cdef Py_ssize_t i, p = self.size, n = self.family.n_slots
        cdef double highest = 0, result = 0
        copy(self.family.information, p * p, self.factor)
        for i in range(p):
            highest = max(highest, self.factor[i * p + i])
        cdef double least = max(WEAKEST_PIVOT * highest, SMALLEST_PIVOT)
        if not cholesky(self.factor, p, least, 0) > least:
            return -INFINITY
        fill(self.inverse, p * p, 0)
        for i in range(p):
            result += log(self.factor[i * p + i])
            self.inverse[i * p + i] = 1
            solve(self.factor, p, p, self.inverse + i * p)
        fill(self.forms, n, 0)
        add_row_forms(<double*>self.family.centred, n, p, n, self.inverse, p, self.forms)
        self.family.find_skewness(self.inverse, <vec*>self.forms, <vec*>self.skewness)
        return result

    cdef void draw_in(self, const Batch* batch, Py_ssize_t lane) noexcept nogil:
        """Move a set's extreme log odds inwards, which multiplies each row's information by exp(``gain``).

        Set its ``graded`` rows to their differences from the most variable one, and ``log_weight`` to about the log
        of their true variances.
        """
        cdef Py_ssize_t i, c, slot, n = self.family.n_slots, anchor = batch.first * LANES + lane
        cdef double* eta = <double*>self.family.log_odds
        cdef const double* counts = <double*>self.family.counts
        cdef const double* x = <double*>self.family.columns
        cdef double* weight = self.log_weight
        cdef double copies = (<double*>&batch.copies)[lane], inward
        cdef double excess[2]
        cdef bint upper
        excess[0] = excess[1] = INFINITY
        for i in range(batch.first, batch.end):
            slot = i * LANES + lane
            weight[slot] = log(max(counts[slot], 0.5)) + (eta[slot] if batch.single else -fabs(eta[slot]))
            excess[eta[slot] > 0] = min(excess[eta[slot] > 0], -weight[slot] - DECIDED)
            anchor = slot if weight[slot] > weight[anchor] else anchor
        if batch.single or min(excess[0], excess[1]) < 0:
            excess[0] = excess[1] = 0
        cdef double top = weight[anchor] if batch.single else 0
        # In a decided set, a row changes its outcome only together with one on the other side.
        cdef double partner = DECIDED if excess[0] else 0
        for i in range(batch.first, batch.end):
            slot = i * LANES + lane
            upper = eta[slot] > 0 and not batch.single
            inward = max(top - weight[slot] - REMOTE, excess[upper])
            eta[slot] += -inward if upper else inward
            self.gain[slot] = inward + excess[not upper]
            weight[slot] += log(max(copies, 1.0)) - top - excess[not upper] - partner
            for c in range(self.size):
                self.graded[c * n + slot] = x[c * n + slot] - x[c * n + anchor] if copies * counts[slot] else 0

    cdef double factorize_far_out(self) noexcept nogil:
        """The same, from a tame model with longer rows and the same information, in coordinates that even it out."""
        cdef Py_ssize_t b, i, c, p = self.size, n = self.family.n_slots
        cdef vec* columns = self.family.columns
        cdef vec scale
        for b in range(self.family.n_batches):
            for i in range(LANES):
                self.draw_in(self.family.batches + b, i)
        cdef double result = grade(self.graded, n, p, n, self.log_weight, self.forms, self.skewness, self.factor)
        for i in range(n // LANES):
            scale = vexp(-0.5 * ((<vec*>self.log_weight)[i] + (<vec*>self.gain)[i]))
            for c in range(p):
                (<vec*>(self.graded + c * n))[i] *= scale
        self.family.columns = <vec*>self.graded
        self.family.accumulate()
        result += self.factorize()
        self.family.columns = columns
        for i in range(n // LANES):
            (<vec*>self.forms)[i] *= vexp(vmin((<vec*>self.gain)[i], splat(LARGEST_GAIN)))
        return result

    cdef double penalize(self, const double* theta) noexcept nogil:
        """Return the penalized value, and set ``slope`` to twice the penalty's gradient."""
        cdef Py_ssize_t p = self.size, n = self.family.n_slots
        cdef double value = self.family.evaluate(theta, 0, True)
        if not value > -INFINITY:
            return -INFINITY
        cdef double penalty = self.factorize()
        if penalty == -INFINITY:
            penalty = self.factorize_far_out()
            self.family.evaluate(theta, 0, True)
        fill(self.slope, p, 0)
        add_products(<double*>self.family.centred, n, p, n, self.skewness, self.slope)
        return value + penalty if penalty > -INFINITY else -INFINITY

    cdef void weigh_hats(self) noexcept nogil:
        """Set ``extra`` to the information of as many trials as each row's hat value."""
        cdef Py_ssize_t b, i
        cdef vec risk
        for b in range(self.family.n_batches):
            for i in range(self.family.batches[b].first, self.family.batches[b].end):
                risk = self.family.chance[i] * (1.0 - self.family.chance[i])
                if self.family.batches[b].single:
                    risk = self.family.chance[i] / (vmax(self.family.counts[i], splat(1)) * self.rest(b, i))
                (<vec*>self.extra)[i] = (<vec*>self.forms)[i] * self.family.variance[i] * risk

    cdef vec rest(self, Py_ssize_t b, Py_ssize_t i) noexcept nogil:
        """About the share of a set's weight that lies outside one trial of a row."""
        if not self.family.batches[b].single:
            return 1.0 - splat(1) / vmax(self.family.batches[b].size, splat(2))
        return vmax(1.0 - self.family.chance[i] / vmax(self.family.counts[i], splat(1)), splat(0.5))

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, j, p = self.size, n = self.family.n_slots
        cdef double value
        # The nudged points come first, so that the family is left at theta.
        for i in range(p if exact else 0):
            copy(theta, p, self.point)
            self.point[i] += NUDGE / self.extent[i]
            exact &= self.penalize(self.point) > -INFINITY
            copy(self.slope, p, self.curvature + i * p)
        value = self.penalize(theta)
        copy(self.family.gradient, p, self.gradient)
        add_scaled(0.5, self.slope, p, self.gradient)
        copy(self.family.information, p * p, self.information)
        if not exact:
            self.weigh_hats()
            add_gram(<double*>self.family.centred, n, p, n, self.extra, self.information, p)
        for i in range(p if exact else 0):
            for j in range(i + 1):
                self.information[i * p + j] += (self.slope[j] - self.curvature[i * p + j]) * self.extent[i] / NUDGE / 2
        return value

    cdef void leverage(self, Leverage* out) noexcept nogil:
        """A trial is compared with the rest of its set, so that a pair is one binary outcome on its difference."""
        cdef Py_ssize_t b, i, c, p = self.size, n = self.family.n_slots, stride = n // LANES
        cdef vec* out_rows = <vec*>self.contrasts  # The columns, then the log odds, weights and variances.
        cdef vec scale, loosest = splat(0)
        for b in range(self.family.n_batches):
            for i in range(self.family.batches[b].first, self.family.batches[b].end):
                scale = where_less(splat(0), self.family.batches[b].copies * self.family.counts[i], splat(1), splat(0))
                scale /= self.rest(b, i)
                for c in range(p):
                    out_rows[c * stride + i] = scale * self.family.centred[c * stride + i]
                out_rows[p * stride + i] = scale * self.family.log_odds[i]
                out_rows[(p + 1) * stride + i] = self.family.variance[i] * self.rest(b, i) * self.rest(b, i)
                out_rows[(p + 2) * stride + i] = scale * scale * (<vec*>self.forms)[i]
                loosest = vmax(loosest, out_rows[(p + 2) * stride + i])
        out[0] = Leverage(self.contrasts, n, p, n, self.contrasts + p * n, self.contrasts + (p + 1) * n,
                          self.contrasts + (p + 2) * n, largest(loosest), 1, self.family.gradient)

    cdef void inform(self, const double* theta) noexcept nogil:
        self.family.evaluate(theta, 0, True)
        copy(self.family.information, self.size * self.size, self.information)
