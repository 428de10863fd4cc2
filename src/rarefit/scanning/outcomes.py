"""Each outcome of a scan, with the people who have it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rarefit._messages import show, show_some
from rarefit._types import Floats, Indices
from rarefit.data.columns import Caller, as_array, as_column, check_aligned, find_missing, named_columns
from rarefit.data.inputs import read_binary
from rarefit.data.observations import Observations
from rarefit.models.design import RedundantColumnError, describe_redundancy
from rarefit.models.families.binomial import Binomial
from rarefit.models.model import Model
from rarefit.scanning.calls import Sample
from rarefit.scanning.collapsed import Genes
from rarefit.scanning.plink import Plink

_CALLER = Caller("covariates", ("event",))


@dataclass(frozen=True, eq=False)
class Outcome:
    """The ``data`` of the ``people`` who have this outcome, who are rows of the genotypes, in order.

    ``offsets`` has an offset for each chromosome, if they differ. ``everyone`` has the covariates of all outcomes.
    """

    data: Observations
    people: Indices
    offsets: Mapping[str, Floats]
    everyone: Observations
    left_out: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.data.y.min() == self.data.y.max():
            lacking = "controls" if self.data.y[0] else "cases"
            raise ValueError(f"{self.data.outcome_name} has no {lacking}, so no variant can be tested.")

    def sample(self, n_people: int) -> Sample:
        if len(self.people) == n_people:
            return Sample(n_people)
        places = np.full(n_people, -1, np.intp)
        places[self.people] = np.arange(len(self.people))
        return Sample(len(self.people), places)

    def model(self, chromosome: str | None) -> Model:
        """Firth's model of the covariates, less any that only this outcome's people make redundant, such as sex."""
        data = replace(self.data, event=None, offset=self.offsets.get(chromosome or "", self.data.offset))
        try:
            return Model(Binomial(data), "firth")
        except RedundantColumnError as own:
            try:
                Model(Binomial(self.everyone))
            except RedundantColumnError as error:
                raise ValueError(
                    f"covariates has redundant columns: {describe_redundancy(error.partners)}. Drop those named "
                    "first; the scan adds its own intercept."
                ) from None
            return Model(Binomial(data.without_columns(own.partners)), "firth")


def take_outcome(
    covariates: Observations, offsets: Mapping[str, Floats], rows: Indices, y: Observations, **fields: Any
) -> Outcome:
    """The outcome ``y`` of some ``rows`` of the covariates and offsets."""
    bare = replace(covariates, factors={}, variables={}, encoder=None, index=None, source_rows=None)
    data = replace(bare.take_rows(rows), y=y.y, event=y.event, outcome_name=y.outcome_name, source_rows=None)
    return Outcome(data, offsets={name: values[rows] for name, values in offsets.items()}, everyone=bare, **fields)


def by_chromosome(offset: Any, genotypes: Any) -> dict[str, Any]:
    """The offset of each chromosome to be scanned; nothing if ``offset`` is one for all."""
    pairs = named_columns(offset)
    if pairs is None or (len(pairs) == 1 and not isinstance(offset, Mapping)):
        return {}
    blocks = genotypes if isinstance(genotypes, list | tuple) and genotypes else [genotypes]
    if not all(isinstance(each, Plink | Genes) and each.chromosome is not None for each in blocks):
        raise ValueError(
            "An offset for each chromosome needs genotypes from read_plink. With others, scan each chromosome with "
            "its own offset."
        )
    given = {blocks[0].spell(name): values for name, values in pairs}
    met = dict.fromkeys(name for each in blocks for name in each.chromosome.tolist())
    needed = [name for name in met if name]  # An empty gene has none.
    if lacking := [name for name in needed if name not in given]:
        raise ValueError(f"offset has nothing for chromosome {show_some(lacking)}. It has {show_some(list(given))}.")
    return {name: given[name] for name in needed}


def read_outcomes(
    y: Any, covariates: Any, offset: Any, genotypes: Any, event: Hashable | None
) -> tuple[dict[Hashable, Outcome], Any]:
    """The outcomes in the columns of ``y``, and the people's pandas index. A lone outcome's key is None."""
    given = by_chromosome(offset, genotypes)
    columns = named_columns(y)
    if columns is None and (array := as_array(y, "y")).ndim == 2:
        columns = list(enumerate(array.T))
    several = columns is not None and (len(columns) > 1 or isinstance(y, Mapping))
    if columns and several:
        if len(dict(columns)) < len(columns):
            raise ValueError("y has columns of the same name. Give each outcome its own.")
        first = np.zeros(len(columns[0][1]))
    else:
        columns, first = [], y
    options: dict[str, Any] = {"estimable": False, "caller": _CALLER}
    shared = read_binary(
        first, covariates, event=None if columns else event, offset=None if given else offset, **options
    )
    index = check_aligned({"y": y, "covariates": covariates, "offset": offset}, bare_index=False)
    offsets: dict[str, Any] = {
        name: read_binary(shared.y, offset=values, **options).offset for name, values in given.items()
    }
    everyone = np.arange(len(shared.y))
    if not columns:
        return {None: take_outcome(shared, offsets, everyone, shared, people=everyone)}, index
    outcomes: dict[Hashable, Outcome] = {}
    for name, column in columns:
        values = as_column(column, what := f"y[{show(name)}]")
        if len(values) != len(everyone):
            raise ValueError(f"{what} has {len(values):,} rows, but there are {len(everyone):,} people.")
        rows = np.flatnonzero(~find_missing(values))
        own = read_binary(values[rows], event=event, outcome_name=what, **options)
        left_out = {"missing outcome": gaps} if (gaps := len(everyone) - len(rows)) else {}
        outcomes[name] = take_outcome(shared, offsets, rows, own, people=rows, left_out=left_out)
    return outcomes, index
