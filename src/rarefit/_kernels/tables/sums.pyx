"""The distribution of some sufficient statistics of a logistic model given the others (Hirji, Mehta and Patel).

Each stage shares out one cell's events. A node's key is what the later cells have still to supply: the events of the
present stratum, then each covariate's sum. Its value is the log weight of all the ways to reach it.

Before much is spent, random walkers scout the same network. How seldom they meet shows how many nodes it has at least.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport log, log1p
from libc.stdint cimport int64_t
from libc.string cimport memcpy

import numpy as np

from rarefit._kernels.core.arrays cimport checked, copy_of, doubles
from rarefit._kernels.core.streams cimport uniform
from rarefit._kernels.tables.nodes cimport (
    EDGES, KEYS, NEW_PATHS, PATHS, SCRATCH, Nodes, log_sum, place_of, reserve, spend,
)

from rarefit._kernels.tables.nodes import TooLarge

cnp.import_array()

cdef enum:
    STEPS_PER_EDGE = 16  # What a search of the table and a logarithm are charged, against one number of a key.
    PATIENCE = 20  # Scouting waits for one part in this many of the steps allowed, and takes under half as many.

cdef struct Stage:
    # The events in the cell's stratum, those of them that are new with this cell, and the trials in its later cells.
    int64_t size, observed, total, added, room

cdef struct Bound:
    int64_t column, pivot, low, high  # On what is left of a covariate's sum, less the pivot for each event left.


cdef inline int64_t floor_ratio(int64_t a, int64_t b) noexcept nogil:
    return a // b - (a % b < 0)


@cython.final
cdef class Sums(Nodes):
    """``start`` is the observed key, with no events. With ``walkers``, a node's value is the number that reach it."""

    cdef object start
    cdef int n_nodes
    cdef int64_t walkers
    cdef double forecast  # Of the steps without walkers.

    def __init__(self, start, max_steps, max_bytes, walkers=0):
        Nodes.__init__(self, len(start), max_steps, max_bytes)
        memcpy(reserve(self, KEYS, 8 * self.width), checked(start, cnp.NPY_INT64), 8 * self.width)
        (<double*>reserve(self, PATHS, sizeof(double)))[0] = walkers
        self.start, self.n_nodes, self.walkers = start, 1, walkers

    def run(self, values, stages, bounds, offsets, Py_ssize_t free):
        """The last keys and their log weights, relative to the observed outcome's.

        Each array has a row for each cell, and ``values`` begins with a column of ones. Cell ``free`` has weight 1.
        """
        cdef const int64_t* value = <int64_t*>checked(values, cnp.NPY_INT64)
        cdef const Stage* stage = <Stage*>checked(stages, cnp.NPY_INT64)
        cdef const Bound* bound = <Bound*>checked(bounds, cnp.NPY_INT64)
        cdef const double* offset = doubles(offsets)
        cdef Py_ssize_t i, n = len(values), n_bounds = bounds.shape[1]
        cdef double per_edge = STEPS_PER_EDGE + self.width, share = self.max_steps / <double>PATIENCE
        cdef bint scouted = self.walkers
        with nogil:
            for i in range(n):
                if not scouted and self.steps + per_edge * self.n_nodes * min(stage[i].size, stage[i].total) > share:
                    scouted = True
                    with gil:
                        walkers = 1 + int(share / (2 * n * (n_bounds + 2 * per_edge)))
                        scout = Sums(self.start, self.max_steps, self.bytes_left, walkers)
                        scout.run(values, stages, bounds, offsets, free)
                self.weigh(stage[i], offset[i], i == free)
                self.advance(value + i * self.width, stage[i], bound + i * n_bounds, n_bounds)
        keys = np.empty((self.n_nodes, self.width), np.int64)
        memcpy(checked(keys, cnp.NPY_INT64), self.buffers[KEYS].data, keys.nbytes)
        return keys, copy_of(<double*>self.buffers[PATHS].data, self.n_nodes)

    cdef int weigh(self, Stage stage, double offset, bint free) except -1 nogil:
        """Each count's log weight, by ratios from the observed count, since log factorials would cancel."""
        cdef int64_t count, most = min(stage.size, stage.total)
        spend(self, 4 * most)
        cdef double* logs = <double*>reserve(self, EDGES, (most + 1) * sizeof(double))
        logs[stage.observed] = 0
        for count in range(stage.observed, most):
            logs[count + 1] = 0 if free else logs[count] + (log((stage.size - count) / (count + 1.0)) + offset)
        for count in range(stage.observed - 1, -1, -1):
            logs[count] = 0 if free else logs[count + 1] - (log((stage.size - count) / (count + 1.0)) + offset)
        return 0

    cdef int advance(self, const int64_t* value, Stage stage, const Bound* bounds, Py_ssize_t n_bounds) except -1 nogil:
        cdef const double* logs = <double*>self.buffers[EDGES].data
        cdef int64_t* parent
        cdef int64_t least, most, count, left, each, above, below
        cdef Py_ssize_t node, j
        cdef double weight, rate, steps = 0, alone = 0, pairs = 0
        self.n_new = 0
        self.rehash(max(64, self.n_slots // 2))
        for node in range(self.n_nodes):
            parent = <int64_t*>self.buffers[KEYS].data + node * self.width
            parent[0] += stage.added
            least, most = max(0, parent[0] - stage.room), min(stage.size, parent[0])
            # Keep only the counts that leave the later cells a sum that they can reach.
            for j in range(n_bounds):
                if least > most:
                    break
                left = parent[bounds[j].column] - bounds[j].pivot * parent[0]
                each = value[bounds[j].column] - bounds[j].pivot
                above, below = left - bounds[j].low, left - bounds[j].high
                if each < 0:
                    each, above, below = -each, -below, -above
                if most * each > above:
                    most = floor_ratio(above, each) if each else -1
                if least * each < below:
                    least = -floor_ratio(-below, each) if each else most + 1
            spend(self, n_bounds + 1)
            weight = (<double*>self.buffers[PATHS].data)[node]
            if not self.walkers:
                for count in range(least, most + 1):
                    self.add_edge(parent, count, value, weight + logs[count])
                continue
            alone, pairs = alone + (weight == 1), pairs + (weight == 2)
            steps += n_bounds + 1 + max(most - least + 1, 0) * (STEPS_PER_EDGE + self.width)
            # Geometric counts, with the cell's share of the events as their mean, spread the walkers widely.
            rate = log1p((stage.size + stage.room) / (stage.size * (parent[0] + 0.01)))
            for _ in range(<Py_ssize_t>weight if least <= most else 0):
                count = <int64_t>(-log1p(-uniform(&self.stream)) / rate)
                self.add_edge(parent, count if least <= count <= most else least + count % (most - least + 1), value, 1)
        if steps:  # Chao's lower bound on the nodes that no walker met.
            self.forecast += steps * (1 + alone * (alone - 1) / (2 * (pairs + 1)) / self.n_nodes)
        if self.forecast > self.max_steps:
            with gil:
                raise TooLarge
        self.next_stage()
        self.n_nodes = self.n_new
        return 0

    cdef inline int add_edge(self, const int64_t* parent, int64_t count, const int64_t* value,
                             double weight) except -1 nogil:
        cdef int64_t* key = <int64_t*>reserve(self, SCRATCH, 8 * self.width)
        cdef Py_ssize_t j, known = self.n_new
        for j in range(self.width):
            key[j] = parent[j] - count * value[j]
        cdef int place = place_of(self, key)
        cdef double* total = <double*>reserve(self, NEW_PATHS, self.n_new * sizeof(double)) + place
        total[0] = weight if place == known else total[0] + weight if self.walkers else log_sum(total[0], weight)
        return spend(self, STEPS_PER_EDGE + self.width)
