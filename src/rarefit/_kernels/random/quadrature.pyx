"""Integrate one cluster's log-concave likelihood against the standard normal, to a given tolerance.

Three rules take turns, and each checks itself on the values it has just computed:
adaptive Gauss-Hermite where the integrand is nearly normal, the trapezoid rule over its support
where it is skewed, and Gauss-Legendre panels graded towards the ends where a huge tau
makes it a plateau with cliffs. docs/methods.md gives the error bounds.
"""

import numpy as np

cimport cython
from libc.math cimport INFINITY, M_PI, ceil, fabs, log, pow, sqrt

from rarefit._kernels.core.arrays cimport padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, store, total, vec, vexp, vmax, where_less

# These only choose what to try next, so they affect the time: every rule still has to pass its own check.
cdef enum:
    FIRST_TRAPEZOID = 32  # Nodes, while the support is only a guess.
    LONGEST_TRAPEZOID = 512
    MOST_HERMITE_PASSES = 4
    MOST_PASSES = 80
    LOPSIDED_PASSES = 6
    MOST_COVER_PASSES = 3

cdef double POWER_OF_16 = 0.6  # Measured: 16 nodes give the error of 8 to the power 1.65.
cdef double FAR_FROM_NORMAL = 0.02  # A Gauss-Hermite error that moving or doubling the nodes will not mend.
cdef double MOVED_MEAN = 0.3  # In posterior SDs; after a larger change, the same rule is worth another pass.
cdef double MOVED_SD = 0.1
cdef double SPARE_DEPTH = 1.5  # Room in the support, and in the number of nodes, so that the next evaluation
cdef double SPARE_NODES = 1.03  # passes at once.
cdef double NARROWED = 0.6  # A support that shrinks to this share is still rough.
cdef double GRADED_NODES = 0.6 * LONGEST_TRAPEZOID  # About where panels become the shorter rule.
cdef double WIDE_PANELS = 4  # About how many lie beyond the zone of a lone cliff.
cdef double STEEP_CLIFF = 8  # With a smaller tau, a cliff takes up half of the support.
cdef double FARTHEST_MODE = 0.7  # A first guess, in z.

# These decide what is accepted. The tests check the integrals that they give against dense integration.
cdef double CAUTION_OF_8 = 0.3  # The error of 8 nodes, as a share of its estimate.
cdef double WIDEST_HERMITE = 1.3  # Variance of b, for the logit; a wider integrand can hide a cliff past the last node.
cdef double CLIFF_SLACK = 7  # How far, in log density, a graded rule's end may lie beyond the support.
cdef double GENTLE_FALL = 9  # An end no further than this below the depth is in the prior's tail, not past a cliff.
cdef double CLIFF_ZONE = 12  # Panels stay fine this far in b beyond the depth, which covers the slack.
cdef double STRAIGHT = 0.5  # A change of slope in z that wide panels can follow; a cliff's is at least tau.
cdef double LARGEST_TILT = 600  # Over a cover. A unit's peak is within a quarter of it of the line between the ends'.
cdef double FINEST_PANEL = 0.9  # In b.
cdef double WIDEST_PANEL = 1.2  # In z, where only the normal density bends.
cdef double PANEL_GROWTH = 0.7  # A panel's width over its distance from the cliffs.

cdef struct HermiteRule:
    double nodes[16]
    double weights[16]  # For the plain integral: the normal density is divided out.
    double odd[16]  # The two highest orthonormal polynomials that the nodes can see.
    double even[16]


cdef tuple gauss_rule(recurrence):
    """Nodes, weights and orthonormal polynomials, from the Jacobi matrix; np.polynomial would slow the first fit."""
    nodes, vectors = np.linalg.eigh(np.diag(recurrence, -1))
    return nodes, vectors[0] ** 2, vectors / vectors[0]


