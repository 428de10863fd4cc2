"""The global maximum of a likelihood with a log-determinant penalty.

The determinant is a sum over sets of rows, each term log-concave, so maxima differ in which rows carry the
leverage. From each maximum the search climbs again after three kinds of move: pulling an outlying row in to a
probability of a half, pushing a high-leverage row out, and following the unpenalized likelihood. Only rows
whose linear predictors are poorly determined can matter. The constants were set on simulated hard data.
"""

from libc.math cimport INFINITY, NAN, copysign, fabs, isnan, log, sqrt

from rarefit._kernels.algebra cimport add_row_forms, add_scaled, dot, solve
from rarefit._kernels.arrays cimport copy, fill, padded
from rarefit._kernels.likelihood cimport Likelihood

cdef double LOOSE = 2  # With smaller variances, the penalty cannot bend the likelihood the wrong way.
cdef double VERY_LOOSE = 40
cdef int FEW = 16
cdef int LONGEST_PROBE = 80  # A longer climb is lost where the determinant is rounding error.
cdef Effort[3] ROUNDS = [
    Effort(push=1.7, free=15, alike=0.6, homing=0.25),
    Effort(push=4.8, free=40, alike=0.02, homing=0.05),
    Effort(push=2.7, free=5, alike=0.1, homing=0.1),
]


