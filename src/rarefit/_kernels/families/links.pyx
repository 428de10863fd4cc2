"""The links' constants, and their terms for arrays; see links.pxd."""

cimport numpy as cnp

from rarefit._kernels.core.arrays cimport doubles, new_doubles
from rarefit._kernels.core.lanes cimport LANES, load, store

cnp.import_array()

CODES = {"logit": LOGIT, "probit": PROBIT, "cloglog": CLOGLOG}
OPEN = 1e30  # The open end of an interval: infinite, yet safe to square.

# (x + 4) Phi(-x) / phi(x) as a polynomial in (x - 4) / (x + 4), interpolated at Chebyshev nodes in 50 digits.
# bench/mills_coefficients.py computes them.
MILLS[:] = [
    1.8932190633084853, -1.523770910819983, 0.9704095548676185, -0.46754096299837045,
    0.15139176231101523, -0.01890045086073445, -0.008722295247696894, 0.004087855669592027,
    0.00033424436090694754, -0.000579269227909388, -4.781815834111735e-06, 8.809542096224811e-05,
    1.7911870822522725e-06, -1.4842471487746988e-05, -1.5664275229520689e-06, 2.567381170594176e-06,
    6.634658051244073e-07, -3.9896597010923747e-07, -1.9738931713497465e-07, 4.366327169416851e-08,
    4.023625296905201e-08, -1.0471399141324068e-09, -4.225794749133924e-09, -3.744020186309987e-10,
]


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
