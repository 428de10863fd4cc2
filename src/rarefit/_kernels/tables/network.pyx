"""The exact r x c test, by meeting in the middle of Mehta and Patel's network.

A table's cost is the sum of its cells' log factorials, and its probability is proportional to exp(-cost). A node
is the sorted row totals left after some columns. It holds the distinct costs of reaching it, in order, so that
each way to finish the table finds all its extreme beginnings by one search. Where even the cheapest way to go on is
extreme, all the ways are added at once, in closed form.
"""

cimport cython
cimport numpy as cnp
from libc.math cimport exp, fabs, log, log1p
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from rarefit._kernels.core.arrays cimport checked, doubles
from rarefit._kernels.core.streams cimport uniform
from rarefit._kernels.tables.nodes cimport (
    EDGES, KEYS, NEW_KEYS, NEW_NODES, NEW_PATHS, NODES, PATHS, SCRATCH, Nodes, log_sum, place_of, reserve, spend,
)

from rarefit._kernels.tables.nodes import TooLarge

cnp.import_array()

cdef enum:
    MAX_ROWS = 64
    MAX_DEPTH = 24  # The most columns that are listed without merging.
    STEPS_PER_EDGE = 8  # What sorting and hashing a node's key are charged.
    NO_PARENT = -1  # The columns being filled end a table, and add no edge.

cdef struct Cost:
    double high, low  # The high parts lie on a grid, so that they add without rounding.

cdef struct Path:
    Cost cost
    double log_count

cdef struct Edge:
    Cost cost
    int parent, previous

cdef struct Node:
    int first, size, last_edge, n_edges


cdef inline Cost plus(Cost a, Cost b) noexcept nogil:
    return Cost(a.high + b.high, a.low + b.low)


cdef inline double minus(Cost a, Cost b) noexcept nogil:
    return (a.high - b.high) + (a.low - b.low)


