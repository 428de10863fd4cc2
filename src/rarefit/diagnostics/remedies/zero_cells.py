"""The zero cells of a term, as rows that a remedy can drop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show
from rarefit.data.observations import Factor
from rarefit.diagnostics.checks.counts import categorical_terms, tabulate_compared, where_compared
from rarefit.diagnostics.remedies.inputs import Variable, find_variable
from rarefit.inference.interactions import holds
from rarefit.models.model import Model


class Subgroup(NamedTuple):
    """One level of each of some variables."""

    variables: list[Variable]
    levels: tuple[int, ...]

    def rows(self) -> NDArray[np.bool]:
        matches = [each.factor.codes == level for each, level in zip(self.variables, self.levels, strict=True)]
        return np.asarray(np.all(matches, axis=0))

    def __str__(self) -> str:
        pairs = zip(self.variables, self.levels, strict=True)
        return " and ".join(f"{each.factor.name} = {show(each.factor.labels[level])}" for each, level in pairs)


def find_zero_cells(model: Model, variables: list[Variable]) -> Iterator[tuple[Subgroup, str]]:
    """The cells whose outcomes all lie at one end, in these variables and the interactions that hold them all."""
    data, family, sizes = model.data, model.family, model.family.row_sizes
    crossings, covered = [variables], np.zeros(len(sizes), bool)
    for term, parts in categorical_terms(data).items():
        if len(parts) > len(variables) and holds_all(term, variables):
            crossings.append([found for part in parts if (found := find_variable(data, part))])
    for crossing in crossings:
        shape = [len(each.factor.labels) for each in crossing]
        keys, codes = np.unique(np.ravel_multi_index([each.factor.codes for each in crossing], shape), False, True)
        table = tabulate_compared(data, Factor("", codes, np.arange(len(keys))))
        observed = np.array(table.labels, np.intp)
        fresh = np.bincount(codes, sizes * ~covered)[observed] > 0
        for end in family.ends:
            zero = observed[fresh & (table.other_than(end) == 0)]
            covered |= np.isin(codes, zero)
            for key in keys[zero]:
                cell = Subgroup(crossing, tuple(map(int, np.unravel_index(key, shape))))
                yield cell, family.describe_constant(end) + where_compared(data)


def holds_all(term: str, variables: list[Variable]) -> bool:
    return all(holds(term, each.factor.name) for each in variables)
