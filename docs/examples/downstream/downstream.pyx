# cython: language_level=3, boundscheck=False, wraparound=False, freethreading_compatible=True
"""A package that calls every function of rarefit's Cython API, in loops that release the GIL.

Each function returns the statuses first. With ``groups`` a model is mixed; without, it has Firth's penalty.
"""

from libc.stdint cimport int64_t

from rarefit cimport cython_api as rf

import numpy as np


def message(rf.Status status):
    return rf.status_message(status).decode()


def pvalue(int64_t a, int64_t b, int64_t c, int64_t d):
    cdef double result
    cdef rf.Status status
    with nogil:
        status = rf.fisher_exact(a, b, c, d, rf.TWO_SIDED, False, &result, NULL)
    if status != rf.OK:
        raise ValueError(rf.status_message(status).decode())
    return result


def fisher_tests(const int64_t[:, ::1] tables, rf.Alternative alternative=rf.TWO_SIDED, bint midp=False,
                 bint batch=True):
    """P-values and their logarithms for rows of four counts, in one call or one each."""
    cdef Py_ssize_t i, n = len(tables)
    cdef double[:, ::1] out = np.full((2, n), np.nan)
    cdef rf.Status status = rf.OK
    require(tables.shape[1] == 4)
    with nogil:
        if batch:
            status = rf.fisher_exact_batch(n, &tables[0, 0], alternative, midp, &out[0, 0], &out[1, 0])
        else:
            for i in range(n):
                status = status or rf.fisher_exact(tables[i, 0], tables[i, 1], tables[i, 2], tables[i, 3],
                                                   alternative, midp, &out[0, i], &out[1, i])
    return status, *np.asarray(out)


def firth_scan(const double[:, ::1] outcomes, const double[:, ::1] X):
    """The coefficients for each row of outcomes."""
    cdef double[:, ::1] params = np.full((len(outcomes), 1 + X.shape[1]), np.nan)
    cdef rf.Prepared* model
    cdef rf.Status status
    cdef Py_ssize_t i
    require(outcomes.shape[1] == X.shape[0])
    with nogil:
        status = rf.prepare_firth(X.shape[0], X.shape[1], &X[0, 0], NULL, NULL, True, &model)
        for i in range(outcomes.shape[0]):
            status = status or rf.set_outcome(model, &outcomes[i, 0])
            status = status or rf.prepared_fit(model, &params[i, 0], NULL, NULL, NULL)
        rf.free_prepared(model)
    return status, np.asarray(params)


cdef class Design:
    """Holds the arrays of a model, and hands them to rarefit."""

    cdef object arrays
    cdef Py_ssize_t n, k
    cdef const double* X
    cdef const int64_t* groups
    cdef const double* trials
    cdef const double* offset
    cdef bint intercept

    def __init__(self, const double[:, ::1] X not None, const int64_t[::1] groups=None,
                 const double[::1] trials=None, const double[::1] offset=None, bint intercept=True):
        self.arrays, self.intercept = [X, groups, trials, offset], intercept
        require(all([array is None or len(array) == len(X) for array in self.arrays]))
        self.n, self.k, self.X = X.shape[0], X.shape[1], &X[0, 0]
        if groups is not None:
            self.groups = &groups[0]
        if trials is not None:
            self.trials = &trials[0]
        if offset is not None:
            self.offset = &offset[0]

    cdef rf.Status prepare(self, rf.Prepared** model) noexcept nogil:
        if self.groups:
            return rf.prepare_mixed(self.n, self.k, self.X, self.groups, self.trials, self.offset, self.intercept,
                                    model)
        return rf.prepare_firth(self.n, self.k, self.X, self.trials, self.offset, self.intercept, model)

    def fits(self, const double[:, ::1] outcomes, bint prepared=True):
        """Statuses, coefficients, covariances, taus and log-likelihoods for each row of outcomes."""
        cdef Py_ssize_t i, m = len(outcomes), p = self.k + self.intercept
        cdef int[::1] statuses = np.zeros(m, np.intc)
        cdef double[:, ::1] params = np.full((m, p), np.nan), cov = np.full((m, p * p), np.nan)
        cdef double[::1] tau = np.full(m, np.nan), loglik = np.full(m, np.nan)
        cdef rf.Prepared* model = NULL
        cdef rf.Status status
        require(outcomes.shape[1] == self.n)
        with nogil:
            status = self.prepare(&model) if prepared else rf.OK
            for i in range(m):
                if prepared:
                    statuses[i] = (status or rf.set_outcome(model, &outcomes[i, 0])
                                   or rf.prepared_fit(model, &params[i, 0], &cov[i, 0], &tau[i], &loglik[i]))
                elif self.groups:
                    statuses[i] = rf.mixed_fit(self.n, self.k, &outcomes[i, 0], self.X, self.groups, self.trials,
                                               self.offset, self.intercept, &params[i, 0], &cov[i, 0], &tau[i],
                                               &loglik[i])
                else:
                    statuses[i] = rf.firth_fit(self.n, self.k, &outcomes[i, 0], self.X, self.trials, self.offset,
                                               self.intercept, &params[i, 0], &cov[i, 0], &loglik[i])
            rf.free_prepared(model)
        return np.asarray(statuses), np.asarray(params), np.reshape(cov, (m, p, p)), np.asarray(tau), np.asarray(loglik)

    def logliks(self, const double[::1] y, const double[:, ::1] params, const double[::1] tau, bint prepared=True):
        """Statuses, log-likelihoods and gradients at each row of params and its tau."""
        cdef Py_ssize_t i, m = len(params), p = self.k + self.intercept
        cdef int[::1] statuses = np.zeros(m, np.intc)
        cdef double[::1] loglik = np.full(m, np.nan)
        cdef double[:, ::1] gradient = np.full((m, p + (self.groups != NULL)), np.nan)
        cdef rf.Prepared* model = NULL
        cdef rf.Status status
        require(len(y) == self.n and params.shape[1] == p and len(tau) == m)
        with nogil:
            status = (self.prepare(&model) or rf.set_outcome(model, &y[0])) if prepared else rf.OK
            for i in range(m):
                if prepared:
                    statuses[i] = status or rf.prepared_loglik(model, &params[i, 0], tau[i], &loglik[i],
                                                               &gradient[i, 0])
                else:
                    statuses[i] = rf.mixed_loglik(self.n, self.k, &y[0], self.X, self.groups, self.trials, self.offset,
                                                  self.intercept, &params[i, 0], tau[i], &loglik[i], &gradient[i, 0])
            rf.free_prepared(model)
        return np.asarray(statuses), np.asarray(loglik), np.asarray(gradient)


cdef require(bint shapes_match):
    """rarefit sees only pointers, so lengths are the caller's to check."""
    if not shapes_match:
        raise ValueError("The arrays' shapes do not match.")
