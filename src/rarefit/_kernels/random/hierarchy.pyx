"""Groups within groups, down to leaves: the family's units, whose rows share one total random effect."""

cimport cython
cimport numpy as cnp
from libc.math cimport rint
from libc.stdint cimport uint64_t
from libc.string cimport memcmp, memcpy, memset

from rarefit._kernels.core.arrays cimport doubles, indices

cnp.import_array()

cdef double GRAIN = 2.0 ** 36  # Sums of unit-sized loadings that agree this closely differ only by rounding.


@cython.final
cdef class Hierarchy(Workspace):
    """``starts`` has each group's first leaf, and then the end, for each level from the outermost.

    Effect e belongs to ``levels[e]`` and multiplies ``z[e]``. Clusters of one ``pattern`` have the same design.
    """

    def __init__(self, Family family, levels, starts, cnp.ndarray z, cnp.ndarray pattern):
        cdef int k
        self.n_effects, self.n_levels, self.n_leaves = len(levels), len(starts), family.n_clusters
        if not (self.n_levels <= self.n_effects == z.shape[0] <= MOST_EFFECTS and z.shape[1] == self.n_leaves
                and family.n_cells == family.n_rows and all([each[len(each) - 1] == z.shape[1] for each in starts])):
            raise ValueError("The groups do not match the family.")
        children = [inner.searchsorted(outer) for outer, inner in zip(starts, starts[1:])]
        self.owner, self.z, self.pattern = (starts, children, z, pattern), doubles(z), indices(pattern)
        for k in range(self.n_effects):
            self.level[k] = levels[k]
        for k in range(self.n_levels):
            self.n_groups[k], self.first_leaf[k] = len(starts[k]) - 1, indices(starts[k])
            self.first_child[k] = indices(children[k]) if k < len(children) else NULL
        self.slots = 4
        while self.slots < 2 * self.n_groups[0]:
            self.slots *= 2
        self.model = <Py_ssize_t*>self.take(2 * self.n_groups[0] + 1 + self.slots, sizeof(Py_ssize_t))
        self.first_signature, self.table = self.model + self.n_groups[0], self.model + 2 * self.n_groups[0] + 1
        self.copies = self.zeros(self.n_groups[0])
        self.signatures = self.zeros(max(family.outcome_size, self.n_effects * self.n_leaves))

    cdef void sign(self, Family family, const double* outcome) noexcept nogil:
        """Write what each cluster's integral depends on: Z'y in its innermost groups if that is enough, or else y."""
        cdef Py_ssize_t i, e, leaf, end, n = 0, group = 0, width = family.outcome_size // family.n_cells
        cdef const Py_ssize_t* innermost = self.first_leaf[self.n_levels - 1]
        cdef double result
        for i in range(self.n_groups[0]):
            end = self.first_leaf[0][i + 1]
            while family.linear_score and innermost[group] < end:
                for e in range(self.n_effects):
                    result = 0
                    for leaf in range(innermost[group], innermost[group + 1]):
                        result += family.units[leaf].summary * self.z[e * self.n_leaves + leaf]
                    self.signatures[n], n = rint(GRAIN * result) + 0.0, n + 1
                group += 1
            while not family.linear_score and n < width * family.pattern_start[end]:
                self.signatures[n], n = outcome[n], n + 1
            self.first_signature[i + 1] = n

    cdef void merge(self, Family family, const double* outcome) noexcept nogil:
        """Find the clusters that share an integral, given the outcome that the family has adopted."""
        cdef Py_ssize_t i, k, slot, other, n
        cdef const double* own
        cdef uint64_t state, word
        self.sign(family, outcome)
        memset(self.table, 0, self.slots * sizeof(Py_ssize_t))
        for i in range(self.n_groups[0]):
            own, n = self.signatures + self.first_signature[i], self.first_signature[i + 1] - self.first_signature[i]
            state = self.pattern[i]
            for k in range(n):
                memcpy(&word, own + k, 8)
                state = (state + word + (word >> 32) + 1) * 0x9E3779B97F4A7C15ULL
                state ^= state >> 31
            slot = state & (self.slots - 1)
            while self.table[slot]:
                other = self.table[slot] - 1
                if self.pattern[other] == self.pattern[i] and memcmp(
                        own, self.signatures + self.first_signature[other], n * sizeof(double)) == 0:
                    break
                slot = (slot + 1) & (self.slots - 1)
            else:
                self.table[slot], other = i + 1, i
            self.model[i], self.copies[i] = other, 0
            self.copies[other] += 1
