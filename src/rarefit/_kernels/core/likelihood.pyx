"""The interfaces that every model implements. An instance owns its scratch space, so it serves one thread."""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs

from rarefit._kernels.core.algebra cimport add_gram, add_products, combine, mirror
from rarefit._kernels.core.arrays cimport BLOCK, copy, copy_of, doubles, fill, indices, new_doubles, padded
from rarefit._kernels.core.streams cimport normal

cnp.import_array()

cdef double[2] CERTAINTY = [0, 1]  # One node and its weight.
cdef double SE_ERROR = 1e-6  # Relative; to lessen it would take another evaluation.
cdef double SHORT_DECREMENT = 3e-4  # The quadratic model errs by about this times the step's reach.


cdef class Likelihood(Workspace):
    """A log-likelihood of ``size`` parameters, without its constant, for an outcome that can be replaced.

    The first ``n_coefficients`` are thresholds and slopes. ``extent`` bounds how far a unit change in each parameter
    moves a linear predictor. ``exact`` says that the tolerance makes no difference, and ``barrier`` that the value
    falls without end towards the bounds; a search over a covariance may switch it off for a climb. A solver asks for
    the exact information only after ``patience`` steps. Rounding error grows with the linear predictors times
    ``cancellation``. A short Newton step whose decrement is below ``short_decrement`` predicts the maximum to 1e-6.
    """

    cdef int allocate(self, Py_ssize_t size) except -1:
        self.size, self.n_coefficients, self.cancellation, self.short_decrement = size, size, 1, SHORT_DECREMENT
        self.gradient = self.zeros(size * (size + 2))
        self.extent = self.gradient + size
        self.information = self.extent + size
        fill(self.extent, size, 1)
        return 0

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        """Return the value to within the tolerance; set the gradient and the information's lower triangle.

        Unless ``exact``, a cheaper approximation of the information will do.
        """
        return NAN

    cdef bint score_start(self, const double* start) noexcept nogil:
        """Set the gradient, roughly, at a point that is the same for every outcome; say whether that worked."""
        return self.evaluate(start, 1e-2, False) > -INFINITY

    cdef bint evaluated_near(self, const double* theta) noexcept nogil:
        """Whether the evaluation that is held gives the standard errors at theta, to about ``SE_ERROR``."""
        cdef Py_ssize_t c
        cdef double square = 0, shift
        for c in range(self.size):
            shift = (theta[c] - self.evaluated_at[c]) * self.extent[c]
            square += shift * shift
        return square < 4 * SE_ERROR * SE_ERROR

    cdef void inform(self, const double* theta) noexcept nogil:
        """Set the information's lower triangle to what standard errors come from."""
        self.evaluate(theta, 1e-9, True)

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        """Adopt an outcome, and say whether it varies."""
        return False

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        pass

    cdef bint write_key(self, int* key) noexcept nogil:
        """Write ``key_size`` counts that determine the loaded likelihood to the last bit, if so few can."""
        return False

    cdef void leverage(self, Leverage* out) noexcept nogil:
        """Needed by a penalty."""

    cdef Posterior posterior(self, const double* theta, Py_ssize_t unit) noexcept nogil:
        """Ask for the family's units in order; the first call sets its linear predictors."""
        return Posterior(&CERTAINTY[0], &CERTAINTY[1], 1, 0)

    cdef bint vanishes(self, const double* theta) noexcept nogil:
        """Whether there are random effects, but theta gives them no variance."""
        return False

    cdef bint lacks_level(self) noexcept nogil:
        """Whether some ordinal level is absent from the outcome."""
        return False

    cdef bint admits(self, const double* theta) noexcept nogil:
        """Whether the outcome is possible at theta."""
        return True

    cdef bint mend(self, double* theta) noexcept nogil:
        """If theta is not admitted, move it inwards and say so."""
        return False

    cdef bint equality(self, Py_ssize_t i, double* row) noexcept nogil:
        """Write the i-th linear function of theta that is 0 at this outcome's maximum, if there is one."""
        return False

    cdef Py_ssize_t first_crossed(self, const double* start, const double* end, double* share) noexcept nogil:
        """Of the linear functions of theta that may reach 0 but not pass it, the first to do so on a line; or -1.

        Also sets the share of the way at which it does.
        """
        return -1

    cdef void inequality(self, Py_ssize_t i, double* row) noexcept nogil:
        """Write one of those functions."""

    cdef bint reliable(self, const double* theta) noexcept nogil:
        """False where an approximation that stands for the likelihood breaks down."""
        return True

    cdef double least_scale(self, const double* theta) noexcept nogil:
        """The size against which the information's errors are judged, however small it is itself."""
        return 1e-20

    cdef void limit_step(self, const double* theta, double* least, double* most) noexcept nogil:
        """Narrow the range of each bounded parameter's next step to where a quadratic model is any guide."""

    def enable_simulation(self):
        """Allocate what only simulation needs."""

    def set_outcome(self, cnp.ndarray outcome):
        if cnp.PyArray_SIZE(outcome) != self.outcome_size:
            raise ValueError("The outcome does not match the design.")
        self.adopt(doubles(outcome))

    def derivatives(self, cnp.ndarray theta, double tolerance=1e-9):
        """The value, gradient and information."""
        if theta.shape[0] != self.size:
            raise ValueError("The parameter does not match the likelihood.")
        cdef const double* point = doubles(theta)
        cdef double value
        with nogil:
            value = self.evaluate(point, tolerance, True) if self.admits(point) else -INFINITY
            mirror(self.information, self.size)
        information = copy_of(self.information, self.size * self.size).reshape(self.size, self.size)
        return value, copy_of(self.gradient, self.size), information

    def reported_information(self, cnp.ndarray theta):
        """What standard errors come from."""
        if theta.shape[0] != self.size:
            raise ValueError("The parameter does not match the likelihood.")
        cdef const double* point = doubles(theta)
        with nogil:
            self.inform(point)
            mirror(self.information, self.size)
        return copy_of(self.information, self.size * self.size).reshape(self.size, self.size)


