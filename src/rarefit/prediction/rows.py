"""The rows to predict for, read as the fit read its own."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import counted, show, show_some, suggestion
from rarefit._types import Floats, Indices
from rarefit.data.columns import Caller, as_array, as_column, check_aligned, is_mapping, named_columns, tidy
from rarefit.data.inputs import read_offset
from rarefit.data.labels import label_column, read_labels
from rarefit.data.observations import Altered, Factor, Observations
from rarefit.data.predictors import read_predictors
from rarefit.data.random_terms import new_effects, new_labels
from rarefit.models.design import MAX_UNIT, Design
from rarefit.models.model import Model
from rarefit.models.random.base import BLOCK, Members

Covariates = Mapping[str, NDArray[Any]]


class NewRows(NamedTuple):
    """Predictors in the design's coordinates, nominal ones last; offsets; and any cluster codes and random terms."""

    x: Floats
    offset: Floats
    clusters: Indices
    Z: Floats

    @property
    def members(self) -> Members:
        return Members(self.clusters, self.Z)

    def take(self, rows: Indices | slice) -> "NewRows":
        return NewRows(self.x[rows], self.offset[rows], self.clusters[rows], self.Z[rows])


def stored_predictors(design: Design, rows: Indices) -> Floats:
    """Those of some of the design's own rows."""
    if design.subgroups is None or design.subgroup_of_row is None:
        return design.columns.T[rows]
    return np.hstack([design.columns.T[rows], design.subgroups[design.subgroup_of_row[rows]]])


def internal_predictors(model: Model, X: Floats) -> Floats:
    """Measured from a stored row, so that a covariate's distant origin costs no digits. Relative odds start at 0."""
    design, data, absolute = model.design, model.data, model.family.has_risks
    anchor = int(design.cell_of_row.argmax())  # The last cell is a copy of the last stored row.
    layout, p = model.layout, len(data.names) - data.n_nominal
    slopes = layout.basis[layout.slopes, layout.columns.start :]
    if data.n_nominal:  # Their slopes at the first threshold stand for those at any.
        slopes = slopes[np.r_[:p, p : len(slopes) : layout.slopes.start]]
        slopes = slopes[:, np.r_[:p, p : slopes.shape[1] : layout.kept_thresholds.stop]]
    rows = np.empty((len(X), slopes.shape[1]), order="F")  # By columns, which is how they are used.
    origin, size = absolute * data.X[anchor, :, None], BLOCK // max(X.shape[1], 1) + 1
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(X), size):
            moved = np.subtract(X[start : start + size].T, origin, order="C")
            np.matmul(slopes.T, moved, out=rows[start : start + size].T)
    if not np.vdot(rows.T, rows.T) < MAX_UNIT**2:
        raise ValueError(f"new holds {np.abs(X).max():.3g}, too far from the fitted rows to predict. Check its units.")
    rows += absolute * stored_predictors(design, np.array([design.n_rows - 1]))
    if not model.family.leading:
        rows[~X.any(axis=1)] = 0
    return rows


def is_fitted(model: Model, rows: NewRows) -> NDArray[np.bool_]:
    """Which rows have the predictors of an observation in their cluster."""
    assert model.data.groups is not None
    used, mixture = model.design.cell_of_row >= 0, np.cos(np.arange(rows.x.shape[1]))  # No simple ratio, so no ties.
    own = (internal_predictors(model, model.data.X) @ mixture).round(9) + 1j * model.data.groups.codes
    return np.isin((rows.x @ mixture).round(9) + 1j * rows.clusters[:, 0], own[used])


def read_rows(model: Model, new: Any, groups: Any, offset: Any, by_cluster: bool, with_effects: bool = True) -> NewRows:
    return read_new(model, new, groups, offset, by_cluster, with_effects)[0]


