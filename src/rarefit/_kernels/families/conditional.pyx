"""The logistic likelihood given the number of cases in each set.

A set with one case is a multinomial draw. With more, the log odds are shifted until the expected total is the observed
one, whose probability is then a short Fourier sum. Each of its nodes makes the rows independent, with complex chances,
so the conditional moments are those of a mixture. The cost does not depend on the number of cases or trials.

Sets of like length lie side by side in the lanes of a register, and a place there is a slot. A set with more cases than
controls is mirrored: its predictors change sign, and its controls are counted as cases.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, NAN, acos, cos, floor, fmod, lgamma, log, sin, sqrt

from rarefit._kernels.core.algebra cimport add_gram, add_products, combine
from rarefit._kernels.core.arrays cimport BLOCK, doubles, fill, indices, new_doubles, new_indices, padded
from rarefit._kernels.core.lanes cimport (
    LANES, largest, load, splat, store, total, vexp, vlog, vlog1p, vmax, vmin, where_less,
)
from rarefit._kernels.core.streams cimport binomial, uniform

cnp.import_array()

cdef enum:
    LONGEST_KEY = 96  # Outcomes on more rows almost never recur.
    NEWTON_TILTS = 6  # After these, every other step bisects.
    MOST_TILTS = 200

# By Bennett's inequality, a total this many standard deviations and counts from its mean has a chance below 1e-16.
cdef double PERIOD_SDS = 8.7, PERIOD_COUNTS = 12
cdef double NEGLIGIBLE_LOG = 42  # Of a node's weight.
cdef double CENTRAL = 0.1  # In standard deviations, how near the observed total the expected one must be.
cdef double ROUNDER = 6755399441055744.0  # Adding this leaves no fraction.


cdef inline Complex pair(vec re, vec im) noexcept nogil:
    cdef Complex z
    z.re, z.im = re, im
    return z


cdef inline Complex times(Complex a, Complex b) noexcept nogil:
    return pair(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


cdef inline Complex plus(Complex a, vec factor, Complex b) noexcept nogil:
    return pair(a.re + factor * b.re, a.im + factor * b.im)


cdef inline vec real_product(Complex a, Complex b) noexcept nogil:
    return a.re * b.re - a.im * b.im


cdef inline Complex compound(Complex a, Complex b) noexcept nogil:
    """(1 + a) (1 + b) - 1, which keeps the digits of small numbers."""
    return plus(plus(times(a, b), splat(1), a), splat(1), b)


cdef inline Complex power(Complex base, vec exponent, int bits) noexcept nogil:
    """(1 + base)^exponent - 1, by squaring."""
    cdef Complex result = pair(splat(0), splat(0))
    cdef vec half
    if bits == 1:
        return pair(exponent * base.re, exponent * base.im)
    for _ in range(bits):
        half = (exponent * 0.5 - 0.25 + ROUNDER) - ROUNDER
        result = compound(result, pair((exponent - 2.0 * half) * base.re, (exponent - 2.0 * half) * base.im))
        base, exponent = compound(base, base), half
    return result


cdef inline vec side(vec log_odds) noexcept nogil:
    """1 where an event is the rarer outcome, else -1. Counting the rarer one, nothing cancels under separation."""
    return where_less(splat(0), log_odds, splat(-1), splat(1))


cdef inline Complex turned(vec chance, vec sign, Complex turn) noexcept nogil:
    """The chance of the rarer outcome once the odds of an event are multiplied by 1 + turn."""
    cdef Complex below = pair(1.0 + chance * turn.re, -chance * sign * turn.im)
    cdef vec scale = chance / (below.re * below.re + below.im * below.im)
    return times(pair(scale * (1.0 + turn.re), scale * sign * turn.im), below)


cdef inline Complex spread(Complex chance) noexcept nogil:
    return times(chance, pair(1.0 - chance.re, -chance.im))


cdef inline double log_binomial(double events, double trials, double log_odds) noexcept nogil:
    """Up to a constant."""
    return events * log_odds - lgamma(events + 1) - lgamma(trials - events + 1)


@cython.final
cdef class Conditional(Family):
    """The design's clusters are the sets, and ``outcome`` fixes their totals, which are equal within a pattern.

    The likelihood of an outcome with other totals is NaN.
    """

    def __init__(self, design, cnp.ndarray outcome):
        self.bind(design, 0)
        self.outcome_size, self.key_size = self.n_cells, self.n_rows if self.n_rows <= LONGEST_KEY else 0
        self.cases, self.sizes = self.zeros(self.n_patterns), self.zeros(self.n_patterns)
        self.first_slot = <Py_ssize_t*>self.take(self.n_patterns, sizeof(Py_ssize_t))
        if outcome.shape[0] != self.n_cells:
            raise ValueError("The outcome does not match the design.")
        ranks = new_indices(self.n_patterns)
        cdef Py_ssize_t* rank = indices(ranks)
        cdef const double* y = doubles(outcome)
        cdef Py_ssize_t pattern, i, length, n_single = 0, n_sets = 0
        cdef double fewer, most = 1
        for pattern in range(self.n_patterns):
            length = self.pattern_start[pattern + 1] - self.pattern_start[pattern]
            for i in range(length):
                self.cases[pattern] += y[i]
                self.sizes[pattern] += self.trials[self.pattern_start[pattern] + i]
            y += length * self.pattern_copies[pattern]
            fewer = min(self.cases[pattern], self.sizes[pattern] - self.cases[pattern])
            rank[pattern] = length + self.n_rows * (0 if fewer == 1 else 1 if fewer else 2)
            n_single, n_sets, most = n_single + (fewer == 1), n_sets + (fewer > 0), max(most, self.sizes[pattern])
            self.first_slot[pattern] = -1
            if self.sizes[pattern] * self.pattern_copies[pattern] > 2e9:
                self.key_size = 0
        self.allowance = log(most)
        order = ranks.argsort(kind="stable")
        self.arrange(indices(order), n_single, n_sets)

    cdef int arrange(self, const Py_ssize_t* order, Py_ssize_t n_single, Py_ssize_t n_sets) except -1:
        """Lay out the informative sets, which come in order of length, first those with one case."""
        cdef Py_ssize_t b, lane, last, first = 0, end = 0, p = self.size
        cdef Batch* batch
        self.batches = <Batch*>self.take(n_sets // LANES + 2, sizeof(Batch))
        while first < n_sets:
            batch = self.batches + self.n_batches
            batch.single, batch.first = first < n_single, end
            first = min(first + LANES, n_single if batch.single else n_sets)
            end += self.pattern_start[order[first - 1] + 1] - self.pattern_start[order[first - 1]]
            batch.end = end
            self.n_batches += 1
        self.n_slots = padded(end * LANES) | BLOCK
        end = self.n_slots // LANES
        self.columns = <vec*>self.zeros((2 * p + 7) * self.n_slots)
        self.centred, self.counts = self.columns + p * end, self.columns + 2 * p * end
        self.events, self.log_odds, self.chance = self.counts + end, self.counts + 2 * end, self.counts + 3 * end
        self.variance, self.residual = self.counts + 4 * end, self.counts + 5 * end
        self.offsets = self.counts + 6 * end if self.offset else NULL
        self.between = <vec*>self.zeros(p * p * LANES)
        self.means = <Complex*>self.take((MOST_NODES + 1) * p, sizeof(Complex))
        self.work = self.means + MOST_NODES * p
        first = 0
        for b in range(self.n_batches):
            last = min(first + LANES, n_single if self.batches[b].single else n_sets) - 1
            for lane in range(LANES):
                self.gather(self.batches + b, lane, order[min(first + lane, last)], first + lane > last)
            first = last + 1
        return 0

    cdef void gather(self, Batch* batch, Py_ssize_t lane, Py_ssize_t pattern, bint spare) noexcept nogil:
        """A spare lane repeats a set with no copies, and a spare slot repeats a row with no trials."""
        cdef Py_ssize_t i, c, row, slot, start = self.pattern_start[pattern], end = self.pattern_start[pattern + 1]
        cdef double cases = self.cases[pattern], size = self.sizes[pattern], sign = -1 if 2 * cases > size else 1
        (<double*>&batch.cases)[lane], (<double*>&batch.size)[lane] = min(cases, size - cases), size
        if not spare:
            (<double*>&batch.copies)[lane] = self.pattern_copies[pattern]
            self.first_slot[pattern] = batch.first * LANES + lane
        for i in range(batch.end - batch.first):
            row, slot = min(start + i, end - 1), (batch.first + i) * LANES + lane
            (<double*>self.counts)[slot] = self.trials[row] if start + i < end else 0
            while <long long>self.trials[row] >> batch.bits:
                batch.bits += 1
            if self.offset:
                (<double*>self.offsets)[slot] = sign * (self.offset[row] - self.offset[start])
            for c in range(self.size):
                (<double*>self.columns)[c * self.n_slots + slot] = sign * self.x[c * self.stride + row]

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef Py_ssize_t pattern, row, slot
        cdef double* events = <double*>self.events
        cdef double count
        cdef bint mirrored
        fill(events, self.n_slots, 0)
        self.foreign = False
        for pattern in range(self.n_patterns):
            mirrored = 2 * self.cases[pattern] > self.sizes[pattern]
            for _ in range(self.pattern_copies[pattern]):
                count, slot = 0, self.first_slot[pattern]
                for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                    if slot >= 0:
                        events[slot] += self.trials[row] - outcome[0] if mirrored else outcome[0]
                        slot += LANES
                    count += outcome[0]
                    outcome += 1
                self.foreign |= count != self.cases[pattern]
        return True

    cdef bint write_key(self, int* key) noexcept nogil:
        cdef Py_ssize_t pattern, i, slot
        for pattern in range(self.n_patterns):
            slot = self.first_slot[pattern]
            for i in range(self.pattern_start[pattern + 1] - self.pattern_start[pattern]):
                key[self.pattern_start[pattern] + i] = 0 if slot < 0 else <int>(<double*>self.events)[slot + i * LANES]
        return not self.foreign

    cdef bint looks_extreme(self, const double* theta, double above, double below) noexcept nogil:
        """What counts is the gap between two rows, and a large set makes a smaller one decisive."""
        return Family.looks_extreme(self, theta, (above - self.allowance) / 2, (below - self.allowance) / 2)

    cdef vec share_out(self, const Batch* batch) noexcept nogil:
        """With one case, set each row's ``chance`` of having it, and return the log-likelihood."""
        cdef Py_ssize_t i
        cdef vec top = splat(-INFINITY), whole = splat(0), value = splat(0), mean = splat(0), scale
        for i in range(batch.first, batch.end):
            top = vmax(top, self.log_odds[i])
        for i in range(batch.first, batch.end):
            self.chance[i] = self.counts[i] * vexp(self.log_odds[i] - top)
            whole += self.chance[i]
            mean += self.chance[i] * self.log_odds[i]
            value += self.events[i] * (self.log_odds[i] - top)
        scale = splat(1) / whole
        for i in range(batch.first, batch.end):
            self.chance[i] *= scale
            self.log_odds[i] -= mean * scale
        return value - batch.copies * vlog(whole)

    cdef void tilt(self, const Batch* batch) noexcept nogil:
        """Shift the log odds until the expected total is about right, and set the ``chance`` of each rarer outcome.

        Newton's method works on the log ratio of the surplus to the shortfall, which is linear under separation.
        """
        cdef Py_ssize_t i, step
        cdef vec zero = splat(0), tiny = splat(1e-200), even = vlog(batch.cases / (batch.size - batch.cases))
        cdef vec low = splat(INFINITY), high = splat(-INFINITY), shift = even
        cdef vec eta, small, rare, upper, left, surplus, shortfall, rise, fall, excess, middle
        for i in range(batch.first, batch.end):
            low = vmin(low, even - self.log_odds[i])
            high = vmax(high, even - self.log_odds[i])
            shift -= self.counts[i] * self.log_odds[i] / batch.size
        for step in range(MOST_TILTS):
            left, surplus, shortfall, rise, fall = batch.cases, tiny, tiny, tiny, tiny
            for i in range(batch.first, batch.end):
                eta = self.log_odds[i] + shift
                small = vexp(vmin(eta, -eta))
                self.chance[i] = rare = small / (1.0 + small)
                upper = where_less(zero, eta, self.counts[i], zero)
                left -= upper
                surplus += (self.counts[i] - upper) * rare
                shortfall += upper * rare
                rise += (self.counts[i] - upper) * rare * (1.0 - rare)
                fall += upper * rare * (1.0 - rare)
            surplus += vmax(-left, zero)
            shortfall += vmax(left, zero)
            excess = surplus - shortfall
            excess = excess * excess - (CENTRAL * CENTRAL) * (rise + fall) * vmin(rise + fall, splat(1))
            if not largest(excess) > 1e-200 or step == MOST_TILTS - 1:
                break
            low = where_less(surplus, shortfall, shift, low)
            high = where_less(surplus, shortfall, high, shift)
            eta = middle = 0.5 * (low + high)
            if step < NEWTON_TILTS or step & 1:
                eta = shift - (vlog(surplus) - vlog(shortfall)) / (rise / surplus + fall / shortfall)
                eta = where_less(eta, low, middle, where_less(high, eta, middle, eta))
            shift = where_less(splat(1e-200), excess, eta, shift)
        for i in range(batch.first, batch.end):
            self.log_odds[i] += shift

    cdef void weigh(self, const double* theta) noexcept nogil:
        """Set every ``chance``."""
        cdef Py_ssize_t b
        combine(<double*>self.columns, self.n_slots, self.size, self.n_slots, theta, <double*>self.offsets,
                <double*>self.log_odds)
        for b in range(self.n_batches):
            if self.batches[b].single:
                self.share_out(self.batches + b)
            else:
                self.tilt(self.batches + b)

    cdef void centre(self, const Batch* batch, const vec* weights, vec scale) noexcept nogil:
        """A set's origin makes no difference, and about this mean the information does not cancel."""
        cdef Py_ssize_t i, c, stride = self.n_slots // LANES, first = batch.first, end = batch.end
        cdef const vec* x = self.columns
        cdef vec* out = self.centred
        cdef vec mean
        for c in range(self.size):
            mean = splat(0)
            for i in range(first, end):
                mean += weights[i] * x[c * stride + i]
            mean *= scale
            for i in range(first, end):
                out[c * stride + i] = x[c * stride + i] - mean

    cdef vec place_nodes(self, const Batch* batch, vec variance, vec cases) noexcept nogil:
        """Set ``turns``, exp(i angle) - 1, and ``weights``; return the chance of the total.

        ``cases`` are those left once every row has its likelier outcome. A node stands for its conjugate too.
        An odd period keeps them off -1, where a factor could vanish.
        """
        cdef Py_ssize_t i, k, lane
        cdef double lanes[7][8]
        cdef double period, angle, count
        cdef Complex step, rotation, product, factor, turn = pair(splat(0), splat(0)), phase = pair(splat(1), splat(0))
        cdef vec chance = splat(0), scale
        store(lanes[0], variance)
        store(lanes[1], cases)
        store(lanes[2], batch.size - batch.cases)
        self.n_nodes = 1
        for lane in range(LANES):
            count = floor(min(PERIOD_SDS * sqrt(lanes[0][lane]) + PERIOD_COUNTS, lanes[2][lane]) / 2 + 0.5)
            period = 2 * count + 1
            angle = 2 * M_PI / period
            if 2 * lanes[0][lane] > NEGLIGIBLE_LOG:
                count = min(count, floor(acos(1 - NEGLIGIBLE_LOG / lanes[0][lane]) / angle))
            if count >= self.n_nodes:
                self.n_nodes = <Py_ssize_t>min(count + 1, <double>MOST_NODES)
            lanes[0][lane], lanes[2][lane] = period, count
            lanes[3][lane], lanes[4][lane] = -2 * sin(angle / 2) * sin(angle / 2), sin(angle)
            angle *= -fmod(lanes[1][lane], period)
            lanes[5][lane], lanes[6][lane] = cos(angle), sin(angle)
        step, rotation = pair(load(lanes[3]), load(lanes[4])), pair(load(lanes[5]), load(lanes[6]))
        for k in range(self.n_nodes):
            scale = where_less(load(lanes[2]), splat(k), splat(0), splat(2 if k else 1))
            product = pair(scale * phase.re, scale * phase.im)
            for i in range(batch.first, batch.end if k else 0):
                factor = pair(self.chance[i] * turn.re, self.chance[i] * side(self.log_odds[i]) * turn.im)
                factor = power(factor, self.counts[i], batch.bits)
                product = times(product, pair(1.0 + factor.re, factor.im))
            self.turns[k], self.weights[k] = turn, product
            chance += product.re
            turn, phase = compound(turn, step), times(phase, rotation)
        for k in range(self.n_nodes):
            self.weights[k] = pair(self.weights[k].re / chance, self.weights[k].im / chance)
        return chance / load(lanes[0])

    cdef vec mix(self, const Batch* batch) noexcept nogil:
        """After ``tilt``, set the residuals, the variances within nodes and the nodes' centred ``means`` of X'y.

        Return the log-likelihood.
        """
        cdef Py_ssize_t i, k, c, p = self.size, stride = self.n_slots // LANES
        cdef vec zero = splat(0), variance = zero, value = zero, cases = batch.cases, eta, sign, rarer, mean
        cdef Complex chance, turn, weight
        cdef Complex* means
        cdef const vec* x = self.centred
        for i in range(batch.first, batch.end):
            eta = self.log_odds[i]
            self.variance[i] = self.counts[i] * self.chance[i] * (1.0 - self.chance[i])
            variance += self.variance[i]
            cases -= where_less(zero, eta, self.counts[i], zero)
            rarer = where_less(zero, eta, batch.copies * self.counts[i] - self.events[i], self.events[i])
            value += rarer * vmin(eta, -eta) + batch.copies * self.counts[i] * vlog1p(-self.chance[i])
            self.residual[i] = side(eta) * rarer
        self.centre(batch, self.variance, splat(1) / variance)
        value -= batch.copies * vlog(self.place_nodes(batch, variance, cases))
        fill(<double*>(self.variance + batch.first), (batch.end - batch.first) * LANES, 0)
        fill(<double*>self.means, 2 * self.n_nodes * p * LANES, 0)
        for k in range(self.n_nodes):
            turn, means = self.turns[k], self.means + k * p
            weight = pair(batch.copies * self.weights[k].re, batch.copies * self.weights[k].im)
            for i in range(batch.first, batch.end):
                sign = side(self.log_odds[i])
                chance = turned(self.chance[i], sign, turn)
                self.variance[i] += self.counts[i] * real_product(weight, spread(chance))
                chance = pair(sign * self.counts[i] * chance.re, sign * self.counts[i] * chance.im)
                self.residual[i] -= real_product(weight, chance)
                for c in range(p):
                    means[c] = plus(means[c], x[c * stride + i], chance)
        for c in range(p):
            mean = zero
            for k in range(self.n_nodes):
                mean += real_product(self.weights[k], self.means[k * p + c])
            for k in range(self.n_nodes):
                self.means[k * p + c].re -= mean
        return value

    cdef void add_between(self, const Batch* batch) noexcept nogil:
        cdef Py_ssize_t k, a, c, p = self.size
        cdef Complex weighted
        for k in range(self.n_nodes):
            for a in range(p):
                weighted = times(self.weights[k], self.means[k * p + a])
                for c in range(a + 1):
                    self.between[a * p + c] += batch.copies * real_product(weighted, self.means[k * p + c])

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        if self.foreign:
            return NAN
        combine(<double*>self.columns, self.n_slots, self.size, self.n_slots, theta, <double*>self.offsets,
                <double*>self.log_odds)
        return self.accumulate()

    cdef double accumulate(self) noexcept nogil:
        """Evaluate at ``log_odds``."""
        cdef Py_ssize_t b, i, p = self.size, n = self.n_slots
        cdef const Batch* batch
        cdef vec value = splat(0)
        fill(<double*>self.between, p * p * LANES, 0)
        for b in range(self.n_batches):
            batch = self.batches + b
            if batch.single:
                value += self.share_out(batch)
                self.centre(batch, self.chance, splat(1))
                for i in range(batch.first, batch.end):
                    self.variance[i] = batch.copies * self.chance[i]
                    self.residual[i] = self.events[i] - self.variance[i]
            else:
                self.tilt(batch)
                value += self.mix(batch)
                self.add_between(batch)
        for i in range(p * p):
            self.information[i] = total(self.between[i])
        fill(self.gradient, p, 0)
        add_products(<double*>self.centred, n, p, n, <double*>self.residual, self.gradient)
        add_gram(<double*>self.centred, n, p, n, <double*>self.variance, self.information, p)
        return total(value)

    cdef void find_skewness(self, const double* inverse, const vec* forms, vec* out) noexcept nogil:
        """The third cumulants of X'y at the last evaluation, with two indices summed against a symmetric matrix.

        They are the centred rows times ``out``. ``forms`` has the matrix's quadratic form in each centred row.
        """
        cdef Py_ssize_t b, i
        for b in range(self.n_batches):
            if self.batches[b].single:
                for i in range(self.batches[b].first, self.batches[b].end):
                    out[i] = self.variance[i] * forms[i]
            else:
                self.mix_skewness(self.batches + b, inverse, forms, out)

    cdef void mix_skewness(self, const Batch* batch, const double* inverse, const vec* forms, vec* out) noexcept nogil:
        """The part within nodes, and then the part that comes from their differences."""
        cdef Py_ssize_t i, k, a, c, p = self.size, stride = self.n_slots // LANES
        cdef Complex zero = pair(splat(0), splat(0)), weight, trace, chance, variance, along
        cdef Complex traces[MOST_NODES]
        cdef const Complex* means
        cdef vec sign, mean = splat(0)
        self.mix(batch)
        fill(<double*>(out + batch.first), (batch.end - batch.first) * LANES, 0)
        for k in range(self.n_nodes):
            means, trace = self.means + k * p, zero
            weight = plus(zero, batch.copies, self.weights[k])
            for a in range(p):
                self.work[a] = zero
                for c in range(p):
                    self.work[a] = plus(self.work[a], splat(inverse[a * p + c]), means[c])
                trace = plus(trace, splat(1), times(self.work[a], means[a]))
            for i in range(batch.first, batch.end):
                sign = side(self.log_odds[i])
                chance = turned(self.chance[i], sign, self.turns[k])
                variance = plus(zero, self.counts[i], spread(chance))
                trace = plus(trace, forms[i], variance)
                along = plus(zero, sign * forms[i], pair(0.5 - chance.re, -chance.im))
                for c in range(p):
                    along = plus(along, self.centred[c * stride + i], self.work[c])
                out[i] += 2.0 * real_product(times(weight, variance), along)
            traces[k] = trace
            mean += real_product(self.weights[k], trace)
        for k in range(self.n_nodes):
            weight = plus(zero, batch.copies, times(self.weights[k], pair(traces[k].re - mean, traces[k].im)))
            for i in range(batch.first, batch.end):
                sign = side(self.log_odds[i])
                out[i] += sign * self.counts[i] * real_product(weight, turned(self.chance[i], sign, self.turns[k]))

    cdef void draw_set(self, Py_ssize_t pattern, Stream* stream, double* outcome) noexcept nogil:
        """Draw rows independently until the most variable one can make up the total; accept by its chance of that."""
        cdef Py_ssize_t i, last = 0, n = self.pattern_start[pattern + 1] - self.pattern_start[pattern]
        cdef const double* trials = self.trials + self.pattern_start[pattern]
        cdef const double* chance = <double*>self.chance + self.first_slot[pattern]
        cdef const double* eta = <double*>self.log_odds + self.first_slot[pattern]
        cdef double left, cases = min(self.cases[pattern], self.sizes[pattern] - self.cases[pattern])
        if cases == 1:
            left = uniform(stream) - chance[0]
            while left >= 0 and last < n - 1:
                last += 1
                left -= chance[last * LANES]
            fill(outcome, n, 0)
            outcome[last] = 1
            return
        for i in range(n):
            last = i if trials[i] * chance[i * LANES] > trials[last] * chance[last * LANES] else last
        cdef double rarity = min(eta[last * LANES], -eta[last * LANES])
        cdef double peak = log_binomial(floor((trials[last] + 1) * chance[last * LANES]), trials[last], rarity)
        while True:
            left = cases
            for i in range(n):
                if i != last:
                    outcome[i] = binomial(stream, trials[i], chance[i * LANES])
                    outcome[i] = trials[i] - outcome[i] if eta[i * LANES] > 0 else outcome[i]
                    left -= outcome[i]
            outcome[last], left = left, trials[last] - left if eta[last * LANES] > 0 else left
            if peak != peak or 0 <= left <= trials[last] and (
                    log(uniform(stream)) < log_binomial(left, trials[last], rarity) - peak):
                return

    cdef void draw(self, const double* theta, double tau, Stream* stream, double* outcome) noexcept nogil:
        cdef Py_ssize_t pattern, i, n
        self.weigh(theta)
        for pattern in range(self.n_patterns):
            n = self.pattern_start[pattern + 1] - self.pattern_start[pattern]
            for _ in range(self.pattern_copies[pattern]):
                if self.first_slot[pattern] < 0:
                    fill(outcome, n, 0)
                else:
                    self.draw_set(pattern, stream, outcome)
                for i in range(n if 2 * self.cases[pattern] > self.sizes[pattern] else 0):
                    outcome[i] = self.trials[self.pattern_start[pattern] + i] - outcome[i]
                outcome += n

    def row_weights(self, cnp.ndarray theta):
        """For each stored row, a weight such that the information is about that of rows centred within sets."""
        if theta.shape[0] != self.size:
            raise ValueError("The parameter does not match the likelihood.")
        result = new_doubles(self.n_rows)
        cdef double* out = doubles(result)
        cdef Py_ssize_t pattern, row, slot
        cdef double chance
        cdef bint single
        self.weigh(doubles(theta))
        for pattern in range(self.n_patterns):
            slot = self.first_slot[pattern]
            single = min(self.cases[pattern], self.sizes[pattern] - self.cases[pattern]) == 1
            for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1] if slot >= 0 else 0):
                chance, slot = (<double*>self.chance)[slot], slot + LANES
                out[row] = chance if single else self.trials[row] * chance * (1 - chance)
        return result


def centre_within(cnp.ndarray columns, cnp.ndarray trials, cnp.ndarray start, cnp.ndarray kept):
    """Subtract each pattern's mean in place, and multiply by its entry of ``kept``. A constant leaves exactly 0."""
    cdef Py_ssize_t pattern, c, i, p = columns.shape[0], stride = columns.shape[1]
    cdef const Py_ssize_t* first = indices(start)
    cdef const double* weight = doubles(trials)
    cdef const double* factor = doubles(kept)
    cdef double* all_columns = doubles(columns)
    cdef double* x
    cdef double size, origin, mean
    for pattern in range(kept.shape[0]):
        size = 0
        for i in range(first[pattern], first[pattern + 1]):
            size += weight[i]
        for c in range(p):
            x = all_columns + c * stride
            origin, mean = x[first[pattern]], 0
            for i in range(first[pattern] + 1, first[pattern + 1]):
                mean += weight[i] * (x[i] - origin)
            mean = origin + mean / size
            for i in range(first[pattern], first[pattern + 1]):
                x[i] = (x[i] - mean) * factor[pattern]
