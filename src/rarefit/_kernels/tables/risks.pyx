"""Miettinen and Nurminen's score test and limits for the difference or ratio of two risks. Rows are arms.

The risks that maximize the likelihood under a restriction are closed forms in its Lagrange multiplier, and Pearson's
statistic at those risks is convex and rising in it. So Newton's method on the multiplier needs no bracket, and no
cubic is solved, whose formula loses its digits with rare events.
"""

from libc.math cimport INFINITY, NAN, copysign, fabs, hypot, sqrt
from libc.stdint cimport uint32_t, uint64_t

import numpy as np

cdef double RESIDUAL = 1e-14  # Relative to the statistic; just above its rounding error.
cdef double LAST_STEP = 3e-16  # Relative to the multiplier, which can resolve no less.
cdef int MAX_STEPS = 200  # A far start halves at each step, and the counts span fewer powers of 2.


cdef struct Arm:
    double events, others, total


cdef inline Arm arm(double events, double others) noexcept nogil:
    return Arm(events, others, events + others)


cdef inline Arm flipped(Arm a) noexcept nogil:
    return Arm(a.others, a.events, a.total)


cdef inline double cross(Arm a, Arm b) noexcept nogil:
    """ad - bc, rounded once."""
    cdef uint64_t ad = <uint64_t>a.events * <uint64_t>b.others, bc = <uint64_t>a.others * <uint64_t>b.events
    return <double>(ad - bc) if ad >= bc else -<double>(bc - ad)


cdef inline double lowered(Arm a, double multiplier, double* slope) noexcept nogil:
    """The multiplier times the fall in the arm's risk, which solves events - total p = multiplier p (1 - p)."""
    cdef double spare = a.total - multiplier, q = a.others / a.total
    cdef double root = sqrt(spare * spare + 4 * multiplier * a.others), linear = spare + 2 * multiplier * q
    cdef double fall
    if linear > 0:
        fall = 2 * multiplier * q * a.events / (a.total * (root + linear))
    else:
        fall = (root - linear) / (2 * multiplier)
    if root > 0:
        slope[0] += fall + 2 * multiplier * a.events * (q + fall) / ((a.total + multiplier + root) * root)
    else:  # The corner at which a risk of 1 starts to fall.
        slope[0] += 1
    return multiplier * fall


cdef double difference_multiplier(Arm a, Arm b, double statistic, double gap, double most) noexcept nogil:
    """Where lowering the difference gives this Pearson's statistic, or lowers it by this gap; the other is 0."""
    cdef double variance = a.events * a.others / a.total**3 + b.events * b.others / b.total**3
    cdef double multiplier = most, target, excess, slope, step
    cdef int k
    if variance > 0:
        multiplier = min(most, sqrt(statistic / variance) + gap / variance)
    for k in range(MAX_STEPS):
        target, slope = statistic + gap * multiplier, -gap
        excess = lowered(a, multiplier, &slope)
        excess += lowered(flipped(b), multiplier, &slope) - target
        if fabs(excess) <= RESIDUAL * target or (slope <= 0 and k > 0):
            break
        step = excess / slope if slope > 0 else -INFINITY
        if fabs(step) <= LAST_STEP * multiplier:
            break
        multiplier = min(most, max(multiplier - step, multiplier / 1024))  # A longer step would cancel its digits.
    return multiplier


cdef double difference_low(Arm a, Arm b, double statistic) noexcept nogil:
    cdef double estimate = cross(a, b) / (a.total * b.total), room = a.events / a.total + b.others / b.total
    if statistic == 0 or room == 0:
        return estimate
    cdef double most = (statistic + a.events + b.others) / room
    return max(estimate - statistic / difference_multiplier(a, b, statistic, 0, most), -1.0)


cdef double difference_score(Arm a, Arm b, double null) noexcept nogil:
    cdef double gap = cross(a, b) / (a.total * b.total) - null
    if gap < 0:
        return -difference_score(b, a, -null)
    if gap == 0 or null == 0:
        return ratio_score(a, b, 1) if gap else 0
    return sqrt(gap * difference_multiplier(a, b, 0, gap, (a.events + b.others) / (1 + null)))


