"""From the options to a table's noise, and its size in words. One-hot features carry none."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from perturb._checks import Array, as_number
from perturb._messages import listed, quoted
from perturb.cli.inputs import read_items, read_number, read_pairs
from perturb.data.dataset import Dataset
from perturb.data.names import find_names
from perturb.noise import BatchNoise, Bias, GaussianNoise
from perturb.noise.base import Noise
from perturb.noise.replicates import replicate_scatter

_MAX_REPLICATE_SHARE = 0.5  # of a typical feature's variance
_ESTIMATED = (
    "No noise was stated, so it is estimated from the groups, which look like replicates. Confirm "
    "that with --replicates, or give the noise with --errors, --noise or --noise-percent."
)


class Gaussian(NamedTuple):
    """Any independent Gaussian noise; and whether its source shows that it is recorded."""

    noise: GaussianNoise | None
    size: str
    is_recorded: bool = False
    warnings: tuple[str, ...] = ()


def gaussian_noise(args: Namespace, data: Dataset, *, may_estimate: bool = True) -> Gaussian:
    """That of an option; or else of the error bars; or else of groups that look like replicates."""
    sources = ("noise", "noise_percent", "noise_spread", "replicates")
    source = next((name for name in sources if vars(args).get(name) is not None), None)
    if source is None:
        if data.noise is not None:
            return Gaussian(
                data.noise, "The noise on each value has the size of its error bar.", True
            )
        if may_estimate and "replicates" in args and _has_replicates(data):
            return _replicate_noise(data)._replace(warnings=(_ESTIMATED,))
        return Gaussian(
            None, "The values are taken as exact. State their noise with --errors or --noise."
        )
    option, value = source.replace("_", "-"), getattr(args, source)
    if rivals := [name for name in ("errors", "sigmas", "correlations") if getattr(args, name)]:
        raise ValueError(f"--{rivals[0]} gives the noise already: drop it, or --{option}")
    if source == "replicates":
        found = _replicate_noise(data)
    elif source == "noise_spread":
        found = noise_of_spread(data, value)
    else:
        absolute, relative, words = _sizes(data, option, value)
        found = _gaussian(
            data, absolute, relative, f"The noise has a standard deviation of {words}."
        )
    unused = f"The table's own error bars are not used, since --{option} was given."
    return found if data.noise is None else found._replace(warnings=(unused,))


def noise_of_spread(data: Dataset, share: float) -> Gaussian:
    """A `share` of each feature's standard deviation over the rows."""
    words = f"The noise has a standard deviation of {share:g} times each feature's own"
    return _gaussian(data, share * data.X.std(axis=0), 0, f"{words}{_spared(data)}.")


def _gaussian(data: Dataset, absolute: Array, relative: Array | float, words: str) -> Gaussian:
    if data.categorical.all():
        raise ValueError("every feature is categorical, so none can carry noise: add a measurement")
    # Only a value that is there has noise in proportion to it.
    std = absolute + relative * np.abs(np.nan_to_num(data.X)) if np.any(relative) else absolute
    return Gaussian(GaussianNoise(std=std * ~data.categorical), words)


def _replicate_noise(data: Dataset) -> Gaussian:
    """Each feature gets a standard deviation or a percentage, whichever fits."""
    if data.groups is None:
        raise ValueError("--replicates needs the column that names each object")
    rows, (std, relative) = _grouped_rows(data, data.groups), np.zeros((2, len(data.feature_names)))
    found, measured = replicate_scatter(rows, data.groups), ~data.categorical
    std[measured] = np.where(found.is_relative, 0.0, found.std)
    relative[measured] = np.where(found.is_relative, found.relative, 0.0)
    sizes = (
        f"{f'{100 * share:.2g}%' if share else f'{size:.2g}'} on {quoted(name)}"
        for name, size, share in zip(rows.columns, std[measured], relative[measured], strict=True)
    )
    source = f"The replicates that share {quoted(data.group_name)}"
    words = f"{source} show noise with a standard deviation of {listed(sizes, 6)}."
    return _gaussian(data, std, relative, words)._replace(is_recorded=True)


def _has_replicates(data: Dataset) -> bool:
    """Whether the groups look like repeated measurements, and not like sites or batches.

    Most rows must then have a partner, of their own class and much nearer than other rows.
    """
    if data.groups is None:
        return False
    objects = (rows := _grouped_rows(data, data.groups)).groupby(data.groups)
    if objects.ngroups > len(rows) / 1.5 or (objects.count().max() < 2).any():
        return False
    is_pure = data.regression or (pd.Series(data.y).groupby(data.groups).nunique() == 1).all()
    shares = objects.var().mean() / rows.var()
    return bool(is_pure and shares[shares > 0].median() < _MAX_REPLICATE_SHARE)


