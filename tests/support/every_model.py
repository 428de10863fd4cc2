"""One small clustered trial, fitted by each kind of model."""

import numpy as np

import rarefit as rf

GROUPS = np.arange(12).repeat(4)
ARM = (GROUPS % 2)[:, None]
EVENTS = np.isin(np.arange(48), [0, 1, 2, 5, 16, 24, 25, 44]).astype(int)
LEVELS = EVENTS + np.isin(np.arange(48), [0, 25])

MODELS = {
    "plain": lambda y=EVENTS: rf.logistic(y, ARM),
    "firth": lambda y=EVENTS: rf.logistic(y, ARM, penalty="firth"),
    "mixed": lambda y=EVENTS: rf.logistic(y, ARM, groups=GROUPS),
    "soft": lambda y=EVENTS: rf.logistic(y, ARM, groups=GROUPS, penalty="soft"),
    "ordinal": lambda y=LEVELS: rf.ordinal(y, ARM, levels=[0, 1, 2]),
    "ordinal firth": lambda y=LEVELS: rf.ordinal(y, ARM, levels=[0, 1, 2], penalty="firth"),
    "adjacent mixed": lambda y=LEVELS: rf.ordinal(y, ARM, levels=[0, 1, 2], family="adjacent", groups=GROUPS),
}
