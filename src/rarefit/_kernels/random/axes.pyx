"""Integrals over several random effects, as one-dimensional ones inside one another.

Each axis is an independent standard normal variable of every group at one level. Integrating the inner ones out
leaves a log-concave function of the outer, so the same adaptive rule and error check serve on all.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport M_PI, M_SQRT1_2, fabs, sqrt

from rarefit._kernels.core.algebra cimport add_gram, add_scaled
from rarefit._kernels.core.arrays cimport BLOCK, copy, copy_of, fill
from rarefit._kernels.core.lanes cimport LANES, load, splat, store, total, vec, vlog
from rarefit._kernels.random.quadrature cimport MAX_NODES, forget

cnp.import_array()

cdef enum:
    PANEL = 192  # Nodes collected before their cross-products are taken.
    TAPE = 1 << 16  # Room for the innermost rules of one group, which need not then be found again.

cdef double NEGLIGIBLE = 1e-2  # A node with this share of the tolerance in weight has no scores worth finding.
cdef double STEEPEST_DRIFT = 30  # A cliff seen between close nodes says nothing of the next.


@cython.final
cdef class Axis(Integrand):
    """The integrand of ``group``, where the axes outside have moved each leaf's linear predictor by ``shifts``.

    ``splits`` says that the ``inner`` axis belongs to smaller groups. Scores are the family's ``size`` and then the
    covariance's on these axes; their posterior variance is added to ``information``.
    """

    def __init__(self, Family family, Hierarchy hierarchy, int depth, int level, Axis inner, Py_ssize_t size):
        self.family, self.hierarchy, self.depth, self.level, self.inner = family, hierarchy, depth, level, inner
        self.rule, self.size, self.stride = Quadrature(family, self), size, MAX_NODES + PANEL + BLOCK
        self.splits, self.first_leaf = inner is not None and inner.level > level, hierarchy.first_leaf[level]
        self.tracks = <Track*>self.take(hierarchy.n_groups[level], sizeof(Track))
        self.loadings, self.shifts = self.zeros(hierarchy.n_leaves), self.zeros(hierarchy.n_leaves)
        self.scores = self.zeros((size + 2) * self.stride)
        self.weights, self.b = self.scores + size * self.stride, self.scores + (size + 1) * self.stride
        if inner is not None and inner.inner is None:
            self.tape = self.zeros(TAPE)

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.hierarchy.n_groups[self.level]):
            forget(&self.tracks[i].plan)
            self.tracks[i].at = self.tracks[i].drift = 0
        if self.inner is not None:
            self.inner.restart()

    cdef void prepare(self, const double* axis, double variance, double tolerance) noexcept nogil:
        """``axis`` is a unit combination of the effects."""
        cdef Py_ssize_t i, leaf, n = self.hierarchy.n_leaves
        cdef double tau
        self.inverse_sd, self.used = 1 / sqrt(variance), 0
        self.rule.prepare(0, tolerance)
        fill(self.loadings, n, 0)
        for i in range(self.hierarchy.n_effects):
            add_scaled(sqrt(variance) * axis[i], self.hierarchy.z + i * n, n, self.loadings)
        for i in range(self.hierarchy.n_groups[self.level]):
            tau = 0
            for leaf in range(self.first_leaf[i], self.first_leaf[i + 1]):
                tau = max(tau, fabs(self.loadings[leaf]))
            self.tracks[i].tau = tau

    cdef bint failed(self) noexcept nogil:
        return self.rule.unresolved or (self.inner is not None and self.inner.failed())

    cdef double integrate(self, Py_ssize_t group, Plan* plan) noexcept nogil:
        """The log of the integral over this axis and those inside."""
        self.group, self.rule.tau = group, self.tracks[group].tau
        return 0 if self.rule.unresolved else self.rule.integrate(NULL, plan)

    cdef void place(self, Py_ssize_t leaf, const double* z, Py_ssize_t n_nodes) noexcept nogil:
        """Set ``b`` to the leaf's total random effect at each node."""
        cdef Py_ssize_t k
        cdef double shift = self.shifts[leaf], loading = self.loadings[leaf]
        for k in range(n_nodes // LANES):
            store(self.b + k * LANES, shift + loading * load(z + k * LANES))

    cdef void enter(self, Py_ssize_t child, double z) noexcept nogil:
        """Fix this axis for one of the inner axis's groups."""
        cdef Py_ssize_t k
        for k in range(self.inner.first_leaf[child], self.inner.first_leaf[child + 1]):
            self.inner.shifts[k] = self.shifts[k] + self.loadings[k] * z
        copy(self.outside, self.depth, self.inner.outside)
        self.inner.group, self.inner.outside[self.depth] = child, z * self.inverse_sd

    cdef void sweep(self, Py_ssize_t child, const double* z, Py_ssize_t n_nodes, double* out,
                    bint collecting) noexcept nogil:
        """Integrate a child at each node. Add the logarithms to ``out`` or, if ``collecting``, the mean scores."""
        cdef Py_ssize_t k, n
        cdef Track* track = self.inner.tracks + child
        cdef Plan plan = track.plan
        cdef double at = track.at, drift = track.drift, before, move
        self.inner.rule.tau = track.tau
        for k in range(n_nodes):
            before, move = plan.mean, drift * (z[k] - at)
            plan.mean, plan.low, plan.high = plan.mean + move, plan.low + move, plan.high + move
            self.enter(child, z[k])
            if not self.inner.rule.unresolved:
                self.inner.rule.find_rule(NULL, &plan)
            n = self.inner.rule.n_nodes
            if k == 0:
                track.plan, track.at = plan, z[k]
            elif z[k] > at:
                drift = min(max((plan.mean - before) / (z[k] - at), -STEEPEST_DRIFT), STEEPEST_DRIFT)
                track.drift = drift if k == 1 else track.drift
            at = z[k]
            if collecting:
                self.inner.collect(self.inner.rule.z, self.inner.rule.weights, n, self.weights[self.used + k], out + k,
                                   self.stride)
                continue
            out[k] += self.inner.rule.peak
            self.b[k] = self.inner.rule.mass
            if self.tape and self.taped + 2 * n + BLOCK <= TAPE:
                self.tape[self.taped] = n
                copy(self.inner.rule.z, n, self.tape + self.taped + BLOCK)
                copy(self.inner.rule.weights, n, self.tape + self.taped + BLOCK + n)
            self.taped += 2 * n + BLOCK
        for k in range(0 if collecting else n_nodes // LANES):  # The logarithms are far cheaper together.
            store(out + k * LANES, load(out + k * LANES) + vlog(load(self.b + k * LANES) * (1 / sqrt(2 * M_PI))))

    cdef void conditional(self, const double* z, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t i, group = self.group
        cdef const Py_ssize_t* children = self.hierarchy.first_child[self.level]
        fill(out, n_nodes, 0)
        if self.inner is None:
            for i in range(self.first_leaf[group], self.first_leaf[group + 1]):
                self.place(i, z, n_nodes)
                self.family.conditional(self.family.units + i, self.b, n_nodes, out)
            self.family.settle(n_nodes, out)
            return
        self.taped = 0
        for i in range(children[group] if self.splits else group, children[group + 1] if self.splits else group + 1):
            self.sweep(i, z, n_nodes, out, False)

    cdef void score_leaves(self, const double* z, Py_ssize_t n_nodes) noexcept nogil:
        cdef Py_ssize_t i, k
        cdef const double* weights = self.weights + self.used
        for i in range(self.first_leaf[self.group], self.first_leaf[self.group + 1]):
            self.place(i, z, n_nodes)
            self.family.conditional(self.family.units + i, self.b, n_nodes, NULL)
            self.family.scores(self.family.units + i, self.b, weights, n_nodes, self.scores + self.used, self.stride)
            for k in range(n_nodes if self.moments else 0):
                self.moments[2 * i] += weights[k] * self.b[k]
                self.moments[2 * i + 1] += weights[k] * self.b[k] * self.b[k]
        if self.record is not None:
            with gil:
                self.record.append((self.group, self.outside[0], self.outside[1], copy_of(z, n_nodes),
                                    copy_of(weights, n_nodes)))

    cdef void score_children(self, const double* z, Py_ssize_t n_nodes) noexcept nogil:
        cdef Py_ssize_t i, k, n, group = self.group
        cdef const Py_ssize_t* children = self.hierarchy.first_child[self.level]
        cdef const double* rule = self.tape
        cdef double* out = self.scores + self.used
        for i in range(children[group] if self.splits else group, children[group + 1] if self.splits else group + 1):
            if not self.tape or self.taped > TAPE:
                self.sweep(i, z, n_nodes, out, True)
                continue
            for k in range(n_nodes):
                n = <Py_ssize_t>rule[0]
                self.enter(i, z[k])
                self.inner.collect(rule + BLOCK, rule + BLOCK + n, n, self.weights[self.used + k], out + k, self.stride)
                rule += 2 * n + BLOCK

    cdef void collect(self, const double* z, const double* posterior, Py_ssize_t n_nodes, double weight, double* out,
                      Py_ssize_t out_stride) noexcept nogil:
        """Add the mean scores of the group just integrated to ``out``. ``weight`` is that of the nodes outside."""
        cdef Py_ssize_t k, c
        cdef double* score
        cdef double mean, factor, half = 0.5 * self.inverse_sd * self.inverse_sd
        cdef double spread = self.inverse_sd * M_SQRT1_2
        cdef vec partial
        if weight < NEGLIGIBLE * self.rule.tolerance or self.failed():
            return
        for k in range(n_nodes // LANES):
            store(self.weights + self.used + k * LANES, weight * load(posterior + k * LANES))
            for c in range(self.size):
                store(self.scores + c * self.stride + self.used + k * LANES, splat(0))
        if self.inner is None:
            self.score_leaves(z, n_nodes)
        else:
            self.score_children(z, n_nodes)
        # The covariance enters only through the normal density.
        score = self.scores + self.entry[self.depth] * self.stride + self.used
        for k in range(n_nodes // LANES):
            store(score + k * LANES, half * (load(z + k * LANES) * load(z + k * LANES) - 1.0))
        for c in range(self.depth):
            if self.entry[c] >= 0:
                score, factor = self.scores + self.entry[c] * self.stride + self.used, self.outside[c] * spread
                for k in range(n_nodes // LANES):
                    store(score + k * LANES, factor * load(z + k * LANES))
        for c in range(self.size):
            score, partial = self.scores + c * self.stride + self.used, splat(0)
            for k in range(n_nodes // LANES):
                partial = partial + load(posterior + k * LANES) * load(score + k * LANES)
            mean = total(partial)
            out[c * out_stride] += mean
            for k in range(n_nodes // LANES):
                store(score + k * LANES, load(score + k * LANES) - mean)
        self.used += n_nodes
        if self.used >= PANEL:
            self.flush()

    cdef void flush(self) noexcept nogil:
        add_gram(self.scores, self.stride, self.size, self.used, self.weights, self.information, self.size)
        self.used = 0
