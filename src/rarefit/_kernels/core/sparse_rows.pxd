from rarefit._kernels.core.workspace cimport Workspace


cdef class SparseRows(Workspace):
    cdef const Py_ssize_t* start
    cdef const Py_ssize_t* column
    cdef const double* value
    cdef const double* whitener
    cdef Py_ssize_t n_rows, width, first, stride
    cdef double* square
    cdef double* other
    cdef double* vector
    cdef void combine(self, const double* coefficients, const double* offset, double* out) noexcept nogil
    cdef void add_products(self, const double* weights, double* out) noexcept nogil
    cdef void add_information(self, const double* weights, double* out, Py_ssize_t out_stride) noexcept nogil
    cdef void squared_lengths(self, const double* lower, double* out) noexcept nogil
    cdef void multiply_and_turn(self, const double* lower) noexcept nogil
