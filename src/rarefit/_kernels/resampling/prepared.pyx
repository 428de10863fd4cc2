"""A Firth or mixed logistic model in the user's own rows and coefficients, for outcomes that change without the GIL.

It is what the Cython interface hands out.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, floor, isfinite, isnan, log

from rarefit._kernels.core.algebra cimport dot, invert
from rarefit._kernels.core.arrays cimport copy, doubles, fill, indices
from rarefit._kernels.families.binary cimport sum_log_coefficients
from rarefit._kernels.random.intercept cimport INFINITE_TAU, knee_at, spread_at, tau_at
from rarefit._kernels.solve.fitter cimport Fitted

cnp.import_array()


@cython.final
cdef class PreparedModel(Workspace):
    """``model`` has no events and no weights."""

    def __init__(self, model):
        cdef Py_ssize_t n = model.layout.size, p = len(model.layout.names)
        family, kernels = model.family, model.kernels()
        self.model, self.p, self.n_rows, self.n_trials = model, p, len(model.data.y), family.n_trials
        self.intercept, self.penalty_constant = model.data.intercept, model.constant
        self.fitter, self.likelihood = model.fitter(kernels)[0], kernels.objective
        self.mixed = kernels.integrated if model.random else None
        self.cell_of_row, self.trials = indices(model.design.cell_of_row), doubles(family.sizes)
        self.y, self.outcome = self.zeros(self.n_rows), self.zeros(self.likelihood.outcome_size)
        self.basis, self.cov, self.work = self.zeros(p * p), self.zeros(p * p), self.zeros(n * n)
        self.start, self.theta, self.params = self.zeros(n), self.zeros(n), self.zeros(p)
        basis, start = model.layout.basis.copy(), model.start()
        copy(doubles(basis), p * p, self.basis)
        copy(doubles(start), n, self.start)
        self.start[0] -= self.intercept * log(family.rate / (1 - family.rate))

    cdef bint adopt(self, const double* y) noexcept nogil:
        """Take each row's events, and say whether they are valid. If not, there is no outcome."""
        cdef Py_ssize_t i
        cdef double events = 0
        self.has_outcome = False
        if not y:
            return False
        fill(self.outcome, self.likelihood.outcome_size, 0)
        for i in range(self.n_rows):
            if y[i] != 0:
                if not (0 < y[i] <= (self.trials[i] if self.trials else 1) and y[i] == floor(y[i])):
                    return False
                self.outcome[self.cell_of_row[i]] += y[i]
                events += y[i]
        copy(y, self.n_rows, self.y)
        self.constant = self.penalty_constant
        if self.trials:
            self.constant += sum_log_coefficients(y, self.trials, NULL, self.n_rows)
        self.rate = (events + 0.5) / (self.n_trials + 1)
        cdef double information = self.rate * (1 - self.rate)
        if self.mixed is not None:
            self.mixed.tune(information, knee_at(information * self.n_trials / self.mixed.family.n_clusters))
        self.likelihood.adopt(self.outcome)
        self.has_outcome = True
        return True

    cdef bint fit(self, bint with_cov) noexcept nogil:
        """Set the results, unless the maximum may be a limit or was not found; say whether they are set."""
        cdef Py_ssize_t i, p = self.p
        self.likelihood.adopt(self.outcome)  # The quadrature forgets earlier evaluations.
        copy(self.start, self.likelihood.size, self.theta)
        self.theta[0] += self.intercept * log(self.rate / (1 - self.rate))
        cdef Fitted found = self.fitter.fit(self.theta)
        if isnan(found.value) or (found.extreme and not self.likelihood.penalized) or (
                self.fitter.search.solver.on_bound(self.theta, self.fitter.search.solver.upper)):
            return False
        self.tau = NAN if self.mixed is None else tau_at(self.theta[p], self.mixed.knee)
        self.loglik = found.value + self.constant
        for i in range(p):
            self.params[i] = dot(self.basis + i * p, self.theta, p)
        if with_cov:
            self.set_cov()
        return True

    cdef void set_cov(self) noexcept nogil:
        cdef Py_ssize_t i, j, n = self.likelihood.size, p = self.p
        cdef double* row = self.likelihood.information  # Spent once it is inverted.
        self.likelihood.inform(self.theta)
        invert(self.likelihood.information, n, self.work)
        for i in range(p):
            for j in range(p):
                row[j] = dot(self.basis + i * p, self.work + j * n, p)
            for j in range(i + 1):
                self.cov[i * p + j] = self.cov[j * p + i] = dot(self.basis + j * p, row, p)

    cdef bint locate(self, const double* params, double tau) noexcept nogil:
        """Set theta, and say whether the point is valid. The basis is upper triangular."""
        cdef Py_ssize_t i, p = self.p
        if not (tau == 0 if self.mixed is None else 0 <= tau <= INFINITE_TAU):
            return False
        for i in range(p - 1, -1, -1):
            self.theta[i] = params[i] - dot(self.basis + i * p + i + 1, self.theta + i + 1, p - i - 1)
            self.theta[i] /= self.basis[i * p + i]
            if not isfinite(self.theta[i]):
                return False
        if self.mixed is not None:
            self.theta[p] = spread_at(tau, self.mixed.knee)
        return True

    cdef double evaluate(self, double* gradient) noexcept nogil:
        """The log-likelihood at theta and, unless NULL, its gradient in the coefficients and any tau."""
        cdef Py_ssize_t i, j, p = self.p
        cdef double knee = 0 if self.mixed is None else self.mixed.knee
        cdef double value = self.likelihood.evaluate(self.theta, 0, False) if self.mixed is None else self.integrate()
        if not isfinite(value):
            fill(gradient, self.likelihood.size if gradient else 0, NAN)
            return NAN
        if gradient:
            for i in range(p):
                gradient[i] = self.likelihood.gradient[i]
                for j in range(i):
                    gradient[i] -= self.basis[j * p + i] * gradient[j]
                gradient[i] /= self.basis[i * p + i]
            if self.mixed is not None:
                gradient[p] = self.likelihood.gradient[p] * tau_at(self.theta[p], knee) / (self.theta[p] + knee)
        return value + self.constant

    cdef double integrate(self) noexcept nogil:
        """Unlike a search, a caller may ask far from the maximum, and far from the last point."""
        cdef double value, least_variance = self.mixed.least_variance
        # There a trial can tell as much as 1/4, so less of the way to tau = 0 can be extrapolated.
        self.mixed.least_variance = least_variance * 4 * self.rate * (1 - self.rate)
        value = self.likelihood.evaluate(self.theta, 1e-9, False)
        if isnan(value):
            self.likelihood.adopt(self.outcome)
            value = self.likelihood.evaluate(self.theta, 1e-9, False)
        self.mixed.least_variance = least_variance
        return value
