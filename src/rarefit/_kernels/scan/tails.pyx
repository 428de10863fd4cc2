"""Tail probabilities of a weighted sum of independent events: by convolution, and by the saddlepoint."""

from libc.math cimport (INFINITY, M_PI, M_SQRT1_2, cbrt, ceil, copysign, cos, erfc, exp, fabs, floor, log, log1p, sinh,
                        sqrt)

from rarefit._kernels.core.arrays cimport fill, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, total, vec, vexp, vlog1p, vmax, vmin, where_less

cdef enum:
    POOLED = 32  # Bins: the largest dose that may be pooled.

cdef double POOLED_EXCESS = 3e-4  # Of the variance, which is under 1% of a tail as far out as 1e-12.
cdef double MOST_RATE = 500  # Events expected in a pool, for the chance of none not to underflow.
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
cdef double TIE = 1e-5  # Standard deviations. The fitted mean is not exact, so distances this close are equal.
cdef double LEAST_TAIL = 1e-280  # Below it, a convolution's terms underflow.
cdef double MOST_PARTS = 12  # Of the least dose. The saddlepoint takes a finer lattice for none.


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


cdef inline double log_sum(double a, double b) noexcept nogil:
    return a if b == -INFINITY else max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline double event_variance(double odds) noexcept nogil:
    return odds / ((1 + odds) * (1 + odds))


cdef double least_logpvalue(Sum carried) noexcept nogil:
    """The log chance of whichever is farther from the mean: that everyone with a dose is an event, or that none is."""
    cdef Py_ssize_t i
    cdef double every = 1, none = 1, log_every = 0, log_none = 0, lead = 0, variance = 0, other, risk
    for i in range(carried.n):
        if carried.doses[i] > 0:
            other = 1 / (1 + carried.odds[i])
            risk = carried.odds[i] * other
            lead += carried.doses[i] * (other - risk)
            variance += carried.doses[i] * carried.doses[i] * risk * other
            every, none = every * risk, none * other
            if min(every, none) < 1e-150:
                log_every, log_none, every, none = log_every + log(every), log_none + log(none), 1, 1
    if fabs(lead) <= TIE * sqrt(variance):
        return log_sum(log_every + log(every), log_none + log(none))
    return log_every + log(every) if lead > 0 else log_none + log(none)


cdef bint convolved_tails(Sum carried, double* work, Tails* tails) noexcept nogil:
    """False to leave them to the saddlepoint. ``work`` holds twice MOST_BINS.

    Exact for doses on a lattice that fits. Otherwise the bins divide the observed sum or its mirror image in the mean,
    whichever is larger and whatever the largest dose is, and no dose moves by more than a bin.
    """
    cdef Py_ssize_t i, n = carried.n
    cdef const double* doses = carried.doses
    cdef double observed = 0, cases = 0, dosed = 0, least = INFINITY, most = 0, mean = 0, variance = 0, small = 0
    cdef double none = 1, other, reach, bins, scale
    for i in range(n):
        if doses[i] > 0:
            observed, cases = observed + doses[i] * carried.outcomes[i], cases + carried.outcomes[i]
            least, most, dosed = min(least, doses[i]), max(most, doses[i]), dosed + 1
            other = 1 / (1 + carried.odds[i])
            mean, none = mean + doses[i] * carried.odds[i] * other, none * other
            variance += doses[i] * doses[i] * carried.odds[i] * other * other
    reach = max(observed, 2 * mean - observed)
    if reach < 0.99 * least:  # No event, and any would be farther from the mean: so it is for most rare variants.
        tails[0] = Tails(0, log1p(-none), log(none), -INFINITY)
        return True
    bins = max(min(DOSAGE_STEPS / dosed, USUAL_BINS), BINS_PER_CASE * cases) if cases else 2 * BINS_PER_CASE
    bins = min(bins, max(MOST_STEPS / dosed, USUAL_BINS), 0.9 * MOST_BINS)  # Rounding up needs the rest.
    scale = lattice(doses, n, least, max(bins, USUAL_BINS) / reach)
    if scale:
        bins = scale * reach
    if 0 < scale * most < 2.5 and bins * dosed > COUNT_STEPS:  # Doses of one or two steps are counts.
        return False
    if bins > DOSAGE_STEPS / dosed and variance > SMOOTH * most * most:
        return False
    if not scale:
        scale = bins / reach
        if scale * most > 24:  # Keep the ties among halves, thirds and quarters of the largest dose.
            scale = 12 * floor(scale * most / 12) / most
        for i in range(n):
            small += 0 < doses[i] * scale < LEAST_ROUNDED
    return convolve(carried, scale, LEAST_ROUNDED if small > FEW_SMALL else 0, TIE * scale * sqrt(variance),
                    none if cases == 0 else -1, work, tails)


