"""Genotypes however they are held, as blocks of calls: the nonzero doses of each variant's rarer allele."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show
from rarefit._optional import require
from rarefit._types import Floats, Indices, frozen
from rarefit.data.columns import as_array, check_aligned, find_missing, is_number, read_numbers
from rarefit.scanning.calls import Calls, Sample
from rarefit.scanning.collapsed import Genes
from rarefit.scanning.plink import Plink, Records

_CELLS_AT_ONCE = 2**22
_VARIANTS_AT_ONCE = 256
_LARGEST_DOSE = 2.005  # Imputed dosages are rounded.
_BED_MISSING = -127  # In int8, from PLINK readers.
DESCRIPTIONS = "chromosome", "position", "allele", "other_allele"
_TEXT_ADVICE = "Code each call as its copies of one allele, and leave out any column of people's names."


class Piece(NamedTuple):
    """Columns ``start`` to ``stop`` of a block that has not been read. ``first`` numbers them in the whole scan."""

    block: Any
    start: int
    stop: int
    first: int
    missing_code: float | None
    chromosome: str | None = None
    least_carried: Floats | None = None  # Marks the sums of `Genes`.

    @property
    def copies(self) -> NDArray[np.int8] | None:
        """Each person's ploidy, unless all have two copies."""
        return self.block.copies if isinstance(self.block, Records) else None

    def read(self, *, haploid: bool = False) -> tuple[Calls, Floats]:
        """As `Sample.rarer`, for everyone. If ``haploid``, a variant with no dose above 1 may be flipped too."""
        everyone = Sample(self.block.shape[0]).with_ploidy(self.copies)
        return everyone.rarer(self.entries(), haploid=haploid and not isinstance(self.block, Records))

    def loaded(self) -> "Piece":
        """With its own copy of the calls, unless they are in a file."""
        if isinstance(self.block, Records):
            return self
        return self._replace(block=_Loaded(self.entries(), self.block.shape))

    def entries(self) -> Calls:
        """The calls, for either allele."""
        if isinstance(self.block, Records | _Loaded):
            return self.block.calls()
        starts, people, values = (_sparse_entries if _is_sparse(self.block) else _dense_entries)(*self[:3])
        doses = values.astype(np.float64)
        code = _BED_MISSING if self.missing_code is None and values.dtype == np.int8 else self.missing_code
        if code is not None:
            doses[doses == code] = np.nan
        if (bad := (doses < 0) | (doses > (_LARGEST_DOSE if self.least_carried is None else np.inf))).any():
            at = int(bad.argmax())
            raise ValueError(
                f"genotypes must be from 0 to 2, but person {people[at]} has {show(doses[at])} for variant "
                f"{self.first + np.searchsorted(starts, at, 'right') - 1}. If that marks a missing call, pass it as "
                "missing_code=."
            )
        return Calls(starts, people, doses, np.zeros(len(starts) - 1, bool))


class _Loaded(NamedTuple):
    held: Calls
    shape: tuple[int, int]

    def calls(self) -> Calls:
        return self.held


@dataclass
class Labels:
    """The people's pandas index, with the argument that gave it, and the names of the variants met so far."""

    source: str = "an earlier block"
    index: Any = None
    names: list[Any] = field(default_factory=list)
    described: dict[str, list[NDArray[Any]]] = field(default_factory=dict)

    def add(self, block: Any) -> None:
        self.index = check_aligned({self.source: self.index, "genotypes": getattr(block, "index", None)})
        self.names += list(block.column_names if hasattr(block, "column_names") else getattr(block, "columns", ()))
        for name in DESCRIPTIONS:
            if isinstance(values := getattr(block, name, None), np.ndarray):  # Not a frame's variant of that name.
                self.described.setdefault(name, []).append(values)

    def descriptions(self, n_variants: int) -> dict[str, Any]:
        """Each of `DESCRIPTIONS` for all the variants met, or None."""
        joined = {name: np.concatenate(parts) for name, parts in self.described.items()}
        return {
            name: frozen(joined[name]) if len(joined.get(name, ())) == n_variants > 0 else None for name in DESCRIPTIONS
        }

    def check_variants(self, argument: str, values: Any) -> None:
        """Check a Series with an entry for each variant, unless its index only numbers the rows of its own table."""
        if hasattr(values, "iloc") and (values.index.dtype.kind not in "iu" or set(values.index) == set(self.names)):
            check_aligned({argument: values, "genotypes.columns": require("pandas", "formula").Index(self.names)})


def is_stream(genotypes: Any) -> bool:
    """Whether these are blocks one after another, rather than one matrix."""
    if isinstance(genotypes, list | tuple):
        return bool(genotypes) and len(getattr(genotypes[0], "shape", ())) == 2
    matrix_like = hasattr(genotypes, "shape") or hasattr(genotypes, "__array__")
    return isinstance(genotypes, Iterable) and not (matrix_like or isinstance(genotypes, str | bytes | Mapping))


