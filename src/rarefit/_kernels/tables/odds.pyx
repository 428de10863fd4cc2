"""The noncentral hypergeometric distribution: its weights, and a 2 x 2 table's conditional estimate and exact limits.

An estimate or a limit sets a sum above the observed cell against one below it. The logarithm of their ratio
is nearly linear in the log odds ratio, so Halley's method needs two or three steps.
"""

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, log, sqrt
from libc.stdint cimport uint32_t

from rarefit._kernels.core.arrays cimport checked, doubles, indices, new_doubles, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, store, vec, vexp, vlog, vmax, vmin, where_less
from rarefit._kernels.tables.hypergeometric cimport Table, log_probability, swapped
from rarefit._kernels.tables.tail_sums cimport (
    MOMENTS, Sums, Tables, mirrored, next_two, sum_tail, tables_at, where_below,
)

cnp.import_array()

cdef double LARGEST_MISS = 8  # Bounds a step, so that a poor start cannot overflow the sums.
cdef double LAST_MISS = 1e-4  # Halley's step cubes the error, so one from here leaves about 1e-12.


cdef inline vec vsqrt(vec x) noexcept nogil:
    cdef double lanes[8]
    cdef int k
    store(lanes, x)
    for k in range(LANES):
        lanes[k] = sqrt(lanes[k])
    return load(lanes)


cdef inline vec starting_point(Tables t, double z) noexcept nogil:
    """The odds ratio of the table moved z deviations down, with the shrinking cells kept positive."""
    cdef vec one = splat(1), shift = splat(0.5), a, d
    for _ in range(3):
        a, d = t.a * t.a / (t.a + shift), t.d * t.d / (t.d + shift)
        shift = 0.5 + z * vsqrt(one / (one / a + one / d + one / (t.b + shift) + one / (t.c + shift)))
        shift = vmax(shift, -0.7 * vmin(vmin(t.a, t.d), vmin(t.b, t.c)) + 0.1)
    return t.a * t.d / ((t.b + shift) * (t.c + shift)) * vexp(-shift / t.a - shift / t.d)


cdef inline vec solve(Tables t, vec ratio, double target, double share, bint estimating) noexcept nogil:
    """The odds ratio at which the log of the upper sum over the lower is ``target``.

    A lane stops on its own step, so its result does not depend on its neighbours.
    """
    cdef Sums up, down
    cdef vec zero = splat(0), one = splat(1), active = splat(1)
    cdef vec above, below, high, low, slope, bend, miss, step
    for _ in range(100):
        up, down = sum_tail(t, ratio, MOMENTS), sum_tail(mirrored(t), one / ratio, MOMENTS)
        if estimating:
            up.s0, up.s1, up.s2, down.s0, down.s1, down.s2 = up.s1, up.s2, up.s3, down.s1, down.s2, down.s3
        else:
            up.s0, down.s0 = up.s0 + share, down.s0 + (1 - share)
        above, below = one / up.s0, one / down.s0
        high, low = up.s1 * above, down.s1 * below
        slope, bend = high + low, (up.s2 * above - high * high) - (down.s2 * below - low * low)
        miss = vmin(vmax(vlog(up.s0 * below) - target, splat(-LARGEST_MISS)), splat(LARGEST_MISS))
        step = -miss * slope / vmax(slope * slope - 0.5 * miss * bend, 0.5 * slope * slope)
        ratio = where_less(zero, active, ratio * vexp(step), ratio)
        active = where_less(miss * miss, splat(LAST_MISS * LAST_MISS), zero, active)
        if largest(active) == 0:
            break
    return ratio


def estimates(cnp.ndarray counts):
    """Conditional maximum likelihood: 0, infinite or NaN with a zero cell."""
    cdef Py_ssize_t block, n = cnp.PyArray_SIZE(counts) // 4
    cdef const uint32_t* cells = <uint32_t*>checked(counts, cnp.NPY_UINT32)
    result = new_doubles(padded(n))
    cdef double* out = doubles(result)
    cdef vec zero = splat(0), one = splat(1), diagonal, other, ratio
    cdef Tables t
    with nogil:
        for block in range((n + LANES - 1) // LANES):
            t = tables_at(cells, block * LANES, n)
            diagonal, other = t.a * t.d, t.b * t.c
            t = where_below(zero, diagonal * other, t, Tables(one, one, one, one))
            ratio = solve(t, t.a * t.d / (t.b * t.c), 0, 0, True)
            ratio = where_less(zero, other, ratio, where_less(zero, diagonal, splat(INFINITY), splat(NAN)))
            store(out + block * LANES, where_less(diagonal, vmin(other, one), zero, ratio))
    return result[:n]


def limits(cnp.ndarray counts, bint upper, double tail, double share):
    """The odds ratios at which a one-sided p-value is ``tail``. ``share`` of the observed table counts towards it."""
    cdef Py_ssize_t block, n = cnp.PyArray_SIZE(counts) // 4
    cdef const uint32_t* cells = <uint32_t*>checked(counts, cnp.NPY_UINT32)
    result = new_doubles(padded(n))
    cdef double* out = doubles(result)
    cdef double target = log(tail / (1 - tail))
    cdef double z = (sqrt(2 * abs(target) + 1.5) - 1.22) * 1.15  # Roughly the normal quantile; only a start.
    cdef vec zero = splat(0), one = splat(1), diagonal, reachable, ratio
    cdef Tables t
    with nogil:
        for block in range((n + LANES - 1) // LANES):
            t = tables_at(cells, block * LANES, n)
            if upper:
                t = mirrored(t)
            diagonal = t.a * t.d
            # The mid-p of the largest possible count never passes a half.
            reachable = diagonal * t.b * t.c if tail >= share else diagonal
            t = where_below(zero, reachable, t, Tables(one, one, one, one))
            ratio = solve(t, starting_point(t, z if tail < 0.5 else -z), target, share, False)
            ratio = where_less(zero, diagonal, where_less(zero, reachable, ratio, splat(INFINITY)), zero)
            store(out + block * LANES, one / ratio if upper else ratio)
    return result[:n]


cdef void fill_side(Table table, double ratio, Py_ssize_t reach, int side, double* centre) noexcept nogil:
    cdef Tables t = Tables(splat(table.a), splat(table.b), splat(table.c), splat(table.d))
    cdef vec term = splat(1)
    cdef Py_ssize_t k
    for k in range(1, reach + 1, 2):
        centre[side * k] = largest(next_two(&t, &term, splat(ratio)))
        if k < reach:
            centre[side * (k + 1)] = largest(term)


def weights(cnp.ndarray tables, cnp.ndarray reaches, double ratio):
    """Each table's weights from ``reach`` below its first cell to as far above, end to end and relative to its own.

    Also each table's log probability at an odds ratio of 1. ``tables`` has four doubles for each.
    """
    cdef Py_ssize_t i, n = reaches.shape[0]
    cdef const Table* table = <Table*>doubles(tables)
    cdef const Py_ssize_t* reach = indices(reaches)
    result, log_null = new_doubles(2 * reaches.sum() + n), new_doubles(n)
    cdef double* out = doubles(result)
    for i in range(n):
        out += reach[i]
        out[0], doubles(log_null)[i] = 1, log_probability(table[i])
        fill_side(table[i], ratio, reach[i], 1, out)
        fill_side(swapped(table[i]), 1 / ratio, reach[i], -1, out)
        out += reach[i] + 1
    return result, log_null
