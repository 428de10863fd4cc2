"""Merge, drop or score the levels of a factor in data that have been read, in every term that holds it.

Each new column is a combination of ``[1, X]``, so one matrix serves the fitted rows and new ones.
"""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._types import Floats, frozen
from rarefit.data.observations import Encoder, Factor, Observations
from rarefit.inference.interactions import holds
from rarefit.models.design import find_redundant


class NotApplicableError(Exception):
    """A remedy cannot be used here, for the reason given."""


class Column(NamedTuple):
    """``weights`` are over ``[1, X]``. A term of "" is none."""

    name: str
    term: str
    weights: Floats


class Block(NamedTuple):
    """Columns that are each one level's indicator times the same thing; a level without one is the reference.

    Their names have the factor's part between ``before`` and ``after``.
    """

    term: str
    before: str
    after: str
    columns: dict[int, Column]
    positions: list[int]


@dataclass(frozen=True, slots=True, eq=False)
class RecodedEncoder:
    """Reads new data as the original formula does, and recodes it. ``relations`` hold in every row that was kept."""

    inner: Encoder
    matrix: Floats
    relations: Floats | None

    def encode(self, data: Any) -> Floats:
        X = self.inner.encode(data)
        if self.relations is not None and (outside := (np.abs(_combine(X, self.relations.T)) > 1e-6).any(axis=1)).any():
            raise ValueError(f"Row {outside.argmax()} of new has a level that this fit dropped. Leave such rows out.")
        return _combine(X, self.matrix)

    def group_labels(self, data: Any) -> NDArray[Any] | None:
        return self.inner.group_labels(data)

    def offset(self, data: Any) -> Floats | None:
        return self.inner.offset(data)


class Recoded(NamedTuple):
    """``data.X`` is the original ``[1, X]`` times ``matrix``."""

    data: Observations
    matrix: Floats


def _combine(X: Floats, matrix: Floats) -> Floats:
    return X @ matrix[1:] + matrix[:1]


def _own_columns(data: Observations) -> list[Column]:
    term_of = {j: term for term, columns in data.terms.items() for j in columns}
    unit = np.eye(len(data.names) + 1)[1:]
    return [Column(name, term_of.get(j, ""), unit[j]) for j, name in enumerate(data.names)]


def indicator_block(data: Observations, factor: Factor, positions: list[int]) -> Block:
    """For 0/1 columns that stand for the last levels of a factor."""
    own, first = _own_columns(data), len(factor.labels) - len(positions)
    return Block(factor.name, "", "", {first + i: own[j] for i, j in enumerate(positions)}, positions)


def find_blocks(data: Observations, factor: Factor) -> list[Block]:
    """A formula's columns for a factor. Other contrasts than indicators can be read only in its main effect."""
    if any(f":{factor.name}[" in f":{name}" for name in data.omitted):
        raise NotApplicableError(f"The fit lacks some columns of {factor.name!r}. Recode it in the data and fit again.")
    own = _own_columns(data)
    blocks: list[Block] = []
    example = np.unique(factor.codes, return_index=True)[1]
    for term, positions in data.terms.items():
        found: dict[tuple[str, str], Block] = {}
        for j in positions if holds(term, factor.name) else ():
            used = data.X[:, j] != 0
            level = int(factor.codes[used.argmax()])
            tokens = [f"{factor.name}[{mark}{factor.labels[level]}]" for mark in ("T.", "")]
            token = next((token for token in tokens if holds(own[j].name, token)), None)
            if token is None or (factor.codes[used] != level).any():
                break
            at = f":{own[j].name}:".index(f":{token}:")
            sides = own[j].name[:at], own[j].name[at + len(token) :]
            block = found.setdefault(sides, Block(term, *sides, {}, []))
            block.columns[level] = own[j]
            block.positions.append(j)
        else:
            blocks += found.values()
            continue
        if term != factor.name or len(positions) != len(example) - 1:
            raise NotApplicableError(f"{term!r} has special contrasts. Fit it with the default treatment coding.")
        weights = np.zeros((len(own) + 1, len(example)))
        weights[[0, *(j + 1 for j in positions)]] = np.linalg.inv(
            np.c_[np.ones(len(example)), data.X[example][:, positions]]
        )
        columns = {i: Column(f"{term}[T.{factor.labels[i]}]", term, weights[:, i]) for i in range(1, len(example))}
        blocks.append(Block(term, "", "", columns, list(positions)))
    return blocks


