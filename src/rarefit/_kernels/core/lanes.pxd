# Elementary functions on one SIMD register. Every array they touch is padded to a multiple of BLOCK.

cdef extern from "lanes.h" nogil:
    ctypedef double vec
    enum: LANES
    vec splat(double x)
    vec load(const double* source)
    vec load_once(const double* source)
    void store(double* target, vec x)
    vec where_less(vec a, vec b, vec yes, vec no)
    double total(vec x)
    double largest(vec x)
    void prefetch(const double* address)
    vec times_power(vec x, vec rounded)
    vec split_power(vec x, vec* power)


cdef inline vec vmax(vec a, vec b) noexcept nogil:
    return where_less(a, b, b, a)


cdef inline vec vmin(vec a, vec b) noexcept nogil:
    return where_less(b, a, b, a)


cdef inline vec vexp(vec x) noexcept nogil:
    """exp(x) with x clipped to +-300, so that products of two results never overflow or go subnormal."""
    cdef vec clipped = vmin(vmax(x, splat(-300.0)), splat(300.0))
    cdef vec rounded = clipped * 1.4426950408889634 + 6755399441055744.0
    cdef vec k = rounded - 6755399441055744.0
    cdef vec r = (clipped - k * 0.6931471803691238) - k * 1.9082149292705877e-10
    cdef vec r2 = r * r
    cdef vec r4 = r2 * r2
    # Taylor's series to r^13, grouped to shorten the chain of dependent operations.
    cdef vec low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120))
    cdef vec middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880))
    cdef vec high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800.0))
    return times_power(1.0 + (r + r2 * (low + r4 * (middle + r4 * high))), rounded)


cdef inline vec vlog(vec x) noexcept nogil:
    """log(x) for positive, normal x, by the series of 2 artanh(s)."""
    cdef vec power
    cdef vec fraction = split_power(x, &power)
    cdef vec s = (fraction - 1.0) / (fraction + 1.0)
    cdef vec s2 = s * s
    cdef vec s4 = s2 * s2
    cdef vec s8 = s4 * s4
    cdef vec low = (2.0 / 3 + s2 * (2.0 / 5)) + s4 * (2.0 / 7 + s2 * (2.0 / 9))
    cdef vec high = (2.0 / 11 + s2 * (2.0 / 13)) + s4 * (2.0 / 15 + s2 * (2.0 / 17))
    return power * 0.6931471805599453 + s * (2.0 + s2 * (low + s8 * (high + s8 * (2.0 / 19))))


cdef inline vec vlog1p(vec x) noexcept nogil:
    cdef vec rounded = 1.0 + x
    return vlog(rounded) + (x - (rounded - 1.0)) / rounded


cdef inline vec vexpit(vec x) noexcept nogil:
    return splat(1) / (1.0 + vexp(-x))
