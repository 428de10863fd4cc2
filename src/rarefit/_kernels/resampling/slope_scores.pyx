"""The score statistics for giving each threshold of an ordinal model its own slopes.

With groups the score is exact. The information is the posterior mean of the expected one given b, less what
estimating each b takes from it, which cannot be indefinite as the observed information can.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isnan

from rarefit._kernels.core.algebra cimport add_gram, add_products, add_scaled, dot, mirror
from rarefit._kernels.core.arrays cimport BLOCK, copy, doubles, fill, indices
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, vec, vexp
from rarefit._kernels.core.likelihood cimport Posterior
from rarefit._kernels.families.ordinal cimport Ordinal
from rarefit._kernels.resampling.replicates cimport Statistic
from rarefit._kernels.solve.search cimport Lead, Search

cnp.import_array()

cdef double NO_INFORMATION = 1e-5  # Separation leaves less than this; the design's columns have unit variance.
cdef double NEGLIGIBLE = 1e-7  # The posterior weight of a node; the fit is no more accurate.


cdef Py_ssize_t eliminate(double* matrix, Py_ssize_t size, double* chosen) noexcept nogil:
    """Sweep out the chosen rows of a symmetric matrix, the most informative first, and return their rank."""
    cdef Py_ssize_t i, pivot, rank = 0
    cdef double floor = NO_INFORMATION, largest
    while True:
        largest = 0
        for i in range(size):
            if chosen[i] and matrix[i * size + i] > largest:
                largest, pivot = matrix[i * size + i], i
        floor = max(floor, 1e-12 * largest)
        if largest < floor:
            return rank
        chosen[pivot], rank = 0, rank + 1
        for i in range(size):
            if i != pivot:
                add_scaled(-matrix[i * size + pivot] / largest, matrix + pivot * size, size, matrix + i * size)


@cython.final
cdef class SlopeScores(Statistic):
    """Each test's statistic and degrees of freedom, then the number of levels that occur.

    Test t frees rows ``edges[t]`` to ``edges[t + 1]`` of ``tested``, orthonormal combinations of the design's columns.
    Only the splits between levels that occur take part. ``matrix`` has the information of a coefficient for each
    split and column, the constant first, and is bordered by their score.
    """

    cdef Search search
    cdef Ordinal family
    cdef object owner
    cdef const double* start
    cdef const double* tested
    cdef const Py_ssize_t* edges
    cdef Py_ssize_t n_splits, size
    cdef Py_ssize_t* present
    cdef double* matrix
    cdef double* reduced
    cdef double* half
    cdef double* vector
    # These have a block of rows for each entry.
    cdef double* x
    cdef double* counts
    cdef double* cuts
    cdef double* logs
    cdef double* scores
    cdef double* merged
    cdef double* residuals  # By split, and then the information by pair of splits.
    cdef double* shares  # The same, by lane.
    cdef Py_ssize_t row_of[BLOCK]

    def __init__(self, Search search, Ordinal family, cnp.ndarray start, cnp.ndarray tested, cnp.ndarray edges):
        cdef Py_ssize_t k = family.n_levels, n = k * (family.n_columns + 1)
        self.search, self.family, self.likelihood = search, family, search.solver.likelihood
        self.owner, self.width = (start, tested, edges), 2 * len(edges) - 1
        self.start, self.tested, self.edges = doubles(start), doubles(tested), indices(edges)
        self.present = <Py_ssize_t*>self.take(k, sizeof(Py_ssize_t))
        self.matrix, self.reduced, self.half = self.zeros(n * n), self.zeros(n * n), self.zeros(n * n)
        self.vector, self.x = self.zeros(n), self.zeros((family.n_columns + 1) * BLOCK)
        self.counts, self.cuts = self.zeros((k + 1) * BLOCK), self.zeros(k * BLOCK)
        self.logs, self.merged, self.scores = self.zeros(k * BLOCK), self.zeros(k * BLOCK), self.zeros(k * k * BLOCK)
        self.residuals, self.shares = self.zeros(k * k * BLOCK), self.zeros(k * k * BLOCK)

    cdef void add_nodes(self, Py_ssize_t n) noexcept nogil:
        """Add n shares of the rows' residuals and information. Each lane holds one row at one node."""
        cdef Py_ssize_t i, j, k, s, t, level, part, q = self.n_splits, m = self.family.n_thresholds
        cdef double* pairs = self.shares + q * BLOCK
        cdef vec score, expected
        self.family.levels_at(self.cuts, self.cuts, BLOCK, self.logs, self.scores)
        fill(self.shares, q * (q + 3) // 2 * BLOCK, 0)
        for k in range(q + 1):
            level = self.present[k]
            for part in range(BLOCK // LANES):
                i = part * LANES
                expected = load(self.counts + (m + 1) * BLOCK + i) * vexp(load(self.logs + level * BLOCK + i))
                for s in range(q):
                    score = splat(0)
                    for j in range(self.present[s], self.present[s + 1]):
                        score = score + load(self.scores + (level * m + j) * BLOCK + i)
                    store(self.merged + s * BLOCK, score)
                    j = s * BLOCK + i
                    store(self.shares + j, load(self.shares + j) + score * load(self.counts + level * BLOCK + i))
                    for t in range(s + 1):
                        j = (s * (s + 1) // 2 + t) * BLOCK + i
                        store(pairs + j, load(pairs + j) + expected * score * load(self.merged + t * BLOCK))
        for i in range(n):
            for j in range(q * (q + 3) // 2):
                self.residuals[j * BLOCK + self.row_of[i]] += self.shares[j * BLOCK + i]

    cdef void add_rows(self, const double* theta, Posterior b, Py_ssize_t row, Py_ssize_t n,
                       const double* outcome) noexcept nogil:
        """Add up to a block of one cluster's rows. ``vector`` collects their information with its intercept."""
        cdef Py_ssize_t i, j, k, s, t, q = self.n_splits, m = self.family.n_thresholds, p = self.family.n_columns + 1
        cdef Py_ssize_t lane = 0
        cdef const double* pair
        fill(self.residuals, q * (q + 3) // 2 * BLOCK, 0)
        for i in range(n):
            for j in range(p):
                self.x[j * BLOCK + i] = self.family.x[(j - 1) * self.family.stride + row + i] if j else 1
            for k in range(b.count):
                if b.weights[k] > NEGLIGIBLE:
                    for j in range(m + 1):
                        self.cuts[j * BLOCK + lane] = theta[j] - b.nodes[k] - self.family.eta[row + i]
                        self.counts[j * BLOCK + lane] = b.weights[k] * outcome[i * (m + 1) + j]
                    self.counts[(m + 1) * BLOCK + lane] = b.weights[k] * self.family.trials[row + i]
                    self.row_of[lane], lane = i, (lane + 1) % BLOCK
                    if lane == 0:
                        self.add_nodes(BLOCK)
        if lane:
            self.add_nodes(lane)
        for s in range(q):
            add_products(self.x, BLOCK, p, BLOCK, self.residuals + s * BLOCK, self.matrix + q * p * self.size + s * p)
            fill(self.merged, BLOCK, 0)
            for t in range(q):
                pair = self.residuals + (q + max(s, t) * (max(s, t) + 1) // 2 + min(s, t)) * BLOCK
                add_scaled(1, pair, BLOCK, self.merged)
                if t <= s:
                    add_gram(self.x, BLOCK, p, BLOCK, pair, self.matrix + s * p * self.size + t * p, self.size)
            add_products(self.x, BLOCK, p, BLOCK, self.merged, self.vector + s * p)

    cdef void fill_matrix(self, const double* theta, const double* outcome) noexcept nogil:
        cdef Py_ssize_t i, j, s, t, row, n, q = self.n_splits, p = self.family.n_columns + 1, size = self.size
        cdef double precision
        cdef Posterior b
        fill(self.matrix, size * size, 0)
        for i in range(self.family.n_units):
            b, row = self.likelihood.posterior(theta, i), self.family.units[i].first_row
            fill(self.vector, size, 0)
            while row < self.family.units[i].end_row:
                n = min(<Py_ssize_t>BLOCK, self.family.units[i].end_row - row)
                self.add_rows(theta, b, row, n, outcome)
                row, outcome = row + n, outcome + n * self.family.n_levels
            if b.variance > 0:
                precision = 1 / b.variance
                for s in range(q):
                    precision += self.vector[s * p]
                for j in range(size - 1):
                    add_scaled(-self.vector[j] / precision, self.vector, size, self.reduced + j * size)
        for s in range(q):  # Each block is symmetric, and only its lower triangle is set.
            for t in range(s):
                for i in range(p):
                    for j in range(i):
                        self.matrix[(s * p + j) * size + t * p + i] = self.matrix[(s * p + i) * size + t * p + j]
        add_scaled(1, self.reduced, size * size, self.matrix)
        mirror(self.matrix, size)

    cdef Py_ssize_t turn(self, Py_ssize_t test, const double* source, Py_ssize_t n, double* target) noexcept nogil:
        """For each of n rows, a column of its entries in the test's directions and then the score. Counts those."""
        cdef Py_ssize_t i, k, s, count = 0, p = self.family.n_columns
        for i in range(n):
            count = 0
            for s in range(1, self.n_splits):
                for k in range(self.edges[test], self.edges[test + 1]):
                    target[count * n + i] = dot(self.tested + k * p, source + i * self.size + s * (p + 1) + 1, p)
                    count += 1
            target[count * n + i] = source[(i + 1) * self.size - 1]
        return count + 1

    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil:
        cdef Py_ssize_t i, j, n = 0, p = self.family.n_columns + 1
        cdef double* theta = out + self.width
        cdef Lead lead = Lead(NULL, INFINITY, False, simulated=True)  # The data themselves start at their maximum.
        for i in range(self.family.n_levels):
            self.present[n] = i
            n += self.family.level_totals[i] > 0
        self.n_splits, self.size = n - 1, (n - 1) * p + 1
        fill(out, self.width, 0)
        out[self.width - 1] = n
        copy(self.start, self.search.size, theta)
        if n < 3:
            return
        if isnan(self.search.maximize(theta, &lead, NULL).value):
            fill(out, self.width - 1, NAN)
            return
        n = self.size
        fill(self.reduced, n * n, 0)
        self.fill_matrix(theta, outcome)
        for i in range(n):  # The first split's slopes become the common ones, which are fitted like the thresholds.
            self.vector[i] = i < n - 1 and (i < p or i % p == 0)
            if i >= p and i % p:
                add_scaled(1, self.matrix + i * n, n, self.matrix + i % p * n)
                for j in range(n):
                    self.matrix[j * n + i % p] += self.matrix[j * n + i]
        eliminate(self.matrix, n, self.vector)
        self.matrix[n * n - 1] = 0
        for i in range(self.width // 2):
            j = self.turn(i, self.half, self.turn(i, self.matrix, n, self.half), self.reduced)
            fill(self.vector, j - 1, 1)
            self.vector[j - 1] = 0
            out[2 * i + 1] = eliminate(self.reduced, j, self.vector)
            out[2 * i] = 0 - self.reduced[j * j - 1]
