from rarefit._kernels.core.likelihood cimport Family
from rarefit._kernels.core.workspace cimport Workspace
from rarefit._kernels.random.covariance cimport MOST_EFFECTS


cdef class Hierarchy(Workspace):
    cdef object owner
    cdef int n_effects, n_levels
    cdef int level[MOST_EFFECTS]  # Of each effect.
    cdef Py_ssize_t n_leaves
    cdef Py_ssize_t n_groups[MOST_EFFECTS]  # By level, as are the next two.
    cdef const Py_ssize_t* first_leaf[MOST_EFFECTS]
    cdef const Py_ssize_t* first_child[MOST_EFFECTS]
    cdef const double* z  # A row of leaves for each effect.
    cdef const Py_ssize_t* pattern
    # For the outcome adopted: the cluster that stands for each, and for how many each stands.
    cdef Py_ssize_t* model
    cdef double* copies
    cdef double* signatures
    cdef Py_ssize_t* first_signature
    cdef Py_ssize_t* table
    cdef Py_ssize_t slots
    cdef void sign(self, Family family, const double* outcome) noexcept nogil
    cdef void merge(self, Family family, const double* outcome) noexcept nogil
