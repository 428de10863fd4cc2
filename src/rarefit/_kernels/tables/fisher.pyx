"""Fisher's exact p-values for 2 x 2 tables.

Tables near their mean are summed a register at a time. Far tails, Blaker's rule and close calls
are done one at a time, in logarithms. ``share`` is how much of a tie counts: 1, or a half for mid-p.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, exp, fabs, floor, log, log1p
from libc.stdint cimport int64_t, uint32_t, uint64_t

from rarefit._kernels.core.arrays cimport checked, doubles
from rarefit._kernels.tables.hypergeometric cimport Table, compare_precisely, excess, log_probability, lowered, swapped
from rarefit._kernels.core.lanes cimport LANES, splat, store, vec, vlog, vmax, vmin, where_less
from rarefit._kernels.tables.tail_sums cimport (
    BATCH, ORDERING, TOTAL, Batch, Sums, Tables, mirrored, sort_batch, sum_above, sum_tail, table_at, tables_at,
    where_below,
)

cnp.import_array()

RULES = {"less": LESS, "greater": GREATER, "central": CENTRAL, "minlike": MINLIKE, "blaker": BLAKER}

cdef double CLEAR_GAP = 2e-11  # Twice the error of a tail's sum. Closer log probabilities are compared in 32 digits.
cdef double LARGEST_CHI_SQUARE = 150  # About 12 deviations: further out, terms are too many and too large to sum.
cdef double LARGEST_MASS = 1e190  # A sum beyond this may have been given up to avoid overflow.


cdef double log_upper_tail(Table t, double share) noexcept nogil:
    if excess(t) >= 0:
        return min(log_probability(t) + log(share + sum_above(t, 1)), 0.0)
    return log1p(-exp(log_probability(t)) * (1 - share + sum_above(swapped(t), 1)))


cdef int compare_opposite(Table t, double n, double own, bint tails) noexcept nogil:
    """Compare the table n below with t, whose log probability or log tail is ``own``."""
    if n > min(t.a, t.d):
        return -1
    cdef Table other = swapped(lowered(t, n))
    cdef double difference = (log_upper_tail(other, 1) if tails else log_probability(other)) - own
    # So far out that the walk across would take seconds, a mistake moves log p by under 1e-9 of itself.
    if fabs(difference) > CLEAR_GAP + 4e-15 * fabs(own) or (n > 2e7 and own < -1e9):
        return 1 if difference > 0 else -1
    return compare_precisely(t, n, tails)


cdef double log_two_sided(Table t, bint tails, double share) noexcept nogil:
    """Add the opposite tail, from the nearest table that is at least as extreme."""
    if log_upper_tail(swapped(t), 1) < log_upper_tail(t, 1) if tails else excess(t) < 0:
        t = swapped(t)
    cdef double own = log_upper_tail(t, 1) if tails else log_probability(t), near = log_upper_tail(t, share)
    cdef double inside = 0, outside = INFINITY, n = max(floor(2 * excess(t)), 1.0), stride = 1
    cdef int verdict, last = -1
    while outside - inside > 1:
        verdict = compare_opposite(t, n, own, tails)
        if verdict > 0:
            inside, n = n, n + stride
        else:
            outside, last, n = n, verdict, n - stride
        stride *= 2
        if not inside < n < outside:
            n = floor((inside + outside) / 2)
    if outside > min(t.a, t.d):
        return near
    cdef double far = log_upper_tail(swapped(lowered(t, outside)), share if last == 0 else 1)
    return min(max(near, far) + log1p(exp(-fabs(near - far))), 0.0)


cdef double log_pvalue(Table t, Rule rule, double share) noexcept nogil:
    if rule == LESS or rule == GREATER:
        return log_upper_tail(t if rule == GREATER else swapped(t), share)
    # With equal margins the distribution is symmetric, and every two-sided rule doubles the tail.
    if rule == CENTRAL or ((t.a + t.b == t.c + t.d or t.a + t.c == t.b + t.d) and excess(t) != 0):
        return min(log(2) + min(log_upper_tail(t, share), log_upper_tail(swapped(t), share)), 0.0)
    return log_two_sided(t, rule == BLAKER, share)


cdef inline vec summed_pvalues(Tables t, Rule rule, double share) noexcept nogil:
    """Zero in the lanes that must be done one at a time, in logarithms."""
    cdef vec zero = splat(0), one = splat(1), n = vmax(t.a + t.b + t.c + t.d, one), cross = t.a * t.d - t.b * t.c
    cdef vec spread = (t.a + t.b) * (t.c + t.d) * (t.a + t.c) * (t.b + t.d), result, doubled, uneven, mass, near, far
    cdef vec usable = where_less(cross * cross * n, LARGEST_CHI_SQUARE * (spread + n * n * n), one, zero)
    t = where_below(zero, usable, where_below(cross, zero, mirrored(t), t), Tables(zero, zero, zero, zero))
    cdef Sums outer = sum_tail(t, one, TOTAL)
    cdef Sums inner = sum_tail(mirrored(t), one, ORDERING) if rule == MINLIKE else sum_tail(mirrored(t), one, TOTAL)
    mass = 1.0 + outer.s0 + inner.s0
    near, far = share + outer.s0, share + inner.s0
    doubled = 2.0 * vmin(near, far)
    if rule == MINLIKE:
        result = where_less(inner.closest, 1e-12 + 2e-15 * vmax(cross, -cross) / n, zero, near + inner.small)
        uneven = (t.a + t.b - t.c - t.d) * (t.a + t.c - t.b - t.d)
        result = where_less(uneven * uneven, one, where_less(zero, cross * cross, doubled, zero), result)
    elif rule == CENTRAL:
        result = doubled
    else:
        result = where_less(cross if rule == GREATER else -cross, zero, far, near)
        result = where_less(zero, cross * cross, result, near if rule == GREATER else far)
    return where_less(mass, splat(LARGEST_MASS), usable * vmin(result / mass, one), zero)


cdef void fill_batch(const uint32_t* counts, int n, Rule rule, double share, double* pvalues,
                     double* logs) noexcept nogil:
    cdef Py_ssize_t block, lane, i
    cdef Batch batch
    cdef double quick[8]
    cdef double quick_logs[8]
    cdef vec result = splat(0)
    sort_batch(counts, n, &batch)
    for block in range((n + LANES - 1) // LANES):
        if rule != BLAKER:
            result = summed_pvalues(tables_at(batch.counts, block * LANES, n), rule, share)
        store(quick, result)
        store(quick_logs, vlog(result))
        for lane in range(min(<Py_ssize_t>LANES, n - block * LANES)):
            i = batch.origin[block * LANES + lane]
            pvalues[i], logs[i] = quick[lane], quick_logs[lane]
            if quick[lane] == 0:
                logs[i] = log_pvalue(table_at(counts, i), rule, share)
                pvalues[i] = exp(logs[i])


cdef void fill_pvalues(const uint32_t* counts, Py_ssize_t n, Rule rule, double share, double* pvalues,
                       double* logs) noexcept nogil:
    cdef Py_ssize_t first = 0
    while first < n:
        fill_batch(counts + 4 * first, min(<Py_ssize_t>BATCH, n - first), rule, share, pvalues + first, logs + first)
        first += BATCH


def pvalues(cnp.ndarray counts, Rule rule, double share):
    """A row of p-values and a row of their logarithms."""
    cdef cnp.npy_intp[2] shape = [2, cnp.PyArray_SIZE(counts) // 4]
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, 0)
    cdef const uint32_t* cells = <uint32_t*>checked(counts, cnp.NPY_UINT32)
    cdef double* out = doubles(result)
    with nogil:
        fill_pvalues(cells, shape[1], rule, share, out, out + shape[1])
    return result


def narrowed(cnp.ndarray counts):
    """A uint32 copy of int64 counts; None if one does not fit."""
    cdef cnp.ndarray result = cnp.PyArray_EMPTY(counts.ndim, counts.shape, cnp.NPY_UINT32, 0)
    cdef const int64_t* source = <int64_t*>checked(counts, cnp.NPY_INT64)
    cdef uint32_t* target = <uint32_t*>cnp.PyArray_DATA(result)
    cdef uint64_t seen = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(counts)):
        target[i] = <uint32_t>source[i]
        seen |= source[i]
    return None if seen >> 32 else result
