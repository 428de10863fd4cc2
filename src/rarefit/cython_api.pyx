"""The interface for Cython: see cython_api.pxd. It has no functions for Python."""

cimport numpy as cnp
from cpython.exc cimport PyErr_SetInterrupt
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.math cimport NAN, isfinite
from libc.stdint cimport uint32_t, uint64_t

cimport rarefit._kernels.tables.fisher as fisher
from rarefit._kernels.core.arrays cimport copy, copy_of, doubles
from rarefit._kernels.resampling.prepared cimport PreparedModel

import numpy as np

from rarefit.fit import Fit
from rarefit.models.design import RedundantColumnError
from rarefit.models.estimation import estimate
from rarefit.data.inputs import read_binary
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model

cnp.import_array()

cdef enum:
    TABLES = 512  # Narrowed at a time, on the stack.

cdef fisher.Rule[5] RULES = [fisher.MINLIKE, fisher.LESS, fisher.GREATER, fisher.CENTRAL, fisher.BLAKER]


cdef const char* status_message(Status status) noexcept nogil:
    if status == OK:
        return "success"
    if status == BAD_INPUT:
        return "an argument is missing or invalid"
    if status == REDUNDANT_COLUMN:
        return "a column is constant or a linear combination of others"
    if status == OUT_OF_MEMORY:
        return "out of memory"
    if status == NOT_CONVERGED:
        return "the computation did not converge"
    if status == INTERRUPTED:
        return "interrupted"
    return "internal error"


cdef Status fisher_exact(int64_t a, int64_t b, int64_t c, int64_t d, Alternative alternative, bint midp,
                         double* pvalue, double* logpvalue) noexcept nogil:
    cdef int64_t[4] table = [a, b, c, d]
    return fisher_exact_batch(1, table, alternative, midp, pvalue, logpvalue)


cdef Status fisher_exact_batch(Py_ssize_t n_tables, const int64_t* tables, Alternative alternative, bint midp,
                               double* pvalues, double* logpvalues) noexcept nogil:
    cdef uint32_t counts[4 * TABLES]
    cdef double unwanted[TABLES]
    cdef Py_ssize_t i, n, first = 0
    cdef uint64_t seen = 0
    if n_tables < 0 or (n_tables and not tables) or <unsigned int>alternative > <unsigned int>BLAKER:
        return BAD_INPUT
    for i in range(4 * n_tables):
        seen |= tables[i]
    if seen >> 32:
        return BAD_INPUT
    while first < n_tables:
        n = min(<Py_ssize_t>TABLES, n_tables - first)
        for i in range(4 * n):
            counts[i] = <uint32_t>tables[4 * first + i]
        fisher.fill_pvalues(counts, n, RULES[<int>alternative], 0.5 if midp else 1,
                            pvalues + first if pvalues else unwanted, logpvalues + first if logpvalues else unwanted)
        first += n
    return OK


cdef Status firth_fit(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                      const double* trials, const double* offset, bint intercept,
                      double* params, double* cov, double* loglik) noexcept nogil:
    cdef Prepared* model
    cdef Status status = prepare_firth(n_rows, n_columns, X, trials, offset, intercept, &model)
    status = status or set_outcome(model, y) or prepared_fit(model, params, cov, NULL, loglik)
    free_prepared(model)
    return status


cdef Status mixed_fit(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                      const int64_t* groups, const double* trials, const double* offset, bint intercept,
                      double* params, double* cov, double* tau, double* loglik) noexcept nogil:
    cdef Prepared* model
    cdef Status status = prepare_mixed(n_rows, n_columns, X, groups, trials, offset, intercept, &model)
    status = status or set_outcome(model, y) or prepared_fit(model, params, cov, tau, loglik)
    free_prepared(model)
    return status


cdef Status mixed_loglik(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* y, const double* X,
                         const int64_t* groups, const double* trials, const double* offset, bint intercept,
                         const double* params, double tau, double* loglik, double* gradient) noexcept nogil:
    cdef Prepared* model
    cdef Status status = prepare_mixed(n_rows, n_columns, X, groups, trials, offset, intercept, &model)
    status = status or set_outcome(model, y) or prepared_loglik(model, params, tau, loglik, gradient)
    free_prepared(model)
    return status


cdef Status prepare_firth(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* X,
                          const double* trials, const double* offset, bint intercept,
                          Prepared** model) noexcept nogil:
    return prepare(n_rows, n_columns, X, NULL, trials, offset, intercept, False, model)