cdef class Wrapper(Likelihood):
    """A likelihood that leaves the outcome to another."""

    cdef int wrap(self, Likelihood inner, Py_ssize_t extra) except -1:
        self.inner = inner
        self.outcome_size, self.key_size, self.exact = inner.outcome_size, inner.key_size, inner.exact
        self.allocate(inner.size + extra)
        self.n_thresholds, self.n_coefficients = inner.n_thresholds, inner.n_coefficients
        self.cancellation, self.short_decrement = inner.cancellation, inner.short_decrement
        copy(inner.extent, inner.size, self.extent)
        return 0

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        return self.inner.adopt(outcome)

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        self.inner.simulate(theta, stream, outcome)

    cdef bint write_key(self, int* key) noexcept nogil:
        return self.inner.write_key(key)

    cdef void leverage(self, Leverage* out) noexcept nogil:
        self.inner.leverage(out)

    cdef bint lacks_level(self) noexcept nogil:
        return self.inner.lacks_level()

    cdef bint admits(self, const double* theta) noexcept nogil:
        return self.inner.admits(theta)

    cdef bint mend(self, double* theta) noexcept nogil:
        return self.inner.mend(theta)

    cdef bint equality(self, Py_ssize_t i, double* row) noexcept nogil:
        fill(row + self.inner.size, self.size - self.inner.size, 0)
        return self.inner.equality(i, row)

    cdef Py_ssize_t first_crossed(self, const double* start, const double* end, double* share) noexcept nogil:
        return self.inner.first_crossed(start, end, share)

    cdef void inequality(self, Py_ssize_t i, double* row) noexcept nogil:
        fill(row + self.inner.size, self.size - self.inner.size, 0)
        self.inner.inequality(i, row)

    cdef bint reliable(self, const double* theta) noexcept nogil:
        return self.inner.reliable(theta)

    cdef double least_scale(self, const double* theta) noexcept nogil:
        return self.inner.least_scale(theta)

    cdef void limit_step(self, const double* theta, double* least, double* most) noexcept nogil:
        self.inner.limit_step(theta, least, most)

    def enable_simulation(self):
        self.inner.enable_simulation()


