"""One row of a scan for each variant: counts, Firth's fit, and a calibrated p-value."""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, exp, fabs, isnan, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, dot, mirror, solve
from rarefit._kernels.core.arrays cimport copy, doubles, fill, indices, new_doubles
from rarefit._kernels.scan.calibration cimport Calibrator, Doses, ScoreTest, untested
from rarefit._kernels.scan.dense cimport Dense, Effect
from rarefit._kernels.scan.expansion cimport SECOND_ORDER, ExpandedJeffreys, Expansion, Variant
from rarefit._kernels.core.workspace cimport Signal, Workspace
from rarefit._kernels.solve.newton cimport Newton, goal_of
from rarefit._kernels.solve.profile cimport Profiler
from rarefit._kernels.solve.search cimport Search

from rarefit._kernels.penalties.multistart import Multistart
from rarefit._kernels.scan.calibration import LEAST_CARRIED, TEST_COLUMNS

cnp.import_array()

cdef enum Status:
    EXPANSION
    FULL_FIT
    MONOMORPHIC
    ONE_OUTCOME
    COLLINEAR
    NOT_CONVERGED
    REDUNDANT_COVARIATE  # Among the people who have a call.

cdef struct Row:
    double status, beta, se, statistic, low, high
    ScoreTest test
    double case_carriers, control_carriers, expected_case_carriers, missing_cases, missing_controls

STATUSES = ("expansion", "full_fit", "monomorphic", "one_outcome", "collinear", "not_converged", "redundant")
COLUMNS = (
    "status", "beta", "se", "statistic", "low", "high", *TEST_COLUMNS,
    "case_carriers", "control_carriers", "expected_case_carriers", "missing_cases", "missing_controls",
)

cdef double TOLERANCE = 5e-4  # Bound on the expansion's error in an estimate, or relative error in a statistic.
cdef double NEAR_MISS = 0.01  # An error of second order in the value that leaves the shape of the hill alone.
cdef double NUDGE = 1e-3  # A change in the estimate over which the expansion's error is as good as linear.
cdef double CARRIER = LEAST_CARRIED
cdef double SEPARATED = 40  # A variance of someone's log odds that no well-determined fit has.
cdef double UNIMODAL_RANGE = 3.5  # Of the carriers' log odds. Two maxima need 4; the rest allows for the refit.
cdef double LEAST_PIVOT = 1e-6  # A whitened covariate's is 1 in the whole cohort, so less is rounding error.
cdef double LEAST_UNEXPLAINED = 1e-11  # A smaller share of the variant's information is rounding error too.


cdef inline double maximize(Search search, Search local, bint unimodal, double* theta) noexcept nogil:
    return (local.maximize(theta, NULL, NULL) if unimodal else search.maximize(theta, NULL, NULL)).value


