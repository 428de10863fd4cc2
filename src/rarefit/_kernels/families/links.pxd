# The chance that a latent variable with a link's distribution falls between `low` and `high`.

from rarefit._kernels.core.lanes cimport splat, vec, vexp, vlog, vmax, vmin, where_less

cdef enum Link:
    LOGIT
    PROBIT
    CLOGLOG

cdef enum:
    MILLS_TERMS = 24

cdef double MILLS[MILLS_TERMS]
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
    """Phi(-x) / phi(x) for x >= 0."""
    cdef vec inverse = splat(1) / (x + 4.0), t = (x - 4.0) * inverse
    cdef vec square = t * t, even = splat(0), odd = splat(0)
    cdef int k
    for k in range(MILLS_TERMS - 2, -1, -2):
        even, odd = even * square + MILLS[k], odd * square + MILLS[k + 1]
    return (even + odd * t) * inverse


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


cdef inline Terms logit_terms(Bounds b) noexcept nogil:
    cdef vec zero = splat(0), above = vmin(-b.high, splat(250)), below = vmin(b.low, splat(250))
    cdef Terms t = logit_slopes(vexp(above), vexp(below), b.odds)
    t.value = vlog(t.value / (1.0 + b.odds)) - vmax(-b.high - 250.0, zero) - vmax(b.low - 250.0, zero)
    return t


cdef inline Terms probit_terms(Bounds b) noexcept nogil:
    """Works in the upper tail, where the interval's middle is reflected to, relative to the density at its near end."""
    cdef Terms t
    cdef vec zero = splat(0), one = splat(1), middle = b.low + b.high
    cdef vec near = where_less(middle, zero, -b.high, b.low), far = where_less(middle, zero, -b.low, b.high)
    cdef vec start = vmax(near, zero), ratio = mills_ratio(vmax(near, -near))
    cdef vec near_density = where_less(near, zero, vexp(-0.5 * near * near), one)
    cdef vec far_density = vexp(0.5 * (start - far) * (start + far))
    cdef vec mass = where_less(near, zero, 2.5066282746310002 - near_density * ratio, ratio)
    mass = vmax(mass - far_density * mills_ratio(far), splat(1e-100))
    t.value = vlog(mass * 0.3989422804014327) - 0.5 * start * start
    mass = one / mass
    t.up = where_less(middle, zero, near_density, far_density) * mass
    t.down = -where_less(middle, zero, far_density, near_density) * mass
    t.up_up, t.down_down, t.up_down = t.up * (t.up + b.high), t.down * (t.down + b.low), t.up * t.down
    return t


cdef inline Terms cloglog_terms(Bounds b) noexcept nogil:
    """The probability is exp(-exp(low)) (1 - exp(-x)), where x = exp(high) - exp(low)."""
    cdef Terms t
    cdef vec one = splat(1), share = one / (1.0 + b.odds), high = vmin(b.high, splat(50))
    cdef vec top = vexp(high), bottom = vexp(vmin(b.low, splat(40))), x = top * share, passing = vexp(-x)
    cdef vec series = 1.0 - x * (1.0 / 2 - x * (1.0 / 6 - x * (1.0 / 24 - x * (1.0 / 120 - x * (1.0 / 720)))))
    cdef vec small = splat(0.01), mass = where_less(x, small, share * series, 1.0 - passing)
    t.value = vlog(mass) + where_less(x, small, high, splat(0)) - bottom * (1.0 + vmax(b.low - 40.0, splat(0)))
    t.up = passing * where_less(x, small, one, top) / mass
    cdef vec inner = t.up * b.odds * share
    t.down = -bottom - inner
    t.up_up, t.up_down = t.up * (t.up + top - 1.0), t.up * t.down
    t.down_down = bottom + inner * (1.0 + bottom + inner)
    return t


cdef inline Terms interval_terms(Link link, Bounds b) noexcept nogil:
    if link == LOGIT:
        return logit_terms(b)
    return probit_terms(b) if link == PROBIT else cloglog_terms(b)
