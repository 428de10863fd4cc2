"""A reversible Markov chain on the outcomes that keep each stratum's events and each covariate's sum.

A proposal is a few swaps, each of which moves events from an occupied cell to one in the same stratum. The last is
looked up so that the sums stay: either its target or, as small strata need, both its cells. Metropolis and Hastings's
rule accepts it.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport exp, lgamma, log
from libc.stdint cimport int64_t, uint64_t

import numpy as np

from rarefit._kernels.core.arrays cimport checked, doubles
from rarefit._kernels.core.streams cimport Stream, open_stream, uniform

cnp.import_array()

cdef enum:
    MOST_SWAPS = 12
    PROPOSALS_PER_SIGNAL_CHECK = 200000

cdef double ANOTHER_SWAP = 0.6  # Longer proposals seldom succeed, but join outcomes that short ones cannot.

cdef struct Cell:
    # ``code`` is a hash that is linear in the covariates. Cells are in order of stratum and then of code.
    int64_t code, n_alike, size, count, first, end

cdef struct Pair:
    int64_t code, n_alike, source, target  # In order of the target's code less the source's.


cdef inline int64_t last_up_to(const int64_t* codes, Py_ssize_t stride, int64_t at, int64_t end,
                               int64_t code) noexcept nogil:
    cdef int64_t half, size = end - at
    while size > 1:
        half = size >> 1
        at += half * (codes[stride * (at + half)] <= code)
        size -= half
    return at


@cython.final
cdef class Swaps:
    """``cells`` is changed as the chain moves. Cell ``free`` has weight 1. A swap moves up to ``longest`` events."""

    cdef object arrays
    cdef Cell* cells
    cdef const Pair* pairs
    cdef const double* offsets
    cdef const int64_t* tested
    cdef int64_t* occupied
    cdef int64_t* places  # Of each cell in that list.
    cdef Py_ssize_t n_occupied, n_pairs, n_tested, free
    cdef double log_longest
    cdef Stream stream

    def __init__(self, cells, pairs, tested, offsets, free, longest, key, index):
        cdef uint64_t[2] words = key
        cdef Py_ssize_t i
        lists = np.full((2, len(cells)), -1, np.int64)
        self.arrays = cells, pairs, tested, offsets, lists
        self.pairs, self.n_pairs = <Pair*>checked(pairs, cnp.NPY_INT64), len(pairs)
        self.cells, self.tested = <Cell*>checked(cells, cnp.NPY_INT64), <int64_t*>checked(tested, cnp.NPY_INT64)
        self.occupied, self.places = <int64_t*>checked(lists, cnp.NPY_INT64), <int64_t*>checked(lists[1], cnp.NPY_INT64)
        self.offsets, self.n_tested, self.free = doubles(offsets), tested.shape[1], free
        self.log_longest = log(longest) if longest >= 2 else 0
        for i in range(len(cells)):
            self.relist(i)
        open_stream(&self.stream, words, index)

    def run(self, Py_ssize_t n_draws, Py_ssize_t spacing):
        """The tested sums less their first values: a row of zeros, then one after every ``spacing`` proposals."""
        result = np.zeros((n_draws + 1, self.n_tested), np.int64)
        cdef int64_t* sums = <int64_t*>checked(result, cnp.NPY_INT64)
        cdef Py_ssize_t j, _proposal, unchecked = 0
        with nogil:
            for _ in range(n_draws):
                sums += self.n_tested
                for j in range(self.n_tested):
                    sums[j] = sums[j - self.n_tested]
                for _proposal in range(spacing):
                    self.propose(sums)
                unchecked += spacing
                if unchecked > PROPOSALS_PER_SIGNAL_CHECK:
                    unchecked = 0
                    with gil:
                        PyErr_CheckSignals()
        return result

    cdef inline int64_t below(self, int64_t n) noexcept nogil:
        return <int64_t>(uniform(&self.stream) * n)

    cdef void relist(self, int64_t i) noexcept nogil:
        if self.cells[i].count and self.places[i] < 0:
            self.occupied[self.n_occupied], self.places[i] = i, self.n_occupied
            self.n_occupied += 1
        elif not self.cells[i].count and self.places[i] >= 0:
            self.n_occupied -= 1
            self.occupied[self.places[i]] = self.occupied[self.n_occupied]
            self.places[self.occupied[self.n_occupied]] = self.places[i]
            self.places[i] = -1

    cdef inline double close_by_target(self, uint64_t code, int64_t* source, int64_t* target) noexcept nogil:
        """Choose a swap that adds ``code``. Return the odds of proposing its reverse, or 0 if there is none."""
        source[0] = self.occupied[self.below(self.n_occupied)]
        cdef const Cell* own = self.cells + source[0]
        cdef int64_t wanted = <int64_t>(code + <uint64_t>own.code)
        cdef int64_t at = last_up_to(&self.cells.code, sizeof(Cell) // 8, own.first, own.end, wanted)
        if self.cells[at].code != wanted:
            return 0
        target[0] = at - self.below(self.cells[at].n_alike)
        return <double>self.cells[at].n_alike / own.n_alike

    cdef inline double close_by_pair(self, uint64_t code, int64_t* source, int64_t* target) noexcept nogil:
        """Likewise, from the list of pairs, which holds the reverse of each."""
        cdef const Pair* pair = self.pairs + last_up_to(<int64_t*>self.pairs, sizeof(Pair) // 8, 0, self.n_pairs,
                                                        <int64_t>code)
        if pair.code != <int64_t>code:
            return 0
        pair -= self.below(pair.n_alike)
        source[0], target[0] = pair.source, pair.target
        return self.cells[pair.source].count > 0

    cdef inline double log_gain(self, int64_t i, int64_t count, int64_t length) noexcept nogil:
        """In a cell's log weight, from ``count`` to ``length`` more."""
        cdef double rest = self.cells[i].size - count
        if i == self.free:
            return 0
        if length == 1:
            return log(rest / (count + 1)) + self.offsets[i]
        return (lgamma(rest + 1) - lgamma(rest - length + 1) + lgamma(count + 1) - lgamma(count + length + 1)
                + length * self.offsets[i])

    cdef void propose(self, int64_t* sums) noexcept nogil:
        cdef int64_t sources[MOST_SWAPS]
        cdef int64_t targets[MOST_SWAPS]
        cdef Cell* cells = self.cells
        cdef Cell* cell
        cdef uint64_t code = 0
        cdef int64_t length = 1, n_occupied = self.n_occupied
        cdef Py_ssize_t i, j, n = 0
        cdef bint possible = True, paired = self.n_pairs > 0 and uniform(&self.stream) < 0.5
        cdef double log_ratio = 0, odds
        while n < MOST_SWAPS - 1 and uniform(&self.stream) < ANOTHER_SWAP:
            sources[n] = self.occupied[self.below(self.n_occupied)]
            cell = cells + sources[n]
            targets[n] = cell.first + self.below(cell.end - cell.first)
            code += <uint64_t>cell.code - <uint64_t>cells[targets[n]].code
            n += 1
        if paired:
            odds = self.close_by_pair(code, sources + n, targets + n)
        else:
            odds = self.close_by_target(code, sources + n, targets + n)
        if odds == 0 or (n == 0 and targets[0] == sources[0]):
            return
        n += 1
        if self.log_longest and uniform(&self.stream) < 0.5:
            length = <int64_t>exp(self.log_longest * uniform(&self.stream))

        # All leave before any arrives, so that the reverse proposal passes through the same counts.
        for i in range(n):
            cell = cells + sources[i]
            cell.count -= length
            n_occupied -= cell.count == 0
            possible = possible and cell.count >= 0
            if possible:
                log_ratio -= self.log_gain(sources[i], cell.count, length)
        for i in range(n):
            cell = cells + targets[i]
            n_occupied += cell.count == 0
            cell.count += length
            possible = possible and cell.count <= cell.size
            if possible:
                log_ratio += self.log_gain(targets[i], cell.count - length, length)
        if possible:
            log_ratio += (n - paired) * log(<double>self.n_occupied / n_occupied)
            possible = uniform(&self.stream) < odds * exp(log_ratio)
        for i in range(n):
            if possible:
                self.relist(sources[i])
                self.relist(targets[i])
                for j in range(self.n_tested):
                    sums[j] += length * (self.tested[targets[i] * self.n_tested + j]
                                         - self.tested[sources[i] * self.n_tested + j])
            else:
                cells[sources[i]].count += length
                cells[targets[i]].count -= length
