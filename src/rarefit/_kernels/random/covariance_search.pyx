"""The global maximum of a likelihood with several random effects.

At a fixed covariance the likelihood is concave, so maxima differ in the direction and size of the effects. After one
climb, the search climbs again from each of a fixed set of covariances that the first does not rule out, and where a
cluster dominates, from the best one's neighbours in rank.
"""

cimport cython
from libc.math cimport INFINITY, M_PI, M_SQRT1_2, NAN, fabs, isnan, log, sqrt

from rarefit._kernels.core.algebra cimport add_scaled, dot
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.random.cone cimport Cone
from rarefit._kernels.random.covariance cimport MOST_ENTRIES, Covariance, Spectrum
from rarefit._kernels.random.intercept cimport LOGISTIC_PRECISION
from rarefit._kernels.random.multilevel cimport Multilevel
from rarefit._kernels.solve.newton cimport Accuracy, Climb, Goal, Newton
from rarefit._kernels.solve.search cimport Lead, Maximum, Search

cdef struct Effort:
    double depth  # A probe that is expected to be further below the maximum is left out,
    double alone  # and all are if every large one is this far below.

cdef Accuracy THOROUGH = Accuracy(1e-7, 1e-8, 1e-7)
cdef Accuracy QUICK = Accuracy(1e-5, 1e-5, 1e-4)
cdef Accuracy PROBING = Accuracy(1e-2, 3e-3, 2e-2)
cdef Accuracy FAR_OUT = Accuracy(1e-3, 1e-4, 2e-3)  # Extrapolating to infinity errs by more.
# Ceilings on the standard deviation, in units of the logit's scale. Beyond the first Newton's method creeps, so they
# rise in strides. A likelihood that still rises at the last is taken to rise for ever.
cdef double FIRST_CEILING = 8
cdef double STRIDE = 2.5
cdef double LAST_QUICK = 19
cdef double LAST_THOROUGH = 49
cdef double LARGEST_PENALIZED = 5000  # A penalty makes the maximum finite, so it is followed this far.
cdef double CERTAIN = 1e-5  # A log-likelihood this near 0 predicts every outcome perfectly.
# In 2,000 searches of small sparse sets, the probes that found a higher maximum had drops below 7, and most below 2.5.
cdef Effort THOROUGH_EFFORT = Effort(depth=10, alone=30)
cdef Effort QUICK_EFFORT = Effort(depth=2.5, alone=7)
cdef double ROUGH_ERROR = 0.05  # Of a probe's maximum.
cdef double FAR_TIE = 0.005  # Two ways to infinity whose values are this close are one.
cdef double LEVEL = 1e-6  # A maximum that is no further above the ceiling's is a point on a plateau.
cdef double RESIDUE = 1e-8  # What a last step may leave of a vanished variance, as a share of 1 plus the largest.
cdef double HUGE = 12  # In log odds.
cdef double FEW_SPARED = 0.2  # A continuous slope variable leaves about 0.13 of the rows near where its effect is 0.
cdef double DOMINANT = 2  # A cluster's size over the mean. Below it, few simulated meta-analyses had a narrow peak.
cdef double SWITCHED_OFF = 1e-3  # A variance, as a share of 1 plus the largest.
cdef double SWITCHED_ON = 0.1  # A variance that is well clear of such a peak.
cdef double SHARE = 0.3  # See Goal.
cdef enum:
    MOST_PROBES = 32


cdef inline double left_to_gain(double gain, double variance, double before, double previous) noexcept nogil:
    """What is left to gain if that is a / sd + b / sd^2, from the slopes in log sd at two variances."""
    cdef double ratio = sqrt(previous / variance), bend = (before * ratio - gain) * ratio / (1 - ratio) / 2
    return gain if isnan(before) else min(max(gain - bend, gain / 3), 1.5 * gain)


