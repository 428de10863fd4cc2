"""Tests and intervals for sparse binary and ordinal outcomes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rarefit import formula
from rarefit._lazy import load_kernels
from rarefit._version import __version__ as __version__
from rarefit.exceptions import ConvergenceWarning, DataWarning, Interrupted, RarefitWarning, UndefinedTestWarning

if TYPE_CHECKING:
    from rarefit import plot
    from rarefit._kernels import simd_level
    from rarefit.api import diagnose, logistic, ordinal
    from rarefit.common.chi_square import ChiSquareTest
    from rarefit.common.findings import Finding
    from rarefit.data.merging import merge_levels
    from rarefit.diagnostics.calibration import Calibration
    from rarefit.diagnostics.comparison import TestComparison
    from rarefit.diagnostics.diagnosis import Diagnosis
    from rarefit.diagnostics.families import FamilyComparison
    from rarefit.diagnostics.influence import ClusterInfluence
    from rarefit.diagnostics.levels import LevelCounts
    from rarefit.diagnostics.remedies.results import Remedies, Remedy
    from rarefit.fit import Fit, lr_test
    from rarefit.inference.profiles import Interval, Profile
    from rarefit.inference.published import wald_test
    from rarefit.inference.resampling.bootstrap import BootstrapTest
    from rarefit.inference.resampling.common_slopes import CommonSlopeTest
    from rarefit.inference.resampling.inversion import BootstrapInterval
    from rarefit.inference.resampling.outcomes import Refits
    from rarefit.prediction.results import Prediction, RandomEffects
    from rarefit.scanning.genes import collapse_variants
    from rarefit.scanning.result import Scan
    from rarefit.scanning.scan import scan
    from rarefit.tables.confidence_limits import OddsRatioInterval
    from rarefit.tables.contingency import ContingencyTest
    from rarefit.tables.fisher import FisherTest, fisher_exact
    from rarefit.tables.odds_ratio import OddsRatio, odds_ratio
    from rarefit.tables.stratified import StratifiedTest, stratified_exact

# Each name is imported when first used, so that a program pays only for the features it calls.
_HOMES = {
    "BootstrapInterval": "inference.resampling.inversion",
    "BootstrapTest": "inference.resampling.bootstrap",
    "Calibration": "diagnostics.calibration",
    "ChiSquareTest": "common.chi_square",
    "ClusterInfluence": "diagnostics.influence",
    "CommonSlopeTest": "inference.resampling.common_slopes",
    "ContingencyTest": "tables.contingency",
    "Diagnosis": "diagnostics.diagnosis",
    "FamilyComparison": "diagnostics.families",
    "Finding": "common.findings",
    "FisherTest": "tables.fisher",
    "Fit": "fit",
    "Interval": "inference.profiles",
    "LevelCounts": "diagnostics.levels",
    "OddsRatio": "tables.odds_ratio",
    "OddsRatioInterval": "tables.confidence_limits",
    "Prediction": "prediction.results",
    "Profile": "inference.profiles",
    "RandomEffects": "prediction.results",
    "Refits": "inference.resampling.outcomes",
    "Remedies": "diagnostics.remedies.results",
    "Remedy": "diagnostics.remedies.results",
    "Scan": "scanning.result",
    "StratifiedTest": "tables.stratified",
    "TestComparison": "diagnostics.comparison",
    "collapse_variants": "scanning.genes",
    "diagnose": "api",
    "fisher_exact": "tables.fisher",
    "logistic": "api",
    "lr_test": "fit",
    "merge_levels": "data.merging",
    "odds_ratio": "tables.odds_ratio",
    "ordinal": "api",
    "scan": "scanning.scan",
    "simd_level": "_kernels",
    "stratified_exact": "tables.stratified",
    "wald_test": "inference.published",
}

__all__ = [
    "BootstrapInterval",
    "BootstrapTest",
    "Calibration",
    "ChiSquareTest",
    "ClusterInfluence",
    "CommonSlopeTest",
    "ContingencyTest",
    "ConvergenceWarning",
    "DataWarning",
    "Diagnosis",
    "FamilyComparison",
    "Finding",
    "FisherTest",
    "Fit",
    "Interrupted",
    "Interval",
    "LevelCounts",
    "OddsRatio",
    "OddsRatioInterval",
    "Prediction",
    "Profile",
    "RandomEffects",
    "RarefitWarning",
    "Refits",
    "Remedies",
    "Remedy",
    "Scan",
    "StratifiedTest",
    "TestComparison",
    "UndefinedTestWarning",
    "collapse_variants",
    "diagnose",
    "fisher_exact",
    "formula",
    "logistic",
    "lr_test",
    "merge_levels",
    "odds_ratio",
    "ordinal",
    "plot",
    "scan",
    "simd_level",
    "stratified_exact",
    "wald_test",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES and name not in ("plot", "sklearn"):
            raise AttributeError(f"module 'rarefit' has no attribute {name!r}")
        load_kernels()
        if name not in _HOMES:
            return import_module(f"rarefit.{name}")
        value = globals()[name] = getattr(import_module(f"rarefit.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
