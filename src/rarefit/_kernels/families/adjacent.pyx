"""The adjacent-category likelihood: level y has log odds y eta - (the sum of the first y thresholds) against level 0.

It is an exponential family in the counts at or below each threshold, so its information does not depend on the outcome.
"""

cimport cython
from libc.math cimport M_PI, exp, sqrt

from rarefit._kernels.core.algebra cimport add_products, cross, dot
from rarefit._kernels.core.arrays cimport BLOCK, fill, padded
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, total, vec, vexp, vlog, vmax, vmin, where_less
from rarefit._kernels.core.likelihood cimport Cliff, Unit, subgroup_of
from rarefit._kernels.families.ordinal cimport CROSS, DIAGONAL, SLOPE, Ordinal, tally_of
from rarefit._kernels.random.quadrature cimport MAX_NODES

cdef enum:
    MEANS = 2 * MAX_NODES  # Room for the means of some rows at every node.

cdef double CERTAIN = 37  # Log odds against which 1 absorbs the rest.


cdef inline void tally_cross(Ordinal family, Py_ssize_t threshold, Py_ssize_t row, double information) noexcept nogil:
    """Add the information between a threshold and all of them, which is that with minus the linear predictor."""
    cdef double* tally = tally_of(family, subgroup_of(family, row), threshold) + CROSS
    cdef Py_ssize_t c
    family.variance[row] += information
    for c in range(family.n_columns):
        tally[c] -= information * family.x[c * family.stride + row]