cdef class Explorer(Newton):
    """Also looks for lesser maxima within ``margin`` of the highest. On a concave likelihood it is plain Newton."""

    def __init__(self, Likelihood likelihood, bint thorough):
        Newton.__init__(self, likelihood, thorough)
        if likelihood.concave:
            return
        cdef Py_ssize_t n = self.size
        likelihood.leverage(&self.seen)
        self.most_moves = max(5, min(<Py_ssize_t>MOST_MOVES, <Py_ssize_t>(3e7 / (self.seen.stride * n * n))))
        self.covariance = self.zeros(n * (n + self.most_moves + 2))
        self.probe = self.covariance + n * n
        self.base, self.moves = self.probe + n, self.probe + 2 * n
        self.variance = self.zeros(2 * self.seen.stride)
        self.promise = self.variance + self.seen.stride

    cdef bint find_variances(self) noexcept nogil:
        """Each row's variance under the restrictions, at the last evaluation; say whether any is large."""
        cdef Py_ssize_t i, n = self.size, free = n - self.held
        cdef Leverage* rows = &self.seen
        cdef double* column
        cdef double hat = 0
        self.likelihood.leverage(rows)
        self.loosest = 0
        if rows.scale * rows.largest_variance < LOOSE / 2:
            return False
        fill(self.covariance, n * n, 0)
        for i in range(free):
            column = self.covariance + i * n
            column[i] = 1
            self.remove_restricted(column)
            solve(self.factor, n, free, column)
            self.remove_restricted(column)
        fill(self.variance, padded(rows.count), 0)
        add_row_forms(rows.x, rows.stride, rows.width, padded(rows.count), self.covariance, n, self.variance)
        for i in range(rows.count):
            self.loosest = max(self.loosest, rows.scale * self.variance[i])
            hat = max(hat, rows.eta_variance[i] * rows.weight[i])
        # A zero cell has a variance of about 2, which is harmless while many rows share its leverage.
        return self.loosest > (LOOSE if hat > 0.05 else 1.5 * LOOSE)

    cdef void add_move(self, const double* pull, Py_ssize_t stride, double factor, double length) noexcept nogil:
        """Plan the move ``factor covariance @ pull``, whose squared length is given, unless it is like another."""
        cdef Py_ssize_t i, c, n = self.size
        cdef double* move = self.moves + self.n_moves * n
        cdef double overlap
        for i in range(self.n_moves):
            overlap = 0
            for c in range(self.seen.width):
                overlap += factor * pull[c * stride] * self.moves[i * n + c]
            if length + self.lengths[i] - 2 * overlap < min(self.effort.alike * max(length, self.lengths[i]),
                                                            2.0 if self.few_loose else INFINITY):
                return
        fill(move, n, 0)
        for c in range(self.seen.width):
            add_scaled(factor * pull[c * stride], self.covariance + c * n, n, move)
        self.lengths[self.n_moves] = length
        self.n_moves += 1

    cdef void add_row_moves(self, bint pulling, Py_ssize_t most) noexcept nogil:
        """Plan the moves of the most promising rows."""
        cdef Leverage* rows = &self.seen
        cdef Py_ssize_t i, best
        cdef double variance, shift
        for _ in range(8 * most):
            best = 0
            for i in range(rows.count):
                if self.promise[i] > self.promise[best]:
                    best = i
            if self.n_moves == most or not self.promise[best] > 0:
                return
            self.promise[best], variance, shift = 0, self.variance[best], -rows.eta[best]
            if not pulling:  # Without the row itself, its variance is larger by 1 / (1 - hat).
                shift = copysign(self.effort.push, rows.eta[best])
                shift *= sqrt(variance / (1 - rows.eta_variance[best] * rows.weight[best]))
            self.add_move(rows.x + best, rows.stride, shift / variance, shift * shift / variance)

    cdef void plan_moves(self, double room) noexcept nogil:
        """``room`` is how much lower than this one a maximum may be and still matter."""
        cdef Leverage* rows = &self.seen
        cdef Py_ssize_t i, n_loose = 0
        cdef double variance, hat, gain, length = 0, lowest = INFINITY, highest = -INFINITY
        self.n_moves = 0
        if not self.find_variances():
            return
        for i in range(rows.count):
            if rows.scale * self.variance[i] > LOOSE:
                n_loose, lowest, highest = n_loose + 1, min(lowest, rows.eta[i]), max(highest, rows.eta[i])
        # Carriers whose log odds are 4 apart have hills of their own, however far off. A few can all be visited.
        self.few_loose = self.thorough and highest - lowest > 3.5 and n_loose <= min(<Py_ssize_t>FEW, rows.count // 4)
        for i in range(rows.count):
            variance, hat, self.promise[i] = rows.scale * self.variance[i], rows.eta_variance[i] * rows.weight[i], 0
            if variance > LOOSE and 0.2 < hat < 0.9999:
                self.promise[i] = hat * variance / (1 - hat) - 1
        self.add_row_moves(False, self.most_moves // 2)
        for i in range(rows.count):
            self.promise[i] = 0
            if rows.scale * self.variance[i] > LOOSE and fabs(rows.eta[i]) > 1:
                # The quadratic model can overstate the cost of a long move many times over.
                gain = room + 0.5 + 0.5 * rows.scale * log(1 + 0.25 * rows.eta_variance[i])
                self.promise[i] = 40 * gain - rows.eta[i] * rows.eta[i] / self.variance[i]
                if self.few_loose:
                    self.promise[i] = max(self.promise[i], 1 / fabs(rows.eta[i]))
        self.add_row_moves(True, self.most_moves - 1)
        for i in range(rows.width):
            length += rows.score[i] * dot(self.covariance + i * self.size, rows.score, rows.width)
        if length > 0.4:
            self.add_move(rows.score, 1, self.effort.free / sqrt(length), self.effort.free * self.effort.free)

    cdef bint homing(self, const double* theta, bint concave) noexcept nogil:
        cdef Py_ssize_t i, c, n = self.size
        cdef double distance
        if self.probing and self.evaluations > self.deadline:
            return True
        for i in range(self.n_modes if self.probing and concave else 0):
            for c in range(n):
                self.work[c] = theta[c] + self.step[c] - self.modes[i * (n + 1) + c]
            distance = 0
            for c in range(n):
                distance += self.work[c] * dot(self.likelihood.information + c * n, self.work, n)
            if fabs(distance) < min(self.effort.homing * self.decrement, 0.7):
                return True
        return False

    cdef bint beats(self, const double* theta, double value, const double* best, double best_value) noexcept nogil:
        """Maxima can tie exactly, as with one case and one control carrier. The one with lower log odds then wins."""
        cdef Py_ssize_t i, c
        cdef double rise = 0
        if not fabs(value - best_value) < 1e-8:
            return value > best_value
        self.likelihood.leverage(&self.seen)
        for c in range(self.seen.width):
            for i in range(self.seen.count):
                rise += (theta[c] - best[c]) * self.seen.x[c * self.seen.stride + i]
        return rise < 0

    cdef double explore(self, double* theta, double value) noexcept nogil:
        """Improve on a recorded maximum, which is also the last evaluation."""
        cdef Py_ssize_t k, n = self.size, mode = 0
        cdef double found, height = value, loosest = 0
        cdef bint first = True
        cdef int rounds = 1
        copy(theta, n, self.base)
        self.effort = ROUNDS[0]
        while True:
            if first or height > value - self.margin - 1:
                if not first:
                    self.revisit(self.base)
                self.plan_moves(max(self.margin + height - value, 0.0))
                loosest = max(loosest, self.loosest)
                if first:
                    self.look_ahead()
                first, self.probing = False, True
                for k in range(self.n_moves):
                    copy(self.base, n, self.probe)
                    add_scaled(1, self.moves + k * n, n, self.probe)
                    self.deadline = self.evaluations + LONGEST_PROBE
                    self.likelihood.patience += 1  # Most climbs head straight back, which needs no exact Hessian.
                    found = self.climb(self.probe, self.accuracy)
                    self.likelihood.patience -= 1
                    if self.record(self.probe, found) and self.beats(self.probe, found, theta, value):
                        value, self.ahead_decrement = found, INFINITY
                        copy(self.probe, n, theta)
                self.probing = False
            mode += 1
            if mode >= self.n_modes:
                if rounds == 3 or not self.thorough or loosest < (LOOSE if self.seen.count <= 50 else VERY_LOOSE):
                    break
                self.effort, rounds, mode = ROUNDS[rounds], rounds + 1, 0
            copy(self.modes + mode * (n + 1), n, self.base)
            height = self.modes[mode * (n + 1) + n]
        self.converged = True
        return NAN if self.signal.stop else value

    cdef double maximize(self, double* theta) noexcept nogil:
        if self.likelihood.concave:
            return Newton.maximize(self, theta)
        self.n_modes, self.drifted, self.ahead_decrement = 0, False, INFINITY
        cdef double value = self.climb(theta, self.accuracy)
        if isnan(value):  # The start was so far out that the determinant vanished.
            fill(theta, self.seen.width, 0)
            value = self.climb(theta, self.accuracy)
        self.record(theta, value)
        return value if isnan(value) else self.explore(theta, value)

    cdef bint may_hide_maxima(self) noexcept nogil:
        return not self.likelihood.concave and self.find_variances()