cdef class Family(Likelihood):
    """An outcome model on a design: the likelihood without groups, and the integrand of the one with them.

    Parameters are any thresholds, the design's columns, and then each nominal column's slope at each threshold.
    ``strip`` is how far the integrand stays analytic off the real axis, which limits the quadrature's step.
    ``steepest`` is how many times sharper than a logistic curve its cliffs can be.
    """

    cdef int bind(self, design, Py_ssize_t n_thresholds) except -1:
        cdef cnp.ndarray columns = design.columns, copies = design.copies
        cdef Py_ssize_t pattern
        self.design = design
        self.x, self.n_columns, self.stride = doubles(columns), columns.shape[0], columns.shape[1]
        self.offset, self.trials = doubles(design.offset), doubles(design.trials)
        self.pattern_start, self.pattern_copies = indices(design.start), indices(copies)
        self.n_patterns = copies.shape[0]
        self.n_rows = self.pattern_start[self.n_patterns]
        for pattern in range(self.n_patterns):
            self.n_clusters += self.pattern_copies[pattern]
            self.n_cells += self.pattern_copies[pattern] * (self.pattern_start[pattern + 1]
                                                            - self.pattern_start[pattern])
        self.exact, self.n_thresholds, self.steepest = True, n_thresholds, 1
        self.sparse = None if design.sparse is None else SparseRows(design.sparse, self.n_columns)
        self.n_subgroups = 1
        if design.subgroups is not None:
            self.n_subgroups, self.n_nominal = design.subgroups.shape
            self.nominal, self.subgroup = doubles(design.subgroups), indices(design.subgroup_of_row)
        self.allocate(n_thresholds * (1 + self.n_nominal) + self.n_columns)
        copy(doubles(design.extent), self.size - n_thresholds, self.extent + n_thresholds)
        self.thresholds = self.zeros(self.n_subgroups * n_thresholds + 1)
        self.units = <Unit*>self.take(self.n_clusters, sizeof(Unit))
        self.eta = self.zeros(self.stride)
        return 0

    def enable_simulation(self):
        if not self.cell_eta:
            self.cell_eta = self.zeros(padded(self.n_cells) + BLOCK)

    cdef Posterior posterior(self, const double* theta, Py_ssize_t unit) noexcept nogil:
        if unit == 0:
            self.place_thresholds(theta)
            self.predict(theta + self.n_thresholds)
        return Likelihood.posterior(self, theta, unit)

    cdef void predict(self, const double* slopes) noexcept nogil:
        """Set ``eta``."""
        if self.sparse is None:
            combine(self.x, self.stride, self.n_columns, padded(self.n_rows), slopes, self.offset, self.eta)
        else:
            self.sparse.combine(slopes, self.offset, self.eta)

    cdef void add_row_scores(self, const double* weights, double* out) noexcept nogil:
        """out += x' weights."""
        if self.sparse is None:
            add_products(self.x, self.stride, self.n_columns, padded(self.n_rows), weights, out)
        else:
            self.sparse.add_products(weights, out)

    cdef void add_row_information(self, const double* weights, double* out, Py_ssize_t out_stride) noexcept nogil:
        """out += x' diag(weights) x."""
        if self.sparse is None:
            add_gram(self.x, self.stride, self.n_columns, padded(self.n_rows), weights, out, out_stride)
        else:
            self.sparse.add_information(weights, out, out_stride)

    cdef void place_thresholds(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t g, j, k, m = self.n_thresholds, q = self.n_nominal
        cdef const double* slopes = theta + m + self.n_columns
        for k in range(m):  # The subgroups are the long loop.
            for g in range(self.n_subgroups):
                self.thresholds[g * m + k] = theta[k] - (slopes[k] * self.nominal[g * q] if q else 0)
            for j in range(1, q):
                for g in range(self.n_subgroups):
                    self.thresholds[g * m + k] -= slopes[j * m + k] * self.nominal[g * q + j]

    cdef void add_threshold(self, Py_ssize_t subgroup, Py_ssize_t k, double factor, double* row) noexcept nogil:
        """Add a multiple of a subgroup's threshold to a linear function of theta."""
        cdef Py_ssize_t j, m = self.n_thresholds
        row[k] += factor
        for j in range(self.n_nominal):
            row[m + self.n_columns + j * m + k] -= factor * self.nominal[subgroup * self.n_nominal + j]

    cdef bint looks_extreme(self, const double* theta, double above, double below) noexcept nogil:
        """Whether some cut, a threshold less a linear predictor, is further from 0 than this."""
        cdef Py_ssize_t i, m = self.n_thresholds
        self.place_thresholds(theta)
        cdef double reach = 0, highest = self.thresholds[0], lowest = self.thresholds[0]
        for i in range(self.n_subgroups * m):
            lowest, highest = min(lowest, self.thresholds[i]), max(highest, self.thresholds[i])
        for i in range(m, m + self.n_columns):
            reach += fabs(theta[i]) * self.extent[i]
        if not self.offset and highest + reach < above and reach - lowest < below:
            return False
        self.predict(theta + m)
        for i in range(self.n_rows):
            if not (highest - self.eta[i] < above and self.eta[i] - lowest < below):
                return True
        return False

    def extreme(self, cnp.ndarray theta, double above, double below):
        """``looks_extreme`` for Python."""
        if theta.shape[0] < self.size:
            raise ValueError("The parameter does not match the likelihood.")
        return self.looks_extreme(doubles(theta), above, below)

    cdef void levels_at(self, const double* cuts, const double* passed, Py_ssize_t n, double* logs,
                        double* scores) noexcept nogil:
        """Each level's log probability and, unless NULL, its slope in each cut. Every array has rows of n, padded.

        A binary outcome has one cut, minus its log odds. ``passed`` are the cuts where they bound a level from below.
        """

    def levels(self, cnp.ndarray cuts, cnp.ndarray passed, bint with_scores):
        """``levels_at`` for arrays; the scores may be None."""
        cdef Py_ssize_t m = max(self.n_thresholds, 1), n = cuts.shape[1]
        if not (cuts.shape[0] == passed.shape[0] == m and n == passed.shape[1] == padded(n)):
            raise ValueError("The cuts do not match the family.")
        logs = new_doubles((m + 1) * n).reshape(m + 1, n)
        scores = new_doubles((m + 1) * m * n).reshape(m + 1, m, n) if with_scores else None
        self.levels_at(doubles(cuts), doubles(passed), n, doubles(logs), doubles(scores))
        return logs, scores

    cdef void draw_predictors(self, const double* beta, double tau, Stream* stream) noexcept nogil:
        """Fill ``cell_eta``, with a new random intercept for every cluster."""
        cdef Py_ssize_t pattern, row, cell = 0
        cdef double b = 0
        self.predict(beta)
        for pattern in range(self.n_patterns):
            for _ in range(self.pattern_copies[pattern]):
                b = tau * normal(stream) if tau > 0 else self.effects[pattern] if self.effects else 0
                for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                    self.cell_eta[cell] = self.eta[row] + b
                    cell += 1

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        self.draw(theta, 0, stream, outcome)

    cdef void draw(self, const double* theta, double tau, Stream* stream, double* outcome) noexcept nogil:
        pass

    cdef void begin(self, const double* theta) noexcept nogil:
        """Start an evaluation of the integrated likelihood."""

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        """The unit's log-likelihood at monotone random effects b, up to a term that ``finish`` adds.

        With ``effects``, this and ``scores`` add to their output. A NULL one only prepares for ``scores``.
        """

    cdef void settle(self, Py_ssize_t n_nodes, double* out) noexcept nogil:
        """With ``effects``, add whatever ``conditional`` has held back to share among units."""

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        """The gradient of the last ``conditional``, a row for each parameter. Also tallies weighted information."""

    cdef double shift_score(self, const Unit* unit, const double* scores, Py_ssize_t stride) noexcept nogil:
        """The slope in b at one node, from its ``scores``; NaN if they do not tell."""
        return NAN

    cdef Py_ssize_t cliffs(self, Py_ssize_t unit, Cliff* out) noexcept nogil:
        """Write at most one for each row and threshold, and count them; -1 if no intercept gives the unit's outcome."""
        return -1

    cdef double finish(self, const double* theta) noexcept nogil:
        """Set the information to the tally; return the term left out of the units and set its gradient."""
        return NAN
