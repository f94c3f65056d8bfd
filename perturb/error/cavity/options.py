"""The settings by which a part of the cavity method can be turned down, to see what it adds.

Every other constant stands beside the code that uses it. A change to any of them calls for the
prediction benchmarks to be run again.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CavityOptions:
    """The defaults are what `predict_error` uses."""

    max_rounds: int = 150  # of the fixed-point iteration
    first_basis: tuple[int, int] = (96, 192)  # the least and greatest size that a basis starts at
    max_basis: int = 1024
    gaussian_displacement: float = 0.12  # features that noise moves less need no tail correction
    high_variance_share: float = 0.1  # a row's noise variance over the rows' sum of squares