@cython.final
cdef class Scanner(Workspace):
    """One thread's share of a scan. ``firth`` is centred on Firth's fit to the covariates, and ``plain`` on their
    maximum-likelihood fit. A positive ``drop`` asks for profile limits.
    """

    cdef Expansion plain, firth
    cdef ExpandedJeffreys penalized
    cdef Search full, null, local_full, local_null
    cdef Calibrator calibrator
    cdef Dense dense
    cdef Profiler profiler, local_profiler
    cdef Signal signal
    cdef Doses doses
    cdef bint nearly  # The expansion had one maximum and only just missed it, so the full fit need not search.
    cdef double drop, n_cases
    cdef double* outcomes  # Each is followed by the person's risk.
    cdef double* theta
    cdef double* null_theta
    cdef double* nudged
    cdef double* bend
    cdef double* path
    cdef double* factor

    def __init__(self, Expansion firth, Expansion plain, double drop, Signal signal):
        cdef Py_ssize_t person, n = firth.size
        cdef const double* fitted
        self.firth, self.plain, self.penalized, self.drop = firth, plain, ExpandedJeffreys(firth), drop
        self.dense, self.outcomes = Dense(firth, plain, drop), self.zeros(2 * plain.n_people)
        for person in range(plain.n_people):
            fitted = plain.people + person * (plain.p + 3) + plain.p
            self.outcomes[2 * person], self.outcomes[2 * person + 1] = fitted[1], 1 / (1 + exp(-fitted[0]))
            self.n_cases += fitted[1]
        self.local_full, self.local_null = Search(Newton(self.penalized, True)), Search(Newton(self.penalized, True))
        self.full, self.null = Multistart(self.local_full), Multistart(self.local_null)
        self.calibrator = Calibrator(plain, signal)
        self.signal = self.full.solver.signal = self.null.solver.signal = signal
        self.full.margin = drop
        self.full.solver.relax(1e-9, 1e-7)
        self.null.solver.relax(1e-7, 1e-5)
        axis = new_doubles(n)
        axis[n - 1] = 1
        self.profiler = Profiler(self.null, axis, new_doubles(n))
        self.local_profiler = Profiler(self.local_null, axis, new_doubles(n))
        self.nudged, self.bend = self.zeros(n), self.zeros(n)
        self.theta, self.null_theta, self.path = self.zeros(n), self.zeros(n), self.zeros(n)
        self.factor = self.zeros(n * n)

    def run(self, cnp.ndarray starts, cnp.ndarray people, cnp.ndarray doses):
        """A row of COLUMNS for each column of a compressed sparse matrix."""
        cdef Py_ssize_t j, n = starts.shape[0] - 1
        cdef const Py_ssize_t* start = indices(starts)
        cdef const Py_ssize_t* person = indices(people)
        cdef const double* dose = doubles(doses)
        result = new_doubles(n * len(COLUMNS))
        cdef Variant variant
        cdef Row* rows = <Row*>doubles(result)
        with nogil:
            for j in range(n):
                if self.signal.stop:
                    break
                variant = Variant(person + start[j], dose + start[j], start[j + 1] - start[j])
                self.doses = self.count(variant, rows + j)
                rows[j].status = <int>self.fill_row(variant, rows + j, self.dense.suits(self.doses))
        return result.reshape(n, len(COLUMNS))

    cdef Status fill_row(self, Variant variant, Row* row, bint common) noexcept nogil:
        cdef Status status = FULL_FIT
        cdef Effect effect
        cdef bint rare = self.firth.cohort_moments != NULL and 2 * variant.n < self.firth.n_people
        if self.doses.n_dosed == 0 or (variant.n == self.firth.n_people and self.doses.least == self.doses.most):
            return MONOMORPHIC
        if row.missing_cases == self.n_cases or row.missing_controls == self.firth.n_people - self.n_cases:
            return ONE_OUTCOME
        if common and self.dense.fit(variant, self.doses, &effect, &row.test, &row.expected_case_carriers):
            row.beta, row.se, row.statistic = effect.beta, effect.se, effect.statistic
            row.low, row.high, status = effect.low, effect.high, EXPANSION
        elif rare:
            self.firth.load_carriers(variant, True)
            status = self.fit(row)
            if status == NOT_CONVERGED and self.firth.n_influential:
                self.firth.load_carriers(self.firth.with_influential(variant), True)
                status = self.fit(row)
        if status != EXPANSION:
            self.firth.load_everyone(variant)
            status = self.fit(row)
        if (status == EXPANSION or status == FULL_FIT) and isnan(row.test.score):
            if rare:
                self.plain.load_carriers(variant, self.doses.n_missing > 0)
            if not (rare and self.calibrator.calibrate(self.doses, &row.test, &row.expected_case_carriers)):
                self.plain.load_everyone(variant)
                if not self.calibrator.calibrate(self.doses, &row.test, &row.expected_case_carriers):
                    return NOT_CONVERGED
        return status

    cdef Doses count(self, Variant variant, Row* row) noexcept nogil:
        """Begin the row. Doses come in no order that a branch could learn, so the loop has only the rare one."""
        cdef Py_ssize_t j, n_missing = 0, n_whole = 0
        cdef double dose, carrier, total = 0, least = INFINITY, most = 0
        cdef double cases = 0, carriers = 0, expected = 0, missing_cases = 0
        cdef const double* fitted
        for j in range(variant.n):
            dose, fitted = variant.doses[j], self.outcomes + 2 * variant.people[j]
            if isnan(dose):
                n_missing, missing_cases = n_missing + 1, missing_cases + fitted[0]
                continue
            total, least, most = total + dose, min(least, dose), max(most, dose)
            n_whole, carrier = n_whole + (dose == <int>dose), dose >= CARRIER
            cases, carriers, expected = cases + carrier * fitted[0], carriers + carrier, expected + carrier * fitted[1]
        row[0] = Row(0, NAN, NAN, NAN, NAN, NAN, untested(), cases, carriers - cases, expected, missing_cases,
                     n_missing - missing_cases)
        return Doses(n_missing, variant.n - n_missing, total, least, most, n_whole + n_missing == variant.n)

    cdef double factorize(self, Expansion expansion) noexcept nogil:
        """Factor the last information, and return the share of the variant's that the covariates leave."""
        cdef Py_ssize_t n = expansion.size
        copy(expansion.information, n * n, self.factor)
        cholesky(self.factor, n, 1e-30, 0)
        return self.factor[n * n - 1] * self.factor[n * n - 1] / expansion.information[n * n - 1]

    cdef bint has_one_maximum(self) noexcept nogil:
        """Along the variant's coefficient, two maxima need carriers whose log odds are over 4 apart.

        Those far below the rest make no hill if the rest could hold every case and a control too, since the
        likelihood then falls faster than the penalty can rise by the time their turn comes.
        """
        cdef Py_ssize_t i, n = self.firth.family.n_rows
        cdef const double* log_odds = self.firth.family.offset
        cdef const double* doses = self.firth.family.x + self.firth.p * self.firth.family.stride
        cdef double highest = -INFINITY, spare = 0
        cdef bint near, all_near = True
        if not (self.firth.expanded and self.doses.least >= self.doses.most / 2):
            return False
        for i in range(n):
            highest = max(highest, log_odds[i] if doses[i] else -INFINITY)
        for i in range(n):
            near = highest - log_odds[i] < UNIMODAL_RANGE
            spare += doses[i] * (near - self.firth.family.events[i])
            all_near &= near or doses[i] == 0
        return all_near or spare >= self.doses.most

    cdef Status fit(self, Row* row) noexcept nogil:
        """Firth's fit to the rows loaded. Anything but EXPANSION from an expansion asks for the full fit."""
        cdef Py_ssize_t c, p = self.firth.p, n = p + 1
        cdef double carriers = row.case_carriers + row.control_carriers, restricted, value, error
        cdef void* profiler  # A reference cannot be assigned without the GIL.
        cdef bint unimodal = self.has_one_maximum() or (self.nearly and not self.firth.expanded)
        self.nearly = False
        fill(self.null_theta, n, 0)
        self.firth.evaluate(self.null_theta, 0, True)
        cdef double unexplained = self.factorize(self.firth)
        for c in range(p):
            if self.factor[c * n + c] < LEAST_PIVOT:
                return REDUNDANT_COVARIATE
        if not unexplained > LEAST_UNEXPLAINED:
            return COLLINEAR
        if self.firth.expanded and self.factor[n * n - 1] < 1e-5:  # Only everyone's rows can resolve so little.
            return NOT_CONVERGED
        # Under separation the covariates' fit is too far out to be a safe start.
        cdef bint separated = self.firth.max_leverage > SEPARATED and not self.firth.expanded
        if separated:
            copy(self.firth.origin, p, self.null_theta)
        self.null.solver.hold(self.profiler.direction, 0)
        restricted = maximize(self.null, self.local_null, unimodal, self.null_theta)
        self.null.solver.let_go()
        error = self.penalized.error(self.null_theta)
        copy(self.null_theta, n, self.theta)
        if separated:
            copy(self.firth.origin, p, self.theta)
        if (self.firth.expanded or unimodal) and self.doses.least >= CARRIER:
            self.theta[p] = log((row.case_carriers + 0.5) * (carriers - row.expected_case_carriers + 0.01)
                                / ((row.control_carriers + 0.5) * (row.expected_case_carriers + 1e-4)))
            self.theta[p] *= carriers / self.doses.total
        if self.firth.expanded and not unimodal:
            # Far from its centre the expansion has maxima of its own, and a search of them can take minutes.
            self.full.solver.climb(self.theta, goal_of(self.full.solver.accuracy))
            if not self.firth.reliable(self.theta):
                return NOT_CONVERGED
            # The search walks only where at most a quarter of the rows move, so blank rows stand in for non-carriers.
            if self.penalized.largest_variance > 1:
                self.firth.end_rows(self.firth.family.n_rows, min(4 * self.doses.n_dosed, self.firth.n_people))
        value = maximize(self.full, self.local_full, unimodal, self.theta)
        if not value > restricted - 1e-6:
            copy(self.null_theta, n, self.theta)
            value = maximize(self.full, self.local_full, unimodal, self.theta)
        if isnan(value - restricted):
            return NOT_CONVERGED
        self.penalized.inform(self.theta)
        copy(self.penalized.information, n * n, self.factor)
        cholesky(self.factor, n, 1e-300, 0)
        fill(self.path, n, 0)
        self.path[p] = 1
        solve(self.factor, n, n, self.path)
        row.beta, row.se, row.statistic = self.theta[p], sqrt(self.path[p]), 2 * max(value - restricted, 0.0)
        if not (self.bounded(error, row.statistic) or self.sampled(row.statistic)):
            self.nearly = (unimodal and self.firth.max_leverage <= SEPARATED
                           and self.penalized.anchor(self.theta) < NEAR_MISS)
            return NOT_CONVERGED
        if self.drop > 0:
            profiler = <void*>self.local_profiler if unimodal else <void*>self.profiler
            row.low = self.limit(<Profiler>profiler, value, row.se, -1)
            row.high = self.limit(<Profiler>profiler, value, row.se, 1)
            if isnan(row.low + row.high):
                return NOT_CONVERGED
        return EXPANSION if self.firth.expanded else FULL_FIT

    cdef bint bounded(self, double null_error, double statistic) noexcept nogil:
        """Whether a quick bound shows the fit to be within the tolerance."""
        cdef Py_ssize_t c, p = self.firth.p
        cdef double error = self.penalized.error(self.theta), square = max(dot(self.theta, self.theta, p), 1e-300)
        cdef double coupling = dot(self.path, self.path, p), apart = 0
        # Missing calls move both fits alike, and the error that they share leaves the statistic.
        for c in range(p):
            apart += (self.theta[c] - self.null_theta[c]) * (self.theta[c] - self.null_theta[c])
        if not (null_error + error) * min(1.0, 0.1 + 4 * sqrt(apart / square)) <= TOLERANCE * max(statistic, 1.0):
            return False
        # An error of fourth order in d has a slope of four times its size over d, and path turns that into a shift.
        if not 2 * error * sqrt(coupling / square) <= TOLERANCE:
            return False
        # The information lacks half the mean squared shift, which reaches the standard error through path too.
        coupling /= 4 * p * self.path[p]
        return self.firth.error(self.theta, coupling) - self.firth.error(self.theta, 0) <= TOLERANCE

    cdef bint sampled(self, double statistic) noexcept nogil:
        """The same from a sample of the omitted terms."""
        cdef Py_ssize_t p = self.firth.p, n = p + 1
        cdef double variance = self.path[p]
        if not (self.penalized.anchor(self.theta) < SECOND_ORDER
                and self.firth.remainder.information(self.path) <= TOLERANCE * variance):
            return False
        fill(self.bend, n, 0)
        self.add_bend(-0.5 / NUDGE)
        if not self.error_along(self.path, NUDGE / variance) <= TOLERANCE:
            return False
        # An error in any coefficient changes the weights, and so the log of the standard error by bend times it.
        self.add_bend(0.5 / NUDGE)
        solve(self.factor, n, n, self.bend)
        return (self.error_along(self.bend, NUDGE) <= TOLERANCE
                and 2 * self.penalized.drift(self.null_theta) <= TOLERANCE * max(statistic, 1.0))

    cdef void add_bend(self, double factor) noexcept nogil:
        """Add a multiple of the last information times path."""
        cdef Py_ssize_t c, n = self.firth.size
        mirror(self.firth.information, n)
        for c in range(n):
            self.bend[c] += factor * dot(self.firth.information + c * n, self.path, n)

    cdef double error_along(self, const double* direction, double step) noexcept nogil:
        """The slope of the omitted terms at the anchor. Along an estimate's covariances, it is its error."""
        copy(self.theta, self.firth.size, self.nudged)
        add_scaled(step, direction, self.firth.size, self.nudged)
        return self.penalized.drift(self.nudged) / step

    cdef double limit(self, Profiler profiler, double top, double se, int side) noexcept nogil:
        """A profile limit, sought from the outermost maximum above the cutoff; NaN if the expansion is too rough."""
        cdef Py_ssize_t i, n = self.firth.size
        cdef const double* start = self.theta
        cdef const double* mode
        cdef double slope
        for i in range(self.full.maxima.count):
            mode = self.full.maxima.rows + i * (n + 1)
            if mode[n] >= top - self.drop and side * (mode[n - 1] - start[n - 1]) > 0:
                start = mode
        copy(start, n, profiler.inside)
        fill(profiler.inside_path, n, 0)
        add_scaled(1 / (se * se), self.path, n, profiler.inside_path)
        cdef double result = profiler.find_limit(top, self.drop, side, se, False, &slope)
        cdef double allowed = TOLERANCE * fabs(slope)
        if isnan(result) or self.penalized.error(profiler.theta) <= 2 * allowed:
            return result
        if self.penalized.anchor(self.theta) < SECOND_ORDER and self.penalized.drift(profiler.theta) <= allowed:
            return result
        return NAN