cdef double pool(Sum carried, double scale, Py_ssize_t top, double* chances, double* above) noexcept nogil:
    """Start ``chances`` with the people whose dose is under the bins returned, as one compound Poisson sum.

    That takes one pass of Panjer's recursion, however many they are. It overstates the variance by the squares of their
    means, so as many are pooled as leave that negligible. Adds the chance of more than ``top`` to ``above``.
    """
    cdef Py_ssize_t i, j, step, limit = 0
    cdef double rates[POOLED + 1]
    cdef double excess[POOLED + 1]
    cdef double dose, risk, variance = 0, rate = 0, recent = 0
    fill(excess, POOLED + 1, 0)
    fill(rates, POOLED + 1, 0)
    for i in range(carried.n):
        dose, risk = min(carried.doses[i] * scale, top + 1.0), carried.odds[i] / (1 + carried.odds[i])
        step = <Py_ssize_t>min(dose, POOLED)
        variance += risk * (1 - risk) * dose * dose
        excess[step], rates[step] = excess[step] + risk * risk * dose * dose, rates[step] + risk * min(dose, 1.0)
    variance *= POOLED_EXCESS
    while limit < min(POOLED, top) and excess[limit] <= variance and rate + rates[limit] < MOST_RATE:
        variance, rate, limit = variance - excess[limit], rate + rates[limit], limit + 1
    fill(rates, POOLED + 1, 0)
    for i in range(carried.n):
        dose = carried.doses[i] * scale
        if dose < limit:
            dose, risk = dose if dose < LEAST_ROUNDED else floor(dose + 0.5), carried.odds[i] / (1 + carried.odds[i])
            step = <Py_ssize_t>dose
            rates[step] += risk * (step + 1 - dose)
            rates[min(step + 1, POOLED)] += risk * (dose - step)
    rate = 0
    for step in range(1, limit + 1):
        rate, rates[step] = rate + rates[step], step * rates[step]
    chances[0] = exp(-rate)
    for j in range(1, 2 * MOST_BINS):
        risk = 0
        for step in range(min(limit, j), 0, -1):
            risk += rates[step] * chances[j - step]
        chances[j] = risk / j if risk > LEAST_TAIL else 0
        if j > top:
            above[0], recent = above[0] + chances[j], recent + chances[j]
            if (j - top) % POOLED == 0:
                if recent <= 1e-9 * above[0]:
                    break
                recent = 0
    return limit


