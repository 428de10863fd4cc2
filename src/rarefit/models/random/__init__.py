"""The random effects that a model can have."""

from rarefit.models.families.base import Family
from rarefit.models.random.base import RandomStructure
from rarefit.models.random.intercept import RandomIntercept


def random_structure(family: Family) -> RandomStructure:
    """The one that the data describe."""
    groups = family.data.groups
    if family.data.random_terms:
        from rarefit.models.random.multilevel import Multilevel

        return Multilevel(family)
    return RandomStructure() if groups is None else RandomIntercept(family, groups.name)
