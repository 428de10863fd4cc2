from libc.math cimport fma


cdef struct Table:
    double a, b, c, d


cdef double log_probability(Table table) noexcept nogil
cdef int compare_precisely(Table table, double n, bint tails) noexcept nogil


cdef inline Table swapped(Table t) noexcept nogil:
    """With its columns exchanged, which turns the lower tail into the upper."""
    return Table(t.b, t.a, t.d, t.c)


cdef inline Table lowered(Table t, double n) noexcept nogil:
    """With the same margins and n fewer in the first cell."""
    return Table(t.a - n, t.b + n, t.c + n, t.d - n)


cdef inline double excess(Table t) noexcept nogil:
    """How far the first cell is above its mean, (ad - bc) / total, with no cancellation."""
    cdef double product = fma(t.b, t.c, 0)
    return (fma(t.a, t.d, -product) - fma(t.b, t.c, -product)) / max(t.a + t.b + t.c + t.d, 1.0)