@cython.final
cdef class Adjacent(Ordinal):
    cdef double* lines  # For each subgroup: its intercepts, exp of each less the highest, and the highest.
    cdef double* intercepts  # Those of the subgroup in hand.
    cdef double* heights
    cdef double highest
    cdef double* blocks  # Each subgroup's information between thresholds.
    cdef bint factored
    cdef Py_ssize_t batch
    cdef double* row_scores  # The sum of each stored row's levels.
    cdef double* residuals
    cdef double* means
    # These hold a register for each threshold, or for each pair of them.
    cdef double* below
    cdef double* above
    cdef double* with_all
    cdef double* crossed
    cdef double* pairs

    def __init__(self, design, Py_ssize_t n_levels):
        cdef Py_ssize_t row
        self.bind_levels(design, n_levels)
        self.steepest, self.strip = n_levels - 1, M_PI / (n_levels - 1)
        for row in range(self.n_rows):  # Each observation leaves a rounding, where a long sum leaves a thousand.
            self.cancellation += 1e-3 * n_levels * self.row_totals[row]
        self.sharpness = sqrt(n_levels - 1)
        self.lines = self.zeros(self.n_subgroups * (2 * n_levels + 1))
        self.blocks = self.zeros(self.n_subgroups * self.n_thresholds * self.n_thresholds)
        self.row_scores, self.residuals = self.zeros(self.stride), self.zeros(self.stride)
        self.means, self.crossed = self.zeros(MEANS + n_levels * BLOCK), self.zeros(n_levels * BLOCK)
        self.below, self.above = self.zeros(n_levels * BLOCK), self.zeros(n_levels * BLOCK)
        self.with_all, self.pairs = self.zeros(n_levels * BLOCK), self.zeros(n_levels * n_levels * BLOCK)

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef bint varies = Ordinal.adopt(self, outcome)
        cdef Py_ssize_t i, row, level
        cdef double score
        fill(self.row_scores, self.n_rows, 0)
        for i in range(self.n_units):
            self.units[i].summary = 0
            for row in range(self.units[i].first_row, self.units[i].end_row):
                score = 0
                for level in range(1, self.n_levels):
                    score += level * outcome[level]
                self.row_scores[row] += score
                self.units[i].summary += score
                outcome += self.n_levels
        return varies

    cdef inline void select(self, Py_ssize_t subgroup) noexcept nogil:
        self.intercepts = self.lines + subgroup * (2 * self.n_levels + 1)
        self.heights, self.highest = self.intercepts + self.n_levels, self.intercepts[2 * self.n_levels]

    cdef void set_thresholds(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t g, k, m = self.n_thresholds
        cdef double highest, depth = 0
        self.place_thresholds(theta)
        for g in range(self.n_subgroups):
            self.select(g)
            highest = 0
            for k in range(m):
                self.intercepts[k + 1] = self.intercepts[k] - self.thresholds[g * m + k]
                highest = max(highest, self.intercepts[k + 1])
            # The end levels' odds bound the sum of all from below, so they say how many sums can be multiplied.
            self.intercepts[2 * self.n_levels], depth = highest, max(depth, highest - min(self.intercepts[m], 0.0))
            for k in range(self.n_levels if self.n_clusters > 1 or not self.subgroup else 0):
                self.heights[k] = exp(max(self.intercepts[k] - highest, -300.0))
        self.factored, self.batch = depth < 100, 64 if depth >= 100 else <Py_ssize_t>(600 / max(depth, 9.0))
        self.select(0)

    cdef inline vec exponentiate(self, vec* peak) noexcept nogil:
        """From log odds in ``chances`` to odds divided by exp(peak); returns their sum."""
        cdef Py_ssize_t level
        cdef vec odds, result = splat(0), top = splat(0)
        for level in range(1, self.n_levels):
            top = vmax(top, load(self.chances + level * LANES))
        for level in range(self.n_levels):
            odds = vexp(load(self.chances + level * LANES) - top)
            store(self.chances + level * LANES, odds)
            result = result + odds
        peak[0] = top
        return result

    cdef inline vec weigh_rows(self, Py_ssize_t row, vec* peak) noexcept nogil:
        """``weigh`` for a register of rows, which may be of different subgroups."""
        cdef Py_ssize_t lane, level
        if not self.subgroup:
            return self.weigh(load(self.eta + row), peak)
        for lane in range(LANES):
            self.select(self.subgroup[row + lane])
            for level in range(self.n_levels):
                self.chances[level * LANES + lane] = self.intercepts[level] + level * self.eta[row + lane]
        return self.exponentiate(peak)

    cdef inline vec weigh(self, vec eta, vec* peak) noexcept nogil:
        """Fill ``chances`` with each level's odds, divided by exp(peak), and return their sum."""
        cdef Py_ssize_t level, m = self.n_thresholds
        cdef vec odds, result = splat(0), top = splat(0), one = splat(1), small, ratio, power
        if self.factored:  # Powers of one exponential, counted from whichever end eta favours.
            small = vexp(vmin(eta, -eta))
            ratio, power = where_less(eta, top, small, one), one
            for level in range(m + 1):
                store(self.chances + level * LANES, self.heights[level] * power)
                power = vmax(power * ratio, splat(1e-150))
            ratio, power = where_less(eta, top, one, small), one
            for level in range(m, -1, -1):
                odds = load(self.chances + level * LANES) * power
                store(self.chances + level * LANES, odds)
                result, power = result + odds, vmax(power * ratio, splat(1e-150))
            peak[0] = self.highest + <double>m * vmax(eta, top)
            return result
        for level in range(self.n_levels):
            store(self.chances + level * LANES, self.intercepts[level] + <double>level * eta)
        return self.exponentiate(peak)

    cdef inline Py_ssize_t certain_level(self, double first, double last) noexcept nogil:
        """The level whose chance rounds to 1 between two linear predictors, as one does at most nodes of a large tau.

        -1 if there is none.
        """
        cdef Py_ssize_t level, top = 0
        cdef double low = min(first, last), high = max(first, last)
        if self.factored:
            return -1
        for level in range(1, self.n_levels):
            if self.intercepts[level] - self.intercepts[top] + (level - top) * low > 0:
                top = level
        for level in range(self.n_levels):
            if level != top and (self.intercepts[level] - self.intercepts[top]
                                 + (level - top) * (high if level > top else low)) > -CERTAIN:
                return -1
        return top

    cdef inline vec accumulate(self, vec mass, vec weight) noexcept nogil:
        """From ``weigh``, set the tails and weighted covariances of each threshold, and return the mean level."""
        cdef Py_ssize_t k, j, m = self.n_thresholds
        cdef vec scale = splat(1) / mass, lower = splat(0), upper = splat(0), mean = splat(0), before = splat(0), later
        for k in range(m):
            lower = lower + scale * load(self.chances + k * LANES)
            upper = upper + scale * load(self.chances + (m - k) * LANES)
            store(self.below + k * LANES, lower)
            store(self.above + (m - 1 - k) * LANES, upper)
            store(self.with_all + (m - 1 - k) * LANES, mean)
            mean = mean + upper
        for k in range(m):
            lower, upper = load(self.below + k * LANES), weight * load(self.above + k * LANES)
            before, later = before + lower, load(self.with_all + k * LANES)
            store(self.with_all + k * LANES, upper * before + weight * lower * later)
            for j in range(k + 1):
                store(self.pairs + (k * m + j) * LANES,
                      load(self.pairs + (k * m + j) * LANES) + upper * load(self.below + j * LANES))
        return mean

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
        Ordinal.begin(self, theta)
        fill(self.pairs, self.n_thresholds * self.n_thresholds * LANES, 0)
        fill(self.blocks, self.n_subgroups * self.n_thresholds * self.n_thresholds, 0)

    cdef void bank(self, const Py_ssize_t* subgroups, Py_ssize_t step) noexcept nogil:
        """Move each lane of ``pairs`` to its subgroup's block. With a ``step`` of 0, all have the same."""
        cdef Py_ssize_t i, j, k, lane, m = self.n_thresholds
        for k in range(m):
            for j in range(k + 1):
                i = k * m + j
                if not step:
                    self.blocks[subgroups[0] * m * m + i] += total(load(self.pairs + i * LANES))
                for lane in range(LANES * step):
                    self.blocks[subgroups[lane] * m * m + i] += self.pairs[i * LANES + lane]
                store(self.pairs + i * LANES, splat(0))

    cdef double finish(self, const double* theta) noexcept nogil:
        """The terms that are linear in the outcome."""
        cdef Py_ssize_t k, j, g = 0, m = self.n_thresholds, n = padded(self.n_rows)
        cdef const double* totals
        cdef double beyond, value = dot(self.row_scores, self.eta, n)
        self.bank(&g, 0)
        for g in range(self.n_subgroups):
            self.select(g)
            totals, beyond = self.subgroup_totals + g * self.n_levels, 0
            value += dot(totals, self.intercepts, self.n_levels)
            for k in range(m - 1, -1, -1):
                beyond += totals[k + 1]
                tally_of(self, g, k)[SLOPE] -= beyond
                tally_of(self, g, k)[DIAGONAL] = self.blocks[(g * m + k) * m + k]
        self.assemble()
        for g in range(self.n_subgroups):
            for k in range(m):
                for j in range(k):
                    self.add_pair(g, k, j, self.blocks[(g * m + k) * m + j])
        add_products(self.x, self.stride, self.n_columns, n, self.row_scores, self.gradient + m)
        return value

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, k, row, block, m = self.n_thresholds
        cdef vec peak, mass, count, loss = splat(0)
        self.begin(theta)
        for block in range(padded(self.n_rows) // LANES):
            i = block * LANES
            mass, count = self.weigh_rows(i, &peak), load(self.row_totals + i)
            loss = loss + count * (peak + vlog(mass))
            store(self.residuals + i, -count * self.accumulate(mass, count))
            for k in range(m):
                for row in range(i, i + LANES):
                    tally_cross(self, k, row, self.with_all[k * LANES + row - i])
                    tally_of(self, subgroup_of(self, row), k)[SLOPE] += (
                        self.row_totals[row] * self.above[k * LANES + row - i])
            if self.subgroup:
                self.bank(self.subgroup + i, 1)
        cdef double value = self.finish(theta) - total(loss)
        add_products(self.x, self.stride, self.n_columns, padded(self.n_rows), self.residuals, self.gradient + m)
        return value

    cdef inline void add_score(self, Py_ssize_t row, Py_ssize_t k, vec score, double* out,
                               Py_ssize_t stride) noexcept nogil:
        """To a threshold's scores at a register of nodes, and to those of the nominal slopes there."""
        cdef Py_ssize_t j, m = self.n_thresholds
        cdef double* target = out + k * stride
        store(target, load(target) + score)
        for j in range(self.n_nominal):
            target = out + (m + self.n_columns + j * m + k) * stride
            store(target, load(target) - self.nominal[self.subgroup[row] * self.n_nominal + j] * score)

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t k, row, level
        cdef vec peak, mass, node, result, product
        for k in range(n_nodes // LANES if out else 0):
            node = load(b + k * LANES)
            result, product = unit.summary * node + (load(out + k * LANES) if self.effects else splat(0)), splat(1)
            for row in range(unit.first_row, unit.end_row):
                if self.subgroup:
                    self.select(self.subgroup[row])
                level = self.certain_level(self.eta[row] + b[k * LANES], self.eta[row] + b[(k + 1) * LANES - 1])
                if level < 0:
                    mass = self.weigh(self.eta[row] + node, &peak)
                else:
                    mass, peak = splat(1), self.intercepts[level] + <double>level * (self.eta[row] + node)
                result, product = result - self.trials[row] * peak, product * mass
                if row == unit.end_row - 1 or row % self.batch == 0 or self.trials[row + 1] != self.trials[row]:
                    result, product = result - self.trials[row] * vlog(product), splat(1)
            store(out + k * LANES, result)

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t i, j, k, n, block, level, m = self.n_thresholds, row = unit.first_row
        cdef vec peak, mass
        cdef double count
        cdef double* crossed = self.crossed
        self.clear_scores(n_nodes, out, stride)
        while row < unit.end_row:
            n = min(MEANS // n_nodes, unit.end_row - row)
            for j in range(n):
                count = self.trials[row + j]
                self.select(subgroup_of(self, row + j))
                fill(crossed, m * LANES, 0)
                for block in range(n_nodes // LANES):
                    i = block * LANES
                    level = self.certain_level(self.eta[row + j] + b[i], self.eta[row + j] + b[i + LANES - 1])
                    if level >= 0:
                        store(self.means + j * n_nodes + i, splat(-count * level))
                        for k in range(level):
                            self.add_score(row + j, k, splat(count), out + i, stride)
                        continue
                    mass = self.weigh(self.eta[row + j] + load(b + i), &peak)
                    store(self.means + j * n_nodes + i, -count * self.accumulate(mass, count * load(weights + i)))
                    for k in range(m):
                        self.add_score(row + j, k, count * load(self.above + k * LANES), out + i, stride)
                        store(crossed + k * LANES, load(crossed + k * LANES) + load(self.with_all + k * LANES))
                for k in range(m):
                    tally_cross(self, k, row + j, total(load(crossed + k * LANES)))
                if self.subgroup:
                    self.bank(self.subgroup + row + j, 0)
            cross(self.x + row, self.stride, self.n_columns, n, self.means, n_nodes, out + m * stride, stride,
                  row > unit.first_row or self.effects)
            row += n

    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil:
        """One against each rival level."""
        cdef int k
        for k in range(self.n_thresholds):
            out[k] = Cliff(row, k, level, 1) if k < level else Cliff(row, level, k + 1, -1)
        return self.n_thresholds

    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil:
        cdef Py_ssize_t k, j, m = self.n_thresholds
        cdef vec peak, scale = splat(1) / self.weigh(load(eta), &peak), lower = splat(0), upper = splat(0)
        cdef vec* below = <vec*>terms
        cdef vec* above = below + m
        for k in range(m):
            below[k] = lower = lower + scale * load(self.chances + k * LANES)
            above[m - 1 - k] = upper = upper + scale * load(self.chances + (m - k) * LANES)
        for k in range(m):
            for j in range(k + 1):
                store(out + (k * m + j) * LANES, below[j] * above[k])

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