cdef Status prepare_mixed(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* X,
                          const int64_t* groups, const double* trials, const double* offset, bint intercept,
                          Prepared** model) noexcept nogil:
    return prepare(n_rows, n_columns, X, groups, trials, offset, intercept, True, model)


cdef void free_prepared(Prepared* model) noexcept nogil:
    if model:
        with gil:
            Py_DECREF(<PreparedModel>model)


cdef Status set_outcome(Prepared* model, const double* y) noexcept nogil:
    return OK if model and (<PreparedModel>model).adopt(y) else BAD_INPUT


cdef Status prepared_fit(Prepared* model, double* params, double* cov, double* tau, double* loglik) noexcept nogil:
    if not (model and (<PreparedModel>model).has_outcome):
        return BAD_INPUT
    cdef Py_ssize_t p = (<PreparedModel>model).p
    cdef Status status = OK if (<PreparedModel>model).fit(cov != NULL) else fit_with_gil(model)
    if status == OK or status == NOT_CONVERGED:
        deliver((<PreparedModel>model).params, p, params)
        deliver((<PreparedModel>model).cov, p * p, cov)
        deliver(&(<PreparedModel>model).tau, 1, tau)
        deliver(&(<PreparedModel>model).loglik, 1, loglik)
    return status


cdef Status prepared_loglik(Prepared* model, const double* params, double tau,
                            double* loglik, double* gradient) noexcept nogil:
    if not (model and params and loglik and (<PreparedModel>model).has_outcome
            and (<PreparedModel>model).locate(params, tau)):
        return BAD_INPUT
    loglik[0] = (<PreparedModel>model).evaluate(gradient)
    return OK if isfinite(loglik[0]) else NOT_CONVERGED


cdef inline void deliver(const double* source, Py_ssize_t n, double* target) noexcept nogil:
    if target:
        copy(source, n, target)


cdef Status prepare(Py_ssize_t n_rows, Py_ssize_t n_columns, const double* X, const int64_t* groups,
                    const double* trials, const double* offset, bint intercept, bint mixed,
                    Prepared** out) noexcept with gil:
    cdef cnp.npy_intp[2] shape = [n_rows, n_columns]
    if not out:
        return BAD_INPUT
    out[0] = NULL
    if n_rows < 0 or n_columns < 0 or (n_columns and not X) or (mixed and not groups):
        return BAD_INPUT
    try:
        with np.errstate(all="ignore"):
            data = read_binary(
                np.zeros(n_rows),
                view(X, 2, shape, cnp.NPY_FLOAT64),
                groups=view(groups, 1, shape, cnp.NPY_INT64),
                trials=view(trials, 1, shape, cnp.NPY_FLOAT64),
                offset=view(offset, 1, shape, cnp.NPY_FLOAT64),
                intercept=intercept,
                estimable=False,  # A constant column is then found redundant.
            )
            prepared = PreparedModel(Model(Binomial(data), None if mixed else "firth"))
    except RedundantColumnError:
        return REDUNDANT_COLUMN
    except ValueError:
        return BAD_INPUT
    except BaseException as error:
        return status_of(error)
    Py_INCREF(prepared)
    out[0] = <Prepared*>prepared
    return OK


cdef object view(const void* data, int ndim, cnp.npy_intp* shape, int kind):
    return cnp.PyArray_SimpleNewFromData(ndim, shape, kind, <void*>data) if data else None


cdef Status fit_with_gil(Prepared* model) noexcept with gil:
    """Telling which estimates are infinite needs NumPy, and sometimes a linear program."""
    cdef PreparedModel prepared = <PreparedModel>model
    try:
        with np.errstate(all="ignore"):
            counts = copy_of(prepared.y, prepared.n_rows).reshape(-1, 1)
            fit = Fit(estimate(prepared.model.with_counts(counts), quiet=True))
            copy(doubles(fit.params), prepared.p, prepared.params)
            copy(doubles(fit.cov), prepared.p * prepared.p, prepared.cov)
        prepared.tau, prepared.loglik = NAN if fit.tau is None else fit.tau, fit.penalized_loglik
        return OK if fit.converged else NOT_CONVERGED
    except BaseException as error:
        return status_of(error)


cdef Status status_of(error) noexcept:
    if isinstance(error, KeyboardInterrupt):
        PyErr_SetInterrupt()  # So that Ctrl-C still reaches the program.
        return INTERRUPTED
    return OUT_OF_MEMORY if isinstance(error, MemoryError) else INTERNAL_ERROR
