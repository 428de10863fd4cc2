"""P-values adjusted for the number of tests."""

import numpy as np

from rarefit._messages import check_choice
from rarefit._types import Floats

# Each method's heading in a report, and its words in a methods sentence.
ADJUSTMENTS = {
    "holm": ("Holm", "Holm's method (family-wise error rate)"),
    "bh": ("BH", "the Benjamini-Hochberg method (false discovery rate)"),
    "by": ("BY", "the Benjamini-Yekutieli method (false discovery rate)"),
    "bonferroni": ("Bonferroni", "Bonferroni's method (family-wise error rate)"),
}


@np.errstate(under="ignore")
def adjusted(pvalues: Floats, method: str) -> Floats:
    """The whole array is one family. An undefined p-value counts in it as 1, and stays undefined."""
    check_choice(method, "method", ADJUSTMENTS)
    flat, n = np.nan_to_num(pvalues.ravel(), nan=1.0), pvalues.size
    order, ranks = flat.argsort(), np.arange(1.0, n + 1)
    if method == "bonferroni":
        flat *= n
    elif method == "holm":
        flat[order] = np.maximum.accumulate(flat[order] * ranks[::-1])
    else:
        scaled = flat[order] * (n / ranks) * ((1 / ranks).sum() if method == "by" else 1)
        flat[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return np.where(np.isnan(pvalues), np.nan, np.minimum(flat, 1).reshape(pvalues.shape))