def split(genotypes: Any, n_people: int | None, missing_code: float | None, labels: Labels) -> Iterator[Piece]:
    """Pieces of bounded size. Each block's own labels are checked against ``labels``, and added to them."""
    if missing_code is not None and not is_number(missing_code):
        raise TypeError(f"missing_code must be a number, such as -1 or 9, not {show(missing_code)}.")
    if missing_code is not None and 0 <= missing_code <= _LARGEST_DOSE:
        raise ValueError(f"missing_code must lie outside 0 to 2, which are doses, but is {show(missing_code)}.")
    first = 0
    for given in genotypes if is_stream(genotypes) else [genotypes]:
        block = given if isinstance(given, Plink) else _as_block(given)
        n_rows, n_variants = block.shape
        n_people = n_rows if n_people is None else n_people
        if n_rows != n_people:
            advice = "Transpose it" if n_variants == n_people else "Give a row for each person"
            raise ValueError(f"genotypes has {counted(n_rows, 'row')}, but there are {n_people:,} people. {advice}.")
        labels.add(given)
        start = 0
        if isinstance(block, Plink):
            for chromosome, records in block.blocks(min(max(_CELLS_AT_ONCE // n_rows, 1), _VARIANTS_AT_ONCE)):
                yield Piece(records, 0, records.shape[1], first + start, None, chromosome)
                start += records.shape[1]
        chromosomes, sums = (given.chromosome, given.least_carried) if isinstance(given, Genes) else (None, None)
        while start < n_variants:
            if _is_sparse(block):
                stop = int(np.searchsorted(block.indptr, int(block.indptr[start]) + _CELLS_AT_ONCE // 8))
            else:
                stop = start + _CELLS_AT_ONCE // max(n_rows, 1)
            stop = min(max(stop, start + 1), start + _VARIANTS_AT_ONCE, n_variants)
            name = None if chromosomes is None else chromosomes[start]
            if chromosomes is not None:
                stop = start + int(np.append(chromosomes[start:stop] != name, True).argmax())
            yield Piece(
                block, start, stop, first + start, missing_code, name, None if sums is None else sums[start:stop]
            )
            start = stop
        first += n_variants


def _is_sparse(block: Any) -> bool:
    return hasattr(block, "tocsc")


def _as_block(given: Any) -> Any:
    """Something two-dimensional whose columns can be sliced, without reading what is on disk."""
    if isinstance(given, str | bytes) or hasattr(given, "__fspath__") or hasattr(given, "read"):
        raise TypeError(
            f"genotypes must be an array or an iterator of arrays, not {show(given)}. Read the file first, as with "
            "read_plink."
        )
    if _is_sparse(given):
        block = (given if given.ndim == 2 else given.tocoo().reshape(-1, 1)).tocsc()
        block.check_format()  # The kernels trust its indices.
        if not block.has_canonical_format:
            block = block.copy()
            block.sum_duplicates()
        return block
    sliceable = hasattr(given, "dtype") and hasattr(given, "shape") and not hasattr(given, "to_numpy")
    block = given if sliceable else as_array(given, "genotypes")
    if len(block.shape) not in (1, 2):
        raise ValueError(f"genotypes must be a matrix of people by variants, but has shape {block.shape}.")
    return block if len(block.shape) == 2 else block[:][:, None]


def _numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "biuf":
        return values
    flat = values.ravel()
    called, numbers = ~find_missing(flat), np.full(len(flat), np.nan)
    numbers[called] = read_numbers(flat[called], "genotypes", _TEXT_ADVICE)
    return numbers.reshape(values.shape)


def _sparse_entries(block: Any, start: int, stop: int) -> tuple[Indices, Indices, NDArray[Any]]:
    starts = block.indptr[start : stop + 1].astype(np.intp)
    people, values = block.indices[starts[0] : starts[-1]], _numbers(block.data[starts[0] : starts[-1]])
    kept = np.flatnonzero(values != 0)
    return np.searchsorted(kept, starts - starts[0]), people[kept].astype(np.intp), values[kept]


def _dense_entries(block: Any, start: int, stop: int) -> tuple[Indices, Indices, NDArray[Any]]:
    values = block[:, start:stop]
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    values = _numbers(np.asarray(values))
    nonzero = values != 0
    if nonzero.flags.f_contiguous:
        variants, people = np.divmod(np.flatnonzero(nonzero.T), len(values))
    else:  # Sorting the few entries beats transposing them all.
        people, variants = np.divmod(np.flatnonzero(nonzero), stop - start)
        order = variants.astype(np.uint16).argsort(kind="stable")
        people, variants = people[order], variants[order]
    return np.searchsorted(variants, np.arange(stop - start + 1)), people, values[people, variants]
