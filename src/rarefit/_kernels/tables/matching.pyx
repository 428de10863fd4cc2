"""Confidence limits that invert the probability-ordering or Blaker test of a 2 x 2 table.

As the log odds ratio t rises towards the estimate, the table n below the observed one joins the opposite tail at a
breakpoint, where the p-value jumps up. Those peaks rise steadily. Between them the p-value falls and then
rises, so the limit is a breakpoint or a root just before one, and a dip after it can leave a gap.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, exp, fabs, floor, log, log1p
from libc.stdint cimport uint32_t

from rarefit._kernels.core.arrays cimport checked, doubles, new_doubles
from rarefit._kernels.tables.hypergeometric cimport Table, log_probability, lowered, swapped
from rarefit._kernels.tables.tail_sums cimport sum_above, table_at

cnp.import_array()

cdef double GOLDEN = 0.618034  # (sqrt(5) - 1) / 2


cdef struct Segment:
    # The opposite tail begins n below the observed table, whose log probability it exceeds by log_ratio at t = 0.
    Table table
    double alpha, share, n, log_ratio
    bint blaker

ctypedef double (*Curve)(const Segment*, double) noexcept nogil


cdef Segment at_distance(Segment s, double n) noexcept nogil:
    s.n, s.log_ratio = n, -INFINITY
    if n <= min(s.table.a, s.table.d):
        s.log_ratio = log_probability(lowered(s.table, n)) - log_probability(s.table)
    return s


cdef double log_opposite(const Segment* s, double t) noexcept nogil:
    if s.log_ratio == -INFINITY:
        return -INFINITY
    return s.log_ratio - s.n * t + log1p(sum_above(swapped(lowered(s.table, s.n)), exp(-t)))


cdef double tail_balance(const Segment* s, double t) noexcept nogil:
    return log1p(sum_above(s.table, exp(t))) - log_opposite(s, t)


cdef double log_p_over_alpha(const Segment* s, double t) noexcept nogil:
    cdef double up = sum_above(s.table, exp(t)), down = sum_above(swapped(s.table), exp(-t))
    return log((s.share + up + exp(min(log_opposite(s, t), 400.0))) / ((1 + up + down) * s.alpha))


cdef double find_root(Curve curve, const Segment* s, double t) noexcept nogil:
    """Where a curve rises through 0, searching from t: by doubling, then by the Illinois method."""
    cdef double value = curve(s, t), step = (-0.5 if value > 0 else 0.5) / s.n, other = t, other_value = value, new
    for _ in range(60):
        if value * other_value <= 0:
            break
        other, other_value, t, step = t, value, t + step, 2 * step
        value = curve(s, t)
    for _ in range(200):
        if value == 0 or fabs(t - other) < 1e-13 * (1 + fabs(t)):
            break
        step = value * (other - t) / (value - other_value)
        new = curve(s, t + step)
        if new * value < 0:
            other, other_value = t, value
        else:
            other_value /= 2
        t, value = t + step, new
    return t


cdef double breakpoint_of(const Segment* s) noexcept nogil:
    return find_root(tail_balance, s, s.log_ratio / s.n) if s.blaker else s.log_ratio / s.n


cdef bint dips(const Segment* s, double low, double high) noexcept nogil:
    """Whether the p-value falls to alpha between two breakpoints, by golden section."""
    cdef double inner = low + GOLDEN * (high - low), value = log_p_over_alpha(s, inner), trial, trial_value
    for _ in range(30):
        if not 0 < value < 1:
            break
        trial = inner + (1 - GOLDEN) * (low - inner)
        trial_value = log_p_over_alpha(s, trial)
        if trial_value < value:
            high, inner, value = inner, trial, trial_value
        else:
            low, high = high, trial
    return value <= 0


cdef double lower_limit(Segment s, double* gap) noexcept nogil:
    cdef double inside = 1, outside = min(s.table.a, s.table.d) + 1, n, t
    cdef Segment trial
    if outside == 1:
        return 0
    while outside - inside > 1:
        n = min(2 * inside, floor((inside + outside) / 2))
        trial = at_distance(s, n)
        if log_p_over_alpha(&trial, breakpoint_of(&trial)) > 0:
            inside = n
        else:
            outside = n
    s = at_distance(s, inside)
    t = breakpoint_of(&s)
    if inside > 1:
        trial = at_distance(s, inside - 1)
        if dips(&s, t, breakpoint_of(&trial)):
            gap[0] = 1
    s = at_distance(s, outside)
    return exp(find_root(log_p_over_alpha, &s, t) if log_p_over_alpha(&s, t) > 0 else t)


def matching_limits(cnp.ndarray counts, double alpha, double share, bint blaker):
    """Rows of lower limits, upper limits, and 1 where the set between them has a gap."""
    cdef Py_ssize_t i, n = cnp.PyArray_SIZE(counts) // 4
    cdef const uint32_t* cells = <uint32_t*>checked(counts, cnp.NPY_UINT32)
    result = new_doubles(3 * n)
    cdef double* out = doubles(result)
    cdef Segment s
    s.alpha, s.share, s.blaker = alpha, share, blaker
    with nogil:
        for i in range(n):
            s.table = table_at(cells, i)
            out[i] = lower_limit(s, out + 2 * n + i)
            s.table = swapped(s.table)
            out[n + i] = 1 / lower_limit(s, out + 2 * n + i)
    return result.reshape(3, n)
