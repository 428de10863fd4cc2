"""The probability of a 2 x 2 table given its margins, and comparisons too close for doubles to settle."""

from libc.math cimport M_PI, fabs, lgamma, log

cdef double TIED = 1e-23  # A relative gap that 32-digit rounding can open over a billion steps.
cdef double SMALL_REMAINDERS[32]
SMALL_REMAINDERS[:] = [0] + [lgamma(count + 1) - count * log(count) + count for count in range(1, 32)]


cdef inline double remainder(double x) noexcept nogil:
    """log x! - (x log x - x)."""
    if x < 32:
        return SMALL_REMAINDERS[<int>x]
    cdef double r = 1 / (x * x)
    return 0.5 * log(2 * M_PI * x) + (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r / 1680))) / x


cdef double deviance(double x, double mean, double gap) noexcept nogil:
    """x log(x / mean) - gap, where gap is x - mean."""
    if not fabs(gap) < 0.2 * (x + mean):
        return x * log(x / mean) - gap if x > 0 else mean
    cdef double v = gap / (x + mean), series = 0
    cdef int k
    for k in range(25, 1, -2):
        series = (series + 1.0 / k) * (v * v)
    return v * (gap + 2 * x * series)


cdef double log_probability(Table t) noexcept nogil:
    """By Loader's saddle-point form, whose error is relative to the result and not to the log factorials."""
    cdef double top = t.a + t.b, bottom = t.c + t.d, left = t.a + t.c, right = t.b + t.d, n = top + bottom
    if top * bottom * left * right == 0:
        return 0
    cdef double gap = excess(t)
    return (remainder(top) + remainder(bottom) + remainder(left) + remainder(right) - remainder(n)
            - remainder(t.a) - remainder(t.b) - remainder(t.c) - remainder(t.d)
            - deviance(t.a, top * left / n, gap) - deviance(t.b, top * right / n, -gap)
            - deviance(t.c, bottom * left / n, -gap) - deviance(t.d, bottom * right / n, gap))


cdef struct DoubleDouble:
    # A number of about 32 digits. Products are explicit fma calls, so that no compiler fuses them further.
    double high, low


cdef inline DoubleDouble normalized(double high, double low) noexcept nogil:
    cdef double total = high + low
    return DoubleDouble(total, low - (total - high))


cdef inline DoubleDouble times(DoubleDouble x, double y) noexcept nogil:
    cdef double product = fma(x.high, y, 0)
    return normalized(product, fma(x.low, y, fma(x.high, y, -product)))


cdef inline DoubleDouble over(DoubleDouble x, double y) noexcept nogil:
    cdef double quotient = x.high / y
    return normalized(quotient, (fma(-quotient, y, x.high) + x.low) / y)


cdef inline DoubleDouble plus(DoubleDouble larger, DoubleDouble smaller) noexcept nogil:
    cdef DoubleDouble total = normalized(larger.high, smaller.high)
    return normalized(total.high, total.low + larger.low + smaller.low)


cdef inline DoubleDouble next_term(DoubleDouble term, Table t) noexcept nogil:
    """From the probability of t to that of the table with one more in the first cell."""
    return over(times(over(times(term, t.b), t.a + 1), t.c), t.d + 1)


cdef DoubleDouble upper_tail(DoubleDouble term, Table t) noexcept nogil:
    cdef DoubleDouble total = term
    while term.high > 1e-30 * total.high:
        term, t = next_term(term, t), lowered(t, -1)
        total = plus(total, term) if total.high > term.high else plus(term, total)
    return total


cdef int compare_precisely(Table table, double n, bint tails) noexcept nogil:
    """Compare ``lowered(table, n)`` with the table, by probability or by outer tail: -1 if less, 0 if tied, or 1."""
    cdef Table other = swapped(table)
    cdef DoubleDouble own = DoubleDouble(1, 0), term = DoubleDouble(1, 0)
    cdef double rescale = 2.0**300, difference
    cdef int scalings = 0
    for _ in range(<long long>n):
        term, other = next_term(term, other), lowered(other, -1)
        if term.high > rescale:
            term, scalings = over(term, rescale), scalings + 1
        elif term.high < 1 and scalings:
            term, scalings = times(term, rescale), scalings - 1
    for _ in range(scalings):
        term = times(term, rescale)
    if tails:
        own, term = upper_tail(own, table), upper_tail(term, other)
    difference = ((term.high - own.high) + (term.low - own.low)) / own.high
    return (difference > TIED) - (difference < -TIED)