cdef bint convolve(Sum carried, double scale, double least_rounded, double tie, double none, double* work,
                   Tails* tails) noexcept nogil:
    """Each dose times ``scale`` is rounded, or below ``least_rounded`` shared between two bins so as to keep its mean.

    Every operation adds positive numbers, so the error is relative. ``none`` is the chance of no event, if observed.
    """
    cdef Py_ssize_t i, j, step, observed, top
    cdef double* chances = work
    cdef double* following = work + MOST_BINS
    cdef double dose, risk, other, further, distance, summed = 0.5, mean = 0, above = 0, below = 0, tied = 0
    cdef double pooled = 0
    for i in range(carried.n):
        if carried.doses[i] > 0:
            dose = carried.doses[i] * scale
            dose = dose if dose < least_rounded else floor(dose + 0.5)
            summed, mean = summed + dose * carried.outcomes[i], mean + dose * carried.odds[i] / (1 + carried.odds[i])
    distance = fabs(floor(summed) - mean)
    if not mean + distance + tie < MOST_BINS:
        return False
    observed = <Py_ssize_t>summed
    top = max(observed, <Py_ssize_t>(mean + distance + tie))
    fill(chances, top + 1, 0)
    chances[0] = 1
    if least_rounded and carried.n * top > MOST_STEPS:
        pooled = pool(carried, scale, top, chances, &above)
    for i in range(carried.n):
        if not carried.doses[i] > 0 or carried.doses[i] * scale < pooled:
            continue
        dose = min(carried.doses[i] * scale, top + 1.0)
        step = <Py_ssize_t>(dose if dose < least_rounded else dose + 0.5)
        other = 1 / (1 + carried.odds[i])
        risk = carried.odds[i] * other
        further = risk * (dose - step) if dose < least_rounded else 0
        risk -= further
        for j in range(step):
            above += (risk + further) * chances[top - j]
            following[j] = other * chances[j]
        if step <= top:
            above += further * chances[top - step]
            following[step] = other * chances[step] + risk * chances[0]
        for j in range(step + 1, top + 1):
            following[j] = other * chances[j] + risk * chances[j - step] + further * chances[j - step - 1]
        chances, following = following, chances
    if none >= 0:  # The first bin also holds events with the tiniest doses, which are nearer the mean.
        chances[0] = none
    for j in range(top + 1):
        if mean - j > distance + tie:
            below += chances[j]
        elif fabs(j - mean) >= distance - tie:
            tied += chances[j]
    further = above if observed > mean else below
    tails[0] = Tails(log(min(above + below + tied, 1.0)), log(min(above + below, 1.0)),
                     log(further + chances[observed]), log(further))
    return further + chances[observed] > LEAST_TAIL


cdef double sharpness(Sum carried, double unit) noexcept nogil:
    """Doses near multiples of ``unit`` keep part of its lattice: the characteristic function says how much.

    Doses near 0 make no steps, so that counts only for the others' share of the observed and expected sums.
    """
    cdef Py_ssize_t i
    cdef double damping = 0, stepping = 0, summed = 0, dose, variance
    for i in range(carried.n):
        dose = carried.doses[i] / unit
        if dose > 0:
            variance = event_variance(carried.odds[i])
            damping += variance * (1 - cos(2 * M_PI * dose))
            if damping > 10:
                return 0
            summed += (carried.outcomes[i] + variance) * dose
            stepping += (carried.outcomes[i] + variance) * dose * (dose >= 0.5)
    return exp(-damping) * stepping / summed if summed > 0 else 0


cdef Support support_of(Sum carried) noexcept nogil:
    cdef Py_ssize_t i
    cdef double observed = 0, summed = 0, dosed = 0, least = INFINITY, scale, whole, typical
    for i in range(carried.n):
        if carried.doses[i] > 0:
            observed, summed = observed + carried.doses[i] * carried.outcomes[i], summed + carried.doses[i]
            least, dosed = min(least, carried.doses[i]), dosed + 1
    scale = lattice(carried.doses, carried.n, least, MOST_PARTS / least)
    if 0 < scale * least < 1.5:
        return Support(least, 1, observed, summed - observed)
    # Dosages lie near whole numbers, and a burden's weights often near each other.
    whole, typical = sharpness(carried, 1), sharpness(carried, summed / dosed)
    if scale and 1 / scale >= max(whole, typical * summed / dosed):
        return Support(1 / scale, 1, observed, summed - observed)
    if whole >= typical * summed / dosed:
        return Support(1, whole, observed, summed - observed)
    return Support(summed / dosed, typical, observed, summed - observed)


cdef inline vec softplus(vec x) noexcept nogil:
    return vmax(x, splat(0)) + vlog1p(vexp(vmin(x, -x)))


cdef Cumulants score_cumulants(const void* source, double t, bint with_value) noexcept nogil:
    """The Generator of a Score. Weights past the last person are 0."""
    cdef Score score = (<const Score*>source)[0]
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


cdef struct Saddle:
    Generator generator
    const void* source
    Cumulants untilted, at
    double t


