# A link's distribution at one point.

from rarefit._kernels.core.lanes cimport splat, vec, vexp, vmax, vmin, where_less
from rarefit._kernels.families.links cimport CLOGLOG, LOGIT, Link, mills_ratio

cdef struct Cut:
    vec below, above, density
    vec tilt  # The slope of the log density.


cdef inline Cut cut_terms(Link link, vec x) noexcept nogil:
    """Quicker than ``interval_terms``, where chances under 1e-120 do not matter."""
    cdef vec small, density, tail, rate, zero = splat(0)
    if link == CLOGLOG:
        rate = vexp(vmin(x, splat(6)))
        tail = vexp(-rate)
        small = 1.0 - rate * (1.0 / 2 - rate * (1.0 / 6 - rate * (1.0 / 24 - rate * (1.0 / 120 - rate * (1.0 / 720)))))
        return Cut(where_less(rate, splat(0.01), rate * small, 1.0 - tail), tail, rate * tail, 1.0 - rate)
    if link == LOGIT:
        small = vexp(-x)
        tail = splat(1) / (1.0 + small)
        return Cut(tail, small * tail, small * tail * tail, small * tail - tail)
    density = 0.3989422804014327 * vexp(-0.5 * x * x)
    tail = density * mills_ratio(vmax(x, -x))
    return Cut(where_less(x, zero, tail, 1.0 - tail), where_less(x, zero, 1.0 - tail, tail), density, -x)
