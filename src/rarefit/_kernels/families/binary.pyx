"""The binomial likelihood with the logit link.

A cluster contributes exp(eta'y) times an integral that depends on y only through its
event count, so clusters with the same pattern and count are one unit. With many trials the two
factors would cancel, so a heavy cluster keeps its events inside the integral.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, NAN, lgamma
from libc.string cimport memmove

from rarefit._kernels.core.algebra cimport add_gram, add_products, combine, cross, dot
from rarefit._kernels.core.arrays cimport BLOCK, copy, doubles, fill, padded
from rarefit._kernels.core.lanes cimport (
    LANES, largest, load, splat, store, total, vec, vexp, vexpit, vlog, vlog1p, vmax, vmin, where_less,
)
from rarefit._kernels.core.likelihood cimport Cliff, Unit
from rarefit._kernels.random.quadrature cimport MAX_NODES
from rarefit._kernels.core.streams cimport Stream, binomial

cnp.import_array()

cdef enum:
    PANEL = 256  # Rows taken through every step while they are in cache.
    LONGEST_KEY = 96  # Outcomes with longer summaries almost never recur,
    SPARSE_KEY = 2  # unless they have at most two events. No full summary is this short.
    LARGEST_EXPONENT = 240  # A factor that vexp clips at exp(-300) then leaves a negligible product.
    HEAVY = 1000  # Trials in a row. With more, the rounding of 1 + odds adds up too.
    SCORED = 64  # Rows whose means are multiplied out at a time.
    MEANS = 2 * MAX_NODES  # Room for the means of some rows at every node.


cdef inline void multiply_out(const double* odds, Py_ssize_t n, const double* shift, Py_ssize_t n_nodes,
                              double* out) noexcept nogil:
    """The product over rows of 1 + odds shift, in enough independent chains to keep the multiplier busy."""
    cdef Py_ssize_t block, i, k
    cdef vec node[8]
    cdef vec even[8]
    cdef vec odd[8]
    for block in range(n_nodes // BLOCK):
        for k in range(BLOCK // LANES):
            node[k] = load(shift + block * BLOCK + k * LANES)
            even[k], odd[k] = splat(1), 1.0 + (odds[n - 1] if n & 1 else 0) * node[k]
        for i in range(n // 2):
            for k in range(BLOCK // LANES):
                even[k] = even[k] * (1.0 + odds[2 * i] * node[k])
                odd[k] = odd[k] * (1.0 + odds[2 * i + 1] * node[k])
        for k in range(BLOCK // LANES):
            store(out + block * BLOCK + k * LANES, even[k] * odd[k])


@cython.final
cdef class Binary(Family):
    """The outcome is the number of events in each cell."""

    def __init__(self, design):
        cdef Py_ssize_t pattern, row, most_units = 0
        cdef double size, all_trials = 0
        self.bind(design, 0)
        self.strip = M_PI
        self.outcome_size = self.n_cells
        self.events = self.zeros(self.stride)
        self.variance = self.zeros(self.stride)
        self.odds = self.zeros(self.stride)
        self.totals = <double*>self.trials if self.n_cells == self.n_rows else self.zeros(self.stride)
        self.sufficient, self.evaluated_at = self.zeros(self.size), self.zeros(self.size)
        if self.n_clusters > 1:
            self.shift = self.room(MAX_NODES + MEANS)
            self.held = self.shift + MEANS
            self.linear_events = self.zeros(self.stride)
            self.run, self.heavy = <unsigned char*>self.take(self.stride, 1), <unsigned char*>self.take(self.stride, 1)
            for row in range(self.n_rows - 1, -1, -1):
                self.run[row] = min(self.run[row + 1] + 1, 255) if self.trials[row + 1] == self.trials[row] else 1
        for pattern in range(self.n_patterns):
            size = 0
            for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                size += self.trials[row]
                if self.heavy and self.trials[row] > HEAVY:
                    self.heavy[self.pattern_start[pattern]] = True
                if self.totals != self.trials:
                    self.totals[row] = self.trials[row] * self.pattern_copies[pattern]
            all_trials += size * self.pattern_copies[pattern]
            most_units += <Py_ssize_t>min(size + 1, <double>self.pattern_copies[pattern])
        self.single_trials, self.linear_score = True, self.sufficient
        for row in range(self.n_rows):
            self.single_trials &= self.totals[row] == 1
            if self.trials[row] > HEAVY:
                self.linear_score = NULL
        self.key_size = self.n_rows + 2 * most_units
        if self.key_size > LONGEST_KEY or all_trials > 2e9:
            self.key_size = SPARSE_KEY

    cdef double own_events(self, const Unit* unit, Py_ssize_t row) noexcept nogil:
        """The events that a unit's integrand keeps: a heavy one's, unless the clusters that share it could differ."""
        if not self.heavy[unit.first_row]:
            return 0
        if unit.end_row - unit.first_row == 1:
            return unit.summary
        return self.events[row] if self.totals[row] == self.trials[row] else 0

    cdef void add_unit(self, Py_ssize_t first_unit, Py_ssize_t pattern, double count) noexcept nogil:
        """Keep a pattern's units sorted by count, so that equal summaries give equal bits."""
        cdef Py_ssize_t middle, low = first_unit, high = self.n_units
        while low < high:
            middle = (low + high) >> 1
            if self.units[middle].summary < count:
                low = middle + 1
            else:
                high = middle
        if low == self.n_units or self.units[low].summary != count:
            memmove(self.units + low + 1, self.units + low, (self.n_units - low) * sizeof(Unit))
            self.units[low] = Unit(self.pattern_start[pattern], self.pattern_start[pattern + 1], count, 0)
            self.n_units += 1
        self.units[low].copies += 1

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef Py_ssize_t i, pattern, row, first_unit
        cdef const Unit* unit
        cdef double count, events = 0, others = 0
        fill(self.events, self.n_rows, 0)
        self.n_units, self.evaluated_at[0] = 0, INFINITY
        for pattern in range(self.n_patterns):
            first_unit = self.n_units
            for _ in range(self.pattern_copies[pattern]):
                count = 0
                for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                    count += outcome[0]
                    others += self.trials[row] - outcome[0]
                    self.events[row] += outcome[0]
                    outcome += 1
                events += count
                self.add_unit(first_unit, pattern, count)
        if self.n_clusters > 1:
            copy(self.events, self.n_rows, self.linear_events)
            for i in range(self.n_units):
                unit = self.units + i
                for row in range(unit.first_row, unit.end_row if self.heavy[unit.first_row] else 0):
                    self.linear_events[row] -= unit.copies * self.own_events(unit, row)
            fill(self.sufficient, self.size, 0)
            self.add_row_scores(self.linear_events, self.sufficient)
        return events > 0 and others > 0

    cdef bint write_sparse_key(self, int* key) noexcept nogil:
        """The events' rows, from 1, and negative if they share a cluster."""
        cdef Py_ssize_t i, n = 0
        key[0] = key[1] = 0
        for i in range(self.n_rows):
            if n + self.events[i] > SPARSE_KEY:
                return False
            for _ in range(<int>self.events[i]):
                key[n], n = i + 1, n + 1
        for i in range(self.n_units):
            key[0] *= -1 if self.units[i].summary > 1 else 1
        return True

    cdef bint write_key(self, int* key) noexcept nogil:
        cdef Py_ssize_t i
        if self.key_size == SPARSE_KEY:
            return self.write_sparse_key(key)
        for i in range(self.key_size):
            key[i] = <int>self.events[i] if i < self.n_rows else 0
        for i in range(self.n_units):
            key[self.n_rows + 2 * i] = <int>self.units[i].summary
            key[self.n_rows + 2 * i + 1] = <int>self.units[i].copies
        return True

    cdef void levels_at(self, const double* cuts, const double* passed, Py_ssize_t n, double* logs,
                        double* scores) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef vec cut, past
        for k in range(n // LANES):
            i = k * LANES
            cut, past = load(cuts + i), load(passed + i)
            store(logs + i, vmin(cut, splat(0)) - vlog1p(vexp(vmin(cut, -cut))))
            store(logs + n + i, vmin(-past, splat(0)) - vlog1p(vexp(vmin(past, -past))))
            if scores:
                store(scores + i, vexpit(-cut))
                store(scores + n + i, -vexpit(past))

    cdef void draw(self, const double* theta, double tau, Stream* stream, double* outcome) noexcept nogil:
        cdef Py_ssize_t i, pattern, row, cell = 0
        cdef double* risk = self.cell_eta
        self.draw_predictors(theta, tau, stream)
        for i in range(padded(self.n_cells) // LANES):
            store(risk + i * LANES, vexpit(load(risk + i * LANES)))
        for pattern in range(self.n_patterns):
            for _ in range(self.pattern_copies[pattern]):
                for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                    outcome[cell] = binomial(stream, self.trials[row], risk[cell])
                    cell += 1

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        """Also leaves each row's eta and variance, for penalties."""
        cdef Py_ssize_t i, k, n, start = 0, end = padded(self.n_rows), p = self.size
        cdef bint by_panels = self.sparse is None
        cdef double panel[PANEL]
        cdef double* residuals = panel
        cdef vec zero = splat(0), loss = splat(0)
        cdef vec eta, small, likely, unlikely, product, events, totals, wrong
        copy(theta, p, self.evaluated_at)
        fill(self.gradient, p, 0)
        fill(self.information, p * p, 0)
        if not by_panels:
            self.predict(theta)
        while start < end:
            n = min(<Py_ssize_t>PANEL, end - start)
            if by_panels:
                combine(self.x + start, self.stride, p, n, theta, self.offset + start if self.offset else NULL,
                        self.eta + start)
            else:
                residuals = self.odds + start  # Only an integral needs the odds, and it finds them again.
            product = splat(1)
            for k in range(n // LANES):
                i = start + k * LANES
                eta, events, totals = load(self.eta + i), load(self.events + i), load(self.totals + i)
                # Work from the less likely side, where nothing cancels under separation.
                small = vexp(vmin(eta, -eta))
                likely = splat(1) / (1.0 + small)
                unlikely = small * likely
                wrong = where_less(eta, zero, events, totals - events)
                loss = loss + wrong * vmax(eta, -eta)
                if self.single_trials:
                    product = product + product * (small * totals)
                else:
                    loss = loss + totals * vlog1p(small)
                wrong = wrong - totals * unlikely
                store(residuals + k * LANES, where_less(eta, zero, wrong, -wrong))
                store(self.variance + i, totals * likely * unlikely)
            loss = loss + vlog(product)
            if by_panels:
                add_products(self.x + start, self.stride, p, n, residuals, self.gradient)
                add_gram(self.x + start, self.stride, p, n, self.variance + start, self.information, p)
            start += n
        if not by_panels:
            self.add_row_scores(self.odds, self.gradient)
            self.add_row_information(self.variance, self.information, p)
        return -total(loss)

    cdef void inform(self, const double* theta) noexcept nogil:
        if not self.evaluated_near(theta):
            self.evaluate(theta, 0, True)

    cdef void begin(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i, n = padded(self.n_rows)
        cdef vec highest = splat(-INFINITY)
        self.predict(theta)
        for i in range(n // LANES):
            highest = vmax(highest, load(self.eta + i * LANES))
            store(self.odds + i * LANES, vexp(load(self.eta + i * LANES)))
        fill(self.variance, n, 0)
        self.highest_eta, self.evaluated_at[0] = largest(highest), INFINITY

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t j, k, row = unit.first_row, end, batch
        cdef double exponent = max(self.highest_eta, 0.0) + max(b[0], b[n_nodes - 1], 0.0)
        cdef double trials, events, left = unit.summary
        cdef double* shift = self.shift
        cdef double* product = shift + MAX_NODES
        cdef vec eta, size
        self.factored = exponent < LARGEST_EXPONENT and not self.heavy[row]
        for k in range(n_nodes // LANES if self.factored else 0):
            store(shift + k * LANES, vexp(load(b + k * LANES)))
        if not out:
            return
        fill(out, 0 if self.effects else n_nodes, 0)
        for j in range(row, row if self.factored else unit.end_row):
            trials, events = self.trials[j], self.own_events(unit, j)
            left -= events
            for k in range(n_nodes // LANES):
                eta = self.eta[j] + load(b + k * LANES)
                size = vmax(eta, -eta)
                store(out + k * LANES, load(out + k * LANES) - trials * vlog1p(vexp(-size))
                      - size * where_less(eta, splat(0), splat(events), splat(trials - events)))
        for k in range(n_nodes // LANES):
            store(out + k * LANES, load(out + k * LANES) + left * load(b + k * LANES))
        if not self.factored:
            return
        # exp(eta + b) factors, and a run of rows with equal trials shares one logarithm.
        if self.effects and unit.end_row - row == 1 and self.trials[row] == 1:  # So can units of one trial.
            if self.pending + exponent + 0.7 > 700:
                self.settle(n_nodes, out)
            for k in range(n_nodes // LANES):
                store(self.held + k * LANES, (load(self.held + k * LANES) if self.pending else splat(1))
                      * (1.0 + self.odds[row] * load(shift + k * LANES)))
            self.pending += exponent + 0.7
            return
        batch = <Py_ssize_t>(700 / (exponent + 0.7))
        while row < unit.end_row:
            end = min(row + min(batch, <Py_ssize_t>self.run[row]), unit.end_row)
            multiply_out(self.odds + row, end - row, shift, n_nodes, product)
            for k in range(n_nodes // LANES):
                store(out + k * LANES, load(out + k * LANES) - self.trials[row] * vlog(load(product + k * LANES)))
            row = end

    cdef void settle(self, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t k
        for k in range(n_nodes // LANES if self.pending else 0):
            store(out + k * LANES, load(out + k * LANES) - vlog(load(self.held + k * LANES)))
        self.pending = 0

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t j, k, n, row = unit.first_row, most = min(MEANS // n_nodes & ~1, <Py_ssize_t>SCORED)
        cdef const double* shift = self.shift
        cdef double* means = self.shift + MAX_NODES
        cdef double odds[2]
        cdef double trials[2]
        cdef double events
        cdef vec node[2]
        cdef vec variance[2]
        cdef vec variances[SCORED]
        cdef vec inverse, weight, first, second
        while row < unit.end_row:
            n = min(most, unit.end_row - row)
            for j in range(0 if self.factored else n):
                trials[0], events, variance[0] = self.trials[row + j], self.own_events(unit, row + j), splat(0)
                for k in range(n_nodes // LANES):
                    node[0] = vexp(self.eta[row + j] + load(b + k * LANES))
                    first = splat(1) / (1.0 + node[0])
                    store(means + j * n_nodes + k * LANES, (events - (trials[0] - events) * node[0]) * first)
                    variance[0] = variance[0] + load(weights + k * LANES) * (node[0] * first) * first
                self.variance[row + j] += trials[0] * total(variance[0])
            # Two rows share one division. One past the unit's end counts no trials.
            for j in range(0, n if self.factored else 0, 2):
                odds[0], odds[1] = self.odds[row + j], self.odds[row + j + 1]
                trials[0], trials[1] = self.trials[row + j], self.trials[row + j + 1] if j + 1 < n else 0
                variance[0] = variance[1] = splat(0)
                for k in range(n_nodes // LANES):
                    weight = load(shift + k * LANES)
                    node[0], node[1] = odds[0] * weight, odds[1] * weight
                    inverse = splat(1) / ((1.0 + node[0]) * (1.0 + node[1]))
                    first, second = inverse * (1.0 + node[1]), inverse * (1.0 + node[0])
                    node[0], node[1] = node[0] * -trials[0] * first, node[1] * -trials[1] * second
                    store(means + j * n_nodes + k * LANES, node[0])
                    store(means + (j + 1) * n_nodes + k * LANES, node[1])
                    weight = load(weights + k * LANES)
                    variance[0] = variance[0] + weight * first * node[0]
                    variance[1] = variance[1] + weight * second * node[1]
                variances[j], variances[j + 1] = variance[0], variance[1]
            for j in range(n if self.factored else 0):  # Summed apart, the lanes do not hold up the divisions.
                self.variance[row + j] -= total(variances[j])
            cross(self.x + row, self.stride, self.size, n, means, n_nodes, out, stride,
                  row > unit.first_row or self.effects)
            row += n

    cdef double shift_score(self, const Unit* unit, const double* scores, Py_ssize_t stride) noexcept nogil:
        """If the first column is the intercept's."""
        cdef Py_ssize_t row
        cdef double result = unit.summary + scores[0] / self.x[unit.first_row]
        for row in range(unit.first_row, unit.end_row):
            result -= self.own_events(unit, row) if self.x[row] == self.x[unit.first_row] else NAN
        return result

    cdef Py_ssize_t cliffs(self, Py_ssize_t unit, Cliff* out) noexcept nogil:
        """In the limit, a row has events in just those clusters of its pattern that have the most."""
        cdef const Unit* own = self.units + unit
        cdef Py_ssize_t row, i = unit + 1
        cdef double ahead = 0, count = 0
        cdef bint events
        while i < self.n_units and self.units[i].first_row == own.first_row:
            ahead, i = ahead + self.units[i].copies, i + 1
        for row in range(own.first_row, own.end_row):
            events = self.events[row] > ahead * self.trials[row]
            if events and self.events[row] < (ahead + own.copies) * self.trials[row]:
                return -1
            count += events * self.trials[row]
            out[row - own.first_row] = Cliff(<int>row, 0, 0, 1 if events else -1)
        return own.end_row - own.first_row if count == own.summary else -1

    cdef double finish(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t p = self.size
        copy(self.sufficient, p, self.gradient)
        fill(self.information, p * p, 0)
        self.add_row_information(self.variance, self.information, p)
        return dot(self.linear_events, self.eta, padded(self.n_rows))


def log_coefficients(events, trials, weights):
    """The sum of the rows' log binomial coefficients, which the likelihood leaves out."""
    return sum_log_coefficients(doubles(events), doubles(trials), doubles(weights), len(events))


cdef double sum_log_coefficients(const double* y, const double* n, const double* w, Py_ssize_t n_rows) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(n_rows):
        if 0 < y[i] < n[i]:
            result += (w[i] if w else 1) * (lgamma(n[i] + 1) - lgamma(y[i] + 1) - lgamma(n[i] - y[i] + 1))
    return result
