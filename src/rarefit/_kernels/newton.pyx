"""The one solver: Newton's method with a line search, over the affine set ``rows theta = values``.

It converges on the value, so it also finds a supremum that no finite parameter attains.
Subclasses override ``maximize`` to look for further maxima.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, sqrt

from rarefit._kernels.algebra cimport add_scaled, cholesky, dot, mirror, solve
from rarefit._kernels.arrays cimport copy, copy_of, doubles

cnp.import_array()

cdef enum:
    MOST_STEPS = 400

cdef double COARSE = 1e-2  # Error allowed in the likelihood while the maximum is far away.


@cython.final
cdef class Signal:
    """Set ``stop`` from another thread to end every search that holds this."""


cdef class Newton(Workspace):
    """``thorough`` is for reported fits; without it the value is good to about 1e-6, as replicates need.

    When ``bounded``, the last parameter stays within ``lower`` and ``upper``, and no restriction involves it.
    Its ``ceiling`` stands for infinity.
    """

    def __init__(self, Likelihood likelihood, bint thorough):
        cdef Py_ssize_t n = likelihood.size
        self.likelihood, self.size, self.thorough = likelihood, n, thorough
        self.signal = Signal()
        self.accuracy = Accuracy(1e-9, 1e-11, 1e-10) if thorough else Accuracy(1e-6, 1e-6, 1e-4)
        self.hopeless, self.ceiling = -INFINITY, INFINITY
        self.factor = self.zeros(n * (n + 5) + MOST_MODES * (n + 1))
        self.step = self.factor + n * n
        self.trial = self.step + n
        self.work = self.trial + n
        self.values = self.work + n
        self.ahead = self.values + n
        self.modes = self.ahead + n

    def restrict(self, cnp.ndarray rows, cnp.ndarray values):
        """Search only where ``rows @ theta == values``. The rows are orthonormal."""
        if rows.shape[1] != self.size or not rows.shape[0] == values.shape[0] <= self.size:
            raise ValueError("The restriction does not match the likelihood.")
        self.restriction, self.rows, self.n_restrictions = rows, doubles(rows), rows.shape[0]
        copy(doubles(values), self.n_restrictions, self.values)

    def relax(self, double linear, double quadratic):
        """Stop at these decrements. The value is right long before the maximizer is."""
        self.accuracy.linear, self.accuracy.quadratic = linear, quadratic

    def pin(self, double value):
        """Hold the bounded parameter at one value."""
        self.pinned = True
        self.lower = self.upper = value

    def search(self, cnp.ndarray start):
        """The maximizer and the maximum; NaN if the search failed."""
        if start.shape[0] != self.size:
            raise ValueError("The start does not match the likelihood.")
        result = copy_of(doubles(start), self.size)
        cdef double* theta = doubles(result)
        cdef double value
        with nogil:
            value = self.maximize(theta)
        return result, value

    def local_maxima(self):
        """The distinct maxima that the last search met, a row each, with the value last."""
        return copy_of(self.modes, self.n_modes * (self.size + 1)).reshape(-1, self.size + 1)

    cdef void remove_restricted(self, double* vector) noexcept nogil:
        cdef Py_ssize_t i, n = self.size
        for i in range(self.n_restrictions):
            add_scaled(-dot(self.rows + i * n, vector, n), self.rows + i * n, n, vector)

    cdef void project(self, double* theta) noexcept nogil:
        cdef Py_ssize_t i, n = self.size
        for i in range(self.n_restrictions):
            add_scaled(self.values[i] - dot(self.rows + i * n, theta, n), self.rows + i * n, n, theta)
        if self.bounded:
            theta[n - 1] = min(max(theta[n - 1], self.lower), self.upper)

    cdef bint find_step(self, const double* theta) noexcept nogil:
        """Set the step and the decrement from the last evaluation; say whether the likelihood is concave there."""
        cdef Py_ssize_t i, k, n = self.size, last = n - 1
        cdef double* matrix = self.factor
        cdef const double* gradient = self.likelihood.gradient
        cdef const double* row
        cdef double move, room, smallest
        cdef double scale = 1e-2 / (1 + theta[last]) if self.bounded else 1e-20
        mirror(self.likelihood.information, n)
        copy(self.likelihood.information, n * n, matrix)
        for i in range(n - self.bounded):
            scale = max(scale, matrix[i * n + i])
        # Project each restricted direction c out of the information, and put scale c c' in its place.
        for k in range(self.n_restrictions):
            row = self.rows + k * n
            for i in range(n):
                self.work[i] = dot(matrix + i * n, row, n)
            add_scaled(-0.5 * (dot(self.work, row, n) + scale), row, n, self.work)
            for i in range(n):
                add_scaled(-row[i], self.work, n, matrix + i * n)
                add_scaled(-self.work[i], row, n, matrix + i * n)
        # Below this, curvature is rounding error: a separated direction has none.
        smallest = cholesky(matrix, n, 1e-14 * scale, n - self.bounded)
        copy(gradient, n, self.step)
        self.remove_restricted(self.step)
        copy(self.step, n, self.work)
        solve(matrix, n, n, self.step)
        self.held = False
        if self.bounded:
            room = theta[last] + 1
            move = min(max(self.step[last], self.lower - theta[last]), self.upper - theta[last], room)
            if self.likelihood.barrier:
                move = max(move, -0.9 * theta[last])
            if move != self.step[last] or self.lower == self.upper:
                # The best step for the others, given a shortened move in the last.
                self.held = move == 0
                copy(self.work, last, self.step)
                add_scaled(-move, self.likelihood.information + last * n, last, self.step)
                self.step[last] = 0
                self.remove_restricted(self.step)
                solve(matrix, n, last, self.step)
                self.step[last] = move
        self.remove_restricted(self.step)
        self.decrement = dot(self.work, self.step, n)
        return self.held or smallest > -1e-7 * scale

    cdef double reach(self, const double* vector) noexcept nogil:
        """About the most that this change of parameters moves a linear predictor."""
        cdef Py_ssize_t i
        cdef double result = 0, change
        for i in range(self.size):
            change = vector[i] * self.likelihood.extent[i]
            result += change * change
        return sqrt(result)

    cdef double climb(self, double* theta, Accuracy accuracy) noexcept nogil:
        """Move theta to a local maximum and return its value, or NaN.

        Gives up early, with an estimate, once the value clearly cannot reach ``hopeless``,
        and with -inf if ``homing``.
        """
        cdef Py_ssize_t n = self.size
        cdef int iteration, halvings, stalls = 0
        cdef double coarse = accuracy.value if self.likelihood.exact else max(COARSE, accuracy.value)
        cdef double previous = self.last_decrement, tolerance = accuracy.value if previous > 0 else coarse
        cdef double least = INFINITY, trust, length, slack, value, new_value
        cdef bint concave, fast, capped
        self.project(theta)
        for _ in range(1000):
            if not self.likelihood.mend(theta):
                break
            self.project(theta)
        self.converged, self.last_decrement = False, 0
        self.likelihood.careful = self.likelihood.patience == 0
        trust = 8 + 0.25 * self.reach(theta)
        value = self.likelihood.evaluate(theta, tolerance)
        self.evaluations += 1
        for iteration in range(MOST_STEPS):
            if self.signal.stop or not value > -INFINITY:
                return NAN
            concave = self.find_step(theta)
            if not fabs(self.decrement) < INFINITY:
                return NAN
            if self.homing(theta, concave):
                return -INFINITY
            self.likelihood.careful = iteration >= self.likelihood.patience
            length = min(1.0, trust / max(self.reach(self.step), 1e-300))
            capped = length < 1
            fast = concave and self.decrement < 0.01 * previous
            if tolerance == accuracy.value and self.decrement < 1e-6:
                # At a huge tau, rounding keeps the decrement from falling further.
                stalls += self.decrement > 0.7 * least
                least = min(least, self.decrement)
            self.converged = tolerance == accuracy.value and (
                self.decrement < (accuracy.quadratic if fast else accuracy.linear) or stalls > 5)
            if self.converged or (concave and not capped and value + self.decrement < self.hopeless):
                self.drifted |= self.decrement > 0.05 * previous > 0
                copy(theta, n, self.trial)
                # A long last step along a flat direction would gain nothing and could lose much.
                if self.reach(self.step) < 2 or not self.converged:
                    add_scaled(1, self.step, n, theta)
                    self.project(theta)
                return value + self.decrement / 2
            slack = 1e-13 * (fabs(value) + self.reach(theta))
            if not self.likelihood.exact:  # Late on, less is forgiven, or overshoots could cycle for ever.
                slack += tolerance * (10 if iteration < 20 else 0.01)
            if self.decrement < 0.2 or iteration > 12:
                tolerance = accuracy.value
            halvings = 0
            while halvings < 60:
                copy(theta, n, self.trial)
                add_scaled(length, self.step, n, self.trial)
                self.project(self.trial)
                new_value = self.likelihood.evaluate(self.trial, tolerance)
                self.evaluations += 1
                if new_value >= value + 1e-3 * length * self.decrement - slack or self.signal.stop:
                    break
                length *= 0.4
                halvings += 1
                if length * self.decrement < 1e-3 * accuracy.linear:
                    break
            if not new_value >= value - slack:
                # Rounding hides any further gain.
                copy(theta, n, self.trial)
                self.likelihood.evaluate(theta, accuracy.value)
                self.find_step(theta)
                self.converged = self.decrement < 1e-5 + slack or iteration > 30
                return value if self.converged else NAN
            if halvings:
                trust = max(1.0, length * self.reach(self.step))
            elif capped:
                trust *= 2.5
            previous = self.decrement if length == 1 else 0
            copy(self.trial, n, theta)
            value = new_value
        return NAN

    cdef double tangent(self, const double* direction, double* out) noexcept nogil:
        """How the last climb's maximizer moves as a held unit direction is released; returns the value's slope."""
        cdef Py_ssize_t i, n = self.size, free = n - self.held
        for i in range(n):
            out[i] = -dot(self.likelihood.information + i * n, direction, n) if i < free else 0
        self.remove_restricted(out)
        solve(self.factor, n, free, out)
        self.remove_restricted(out)
        add_scaled(1, direction, n, out)
        return dot(self.likelihood.gradient, out, n)

    cdef bint record(self, const double* theta, double value) noexcept nogil:
        """Remember a local maximum, and say whether it is new. When full, forget the lowest."""
        cdef Py_ssize_t i, n = self.size, slot = self.n_modes, lowest = 0
        if not value > -INFINITY:
            return False
        for i in range(self.n_modes):
            if fabs(self.modes[i * (n + 1) + n] - value) < 100 * self.accuracy.linear + 1e-12 * fabs(value):
                copy(theta, n, self.work)
                add_scaled(-1, self.modes + i * (n + 1), n, self.work)
                if self.reach(self.work) < 0.1:
                    return False
            if self.modes[i * (n + 1) + n] < self.modes[lowest * (n + 1) + n]:
                lowest = i
        if slot == MOST_MODES:
            slot = lowest
        else:
            self.n_modes += 1
        copy(theta, n, self.modes + slot * (n + 1))
        self.modes[slot * (n + 1) + n] = value
        return True

    cdef double maximize(self, double* theta) noexcept nogil:
        """Replace the start by the global maximizer and return the maximum, or NaN."""
        cdef double value
        self.n_modes, self.drifted = 0, False
        value = self.climb(theta, self.accuracy)
        self.record(theta, value)
        self.look_ahead()
        return value

    cdef double release(self) noexcept nogil:
        """Find the step from the last climb's last evaluation without the restrictions; return what that adds."""
        cdef Py_ssize_t n_restrictions = self.n_restrictions
        cdef double restricted = self.decrement
        self.n_restrictions = 0
        cdef bint concave = self.find_step(self.trial)
        self.n_restrictions = n_restrictions
        return self.decrement - restricted if concave and self.reach(self.step) < 3 else INFINITY

    cdef void look_ahead(self) noexcept nogil:
        """If ``scouting``, leave the first step of an unrestricted search, which costs no evaluation here."""
        self.ahead_decrement = INFINITY
        if self.scouting and self.converged and not (self.drifted or self.pinned):
            self.ahead_decrement = self.release()
            copy(self.trial, self.size, self.ahead)
            add_scaled(1, self.step, self.size, self.ahead)

    cdef double extend(self, Newton narrower, double* theta) noexcept nogil:
        """As ``maximize``, from the theta where a restricted search of the same kind has just ended."""
        if narrower.ahead_decrement < 8:
            copy(narrower.ahead, self.size, theta)
            self.last_decrement = narrower.ahead_decrement
        return self.maximize(theta)

    cdef bint homing(self, const double* theta, bint concave) noexcept nogil:
        """Whether the step from theta leads to nothing new, so that the climb can be given up."""
        return False

    cdef bint unbounded(self, const double* theta) noexcept nogil:
        """Whether theta stands for a limit in which every parameter may grow without end."""
        return False

    cdef bint may_hide_maxima(self) noexcept nogil:
        """Whether ``maximize`` could find more than the last climb did."""
        return False

    cdef void revisit(self, const double* theta) noexcept nogil:
        """Make theta the point that ``tangent`` refers to."""
        self.likelihood.evaluate(theta, self.accuracy.value)
        self.find_step(theta)