def _grouped_rows(data: Dataset, groups: Array) -> pd.DataFrame:
    """The measured features of the rows that have a group: new objects have none."""
    rows = pd.DataFrame(data.X[: len(groups)], columns=data.feature_names)
    return rows.loc[:, ~data.categorical]


def shared_noise(args: Namespace, data: Dataset) -> list[tuple[Noise, str]]:
    """Any bias and batch offsets, each with its size in words."""
    terms: list[tuple[Noise, str]] = []
    if (text := vars(args).get("bias")) is not None:
        shift, gain, words = _sizes(data, "bias", text)
        terms.append((Bias(shift=shift, relative=gain), f"A fixed bias adds {words}."))
    if (text := vars(args).get("batch_noise")) is not None:
        std, relative, words = _sizes(data, "batch-noise", text)
        noise: Noise = BatchNoise(std=std, batches=data.batches)
        if relative.any():
            gains = BatchNoise(relative=relative, batches=data.batches)
            noise = gains + noise if std.any() else gains
        who = "All the rows of a noisy set share one offset"
        if data.batches is not None:
            count = len(np.unique(data.batches))
            who = f"The rows of each batch ({count:,} in {quoted(data.batch_name)}) share an offset"
        terms.append((noise, f"{who} with a standard deviation of {words}."))
    elif data.batches is not None:
        raise ValueError(
            "--batches needs --batch-noise, the size of each batch's offset. To keep a batch's "
            "rows in one fold, give --groups in its place"
        )
    return terms


def _sizes(data: Dataset, option: str, text: str) -> tuple[Array, Array, str]:
    """Each feature's size in its own units and as a share of the value, and those in words.

    `text` has one size for all the features, one for each, or some by name, perhaps in per cent.
    """
    items = read_items([text])
    percents = {item.endswith("%") or option == "noise-percent" for item in items}
    if len(percents) != 1:
        raise ValueError(f"--{option} must give every size in per cent, or none, not {text!r}")
    unit = "% of each value" if (is_percent := percents.pop()) else ""

    def number(size: str, where: str = "") -> float:
        name, least = f"--{option}{where}", None if option == "bias" else 0
        return as_number(read_number(size.removesuffix("%"), name), name, least=least)

    if len(items) == 1 and "=" not in text:
        sizes = number(items[0]) * ~data.categorical
        words = f"{number(items[0]):g}{unit or ' on each feature, in its own units'}{_spared(data)}"
    else:
        texts = _by_feature(data, option, items)
        given = {name: number(size, f" for {quoted(name)}") for name, size in texts.items()}
        sizes = np.array([given.get(name, 0.0) for name in data.feature_names])
        words = listed((f"{size:g}{unit} on {quoted(name)}" for name, size in given.items()), 50)
        words += ", and 0 on the rest" if len(given) < len(sizes) else ""
    if not is_percent:
        return sizes, np.zeros(len(sizes)), words
    if sizes.min() <= -100:
        raise ValueError("--bias must be over -100%, which would erase the values")
    # A gain shifts a logarithm: exactly so for a bias, and to first order for random noise.
    on_logarithms = np.log1p(sizes / 100) if option == "bias" else sizes / 100
    return on_logarithms * data.logarithmic, sizes / 100 * ~data.logarithmic, words


def _by_feature(data: Dataset, option: str, items: list[str]) -> dict[str, str]:
    names = np.array(data.feature_names)[~data.categorical].tolist()
    if not any("=" in item for item in items):
        if len(items) != len(names):
            raise ValueError(
                f"--{option} has {len(items)} numbers for {len(names)} measured features: give "
                "one, one for each, or names as in mass=0.2,age=3"
            )
        return dict(zip(names, items, strict=True))
    pairs = read_pairs(items, f"--{option}", "mass=0.2,age=3")
    for name in set(data.feature_names) - set(names):
        if pairs.keys() & {name, name.partition("=")[0]}:
            raise ValueError(f"--{option} names {quoted(name)}, which is categorical and has none")
    return {name: pairs[text] for text in pairs for name in find_names([text], names, option)}


def _spared(data: Dataset) -> str:
    return ", sparing one-hot features" if data.categorical.any() else ""
