# rarefit's interface for Cython. docs/embedding.md says when a function takes the GIL.
#
# The caller owns every buffer, and their lengths cannot be checked. X is n_rows x n_columns, by rows, without an
# intercept column. groups are any labels in any order. y is 0 or 1, or counts events if trials is given. With
# p = n_columns + intercept, params has p entries, the intercept first, and cov has p x p. gradient has p, and in a
# mixed model one more for tau. These may be NULL: trials, offset, gradient, X if it has no columns, and every result
# of a fit or of the Fisher test.
#
# A log-likelihood takes a tau from 0 to 65,536; for a Firth model pass 0. It includes the binomial coefficients.
# A fit does not depend on earlier calls. A mixed log-likelihood reuses the last call's quadrature ranges, which can
# move it by about 1e-9.

from libc.stdint cimport int64_t


# After any status but OK and NOT_CONVERGED the results are untouched, for a whole batch. To learn why an input is
# refused, pass it to rarefit.logistic.
cdef enum Status:
    OK = 0  # As in Python, estimates and tau can be infinite, and a covariance NaN. A Firth model's tau is NaN.
    BAD_INPUT = 1  # What Python refuses, a needed pointer that is NULL, or a model with no valid outcome.
    REDUNDANT_COLUMN = 2  # A column is a linear combination of the others and any intercept.
    OUT_OF_MEMORY = 3
    NOT_CONVERGED = 4  # A search or an integral failed. The coefficients and the log-likelihood are NaN.
    INTERRUPTED = 5  # Ctrl-C came while the call held the GIL. The signal is still pending for your program.
    INTERNAL_ERROR = 6  # Any other failure.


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
