"""Reading a `noise` argument of any kind, and lining it up with its rows."""

from functools import reduce
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from perturb._checks import Array
from perturb.noise.base import Noise, as_spread
from perturb.noise.gaussian import GaussianNoise
from perturb.noise.rows import NoisyRows, refuse_kinds

NoiseLike: TypeAlias = Noise | NoisyRows | ArrayLike | None

_NO_NOISE = GaussianNoise(std=0.0)


def _terms_of(noise: Noise | ArrayLike | None, name: str) -> tuple[Noise, ...]:
    """The terms of a noise argument: a bare number or array means `std`, and None no noise."""
    if noise is None:
        return (_NO_NOISE,)
    if not isinstance(noise, Noise):
        as_spread(noise, name)  # so that an error names the caller's argument
        return (GaussianNoise(std=noise),)
    for term in noise.terms:
        if type(term).sample is not Noise.sample:
            raise TypeError(
                f"{name} is a {type(term).__name__}, whose own sample method would be ignored: "
                "pass CustomNoise(lambda X, rng: noise.sample(X, rng=rng)) to have it used"
            )
    return noise.terms


def as_noise(noise: NoiseLike, name: str = "noise") -> GaussianNoise:
    """Read a noise argument that must be one `GaussianNoise`, before there are rows for it."""
    if isinstance(noise, NoisyRows):
        return noise_of(noise.require_gaussian(name))
    terms = _terms_of(noise, name)
    gaussian = [term for term in terms if isinstance(term, GaussianNoise)]
    refuse_kinds((type(term).__name__ for term in terms if term not in gaussian), name)
    if len(gaussian) > 1:
        raise TypeError(f"{name} is a sum: give one GaussianNoise, with the variances added")
    return gaussian[0]


def noisy_rows(
    X: Array,
    noise: NoiseLike,
    name: str = "noise",
    *,
    columns: list[Any] | None = None,
    is_measured: Array | None = None,
) -> NoisyRows:
    """Line noise of any kind up with the checked rows `X`, which had these `columns`.

    Only the columns that `is_measured` marks get noise, and it may be stated for those alone.
    Errors say `name`. Noise that is lined up already is kept as it is.
    """
    if isinstance(noise, NoisyRows):
        return noise.around(X)

    def line_up(term: Noise) -> NoisyRows:
        if is_measured is None or is_measured.all():
            return term._line_up(X, name, columns)
        names = columns and list(compress(columns, is_measured))
        try:
            return term._line_up(X[:, is_measured], name, names).widened(X, is_measured)
        except ValueError:
            return term._line_up(X, name, columns).scale_noise(is_measured)

    return reduce(NoisyRows.plus_noise, map(line_up, _terms_of(noise, name)))


def gaussian_rows(
    X: Array, noise: NoiseLike, name: str = "noise", *, columns: list[Any] | None = None
) -> NoisyRows:
    """`noisy_rows` for code that needs independent Gaussian noise. It refuses other kinds."""
    return noisy_rows(X, noise, name, columns=columns).require_gaussian(name)


def noise_of(rows: NoisyRows) -> GaussianNoise:
    """The Gaussian noise of `rows` as a user would state it: the reverse of `gaussian_rows`."""
    which = 0 if rows.is_common else slice(None)
    if rows.is_correlated:
        return GaussianNoise(cov=rows.covariances()[which])
    return GaussianNoise(std=np.sqrt(rows.var[which]))
