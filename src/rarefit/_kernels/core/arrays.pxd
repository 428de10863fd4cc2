# Pointers into NumPy arrays. Unlike memoryviews, these cost nothing to take or to compile.

cimport numpy as cnp

cdef enum:
    BLOCK = 8  # The widest register, in doubles.


cdef inline Py_ssize_t padded(Py_ssize_t n) noexcept nogil:
    return (n + BLOCK - 1) // BLOCK * BLOCK


cdef inline void* checked(cnp.ndarray array, int kind) except? NULL:
    if array is None:
        return NULL
    if not (cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), kind) and cnp.PyArray_ISCARRAY_RO(array)):
        raise TypeError("Kernels take contiguous arrays of their own type.")
    return cnp.PyArray_DATA(array)


cdef inline double* doubles(cnp.ndarray array) except? NULL:
    return <double*>checked(array, cnp.NPY_FLOAT64)


cdef inline Py_ssize_t* indices(cnp.ndarray array) except? NULL:
    return <Py_ssize_t*>checked(array, cnp.NPY_INTP)


cdef inline cnp.ndarray new_doubles(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_FLOAT64, 0)


cdef inline cnp.ndarray new_indices(cnp.npy_intp n):
    return cnp.PyArray_ZEROS(1, &n, cnp.NPY_INTP, 0)


cdef inline cnp.ndarray copy_of(const double* source, Py_ssize_t n):
    cdef cnp.ndarray array = new_doubles(n)
    copy(source, n, <double*>cnp.PyArray_DATA(array))
    return array


cdef inline void copy(const double* source, Py_ssize_t n, double* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        target[i] = source[i]


cdef inline void fill(double* target, Py_ssize_t n, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        target[i] = value
