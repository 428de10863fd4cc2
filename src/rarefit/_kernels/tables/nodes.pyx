"""The nodes of a network that is built a stage at a time, hashed by their keys, within bounds on work and memory."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from libc.string cimport memset

from rarefit._kernels.core.streams cimport open_stream

cdef enum:
    STEPS_PER_SIGNAL_CHECK = 1000000


class TooLarge(Exception):
    """The network needs more work or memory than allowed."""


cdef class Nodes:
    """A key is ``width`` whole numbers."""

    def __init__(self, width, max_steps, max_bytes):
        self.width, self.max_steps, self.bytes_left = width, max_steps, max_bytes
        open_stream(&self.stream, [0, 0], 0)

    def __dealloc__(self):
        for i in range(<int>N_BUFFERS):
            PyMem_RawFree(self.buffers[i].data)

    cdef int grow(self, Buffer* buffer, Py_ssize_t size) except -1 nogil:
        size += size // 4
        self.bytes_left -= size - buffer.size
        if self.bytes_left < 0:
            with gil:
                raise TooLarge
        cdef void* data = PyMem_RawRealloc(buffer.data, size)
        if data == NULL:
            with gil:
                raise MemoryError
        buffer.data, buffer.size = <char*>data, size
        return 0

    cdef int check(self) except -1 nogil:
        self.next_check = min(self.steps + STEPS_PER_SIGNAL_CHECK, self.max_steps)
        with gil:
            PyErr_CheckSignals()
            if self.steps > self.max_steps:
                raise TooLarge
        return 0

    cdef int rehash(self, int n_slots) except -1 nogil:
        cdef Py_ssize_t i
        self.n_slots = n_slots
        memset(reserve(self, SLOTS, n_slots * sizeof(int)), 255, n_slots * sizeof(int))
        for i in range(self.n_new):
            slot_of(self, <int64_t*>self.buffers[NEW_KEYS].data + i * self.width)[0] = i
        return 0

    cdef void next_stage(self) noexcept nogil:
        cdef int i
        for i in range(<int>NEW_KEYS):
            self.buffers[i], self.buffers[NEW_KEYS + i] = self.buffers[NEW_KEYS + i], self.buffers[i]
