"""The first step of every replicate's null fit, from the point at which all of them were drawn.

With random effects one outcome's own information is a poor guide there, and often not positive. Fisher scoring gets
about a step further, and needs only the score, which a likelihood may remember by cluster.
"""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from rarefit._kernels.core.algebra cimport add_scaled, dot, mirror
from rarefit._kernels.core.arrays cimport copy, fill
from rarefit._kernels.core.streams cimport Stream, open_stream

cdef int PILOTS = 16  # Outcomes whose mean information stands for the expected one. More save no evaluations.
cdef double TOLERANCE = 1e-2
cdef double LONGEST = 3  # In log odds; beyond it the quadratic model predicts nothing.
cdef uint64_t[2] PILOT_SEED = [0, 0]


@cython.final
cdef class FirstStep(Workspace):
    """Its owner sets ``start``."""

    def __init__(self, Newton solver):
        self.solver = solver
        self.inverse, self.pilot = self.zeros(solver.size * solver.size), self.zeros(solver.likelihood.outcome_size)

    cdef void prepare(self) noexcept nogil:
        """Invert the expected information, within the directions that are free."""
        cdef Py_ssize_t i, n = self.solver.size
        cdef Stream stream
        self.prepared = True
        for i in range(PILOTS):
            open_stream(&stream, PILOT_SEED, i)
            self.solver.likelihood.simulate(self.start, &stream, self.pilot)
            self.solver.likelihood.adopt(self.pilot)
            if not self.solver.evaluate(self.start, TOLERANCE, False) > -INFINITY:
                return
            add_scaled(1.0 / PILOTS, self.solver.likelihood.information, n * n, self.inverse)
        mirror(self.inverse, n)
        copy(self.inverse, n * n, self.solver.curvature)
        self.solver.n_rows = self.solver.n_given
        self.usable = self.solver.factorize(self.inverse[0])
        fill(self.inverse, n * n, 0)
        for i in range(n):
            self.inverse[i * n + i] = 1
            self.solver.solve_free(self.inverse + i * n)

    cdef void move(self, const double* outcome, double* theta) noexcept nogil:
        """From the start, for the outcome that the likelihood has adopted."""
        cdef Py_ssize_t i, n = self.solver.size
        cdef double* step = self.solver.step
        if not self.prepared:
            self.prepare()
            self.solver.likelihood.adopt(outcome)
        if not (self.usable and self.solver.likelihood.admits(theta) and self.solver.likelihood.score_start(theta)):
            return
        for i in range(n):
            step[i] = dot(self.inverse + i * n, self.solver.likelihood.gradient, n)
        for i in range(self.solver.first_bounded, n):
            if theta[i] + step[i] < self.solver.lower[i] and self.inverse[i * n + i] > 0:
                add_scaled((self.solver.lower[i] - theta[i] - step[i]) / self.inverse[i * n + i], self.inverse + i * n,
                           n, step)
        add_scaled(LONGEST / max(self.solver.reach(step), LONGEST), step, n, theta)
        for i in range(self.solver.first_bounded, n):
            theta[i] = max(theta[i], self.solver.lower[i])
