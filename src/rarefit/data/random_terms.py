"""Groupings and their random effects, from arrays or a formula, and the same for new rows."""

from collections.abc import Mapping, Sequence, Set
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rarefit._messages import show, show_some, suggestion
from rarefit._types import Floats, frozen
from rarefit.data.columns import as_list, is_mapping, named_columns
from rarefit.data.identification import find_unidentified, orthonormal
from rarefit.data.labels import label_column, read_labels, refuse_missing_codes, warn_of_lookalikes
from rarefit.data.observations import Encoder, Factor, Observations, RandomTerm

MAX_EFFECTS = 3  # Each is one more dimension of every cluster's integral.
Random = tuple[Factor | None, tuple[RandomTerm, ...]]


class Request(NamedTuple):
    """A term as the user asked for it. Each combination of the ``grouping`` columns is a cluster."""

    grouping: Mapping[str, NDArray[Any]]
    intercept: bool = True
    slopes: Mapping[str, Floats] = {}
    encoder: Encoder | None = None

    def apart(self) -> list["Request"]:
        """Each effect in a term of its own."""
        slopes = [self._replace(intercept=False, slopes={name: column}) for name, column in self.slopes.items()]
        return [self._replace(slopes={})] * self.intercept + slopes


def read_random_arrays(
    groups: Any, slopes: Any, correlated: Any, X: Floats, names: tuple[str, ...], sizes: Floats | None
) -> Random:
    """The outermost clusters and the random terms, from the arguments of `rarefit.logistic`."""
    if correlated is not True and not isinstance(correlated, bool | np.bool):
        raise TypeError(f"correlated must be True or False, not {show(correlated)}.")
    varying = {} if slopes is None else _read_slopes(slopes, X, names)
    if groups is None:
        if varying:
            raise ValueError("slopes needs groups=, the clusters between which those effects vary.")
        return None, ()
    columns = _grouping_columns(groups, len(X))
    if len(columns) == 1 and not varying:
        return _read_only_grouping(columns, sizes), ()
    outer, *inner = (Request(dict(list(columns.items())[: depth + 1])) for depth in range(len(columns)))
    outer = outer._replace(slopes=varying)
    return read_random([*([outer] if correlated else outer.apart()), *inner], sizes)


def _read_slopes(slopes: Any, X: Floats, names: tuple[str, ...]) -> dict[str, Floats]:
    wanted = as_list(slopes)
    if isinstance(slopes, Set | Mapping) or not all(isinstance(name, str) for name in wanted):
        raise TypeError(f"slopes must be a list of names of columns of X ({show_some(names)}), not {show(slopes)}.")
    for name in map(str, wanted):
        if name not in names:
            raise ValueError(
                f"slopes names {name!r}, which is not a column of X.{suggestion(name, names)} Its columns are "
                f"{show_some(names) or 'none'}."
            )
        if wanted.count(name) > 1:
            raise ValueError(f"slopes names {name!r} twice. Name each column once.")
    return {name: X[:, names.index(name)] for name in map(str, wanted)}


def _grouping_columns(groups: Any, n_rows: int) -> dict[str, NDArray[Any]]:
    pairs = None if type(groups) is np.ndarray else named_columns(groups)
    if pairs is None or (len(pairs) == 1 and not is_mapping(groups)):
        return {"groups": label_column(groups, "groups", n_rows)}
    if not pairs or len({str(name) for name, _ in pairs}) < len(pairs):
        raise ValueError("groups needs a column for each level of clustering, each with a name of its own.")
    check_effects(len(pairs))
    return {str(name): label_column(column, _subject(str(name)), n_rows) for name, column in pairs}


def check_effects(n_effects: int) -> None:
    if n_effects > MAX_EFFECTS:
        raise ValueError(
            f"The model has at least {n_effects:,} random effects, and at most {MAX_EFFECTS} are supported. Each "
            "grouping's intercept counts as one, and so does each column of a slope. Let fewer slopes vary, or make "
            "an outermost grouping with few clusters a fixed factor."
        )


