"""The one solver: Newton's method with a line search, under linear restrictions and bounds.

It converges on the value, so it also finds a supremum that no finite parameter attains.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, fabs, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, dot, mirror, solve
from rarefit._kernels.core.arrays cimport copy, doubles, fill

cnp.import_array()

# Unless a comment gives a reason, these were tuned for the fewest evaluations on simulated sparse data.
cdef enum:
    MOST_STEPS = 400  # Ten times what a separated fit takes.
    MOST_HALVINGS = 60
    SUSPECT_HALVINGS = 5  # After these, it may be the error of a coarse value that no step can beat.
    MOST_CHANGES = 4  # Of the stops in one step, for each parameter; only rounding can make them cycle.
    MOST_MENDS = 1000  # Alternating projections converge only linearly.
    LONGEST_PROBE = 80  # Evaluations; a longer climb from near a known maximum is lost in rounding error.
    LONGEST_CREEP = 1000  # The same along a ridge, such as a cluster 10,000 times the size of the rest makes.
    PLAIN_STEPS = 20  # A climb that needs more is among the kinks of a huge tau.
    COARSE_STEPS = 12  # After these, the likelihood is evaluated in full however far off the maximum is.

cdef double COARSE = 1e-2  # Error allowed in the likelihood while the decrement is above NEAR.
cdef double NEAR = 0.2
cdef double PENALTY_RANGE = 4  # A decrement.
cdef double FIRST_RADIUS = 8  # Of the trust region, in log odds; it adds a quarter of the start's own size.
cdef double SHRINK = 0.4
cdef double GROW = 2.5
cdef double SUFFICIENT = 1e-3  # The share of the predicted gain that a step must make (Armijo's rule).
cdef double LATE_SUFFICIENT = 0.2  # Steps that keep overshooting along a curved bound must be shortened.
cdef double QUADRATIC = 0.01  # A decrement that falls by this factor is converging quadratically,
cdef double LINEAR = 0.05  # and one that does not fall by this, linearly. Under separation the factor is 1 / e.
# Towards such a limit each step gains 1 - 1 / e of what is left, so a longer one can take it all. But that multiplies
# the step in the other directions too, which is in proportion to the decrement, and so needs that to be small.
cdef double LEAP_RANGE = 0.1
cdef double LEAP = 0.8
cdef double LEAP_STEP = 0.3  # In log odds; towards a limit, steps stay about 1 long.
cdef double ROUNDING = 1e-13  # Relative error of a sum of many log probabilities.
cdef double FLAT = 1e-14  # Relative curvature that is rounding error; a separated direction has no more.
cdef double CONVEX = -1e-7  # A relative pivot below this is not rounding error.
cdef double DEPENDENT = 1e-8  # What is left of a unit row that other restrictions imply.
cdef double NO_PULL = 1e-9  # A negative multiplier that is rounding error.
cdef double HIDDEN = 1e-5  # A decrement whose gain rounding may hide from the line search.
cdef double LAST_STEP = 2  # A longer last step, along a flat direction, would gain nothing and could lose much.
cdef double LONGEST_LEAD = 3  # Beyond this many log odds the quadratic model predicts nothing.
# The quadratic model's error over a step is about its reach times its decrement, and under a penalty's rough
# information, at most its squared reach. This many log odds keep both below 1e-6.
cdef double SHORT_STEP = 1.4e-3
cdef double NEAREST_MAXIMA = 0.7  # Squared standard errors; maxima further apart are never taken for one.


cdef class Region(Workspace):
    """Bounds that turn with the point. At each, bound j is on row j of the orthonormal ``frame``."""

    cdef void begin(self) noexcept nogil:
        """Forget the last climb."""
        pass

    cdef bint survey(self, Newton solver, double* least, double* most) noexcept nogil:
        """At the solver's point, set the frame and the range of each bound's step, and add to its ``curvature``.

        Say whether the likelihood is concave there.
        """
        return True

    cdef bint clip(self, Newton solver, double* theta) noexcept nogil:
        """Move theta inside, within the solver's restrictions; say whether it was outside."""
        return False

    cdef bint on_bound(self, const double* theta, bint upper) noexcept nogil:
        return False


