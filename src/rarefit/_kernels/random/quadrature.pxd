from rarefit._kernels.core.likelihood cimport Family, Unit
from rarefit._kernels.core.workspace cimport Workspace

cdef enum:
    MAX_NODES = 2560
    LONGEST_COVER = 192  # With more nodes, tau is so large that most units lie on a small part of them.

cdef struct Plan:
    # Where one unit's integrand lay at its last evaluation, on the standard normal scale.
    double mean, sd, tau
    double low, high, step, depth  # Its support and the step it needs; depth is 0 when they are unknown.
    int cliff  # -1 or 1 if only the lower or upper half of the support has cliffs; otherwise 0.


cdef class Integrand(Workspace):
    cdef void conditional(self, const double* z, Py_ssize_t n_nodes, double* out) noexcept nogil


cdef class Quadrature(Workspace):
    cdef Family family
    cdef Integrand integrand
    cdef Py_ssize_t n_nodes
    cdef double* z
    cdef double* b
    cdef double* weights
    cdef double* log_integrand
    cdef double tau, tolerance, depth, reach_of_16
    cdef double peak, mass
    # For ``cover``: the log integrand of the first unit, and the peaks of the first and last.
    cdef double* first_integrand
    cdef double first_peak, last_peak
    cdef bint unresolved
    cdef void prepare(self, double tau, double tolerance) noexcept nogil
    cdef double integrate(self, const Unit* unit, Plan* plan) noexcept nogil
    cdef void find_rule(self, const Unit* unit, Plan* plan) noexcept nogil
    cdef void sample(self, const Unit* unit) noexcept nogil
    cdef void weigh(self, Plan* plan) noexcept nogil
    cdef double hermite(self, const Unit* unit, Plan* plan, int rule) noexcept nogil
    cdef bint try_hermite(self, const Unit* unit, Plan* plan) noexcept nogil
    cdef double edge(self, Py_ssize_t outer, Py_ssize_t inward, double depth) noexcept nogil
    cdef bint ends_negligible(self) noexcept nogil
    cdef void survey(self, Plan* plan) noexcept nogil
    cdef bint trapezoid(self, const Unit* unit, Plan* plan, Py_ssize_t n_nodes) noexcept nogil
    cdef void space_evenly(self, const Plan* plan, Py_ssize_t n_nodes) noexcept nogil
    cdef bint resolves(self, Plan* plan, const double* f, double tilt) noexcept nogil
    cdef double nodes_needed(self, const Plan* plan) noexcept nogil
    cdef void carry(self, Plan* plan) noexcept nogil
    cdef bint cover(self, const Unit* unit, double further, Plan* plan, Py_ssize_t most) noexcept nogil
    cdef int cliff_side(self) noexcept nogil
    cdef double finest_panel(self) noexcept nogil
    cdef bint needs_panels(self, const Plan* plan) noexcept nogil
    cdef bint graded(self, const Unit* unit, Plan* plan) noexcept nogil


cdef inline void forget(Plan* plan) noexcept nogil:
    plan.mean = plan.tau = plan.depth = 0
    plan.sd, plan.cliff = 1, 0