def read_random(requests: Sequence[Request], sizes: Floats | None) -> Random:
    """The outermost clusters, and a term for each request unless there is only one intercept."""
    if len(requests) == 1 and not requests[0].slopes:
        return _read_only_grouping(requests[0].grouping, sizes), ()
    check_effects(sum(each.intercept + len(each.slopes) for each in requests))
    groupings = {tuple(each.grouping): each.grouping for each in requests}
    parts = {name: column for columns in groupings.values() for name, column in columns.items()}
    singles = {name: _check_labels(_read_clusters({name: column})) for name, column in parts.items()}
    factors = {key: _combinations(own, singles) for key, own in groupings.items()}
    sizes = np.ones(len(next(iter(parts.values())))) if sizes is None else sizes
    levels = sorted(factors.values(), key=lambda factor: np.count_nonzero(np.bincount(factor.codes, sizes)))
    _check_outermost(levels[0], sizes)
    for outer, inner in pairwise(levels):
        _check_nesting(outer, inner, sizes)
    terms = []
    for each in requests:
        if "Intercept" in each.slopes:
            raise ValueError("A random slope cannot be named 'Intercept'. Rename that column.")
        groups, effects = factors[tuple(each.grouping)], {"Intercept": np.ones(len(sizes))} if each.intercept else {}
        effects |= each.slopes
        Z = frozen(np.column_stack(list(effects.values())))
        terms.append(RandomTerm(groups, levels.index(groups), tuple(effects), Z, each.encoder))
    for groups in levels:
        _check_columns([term for term in terms if term.groups is groups], sizes > 0)
    sloped = any(each.slopes for each in requests)  # Intercepts that nest are identified.
    if sloped and (unidentified := find_unidentified([(t.depth, t.groups.codes, t.Z) for t in terms], sizes)):
        raise ValueError(_explain([terms[k] for k in unidentified], sizes > 0))
    return levels[0], tuple(terms)


