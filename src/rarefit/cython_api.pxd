# rarefit's interface for Cython. docs/embedding.md has the details, such as when a function takes the GIL.
#
# The caller owns every buffer. X is n_rows x n_columns, by rows, without an intercept column. With
# p = n_columns + intercept, params has p entries, the intercept first, and cov has p x p. These may be NULL:
# trials, offset, gradient, X if it has no columns, and every result of a fit or of the Fisher test.

from libc.stdint cimport int64_t


cdef enum Status:
    OK = 0  # Estimates may be infinite or NaN, as in the Python API.
    BAD_INPUT = 1
    REDUNDANT_COLUMN = 2
    OUT_OF_MEMORY = 3
    NOT_CONVERGED = 4
    INTERRUPTED = 5
    INTERNAL_ERROR = 6


cdef enum Alternative:
    TWO_SIDED = 0  # By probability ordering.
    LESS = 1
    GREATER = 2
    CENTRAL = 3
    BLAKER = 4


cdef struct Prepared:
    char opaque  # Only pointers to it mean anything. It serves one thread at a time.


# These never take the GIL. A table is four counts, by rows.

cdef const char* status_message(Status status) noexcept nogil

cdef Status fisher_exact(int64_t a, int64_t b, int64_t c, int64_t d, Alternative alternative, bint midp,
                         double* pvalue, double* logpvalue) noexcept nogil

cdef Status fisher_exact_batch(Py_ssize_t n_tables, const int64_t* tables, Alternative alternative, bint midp,
                               double* pvalues, double* logpvalues) noexcept nogil


# These take the GIL to set up and to clean up, but not to compute.

cdef Status firth_fit(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                      const double* trials, const double* offset, bint intercept,
                      double* params, double* cov, double* loglik) noexcept nogil

cdef Status mixed_fit(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                      const int64_t* groups, const double* trials, const double* offset, bint intercept,
                      double* params, double* cov, double* tau, double* loglik) noexcept nogil

cdef Status mixed_loglik(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                         const int64_t* groups, const double* trials, const double* offset, bint intercept,
                         const double* params, double tau, double* loglik, double* gradient) noexcept nogil


# These take the GIL. A model keeps its own copy of the data, and is NULL unless the status is OK.

cdef Status prepare_firth(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* X,
                          const double* trials, const double* offset, bint intercept,
                          Prepared** model) noexcept nogil

cdef Status prepare_mixed(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* X,
                          const int64_t* groups, const double* trials, const double* offset, bint intercept,
                          Prepared** model) noexcept nogil

cdef void free_prepared(Prepared* model) noexcept nogil


# These are for hot loops. Only prepared_fit can take the GIL: where an estimate may be a limit, or a search fails.

cdef Status set_outcome(Prepared* model, const double* y) noexcept nogil

cdef Status prepared_fit(Prepared* model, double* params, double* cov, double* tau, double* loglik) noexcept nogil

cdef Status prepared_loglik(Prepared* model, const double* params, double tau,
                            double* loglik, double* gradient) noexcept nogil
