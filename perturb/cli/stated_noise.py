"""Noise for a table that has no error bars, as the user states it or its replicates show it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array, as_number
from perturb._messages import listed, named, quoted
from perturb.data.dataset import Dataset
from perturb.data.names import find_names
from perturb.noise import BatchNoise, Bias, GaussianNoise
from perturb.noise.base import Noise
from perturb.noise.replicates import replicate_scatter

_MAX_REPLICATE_SHARE = 0.5  # of a typical feature's variance


def stated_noise(
    data: Dataset,
    *,
    std: float | list[float] | Mapping[str, float] | None = None,
    percent: float | list[float] | Mapping[str, float] | None = None,
    spread: float | None = None,
) -> tuple[GaussianNoise, str]:
    """Return noise by feature, zero on one-hot features, and a description. Give one option.

    Parameters
    ----------
    std : float, list or mapping
        A standard deviation in the file's units: one for all features, one for each, or by name.
        Features that a mapping does not name are noise-free.
    percent : float, list or mapping
        A percentage of each value, given in the same ways: 5 means 5%.
    spread : float
        A share of each feature's standard deviation over the rows: 0.1 means a tenth.
    """
    if sum(value is not None for value in (std, percent, spread)) != 1:
        raise ValueError("give exactly one of --noise, --noise-percent and --noise-spread")
    measured = ~data.categorical
    if not measured.any():
        raise ValueError("every feature is categorical, so none can carry noise: add a measurement")
    if isinstance(percent, list | Mapping):
        percents, size = _by_feature(data, percent, "noise-percent", "% of each value")
        noise = GaussianNoise(relative=percents / 100)
        if data.logarithmic.any():
            noise = GaussianNoise(std=percents / 100 * np.where(data.logarithmic, 1, abs(data.X)))
    elif percent is not None:
        share = as_number(percent, "--noise-percent", least=0) / 100
        noise, size = GaussianNoise(relative=share * measured), f"{percent:g}% of each value"
        if data.logarithmic.any():
            noise = GaussianNoise(std=share * np.where(data.logarithmic, 1, abs(data.X) * measured))
            size += f", which is {share:g} on a logarithm"
    elif spread is not None:
        share = as_number(spread, "--noise-spread", least=0)
        noise = GaussianNoise(std=share * data.X.std(axis=0) * measured)
        size = f"{spread:g} times each feature's own"
    elif isinstance(std, list | Mapping):
        stds, size = _by_feature(data, std, "noise")
        noise = GaussianNoise(std=stds)
    else:
        noise = GaussianNoise(std=as_number(std, "--noise", least=0) * measured)
        size = f"{std:g} on each feature, in its own units"
    spared = " One-hot features carry none." if data.categorical.any() else ""
    return noise, f"The noise has a standard deviation of {size}.{spared}"


def replicate_noise(data: Dataset) -> tuple[GaussianNoise, str]:
    """Return the noise that the table's groups show as replicates, and a description.

    Each feature gets a standard deviation or a percentage, whichever fits.
    """
    assert data.groups is not None
    measured, names = ~data.categorical, np.array(data.feature_names)
    rows = pd.DataFrame(data.X[: len(data.groups), measured], columns=names[measured].tolist())
    found = replicate_scatter(rows, data.groups)
    std, relative = np.zeros((2, len(names)))
    std[measured] = np.where(found.is_relative, 0.0, found.std)
    relative[measured] = np.where(found.is_relative, found.relative, 0.0)
    noise = GaussianNoise(std=std + relative * np.abs(np.nan_to_num(data.X)))
    sizes = (
        f"{f'{100 * share:.2g}%' if share else f'{size:.2g}'} on {quoted(name)}"
        for name, size, share in zip(rows.columns, std[measured], relative[measured], strict=True)
    )
    source = f"The replicates that share {quoted(data.group_name)}"
    return noise, f"{source} show noise with a standard deviation of {listed(sizes, 6)}."


def has_replicates(data: Dataset) -> bool:
    """Whether the groups look like repeated measurements, and not like sites or batches.

    Most rows must then have a partner, of their own class and much nearer than other rows.
    """
    if data.groups is None:
        return False
    rows = pd.DataFrame(data.X[: len(data.groups), ~data.categorical])
    objects = rows.groupby(data.groups)
    if objects.ngroups > len(rows) / 1.5 or (objects.count().max() < 2).any():
        return False
    is_pure = data.regression or (pd.Series(data.y).groupby(data.groups).nunique() == 1).all()
    shares = objects.var().mean() / rows.var()
    return bool(is_pure and shares[shares > 0].median() < _MAX_REPLICATE_SHARE)


class Sizes(NamedTuple):
    """Sizes in the table's units or in per cent: one for all features, one for each, or by name."""

    values: float | list[float] | Mapping[str, float]
    is_percent: bool


