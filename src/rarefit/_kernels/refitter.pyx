"""A Firth or mixed logistic model in the user's own rows and coefficients, for outcomes that change without the GIL.

Unlike a replicate, a fit here runs the thorough searches of a reported fit, from the same starts.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport NAN, fabs, floor, isfinite, isnan, log

from rarefit._kernels.algebra cimport dot, invert
from rarefit._kernels.arrays cimport copy, doubles, fill, indices
from rarefit._kernels.binary cimport sum_log_coefficients
from rarefit._kernels.mixed cimport INFINITE_TAU, spread_at, tau_at

cnp.import_array()


@cython.final
cdef class Refitter(Workspace):
    """``model`` has no events and no weights. A log odds beyond ``margin`` may mean separation."""

    def __init__(self, model, plain_search, double margin):
        cdef Py_ssize_t n, p = len(model.names)
        self.model, self.p, self.n_rows, self.n_trials = model, p, len(model.data.y), model.n_trials
        self.mixed, self.intercept = model.has_groups, model.data.intercept
        self.margin, self.largest_tau, self.penalty_constant = margin, INFINITE_TAU, model.constant
        self.family, self.likelihood = model.likelihoods()
        self.plain, self.search = plain_search(model, self.family), model.search(self.likelihood)
        self.cell_of_row, self.trials = indices(model.design.cell_of_row), doubles(model.sizes)
        self.y, self.outcome = self.zeros(self.n_rows), self.zeros(self.family.outcome_size)
        n = self.likelihood.size
        self.basis, self.cov, self.work = self.zeros(p * p), self.zeros(p * p), self.zeros(n * n)
        self.start, self.plain_theta, self.theta = self.zeros(n), self.zeros(p), self.zeros(n)
        self.params = self.zeros(p)
        basis, start = model.basis.copy(), model.start(model.plain_start())
        copy(doubles(basis), p * p, self.basis)
        copy(doubles(start), n, self.start)
        self.start[0] -= self.intercept * log(model.rate / (1 - model.rate))

    cdef bint adopt(self, const double* y) noexcept nogil:
        """Take each row's events, and say whether they are valid. If not, there is no outcome."""
        cdef Py_ssize_t i
        cdef double events = 0
        self.has_outcome = False
        if not y:
            return False
        fill(self.outcome, self.family.outcome_size, 0)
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
        if self.mixed:
            (<Mixed>self.likelihood).tune(self.rate * (1 - self.rate))
        self.likelihood.adopt(self.outcome)
        self.has_outcome = True
        return True

    cdef void restart(self) noexcept nogil:
        copy(self.start, self.p, self.plain_theta)
        self.plain_theta[0] += self.intercept * log(self.rate / (1 - self.rate))

    cdef bint looks_extreme(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.family.n_rows):
            if not fabs(self.family.eta[i]) < self.margin:
                return True
        return False

    cdef bint fit(self, bint with_cov) noexcept nogil:
        """Set the results, unless the maximum may be a limit or was not found; say whether they are set."""
        cdef Py_ssize_t i, p = self.p
        cdef double value, plain_value = NAN
        self.likelihood.adopt(self.outcome)  # The quadrature forgets earlier evaluations.
        self.restart()
        if self.plain is not None:
            plain_value = self.plain.maximize(self.plain_theta, NULL, NULL).value
            if isnan(plain_value) or self.looks_extreme():
                if self.mixed:
                    return False
                self.restart()
        copy(self.start, self.likelihood.size, self.theta)
        copy(self.plain_theta, p, self.theta)
        value = self.search.maximize(self.theta, NULL, NULL).value
        if isnan(value) or self.search.solver.on_bound(self.theta, self.search.solver.upper):
            return False
        self.tau = tau_at(self.theta[p], (<Mixed>self.likelihood).knee) if self.mixed else NAN
        if self.tau == 0:
            value = plain_value
            copy(self.plain_theta, p, self.theta)
        self.loglik = value + self.constant
        for i in range(p):
            self.params[i] = dot(self.basis + i * p, self.theta, p)
        if with_cov and self.tau == 0:
            self.set_cov(self.family)
        elif with_cov:
            self.set_cov(self.likelihood)
        return True

    cdef void set_cov(self, Likelihood likelihood) noexcept nogil:
        cdef Py_ssize_t i, j, n = likelihood.size, p = self.p
        cdef double* row = likelihood.information  # Spent once it is inverted.
        likelihood.inform(self.theta)
        invert(likelihood.information, n, self.work)
        for i in range(p):
            for j in range(p):
                row[j] = dot(self.basis + i * p, self.work + j * n, p)
            for j in range(i + 1):
                self.cov[i * p + j] = self.cov[j * p + i] = dot(self.basis + j * p, row, p)

    cdef bint locate(self, const double* params, double tau) noexcept nogil:
        """Set theta, and say whether the point is valid. The basis is upper triangular."""
        cdef Py_ssize_t i, p = self.p
        if not (0 <= tau <= self.largest_tau if self.mixed else tau == 0):
            return False
        for i in range(p - 1, -1, -1):
            self.theta[i] = params[i] - dot(self.basis + i * p + i + 1, self.theta + i + 1, p - i - 1)
            self.theta[i] /= self.basis[i * p + i]
            if not isfinite(self.theta[i]):
                return False
        if self.mixed:
            self.theta[p] = spread_at(tau, (<Mixed>self.likelihood).knee)
        return True

    cdef double evaluate(self, double* gradient) noexcept nogil:
        """The log-likelihood at theta and, unless NULL, its gradient in the coefficients and any tau."""
        cdef Py_ssize_t i, j, p = self.p
        cdef double knee = (<Mixed>self.likelihood).knee if self.mixed else 0
        cdef double value = self.integrate() if self.mixed else self.likelihood.evaluate(self.theta, 0, False)
        if not isfinite(value):
            fill(gradient, self.likelihood.size if gradient else 0, NAN)
            return NAN
        if gradient:
            for i in range(p):
                gradient[i] = self.likelihood.gradient[i]
                for j in range(i):
                    gradient[i] -= self.basis[j * p + i] * gradient[j]
                gradient[i] /= self.basis[i * p + i]
            if self.mixed:
                gradient[p] = self.likelihood.gradient[p] * tau_at(self.theta[p], knee) / (self.theta[p] + knee)
        return value + self.constant

    cdef double integrate(self) noexcept nogil:
        """Unlike a search, a caller may ask far from the maximum, and far from the last point."""
        cdef double value, least_variance = (<Mixed>self.likelihood).least_variance
        # There a trial can tell as much as 1/4, so less of the way to tau = 0 can be extrapolated.
        (<Mixed>self.likelihood).least_variance = least_variance * 4 * self.rate * (1 - self.rate)
        value = self.likelihood.evaluate(self.theta, 1e-9, False)
        if isnan(value):
            self.likelihood.adopt(self.outcome)
            value = self.likelihood.evaluate(self.theta, 1e-9, False)
        (<Mixed>self.likelihood).least_variance = least_variance
        return value
