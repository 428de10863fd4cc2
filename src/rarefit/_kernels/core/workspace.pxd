cdef class Workspace:
    cdef void* blocks
    cdef void* take(self, Py_ssize_t count, Py_ssize_t width) except NULL
    cdef void* keep(self, void* memory, Py_ssize_t size) except NULL
    cdef double* room(self, Py_ssize_t count) except NULL
    cdef double* zeros(self, Py_ssize_t count) except NULL


cdef class Signal:
    cdef public bint stop
