from rarefit._kernels.core.lanes cimport vec
from rarefit._kernels.core.likelihood cimport Family
from rarefit._kernels.core.streams cimport Stream

cdef enum:
    MOST_NODES = 32  # No variance needs more than 28.

cdef struct Complex:
    vec re, im

cdef struct Batch:
    # A set in each lane. Its rows are these registers of every array of slots.
    Py_ssize_t first, end
    bint single  # Each has one case.
    int bits  # Of the largest number of trials.
    vec cases, size, copies


cdef class Conditional(Family):
    cdef Batch* batches
    cdef Py_ssize_t n_batches, n_slots, n_nodes
    cdef bint foreign
    cdef double allowance
    # By pattern.
    cdef double* cases
    cdef double* sizes
    cdef Py_ssize_t* first_slot
    # By slot.
    cdef vec* columns
    cdef vec* centred
    cdef vec* offsets
    cdef vec* counts
    cdef vec* events
    cdef vec* log_odds
    cdef vec* chance
    cdef vec* variance
    cdef vec* residual
    # Of the last batch with several cases.
    cdef Complex turns[MOST_NODES]
    cdef Complex weights[MOST_NODES]
    cdef Complex* means
    cdef Complex* work
    cdef vec* between
    cdef int arrange(self, const Py_ssize_t* order, Py_ssize_t n_single, Py_ssize_t n_sets) except -1
    cdef void gather(self, Batch* batch, Py_ssize_t lane, Py_ssize_t pattern, bint spare) noexcept nogil
    cdef vec share_out(self, const Batch* batch) noexcept nogil
    cdef void tilt(self, const Batch* batch) noexcept nogil
    cdef void weigh(self, const double* theta) noexcept nogil
    cdef void centre(self, const Batch* batch, const vec* weights, vec scale) noexcept nogil
    cdef vec place_nodes(self, const Batch* batch, vec variance, vec cases) noexcept nogil
    cdef vec mix(self, const Batch* batch) noexcept nogil
    cdef void add_between(self, const Batch* batch) noexcept nogil
    cdef double accumulate(self) noexcept nogil
    cdef void find_skewness(self, const double* inverse, const vec* forms, vec* out) noexcept nogil
    cdef void mix_skewness(self, const Batch* batch, const double* inverse, const vec* forms, vec* out) noexcept nogil
    cdef void draw_set(self, Py_ssize_t pattern, Stream* stream, double* outcome) noexcept nogil
