"""The cumulative and continuation-ratio likelihoods, as sums over intervals of a latent variable.

In the cumulative family an observation is one interval between neighbouring thresholds. In the
continuation family it is an open interval above each threshold that it passes, and one below that where it stops.
"""

cimport cython
from libc.math cimport INFINITY, M_PI, fabs, log
from libc.string cimport memset

from rarefit._kernels.core.algebra cimport add_products, add_scaled, cross, dot
from rarefit._kernels.core.arrays cimport fill, padded
from rarefit._kernels.core.lanes cimport LANES, largest, load, splat, store, total, vec, vexp, vlog, vmax, where_less
from rarefit._kernels.core.likelihood cimport Cliff, Unit
from rarefit._kernels.families.cuts cimport Cut, cut_terms
from rarefit._kernels.families.links cimport (
    CLOGLOG, HIGH_HAZARD, LOGIT, LOW_HAZARD, OPEN, PROBIT, Bounds, Link, Terms, cloglog_terms, hazard, interval_terms,
    log_survival, logit_slopes, logit_terms, odds_of, probit_terms,
)
from rarefit._kernels.families.ordinal cimport BELOW, DIAGONAL, SLOPE, Ordinal, tally_of
from rarefit._kernels.random.quadrature cimport MAX_NODES

cdef enum:
    MEANS = 2 * MAX_NODES  # Room for the scores of some rows at every node.
    PANEL = 64
    MOST_KEPT = 4096  # Intervals times nodes whose terms ``conditional`` keeps for ``scores``; they stay in cache.
    FACTORS = 16  # Of the probit or cloglog link in one product, since the narrowest gap's is about 1e-13.

cdef double OVERLAP = 1e-9  # Of thresholds that are meant to meet; it is rounding error.

cdef struct Kind:
    Py_ssize_t subgroup
    Py_ssize_t lower, upper  # Thresholds; -1 and n_thresholds are the open ends.
    double* lower_tally
    double* upper_tally
    double low, high, odds
    double rise, fall  # exp(low) and exp(-high), or 0 at an open end.

cdef struct Item:
    int row, kind
    double count

cdef struct Panel:
    # Terms of some intervals, to be read one at a time.
    double low[PANEL]
    double high[PANEL]
    double odds[PANEL]
    double value[PANEL]
    double up[PANEL]
    double down[PANEL]
    double up_up[PANEL]
    double down_down[PANEL]
    double up_down[PANEL]