def _substitute(data: Observations, blocks: Sequence[Block], new: Sequence[list[Column]]) -> list[Column]:
    """Every column, with each block's replaced where its first one stood."""
    slots = [[column] for column in _own_columns(data)]
    for block, columns in zip(blocks, new, strict=True):
        for j in block.positions:
            slots[j] = columns if j == block.positions[0] else []
    return sorted((column for slot in slots for column in slot), key=lambda column: _is_nominal(data, column))


def _is_nominal(data: Observations, column: Column) -> bool:
    """Whether it is made of nominal columns alone."""
    common, nominal = np.split(column.weights[1:], [len(data.names) - data.n_nominal])
    return bool(nominal.any() and not common.any())


def _with_columns(
    data: Observations, columns: list[Column], factors: Mapping[str, Factor], relations: Floats | None = None
) -> Recoded:
    matrix = np.array([column.weights for column in columns]).reshape(-1, len(data.names) + 1).T
    terms: dict[str, tuple[int, ...]] = {}
    for j, column in enumerate(columns):
        if column.term:
            terms[column.term] = (*terms.get(column.term, ()), j)
    names = tuple(column.name for column in columns)
    if len(set(names)) < len(names):
        raise NotApplicableError("Two of its columns would have one name. Rename a level or a column.")
    encoder = data.encoder and RecodedEncoder(data.encoder, matrix, relations)
    X = frozen(_combine(data.X, matrix))
    given = tuple(name for name in data.given_names if name in names) if set(names) <= set(data.names) else ()
    data = replace(data, n_nominal=sum(_is_nominal(data, column) for column in columns), given_names=given)
    return Recoded(replace(data, X=X, names=names, terms=terms, factors=factors, encoder=encoder), matrix)


def _reference(block: Block, factor: Factor) -> int | None:
    return next((level for level in range(len(factor.labels)) if level not in block.columns), None)


def _refuse_random_slope(data: Observations, factor: Factor, blocks: list[Block]) -> None:
    """Only fixed columns are recoded, so a random slope would keep the old levels and the old reference."""
    variable = re.escape(re.sub(r"^C\((.*?)[,)].*", r"\1", factor.name))
    columns = {column.name for block in blocks for column in block.columns.values()}
    for term in data.random_terms:
        if any(name in columns or re.search(rf"(^|[:(]){variable}($|[:,)[])", name) for name in term.names):
            raise NotApplicableError(f"{factor.name!r} has a random slope. Recode it in the data and fit again.")


def collapse_levels(
    data: Observations, factor: Factor, blocks: list[Block], merges: Mapping[Hashable, list[int]]
) -> Recoded:
    """``merges`` maps each new label to its levels."""
    _refuse_random_slope(data, factor, blocks)
    label_of = [*factor.labels]
    for label, levels in merges.items():
        for level in levels:
            label_of[level] = label
    labels, new = tuple(dict.fromkeys(label_of)), []
    for block in blocks:
        reference, columns = _reference(block, factor), []
        for label in labels:
            levels = merges.get(label) or [label_of.index(label)]
            if reference in levels:
                continue
            column = block.columns[levels[0]]._replace(term=block.term)
            if len(levels) > 1:
                part = f"{factor.name}[{'T.' * (reference is not None)}{label}]" if data.encoder else str(label)
                weights = np.sum([block.columns[level].weights for level in levels], axis=0)
                column = Column(block.before + part + block.after, block.term, weights)
            columns.append(column)
        new.append(columns)
    merged = Factor(factor.name, frozen(np.array([labels.index(label) for label in label_of])[factor.codes]), labels)
    factors = {name: merged if each is factor else each for name, each in data.factors.items()}
    return _with_columns(data, _substitute(data, blocks, new), factors)


