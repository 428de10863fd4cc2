cdef double long_dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil
cdef void long_add_scaled(double scale, const double* source, Py_ssize_t n, double* target) noexcept nogil
cdef void combine(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* coefficients,
                  const double* offset, double* out) noexcept nogil
cdef void add_products(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* weights,
                       double* out) noexcept nogil
cdef void add_gram(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* weights,
                   double* out, Py_ssize_t out_stride) noexcept nogil
cdef void cross(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* right, Py_ssize_t width,
                double* out, Py_ssize_t out_stride, bint adding) noexcept nogil
cdef void lower_times(const double* lower, const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n,
                      double* out, Py_ssize_t out_stride) noexcept nogil
cdef void add_row_forms(const double* x, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* matrix,
                        Py_ssize_t matrix_stride, double* out) noexcept nogil
cdef void mirror(double* matrix, Py_ssize_t p) noexcept nogil
cdef double cholesky(double* matrix, Py_ssize_t p, double floor, Py_ssize_t guarded) noexcept nogil
cdef void solve(const double* factor, Py_ssize_t stride, Py_ssize_t p, double* vector) noexcept nogil
cdef void invert(double* matrix, Py_ssize_t p, double* inverse) noexcept nogil
cdef void invert_lower(const double* factor, Py_ssize_t p, double* inverse) noexcept nogil


# Vectors of parameters are mostly too short to repay a call.

cdef inline double dot(const double* a, const double* b, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i
    cdef double result = 0
    if n >= 8:
        return long_dot(a, b, n)
    for i in range(n):
        result += a[i] * b[i]
    return result


cdef inline void add_scaled(double scale, const double* source, Py_ssize_t n, double* target) noexcept nogil:
    """target += scale source."""
    cdef Py_ssize_t i
    if n >= 8:
        long_add_scaled(scale, source, n, target)
        return
    for i in range(n):
        target[i] += scale * source[i]


cdef inline Py_ssize_t argmax(const double* values, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, best = 0
    for i in range(n):
        if values[i] > values[best]:
            best = i
    return best