cdef double one_tail(Saddle* saddle, double point, int side, double span) noexcept nogil:
    """The log chance of ``point`` or beyond on one side, for a lattice of this span; Barndorff-Nielsen's form.

    The search starts from the last saddlepoint.
    """
    cdef Cumulants at = saddle.untilted
    cdef double gap = point - side * span / 2, target = at.first + gap, z = gap / sqrt(at.second)
    cdef double t = 0, low = -INFINITY, high = INFINITY, stride = 2 / at.largest_weight, step, root, slope
    if fabs(z) < 0.01:  # The formula is 0 / 0 at the mean.
        return log_normal_tail(side * (z + at.third / (6 * at.second * sqrt(at.second))))
    if saddle.t * gap > 0:
        t, at = saddle.t, saddle.at
    for _ in range(100):
        step = (target - at.first) / at.second
        if fabs(step) * sqrt(at.second) < 1e-7 or fabs(t) * at.largest_weight > CERTAIN:
            break
        low, high = (t, high) if step > 0 else (low, t)
        if step * at.third > 1e-6 * at.second:  # Exact for a Poisson sum.
            step = log(1 + step * at.third / at.second) * at.second / at.third
        t += min(max(step, -stride), stride)
        t, stride = t if low < t < high else (low + high) / 2, 1.5 * stride
        at = saddle.generator(saddle.source, t, False)
    at = saddle.generator(saddle.source, t, True)
    saddle.t, saddle.at = t, at
    root = copysign(sqrt(2 * max(t * target - at.value, 1e-300)), t)
    slope = (2 * sinh(t * span / 2) / span if span > 1e-6 else t) * sqrt(at.second)
    z = log_normal_tail(side * (root + log(slope / root) / root))
    # At the edge of the support the formula fails, and Chernoff's bound is the answer.
    return -0.5 * root * root if side * t > 0 and not z < -0.5 * root * root else z


cdef double past(Saddle* saddle, double point, int side, double span, double room, double at_least) noexcept nogil:
    """The tail without ``point`` itself, from which the support goes on for ``room``."""
    if span * span < TIE * TIE * saddle.untilted.second:
        return at_least
    if room < 1e-3 * span:
        return -INFINITY
    return min(one_tail(saddle, point + side * min(span, room), side, span), at_least)


cdef Tails saddlepoint_tails(Generator generator, const void* source, double observed, Support support,
                             double* reach) noexcept nogil:
    """The tails of a score that is ``observed`` from its mean, from its cumulant generating function.

    Sets ``reach`` to the size of the tilt, for the caller to judge an approximate generator by. An error of third order
    on the far side counts only for that side's share of the p-value.
    """
    cdef Cumulants untilted = generator(source, 0, False)
    cdef Saddle saddle = Saddle(generator, source, untilted, untilted, 0)
    cdef int side = 1 if observed > 0 else -1
    cdef double span = support.unit * support.sharpness, tie = TIE * sqrt(untilted.second), apart = 2 * fabs(observed)
    cdef double ahead = support.above if side > 0 else support.below
    cdef double behind = support.below if side > 0 else support.above
    cdef double near = one_tail(&saddle, observed, side, span), far = -INFINITY, far_beyond = -INFINITY, extra, mirror
    reach[0] = fabs(saddle.t)
    cdef double near_beyond = past(&saddle, observed, side, span, ahead, near)
    if apart <= behind + tie:
        # The far tail starts at the first point of the lattice that is as far from the mean.
        extra = support.sharpness * (ceil((apart - tie) / support.unit) * support.unit - apart)
        mirror, saddle.t = observed - side * min(apart + extra, behind), 0
        far = far_beyond = one_tail(&saddle, mirror, -side, span)
        reach[0] = max(reach[0], fabs(saddle.t) * cbrt(exp(far - log_sum(near, far))))
        if extra <= tie:
            far_beyond = past(&saddle, mirror, -side, span, behind - apart, far)
    return Tails(min(log_sum(near, far), 0.0), min(log_sum(near_beyond, far_beyond), 0.0), near, near_beyond)
