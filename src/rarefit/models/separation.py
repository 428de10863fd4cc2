"""Find the outcomes that some direction of the parameters predicts perfectly.

At the supremum, a row with a modest margin has a residual well above zero, and those residuals certify
that no direction separates it. So only the directions that leave all such rows alone need examining,
and usually the solver's own path shows that they separate everything else, with no linear program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from rarefit._lazy import cached_property
from rarefit._types import Floats

SUSPECT_MARGIN = 15.0
_LOOSEST = 5e-3  # Unit vectors are judged against 100 tolerances, so a larger one would hide every direction.


@dataclass(frozen=True, eq=False)
class Cone:
    """The directions along which the likelihood rises for ever.

    Attributes
    ----------
    span : ndarray of shape (p, k)
        An orthonormal basis of the space that they span; parameters are not estimable within it.
    faces : ndarray of shape (m, k)
        In that basis, the cone is ``faces @ u >= 0``.
    interior : ndarray of shape (k,)
        A direction strictly inside it.
    separated : ndarray of bool
        Which of the model's inequalities hold strictly there.
    further : callable
        For a direction of theta, inequalities that ``faces`` may lack, among them one that it breaks if it breaks any.
    """

    span: Floats
    faces: Floats
    interior: Floats
    separated: NDArray[np.bool_]
    tolerance: float
    further: Callable[[Floats], Floats]

    @property
    def complete(self) -> bool:
        return bool(self.separated.all())

    @cached_property
    def _distinct_faces(self) -> Floats:
        return self.faces[np.unique(self.faces.round(11), axis=0, return_index=True)[1]]

    def estimable(self, rows: Floats) -> NDArray[np.bool_]:
        """Which linear functions of theta stay finite."""
        rows = unit_rows(rows[:, : len(self.span)])
        return np.asarray(np.linalg.norm(rows @ self.span, axis=1) <= max(10 * self.tolerance, 1e-10))

    def only_thresholds(self, n_thresholds: int) -> bool:
        """Whether no slope takes part, so that empty ordinal levels are the whole cause."""
        return n_thresholds > 0 and bool(self.estimable(np.eye(len(self.span))[n_thresholds:]).all())

    def sign(self, row: Floats) -> int:
        """Where a function that is not estimable goes: +1, -1, or 0 if either sign reaches the supremum."""
        target = unit_rows(unit_rows(row[None, : len(self.span)]) @ self.span)[0]
        sign = 1 if target @ self.interior > 0 else -1
        # By Farkas's lemma the sign is forced if the function is a positive combination of faces.
        if np.abs(self._distinct_faces - sign * target).max(axis=1).min() < 1e-9:
            return sign
        from scipy.optimize import lsq_linear  # nnls can report a residual of 0 for a wrong answer.

        faces, small = self._distinct_faces, max(100 * self.tolerance, 1e-9)
        while True:
            gap = lsq_linear(faces.T, sign * target, (0, np.inf), method="bvls", tol=1e-13).fun
            if np.linalg.norm(gap) < small:
                return sign
            # The gap is a direction with the other sign, unless it breaks an inequality that is not yet a face.
            broken = unit_rows(self.unmet(gap, -small) @ self.span)
            more = np.concatenate([faces, broken])
            more = more[np.unique(more.round(11), axis=0, return_index=True)[1]]
            if len(more) <= len(faces):
                return 0
            faces = more

    def unmet(self, u: Floats, margin: float) -> Floats:
        """The further inequalities that do not vanish on the span, and that a direction there meets by no more."""
        rows = self.further(self.span @ u)
        faces = unit_rows(rows) @ self.span
        sizes = np.linalg.norm(faces, axis=1)
        return np.asarray(rows[(sizes > 10 * self.tolerance) & (faces @ u <= margin * sizes * np.linalg.norm(u))])

    def limits(self, rows: Floats, values: Floats) -> Floats:
        """The ``values`` of these functions, made infinite where they are not estimable, or NaN without a sign."""
        if (lost := ~self.estimable(rows)).any():
            # Rows share a sign if they share a direction in the span, and a fitted row's is that of a face.
            rows, faces, m = rows[lost, : len(self.span)], self._distinct_faces, len(self._distinct_faces)
            keys = np.concatenate([faces, -faces, unit_rows(rows @ self.span)]).round(10) + 0.0
            _, first, inverse = np.unique(keys.view(f"V{keys[0].nbytes}").ravel(), True, True)
            signs = np.where(first < m, 1, -1)
            signs[first >= 2 * m] = [self.sign(rows[j - 2 * m]) for j in first[first >= 2 * m]]
            values[lost] = np.array([-np.inf, np.nan, np.inf])[signs[inverse[2 * m :]] + 1]
        return values


def find_cone(
    rows: Floats, suspect: NDArray[np.bool_], theta: Floats, rounding: float, further: Callable[[Floats], Floats]
) -> Cone | None:
    """The cone of a model's inequalities, given that only the suspect ones can be strict; None without separation."""
    tolerance = min(max(500 * rounding, 1e-12), _LOOSEST)
    span = _null_space(rows[~suspect], tolerance)
    if span.shape[1] == 0:
        return None
    faces = unit_rows(rows[suspect]) @ span
    moved = np.linalg.norm(faces, axis=1) > 10 * tolerance
    separated = suspect.copy()
    separated[suspect] = moved
    faces, interior = unit_rows(faces[moved]), theta @ span
    if not len(faces):
        return None
    if not (faces @ interior > tolerance * np.linalg.norm(interior)).all():
        strict, interior = _most_strict(faces)
        if not strict.all():
            separated[separated] = strict
            return find_cone(rows, separated, span @ interior, rounding, further)
    cone = Cone(span, faces, interior, separated, tolerance, further)
    if len(unmet := cone.unmet(interior, tolerance)):
        suspect = np.r_[separated, np.ones(len(unmet), bool)]
        return find_cone(np.concatenate([rows, unmet]), suspect, span @ interior, rounding, further)
    return cone


def unit_rows(rows: Floats) -> Floats:
    rows = rows / np.maximum(np.abs(rows).max(axis=1, keepdims=True), 1e-300)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300))


def _null_space(rows: Floats, tolerance: float) -> Floats:
    if not len(rows):
        return np.eye(rows.shape[1])
    _, sizes, directions = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    return np.asarray(directions[np.count_nonzero(sizes > tolerance * max(sizes[0], 1)) :].T)


def _most_strict(faces: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Maximize the sum of t in [0, 1] with ``faces @ u >= t``; every t that can be positive is then 1."""
    from scipy import sparse
    from scipy.optimize import linprog

    m, k = faces.shape
    constraints = sparse.hstack([sparse.csr_array(-faces), sparse.eye_array(m)])
    result = linprog(
        np.r_[np.zeros(k), -np.ones(m)],
        A_ub=cast(Floats, constraints),  # HiGHS takes sparse arrays, which the stubs leave out.
        b_ub=np.zeros(m),
        bounds=[(None, None)] * k + [(0, 1)] * m,
    )
    if result.x is None:
        raise ArithmeticError(f"The check for separation failed: {result.message}")
    return result.x[k:] > 0.5, result.x[:k]