cdef HermiteRule hermite_rule(int n):
    nodes, weights, polynomials = gauss_rule(np.sqrt(np.arange(1, n)))
    table = np.zeros((4, 16))
    table[:, :n] = nodes, weights * np.exp(nodes**2 / 2) * sqrt(2 * M_PI), polynomials[n - 1], polynomials[n - 2]
    return dict(zip(("nodes", "weights", "odd", "even"), table))


LEGENDRE = gauss_rule((4 - np.arange(1, 8) ** -2.0) ** -0.5)
cdef HermiteRule[2] HERMITE = [hermite_rule(8), hermite_rule(16)]
cdef double[8] LEGENDRE_NODES = (1 + LEGENDRE[0]) / 2  # On the unit interval.
cdef double[8] LEGENDRE_WEIGHTS = LEGENDRE[1]
cdef double[8] COUNTING = [0, 1, 2, 3, 4, 5, 6, 7]


cdef class Integrand(Workspace):
    """A concave log-likelihood of one standard normal variable, which moves no linear predictor faster than tau."""

    cdef void conditional(self, const double* z, Py_ssize_t n_nodes, double* out) noexcept nogil:
        pass


@cython.final
cdef class Quadrature(Workspace):
    """After ``integrate``, holds the nodes ``z`` and ``b`` = tau z, and posterior ``weights`` that sum to 1.

    It integrates one of the family's units, unless it is given an ``integrand``.
    """

    def __init__(self, Family family, Integrand integrand=None):
        self.family, self.integrand = family, integrand
        self.z = self.zeros(4 * MAX_NODES + LONGEST_COVER + 40)
        self.b = self.z + MAX_NODES + 8
        self.weights = self.b + MAX_NODES + 8
        self.log_integrand = self.weights + MAX_NODES + 8
        self.first_integrand = self.log_integrand + MAX_NODES + 8

    cdef void prepare(self, double tau, double tolerance) noexcept nogil:
        """Set tau and the relative error allowed in each integral."""
        self.tau, self.tolerance = tau, tolerance
        self.depth = -log(tolerance)
        self.reach_of_16 = pow(tolerance, POWER_OF_16)
        self.unresolved = False

    cdef void sample(self, const Unit* unit) noexcept nogil:
        """Evaluate the log integrand and its peak at the nodes."""
        cdef Py_ssize_t k
        cdef vec z, value, peak = splat(-INFINITY)
        for k in range(self.n_nodes // LANES):
            store(self.b + k * LANES, self.tau * load(self.z + k * LANES))
        if self.integrand is None:
            self.family.conditional(unit, self.b, self.n_nodes, self.log_integrand)
        else:
            self.integrand.conditional(self.z, self.n_nodes, self.log_integrand)
        for k in range(self.n_nodes // LANES):
            z = load(self.z + k * LANES)
            value = load(self.log_integrand + k * LANES) - 0.5 * z * z
            store(self.log_integrand + k * LANES, value)
            peak = vmax(peak, value)
        self.peak = largest(peak)

    cdef void weigh(self, Plan* plan) noexcept nogil:
        """Turn the rule's weights into posterior ones, and record the posterior's moments."""
        cdef Py_ssize_t k
        cdef double centre = self.z[self.n_nodes // 2], scale, shift
        cdef vec weight, z, mass = splat(0), first = splat(0), second = splat(0)
        for k in range(self.n_nodes // LANES):
            weight = load(self.weights + k * LANES) * vexp(load(self.log_integrand + k * LANES) - self.peak)
            store(self.weights + k * LANES, weight)
            z = load(self.z + k * LANES) - centre
            mass = mass + weight
            first = first + weight * z
            second = second + weight * z * z
        self.mass = total(mass)
        scale = 1 / self.mass
        for k in range(self.n_nodes // LANES):
            store(self.weights + k * LANES, scale * load(self.weights + k * LANES))
        shift = total(first) * scale
        plan.mean = centre + shift
        plan.sd = sqrt(min(max(total(second) * scale - shift * shift, 1e-30), 1.0))

    cdef double hermite(self, const Unit* unit, Plan* plan, int rule) noexcept nogil:
        """Apply a Gauss-Hermite rule and return its estimated error.

        The error is the integrand's Hermite coefficient of order 2n, and so about the square of that of order n.
        """
        cdef HermiteRule* table = &HERMITE[rule]
        cdef Py_ssize_t k
        cdef vec odd = splat(0), even = splat(0)
        self.n_nodes = 8 << rule
        for k in range(self.n_nodes // LANES):
            store(self.z + k * LANES, plan.mean + plan.sd * load(table.nodes + k * LANES))
            store(self.weights + k * LANES, plan.sd * load(table.weights + k * LANES))
        self.sample(unit)
        self.weigh(plan)
        for k in range(self.n_nodes // LANES):
            odd = odd + load(self.weights + k * LANES) * load(table.odd + k * LANES)
            even = even + load(self.weights + k * LANES) * load(table.even + k * LANES)
        cdef double first = total(odd), second = total(even)
        return (first * first + second * second) * (1.0 if rule else CAUTION_OF_8)

    cdef bint try_hermite(self, const Unit* unit, Plan* plan) noexcept nogil:
        """Integrate by Gauss-Hermite if that is accurate. If not, leave a support in the plan."""
        cdef double mean, sd, width, share, guess, error
        cdef int rule, tried = -1
        cdef bint moved = False
        for _ in range(MOST_HERMITE_PASSES):
            mean, sd = plan.mean, plan.sd
            width = sd * self.tau * M_PI / self.family.strip
            width *= width
            share = 1 - sd * sd  # Of the curvature, the part that is the data's.
            guess = 0.1 * share * width * (share + 0.1 * width)
            guess *= guess
            rule = max(<int>(guess > self.tolerance), tried if moved else tried + 1)
            if rule > 1 or guess > self.reach_of_16 or width > WIDEST_HERMITE:
                break
            error = self.hermite(unit, plan, rule)
            if error <= self.tolerance:
                plan.depth = 0
                return True
            tried = rule
            if error > FAR_FROM_NORMAL:
                break
            moved = fabs(plan.mean - mean) > MOVED_MEAN * sd or fabs(plan.sd - sd) > MOVED_SD * sd
        if tried < 0 and plan.depth > 0:
            return False
        if tried < 0:
            self.hermite(unit, plan, 0)
        self.survey(plan)
        plan.step = max(M_PI * plan.sd * sqrt(2 / self.depth), (plan.high - plan.low) / 24)
        return False

    cdef double edge(self, Py_ssize_t outer, Py_ssize_t inward, double depth) noexcept nogil:
        """A point beyond which the integrand is ``depth`` below its peak, working in from one end.

        A concave function lies under the extension of any chord.
        """
        cdef const double* z = self.z
        cdef const double* f = self.log_integrand
        cdef double level = self.peak - depth - 1e-12 * fabs(self.peak), slope, span, reach
        cdef Py_ssize_t k = outer
        if f[k] > level:
            span = fabs(z[k + inward] - z[k])
            slope = (f[k + inward] - f[k]) / span + span / 2
            reach = sqrt(slope * slope + 2 * (f[k] - level)) - slope  # With the prior's curvature.
            return z[k] - inward * min(reach, 3 * (z[self.n_nodes - 1] - z[0]))
        while f[k + inward] < level:
            k += inward
        span = fabs(z[k + inward] - z[k])
        reach = 0
        if k != outer and f[k] > f[k - inward]:
            reach = (level - f[k]) * fabs(z[k] - z[k - inward]) / (f[k] - f[k - inward])
        if 0 <= k + 2 * inward < self.n_nodes and f[k + 2 * inward] > f[k + inward]:
            slope = (f[k + 2 * inward] - f[k + inward]) / fabs(z[k + 2 * inward] - z[k + inward])
            reach = max(reach, span - (f[k + inward] - level) / slope)
        return z[k] + inward * min(reach, span)

    cdef bint ends_negligible(self) noexcept nogil:
        return max(self.log_integrand[0], self.log_integrand[self.n_nodes - 1]) < self.peak - self.depth + 1

    cdef void survey(self, Plan* plan) noexcept nogil:
        """Record the support, with some room for the next evaluation."""
        plan.low = self.edge(0, 1, self.depth + SPARE_DEPTH)
        plan.high = self.edge(self.n_nodes - 1, -1, self.depth + SPARE_DEPTH)
        plan.depth = self.depth

    cdef void space_evenly(self, const Plan* plan, Py_ssize_t n_nodes) noexcept nogil:
        cdef Py_ssize_t k
        cdef double step = (plan.high - plan.low) / (n_nodes - 1)
        self.n_nodes = n_nodes
        for k in range(n_nodes // LANES):
            store(self.z + k * LANES, plan.low + step * (<double>(k * LANES) + load(COUNTING)))
            store(self.weights + k * LANES, splat(step))

    cdef bint resolves(self, Plan* plan, const double* f, double tilt) noexcept nogil:
        """Whether even nodes integrate exp(f + t z) for every t up to ``tilt``, whose envelope is the log integrand.

        Near a node the aliasing error is that of a normal curve: its height times exp(-2 pi^2 / curvature).
        """
        cdef Py_ssize_t k
        cdef double step = self.weights[0], full = self.depth + 1, needed
        cdef vec before, after, index, height, zero = splat(0), sharpest = splat(1e-3 * step * step)
        for k in range(self.n_nodes // LANES):
            index = <double>(k * LANES) + load(COUNTING)
            before, after = load(f + k * LANES) - load(f + k * LANES - 1), load(f + k * LANES + 1) - load(f + k * LANES)
            height = vmax(load(self.log_integrand + k * LANES) - (self.peak - full), zero)
            height = where_less(vmax(before, -tilt * step - after), zero, splat(full), height)  # Some t peaks here.
            height = where_less(zero, index * (<double>(self.n_nodes - 1) - index), height * (before - after), zero)
            sharpest = vmax(sharpest, height)
        plan.step = M_PI * step * sqrt(2 / largest(sharpest))
        needed = self.depth * self.tau / (2 * M_PI * self.family.strip)
        self.survey(plan)
        return self.ends_negligible() and step * step * (1 / (plan.step * plan.step) + needed * needed) <= 1

    cdef bint trapezoid(self, const Unit* unit, Plan* plan, Py_ssize_t n_nodes) noexcept nogil:
        self.space_evenly(plan, n_nodes)
        self.sample(unit)
        plan.cliff = self.cliff_side() if self.tau > STEEP_CLIFF else 0
        return self.resolves(plan, self.log_integrand, 0)

    cdef double nodes_needed(self, const Plan* plan) noexcept nogil:
        cdef double needed = self.depth * self.tau / (2 * M_PI * self.family.strip)
        return SPARE_NODES * (plan.high - plan.low) * sqrt(1 / (plan.step * plan.step) + needed * needed) + 1

    cdef void carry(self, Plan* plan) noexcept nogil:
        """Bring a support to the present depth."""
        cdef double ratio = sqrt(self.depth / plan.depth)
        plan.low = plan.mean + (plan.low - plan.mean) * ratio
        plan.high = plan.mean + (plan.high - plan.mean) * ratio
        plan.step, plan.depth = plan.step / ratio, self.depth

    cdef bint cover(self, const Unit* unit, double further, Plan* plan, Py_ssize_t most) noexcept nogil:
        """Find one trapezoid rule for a unit and for those with up to ``further`` more events, if ``most`` nodes do.

        Their integrands differ by a factor exp(b) for each event. ``log_integrand`` is left as their envelope.
        """
        cdef Py_ssize_t k, n
        cdef double count, spare
        cdef bint accepted
        cdef vec peak, first
        if plan.depth == 0:
            plan.high = sqrt(2 * self.depth) + FARTHEST_MODE
            plan.low, plan.step = -plan.high, M_PI * sqrt(1 / self.depth)
        elif plan.depth != self.depth:
            self.carry(plan)
        for _ in range(MOST_COVER_PASSES):
            count = self.nodes_needed(plan)
            if not (1 <= count <= most and further * self.tau * (plan.high - plan.low) < LARGEST_TILT):
                return False
            n = padded(<Py_ssize_t>ceil(count))
            spare = (plan.high - plan.low) * (n - count) / (4 * count)  # Half of the spare nodes widen the support.
            plan.low, plan.high, peak = plan.low - spare, plan.high + spare, splat(-INFINITY)
            self.space_evenly(plan, n)
            self.sample(unit)
            for k in range(n // LANES):
                peak = vmax(peak, load(self.log_integrand + k * LANES) + further * load(self.b + k * LANES))
            self.first_peak, self.last_peak, self.peak = self.peak, largest(peak), 0
            for k in range(n // LANES):
                first = load(self.log_integrand + k * LANES)
                store(self.first_integrand + k * LANES, first)
                store(self.log_integrand + k * LANES,
                      vmax(first - self.first_peak, first + further * load(self.b + k * LANES) - self.last_peak))
            accepted = self.resolves(plan, self.first_integrand, further * self.tau)
            plan.mean = (plan.low + plan.high) / 2
            if accepted:
                return True
        return False

    cdef int cliff_side(self) noexcept nogil:
        """The one half of the last rule's span in which the likelihood bends, or 0.

        It is concave, so its slopes at two places bound its bend between them.
        """
        cdef const double* z = self.z
        cdef const double* f = self.log_integrand
        cdef Py_ssize_t i, k, middle = 1, last = self.n_nodes - 1
        cdef double slopes[4]
        while middle < last - 1 and 2 * z[middle] < z[0] + z[last]:
            middle += 1
        for i in range(4):
            k = 0 if i == 0 else last - 1 if i == 3 else middle if i == 1 else max(middle - 2, 0)
            slopes[i] = (f[k + 1] - f[k]) / (z[k + 1] - z[k]) + (z[k + 1] + z[k]) / 2
        return 1 if slopes[0] - slopes[1] < STRAIGHT else -1 if slopes[2] - slopes[3] < STRAIGHT else 0

    cdef double finest_panel(self) noexcept nogil:
        return max(16 * self.family.strip * self.family.steepest / self.depth, FINEST_PANEL)

    cdef bint needs_panels(self, const Plan* plan) noexcept nogil:
        """Whether they are likely to be a shorter rule than even nodes."""
        cdef double even = (plan.high - plan.low) * self.depth * self.tau / (2 * M_PI * self.family.strip)
        return even > GRADED_NODES or (
            plan.cliff != 0 and even > 8 * ((self.depth + CLIFF_ZONE) / self.finest_panel() + WIDE_PANELS))

    cdef bint graded(self, const Unit* unit, Plan* plan) noexcept nogil:
        """Past a cliff of steepness s, the log integrand falls by s per unit of b, so an end is within depth / s.

        Panels are graded from both ends to the middle, or all the way from the only end that has a cliff.
        """
        cdef Py_ssize_t k, n = 0
        cdef int cliff = plan.cliff
        cdef double low = plan.low, high = plan.high, length = (high - low) / (1 if cliff else 2), unit_b = 1 / self.tau
        cdef double steepest = self.family.steepest, slack = CLIFF_SLACK * unit_b / steepest
        cdef double finest = self.finest_panel() * unit_b, zone = (self.depth + CLIFF_ZONE) * unit_b, at = 0, width
        while at < length and n < MAX_NODES // 2:
            width = finest * min(max((at - slack) * self.tau / self.depth, 1 / steepest), 1.0)
            width = max(width, min(PANEL_GROWTH * (at - zone), WIDEST_PANEL) if at < 2 * zone else WIDEST_PANEL)
            width = min(width, length - at)
            for k in range(8):
                self.b[n + k] = at + width * LEGENDRE_NODES[k]
                self.log_integrand[n + k] = width * LEGENDRE_WEIGHTS[k]
            at = length if width == length - at else at + width
            n += 8
        self.n_nodes = n if cliff else 2 * n
        for k in range(n if cliff <= 0 else 0):
            self.z[k], self.weights[k] = low + self.b[k], self.log_integrand[k]
        for k in range(n if cliff >= 0 else 0):
            self.z[self.n_nodes - 1 - k], self.weights[self.n_nodes - 1 - k] = high - self.b[k], self.log_integrand[k]
        self.sample(unit)
        self.survey(plan)
        cdef int found = self.cliff_side()
        plan.cliff = cliff if found == cliff else 0  # Wide panels cannot place a cliff that they were not meant for.
        if at < length or not self.ends_negligible() or plan.cliff != cliff:
            return False
        # An end may lie further out only if it falls gently, as the prior's tail does.
        cdef double gentle = self.peak - self.depth - GENTLE_FALL
        if ((plan.low - low < slack or self.log_integrand[0] > gentle)
                and (high - plan.high < slack or self.log_integrand[self.n_nodes - 1] > gentle)):
            plan.cliff = found
            return True
        return False

    cdef double integrate(self, const Unit* unit, Plan* plan) noexcept nogil:
        """The log of the integral. The plan is the last evaluation's, and is updated."""
        self.find_rule(unit, plan)
        return self.peak + log(self.mass * (1 / sqrt(2 * M_PI)))

    cdef void find_rule(self, const Unit* unit, Plan* plan) noexcept nogil:
        """The same without the logarithm: the integral is exp(peak) times the mass, over the root of 2 pi."""
        cdef double ratio, variance, span, count
        cdef Py_ssize_t allowed = LONGEST_TRAPEZOID if plan.depth > 0 else FIRST_TRAPEZOID
        cdef bint accepted
        cdef int attempt
        if plan.depth == 0 and 0 < plan.tau != self.tau:
            # Carry the posterior to the new tau as if the data's part of it were normal.
            ratio = self.tau / plan.tau
            variance = 1 / (plan.sd * plan.sd + (1 - plan.sd * plan.sd) * ratio * ratio)
            plan.mean *= ratio * variance
            plan.sd *= sqrt(variance)
        elif plan.depth > 0 and plan.depth != self.depth:
            self.carry(plan)
        plan.tau = self.tau
        if not self.try_hermite(unit, plan):
            for attempt in range(MOST_PASSES):
                plan.cliff *= attempt < LOPSIDED_PASSES
                span, count = plan.high - plan.low, self.nodes_needed(plan)
                if not 1 <= count < INFINITY:
                    break
                if count > allowed and allowed < LONGEST_TRAPEZOID:
                    # Cheap passes narrow a rough support before a long rule is spent on it.
                    accepted = self.trapezoid(unit, plan, allowed)
                    allowed = allowed * 2 if plan.high - plan.low < NARROWED * span else LONGEST_TRAPEZOID
                elif self.needs_panels(plan):
                    accepted = self.graded(unit, plan)
                    plan.step = 1
                else:
                    accepted = self.trapezoid(unit, plan, padded(<Py_ssize_t>ceil(min(count, <double>MAX_NODES))))
                if accepted:
                    self.weigh(plan)
                    break
            else:
                accepted = False
            if not (1 <= count < INFINITY and accepted):
                self.unresolved, self.peak, self.mass = True, 0, 1
                forget(plan)
