"""From the ``rng`` argument to the key of the kernels' random streams."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from rarefit._messages import show

if TYPE_CHECKING:
    from numpy.random import BitGenerator, Generator, SeedSequence

Rng: TypeAlias = "int | Generator | BitGenerator | SeedSequence | None"


def read_seed(rng: Rng) -> int:
    """A whole number that repeats the run when passed as ``rng``. An unused ``default_rng(seed)`` gives ``seed``."""
    if isinstance(rng, Integral):
        if rng < 0:
            raise ValueError(f"rng must not be negative, but is {rng}.")
        return int(rng)
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise TypeError(f"rng must be a whole number or a numpy.random.Generator, not {show(rng)}.") from None
    bits = generator.bit_generator
    seed: Any = None if rng is None else getattr(bits.seed_seq, "entropy", None)
    state, drawn = bits.state, generator.integers(2**63)  # Always draw, so that the generator's next run differs.
    unused = isinstance(seed, Integral) and state == np.random.default_rng(int(seed)).bit_generator.state
    return int(seed if unused else drawn)


def stream_key(seed: int) -> list[int]:
    return [int(word) for word in np.random.SeedSequence(seed).generate_state(2, np.uint64)]


def read_count(value: object, name: str, limit: int) -> int:
    """A number of simulations; 1e4 is as good as 10_000."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {show(value)}.")
    count = int(value)
    if not 1 <= count <= limit:
        raise ValueError(f"{name} must be from 1 to {limit:,}, not {count:,}.")
    return count
