# cython: cpow=True
"""Firth's fit and the score test of a variant that many people carry, from a few passes over everyone.

With so many carriers the penalized likelihood is nearly quadratic, so one evaluation near a maximum predicts the rest
of the way, and a bound on the curvature's change says whether to evaluate again. Steps are in whitened coordinates,
where the information is the identity and the last axis is r: the dose less its regression on the covariates.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, exp, expm1, fabs, isnan, log, log1p, remainder, sqrt, tgamma

from rarefit._kernels.core.algebra cimport add_scaled, cholesky, dot, invert_lower
from rarefit._kernels.core.arrays cimport copy, doubles, fill
from rarefit._kernels.scan.calibration cimport may_convolve, untested
from rarefit._kernels.scan.panels cimport ORDER, Moments
from rarefit._kernels.scan.tails cimport (MOST_BINS, Cumulants, Support, convolved_tails, least_logpvalue,
                                          saddlepoint_tails, support_of)

cnp.import_array()

cdef enum:
    MOST_PASSES = 8  # For one maximum or limit.

cdef double TOLERANCE = 5e-4  # Bound on the error in an estimate, or relative error in a statistic.
cdef double LEAST_SHARE = 0.01  # Of people with a dose. With less, the expansion is quicker.
cdef double LEAST_UNEXPLAINED = 0.01  # Of a column's information, for single precision to resolve the rest.
cdef double MOST_KURTOSIS = 0.5  # About one over the cases expected among carriers. More may mean several maxima.
cdef double MOST_CURVATURE = 32  # A loose bound on the same for covariates. A level with no cases has 2 to 4.
cdef double SETTLED = 0.02  # A whitened error in the plain fit, which is then left to a first-order correction.
cdef double DOUBT = 3e-4  # In standard deviations: a point this near the score's mirror image may be tied with it.
cdef double LAST_TERM = 0.005  # Of the series of cumulants; about the relative error in a tail.
cdef double LARGEST_TILT = 3  # In anyone's log odds. The series can diverge from pi on.
cdef double MANY_STEPS = 2 ** 18  # People with a dose times their cases, past which no smooth sum is convolved.
cdef double FINE = 0.02  # Dosages whose least is smaller have no lattice of their own that matters,
cdef double BLURRED = 6  # and with this much damping, none of whole numbers.
FEWEST = 30  # People with a dose. The fit would refuse fewer, unless the cohort is small and anything is quick.


cdef Cumulants series(const void* source, double t, bint with_value) noexcept nogil:
    """The Generator of Moments, in which it notes the saddlepoints."""
    cdef Moments* moments = <Moments*>source
    cdef Cumulants at = Cumulants(0, 0, 0, 0, moments.largest_weight)
    cdef double term = 1
    cdef int k
    if with_value:
        moments.tilts[t > 0] = max(moments.tilts[t > 0], fabs(t))
    for k in range(ORDER + 1):
        at.value += term * moments.cumulants[k]
        at.first += term * moments.cumulants[k + 1] if k + 1 <= ORDER else 0
        at.second += term * moments.cumulants[k + 2] if k + 2 <= ORDER else 0
        at.third += term * moments.cumulants[k + 3] if k + 3 <= ORDER else 0
        term *= t / (k + 1)
    return at


cdef double omitted(const Moments* moments, double tilt) noexcept nogil:
    """About the relative error in a tail, from the series' last two terms, of which either may happen to vanish."""
    cdef double last = fabs(moments.cumulants[ORDER]) + fabs(moments.cumulants[ORDER - 1]) * moments.largest_weight / 2
    last *= tilt ** ORDER / tgamma(ORDER + 1)
    return expm1(min(last, 50.0)) + (tilt * moments.largest_weight > LARGEST_TILT)


