"""What every long-running kernel holds: its buffers, and a signal to stop."""

cimport cython
from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree, PyMem_RawMalloc

cdef extern from *:
    """
    #ifdef RAREFIT_SANITIZE
    #include <sanitizer/asan_interface.h>
    #define forbid(start, end) __asan_poison_memory_region(start, (end) - (start))
    #else
    #define forbid(start, end) ((void)0)
    #endif
    """
    void forbid(char* start, char* end)  # Has AddressSanitizer report any use of these bytes.

cdef enum:
    HEADER = 80  # Bytes, for the link to the block before and for alignment.


cdef class Workspace:
    """Owner of aligned buffers that live as long as it does."""

    cdef void* keep(self, void* memory, Py_ssize_t size) except NULL:
        cdef void** block = <void**>memory
        if block == NULL:
            raise MemoryError(f"Cannot allocate {size:,} bytes of working space.")
        block[0] = self.blocks
        self.blocks = block
        cdef char* start = <char*>((<size_t>block + 71) & ~<size_t>63)
        forbid(<char*>(block + 1), start)
        forbid(start + size, <char*>block + size + HEADER)
        return start

    cdef void* take(self, Py_ssize_t count, Py_ssize_t width) except NULL:
        return self.keep(PyMem_RawCalloc(count * width + HEADER, 1), count * width)

    cdef double* room(self, Py_ssize_t count) except NULL:
        """Not cleared: for a long buffer that is seldom used in full, and is written before it is read."""
        return <double*>self.keep(PyMem_RawMalloc(count * sizeof(double) + HEADER), count * sizeof(double))

    cdef double* zeros(self, Py_ssize_t count) except NULL:
        return <double*>self.take(count, sizeof(double))

    def __dealloc__(self):
        cdef void* block
        while self.blocks:
            block = self.blocks
            self.blocks = (<void**>block)[0]
            PyMem_RawFree(block)


@cython.final
cdef class Signal:
    """Set ``stop`` from another thread to end every kernel that holds this."""
