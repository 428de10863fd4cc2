from libc.math cimport exp, fabs, log1p
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from rarefit._kernels.core.streams cimport Stream

cdef struct Buffer:
    char* data
    Py_ssize_t size

cdef enum:  # The present stage's buffers, then as many for the next stage.
    KEYS, NODES, PATHS, NEW_KEYS, NEW_NODES, NEW_PATHS, SLOTS, EDGES, SCRATCH, N_BUFFERS


cdef class Nodes:
    cdef Buffer buffers[N_BUFFERS]
    cdef int width, n_new, n_slots
    cdef readonly int64_t steps
    cdef int64_t max_steps, next_check, bytes_left
    cdef Stream stream  # For forecasts of the work, which are the same on every run.

    cdef int grow(self, Buffer* buffer, Py_ssize_t size) except -1 nogil
    cdef int check(self) except -1 nogil
    cdef int rehash(self, int n_slots) except -1 nogil
    cdef void next_stage(self) noexcept nogil


cdef inline double log_sum(double a, double b) noexcept nogil:
    return max(a, b) + log1p(exp(-fabs(a - b)))


cdef inline void* reserve(Nodes nodes, int which, Py_ssize_t size) except NULL nogil:
    if size > nodes.buffers[which].size:
        nodes.grow(&nodes.buffers[which], size)
    return nodes.buffers[which].data


cdef inline int spend(Nodes nodes, int64_t steps) except -1 nogil:
    nodes.steps += steps
    return nodes.check() if nodes.steps > nodes.next_check else 0


cdef inline int* slot_of(Nodes nodes, const int64_t* key) noexcept nogil:
    cdef int* slots = <int*>nodes.buffers[SLOTS].data
    cdef int64_t* keys = <int64_t*>nodes.buffers[NEW_KEYS].data
    cdef uint64_t at = 0
    cdef Py_ssize_t i, width = nodes.width
    for i in range(width):
        at = (at + <uint64_t>key[i]) * 0x9E3779B97F4A7C15ULL
    at = (at >> 32) & (nodes.n_slots - 1)
    while slots[at] >= 0 and memcmp(keys + slots[at] * width, key, 8 * width):
        at = (at + 1) & (nodes.n_slots - 1)
    return slots + at


cdef inline int place_of(Nodes nodes, const int64_t* key) except -1 nogil:
    """The number of the next stage's node with this key. One that is not there yet is added, as the last."""
    cdef Py_ssize_t size = 8 * nodes.width
    if 2 * nodes.n_new >= nodes.n_slots:
        nodes.rehash(2 * nodes.n_slots)
    cdef int* slot = slot_of(nodes, key)
    if slot[0] < 0:
        slot[0] = nodes.n_new
        nodes.n_new += 1
        memcpy(<char*>reserve(nodes, NEW_KEYS, nodes.n_new * size) + slot[0] * size, key, size)
    return slot[0]
