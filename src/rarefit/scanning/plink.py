"""PLINK files, read through pgenlib a few variants at a time."""

import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._kernels.scan.calls import list_calls
from rarefit._lazy import cached_property
from rarefit._messages import counted, show
from rarefit._optional import require
from rarefit._types import Indices, frozen
from rarefit._version import __version__, require_same_version
from rarefit.common.report import DataFrame
from rarefit.scanning.calls import Calls

_FILESETS = {".pgen": ((".pvar", ".pvar.zst", ".bim"), (".psam", ".fam")), ".bed": ((".bim",), (".fam",))}
_FAM: tuple[str, ...] = ("FID", "IID", "PAT", "MAT", "SEX", "PHENO1")
_MISSING = -9
_GLANCE = 64  # People enough to see that nearly everyone has two copies.
_COPIES = {"X": (2, 1, 2), "Y": (1, 1, 0), "MT": (1, 1, 1)}  # Of someone of unknown sex, a male and a female.


@dataclass(frozen=True, eq=False)
class _Genotypes:
    """The .bed or .pgen file, which each thread opens for itself."""

    path: Path
    n_people: int
    n_records: int
    allele_offsets: NDArray[np.uintp] | None
    local: threading.local = field(default_factory=threading.local)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Genotypes, (self.path, self.n_people, self.n_records, self.allele_offsets)

    def open(self) -> Any:
        reader = require("pgenlib", "plink").PgenReader
        try:
            return reader(os.fsencode(self.path), self.n_people, self.n_records, None, self.allele_offsets)
        except RuntimeError as error:
            raise ValueError(
                f"Cannot read {self.path} as {counted(self.n_records, 'variant')} of {self.n_people:,} people: "
                f"{_cause(error)}"
            ) from None

    @property
    def reader(self) -> Any:
        if getattr(self.local, "process", None) != os.getpid():  # A forked child would share the position in the file.
            self.local.reader, self.local.process = self.open(), os.getpid()
        return self.local.reader


