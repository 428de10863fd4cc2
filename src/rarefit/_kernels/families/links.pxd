# The chance that a latent variable with a link's distribution falls between `low` and `high`.

from rarefit._kernels.core.lanes cimport splat, vec, vexp, vlog, vmax, vmin, where_less

cdef enum Link:
    LOGIT
    PROBIT
    CLOGLOG

cdef enum:
    LOW_HAZARD = 40  # The largest logarithm of the cloglog link's hazard at an interval's low end,
    HIGH_HAZARD = 50  # and at its high end.

cdef double OPEN

cdef struct Bounds:
    vec low, high  # An open end is +-OPEN.
    vec odds  # 1 / (exp(high - low) - 1), which many intervals share.

cdef struct Terms:
    # The log probability, its slopes in the two bounds, and its negated second derivatives.
    vec value, up, down, up_up, down_down, up_down


cdef inline vec odds_of(vec gap) noexcept nogil:
    """1 / (exp(gap) - 1), by its series for a narrow gap."""
    cdef vec x = vmax(gap, splat(1e-30)), square = x * x
    cdef vec series = splat(1) / x - 0.5 + x * (1.0 / 12 - square * (1.0 / 720 - square * (1.0 / 30240)))
    return where_less(x, splat(0.05), series, where_less(x, splat(200), splat(1) / (vexp(x) - 1.0), splat(0)))


cdef inline vec mills_ratio(vec x) noexcept nogil:
    """Phi(-x) / phi(x) for x >= 0.

    Times x + 4 it is a polynomial in (x - 4) / (x + 4), whose coefficients bench/mills_coefficients.py computes.
    """
    cdef double[24] c = [
        1.8932190633084853, -1.523770910819983, 0.9704095548676185, -0.46754096299837045,
        0.15139176231101523, -0.01890045086073445, -0.008722295247696894, 0.004087855669592027,
        0.00033424436090694754, -0.000579269227909388, -4.781815834111735e-06, 8.809542096224811e-05,
        1.7911870822522725e-06, -1.4842471487746988e-05, -1.5664275229520689e-06, 2.567381170594176e-06,
        6.634658051244073e-07, -3.9896597010923747e-07, -1.9738931713497465e-07, 4.366327169416851e-08,
        4.023625296905201e-08, -1.0471399141324068e-09, -4.225794749133924e-09, -3.744020186309987e-10,
    ]
    cdef vec inverse = splat(1) / (x + 4.0), t = (x - 4.0) * inverse
    cdef vec t2 = t * t, t4 = t2 * t2, result = (c[20] + c[21] * t) + t2 * (c[22] + c[23] * t)
    cdef int k
    for k in range(16, -1, -4):  # In fours, to shorten the chain of dependent operations.
        result = result * t4 + ((c[k] + c[k + 1] * t) + t2 * (c[k + 2] + c[k + 3] * t))
    return result * inverse


cdef inline vec hazard(vec cut, double ceiling) noexcept nogil:
    return vexp(vmin(cut, splat(ceiling)))


cdef inline vec log_survival(vec low, vec bottom) noexcept nogil:
    """Minus the hazard, which goes on along its tangent past the ceiling."""
    return -bottom * (1.0 + vmax(low - <double>LOW_HAZARD, splat(0)))


cdef inline Terms logit_slopes(vec above, vec below, vec odds) noexcept nogil:
    """From exp(-high) and exp(low): the probability is F(high) (1 - F(low)) / (1 + odds)."""
    cdef Terms t
    cdef vec inverse = splat(1) / ((1.0 + above) * (1.0 + below))
    cdef vec first = inverse * (1.0 + below), second = inverse * (1.0 + above)
    t.up_down = -odds * (1.0 + odds)
    t.up, t.down = above * first + odds, -below * second - odds
    t.up_up, t.down_down = above * first * first - t.up_down, below * second * second - t.up_down
    t.value = inverse
    return t


# The next three leave a factor of the probability out of the value, so that several can share a logarithm.

cdef inline Terms logit_terms(Bounds b, vec* factor) noexcept nogil:
    cdef vec zero = splat(0), above = vmin(-b.high, splat(250)), below = vmin(b.low, splat(250))
    cdef Terms t = logit_slopes(vexp(above), vexp(below), b.odds)
    factor[0], t.value = t.value / (1.0 + b.odds), -vmax(-b.high - 250.0, zero) - vmax(b.low - 250.0, zero)
    return t


cdef inline Terms probit_terms(Bounds b, bint has_open_end, vec* factor) noexcept nogil:
    """Works in the upper tail, where the interval's middle is reflected to, relative to the density at its near end."""
    cdef Terms t
    cdef vec zero = splat(0), one = splat(1), middle = b.low + b.high, far_density = zero
    cdef vec near = where_less(middle, zero, -b.high, b.low), far = where_less(middle, zero, -b.low, b.high)
    cdef vec start = vmax(near, zero), ratio = mills_ratio(vmax(near, -near))
    cdef vec near_density = where_less(near, zero, vexp(-0.5 * near * near), one)
    cdef vec mass = where_less(near, zero, 2.5066282746310002 - near_density * ratio, ratio)
    if not has_open_end:
        far_density = vexp(0.5 * (start - far) * (start + far))
        mass = vmax(mass - far_density * mills_ratio(far), splat(1e-100))
    factor[0], t.value, mass = mass * 0.3989422804014327, -0.5 * start * start, one / mass
    t.up = where_less(middle, zero, near_density, far_density) * mass
    t.down = -where_less(middle, zero, far_density, near_density) * mass
    t.up_up, t.down_down, t.up_down = t.up * (t.up + b.high), t.down * (t.down + b.low), t.up * t.down
    return t


cdef inline Terms cloglog_terms(Bounds b, vec bottom, vec top, vec* factor) noexcept nogil:
    """From each bound's ``hazard``: the probability is exp(-bottom) (1 - exp(-x)), where x = top - bottom."""
    cdef Terms t
    cdef vec one = splat(1), share = one / (1.0 + b.odds), x = top * share, passing = vexp(-x)
    cdef vec series = 1.0 - x * (1.0 / 2 - x * (1.0 / 6 - x * (1.0 / 24 - x * (1.0 / 120 - x * (1.0 / 720)))))
    cdef vec small = splat(0.01), mass = where_less(x, small, share * series, 1.0 - passing)
    factor[0], t.value = mass, where_less(x, small, b.high, splat(0)) + log_survival(b.low, bottom)
    t.up = passing * where_less(x, small, one, top) / mass
    cdef vec inner = t.up * b.odds * share
    t.down = -bottom - inner
    t.up_up, t.up_down = t.up * (t.up + top - 1.0), t.up * t.down
    t.down_down = bottom + inner * (1.0 + bottom + inner)
    return t


cdef inline Terms interval_terms(Link link, Bounds b) noexcept nogil:
    cdef vec factor
    cdef Terms t
    if link == LOGIT:
        t = logit_terms(b, &factor)
    elif link == PROBIT:
        t = probit_terms(b, False, &factor)
    else:
        t = cloglog_terms(b, hazard(b.low, LOW_HAZARD), hazard(b.high, HIGH_HAZARD), &factor)
    t.value = t.value + vlog(factor)
    return t
