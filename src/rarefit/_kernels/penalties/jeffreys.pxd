from rarefit._kernels.families.binary cimport Binary
from rarefit._kernels.core.likelihood cimport Wrapper

cdef double grade(double* rows, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* log_weight,
                  double* rounding, double* scratch, double* reflector) noexcept nogil


cdef class Jeffreys(Wrapper):
    cdef Binary family
    cdef double scale, largest_variance, largest_hat
    cdef bint pairwise, partial, graded
    cdef double* factor
    cdef double* whitener
    cdef double* square
    cdef double* tensor
    cdef double* weighted
    cdef double* z
    cdef Py_ssize_t z_stride
    cdef double* eta_variance
    cdef double* skew
    cdef double* scratch
    cdef double factorize(self) noexcept nogil
    cdef double grade_rows(self) noexcept nogil
    cdef void add_rows(self, Py_ssize_t start, Py_ssize_t n, bint exact, bint sparse) noexcept nogil
    cdef void add_tensor_term(self) noexcept nogil
    cdef void add_pairwise_term(self) noexcept nogil


cdef inline void mirror_tensor(double* tensor, Py_ssize_t p) noexcept nogil:
    """Fill a symmetric p x p x p array from its entries with a >= b >= c."""
    cdef Py_ssize_t a, b, c
    cdef double entry
    for a in range(p):
        for b in range(a + 1):
            for c in range(b + 1):
                entry = tensor[(a * p + b) * p + c]
                tensor[(a * p + c) * p + b] = tensor[(b * p + a) * p + c] = tensor[(b * p + c) * p + a] = entry
                tensor[(c * p + a) * p + b] = tensor[(c * p + b) * p + a] = entry
