"""The binomial likelihood with the logit link.

A cluster contributes exp(eta'y) times an integral that depends on y only through its
event count, so clusters with the same pattern and count are one unit.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, M_PI, lgamma
from libc.string cimport memmove

from rarefit._kernels.algebra cimport add_gram, add_products, combine, dot
from rarefit._kernels.arrays cimport copy, doubles, fill, padded
from rarefit._kernels.lanes cimport (
    LANES, largest, load, splat, store, total, vec, vexp, vexpit, vlog, vlog1p, vmax, vmin, where_less,
)
from rarefit._kernels.likelihood cimport Unit
from rarefit._kernels.quadrature cimport MAX_NODES
from rarefit._kernels.streams cimport Stream, binomial

cnp.import_array()

cdef enum:
    PANEL = 256  # Rows taken through every step while they are in cache.
    LONGEST_KEY = 96  # Outcomes with longer summaries almost never recur.
    LARGEST_EXPONENT = 150  # The product of four 1 + exp(eta + b) stays finite.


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
        self.sufficient = self.zeros(self.size)
        self.shift = self.zeros(MAX_NODES if self.n_clusters > 1 else 0)
        for pattern in range(self.n_patterns):
            size = 0
            for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                size += self.trials[row]
                if self.totals != self.trials:
                    self.totals[row] = self.trials[row] * self.pattern_copies[pattern]
            all_trials += size * self.pattern_copies[pattern]
            most_units += <Py_ssize_t>min(size + 1, <double>self.pattern_copies[pattern])
        self.single_trials = all_trials == self.n_rows
        if self.n_rows + 2 * most_units <= LONGEST_KEY and all_trials < 2e9:
            self.key_size = self.n_rows + 2 * most_units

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

    cdef bint load(self, const double* outcome) noexcept nogil:
        cdef Py_ssize_t pattern, row, first_unit
        cdef double count, events = 0, others = 0
        fill(self.events, self.n_rows, 0)
        self.n_units = 0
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
            fill(self.sufficient, self.size, 0)
            add_products(self.x, self.stride, self.size, padded(self.n_rows), self.events, self.sufficient)
        return events > 0 and others > 0

    cdef void write_key(self, int* key) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.key_size):
            key[i] = <int>self.events[i] if i < self.n_rows else 0
        for i in range(self.n_units):
            key[self.n_rows + 2 * i] = <int>self.units[i].summary
            key[self.n_rows + 2 * i + 1] = <int>self.units[i].copies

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

    cdef double evaluate(self, const double* theta, double tolerance) noexcept nogil:
        """Also leaves each row's eta and variance, for penalties."""
        cdef Py_ssize_t i, k, n, start = 0, end = padded(self.n_rows), p = self.size
        cdef double residuals[PANEL]
        cdef vec zero = splat(0), loss = splat(0)
        cdef vec eta, small, likely, unlikely, product, events, totals, wrong
        fill(self.gradient, p, 0)
        fill(self.information, p * p, 0)
        while start < end:
            n = min(<Py_ssize_t>PANEL, end - start)
            combine(self.x + start, self.stride, p, n, theta, self.offset + start if self.offset else NULL,
                    self.eta + start)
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
            add_products(self.x + start, self.stride, p, n, residuals, self.gradient)
            add_gram(self.x + start, self.stride, p, n, self.variance + start, self.information, p)
            start += n
        return -total(loss)

    cdef void begin(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i, n = padded(self.n_rows)
        cdef vec highest = splat(-INFINITY)
        combine(self.x, self.stride, self.size, n, theta, self.offset, self.eta)
        for i in range(n // LANES):
            highest = vmax(highest, load(self.eta + i * LANES))
            store(self.odds + i * LANES, vexp(load(self.eta + i * LANES)))
            store(self.variance + i * LANES, splat(0))
        self.highest_eta = largest(highest)

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t k, row, end, batch
        cdef double exponent = max(self.highest_eta, 0.0) + max(b[n_nodes - 1], 0.0)
        cdef const double* odds = self.odds
        cdef const double* trials = self.trials
        cdef vec node, shift, value, product, other, eta
        self.factored = exponent < LARGEST_EXPONENT
        batch = <Py_ssize_t>(700 / (exponent + 0.7))
        for k in range(n_nodes // LANES):
            node = load(b + k * LANES)
            value = unit.summary * node
            if not self.factored:
                for row in range(unit.first_row, unit.end_row):
                    eta = self.eta[row] + node
                    value = value - trials[row] * (vmax(eta, splat(0)) + vlog1p(vexp(vmin(eta, -eta))))
                store(out + k * LANES, value)
                continue
            # exp(eta + b) factors, and single trials share one logarithm.
            shift = vexp(node)
            store(self.shift + k * LANES, shift)
            row = unit.first_row
            while row < unit.end_row:
                end = min(row + batch, unit.end_row)
                product = splat(1)
                other = splat(1)
                while row < end:
                    if trials[row] != 1:
                        value = value - trials[row] * vlog1p(odds[row] * shift)
                    elif row + 1 < end and trials[row + 1] == 1:
                        product = product * (1.0 + odds[row] * shift)
                        row += 1
                        other = other * (1.0 + odds[row] * shift)
                    else:
                        product = product * (1.0 + odds[row] * shift)
                    row += 1
                value = value - vlog(product * other)
            store(out + k * LANES, value)

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t j, k, c, row = unit.first_row, p = self.size, x_stride = self.stride
        cdef double trials[4]
        cdef vec odds[4]
        cdef vec rest[4]
        cdef vec mean[4]
        cdef vec variance[4]
        cdef vec shift, weight, left, right, inverse
        cdef const double* x
        cdef double* score
        for c in range(p):
            for k in range(n_nodes // LANES):
                store(out + c * stride + k * LANES, splat(0))
        # Four rows share one division. Those past the unit's end count no trials.
        while row < unit.end_row:
            for j in range(4):
                trials[j] = self.trials[row + j] if row + j < unit.end_row else 0
                variance[j] = splat(0)
            for k in range(n_nodes // LANES):
                if self.factored:
                    shift = load(self.shift + k * LANES)
                    for j in range(4):
                        odds[j] = self.odds[row + j] * shift
                else:
                    for j in range(4):
                        odds[j] = vexp(vmin(self.eta[row + j] + load(b + k * LANES), splat(LARGEST_EXPONENT)))
                left = (1.0 + odds[0]) * (1.0 + odds[1])
                right = (1.0 + odds[2]) * (1.0 + odds[3])
                inverse = splat(1) / (left * right)
                rest[0] = inverse * right * (1.0 + odds[1])
                rest[1] = inverse * right * (1.0 + odds[0])
                rest[2] = inverse * left * (1.0 + odds[3])
                rest[3] = inverse * left * (1.0 + odds[2])
                weight = load(weights + k * LANES)
                for j in range(4):
                    mean[j] = trials[j] * odds[j] * rest[j]
                    variance[j] = variance[j] + weight * mean[j] * rest[j]
                x, score = self.x + row, out + k * LANES
                for c in range(p):
                    store(score, load(score) - x[0] * mean[0] - x[1] * mean[1] - x[2] * mean[2] - x[3] * mean[3])
                    x += x_stride
                    score += stride
            for j in range(4):
                self.variance[row + j] += total(variance[j])
            row += 4

    cdef double finish(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t p = self.size
        copy(self.sufficient, p, self.gradient)
        fill(self.information, p * p, 0)
        add_gram(self.x, self.stride, p, padded(self.n_rows), self.variance, self.information, p)
        return dot(self.events, self.eta, padded(self.n_rows))


def log_coefficients(events, trials, weights):
    """The sum of the rows' log binomial coefficients, which the likelihood leaves out."""
    cdef const double* y = doubles(events)
    cdef const double* n = doubles(trials)
    cdef const double* w = doubles(weights)
    cdef double result = 0
    cdef Py_ssize_t i
    for i in range(len(events)):
        if 0 < y[i] < n[i]:
            result += (w[i] if w else 1) * (lgamma(n[i] + 1) - lgamma(y[i] + 1) - lgamma(n[i] - y[i] + 1))
    return result
