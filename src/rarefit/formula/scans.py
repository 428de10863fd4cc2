"""A scan's outcomes from a formula and a table, whose people are matched to the genotypes by ID."""

# mypy: disable-error-code="import-untyped"

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from numpy.typing import NDArray

from rarefit._messages import check_choice, counted, show, show_some
from rarefit._types import Indices
from rarefit.data.columns import Caller, as_list
from rarefit.data.inputs import read_binary, read_offset
from rarefit.data.observations import Observations
from rarefit.formula.parsing import parse_formula
from rarefit.formula.reading import read_formula
from rarefit.formula.table import Column, Table, read_column
from rarefit.formula.variables import Resolver
from rarefit.scanning.outcomes import Outcome, by_chromosome, take_outcome

_CALLER = Caller("covariates", ("event",))
_USED = "the data"  # A column that is missing for everyone else, so that they shape no term.


def read_scan_formula(
    formula: str,
    data: Any,
    scope: Mapping[str, Any],
    genotypes: Any,
    *,
    id: Any,
    event: Hashable | None,
    missing: str,
    offset: Any,
    plink_codes: bool,
) -> tuple[dict[Hashable, Outcome], int]:
    """Each outcome, and the number of people in the genotypes. A lone outcome's key is None."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not a {type(formula).__name__}. The data come second.")
    check_choice(missing, "missing", ("raise", "drop"))
    table = Table(data)
    keys = [] if id is None else [f"#{key}" if key not in table and f"#{key}" in table else key for key in as_list(id)]
    places, n_people = _match(table, keys, genotypes)
    given = by_chromosome(offset, genotypes)
    offsets = {f"offset[{name!r}]": each for name, each in given.items()} or {"offset": offset}
    named = [each for each in offsets.values() if isinstance(each, str)]
    left, right = _split(formula)
    reserved = keys + named + [each.strip("`") for each in left]
    parsed = [parse_formula(f"{each} ~ {right}" if right else formula, table, reserved) for each in left]
    if parsed[0].bars or parsed[0].strata or not parsed[0].fixed.intercept:
        raise ValueError(
            f"A scan takes an intercept and fixed covariates, unlike {show(formula)}. Write C(centre) for a grouping, "
            "and allow for relatives with offset=."
        )
    resolve = Resolver(table, scope).resolve
    outcome_names = {name for each in parsed for name in resolve(each.outcome).columns if name in table}
    predictors = {name for each in parsed[0].predictors for name in resolve(each).columns if name in table}
    columns = {name: table[name] for name in (*outcome_names, *predictors, *named)}
    if plink_codes:
        whole = {each.outcome.text for each in parsed}
        columns = {name: _without_codes(table[name], name, name in outcome_names, name in whole) for name in columns}

    def read_outcome(column: Column, X: Any, *, outcome_name: str, **_: Any) -> Observations:
        return read_binary(column.values, X, event=event, outcome_name=outcome_name, estimable=False, caller=_CALLER)

    def only(people: NDArray[np.bool]) -> dict[str, Any]:
        """With the index of the data, against which any other Series is checked."""
        marks = np.where(people, 0.0, np.nan)
        return {_USED: pd.Series(marks, data.index) if hasattr(data, "iloc") else marks}

    own = {name: columns[name] for name in outcome_names} | only(places >= 0)
    ys = [read_formula(f"{each} ~ 1", own, scope, read_outcome, event, "drop", False, used=_USED) for each in left]
    have = [y.source_of(np.arange(len(y.y))) for y in ys]
    used = np.zeros(len(places), bool)
    used[np.concatenate(have)] = True
    read: dict[str, Any] = {}

    def read_covariates(column: Column, X: Any, **arguments: Any) -> Observations:
        read.update({name: read_offset(arguments.pop(key)) for name, key in zip(given, offsets, strict=False)})
        return read_binary(column.values, X, caller=_CALLER, **arguments)

    rest = {name: columns[name] for name in (*predictors, *named)} | only(used)
    shared = read_formula(f"`{_USED}` ~ {right or 1}", rest, scope, read_covariates, None, "drop", **offsets)
    row_of = np.full(len(places), -1)
    row_of[shared.source_of(np.arange(len(shared.y)))] = np.arange(len(shared.y))
    n_matched, outcomes = int(np.count_nonzero(places >= 0)), {}
    for y, rows in zip(ys, have, strict=True):
        kept = np.flatnonzero(row_of[rows] >= 0)
        kept = kept[places[rows[kept]].argsort()]
        gaps = {"missing outcome": n_matched - len(rows), "missing covariate or offset": len(rows) - len(kept)}
        if missing == "raise" and (refused := {k: n for k, n in list(gaps.items())[len(ys) > 1 :] if n}):
            raise ValueError(
                f"Of the people with genotypes, {' and '.join(f'{n:,} have a {k}' for k, n in refused.items())}. "
                'Supply their true values, or pass missing="drop" to leave them out. If -9, 0 or "NONE" is a '
                "true value, pass plink_codes=False."
            )
        if not len(kept):
            raise ValueError(f"Nobody has genotypes, every covariate and {y.outcome_name!r}.")
        counts = {"not in data": n_people - n_matched, "no genotypes": len(places) - n_matched, **gaps}
        left_out, rows = {reason: n for reason, n in counts.items() if n}, rows[kept]
        key: Hashable = y.outcome_name if len(ys) > 1 else None
        outcomes[key] = take_outcome(
            shared, read, row_of[rows], y.take_rows(kept), people=places[rows], left_out=left_out
        )
    return outcomes, n_people


def _split(formula: str) -> tuple[list[str], str]:
    """The outcomes that are added before "~", and what follows it."""
    try:
        hidden, tokens = list(formula), list(tokenize(formula))
    except FormulaicError:  # The parser will say why.
        return [formula], ""
    for token in tokens:  # A sign inside a name or a call separates nothing.
        if token.kind.name in ("NAME", "PYTHON"):
            hidden[token.source_start : token.source_end + 1] = "_" * (token.source_end + 1 - token.source_start)
    left = "".join(hidden).partition("~")[0]
    cuts = [-1, *(at for at, sign in enumerate(left) if sign == "+"), len(left)]
    return [formula[a + 1 : b].strip() for a, b in pairwise(cuts)], formula[len(left) + 1 :].strip()


def _match(table: Table, keys: list[str], genotypes: Any) -> tuple[Indices, int]:
    """The position in the genotypes of each row of the table, or -1; and their number of people."""
    if not keys:
        return np.arange(n := max(table.lengths, default=0)), n
    index = getattr(genotypes[0] if isinstance(genotypes, list | tuple) and genotypes else genotypes, "index", None)
    if not isinstance(index, pd.Index):
        raise TypeError(
            "genotypes has no IDs. Pass what read_plink returns, or a pandas frame indexed by ID; or, only if its rows "
            "are those of data in the same order, id=None."
        )
    if len(keys) < index.nlevels:
        raise ValueError(f"An IID does not tell the people in genotypes apart. Pass id={list(index.names)}.")
    own = [pd.Series(read_column(table[key], repr(key)).values, dtype=object) for key in keys[-index.nlevels :]]
    known = np.flatnonzero(np.all([column.notna() & (column != "") for column in own], axis=0))
    sides: tuple[list[Any], list[Any]] = [], []
    for level, column in enumerate(own):
        pair = [pd.Index(column.to_numpy()[known]).infer_objects(), index.get_level_values(level)]
        as_numbers = any(each.dtype.kind in "iuf" for each in pair)  # A reader turns 007 into 7.
        for side, ids in zip(sides, pair, strict=True):
            text = ids.astype(np.int64 if ids.dtype.kind == "f" and not (ids % 1).any() else ids.dtype).astype(str)
            text = text.str.strip()
            side.append(text.str.replace(r"^0+(\d+)$", r"\1", regex=True) if as_numbers else text)
    ours, theirs = (pd.MultiIndex.from_arrays(side) if len(side) > 1 else side[0] for side in sides)
    for what, ids in ("data", ours), ("genotypes", theirs):
        if not ids.is_unique:
            repeated = ids[ids.duplicated()].unique().tolist()
            raise ValueError(
                f"{what} repeats {counted(len(repeated), 'ID')}: {show_some(repeated)}. Keep one row each."
            )
    places = np.full(len(own[0]), -1, np.intp)
    places[known] = theirs.get_indexer(ours)
    if places.max(initial=-1) < 0:
        raise ValueError(
            f"No ID in {keys[-1]!r} ({show_some(ours[:3].tolist())}) is among those of genotypes "
            f"({show_some(theirs[:3].tolist())}). Name the column of IDs in id=."
        )
    return places, len(index)


def _without_codes(values: Any, name: str, in_outcome: bool, is_outcome: bool) -> Any:
    """A column with gaps where PLINK would read a missing value."""
    column = read_column(values, repr(name))
    if column.stored.dtype.kind in "mM":
        return values
    stored = pd.Series(column.stored, dtype=object if column.stored.dtype.kind in "OUT" else None)
    numbers = pd.to_numeric(stored, errors="coerce").to_numpy(float, na_value=np.nan)
    coded = numbers == -9
    if stored.dtype == object:
        coded |= stored.isin(["NONE"]).to_numpy()
        words = stored[np.isnan(numbers)].dropna()
        if len(words) and words.isin(["NA", "nan"]).all() and column.categories is None:  # Numbers, left as text.
            coded, stored = coded | np.isnan(numbers), pd.Series(numbers)
    if (numbers == -9).any() and (near := numbers[(numbers < -7) & ~coded]).size:
        raise ValueError(
            f"{name!r} holds -9, PLINK's code for a missing value, but also {show(near[0])}. Make every value that is "
            "missing NaN, and pass plink_codes=False."
        )
    if (is_outcome or name.casefold() == "sex") and (numbers == 1).any() and (numbers == 2).any():
        coded |= numbers == 0
    elif in_outcome and set(np.unique(numbers[~coded & ~np.isnan(numbers)])) == {0, 1, 2}:
        raise ValueError(
            f"{name!r} holds 0, 1 and 2. If 0 is missing, as in PLINK, write the column alone before '~' and pass "
            "event=2. If 0 is a true value, make every value that is missing NaN, and pass plink_codes=False."
        )
    if not coded.any():
        return values
    gapped = stored.mask(coded).to_numpy()
    gapped = gapped if column.codes is None else gapped[column.codes]
    if column.categories is None:
        return gapped
    return pd.Categorical(gapped, column.categories, column.ordered)
