"""The adjacent-category likelihood: level y has log odds y eta - (the sum of the first y thresholds) against level 0.

It is an exponential family in the counts at or below each threshold, so its information does not depend on the outcome.
"""

cimport cython
from libc.math cimport INFINITY, M_PI, exp, fabs, sqrt

from rarefit._kernels.core.algebra cimport add_products, add_scaled, cross
from rarefit._kernels.core.arrays cimport copy, fill, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, store, total, vec, vexp, vlog, vmax
from rarefit._kernels.core.likelihood cimport Cliff, Unit, subgroup_of
from rarefit._kernels.families.ordinal cimport DIAGONAL, SLOPE, Ordinal, tally_of
from rarefit._kernels.random.quadrature cimport MAX_NODES

cdef enum:
    MEANS = 2 * MAX_NODES  # Room for the means of some rows at every node.

cdef double CERTAIN = 40  # Log odds against which 1 absorbs the rest.
cdef double WIDEST = 170  # Log odds up to which the odds' squares, times any node's weight, stay in range.
cdef double HEAVY = 1000  # Observations in a cell; with more, the rounding of terms that cancel would show.

cdef struct Span:
    double low, high


cdef inline vec polynomial(const double* coefficients, Py_ssize_t degree, vec x) noexcept nogil:
    cdef Py_ssize_t k
    cdef vec result = splat(coefficients[degree])
    for k in range(degree - 1, -1, -1):
        result = result * x + coefficients[k]
    return result


cdef inline bint holds(Span span, const double* b) noexcept nogil:
    """Whether a register of nodes is inside."""
    return span.low < min(b[0], b[LANES - 1]) and max(b[0], b[LANES - 1]) < span.high