@cython.final
cdef class Dense(Workspace):
    """The cohorts are those of ``firth`` and ``plain``. A positive ``drop`` asks for profile limits."""

    def __init__(self, Expansion firth, Expansion plain, double drop):
        self.firth, self.plain, self.drop, self.p = firth, plain, drop, firth.p
        self.fewest = max(LEAST_SHARE * firth.n_people, FEWEST)

    cdef int prepare(self) except -1:
        cdef Py_ssize_t n = self.p + 1
        self.table = table = self.firth.owner.table
        self.cohort_gradient, self.curvature = doubles(table.gradient), table.curvature
        self.theta, self.best, self.gradient, self.step = self.zeros(n), self.zeros(n), self.zeros(n), self.zeros(n)
        self.shared, self.own, self.shift, self.path = self.zeros(n), self.zeros(n), self.zeros(n), self.zeros(n)
        self.factor, self.whitener = self.zeros(n * n), self.zeros(n * n)
        self.carried, self.bins = self.zeros(3 * self.firth.n_people), self.zeros(2 * MOST_BINS)
        self.panels = Panels(table.panels, self.plain.owner.single_risks)
        return 0

    cdef bint suits(self, Doses doses) except -1 nogil:
        """The first variant that does brings the table into being."""
        if doses.n_dosed < self.fewest or self.plain.max_leverage == 0:
            return False
        if self.panels is None:
            with gil:
                self.prepare()
        return True

    cdef bint fit(self, Variant variant, Doses doses, Effect* effect, ScoreTest* test,
                  double* expected_case_carriers) noexcept nogil:
        """False if the errors cannot be bounded. If only the score's cannot, it is left untested."""
        cdef Py_ssize_t j, p = self.p, n = p + 1
        cdef const double* person
        cdef double restricted, value, se, skewness, distance, scale = self.firth.n_people
        cdef int side
        self.panels.load(variant, self.firth.n_people)
        fill(self.theta, n, 0)
        scale /= scale - doses.n_missing
        for j in range(variant.n if doses.n_missing else 0):  # Start without these people's pull on the covariates.
            if isnan(variant.doses[j]):
                person = self.firth.people + variant.people[j] * (p + 3)
                add_scaled(scale * (1 / (1 + exp(-person[p])) - person[p + 1]), person, p, self.theta)
        restricted = self.climb(False, 0, 0)
        if isnan(restricted):
            return False
        if not self.calibrate(variant, doses, test, expected_case_carriers):
            test[0] = untested()
        self.slide(self.gradient[p])
        value = self.climb(True, restricted, 0)
        # The information weights each person by one plus the hat value. Only their spread can alter r.
        if not (value > restricted - TOLERANCE and self.hats.squared_hat - self.hats.hat ** 2 <= 2 * TOLERANCE):
            return False
        se = self.whitener[n * n - 1] / sqrt(1 + self.hats.hat + 2 * dot(self.own, self.step, n))
        effect[0] = Effect(self.theta[p], se, 2 * max(value - restricted, 0.0), NAN, NAN)
        if self.drop > 0:
            copy(self.theta, n, self.best)
            for j in range(2):
                side, skewness = 2 * j - 1, self.skewness()
                distance = side * sqrt(2 * self.drop)
                copy(self.best, n, self.theta)
                self.slide(distance * (1 + skewness * distance / 3))
                if j == 0:
                    copy(self.theta, n, self.shift)
            if isnan(self.climb(True, value - self.drop, 1)):
                return False
            effect.high = self.theta[p]
            copy(self.shift, n, self.theta)
            if isnan(self.climb(True, value - self.drop, -1)):
                return False
            effect.low = self.theta[p]
        return True

    cdef void whiten(self, double* vector) noexcept nogil:
        cdef Py_ssize_t c, n = self.p + 1
        for c in range(n - 1, -1, -1):
            vector[c] = dot(self.whitener + c * n, vector, c + 1)

    cdef void move(self, const double* step, Py_ssize_t n, double* theta) noexcept nogil:
        """By the first n coordinates of a whitened step."""
        cdef Py_ssize_t c
        for c in range(n):
            add_scaled(step[c], self.whitener + c * (self.p + 1), c + 1, theta)

    cdef double skewness(self) noexcept nogil:
        return 2 * self.own[self.p]

    cdef void slide(self, double slope) noexcept nogil:
        """Along the profile until its slope has fallen by this much, to second order; exact for Poisson counts."""
        cdef Py_ssize_t c, p = self.p
        cdef double bend = max(self.skewness() * slope, -0.9)
        cdef double distance = slope * (log1p(bend) / bend if fabs(bend) > 1e-8 else 1)
        for c in range(p):
            self.path[c] = -self.own[c] * distance * (2 * slope + distance) / 3
        self.path[p] = distance
        self.move(self.path, p + 1, self.theta)

    cdef double roughness(self, double* scale) noexcept nogil:
        """How far the covariates' covariance is from ``scale`` times the cohort's, in Frobenius norm."""
        cdef Py_ssize_t a, c, p = self.p, n = p + 1
        cdef double* covariance = self.factor  # The factor is done with.
        cdef double trace = 0
        fill(covariance, p * p, 0)
        for c in range(p):
            for a in range(c + 1):
                add_scaled(self.whitener[c * n + a], self.whitener + c * n, c + 1, covariance + a * p)
        for a in range(p):
            trace += covariance[a * p + a]
        scale[0] = trace / p
        return sqrt(max(dot(covariance, covariance, p * p) - trace * trace / p, 0.0))

    cdef double climb(self, bint free, double level, int side) noexcept nogil:
        """Move ``theta`` to a maximum, holding the variant's coefficient unless ``free``; return the value or NaN.

        With a ``side``, stop instead where the profile has fallen to ``level``; without, that is the null's value.
        Leaves the last ``step``, and the whitened ``gradient`` and ``own`` part of the penalty's from before it.
        """
        cdef Py_ssize_t c, p = self.p, n = p + 1
        cdef double value, se, scale, rough, bias, curvature, along, length, error, statistic, slope
        for _ in range(MOST_PASSES):
            value = self.panels.likelihood(self.theta, self.gradient, self.factor)
            self.variance = self.factor[n * n - 1]
            if isnan(value) or not cholesky(self.factor, n, 1e-30, 0) > 0:
                return NAN
            if not self.factor[n * n - 1] ** 2 > LEAST_UNEXPLAINED * self.variance:
                return NAN
            for c in range(n):
                value += log(self.factor[c * n + c])
            invert_lower(self.factor, n, self.whitener)
            se, rough = self.whitener[n * n - 1], self.roughness(&scale)
            curvature = self.curvature * (scale + rough) * (scale + rough)
            if not (curvature < MOST_CURVATURE and scale + rough < 1 / LEAST_UNEXPLAINED):
                return NAN
            bias = 0.5 * sqrt(curvature) * rough  # In the gradient, from keeping the cohort's leverages.
            if bias * bias > TOLERANCE / 8 or (free and side == 0 and bias * se > TOLERANCE):
                scale = bias = 0
            self.hats = self.panels.penalty(self.whitener, scale, self.shared, self.own)
            if not self.hats.own < MOST_KURTOSIS:
                return NAN
            self.whiten(self.gradient)
            self.whiten(self.shared)
            self.whiten(self.own)
            for c in range(n):
                self.step[c] = self.gradient[c] = self.gradient[c] + self.shared[c] + self.own[c]
            value, slope = value + 0.5 * dot(self.step, self.step, p), self.gradient[p]
            if side:
                self.step[p] += side * sqrt(max(slope * slope + 2 * (value - level), 0.0))
            elif not free:
                self.step[p] = 0
            value += self.step[p] * (slope - 0.5 * self.step[p])
            self.move(self.step, p, self.theta)
            if free:
                self.slide(self.step[p])
            # Sums of w x'I^-1 x (x'v)^2 for unit v, which bound the penalty's curvature and the squared skewness.
            along = self.hats.own + self.hats.shared
            curvature, length = curvature + along, sqrt(dot(self.step, self.step, n))
            error = length * (bias + length * (curvature / 2 + length * sqrt(curvature) / 6))
            statistic = 2 * (value - level) if free else slope * slope / 2
            if side:
                if error * se <= TOLERANCE / 2 * fabs(self.step[p] - slope):
                    return value
            elif error <= TOLERANCE / 4 * max(statistic, 1.0) and not (free and (
                    se * length * sqrt(along) * (sqrt(curvature) + length) / 2 > TOLERANCE
                    or along * length * length > TOLERANCE)):
                return value
        return NAN

    cdef bint calibrate(self, Variant variant, Doses doses, ScoreTest* test,
                        double* expected_case_carriers) noexcept nogil:
        """The score test, from the null's maximum. False if the plain fit or the series has not converged."""
        cdef Py_ssize_t c, p = self.p, n = p + 1
        cdef double* residuals = self.step
        cdef double* products = self.best
        cdef double se = self.whitener[n * n - 1], score, reach, share
        cdef Moments moments
        cdef Support support
        cdef Sum carried
        # The plain fit lies as far from Firth's as the penalty pulls, and so does the cohort's.
        copy(self.theta, n, self.shift)
        add_scaled(-1, self.cohort_gradient, p, self.shift)
        for c in range(p):
            residuals[c] = -self.shared[c] - self.own[c]
        self.move(residuals, p, self.shift)
        copy(self.whitener + p * n, n, self.path)
        for _ in range(MOST_PASSES):
            moments = self.panels.score(self.shift, self.path, residuals, products)
            if isnan(moments.largest_weight):
                return False
            score = dot(self.path, residuals, n)
            self.whiten(residuals)
            self.whiten(products)
            if dot(residuals, residuals, p) + dot(products, products, p) <= SETTLED * SETTLED:
                break
            self.move(residuals, p, self.shift)
            for c in range(p):
                products[c] = -products[c]
            self.move(products, p, self.path)
        else:
            return False
        score -= dot(products, residuals, p)
        moments.cumulants[0] = moments.cumulants[1] = 0
        moments.cumulants[2] += 2 * dot(self.own, residuals, p) - dot(products, products, p)
        moments.cumulants[3] -= 6 * dot(self.own, products, p)
        for c in range(2, ORDER + 1):  # From standard deviations to doses.
            moments.cumulants[c] /= se ** c
        moments.largest_weight /= se
        test.score, test.score_variance, test.saddlepoint = score / se, moments.cumulants[2], True
        if doses.n_missing:
            expected_case_carriers[0] = moments.expected_case_carriers
        cdef bint smooth = (moments.cases * doses.n_dosed > MANY_STEPS and moments.variance > 4 * doses.most ** 2
                            and (doses.whole or (doses.least < FINE and moments.damping > BLURRED)))
        if smooth:
            test.least_logpvalue = moments.log_every if doses.total > 2 * moments.mean else moments.log_none
            support = Support(doses.least, doses.whole, moments.observed, doses.total - moments.observed)
        else:
            carried = self.gather(variant, (moments.observed - moments.mean - test.score) / moments.variance)
            test.least_logpvalue, support = least_logpvalue(carried), support_of(carried)
        if fabs(remainder(2 * test.score, support.unit)) * se < DOUBT < support.unit * support.sharpness * se / 20:
            return False
        if (not smooth and may_convolve(doses, test.score_variance / moments.variance)
                and convolved_tails(carried, self.bins, &test.tails)):
            test.saddlepoint = False
            return True
        moments.tilts[0] = moments.tilts[1] = 0
        test.tails = saddlepoint_tails(series, &moments, test.score, support, &reach)
        share = -expm1(test.tails.side_at_least - test.tails.at_least)  # The far side's, of the p-value.
        return (omitted(&moments, moments.tilts[test.score > 0])
                + share * omitted(&moments, moments.tilts[test.score <= 0]) < LAST_TERM)

    cdef Sum gather(self, Variant variant, double tilt) noexcept nogil:
        """The people with a dose, at the risks of the last score, and with the small ``tilt`` that corrected it."""
        cdef Py_ssize_t j, person, n = 0
        cdef double* doses = self.carried
        cdef double* odds = doses + variant.n
        cdef double* outcomes = odds + variant.n
        cdef double risk
        for j in range(variant.n):
            person = variant.people[j]
            risk = (<const float*>self.panels.risks)[person]
            doses[n], outcomes[n] = variant.doses[j], self.panels.outcome(person)
            odds[n] = risk * (1 + tilt * doses[n]) / max(1 - risk, 1e-12)
            n += not isnan(variant.doses[j])
        return Sum(doses, odds, outcomes, n)