@cython.final
cdef class Network(Nodes):
    """``log_factorials`` holds a high and a low part for each count in the ranges from ``starts`` to ``ends``."""

    cdef object arrays
    cdef const int64_t* columns
    cdef const int64_t* starts
    cdef const int64_t* ends
    cdef const Cost* log_factorials
    cdef int n_rows, n_columns, stage, horizon
    cdef readonly int n_nodes, n_paths
    cdef int n_edges, parent, n_beginnings
    cdef Cost observed
    cdef const Path* beginnings
    cdef double* log_tails
    cdef const double* plain  # log(n!) up to the total, then log(n); NULL if doubles are too coarse for pruning.
    cdef const double* logs
    cdef double tolerance, tie_share, total, node_total, shift
    cdef double weight, unseen  # In a forecast: the branches that one stands for, and the steps so far on all.
    cdef int64_t paused  # The real steps, meanwhile.

    def __init__(self, rows, columns, cells, starts, ends, log_factorials, plain, tolerance, max_steps, max_bytes):
        self.arrays = columns, starts, ends, log_factorials, plain
        if plain is not None:
            self.plain, self.logs = doubles(plain), doubles(plain[1])
        self.columns = <int64_t*>checked(columns, cnp.NPY_INT64)
        self.starts, self.ends = <int64_t*>checked(starts, cnp.NPY_INT64), <int64_t*>checked(ends, cnp.NPY_INT64)
        self.log_factorials = <Cost*>doubles(log_factorials)
        self.n_rows, self.n_columns = len(rows), len(columns)
        self.tolerance = tolerance
        Nodes.__init__(self, self.n_rows, max_steps, max_bytes)
        if self.n_rows > MAX_ROWS:
            raise TooLarge
        for cell in cells:
            self.observed = plus(self.observed, self.cost(cell))
        memcpy(reserve(self, KEYS, 8 * self.n_rows), checked(rows, cnp.NPY_INT64), 8 * self.n_rows)
        (<Node*>reserve(self, NODES, sizeof(Node)))[0] = Node(0, 1, -1, 0)
        (<Path*>reserve(self, PATHS, sizeof(Path)))[0] = Path(Cost(0, 0), 0)
        self.n_nodes = self.n_paths = 1

    def advance(self):
        """Take in one more column."""
        with nogil:
            self.connect()
            self.merge_paths()
        self.next_stage()
        self.stage += 1

    def forecast(self, int depth, Py_ssize_t n_probes):
        """About the steps that listing so many more columns from every node takes, by Knuth's random descents."""
        cdef Py_ssize_t i, index
        cdef Node node
        if depth > MAX_DEPTH:
            raise TooLarge
        self.unseen, self.paused, self.parent, self.horizon = 0, self.steps, NO_PARENT, self.stage + depth
        with nogil:
            for i in range(n_probes):
                index = i * self.n_nodes // n_probes
                node = (<Node*>self.buffers[NODES].data)[index]
                self.beginnings, self.n_beginnings = <Path*>self.buffers[PATHS].data + node.first, node.size
                self.weight = 1
                self.fill_from_node(index)
                self.unseen += self.weight * (self.steps - self.paused)
                self.steps = self.paused
        self.weight = 0
        return self.unseen * self.n_nodes / n_probes

    def finish(self, double tie_share):
        """The logarithm of the p-value over the observed table's probability. Two or more columns must be left."""
        cdef int i
        if self.n_columns - self.stage > MAX_DEPTH:
            raise TooLarge
        self.tie_share, self.parent = tie_share, NO_PARENT
        with nogil:
            for i in range(self.n_nodes):
                self.finish_node(i)
        return self.shift + log(self.total)

    cdef inline const Cost* entry(self, int64_t count) noexcept nogil:
        cdef int64_t offset = 0
        cdef int i = 0
        while count >= self.ends[i]:
            offset += self.ends[i] - self.starts[i]
            i += 1
        self.steps += i >> 3
        return self.log_factorials + (offset + count - self.starts[i])

    cdef inline Cost cost(self, int64_t count) noexcept nogil:
        return self.entry(count)[0]

    cdef double least_cost(self, const int64_t* rows, int n_rows, const int64_t* columns, int n_columns,
                           double* log_mass) noexcept nogil:
        """A bound on the cost of any table with these margins. Also sets the log of the sum of exp(-cost) over all.

        Subtracting x log(expected x) from each cell changes every table's cost alike, and leaves each cell least at
        the floor of its expectation.
        """
        cdef int i, j
        cdef int64_t mode, total = 0
        cdef double result = 0, share
        log_mass[0] = 0
        for i in range(n_rows):
            total += rows[i]
            result, log_mass[0] = result + rows[i] * self.logs[rows[i]], log_mass[0] - self.plain[rows[i]]
        for j in range(n_columns):
            result, log_mass[0] = result + columns[j] * self.logs[columns[j]], log_mass[0] - self.plain[columns[j]]
            share = <double>columns[j] / max(total, 1)
            for i in range(n_rows):
                mode = <int64_t>(rows[i] * share)
                result += self.plain[mode] - mode * (self.logs[rows[i]] + self.logs[columns[j]] - self.logs[total])
        log_mass[0] += self.plain[total]
        self.steps += n_rows * n_columns // 2
        return result - total * self.logs[total] - 1e-6

    cdef inline void add(self, double log_term) noexcept nogil:
        """Add to the sum, in units of the observed table's probability."""
        cdef double factor, exponent = log_term - self.shift
        if exponent > 300:
            factor = exp(-exponent)
            self.node_total, self.total = self.node_total * factor, self.total * factor
            self.shift, exponent = log_term, 0
        if exponent > -50:  # The sum ends above exp(shift) / 2, so all smaller terms add under 1e-12 of it.
            self.node_total += exp(exponent)

    cdef bint add_all_if_extreme(self, int column, int row, const int64_t* left, int64_t needed, int64_t room,
                                 Cost cost) noexcept nogil:
        """If every way to finish is extreme with every beginning, add them all and say so."""
        cdef int64_t last[2]
        cdef double log_mass, spare = minus(self.observed, plus(cost, self.beginnings[0].cost))
        cdef const int64_t* columns = self.columns + column
        if row:
            last[0], last[1], columns = needed, room - needed, &last[0]
        if spare > self.least_cost(left + row, self.n_rows - row, columns, self.n_columns - column, &log_mass):
            return False
        if not self.weight:
            self.add(self.log_tails[0] + spare + log_mass)
        return True

    cdef int fill(self, int column, int row, int64_t* left, int64_t needed, int64_t room, Cost cost) except -1 nogil:
        """Share ``needed`` in every way among the rows from ``row`` on, which have ``room`` left in all."""
        cdef int64_t own = left[row], count, low = max(0, needed - (room - own)), high = min(own, needed)
        cdef bint closing = self.parent == NO_PARENT and column == self.n_columns - 2
        cdef Cost here
        if self.plain and self.parent == NO_PARENT and (closing or row == 0) and high > low + 1:
            if self.add_all_if_extreme(column, row, left, needed, room, cost):
                return 0
        if closing and row == self.n_rows - 2:
            if self.weight:
                self.steps += high - low + 2
                return 0
            return self.add_last_block(low, high, own, needed, left[row + 1], cost)
        if self.weight:
            low = high = self.choose(low, high)
        else:
            spend(self, high - low + 1)
        for count in range(low, high + 1):
            left[row] = own - count
            here = plus(cost, self.cost(count))
            if closing:
                here = plus(here, self.cost(own - count))
            if row < self.n_rows - 1:
                self.fill(column, row + 1, left, needed - count, room - own, here)
            elif self.weight and column + 1 == self.horizon:
                self.steps += STEPS_PER_EDGE + self.n_beginnings * (column == self.stage)
            elif self.parent == NO_PARENT:
                self.fill(column + 1, 0, left, self.columns[column + 1], self.room(left), here)
            else:
                self.add_edge(left, here)
        left[row] = own
        return 0

    cdef int64_t choose(self, int64_t low, int64_t high) noexcept nogil:
        """Follow one count, in place of all."""
        self.unseen += self.weight * (self.steps - self.paused + high - low + 1)
        self.steps, self.weight = self.paused, self.weight * (high - low + 1)
        return low + <int64_t>(uniform(&self.stream) * (high - low + 1))

    cdef inline int64_t room(self, const int64_t* left) noexcept nogil:
        cdef int64_t total = 0
        cdef int i
        for i in range(self.n_rows):
            total += left[i]
        return total

    cdef int add_edge(self, const int64_t* left, Cost cost) except -1 nogil:
        cdef int64_t key[MAX_ROWS]
        cdef Py_ssize_t i, j, known = self.n_new
        spend(self, STEPS_PER_EDGE)
        for i in range(self.n_rows):
            j = i
            while j and key[j - 1] > left[i]:
                key[j] = key[j - 1]
                j -= 1
            key[j] = left[i]
        cdef int place = place_of(self, key)
        if place == known:
            (<Node*>reserve(self, NEW_NODES, self.n_new * sizeof(Node)))[place] = Node(0, 0, -1, 0)
        cdef Node* node = <Node*>self.buffers[NEW_NODES].data + place
        cdef Edge* edges = <Edge*>reserve(self, EDGES, (self.n_edges + 1) * sizeof(Edge))
        edges[self.n_edges] = Edge(cost, self.parent, node.last_edge)
        node.size += (<Node*>self.buffers[NODES].data)[self.parent].size
        node.last_edge = self.n_edges
        node.n_edges += 1
        self.n_edges += 1
        return spend(self, (<Node*>self.buffers[NODES].data)[self.parent].size)

    cdef int fill_from_node(self, int node) except -1 nogil:
        cdef int64_t* left = <int64_t*>self.buffers[KEYS].data + node * self.n_rows
        return self.fill(self.stage, 0, left, self.columns[self.stage], self.room(left), Cost(0, 0))

    cdef int connect(self) except -1 nogil:
        cdef int i
        self.n_new = self.n_edges = 0
        self.rehash(64)
        for i in range(self.n_nodes):
            self.parent = i
            self.fill_from_node(i)
        return 0

    cdef int merge_paths(self) except -1 nogil:
        cdef Node* node
        cdef Path* paths
        cdef int64_t* keys = <int64_t*>self.buffers[NEW_KEYS].data
        cdef int i, edge, width = self.n_rows
        cdef double least, log_mass, spare
        self.n_paths = self.n_nodes = 0
        for i in range(self.n_new):
            node = <Node*>self.buffers[NEW_NODES].data + i
            paths = <Path*>reserve(self, NEW_PATHS, (self.n_paths + node.size) * sizeof(Path)) + self.n_paths
            edge = node.last_edge
            node.size = self.merge(&edge, node.n_edges, paths, <Path*>reserve(self, SCRATCH, node.size * sizeof(Path)))
            if self.plain:
                least = self.least_cost(keys + i * width, width, self.columns + self.stage + 1,
                                        self.n_columns - self.stage - 1, &log_mass)
                while node.size and minus(self.observed, paths[node.size - 1].cost) <= least:
                    node.size -= 1
                    spare = minus(self.observed, paths[node.size].cost)
                    self.add(paths[node.size].log_count + spare + log_mass)
                self.total, self.node_total = self.total + self.node_total, 0
            if node.size:
                node.first = self.n_paths
                (<Node*>self.buffers[NEW_NODES].data)[self.n_nodes] = node[0]
                memmove(keys + self.n_nodes * width, keys + i * width, 8 * width)
                self.n_paths, self.n_nodes = self.n_paths + node.size, self.n_nodes + 1
        return 0

    cdef int merge(self, int* next_edge, int n_edges, Path* out, Path* scratch) except -1 nogil:
        """Write the distinct costs along the next edges, in order, and return their number."""
        cdef Edge edge
        cdef Node parent
        cdef const Path* source
        cdef int i = 0, j, n = 0, middle, end
        cdef double gap
        if n_edges == 1:
            edge = (<Edge*>self.buffers[EDGES].data)[next_edge[0]]
            next_edge[0] = edge.previous
            parent = (<Node*>self.buffers[NODES].data)[edge.parent]
            source = <Path*>self.buffers[PATHS].data + parent.first
            for i in range(parent.size):
                out[i] = Path(plus(source[i].cost, edge.cost), source[i].log_count)
            return parent.size
        j = middle = self.merge(next_edge, n_edges // 2, scratch, out)
        end = middle + self.merge(next_edge, n_edges - n_edges // 2, scratch + middle, out + middle)
        while i < middle and j < end:
            gap = minus(scratch[i].cost, scratch[j].cost)
            out[n] = scratch[i if gap < 0 else j]
            if fabs(gap) <= self.tolerance:
                out[n].log_count = log_sum(scratch[i].log_count, scratch[j].log_count)
                self.steps += 1
            i += gap <= self.tolerance
            j += gap >= -self.tolerance
            n += 1
        memcpy(out + n, scratch + i, (middle - i) * sizeof(Path))
        memcpy(out + n + middle - i, scratch + j, (end - j) * sizeof(Path))
        spend(self, end // 2)
        return n + middle - i + end - j

    cdef int finish_node(self, int index) except -1 nogil:
        cdef Node node = (<Node*>self.buffers[NODES].data)[index]
        cdef const Path* paths = <Path*>self.buffers[PATHS].data + node.first
        cdef double* tails = <double*>reserve(self, SCRATCH, node.size * sizeof(double))
        cdef int i
        # The probability of each beginning and all the costlier ones, in units of one path of that cost.
        tails[node.size - 1] = paths[node.size - 1].log_count
        for i in range(node.size - 2, -1, -1):
            tails[i] = log_sum(paths[i].log_count, tails[i + 1] - minus(paths[i + 1].cost, paths[i].cost))
        self.beginnings, self.log_tails, self.n_beginnings = paths, tails, node.size
        self.node_total = 0
        spend(self, 2 * node.size)
        self.fill_from_node(index)
        self.total += self.node_total
        return 0

    cdef inline int first_extreme(self, Cost target) noexcept nogil:
        cdef const Path* paths = self.beginnings
        cdef int at = 0, size = self.n_beginnings, half
        if minus(paths[0].cost, target) >= -self.tolerance:
            return 0
        if minus(paths[size - 1].cost, target) < -self.tolerance:
            return size
        self.steps += 1 + (size > 64) + (size > 4096)
        while size > 1:
            half = size >> 1
            at += half * (minus(paths[at + half].cost, target) < -self.tolerance)
            size -= half
        return at + 1

    cdef int add_last_block(self, int64_t low, int64_t high, int64_t upper, int64_t needed, int64_t lower,
                            Cost cost) except -1 nogil:
        """Add the extreme tables for each filling of the last 2 x 2 block, whose rows sum to upper and lower."""
        cdef const Cost* a = self.entry(low)
        cdef const Cost* b = self.entry(upper - low)
        cdef const Cost* c = self.entry(needed - low)
        cdef const Cost* d = self.entry(lower - needed + low)
        cdef Cost ending, target
        cdef double gap, log_term
        cdef Py_ssize_t i, at
        for i in range(high - low + 1):
            ending = plus(plus(plus(a[i], b[-i]), plus(c[-i], d[i])), cost)
            target = Cost(self.observed.high - ending.high, self.observed.low - ending.low)
            at = self.first_extreme(target)
            if at == self.n_beginnings:
                continue
            gap = minus(self.beginnings[at].cost, target)
            log_term = self.log_tails[at] - gap
            if gap <= self.tolerance and self.tie_share < 1:
                log_term += log1p((self.tie_share - 1) * exp(self.beginnings[at].log_count - self.log_tails[at]))
            self.add(log_term)
        return spend(self, high - low + 2)
