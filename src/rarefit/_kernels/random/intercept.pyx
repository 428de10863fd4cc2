"""A family's likelihood with a normal random intercept integrated out.

The last parameter is not tau but the spread, sqrt(tau^2 + knee^2) - knee, where the knee is
about the standard error of one cluster's intercept. It grows as tau^2 near 0 and as tau far
out, and at both ends the likelihood is close to quadratic in it.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, NAN, fabs, log

from rarefit._kernels.core.algebra cimport add_gram, add_scaled, mirror
from rarefit._kernels.core.arrays cimport BLOCK, copy, copy_of, doubles, fill
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, total, vec, vexp
from rarefit._kernels.random.quadrature cimport LONGEST_COVER, MAX_NODES, forget
from rarefit._kernels.core.likelihood cimport Likelihood, Posterior
from rarefit._kernels.core.streams cimport Stream

cnp.import_array()

cdef enum:
    FEWEST_EVEN = 64  # Enough evenly spaced nodes to read quantiles from.
    MOST_EVEN = 1024
    PANEL = 192  # Nodes collected before their cross-products are taken.
    SHARED_NODES = 40  # For each unit; a rule of its own costs about as much as its part in so many.
    MOST_COUNTS = 32  # Remembered for each pattern; counts that differ by this share a place.
    MOST_REMEMBERED = 1 << 20  # Scores in all.

LARGEST_TAU = INFINITE_TAU = 65536.0  # Out here the profile is linear in 1 / tau to well under 1e-6.
cdef double LEAST_VARIANCE = 1e-4  # Times a cluster's information; below it, rounding ruins the derivatives.
cdef double POSTERIOR_TOLERANCE = 1e-3  # Lets 8 nodes serve; means of smooth functions err far less.
cdef double ACCURATE = 1e-9  # The tolerance behind standard errors.
cdef double KNOWN = 1e300  # The information of a parameter that has no error.
cdef double NARROW = 3e-3  # A posterior this narrow has the information of 100,000 events, and its rounding.
cdef double SHARED_TAU = 0.6  # In knees. Below it Gauss-Hermite is short, and better for the variance's derivatives.
HESSIAN_NOISE = 1e-2  # The share by which an integral's error may move the information.
cdef double FLATTENING = 4  # A larger variance flattens the risks, and so makes a cluster's integrand no sharper.
LOGISTIC_PRECISION = 0.35  # Of the normal curve that is closest to the logistic.


def knee_of(double cluster_information):
    return knee_at(cluster_information)


def tau_of(double spread, double knee):
    return INFINITY if spread == spread_at(INFINITE_TAU, knee) else tau_at(spread, knee)


def spread_of(double tau, double knee):
    return spread_at(tau, knee)


@cython.final
cdef class Mixed(Wrapper):
    """``unit_information`` is about what one trial tells of its linear predictor."""

    def __init__(self, Family family, double unit_information, double knee):
        self.wrap(family, 1)
        self.exact = False
        self.family, self.quadrature = family, Quadrature(family)
        self.plans = <Plan*>self.take(family.n_clusters, sizeof(Plan))
        if family.linear_score and family.n_patterns < family.n_clusters:
            self.covers = <Plan*>self.take(family.n_clusters, sizeof(Plan))
            self.shared_weights = self.room(BLOCK * LONGEST_COVER)
        self.stride = MAX_NODES + PANEL + BLOCK
        self.scores = self.zeros((self.size + 1) * self.stride)
        self.weights = self.scores + self.size * self.stride
        self.means, self.evaluated_at = self.zeros(self.size), self.zeros(self.size * (self.size + 2))
        self.kept = self.evaluated_at + self.size
        self.tune(unit_information, knee)

    cdef void tune(self, double unit_information, double knee) noexcept nogil:
        cdef Py_ssize_t pattern, row
        cdef double size, largest = 0, first = 0, second = 0
        for pattern in range(self.family.n_patterns):
            size = 0
            for row in range(self.family.pattern_start[pattern], self.family.pattern_start[pattern + 1]):
                size += self.family.trials[row] * unit_information
            largest = max(largest, size)
            first += self.family.pattern_copies[pattern] * size
            second += self.family.pattern_copies[pattern] * size * size
        self.similar_sizes = second * self.family.n_clusters < 2 * first * first  # Their SD is below their mean.
        self.knee, self.largest, self.least_variance = knee, largest, LEAST_VARIANCE / (largest + 1)
        self.evaluated_at[0] = INFINITY

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef bint varies = self.family.adopt(outcome)
        cdef Py_ssize_t i
        self.evaluated_at[0] = INFINITY
        for i in range(self.family.n_units):
            forget(self.plans + i)
            if self.covers:
                forget(self.covers + i)
        return varies

    cdef void simulate(self, const double* theta, Stream* stream, double* outcome) noexcept nogil:
        self.family.draw(theta, tau_at(theta[self.size - 1], self.knee), stream, outcome)

    cdef bint vanishes(self, const double* theta) noexcept nogil:
        return theta[self.size - 1] == 0

    cdef void inform(self, const double* theta) noexcept nogil:
        """A tau of 0 counts as known. Any other also sets the gradient."""
        cdef Py_ssize_t i, p = self.size - 1
        if not self.vanishes(theta):
            if self.evaluated_near(theta):
                copy(self.kept, self.size, self.gradient)
                copy(self.kept + self.size, self.size * self.size, self.information)
            else:
                self.evaluate(theta, ACCURATE, True)
            return
        self.family.inform(theta)
        for i in range(p):
            copy(self.family.information + i * p, p, self.information + i * self.size)
        fill(self.information + p * self.size, p, 0)
        self.information[p * self.size + p] = KNOWN

    cdef Posterior posterior(self, const double* theta, Py_ssize_t unit) noexcept nogil:
        cdef double tau = tau_at(theta[self.size - 1], self.knee)
        if tau == 0:
            return self.family.posterior(theta, unit)
        if unit == 0:
            self.family.begin(theta)
            self.quadrature.prepare(tau, POSTERIOR_TOLERANCE)
        self.quadrature.integrate(self.family.units + unit, self.plans + unit)
        return Posterior(self.quadrature.b, self.quadrature.weights, self.quadrature.n_nodes, tau * tau)

    cdef double least_scale(self, const double* theta) noexcept nogil:
        return 1e-2 / (1 + theta[self.size - 1])

    cdef void limit_step(self, const double* theta, double* least, double* most) noexcept nogil:
        most[self.size - 1] = min(most[self.size - 1], theta[self.size - 1] + 1)

    cdef void polish(self, const Unit* unit, const Plan* plan, Py_ssize_t used) noexcept nogil:
        """Tilt a narrow posterior's weights until they agree with its scores, which have far more digits left.

        With u the standardized node and T the log posterior's slope in u, E(T) = 0 and E(u T) = -1.
        """
        cdef Py_ssize_t k, n = self.quadrature.n_nodes
        cdef const double* z = self.quadrature.z
        cdef double* weights = self.quadrature.weights
        cdef double u, slope, first = 0, second = 1
        for k in range(n):
            slope = self.quadrature.tau * self.family.shift_score(unit, self.scores + used + k, self.stride) - z[k]
            first += weights[k] * slope * plan.sd
            second += weights[k] * slope * (z[k] - plan.mean)
        for k in range(n if fabs(first) + fabs(second) < 0.01 else 0):
            u = (z[k] - plan.mean) / plan.sd
            weights[k] *= 1 + first * u + second / 2 * (u * u - 1)
            self.weights[used + k] = unit.copies * weights[k]

    cdef void prepare(self, const double* theta, double variance, double tolerance) noexcept nogil:
        # In the derivatives a unit's error is divided by a small variance, or multiplied by a large tau.
        tolerance *= min(1.0, 10 * variance / (self.knee * self.knee), 20 / sqrt(variance)) / self.family.n_clusters
        # A large cluster's information is the small difference of two large terms.
        tolerance = min(tolerance, HESSIAN_NOISE / (self.largest * min(variance, FLATTENING)))
        self.quadrature.prepare(sqrt(variance), max(tolerance, 1e-14))
        self.family.begin(theta)

    cdef void score_nodes(self, const Unit* unit, Py_ssize_t used) noexcept nogil:
        """Write the scores at the last rule's nodes, after ``used`` others. Their ``weights`` are in place.

        The last is in the variance tau^2, which enters only through the normal density.
        """
        cdef Py_ssize_t k, n = self.quadrature.n_nodes
        cdef const double* z = self.quadrature.z
        cdef double* score = self.scores + (self.size - 1) * self.stride + used
        cdef double half = 0.5 / (self.quadrature.tau * self.quadrature.tau)
        for k in range(n // LANES):
            store(score + k * LANES, half * (load(z + k * LANES) * load(z + k * LANES) - 1.0))
        self.family.scores(unit, self.quadrature.b, self.weights + used, n, self.scores + used, self.stride)

    cdef Py_ssize_t share_rule(self, Py_ssize_t first) noexcept nogil:
        """Find a rule for several units from this on that differ only in their events, and count them; or 0."""
        cdef const Unit* units = self.family.units + first
        cdef Py_ssize_t count = 1
        if not self.covers or self.quadrature.tau < SHARED_TAU * self.knee:
            return 0
        while count < min(<Py_ssize_t>BLOCK, self.family.n_units - first) and units[count].first_row == units.first_row:
            count += 1
        return count * (count > 1 and self.quadrature.cover(
            units, units[count - 1].summary - units.summary, self.covers + first,
            min(SHARED_NODES * count, <Py_ssize_t>LONGEST_COVER)))

    cdef double add_shared(self, Py_ssize_t first, Py_ssize_t count, Py_ssize_t used) noexcept nogil:
        """Add those units' mean scores to the gradient, write their nodes and a block more, and return their value.

        The block holds the means with negative weights, which turns the nodes' cross-products into covariances.
        """
        cdef Py_ssize_t j, k, c, n = self.quadrature.n_nodes
        cdef const Unit* units = self.family.units + first
        cdef double* weights = self.weights + used
        cdef double* own
        cdef double events, peak, scale, value = 0, step = self.quadrature.weights[0]
        cdef double rise = (self.quadrature.last_peak - self.quadrature.first_peak) / (
            units[count - 1].summary - units.summary)
        cdef double masses[BLOCK]
        cdef vec weight, mass
        for j in range(count):
            events, own, mass = units[j].summary - units.summary, self.shared_weights + j * n, splat(0)
            peak = self.quadrature.first_peak + events * rise
            for k in range(n // LANES):
                weight = vexp(load(self.quadrature.first_integrand + k * LANES)
                              + events * load(self.quadrature.b + k * LANES) - peak)
                store(own + k * LANES, weight)
                mass = mass + weight
            masses[j], value = total(mass), value + units[j].copies * peak
        for k in range(n // LANES + BLOCK // LANES):
            store(weights + k * LANES, splat(0))
        for j in range(count):
            scale, weights[n + j] = units[j].copies / masses[j], -units[j].copies
            for k in range(n // LANES):
                store(weights + k * LANES,
                      load(weights + k * LANES) + scale * load(self.shared_weights + j * n + k * LANES))
        self.score_nodes(units, used)
        for c in range(self.size):
            own = self.scores + c * self.stride + used
            fill(own + n, BLOCK, 0)
            for j in range(count):
                mass = splat(0)
                for k in range(n // LANES):
                    mass = mass + load(own + k * LANES) * load(self.shared_weights + j * n + k * LANES)
                own[n + j] = total(mass) / masses[j]
                self.gradient[c] += units[j].copies * own[n + j]
        for j in range(count):
            value += units[j].copies * log(masses[j] * step / sqrt(2 * M_PI))
        return value

    cdef void score_unit(self, Py_ssize_t i, Py_ssize_t used, double* means) noexcept nogil:
        """Write the centred scores at the nodes of the unit just integrated, and their means."""
        cdef Py_ssize_t k, c, n = self.quadrature.n_nodes
        cdef const Unit* unit = self.family.units + i
        cdef const double* posterior = self.quadrature.weights
        cdef double* score
        cdef double mean
        cdef vec partial
        for k in range(n // LANES):
            store(self.weights + used + k * LANES, unit.copies * load(posterior + k * LANES))
        self.score_nodes(unit, used)
        if self.plans[i].sd * self.quadrature.tau < NARROW:
            self.polish(unit, self.plans + i, used)
        for c in range(self.size):
            score = self.scores + c * self.stride + used
            partial = splat(0)
            for k in range(n // LANES):
                partial = partial + load(posterior + k * LANES) * load(score + k * LANES)
            means[c] = mean = total(partial)
            for k in range(n // LANES):
                store(score + k * LANES, load(score + k * LANES) - mean)

    cdef bint score_start(self, const double* start) noexcept nogil:
        """Each pattern's mean scores are found once for each count, with the plan that its next integral needs."""
        cdef Py_ssize_t i, slot, pattern = 0, p = self.size - 1
        cdef const Unit* unit
        cdef bint prepared = False
        if not self.remembered:
            return Likelihood.score_start(self, start)
        copy(self.family.linear_score, p, self.gradient)
        self.gradient[p] = 0
        for i in range(self.family.n_units):
            unit = self.family.units + i
            pattern += self.family.pattern_start[pattern] != unit.first_row
            slot = pattern * self.counts + <Py_ssize_t>unit.summary % self.counts
            if self.remembered[slot].summary != unit.summary + 1:
                if not prepared:
                    self.prepare(start, max(start[p] * (start[p] + 2 * self.knee), self.least_variance), 1e-2)
                    prepared = True
                self.quadrature.integrate(unit, self.plans + i)
                if self.quadrature.unresolved:
                    return False
                self.score_unit(i, 0, self.start_scores + slot * self.size)
                self.remembered[slot] = Remembered(self.plans[i], unit.summary + 1)
            self.plans[i] = self.remembered[slot].plan
            add_scaled(unit.copies, self.start_scores + slot * self.size, self.size, self.gradient)
        self.gradient[p] *= 2 * (start[p] + self.knee)
        return True

    def enable_simulation(self):
        self.family.enable_simulation()
        if self.family.linear_score and not self.remembered:
            self.counts = max(1, min(MOST_COUNTS, MOST_REMEMBERED // (self.size * self.family.n_patterns)))
            self.remembered = <Remembered*>self.take(self.counts * self.family.n_patterns, sizeof(Remembered))
            self.start_scores = self.zeros(self.counts * self.family.n_patterns * self.size)

    cdef double integrate(self, const double* theta, double variance, double tolerance) noexcept nogil:
        """The value, with derivatives in the variance."""
        cdef Py_ssize_t c, count, i = 0, used = 0, size = self.size, p = size - 1
        cdef const Unit* unit
        cdef double value = 0, half = 0.5 / variance
        self.prepare(theta, variance, tolerance)
        fill(self.gradient, size, 0)
        fill(self.information, size * size, 0)
        while i < self.family.n_units:
            unit, count = self.family.units + i, self.share_rule(i)
            if count:
                value += self.add_shared(i, count, used)
            else:
                value += unit.copies * self.quadrature.integrate(unit, self.plans + i)
                if self.quadrature.unresolved:
                    return NAN
                self.score_unit(i, used, self.means)
                add_scaled(unit.copies, self.means, size, self.gradient)
            i, used = i + max(count, 1), used + self.quadrature.n_nodes + BLOCK * (count > 0)
            if used >= PANEL or i == self.family.n_units:
                add_gram(self.scores, self.stride, size, used, self.weights, self.information, size)
                used = 0
        # The information is the posterior mean of the conditional one, less the posterior variance of the score.
        value += self.family.finish(theta)
        for i in range(size):
            for c in range(i + 1):
                self.information[i * size + c] = ((self.family.information[i * p + c] if i < p else 0)
                                                  - self.information[i * size + c])
        for c in range(p):
            self.gradient[c] += self.family.gradient[c]
        self.information[size * size - 1] += 4 * half * self.gradient[p] + 2 * half * half * self.family.n_clusters
        return value

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t c, p = self.size - 1
        cdef double* last = self.information + p * self.size
        cdef double variance = theta[p] * (theta[p] + 2 * self.knee), slope = 2 * (theta[p] + self.knee)
        # Rounding ruins the derivatives as the variance vanishes, so the last stretch is extrapolated.
        cdef double gap = min(variance - self.least_variance, 0.0)
        cdef double value = self.integrate(theta, max(variance, self.least_variance), tolerance)
        value += gap * (self.gradient[p] - 0.5 * gap * last[p])
        for c in range(p + 1):
            self.gradient[c] -= gap * last[c]
            last[c] *= slope
        last[p] = last[p] * slope - 2 * self.gradient[p]
        self.gradient[p] *= slope
        if tolerance <= ACCURATE and value > -INFINITY:
            copy(theta, self.size, self.evaluated_at)
            copy(self.gradient, self.size, self.kept)
            copy(self.information, self.size * self.size, self.kept + self.size)
        return value

    def conditional_information(self, cnp.ndarray theta):
        """The posterior mean of the information that there would be if the random intercepts were known."""
        cdef Py_ssize_t p = self.family.size
        self.derivatives(theta)
        mirror(self.family.information, p)
        return copy_of(self.family.information, p * p).reshape(p, p)

    def posteriors(self, cnp.ndarray theta):
        """Each unit's evenly spaced nodes b, their posterior weights, and the gradient of the posterior mean."""
        cdef Py_ssize_t i, k, c, n, p = self.size - 1
        if theta.shape[0] != self.size or not theta[p] > 0:
            raise ValueError("The parameter does not match the likelihood, or its tau is not positive.")
        cdef const double* point = doubles(theta)
        cdef const Unit* unit
        cdef Quadrature rule = self.quadrature
        cdef Plan plan
        cdef double tau = tau_at(point[p], self.knee)
        nodes, weights, gradients = [], [], []
        rule.prepare(tau, 1e-11)
        self.family.begin(point)
        for i in range(self.family.n_units):
            unit = self.family.units + i
            forget(&plan)
            rule.integrate(unit, &plan)
            if rule.unresolved:
                raise ArithmeticError("The posterior of a random intercept could not be integrated.")
            # A new row's cliff can lie anywhere in the support, so the step must be fine throughout.
            rule.survey(&plan)
            n = FEWEST_EVEN
            while n < MOST_EVEN and (n < rule.n_nodes or (plan.high - plan.low) * tau > 0.3 * self.family.strip * n):
                n *= 2
            rule.trapezoid(unit, &plan, n)
            rule.weigh(&plan)
            self.family.scores(unit, rule.b, rule.weights, n, self.scores, self.stride)
            for k in range(n):
                self.scores[p * self.stride + k] = (rule.z[k] * rule.z[k] - 1) * (point[p] + self.knee) / (tau * tau)
                self.weights[k] = rule.weights[k] * tau * (rule.z[k] - plan.mean)
            # The gradient of a posterior mean is the posterior covariance with the score.
            fill(self.gradient, self.size, 0)
            for c in range(self.size):
                for k in range(n):
                    self.gradient[c] += self.weights[k] * self.scores[c * self.stride + k]
            nodes.append(copy_of(rule.b, n))
            weights.append(copy_of(rule.weights, n))
            gradients.append(copy_of(self.gradient, self.size))
        return nodes, weights, gradients
