cdef class Workspace:
    cdef void* blocks
    cdef void* take(self, Py_ssize_t count, Py_ssize_t width) except NULL
    cdef double* zeros(self, Py_ssize_t count) except NULL


cdef class Signal:
    cdef public bint stop