def combine_labels(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Each row's cluster label, which is a tuple if there are several columns."""
    if len(parts) == 1:
        return parts[0]
    return np.fromiter(zip(*(part.tolist() for part in parts), strict=True), object, len(parts[0]))


def _subject(name: str, article: str = "The") -> str:
    return name if name == "groups" else f"{article} grouping column {name!r}"


def _written(name: str, form: str = "{}") -> str:
    """A grouping as a formula would have it, with each of its columns put in ``form``."""
    parts = (part if part.isidentifier() or part.endswith(")") else f"`{part}`" for part in name.split(":"))
    return ":".join(map(form.format, parts))


def _read_clusters(columns: Mapping[str, NDArray[Any]]) -> Factor:
    name = ":".join(columns)
    return read_labels(combine_labels(list(columns.values())), name, _subject(name))


def _combinations(columns: Mapping[str, NDArray[Any]], singles: Mapping[str, Factor]) -> Factor:
    """`_read_clusters` from each column's own codes, which spares a tuple for every row."""
    combined, *others = (singles[name] for name in columns)
    if not others:
        return combined
    for other in others:
        combined = read_labels(combined.codes * len(other.labels) + other.codes, "", "")
    rows = np.empty(len(combined.labels), np.intp)
    rows[combined.codes] = np.arange(len(combined.codes))
    labels = combine_labels([column[rows] for column in columns.values()])
    return Factor(":".join(columns), combined.codes, tuple(labels.tolist()))


def _check_labels(clusters: Factor) -> Factor:
    refuse_missing_codes(clusters.labels, _subject(clusters.name))
    warn_of_lookalikes(clusters.labels, _subject(clusters.name, "the"))
    return clusters


def _read_only_grouping(columns: Mapping[str, NDArray[Any]], sizes: Floats | None) -> Factor:
    _check_outermost(clusters := _read_clusters(columns), sizes)
    return _check_labels(clusters)


def _check_outermost(clusters: Factor, sizes: Floats | None) -> None:
    if sizes is None:
        n_clusters, total, first = len(clusters.labels), len(clusters.codes), 0
    else:
        totals = np.bincount(clusters.codes, sizes)
        n_clusters, total, first = int(np.count_nonzero(totals)), int(totals.sum()), int(totals.argmax())
    if n_clusters == 1:
        raise ValueError(
            f"{_subject(clusters.name)} has only one cluster with observations ({show(clusters.labels[first])}), and "
            "a random effect needs at least two. Fit the model without it."
        )
    if n_clusters == total:
        raise ValueError(
            f"Every cluster in {_subject(clusters.name, 'the')} has a single trial, so the cluster variation tau "
            "cannot be identified. Check that it labels clusters and not rows, or fit the model without a random "
            "intercept."
        )


def _find_straddler(inner: Factor, outer: Factor, used: NDArray[np.bool]) -> str | None:
    """Describe a cluster of ``inner`` that has trials in two of ``outer``, if there is one."""
    own, other = inner.codes[used], outer.codes[used]
    parent = np.empty(len(inner.labels), np.intp)
    parent[own] = other
    if not (differs := parent[own] != other).any():
        return None
    row = differs.argmax()
    first, second = (show(outer.labels[code]) for code in (other[row], parent[own[row]]))
    return f"{inner.name} {show(inner.labels[own[row]])} occurs with {outer.name} {first} and {second}"


def _check_nesting(outer: Factor, inner: Factor, sizes: Floats) -> None:
    """``inner`` has at least as many clusters as ``outer``."""
    a, b = outer.name, inner.name
    across, back = _find_straddler(inner, outer, sizes > 0), _find_straddler(outer, inner, sizes > 0)
    if across:
        few, many = _written(a), _written(b)
        raise ValueError(
            f"The groupings {a!r} and {b!r} are crossed, not nested: {across}, and {back}. Crossed random effects "
            "are not supported. If the inner labels merely repeat, and mean another cluster within each outer one, "
            f"write (1 | {many}/{few}) or (1 | {few}/{many}), the outer first. If they are really crossed, make the "
            f"one with few levels a fixed term, as in {_written(a, 'C({})')}, and keep the other random."
        )
    if not back:
        raise ValueError(
            f"The groupings {a!r} and {b!r} divide the observations into the same clusters, so their variation cannot "
            "be told apart. If they are nested, name the outermost first; if they are one level of clustering, give "
            "it once, under one name."
        )
    if np.bincount(inner.codes, sizes).max() == 1:
        raise ValueError(
            f"Every cluster in {b!r} has a single trial, so its variation cannot be told from that of the outcome "
            f"itself. An effect for each row needs rows of several trials. Check that {b!r} labels clusters; if it "
            f"labels single observations, {a!r} already describes the clustering."
        )


def _check_columns(terms: Sequence[RandomTerm], used: NDArray[np.bool]) -> None:
    """The terms share a grouping."""
    group, names = terms[0].groups.name, [name for term in terms for name in term.names]
    Z = np.hstack([term.Z[used] for term in terms])
    for name, column in zip(names, Z.T, strict=True):
        if names.count(name) > 1:
            raise ValueError(
                f"The random effect {name!r} is given twice for {group!r}. Give it once. A term such as (x | g) has "
                "an intercept too; (0 + x | g) has none."
            )
        if name != "Intercept" and (column == column[0]).all():
            raise ValueError(
                f"{name!r} is constant ({show(column[0])} in every row), so it has no slope to vary between the "
                f"clusters of {group!r}. Remove that slope, and keep a random intercept."
            )
    if len(names) > 1 and orthonormal(Z) is None:
        raise ValueError(
            f"The random effects {show_some(names)} of {group!r} are collinear: one of their columns follows from "
            "the others, so they cannot be told apart. Remove a redundant slope."
        )


def _explain(terms: Sequence[RandomTerm], used: NDArray[np.bool]) -> str:
    """Why these terms are not identified."""
    effects = " and ".join(f"{show_some(term.names)} by {term.groups.name!r}" for term in terms)
    opening = f"The data cannot identify the variances and covariances of the random effects {effects}"
    for term in terms:
        codes, typical = term.groups.codes[used], np.empty(len(term.groups.labels))
        for name, column in zip(term.names, term.Z[used].T, strict=True):
            typical[codes] = column
            if name != "Intercept" and (typical[codes] == column).all():
                return (
                    f"{opening}: {name!r} is constant within every cluster, so no cluster shows a slope of its own. "
                    "Remove that slope and keep the random intercept. For a standard deviation at each value of a "
                    f"0/1 variable x, write (0 + C(x) || {_written(term.groups.name)}) in a formula."
                )
    return (
        f"{opening}: different values of them give the same covariance to every two trials of one cluster. A slope "
        "needs clusters with more trials, or more values of its variable; one trial at each of two values is too "
        "few. Let fewer slopes vary, and keep a random intercept for each grouping."
    )


def new_effects(data: Observations, new: Any, X: Floats) -> tuple[Floats, ...]:
    """Each random term's ``Z`` for the rows of ``new``, whose fixed columns are ``X``."""
    found = []
    for term in data.random_terms:
        slopes = term.names[term.has_intercept :]
        if slopes and term.encoder is not None:
            columns = term.encoder.encode(new)
        elif lost := [name for name in slopes if name not in data.names]:
            raise ValueError(f"New rows need {lost[0]!r} for its random slope, but this fit no longer has that column.")
        else:
            columns = X[:, [data.names.index(name) for name in slopes]]
        found.append(np.hstack([np.ones((len(X), int(term.has_intercept))), columns]))
    return tuple(found)


def new_labels(data: Observations, groups: Any, n_rows: int) -> tuple[NDArray[Any], ...]:
    """New rows' labels in each of ``data.groupings``.

    ``groups`` is a table with the columns that the fit's groupings came from or, for one grouping, its labels.
    """
    pairs = named_columns(groups)
    if len(data.groupings) == 1 and pairs is None:
        return (label_column(groups, "groups", n_rows),)
    names = [factor.name for factor in data.groupings]
    if pairs is not None and data.encoder is not None:
        encoders = {term.depth: term.encoder for term in data.random_terms}
        found = ((encoders.get(depth) or data.encoder).group_labels(groups) for depth in range(len(names)))
        return tuple(label_column(labels, "groups", n_rows) for labels in found)
    keys = [names[0], *(inner.removeprefix(f"{outer}:") for outer, inner in pairwise(names))]
    given = {str(name): column for name, column in pairs or ()}
    if len(keys) == len(given) == 1:
        given = dict(zip(keys, given.values(), strict=True))
    if not given.keys() >= set(keys):
        raise ValueError(f"groups must be a dict or data frame with the grouping columns {show_some(keys)}.")
    parts = [label_column(given[key], _subject(key), n_rows) for key in keys]
    return tuple(combine_labels(parts[: depth + 1]) for depth in range(len(parts)))