cdef double ratio_low(Arm a, Arm b, double statistic) noexcept nogil:
    """The restricted risks are (events - multiplier) / (total - multiplier), and alike with plus for the reference."""
    cdef double qa = a.others / a.total, qb = b.others / b.total, own, other, slope, step, risk
    cdef int _
    if a.events == 0:
        return 0
    if statistic == 0:
        return a.events * b.total / (b.events * a.total) if b.events else INFINITY
    # Start where one arm alone first gives the statistic.
    cdef double multiplier = 2 * a.events / (1 + sqrt(1 + 4 * qa * a.events / statistic))
    if qb > 0:
        multiplier = min(multiplier, statistic * (1 + sqrt(1 + 4 * qb * b.events / statistic)) / (2 * qb))
    if qa > 0:
        for _ in range(MAX_STEPS):
            own, other = multiplier / (a.events - multiplier), multiplier / (b.events + multiplier)
            slope = qa * own * (2 + own) + qb * other * (2 - other)
            step = (multiplier * (qa * own + qb * other) - statistic) / slope
            multiplier -= step
            if step <= RESIDUAL * multiplier:
                break
        risk = (a.events - multiplier) / (a.total - multiplier)
    elif multiplier < a.events:
        risk = 1
    else:  # A risk of 1 falls only now, by what the reference leaves of the statistic.
        risk = a.total / (a.total + statistic - qb * multiplier * multiplier / (b.events + multiplier))
    return risk * (b.total + multiplier) / (b.events + multiplier)


cdef double ratio_score(Arm a, Arm b, double null) noexcept nogil:
    cdef double excess = null - 1, events = a.events + b.events, gap, multiplier
    if null > 0.5:
        gap = cross(a, b) - excess * b.events * a.total
    else:
        gap = a.events * b.total - null * b.events * a.total
    if gap == 0:
        return 0
    # The multiplier and the reference's risk solve quadratics with one discriminant.
    cdef double root = hypot(null * a.others - b.others + excess * events, 2 * sqrt(null * a.others * b.others))
    cdef double linear = b.others + null * a.others + excess * (a.events - b.events)
    multiplier = 2 * gap / (linear + root) if linear > 0 else (linear - root) / (2 * excess)
    cdef double risk = 2 * null * events / (null * (a.total + b.events) + b.total + a.events + root)
    return copysign(sqrt(fabs(gap / (a.total * b.total) * multiplier / risk)), gap)


def scores(const uint32_t[:, :, ::1] counts, bint ratio, double null):
    """Each table's estimate and z. Both are NaN where the table says nothing of the effect."""
    result = np.empty((2, counts.shape[0]))
    cdef double[:, ::1] out = result
    cdef Py_ssize_t i
    cdef Arm a, b
    with nogil:
        for i in range(counts.shape[0]):
            a, b = arm(counts[i, 0, 0], counts[i, 0, 1]), arm(counts[i, 1, 0], counts[i, 1, 1])
            if a.total == 0 or b.total == 0 or (ratio and a.events + b.events == 0):
                out[0, i] = out[1, i] = NAN
                continue
            out[0, i] = ratio_low(a, b, 0) if ratio else difference_low(a, b, 0)
            out[1, i] = ratio_score(a, b, null) if ratio else difference_score(a, b, null)
            out[1, i] *= sqrt(1 - 1 / (a.total + b.total))
    return result


def limits(const uint32_t[:, :, ::1] counts, bint ratio, bint upper, double z):
    """Each table's lower or upper limit, at which the score is z."""
    result = np.empty(counts.shape[0])
    cdef double[::1] out = result
    cdef bint above = z < 0
    cdef double statistic, low
    cdef Py_ssize_t i
    cdef Arm a, b
    with nogil:
        for i in range(counts.shape[0]):
            a, b = arm(counts[i, 0, 0], counts[i, 0, 1]), arm(counts[i, 1, 0], counts[i, 1, 1])
            if a.total == 0 or b.total == 0 or (ratio and a.events + b.events == 0) or fabs(z) == INFINITY:
                out[i] = (INFINITY if upper else 0) if ratio else (1 if upper else -1)
                continue
            statistic = z * z / (1 - 1 / (a.total + b.total))
            if above:
                a, b = b, a
            low = ratio_low(a, b, statistic) if ratio else difference_low(a, b, statistic)
            out[i] = (1 / low if ratio else -low) if above else low
    return result
