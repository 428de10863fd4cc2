"""Shorthands for tests."""

import numpy as np


def lr_pvalues(fit):
    """Each coefficient's p-value by chi-square."""
    return fit.to_frame(method="profile").lr_pvalue.to_numpy()[: len(fit.names)]


def text_of(report):
    """Without the line breaks of wrapping."""
    return " ".join(str(report).split())


def excludes(interval, value=0):
    return (np.asarray(interval.low) > value) | (np.asarray(interval.high) < value)
