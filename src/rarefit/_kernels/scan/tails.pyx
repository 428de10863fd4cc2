"""Tail probabilities of a weighted sum of independent events: by convolution, and by the saddlepoint."""

from libc.math cimport INFINITY, M_PI, M_SQRT1_2, copysign, cosh, erfc, exp, fabs, floor, log, sinh, sqrt

from rarefit._kernels.core.arrays cimport fill, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, total, vec, vexp, vlog1p, vmax, vmin, where_less

cdef double COUNT_STEPS = 60000  # People times bins, past which the saddlepoint is as good for counts, and quicker.
cdef double DOSAGE_STEPS = 2 ** 18  # The same for other doses, if their sum is smooth.
cdef double USUAL_BINS = 4096  # Enough for doses with three decimals and a few cases.
cdef double MOST_STEPS = 2 ** 24  # Milliseconds, which is all that more bins than usual may take.
cdef double SMOOTH = 4  # A sum whose variance is this many squares of the largest dose has no lumps.
cdef double BINS_PER_CASE = 256  # The cases' mean dose spans at least this many bins, while there is room.
cdef double LEAST_ROUNDED = 8  # Bins. Rounding would distort a smaller dose, so it is shared between two bins.
cdef double FEW_SMALL = 16  # So few small doses are rounded too, since sharing would blur their sum's steps.
cdef double CERTAIN = 200  # A tilt of this much in log odds makes an outcome certain, so the search is at the edge.
cdef double SINGLE = 3e-7  # The relative error of a ratio of doses that were stored in single precision.


cdef inline bint is_whole(double x) noexcept nogil:
    return fabs(x - floor(x + 0.5)) <= SINGLE * x


cdef double lattice(const double* doses, Py_ssize_t n, double least, double finest) noexcept nogil:
    """The smallest scale that makes every dose whole; 0 if there is none up to ``finest``."""
    cdef Py_ssize_t i, parts = 1
    cdef double multiple = 0
    while parts <= finest * least:
        if is_whole(multiple * parts):
            for i in range(n):
                multiple = doses[i] / least
                if not is_whole(multiple * parts):
                    break
            else:
                return parts / least
        parts += 1
    return 0


cdef double convolved_tail(const double* log_odds, const double* outcomes, const double* doses, Py_ssize_t n,
                           double* work) noexcept nogil:
    """The smaller tail of the sum of doses among events; -1 to leave it to the saddlepoint.

    Exact for doses on a lattice that fits. Otherwise the bins divide the observed sum, whatever the largest dose is,
    and no dose moves by more than a bin. ``work`` holds twice MOST_BINS.
    """
    cdef Py_ssize_t i
    cdef double observed = 0, cases = 0, dosed = 0, least = INFINITY, most = 0, variance = 0, small = 0, bins, scale
    for i in range(n):
        if doses[i] > 0:
            observed, cases, dosed = observed + doses[i] * outcomes[i], cases + outcomes[i], dosed + 1
            least, most = min(least, doses[i]), max(most, doses[i])
    if cases == 0:
        return convolve(log_odds, outcomes, doses, n, 1 / least, 0, work)
    bins = max(min(DOSAGE_STEPS / dosed, USUAL_BINS), BINS_PER_CASE * cases)
    bins = min(bins, max(MOST_STEPS / dosed, USUAL_BINS), 0.9 * MOST_BINS)  # Rounding up needs the rest.
    scale = lattice(doses, n, least, max(bins, USUAL_BINS) / observed)
    if scale:
        bins = scale * observed
    if 0 < scale * most < 2.5 and bins * dosed > COUNT_STEPS:  # Doses of one or two steps are counts.
        return -1
    if bins > DOSAGE_STEPS / dosed:
        for i in range(n):
            variance += doses[i] * doses[i] / (2 + 2 * cosh(log_odds[i]))
        if variance > SMOOTH * most * most:
            return -1
    if scale:
        return convolve(log_odds, outcomes, doses, n, scale, 0, work)
    scale = bins / observed
    if scale * most > 24:  # Keep the ties among halves, thirds and quarters of the largest dose.
        scale = 12 * floor(scale * most / 12) / most
    for i in range(n):
        small += 0 < doses[i] * scale < LEAST_ROUNDED
    return convolve(log_odds, outcomes, doses, n, scale, LEAST_ROUNDED if small > FEW_SMALL else 0, work)