def stated_bias(data: Dataset, sizes: Sizes) -> tuple[Noise, str]:
    """Return a bias that spares one-hot features, and a description."""
    amounts, words = _amounts(data, sizes, "bias", least=-np.inf)
    sentence = f"A fixed bias adds {words}."
    if not sizes.is_percent:
        return Bias(shift=amounts), sentence
    if amounts.min() <= -1:
        raise ValueError("--bias must be over -100%, which would erase the values")
    on_logarithms = np.log1p(amounts) * data.logarithmic
    return Bias(shift=on_logarithms, relative=amounts * ~data.logarithmic), sentence


def stated_batch_noise(data: Dataset, sizes: Sizes) -> tuple[Noise, str]:
    """Return offsets for the table's batches that spare one-hot features, and a description."""
    amounts, words = _amounts(data, sizes, "batch-noise", least=0)
    who = "All the rows of a noisy set share one offset"
    if data.batches is not None:
        count = len(np.unique(data.batches))
        who = f"The rows of each batch ({count:,} in {quoted(data.batch_name)}) share an offset"
    sentence = f"{who} with a standard deviation of {words}."
    if not sizes.is_percent:
        return BatchNoise(std=amounts, batches=data.batches), sentence
    noise: Noise = BatchNoise(relative=amounts * ~data.logarithmic, batches=data.batches)
    if data.logarithmic.any():
        noise += BatchNoise(std=amounts * data.logarithmic, batches=data.batches)
    return noise, sentence


def _amounts(data: Dataset, sizes: Sizes, option: str, *, least: float) -> tuple[Array, str]:
    """A size or a share for each feature, and the same in words."""
    unit = "% of each value" if sizes.is_percent else ""
    if isinstance(sizes.values, list | Mapping):
        amounts, words = _by_feature(data, sizes.values, option, unit, least=least, rest=False)
    else:
        amounts = as_number(sizes.values, f"--{option}", least=least) * ~data.categorical
        words = f"{sizes.values:g}{unit or ' on each feature, in its own units'}"
        if data.categorical.any():
            words += ", sparing one-hot features"
    return amounts / (100 if sizes.is_percent else 1), words


def _by_feature(
    data: Dataset,
    given: list[float] | Mapping[str, float],
    option: str,
    unit: str = "",
    *,
    least: float = 0,
    rest: bool = True,
) -> tuple[Array, str]:
    names = [
        name for name, hot in zip(data.feature_names, data.categorical, strict=True) if not hot
    ]
    if isinstance(given, list):
        if len(given) != len(names):
            raise ValueError(
                f"--{option} has {len(given)} numbers for {len(names)} measured features: give "
                "one, one for each, or names as in mass=0.2,age=3"
            )
        given = dict(zip(names, given, strict=True))
    one_hot = set(data.feature_names) - set(names)
    stds = {}
    for text, value in given.items():
        if any(name == text or name.startswith(f"{text}=") for name in one_hot):
            raise ValueError(
                f"--{option} names {quoted(text)}, which is categorical and carries none"
            )
        for name in find_names([str(text)], names, option):
            stds[name] = as_number(value, f"--{option} for {quoted(name)}", least=least)
    if not stds:
        raise ValueError(f"--{option} names no feature: give at least one")
    size = listed((f"{value:g}{unit} on {quoted(name)}" for name, value in stds.items()), 50)
    if rest and (exact := [name for name in names if name not in stds]):
        others = named(exact) if len(exact) <= 2 else f"the other {len(exact):,} features"
        size += f", leaving {others} noise-free"
    return np.array([stds.get(name, 0.0) for name in data.feature_names]), size
