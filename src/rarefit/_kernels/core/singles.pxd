# Elementary functions on one SIMD register of floats. A constant must pass through `same`, or C makes it a double.

cdef extern from "singles.h" nogil:
    ctypedef float fvec
    enum: SINGLES
    fvec same(float x)
    fvec fwhere_less(fvec a, fvec b, fvec yes, fvec no)
    fvec fpower(fvec rounded)
    fvec fsplit_power(fvec x, fvec* power)


cdef inline fvec flarger(fvec a, fvec b) noexcept nogil:
    return fwhere_less(a, b, b, a)


cdef inline fvec fexpm1(fvec x) noexcept nogil:
    """exp(x) - 1, for |x| under 80."""
    cdef fvec rounded = x * same(1.442695041) + same(12582912)
    cdef fvec k = rounded - same(12582912), power = fpower(rounded)
    cdef fvec r = (x - k * same(0.693359375)) + k * same(2.12194440e-4)
    cdef fvec r2 = r * r
    cdef fvec high = (same(1.0 / 24) + r * same(1.0 / 120)) + r2 * (same(1.0 / 720) + r * same(1.0 / 5040))
    return power * (r + r2 * ((same(0.5) + r * same(1.0 / 6)) + r2 * high)) + (power - same(1))


cdef inline fvec flog1p(fvec x, fvec inverse) noexcept nogil:
    """log(1 + x), given 1 / (1 + x)."""
    cdef fvec power, rounded = same(1) + x
    cdef fvec fraction = fsplit_power(rounded, &power)
    cdef fvec s = (fraction - same(1)) / (fraction + same(1))
    cdef fvec s2 = s * s
    cdef fvec series = same(2) + s2 * (same(2.0 / 3) + s2 * (same(2.0 / 5) + s2 * (same(2.0 / 7) + s2 * same(2.0 / 9))))
    return power * same(0.6931471806) + (s * series + (x - (rounded - same(1))) * inverse)
