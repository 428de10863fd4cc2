"""The global maximum of a likelihood with a log-determinant penalty.

The determinant is a sum over sets of rows, each term log-concave, so maxima differ in which rows carry the
leverage. Only loose rows, whose linear predictors are poorly determined, can matter. From each maximum the search
climbs again after three kinds of move: pulling an outlying row in to a probability of a half, pushing a
high-leverage row out, and following the unpenalized likelihood. It also walks along the profiles of the loosest
rows, since a few carriers of unequal risk or dose each make a hill there, however far off.
"""

cimport cython
from libc.math cimport INFINITY, NAN, copysign, fabs, isnan, log, sqrt

from rarefit._kernels.core.algebra cimport add_gram, add_row_forms, add_scaled, argmax, cholesky, combine, dot
from rarefit._kernels.core.arrays cimport copy, fill, padded
from rarefit._kernels.core.likelihood cimport Leverage
from rarefit._kernels.solve.newton cimport Accuracy, Climb, Goal, goal_of
from rarefit._kernels.solve.search cimport Lead, Maximum, Search
from rarefit._kernels.solve.walk cimport Station, Walk

cdef enum:
    MOST_MOVES = 48
    MOST_WALKS = 3

cdef struct Round:
    double push, free  # Lengths of the two outward moves, in standard errors.
    double alike  # Moves closer than this share of their squared length count as one.
    double share  # See Goal.

cdef double LOOSE = 2  # With smaller variances, the penalty cannot bend the likelihood the wrong way.
# The rest were set for the least work that matched many random starts on hard simulated data (bench/searches.py).
cdef double VERY_LOOSE = 40  # Reported fits then get every round, as they do with at most FEW_ROWS rows.
cdef int FEW_ROWS = 50
cdef Round[3] ROUNDS = [
    Round(push=1.7, free=15, alike=0.6, share=0.25),
    Round(push=4.8, free=40, alike=0.02, share=0.05),
    Round(push=2.7, free=5, alike=0.1, share=0.1),
]
cdef double WORK = 3e7  # Moves times the cost of an evaluation, in multiplications.
cdef double SHARED_HAT = 0.05  # A zero cell has a variance of about 2, harmless while its rows' hat values are less.
cdef double PUSHED_HAT = 0.2  # Rows with less leverage have too little to give up.
cdef double PULL_COST = 40  # The quadratic model can overstate the cost of a long move this many times over.
cdef double SMALL_SCORE = 0.4  # With a smaller score statistic, the unpenalized maximum is on the same hill.
cdef double ONE_HILL = 3.5  # Carriers of equal dose make two hills only if their log odds are about 4 apart.
cdef double FIRST_STRIDE = 1.5  # Of a walk, in log odds.
cdef int MOST_STATIONS = 33  # They reach 10,000 log odds.
cdef double RATIO = 1.25  # Of strides. The further off a hill is, the smaller its dose and the wider it is.
cdef double DEEPEST_VALLEY = 9  # Doses 200 times apart leave about this between their hills.
cdef double SAME_WALK = 0.5  # Rows with a higher squared correlation share a walk.
cdef double NOISE = 0.02  # The decrement left at a station of a walk.
cdef double TIE = 1e-8