@cython.final
cdef class CovarianceSearch(Search):
    """The solver's likelihood is ``model``, perhaps with a penalty. ``largest_sd`` stands for infinity."""

    cdef Multilevel model
    cdef Covariance covariance
    cdef Cone cone
    cdef Py_ssize_t first, n_probes
    cdef bint has_dominant
    cdef double largest, lowest, last, far  # Variances: the ceilings, and where a search runs off.
    cdef double probes[MOST_PROBES][MOST_ENTRIES]
    cdef double drops[MOST_PROBES]
    cdef double* candidate
    cdef double* path
    cdef double* outward
    cdef double* origin

    def __init__(self, Newton solver, Multilevel model, double largest_sd):
        Search.__init__(self, solver)
        cdef Py_ssize_t k, n = self.size
        self.model, self.covariance, self.cone, self.first = model, model.covariance, Cone(model), model.family.size
        penalized = solver.likelihood.barrier and largest_sd > LAST_THOROUGH
        largest_sd = LARGEST_PENALIZED if penalized else largest_sd
        self.largest = self.cone.ceiling = largest_sd * largest_sd
        unit = min(model.family.strip / M_PI, 1)
        self.lowest, self.far = (unit * FIRST_CEILING) ** 2, (unit * LAST_QUICK) ** 2
        self.last = min((unit * LAST_THOROUGH) ** 2 if solver.thorough else self.far, self.largest)
        self.last = self.largest if penalized else self.last
        self.candidate, self.path, self.outward = self.zeros(n), self.zeros(n), self.zeros(n)
        self.origin = self.zeros(n)
        solver.accuracy, self.extrapolates = THOROUGH if solver.thorough else QUICK, True
        for k in range(self.covariance.size):
            diagonal = self.covariance.row[k] == self.covariance.column[k]
            solver.set_bounds(self.first + k, 0 if diagonal else -INFINITY, self.largest)
        solver.confine(self.cone)
        self.has_dominant = not model.similar_sizes
        for k in range(model.hierarchy.n_levels * solver.thorough):
            self.has_dominant |= model.inequality[k] > DOMINANT
        solver.creeps = self.has_dominant
        self.n_probes = 1  # No effects at all.
        for sd in (2 * sqrt(unit), 7 * unit):
            for k in range(self.covariance.size):
                self.add_probe(k, 1, sd * sd)
                if self.covariance.row[k] != self.covariance.column[k]:
                    self.add_probe(k, -1, sd * sd)
            if self.covariance.n_effects > 1:
                for k in range(self.covariance.n_effects):
                    self.probes[self.n_probes][self.covariance.place[k][k]] = sd * sd
                self.n_probes += 1

    cdef void add_probe(self, int entry, double sign, double variance) noexcept:
        """One effect alone, or two with a correlation of 1 or -1."""
        cdef int a = self.covariance.row[entry], b = self.covariance.column[entry]
        cdef double* probe = self.probes[self.n_probes]
        probe[entry] = sign * variance * M_SQRT1_2
        probe[self.covariance.place[a][a]] = probe[self.covariance.place[b][b]] = variance / (1 + (a != b))
        self.n_probes += 1

    cdef double flattening(self, const double* entries) noexcept nogil:
        """The factor by which the effects flatten the population's log odds."""
        cdef int a
        cdef double variance = 0
        for a in range(self.covariance.n_effects):
            variance += entries[self.covariance.place[a][a]]
        return sqrt(1 + LOGISTIC_PRECISION * max(variance, 0.0))

    cdef void move_to(self, double* theta, const double* entries) noexcept nogil:
        """Keeping the population's risks about the same gives a start that Newton can use."""
        cdef Py_ssize_t i
        cdef double factor = self.flattening(entries) / self.flattening(theta + self.first)
        for i in range(self.size):
            theta[i] = theta[i] * factor if i < self.first else entries[i - self.first]

    cdef double least_ceiling(self) noexcept nogil:
        """The first that leaves room for the restrictions, which may hold a variance."""
        cdef Py_ssize_t i, m = self.covariance.size
        cdef const double* row
        cdef double ceiling = self.lowest
        for i in range(self.solver.n_given + self.solver.n_held):
            row = self.solver.rows + i * self.size + self.first
            if dot(row, row, m) > 0.5:
                ceiling = max(ceiling, 2 * fabs(self.solver.values[i]))
        return min(ceiling, self.largest)

    cdef bint is_restricted(self) noexcept nogil:
        return self.solver.n_given + self.solver.n_held > 0

    cdef bint is_held(self, double variance) noexcept nogil:
        return variance > 0.999 * self.cone.ceiling

    cdef double find_path(self, const double* theta) noexcept nogil:
        """How the last maximum moves with the ceiling. Returns what is left to gain, if that falls as 1 / sd."""
        cdef Spectrum spectrum = self.covariance.spectrum(theta + self.first)
        cdef int a
        for a in range(self.covariance.n_effects):
            spectrum.values[a] = self.is_held(spectrum.values[a])
        self.covariance.compose(&spectrum, self.outward + self.first)
        return 2 * self.cone.ceiling * self.solver.tangent(self.outward, self.path)

    cdef void stride(self, double* theta, double ceiling) noexcept nogil:
        """Follow the path to a higher ceiling, on the scale of standard deviations, where it is nearly straight."""
        cdef Spectrum spectrum = self.covariance.spectrum(theta + self.first)
        cdef double direction[MOST_ENTRIES]
        cdef double sd, length = 2 * (sqrt(ceiling * self.cone.ceiling) - self.cone.ceiling)
        cdef int a
        add_scaled(length, self.path, self.first, theta)
        for a in range(self.covariance.n_effects):
            self.covariance.direction(&spectrum, self.covariance.place[a][a], direction)
            sd = sqrt(max(spectrum.values[a], 0.0))
            sd += length * dot(direction, self.path + self.first, self.covariance.size) / (2 * max(sd, 1.0))
            spectrum.values[a] = ceiling if self.is_held(spectrum.values[a]) else min(max(sd, 0.0) ** 2, ceiling)
        self.covariance.compose(&spectrum, theta + self.first)
        self.cone.ceiling = ceiling

    cdef Maximum ascend(self, double* theta, Goal goal) noexcept nogil:
        """Climb, raising the ceiling while the maximum presses on it. -inf if the goal cut that short."""
        cdef double gain, left, before = NAN, ceiling = self.least_ceiling()
        cdef Accuracy accuracy = goal.accuracy
        cdef bint restricted = self.is_restricted()
        while ceiling < min(0.999 * self.covariance.largest(theta + self.first), self.largest):
            ceiling *= STRIDE * STRIDE
        self.cone.ceiling = min(ceiling, self.largest)
        if ceiling > self.far and restricted and FAR_OUT.value > accuracy.value:
            goal.accuracy = FAR_OUT
        cdef Climb climb = self.solver.climb(theta, goal)
        cdef bint linear = climb.linear
        goal.decrement = 0
        if climb.value > -INFINITY and self.cone.collapsing:
            climb = self.solver.climb(theta, goal)
        while climb.value > -INFINITY and self.cone.on_bound(theta, True):
            gain = max(self.find_path(theta), 0.0)
            if self.cone.ceiling == self.lowest and goal.accuracy.value < PROBING.value:
                self.maxima.record(theta, climb.value)  # A probe that heads here would go the same way.
            if climb.value + 2 * gain + 0.1 < goal.floor:
                climb.value = -INFINITY
                break
            if self.cone.ceiling >= self.last:
                left = left_to_gain(gain, self.cone.ceiling, before, ceiling)
                if not self.solver.likelihood.barrier:
                    self.stride(theta, self.largest)
                    climb.value += left
                break
            before, ceiling = gain, self.cone.ceiling
            self.stride(theta, min(self.cone.ceiling * STRIDE * STRIDE, self.largest))
            goal.accuracy = FAR_OUT if FAR_OUT.value > accuracy.value else accuracy
            climb = self.solver.climb(theta, goal)
            linear |= climb.linear
            if goal.accuracy.value > accuracy.value and climb.value > -INFINITY and not (
                    self.cone.on_bound(theta, True) or (restricted and self.runs_off(theta))):
                goal.accuracy = accuracy
                climb = self.solver.climb(theta, goal)
        self.cone.ceiling = self.largest
        return Maximum(climb.value, linear or climb.linear)

    cdef void predict_drops(self, const double* theta) noexcept nogil:
        """How far below the maximum just found each probe is expected, with the coefficients refitted.

        A quadratic in the logarithm of the variances overstates that less than one in the variances does.
        """
        cdef Py_ssize_t i, k, p = self.first, m = self.covariance.size
        cdef double change[MOST_ENTRIES]
        cdef double here = self.flattening(theta + p), ratio
        for k in range(self.n_probes):
            ratio = (self.flattening(self.probes[k]) / here) ** 2
            for i in range(m):
                change[i] = (self.probes[k][i] - theta[p + i]) * (log(ratio) / (ratio - 1) if ratio > 1.01 else 1)
            self.drops[k] = max(self.cone.bend(change, change), 0.0) / 2 - dot(self.cone.pushed + p, change, m)

    cdef bint cross_barrier(self, double* theta, Goal goal) noexcept nogil:
        """Climb without the barrier, and step back inside; say whether the goal allowed that.

        A dominant cluster's peak is just inside the boundary, at the end of a ridge that is quick to follow only on it.
        """
        cdef int a
        cdef double width = 1 / (self.model.information_of_group * self.model.inequality[0])
        goal.accuracy = self.solver.accuracy
        self.cone.ceiling, self.solver.likelihood.barrier = self.least_ceiling(), False
        cdef double value = self.solver.climb(theta, goal).value
        self.cone.ceiling, self.solver.likelihood.barrier = self.largest, True
        for a in range(self.covariance.n_effects):
            theta[self.first + self.covariance.place[a][a]] += width
        return value > -INFINITY

    cdef Maximum probe(self, const double* entries, double depth, double* theta, Maximum best,
                       Lead* wanted) noexcept nogil:
        """Climb from a covariance, giving up if it heads ``depth`` too low, and keep the better maximum in theta."""
        cdef Goal goal = Goal(PROBING, -INFINITY, 0, 0, self.maxima.rows, self.maxima.count, SHARE)
        cdef Maximum found
        copy(self.origin, self.size, self.candidate)
        self.move_to(self.candidate, entries)
        goal.floor = best.value - self.margin - depth
        if self.has_dominant and self.solver.likelihood.barrier and not self.cross_barrier(self.candidate, goal):
            return best
        found = self.ascend(self.candidate, goal)
        cdef bint both_far = self.runs_off(theta) and self.runs_off(self.candidate)
        if found.value > best.value - self.margin + (FAR_TIE if both_far else -ROUGH_ERROR):
            if self.cone.on_bound(self.candidate, True):
                self.rescale(self.candidate, min(self.far, self.largest))
            goal.accuracy, goal.floor = self.solver.accuracy, -INFINITY
            found = self.ascend(self.candidate, goal)
            self.maxima.record(self.candidate, found.value)
            if found.value > best.value + 30 * self.solver.accuracy.linear:
                best.value = found.value
                copy(self.candidate, self.size, theta)
                if wanted:
                    wanted.decrement = INFINITY
        return Maximum(best.value, best.linear or found.linear)

    cdef Maximum change_rank(self, double* theta, Maximum best, Lead* wanted) noexcept nogil:
        """A dominant cluster makes a narrow peak wherever an axis vanishes, so switch each one on or off."""
        cdef Spectrum changed, spectrum = self.covariance.spectrum(theta + self.first)
        cdef double entries[MOST_ENTRIES]
        cdef double widest = self.covariance.largest(theta + self.first)
        cdef int a
        copy(theta, self.size, self.origin)
        for a in range(self.covariance.n_effects * (widest < self.lowest)):
            changed = spectrum
            changed.values[a] = 0 if spectrum.values[a] > SWITCHED_OFF * (1 + widest) else max(widest / 2, SWITCHED_ON)
            self.covariance.compose(&changed, entries)
            best = self.probe(entries, INFINITY, theta, best, wanted)
        return best

    cdef void rescale(self, double* theta, double variance) noexcept nogil:
        """To where the widest axis has this variance."""
        cdef Py_ssize_t i
        cdef double entries[MOST_ENTRIES]
        cdef double share = variance / self.covariance.largest(theta + self.first)
        for i in range(self.covariance.size):
            entries[i] = share * theta[self.first + i]
        self.move_to(theta, entries)

    cdef double cross_plateau(self, double* theta, double value) noexcept nogil:
        """A likelihood can level off so fast that a climb stops short of infinity. Go on if nothing is lost."""
        cdef Goal goal = Goal(PROBING, value - 1, 0, 0, NULL, 0, 0)
        copy(theta, self.size, self.candidate)
        self.rescale(self.candidate, self.largest)
        self.cone.pinned = True
        cdef double found = self.ascend(self.candidate, goal).value
        if found > value - ROUGH_ERROR:
            goal.accuracy = self.solver.accuracy
            found = self.ascend(self.candidate, goal).value
        self.cone.pinned = False
        if not found > value - LEVEL:
            return value
        copy(self.candidate, self.size, theta)
        self.maxima.record(theta, found)
        return found

    cdef double settle(self, double* theta, double value) noexcept nogil:
        """Put an estimate on the bounds that its climb could not tell it from, and return the maximum."""
        cdef int a
        if self.lowest < self.covariance.largest(theta + self.first) and not self.cone.on_bound(theta, True):
            value = self.cross_plateau(theta, value)
        cdef Spectrum spectrum = self.covariance.spectrum(theta + self.first)
        cdef double residue = RESIDUE * (1 + self.covariance.largest(theta + self.first))
        for a in range(self.covariance.n_effects):
            spectrum.values[a] *= spectrum.values[a] > residue
        self.covariance.compose(&spectrum, theta + self.first)
        return value

    cdef Maximum maximize(self, double* theta, const Lead* given, Lead* wanted) noexcept nogil:
        cdef Py_ssize_t k
        cdef Goal goal = self.follow(given, theta)
        if self.covariance.largest(theta + self.first) > 1.5 * self.lowest:
            self.rescale(theta, self.lowest)
            goal.decrement = 0
        self.maxima.count = 0
        cdef Maximum best = self.ascend(theta, goal)
        cdef bint failed = isnan(best.value)
        self.maxima.record(theta, best.value)
        self.predict_drops(theta)
        self.look_ahead(best, wanted)
        if wanted and self.runs_off(theta):
            wanted.decrement = INFINITY
        if -CERTAIN < best.value < CERTAIN or self.solver.signal.stop:
            return best
        copy(theta, self.size, self.origin)
        if failed:
            best.value = -INFINITY
            fill(self.drops, self.n_probes, 0)
        cdef Effort effort = THOROUGH_EFFORT if self.solver.thorough else QUICK_EFFORT
        cdef double far = INFINITY
        for k in range(self.n_probes // 2 + 1, self.n_probes):
            far = min(far, self.drops[k])
        for k in range(self.solver.likelihood.barrier and not self.has_dominant, self.n_probes):
            # A few large clusters can make one peak sharp, while the many small ones make another.
            if not self.model.similar_sizes and (
                    k <= self.n_probes // 2 if self.solver.thorough else k == 0 or k == self.n_probes // 2):
                best = self.probe(self.probes[k], INFINITY, theta, best, wanted)
            elif not (self.drops[k] > effort.depth or far > effort.alone):
                best = self.probe(self.probes[k], 1, theta, best, wanted)
        if self.has_dominant and best.value > -INFINITY:
            best = self.change_rank(theta, best, wanted)
        if not best.value > -INFINITY:
            return Maximum(NAN, False)
        if self.solver.thorough and not (self.solver.likelihood.barrier or self.is_restricted()):
            best.value = self.settle(theta, best.value)
        return best

    cdef void revisit(self, const double* theta) noexcept nogil:
        self.solver.evaluate(theta, PROBING.value if self.runs_off(theta) else self.solver.accuracy.value, True)

    cdef bint runs_off(self, const double* theta) noexcept nogil:
        return self.covariance.largest(theta + self.first) > self.far

    cdef bint scales(self, const double* theta, double outward) noexcept nogil:
        """Rows that the infinite effects spare hold some functions finite, but none is that and huge."""
        cdef Py_ssize_t leaf, spared = 0, n = self.model.hierarchy.n_leaves
        for leaf in range(n):
            spared += self.model.leaf_variance(leaf) < self.lowest
        return outward > (HUGE if spared > FEW_SPARED * n else 0)

    cdef bint may_hide_maxima(self) noexcept nogil:
        return True
