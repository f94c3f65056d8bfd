"""Noise of a user's own: a SciPy distribution, or a function."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from perturb._checks import Array
from perturb.noise.base import Noise, check_shape, shown
from perturb.noise.rows import NoisyRows
from perturb.noise.terms import CustomTerm

_COMPARED = np.linspace(0.001, 0.999, 101)[:, None, None]  # the quantiles that equality reads


@dataclass(frozen=True, eq=False, repr=False)
class CustomNoise(Noise):
    """x' = x + ε with ε from a distribution, or x' = f(x).

    Parameters
    ----------
    sampler : frozen SciPy distribution, or callable
        A distribution, such as ``scipy.stats.t(4, scale=0.1)``, adds an independent draw to each
        value. Its parameters may have shape (d,), (n, 1) or (n, d). A function ``f(X, rng)`` gets
        a copy of all the rows as an array and a NumPy generator, from which it must take all its
        randomness, and returns the noisy rows.
    """

    sampler: Any

    def __post_init__(self) -> None:
        from scipy.stats import rv_continuous, rv_discrete  # slow to import

        sampler, families = self.sampler, (rv_continuous, rv_discrete)
        if isinstance(sampler, families):
            if sampler.numargs:
                raise TypeError(
                    f"sampler needs its parameters: pass {sampler.name}({sampler.shapes}, ...)"
                )
            object.__setattr__(self, "sampler", sampler())
        elif isinstance(getattr(sampler, "dist", None), families):
            with np.errstate(invalid="ignore"):
                is_valid = not np.isnan(sampler.support()).any()
            if not is_valid:
                raise ValueError(f"{self!r} has parameters out of range: check its scale and shape")
        elif not callable(sampler) or hasattr(sampler, "rvs"):
            raise TypeError(
                "sampler must be a frozen SciPy distribution of one variable, such as "
                f"scipy.stats.laplace(scale=0.1), or a function f(X, rng), not {sampler!r}"
            )

    def _line_up(self, X: Array, name: str, columns: list[Any] | None) -> NoisyRows:
        if not callable(self.sampler):
            check_shape(np.asarray(self.sampler.support()[0]), "distribution", X, name)
        return replace(NoisyRows.clean(X), customs=(CustomTerm.on(X, self.sampler, name),))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, CustomNoise):
            return NotImplemented
        ours, theirs = self.sampler, other.sampler
        if callable(ours) or callable(theirs):
            return bool(ours == theirs)
        # SciPy compares by identity, and a histogram's bins are not among its parameters.
        points = ours.ppf(_COMPARED)
        return (
            ours.dist.name == theirs.dist.name
            and np.array_equal(points, theirs.ppf(_COMPARED))
            and np.array_equal(ours.cdf(points), theirs.cdf(points))
        )

    def __hash__(self) -> int:
        return hash(None if callable(self.sampler) else self.sampler.dist.name)

    def __repr__(self) -> str:
        sampler = self.sampler
        if callable(sampler):
            return f"CustomNoise({getattr(sampler, '__name__', None) or repr(sampler)})"
        arguments = [shown(np.asarray(value)) for value in sampler.args]
        arguments += [f"{key}={shown(np.asarray(value))}" for key, value in sampler.kwds.items()]
        return f"CustomNoise({sampler.dist.name}({', '.join(arguments)}))"
