"""The links' constants, and their terms for arrays; see links.pxd."""

cimport numpy as cnp

from rarefit._kernels.core.arrays cimport doubles, new_doubles
from rarefit._kernels.core.lanes cimport LANES, load, store

cnp.import_array()

CODES = {"logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG}
OPEN = 1e30  # The open end of an interval: infinite, yet safe to square.


def interval(Link link, cnp.ndarray low, cnp.ndarray high):
    """The log probability and its slope in ``high``, for padded arrays."""
    cdef Py_ssize_t k, n = min(low.shape[0], high.shape[0])
    cdef vec a, b
    cdef Terms t
    result = new_doubles(2 * n)
    cdef double* out = doubles(result)
    for k in range(n // LANES):
        a = vmin(vmax(load(doubles(low) + k * LANES), splat(-OPEN)), splat(OPEN))
        b = vmin(vmax(load(doubles(high) + k * LANES), splat(-OPEN)), splat(OPEN))
        t = interval_terms(link, Bounds(a, b, odds_of(b - a)))
        store(out + k * LANES, where_less(a, b, t.value, splat(-OPEN)) + 0 * (a + b))  # NaN stays NaN.
        store(out + n + k * LANES, t.up)
    return result.reshape(2, n)
