"""Tail probabilities of a weighted sum of independent events: by convolution, and by the saddlepoint."""

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, copysign, erfc, exp, fabs, log, sinh, sqrt

from rarefit._kernels.arrays cimport fill, padded
from rarefit._kernels.lanes cimport LANES, largest, load, splat, total, vec, vexp, vlog1p, vmax, vmin, where_less


cdef double convolved_tail(const double* log_odds, const double* outcomes, const double* doses, Py_ssize_t n,
                           double scale, double* work) noexcept nogil:
    """The smaller tail of the sum of doses among events, each times ``scale`` and rounded; -1 if that is too slow.

    Every operation adds positive numbers, so the error is relative. ``work`` holds twice MOST_BINS.
    """
    cdef Py_ssize_t i, j, step, observed = 0, n_steps = 0
    cdef double* chances = work
    cdef double* following = work + MOST_BINS
    cdef double risk, other, beyond = 0, lower = 0
    for i in range(n):
        step = <Py_ssize_t>(doses[i] * scale + 0.5)
        observed, n_steps = observed + step * <Py_ssize_t>outcomes[i], n_steps + (step > 0)
    if observed >= MOST_BINS or observed * n_steps > 60000:
        return -1
    fill(chances, observed + 1, 0)
    chances[0] = 1
    for i in range(n):
        step = min(<Py_ssize_t>(doses[i] * scale + 0.5), observed + 1)
        if step == 0:
            continue
        risk = exp(log_odds[i])
        other = 1 / (1 + risk)
        risk *= other
        for j in range(step):
            beyond += risk * chances[observed - j]
            following[j] = other * chances[j]
        for j in range(step, observed + 1):
            following[j] = other * chances[j] + risk * chances[j - step]
        chances, following = following, chances
    for j in range(observed + 1):
        lower += chances[j]
    return min(lower, beyond + chances[observed])


cdef struct Cumulants:
    double value, first, second, third, widest


cdef inline vec softplus(vec x) noexcept nogil:
    return vmax(x, splat(0)) + vlog1p(vexp(vmin(x, -x)))


cdef inline Cumulants cumulants(Score score, double t, bint with_value) noexcept nogil:
    """Of the sum before it is centred, when tilted by t. Weights past the last person are 0."""
    cdef Py_ssize_t k
    cdef vec zero = splat(0), value = zero, first = zero, second = zero, third = zero, widest = zero
    cdef vec weight, eta, small, likely, risk, variance
    for k in range(padded(score.n) // LANES):
        weight = load(score.weights + k * LANES)
        eta = load(score.log_odds + k * LANES) + t * weight
        small = vexp(vmin(eta, -eta))
        likely = splat(1) / (1.0 + small)
        risk, variance = where_less(eta, zero, small * likely, likely), weight * weight * small * likely * likely
        first, second = first + weight * risk, second + variance
        third, widest = third + variance * weight * (1.0 - 2.0 * risk), vmax(widest, weight * weight)
        if with_value:
            value = value + (softplus(eta) - softplus(load(score.log_odds + k * LANES)))
    return Cumulants(total(value) + 0.5 * score.rest * t * t, total(first) + score.rest * t,
                     total(second) + score.rest, total(third), sqrt(largest(widest)))


cdef double log_normal_tail(double z) noexcept nogil:
    if z < 30:
        return log(0.5 * erfc(z * M_SQRT1_2))
    return -0.5 * z * z - log(z * sqrt(2 * M_PI) * (1 + (1 - 2 / (z * z)) / (z * z)))


cdef double saddlepoint_tail(Score score, double observed, int side, double span, double* reach) noexcept nogil:
    """The log chance of ``observed`` or beyond on one side, for a lattice of this span; Barndorff-Nielsen's form.

    Sets ``reach`` to the size of the tilt.
    """
    cdef Cumulants at = cumulants(score, 0, False)
    cdef double gap = observed - side * span / 2, target = at.first + gap, z = gap / sqrt(at.second)
    cdef double t = 0, low = -INFINITY, high = INFINITY, stride = 2 / at.widest, step, root, slope
    reach[0] = 0
    if fabs(z) < 0.01:  # The formula is 0 / 0 at the mean.
        return log_normal_tail(side * (z + at.third / (6 * at.second * sqrt(at.second))))
    for _ in range(100):
        step = (target - at.first) / at.second
        if fabs(step) * sqrt(at.second) < 1e-7 or fabs(t) * at.widest > 200:
            break
        low, high = (t, high) if step > 0 else (low, t)
        if step * at.third > 1e-6 * at.second:  # Exact for a Poisson sum.
            step = log(1 + step * at.third / at.second) * at.second / at.third
        t += min(max(step, -stride), stride)
        t, stride = t if low < t < high else (low + high) / 2, 1.5 * stride
        at = cumulants(score, t, False)
    at, reach[0] = cumulants(score, t, True), fabs(t)
    root = copysign(sqrt(2 * max(t * target - at.value, 1e-300)), t)
    slope = (2 * sinh(t * span / 2) / span if span > 1e-6 else t) * sqrt(at.second)
    z = log_normal_tail(side * (root + log(slope / root) / root))
    # At the edge of the support the formula fails, and Chernoff's bound is the answer.
    return min(z, -0.5 * root * root) if side * t > 0 else z