def score_levels(data: Observations, factor: Factor, blocks: list[Block], scores: Floats) -> Recoded:
    """Replace the factor by a number."""
    _refuse_random_slope(data, factor, blocks)
    others = {column.name: column.weights for column in _own_columns(data)}
    if data.intercept or data.encoder:  # A formula has a reference level only if its columns span the constant.
        others[""] = np.eye(len(data.names) + 1)[0]
    new = []
    for block in blocks:
        reference, rest = _reference(block, factor), (block.before[:-1] + block.after).removeprefix(":")
        origin = 0 if reference is None else scores[reference]
        weights = np.sum([(scores[i] - origin) * column.weights for i, column in block.columns.items()], axis=0)
        name = block.before + factor.name + block.after
        columns = [Column(name, block.term, weights + origin * others.get(rest, 0.0))]
        if reference is None:  # The levels also stood in for what multiplies them.
            term = f":{block.term}:".replace(f":{factor.name}:", ":", 1).strip(":")
            total = np.sum([column.weights for column in block.columns.values()], axis=0)
            columns.insert(0, Column(rest or "Intercept", term, total))
        new.append(columns)
    factors = {name: each for name, each in data.factors.items() if each is not factor}
    return _with_columns(data, _substitute(data, blocks, new), factors)


def drop_rows(
    data: Observations, sizes: Floats, keep: NDArray[np.bool], factor: Factor, blocks: list[Block]
) -> tuple[Observations, list[str]]:
    """The rows kept, and the other columns that they make redundant. The first level left replaces a lost reference."""
    observed = keep & (sizes > 0)
    if not observed.any():
        raise NotApplicableError("No rows would be left.")
    left, new = np.unique(factor.codes[observed]).tolist(), []
    if len(left) < len(factor.labels):
        _refuse_random_slope(data, factor, blocks)
    if obstacle := data.cluster_obstacle(sizes * keep):
        raise NotApplicableError(f"Without those rows, {obstacle}.")
    for block in blocks:
        reference = _reference(block, factor)
        new.append([block.columns[i] for i in left[reference not in (None, *left) :] if i != reference])
    columns, relations = _substitute(data, blocks, new), find_redundant(data.unmatched, observed).relations
    rest = _with_columns(data, columns, {}).data.take_rows(np.flatnonzero(observed))
    redundant = find_redundant(rest, observed[observed]).columns if columns else []
    if len(redundant) == len(columns) and not data.intercept:
        raise NotApplicableError("No coefficient would be left.")
    needed = [column for j, column in enumerate(columns) if j not in redundant]
    recoded = _with_columns(data, needed, data.factors, relations).data
    names = [columns[j].name for j in redundant]
    rest = replace(recoded.take_rows(np.flatnonzero(keep)), omitted=(*data.omitted, *names))
    return _without_unused_labels(rest), names


def _without_unused_labels(data: Observations) -> Observations:
    def compact(factor: Factor) -> Factor:
        used, codes = np.unique(factor.codes, return_inverse=True)
        labels = factor.labels
        kept = frozen(labels[used]) if isinstance(labels, np.ndarray) else tuple(labels[i] for i in used)
        return Factor(factor.name, frozen(codes), kept)

    factors = {name: left for name, factor in data.factors.items() if len((left := compact(factor)).labels) > 1}
    groupings = [*map(compact, data.groupings)]
    terms = tuple(replace(term, groups=groupings[term.depth]) for term in data.random_terms)
    return replace(data, groups=next(iter(groupings), None), random_terms=terms, factors=factors)
