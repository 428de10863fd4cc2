"""What the ordinal families share.

The outcome is each cell's count at each level. Every cluster is its own unit.
"""

cimport numpy as cnp

from rarefit._kernels.core.algebra cimport add_scaled, cross
from rarefit._kernels.core.arrays cimport BLOCK, doubles, fill, indices, new_doubles, padded
from rarefit._kernels.core.lanes cimport LANES, load, store, vexp
from rarefit._kernels.core.likelihood cimport Unit
from rarefit._kernels.core.streams cimport Stream, binomial, uniform

cnp.import_array()


def count_levels(cell_of_row, y, weights, cnp.ndarray rank, Py_ssize_t n_cells):
    """Each cell's count at each level that is kept. ``rank`` numbers those for every declared level."""
    cdef const Py_ssize_t* cells = indices(cell_of_row)
    cdef const Py_ssize_t* kept = indices(rank)
    cdef const double* level = doubles(y)
    cdef const double* weight = doubles(weights)
    cdef Py_ssize_t i, width = kept[rank.shape[0] - 1] + 1
    result = new_doubles(n_cells * width)
    cdef double* counts = doubles(result)
    for i in range(len(y)):
        if cells[i] >= 0:
            counts[cells[i] * width + kept[<Py_ssize_t>level[i]]] += weight[i] if weight else 1
    return result