cdef inline void work_out(Link link, Panel* panel, Py_ssize_t n) noexcept nogil:
    cdef Py_ssize_t i, k
    cdef Terms t
    for i in range(n, padded(n)):
        panel.low[i], panel.high[i], panel.odds[i] = -OPEN, 0, 0
    for k in range(padded(n) // LANES):
        i = k * LANES
        t = interval_terms(link, Bounds(load(panel.low + i), load(panel.high + i), load(panel.odds + i)))
        store(panel.value + i, t.value)
        store(panel.up + i, t.up)
        store(panel.down + i, t.down)
        store(panel.up_up + i, t.up_up)
        store(panel.down_down + i, t.down_down)
        store(panel.up_down + i, t.up_down)


@cython.final
cdef class Intervals(Ordinal):
    cdef Link link
    cdef bint sequential, factored
    cdef Py_ssize_t n_kinds, n_used
    cdef Kind* kinds  # All of the first subgroup's, and those of the others that the outcome needs.
    cdef int* places  # Where each subgroup's are, or 0.
    cdef double* work
    cdef double* open_tallies  # Those of the two open ends, which are never read.
    cdef Item* items
    cdef Py_ssize_t* first_item
    cdef Cut* cut_row
    cdef double* residuals
    cdef double* row_rise
    cdef double* row_fall
    cdef double* node_rise
    cdef double* node_fall
    cdef double* ignored
    cdef double* means
    cdef Terms* kept
    cdef Py_ssize_t n_kept
    cdef double mass, widest, far_above, far_below

    def __init__(self, design, Py_ssize_t n_levels, Link link, bint sequential):
        cdef Py_ssize_t i, row, k, m = n_levels - 1, most = 0
        cdef double size
        self.bind_levels(design, n_levels, 2)
        self.link, self.sequential, self.n_kinds = link, sequential, 2 * m if sequential else n_levels
        self.sharpness = 1 if link == LOGIT else 2.5
        self.far_below = 9 if link == PROBIT else 40
        self.far_above = 3.8 if link == CLOGLOG else self.far_below
        self.places, self.work = <int*>self.take(self.n_subgroups * self.n_kinds, sizeof(int)), self.zeros(self.size)
        self.cut_row, self.open_tallies = <Cut*>self.take(m + 2, sizeof(Cut)), self.zeros(2 * (self.n_columns + 3))
        for i in range(self.n_units):
            size = 0
            for row in range(self.units[i].first_row, self.units[i].end_row):
                most += <Py_ssize_t>min(self.trials[row], <double>n_levels) + (m if sequential else 0)
                size += self.trials[row]
            # Many observations put a cliff far out in the link's tail, which is steeper there unless it is logistic.
            self.steepest = max(self.steepest, 1 if link == LOGIT else log(size / 100) / 2)
        self.strip = (M_PI if link == LOGIT else 1.2 if link == CLOGLOG else 2.4) / self.steepest
        self.items = <Item*>self.take(most + 1, sizeof(Item))
        self.kinds = <Kind*>self.take(min(self.n_subgroups * self.n_kinds, self.n_kinds + most), sizeof(Kind))
        for k in range(self.n_kinds):
            self.add_kind(0, k)
        self.first_item = <Py_ssize_t*>self.take(self.n_units + 1, sizeof(Py_ssize_t))
        self.residuals = self.zeros(self.stride)
        if self.n_clusters > 1:
            self.row_rise, self.row_fall = self.zeros(self.stride), self.zeros(self.stride)
            self.node_rise, self.node_fall = self.zeros(MAX_NODES), self.zeros(MAX_NODES)
            self.ignored, self.means = self.zeros(MAX_NODES), self.zeros(MEANS)
            self.kept = <Terms*>self.take(MOST_KEPT // LANES, sizeof(Terms))

    cdef inline int add_kind(self, Py_ssize_t subgroup, Py_ssize_t k) noexcept nogil:
        """Sequential kinds alternate: stop at a threshold, or pass it."""
        cdef Kind* kind = self.kinds + self.n_used
        cdef Py_ssize_t m = self.n_thresholds, p = self.n_columns
        kind.subgroup, kind.lower = subgroup, k - 1 if not self.sequential else k // 2 if k & 1 else -1
        kind.upper = k if not self.sequential else m if k & 1 else k // 2
        kind.lower_tally = tally_of(self, subgroup, kind.lower) if kind.lower >= 0 else self.open_tallies + p
        kind.upper_tally = tally_of(self, subgroup, kind.upper) if kind.upper < m else self.open_tallies + 2 * p + 3
        self.n_used += 1
        return <int>self.n_used - 1

    cdef bint adopt(self, const double* outcome) noexcept nogil:
        cdef bint varies = Ordinal.adopt(self, outcome)
        cdef Py_ssize_t i, row, level, subgroup, n = 0
        cdef int* place
        cdef double left
        for i in range(self.n_units):
            for row in range(self.units[i].first_row, self.units[i].end_row):
                left = self.trials[row]
                for level in range(self.n_levels - self.sequential):
                    left -= outcome[level]
                    self.items[n] = Item(<int>row, <int>(level << self.sequential), outcome[level])
                    n += outcome[level] > 0
                    if self.sequential:
                        self.items[n] = Item(<int>row, <int>(2 * level + 1), left)
                        n += left > 0
                outcome += self.n_levels
            self.first_item[i + 1] = n
        memset(self.places, 0, self.n_subgroups * self.n_kinds * sizeof(int))
        self.n_used = self.n_kinds
        for i in range(n if self.subgroup else 0):
            subgroup = self.subgroup[self.items[i].row]
            if subgroup:
                place = self.places + subgroup * self.n_kinds + self.items[i].kind
                self.items[i].kind = place[0] = place[0] or self.add_kind(subgroup, self.items[i].kind)
        return varies

    cdef inline double gap(self, Py_ssize_t subgroup, Py_ssize_t level) noexcept nogil:
        cdef const double* lower = self.thresholds + subgroup * self.n_thresholds + level - 1
        return lower[1] - lower[0]

    cdef inline bint is_crossed(self, Py_ssize_t subgroup, Py_ssize_t level) noexcept nogil:
        """A level needs room in a subgroup that has it, and in any other its chance may be 0 but not less."""
        return self.level_totals[level] > 0 and not self.gap(subgroup, level) > (
            1e-12 if self.subgroup_totals[subgroup * self.n_levels + level] else -OVERLAP)

    cdef bint may_cross(self, const double* theta) noexcept nogil:
        """By a bound on the gaps that needs no look at the subgroups."""
        cdef Py_ssize_t j, at, level, m = self.n_thresholds
        cdef double room
        for level in range(1, 0 if self.sequential else m):
            room = theta[level] - theta[level - 1]
            for j in range(1, self.n_nominal + 1):
                at = self.n_columns + j * m + level
                room -= fabs(theta[at] - theta[at - 1]) * self.extent[at]
            if self.level_totals[level] and not room > OVERLAP:
                return True
        return False

    cdef bint admits(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t g, level
        if not self.may_cross(theta):
            return True
        self.place_thresholds(theta)
        for g in range(self.n_subgroups):
            for level in range(1, self.n_thresholds):
                if self.is_crossed(g, level):
                    return False
        return True

    cdef bint mend(self, double* theta) noexcept nogil:
        """Reflect each level's narrowest gap in turn."""
        cdef Py_ssize_t g, level, worst, m = self.n_thresholds
        cdef double move
        if self.admits(theta):
            return False
        for level in range(1, m):
            worst = 0
            for g in range(self.n_subgroups):
                worst = g if self.gap(g, level) < self.gap(worst, level) else worst
            move = 0.1 - 0.9 * self.gap(worst, level)
            if self.level_totals[level] > 0 and move > 0:
                self.inequality(worst * m + level, self.work)
                add_scaled(2 * move / dot(self.work, self.work, self.size), self.work, self.size, theta)
                self.place_thresholds(theta)
        return True

    cdef Py_ssize_t first_crossed(self, const double* start, const double* end, double* share) noexcept nogil:
        cdef Py_ssize_t g, level, first = -1, m = self.n_thresholds
        cdef double room, fall, least = INFINITY
        if not (self.subgroup and self.may_cross(end)):
            return -1
        self.place_thresholds(end)
        for g in range(self.n_subgroups):
            for level in range(1, m):
                if (self.gap(g, level) < -OVERLAP / 10 and self.level_totals[level]
                        and not self.subgroup_totals[g * self.n_levels + level]):
                    self.inequality(g * m + level, self.work)
                    room = max(dot(self.work, start, self.size), 0.0)
                    fall = room - self.gap(g, level)
                    if (room + OVERLAP) / fall < least:  # Of those that have no room, the one that falls fastest.
                        first, least, share[0] = g * m + level, (room + OVERLAP) / fall, room / fall
        return first

    cdef void inequality(self, Py_ssize_t i, double* row) noexcept nogil:
        """The gap between the thresholds around a level in a subgroup."""
        fill(row, self.size, 0)
        self.add_threshold(i // self.n_thresholds, i % self.n_thresholds, 1, row)
        self.add_threshold(i // self.n_thresholds, i % self.n_thresholds - 1, -1, row)

    cdef bint equality(self, Py_ssize_t i, double* row) noexcept nogil:
        """Cumulative thresholds around an empty level want to cross, so the maximum has them and their slopes equal."""
        cdef Py_ssize_t level, j = i % (self.n_nominal + 1), m = self.n_thresholds
        i //= self.n_nominal + 1
        for level in range(1, 0 if self.sequential else m):
            i -= self.level_totals[level] == 0
            if i < 0:
                fill(row, self.size, 0)
                level += j * m + (self.n_columns if j else 0)
                row[level - 1], row[level] = -1, 1
                return True
        return False

    cdef void set_thresholds(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i, block, n, m = self.n_thresholds
        cdef double low[LANES]
        cdef double high[LANES]
        cdef double odds[LANES]
        cdef Kind* kind
        self.place_thresholds(theta)
        self.widest = 0
        for i in range(self.n_subgroups * m if self.means else 0):
            self.widest = max(self.widest, fabs(self.thresholds[i]))
        for block in range((self.n_used + LANES - 1) // LANES):
            n = min(<Py_ssize_t>LANES, self.n_used - block * LANES)
            for i in range(LANES):
                kind = self.kinds + block * LANES + min(i, n - 1)
                low[i] = kind.low = self.thresholds[kind.subgroup * m + kind.lower] if kind.lower >= 0 else -OPEN
                high[i] = kind.high = self.thresholds[kind.subgroup * m + kind.upper] if kind.upper < m else OPEN
            store(odds, odds_of(load(high) - load(low)))
            if self.means:
                store(low, vexp(load(low)))
                store(high, vexp(-load(high)))
            for i in range(n):
                kind = self.kinds + block * LANES + i
                kind.odds, kind.rise, kind.fall = odds[i], low[i] * (kind.lower >= 0), high[i] * (kind.upper < m)

    cdef inline Terms terms(self, const Item* item, const double* b, Py_ssize_t node, vec* factor) noexcept nogil:
        """At a register of the nodes that ``conditional`` last had."""
        cdef const Kind* kind = self.kinds + item.kind
        cdef vec bottom, top, rate, zero = splat(0), eta = self.eta[item.row] + load(b + node)
        cdef Bounds bounds = Bounds(kind.low - eta, kind.high - eta, splat(kind.odds))
        cdef bint is_last = kind.upper == self.n_thresholds
        if self.link == LOGIT:
            return logit_terms(bounds, factor)
        if self.link == PROBIT:
            return probit_terms(bounds, is_last or kind.lower < 0, factor)
        rate = self.row_rise[item.row] * load(self.node_rise + node)
        bottom = kind.rise * rate if self.factored else zero if kind.lower < 0 else hazard(bounds.low, LOW_HAZARD)
        if is_last:
            factor[0] = splat(1)
            return Terms(log_survival(bounds.low, bottom), zero, -bottom, zero, bottom, zero)
        top = (1 / kind.fall) * rate if self.factored else hazard(bounds.high, HIGH_HAZARD)
        return cloglog_terms(bounds, bottom, top, factor)

    cdef inline bint is_certain(self, const Item* item, const double* b) noexcept nogil:
        """Whether the chance rounds to 1 at a register of nodes, as most do when tau is large."""
        cdef double eta = self.eta[item.row]
        return (self.kinds[item.kind].high - eta - max(b[0], b[LANES - 1]) > self.far_above
                and eta + min(b[0], b[LANES - 1]) - self.kinds[item.kind].low > self.far_below)

    cdef void levels_at(self, const double* cuts, const double* passed, Py_ssize_t n, double* logs,
                        double* scores) noexcept nogil:
        cdef Py_ssize_t i, k, block, level, m = self.n_thresholds
        cdef const Kind* kind
        cdef vec low, high, reached, zero = splat(0)
        cdef Terms t
        fill(scores, (m + 1) * m * n if scores else 0, 0)
        for block in range(n // LANES):
            i, reached = block * LANES, zero
            for k in range(self.n_kinds):
                kind, level = self.kinds + k, (k + 1) // 2 if self.sequential else k
                low = load(passed + kind.lower * n + i) if kind.lower >= 0 else splat(-OPEN)
                high = load(cuts + kind.upper * n + i) if kind.upper < m else splat(OPEN)
                t = interval_terms(self.link, Bounds(low, high, odds_of(high - low)))
                t.value = reached + where_less(low, high, t.value, splat(-OPEN))
                reached = t.value if self.sequential and k & 1 else reached
                store(logs + level * n + i, t.value)
                if scores and kind.upper < m:
                    store(scores + (level * m + kind.upper) * n + i, where_less(low, high, t.up, zero))
                if scores and kind.lower >= 0:
                    for level in range(level, m + 1 if self.sequential else level + 1):
                        store(scores + (level * m + kind.lower) * n + i, where_less(low, high, t.down, zero))

    cdef inline void tally(self, const Item* item, double up_up, double down_down, double up_down) noexcept nogil:
        """An open end adds nothing, and tallying that costs less than a branch."""
        cdef double* upper = self.kinds[item.kind].upper_tally
        cdef double* lower = self.kinds[item.kind].lower_tally
        cdef const double* x = self.x + item.row
        cdef double entry, above = up_up + up_down, below = down_down + up_down
        cdef Py_ssize_t c, stride = self.stride, p = self.n_columns
        upper[DIAGONAL] += up_up
        upper[BELOW] += up_down
        lower[DIAGONAL] += down_down
        self.variance[item.row] += above + below
        for c in range(p):
            entry = x[c * stride]
            upper[c - p] -= above * entry
            lower[c - p] -= below * entry

    cdef double evaluate(self, const double* theta, double tolerance, bint exact) noexcept nogil:
        cdef Py_ssize_t i, n, start = 0, end = self.first_item[self.n_units]
        cdef Panel panel
        cdef const Item* item
        cdef const Kind* kind
        cdef double value = 0, partial
        Ordinal.begin(self, theta)
        fill(self.residuals, padded(self.n_rows), 0)
        while start < end:
            n = min(<Py_ssize_t>PANEL, end - start)
            for i in range(n):
                item = self.items + start + i
                kind = self.kinds + item.kind
                panel.low[i], panel.high[i] = kind.low - self.eta[item.row], kind.high - self.eta[item.row]
                panel.odds[i] = kind.odds
            if self.link == LOGIT:  # Inlined for the usual link, it keeps its constants in registers.
                work_out(LOGIT, &panel, n)
            else:
                work_out(self.link, &panel, n)
            partial = 0
            for i in range(n):
                item = self.items + start + i
                kind = self.kinds + item.kind
                partial += item.count * panel.value[i]
                self.residuals[item.row] -= item.count * (panel.up[i] + panel.down[i])
                kind.upper_tally[SLOPE] += item.count * panel.up[i]
                kind.lower_tally[SLOPE] += item.count * panel.down[i]
                self.tally(item, item.count * panel.up_up[i], item.count * panel.down_down[i],
                           item.count * panel.up_down[i])
            value, start = value + partial, start + n
        self.assemble()
        add_products(self.x, self.stride, self.n_columns, padded(self.n_rows), self.residuals,
                     self.gradient + self.n_thresholds)
        return value

    cdef void begin(self, const double* theta) noexcept nogil:
        cdef Py_ssize_t i
        cdef vec eta, highest = splat(0)
        Ordinal.begin(self, theta)
        for i in range(padded(self.n_rows) // LANES if self.link != PROBIT else 0):
            eta = load(self.eta + i * LANES)
            highest = vmax(highest, vmax(eta, -eta))
            store(self.row_rise + i * LANES, vexp(-eta))
            store(self.row_fall + i * LANES, vexp(eta))
        self.widest += largest(highest)

    cdef void add_logs(self, const Item* first, Py_ssize_t n_items, const double* b, Py_ssize_t n_nodes,
                       double* out) noexcept nogil:
        """``conditional`` for any link. A run of intervals with equal counts shares one logarithm."""
        cdef Py_ssize_t j, k, held, blocks = n_nodes // LANES, batch = 1 if self.link == LOGIT else FACTORS
        cdef vec result, product, factor
        cdef Terms t
        self.n_kept = 0 if self.effects else min(MOST_KEPT // n_nodes, n_items)
        for k in range(blocks):
            result, product, held = load(out + k * LANES), splat(1), 0
            for j in range(n_items):
                if not self.is_certain(first + j, b + k * LANES):
                    t = self.terms(first + j, b, k * LANES, &factor)
                    result, product, held = result + first[j].count * t.value, product * factor, held + 1
                    if j < self.n_kept:
                        self.kept[j * blocks + k] = t
                if held and (held == batch or j == n_items - 1 or first[j + 1].count != first[j].count):
                    result, product, held = result + first[j].count * vlog(product), splat(1), 0
            store(out + k * LANES, result)

    cdef void conditional(self, const Unit* unit, const double* b, Py_ssize_t n_nodes, double* out) noexcept nogil:
        cdef Py_ssize_t k, j, first = self.first_item[unit - self.units], end = self.first_item[unit - self.units + 1]
        cdef double exponent = self.widest + max(fabs(b[0]), fabs(b[n_nodes - 1])), count, rise, fall, odds
        cdef Py_ssize_t room = 0, batch = <Py_ssize_t>(600 / (exponent + 30))
        cdef const Item* item
        cdef const Kind* kind
        cdef double* product = self.means
        self.factored, self.n_kept = exponent < (240 if self.link == LOGIT else LOW_HAZARD * (self.link == CLOGLOG)), 0
        for k in range(n_nodes // LANES if self.factored else 0):
            store(self.node_fall + k * LANES, vexp(load(b + k * LANES)))
            store(self.node_rise + k * LANES, splat(1) / load(self.node_fall + k * LANES))
            store(product + k * LANES, splat(1))
        if not out:
            return
        fill(out, 0 if self.effects else n_nodes, 0)
        if not (self.factored and self.link == LOGIT):
            self.add_logs(self.items + first, end - first, b, n_nodes, out)
            return
        # The exponentials factor, and a run of intervals with equal counts shares one logarithm.
        for j in range(first, end):
            item = self.items + j
            kind = self.kinds + item.kind
            rise, fall = kind.rise * self.row_rise[item.row], kind.fall * self.row_fall[item.row]
            count, odds, room = item.count, 1 + kind.odds, room + 1
            for k in range(n_nodes // LANES):
                store(product + k * LANES, load(product + k * LANES) * (
                    (odds + (odds * rise) * load(self.node_rise + k * LANES))
                    * (1.0 + fall * load(self.node_fall + k * LANES))))
            if room == batch or j == end - 1 or item[1].count != count:
                room = 0
                for k in range(n_nodes // LANES):
                    store(out + k * LANES, load(out + k * LANES) - count * vlog(load(product + k * LANES)))
                    store(product + k * LANES, splat(1))

    cdef inline void score_item(self, const Item* item, const double* b, const double* weights, Py_ssize_t n_nodes,
                                double* mean, double* out, Py_ssize_t stride, const Terms* kept,
                                bint factored) noexcept nogil:
        cdef const Kind* kind = self.kinds + item.kind
        cdef double* upper = out + kind.upper * stride if kind.upper < self.n_thresholds else self.ignored
        cdef double* lower = out + kind.lower * stride if kind.lower >= 0 else self.ignored
        cdef double* slopes = out + (self.n_thresholds + self.n_columns) * stride
        cdef double z
        cdef double rise = kind.rise * self.row_rise[item.row], fall = kind.fall * self.row_fall[item.row]
        cdef double count = item.count
        cdef vec factor, weight, up_up = splat(0), down_down = splat(0), up_down = splat(0), odds = splat(kind.odds)
        cdef Terms t
        cdef Py_ssize_t i, j, k, at, n_nominal = self.n_nominal
        for k in range(n_nodes // LANES):
            i = k * LANES
            if factored:
                t = logit_slopes(fall * load(self.node_fall + i), rise * load(self.node_rise + i), odds)
            elif self.is_certain(item, b + i):
                continue
            else:
                t = kept[k] if kept else self.terms(item, b, i, &factor)
            store(upper + i, load(upper + i) + count * t.up)
            store(lower + i, load(lower + i) + count * t.down)
            store(mean + i, load(mean + i) - count * (t.up + t.down))
            for j in range(n_nominal):
                z, at = count * self.nominal[kind.subgroup * n_nominal + j], j * self.n_thresholds * stride + i
                if kind.upper < self.n_thresholds:
                    store(slopes + kind.upper * stride + at, load(slopes + kind.upper * stride + at) - z * t.up)
                if kind.lower >= 0:
                    store(slopes + kind.lower * stride + at, load(slopes + kind.lower * stride + at) - z * t.down)
            weight = load(weights + i)
            up_up, down_down = up_up + weight * t.up_up, down_down + weight * t.down_down
            up_down = up_down + weight * t.up_down
        self.tally(item, count * total(up_up), count * total(down_down),
                   count * (-kind.odds * (1 + kind.odds) * self.mass if factored else total(up_down)))

    cdef void scores(self, const Unit* unit, const double* b, const double* weights, Py_ssize_t n_nodes,
                     double* out, Py_ssize_t stride) noexcept nogil:
        cdef Py_ssize_t k, n, row = unit.first_row
        cdef const Item* first = self.items + self.first_item[unit - self.units]
        cdef const Item* item = first
        cdef const Terms* kept
        cdef const Item* end = self.items + self.first_item[unit - self.units + 1]
        cdef double* mean
        cdef vec mass = splat(0)
        for k in range(n_nodes // LANES if self.effects else 0):
            mass = mass + load(weights + k * LANES)
        self.mass = total(mass) if self.effects else 1
        self.clear_scores(n_nodes, out, stride)
        while row < unit.end_row:
            n = min(MEANS // n_nodes, unit.end_row - row)
            fill(self.means, n * n_nodes, 0)
            while item < end and item.row < row + n:
                mean = self.means + (item.row - row) * n_nodes
                if self.factored and self.link == LOGIT:
                    self.score_item(item, b, weights, n_nodes, mean, out, stride, NULL, True)
                else:
                    kept = self.kept + (item - first) * (n_nodes // LANES) if item - first < self.n_kept else NULL
                    self.score_item(item, b, weights, n_nodes, mean, out, stride, kept, False)
                item += 1
            cross(self.x + row, self.stride, self.n_columns, n, self.means, n_nodes,
                  out + self.n_thresholds * stride, stride, row > unit.first_row or self.effects)
            row += n

    cdef Py_ssize_t level_cliffs(self, int row, int level, Cliff* out) noexcept nogil:
        cdef int k, first = 0 if self.sequential else max(level - 1, 0), end = min(level + 1, <int>self.n_thresholds)
        for k in range(first, end):
            out[k - first] = Cliff(row, k, k + 1, 1 if k < level else -1)
        return end - first

    cdef double finish(self, const double* theta) noexcept nogil:
        self.assemble()
        return 0

    cdef void row_information(self, const double* eta, double* terms, double* out) noexcept nogil:
        """The sum over kinds of their expected count times their squared score. The count is kept as ``value``."""
        cdef Py_ssize_t k, m = self.n_thresholds
        cdef vec zero = splat(0), reached = splat(1), chance, inverse
        cdef vec* information = <vec*>out
        cdef Cut* cuts = self.cut_row + 1
        cdef const Cut* low
        cdef const Cut* high
        cdef const Kind* kind
        cdef Terms t
        (cuts - 1)[0], cuts[m] = Cut(zero, reached, zero, zero), Cut(reached, zero, zero, zero)
        for k in range(m):
            cuts[k] = cut_terms(self.link, self.kinds[k << self.sequential].high - load(eta))
        for k in range(m * m):
            information[k] = zero
        for k in range(self.n_kinds):
            kind = self.kinds + k
            low, high = cuts + kind.lower, cuts + kind.upper
            chance = where_less(high.below, low.above, high.below - low.below, low.above - high.above)
            if not self.sequential and 0 < k < m and self.level_totals[k] == 0:
                chance = zero
            inverse = where_less(chance, splat(1e-120), zero, splat(1) / chance)
            t.value, t.up, t.down = reached * chance, high.density * inverse, -low.density * inverse
            t.up_up, t.down_down, t.up_down = t.up * (t.up - high.tilt), t.down * (t.down - low.tilt), t.up * t.down
            (<Terms*>terms)[k] = t
            if self.sequential and k & 1:
                reached = t.value
            if kind.upper < m:
                information[kind.upper * (m + 1)] += t.value * t.up * t.up
            if kind.lower >= 0:
                information[kind.lower * (m + 1)] += t.value * t.down * t.down
            if kind.upper < m and kind.lower >= 0:
                information[k * m + k - 1] = t.value * t.up_down

    cdef void trace_gradient(self, const double* terms, const double* covariance, double* out) noexcept nogil:
        cdef Py_ssize_t k, m = self.n_thresholds
        cdef vec upper, lower, both, form, zero = splat(0), later = zero
        cdef vec* slopes = <vec*>out
        cdef const Terms* t
        cdef const Kind* kind
        for k in range(m):
            slopes[k] = zero
        for k in range(self.n_kinds - 1, -1, -1):
            kind, t = self.kinds + k, <const Terms*>terms + k
            upper = load(covariance + kind.upper * (m + 1) * LANES) * t.up if kind.upper < m else zero
            lower = load(covariance + kind.lower * (m + 1) * LANES) * t.down if kind.lower >= 0 else zero
            if kind.upper < m and kind.lower >= 0:
                both = load(covariance + (kind.upper * m + kind.lower) * LANES)
                upper, lower = upper + both * t.down, lower + both * t.up
            form = upper * t.up + lower * t.down
            if kind.upper < m:
                slopes[kind.upper] += t.value * (t.up * form - 2.0 * (t.up_up * upper + t.up_down * lower))
            if kind.lower >= 0:
                slopes[kind.lower] += t.value * (t.down * form - 2.0 * (t.up_down * upper + t.down_down * lower))
                slopes[kind.lower] += t.down * later  # Passing a threshold is what exposes a row to the later ones.
            if self.sequential:
                later += t.value * form
