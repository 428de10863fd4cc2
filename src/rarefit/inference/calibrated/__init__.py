"""The default tests and intervals: chi-square where it is right, and simulation where it is not."""

from rarefit.inference.calibrated.intervals import CalibratedInterval, calibrated_interval
from rarefit.inference.calibrated.testing import DEFAULT_SEED, CalibratedTest, calibrated_test

__all__ = ["DEFAULT_SEED", "CalibratedInterval", "CalibratedTest", "calibrated_interval", "calibrated_test"]