def read_new(
    model: Model, new: Any, groups: Any, offset: Any, by_cluster: bool, with_effects: bool
) -> tuple[NewRows, Covariates]:
    """The rows, and what the user gave for each."""
    data = model.data
    if groups is not None and not by_cluster:
        raise ValueError('groups is used only with kind="cluster". Pass that, or leave groups out.')
    if offset is not None and data.offset is None:
        raise ValueError("offset was given, but the model was fitted without one. Leave it out.")
    index = check_aligned({"new": new, "groups": groups, "offset": offset}, bare_index=False)
    if new is None and data.names:
        check_aligned({"the fitted rows": data.index, "groups" if hasattr(groups, "iloc") else "offset": index})
    if is_mapping(new) and not isinstance(new, Altered):
        new = _broadcast(new)
    constant = not data.names and all(term.names == ("Intercept",) for term in data.random_terms)
    if new is None and constant and (groups is not None or offset is not None):
        given = (
            offset if groups is None else next(iter(_broadcast(groups).values()), ()) if is_mapping(groups) else groups
        )
        X = np.empty((_length(given) or 1, 0))
    elif new is None:
        X = data.X
    elif data.encoder is None:
        X = _read_matrix(new, data)
    else:
        X = data.encoder.encode(new)
        offset = data.encoder.offset(new) if offset is None else offset
    n_rows, fitted = len(X), new is None and len(X) == len(data.X)
    if offset is not None:
        offset = read_offset(as_column(_per_row(offset, "offset", n_rows), "offset"))
    elif data.offset is not None and not fitted:
        raise ValueError("The model was fitted with an offset, so new rows need one. Pass offset=, on the same scale.")
    else:
        offset = np.zeros(n_rows) if data.offset is None else data.offset
    clusters, Z = np.empty((n_rows, 0), np.intp), np.broadcast_to(1.0, (n_rows, 1))
    if with_effects and data.random_terms:
        Z = np.hstack([term.Z for term in data.random_terms] if fitted else new_effects(data, new, X))
    if by_cluster and groups is None and fitted:
        clusters = np.column_stack([factor.codes for factor in data.groupings])
    elif by_cluster:
        clusters = _nested_codes(_labels(data, new, groups, n_rows), data)
    if data.encoder is None:
        shown = dict(zip(data.names, X.T, strict=True))
    else:
        shown = dict(data.variables) if new is None else _variables(new, data)
    for factor, codes in zip(data.groupings, clusters.T, strict=False):
        shown.setdefault(factor.name, np.fromiter([*factor.plain_labels, "(new)"], object)[codes])
    if data.offset is not None:
        shown.setdefault("offset", offset)
    return NewRows(internal_predictors(model, X), offset, clusters, Z), shown


def _variables(new: Any, data: Observations) -> dict[str, NDArray[Any]]:
    """Copies of the columns that a formula read, which it finds by their names or else by how those read."""
    exact = {str(label): column for label, column in named_columns(new) or ()}
    found = {tidy(label): column for label, column in exact.items()}
    columns = {name: exact.get(name, found.get(tidy(name))) for name in data.variables}
    return {name: label_column(each, repr(name)).copy() for name, each in columns.items() if each is not None}


def _labels(data: Observations, new: Any, groups: Any, n_rows: int) -> Sequence[Any]:
    """In each grouping."""
    if groups is None:
        if data.encoder is None:
            raise ValueError('kind="cluster" needs each new row\'s cluster. Pass groups=, or use kind="population".')
        encoders = {term.depth: term.encoder for term in data.random_terms}
        return [(encoders.get(depth) or data.encoder).group_labels(new) for depth in range(len(data.groupings))]
    if is_mapping(groups):
        return new_labels(data, {name: _per_row(each, "groups", n_rows) for name, each in groups.items()}, n_rows)
    groups = _per_row(groups, "groups", n_rows)
    return new_labels(data, groups, n_rows) if data.groupings[1:] else [groups]