cdef class Ordinal(Family):
    cdef int bind_levels(self, design, Py_ssize_t n_levels, Py_ssize_t band) except -1:
        cdef Py_ssize_t pattern, row, cell, g, j
        self.bind(design, n_levels - 1)
        self.n_levels, self.outcome_size = n_levels, self.n_cells * n_levels
        self.level_totals, self.chances = self.zeros(n_levels), self.zeros(n_levels * BLOCK)
        self.cuts = self.zeros(2 * n_levels * BLOCK)
        self.only_level = <int*>self.take(self.n_cells, sizeof(int))
        self.first_cell = <Py_ssize_t*>self.take(self.n_clusters + 1, sizeof(Py_ssize_t))
        self.variance, self.row_totals = self.zeros(self.stride), self.zeros(self.stride)
        self.band, self.width = band, padded(self.n_thresholds * (self.n_columns + 1 + band))
        self.tallies = self.zeros(self.n_subgroups * self.width)
        if self.subgroup:
            self.factors = self.zeros((self.n_nominal + 1) * self.n_subgroups)
            self.products = self.zeros((self.n_nominal + 1) * self.n_subgroups)
            self.summed = self.zeros((self.n_nominal + 1) * self.width)
            fill(self.factors, self.n_subgroups, 1)
            for j in range(self.n_nominal):
                for g in range(self.n_subgroups):
                    self.factors[(j + 1) * self.n_subgroups + g] = -self.nominal[g * self.n_nominal + j]
        self.subgroup_totals = self.zeros(self.n_subgroups * n_levels)
        self.cell_subgroup = <int*>self.take(self.n_cells + BLOCK, sizeof(int))
        for pattern in range(self.n_patterns):
            for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1]):
                self.row_totals[row] = self.trials[row] * self.pattern_copies[pattern]
            for _ in range(self.pattern_copies[pattern]):
                self.units[self.n_units] = Unit(self.pattern_start[pattern], self.pattern_start[pattern + 1], 0, 1)
                self.first_cell[self.n_units + 1] = (self.first_cell[self.n_units] + self.pattern_start[pattern + 1]
                                                     - self.pattern_start[pattern])
                for row in range(self.pattern_start[pattern], self.pattern_start[pattern + 1] if self.subgroup else 0):
                    cell = self.first_cell[self.n_units] + row - self.pattern_start[pattern]
                    self.cell_subgroup[cell] = <int>self.subgroup[row]
                self.n_units += 1
        return 0

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef Py_ssize_t cell, level
        cdef int only
        fill(self.subgroup_totals, self.n_subgroups * self.n_levels, 0)
        for cell in range(self.n_cells):
            only = -2
            for level in range(self.n_levels):
                self.subgroup_totals[self.cell_subgroup[cell] * self.n_levels + level] += outcome[level]
                only = only if outcome[level] == 0 else <int>level if only == -2 else -1
            self.only_level[cell], outcome = only, outcome + self.n_levels
        fill(self.level_totals, self.n_levels, 0)
        for cell in range(self.n_subgroups):
            add_scaled(1, self.subgroup_totals + cell * self.n_levels, self.n_levels, self.level_totals)
        self.n_seen = 0
        for level in range(self.n_levels):
            self.n_seen += self.level_totals[level] > 0
        return self.n_seen > 1

    cdef bint lacks_level(self) noexcept nogil:
        return self.n_seen < self.n_levels

    cdef void set_thresholds(self, const double* theta) noexcept nogil:
        pass

    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil:
        """One observation's expected information W about the thresholds, for a register of rows.

        Here and in ``trace_gradient`` each entry is a register, and a matrix is its lower triangle.
        """

    cdef void trace_gradient(self, const double* terms, const double* covariance, double* out) noexcept nogil:
        """The gradient in the thresholds of trace(covariance W), from the ``terms`` of ``row_information``."""

    cdef void fill_chances(self, Py_ssize_t cell) noexcept nogil:
        """Each level's probability, for a block of cells."""
        cdef Py_ssize_t i, k, m = self.n_thresholds
        for k in range(m):
            for i in range(cell, cell + BLOCK):
                self.cuts[k * BLOCK + i - cell] = self.thresholds[self.cell_subgroup[i] * m + k] - self.cell_eta[i]
        self.levels_at(self.cuts, self.cuts, BLOCK, self.cuts + self.n_thresholds * BLOCK, NULL)
        for k in range(self.n_levels * BLOCK // LANES):
            store(self.chances + k * LANES, vexp(load(self.cuts + self.n_thresholds * BLOCK + k * LANES)))

    cdef void draw(self, const double* theta, double tau, Stream* stream, double* outcome) noexcept nogil:
        cdef Py_ssize_t i, row, level, last = self.n_levels - 1, cell = 0
        cdef double left, rest
        cdef const double* chance
        self.draw_predictors(theta + last, tau, stream)
        self.place_thresholds(theta)
        fill(outcome, self.outcome_size, 0)
        for i in range(self.n_units):
            for row in range(self.units[i].first_row, self.units[i].end_row):
                if cell % BLOCK == 0:
                    self.fill_chances(cell)
                chance, left = self.chances + cell % BLOCK, self.trials[row]
                if left == 1:
                    level, rest = 0, uniform(stream) - chance[0]
                    while level < last and rest >= 0:
                        level += 1
                        rest -= chance[level * BLOCK]
                    outcome[level] = 1
                else:
                    rest = 1
                    for level in range(last):
                        outcome[level] = binomial(stream, left, min(chance[level * BLOCK] / max(rest, 1e-300), 1.0))
                        left, rest = left - outcome[level], rest - chance[level * BLOCK]
                    outcome[last] = left
                cell, outcome = cell + 1, outcome + self.n_levels

    cdef void begin(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t n = padded(self.n_rows)
        self.set_thresholds(theta)
        self.predict(theta + self.n_thresholds)
        fill(self.variance, n, 0)
        fill(self.tallies, self.n_subgroups * self.width, 0)

    cdef double shift_score(self, const Unit* unit, const double* scores, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t k
        cdef double result = 0
        for k in range(self.n_thresholds):
            result -= scores[k * stride]
        return result

    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil:
        return 0

    cdef Py_ssize_t cliffs(self, Py_ssize_t unit, Cliff* out) noexcept nogil:
        cdef Py_ssize_t row, n = 0
        cdef const int* level = self.only_level + self.first_cell[unit] - self.units[unit].first_row
        for row in range(self.units[unit].first_row, self.units[unit].end_row):
            if level[row] < 0:
                return -1
            n += self.level_cliffs(<int>row, level[row], out + n)
        return n

    cdef void clear_scores(self, Py_ssize_t n_nodes, double* out, Py_ssize_t stride) noexcept nogil:
        """Those of the thresholds and nominal slopes, unless other units share them."""
        cdef Py_ssize_t k, m = self.n_thresholds
        for k in range(0 if self.effects else m * (1 + self.n_nominal)):
            fill(out + (k if k < m else k + self.n_columns) * stride, n_nodes, 0)

    cdef const double* sum_tallies(self, Py_ssize_t a) noexcept nogil:
        """Over the subgroups, weighted by factor a times each factor up to it."""
        cdef Py_ssize_t b, g, n = self.n_subgroups
        if not self.subgroup:
            return self.tallies
        for b in range(a + 1):
            for g in range(n):
                self.products[b * n + g] = self.factors[a * n + g] * self.factors[b * n + g]
        cross(self.products, n, a + 1, n, self.tallies, self.width, self.summed, self.width, False)
        return self.summed

    cdef void assemble(self) noexcept nogil:
        """Set the information, and the gradient of the thresholds and nominal slopes, from the tallies."""
        cdef Py_ssize_t a, b, j, k, c, row, column, m = self.n_thresholds, p = self.n_columns, size = self.size
        cdef const double* summed
        cdef const double* tally
        fill(self.gradient, size, 0)
        fill(self.information, size * size, 0)
        for a in range(self.n_nominal + 1):
            summed, row = self.sum_tallies(a) + p, a * m + (p if a else 0)
            for k in range(m):
                tally = summed + k * (p + 1 + self.band)
                self.gradient[row + k] = tally[SLOPE]
                for c in range(p):
                    self.information[(row + k) * size + m + c if a else (m + c) * size + k] = tally[c - p]
                for b in range(a + 1):
                    column = b * m + (p if b else 0)
                    for j in range(max(k + 1 - self.band, 0), k + 1):
                        self.information[(row + k) * size + column + j] = tally[b * self.width + DIAGONAL + k - j]
                        if b < a:
                            self.information[(row + j) * size + column + k] = tally[b * self.width + DIAGONAL + k - j]
        self.add_row_information(self.variance, self.information + m * size + m, size)