@cython.final
cdef class Adjacent(Ordinal):
    """Where a unit is ``factored``, level y's odds are a height times the y-th power of exp(eta) exp(b).

    A product of two levels' chances is then their heights times a moment that depends only on the levels' sum.
    Elsewhere each level has its own exponential, and nothing cancels.
    """

    cdef double* intercepts  # Each subgroup's log odds of each level, and exp of those.
    cdef double* heights
    cdef double* counts  # The outcome.
    cdef double widest  # A bound on the log odds where b is 0.
    cdef bint heavy, factored
    cdef double* row_rise
    cdef double* node_rise
    cdef double* means
    cdef double* residuals
    # These hold a column of stored rows for each level, threshold or moment.
    cdef double* row_counts
    cdef double* crossed  # The information between a threshold and the linear predictor.
    cdef double* moments
    # These hold a register for each level or threshold, or for each pair of thresholds.
    cdef vec* logs
    cdef vec* odds
    cdef vec* below
    cdef vec* above
    cdef vec* with_all
    cdef vec* sums
    cdef vec* pairs

    def __init__(self, design, Py_ssize_t n_levels):
        cdef Py_ssize_t row, m = n_levels - 1
        self.bind_levels(design, n_levels, m)
        self.steepest, self.strip, self.sharpness = m, M_PI / m, sqrt(m)
        self.intercepts, self.heights = self.zeros(self.n_subgroups * n_levels), self.zeros(self.n_subgroups * n_levels)
        self.counts = self.zeros(self.outcome_size)
        self.row_counts, self.residuals = self.zeros(n_levels * self.stride), self.zeros(self.stride)
        self.crossed, self.pairs = self.zeros(m * self.stride), <vec*>self.take(m * m, sizeof(vec))
        self.logs = <vec*>self.take(7 * n_levels, sizeof(vec))
        self.odds, self.below, self.above = self.logs + n_levels, self.logs + 2 * n_levels, self.logs + 3 * n_levels
        self.with_all, self.sums = self.logs + 4 * n_levels, self.logs + 5 * n_levels
        if self.n_clusters > 1:
            self.row_rise, self.moments = self.zeros(self.stride), self.zeros(2 * m * self.stride)
            self.node_rise, self.means = self.zeros(MAX_NODES), self.zeros(MEANS)
            for row in range(self.n_rows):
                self.heavy |= self.trials[row] > HEAVY
            for row in range(0 if self.heavy else self.n_rows):
                # Each observation leaves a rounding, where a long sum leaves a thousand.
                self.cancellation += 1e-3 * n_levels * self.row_totals[row]

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef Py_ssize_t i, row, level
        copy(outcome, self.outcome_size, self.counts)
        fill(self.row_counts, self.n_levels * self.stride, 0)
        for i in range(self.n_units):
            for row in range(self.units[i].first_row, self.units[i].end_row):
                for level in range(self.n_levels):
                    self.row_counts[level * self.stride + row] += outcome[level]
                outcome += self.n_levels
        return Ordinal.adopt(self, self.counts)

    cdef void set_thresholds(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t g, k, m = self.n_thresholds
        self.place_thresholds(theta)
        for g in range(self.n_subgroups):
            for k in range(m):
                self.intercepts[g * (m + 1) + k + 1] = self.intercepts[g * (m + 1) + k] - self.thresholds[g * m + k]

    cdef inline void gather(self, const double* table, Py_ssize_t row, vec* out) noexcept nogil:
        """Each level's entry for a register of rows, which may be of different subgroups."""
        cdef Py_ssize_t lane, level
        for level in range(self.n_levels):
            out[level] = splat(table[level])
            for lane in range(LANES if self.subgroup else 0):
                (<double*>(out + level))[lane] = table[self.subgroup[row + lane] * self.n_levels + level]

    cdef inline vec weigh(self, const double* intercepts, vec eta) noexcept nogil:
        """Set each level's ``logs`` and ``odds`` against the likeliest, and return the sum of the odds.

        The intercepts are NULL if ``logs`` holds them.
        """
        cdef Py_ssize_t level, n = self.n_levels
        cdef vec* logs = self.logs
        cdef vec* odds = self.odds
        cdef vec mass = splat(0), top = splat(0)
        for level in range(n):
            logs[level] = (splat(intercepts[level]) if intercepts else logs[level]) + <double>level * eta
            top = vmax(top, logs[level])
        for level in range(n):
            logs[level] = logs[level] - top
            odds[level] = vexp(logs[level])
            mass = mass + odds[level]
        return mass

    cdef inline Span certain_span(self, Py_ssize_t cell, Py_ssize_t row) noexcept nogil:
        """The random effects at which the chance of a cell's outcome rounds to 1, as at most nodes of a large tau."""
        cdef Py_ssize_t level, own = self.only_level[cell]
        cdef const double* intercepts = self.intercepts + subgroup_of(self, row) * self.n_levels
        cdef double edge, low = -INFINITY, high = INFINITY
        if own < 0:
            return Span(0, 0)
        for level in range(self.n_levels):
            if level != own:
                edge = (intercepts[own] - intercepts[level] - CERTAIN) / (level - own) - self.eta[row]
                low, high = (max(low, edge), high) if level < own else (low, min(high, edge))
        return Span(low, high)

    cdef inline void set_tails(self, vec mass) noexcept nogil:
        """From ``weigh``, the chances ``below`` and ``above`` each threshold."""
        cdef Py_ssize_t k, m = self.n_thresholds
        cdef vec scale = splat(1) / mass, lower = splat(0), upper = splat(0)
        for k in range(m):
            self.below[k] = lower = lower + scale * self.odds[k]
            self.above[m - 1 - k] = upper = upper + scale * self.odds[m - k]

    cdef inline void add_covariances(self, vec weight) noexcept nogil:
        """From the tails, add to ``pairs``, and add each threshold's sum of them to ``with_all``."""
        cdef Py_ssize_t k, j, m = self.n_thresholds
        cdef const vec* below = self.below
        cdef const vec* above = self.above
        cdef vec* pairs = self.pairs
        cdef vec* with_all = self.with_all
        cdef vec upper, before = splat(0), later = splat(0)
        for k in range(m):
            upper, before = weight * above[k], before + below[k]
            with_all[k] += upper * before
            with_all[m - 1 - k] += later * below[m - 1 - k]
            later = later + weight * above[m - 1 - k]
            for j in range(k + 1):
                pairs[k * m + j] += upper * below[j]

    cdef void levels_at(self, const double* cuts, const double* passed, Py_ssize_t n, double* logs,
                        double* scores) noexcept nogil:
        cdef Py_ssize_t i, j, k, block, m = self.n_thresholds
        cdef vec height, top, mass, below, above
        for block in range(n // LANES):
            i, height, top, mass = block * LANES, splat(0), splat(0), splat(0)
            for k in range(m + 1):
                height = height - load(cuts + (k - 1) * n + i) if k else height
                top = vmax(top, height)
                store(logs + k * n + i, height)
            for k in range(m + 1):
                store(self.chances + k * LANES, vexp(load(logs + k * n + i) - top))
                mass = mass + load(self.chances + k * LANES)
            for k in range(m + 1):
                store(logs + k * n + i, load(logs + k * n + i) - top - vlog(mass))
            below = above = splat(0)
            for j in range(m if scores else 0):
                below = below + load(self.chances + j * LANES) / mass
                above = above + load(self.chances + (m - j) * LANES) / mass
                for k in range(j + 1, m + 1):
                    store(scores + (k * m + j) * n + i, -below)
                    store(scores + ((m - k) * m + m - 1 - j) * n + i, above)

    cdef void begin(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i, m = self.n_thresholds
        cdef vec eta, reach = splat(0)
        Ordinal.begin(self, theta)
        fill(<double*>self.pairs, m * m * LANES, 0)
        fill(self.crossed, m * self.stride, 0)
        fill(self.moments, 2 * m * self.stride, 0)
        self.widest = 0
        for i in range(self.n_subgroups * self.n_levels):
            self.widest = max(self.widest, self.intercepts[i])
            self.heights[i] = exp(min(max(self.intercepts[i], -300.0), WIDEST))
        for i in range(padded(self.n_rows) // LANES):
            eta = load(self.eta + i * LANES)
            reach = vmax(reach, vmax(eta, -eta))
            store(self.row_rise + i * LANES, vexp(eta))
        self.widest += m * largest(reach)

    cdef void bank(self, const Py_ssize_t* subgroups, Py_ssize_t step) noexcept nogil:
        """Move each lane of ``pairs`` to its subgroup's tallies. With a ``step`` of 0, all have the same."""
        cdef Py_ssize_t i, j, k, lane, m = self.n_thresholds
        for k in range(m):
            for j in range(k + 1):
                i = k * m + j
                if not step:
                    tally_of(self, subgroups[0], k)[DIAGONAL + k - j] += total(self.pairs[i])
                for lane in range(LANES * step):
                    tally_of(self, subgroups[lane], k)[DIAGONAL + k - j] += (<double*>(self.pairs + i))[lane]
                self.pairs[i] = splat(0)

    cdef double finish(self, const double* theta) noexcept nogil:
        """Turn the moments into information."""
        cdef Py_ssize_t i, j, k, block, m = self.n_thresholds, stride = self.stride
        cdef vec* heights = self.odds
        cdef vec* covariances = self.sums
        cdef vec lower, with_all
        for block in range(padded(self.n_rows) // LANES):
            i = block * LANES
            self.gather(self.heights, i, heights)
            fill(<double*>covariances, m * LANES, 0)
            for k in range(m - 1, -1, -1):
                lower = with_all = splat(0)
                for j in range(k + 1):
                    lower = lower + heights[j] * load(self.moments + (k + j) * stride + i)
                    covariances[j] += heights[k + 1] * lower
                    self.pairs[k * m + j] += covariances[j]
                    with_all = with_all + covariances[j] if j < k else with_all
                    store(self.crossed + j * stride + i, load(self.crossed + j * stride + i) - covariances[j])
                store(self.crossed + k * stride + i, load(self.crossed + k * stride + i) - with_all)
            if self.subgroup:
                self.bank(self.subgroup + i, 1)
        self.collect()
        return 0

    cdef void collect(self) noexcept nogil:
        """``assemble``, from ``pairs`` and ``crossed``."""
        cdef Py_ssize_t k, c, row, g = 0, p = self.n_columns, n = padded(self.n_rows), stride = self.stride
        cdef const double* crossed
        self.bank(&g, 0)
        for k in range(self.n_thresholds):
            crossed = self.crossed + k * stride
            add_scaled(-1, crossed, n, self.variance)
            if not self.subgroup:
                add_products(self.x, stride, p, n, crossed, tally_of(self, 0, k) - p)
            for row in range(self.n_rows if self.subgroup else 0):
                for c in range(p):
                    tally_of(self, self.subgroup[row], k)[c - p] += crossed[row] * self.x[c * stride + row]
        self.assemble()

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, k, lane, block, m = self.n_thresholds, stride = self.stride
        cdef vec mass, count, stayed, score, residual, value = splat(0)
        Ordinal.begin(self, theta)
        fill(<double*>self.pairs, m * m * LANES, 0)
        for block in range(padded(self.n_rows) // LANES):
            i, stayed, residual = block * LANES, splat(0), splat(0)
            self.gather(self.intercepts, i, self.logs)
            mass, count = self.weigh(NULL, load(self.eta + i)), load(self.row_totals + i)
            self.set_tails(mass)
            fill(<double*>self.with_all, m * LANES, 0)
            self.add_covariances(count)
            value = value - count * vlog(mass)
            for k in range(m + 1):
                value = value + load(self.row_counts + k * stride + i) * self.logs[k]
            for k in range(m):
                stayed = stayed + load(self.row_counts + k * stride + i)
                self.sums[k] = score = stayed * self.above[k] - (count - stayed) * self.below[k]
                residual = residual - score
                store(self.crossed + k * stride + i, -self.with_all[k])
                if not self.subgroup:
                    tally_of(self, 0, k)[SLOPE] += total(score)
                for lane in range(LANES if self.subgroup else 0):
                    tally_of(self, self.subgroup[i + lane], k)[SLOPE] += (<double*>(self.sums + k))[lane]
            store(self.residuals + i, residual)
            if self.subgroup:
                self.bank(self.subgroup + i, 1)
        self.collect()
        add_products(self.x, stride, self.n_columns, padded(self.n_rows), self.residuals, self.gradient + m)
        return total(value)

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t i, k, row, level, at, m = self.n_thresholds, cell = self.first_cell[unit - self.units]
        cdef double exponent = self.widest + m * max(fabs(b[0]), fabs(b[n_nodes - 1]))
        cdef double own, steps, height = 0, slope = 0  # The observed levels' log odds are a line in b.
        cdef const double* counts
        cdef double* product = self.means
        cdef vec mass, result
        cdef Span certain
        self.factored = exponent < WIDEST and not self.heavy
        cdef Py_ssize_t held = 0, batch = <Py_ssize_t>(600 / (10 + (exponent if self.factored else 0)))
        for k in range(n_nodes // LANES if self.factored else 0):
            store(self.node_rise + k * LANES, vexp(load(b + k * LANES)))
        if not out:
            return
        fill(out, 0 if self.effects else n_nodes, 0)
        fill(product, n_nodes, 1)
        for row in range(unit.first_row, unit.end_row):
            at, counts = subgroup_of(self, row) * (m + 1), self.counts + cell * (m + 1)
            if self.factored:
                own = steps = 0
                for level in range(1, m + 1):
                    own, steps = own + counts[level] * self.intercepts[at + level], steps + counts[level] * level
                height, slope = height + (own + steps * self.eta[row]), slope + steps
                for k in range(n_nodes // LANES):
                    store(product + k * LANES, load(product + k * LANES) * polynomial(
                        self.heights + at, m, self.row_rise[row] * load(self.node_rise + k * LANES)))
            else:
                certain = self.certain_span(cell, row)
                for k in range(n_nodes // LANES):
                    i = k * LANES
                    if holds(certain, b + i):
                        continue
                    mass, result = self.weigh(self.intercepts + at, self.eta[row] + load(b + i)), load(out + i)
                    store(product + i, load(product + i) * mass)
                    for level in range(m + 1):
                        result = result + counts[level] * self.logs[level]
                    store(out + i, result)
            cell, held = cell + 1, held + 1
            if held == batch or row == unit.end_row - 1 or self.trials[row + 1] != self.trials[row]:
                for k in range(n_nodes // LANES):
                    i = k * LANES
                    result = height + slope * load(b + i) - self.trials[row] * vlog(load(product + i))
                    store(out + i, load(out + i) + result)
                    store(product + i, splat(1))
                held, height, slope = 0, 0, 0

    cdef inline void add_score(self, Py_ssize_t row, Py_ssize_t k, vec score, double* out,
                               Py_ssize_t stride) noexcept nogil:
        """To a threshold's scores at a register of nodes, and to those of the nominal slopes there."""
        cdef Py_ssize_t j, m = self.n_thresholds
        cdef double* target = out + k * stride
        store(target, load(target) + score)
        for j in range(self.n_nominal):
            target = out + (m + self.n_columns + j * m + k) * stride
            store(target, load(target) - self.nominal[self.subgroup[row] * self.n_nominal + j] * score)

    cdef void score_by_powers(self, Py_ssize_t cell, Py_ssize_t row, const double* weights, Py_ssize_t n_nodes,
                              double* means, double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t i, k, block, m = self.n_thresholds
        cdef const double* heights = self.heights + subgroup_of(self, row) * (m + 1)
        cdef const double* counts = self.counts + cell * (m + 1)
        cdef vec* sums = self.sums
        cdef vec rise, inverse, power, moment, score, mean
        for k in range(2 * m):
            sums[k] = splat(0)
        for block in range(n_nodes // LANES):
            i, score, mean = block * LANES, splat(0), splat(0)
            rise = self.row_rise[row] * load(self.node_rise + i)
            inverse = splat(1) / polynomial(heights, m, rise)
            power = self.trials[row] * inverse
            moment = power * inverse * load(weights + i)
            for k in range(m):
                score, power = score + (counts[k] - heights[k] * power), power * rise
                self.add_score(row, k, score, out + i, stride)
                mean = mean - score
                sums[2 * k] += moment * rise
                moment = moment * (rise * rise)
                sums[2 * k + 1] += moment
            store(means + i, mean)
        for k in range(2 * m - 1):
            self.moments[k * self.stride + row] += total(sums[k])

    cdef void score_by_levels(self, Py_ssize_t cell, Py_ssize_t row, const double* b, const double* weights,
                              Py_ssize_t n_nodes, double* means, double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t i, k, block, m = self.n_thresholds
        cdef const double* counts = self.counts + cell * (m + 1)
        cdef const double* intercepts = self.intercepts + subgroup_of(self, row) * (m + 1)
        cdef double stayed, count = self.trials[row]
        cdef Span certain = self.certain_span(cell, row)
        cdef vec score, mean
        fill(<double*>self.with_all, m * LANES, 0)
        for block in range(n_nodes // LANES):
            i, stayed, mean = block * LANES, 0, splat(0)
            if not holds(certain, b + i):
                self.set_tails(self.weigh(intercepts, self.eta[row] + load(b + i)))
                self.add_covariances(count * load(weights + i))
                for k in range(m):
                    stayed += counts[k]
                    score = stayed * self.above[k] - (count - stayed) * self.below[k]
                    self.add_score(row, k, score, out + i, stride)
                    mean = mean - score
            store(means + i, mean)
        for k in range(m):
            self.crossed[k * self.stride + row] -= total(self.with_all[k])
        if self.subgroup:
            self.bank(self.subgroup + row, 0)

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t j, n, row = unit.first_row, cell = self.first_cell[unit - self.units]
        self.clear_scores(n_nodes, out, stride)
        while row < unit.end_row:
            n = min(MEANS // n_nodes, unit.end_row - row)
            for j in range(n):
                if self.factored:
                    self.score_by_powers(cell + j, row + j, weights, n_nodes, self.means + j * n_nodes, out, stride)
                else:
                    self.score_by_levels(cell + j, row + j, b, weights, n_nodes, self.means + j * n_nodes, out, stride)
            cross(self.x + row, self.stride, self.n_columns, n, self.means, n_nodes, out + self.n_thresholds * stride,
                  stride, row > unit.first_row or self.effects)
            row, cell = row + n, cell + n

    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil:
        """One against each rival level."""
        cdef int k
        for k in range(self.n_thresholds):
            out[k] = Cliff(row, k, level, 1) if k < level else Cliff(row, level, k + 1, -1)
        return self.n_thresholds

    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil:
        cdef Py_ssize_t k, j, m = self.n_thresholds
        self.set_tails(self.weigh(self.intercepts, load(eta)))
        for k in range(m):
            store(terms + k * LANES, self.below[k])
            store(terms + (m + k) * LANES, self.above[k])
            for j in range(k + 1):
                store(out + (k * m + j) * LANES, self.below[j] * self.above[k])

    cdef void trace_gradient(self, const double* terms, const double* covariance, double* out) noexcept nogil:
        """For i <= j <= k, the third cumulant of the indicators of being at or below is F_i (S_j - F_j) S_k."""
        cdef Py_ssize_t i, j, k, low, middle, high, m = self.n_thresholds
        cdef const vec* below = <const vec*>terms
        cdef const vec* above = below + m
        cdef vec result
        for i in range(m):
            result = splat(0)
            for k in range(m):
                for j in range(k + 1):
                    low, high = min(i, j), max(i, k)
                    middle = i + j + k - low - high
                    result += ((1.0 if j == k else 2.0) * load(covariance + (k * m + j) * LANES) * below[low]
                               * (above[middle] - below[middle]) * above[high])
            store(out + i * LANES, result)