@cython.final
cdef class Newton(Workspace):
    """``thorough`` is for reported fits; without it the value is good to about 1e-6, as replicates need."""

    def __init__(self, Likelihood likelihood, bint thorough):
        cdef Py_ssize_t n = likelihood.size
        self.likelihood, self.size, self.thorough, self.first_bounded = likelihood, n, thorough, n
        self.signal, self.curvature = Signal(), likelihood.information
        self.accuracy = Accuracy(1e-9, 1e-11, 1e-10) if thorough else Accuracy(1e-6, 1e-6, 1e-4)
        self.rows = self.zeros((n + 2) * (n + 1) + n * (n + 9))
        self.values = self.rows + (n + 2) * n
        self.factor = self.values + n + 2
        self.step = self.factor + n * n
        self.point, self.lower, self.upper = self.step + n, self.step + 2 * n, self.step + 3 * n
        self.work = self.step + 4 * n
        self.forced, self.normal = self.work + 3 * n, self.zeros(3 * n)
        self.reached = self.normal + 2 * n
        self.stops = <Stop*>self.take(n + 1, sizeof(Stop))
        fill(self.lower, n, -INFINITY)
        fill(self.upper, n, INFINITY)

    def restrict(self, cnp.ndarray rows, cnp.ndarray values):
        """Search only where ``rows @ theta == values``. The rows are orthonormal."""
        if rows.shape[1] != self.size or not rows.shape[0] == values.shape[0] <= self.size:
            raise ValueError("The restriction does not match the likelihood.")
        self.n_given = rows.shape[0]
        copy(doubles(rows), self.n_given * self.size, self.rows)
        copy(doubles(values), self.n_given, self.values)

    def bound(self, Py_ssize_t j, double lower, double upper):
        """Keep parameter j between two values."""
        if not (0 <= j < self.size and lower <= upper):
            raise ValueError("The bound does not match the likelihood.")
        self.set_bounds(j, lower, upper)

    def relax(self, double linear, double quadratic):
        """Stop at these decrements. The value is right long before the maximizer is."""
        self.accuracy.linear, self.accuracy.quadratic = linear, quadratic

    cdef void set_bounds(self, Py_ssize_t j, double lower, double upper) noexcept nogil:
        self.lower[j], self.upper[j], self.first_bounded = lower, upper, min(self.first_bounded, j)

    cdef int confine(self, Region region) except -1:
        """Have a region decide the bounds; those that were set then only enclose it."""
        self.region, self.curvature = region, self.zeros(self.size * self.size)
        return 0

    cdef double along(self, Py_ssize_t j, const double* vector) noexcept nogil:
        """The part of a vector that bound j limits."""
        return vector[j] if self.region is None else dot(self.region.frame + j * self.size, vector, self.size)

    cdef bint on_bound(self, const double* theta, const double* bounds) noexcept nogil:
        """Whether any parameter is at its entry of ``lower`` or ``upper``."""
        cdef Py_ssize_t j
        if self.region is not None:
            return self.region.on_bound(theta, bounds == self.upper)
        for j in range(self.first_bounded, self.size):
            if theta[j] == bounds[j]:
                return True
        return False

    cdef void hold(self, const double* direction, double value) noexcept nogil:
        """Add a restriction until ``let_go``. The direction is a unit vector, orthogonal to the others."""
        copy(direction, self.size, self.rows + (self.n_given + self.n_held) * self.size)
        self.values[self.n_given + self.n_held] = value
        self.n_held += 1

    cdef void let_go(self) noexcept nogil:
        self.n_held -= 1

    cdef bint add_row(self, double value) noexcept nogil:
        """Adopt the row written after the last, unless the others already fix it."""
        cdef Py_ssize_t i, n = self.size
        cdef double* row = self.rows + self.n_rows * n
        cdef double overlap, length
        for i in range(self.first_row, self.n_rows):
            overlap = dot(self.rows + i * n, row, n)
            add_scaled(-overlap, self.rows + i * n, n, row)
            value -= overlap * self.values[i]
        length = sqrt(dot(row, row, n))
        if length < DEPENDENT:
            return False
        for i in range(n):
            row[i] /= length
        self.values[self.n_rows] = value / length
        self.n_rows += 1
        return True

    cdef void gather_rows(self) noexcept nogil:
        """Add the equalities that the likelihood's outcome implies."""
        cdef Py_ssize_t i = 0
        self.n_rows = self.n_given + self.n_held
        while self.n_rows < self.size and self.likelihood.equality(i, self.rows + self.n_rows * self.size):
            self.add_row(0)
            i += 1
        self.n_standing = self.n_rows

    cdef void remove_restricted(self, double* vector) noexcept nogil:
        cdef Py_ssize_t i, n = self.size
        for i in range(self.first_row, self.n_rows):
            add_scaled(-dot(self.rows + i * n, vector, n), self.rows + i * n, n, vector)

    cdef bint project(self, double* theta) noexcept nogil:
        """Meet the restrictions and then the bounds; say whether a bound was in the way."""
        cdef Py_ssize_t i, n = self.size
        cdef bint clipped = False
        for i in range(self.n_standing):
            add_scaled(self.values[i] - dot(self.rows + i * n, theta, n), self.rows + i * n, n, theta)
        if self.region is not None:
            return self.region.clip(self, theta)
        for i in range(self.first_bounded, n):
            clipped |= not self.lower[i] - ROUNDING <= theta[i] <= self.upper[i] + ROUNDING
            theta[i] = min(max(theta[i], self.lower[i]), self.upper[i])
        return clipped

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        copy(theta, self.size, self.point)
        self.evaluations += 1
        return self.likelihood.evaluate(theta, tolerance, exact) if self.likelihood.admits(theta) else -INFINITY

    cdef bint factorize(self, double scale) noexcept nogil:
        """Factor the information with scale c c' for each restricted direction c; say whether it is positive."""
        cdef Py_ssize_t i, k, n = self.size
        cdef double* matrix = self.factor
        cdef const double* row
        copy(self.curvature, n * n, matrix)
        for k in range(self.first_row, self.n_rows):
            row = self.rows + k * n
            for i in range(n):
                self.work[i] = dot(matrix + i * n, row, n)
            add_scaled(-0.5 * (dot(self.work, row, n) + scale), row, n, self.work)
            for i in range(n):
                add_scaled(-row[i], self.work, n, matrix + i * n)
                add_scaled(-self.work[i], row, n, matrix + i * n)
        return cholesky(matrix, n, FLAT * scale, self.likelihood.n_coefficients) > CONVEX * scale

    cdef void solve_free(self, double* vector) noexcept nogil:
        """Multiply by the inverse of the last information, within the directions that are free."""
        self.remove_restricted(vector)
        solve(self.factor, self.size, self.size, vector)
        self.remove_restricted(vector)

    cdef void write_normal(self, Py_ssize_t index, double* row) noexcept nogil:
        """The linear function that a stop limits."""
        cdef Py_ssize_t i, n = self.size
        if index >= n:
            self.likelihood.inequality(index - n, row)
            return
        for i in range(n):
            row[i] = i == index if self.region is None else self.region.frame[index * n + i]

    cdef Stop next_stop(self, double* least, double* most) noexcept nogil:
        """Of the bounds that the step crosses, the one that the gradient presses on hardest; or else an inequality.

        The index is -1 if there is neither.
        """
        cdef Py_ssize_t i, k, n = self.size
        cdef double part, pressure, highest = -INFINITY
        cdef Stop stop = Stop(-1, 0, 0, 0)
        for i in range(self.first_bounded, n):
            part = self.along(i, self.step)
            if part < least[i] or part > most[i]:
                pressure = self.along(i, self.likelihood.gradient) * (1 if part > most[i] else -1)
                pressure = INFINITY if least[i] == most[i] else pressure
                if pressure > highest:
                    stop, highest = Stop(i, min(max(part, least[i]), most[i]), least[i], most[i]), pressure
        if stop.index >= 0:
            least[stop.index], most[stop.index] = -INFINITY, INFINITY
            return stop
        for i in range(n):
            self.normal[i] = self.point[i] + self.step[i]
        i = self.likelihood.first_crossed(self.reached, self.normal, &part)
        for k in range(n):  # As in any active-set method, only a point that crosses none is a safe place to go on from.
            self.reached[k] += (self.normal[k] - self.reached[k]) * (part if i >= 0 else 1)
        if i >= 0:
            self.likelihood.inequality(i, self.normal)
            part = -dot(self.normal, self.point, n)
            stop = Stop(n + i, part, part, INFINITY)
        return stop

    cdef bint stop_at(self, Stop stop) noexcept nogil:
        """Add its row and its part of the step, unless the others already fix it."""
        cdef Py_ssize_t n = self.size
        cdef double* row = self.rows + self.n_rows * n
        if self.n_rows == self.n_standing:
            fill(self.forced, n, 0)
        self.write_normal(stop.index, self.normal)
        copy(self.normal, n, row)
        self.stops[self.n_rows - self.n_standing] = stop
        if not self.add_row(0):
            return False
        add_scaled((stop.move - dot(self.normal, self.forced, n)) / dot(self.normal, row, n), row, n, self.forced)
        return True

    cdef void solve_step(self) noexcept nogil:
        cdef Py_ssize_t i, n = self.size
        cdef bint stopped = self.n_rows > self.n_standing
        for i in range(n):
            self.step[i] = self.likelihood.gradient[i] - (dot(self.curvature + i * n, self.forced, n) if stopped else 0)
        self.solve_free(self.step)
        add_scaled(1, self.forced, n * stopped, self.step)

    cdef bint release_stop(self, double* least, double* most) noexcept nogil:
        """Drop a stop that later ones have made needless, as its multiplier shows; say whether one was."""
        cdef Py_ssize_t i, n = self.size, count = self.n_rows - self.n_standing, worst = -1
        cdef double* residual = self.normal + n
        cdef const double* row
        cdef double multiplier, lowest = -NO_PULL
        for i in range(n):
            residual[i] = dot(self.curvature + i * n, self.step, n) - self.likelihood.gradient[i]
        for i in range(count - 1, -1, -1):
            self.write_normal(self.stops[i].index, self.normal)
            row = self.rows + (self.n_standing + i) * n
            multiplier = dot(row, residual, n) / dot(row, self.normal, n)
            add_scaled(-multiplier, self.normal, n, residual)
            multiplier *= (self.stops[i].move == self.stops[i].least) - (self.stops[i].move == self.stops[i].most)
            if multiplier < lowest:
                worst, lowest = i, multiplier
        if worst < 0:
            return False
        if self.stops[worst].index < n:
            i = self.stops[worst].index
            least[i], most[i] = self.stops[worst].least, self.stops[worst].most
        self.n_rows = self.n_standing
        for i in range(count):
            if i != worst:
                self.stop_at(self.stops[i])
        return True

    cdef bint find_step(self) noexcept nogil:
        """Set the step and the decrement from the last evaluation; say whether the likelihood is concave there."""
        cdef Py_ssize_t i, n = self.size
        cdef double* least = self.work + n
        cdef double* most = least + n
        cdef double scale = self.likelihood.least_scale(self.point)
        cdef bint concave, moved = False, convexified = False
        cdef Stop stop
        mirror(self.likelihood.information, n)
        for i in range(self.likelihood.n_coefficients):
            scale = max(scale, self.likelihood.information[i * n + i])
        self.n_rows = self.n_standing
        if self.region is None:
            for i in range(self.first_bounded, n):
                least[i], most[i] = self.lower[i] - self.point[i], self.upper[i] - self.point[i]
            self.likelihood.limit_step(self.point, least, most)
        else:
            copy(self.likelihood.information, n * n, self.curvature)
            convexified = not self.region.survey(self, least, most)
        concave = self.factorize(scale)
        self.solve_step()
        self.blocked = False
        copy(self.point, n, self.reached)
        for _ in range(MOST_CHANGES * n):
            stop = self.next_stop(least, most)
            self.blocked |= stop.index >= n
            if stop.index >= 0 and self.stop_at(stop):
                moved |= stop.move != 0 and stop.index < n
            elif 0 <= stop.index < n:
                continue
            elif not (self.blocked and self.release_stop(least, most)):
                break
            concave |= self.factorize(scale) and not moved
            self.solve_step()
        else:
            for i in range(n):
                self.step[i] = self.reached[i] - self.point[i]
        self.decrement = dot(self.likelihood.gradient, self.step, n)
        return concave and not convexified

    cdef bint refactor(self) noexcept nogil:
        """``find_step`` after a change of restrictions."""
        self.gather_rows()
        return self.find_step()

    cdef double reach(self, const double* vector) noexcept nogil:
        """About the most that this change of parameters moves a linear predictor."""
        cdef Py_ssize_t i
        cdef double result = 0, change
        for i in range(self.size):
            change = vector[i] * self.likelihood.extent[i]
            result += change * change
        return sqrt(result)

    cdef bint is_short(self, double further) noexcept nogil:
        """Whether the value after the step, and a further reach, is known without another evaluation."""
        return (self.first_bounded == self.size and not self.blocked and self.reach(self.step) + further < SHORT_STEP
                and self.decrement < self.likelihood.short_decrement)

    cdef void approach(self, double* theta, const double* information) noexcept nogil:
        """From an unrestricted maximum with this information to the quadratic model's restricted one, if it is near."""
        cdef Py_ssize_t i, n = self.size
        cdef double scale = 0
        if self.first_bounded < n:
            return
        copy(theta, n, self.point)
        self.gather_rows()
        self.project(theta)
        add_scaled(-1, theta, n, self.point)
        copy(information, n * n, self.curvature)
        for i in range(n):
            self.step[i], scale = dot(information + i * n, self.point, n), max(scale, information[i * n + i])
        if self.factorize(scale):
            self.solve_free(self.step)
            add_scaled(1, self.step, n * (self.reach(self.step) < LONGEST_LEAD), theta)

    cdef bint heads_to_known(self, const Goal* goal) noexcept nogil:
        cdef Py_ssize_t i, c, n = self.size
        cdef double distance
        for i in range(goal.n_known):
            for c in range(n):
                self.work[c] = self.point[c] + self.step[c] - goal.known[i * (n + 1) + c]
            distance = 0
            for c in range(n):
                distance += self.work[c] * dot(self.curvature + c * n, self.work, n)
            if fabs(distance) < min(goal.share * self.decrement, NEAREST_MAXIMA):
                return True
        return False

    cdef Climb climb(self, double* theta, Goal goal) noexcept nogil:
        """Move theta to a local maximum."""
        cdef Py_ssize_t n = self.size
        cdef Accuracy accuracy = goal.accuracy
        cdef double* trial = self.work + 4 * n
        cdef int iteration, halvings = 0
        # A climb from near a known maximum mostly heads straight back, which needs no exact information.
        cdef Py_ssize_t patience = self.likelihood.patience + (goal.n_known > 0)
        cdef long long deadline = self.evaluations + (LONGEST_CREEP if self.creeps else LONGEST_PROBE)
        cdef double previous = goal.decrement, tolerance = accuracy.value, radius, length, slack, value, new_value
        cdef bint concave, capped, stalled, converged, exact, rough, leaping = False, leapt = False
        cdef double sufficient, least = INFINITY
        if previous == 0 and not self.likelihood.exact:
            tolerance = max(goal.coarse or COARSE, tolerance)
        if self.region is not None:
            self.region.begin()
        self.gather_rows()
        for _ in range(MOST_MENDS):
            if not (self.project(theta) or self.likelihood.mend(theta)):
                break
        radius = FIRST_RADIUS + 0.25 * self.reach(theta)
        value = self.evaluate(theta, tolerance, patience == 0)
        for iteration in range(MOST_STEPS):
            if self.signal.stop or not value > -INFINITY:
                break
            concave = self.find_step()
            if not fabs(self.decrement) < INFINITY:
                break
            if goal.n_known and (self.evaluations > deadline or (concave and self.heads_to_known(&goal))):
                return Climb(-INFINITY, self.decrement, False)
            length = min(1.0, radius / max(self.reach(self.step), 1e-300))
            capped = length < 1
            slack = ROUNDING * (fabs(value) + self.reach(theta) * self.likelihood.cancellation)
            stalled = 0.9 * least < self.decrement < min(slack, 1.0)  # With many trials, rounding stops it falling.
            converged = tolerance == accuracy.value and (stalled or self.decrement < (
                accuracy.quadratic if concave and self.decrement < QUADRATIC * previous else accuracy.linear))
            converged |= self.hasty and concave and self.is_short(0)
            least = min(least, self.decrement)
            if converged or (concave and not capped and value + self.decrement < goal.floor):
                if self.reach(self.step) < LAST_STEP or not converged:
                    add_scaled(1, self.step, n, theta)
                    self.project(theta)
                return Climb(value + self.decrement / 2, self.decrement, self.decrement > LINEAR * previous > 0 or (
                    leapt and self.reach(self.step) > LEAP_STEP))
            if not self.likelihood.exact:  # Late on, less is forgiven, or overshoots could cycle for ever.
                slack += tolerance * (10 if iteration < PLAIN_STEPS else 0.01)
            rough = tolerance > accuracy.value
            if self.decrement < NEAR or iteration > COARSE_STEPS:
                tolerance = accuracy.value
            if not capped and 0.3 * previous < self.decrement < min(0.45 * previous, LEAP_RANGE) or (
                    leaping and self.decrement > accuracy.linear and self.reach(self.step) > LEAP_STEP):
                length = max(min(log(10 * self.decrement / accuracy.linear), LEAP / sqrt(self.decrement)), 1.0)
            # A penalty's exact curvature matters only near the maximum, and only while it gives good steps.
            exact = patience == 0 or (iteration >= patience and self.decrement < PENALTY_RANGE and halvings < 4)
            halvings, sufficient = 0, SUFFICIENT if iteration < PLAIN_STEPS or self.region is None else LATE_SUFFICIENT
            while halvings < MOST_HALVINGS:
                copy(theta, n, trial)
                add_scaled(length, self.step, n, trial)
                self.project(trial)
                new_value = self.evaluate(trial, tolerance, exact)
                if (new_value >= value + sufficient * min(length, 1.0) * self.decrement - slack or self.signal.stop
                        or length * self.decrement < SUFFICIENT * accuracy.linear):
                    break
                halvings += length <= 1
                if halvings == SUSPECT_HALVINGS and rough:
                    tolerance, rough = accuracy.value, False
                    value = self.evaluate(theta, tolerance, exact)
                length = min(1.0, length if length > 1 else length * SHRINK)
            if not new_value >= value - slack:
                value = self.evaluate(theta, accuracy.value, True)
                self.find_step()
                return Climb(value if self.decrement < HIDDEN + min(slack, 1.0) else NAN, self.decrement, False)
            if halvings:
                radius = max(1.0, length * self.reach(self.step))
            elif capped:
                radius *= GROW
            leaping, leapt = length > 1, leapt or length > 1
            previous = self.decrement if length == 1 else 0
            copy(trial, n, theta)
            value = new_value
        return Climb(NAN, NAN, False)

    cdef double tangent(self, const double* direction, double* out) noexcept nogil:
        """How the maximizer moves with a direction that the last step held; returns the value's slope."""
        cdef Py_ssize_t i, n = self.size
        for i in range(n):
            out[i] = -dot(self.curvature + i * n, direction, n)
        self.solve_free(out)
        add_scaled(1, direction, n, out)
        return dot(self.likelihood.gradient, out, n)

    cdef double release(self) noexcept nogil:
        """Find the step without the caller's restrictions, and return what that adds to the decrement."""
        cdef double restricted = self.decrement
        self.first_row = self.n_given
        cdef bint concave = self.refactor()
        self.first_row = 0
        return self.decrement - restricted if concave and self.reach(self.step) < LONGEST_LEAD else INFINITY