class Records(NamedTuple):
    """Variants of one chromosome that have not been read. ``copies`` is each person's ploidy, unless all have 2."""

    file: _Genotypes
    records: NDArray[np.uint32]
    alleles: Indices
    copies: NDArray[np.int8] | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.file.n_people, len(self.records)

    def calls(self) -> Calls:
        try:
            return self._hard_calls() if self.file.path.suffix == ".bed" else self._dosages()
        except RuntimeError as error:
            raise ValueError(f"Cannot read {self.file.path}, which may be damaged: {_cause(error)}") from None

    def _hard_calls(self) -> Calls:
        block = np.empty(self.shape[::-1], np.int8)
        self.file.reader.read_list(self.records, block)
        self._blank_impossible(block)
        # Listing the other allele is only a short cut: the choice is made later, among the people scanned.
        flipped = (block[:, :: max(block.shape[1] // _GLANCE, 1)] == 2).mean(axis=1) > 0.5
        block[flipped] = 2 - block[flipped]
        return Calls(*list_calls(block), flipped)

    def _dosages(self) -> Calls:
        reader, row, columns = self.file.reader, np.empty(self.file.n_people, np.float32), []
        for record, allele in zip(self.records.tolist(), self.alleles.tolist(), strict=True):
            if self.copies is None and reader.has_sparse_dosages(record, allele):
                columns.append(reader.read_sparse_dosages32(record, allele))
            else:
                reader.read_dosages(record, row, allele)
                self._blank_impossible(row)
                columns.append((people := np.flatnonzero(row != 0), row[people]))
        starts = np.cumsum([0, *(len(people) for people, _ in columns)], dtype=np.intp)
        people = np.concatenate([people for people, _ in columns], dtype=np.intp)
        doses = np.concatenate([doses for _, doses in columns], dtype=np.float64)
        doses[doses == _MISSING] = np.nan
        if not doses.all():  # A dosage of 0 may be stored beside a call.
            kept = np.flatnonzero(doses)
            starts, people, doses = kept.searchsorted(starts), people[kept], doses[kept]
        return Calls(starts, people, doses, np.zeros(len(columns), bool))

    def _blank_impossible(self, block: NDArray[Any]) -> None:
        """A single copy is stored as 0 or 2, so a 1 there is a genotyping error."""
        if self.copies is not None:
            block[(self.copies == 0) | ((self.copies == 1) & (block == 1))] = _MISSING


class Plink:
    """People by variants, on disk. ``genotypes[:, chosen]`` selects variants by a slice, a mask or positions.

    Attributes
    ----------
    people : DataFrame
        The .fam or .psam file, as text.
    variants : DataFrame
        Indexed by name: ``chromosome``, ``position``, the ``allele`` counted, which is ALT or a .bim file's A1, and
        the ``other_allele``. A variant with several ALT alleles has a row for each, against all the rest. Each column
        is also an attribute, as an array.
    """

    def __init__(self, paths: tuple[Path, Path, Path], autosomes: int, chosen: Indices | None = None) -> None:
        self._paths, self._autosomes, self._chosen = paths, autosomes, chosen
        try:
            self.people: DataFrame = _read_people(text := paths[2])
            self.variants, self._records, self._alleles, offsets = _read_variants(text := paths[1], autosomes)
        except UnicodeDecodeError:
            raise ValueError(f"Cannot read {text}, which is not UTF-8 text. Convert it, as with iconv.") from None
        self._file = _Genotypes(paths[0], len(self.people), int(self._records[-1]) + 1, offsets)
        self._file.open().close()
        if chosen is not None:
            self._keep(chosen)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (__version__, self._paths, self._autosomes, self._chosen)

    def __repr__(self) -> str:
        return f"<{counted(self.shape[1], 'variant')} of {self.shape[0]:,} people in {self._file.path}>"

    def __getitem__(self, key: Any) -> "Plink":
        if not (isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], slice) and key[0] == slice(None)):
            raise TypeError("Select variants with genotypes[:, chosen]. To select people, leave the rest out of data.")
        positions, part = np.arange(self.shape[1])[key[1]].reshape(-1), object.__new__(Plink)
        vars(part).update(vars(self), _chosen=positions if self._chosen is None else self._chosen[positions])
        part._keep(positions)
        return part

    def _keep(self, positions: Indices) -> None:
        self.variants = self.variants.iloc[positions]
        self._records, self._alleles = self._records[positions], self._alleles[positions]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of people and of variants."""
        return len(self.people), len(self.variants)

    @property
    def columns(self) -> list[str]:
        """The variants' names."""
        return list(self.variants.index.tolist())

    def __getattr__(self, name: str) -> NDArray[Any]:
        """A column of ``variants``."""
        if name not in vars(self).get("variants", ()):
            raise AttributeError(f"'Plink' object has no attribute {name!r}")
        return self.variants[name].to_numpy()

    @cached_property
    def index(self) -> Any:
        """The people's IIDs, with their FIDs if the IIDs repeat."""
        alone = self.people["IID"].is_unique or "FID" not in self.people
        return self.people.set_index("IID" if alone else ["FID", "IID"]).index

    def blocks(self, size: int) -> Iterator[tuple[str, Records]]:
        """Runs of at most ``size`` variants, each with its chromosome."""
        chromosomes = self.chromosome
        changes = np.flatnonzero(chromosomes[1:] != chromosomes[:-1]) + 1
        text = self.people.reindex(columns=["SEX"])["SEX"]
        sex = (text.isin(["1", "M", "m"]) + 2 * text.isin(["2", "F", "f"])).to_numpy()
        for first, end in pairwise([0, *changes.tolist(), len(chromosomes)] if len(chromosomes) else []):
            name = chromosomes[first]
            copies = np.array(_COPIES[name], np.int8)[sex] if name in _COPIES else None
            for start in range(first, end, size):
                part = slice(start, min(start + size, end))
                yield name, Records(self._file, self._records[part], self._alleles[part], copies)

    @property
    def spell(self) -> Callable[[Any], str]:
        """Gives a chromosome's name as ``variants`` spells it, and pickles without the files."""
        return partial(_chromosome, autosomes=self._autosomes)


def read_plink(prefix: str | os.PathLike[str], *, autosomes: int = 22) -> Plink:
    """Open PLINK files for a scan, which reads them a block at a time. Needs the ``plink`` extra.

    Parameters
    ----------
    prefix : str or path
        Of .pgen, .pvar and .psam files, or else of .bed, .bim and .fam files. It may end in .pgen or .bed.
    autosomes : int
        The species' number. The four numbers after it stand for X, Y, XY and MT.

    Returns
    -------
    Plink

    Notes
    -----
    Dosages are used where a .pgen file has them. The result pickles as its path, so an executor's workers need the
    files there.

    Males have one copy of X, and everyone has one of Y and MT; a heterozygous call there is left out, as are females on
    Y. As in PLINK 2's regressions, ``beta`` and ``score`` count a male's X twice, and Y or MT once. A gene's sum counts
    all three twice. Each counts once in ``allele_count``, ``allele_frequency``, ``min_count`` and the choice of the
    rarer allele. Sex comes from the .fam or .psam file; include it among the covariates. Pseudoautosomal variants must
    be coded XY, 25, PAR1 or PAR2.
    """
    require("pgenlib", "plink")
    if not isinstance(autosomes, int | np.integer) or autosomes < 1:
        raise ValueError(f"autosomes must be a positive whole number, not {show(autosomes)}.")
    path = Path(prefix).expanduser().absolute()
    stem, kinds = (path.with_suffix(""), (path.suffix,)) if path.suffix in _FILESETS else (path, tuple(_FILESETS))

    def find(suffixes: tuple[str, ...]) -> Path:
        if found := [each for suffix in suffixes if (each := Path(f"{stem}{suffix}")).is_file()]:
            return found[0]
        raise FileNotFoundError(f"There is no file {stem}{' or '.join(suffixes)}.")

    genotypes = find(kinds)
    variants, people = map(find, _FILESETS[genotypes.suffix])
    return Plink((genotypes, variants, people), int(autosomes))


def _reopen(version: str, *arguments: Any) -> Plink:
    require_same_version(version)
    return Plink(*arguments)


def _cause(error: Exception) -> str:
    message = error.args[0]
    return (message.decode(errors="replace") if isinstance(message, bytes) else str(message)).strip()


def _chromosome(given: object, autosomes: int) -> str:
    code = str(given)
    name = code.upper().removeprefix("CHR")
    if not name.isdecimal():
        return "MT" if name == "M" else name if name in (*_COPIES, "XY", "PAR1", "PAR2") else code
    if int(name) > autosomes + 4:
        raise ValueError(f"There is a chromosome {code}, so pass read_plink the species' number of autosomes=.")
    return str(int(name)) if int(name) <= autosomes else ("X", "Y", "XY", "MT")[int(name) - autosomes - 1]


def _read_people(path: Path) -> DataFrame:
    with path.open(encoding="utf-8") as lines:
        skipped, header = 0, _FAM
        while (line := next(lines, "")).startswith("#"):
            skipped, header = skipped + 1, tuple(line[1:].split()) if line.startswith(("#FID", "#IID")) else header
    people: DataFrame = require("pandas", "plink").read_csv(
        path, sep=r"\s+", skiprows=skipped, names=header, index_col=False, dtype=object, na_filter=False, quoting=3
    )
    return people


def _read_variants(path: Path, autosomes: int) -> tuple[DataFrame, NDArray[np.uint32], Indices, Any]:
    """A row for each ALT allele, with its record and its number there; and pgenlib's offsets, if they are needed."""
    try:
        file = require("pgenlib", "plink").PvarReader(os.fsencode(path))
    except RuntimeError as error:
        raise ValueError(f"Cannot read {path}: {_cause(error)}") from None
    offsets = file.get_allele_idx_offsets() if file.get_max_allele_ct() > 2 else None
    sizes = np.ones(file.get_variant_ct(), np.intp) if offsets is None else np.diff(offsets).astype(np.intp) - 1
    if not len(sizes):
        raise ValueError(f"{path} lists no variants.")
    records = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)
    alleles = np.arange(1, len(records) + 1) - np.repeat(sizes.cumsum() - sizes, sizes)
    listed, code = records.tolist(), file.get_allele_code
    codes = list(map(file.get_variant_chrom, listed))
    spelled = {each: _chromosome(each.decode(), autosomes) for each in dict.fromkeys(codes)}
    others = [code(record, 0) for record in listed]
    for j in np.flatnonzero(sizes[records] > 1).tolist():
        others[j] = b",".join(code(listed[j], k) for k in range(sizes[listed[j]] + 1) if k != alleles[j])
    columns = {
        "chromosome": [spelled[each] for each in codes],
        "position": np.array(list(map(file.get_variant_pos, listed)), np.int64),
        "allele": [each.decode() for each in map(code, listed, alleles.tolist())],
        "other_allele": [each.decode() for each in others],
    }
    names = [each.decode() for each in map(file.get_variant_id, listed)]
    return (
        require("pandas", "plink").DataFrame(columns, names).rename_axis("variant"),
        records,
        frozen(alleles),
        offsets,
    )