def _nested_codes(labels: Sequence[Any], data: Observations) -> Indices:
    """Only an inner cluster may be new."""
    factors, used = data.groupings, slice(None) if data.sizes is None else data.sizes > 0
    codes = [_codes(each, factor, factor is not factors[0]) for each, factor in zip(labels, factors, strict=True)]
    for depth, (outer, inner) in enumerate(pairwise(factors)):
        parents = np.full(len(inner.labels) + 1, -1)
        parents[inner.codes[used]] = outer.codes[used]
        parent = parents[own := codes[depth + 1]]
        if (moved := np.flatnonzero((parent >= 0) & (parent != codes[depth]))).size:
            raise ValueError(
                f"{inner.name} {show(inner.labels[own[moved[0]]])} was fitted within {outer.name} "
                f"{show(outer.labels[parent[moved[0]]])}, but a new row has it in another. Correct the row, or give a "
                "new cluster a new label."
            )
    return np.column_stack(codes)


def _length(values: Any) -> int | None:
    """None for a single value."""
    if hasattr(values, "toarray"):
        return int(values.shape[0])
    single = isinstance(values, str | bytes) or not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0
    return None if single else len(values)


def _per_row(values: Any, what: str, n_rows: int) -> Any:
    length = _length(values)
    if length is None:
        return [values[()] if isinstance(values, np.ndarray) else values] * n_rows
    if length != n_rows:
        raise ValueError(f"{what} has {counted(length, 'value')} for {counted(n_rows, 'row')}. Give one for each.")
    return values


def _broadcast(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    n_rows = max((n for n in map(_length, columns.values()) if n is not None), default=1)
    return {name: _per_row(values, f"new column {show(name)}", n_rows) for name, values in columns.items()}


def _is_named_row(row: Any, names: tuple[str, ...]) -> bool:
    return hasattr(row, "iloc") and row.ndim == 1 and any(str(label) in names for label in row.index)


def _read_matrix(new: Any, data: Observations) -> Floats:
    names = data.given_names or data.names
    if hasattr(new, "iloc") and new.ndim == 1 and (len(names) > 1 or tuple(new.index) == names):
        new = _broadcast(dict(new.items()))  # One row of a frame.
    elif isinstance(new, list | tuple) and new and all(_is_named_row(row, names) for row in new):
        new = {label: [row[label] for row in new] for label in new[0].index}
    if (columns := named_columns(new)) is not None:
        found = {str(label): column for label, column in columns}
        if absent := [name for name in names if name not in found]:
            raise ValueError(
                f"new lacks the fitted columns {show_some(absent)}.{suggestion(absent[0], found)} Name its columns "
                f"as in the fit, or pass a plain array with the columns in the order {show_some(names)}."
            )
        counts = Counter(str(label) for label, _ in columns)
        if repeated := [name for name in counts if counts[name] > 1 and name in names]:
            raise ValueError(f"new has more than one column named {show_some(repeated)}. Keep one of each.")
        n_rows = len(next(iter(found.values()), [0])) if is_mapping(new) else len(new)
        new = {name: found[name] for name in names}
    else:
        new = as_array(new, "new")
        if new.ndim < 2:
            new = new.reshape((-1, 1) if len(names) == 1 else (1, -1))
        if new.shape[1:] != (len(names),):
            raise ValueError(
                f"new has shape {new.shape}, but the model has {counted(len(names), 'predictor')}. Give one column "
                "for each, and none for the intercept."
            )
        n_rows = len(new)
    if not n_rows:
        raise ValueError("new has no rows, so there is nothing to predict.")
    X = read_predictors(new, names, n_rows, False, Caller("new"))[0]
    return X.take(list(map(names.index, data.names)), axis=1) if data.given_names else X


def _codes(groups: Any, fitted: Factor, may_be_new: bool) -> Indices:
    given = read_labels(label_column(groups, "groups"), "groups", "groups")
    position = {label: code for code, label in enumerate(fitted.labels)}
    if not may_be_new and (unseen := [label for label in given.labels if label not in position]):
        raise ValueError(
            f"groups has clusters that the fitted data did not: {show_some(unseen)}. To predict for a new cluster, "
            'leave groups out and use kind="population".'
        )
    return np.array([position.get(label, -1) for label in given.labels], np.intp)[given.codes]