cdef double convolve(const double* log_odds, const double* outcomes, const double* doses, Py_ssize_t n, double scale,
                     double least_rounded, double* work) noexcept nogil:
    """Each dose times ``scale`` is rounded, or below ``least_rounded`` shared between two bins so as to keep its mean.

    Every operation adds positive numbers, so the error is relative.
    """
    cdef Py_ssize_t i, j, step, observed
    cdef double* chances = work
    cdef double* following = work + MOST_BINS
    cdef double dose, risk, other, further, summed = 0.5, beyond = 0, lower = 0
    for i in range(n):
        if outcomes[i]:
            dose = doses[i] * scale
            summed += dose if dose < least_rounded else floor(dose + 0.5)
    if not summed < MOST_BINS:
        return -1
    observed = <Py_ssize_t>summed
    fill(chances, observed + 1, 0)
    chances[0] = 1
    for i in range(n):
        if not doses[i] > 0:
            continue
        dose = min(doses[i] * scale, observed + 1.0)
        step = <Py_ssize_t>(dose if dose < least_rounded else dose + 0.5)
        risk = exp(log_odds[i])
        other = 1 / (1 + risk)
        risk *= other
        further = risk * (dose - step) if dose < least_rounded else 0
        risk -= further
        for j in range(step):
            beyond += (risk + further) * chances[observed - j]
            following[j] = other * chances[j]
        if step <= observed:
            beyond += further * chances[observed - step]
            following[step] = other * chances[step] + risk * chances[0]
        for j in range(step + 1, observed + 1):
            following[j] = other * chances[j] + risk * chances[j - step] + further * chances[j - step - 1]
        chances, following = following, chances
    for j in range(observed + 1):
        lower += chances[j]
    return min(lower, beyond + chances[observed])


cdef struct Cumulants:
    double value, first, second, third, largest_weight


cdef inline vec softplus(vec x) noexcept nogil:
    return vmax(x, splat(0)) + vlog1p(vexp(vmin(x, -x)))


cdef inline Cumulants cumulants(Score score, double t, bint with_value) noexcept nogil:
    """Of the sum before it is centred, when tilted by t. Weights past the last person are 0."""
    cdef Py_ssize_t k
    cdef vec zero = splat(0), value = zero, first = zero, second = zero, third = zero, largest_weight = zero
    cdef vec weight, eta, small, likely, risk, variance
    for k in range(padded(score.n) // LANES):
        weight = load(score.weights + k * LANES)
        eta = load(score.log_odds + k * LANES) + t * weight
        small = vexp(vmin(eta, -eta))
        likely = splat(1) / (1.0 + small)
        risk, variance = where_less(eta, zero, small * likely, likely), weight * weight * small * likely * likely
        first, second = first + weight * risk, second + variance
        third, largest_weight = third + variance * weight * (1.0 - 2.0 * risk), vmax(largest_weight, weight * weight)
        if with_value:
            value = value + (softplus(eta) - softplus(load(score.log_odds + k * LANES)))
    return Cumulants(total(value) + 0.5 * score.rest * t * t, total(first) + score.rest * t,
                     total(second) + score.rest, total(third), sqrt(largest(largest_weight)))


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
    cdef double t = 0, low = -INFINITY, high = INFINITY, stride = 2 / at.largest_weight, step, root, slope
    reach[0] = 0
    if fabs(z) < 0.01:  # The formula is 0 / 0 at the mean.
        return log_normal_tail(side * (z + at.third / (6 * at.second * sqrt(at.second))))
    for _ in range(100):
        step = (target - at.first) / at.second
        if fabs(step) * sqrt(at.second) < 1e-7 or fabs(t) * at.largest_weight > CERTAIN:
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
