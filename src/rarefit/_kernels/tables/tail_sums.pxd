# Sums over a tail of the noncentral hypergeometric distribution, for one table in each lane of a register.

from libc.stdint cimport uint32_t
from libc.string cimport memcpy, memset

from rarefit._kernels.tables.hypergeometric cimport Table
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, total, vec, vmax, vmin, where_less


cdef struct Tables:
    vec a, b, c, d


cdef struct Sums:
    # Of w, k w, k^2 w and k^3 w, where w is the chance of k > 0 more in the first cell, relative to k = 0.
    vec s0, s1, s2, s3
    vec small  # Of those w that are below 1.
    vec closest  # The least distance of a w from 1.


cdef enum Need:
    TOTAL
    ORDERING
    FALLING  # As ORDERING, once every term is known to be below 1.
    MOMENTS


cdef enum:
    BATCH = 512


cdef struct Batch:
    # Tables in order of their smallest cell, so that those in one register need about as many terms.
    uint32_t counts[4 * BATCH]
    int origin[BATCH]


cdef inline void sort_batch(const uint32_t* counts, int n, Batch* batch) noexcept nogil:
    cdef int starts[132]
    cdef unsigned char keys[BATCH]
    cdef int i, place
    cdef uint32_t bits
    cdef float size
    memset(starts, 0, sizeof(starts))
    for i in range(n):
        size = 1 + <float>min(counts[4 * i], counts[4 * i + 1], counts[4 * i + 2], counts[4 * i + 3])
        memcpy(&bits, &size, 4)
        keys[i] = (bits >> 21) - 4 * 127  # Four steps to a doubling.
        starts[keys[i] + 1] += 1
    for i in range(1, 132):
        starts[i] += starts[i - 1]
    for i in range(n):
        place = starts[keys[i]]
        starts[keys[i]] += 1
        batch.origin[place] = i
        memcpy(batch.counts + 4 * place, counts + 4 * i, 16)


cdef inline Table table_at(const uint32_t* counts, Py_ssize_t i) noexcept nogil:
    return Table(counts[4 * i], counts[4 * i + 1], counts[4 * i + 2], counts[4 * i + 3])


cdef inline Tables tables_at(const uint32_t* counts, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Lanes past the end repeat the last table."""
    cdef double cells[4][8]
    cdef Py_ssize_t lane, k
    for lane in range(LANES):
        for k in range(4):
            cells[k][lane] = counts[4 * min(first + lane, end - 1) + k]
    return Tables(load(cells[0]), load(cells[1]), load(cells[2]), load(cells[3]))


cdef inline Tables mirrored(Tables t) noexcept nogil:
    return Tables(t.b, t.a, t.d, t.c)


cdef inline Tables where_below(vec x, vec y, Tables yes, Tables no) noexcept nogil:
    return Tables(where_less(x, y, yes.a, no.a), where_less(x, y, yes.b, no.b),
                  where_less(x, y, yes.c, no.c), where_less(x, y, yes.d, no.d))


cdef inline void tally(Sums* sums, vec term, double k, Need need) noexcept nogil:
    sums.s0 = sums.s0 + term
    if need == ORDERING or need == FALLING:  # Both round alike, so that no lane's bits depend on its neighbours.
        sums.small = sums.small + where_less(term, splat(1), term, splat(0))
    if need == ORDERING:
        sums.closest = vmin(sums.closest, vmax(term - 1.0, 1.0 - term))
    elif need == MOMENTS:
        sums.s1, sums.s2, sums.s3 = sums.s1 + k * term, sums.s2 + (k * k) * term, sums.s3 + (k * k * k) * term


cdef inline vec next_two(Tables* t, vec* term, vec odds_ratio) noexcept nogil:
    """Add 2 to t's first cell, update its weight ``term``, and return the weight between. One division serves both."""
    cdef vec first = t.b * t.c * odds_ratio
    t.b, t.c, t.a, t.d = t.b - 2.0, t.c - 2.0, t.a + 2.0, t.d + 2.0
    cdef vec second = (t.b * t.c + (t.b + t.c + 1.0)) * odds_ratio, below = t.a * t.d
    cdef vec inverse = first / ((below - (t.a + t.d - 1.0)) * below), between = term[0] * (inverse * below)
    term[0] = term[0] * (inverse * second)
    return between


cdef inline vec advance(Tables* t, vec term, vec odds_ratio, double k, Sums* sums, Need need) noexcept nogil:
    """Tally the four terms after the k-th, which belongs to t, and return the last."""
    cdef int pair
    for pair in range(2):
        tally(sums, next_two(t, &term, odds_ratio), k + 2 * pair + 1, need)
        tally(sums, term, k + 2 * pair + 2, need)
    return term


cdef inline vec unless_negligible(vec term, vec mass, double k) noexcept nogil:
    cdef double largest_term = 1e200  # Leaves room for four more steps, and for the moments, before overflow.
    cdef double precision = 1e11  # The sum stops at a term below 1 / (precision k) of it, since terms fall ever faster.
    return where_less(term, splat(largest_term), where_less(mass, term * (precision * k), term, splat(0)), splat(0))


cdef inline Sums sum_tail(Tables t, vec odds_ratio, Need need) noexcept nogil:
    """Sum upwards by the ratio recurrence until the rest is negligible. A lane gives up before it overflows."""
    cdef vec zero = splat(0), term = splat(1)
    cdef Sums sums = Sums(zero, zero, zero, zero, zero, term)
    cdef double k = 0
    while need == ORDERING:
        term = advance(&t, term, odds_ratio, k, &sums, ORDERING)
        k += 4
        term = unless_negligible(term, sums.small + 1.0, k)
        if total(where_less(term, splat(1), zero, term)) == 0:
            break
    while total(term) != 0:
        term = advance(&t, term, odds_ratio, k, &sums, FALLING if need == ORDERING else need)
        k += 4
        term = unless_negligible(term, sums.small + 1.0 if need == ORDERING else sums.s0, k)
    return sums


cdef inline double sum_above(Table t, double odds_ratio) noexcept nogil:
    return largest(sum_tail(Tables(splat(t.a), splat(t.b), splat(t.c), splat(t.d)), splat(odds_ratio), TOTAL).s0)
