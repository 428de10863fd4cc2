"""Labelled arguments are never paired with the wrong rows."""

import numpy as np
import pandas as pd
import pytest

import rarefit as rf
from rarefit.models.columns import check_aligned
from rarefit.models.inputs import read_binary

D = pd.DataFrame(
    {"y": [0, 1, 0, 0, 1, 1, 0, 1], "x": [3.0, 1, 4, 1, 5, 9, 2, 6], "g": list("aabbccdd"), "n": 2},
    index=list("stuvwxyz"),
)
OTHER = D.sort_values("x")


@pytest.mark.parametrize("other", [OTHER.x, OTHER, {"x": OTHER.x}, [D.x.to_numpy(), OTHER.x], OTHER.index])
def test_an_index_is_found_wherever_it_is_held(other):
    assert check_aligned({"plain": np.arange(8), "other": other}).equals(OTHER.index)
    with pytest.raises(ValueError, match="different pandas indexes"):
        check_aligned({"y": D.y, "other": other})


def test_observations_keep_their_index():
    assert read_binary(D.y.to_numpy(), {"x": D.x}).take_rows(np.array([2, 0, 2])).index.tolist() == ["u", "s", "u"]
    assert read_binary(D.y.to_numpy()).index is None


def test_an_index_given_as_an_argument_is_a_column_of_values():
    assert rf.logistic(D.y, D.x, groups=pd.Index(D.g)).loglik == rf.logistic(D.y, D.x, groups=D.g).loglik
