"""The scores for adding a random effect, of variance 0, to a model with at most a random intercept.

Rows that would share the effect give the posterior mean of (sum of z times residual)^2 less its information. That is
estimated by the squared residuals, which leaves only pairs of trials, so a curve in z is not taken for variation.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport INFINITY, NAN, isnan

from rarefit._kernels.core.arrays cimport BLOCK, copy, doubles, fill, indices
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, total, vec, vexp
from rarefit._kernels.core.likelihood cimport Family, Posterior, Unit, thresholds_of
from rarefit._kernels.resampling.replicates cimport Statistic
from rarefit._kernels.solve.search cimport Lead, Search

cnp.import_array()

cdef double NEGLIGIBLE = 1e-7  # The posterior weight of a block of nodes; the fit is no more accurate.


@cython.final
cdef class VarianceScores(Statistic):
    """Each test's score, then each one's variance were the intercepts known, then its sum of squares over clusters.

    In test t, the new effect multiplies ``z[row, t]``, and a cluster's rows share it if ``slots[row, t]`` is the same.
    No two tests use one slot.
    """

    cdef Search search
    cdef Family family
    cdef object owner
    cdef const double* start
    cdef const double* z
    cdef const Py_ssize_t* slots
    cdef Py_ssize_t n_tests, n_cuts, n_counts
    cdef double* own  # One cluster's scores.
    cdef double* events  # By cluster.
    # These have a block of nodes for each entry.
    cdef double* cuts
    cdef double* logs
    cdef double* scores
    cdef double* sums  # By slot: of z times the residual, and of its variance.
    cdef double* pairs  # By test: the score, and half its variance.

    def __init__(self, Search search, Family family, cnp.ndarray start, cnp.ndarray z, cnp.ndarray slots):
        cdef Py_ssize_t m = max(family.n_thresholds, 1)
        self.search, self.family, self.likelihood = search, family, search.solver.likelihood
        self.owner, self.start, self.z, self.slots = (start, z, slots), doubles(start), doubles(z), indices(slots)
        self.n_tests, self.n_cuts, self.n_counts = z.shape[1], m, family.outcome_size // family.n_cells
        self.width, self.own, self.events = 3 * self.n_tests, self.zeros(self.n_tests), self.zeros(family.n_clusters)
        self.cuts, self.logs = self.zeros(m * BLOCK), self.zeros((m + 1) * BLOCK)
        self.scores, self.pairs = self.zeros((m + 1) * m * BLOCK), self.zeros(2 * self.n_tests * BLOCK)
        self.sums = self.zeros(2 * (slots.max() + 1) * BLOCK)

    cdef void add_row(self, Py_ssize_t row, const double* counts) noexcept nogil:
        """At the block of nodes that ``cuts`` are for. Each trial's pair with itself is taken off."""
        cdef Py_ssize_t i, j, t, part, level, m = self.n_cuts
        cdef double count, z, trials = self.family.trials[row]
        cdef double* sums
        cdef double* pairs
        cdef vec score, residual, squares, information
        self.family.levels_at(self.cuts, self.cuts, BLOCK, self.logs, self.scores)
        for part in range(BLOCK // LANES):
            i = part * LANES
            residual = squares = information = splat(0)
            for level in range(m + 1):
                count = counts[level] if self.n_counts > 1 else counts[0] if level else trials - counts[0]
                score = splat(0)
                for j in range(m):
                    score = score + load(self.scores + (level * m + j) * BLOCK + i)
                residual, squares = residual + count * score, squares + count * score * score
                information = information + vexp(load(self.logs + level * BLOCK + i)) * score * score
            for t in range(self.n_tests):
                z, pairs = self.z[row * self.n_tests + t], self.pairs + 2 * t * BLOCK + i
                sums = self.sums + 2 * self.slots[row * self.n_tests + t] * BLOCK + i
                store(sums, load(sums) + z * residual)
                store(sums + BLOCK, load(sums + BLOCK) + z * z * trials * information)
                store(pairs, load(pairs) - z * z * squares)
                store(pairs + BLOCK, load(pairs + BLOCK) - z * z * z * z * trials * information * information)

    cdef void square_sums(self, const Unit* unit) noexcept nogil:
        """A slot is emptied when it is first met, and so counts once."""
        cdef Py_ssize_t row, t, i
        cdef double* sums
        cdef double* pairs
        for row in range(unit.first_row, unit.end_row):
            for t in range(self.n_tests):
                sums, pairs = self.sums + 2 * self.slots[row * self.n_tests + t] * BLOCK, self.pairs + 2 * t * BLOCK
                for i in range(2 * BLOCK // LANES):
                    store(pairs + i * LANES, load(pairs + i * LANES) + load(sums + i * LANES) * load(sums + i * LANES))
                    store(sums + i * LANES, splat(0))

    cdef void add_cluster(self, const double* theta, const Unit* unit, Posterior b, const double* outcome,
                          double* out) noexcept nogil:
        cdef Py_ssize_t i, j, t, row, block, n = self.n_tests
        cdef double nodes[BLOCK]
        cdef double weights[BLOCK]
        cdef double mass, threshold
        cdef vec weight
        fill(self.own, n, 0)
        for block in range((b.count + BLOCK - 1) // BLOCK):
            mass = 0
            for i in range(BLOCK):
                j = block * BLOCK + i
                nodes[i], weights[i] = b.nodes[min(j, b.count - 1)], b.weights[j] if j < b.count else 0
                mass += weights[i]
            if mass < NEGLIGIBLE:
                continue
            fill(self.pairs, 2 * n * BLOCK, 0)
            for row in range(unit.first_row, unit.end_row):
                for j in range(self.n_cuts):
                    threshold = thresholds_of(self.family, row)[j]
                    for i in range(BLOCK):
                        self.cuts[j * BLOCK + i] = threshold - self.family.eta[row] - nodes[i]
                self.add_row(row, outcome + (row - unit.first_row) * self.n_counts)
            self.square_sums(unit)
            for i in range(BLOCK // LANES):
                weight = load(weights + i * LANES)
                for t in range(n):
                    self.own[t] += total(weight * load(self.pairs + 2 * t * BLOCK + i * LANES))
                    out[n + t] += 2 * total(weight * load(self.pairs + (2 * t + 1) * BLOCK + i * LANES))
        for t in range(n):
            out[t] += self.own[t]
            out[2 * n + t] += self.own[t] * self.own[t]

    cdef void compute(self, const double* outcome, bint varies, double* out) noexcept nogil:
        cdef Py_ssize_t i, k, pattern, size, copies, unit = 0
        cdef const Unit* units = self.family.units
        cdef double* theta = out + self.width
        cdef Lead lead = Lead(NULL, INFINITY, False, simulated=True)  # The data themselves start at their maximum.
        cdef Posterior b
        fill(out, self.width, 0)
        copy(self.start, self.search.size, theta)
        if not varies:
            return
        if isnan(self.search.maximize(theta, &lead, NULL).value):
            fill(out, self.width, NAN)
            return
        for pattern in range(self.family.n_patterns):
            size = (units[unit].end_row - units[unit].first_row) * self.n_counts
            copies = self.family.pattern_copies[pattern]
            if self.n_counts > 1:  # Every cluster is a unit.
                for i in range(copies):
                    b = self.likelihood.posterior(theta, unit)
                    self.add_cluster(theta, units + unit, b, outcome + i * size, out)
                    unit += 1
            else:  # A unit is the clusters with one total.
                fill(self.events, copies, 0)
                for i in range(copies):
                    for k in range(size):
                        self.events[i] += outcome[i * size + k]
                while unit < self.family.n_units and units[unit].first_row == self.family.pattern_start[pattern]:
                    b = self.likelihood.posterior(theta, unit)
                    for i in range(copies):
                        if self.events[i] == units[unit].summary:
                            self.add_cluster(theta, units + unit, b, outcome + i * size, out)
                    unit += 1
            outcome += copies * size