@cython.final
cdef class Multistart(Search):
    """Goes on from the maximum that an ``inner`` search finds."""

    cdef Search inner
    cdef Walk walk
    cdef Leverage rows
    cdef Py_ssize_t n_moves, most_moves, n_walks
    cdef double* covariance
    cdef double* variance
    cdef double* promise
    cdef Py_ssize_t* candidates
    cdef double* shift
    cdef double* gram
    cdef double* moves
    cdef double lengths[MOST_MOVES]
    cdef double* directions
    cdef double* paths
    cdef double units[MOST_WALKS]
    cdef double* probe
    cdef double* base

    def __init__(self, Search inner):
        cdef Py_ssize_t n = inner.size
        self.inner, self.solver, self.maxima, self.size = inner, inner.solver, inner.maxima, n
        self.walk = Walk(self.solver)
        self.solver.likelihood.leverage(&self.rows)
        self.most_moves = max(5, min(<Py_ssize_t>MOST_MOVES, <Py_ssize_t>(WORK / ((self.rows.stride + 1) * n * n))))
        self.covariance = self.zeros(n * (n + 2 + 2 * MOST_WALKS + self.most_moves))
        self.probe = self.covariance + n * n
        self.base, self.directions = self.probe + n, self.probe + 2 * n
        self.paths = self.directions + MOST_WALKS * n
        self.moves = self.paths + MOST_WALKS * n
        self.variance = self.zeros(3 * self.rows.stride + n * n)
        self.promise, self.shift = self.variance + self.rows.stride, self.variance + 2 * self.rows.stride
        self.gram = self.shift + self.rows.stride
        self.candidates = <Py_ssize_t*>self.take(self.rows.count, sizeof(Py_ssize_t))

    cdef double find_variances(self) noexcept nogil:
        """Each row's variance under the restrictions, at the last evaluation. Returns the largest, if it is loose."""
        cdef Py_ssize_t i, n = self.size
        cdef Leverage* rows = &self.rows
        cdef double loosest = 0, hat = 0
        self.solver.likelihood.leverage(rows)
        if rows.scale * rows.largest_variance < LOOSE / 2:
            return 0
        self.solver.refactor()
        fill(self.covariance, n * n, 0)
        for i in range(n):
            self.covariance[i * n + i] = 1
            self.solver.solve_free(self.covariance + i * n)
        fill(self.variance, padded(rows.count), 0)
        add_row_forms(rows.x, rows.stride, rows.width, padded(rows.count), self.covariance, n, self.variance)
        for i in range(rows.count):
            loosest = max(loosest, rows.scale * self.variance[i])
            hat = max(hat, rows.eta_variance[i] * rows.weight[i])
        return loosest if loosest > (LOOSE if hat > SHARED_HAT else 1.5 * LOOSE) else 0

    cdef void add_move(self, const double* pull, Py_ssize_t stride, double factor, double length,
                       double alike) noexcept nogil:
        """Plan the move ``factor covariance @ pull``, whose squared length is given, unless it is like another."""
        cdef Py_ssize_t i, c, n = self.size
        cdef double* move = self.moves + self.n_moves * n
        cdef double overlap
        for i in range(self.n_moves):
            overlap = 0
            for c in range(self.rows.width):
                overlap += factor * pull[c * stride] * self.moves[i * n + c]
            if length + self.lengths[i] - 2 * overlap < alike * max(length, self.lengths[i]):
                return
        fill(move, n, 0)
        for c in range(self.rows.width):
            add_scaled(factor * pull[c * stride], self.covariance + c * n, n, move)
        self.lengths[self.n_moves] = length
        self.n_moves += 1

    cdef void add_row_moves(self, bint pulling, Py_ssize_t most, Round effort) noexcept nogil:
        """Plan the moves of the most promising rows."""
        cdef Leverage* rows = &self.rows
        cdef Py_ssize_t i, best, count = 0
        cdef double variance, shift
        for i in range(rows.count):  # Few have any promise, so those move to the front.
            self.promise[count], self.candidates[count] = self.promise[i], i
            count += self.promise[i] > 0
        for _ in range(8 * most):  # Most are like one already planned.
            i = argmax(self.promise, count)
            if self.n_moves == most or not self.promise[i] > 0:
                return
            best = self.candidates[i]
            self.promise[i], variance, shift = 0, self.variance[best], -rows.eta[best]
            if not pulling:  # Without the row itself, its variance is larger by 1 / (1 - hat).
                shift = copysign(effort.push, rows.eta[best])
                shift *= sqrt(variance / (1 - rows.eta_variance[best] * rows.weight[best]))
            self.add_move(rows.x + best, rows.stride, shift / variance, shift * shift / variance, effort.alike)

    cdef void plan_moves(self, double room, Round effort) noexcept nogil:
        """``room`` is how much lower than this one a maximum may be and still matter."""
        cdef Leverage* rows = &self.rows
        cdef Py_ssize_t i
        cdef double variance, hat, gain, length = 0
        for i in range(rows.count):
            variance, hat, self.promise[i] = rows.scale * self.variance[i], rows.eta_variance[i] * rows.weight[i], 0
            if variance > LOOSE and PUSHED_HAT < hat < 0.9999:
                self.promise[i] = hat * variance / (1 - hat) - 1
        self.add_row_moves(False, self.most_moves // 2, effort)
        for i in range(rows.count):
            self.promise[i] = 0
            if rows.scale * self.variance[i] > LOOSE and fabs(rows.eta[i]) > 1:
                gain = room + 0.5 + 0.5 * rows.scale * log(1 + 0.25 * rows.eta_variance[i])
                self.promise[i] = PULL_COST * gain - rows.eta[i] * rows.eta[i] / self.variance[i]
        self.add_row_moves(True, self.most_moves - 1, effort)
        for i in range(rows.width):
            length += rows.score[i] * dot(self.covariance + i * self.size, rows.score, rows.width)
        if length > SMALL_SCORE:
            self.add_move(rows.score, 1, effort.free / sqrt(length), effort.free * effort.free, effort.alike)

    cdef void plan_walks(self) noexcept nogil:
        """Choose the loosest rows that are not alike. ``units`` turn a row's log odds into its direction's."""
        cdef Leverage* rows = &self.rows
        cdef Py_ssize_t i, c, n = self.size
        cdef double* direction
        cdef double* path
        cdef double variance, length
        copy(self.variance, rows.count, self.promise)
        for _ in range(MOST_WALKS):
            i = argmax(self.promise, rows.count)
            variance = self.promise[i]
            if not rows.scale * variance > LOOSE:
                return
            direction, path = self.directions + self.n_walks * n, self.paths + self.n_walks * n
            for c in range(n):
                direction[c] = rows.x[c * rows.stride + i] if c < rows.width else 0
            self.solver.remove_restricted(direction)
            length = sqrt(dot(direction, direction, n))
            for c in range(n):
                path[c] = dot(self.covariance + c * n, direction, n) * length / variance
            for c in range(n):
                direction[c] /= length
            combine(rows.x, rows.stride, rows.width, padded(rows.count), path, NULL, self.shift)
            for i in range(rows.count):
                self.shift[i] /= length
                if self.shift[i] * self.shift[i] * variance > SAME_WALK * self.promise[i]:
                    self.promise[i] = 0
            self.units[self.n_walks] = 1 / length
            self.n_walks += self.may_hide_hills()

    cdef bint may_hide_hills(self) noexcept nogil:
        """Whether few rows ``shift``, unless those are alike in dose and risk and alone inform some direction."""
        cdef Py_ssize_t i, n_moved = 0, p = self.rows.width
        cdef double lowest = INFINITY, highest = -INFINITY
        for i in range(self.rows.count):
            if self.shift[i] > 0.5:
                lowest, highest = min(lowest, self.rows.eta[i]), max(highest, self.rows.eta[i])
            n_moved += fabs(self.shift[i]) > 0.3
            self.shift[i] = self.shift[i] <= 0.5
        if n_moved > self.rows.count // 4 or highest - lowest > ONE_HILL:
            return n_moved <= self.rows.count // 4
        fill(self.gram, p * p, 0)
        add_gram(self.rows.x, self.rows.stride, p, padded(self.rows.count), self.shift, self.gram, p)
        return cholesky(self.gram, p, 1e-300, 0) > 1e-12 * self.rows.count

    cdef Maximum consider(self, double* theta, Maximum best, double share) noexcept nogil:
        """Climb from ``probe``, and keep the better maximum.

        Maxima can tie exactly, as with one case and one control carrier. The one with lower log odds then wins.
        """
        cdef Py_ssize_t i, c
        cdef double rise = 0
        cdef Climb found = self.solver.climb(
            self.probe, Goal(self.solver.accuracy, -INFINITY, 0, 0, self.maxima.rows, self.maxima.count, share))
        best.linear |= found.linear
        if not (self.maxima.record(self.probe, found.value) and found.value > best.value - TIE):
            return best
        for c in range(self.rows.width if found.value < best.value + TIE else 0):
            for i in range(self.rows.count):
                rise += (self.probe[c] - theta[c]) * self.rows.x[c * self.rows.stride + i]
        if rise <= 0:
            best.value = found.value
            copy(self.probe, self.size, theta)
        return best

    cdef Maximum survey(self, Py_ssize_t k, int side, double height, double* theta, Maximum best) noexcept nogil:
        """Take walk k from ``base`` towards one side. It fails if the likelihood becomes unreliable first."""
        cdef Goal goal = goal_of(Accuracy(NOISE / 10, NOISE, 5 * NOISE))
        cdef const double* direction = self.directions + k * self.size
        cdef double reach = side * self.units[k] * FIRST_STRIDE / (RATIO - 1)
        cdef double pole = dot(direction, self.base, self.size) - reach
        cdef Station station, before
        self.walk.begin(direction, pole, self.base, self.paths + k * self.size, height, 0)
        for _ in range(MOST_STATIONS):
            goal.floor, reach = best.value - self.margin - DEEPEST_VALLEY * self.rows.scale, reach * RATIO
            before = self.walk.last
            copy(self.walk.theta, self.size, self.probe)
            station = self.walk.advance(pole + reach, goal, NOISE)
            if not self.solver.likelihood.reliable(self.walk.theta):
                return Maximum(NAN, False)
            if not station.value > goal.floor:
                break
            if station.past_hill:
                # From far down its other side, a climb can step right over the hill.
                if not (before.slope > 0 and before.value > station.value):
                    copy(self.walk.theta, self.size, self.probe)
                best = self.consider(theta, best, 0)
        return best

    cdef Maximum explore(self, double* theta, Maximum best) noexcept nogil:
        """Improve on a recorded maximum, which is also the last evaluation."""
        cdef Py_ssize_t k, n = self.size, index = 0
        cdef double height = best.value, loosest = 0, variance
        cdef int done = 0
        cdef bint current = True
        copy(theta, n, self.base)
        while not isnan(best.value):
            if height > best.value - self.margin - 1:
                if not current:
                    self.solver.evaluate(self.base, self.solver.accuracy.value, True)
                variance, current, self.n_moves, self.n_walks = self.find_variances(), False, 0, 0
                if variance:
                    loosest = max(loosest, variance)
                    self.plan_moves(max(self.margin + height - best.value, 0.0), ROUNDS[done])
                    if done == 0 and height == best.value:
                        self.plan_walks()
                for k in range(2 * self.n_walks):
                    best = self.survey(k // 2, 1 if k & 1 else -1, height, theta, best)
                for k in range(self.n_moves):
                    copy(self.base, n, self.probe)
                    add_scaled(1, self.moves + k * n, n, self.probe)
                    best = self.consider(theta, best, ROUNDS[done].share)
            index += 1
            if index >= self.maxima.count:
                done, index = done + 1, 0
                if done == 3 or not (self.solver.thorough and loosest > VERY_LOOSE * (self.rows.count > FEW_ROWS)):
                    break
            copy(self.maxima.rows + index * (n + 1), n, self.base)
            height = self.maxima.rows[index * (n + 1) + n]
        return best

    cdef Maximum maximize(self, double* theta, const Lead* given, Lead* wanted) noexcept nogil:
        cdef Maximum first = self.inner.maximize(theta, given, wanted)
        if isnan(first.value):  # The start was so far out that the determinant vanished.
            fill(theta, self.rows.width, 0)
            first = self.inner.maximize(theta, NULL, wanted)
        if isnan(first.value):
            return first
        self.inner.revisit(theta)
        cdef Maximum best = self.explore(theta, first)
        if wanted and best.value != first.value:
            wanted.decrement = INFINITY
        return Maximum(NAN, False) if self.solver.signal.stop else best

    cdef void revisit(self, const double* theta) noexcept nogil:
        self.solver.evaluate(theta, self.solver.accuracy.value, True)

    cdef bint runs_off(self, const double* theta) noexcept nogil:
        return self.inner.runs_off(theta)

    cdef bint may_hide_maxima(self) noexcept nogil:
        return self.inner.may_hide_maxima() or self.find_variances() > 0
